//! What one run did, and when.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rtvm_ir::{Bindings, Node, TensorType};
use rtvm_passes::{TensorId, Work};

use crate::engine::{Engine, Planned};
use crate::flow::Unit;
use crate::plan::SegmentPlan;
use crate::{Device, Result};

/// One run of a segment, or of all the rounds of a loop's body, or of a node between segments.
pub struct Passage {
    /// All passages of one plan share them.
    pub steps: Arc<[StepFacts]>,
    /// One for each step, over all rounds. A GPU's are by its own clock.
    pub times: Vec<Duration>,
    pub rounds: usize,
    pub ended: Instant,
}

pub struct StepFacts {
    pub label: String,
    /// That of a kernel's anchor, or else of its first node.
    pub operator: &'static str,
    pub origins: Vec<String>,
    pub device: Device,
    /// Both are empty for a node between segments.
    pub inputs: Vec<TensorType>,
    pub outputs: Vec<TensorType>,
}

/// A passage as the run notes it, before its steps are looked up.
pub(crate) struct Noted {
    pub unit: usize,
    pub bindings: Bindings,
    pub times: Vec<Duration>,
    pub rounds: usize,
    pub ended: Instant,
}

impl Noted {
    pub fn described(self, engine: &Engine) -> Result<Passage> {
        let Self { unit, bindings, times, rounds, ended } = self;
        let steps = match engine.unit(unit) {
            Unit::Binder(node) => Arc::from([of_binder(node)]),
            Unit::Segment(_) => {
                let Planned { plan, facts, .. } = &*engine.planned(unit, &bindings)?;
                Arc::clone(facts.get_or_init(|| (0..plan.steps.len()).map(|step| of_step(plan, step)).collect()))
            }
        };
        Ok(Passage { steps, times, rounds, ended })
    }
}

fn of_binder(node: &Node) -> StepFacts {
    let (operator, origins) = (node.op.name(), node.origins.clone());
    let (inputs, outputs) = Default::default();
    StepFacts { label: format!("host {operator}"), operator, origins, device: Device::Cpu, inputs, outputs }
}

fn of_step(plan: &SegmentPlan, index: usize) -> StepFacts {
    let (program, step) = (&plan.program, &plan.program.steps[index]);
    let operator = match &step.work {
        Work::Kernel(task) => {
            let task = &program.tasks[*task];
            task.anchor().or(task.graph.nodes.first()).map_or("copy", |node| node.op.name())
        }
        Work::Host(op) => op.name(),
        Work::Copy => "copy",
    };
    let types = |ids: &[TensorId]| {
        let tensors = ids.iter().map(|&id| program.tensor(id));
        tensors.map(|tensor| TensorType::new(tensor.storage, tensor.shape.iter().copied())).collect()
    };
    StepFacts {
        label: plan.label(index),
        operator,
        origins: step.origins.clone(),
        device: plan.device.or_host(step.device),
        inputs: types(&step.inputs),
        outputs: types(&step.outputs),
    }
}
