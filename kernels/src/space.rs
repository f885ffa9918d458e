//! Schedule spaces: what the tuner searches, and where the untuned schedule comes from.

use std::collections::BTreeMap;

use rand::Rng;
use rand::seq::IndexedRandom;
use rtvm_ir::Task;
use rtvm_kir::Target;

use crate::template::{Fitted, require};
use crate::{Estimate, Invalid, Knob, Lowered, cpu, gpu};

/// A value for each knob, by name.
pub type Schedule = BTreeMap<String, i64>;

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
        self.template.knobs()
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

    /// Whether only a measurement may change this knob from the default's value.
    pub fn is_left_to_tuner(&self, knob: &str) -> bool {
        self.template.is_left_to_tuner(knob)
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
