//! Schedule spaces: what the tuner searches, and where the untuned schedule comes from.

use std::collections::BTreeMap;
use std::ops::Deref;

use rand::Rng;
use rand::seq::IndexedRandom;
use rtvm_ir::Task;
use rtvm_kir::Target;

use crate::{Lowered, cpu, gpu};

/// A value for each knob, by name.
pub type Schedule = BTreeMap<String, i64>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Knob {
    pub name: &'static str,
    /// Ascending, so that neighbours are alike.
    pub values: Vec<i64>,
}

impl Knob {
    pub(crate) fn new(name: &'static str, values: impl IntoIterator<Item = usize>) -> Knob {
        let mut values: Vec<i64> = values.into_iter().map(|value| value as i64).collect();
        values.sort_unstable();
        values.dedup();
        Knob { name, values }
    }

    pub(crate) fn nearest(&self, wanted: usize) -> usize {
        let nearest = self.values.iter().min_by_key(|value| value.abs_diff(wanted as i64));
        *nearest.expect("a knob has a value") as usize
    }

    /// The greatest value that does not exceed the wanted one, or else the least.
    pub(crate) fn at_most(&self, wanted: Option<usize>) -> usize {
        *self.values.iter().rfind(|&&value| Some(value as usize) <= wanted).unwrap_or(&self.values[0]) as usize
    }
}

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

/// A template fitted to one task. A `setting` is a schedule's values in the order of the knobs.
pub(crate) trait Template: Send + Sync {
    fn name(&self) -> &'static str;

    /// Raised when knobs change their meaning, so that old records are no longer applied.
    fn version(&self) -> u32;

    fn knobs(&self) -> Vec<Knob>;

    /// The knobs that decide how constants are packed.
    fn packing_knobs(&self) -> &[&'static str] {
        &[]
    }

    /// Where to look for the default schedule. Each value stands for its knob's nearest, and one start is valid.
    fn starts(&self) -> Vec<Vec<usize>>;

    /// Whether the default is sought by changing one knob at a time, or is just the best of the starts.
    fn descends(&self) -> bool {
        true
    }

    /// Whether the default may change the first knob. If not, only the tuner leaves the starts' algorithm.
    fn chooses_algorithm(&self) -> bool {
        true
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
        let all: Vec<usize> = (usize::from(!self.chooses_algorithm())..self.knobs.len()).collect();
        let descend = |start: Vec<usize>| self.descend(self.nearest(start), &all, 1.0);
        self.starts().into_iter().map(descend).min_by(|a, b| a.0.total_cmp(&b.0)).expect("a template has a start").1
    }

    /// See [`Knob::at_most`]. `wanted` takes a knob's name.
    pub fn at_most(&self, wanted: impl Fn(&str) -> Option<usize>) -> Vec<usize> {
        self.knobs.iter().map(|knob| knob.at_most(wanted(knob.name))).collect()
    }

    fn nearest(&self, wanted: Vec<usize>) -> Vec<usize> {
        self.knobs.iter().zip(wanted).map(|(knob, value)| knob.nearest(value)).collect()
    }

    /// Changes one of the `moving` knobs at a time, as long as that is faster by more than the factor `gain`.
    fn descend(&self, mut setting: Vec<usize>, moving: &[usize], gain: f64) -> (f64, Vec<usize>) {
        let seconds = |setting: &[usize]| self.template.estimate(setting).map_or(f64::INFINITY, |found| found.seconds);
        let mut best = seconds(&setting);
        let mut settled = 0;
        for &at in moving.iter().cycle().take_while(|_| self.descends()) {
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

/// The schedules of one task on one target.
pub struct Space {
    task: Task,
    template: Fitted,
}

impl Space {
    pub fn of(task: &Task, target: &Target) -> Result<Space, Invalid> {
        for node in &task.graph.nodes {
            crate::supports(target, &task.graph, node).map_err(Invalid)?;
        }
        let empty = task.operands().any(|(value, _)| task.graph.ty(value).extents().contains(&0));
        require(!empty, "an operand is empty")?;
        let template = match target {
            Target::Cpu(cpu) => cpu::template(task, cpu)?,
            Target::Gpu(target) => gpu::template(task, target)?,
        };
        Ok(Space { task: task.clone(), template: Fitted::new(template) })
    }

    pub fn template(&self) -> &'static str {
        self.template.name()
    }

    pub fn version(&self) -> u32 {
        self.template.version()
    }

    pub fn knobs(&self) -> &[Knob] {
        &self.template.knobs
    }

    /// The best schedule that the analytic model finds.
    pub fn default_schedule(&self) -> Schedule {
        self.schedule(self.template.default_setting())
    }

    /// The best that it finds for each value of the first knob, which chooses the algorithm.
    pub fn default_of_each_algorithm(&self) -> impl Iterator<Item = Schedule> {
        let (starts, others) = (self.template.starts(), (1..self.knobs().len()).collect::<Vec<_>>());
        self.knobs()[0].values.iter().filter_map(move |&algorithm| {
            let start = |start: &Vec<usize>| self.template.nearest([&[algorithm as usize], &start[1..]].concat());
            let found = starts.iter().map(|from| self.template.descend(start(from), &others, 1.0));
            found.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, setting)| self.schedule(setting))
        })
    }

