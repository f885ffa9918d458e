//! Takes the place of the wgpu runtime in a build without it. Planning for an adapter still works.

use crate::gpu::Api;
use crate::hardware::Description;
use crate::{Error, Result};

pub fn describe() -> Result<Vec<Description>> {
    Ok(Vec::new())
}

pub fn open(_: usize) -> Result<Box<dyn Api>> {
    Err(Error::NoAdapter)
}
