//! Takes the place of the wgpu runtime in a build without it. Planning for an adapter still works.

use std::sync::Arc;

use crate::bench::Rig;
use crate::executable::DeviceCode;
use crate::gpu::Slab;
use crate::hardware::Description;
use crate::plan::SegmentPlan;
use crate::team::Team;
use crate::{Error, Result};

pub fn describe() -> Result<Vec<Description>> {
    Ok(Vec::new())
}

pub fn upload(_: usize, _: &[u8], _: &[usize], _: usize) -> Result<Slab> {
    Err(Error::NoAdapter)
}

pub fn load(_: usize, _: &SegmentPlan, _: &Team) -> Result<Box<dyn DeviceCode>> {
    Err(Error::NoAdapter)
}

pub fn rig(_: usize, _: Arc<Team>, _: usize) -> Result<Box<dyn Rig>> {
    Err(Error::NoAdapter)
}