    /// The part of a schedule that decides how constants are packed.
    pub fn packing(&self, schedule: &Schedule) -> Schedule {
        let decides = |(name, _): &(&String, &i64)| self.template.packing_knobs().contains(&name.as_str());
        schedule.iter().filter(decides).map(|(name, &value)| (name.clone(), value)).collect()
    }

    /// A schedule of the same template for other shapes, made to suit this task, with its estimated seconds.
    ///
    /// Each knob takes its nearest value, and those that `may_move` accepts then change where the analytic model sees a
    /// clear gain. `None` if that gives nothing valid with the same [packing](Space::packing).
    pub fn fitted(&self, schedule: &Schedule, may_move: &dyn Fn(&Knob) -> bool) -> Option<(Schedule, f64)> {
        const CLEAR_GAIN: f64 = 1.01;
        let wanted = self.knobs().iter().map(|knob| usize::try_from(*schedule.get(knob.name)?).ok());
        let wanted: Vec<usize> = wanted.collect::<Option<_>>()?;
        let start = self.template.nearest(wanted.clone());
        let packs = |at: &usize| self.template.packing_knobs().contains(&self.knobs()[*at].name);
        let (held, free): (Vec<_>, Vec<_>) = (0..self.knobs().len()).partition(packs);
        if held.into_iter().any(|at| start[at] != wanted[at]) {
            return None;
        }
        let moving: Vec<_> = free.into_iter().filter(|&at| may_move(&self.knobs()[at])).collect();
        let (seconds, setting) = self.template.descend(start, &moving, CLEAR_GAIN);
        seconds.is_finite().then(|| (self.schedule(setting), seconds))
    }

    fn schedule(&self, setting: Vec<usize>) -> Schedule {
        self.knobs().iter().zip(setting).map(|(knob, value)| (knob.name.to_owned(), value as i64)).collect()
    }

    /// A valid schedule drawn evenly from the space; the default, if valid ones are too rare to find.
    pub fn random_schedule(&self, random: &mut impl Rng) -> Schedule {
        const ATTEMPTS: usize = 1000;
        let mut draw = || -> Option<Schedule> {
            self.knobs().iter().map(|knob| Some((knob.name.to_owned(), *knob.values.choose(random)?))).collect()
        };
        let found = (0..ATTEMPTS).filter_map(|_| draw()).find(|schedule| self.estimate(schedule).is_ok());
        found.unwrap_or_else(|| self.default_schedule())
    }

    pub fn estimate(&self, schedule: &Schedule) -> Result<Estimate, Invalid> {
        self.template.estimate(&self.setting(schedule)?)
    }

    /// Safe with a schedule from anywhere: one that is not in the space is refused.
    pub fn build(&self, schedule: &Schedule) -> Result<Lowered, Invalid> {
        let setting = self.setting(schedule)?;
        self.template.estimate(&setting)?;
        Ok(self.template.build(&self.task, &setting))
    }

    fn setting(&self, schedule: &Schedule) -> Result<Vec<usize>, Invalid> {
        if let Some(name) = schedule.keys().find(|name| self.knobs().iter().all(|knob| knob.name != *name)) {
            return Err(Invalid(format!("{} has no knob {name}", self.template())));
        }
        let value = |knob: &Knob| match schedule.get(knob.name) {
            Some(value) if knob.values.contains(value) => Ok(*value as usize),
            Some(value) => Err(Invalid(format!("{} is {value}, not one of {:?}", knob.name, knob.values))),
            None => Err(Invalid(format!("{} has no value", knob.name))),
        };
        self.knobs().iter().map(value).collect()
    }
}

pub(crate) fn divisors(number: usize) -> impl Iterator<Item = usize> {
    (1..=number.isqrt()).filter(move |low| number.is_multiple_of(*low)).flat_map(move |low| [low, number / low])
}

/// Sizes that cut `extent` into nearly equal pieces, from one piece to `extent` of them, ever more sparsely.
pub(crate) fn piece_sizes(extent: usize) -> impl Iterator<Item = usize> {
    let counts = (0..usize::BITS - 3).flat_map(|shift| [1, 3, 7].map(|odd| odd << shift));
    counts.filter(move |&count| count < extent).map(move |count| extent.div_ceil(count)).chain([1])
}
