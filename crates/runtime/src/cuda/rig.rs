//! What the rig for candidates needs of CUDA.

use std::time::Duration;

use rtvm_kir::Kernel;

use super::code::{Cache, Stages};
use super::driver::{Context, Event, Graph, Memory, Stream};
use crate::Result;
use crate::gpu::PIECE_BYTES;
use crate::gpu::rig::Driver;

pub struct Cuda {
    stream: Stream,
    context: Context,
    events: [Event; 2],
}

impl Cuda {
    pub fn new(context: Context) -> Result<Self> {
        Ok(Self { stream: context.stream(PIECE_BYTES)?, context, events: [context.event()?, context.event()?] })
    }
}

impl Driver for Cuda {
    type Memory = Memory;
    type Address = u64;
    type Stages = Stages;
    type Batch = Graph;

    fn loader(&self) -> impl Fn(&[Kernel]) -> Result<Stages> + Send + Sync + use<> {
        let context = self.context;
        move |kernels| Stages::load(context, kernels, Cache::Bypass)
    }

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        self.context.allocate(bytes, 0)
    }

    fn at(memory: &Memory, offset: usize, bytes: usize) -> u64 {
        memory.at(offset, bytes)
    }

    fn fill(&mut self, to: u64, bytes: usize, value: u8) -> Result<()> {
        if bytes == 0 { Ok(()) } else { self.stream.fill(to, bytes, value) }
    }

    fn write(&mut self, to: u64, bytes: &[u8]) -> Result<()> {
        self.stream.write(to, bytes)
    }

    fn read(&mut self, from: u64, bytes: &mut [u8]) -> Result<()> {
        self.stream.read(from, bytes)
    }

    fn run(&mut self, stages: &Stages, arguments: Vec<u64>) -> Result<()> {
        self.stream.launch(&stages.launches(&arguments))?;
        self.stream.finish()
    }

    fn record(&mut self, stages: &Stages, runs: &[Vec<u64>]) -> Result<Graph> {
        self.stream.capture(&runs.iter().flat_map(|arguments| stages.launches(arguments)).collect::<Vec<_>>())
    }

    fn time(&mut self, graph: &mut Graph) -> Result<Duration> {
        self.stream.time(self.events.each_ref(), |stream| stream.replay(graph))
    }
}
