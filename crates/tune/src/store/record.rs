//! What a trial leaves behind, and which of several records is the best.

use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use rtvm_kernels::Schedule;
use serde::{Deserialize, Serialize};

/// All that must match for a record to apply.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    pub hardware: String,
    pub threads: usize,
    /// The hardware was an emulator, whose times say nothing of the real chip.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub emulated: bool,
    pub template: String,
    pub template_version: u32,
    /// The task's canonical text.
    pub workload: String,
}

/// What was tuned, on which hardware.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub label: String,
    pub flops: u64,
    #[serde(flatten)]
    pub key: Key,
}

/// How a trial ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Outcome {
    /// Chosen when a tuning's finalists were timed again in turns.
    Confirmed {
        seconds: f64,
    },
    /// Right, and timed once.
    Timed {
        /// Scaled to the machine's speed when the task's default was first timed, so that trials can be compared.
        seconds: f64,
        /// As the clock read it, if that differs.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        measured: Option<f64>,
    },
    /// Right, on a simulated device whose times mean nothing.
    Checked,
    Crashed {
        reason: String,
    },
    Hung {
        reason: String,
    },
    Wrong {
        reason: String,
    },
    Invalid {
        reason: String,
    },
}

impl Outcome {
    pub fn seconds(&self) -> Option<f64> {
        match self {
            Outcome::Confirmed { seconds } | Outcome::Timed { seconds, .. } => Some(*seconds),
            _ => None,
        }
    }

    /// Why the candidate failed, if it did.
    pub fn failure(&self) -> Option<&str> {
        match self {
            Outcome::Confirmed { .. } | Outcome::Timed { .. } | Outcome::Checked => None,
            Outcome::Crashed { reason }
            | Outcome::Hung { reason }
            | Outcome::Wrong { reason }
            | Outcome::Invalid { reason } => Some(reason),
        }
    }
}

/// One schedule, tried once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    #[serde(flatten)]
    pub outcome: Outcome,
    pub schedule: Schedule,
    /// Microseconds since 1970.
    pub when: u64,
}

impl Trial {
    pub fn now(schedule: Schedule, outcome: Outcome) -> Trial {
        let when = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_micros() as u64);
        Trial { outcome, schedule, when }
    }

    /// The order in which [`best`] reads trials.
    pub(super) fn rank(&self) -> (Class, u64) {
        let newest_first = !self.when;
        match self.outcome {
            Outcome::Wrong { .. } | Outcome::Crashed { .. } => (Class::Unsound, newest_first),
            Outcome::Confirmed { .. } => (Class::Confirmed, newest_first),
            Outcome::Timed { seconds, .. } => (Class::Timed, seconds.to_bits()),
            Outcome::Checked => (Class::Checked, newest_first),
            Outcome::Hung { .. } | Outcome::Invalid { .. } => (Class::Unfinished, newest_first),
        }
    }
}

/// Kinds of outcome, in the order of their rank. The numbers are part of the index's keys.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Class {
    /// Rules its schedule out, even if another trial of it went well.
    Unsound = 0,
    Confirmed = 1,
    Timed = 2,
    Checked = 3,
    Unfinished = 4,
}

/// The trial to apply, of one key's trials in the order of their rank. Reads no further than it must.
pub(super) fn best(ranked: impl IntoIterator<Item = Trial>) -> Option<Trial> {
    let mut ruled_out = Vec::new();
    for trial in ranked {
        if trial.outcome.failure().is_some() {
            ruled_out.push(trial.schedule);
        } else if !ruled_out.contains(&trial.schedule) {
            return Some(trial);
        }
    }
    None
}

/// A trial with its subject: one line of an export.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    #[serde(flatten)]
    pub trial: Trial,
    #[serde(flatten)]
    pub subject: Subject,
}

/// What the last tuning was asked to do, so that a later command can compile the same thing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastTuning {
    /// An absolute path.
    pub model: PathBuf,
    pub target: String,
    pub options: serde_json::Value,
}
