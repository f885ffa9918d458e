//! Keeps an index open, sound and level with the journal, and hands it over when another process waits for it.

use std::fs::File;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::folder::{self, Seal};
use super::index::{Damage, Index};
use super::journal::{Entry, Journal, Mark};
use super::record::Record;
use crate::error::{Error, Result, file_error};
use crate::turn::{Turn, lock_patiently};

/// A running process hands over in milliseconds; one that takes this long is suspended.
const PATIENCE: Duration = Duration::from_secs(3);
/// Opening is slow, so two busy processes must not pass the index back and forth for every query.
const SHORTEST_HOLD: Duration = Duration::from_millis(30);
const CHUNK_LINES: usize = 1024;

/// Where the open index lies.
enum Place {
    Shared {
        turn: Turn,
        hold_until: Instant,
    },
    /// A copy made from the journal, for when the store's own index cannot be had.
    Private(TempDir),
}

enum Failure {
    Damage(Damage),
    Error(Error),
}

impl From<Damage> for Failure {
    fn from(damage: Damage) -> Failure {
        Failure::Damage(damage)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Error(error)
    }
}

pub(super) struct Keeper {
    store: PathBuf,
    pub journal: Journal,
    index: Option<Index>,
    place: Option<Place>,
    pub notices: Vec<String>,
}

impl Keeper {
    pub fn new(store: &Path) -> Keeper {
        let journal = Journal::in_folder(store);
        Keeper { store: store.to_owned(), journal, index: None, place: None, notices: Vec::new() }
    }

    pub fn folder(&self) -> &Path {
        &self.store
    }

    /// Runs `query` on an index that holds all of the journal. A damaged index is set aside and rebuilt, and one that
    /// has no room to grow is left as it is.
    pub fn query<T>(&mut self, query: impl Fn(&Index) -> Result<T, Damage>) -> Result<T> {
        self.hand_over_if_wanted();
        let mut home = self.claim()?;
        let damage = match self.attempt(&home, &query) {
            Ok(answer) => return Ok(answer),
            Err(Failure::Error(error)) => return Err(error),
            Err(Failure::Damage(damage)) => damage,
        };
        let store = self.store.display();
        if damage.is_lack_of_room() {
            self.notices.push(format!("the index of {store} cannot be written ({damage}); using a temporary one"));
            self.place = Some(private_place()?);
            home = self.claim()?;
        } else {
            let aside = folder::set_aside(&home)?;
            self.notices.push(format!(
                "the index of {store} was damaged ({damage}); it is kept as {}, and a new one is built from the journal",
                aside.display()
            ));
        }
        self.attempt(&home, &query).map_err(|failure| match failure {
            Failure::Error(error) => error,
            Failure::Damage(damage) => Error::Index { path: self.store.clone(), cause: damage.to_string() },
        })
    }

    pub fn hand_over_if_wanted(&mut self) {
        if let Some(Place::Shared { turn, hold_until }) = &self.place
            && Instant::now() >= *hold_until
            && turn.is_wanted()
        {
            self.close();
        }
    }

    /// Returns the folder that holds the index which this process may now use.
    fn claim(&mut self) -> Result<PathBuf> {
        let place = match self.place.take() {
            Some(place) => place,
            None => self.wait_for_index()?,
        };
        Ok(match self.place.insert(place) {
            Place::Shared { .. } => self.store.clone(),
            Place::Private(folder) => folder.path().to_owned(),
        })
    }

    fn wait_for_index(&mut self) -> Result<Place> {
        let start = Instant::now();
        if is_writable(&self.store) {
            match Turn::take(&self.store, folder::INDEX, || start.elapsed() > PATIENCE)? {
                Some(turn) if sled_has_let_go(&self.store) => return Ok(Place::Shared { turn, hold_until: start }),
                _ => self.notices.push(format!(
                    "another process does not hand over {}; using a temporary index built from its journal",
                    self.store.display()
                )),
            }
        }
        private_place()
    }

