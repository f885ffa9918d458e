//! A tuning in progress: what its runners share, and how the search's work is handed out among them.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use itertools::Itertools;

use crate::clock::Clock;
use crate::cost::CostModel;
use crate::error::Result;
use crate::report::{End, Event};
use crate::space::Point;
use crate::store::{Outcome, Store};
use crate::workload::Workload;
use crate::{Settings, lock};

/// Of one task. More would teach the search nothing, and would make a tuning slow to start.
const MOST_RECALLED: usize = 5000;

/// How trials are made on a kind of device.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    pub default_budget: Duration,
    /// Candidates proposed, and assembled, together.
    pub batch: usize,
    /// How long a candidate is timed.
    pub timing: Duration,
}

impl Pace {
    pub const CPU: Pace =
        Pace { default_budget: Duration::from_secs(120), batch: 8, timing: Duration::from_millis(10) };
    pub const GPU: Pace =
        Pace { default_budget: Duration::from_secs(300), batch: 16, timing: Duration::from_millis(3) };
}

/// What this run has done so far.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub trials: usize,
    pub failed: usize,
    /// Spent on those trials.
    pub seconds: f64,
}

pub(crate) struct State {
    pub workloads: Vec<Workload>,
    /// One for each family of workloads.
    pub cost_models: Vec<CostModel>,
    pub tally: Tally,
}

/// What a runner is to do next.
pub(crate) enum Assignment {
    /// These candidates of a task are its own until it [returns them](Session::take_back).
    Round(usize, Vec<Point>),
    /// What is left depends on trials that other runners have in hand.
    Wait,
    End(End),
}

pub(crate) struct Session<'a> {
    pub settings: &'a Settings,
    pub pace: Pace,
    pub clock: Clock<'a>,
    pub store: &'a Store,
    pub progress: &'a (dyn Fn(Event) + Sync),
    pub state: Mutex<State>,
}

impl Session<'_> {
    /// It must not be held while a runner is waited for.
    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Takes in the store's trials: those of earlier runs, and of a tuning that had the last turn.
    pub fn recall(&self) -> Result<()> {
        let State { workloads, cost_models, .. } = &mut *self.state();
        for workload in workloads {
            let trials = self.store.leading_trials(&workload.subject.key, MOST_RECALLED)?;
            let trials = trials.into_iter().sorted_by_key(|trial| trial.when);
            let refusals = trials.filter_map(|trial| workload.learn(&trial, &mut cost_models[workload.family]).err());
            if let [first, others @ ..] = &refusals.collect_vec()[..] {
                let (count, label, store) = (others.len() + 1, &workload.subject.label, &self.store.name);
                self.notice(format!("{count} schedule(s) for {label} in {store} are refused: {first}"));
            }
        }
        Ok(())
    }

    /// A round for the task with most to gain, among those that the runner has not `refused`.
    pub fn assign(&self, refused: &HashSet<usize>) -> Assignment {
        let State { workloads, cost_models, tally } = &mut *self.state();
        let in_hand: usize = workloads.iter().map(|workload| workload.search.in_hand()).sum();
        let end = |end| if in_hand > 0 { Assignment::Wait } else { Assignment::End(end) };
        let allowed = self.settings.trials.map_or(usize::MAX, |limit| limit.saturating_sub(tally.trials + in_hand));
        if allowed == 0 {
            return end(End::Trials);
        }
        while let Some(workload) = most_promising(workloads, refused, self.pace.batch) {
            let model = &mut cost_models[workload.family];
            model.refresh();
            let batch = workload.search.propose(&workload.space, model, allowed.min(self.pace.batch));
            workload.open = !batch.is_empty();
            let (batch, too_large): (Vec<_>, Vec<_>) = batch.into_iter().partition(|point| workload.space.fits(point));
            too_large.into_iter().for_each(|point| workload.search.observe(&workload.space, point, None));
            if !batch.is_empty() {
                workload.search.hand_out(&batch);
                return Assignment::Round(workload.number, batch);
            }
            if self.clock.check().is_err() {
                return Assignment::End(End::Budget);
            }
        }
        end(End::Exhausted)
    }

    /// Ends a round. Those of its candidates that were not tried can go to another runner.
    pub fn take_back(&self, task: usize, batch: &[Point]) {
        let workload = &mut self.state().workloads[task];
        workload.open |= workload.search.take_back(batch);
    }

    /// Stores a trial that took `seconds`, learns from it, and only then reports it.
    pub fn keep(&self, task: usize, point: &Point, outcome: Outcome, seconds: f64) -> Result<()> {
        let State { workloads, cost_models, tally } = &mut *self.state();
        let workload = &mut workloads[task];
        let record = workload.record(point, outcome.clone());
        workload.learn(&record.trial, &mut cost_models[workload.family]).expect("the search proposes valid schedules");
        self.store.add(record)?;
        workload.trials += 1;
        tally.trials += 1;
        tally.failed += usize::from(outcome.failure().is_some());
        tally.seconds += seconds;

        let label = workload.subject.label.clone();
        if let Some(reason) = outcome.failure().filter(|_| *point == workload.space.default) {
            self.notice(format!("the default schedule of {label} failed: {reason}"));
        }
        self.relay_notices();
        (self.progress)(Event::Trial { label, outcome, trials: tally.trials, speedup: speedup(workloads) });
        Ok(())
    }

    pub fn notice(&self, text: String) {
        (self.progress)(Event::Notice(text));
    }

    pub fn relay_notices(&self) {
        self.store.take_notices().into_iter().for_each(|notice| self.notice(notice));
    }
}

/// Every task's default is measured before any task is searched. A round in hand halves a task's claim to another.
fn most_promising<'a>(
    workloads: &'a mut [Workload],
    refused: &HashSet<usize>,
    batch: usize,
) -> Option<&'a mut Workload> {
    let is_ready = |workload: &&mut Workload| {
        workload.open && !refused.contains(&workload.number) && !workload.search.awaits_seeds()
    };
    let claims = workloads.iter_mut().filter(is_ready).map(|workload| {
        let rounds = 1 + workload.search.in_hand().div_ceil(batch);
        (!workload.search.untried_seeds().is_empty(), workload.expected_gain() / rounds as f64, workload)
    });
    claims.max_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).map(|(.., workload)| workload)
}

fn speedup(workloads: &[Workload]) -> Option<f64> {
    let (mut before, mut after) = (0.0, 0.0);
    for workload in workloads {
        if let Some((default, fastest)) = workload.default_seconds().zip(workload.fastest_seconds()) {
            before += workload.uses as f64 * default;
            after += workload.uses as f64 * fastest;
        }
    }
    (after > 0.0).then(|| before / after)
}
