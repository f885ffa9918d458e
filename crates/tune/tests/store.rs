//! Queries, export, import and merge.

use std::{fs, io};

use itertools::Itertools;
use rtvm_tune::{Added, Export, Key, LastTuning, Outcome, Record, Shipped, Store, Subject, Trial};
use tempfile::TempDir;

pub fn key(workload: &str) -> Key {
    let (hardware, template) = ("chip".into(), "conv".into());
    Key { hardware, threads: 2, emulated: false, template, template_version: 1, workload: workload.into() }
}

/// A record told apart by `tile`, which is also its date.
pub fn record(workload: &str, tile: u64, outcome: Outcome) -> Record {
    let schedule = serde_json::from_value(serde_json::json!({ "tile": tile })).unwrap();
    let subject = Subject { label: format!("label of {workload}"), flops: 1000, key: key(workload) };
    Record { trial: Trial { outcome, schedule, when: tile }, subject }
}

pub fn timed(workload: &str, tile: u64, seconds: f64) -> Record {
    record(workload, tile, Outcome::Timed { seconds, measured: None })
}

pub fn store_with(records: impl IntoIterator<Item = Record>) -> (TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open_or_create(&folder.path().join("tune.db")).unwrap();
    records.into_iter().for_each(|record| store.add(record).unwrap());
    (folder, store)
}

