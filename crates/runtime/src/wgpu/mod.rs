//! Runs kernels on any GPU that wgpu drives, through Vulkan, Metal or DX12. Nothing here runs until it is wanted.

mod adapters;
mod code;
mod context;
mod memory;
mod rig;
mod session;
mod stream;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use self::adapters::describe;
use self::code::Stages;
use self::context::Context;
use self::memory::Arena;
use self::session::GpuSession;
use self::stream::Stream;
use crate::Result;
use crate::bench::Rig;
use crate::gpu::rig::GpuRig;
use crate::gpu::{self, Api, Slab, StartSession};
use crate::plan::SegmentPlan;
use crate::team::Team;

pub fn open(adapter: usize) -> Result<Box<dyn Api>> {
    Ok(Box::new(Context::get(adapter)?))
}

impl Api for &'static Context {
    /// Each weight gets a memory of its own, so only one that is too large for a binding is cut. Addresses count from
    /// the start of the slab.
    fn upload(&self, bytes: &[u8], sizes: &[usize], later: usize) -> Result<(usize, Slab)> {
        let (arena, mut offset) = (Arena::new(self, sizes, later)?, 0);
        for &size in sizes.iter().filter(|&&size| size > 0) {
            self.write(&arena.at(offset), &bytes[offset..][..size])?;
            offset += size;
        }
        Ok((0, Arc::new(arena)))
    }

    fn load(&self, plan: &SegmentPlan, team: &Team) -> Result<StartSession> {
        let context = *self;
        let kernels = gpu::load_kernels(plan, team, |stages| Stages::load(context, stages))?;
        Ok(Box::new(move |plan, partitions, weights| {
            Ok(Box::new(GpuSession::new(context, &kernels, plan, partitions, weights)?))
        }))
    }

    fn rig(&self, team: Arc<Team>, footprint: usize) -> Result<Box<dyn Rig>> {
        GpuRig::boxed(Stream::new(self)?, team, footprint)
    }
}
