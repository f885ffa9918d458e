//! The tuner's side of the protocol: the real command, with a relay that spoils some replies of a real worker.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, process};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rtvm_tune::{Export, Store};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::mutate;
use super::readers::Reader;
use crate::support::{RTVM, capped};

/// Set for the relay: the file of its case.
const CASE: &str = "RTVM_FUZZ_CASE";
const TAG: &str = "<rtvm-worker> ";

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Fault {
    OtherText,
    AbsurdTimes,
    SentTwice,
    AnEarlierReply,
    CutShort,
    HugeReason,
    EndlessLine,
    EndlessData,
}

/// In each worker's life, `count` replies that hold `word` are spoilt, after `spared` that are not.
#[derive(Serialize, Deserialize)]
struct Case {
    tunes: bool,
    word: String,
    spared: usize,
    count: usize,
    fault: Fault,
    seed: u64,
}

pub const TUNER: Reader = Reader { stock: |_, _| {}, originals: |_| Vec::new(), mutant: draw, accepts };

fn draw(_: &[PathBuf], random: &mut StdRng) -> Vec<u8> {
    use Fault::*;

    let tunes = random.random_bool(0.6);
    let words: &[_] = match tunes {
        true => &[("greeting", 0), ("done", 8), ("done", 8), ("done", 60), ("ran", 20)],
        false => &[("greeting", 0), ("done", 3), ("ran", 0), ("outputs", 0)],
    };
    let &(word, most_spared) = words.choose(random).unwrap();
    let rare = [SentTwice, AnEarlierReply, CutShort, HugeReason, EndlessLine, EndlessData];
    let fault = match random.random_range(0..3) {
        0 => *rare.choose(random).unwrap(),
        1 if ["done", "ran"].contains(&word) => AbsurdTimes,
        _ => OtherText,
    };
    let (spared, count) = (random.random_range(0..=most_spared), *[1, 3, 1000].choose(random).unwrap());
    serde_json::to_vec(&Case { tunes, word: word.to_owned(), spared, count, fault, seed: random.random() }).unwrap()
}

