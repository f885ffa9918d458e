//! Where rtvm runs a model that is being timed: in this process, or on a runner.

use std::sync::Arc;

use anyhow::Result;
use rtvm_ir::Tensor;
use rtvm_runtime::{Device, Model, Plan};
use rtvm_tune::{Remote, RemoteRun};

use super::engine::{Engine, Local, Runs, Turn};
use super::peer::{ColdStart, Greeting};
use super::twin::{self, Recipe};
use crate::commands::run::profile::Profile;
use crate::inputs::Inputs;
use crate::runners::RunnerOption;
use crate::terminal;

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
        if let Some((worker, RemoteRun { plan, outputs, .. })) = self.in_new_worker(model)? {
            return Ok((Box::new(worker), twin::greeting(model, &plan), outputs));
        }
        let (engine, outputs) = Local::start(model, self.inputs.tensors(), streams)?;
        let greeting = twin::greeting(model, engine.plan());
        Ok((Box::new(engine), greeting, outputs))
    }

    /// None without a runner.
    pub fn cold_start(self, model: &Model) -> Result<Option<ColdStart>> {
        Ok(self.in_new_worker(model)?.map(|(_, run)| ColdStart {
            load_ms: run.load_seconds * 1e3,
            first_ms: run.first_seconds * 1e3,
            peak_bytes: run.peak_bytes,
            baseline_bytes: None,
        }))
    }

    pub fn profile(self, model: &Model, runs: Option<usize>) -> Result<(Profile, Arc<Plan>)> {
        Ok(match self.in_new_worker(model)? {
            Some((mut worker, run)) => (Profile::remote(model, &run.plan, &mut worker.0, runs)?, run.plan),
            None => {
                (Profile::measure(model, self.inputs, runs)?, model.prepare_on(self.inputs.tensors())?.plan().clone())
            }
        })
    }

    fn in_new_worker(self, model: &Model) -> Result<Option<(Worker, RemoteRun)>> {
        let Some(remote) = self.runner.connect(&self.recipe.model, &mut self.recipe.options.clone())? else {
            return Ok(None);
        };
        let mut worker = Worker(remote);
        let run = worker.0.load(model, self.inputs.tensors())?;
        Ok(Some((worker, run)))
    }
}

struct Worker(Remote);

impl Engine for Worker {
    fn turn(&mut self, Runs { untimed, timed }: Runs) -> Result<Turn> {
        let runs = self.0.time(untimed, timed)?;
        Ok(Turn::of(&runs, self.0.hardware().device() != Device::Cpu))
    }

    fn process_id(&self) -> Option<u32> {
        None
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.take_notices().into_iter().for_each(terminal::notice);
    }
}
