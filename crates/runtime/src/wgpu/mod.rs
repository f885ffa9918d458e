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
pub use self::code::load;
use self::context::Context;
use self::memory::Arena;
pub use self::rig::rig;
use crate::Result;
use crate::gpu::Slab;

/// Each weight gets a memory of its own, so only one that is too large for a binding is cut.
pub fn upload(adapter: usize, bytes: &[u8], sizes: &[usize], later: usize) -> Result<Slab> {
    let (context, mut offset) = (Context::get(adapter)?, 0);
    let arena = Arena::new(context, sizes, later)?;
    for &size in sizes.iter().filter(|&&size| size > 0) {
        context.write(&arena.at(offset), &bytes[offset..][..size])?;
        offset += size;
    }
    Ok(Arc::new(arena))
}
