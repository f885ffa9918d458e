//! A store and an export that meet a full disk, a read-only folder, or a kill in the middle of a write.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Output};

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
    let is_root = here.path("").metadata().unwrap().uid() == 0;
    let bound_by_modes = if is_root { "setpriv --bounding-set -dac_override --inh-caps -dac_override" } else { "" };
    succeed(Command::new("chmod").args(["-R", "a-w"]).arg(here.path("tune.db")));
    let [exported, refusals @ ..] =
        ["db export", "db import more.jsonl", "db export -o tune.db/new.jsonl", "tune small.onnx"]
            .map(|arguments| in_shell(&here, bound_by_modes, arguments));
    succeed(Command::new("chmod").args(["-R", "u+w"]).arg(here.path("tune.db")));
    assert_eq!(String::from_utf8(exported.stdout).unwrap().lines().collect::<Vec<_>>(), kept);
    for refused in refusals {
        let said = String::from_utf8(refused.stderr).unwrap();
        assert!(refused.status.code() == Some(1) && said.contains("tune.db") && said.contains("denied"), "{said}");
    }
    assert_eq!(here.records("tune.db"), kept);
}
