//! Files that meet a full disk, a read-only folder, or a kill in the middle of a write.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Output};

use crate::formats;
use crate::support::{RTVM, Sandbox, succeed};

/// Exported records, told apart by their dates.
fn records(dates: std::ops::Range<usize>) -> String {
    let record = |when: usize| {
        let record = serde_json::json!({
            "version": 1, "outcome": "timed", "seconds": 0.5, "schedule": {"tile": when}, "when": when, "label": "task",
            "flops": 1, "hardware": "chip", "threads": 1, "template": "t", "template_version": 1, "workload": "w",
        });
        format!("{record}\n")
    };
    dates.map(record).collect()
}

/// With a store of 100 records and its export, and a file of 100 more.
fn stocked() -> (Sandbox, Vec<String>) {
    let here = Sandbox::new();
    fs::write(here.path("first.jsonl"), records(0..100)).unwrap();
    fs::write(here.path("more.jsonl"), records(100..200)).unwrap();
    here.ok("db import first.jsonl");
    here.ok("db export -o kept.jsonl");
    let kept = here.records("tune.db");
    assert_eq!(fs::read_to_string(here.path("kept.jsonl")).unwrap().lines().collect::<Vec<_>>(), kept);
    (here, kept)
}

fn in_shell(here: &Sandbox, before: &str, arguments: &str) -> Output {
    let line = format!("{before} '{RTVM}' {arguments}");
    Command::new("sh").args(["-c", &line]).current_dir(here.path("")).output().unwrap()
}

/// Root writes to a read-only folder unless it gives that right up.
fn bound_by_modes(here: &Sandbox) -> &'static str {
    let is_root = here.path("").metadata().unwrap().uid() == 0;
    if is_root { "setpriv --bounding-set -dac_override --inh-caps -dac_override" } else { "" }
}

#[test]
fn every_file_that_a_command_writes_is_replaced_whole_or_not_at_all() {
    let here = Sandbox::new();
    fs::copy(formats::folder(1).join("bench.json"), here.path("bench.json")).unwrap();
    fs::create_dir(here.path("out")).unwrap();
    let report = "bench --from bench.json --report";
    for (command, file) in [
        ("compile small.onnx -o", "out/a.rtvm"),
        ("run selecting.onnx --shapes x:400x8 --outputs", "out/a.npz"),
        ("run small.onnx --runs 1 --profile", "out/trace.json"),
        ("inspect small.onnx --svg", "out/graph.svg"),
        (report, "out/a.json"),
        (report, "out/a.html"),
    ] {
        fs::write(here.path(file), "earlier").unwrap();
        let attempt = |before: &str| {
            let ended = in_shell(&here, before, &format!("{command} {file}"));
            assert_eq!(fs::read(here.path(file)).unwrap(), b"earlier", "{file}");
            (ended.status.code(), String::from_utf8(ended.stderr).unwrap())
        };
        assert_eq!(attempt("ulimit -c 0; ulimit -f 1; exec").0, None, "{file}");
        let full = attempt("trap '' XFSZ; ulimit -f 1; exec");
        succeed(Command::new("chmod").arg("a-w").arg(here.path("out")));
        let denied = attempt(bound_by_modes(&here));
        succeed(Command::new("chmod").arg("u+w").arg(here.path("out")));
        for ((status, said), cause) in [(full, "too large"), (denied, "denied")] {
            assert!(status == Some(1) && said.contains(file) && said.contains(cause), "{said}");
        }
    }
}

#[test]
fn a_write_that_fails_or_is_killed_midway_leaves_the_earlier_data_whole() {
    // Past the limit on a file's size a write fails, or else the process is killed within it.
    for (signal, status) in [("trap '' XFSZ;", Some(1)), ("", None)] {
        let (here, kept) = stocked();
        let limited = |bytes: u64| format!("{signal} ulimit -c 0; ulimit -f {}; exec", bytes / 512);
        let journal = here.path("tune.db/journal").metadata().unwrap().len();
        for limit in [0, journal / 2, journal + 1024, journal * 3 / 2] {
            let ended = in_shell(&here, &limited(limit), "db import more.jsonl");
            assert_eq!(ended.status.code(), status, "{ended:?}");
            assert!(here.records("tune.db").starts_with(&kept));
        }
        let export = fs::read(here.path("kept.jsonl")).unwrap();
        assert_eq!(in_shell(&here, &limited(4096), "db export -o kept.jsonl").status.code(), status);
        assert!(fs::read(here.path("kept.jsonl")).unwrap() == export);
        here.ok("db import more.jsonl");
        assert_eq!(here.records("tune.db").len(), 200);
        assert!(!here.path("tune.db/sled.damaged-1").exists());
    }
}

#[test]
fn a_read_only_store_answers_and_refuses_to_be_written() {
    let (here, kept) = stocked();
    succeed(Command::new("chmod").args(["-R", "a-w"]).arg(here.path("tune.db")));
    let [exported, refusals @ ..] =
        ["db export", "db import more.jsonl", "db export -o tune.db/new.jsonl", "tune small.onnx"]
            .map(|arguments| in_shell(&here, bound_by_modes(&here), arguments));
    succeed(Command::new("chmod").args(["-R", "u+w"]).arg(here.path("tune.db")));
    assert_eq!(String::from_utf8(exported.stdout).unwrap().lines().collect::<Vec<_>>(), kept);
    for refused in refusals {
        let said = String::from_utf8(refused.stderr).unwrap();
        assert!(refused.status.code() == Some(1) && said.contains("tune.db") && said.contains("denied"), "{said}");
    }
    assert_eq!(here.records("tune.db"), kept);
}
