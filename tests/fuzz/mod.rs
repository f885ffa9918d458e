//! A seeded fuzzer for all that reads a stranger's bytes. A reader may accept or refuse, but never crash or hang.
//!
//! Cases run in a child under a memory cap. When one ends the child, its input is kept and the next child goes on.

mod mutate;
mod readers;
mod tuner;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;
use std::{env, fs, process, thread};

use nix::time::{ClockId, clock_gettime};
use rand::SeedableRng;
use rand::rngs::StdRng;

use self::readers::Reader;
use crate::support::{Sandbox, capped};

/// A range of seeds such as `0..10000`, in place of the few that every test run tries.
const SEEDS: &str = "RTVM_FUZZ";
/// Set for a child: the folder of files to mutate.
const CORPUS: &str = "RTVM_FUZZ_CORPUS";
/// Of the processor's time, so that a busy machine changes nothing.
const LONGEST_CASE: Duration = Duration::from_secs(10);

#[test]
fn onnx() {
    fuzz("onnx", readers::ONNX, 400);
}

#[test]
fn text() {
    fuzz("text", readers::TEXT, 400);
}

#[test]
fn module() {
    fuzz("module", readers::MODULE, 100);
}

#[test]
fn records() {
    fuzz("records", readers::RECORDS, 100);
}

#[test]
fn worker() {
    fuzz("worker", readers::WORKER, 15);
}

#[test]
fn tuner() {
    tuner::relay_if_asked();
    fuzz("tuner", tuner::TUNER, 24);
}

fn fuzz(name: &str, reader: Reader, usual_count: u64) {
    let asked = env::var(SEEDS).ok().map(|range| {
        let (start, end) = range.split_once("..").expect("RTVM_FUZZ is a range such as 0..10000");
        start.parse().unwrap()..end.parse().unwrap()
    });
    let mut seeds = asked.clone().unwrap_or(0..usual_count);
    if let Some(corpus) = env::var_os(CORPUS) {
        return run_cases(&reader, Path::new(&corpus), seeds);
    }
    let here = Sandbox::new();
    (reader.stock)(&here, asked.is_some());
    let (mut findings, mut accepted, count) = (BTreeMap::new(), 0, seeds.clone().count());
    while !seeds.is_empty() {
        let mut child = capped(env::current_exe().unwrap());
        child.args(["--exact", &format!("fuzz::{name}"), "--nocapture"]).env(CORPUS, here.path(""));
        let ended = child.env(SEEDS, format!("{seeds:?}")).env("TMPDIR", here.path("")).output().unwrap();
        let (log, said) = (String::from_utf8_lossy(&ended.stdout), String::from_utf8_lossy(&ended.stderr));
        accepted += log.matches("accepted\n").count();
        if ended.status.success() {
            break;
        }
        let seed: u64 = log.lines().rev().find_map(|line| line.strip_prefix("seed ")?.parse().ok()).expect(&said);
        let kept = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("fuzz-{name}-{seed}"));
        fs::copy(here.path("case"), &kept).expect(&said);
        let finding = format!("{}: {}, {}", kept.display(), ended.status, said.trim());
        eprintln!("{finding}");
        findings.entry(said.lines().next().map(str::to_owned)).or_insert(finding);
        seeds.start = seed + 1;
    }
    println!("{name}: {accepted} of {count} accepted");
    assert!(findings.is_empty(), "{:#?}", findings.values());
    assert!(asked.is_some() || (1..count).contains(&accepted), "the mutations are all refused, or all harmless");
}

fn run_cases(reader: &Reader, corpus: &Path, seeds: Range<u64>) {
    static CASE_START: Mutex<Duration> = Mutex::new(Duration::ZERO);
    let used = || Duration::from(clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).unwrap());
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        process::exit(1);
    }));
    thread::spawn(move || {
        loop {
            thread::sleep(Duration::from_millis(100));
            let start = *CASE_START.lock().unwrap();
            assert!(used() - start < LONGEST_CASE, "it hangs");
        }
    });
    let originals = (reader.originals)(corpus);
    for seed in seeds {
        *CASE_START.lock().unwrap() = used();
        println!("\nseed {seed}");
        let case = (reader.mutant)(&originals, &mut StdRng::seed_from_u64(seed));
        fs::write(corpus.join("case"), case).unwrap();
        if (reader.accepts)(&corpus.join("case")) {
            println!("accepted");
        }
    }
}
