//! A record of runs, kernel by kernel.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use rtvm_runtime::Passage;

use crate::tensor::unwrapped;
use crate::trace::{self, Span};
use crate::{Error, Model, Result, Tensor};

/// Later runs are not recorded, so that a forgotten profile cannot fill the memory.
const MOST_EVENTS: usize = 1_000_000;

/// What [`Model::run_profiled`] records into. Any number of threads may share one.
///
/// ```no_run
/// # fn profile(model: &rtvm::Model, image: &rtvm::Tensor) -> rtvm::Result<()> {
/// let profile = rtvm::Profile::new();
/// model.run_profiled(&[("data", image)], &profile)?;
/// profile.save("trace.json")
/// # }
/// ```
pub struct Profile {
    origin: Instant,
    recorded: Mutex<Recorded>,
}

#[derive(Default)]
struct Recorded {
    spans: Vec<Span>,
    events: usize,
    left_out: usize,
}

impl Model {
    /// Like [`Model::run`], and adds each kernel's time to `profile`. On a GPU the times are the device's own.
    pub fn run_profiled(&self, inputs: &[(&str, &Tensor)], profile: &Profile) -> Result<Vec<Tensor>> {
        let started = Instant::now();

        let (outputs, passages) = self.inner.run_timed(&unwrapped(inputs)).map_err(Error::from_runtime)?;
        profile.add("model_run", started, passages, self.inner.hardware().simulated);
        Ok(outputs.into_iter().map(Tensor).collect())
    }
}

impl Default for Profile {
    fn default() -> Self {
        Self::new()
    }
}

impl Profile {
    /// An empty profile, whose clock starts now.
    pub fn new() -> Self {
        Self { origin: Instant::now(), recorded: Mutex::default() }
    }

    /// Adds work of the caller's own, such as loading, that has lasted from `started` until now.
    pub fn mark(&self, name: &'static str, started: Instant) {
        self.add(name, started, Vec::new(), false);
    }

    /// Writes the first million events as a JSON trace with ONNX Runtime's fields, which Perfetto opens.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let recorded = self.recorded();
        rtvm_runtime::write_atomically(path, |file| trace::write(file, self.origin, &recorded.spans, recorded.left_out))
            .map_err(|error| Error::new(format!("{}: cannot write it: {error}", path.display())))
    }

    fn recorded(&self) -> MutexGuard<'_, Recorded> {
        self.recorded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, name: &'static str, started: Instant, passages: Vec<Passage>, simulated: bool) {
        static THREADS: AtomicU64 = AtomicU64::new(1);
        thread_local!(static THREAD: u64 = THREADS.fetch_add(1, Ordering::Relaxed));

        let span = Span { name, thread: THREAD.with(|id| *id), started, ended: Instant::now(), passages, simulated };
        let mut recorded = self.recorded();
        if recorded.events >= MOST_EVENTS {
            recorded.left_out += 1;
            return;
        }
        recorded.events += 1 + span.passages.iter().map(|passage| passage.steps.len()).sum::<usize>();
        recorded.spans.push(span);
    }
}
