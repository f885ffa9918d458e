//! What a template provides, and the search of its analytic model for a default schedule.

use std::ops::Deref;

use rtvm_ir::Task;

use crate::{Knob, Lowered};

/// What the analytic model expects of a schedule.
#[derive(Clone, Debug)]
pub struct Estimate {
    pub seconds: f64,
    /// What the estimate was made from, for a learned model. One template always gives the same number of them.
    pub features: Vec<f32>,
}

/// Why a task has no template, or a schedule breaks its template's preconditions.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

pub(crate) fn require(holds: bool, reason: &str) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid(reason.into())) }
}

/// A template fitted to one task. A `setting` is a schedule's numbers in the order of the knobs, which
/// [`knobs!`](crate::knob::knobs) gives names to.
pub(crate) trait Template: Send + Sync {
    /// As tuning records and reports have it, such as `cpu_conv`.
    fn name(&self) -> &'static str;

    /// The name without its device.
    fn kernel_name(&self) -> &'static str {
        self.name().split_once('_').expect("a template's name starts with its device").1
    }

    /// Raised when knobs change their meaning, so that old records are no longer applied.
    fn version(&self) -> u32;

    fn knobs(&self) -> Vec<Knob>;

    /// The knobs that decide how constants are packed.
    fn packing_knobs(&self) -> &[&'static str] {
        &[]
    }

    /// Where to look for the default schedule. Each value stands for its knob's nearest, and one start is valid.
    fn starts(&self) -> Vec<Vec<usize>>;

    /// Whether the analytic model leaves this knob as the start has it, so that only a measurement can change it.
    fn is_left_to_tuner(&self, _knob: &str) -> bool {
        false
    }

    /// Checks every precondition of `build`.
    fn estimate(&self, setting: &[usize]) -> Result<Estimate, Invalid>;

    fn build(&self, task: &Task, setting: &[usize]) -> Lowered;
}

/// A template with its knobs, and the search of the analytic model.
pub(crate) struct Fitted {
    template: Box<dyn Template>,
    knobs: Vec<Knob>,
}

impl Deref for Fitted {
    type Target = dyn Template;

    fn deref(&self) -> &Self::Target {
        &*self.template
    }
}

impl Fitted {
    pub fn new(template: Box<dyn Template>) -> Fitted {
        Fitted { knobs: template.knobs(), template }
    }

    pub fn knobs(&self) -> &[Knob] {
        &self.knobs
    }

    /// The best setting that changing one knob at a time reaches from the template's starts.
    pub fn default_setting(&self) -> Vec<usize> {
        let all: Vec<usize> = (0..self.knobs.len()).collect();
        let descend = |start: Vec<usize>| self.descend(self.nearest(start), &all, 1.0);
        self.starts().into_iter().map(descend).min_by(|a, b| a.0.total_cmp(&b.0)).expect("a template has a start").1
    }

    /// See [`Knob::at_most`]. `wanted` takes a knob's name.
    pub fn at_most(&self, wanted: impl Fn(&str) -> Option<usize>) -> Vec<usize> {
        self.knobs.iter().map(|knob| knob.at_most(wanted(knob.name))).collect()
    }

    pub fn nearest(&self, wanted: Vec<usize>) -> Vec<usize> {
        self.knobs.iter().zip(wanted).map(|(knob, value)| knob.nearest(value)).collect()
    }

    /// Changes one of the `moving` knobs at a time, as long as that is faster by more than the factor `gain`.
    pub fn descend(&self, mut setting: Vec<usize>, moving: &[usize], gain: f64) -> (f64, Vec<usize>) {
        let seconds = |setting: &[usize]| self.template.estimate(setting).map_or(f64::INFINITY, |found| found.seconds);
        let moving: Vec<_> = moving.iter().filter(|&&at| !self.is_left_to_tuner(self.knobs[at].name)).collect();
        let mut best = seconds(&setting);
        let mut settled = 0;
        for &&at in moving.iter().cycle() {
            let (mut trial, tried) = (setting.clone(), setting[at]);
            for value in self.knobs[at].values.iter().map(|&value| value as usize).filter(|&value| value != tried) {
                trial[at] = value;
                let time = seconds(&trial);
                if time * gain < best {
                    (best, setting[at], settled) = (time, value, 0);
                }
            }
            settled += 1;
            if settled == moving.len() {
                break;
            }
        }
        (best, setting)
    }
}
