//! Runs that are a GPU's work alone, whose inputs and outputs may therefore stay on it.

use std::sync::Arc;

use rtvm_ir::Tensor;
use rtvm_passes::Step;

use super::Compiled;
use crate::plan::{Place, PlacedStep, SegmentPlan, Slot};
use crate::{Device, Port, Result};

/// Where an input or an output is.
pub enum Location {
    Host(Tensor),
    /// The address of dense elements.
    Gpu(usize),
}

/// A model at one set of input shapes. [`Model::direct`](crate::Model::direct) makes it.
pub struct Direct(Arc<Compiled>);

impl Direct {
    pub(crate) fn of(compiled: Arc<Compiled>) -> Option<Self> {
        is_direct(compiled.plan()).then_some(Self(compiled))
    }

    pub fn outputs(&self) -> &[Port] {
        &self.0.plan().outputs
    }

    /// Each has its port's type and shape, in the graph's order. An output that is `None` is not fetched.
    pub fn run(&self, inputs: &[Location], outputs: &mut [Option<Location>]) -> Result<()> {
        self.0.with_session(|session| session.run_direct(self.0.plan(), inputs, outputs))
    }
}

/// Whether all that the plan does on the host's side is to send inputs and to receive outputs.
fn is_direct(plan: &SegmentPlan) -> bool {
    let suits = |(step, placed): (&Step, &PlacedStep)| {
        let is_transfer = matches!(
            &plan.memory.slots[placed.slots.clone()],
            [Slot { place: Place::Input(_), .. }, _] | [_, Slot { place: Place::Output(_), .. }]
        );
        plan.device.or_host(step.device) == Device::Cuda && (placed.kernel.is_some() || is_transfer)
    };
    !plan.steps.is_empty() && plan.program.steps.iter().zip(&plan.steps).all(suits)
}
