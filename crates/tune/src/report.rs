//! What a tuning tells its caller, while it runs and at its end.

use std::time::Duration;

use crate::store::Outcome;

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Started {
        hardware: String,
        threads: usize,
        runners: usize,
        tasks: usize,
        /// Trials of these tasks that the store already held.
        earlier_trials: usize,
        budget: Duration,
    },
    Stage(Stage),
    /// A trial has ended, and is on the disk.
    Trial {
        label: String,
        outcome: Outcome,
        /// In this run so far.
        trials: usize,
        /// Of all tasks together over their defaults, by single timings.
        speedup: Option<f64>,
    },
    Notice(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Stage {
    #[strum(to_string = "taking turns with another tuning or runner on this device")]
    Waiting,
    #[strum(to_string = "searching")]
    Search,
    #[strum(to_string = "timing the finalists again")]
    Finalists,
    #[strum(to_string = "timing the finalists inside the model")]
    WholeModel,
}

/// What ended the search.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Budget,
    Trials,
    /// No task has a schedule left to try.
    Exhausted,
    Cancelled,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub tasks: Vec<TaskReport>,
    /// In this run, those that failed too.
    pub trials: usize,
    pub failed: usize,
    pub elapsed: Duration,
    /// `None` when there was no time left to measure it.
    pub whole_model: Option<ModelTimes>,
    /// The device is a simulation: candidates were checked, and there are no times.
    pub simulated: bool,
    /// The device is an emulator: its times say nothing of the real one.
    pub emulated: bool,
    pub end: End,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TaskReport {
    pub label: String,
    /// How often one inference runs the task.
    pub uses: usize,
    /// In this run.
    pub trials: usize,
    pub earlier_trials: usize,
    pub default_seconds: Option<f64>,
    /// Of the schedule that the store now gives.
    pub best_seconds: Option<f64>,
    pub gflops: Option<f64>,
    /// `gflops` over the hardware's peak.
    pub share_of_peak: Option<f64>,
}

/// Seconds of one inference, with default schedules and with the tuned ones, timed in turns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ModelTimes {
    pub before: f64,
    pub after: f64,
}
