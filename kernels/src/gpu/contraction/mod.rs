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
use rtvm_ir::{Node, Task};
use rtvm_kir::Gpu;

use super::launch::Overlap;
use super::operand::{lanes_dividing, most_lanes};
use super::packed::Packed;
use super::sweep::{powers_of_two, vector_widths};
use super::tile::{Engine, Feed};
use crate::knob::{knobs, switch};
use crate::lowered::scalar;
use crate::packing::precision_without_tf32;
use crate::template::{Invalid, Template};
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

knobs! {
    struct Setting {
        /// The rows and columns of one warp's tile, and how many warps lie along each.
        warp_rows: usize,
        warp_columns: usize,
        row_warps: usize,
        column_warps: usize,
        /// How many warps share a tile, each taking its part of every slice.
        depth_warps: usize,
        /// How many steps of the cores one warp takes in a slice.
        steps: usize,
        /// The slices of a copied operand that are in shared memory together.
        stages: usize,
        /// How many blocks share a tile. With more than one, a second kernel adds their sums.
        split: usize,
        /// The lanes of the vectors that results are stored in.
        vector: usize,
        /// Whether the input's copies go through the first cache, where other taps may find them.
        cache_input: bool,
        overlap: Overlap,
    }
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
        let precision = if engine.is_tensor { task.precision } else { precision_without_tf32(task) };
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

    fn choices(&self) -> Choices {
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
        Choices {
            warp_rows: sizes(row_grain, row_multiples, problem.row_count()).collect(),
            warp_columns: sizes(column_grain, column_multiples, problem.columns).collect(),
            row_warps: counts(&[1, 2, 4, 8], row_grain, problem.row_count()).collect(),
            column_warps: counts(&[1, 2, 4], column_grain, problem.columns).collect(),
            depth_warps: counts(&[1, 2, 3, 4, 6, 8, 12, 16], step, self.chunks()).collect(),
            steps: powers_of_two(1, self.chunks().div_ceil(step).next_power_of_two().min(8)).collect(),
            stages: (2..=if self.feeds.iter().any(|feed| feed.is_copied) { 6 } else { 2 }).collect(),
            split: counts(&[1, 2, 3, 4, 6, 8, 9, 12, 16, 18, 24, 32], 16, self.chunks()).collect(),
            vector: vector_widths(lanes, self.output_bytes),
            cache_input: switch(self.feeds[0].is_copied && self.taps() > 1),
            overlap: Overlap::choices(&self.gpu),
        }
    }

    /// A start for the default, with the other knobs as they usually suit these.
    fn start(&self, warp_tile: [usize; 2], warps: [usize; 3], split: usize) -> Setting {
        let ([warp_rows, warp_columns], [row_warps, column_warps, depth_warps]) = (warp_tile, warps);
        let ([_, column_grain, step], is_wgpu) = (self.engine.grain(), self.gpu.adapter.is_some());
        let slice_chunks = if is_wgpu { 4 } else { 8 };
        let widest = if is_wgpu && depth_warps == 1 { lanes_dividing([warp_columns / column_grain, 4]) } else { 8 };
        Setting {
            warp_rows,
            warp_columns,
            row_warps,
            column_warps,
            depth_warps,
            steps: if self.gpu.is_software() { 1 } else { (slice_chunks / step / depth_warps).max(2) },
            stages: 3,
            split,
            vector: widest.min(if split > 1 { 4 } else { 8 }),
            cache_input: true,
            overlap: Overlap::Late,
        }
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
        self.choices().knobs()
    }

    /// The knobs depend on each other too much for one start, so these are the best of a coarse grid.
    fn starts(&self) -> Vec<Vec<usize>> {
        const STARTS: usize = 12;
        let (knobs, Choices { warp_rows, warp_columns, split, .. }) = (self.knobs(), self.choices());
        let warps = iproduct!([1, 2, 4], [1, 2], [1, 2, 4, 8]).filter(|(a, b, c)| (4..=8).contains(&(a * b * c)));
        let splits = split.into_iter().filter(|split| split.is_power_of_two());
        let estimated = |(rows, columns, warps, split)| {
            let wanted = self.start([rows, columns], <[usize; 3]>::from(warps), split).numbers();
            let setting: Vec<usize> = knobs.iter().zip(wanted).map(|(knob, value)| knob.nearest(value)).collect();
            Some((self.estimate(&setting).ok()?.seconds, setting))
        };
        let mut starts: Vec<_> = iproduct!(warp_rows, warp_columns, warps, splits).filter_map(estimated).collect();
        starts.sort_by(|a, b| a.0.total_cmp(&b.0));
        starts.dedup();
        let one_warp = self.start([1, 1], [1, 1, 1], 1);
        let smallest =
            Setting { steps: 2, stages: 2, vector: 1, cache_input: false, overlap: Overlap::Off, ..one_warp };
        starts.into_iter().take(STARTS).map(|(_, setting)| setting).chain([smallest.numbers()]).collect()
    }

    fn estimate(&self, setting: &[usize]) -> Result<Estimate, Invalid> {
        let tiling = Tiling::new(self, Setting::of(setting));
        tiling.check()?;
        cost::estimate(&tiling)
    }

    fn build(&self, task: &Task, setting: &[usize]) -> Lowered {
        kernel::build(task, &Tiling::new(self, Setting::of(setting)))
    }
}
