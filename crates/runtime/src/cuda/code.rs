//! From kernel IR to functions on the GPU.

use rtvm_codegen::ptx;
use rtvm_kir::Kernel;

use super::cache::Entry;
use super::driver::{Context, Function, Geometry, Launch};
use crate::{Error, Result};

/// The stages of one task under one schedule, each with the number of its arguments.
pub struct Stages(Vec<(Function, usize)>);

#[derive(Clone, Copy, PartialEq)]
pub enum Cache {
    Use,
    /// For the tuner's candidates, which would fill the cache with what nobody runs again.
    Bypass,
}

impl Stages {
    pub fn load(context: Context, stages: &[Kernel], cache: Cache) -> Result<Self> {
        let load = |stage: &Kernel| Ok((function(context, stage, cache)?, stage.arguments()));
        stages.iter().filter(|stage| stage.items > 0).map(load).collect::<Result<_>>().map(Self)
    }

    pub fn launches(&self, arguments: &[u64]) -> Vec<Launch<'_>> {
        self.0.iter().map(|(function, count)| Launch { function, arguments: arguments[..*count].to_vec() }).collect()
    }
}

fn geometry(stage: &Kernel) -> Geometry {
    Geometry {
        blocks: stage.items,
        threads: stage.threads,
        shared_bytes: stage.local_bytes(),
        dependent_launch: stage.overlaps_previous(),
    }
}

fn function(context: Context, stage: &Kernel, cache: Cache) -> Result<Function> {
    let device = context.device;
    let text = ptx::module(&[stage], &device.gpu).map_err(|error| Error::Assembly(error.to_string()))?;
    let load = |binary: &[u8]| context.function(binary, &stage.name, geometry(stage));
    let entry = Entry::of(&text, &device.name, device.gpu.sm, device.driver_version).filter(|_| cache == Cache::Use);
    if let Some(Ok(function)) = entry.as_ref().and_then(Entry::read).map(|binary| load(&binary)) {
        return Ok(function);
    }
    let binary = context.assemble(&text)?;
    entry.inspect(|entry| entry.write(&binary));
    load(&binary)
}
