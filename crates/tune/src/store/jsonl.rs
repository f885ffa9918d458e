//! Records as JSON Lines: the form in which they are exported, imported and shipped.

use std::collections::HashMap;
use std::io::{self, BufRead, Read, Write};

use serde::{Deserialize, Serialize};

use super::record::{Key, Record, Trial, best};
use crate::error::{Error, Result};

const VERSION: u32 = 1;
const LINE_BYTES: usize = 1 << 20;
const MOST_KNOBS: usize = 64;
const SECONDS: std::ops::Range<f64> = 1e-12..1e9;

#[derive(Serialize)]
struct Line<'a> {
    version: u32,
    #[serde(flatten)]
    record: &'a Record,
}

pub(super) fn write(record: &Record, out: &mut dyn Write) -> io::Result<()> {
    serde_json::to_writer(&mut *out, &Line { version: VERSION, record })?;
    out.write_all(b"\n")
}

/// The records in `text`. An error names `file` and the line, and nothing should be read after it.
pub(super) fn read(file: &str, mut text: impl BufRead) -> impl Iterator<Item = Result<Record>> {
    let lines = std::iter::from_fn(move || {
        let mut line = Vec::new();
        let length = text.by_ref().take(LINE_BYTES as u64 + 1).read_until(b'\n', &mut line);
        length.map(|length| (length > 0).then_some(line)).transpose()
    });
    lines.zip(1..).filter_map(move |(bytes, line)| {
        let record = bytes.map_err(|error| format!("cannot be read ({error})")).and_then(|bytes| parse(&bytes));
        record.map_err(|problem| Error::BadRecord { file: file.to_owned(), line, problem }).transpose()
    })
}

/// `None` for a blank line.
fn parse(line: &[u8]) -> Result<Option<Record>, String> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    if line.len() > LINE_BYTES {
        return Err(format!("it is longer than the limit of {} MiB; expected one record a line", LINE_BYTES >> 20));
    }
    let line = str::from_utf8(line).map_err(|_| "it is not UTF-8; save the file as that, not as UTF-16 or packed")?;
    let line = line.trim_start_matches('\u{feff}').trim();
    if line.is_empty() {
        return Ok(None);
    }
    let describe = |error: serde_json::Error| {
        let problem = error.to_string().replace(" at line 1 column", " at column");
        format!("expected a record as `rtvm db export` writes it ({problem})")
    };
    let Versioned { version } = serde_json::from_str(line).map_err(describe)?;
    if version > VERSION {
        return Err(format!("the record has format version {version}, and this rtvm reads up to {VERSION}"));
    }
    let record: Record = serde_json::from_str(line).map_err(describe)?;
    check(&record).map(|()| Some(record))
}

/// What holds for every template. A schedule meets its own template, with the task, when it is about to be used.
fn check(Record { trial, subject }: &Record) -> Result<(), String> {
    if let Some(seconds) = trial.outcome.seconds().filter(|seconds| !SECONDS.contains(seconds)) {
        return Err(format!("expected a positive time from 1e-12 to 1e9, found {seconds:e} seconds"));
    }
    if trial.schedule.len() > MOST_KNOBS {
        return Err(format!("the schedule has {} knobs, past the limit of {MOST_KNOBS}", trial.schedule.len()));
    }
    if let Some((knob, value)) = trial.schedule.iter().find(|(_, value)| **value < 0) {
        return Err(format!("the schedule's {knob} is {value}, and no knob can be negative"));
    }
    if subject.key.threads == 0 { Err("expected 1 thread or more, found 0".to_owned()) } else { Ok(()) }
}

/// The records that ship with the product. The default holds none.
#[derive(Clone, Debug, Default)]
pub struct Shipped {
    ranked: HashMap<Key, Vec<Trial>>,
}

impl Shipped {
    /// Reads exported records, given as (file name, text).
    pub fn parse<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Shipped> {
        let mut ranked: HashMap<Key, Vec<Trial>> = HashMap::new();
        for (name, text) in files {
            for record in read(name, text.as_bytes()) {
                let record = record?;
                ranked.entry(record.subject.key).or_default().push(record.trial);
            }
        }
        ranked.values_mut().for_each(|trials| trials.sort_by_key(Trial::rank));
        Ok(Shipped { ranked })
    }

    pub fn best(&self, key: &Key) -> Option<Trial> {
        best(self.ranked.get(key)?.iter().cloned())
    }
}
