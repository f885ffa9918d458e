//! A model with its code and its packed weights for one set of input shapes, ready to run.

mod compiled;
mod direct;
mod frame;
mod stretches;

use std::ops::AddAssign;
use std::sync::Arc;
use std::time::Duration;

use rtvm_ir::Tensor;

pub(crate) use self::compiled::{Compiled, ROUNDS_TOGETHER};
pub use self::direct::{Direct, Location};
pub(crate) use self::frame::{Arenas, Frame, Series};
use crate::engine::Engine;
use crate::flow::Record;
use crate::{Plan, Port, Result, shapes};

/// What a GPU spent on one run, by its own clock. All zero on a CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct DeviceTimes {
    /// The host's time for handing the work to the driver.
    pub enqueue: Duration,
    pub upload: Duration,
    pub compute: Duration,
    pub download: Duration,
}

impl AddAssign for DeviceTimes {
    fn add_assign(&mut self, more: Self) {
        self.enqueue += more.enqueue;
        self.upload += more.upload;
        self.compute += more.compute;
        self.download += more.download;
    }
}

/// Any number of threads may run it at once.
pub struct Executable {
    pub(crate) plan: Arc<Plan>,
    pub(crate) engine: Arc<Engine>,
    /// Those of the plan's segments, which therefore keep their weights.
    pub(crate) compiled: Vec<Arc<Compiled>>,
}

impl Executable {
    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// Tensors for [`Executable::run_into`] to fill.
    pub fn new_outputs(&self) -> Vec<Tensor> {
        self.plan.outputs.iter().map(Port::zeros).collect()
    }

    /// Inputs and outputs are in the graph's order.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut outputs = self.new_outputs();
        self.execute(inputs, &mut outputs, &mut Record::default())?;
        Ok(outputs)
    }

    /// Reads the inputs and writes the outputs where they are. A repeated run allocates no tensors, unless the plan has
    /// reference operators or an output shares its bytes with a clone. A model with cuts replaces the outputs instead.
    pub fn run_into(&self, inputs: &[Tensor], outputs: &mut [Tensor]) -> Result<DeviceTimes> {
        let mut record = Record { device: Some(DeviceTimes::default()), ..Record::default() };
        self.execute(inputs, outputs, &mut record)?;
        Ok(record.device.unwrap_or_default())
    }

    /// Runs once, and gives the time of each of the plan's steps, over all runs of its segment. Where a segment runs at
    /// other shapes than the plan's, its steps count for those in the same places.
    pub fn profile(&self, inputs: &[Tensor], outputs: &mut [Tensor]) -> Result<Vec<Duration>> {
        let mut record = Record { visits: Some(Default::default()), timed: true, ..Record::default() };
        self.execute(inputs, outputs, &mut record)?;
        let (visits, mut times) = (record.visits.unwrap_or_default(), vec![Duration::ZERO; self.plan.steps.len()]);
        for part in self.plan.parts.iter().filter(|part| !part.steps.is_empty()) {
            for (step, time) in (part.steps.start..).zip(visits.get(&part.unit).iter().flat_map(|visit| &visit.times)) {
                times[step.min(part.steps.end - 1)] += *time;
            }
        }
        Ok(times)
    }

    fn execute(&self, inputs: &[Tensor], outputs: &mut [Tensor], record: &mut Record) -> Result<()> {
        if self.engine.core.flow.whole().is_some() {
            return self.compiled[0].run_into(inputs, outputs, record);
        }
        shapes::check_count("outputs", self.plan.outputs.len(), outputs.len())?;
        outputs.swap_with_slice(&mut self.engine.run(inputs, record)?);
        Ok(())
    }
}
