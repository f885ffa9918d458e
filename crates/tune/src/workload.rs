//! One task of the model, and all that is known about its schedules.

use std::collections::HashSet;
use std::sync::Arc;

use rtvm_ir::Task;
use rtvm_kernels::Invalid;

use crate::cost::CostModel;
use crate::search::Search;
use crate::space::{Point, Space, TemplateSpace};
use crate::store::{Outcome, Record, Subject, Trial};

/// Even a task at its floor keeps some claim, since the floor is an estimate.
const LEAST_HEADROOM: f64 = 0.15;
/// The roofline counts the direct algorithm's arithmetic. For one with less, the floor is this share of its estimate.
const HOPED_SHARE: f64 = 0.75;
/// After so many trials without a gain, a task's claim on the next round is halved.
const PATIENCE: f64 = 16.0;

/// A task as a runner is told of it.
pub(crate) struct Brief {
    pub task: Task,
    pub template: &'static str,
    pub template_version: u32,
}

pub(crate) struct Workload {
    /// Its place among the model's tasks.
    pub number: usize,
    pub brief: Arc<Brief>,
    pub subject: Subject,
    pub uses: usize,
    pub space: TemplateSpace,
    pub search: Search,
    /// The schedule that the product ships for this task.
    pub shipped: Option<Point>,
    /// Tasks with the same number share a cost model.
    pub family: usize,
    /// The least time that the hardware's arithmetic and memory allow.
    pub roofline: f64,
    /// False once there is nothing left to try.
    pub open: bool,
    pub trials: usize,
    /// The dates of the trials that have been taken in.
    pub known: HashSet<u64>,
}

impl Workload {
    /// Takes in a trial, new or from the store, unless it is known or breaks the template's preconditions.
    pub fn learn(&mut self, trial: &Trial, model: &mut CostModel) -> Result<(), Invalid> {
        // A confirmation repeats a schedule that has been tried.
        if matches!(trial.outcome, Outcome::Confirmed { .. }) || !self.known.insert(trial.when) {
            return Ok(());
        }
        let Some(point) = self.space.point(&trial.schedule) else { return self.space.check(&trial.schedule) };
        if trial.outcome != Outcome::Checked
            && let Some(estimate) = self.space.estimate(&point)
        {
            model.observe(self.number, estimate, trial.outcome.seconds());
        }
        self.search.observe(&self.space, point, trial.outcome.seconds());
        Ok(())
    }

    pub fn record(&self, point: &Point, outcome: Outcome) -> Record {
        Record { trial: Trial::now(self.space.schedule(point), outcome), subject: self.subject.clone() }
    }

    pub fn seconds_of(&self, point: &Point) -> Option<f64> {
        self.search.timed().iter().find(|(_, timed)| timed == point).map(|(seconds, _)| *seconds)
    }

    pub fn default_seconds(&self) -> Option<f64> {
        self.seconds_of(&self.space.default)
    }

    pub fn fastest_seconds(&self) -> Option<f64> {
        self.search.timed().first().map(|(seconds, _)| *seconds)
    }

    /// The fastest time measured, or else the default's estimate.
    pub fn expected_seconds(&self) -> f64 {
        self.fastest_seconds().unwrap_or(self.space.default_estimate)
    }

    /// The seconds of an inference that another round on this task may be hoped to save.
    pub fn expected_gain(&self) -> f64 {
        let floor = self.roofline.min(HOPED_SHARE * self.space.default_estimate);
        expected_gain(self.uses, self.expected_seconds(), floor, self.search.fruitless())
    }
}

fn expected_gain(uses: usize, seconds: f64, floor: f64, fruitless: usize) -> f64 {
    let headroom = (1.0 - floor / seconds).max(LEAST_HEADROOM);
    uses as f64 * seconds * headroom / (1.0 + fruitless as f64 / PATIENCE)
}

#[cfg(test)]
mod tests {
    use super::expected_gain;

    #[test]
    fn gain_grows_with_uses_and_headroom_and_fades_without_results() {
        let base = expected_gain(1, 2.0, 1.0, 0);
        assert_eq!(base, 1.0);
        assert_eq!(expected_gain(3, 2.0, 1.0, 0), 3.0 * base);
        assert_eq!(expected_gain(1, 2.0, 1.5, 0), base / 2.0);
        assert_eq!(expected_gain(1, 2.0, 1.0, 16), base / 2.0);
        assert!(expected_gain(1, 2.0, 3.0, 0) > 0.0);
    }
}
