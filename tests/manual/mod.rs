//! The commands in the README and the docs. `docs/testing.md` has the rules.

mod without_running;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use itertools::Itertools;
use rtvm_cuda_stand_in::StandIn;

pub use self::without_running::check_command_line;
use self::without_running::{Checker, check_mention};
use crate::support::{RTVM, Sandbox, in_repository, python, succeed};

/// After a comment that starts with one of these, the rest of a block is checked and not run.
const EXCUSES: [&str; 4] = ["# Needs a GPU", "# Needs another machine", "# Needs the network", "# Needs minutes"];

/// Cuts tunings and timings short. A slowing is noise here.
const SHORTENED: &str = r#"
set -euo pipefail
rtvm() {
    local more=()
    case " $* " in
    *" --trials "* | *" --from "* | *" -r "* | *" --runs "* | *" --iterations"*) ;;
    " tune "*) more=(--trials 2) ;;
    " bench "*) more=(--duration 20ms --warmup 1 --first-runs 0) ;;
    esac
    [[ " $* " != *" --baseline "* ]] || more+=(--max-regression 1000000)
    "$RTVM" "$@" "${more[@]}"
}
set -x
"#;

#[derive(Default)]
struct Page {
    /// Each line of its shell blocks, and whether it is run.
    lines: Vec<(String, bool)>,
    /// What stands in backticks outside of blocks.
    mentions: Vec<String>,
}

impl Page {
    fn parse(text: &str) -> Result<Self, String> {
        let (mut page, mut language, mut is_run) = (Self::default(), None, true);
        for line in text.replace("\\\n", " ").lines() {
            match (language.as_deref(), line.trim_start().strip_prefix("```")) {
                (None, Some(name @ ("sh" | "text" | "python" | "rust" | "json" | "toml"))) => {
                    (language, is_run) = (Some(name.to_owned()), true);
                }
                (None, Some(name)) => return Err(format!("a block is of the unknown kind {name:?}; use sh or text")),
                (None, None) => page.mentions.extend(line.split('`').skip(1).step_by(2).map(str::to_owned)),
                (Some(_), Some(_)) => language = None,
                (Some("sh"), None) if line.starts_with("# Needs") => {
                    if !EXCUSES.iter().any(|excuse| line.starts_with(excuse)) {
                        return Err(format!("{line:?} is none of {EXCUSES:?}"));
                    }
                    is_run = false;
                }
                (Some("sh"), None) => page.lines.push((line.to_owned(), is_run)),
                (Some(_), None) if line.starts_with("rtvm ") => return Err(format!("{line:?} is in no sh block")),
                (Some(_), None) => {}
            }
        }
        Ok(page)
    }

    fn check(&self) -> Result<(), String> {
        let mut checker = Checker::default();
        for (line, _) in &self.lines {
            checker.line(line).map_err(|fault| format!("{line}\n  {fault}"))?;
        }
        self.mentions.iter().try_for_each(|text| check_mention(text).map_err(|fault| format!("{text}\n  {fault}")))
    }

    /// In order, in a new folder that starts with a copy of `files`.
    fn run(&self, files: &Path) -> Result<(), String> {
        let script = self.lines.iter().filter(|line| line.1).map(|line| &line.0).join("\n");
        if script.is_empty() {
            return Ok(());
        }
        let here = Sandbox::on(StandIn::default());
        succeed(Command::new("cp").arg("-rT").arg(files).arg(here.path("")));
        // Under `set -e`, a failure to the left of && would pass.
        let script = format!("{SHORTENED}{}", script.replace(" && ", "\n"));
        let template = here.command("");
        let environment = template.get_envs().filter_map(|(name, value)| Some((name, value?)));
        let mut bash = Command::new("bash");
        bash.args(["-c", &script]).envs(environment).env("RTVM", RTVM).env("HOME", here.path(""));
        let output = bash.current_dir(here.path("")).output().unwrap();
        let told = String::from_utf8_lossy(&output.stderr);
        if output.status.success() { Ok(()) } else { Err(told.lines().tail(12).join("\n")) }
    }
}

/// Every Markdown file of the repository.
fn pages() -> Vec<PathBuf> {
    let pages = without_running::FILES.iter().filter(|file| file.extension().is_some_and(|kind| kind == "md"));
    let pages = pages.cloned().collect_vec();
    assert!(pages.contains(&in_repository("README.md")) && pages.contains(&in_repository("docs/command.md")));
    pages
}

fn on_every_page(check: impl Fn(&Path, &str) -> Result<(), String>) {
    let fault = |page: &PathBuf| {
        let fault = check(page, &fs::read_to_string(page).unwrap()).err()?;
        Some(format!("{}: {fault}", page.display()))
    };
    let faults = pages().iter().filter_map(fault).join("\n\n");
    assert!(faults.is_empty(), "{faults}");
}

#[test]
fn every_command_parses_and_names_what_exists() {
    on_every_page(|_, text| Page::parse(text)?.check());
}

#[test]
fn every_command_that_needs_nothing_more_runs() {
    let prepared = Sandbox::new();
    let files = prepared.path("manual");
    succeed(python().arg("tests/manual/files.py").arg(&files));
    // What a page may take as made by the README's commands.
    for step in ["tune resnet18.onnx --trials 2", "compile --apply-best", "compile model.onnx"] {
        succeed(prepared.command(step).current_dir(&files));
    }
    succeed(Command::new("cp").args(["-r", "tune.db", "other.db"]).current_dir(&files));
    let run = |text: &str| Page::parse(text)?.run(&files);
    assert!(run("```sh\nrtvm run absent.onnx && rtvm --version\n```").unwrap_err().contains("error: "));
    on_every_page(|_, text| run(text));
}

#[test]
fn every_link_leads_somewhere_and_the_readme_links_every_page() {
    let anchor = |heading: &str| {
        let kept =
            heading.trim_start_matches('#').trim().replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
        kept.to_lowercase().replace(' ', "-")
    };
    let readme = fs::read_to_string(in_repository("README.md")).unwrap();
    on_every_page(|page, text| {
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
            let has_heading = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            if !target.exists() || !(heading.is_empty() || fs::read_to_string(target).is_ok_and(has_heading)) {
                return Err(format!("the link {link} leads nowhere"));
            }
        }
        match page.strip_prefix(in_repository("docs")) {
            Ok(name) if !readme.contains(&format!("(docs/{})", name.display())) => Err("not in the README".into()),
            _ => Ok(()),
        }
    });
}

#[test]
fn stale_commands_are_found_without_running_them() {
    let check = |line: &str| Page::parse(&format!("```sh\n# Needs minutes\n{line}\n```"))?.check();
    check("RTVM_SAMPLES=9 cargo test --workspace --test end_to_end tuning::").unwrap();
    let unknown_variable = concat!("RTVM_", "ABSENT=1 rtvm devices");
    for stale in [
        "rtvm run model.onnx --absent",
        "rtvm devices && ssh board rtvm run model.onnx --precision fp7",
        "rtvm compile",
        "scripts/absent",
        "python3 -m benches.absent",
        "python3 -m benches.studies batch --absent",
        "cargo test --workspace --test absent",
        "cargo test --workspace no_test_has_this_name",
        "cargo build -p absent",
        "absent --help",
        unknown_variable,
    ] {
        assert!(check(stale).is_err(), "{stale}");
    }
    assert!(Page::parse("```\nrtvm devices\n```").is_err());
    assert!(Page::parse("Give `rtvm run --absent`.").unwrap().check().is_err());
}
