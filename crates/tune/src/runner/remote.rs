//! Runs and times a whole model on a runner.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use rtvm_ir::Tensor;
use rtvm_runtime::{DeviceTimes, Hardware, Model, Plan, Port};

use super::link::{Link, WRONG_KIND};
use super::process::Message;
use super::protocol::{Reply, Request};
use super::wire::ATTACHMENT_BYTES;
use super::{Launch, Runner};
use crate::clock::{Clock, Stop};
use crate::error::{Error, Result};

static NEVER: AtomicBool = AtomicBool::new(false);

/// A worker on another machine. If it is lost, another is started and is sent the model again.
pub struct Remote {
    runner: Runner<'static>,
    /// Those of the loaded model's plan.
    steps: Option<usize>,
}

/// A model's first run in a new worker. The times are by the worker's clock, and leave the transfers out.
pub struct RemoteRun {
    pub outputs: Vec<Tensor>,
    /// What the worker runs.
    pub plan: Arc<Plan>,
    /// From the module's file to code and packed weights.
    pub load_seconds: f64,
    pub first_seconds: f64,
    /// The most that the worker has had resident.
    pub peak_bytes: Option<usize>,
}

impl Remote {
    /// Runs `command` in a shell. The worker resolves `target` and `threads`, and is lost once silent for `timeout`.
    pub fn connect(command: &str, target: &str, threads: Option<usize>, timeout: Duration) -> Result<Self> {
        let clock = Clock::new(Instant::now(), Duration::MAX, &NEVER);
        let mut link = Link::new(Launch::Runner(command.to_owned()), target, threads, timeout, clock);
        link.start().map_err(|absence| link.error(absence.to_string()))?;
        Ok(Self { runner: Runner::new(link), steps: None })
    }

    /// What the model must be compiled for.
    pub fn hardware(&self) -> &Hardware {
        &self.runner.greeting().hardware
    }

    /// Sends the model to a worker that has had no other, and runs it once. The inputs are in the graph's order.
    pub fn load(&mut self, model: &Model, inputs: &[Tensor]) -> Result<RemoteRun> {
        self.runner.require_hardware_of(model)?;
        let sampled = model.with_samples(inputs.to_vec())?;
        // Planned for the inputs' shapes, the model would forget the schedules that it has for others.
        let plan = if model.has_cuts() { sampled.plan()? } else { model.plan_for(&sampled.options().shapes)? };
        let kernels = plan.kernels.iter().filter(|kernel| kernel.device == model.hardware().device());
        let schedules = kernels.map(|kernel| (kernel.key.clone(), kernel.schedule.clone())).collect();
        if self.steps.replace(plan.steps.len()).is_some() {
            self.runner.link.hang_up();
        }
        self.work(|runner| {
            let load_seconds = runner.load_model(&sampled, Some(inputs))? + runner.add_variant(schedules)?;
            let first_seconds = runner.run(0, 0, 1)?[0].0;
            let (outputs, peak_bytes) = fetch_outputs(&mut runner.link, model, &plan)?;
            Ok(RemoteRun { outputs, plan, load_seconds, first_seconds, peak_bytes })
        })
    }

    /// Runs the loaded model `untimed` times, and then gives the seconds of each of `timed` more runs.
    pub fn time(&mut self, untimed: usize, timed: usize) -> Result<Vec<(f64, DeviceTimes)>> {
        self.work(|runner| runner.run(0, untimed, timed))
    }

    /// The time of one more run, and of each of its plan's steps.
    pub fn profile(&mut self) -> Result<(Duration, Vec<Duration>)> {
        let count = 1 + self.steps.unwrap_or_default();
        let mut times = self.work(|runner| runner.times(Request::Steps(0), count))?;
        Ok((Duration::from_secs_f64(times.remove(0)), times.into_iter().map(Duration::from_secs_f64).collect()))
    }

    /// What the user should hear about lost workers since the last call.
    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.runner.link.notices)
    }

    fn work<T>(&mut self, work: impl FnOnce(&mut Runner) -> Result<T, Stop>) -> Result<T, Error> {
        work(&mut self.runner).map_err(|stop| match stop {
            Stop::Dropped(error) | Stop::Failed(error) => error,
            Stop::Refused(reason) => self.runner.link.error(format!("cannot run the model: {reason}")),
            Stop::Interrupted => unreachable!("its clock never stops"),
        })
    }
}

/// Those of the last run, and the worker's peak memory.
fn fetch_outputs(link: &mut Link, model: &Model, plan: &Plan) -> Result<(Vec<Tensor>, Option<usize>), Stop> {
    // Where data decides shapes, another machine's rounding can lead to other ones than the plan has.
    let is_foreseen = !model.has_cuts();
    let most_bytes =
        if is_foreseen { plan.outputs.iter().map(|port| port.bytes() as u64).sum() } else { ATTACHMENT_BYTES };
    let (Reply::Outputs { tensors, peak_bytes }, bytes) =
        link.expect(&Message::fetching(Request::Outputs(0), most_bytes))?
    else {
        return Err(link.distrust(WRONG_KIND));
    };
    let suits = |(port, output): (&Port, &Tensor)| {
        let shape = output.shape();
        port.dtype == output.dtype() && if is_foreseen { port.shape == shape } else { port.shape.len() == shape.len() }
    };
    match tensors.cut_from(&bytes) {
        Ok(outputs) if outputs.len() == plan.outputs.len() && plan.outputs.iter().zip(&outputs).all(suits) => {
            Ok((outputs, peak_bytes))
        }
        _ => Err(link.distrust("arrays that are not the model's outputs")),
    }
}
