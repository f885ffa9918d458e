//! The commands and programs in the README and the docs. `docs/testing.md` has the rules.

mod page;
mod without_running;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use itertools::Itertools;
use rtvm_cuda_stand_in::StandIn;

use self::page::Page;
pub use self::without_running::check_command_line;
use crate::support::{RTVM, Sandbox, example, in_repository, python, succeed};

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
python3() {
    [[ $1 != benches/search.py ]] || set -- "$@" --trials 8 --seeds 1
    command python3 "$@"
}
set -x
"#;

/// The docs' Rust programs, where they are compiled.
const RUST_PROGRAMS: &str = include_str!("programs.rs");

/// Holds what a page may take for granted: the files that it names, and what the README's commands make.
struct Prepared(Sandbox);

impl Prepared {
    fn new() -> Self {
        let prepared = Sandbox::new();
        let files = prepared.path("manual");
        succeed(python().arg("tests/manual/files.py").arg(&files).arg(RTVM));
        for step in ["tune resnet18.onnx --trials 2", "compile --apply-best", "compile model.onnx"] {
            succeed(prepared.command(step).current_dir(&files));
        }
        succeed(Command::new("cp").args(["-r", "tune.db", "other.db"]).current_dir(&files));
        Self(prepared)
    }

    /// A new folder with a copy of those files, on a machine with the stand-in GPU.
    fn copy(&self) -> Sandbox {
        let here = Sandbox::on(StandIn::default());
        succeed(Command::new("cp").arg("-rT").arg(self.0.path("manual")).arg(here.path("")));
        here
    }

    fn run_shell(&self, page: &Page) -> Result<(), String> {
        // Under `set -e`, a failure to the left of && would pass.
        let script = page.shell_script().replace(" && ", "\n");
        if script.is_empty() {
            return Ok(());
        }
        let here = self.copy();
        let mut bash = here.program("bash");
        outcome(bash.args(["-c", &format!("{SHORTENED}{script}")]).env("RTVM", RTVM).env("HOME", here.path("")))
    }

    fn run_python(&self, page: &Page) -> Result<(), String> {
        let program = page.blocks("python").join("\n");
        if program.is_empty() {
            return Ok(());
        }
        let here = self.copy();
        let search_path =
            std::env::join_paths([in_repository("python"), in_repository("crates/cli/drivers"), here.path("")]);
        // The command embeds the drivers' folder, and would be built again if Python wrote there.
        let mut python = here.program("python3");
        python.arg("-B").arg(in_repository("tests/manual/run_page.py")).arg(program);
        outcome(python.env("PYTHONPATH", search_path.unwrap()))
    }
}

/// The end of what a command that fails has said.
fn outcome(command: &mut Command) -> Result<(), String> {
    let output = command.output().unwrap();
    let told = String::from_utf8_lossy(&output.stderr);
    if output.status.success() { Ok(()) } else { Err(told.lines().tail(12).join("\n")) }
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
    let prepared = Prepared::new();
    let run = |text: &str| prepared.run_shell(&Page::parse(text)?);
    assert!(run("```sh\nrtvm run absent.onnx && rtvm --version\n```").unwrap_err().contains("error: "));
    on_every_page(|_, text| run(text));
}

#[test]
fn every_python_block_runs() {
    let native = in_repository("python/rtvm/_native.abi3.so");
    assert!(native.exists(), "this test needs the Python package; run scripts/build-python");
    let prepared = Prepared::new();
    let run = |text: &str| prepared.run_python(&Page::parse(text)?);
    assert!(run("```python\nrtvm.InferenceSession('model.onnx')\n```").unwrap_err().contains("NameError"));
    on_every_page(|_, text| run(text));
}

#[test]
fn the_peer_of_the_recipe_is_timed() {
    let page = Page::parse(&fs::read_to_string(in_repository("docs/peers.md")).unwrap()).unwrap();
    let here = Prepared::new().copy().with("PYTHONPATH", ".");
    fs::write(here.path("recipe.py"), page.blocks("python").join("\n")).unwrap();
    // The command's own peers are fixed when it is built, so the recipe takes the place of one.
    here.write_script("python", "cp recipe.py \"$(dirname \"$1\")/ort_peer.py\"\nexec python3 \"$@\"");
    here.ok("bench model.onnx --against ort --python ./python --runs 1 --first-runs 1")
        .shows(&["its settings", "The outputs agree"]);
}

#[test]
fn every_rust_program_is_compiled_and_runs() {
    let compiled = RUST_PROGRAMS.lines().map(str::trim).join("\n");
    on_every_page(|_, text| {
        let page = Page::parse(text)?;
        let mut programs = page.blocks("rust").filter(|block| block.contains("rtvm::"));
        match programs.find(|block| !compiled.contains(&block.lines().map(str::trim).join("\n"))) {
            Some(block) => Err(format!("tests/manual/programs.rs lacks these lines:\n{block}")),
            None => Ok(()),
        }
    });
    let here = Prepared::new().copy();
    outcome(here.program(example("manual")).env("PATH", Path::new(RTVM).parent().unwrap())).unwrap();
    here.ok("inspect resnet50.rtvm").shows(&["int8 conv"]);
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
