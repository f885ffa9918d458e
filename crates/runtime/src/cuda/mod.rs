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

pub use self::code::load;
use self::driver::{Context, Device};
pub use self::rig::rig;
use crate::Result;
use crate::gpu::{PIECE_BYTES, Slab};

/// The name and the description of this machine's GPU.
pub fn describe() -> Result<(String, Gpu)> {
    Device::get().map(|device| (device.name.clone(), device.gpu.clone()))
}

/// A copy on the GPU: its address, and what keeps it there. `later` bytes will be needed besides.
pub fn upload(bytes: &[u8], later: usize) -> Result<(usize, Slab)> {
    let context = Context::get()?;
    let memory = context.allocate(bytes.len(), later)?;
    let address = memory.at(0, bytes.len());
    let mut stream = context.stream(bytes.len().clamp(1, PIECE_BYTES))?;
    stream.write(address, bytes)?;
    stream.finish()?;
    Ok((address as usize, Arc::new(memory)))
}
