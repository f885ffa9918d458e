//! Kernels in which each result comes from one element of each operand: elementwise steps, gathers, and copies between
//! layouts, views and storage types.

use rtvm_ir::Task;
use rtvm_kir::{Builder, CHUNK_BYTES, Gpu, WARP};

use super::cost::{self, Grid, LINE_BYTES, SECTOR_BYTES, Stream};
use super::launch::Overlap;
use super::operand::{self, Loads, Operand, Spot, contiguous_axis, most_lanes};
use super::sweep::{Sweep, powers_of_two, vector_widths};
use crate::fused::{Expression, collapse};
use crate::knob::knobs;
use crate::lowered::Arguments;
use crate::template::{Invalid, Template};
use crate::view::Axis;
use crate::{Estimate, Knob, Lowered};

/// Where tensors are contiguous along different axes, vectors lie along the outer one, and a warp takes a short run of
/// them at several places along the inner one. So both sides move whole sectors, with no shared memory.
pub struct Map {
    gpu: Gpu,
    output: Expression,
    axis: usize,
    /// For each tensor that is as large as the result: its contiguous axis, and the size of an element.
    streams: Vec<(Option<usize>, usize)>,
    memory_cycles: f64,
}

knobs! {
    struct Setting {
        threads: usize,
        /// The lanes of a vector, and the elements of a run.
        vector: usize,
        run: usize,
        /// The vectors of one thread.
        repeat: usize,
        overlap: Overlap,
    }
}

impl Map {
    pub fn new(task: &Task, gpu: &Gpu) -> Map {
        let mut output = operand::epilogue(task);
        collapse(&mut [&mut output], |_, _| true);
        output.raise_rank(1);
        let size = |input: usize| task.inputs[input].storage.size();
        let is_whole =
            |axes: &[Axis]| axes.iter().zip(&output.shape).all(|(&axis, &n)| n == 1 || axis != Axis::Strided(0));
        let inputs = output.inputs.iter().filter(|(_, axes)| is_whole(axes));
        let mut streams: Vec<_> = inputs.map(|(input, axes)| (contiguous_axis(axes), size(*input))).collect();
        streams.push((operand::main_axis(&output), task.output.storage.size()));
        Map {
            gpu: gpu.clone(),
            axis: streams.iter().filter_map(|stream| stream.0).min().unwrap_or(output.shape.len() - 1),
            memory_cycles: cost::memory_cycles(task, gpu),
            output,
            streams,
        }
    }

    fn sweep(&self, setting: Setting) -> Sweep {
        Sweep::new(&self.output.shape, self.axis, setting.vector, setting.run)
    }

    fn blocks(&self, setting: Setting) -> usize {
        self.sweep(setting).vectors().div_ceil(setting.threads * setting.repeat)
    }
}

impl Template for Map {
    fn name(&self) -> &'static str {
        "gpu_elementwise"
    }

    fn version(&self) -> u32 {
        1
    }

    fn knobs(&self) -> Vec<Knob> {
        let extent = self.output.shape[self.axis];
        let transposes = self.streams.iter().any(|stream| stream.0 != Some(self.axis))
            || self.output.all_axes().any(|axes| matches!(axes[self.axis], Axis::Blocked { .. }));
        let short_runs = powers_of_two(1, extent.min(2 * WARP)).filter(|_| transposes);
        let narrowest = self.streams.iter().map(|stream| stream.1).min().unwrap_or(1);
        let choices = Choices {
            threads: powers_of_two(64, 512).collect(),
            vector: vector_widths(most_lanes(&self.output, self.axis), narrowest),
            run: short_runs.chain([extent]).collect(),
            repeat: vec![1, 2, 4],
            overlap: Overlap::choices(&self.gpu),
        };
        choices.knobs()
    }

    fn starts(&self) -> Vec<Vec<usize>> {
        vec![Setting { threads: 128, vector: 4, run: 16, repeat: 1, overlap: Overlap::Early }.numbers()]
    }

    fn estimate(&self, setting: &[usize]) -> Result<Estimate, Invalid> {
        let setting @ Setting { threads, vector: lanes, run, repeat, overlap } = Setting::of(setting);
        let (mut accesses, mut near_bytes, mut far_bytes) = (0, 0.0, 0.0);
        for &(axis, size) in &self.streams {
            let is_along = axis == Some(self.axis);
            let neighbours = if is_along { run.max(lanes) } else { WARP.div_ceil(run.div_ceil(lanes)) };
            let (together, bytes) = ((neighbours * size) as f64, (repeat * lanes * size) as f64);
            accesses += repeat * if is_along { (lanes * size).div_ceil(CHUNK_BYTES) } else { lanes };
            near_bytes += bytes * (LINE_BYTES / together).max(1.0);
            far_bytes += bytes * (SECTOR_BYTES / together).max(1.0);
        }
        let operands = self.output.inputs.len();
        let each = 6 * (self.output.shape.len() + operands) + lanes * self.output.cost;
        let stream = Stream {
            grid: Grid {
                blocks: self.blocks(setting),
                threads,
                registers: 24 + repeat * lanes * operands.min(3),
                shared_bytes: 0,
            },
            overlap,
            instructions: (10 + repeat * each + accesses) as f64,
            accesses: accesses as f64,
            waits: 1.5,
            near_bytes,
            far_bytes,
            memory_cycles: self.memory_cycles,
        };
        stream.estimate(&self.gpu)
    }

    fn build(&self, task: &Task, setting: &[usize]) -> Lowered {
        let setting @ Setting { threads, vector: lanes, repeat, overlap, .. } = Setting::of(setting);
        let (sweep, mut arguments) = (self.sweep(setting), Arguments::new(task));
        let mut builder = Builder::new("elementwise", self.blocks(setting), threads);
        let b = &mut builder;
        let output = Operand::bind(b, &mut arguments, &self.output);
        let first = b.item() * (threads * repeat) + b.thread();
        let spot = |turn| Spot::new(sweep.coordinates(b, &(&first + turn * threads)), self.axis, lanes);
        let spots: Vec<Spot> = (0..repeat).map(spot).collect();
        overlap.wait(b);
        let mut loads = Loads::default();
        let fetched: Vec<_> = spots.into_iter().map(|spot| output.fetch(b, spot, &mut loads)).collect();
        fetched.iter().for_each(|fetched| output.finish(b, fetched, None));
        arguments.finish([builder])
    }
}
