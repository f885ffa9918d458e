//! The schedules that one part of the graph has had at other shapes, and what a new shape inherits from them.
//!
//! Inheriting carries tuning over, spares the search for a default, and keeps the packed weights. Ancestors are only
//! ever added, and a task takes the first that suits it, so planning a shape again gives the same schedule.

use std::collections::HashSet;

use rtvm_ir::Task;
use rtvm_kernels::{Knob, Schedule, Space};

use super::Source;

/// Tasks whose sizes are within this factor are a class, and have much the same best schedule.
const CLASS_WIDTH: f64 = 8.0;
/// How much slower than the default, by the analytic model, a schedule may be for the sake of weights that are packed
/// already, and for the sake of those that the tuned shapes will need.
const FOR_PACKED: f64 = 1.2;
const FOR_UNPACKED: f64 = 1.03;
/// With this many packings of a weight, only a task that can use none of them gets another.
const MOST_PACKINGS: usize = 3;
const MOST_ANCESTORS: usize = 32;

pub struct Ancestor {
    template: &'static str,
    size: f64,
    knobs: Vec<Knob>,
    schedule: Schedule,
    packing: Schedule,
    source: Source,
}

#[derive(Default)]
pub struct Lineage {
    ancestors: Vec<Ancestor>,
    /// Those that a plan has used.
    packings: Vec<Schedule>,
}

pub struct Heir {
    pub schedule: Schedule,
    pub source: Source,
    /// Whether it comes from an ancestor of its own class.
    pub is_near: bool,
}

impl Ancestor {
    pub fn new(task: &Task, space: &Space, schedule: Schedule, source: Source) -> Self {
        let (knobs, packing) = (space.knobs().to_vec(), space.packing(&schedule));
        Self { template: space.template(), size: size(task), knobs, packing, schedule, source }
    }

    fn heir(&self, schedule: Schedule, is_near: bool) -> Heir {
        let source = match &self.source {
            Source::Default => Source::Default,
            Source::Found(name) | Source::Fitted(name) => Source::Fitted(name.clone()),
        };
        Heir { schedule, source, is_near }
    }
}

/// On a scale where a class is 1 wide.
fn size(task: &Task) -> f64 {
    (task.flops() as f64 + task.graph.ty(task.result()).elements().extent() as f64).log(CLASS_WIDTH)
}

impl Lineage {
    pub fn add(&mut self, ancestor: Ancestor) {
        let repeats = |known: &Ancestor| known.size == ancestor.size && known.schedule == ancestor.schedule;
        if self.ancestors.len() < MOST_ANCESTORS && !self.ancestors.iter().any(repeats) {
            self.ancestors.push(ancestor);
        }
    }

    /// Notes a schedule that a plan has. Only one that `is_new` has anything to hand on.
    pub fn add_planned(&mut self, ancestor: Ancestor, is_new: bool) {
        if !self.packings.contains(&ancestor.packing) {
            self.packings.push(ancestor.packing.clone());
        }
        if is_new {
            self.add(ancestor);
        }
    }

    /// `None` if there is nothing to inherit.
    pub fn heir(&self, task: &Task, space: &Space) -> Option<Heir> {
        let (middle, size) = (self.ancestors.first()?.size, size(task));
        let mut kin: Vec<_> = self.ancestors.iter().filter(|ancestor| ancestor.template == space.template()).collect();
        let class = |size: f64| (size - middle).round();
        let near = kin.iter().filter(|ancestor| class(ancestor.size) == class(size)).find_map(|ancestor| {
            // A knob that has the same values as before has little to do with the shape, and keeps what tuning found.
            let (schedule, _) = (space.fitted(&ancestor.schedule, &|knob| !ancestor.knobs.contains(knob)))
                .or_else(|| space.fitted(&ancestor.schedule, &|_| true))?;
            Some(ancestor.heir(schedule, true))
        });
        near.or_else(|| {
            kin.sort_by(|a, b| (a.size - size).abs().total_cmp(&(b.size - size).abs()));
            self.far(&kin, space)
        })
    }

    /// Weighs each known packing against the default schedule. `kin` starts with the nearest.
    fn far(&self, kin: &[&Ancestor], space: &Space) -> Option<Heir> {
        let default = space.default_schedule();
        let best = space.estimate(&default).ok()?.seconds;
        let default_packing = space.packing(&default);
        let mut seen = HashSet::new();
        let mut candidates = Vec::new();
        for ancestor in kin.iter().filter(|ancestor| seen.insert(&ancestor.packing)) {
            let inherited = space.fitted(&ancestor.schedule, &|_| true);
            let inherited =
                inherited.map(|(schedule, seconds)| (seconds / FOR_UNPACKED, ancestor.heir(schedule, false)));
            let repacked = default.clone().into_iter().chain(ancestor.packing.clone()).collect();
            let is_default = ancestor.packing == default_packing;
            let heir = |schedule| if is_default { default_heir(schedule) } else { ancestor.heir(schedule, false) };
            let fresh = space.fitted(&repacked, &|_| true).map(|(schedule, seconds)| (seconds, heir(schedule)));
            let allowed = match self.packings.contains(&ancestor.packing) {
                true if self.packings.len() >= MOST_PACKINGS => f64::INFINITY,
                true => FOR_PACKED,
                false => FOR_UNPACKED,
            };
            candidates.extend(inherited.into_iter().chain(fresh).filter(|(seconds, _)| *seconds <= allowed * best));
        }
        let fastest = candidates.into_iter().min_by(|a, b| a.0.total_cmp(&b.0));
        Some(fastest.map_or_else(|| default_heir(default), |(_, heir)| heir))
    }
}

fn default_heir(schedule: Schedule) -> Heir {
    Heir { schedule, source: Source::Default, is_near: false }
}
