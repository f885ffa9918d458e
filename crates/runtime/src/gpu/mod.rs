//! What running on a GPU takes, whichever driver is behind it.
//!
//! A driver implements [`Api`], [`Session`] for a model's runs, and [`rig::Driver`] for the tuner's candidates.

pub mod partition;
pub mod rig;

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::bench::Rig;
use crate::executable::Frame;
use crate::plan::SegmentPlan;
use crate::team::Team;
use crate::weights::Weight;
use crate::{DeviceTimes, Error, Hardware, Location, Result, cuda, wgpu};

/// Copies of any size go through host memory of this size.
pub const PIECE_BYTES: usize = 8 << 20;

/// Memory that weights lie in. It is freed when the last of them goes.
pub type Slab = Arc<dyn Any + Send + Sync>;

/// Holds a plan's loaded kernels, and starts a session from the plan, its partitions and its weights. A partition is a
/// range of steps: uploads, then kernels, then downloads.
pub type StartSession =
    Box<dyn Fn(&SegmentPlan, &[Range<usize>], &[Arc<Weight>]) -> Result<Box<dyn Session>> + Send + Sync>;

/// An open GPU.
pub trait Api {
    /// A copy of weights that have these sizes: its address, and what keeps it there. `later` bytes will be needed
    /// besides.
    fn upload(&self, bytes: &[u8], sizes: &[usize], later: usize) -> Result<(usize, Slab)>;

    fn load(&self, plan: &SegmentPlan, team: &Team) -> Result<StartSession>;

    /// Candidates take their weights from `footprint` bytes in turn.
    fn rig(&self, team: Arc<Team>, footprint: usize) -> Result<Box<dyn Rig>>;
}

pub fn open(hardware: &Hardware) -> Result<Box<dyn Api>> {
    match hardware.adapter {
        Some(adapter) => wgpu::open(adapter),
        None => cuda::open(),
    }
}

/// What one run at a time needs on a GPU. It is not used again after an error.
pub trait Session: Send {
    /// Runs the partition of this number, and adds to what `times` asks for.
    fn run(&mut self, partition: usize, frame: &Frame, times: &mut Times) -> Result<()>;

    /// Runs the only partition of a plan that is [`Direct`](crate::Direct).
    fn run_direct(&mut self, _: &SegmentPlan, _inputs: &[Location], _outputs: &mut [Option<Location>]) -> Result<()> {
        Err(Error::Invalid("on this GPU, inputs and outputs must be in the host's memory".into()))
    }
}

/// The times that a run is to take.
pub struct Times<'a> {
    pub device: Option<&'a mut DeviceTimes>,
    pub steps: Option<&'a mut [Duration]>,
}

/// Loads the stages of each of a plan's kernels, in parallel. Those on the CPU count as having none.
pub fn load_kernels<S: Send + Sync>(
    plan: &SegmentPlan,
    team: &Team,
    load: impl Fn(&[rtvm_kir::Kernel]) -> Result<S> + Send + Sync,
) -> Result<Arc<[S]>> {
    let kernels = team.map(plan.kernels.iter().enumerate().collect(), |(number, kernel)| {
        let stages = if kernel.device == plan.device { kernel.lowered().stages } else { Vec::new() };
        let step = || plan.steps.iter().position(|step| step.kernel == Some(number)).expect("a kernel has a step");
        load(&stages).map_err(|error| plan.blame(step(), error))
    });
    kernels.into_iter().collect()
}
