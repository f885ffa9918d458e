//! The store of tuning records: a folder with a sled index that answers queries, and a journal to rebuild it from.

mod folder;
mod index;
mod journal;
mod jsonl;
mod keeper;
mod record;

use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use itertools::Itertools;

use crate::error::{Error, Result, file_error};
use crate::lock;
use journal::Entry;
pub use jsonl::Shipped;
use keeper::Keeper;
use record::Class;
pub use record::{Key, LastTuning, Outcome, Record, Subject, Trial};

/// How often an idle store looks whether another process waits for it.
const WATCH: Duration = Duration::from_millis(20);

/// Which trials to export.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Export {
    All,
    /// The one trial of each key that would be applied.
    Best,
}

/// What an import or a merge did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Added {
    pub new: usize,
    pub known: usize,
}

/// One key's line in a listing.
#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub subject: Subject,
    /// Candidates tried, those that failed too.
    pub trials: usize,
    pub failed: usize,
    pub best: Option<Trial>,
}

/// An open store. Any number of processes may have the same one open.
pub struct Store {
    /// The folder's name, without the path to it: modules quote it, and they travel.
    pub(crate) name: String,
    keeper: Arc<Mutex<Keeper>>,
    /// The thread that hands the index over while this process is busy elsewhere, and the channel that stops it.
    watcher: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Store {
    /// Opens the store at `path`, or returns `None` when there is none.
    pub fn open(path: &Path) -> Result<Option<Store>> {
        folder::exists(path)?.then(|| Store::at(path)).transpose()
    }

    pub fn open_or_create(path: &Path) -> Result<Store> {
        if !folder::exists(path)? {
            folder::create(path)?;
        }
        Store::at(path)
    }

    fn at(path: &Path) -> Result<Store> {
        let path = std::path::absolute(path).map_err(file_error("find", path))?;
        let keeper = Arc::new(Mutex::new(Keeper::new(&path)));
        let (stop, stopped) = mpsc::channel();
        let watched = Arc::clone(&keeper);
        let thread = std::thread::spawn(move || {
            while stopped.recv_timeout(WATCH) == Err(mpsc::RecvTimeoutError::Timeout) {
                lock(&watched).hand_over_if_wanted();
            }
        });
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Store { name, keeper, watcher: Some((stop, thread)) })
    }

    fn keeper(&self) -> MutexGuard<'_, Keeper> {
        lock(&self.keeper)
    }

    fn write(&self, entries: &[Entry]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let mut keeper = self.keeper();
        keeper.journal.append(entries)?;
        keeper.query(|_| Ok(()))
    }

    /// Adds a record. It is on the disk when this returns.
    pub fn add(&self, record: Record) -> Result<()> {
        self.add_all([record])
    }

    pub(crate) fn add_all(&self, records: impl IntoIterator<Item = Record>) -> Result<()> {
        self.write(&records.into_iter().map(Entry::Record).collect_vec())
    }

    /// The trial to apply: the newest confirmed one, or else the fastest. Never one whose schedule was wrong or crashed.
    pub fn best(&self, key: &Key) -> Result<Option<Trial>> {
        self.keeper().query(|index| index.best(key))
    }

    /// All trials of `key`.
    pub fn trials(&self, key: &Key) -> Result<Vec<Trial>> {
        self.leading_trials(key, usize::MAX)
    }

    /// Those that rule a schedule out come first, and then the best.
    pub(crate) fn leading_trials(&self, key: &Key, most: usize) -> Result<Vec<Trial>> {
        self.keeper().query(|index| index.trials(key, most))
    }

    pub fn remember_tuning(&self, tuning: LastTuning) -> Result<()> {
        self.write(&[Entry::Tuning(tuning)])
    }

    pub fn last_tuning(&self) -> Result<Option<LastTuning>> {
        self.keeper().query(|index| Ok(index.meta.last_tuning.clone()))
    }

    /// One summary for each key, ordered by hardware, threads and template.
    pub fn list(&self) -> Result<Vec<Summary>> {
        let summarise = |subject: Subject| {
            self.keeper().query(|index| {
                let count = |class| index.count_class(&subject.key, class);
                let failed = count(Class::Unsound)? + count(Class::Unfinished)?;
                let trials = failed + count(Class::Timed)? + count(Class::Checked)?;
                Ok(Summary { subject: subject.clone(), trials, failed, best: index.best(&subject.key)? })
            })
        };
        self.subjects()?.into_iter().map(summarise).collect()
    }

    /// Writes JSON Lines, and returns how many.
    pub fn export(&self, which: Export, out: &mut dyn Write) -> Result<usize> {
        let mut lines = 0;
        for subject in self.subjects()? {
            for record in self.records(&subject, which)? {
                jsonl::write(&record, out).map_err(Error::Export)?;
                lines += 1;
            }
        }
        out.flush().map_err(Error::Export)?;
        Ok(lines)
    }

    /// Adds exported records: all of them, or none if a line is bad. `file` names the text in errors.
    pub fn import(&self, file: &str, text: impl BufRead) -> Result<Added> {
        // The text is read twice, so that a file of any size takes little memory, and it may come from a pipe.
        let folder = self.keeper().folder().to_owned();
        let mut copy = BufWriter::new(tempfile::tempfile_in(&folder).map_err(file_error("write in", &folder))?);
        for record in jsonl::read(file, text) {
            jsonl::write(&record?, &mut copy).map_err(file_error("write in", &folder))?;
        }
        copy.rewind().map_err(file_error("write in", &folder))?;
        self.add_new(jsonl::read(file, BufReader::new(copy.get_ref())))
    }

    /// Adds the records of another store.
    pub fn merge(&self, other: &Store) -> Result<Added> {
        self.add_new(other.subjects()?.iter().map(|subject| other.records(subject, Export::All)).flatten_ok())
    }

    /// What the user should hear about recoveries since the last call.
    pub fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut self.keeper().notices)
    }

    pub(crate) fn notice(&self, text: String) {
        let notices = &mut self.keeper().notices;
        if !notices.contains(&text) {
            notices.push(text);
        }
    }

    fn subjects(&self) -> Result<Vec<Subject>> {
        let mut subjects = self.keeper().query(|index| index.subjects())?;
        subjects.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(subjects)
    }

    fn records(&self, subject: &Subject, which: Export) -> Result<Vec<Record>> {
        let trials = match which {
            Export::All => self.trials(&subject.key)?.into_iter().sorted_by_key(|trial| trial.when).collect(),
            Export::Best => Vec::from_iter(self.best(&subject.key)?),
        };
        Ok(trials.into_iter().map(|trial| Record { trial, subject: subject.clone() }).collect())
    }

    fn add_new(&self, records: impl Iterator<Item = Result<Record>>) -> Result<Added> {
        /// Few enough that a waiting process soon gets its turn.
        const AT_ONCE: usize = 2048;
        let mut added = Added::default();
        for records in &records.chunks(AT_ONCE) {
            let records: Vec<Record> = records.try_collect()?;
            let new = self.keeper().query(|index| index.lacking(&records))?;
            added.new += new.len();
            added.known += records.len() - new.len();
            self.add_all(new)?;
        }
        Ok(added)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.watcher.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
