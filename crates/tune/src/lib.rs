//! Internal to rtvm: the autotuner and its store.
//!
//! [`tune`] joins five parts: a template's `space` of schedules, the `search` that picks from it, the `cost` model
//! that guides the search, the `runner` that measures in a worker process, and the [`Store`] that keeps the trials.
//! [`Runners`] do the same on other machines, a `lane` for each, and a [`Remote`] runs a whole model on one.

mod clock;
mod contest;
mod cost;
mod error;
mod finals;
mod lane;
mod report;
mod runner;
mod search;
mod session;
mod sources;
mod space;
mod store;
mod tuning;
mod turn;
mod workload;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::ScopedJoinHandle;

pub use error::{Error, Result};
pub use report::{End, Event, ModelTimes, Report, Stage, TaskReport};
pub use runner::{Remote, RemoteRun, Runners, serve};
pub use search::Strategy;
pub use store::{Added, Export, Key, LastTuning, Outcome, Record, Shipped, Store, Subject, Summary, Trial};
pub use tuning::{RUNNER_TIMEOUT, Settings, tune};

/// A panic under a lock ends the whole tuning, so nothing half changed is relied on.
fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
