//! A schedule, and the sizes that follow from it. Pairs hold the input's side first, then the weights'.

use rtvm_kir::{Builder, CHUNK_BYTES, Index, WARP};

use super::{Contraction, Setting};
use crate::gpu::cost::Grid;
use crate::gpu::launch::Overlap;
use crate::gpu::tile::{COLUMNS, Extents, most_multiplies};
use crate::template::{Invalid, require};

/// The most vector loads of one thread for one slice, which bounds the code.
const MOST_LOADS: usize = 64;

/// See [`Setting`] for the fields that come from knobs.
pub struct Tiling<'a> {
    pub contraction: &'a Contraction,
    pub warp_tile: [usize; 2],
    pub warps: [usize; 2],
    pub depth_warps: usize,
    pub steps: usize,
    pub stages: usize,
    pub split: usize,
    pub lanes: usize,
    pub cache_input: bool,
    pub overlap: Overlap,
    /// The rows and columns of a block's tile.
    pub tile: [usize; 2],
    pub threads: usize,
    /// The chunks of a slice's row.
    pub chunks: usize,
    /// The slices that one block takes.
    pub slices: usize,
}

impl<'a> Tiling<'a> {
    pub(super) fn new(contraction: &'a Contraction, setting: Setting) -> Tiling<'a> {
        let Setting { warp_rows, warp_columns, row_warps, column_warps, depth_warps, steps, split, .. } = setting;
        let chunks = depth_warps * steps * contraction.engine.grain()[2];
        Tiling {
            contraction,
            warp_tile: [warp_rows, warp_columns],
            warps: [row_warps, column_warps],
            depth_warps,
            steps,
            stages: setting.stages,
            split,
            lanes: setting.vector,
            cache_input: setting.cache_input,
            overlap: setting.overlap,
            tile: [warp_rows * row_warps, warp_columns * column_warps],
            threads: row_warps * column_warps * depth_warps * WARP,
            chunks,
            slices: contraction.chunks().div_ceil(chunks * split),
        }
    }

    pub fn check(&self) -> Result<(), Invalid> {
        let contraction = self.contraction;
        require(self.threads <= 512, "a block has too many warps")?;
        require((self.split - 1) * self.slices * self.chunks < contraction.chunks(), "a part of the split is empty")?;
        require(self.loads(0) + self.loads(1) <= MOST_LOADS, "a slice takes too many loads")?;
        require(
            contraction.engine.is_tensor || self.multiplies() <= most_multiplies(&contraction.gpu),
            "the main loop is too long",
        )?;
        require(
            self.split == 1 || self.lanes * size_of::<f32>() <= CHUNK_BYTES,
            "the vectors of a split are too wide",
        )?;
        require(
            !self.stores_from_registers() || self.warp_tile[1].is_multiple_of(self.lanes * COLUMNS),
            "a thread's columns are no whole vectors",
        )?;
        self.grid().check(&contraction.gpu)
    }

    /// The blocks as `[part of the split, plane, row tile, column tile]`.
    pub fn blocks(&self) -> [usize; 4] {
        let problem = &self.contraction.problem;
        [
            self.split,
            problem.plane_count(),
            problem.row_count().div_ceil(self.tile[0]),
            problem.columns.div_ceil(self.tile[1]),
        ]
    }

    pub fn extents(&self, side: usize) -> Extents {
        let slots = self.slices.min(if self.contraction.feeds[side].is_copied { self.stages } else { 2 });
        Extents { slots, rows: self.tile[side], chunks: self.chunks }
    }

    /// The chunks that one thread brings in for each slice of an operand.
    pub fn passes(&self, side: usize) -> usize {
        self.extents(side).passes(self.threads)
    }

    /// The vectors that they are loaded in.
    pub fn loads(&self, side: usize) -> usize {
        self.contraction.feeds[side].loads(self.passes(side))
    }

    /// One thread's multiplying instructions for each slice.
    pub fn multiplies(&self) -> usize {
        self.steps * self.contraction.engine.multiplies(self.warp_tile)
    }

    /// Whether a slice's last step is multiplied after the next slice's barrier, to cover the first loads there.
    pub fn defers_last_step(&self) -> bool {
        self.contraction.engine.is_tensor && self.slices > 2
    }

    /// Whether the sums may take the place of the slices in shared memory. In WGSL no two arrays share memory.
    pub fn overlays_sums(&self) -> bool {
        self.contraction.gpu.adapter.is_none()
    }

    /// Whether each thread stores its own sums, so that they need no shared memory.
    pub fn stores_from_registers(&self) -> bool {
        !self.overlays_sums() && self.depth_warps == 1
    }

    /// The tile's column that a row of the weights' slices stands for. A thread's rows lie apart; if it stores its own
    /// sums, they stand for neighbours.
    pub fn column(&self, b: &mut Builder, row: &Index) -> Index {
        if !self.stores_from_registers() {
            return row.clone();
        }
        let at = b.unflatten(row, &[self.tile[1] / (self.lanes * COLUMNS), self.lanes, COLUMNS]);
        (&at[0] * COLUMNS + &at[2]) * self.lanes + &at[1]
    }

    /// The elements from one row of the sums in shared memory to the next: an odd number of eights, so that four rows
    /// that are written together lie in different banks.
    pub fn sums_pitch(&self) -> usize {
        self.tile[1] | 8
    }

    /// The vectors of results that one thread stores.
    pub fn result_passes(&self) -> usize {
        (self.tile[0] * self.tile[1] / self.lanes).div_ceil(self.threads)
    }

    /// How many of them have their epilogue's operands fetched together.
    pub fn result_batch(&self) -> usize {
        let output = &self.contraction.problem.output;
        let most = (256 / (self.lanes * output.cost.max(4))).clamp(1, 8);
        self.result_passes().div_ceil(self.result_passes().div_ceil(most))
    }

    pub fn grid(&self) -> Grid {
        let sums = self.depth_warps * self.tile[0] * self.sums_pitch() * size_of::<f32>();
        let slices = self.extents(0).bytes() + self.extents(1).bytes();
        let shared_bytes = match (self.overlays_sums(), self.stores_from_registers()) {
            (true, _) => sums.max(slices),
            (_, true) => slices,
            _ => sums + slices,
        };
        Grid {
            blocks: self.blocks().iter().product(),
            threads: self.threads,
            registers: self.registers(),
            shared_bytes,
        }
    }

    /// About what the assembler needs for a thread if it is not to spill.
    fn registers(&self) -> usize {
        let &Contraction { ref problem, feeds, engine, .. } = self.contraction;
        let [rows, columns] = engine.fragments(self.warp_tile);
        let fragments = if engine.is_tensor { 8 * (rows + columns) } else { 4 * (rows + columns) + 8 };
        let loader = |(side, inputs): (usize, usize)| {
            let addresses = self.passes(side) * if side == 0 && self.contraction.taps() > 1 { 4 } else { 2 };
            addresses + feeds[side].registers(self.passes(side)) + (inputs.max(1) - 1) * (engine.chunk() + 2)
        };
        let loaders: usize = [(0, problem.input.inputs.len()), (1, 1)].into_iter().map(loader).sum();
        let zero_rows = if problem.zero_point.is_some() { engine.grain()[0] } else { 0 };
        let sums = (self.warp_tile[0] + zero_rows) * self.warp_tile[1] / WARP;
        24 + sums + fragments + loaders + 2 * self.steps + self.early_result_registers()
    }

    /// Whether the epilogue's operands are few enough to be fetched before the main loop.
    pub fn fetches_early(&self) -> bool {
        !self.stores_from_registers() && (1..=16).contains(&self.result_registers())
    }

    fn early_result_registers(&self) -> usize {
        if self.fetches_early() { self.result_registers() + 4 } else { 0 }
    }

    fn result_registers(&self) -> usize {
        let inputs = if self.split == 1 { self.contraction.problem.output.inputs.len() } else { 0 };
        self.result_passes() * self.lanes * inputs
    }
}