/// Whether the command succeeds. Either way it must end in good order, and leave a store that can be passed on.
fn accepts(file: &Path) -> bool {
    let (case, corpus) = (read(file), file.parent().unwrap());
    let folder = tempfile::tempdir().unwrap();
    let relay = format!("'{}' --exact fuzz::tuner --nocapture", env::current_exe().unwrap().display());
    let rtvm = |arguments: &str, model_and_runner: &[&std::ffi::OsStr]| {
        let mut command = capped("timeout");
        command
            .args(["--foreground", "120", RTVM])
            .args(arguments.split(' '))
            .args(model_and_runner)
            .current_dir(&folder);
        let ended = command.env(CASE, file).env("RTVM_NO_RECORDS", "1").output().unwrap();
        let printed = String::from_utf8_lossy(&[ended.stderr, ended.stdout].concat()).into_owned();
        let start: String = printed.chars().take(2000).collect();
        assert!(
            matches!(ended.status.code(), Some(0 | 1)) && !printed.contains("has a bug"),
            "{}: {start:?}",
            ended.status
        );
        assert!(printed.len() < 1 << 20 && !printed.contains('\x1b'), "it prints what the worker sent: {start:?}");
        ended.status.success()
    };
    let model = corpus.join("small.onnx");
    let through_relay = [model.as_os_str(), "--runner".as_ref(), relay.as_ref()];
    if !case.tunes {
        return rtvm("run --threads 1 --profile --runs 2", &through_relay);
    }
    let succeeded = rtvm("tune --threads 1 --trials 4 --budget 1h", &through_relay);
    if let Some(store) = Store::open(&folder.path().join("tune.db")).unwrap() {
        let mut exported = Vec::new();
        store.export(Export::All, &mut exported).unwrap();
        assert_eq!(store.import("its own export", &exported[..]).unwrap().new, 0);
        let journal = BufReader::new(File::open(folder.path().join("tune.db/journal")).unwrap());
        let written = journal.lines().filter(|line| line.as_ref().unwrap().contains(r#"{"record":"#)).count();
        assert_eq!(exported.lines().count(), written, "a record cannot be read back");
    }
    succeeded
}

fn read(case: &Path) -> Case {
    serde_json::from_slice(&fs::read(case).unwrap()).unwrap()
}

/// In the process that a case starts as its runner, this plays that part and never returns.
pub fn relay_if_asked() {
    if let Some(case) = env::var_os(CASE) {
        process::exit(i32::from(relay(&read(case.as_ref())).is_err()));
    }
}

fn relay(case: &Case) -> io::Result<()> {
    let mut worker = Command::new(RTVM).arg("worker").stdout(Stdio::piped()).spawn()?;
    let (replies, mut tuner) = (BufReader::new(worker.stdout.take().unwrap()), io::stdout().lock());
    let (mut random, mut earlier, mut met) = (StdRng::seed_from_u64(case.seed), Vec::new(), 0);
    for line in replies.split(b'\n') {
        let line = line?;
        let reply = str::from_utf8(&line).ok().and_then(|line| line.strip_prefix(TAG)).unwrap_or_default();
        let counts = reply.contains(&format!(r#"{{"{}""#, case.word));
        if counts && (case.spared..case.spared + case.count).contains(&met) {
            spoil(reply, case.fault, &earlier, &mut tuner, &mut random)?;
        } else {
            tuner.write_all(&[&line[..], b"\n"].concat())?;
        }
        met += usize::from(counts);
        earlier.extend(reply.ends_with('}').then(|| reply.to_owned()));
    }
    worker.wait().map(drop)
}

fn spoil(reply: &str, fault: Fault, earlier: &[String], tuner: &mut impl Write, random: &mut StdRng) -> io::Result<()> {
    // The request's number stands before the JSON.
    let (number, json) = reply.split_at(reply.find('{').unwrap());
    match fault {
        Fault::OtherText => writeln!(tuner, "{TAG}{number}{}", mutate::text(json, &earlier.concat(), random).trim()),
        Fault::AbsurdTimes => writeln!(tuner, "{TAG}{number}{}", with_absurd_times(json, random)),
        Fault::SentTwice => writeln!(tuner, "{TAG}{reply}\n{TAG}{reply}"),
        Fault::AnEarlierReply => {
            let replies: Vec<_> = earlier.iter().filter(|reply| !reply.contains("alive")).collect();
            writeln!(tuner, "{TAG}{}", replies.choose(random).map_or(reply, |other| other))
        }
        Fault::CutShort => {
            write!(tuner, "{TAG}{}", &reply[..random.random_range(0..reply.len())])?;
            tuner.flush().and(Err(io::ErrorKind::BrokenPipe.into()))
        }
        Fault::HugeReason => {
            let reason = r"\u001b[2J and on".repeat(200_000);
            let forms = [format!(r#"{{"error":"{reason}"}}"#), format!(r#"{{"rejected":{{"Invalid":"{reason}"}}}}"#)];
            writeln!(tuner, "{TAG}{number}{}", forms.choose(random).unwrap())
        }
        Fault::EndlessLine => io::copy(&mut TAG.as_bytes().chain(io::repeat(b'[')), tuner).map(drop),
        Fault::EndlessData => {
            let piece = vec![0; *[0, 256 << 10].choose(random).unwrap()];
            let heading = format!("{TAG}piece {} {:016x}\n", piece.len(), xxh3_64(&piece));
            let beat = format!("\n{TAG}{}\n", r#"{"alive":{"busy_beats":1,"frames_received":0}}"#);
            let frames = [heading.as_bytes(), &piece, beat.as_bytes()].concat();
            loop {
                tuner.write_all(&frames)?;
            }
        }
    }
}

fn with_absurd_times(json: &str, random: &mut StdRng) -> serde_json::Value {
    fn replace(value: &mut serde_json::Value, random: &mut StdRng) {
        const TIMES: [f64; 9] = [-1.0, 0.0, 5e-324, 1e-13, 1e-9, 1e-9, 9e5, 9e8, 1e308];
        match value {
            serde_json::Value::Array(values) => values.iter_mut().for_each(|value| replace(value, random)),
            serde_json::Value::Object(fields) => fields.values_mut().for_each(|value| replace(value, random)),
            time if time.is_f64() => *time = (*TIMES.choose(random).unwrap()).into(),
            // The seconds of a `Duration`.
            count if count == 0 && random.random_bool(0.1) => *count = u64::MAX.into(),
            _ => {}
        }
    }
    let mut reply = serde_json::from_str(json).unwrap();
    replace(&mut reply, random);
    reply
}
