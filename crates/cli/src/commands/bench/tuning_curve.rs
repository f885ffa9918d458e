//! How a model's kernels got faster while they were tuned, as the store remembers it.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use rtvm_runtime::{Hardware, Plan};
use rtvm_tune::{Key, Outcome, Store, Trial};
use serde::{Deserialize, Serialize};

use crate::stores;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct TuningCurve {
    /// Those of the model that have a timed trial.
    pub tasks: usize,
    pub trials: usize,
    /// A number of trials, and the milliseconds of those tasks with the fastest schedules found by then.
    pub points: Vec<(usize, f64)>,
}

impl TuningCurve {
    pub fn read(store: &Path, plan: &Plan, hardware: &Hardware) -> Result<Option<Self>> {
        let Some(store) = Store::open(store)? else { return Ok(None) };
        stores::using(store, |store| {
            let tasks = plan.kernels.iter().map(|kernel| {
                let key = Key {
                    hardware: hardware.key.clone(),
                    threads: hardware.threads,
                    emulated: hardware.emulated,
                    template: kernel.template.to_owned(),
                    template_version: kernel.version,
                    workload: kernel.key.clone(),
                };
                store.trials(&key).map(|trials| (kernel.uses, trials))
            });
            Ok(Self::of(&tasks.try_collect::<_, Vec<_>, _>()?))
        })
    }

    /// From each task's uses and trials. A task starts at its first timing, which is that of its default schedule.
    fn of(tasks: &[(usize, Vec<Trial>)]) -> Option<Self> {
        let mut history = Vec::new();
        for (task, (uses, trials)) in tasks.iter().enumerate() {
            for trial in trials {
                let sound =
                    || trials.iter().all(|other| other.outcome.failure().is_none() || other.schedule != trial.schedule);
                match trial.outcome {
                    Outcome::Timed { seconds, .. } if sound() => {
                        history.push((trial.when, task, Some(seconds * 1e3 * *uses as f64)));
                    }
                    // A winner's second timing is no new trial, and is on another scale.
                    Outcome::Confirmed { .. } => {}
                    _ => history.push((trial.when, task, None)),
                }
            }
        }
        history.sort_by_key(|&(when, ..)| when);
        let first = |task| history.iter().filter(|trial| trial.1 == task).find_map(|trial| trial.2);
        let mut best = (0..tasks.len()).map(first).collect_vec();
        let total = |best: &[Option<f64>]| best.iter().flatten().sum::<f64>();
        let mut points = vec![(0, total(&best))];
        for (index, &(_, task, time)) in history.iter().enumerate() {
            if time.is_some() && time < best[task] {
                best[task] = time;
                points.push((index + 1, total(&best)));
            }
        }
        let tasks = best.iter().flatten().count();
        (tasks > 0).then_some(Self { tasks, trials: history.len(), points })
    }
}

#[test]
fn the_curve_falls_with_each_sound_gain_weighted_by_uses() {
    let trial = |when, knob, outcome| Trial { outcome, schedule: [("knob".to_owned(), knob)].into(), when };
    let timed = |when, knob, seconds| trial(when, knob, Outcome::Timed { seconds, measured: None });
    let twice =
        vec![timed(5, 2, 1.0), timed(1, 0, 4.0), timed(3, 1, 5.0), trial(9, 2, Outcome::Confirmed { seconds: 0.5 })];
    let once = vec![timed(2, 0, 2.0), timed(4, 1, 0.25), trial(6, 1, Outcome::Wrong { reason: String::new() })];
    let expected = TuningCurve { tasks: 2, trials: 6, points: vec![(0, 10_000.0), (5, 4000.0)] };
    assert_eq!(TuningCurve::of(&[(2, twice), (1, once), (1, Vec::new())]), Some(expected));
    assert_eq!(TuningCurve::of(&[(1, vec![trial(1, 0, Outcome::Checked)])]), None);
}
