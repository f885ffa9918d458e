//! A schedule space as the search sees it: points on a grid of knob values.

use itertools::Itertools;
use rtvm_kernels::{Invalid, Schedule};
use rtvm_kir::Target;
use rtvm_runtime::{Kernel, workspace_bytes};
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{Error, Result};

/// A value for each knob, in the space's order.
pub(crate) type Point = Vec<i64>;

/// What the analytic model expects of a point.
pub(crate) struct Estimate {
    pub seconds: f64,
    pub features: Vec<f32>,
    /// The same for points that build the same kernel, as when two tile sizes round to one cut.
    pub kernel: u64,
}

pub(crate) trait Space {
    /// Each knob's values, ascending. The first knob is the structural choice, such as the algorithm.
    fn knobs(&self) -> &[Vec<i64>];

    /// `None` for a point that breaks the template's preconditions.
    fn estimate(&self, point: &Point) -> Option<Estimate>;

    /// The number of points, valid or not.
    fn size(&self) -> f64 {
        self.knobs().iter().map(|values| values.len() as f64).product()
    }

    fn points(&self) -> Box<dyn Iterator<Item = Point> + '_> {
        Box::new(self.knobs().iter().map(|values| values.iter().copied()).multi_cartesian_product())
    }
}

/// The part of a space in which the first knob has one value.
pub(crate) struct Stratum<'a> {
    whole: &'a dyn Space,
    knobs: Vec<Vec<i64>>,
}

impl<'a> Stratum<'a> {
    pub fn of(whole: &'a dyn Space, value: i64) -> Stratum<'a> {
        Stratum { whole, knobs: [&[vec![value]], &whole.knobs()[1..]].concat() }
    }
}

impl Space for Stratum<'_> {
    fn knobs(&self) -> &[Vec<i64>] {
        &self.knobs
    }

    fn estimate(&self, point: &Point) -> Option<Estimate> {
        self.whole.estimate(point)
    }
}

/// The space that a kernel template declares for one task.
pub(crate) struct TemplateSpace {
    space: rtvm_kernels::Space,
    values: Vec<Vec<i64>>,
    /// What tells this task from the others that share its cost model.
    task_features: [f32; 2],
    target: Target,
    workspace_limit: Option<usize>,
    pub default: Point,
    /// In seconds.
    pub default_estimate: f64,
}

impl TemplateSpace {
    /// `kernel` has its default schedule.
    pub fn of(kernel: &Kernel, target: &Target, workspace_limit: Option<usize>) -> Result<TemplateSpace> {
        let task = &kernel.task;
        let invalid = |cause| Error::Space { label: task.label(), cause };
        let space = rtvm_kernels::Space::of(task, target).map_err(invalid)?;
        Ok(TemplateSpace {
            values: space.knobs().iter().map(|knob| knob.values.clone()).collect(),
            default: space.knobs().iter().map(|knob| kernel.schedule[knob.name]).collect(),
            default_estimate: space.estimate(&kernel.schedule).map_err(invalid)?.seconds,
            task_features: [task.flops() as f32, task.flops() as f32 / task.bytes() as f32],
            target: target.clone(),
            workspace_limit,
            space,
        })
    }

    /// Spaces with the same template and knobs have features that mean the same.
    pub fn family(&self) -> Vec<&'static str> {
        self.space.knobs().iter().map(|knob| knob.name).chain([self.space.template()]).collect()
    }

    pub fn schedule(&self, point: &Point) -> Schedule {
        self.space.knobs().iter().zip(point).map(|(knob, &value)| (knob.name.to_owned(), value)).collect()
    }

    /// Whether threads divide the filters rather than the pixels. What that costs depends on how the neighbours do it.
    pub fn divides_filters(&self, point: &Point) -> bool {
        self.space.knobs().iter().zip(point).any(|(knob, &value)| knob.name.ends_with("filters_first") && value == 1)
    }

    /// Whether a schedule from a record meets the template's preconditions.
    pub fn check(&self, schedule: &Schedule) -> Result<(), Invalid> {
        self.space.estimate(schedule).map(drop)
    }

    /// `None` for a schedule, from a record, that cannot be used here.
    pub fn point(&self, schedule: &Schedule) -> Option<Point> {
        self.check(schedule).ok()?;
        Some(self.space.knobs().iter().map(|knob| schedule[knob.name]).collect()).filter(|point| self.fits(point))
    }

    /// Whether the point keeps within the user's limit on workspace. Too slow to ask of every point that is ranked.
    pub fn fits(&self, point: &Point) -> bool {
        self.workspace_limit.is_none_or(|limit| {
            let lowered = self.space.build(&self.schedule(point));
            lowered.is_ok_and(|lowered| workspace_bytes(&lowered, &self.target) <= limit)
        })
    }
}

impl Space for TemplateSpace {
    fn knobs(&self) -> &[Vec<i64>] {
        &self.values
    }

    fn estimate(&self, point: &Point) -> Option<Estimate> {
        let rtvm_kernels::Estimate { seconds, mut features } = self.space.estimate(&self.schedule(point)).ok()?;
        let kernel = xxh3_64(bytemuck::cast_slice(&features)) ^ seconds.to_bits();
        features.extend(point.iter().map(|&value| value as f32).chain(self.task_features));
        (seconds.is_finite() && seconds > 0.0).then_some(Estimate { seconds, features, kernel })
    }
}
