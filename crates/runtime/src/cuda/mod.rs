//! Runs kernels on an NVIDIA GPU, with nothing but its driver.

mod cache;
mod code;
mod driver;
pub mod resident;
mod rig;
mod session;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use rtvm_kir::Gpu;

use self::code::{Cache, Stages};
use self::driver::{Context, Device};
use self::rig::Cuda;
use self::session::GpuSession;
use crate::Result;
use crate::bench::Rig;
use crate::gpu::rig::GpuRig;
use crate::gpu::{self, Api, PIECE_BYTES, Slab, StartSession};
use crate::plan::SegmentPlan;
use crate::team::Team;

/// The name and the description of this machine's GPU.
pub fn describe() -> Result<(String, Gpu)> {
    Device::get().map(|device| (device.name.clone(), device.gpu.clone()))
}

pub fn open() -> Result<Box<dyn Api>> {
    Ok(Box::new(Context::get()?))
}

impl Api for Context {
    fn upload(&self, bytes: &[u8], _: &[usize], later: usize) -> Result<(usize, Slab)> {
        let memory = self.allocate(bytes.len(), later)?;
        let address = memory.at(0, bytes.len());
        let mut stream = self.stream(bytes.len().clamp(1, PIECE_BYTES))?;
        stream.write(address, bytes)?;
        stream.finish()?;
        Ok((address as usize, Arc::new(memory)))
    }

    fn load(&self, plan: &SegmentPlan, team: &Team) -> Result<StartSession> {
        let context = *self;
        let kernels = gpu::load_kernels(plan, team, |stages| Stages::load(context, stages, Cache::Use))?;
        Ok(Box::new(move |plan, partitions, weights| {
            Ok(Box::new(GpuSession::new(context, Arc::clone(&kernels), plan, partitions, weights)?))
        }))
    }

    fn rig(&self, team: Arc<Team>, footprint: usize) -> Result<Box<dyn Rig>> {
        GpuRig::boxed(Cuda::new(*self)?, team, footprint)
    }
}
