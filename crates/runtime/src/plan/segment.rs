//! The plan of one segment, for one value of each of its symbols.

use std::ops::Range;
use std::sync::Arc;

use rtvm_ir::{Bindings, Op, Task};
use rtvm_kernels::{Lowered, Role, Schedule, Space};
use rtvm_kir::Target;
use rtvm_passes::{Program, Work};

use super::{MemoryPlan, Port, Source, blame};
use crate::{Device, Error};

pub struct SegmentPlan {
    /// The segment's number among the model's units.
    pub unit: usize,
    /// The target's.
    pub device: Device,
    pub bindings: Bindings,
    pub program: Program,
    pub kernels: Vec<Arc<Scheduled>>,
    /// One for each of the program's steps.
    pub steps: Vec<PlacedStep>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub memory: MemoryPlan,
}

pub struct PlacedStep {
    /// An index into [`SegmentPlan::kernels`].
    pub kernel: Option<usize>,
    /// Its part of [`MemoryPlan::slots`].
    pub slots: Range<usize>,
}

/// A task with its schedule. All plans of a model that have the task share it.
pub struct Scheduled {
    pub task: Task,
    /// [`Task::key`].
    pub key: String,
    pub device: Device,
    pub template: &'static str,
    pub version: u32,
    pub schedule: Schedule,
    pub source: Source,
    pub(crate) target: Target,
    pub(crate) buffers: Vec<Role>,
    /// The bytes that the stages touch of each of `buffers`.
    pub(crate) sizes: Vec<usize>,
    /// The work items of each stage.
    pub(crate) items: Vec<usize>,
    /// The memory that each CPU thread needs for itself.
    pub(crate) scratch: usize,
    /// A function for each stage, if it runs on this machine's CPU.
    pub(crate) code: Vec<Vec<u8>>,
}

impl Scheduled {
    /// Builds the kernel IR again. It is too large to keep for every shape.
    pub fn lowered(&self) -> Lowered {
        let built = Space::of(&self.task, &self.target).and_then(|space| space.build(&self.schedule));
        built.expect("it has been built before")
    }
}

impl SegmentPlan {
    pub fn label(&self, step: usize) -> String {
        let step = &self.program.steps[step];
        match &step.work {
            Work::Kernel(task) => self.program.tasks[*task].label(),
            Work::Host(op) => format!("host {}", op.name()),
            Work::Copy => format!("copy to {}", self.device.or_host(self.program.tensor(step.outputs[0]).device)),
        }
    }

    pub fn blame(&self, step: usize, problem: impl ToString) -> Error {
        blame(&self.program.steps[step].origins, &self.label(step), problem)
    }

    /// What it means that a step's kernel has set its fault word.
    pub fn out_of_range(&self, step: usize) -> Error {
        let task = self.steps[step].kernel.map(|kernel| &self.kernels[kernel].task);
        let extent = task.and_then(|task| {
            let anchor = task.anchor()?;
            let Op::Gather(gather) = &anchor.op else { return None };
            Some(format!(" of extent {}", task.graph.ty(anchor.inputs[0]).shape[gather.axis]))
        });
        self.blame(step, format!("an index is outside an axis{}", extent.unwrap_or_default()))
    }
}
