//! When to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::error::Error;

/// How often those who wait look at the clock.
pub(crate) const POLL: Duration = Duration::from_millis(10);
/// The share of the budget after which all work is dropped; the rest is for storing and reporting.
const WORKING_SHARE: f64 = 0.97;

/// Why a piece of work was not finished.
pub(crate) enum Stop {
    /// The budget is spent, or the user cancelled.
    Interrupted,
    /// The worker cannot do this piece, but may do others.
    Refused(String),
    /// This runner is of no more use, but others may be.
    Dropped(Error),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Stop {
        Stop::Failed(error)
    }
}

#[derive(Clone)]
pub(crate) struct Clock<'a> {
    pub started: Instant,
    pub budget: Duration,
    pub cancel: &'a AtomicBool,
    called_off: Arc<AtomicBool>,
}

impl<'a> Clock<'a> {
    pub fn new(started: Instant, budget: Duration, cancel: &'a AtomicBool) -> Self {
        Clock { started, budget, cancel, called_off: Arc::default() }
    }

    /// Interrupts all who go by this clock or a clone of it, until it is undone.
    pub fn call_off(&self, called_off: bool) {
        self.called_off.store(called_off, Ordering::Relaxed);
    }

    pub fn elapsed(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    /// Seconds until work is dropped.
    pub fn remaining(&self) -> f64 {
        self.budget.as_secs_f64() * WORKING_SHARE - self.elapsed()
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancel.load(Ordering::Relaxed)
    }

    pub fn check(&self) -> Result<(), Stop> {
        let is_over = self.is_cancelled() || self.called_off.load(Ordering::Relaxed) || self.remaining() <= 0.0;
        if is_over { Err(Stop::Interrupted) } else { Ok(()) }
    }

    pub fn sleep(&self, time: Duration) -> Result<(), Stop> {
        for _ in 0..time.div_duration_f64(POLL).ceil() as usize {
            self.check()?;
            std::thread::sleep(POLL);
        }
        self.check()
    }
}
