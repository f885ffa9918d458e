//! Convolution and matrix product, on tensor cores and on fp32 cores.
//!
//! A block computes a tile of the output. Where tiles are too few to fill the GPU, the depth is split between a block's
//! warps, or between blocks; either way [`results`] adds the parts in a fixed order, so every run gives the same bits.

mod cost;
mod kernel;
mod problem;
mod results;
mod tiling;
mod winograd;

use itertools::iproduct;
use rtvm_ir::{Node, Precision, Task};
use rtvm_kir::Gpu;

use super::launch::Overlap;
use super::operand::{lanes_dividing, most_lanes};
use super::packed::Packed;
use super::sweep::{powers_of_two, vector_knob};
use super::tile::{Engine, Feed};
use crate::lowered::scalar;
use crate::space::{Invalid, Template};
use crate::{Estimate, Knob, Lowered};
use problem::Problem;
use tiling::Tiling;
pub use winograd::offered;

pub struct Contraction {
    gpu: Gpu,
    problem: Problem,
    engine: Engine,
    /// The depth's axis that chunks lie along, padded to whole chunks: the channels, or the last taps if channels are
    /// few.
    chunk_axis: usize,
    packed: Option<Packed>,
    /// For the input, then for the weights.
    feeds: [Feed; 2],
    output_bytes: usize,
    /// Whether the activations are too large to stay in the second cache.
    is_uncached: bool,
    memory_cycles: f64,
}

impl Contraction {
    pub fn new(task: &Task, anchor: &Node, gpu: &Gpu) -> Contraction {
        let problem = Problem::new(task, anchor);
        let engine = match anchor.is_integer_contraction() {
            true => Engine::of_integers(gpu, [0, 1].map(|at| task.graph.ty(anchor.inputs[at]).dtype)),
            false => Engine::new(gpu, task.precision),
        };
        let (chunk, depth) = (engine.chunk(), &problem.depth);
        let padding = |axis: usize| depth[axis].next_multiple_of(chunk) as f64 / depth[axis] as f64;
        let last = depth.len() - 1;
        let chunk_axis = if depth[0] < chunk && padding(last) <= padding(0) { last } else { 0 };

        let channels = problem.weight_channel_axis();
        let outer = (0..problem.weights.shape.len()).filter(|&axis| axis != channels + chunk_axis);
        let order: Vec<usize> = outer.chain([channels + chunk_axis]).collect();
        let precision =
            if task.precision == Precision::Tf32 && !engine.is_tensor { Precision::Fp32 } else { task.precision };
        let packed = Packed::of(task, &problem.weights, &order, chunk, precision);

        let along = |axis| ((chunk_axis == 0).then_some(axis), depth[chunk_axis]);
        let mut input = Feed::new(task, gpu, engine.scalars[0], &problem.input, along(problem.channel_axis()));
        input.is_copied &= problem.padding().is_none();
        let weights = match packed.as_ref().map(|packed| scalar(packed.packing.storage())) {
            Some(stored) => {
                let is_copied = gpu.copies_asynchronously() && stored == engine.scalars[1];
                Feed { lanes: chunk, vectors: 1, is_contiguous: true, is_copied, element_bytes: stored.bytes() }
            }
            None => Feed::new(task, gpu, engine.scalars[1], &problem.weights, along(channels)),
        };
        Contraction {
            gpu: gpu.clone(),
            feeds: [input, weights],
            is_uncached: super::cost::uncached_bytes(task, gpu) > 0,
            output_bytes: task.output.storage.size(),
            memory_cycles: super::cost::memory_cycles(task, gpu),
            problem,
            engine,
            chunk_axis,
            packed,
        }
    }

    /// The chunks of a whole row.
    fn chunks(&self) -> usize {
        let along = self.problem.depth[self.chunk_axis];
        self.problem.depth.iter().product::<usize>() / along * along.div_ceil(self.engine.chunk())
    }

    fn taps(&self) -> usize {
        self.problem.depth[1..].iter().product()
    }
}

