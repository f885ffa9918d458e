//! Files of each format version, as the release that introduced it wrote them. `tests/formats/README.md` has the rules.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rtvm_tune::Store;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use crate::support::{Sandbox, in_repository, succeed};

const NEWEST: u64 = 1;

pub fn folder(version: u64) -> PathBuf {
    in_repository(&format!("tests/formats/v{version}"))
}

/// A copy of each version's files, since opening a store changes it.
fn copies() -> impl Iterator<Item = Sandbox> {
    (1..=NEWEST).map(|version| {
        let here = Sandbox::new();
        succeed(Command::new("cp").arg("-R").arg(folder(version).join(".")).arg(here.path("")));
        here
    })
}

/// A module taken apart as `docs/module-format.md` describes it, with none of the loader's code.
pub struct ModuleParts {
    pub version: u64,
    pub manifest: String,
    pub graph: String,
    weights: Vec<u8>,
}

impl ModuleParts {
    pub fn of(bytes: &[u8]) -> Self {
        let field = |at: usize| u64::from_le_bytes(*bytes[at..].first_chunk().unwrap());
        let (middle, end) = (48 + field(32) as usize, 48 + (field(32) + field(40)) as usize);
        let [manifest, graph] = [48..middle, middle..end].map(|part| String::from_utf8(bytes[part].into()).unwrap());
        Self { version: field(8), manifest, graph, weights: bytes[end.next_multiple_of(64)..].into() }
    }

    /// With the lengths and the checksum that fit its contents.
    pub fn sealed(&self) -> Vec<u8> {
        let mut bytes = [b"\x89RTVM\r\n\x1a", &[0; 40][..], self.manifest.as_bytes(), self.graph.as_bytes()].concat();
        bytes.resize(bytes.len().next_multiple_of(64), 0);
        bytes.extend(&self.weights);
        let fields = [self.version, 0, bytes.len() as u64, self.manifest.len() as u64, self.graph.len() as u64];
        bytes[8..48].copy_from_slice(fields.map(u64::to_le_bytes).as_flattened());
        let checksum = xxh3_64(&xxh3_64(&bytes[24..]).to_le_bytes());
        bytes[16..24].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }
}

/// Whether `new` says all that `old` does. A later version may say more.
fn keeps(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => old.iter().all(|(key, old)| {
            ["version", "rtvm"].contains(&key.as_str()) || new.get(key).is_some_and(|new| keeps(new, old))
        }),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(a, b)| keeps(a, b))
        }
        _ => new == old,
    }
}

#[test]
fn every_versions_modules_give_their_outputs() {
    for here in copies() {
        for name in ["small", "selecting", "symmetric"] {
            assert!(here.error_of(name, &format!("{name}.rtvm")) < 1e-5, "{name}");
        }
        here.ok("compile small.rtvm -o again.rtvm");
        let [old, new] = ["small.rtvm", "again.rtvm"].map(|file| {
            serde_json::from_str::<Value>(&ModuleParts::of(&fs::read(here.path(file)).unwrap()).manifest).unwrap()
        });
        assert!(keeps(&new["metadata"], &old["metadata"]) && keeps(&new["options"], &old["options"]), "{new}");
    }
}

#[test]
fn every_versions_store_export_and_results_open_whole() {
    for here in copies() {
        let parse = |line: &str| serde_json::from_str::<Value>(line).unwrap();
        let old: Value = fs::read_to_string(here.path("records.jsonl")).unwrap().lines().map(parse).collect();
        assert_eq!(here.ok("db list --log store").stderr, "");
        here.ok("db import records.jsonl --log store").shows(&["0 records added"]);
        here.ok("db import records.jsonl --log imported");
        for store in ["store", "imported"] {
            assert!(keeps(&here.records(store).iter().map(|line| parse(line)).collect(), &old), "{store}");
        }
        // The schedules are used if this is their hardware and their templates' version, and give way if not.
        here.ok("compile small.rtvm --apply-best --log store -o applied.rtvm");
        assert!(here.error_of("small", "applied.rtvm") < 1e-5);
        fs::remove_dir_all(here.path("store/sled")).unwrap();
        assert!(keeps(&here.records("store").iter().map(|line| parse(line)).collect(), &old), "the journal alone");

        here.ok("bench --from bench.json --report again.json --report again.html");
        assert!(keeps(&here.read_json("again.json"), &here.read_json("bench.json")));
    }
}

#[test]
fn every_versions_last_tunings_compile_again() {
    for here in copies() {
        let tunings = fs::read_to_string(here.path("tunings.jsonl")).unwrap();
        for line in tunings.replace("/tmp/v1/", &here.path("").to_string_lossy()).lines() {
            let tuning = &serde_json::from_str::<Value>(line).unwrap()["tuning"];
            let store = Store::open_or_create(&here.path("tune.db")).unwrap();
            store.remember_tuning(serde_json::from_value(tuning.clone()).unwrap()).unwrap();
            drop(store);
            here.ok("compile --apply-best -o again.rtvm");

            let module = ModuleParts::of(&fs::read(here.path("again.rtvm")).unwrap());
            let (manifest, stored) = (serde_json::from_str::<Value>(&module.manifest).unwrap(), &tuning["options"]);
            let mut options = stored["options"].clone();
            // Calibration finds these anew.
            options["passes"].as_object_mut().unwrap().remove("keep_fp32");
            assert!(keeps(&manifest["options"], &options), "{} is not {options}", manifest["options"]);
            let runners_key = &stored["elsewhere"]["key"];
            assert!(runners_key.is_null() || manifest["decisions"]["hardware"] == *runners_key, "{runners_key}");
        }
    }
}

#[test]
fn a_newer_version_is_refused_by_number() {
    let (here, newer) = (copies().last().unwrap(), NEWEST + 1);
    let module = ModuleParts { version: newer, ..ModuleParts::of(&fs::read(here.path("small.rtvm")).unwrap()) };
    fs::write(here.path("small.rtvm"), module.sealed()).unwrap();
    fs::write(here.path(&format!("store/rtvm-store-v{newer}")), "").unwrap();
    for file in ["records.jsonl", "bench.json"] {
        fs::write(here.path(file), format!(r#"{{"version": {newer}, "all else": "differs"}}"#)).unwrap();
    }
    for (command, file) in [
        ("run", "small.rtvm"),
        ("db list --log", "store"),
        ("db import", "records.jsonl"),
        ("bench --from", "bench.json"),
    ] {
        here.fails(&format!("{command} {file}")).says(&[file, &format!("version {newer}")]);
    }
}

#[test]
fn a_stored_schedule_that_is_stale_or_unsound_gives_way_to_the_default() {
    let here = Sandbox::new();
    here.ok("compile small.onnx");
    let whole = fs::read(here.path("small.rtvm")).unwrap();
    let changes: [fn(&mut Value); 2] = [
        |task| task["version"] = 0.into(),
        |task| task["schedule"].as_object_mut().unwrap().values_mut().for_each(|knob| *knob = 1_000_003.into()),
    ];
    for change in changes {
        let mut parts = ModuleParts::of(&whole);
        let mut manifest: Value = serde_json::from_str(&parts.manifest).unwrap();
        manifest["decisions"]["tasks"].as_object_mut().unwrap().values_mut().for_each(|task| {
            task["source"] = serde_json::json!({"found": "store"});
            change(task);
        });
        parts.manifest = manifest.to_string();
        fs::write(here.path("changed.rtvm"), parts.sealed()).unwrap();
        here.ok("run changed.rtvm").says(&["notice", "changed.rtvm"]);
        assert!(here.error_of("small", "changed.rtvm") < 1e-5);
    }
}
