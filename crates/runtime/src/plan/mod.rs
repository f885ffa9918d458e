//! All that is decided about a model for one set of input shapes. It needs no hardware.

#[cfg(all(test, target_arch = "x86_64"))]
mod avx512_tests;
mod backend;
mod lineage;
mod listing;
mod memory;
mod planner;
mod schedules;
mod segment;

use std::collections::HashMap;
use std::ops::{Deref, Range};
use std::sync::Arc;

use rtvm_ir::{Bindings, DType, Node, Tensor};
use rtvm_passes::{Fallback, Program};
use serde::Serialize;

pub(crate) use self::backend::Backend;
pub use self::memory::workspace_bytes;
pub(crate) use self::memory::{
    DEVICE_ALIGNMENT, FAULT_BYTES, MemoryPlan, Place, Slot, argument_sizes, check_sizes, scratch_bytes,
};
pub(crate) use self::planner::{Experience, Planner};
pub(crate) use self::schedules::Chooser;
pub use self::schedules::{Query, Schedules, Source};
pub use self::segment::Scheduled;
pub(crate) use self::segment::{PlacedStep, SegmentPlan};
use crate::weights::Wanted;
use crate::{Device, Error, Shapes};

/// Where shapes depend on data or the model has control flow, it describes one run: the segments that ran, each at the
/// shapes that it met first.
#[derive(Default)]
pub struct Plan {
    /// In the order of the run.
    pub parts: Vec<Part>,
    /// Steps with the same task on the same device share one.
    pub kernels: Vec<Kernel>,
    /// Those of all parts.
    pub steps: Vec<PlannedStep>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// The memory for one run's temporary tensors and workspaces, on all devices. Segments use it in turn.
    pub arena_bytes: usize,
    /// The constants that kernels read, as they are packed.
    pub weight_bytes: usize,
}

/// A segment, or a node between segments that binds symbols.
pub struct Part {
    /// Its range of [`Plan::steps`].
    pub steps: Range<usize>,
    /// More than one in a loop.
    pub runs: usize,
    /// The control-flow node whose body a segment is part of.
    pub within: Option<String>,
    pub(crate) unit: usize,
    pub(crate) segment: Option<Arc<SegmentPlan>>,
}

/// A task with its schedule, and its place in a plan.
pub struct Kernel {
    scheduled: Arc<Scheduled>,
    /// How often it runs in one run of the model.
    pub uses: usize,
    /// The ONNX nodes of all its steps.
    pub origins: Vec<String>,
}

pub struct PlannedStep {
    pub label: String,
    pub origins: Vec<String>,
    /// An index into [`Plan::kernels`]; `None` for a copy or a reference operator.
    pub kernel: Option<usize>,
    /// Copies to and from a GPU count as the GPU's.
    pub device: Device,
}

/// An input or an output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Port {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

/// Consecutive nodes on one device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Partition {
    pub device: Device,
    pub nodes: Vec<String>,
}

impl Plan {
    pub fn partitions(&self) -> Vec<Partition> {
        let partition = |steps: &[PlannedStep]| {
            let mut seen = std::collections::HashSet::new();
            let nodes = steps.iter().flat_map(|step| &step.origins).filter(|node| seen.insert(*node));
            Partition { device: steps[0].device, nodes: nodes.cloned().collect() }
        };
        self.steps.chunk_by(|a, b| a.device == b.device).map(partition).collect()
    }

    /// The nodes that run as no kernel of the target's own device.
    pub fn fallbacks(&self) -> Vec<Fallback> {
        let of_part = |part: &Part| -> Vec<_> {
            if let Some(program) = part.program() {
                return program.partitions().into_iter().flat_map(|partition| partition.fallbacks).collect();
            }
            let fallback = |node: &String| Fallback { node: node.clone(), reason: "its data decides a shape".into() };
            self.steps[part.steps.start].origins.iter().map(fallback).collect()
        };
        self.parts.iter().flat_map(of_part).collect()
    }

