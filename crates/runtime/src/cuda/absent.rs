//! Takes the place of the CUDA runtime in a build without it. Planning for a GPU still works.

use std::sync::Arc;

use rtvm_kir::Gpu;

use crate::bench::Rig;
use crate::executable::DeviceCode;
use crate::gpu::Slab;
use crate::plan::SegmentPlan;
use crate::team::Team;
use crate::{Error, Result};

fn absent<T>() -> Result<T> {
    Err(Error::NoCuda("this program was built without the `cuda` feature".to_owned()))
}

pub fn describe() -> Result<(String, Gpu)> {
    absent()
}

pub fn upload(_: &[u8], _: usize) -> Result<(usize, Slab)> {
    absent()
}

pub fn load(_: &SegmentPlan, _: &Team) -> Result<Box<dyn DeviceCode>> {
    absent()
}

pub fn rig(_: Arc<Team>, _: usize) -> Result<Box<dyn Rig>> {
    absent()
}
