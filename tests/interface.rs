//! The command's subcommands and options: those once listed stay, each has help, and shells complete them.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use itertools::Itertools;

use crate::manual::check_command_line;
use crate::support::{Sandbox, in_repository};

const LISTING: &str = "tests/interface.txt";
/// Their values name the compiler's passes, which are internal.
const OPEN_VALUES: [&str; 2] = ["ir", "disable_pass"];

/// Each visible command, with the words that start it.
fn commands(path: &str, command: &clap::Command) -> Vec<(String, clap::Command)> {
    let visible = command.get_subcommands().filter(|below| !below.is_hide_set() && below.get_name() != "help");
    let below = visible.flat_map(|below| commands(&format!("{path} {}", below.get_name()), below));
    [(path.to_owned(), command.clone())].into_iter().chain(below).collect()
}

fn all_commands() -> Vec<(String, clap::Command)> {
    let mut root = rtvm_cli::definition();
    root.build();
    commands("rtvm", &root)
}

/// A line for each thing that a script may rely on. Loosening a rule only adds lines.
fn promises(path: &str, argument: &clap::Arg) -> Vec<String> {
    let longs = argument.get_long().into_iter().chain(argument.get_all_aliases().unwrap_or_default());
    let shorts = argument.get_short().into_iter().chain(argument.get_all_short_aliases().unwrap_or_default());
    let names = longs.map(|long| format!("--{long}")).chain(shorts.map(|short| format!("-{short}")));
    let names = names.chain(argument.get_index().map(|index| format!("<{index}>"))).collect_vec();
    let count = argument.get_num_args().unwrap();
    let forms = [
        (count.min_values() == 0, "alone"),
        (count.takes_values(), "with a value"),
        (count.max_values() > 1 || matches!(argument.get_action(), clap::ArgAction::Append), "with several"),
    ];
    let forms = forms.iter().filter(|form| form.0).map(|form| form.1).collect_vec();
    let mut lines = names.iter().cartesian_product(forms).map(|(name, form)| format!("{name} {form}")).collect_vec();
    if !OPEN_VALUES.contains(&argument.get_id().as_str()) {
        lines.extend(argument.get_possible_values().iter().map(|value| format!("{} = {}", names[0], value.get_name())));
    }
    lines.extend((!argument.is_required_set()).then(|| format!("{} left out", names[0])));
    lines.iter().map(|line| format!("{path} {line}")).collect()
}

#[test]
fn the_listed_options_stay_and_new_ones_are_listed() {
    let mut present = BTreeSet::new();
    for (path, command) in all_commands() {
        let arguments = command.get_arguments().filter(|argument| argument.get_id() != "help");
        present.extend(arguments.flat_map(|argument| promises(&path, argument)));
        present.insert(path);
    }
    let listing = in_repository(LISTING);
    let listed: BTreeSet<_> = fs::read_to_string(&listing).unwrap().lines().map(str::to_owned).collect();
    let lost = listed.difference(&present).join("\n");
    assert!(lost.is_empty(), "scripts may rely on these, and they are gone:\n{lost}");
    if std::env::var_os("UPDATE_INTERFACE").is_some() {
        return fs::write(listing, present.iter().join("\n") + "\n").unwrap();
    }
    let new = present.difference(&listed).join("\n");
    assert!(new.is_empty(), "run with UPDATE_INTERFACE=1 to add these to {LISTING}:\n{new}");
}

#[test]
fn every_command_has_examples_that_parse_and_every_option_has_help() {
    for (path, command) in all_commands() {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples = help.lines().filter(|line| line.starts_with("  ")).collect_vec();
        assert!(examples.iter().any(|example| example.contains(&path)), "{path} has no example");
        for example in examples {
            check_command_line(example).unwrap_or_else(|fault| panic!("{example}: {fault}"));
        }
        for argument in command.get_arguments().filter(|argument| !argument.is_hide_set()) {
            assert!(argument.get_help().is_some(), "{path}: {} has no help", argument.get_id());
        }
    }
}

#[test]
fn shells_complete_subcommands_options_and_values() {
    let here = Sandbox::new();
    for shell in ["zsh", "fish"] {
        here.ok(&format!("completions {shell}")).shows(&["inspect", "apply-best"]);
    }
    fs::write(here.path("rtvm.bash"), here.ok("completions bash").stdout).unwrap();
    let script = r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _rtvm rtvm "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    let cases =
        [("be", "bench"), ("--v", "--version"), ("compile --app", "--apply-best"), ("run --precision fp", "fp32 fp16")];
    for (typed, offered) in cases {
        let mut bash = Command::new("bash");
        bash.args(["-c", script]).arg(here.path("rtvm.bash")).arg("rtvm").args(typed.split(' '));
        assert_eq!(String::from_utf8(bash.output().unwrap().stdout).unwrap().trim(), offered);
    }
}
