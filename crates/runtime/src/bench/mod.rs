//! Checks and times one task under one schedule, for the tuner and for tests.

mod case;
mod cpu;
mod quantised;
mod suite;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rtvm_ir::Task;
use rtvm_kernels::{Lowered, Schedule, Space};
use rtvm_kir::Target;
use serde::{Deserialize, Serialize};

use self::case::Case;
pub(crate) use self::case::{Argument, Use};
pub use self::suite::{Finding, SuiteReport};
use crate::team::Team;
use crate::{Error, Hardware, Result, gpu, lock};

/// Fills what a kernel must write before it reads. It is NaN in every float type.
pub(crate) const POISON: u8 = 0xff;
/// Fills the bytes around a buffer. It is NaN in fp16 and huge in the other float types.
pub(crate) const CANARY: u8 = 0x7e;
/// Every byte of the memory that stands in for weights during timing. In each float type it makes an ordinary number.
pub(crate) const FILLER: u8 = 0x3c;
/// Weights this many times the size of the last cache are as cold as any.
const COLD: usize = 3;
const MOST_RUNS: usize = 1000;

/// How long to time a schedule.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Effort {
    pub time: Duration,
    pub min_runs: usize,
    /// A schedule whose first runs are slower than this gets no more.
    pub give_up_above: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    /// The median.
    pub seconds: f64,
    pub runs: usize,
}

/// Why a schedule has no time. One whose code touches a guard page ends the process instead.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Failure {
    /// It is not in the space, or no code can be made for it.
    #[error("invalid: {0}")]
    Invalid(String),
    #[error("wrong: {0}")]
    Wrong(String),
    /// The device is unusable until the process restarts.
    #[error("fault: {0}")]
    Fault(String),
}

impl Failure {
    pub(crate) fn overrun() -> Self {
        Self::Wrong("it writes outside its buffers".to_owned())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Driver { .. } | Error::DeviceLost(_) => Self::Fault(error.to_string()),
            _ => Self::Invalid(error.to_string()),
        }
    }
}

/// A device's way to run one candidate.
pub(crate) trait Rig: Send {
    /// Gets ready for these candidates, in place of any earlier ones.
    fn prefetch(&mut self, _candidates: &mut dyn Iterator<Item = Lowered>) {}

    /// Runs the candidate once, between guards and on poisoned memory, and gives its output's bytes.
    fn check(&mut self, lowered: &Lowered, arguments: &[Argument]) -> Result<Vec<u8>, Failure>;

    /// Times for single runs of the candidate that was checked last, about `runs` in all.
    fn time(&mut self, lowered: &Lowered, arguments: &[Argument], runs: usize) -> Result<Vec<Duration>, Failure>;
}

/// A device, set up for measuring.
pub struct Bench {
    hardware: Hardware,
    rig: Arc<Mutex<Box<dyn Rig>>>,
    team: Arc<Team>,
}

impl Bench {
    /// `weight_bytes` is the size of the model's weights, which decides how cold a task finds its own.
    pub fn new(hardware: &Hardware, weight_bytes: usize) -> Result<Self> {
        hardware.require_present()?;
        if !hardware.compiled {
            return Err(Error::Invalid("this CPU has no back end, so there are no kernels to measure".to_owned()));
        }
        let team = Arc::new(Team::new(hardware.host_threads));
        let rig = match &hardware.target {
            Target::Cpu(cpu) => Box::new(cpu::CpuRig::new(cpu, Arc::clone(&team), weight_bytes.min(COLD * cpu.l3))?),
            Target::Gpu(target) => {
                let footprint = if hardware.simulated { 0 } else { weight_bytes.min(COLD * target.l2) };
                gpu::open(hardware)?.rig(Arc::clone(&team), footprint)?
            }
        };
        Ok(Self { hardware: hardware.clone(), rig: Arc::new(Mutex::new(rig)), team })
    }

    /// Draws the task's inputs and computes its reference output.
    pub fn task(&self, task: &Task, seed: u64) -> Result<TaskBench> {
        let space = Space::of(task, &self.hardware.target).map_err(|invalid| Error::Invalid(invalid.0))?;
        let case = self.team.install(|| Case::new(task, seed))?;
        Ok(TaskBench { space, case, rig: Arc::clone(&self.rig), simulated: self.hardware.simulated })
    }
}

pub struct TaskBench {
    space: Space,
    case: Case,
    rig: Arc<Mutex<Box<dyn Rig>>>,
    simulated: bool,
}

impl TaskBench {
    /// Names the schedules that come next, so that a GPU can assemble them in parallel.
    pub fn prefetch(&mut self, schedules: &[Schedule]) {
        lock(&self.rig).prefetch(&mut schedules.iter().filter_map(|schedule| self.space.build(schedule).ok()));
    }

    /// Compares the schedule's output with the reference.
    pub fn check(&mut self, schedule: &Schedule) -> Result<(), Failure> {
        self.trial(&self.build(schedule)?, |_| Ok(()))
    }

    /// Checks the schedule and then times it as it would run in the model.
    pub fn measure(&mut self, schedule: &Schedule, effort: &Effort) -> Result<Timing, Failure> {
        let simulated = self.simulated;
        self.trial(&self.build(schedule)?, |time| {
            let mut samples = time(if simulated { 1 } else { 2 })?;
            let (first, best) = (samples.len(), samples.iter().copied().min().unwrap_or_default());
            let affordable = (effort.time.div_duration_f64(best) as usize).min(MOST_RUNS);
            let hopeless = simulated || effort.give_up_above.is_some_and(|limit| best > limit);
            let runs = if hopeless { first } else { affordable.max(effort.min_runs).max(first) };
            if runs > first {
                samples.extend(time(runs - first)?);
            }
            samples.sort_unstable();
            Ok(Timing { seconds: samples[(samples.len() - 1) / 2].as_secs_f64(), runs })
        })
    }

    fn build(&self, schedule: &Schedule) -> Result<Lowered, Failure> {
        self.space.build(schedule).map_err(|invalid| Failure::Invalid(invalid.0))
    }

    /// Checks `lowered`, and then lets `then` time it.
    fn trial<R>(
        &mut self,
        lowered: &Lowered,
        then: impl FnOnce(&mut Timer) -> Result<R, Failure>,
    ) -> Result<R, Failure> {
        let mut rig = lock(&self.rig);
        let arguments = self.case.arguments(lowered)?;
        self.case.judge(&rig.check(lowered, &arguments)?)?;
        then(&mut |runs| rig.time(lowered, &arguments, runs))
    }
}

type Timer<'a> = dyn FnMut(usize) -> Result<Vec<Duration>, Failure> + 'a;

#[cfg(test)]
mod tests;
