//! The sled database that answers the queries.
//!
//! | key | value |
//! |---|---|
//! | `s`, hash of the key | the subject |
//! | `t`, hash of the key, rank, hash of the trial | the trial |
//! | `m` | how far the journal has been applied, the number of entries, the last tuning |
//!
//! One key's trials lie together, best first, so no query's cost grows with the rest of the store.

use std::collections::BTreeMap;
use std::collections::HashSet;
use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::journal::{Entry, Mark};
use super::record::{Class, Key, LastTuning, Record, Subject, Trial, best};

const SUBJECT: u8 = b's';
const TRIAL: u8 = b't';
const META: &[u8] = b"m";
const CACHE_BYTES: u64 = 32 << 20;

/// Why an index cannot be trusted.
#[derive(Debug, thiserror::Error)]
pub(super) enum Damage {
    #[error(transparent)]
    Sled(#[from] sled::Error),
    #[error(transparent)]
    Value(#[from] serde_json::Error),
    #[error("{0}")]
    Other(&'static str),
}

impl Damage {
    /// Whether it is the disk that failed the index, by being full or read-only.
    pub fn is_lack_of_room(&self) -> bool {
        use std::io::ErrorKind::{FileTooLarge, PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        let kinds = [StorageFull, QuotaExceeded, FileTooLarge, ReadOnlyFilesystem, PermissionDenied];
        matches!(self, Self::Sled(sled::Error::Io(error)) if kinds.contains(&error.kind()))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Meta {
    pub applied: Mark,
    entries: usize,
    pub last_tuning: Option<LastTuning>,
}

pub(super) struct Index {
    db: sled::Db,
    pub meta: Meta,
}

impl Index {
    pub fn open(folder: &Path) -> Result<Index, Damage> {
        // No flushing thread: the journal makes a trial durable, and the thread would disturb measurements.
        let db = sled::Config::new().path(folder).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
        let meta = db.get(META)?.map(|value| serde_json::from_slice(&value)).transpose()?.unwrap_or_default();
        Ok(Index { db, meta })
    }

    pub fn flush(&self) -> Result<(), Damage> {
        self.db.flush()?;
        Ok(())
    }

    /// Reads everything, to see that sled's recovery dropped nothing from the middle.
    pub fn audit(&self) -> Result<(), Damage> {
        let found = self.count(&[SUBJECT])? + self.count(&[TRIAL])?;
        if found == self.meta.entries { Ok(()) } else { Err(Damage::Other("entries are missing")) }
    }

    /// Adds the journal's entries up to `end`, all or none. Those that are already here change nothing.
    pub fn apply(&mut self, entries: Vec<Entry>, end: Mark) -> Result<(), Damage> {
        let mut rows = BTreeMap::new();
        for entry in entries {
            match entry {
                Entry::Tuning(tuning) => self.meta.last_tuning = Some(tuning),
                Entry::Record(record) => {
                    let (key, value) = trial_row(&record)?;
                    rows.insert(key, value);
                    rows.insert(prefix(SUBJECT, &record.subject.key), serde_json::to_vec(&record.subject)?);
                }
            }
        }
        let mut batch = sled::Batch::default();
        for (key, value) in rows {
            if !self.db.contains_key(&key)? {
                self.meta.entries += 1;
                batch.insert(key, value);
            }
        }
        self.meta.applied = end;
        batch.insert(META, serde_json::to_vec(&self.meta)?);
        Ok(self.db.apply_batch(batch)?)
    }

    /// Those of `records` that it does not have, each once.
    pub fn lacking(&self, records: &[Record]) -> Result<Vec<Record>, Damage> {
        let (mut lacking, mut seen) = (Vec::new(), HashSet::new());
        for record in records {
            let (row, _) = trial_row(record)?;
            if !self.db.contains_key(&row)? && seen.insert(row) {
                lacking.push(record.clone());
            }
        }
        Ok(lacking)
    }

    pub fn subjects(&self) -> Result<Vec<Subject>, Damage> {
        self.values(vec![SUBJECT]).collect()
    }

    pub fn trials(&self, key: &Key, most: usize) -> Result<Vec<Trial>, Damage> {
        self.values(prefix(TRIAL, key)).take(most).collect()
    }

    pub fn best(&self, key: &Key) -> Result<Option<Trial>, Damage> {
        itertools::process_results(self.values(prefix(TRIAL, key)), |ranked| best(ranked))
    }

    pub fn count_class(&self, key: &Key, class: Class) -> Result<usize, Damage> {
        self.count(&[prefix(TRIAL, key), vec![class as u8]].concat())
    }

    fn count(&self, prefix: &[u8]) -> Result<usize, Damage> {
        self.db.scan_prefix(prefix).try_fold(0, |count, row| row.map(|_| count + 1)).map_err(Damage::from)
    }

    fn values<T: for<'a> Deserialize<'a>>(&self, prefix: Vec<u8>) -> impl Iterator<Item = Result<T, Damage>> {
        self.db.scan_prefix(prefix).map(|row| Ok(serde_json::from_slice(&row?.1)?))
    }
}

/// Stores on users' disks hold keys made so. Changing this or [`trial_row`] needs a new version of the store.
fn prefix(table: u8, key: &Key) -> Vec<u8> {
    let Key { hardware, threads, emulated, template, template_version, workload } = key;
    let marked = if *emulated { " emulated" } else { "" };
    let text = format!("{hardware}\0{threads}{marked}\0{template}\0{template_version}\0{workload}");
    [&[table][..], &xxh3_128(text.as_bytes()).to_be_bytes()].concat()
}

fn trial_row(record: &Record) -> Result<(Vec<u8>, Vec<u8>), Damage> {
    let value = serde_json::to_vec(&record.trial)?;
    let (class, order) = record.trial.rank();
    let mut key = prefix(TRIAL, &record.subject.key);
    key.push(class as u8);
    key.extend(order.to_be_bytes());
    key.extend(xxh3_64(&value).to_be_bytes());
    Ok((key, value))
}
