//! The whole model under one choice of schedules.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rtvm_ir::Tensor;
use rtvm_kernels::Schedule;
use rtvm_runtime::{DeviceTimes, Executable, Model, Schedules, Shapes};

use super::Answer;

pub(super) struct Variant {
    executable: Arc<Executable>,
    schedules: Vec<(String, Schedule)>,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    has_run: bool,
}

impl Variant {
    pub fn new(model: &Model, schedules: Vec<(String, Schedule)>) -> Answer<Variant> {
        let source: Arc<dyn Schedules> = Arc::new(BTreeMap::from_iter(schedules.iter().cloned()));
        let executable = model.with_schedules(vec![source]).prepare(&Shapes::new())?;
        let inputs = model.samples().map_or_else(|| model.seeded_inputs(&Shapes::new()), |given| Ok(given.to_vec()))?;
        Ok(Variant { inputs, outputs: executable.new_outputs(), schedules, executable, has_run: false })
    }

    pub fn run(&mut self) -> Answer<(f64, DeviceTimes)> {
        let start = Instant::now();
        let device = self.executable.run_into(&self.inputs, &mut self.outputs)?;
        self.has_run = true;
        Ok((start.elapsed().as_secs_f64(), device))
    }

    /// A worker that replaces a lost one has not run the model yet.
    pub fn outputs(&mut self) -> Answer<&[Tensor]> {
        if !self.has_run {
            self.run()?;
        }
        Ok(&self.outputs)
    }

    /// Of a whole run, and then of each step.
    pub fn step_seconds(&mut self) -> Answer<Vec<f64>> {
        let start = Instant::now();
        let steps = self.executable.profile(&self.inputs, &mut self.outputs)?;
        Ok([start.elapsed()].iter().chain(&steps).map(Duration::as_secs_f64).collect())
    }

    /// Of one use of each task that the tuner named.
    pub fn task_seconds(&mut self) -> Answer<Vec<f64>> {
        // The caches are then as a user's repeated runs leave them, not as the variant's rival did.
        self.run()?;
        let (steps, plan) = (self.step_seconds()?, self.executable.plan());
        let mut seconds = vec![0.0; plan.kernels.len()];
        for (step, taken) in plan.steps.iter().zip(&steps[1..]) {
            if let Some(kernel) = step.kernel {
                seconds[kernel] += taken / plan.kernels[kernel].uses as f64;
            }
        }
        let find = |(key, schedule): &(String, Schedule)| {
            let place = plan.kernels.iter().position(|kernel| kernel.key == *key && kernel.schedule == *schedule);
            Ok(seconds[place.ok_or("the model was not compiled with the schedules asked for")?])
        };
        self.schedules.iter().map(find).collect()
    }
}