pub fn exported(store: &Store, which: Export) -> String {
    let mut text = Vec::new();
    store.export(which, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

fn best_tile(store: &Store, workload: &str) -> Option<u64> {
    store.best(&key(workload)).unwrap().map(|trial| trial.when)
}

fn mixed() -> [Record; 6] {
    [
        timed("a", 1, 0.3),
        timed("a", 2, 0.1),
        record("a", 3, Outcome::Confirmed { seconds: 0.2 }),
        record("a", 4, Outcome::Hung { reason: "too long".into() }),
        timed("b", 5, 1.0 / 3.0),
        record("c", 6, Outcome::Invalid { reason: "too wide".into() }),
    ]
}

#[test]
fn the_best_is_the_newest_confirmed_then_the_fastest_and_never_one_that_was_wrong() {
    let (_folder, store) = store_with([record("a", 9, Outcome::Checked)]);
    assert_eq!(best_tile(&store, "a"), Some(9));
    for (added, expected) in [
        (timed("a", 1, 0.3), 1),
        (timed("a", 2, 0.1), 2),
        (timed("a", 3, 0.2), 2),
        (record("a", 2, Outcome::Wrong { reason: "off by 1".into() }), 3),
        (record("a", 4, Outcome::Confirmed { seconds: 0.4 }), 4),
        (record("a", 5, Outcome::Confirmed { seconds: 0.5 }), 5),
        (record("a", 5, Outcome::Crashed { reason: "signal 11".into() }), 4),
    ] {
        store.add(added).unwrap();
        assert_eq!(best_tile(&store, "a"), Some(expected));
    }
}

#[test]
fn every_part_of_the_key_must_match() {
    let (_folder, store) = store_with([timed("a", 1, 0.1)]);
    for other in [
        key("b"),
        Key { hardware: "other chip".into(), ..key("a") },
        Key { threads: 4, ..key("a") },
        Key { emulated: true, ..key("a") },
        Key { template: "matmul".into(), ..key("a") },
        Key { template_version: 2, ..key("a") },
    ] {
        assert_eq!(store.best(&other).unwrap(), None);
        assert_eq!(store.trials(&other).unwrap(), []);
    }
}

#[test]
fn a_listing_counts_trials_and_failures() {
    let (_folder, store) = store_with(mixed());
    let rows = store.list().unwrap().into_iter();
    let rows: Vec<_> = rows.map(|row| (row.trials, row.failed, row.best.map(|best| best.when))).collect();
    assert_eq!(rows, [(3, 1, Some(3)), (1, 0, Some(5)), (1, 1, None)]);
}

#[test]
fn import_and_merge_reproduce_a_store_and_add_nothing_twice() {
    let (_folder, source) = store_with(mixed());
    let text = exported(&source, Export::All);
    let from_another_editor = format!("\u{feff}{}", text.replace('\n', "\r\n\r\n"));
    let (_folder, imported) = store_with([]);
    assert_eq!(imported.import("a.jsonl", from_another_editor.as_bytes()).unwrap(), Added { new: 6, known: 0 });
    assert_eq!(imported.import("a.jsonl", text.as_bytes()).unwrap(), Added { new: 0, known: 6 });
    let (_other_folder, other) = store_with([]);
    assert_eq!(other.import("a.jsonl", text.repeat(2).as_bytes()).unwrap(), Added { new: 6, known: 6 });
    let (_folder, merged) = store_with([timed("a", 1, 0.3)]);
    assert_eq!(merged.merge(&source).unwrap(), Added { new: 5, known: 1 });
    assert_eq!(merged.merge(&merged).unwrap(), Added { new: 0, known: 6 });
    for store in [imported, merged] {
        assert_eq!(exported(&store, Export::All), text);
        assert_eq!(best_tile(&store, "a"), Some(3));
    }
}

#[test]
fn shipped_records_give_the_same_best_as_the_store() {
    let (_folder, store) = store_with(mixed());
    assert_eq!(exported(&store, Export::Best).lines().count(), 2);
    for which in [Export::All, Export::Best] {
        let shipped = Shipped::parse([("chip.jsonl", exported(&store, which).as_str())]).unwrap();
        for workload in ["a", "b", "c"] {
            assert_eq!(shipped.best(&key(workload)), store.best(&key(workload)).unwrap());
        }
        assert_eq!(shipped.best(&Key { hardware: "other chip".into(), ..key("a") }), None);
    }
}

#[test]
fn a_bad_line_is_named_and_nothing_is_imported() {
    let good = exported(&store_with([timed("a", 1, 0.25)]).1, Export::All);
    let (_folder, store) = store_with([]);
    for (bad, expected) in [
        ("not json".to_owned(), "expected a record"),
        (good.replace("\"threads\":2,", ""), "threads"),
        (good.replace("0.25", "-1"), "positive time"),
        ("{\"version\":2}".to_owned(), "format version 2"),
        (good[..good.len() / 2].to_owned(), "EOF while parsing"),
        (good.replace("0.25", "1e300"), "from 1e-12 to 1e9"),
        (good.replace("\"threads\":2", "\"threads\":0"), "1 thread or more"),
        (good.replace("\"tile\":1", "\"tile\":-4"), "tile is -4"),
        (good.replace("\"tile\"", &((0..64).map(|n| format!("\"k{n}\":1,")).join("") + "\"tile\"")), "limit of 64"),
        (good.replace("\"tile\":1", &format!("\"tile\":{}", "[".repeat(100_000))), "expected a record"),
    ] {
        let error = store.import("in.jsonl", format!("{good}\n{bad}").as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with("in.jsonl, line 3: ") && error.contains(expected), "{error}");
    }
    let endless = io::BufReader::new(io::repeat(b' '));
    assert!(store.import("in.jsonl", endless).unwrap_err().to_string().contains("line 1: it is longer than the limit"));
    let wide: Vec<u8> = format!("\u{feff}{good}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(store.import("in.jsonl", &wide[..]).unwrap_err().to_string().contains("UTF-16"));
    assert_eq!(store.list().unwrap(), []);
}

#[test]
fn the_last_tuning_is_remembered() {
    let (folder, store) = store_with([]);
    assert_eq!(store.last_tuning().unwrap(), None);
    let tuning = |model: &str| LastTuning { model: model.into(), target: "cpu".into(), options: 3.into() };
    store.remember_tuning(tuning("/a.onnx")).unwrap();
    store.remember_tuning(tuning("/b.onnx")).unwrap();
    drop(store);
    let store = Store::open(&folder.path().join("tune.db")).unwrap().unwrap();
    assert_eq!(store.last_tuning().unwrap(), Some(tuning("/b.onnx")));
    assert_eq!(store.take_notices(), [""; 0]);
}

#[test]
fn other_paths_are_refused_untouched_and_reading_creates_nothing() {
    let folder = tempfile::tempdir().unwrap();
    assert!(Store::open(&folder.path().join("missing.db")).unwrap().is_none());
    let file = folder.path().join("notes.txt");
    fs::write(&file, "mine").unwrap();
    for path in [&file, folder.path()] {
        let error = Store::open_or_create(path).err().unwrap().to_string();
        assert!(error.contains("is not a tuning store"), "{error}");
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(file).unwrap(), "mine");

    fs::write(folder.path().join("rtvm-store-v2"), "").unwrap();
    let error = Store::open(folder.path()).err().unwrap().to_string();
    assert!(error.contains("format version 2"), "{error}");
}