    fn attempt<T>(&mut self, home: &Path, query: impl Fn(&Index) -> Result<T, Damage>) -> Result<T, Failure> {
        // sled asserts, in places, where it meets damage.
        let attempt = AssertUnwindSafe(|| {
            let mut index = match self.index.take() {
                Some(index) => index,
                None => self.open(home)?,
            };
            self.catch_up(&mut index)?;
            Ok(query(self.index.insert(index))?)
        });
        let result = catch_unwind(attempt).unwrap_or(Err(Failure::Damage(Damage::Other("sled failed on it"))));
        if matches!(result, Err(Failure::Damage(_))) {
            self.index = None;
        }
        result
    }

    fn open(&mut self, home: &Path) -> Result<Index, Failure> {
        let start = Instant::now();
        let seal = folder::unseal(home).map_err(file_error("open the store", home))?;
        if let Seal::Broken = seal {
            return Err(Damage::Other("its files do not match their checksum").into());
        }
        let index = Index::open(&home.join(folder::INDEX))?;
        if let Seal::Missing = seal {
            index.audit()?;
        }
        if let Some(Place::Shared { hold_until, .. }) = &mut self.place {
            *hold_until = Instant::now() + start.elapsed().clamp(SHORTEST_HOLD, PATIENCE / 4);
        }
        Ok(index)
    }

    fn catch_up(&mut self, index: &mut Index) -> Result<(), Failure> {
        if !self.journal.holds(index.meta.applied) {
            self.refill_journal(index)?;
        }
        let mut damaged_lines = 0;
        while let Some(chunk) = self.journal.read(index.meta.applied, CHUNK_LINES)? {
            damaged_lines += chunk.damaged_lines;
            index.apply(chunk.entries, chunk.end)?;
        }
        if damaged_lines > 0 {
            let store = self.store.display();
            self.notices.push(format!("skipped {damaged_lines} damaged line(s) in the journal of {store}"));
        }
        Ok(())
    }

    /// The journal was cut, deleted or replaced, and the index may be the only copy of some trials.
    fn refill_journal(&mut self, index: &mut Index) -> Result<(), Failure> {
        for subject in index.subjects()? {
            let record = |trial| Entry::Record(Record { trial, subject: subject.clone() });
            self.journal
                .append(&index.trials(&subject.key, usize::MAX)?.into_iter().map(record).collect::<Vec<_>>())?;
        }
        self.journal.append(Option::as_slice(&index.meta.last_tuning.clone().map(Entry::Tuning)))?;
        index.apply(Vec::new(), Mark::default())?;
        let store = self.store.display();
        self.notices.push(format!("the journal of {store} was damaged; the index's trials were added to it again"));
        Ok(())
    }

    fn close(&mut self) {
        let flushed = self.index.take().is_some_and(|index| index.flush().is_ok());
        if flushed && matches!(self.place, Some(Place::Shared { .. })) && sled_has_let_go(&self.store) {
            // Without a seal the next user audits the index, which is only slower.
            let _ = folder::seal(&self.store);
        }
        self.place = None;
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.close();
    }
}

fn private_place() -> Result<Place> {
    tempfile::tempdir().map(Place::Private).map_err(file_error("create a folder in", &std::env::temp_dir()))
}

/// Neither read-only nor full.
fn is_writable(store: &Path) -> bool {
    tempfile::tempfile_in(store).and_then(|mut file| file.write_all(b"?")).is_ok()
}

/// sled's threads keep its file locked, and may write to it, for a moment after it is dropped.
fn sled_has_let_go(store: &Path) -> bool {
    let Ok(file) = File::open(store.join(folder::INDEX).join("db")) else { return true };
    let start = Instant::now();
    lock_patiently(&file, || start.elapsed() > PATIENCE).is_ok_and(|free| free && file.unlock().is_ok())
}