    /// The shapes of the inputs.
    pub fn shapes(&self) -> Shapes {
        self.inputs.iter().map(|input| (input.name.clone(), input.shape.clone())).collect()
    }

    pub(crate) fn add_binder(&mut self, unit: usize, node: &Node, runs: usize) {
        let (label, origins) = (format!("host {}", node.op.name()), node.origins.clone());
        self.parts.push(Part {
            steps: self.steps.len()..self.steps.len() + 1,
            runs,
            within: None,
            unit,
            segment: None,
        });
        self.steps.push(PlannedStep { label, origins, kernel: None, device: Device::Cpu });
    }

    pub(crate) fn add_segment(&mut self, segment: Arc<SegmentPlan>, within: Option<String>, runs: usize) {
        let mut number = |scheduled: &Arc<Scheduled>| {
            let same = |known: &Kernel| known.device == scheduled.device && known.key == scheduled.key;
            self.kernels.iter().position(same).unwrap_or_else(|| {
                self.kernels.push(Kernel { scheduled: Arc::clone(scheduled), uses: 0, origins: Vec::new() });
                self.kernels.len() - 1
            })
        };
        let numbers: Vec<usize> = segment.kernels.iter().map(&mut number).collect();
        let start = self.steps.len();
        for (index, (step, placed)) in segment.program.steps.iter().zip(&segment.steps).enumerate() {
            let (kernel, origins) = (placed.kernel.map(|kernel| numbers[kernel]), step.origins.clone());
            if let Some(kernel) = kernel {
                self.kernels[kernel].uses += runs;
                self.kernels[kernel].origins.extend_from_slice(&origins);
            }
            self.steps.push(PlannedStep {
                label: segment.label(index),
                origins,
                kernel,
                device: segment.device.or_host(step.device),
            });
        }
        self.arena_bytes = self.arena_bytes.max(segment.memory.host_arena + segment.memory.gpu_arena);
        self.parts.push(Part {
            steps: start..self.steps.len(),
            runs,
            within,
            unit: segment.unit,
            segment: Some(segment),
        });
    }

    pub(crate) fn count_weights(&mut self) {
        let weights = self.parts.iter().flat_map(|part| &part.segment).flat_map(|segment| &segment.memory.weights);
        let distinct: HashMap<_, _> = weights.map(|weight| (weight.identity(), weight)).collect();
        self.weight_bytes = distinct.into_values().map(Wanted::bytes).sum();
    }
}

impl Part {
    /// `None` for a node between segments.
    pub fn program(&self) -> Option<&Program> {
        self.segment.as_ref().map(|segment| &segment.program)
    }

    /// The values of the symbols that a segment's plan depends on.
    pub fn bindings(&self) -> Option<&Bindings> {
        self.segment.as_ref().map(|segment| &segment.bindings)
    }
}

impl Port {
    pub fn bytes(&self) -> usize {
        self.shape.iter().fold(self.dtype.size(), |bytes, &extent| bytes.saturating_mul(extent))
    }

    /// Fails, where [`Port::zeros`] would abort, if no memory holds these together.
    pub(crate) fn require_memory(ports: &[Self]) -> crate::Result<()> {
        crate::memory::require(ports.iter().map(Self::bytes).fold(0, usize::saturating_add))
    }

    pub(crate) fn zeros(&self) -> Tensor {
        Tensor::zeros(self.dtype, self.shape.clone())
    }
}

impl Deref for Kernel {
    type Target = Scheduled;

    fn deref(&self) -> &Scheduled {
        &self.scheduled
    }
}

/// An error that names the first of `origins`, or else `label`.
pub(crate) fn blame(origins: &[String], label: &str, problem: impl ToString) -> Error {
    Error::Node { node: origins.first().map_or(label, String::as_str).to_owned(), problem: problem.to_string() }
}
