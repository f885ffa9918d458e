//! Tuning from a program.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use rtvm_runtime::Hardware;
use rtvm_tune::{Event, Runners, Settings, Store};

use crate::{Error, Model, Result};

/// Choices for [`Model::tune`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TuneOptions {
    store: PathBuf,
    budget: Option<Duration>,
    trials: Option<usize>,
    worker: Vec<OsString>,
    runners: Vec<String>,
    runner_timeout: Duration,
    runner_target: Option<String>,
}

impl TuneOptions {
    /// Trials are kept in `store`, which is made if it is missing. A tuning goes on from what the store holds.
    pub fn new(store: impl Into<PathBuf>) -> Self {
        let (worker, runner_timeout) = (vec!["rtvm".into(), "worker".into()], rtvm_tune::RUNNER_TIMEOUT);
        Self {
            store: store.into(),
            budget: None,
            trials: None,
            worker,
            runners: Vec::new(),
            runner_timeout,
            runner_target: None,
        }
    }

    /// The wall time for the whole tuning. By default 120 s on a CPU and 300 s on a GPU.
    pub fn budget(mut self, budget: Duration) -> Self {
        self.budget = Some(budget);
        self
    }

    /// The most new trials. By default only the budget limits them.
    pub fn trials(mut self, trials: usize) -> Self {
        self.trials = Some(trials);
        self
    }

    /// The child process that runs candidates, so that one that crashes costs only its trial. It must call
    /// [`serve_worker`]. By default it is `rtvm worker`, found on `PATH`.
    pub fn worker(mut self, program: impl Into<OsString>, arguments: &[&str]) -> Self {
        self.worker = [program.into()].into_iter().chain(arguments.iter().map(Into::into)).collect();
        self
    }

    /// Measures on another machine, in the worker that this shell command starts, such as `ssh board rtvm worker`.
    /// Called again, it adds an identical device that shares the work.
    ///
    /// The tuned model is then compiled for the runners' hardware and threads: it can be saved, but not run here.
    pub fn runner(mut self, command: impl Into<String>) -> Self {
        self.runners.push(command.into());
        self
    }

    /// How long a runner may take to start, or stay silent, before it counts as lost. By default 30 s.
    pub fn runner_timeout(mut self, timeout: Duration) -> Self {
        self.runner_timeout = timeout;
        self
    }

    /// The runners' target, in place of the model's own: `cuda`, say, from a machine that has no GPU.
    pub fn runner_target(mut self, name: impl Into<String>) -> Self {
        self.runner_target = Some(name.into());
        self
    }
}

impl Model {
    /// Searches for faster schedules, and gives the model with the best that the store then holds.
    pub fn tune(&self, options: &TuneOptions) -> Result<Model> {
        let mut settings = Settings::new(options.worker.clone());
        (settings.budget, settings.trials) = (options.budget, options.trials);
        settings.runner_timeout = options.runner_timeout;
        let store = Store::open_or_create(&options.store).map_err(Error::new)?;
        let mut notices = Vec::new();
        let mut keep_notices = |event| {
            if let Event::Notice(notice) = event {
                notices.push(notice);
            }
        };
        let never = AtomicBool::new(false);
        let (shipped, own, mut aimed) = (self.records.shipped(), self.inner.options(), None);
        if options.runners.is_empty() {
            rtvm_tune::tune(&self.inner, &store, shipped, &settings, &never, &mut keep_notices).map_err(Error::new)?;
        } else {
            let target = options.runner_target.as_ref().unwrap_or(&own.target);
            let runners =
                Runners::connect(&options.runners, target, own.threads, &settings, &never).map_err(Error::new)?;
            let model = aimed.insert(self.aimed_at(runners.hardware()).map_err(Error::new)?);
            runners.tune(model, &store, shipped, &mut keep_notices).map_err(Error::new)?;
        }
        let records = self.records.with_store(store, notices);
        Ok(Model { inner: aimed.as_ref().unwrap_or(&self.inner).with_schedules(records.sources()), records })
    }

    fn aimed_at(&self, hardware: &Hardware) -> rtvm_runtime::Result<rtvm_runtime::Model> {
        let (inner, mut options) = (&self.inner, self.inner.options().clone());
        options.aim_at(hardware.clone());
        let model = rtvm_runtime::Model::new(inner.graph().clone(), inner.metadata().clone(), options, Vec::new())?;
        match inner.samples() {
            Some(samples) => model.with_samples(samples.to_vec()),
            None => Ok(model),
        }
    }
}

/// Runs a tuning's candidates, spoken to over standard input and output, until the input ends.
///
/// A program that calls this when given some argument can be its own [worker](TuneOptions::worker).
pub fn serve_worker() -> Result<()> {
    rtvm_tune::serve(std::io::stdin(), std::io::stdout()).map_err(Error::new)
}
