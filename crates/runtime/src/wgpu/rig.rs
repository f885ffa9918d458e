//! What the rig for candidates needs of wgpu.

use std::time::Duration;

use rtvm_kir::Kernel;
use wgpu::MapMode;

use super::code::Stages;
use super::memory::{Address, Memory};
use super::stream::{Command, Stream};
use crate::Result;
use crate::gpu::PIECE_BYTES;
use crate::gpu::rig::Driver;

impl Driver for Stream {
    type Memory = Memory;
    type Address = Address;
    type Stages = Stages;
    type Batch = Vec<Command>;

    fn loader(&self) -> impl Fn(&[Kernel]) -> Result<Stages> + Send + Sync + use<> {
        let context = self.context;
        move |kernels| Stages::load(context, kernels)
    }

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        Memory::new(self.context, bytes)
    }

    fn at(memory: &Memory, offset: usize, _: usize) -> Address {
        memory.at(offset)
    }

    fn fill(&mut self, to: Address, bytes: usize, value: u8) -> Result<()> {
        let piece = vec![value; bytes.min(PIECE_BYTES)];
        (0..bytes).step_by(PIECE_BYTES).try_for_each(|done| {
            self.context.write(&to.memory.at(to.offset + done), &piece[..piece.len().min(bytes - done)])
        })
    }

    fn write(&mut self, to: Address, bytes: &[u8]) -> Result<()> {
        self.context.write(&to, bytes)
    }

    fn read(&mut self, from: Address, bytes: &mut [u8]) -> Result<()> {
        let skew = from.offset % 4;
        let staging = Memory::staging(self.context, skew + bytes.len(), MapMode::Read)?;
        let copy = Command::Copy { from, to: staging.at(skew), bytes: bytes.len() };
        Stream::run(self, &[copy], &[(&staging, MapMode::Read)])?;
        staging.read_mapped(self.context, |staged| bytes.copy_from_slice(&staged[skew..][..bytes.len()]))
    }

    fn run(&mut self, stages: &Stages, arguments: Vec<Address>) -> Result<()> {
        Stream::run(self, &stages.commands(&arguments)?, &[])
    }

    fn record(&mut self, stages: &Stages, runs: &[Vec<Address>]) -> Result<Vec<Command>> {
        Ok(runs.iter().map(|arguments| stages.commands(arguments)).collect::<Result<Vec<_>>>()?.concat())
    }

    fn time(&mut self, batch: &mut Vec<Command>) -> Result<Duration> {
        // What is queued is not to be timed with it.
        Stream::run(self, &[], &[])?;
        Ok(Stream::time(self, batch, &[])?.compute)
    }

    fn is_slow(&self) -> bool {
        self.context.gpu.is_software()
    }
}