impl Template for Contraction {
    fn name(&self) -> &'static str {
        match (self.problem.window.is_some(), self.engine.is_tensor) {
            (true, true) => "gpu_conv_tensor",
            (true, false) => "gpu_conv",
            (false, true) => "gpu_matmul_tensor",
            (false, false) => "gpu_matmul",
        }
    }

    fn version(&self) -> u32 {
        1
    }

    fn knobs(&self) -> Vec<Knob> {
        let (problem, [row_grain, column_grain, step]) = (&self.problem, self.engine.grain());
        // The multiples of a grain that are not wholly past an extent.
        let sizes = |grain: usize, multiples: &'static [usize], extent: usize| {
            multiples.iter().map(move |multiple| multiple * grain).filter(move |&size| size < 2 * extent.max(grain))
        };
        let counts = |counts: &'static [usize], grain: usize, extent: usize| sizes(1, counts, extent.div_ceil(grain));
        let (row_multiples, column_multiples): (&[usize], &[usize]) = if self.engine.is_tensor {
            (&[1, 2, 3, 4], &[1, 2, 3, 4])
        } else {
            (&[1, 2, 4, 6, 7, 8], &[1, 2, 3, 4, 6, 8])
        };
        let lanes = lanes_dividing([problem.columns, most_lanes(&problem.output, problem.channel_axis())]);
        vec![
            Knob::new("warp_rows", sizes(row_grain, row_multiples, problem.row_count())),
            Knob::new("warp_columns", sizes(column_grain, column_multiples, problem.columns)),
            Knob::new("row_warps", counts(&[1, 2, 4, 8], row_grain, problem.row_count())),
            Knob::new("column_warps", counts(&[1, 2, 4], column_grain, problem.columns)),
            Knob::new("depth_warps", counts(&[1, 2, 3, 4, 6, 8, 12, 16], step, self.chunks())),
            Knob::new("steps", powers_of_two(1, self.chunks().div_ceil(step).next_power_of_two().min(8))),
            Knob::new("stages", 2..=if self.feeds.iter().any(|feed| feed.is_copied) { 6 } else { 2 }),
            Knob::new("split", counts(&[1, 2, 3, 4, 6, 8, 9, 12, 16, 18, 24, 32], 16, self.chunks())),
            vector_knob(lanes, self.output_bytes),
            Knob::new("cache_input", 0..=usize::from(self.feeds[0].is_copied && self.taps() > 1)),
            Overlap::knob(&self.gpu),
        ]
    }

    /// The knobs depend on each other too much for one start, so these are the best of a coarse grid.
    fn starts(&self) -> Vec<Vec<usize>> {
        const STARTS: usize = 12;
        let (knobs, [row_grain, column_grain, step]) = (self.knobs(), self.engine.grain());
        let coarse = |knob: usize| knobs[knob].values.iter().map(|&value| value as usize);
        let warps = iproduct!([1, 2, 4], [1, 2], [1, 2, 4, 8]).filter(|(a, b, c)| (4..=8).contains(&(a * b * c)));
        let splits = coarse(7).filter(|split| split.is_power_of_two());
        let slice_chunks = if self.gpu.adapter.is_some() { 4 } else { 8 };
        let start = |(rows, columns, (row_warps, column_warps, depth_warps), split): (_, _, (_, _, usize), _)| {
            let steps = if self.gpu.is_software() { 1 } else { (slice_chunks / step / depth_warps).max(2) };
            let widest = if self.gpu.adapter.is_some() && depth_warps == 1 {
                lanes_dividing([columns / column_grain, 4])
            } else {
                8
            };
            let wanted = [
                rows,
                columns,
                row_warps,
                column_warps,
                depth_warps,
                steps,
                3,
                split,
                widest.min(if split > 1 { 4 } else { 8 }),
                1,
                1,
            ];
            let setting: Vec<usize> = knobs.iter().zip(wanted).map(|(knob, value)| knob.nearest(value)).collect();
            Some((self.estimate(&setting).ok()?.seconds, setting))
        };
        let mut starts: Vec<_> = iproduct!(coarse(0), coarse(1), warps, splits).filter_map(start).collect();
        starts.sort_by(|a, b| a.0.total_cmp(&b.0));
        starts.dedup();
        let smallest = vec![row_grain, column_grain, 1, 1, 1, 2, 2, 1, 1, 0, 0];
        starts.into_iter().take(STARTS).map(|(_, setting)| setting).chain([smallest]).collect()
    }

    fn estimate(&self, setting: &[usize]) -> Result<Estimate, Invalid> {
        let tiling = Tiling::new(self, setting);
        tiling.check()?;
        cost::estimate(&tiling)
    }

    fn build(&self, task: &Task, setting: &[usize]) -> Lowered {
        kernel::build(task, &Tiling::new(self, setting))
    }
}
