//! Runs candidates on a GPU.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use rtvm_kernels::Lowered;
use rtvm_kir::Kernel;

use crate::Result;
use crate::bench::{Argument, CANARY, FILLER, Failure, POISON, Rig, Use};
use crate::plan::DEVICE_ALIGNMENT;
use crate::team::Team;

/// Canaries on each side of a buffer.
const MARGIN: usize = 4096;
/// One batch holds this many runs, so that the cost of starting it counts for little.
const RUNS_IN_A_BATCH: RangeInclusive<usize> = 8..=32;

/// What a rig needs of a GPU. Fills and writes are of whole, aligned words.
pub trait Driver: Send + 'static {
    type Memory: Send;
    type Address;
    /// The stages of a candidate, loaded.
    type Stages: Send + Sync;
    /// Runs of a candidate, ready to be repeated.
    type Batch;

    /// Threads may call it at once.
    fn loader(&self) -> impl Fn(&[Kernel]) -> Result<Self::Stages> + Send + Sync + use<Self>;
    fn allocate(&self, bytes: usize) -> Result<Self::Memory>;
    fn at(memory: &Self::Memory, offset: usize, bytes: usize) -> Self::Address;
    fn fill(&mut self, to: Self::Address, bytes: usize, value: u8) -> Result<()>;
    fn write(&mut self, to: Self::Address, bytes: &[u8]) -> Result<()>;
    fn read(&mut self, from: Self::Address, bytes: &mut [u8]) -> Result<()>;
    /// Runs the stages once, and waits.
    fn run(&mut self, stages: &Self::Stages, arguments: Vec<Self::Address>) -> Result<()>;
    /// With the arguments of each run.
    fn record(&mut self, stages: &Self::Stages, runs: &[Vec<Self::Address>]) -> Result<Self::Batch>;
    fn time(&mut self, batch: &mut Self::Batch) -> Result<Duration>;

    /// Whether a run takes so long that batches would only waste time.
    fn is_slow(&self) -> bool {
        false
    }
}

pub struct GpuRig<D: Driver> {
    // It goes first, since dropping it waits for the work that uses the rest.
    driver: D,
    team: Arc<Team>,
    prefetched: Vec<(Vec<Kernel>, Result<D::Stages>)>,
    /// The candidate that was checked last, and its arguments.
    checked: Option<(D::Stages, Vec<D::Memory>)>,
    /// Each run of a timed batch takes the next stretch of this as its weights.
    weights: D::Memory,
    weight_bytes: usize,
}

impl<D: Driver> GpuRig<D> {
    pub fn boxed(driver: D, team: Arc<Team>, footprint: usize) -> Result<Box<dyn Rig>> {
        let weight_bytes = footprint.next_multiple_of(DEVICE_ALIGNMENT);
        let weights = driver.allocate(weight_bytes)?;
        Ok(Box::new(Self { driver, team, prefetched: Vec::new(), checked: None, weights, weight_bytes }))
    }

    fn upload(&mut self, argument: &Argument) -> Result<D::Memory> {
        let (driver, rest) = (&mut self.driver, argument.bytes % 4);
        let (whole, mut after) = (argument.bytes - rest, [CANARY; MARGIN + 4]);
        let memory = driver.allocate(MARGIN + whole + after.len())?;
        driver.fill(D::at(&memory, 0, MARGIN), MARGIN, CANARY)?;
        if let Some(contents) = argument.contents() {
            driver.write(D::at(&memory, MARGIN, whole), &contents[..whole])?;
            after[..rest].copy_from_slice(&contents[whole..]);
        } else {
            driver.fill(D::at(&memory, MARGIN, whole), whole, POISON)?;
            after[..rest].fill(POISON);
        }
        driver.write(D::at(&memory, MARGIN + whole, after.len()), &after)?;
        Ok(memory)
    }

    fn addresses(memory: &[D::Memory]) -> Vec<D::Address> {
        memory.iter().map(|memory| D::at(memory, MARGIN, 0)).collect()
    }
}

impl<D: Driver> Rig for GpuRig<D> {
    fn prefetch(&mut self, candidates: &mut dyn Iterator<Item = Lowered>) {
        let load = self.driver.loader();
        self.prefetched = self.team.map(candidates.collect(), |Lowered { stages, .. }| {
            let loaded = load(&stages);
            (stages, loaded)
        });
    }

    fn check(&mut self, lowered: &Lowered, arguments: &[Argument]) -> Result<Vec<u8>, Failure> {
        self.checked = None;
        let stages = match self.prefetched.iter().position(|(stages, _)| *stages == lowered.stages) {
            Some(position) => self.prefetched.swap_remove(position).1?,
            None => self.driver.loader()(&lowered.stages)?,
        };
        let memory = arguments.iter().map(|argument| self.upload(argument)).collect::<Result<Vec<_>>>()?;
        self.driver.run(&stages, Self::addresses(&memory))?;

        let mut output = Vec::new();
        for (argument, memory) in arguments.iter().zip(&memory).filter(|(argument, _)| argument.contents().is_none()) {
            let mut margin = [0; MARGIN];
            for offset in [0, MARGIN + argument.bytes] {
                self.driver.read(D::at(memory, offset, MARGIN), &mut margin)?;
                if margin != [CANARY; MARGIN] {
                    return Err(Failure::overrun());
                }
            }
            if argument.usage == Use::Output {
                output.resize(argument.bytes, 0);
                self.driver.read(D::at(memory, MARGIN, argument.bytes), &mut output)?;
            }
        }
        self.checked = Some((stages, memory));
        Ok(output)
    }

    fn time(&mut self, _: &Lowered, arguments: &[Argument], runs: usize) -> Result<Vec<Duration>, Failure> {
        let (stages, memory) = self.checked.as_ref().expect("a candidate is checked before it is timed");
        let room = |argument: &Argument| argument.bytes.next_multiple_of(DEVICE_ALIGNMENT);
        let needed = arguments.iter().filter(|argument| argument.usage == Use::Weight).map(room).sum();
        if self.weight_bytes < needed {
            (self.weights, self.weight_bytes) = (self.driver.allocate(needed)?, needed);
        }

        // A batch's first replay also sets it up. A single run, as on the stand-in, is spared that.
        let (together, warm_ups) = match runs == 1 || self.driver.is_slow() {
            true => (1, 0),
            false => (runs.clamp(*RUNS_IN_A_BATCH.start(), *RUNS_IN_A_BATCH.end()), 1),
        };
        let mut next = 0;
        let of_run = |_| {
            if next + needed > self.weight_bytes {
                next = 0;
            }
            let mut addresses = Self::addresses(memory);
            for (address, weight) in
                addresses.iter_mut().zip(arguments).filter(|(_, argument)| argument.usage == Use::Weight)
            {
                *address = D::at(&self.weights, next, weight.bytes);
                next += room(weight);
            }
            addresses
        };
        let mut batch = self.driver.record(stages, &(0..together).map(of_run).collect::<Vec<_>>())?;
        let replay = |_| {
            // Filling the weights anew leaves in the cache as much of them as a model of their size would find there.
            if self.weight_bytes > 0 {
                self.driver.fill(D::at(&self.weights, 0, self.weight_bytes), self.weight_bytes, FILLER)?;
            }
            Ok(self.driver.time(&mut batch)? / together as u32)
        };
        let samples = (0..warm_ups + runs.div_ceil(together)).map(replay).collect::<Result<Vec<_>>>()?;
        Ok(samples[warm_ups..].iter().flat_map(|&sample| std::iter::repeat_n(sample, together)).take(runs).collect())
    }
}
