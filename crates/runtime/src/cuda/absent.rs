//! Takes the place of the CUDA runtime in a build without it. Planning for a GPU still works.

use rtvm_kir::Gpu;

use crate::gpu::Api;
use crate::{Error, Result};

fn absent<T>() -> Result<T> {
    Err(Error::NoCuda("this program was built without the `cuda` feature".to_owned()))
}

pub fn describe() -> Result<(String, Gpu)> {
    absent()
}

pub fn open() -> Result<Box<dyn Api>> {
    absent()
}
