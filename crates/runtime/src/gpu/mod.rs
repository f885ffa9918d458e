//! What running on a GPU takes, whichever driver is behind it.

pub mod partition;
pub mod rig;

use std::any::Any;
use std::sync::Arc;

use crate::bench::Rig;
use crate::executable::DeviceCode;
use crate::plan::SegmentPlan;
use crate::team::Team;
use crate::{Hardware, Result, cuda, wgpu};

/// Copies of any size go through host memory of this size.
pub const PIECE_BYTES: usize = 8 << 20;

/// Memory that weights lie in. It is freed when the last of them goes.
pub type Slab = Arc<dyn Any + Send + Sync>;

pub fn load(hardware: &Hardware, plan: &SegmentPlan, team: &Team) -> Result<Box<dyn DeviceCode>> {
    match hardware.adapter {
        Some(adapter) => wgpu::load(adapter, plan, team),
        None => cuda::load(plan, team),
    }
}

/// A copy on the GPU of weights that have these sizes: its address, and what keeps it there. `later` bytes will be
/// needed besides.
pub fn upload(hardware: &Hardware, bytes: &[u8], sizes: &[usize], later: usize) -> Result<(usize, Slab)> {
    match hardware.adapter {
        Some(adapter) => Ok((0, wgpu::upload(adapter, bytes, sizes, later)?)),
        None => cuda::upload(bytes, later),
    }
}

/// Candidates take their weights from `footprint` bytes in turn.
pub fn rig(hardware: &Hardware, team: Arc<Team>, footprint: usize) -> Result<Box<dyn Rig>> {
    match hardware.adapter {
        Some(adapter) => wgpu::rig(adapter, team, footprint),
        None => cuda::rig(team, footprint),
    }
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
