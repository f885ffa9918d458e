//! Where rtvm runs a model that is being timed: in this process, or on a runner.

use anyhow::Result;
use rtvm_ir::Tensor;
use rtvm_runtime::{Device, Model};

use super::engine::{Engine, Local, Runs, Turn};
use super::peer::{ColdStart, Greeting};
use super::twin::{self, Recipe};
use crate::inputs::Inputs;
use crate::profile::Profile;
use crate::runners::{RunnerOption, Worker};

/// An engine that has run once, and the outputs of that run.
pub type Started<'a> = (Box<dyn Engine + 'a>, Greeting, Vec<Tensor>);

#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub runner: &'a RunnerOption,
    pub recipe: &'a Recipe,
    pub inputs: &'a Inputs,
}

impl<'a> Site<'a> {
    pub fn start(self, model: &Model, streams: usize) -> Result<Started<'a>> {
        if let Some(worker) = self.in_new_worker(model)? {
            let (greeting, outputs) = (twin::greeting(model, &worker.first_run.plan), worker.first_run.outputs.clone());
            return Ok((Box::new(worker), greeting, outputs));
        }
        let (engine, outputs) = Local::start(model, self.inputs.tensors(), streams)?;
        let greeting = twin::greeting(model, engine.plan());
        Ok((Box::new(engine), greeting, outputs))
    }

    /// None without a runner.
    pub fn cold_start(self, model: &Model) -> Result<Option<ColdStart>> {
        Ok(self.in_new_worker(model)?.map(|worker| ColdStart {
            load_ms: worker.first_run.load_seconds * 1e3,
            first_ms: worker.first_run.first_seconds * 1e3,
            peak_bytes: worker.first_run.peak_bytes,
            baseline_bytes: None,
        }))
    }

    pub fn profile(self, model: &Model, runs: Option<usize>) -> Result<Profile> {
        match self.in_new_worker(model)? {
            Some(mut worker) => Profile::on_runner(model, &mut worker, runs),
            None => Profile::measure(model, self.inputs, runs),
        }
    }

    fn in_new_worker(self, model: &Model) -> Result<Option<Worker>> {
        let remote = self.runner.connect(&self.recipe.model, &mut self.recipe.options.clone())?;
        remote.map(|remote| Worker::load(remote, model, self.inputs.tensors())).transpose()
    }
}

impl Engine for Worker {
    fn turn(&mut self, Runs { untimed, timed }: Runs) -> Result<Turn> {
        let runs = self.remote.time(untimed, timed)?;
        Ok(Turn::of(&runs, self.remote.hardware().device() != Device::Cpu))
    }

    fn process_id(&self) -> Option<u32> {
        None
    }
}
