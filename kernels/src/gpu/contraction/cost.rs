//! The analytic model of a contraction.

use rtvm_kir::{CHUNK_BYTES, WARP};

use super::results::{ADDING_THREADS, adding_sweep};
use super::tiling::Tiling;
use crate::Estimate;
use crate::gpu::cost::{
    self, CACHE_LATENCY, FETCH_CYCLES, Grid, LINE_BYTES, MEMORY_LATENCY, SCHEDULERS, SECTOR_BYTES, Stream, overlapped,
};
use crate::gpu::launch::Overlap;
use crate::template::Invalid;
use crate::view::Axis;

/// From a barrier to the first product after it.
const RESTART_CYCLES: f64 = 60.0;
/// From one step on a sum to the next.
const STEP_LATENCY: f64 = 33.0;

/// What one block spends on one slice.
struct Slice {
    /// The instructions of one warp, and the cycles for which they occupy its scheduler or its cores.
    instructions: f64,
    busy: f64,
    /// The cycles of one warp's longest chain of dependent products.
    chain: f64,
    shared_cycles: f64,
    cache_bytes: f64,
}

impl Slice {
    fn of(tiling: &Tiling) -> Slice {
        let (contraction, engine) = (tiling.contraction, tiling.contraction.engine);
        let (problem, warps) = (&contraction.problem, (tiling.threads / WARP) as f64);
        let fragments = engine.fragments(tiling.warp_tile).map(|count| (count * tiling.steps) as f64);
        let mut others = if contraction.taps() > 1 { 24.0 } else { 12.0 };
        let (mut shared_cycles, mut cache_bytes) = (0.0, 0.0);
        for (side, feed) in contraction.feeds.iter().enumerate() {
            let (passes, loads) = (tiling.passes(side) as f64, tiling.loads(side) as f64);
            let is_windowed = side == 0 && contraction.taps() > 1;
            let rounds = engine.cuts() && (side == 0 || contraction.packed.is_none());
            others += fragments[side] * if rounds { 9.0 } else { 1.0 } + loads * if is_windowed { 7.0 } else { 3.0 };
            shared_cycles += warps * fragments[side] * engine.fragment_cycles();
            shared_cycles += (tiling.tile[side] * tiling.chunks * CHUNK_BYTES) as f64 / LINE_BYTES;
            if !feed.is_copied {
                let arithmetic = if side == 0 { problem.input.cost.saturating_sub(1) } else { 0 };
                others += passes * (4 + engine.chunk() * arithmetic) as f64;
                shared_cycles += warps * loads * 4.0;
            }
            if !feed.is_contiguous && tiling.tile[side] < tiling.threads {
                others += passes * 12.0;
            }
            let rows = tiling.tile[side].min([problem.row_count(), problem.columns][side]);
            let row_bytes = (tiling.chunks * engine.chunk() * feed.element_bytes) as f64;
            // Short rows waste their sectors, and the requests for them.
            let waste = (SECTOR_BYTES / row_bytes).max(1.0) * (LINE_BYTES / row_bytes).max(1.0).sqrt().sqrt();
            let misses = if is_windowed && (tiling.cache_input || !feed.is_copied) { 0.7 } else { 1.0 };
            cache_bytes += rows as f64 * row_bytes * misses * if feed.is_contiguous { waste } else { 1.0 };
        }
        let multiplies = tiling.multiplies() as f64;
        let (busy, chain) = (engine.busy_cycles(multiplies, others), tiling.steps as f64 * STEP_LATENCY);
        Slice { instructions: multiplies + others, busy, chain, shared_cycles, cache_bytes }
    }
}

/// What one block spends before and after its loop.
struct Ends {
    /// Of one warp: those that it runs, and those that are written out.
    instructions: f64,
    code: f64,
    shared_cycles: f64,
    cache_bytes: f64,
    /// How often the epilogue waits for its operands.
    waits: f64,
}

impl Ends {
    fn of(tiling: &Tiling) -> Ends {
        let (contraction, output) = (tiling.contraction, &tiling.contraction.problem.output);
        let first_loads = (tiling.stages - 1).min(tiling.slices) * (tiling.loads(0) + tiling.loads(1));
        let sums = tiling.warp_tile[0] * tiling.warp_tile[1] / WARP;
        let once = 50 + 20 * tiling.passes(0) + 8 * tiling.passes(1) + 5 * first_loads + sums;
        let (passes, batch, elements) =
            (tiling.result_passes(), tiling.result_batch(), tiling.tile[0] * tiling.tile[1]);
        let is_whole = |axes: &&Vec<Axis>| axes.iter().filter(|&&axis| axis != Axis::Strided(0)).count() > 1;
        let (arithmetic, bytes) = match tiling.split {
            1 => (output.cost, contraction.output_bytes * output.all_axes().filter(is_whole).count().max(1)),
            _ => (0, size_of::<f32>()),
        };
        let pass = 12 + 4 * output.inputs.len() + tiling.lanes * (arithmetic + tiling.depth_warps);
        let passing_sums = if tiling.stores_from_registers() { 0 } else { tiling.depth_warps * elements };
        Ends {
            instructions: (once + passes * pass) as f64,
            code: (once + batch * pass) as f64,
            shared_cycles: (2 * passing_sums * size_of::<f32>()) as f64 / LINE_BYTES,
            cache_bytes: (elements * bytes) as f64,
            waits: if tiling.fetches_early() || arithmetic == 0 { 0.0 } else { passes.div_ceil(batch) as f64 },
        }
    }
}

pub fn estimate(tiling: &Tiling) -> Result<Estimate, Invalid> {
    let (contraction, grid, slice, ends) = (tiling.contraction, tiling.grid(), Slice::of(tiling), Ends::of(tiling));
    let (gpu, slices) = (&contraction.gpu, tiling.slices as f64);
    let rate = grid.cache_rate(gpu);

    // The first of the blocks that share some weights waits for memory.
    let near = if contraction.is_uncached { MEMORY_LATENCY } else { CACHE_LATENCY };
    let latencies = [near, CACHE_LATENCY + (MEMORY_LATENCY - CACHE_LATENCY) / (tiling.blocks()[2] as f64).sqrt()];
    // From the barrier after which a slice is asked for, until its last byte is there.
    let arrivals = latencies.map(|latency| latency + slice.cache_bytes / rate);
    let ahead = |side: usize| if contraction.feeds[side].is_copied { (tiling.stages - 1) as f64 } else { 1.0 };
    let wait = |side: usize| (arrivals[side] + slice.busy / 3.0) / ahead(side) * (1.0 - ahead(side) / slices).max(0.0);
    let wait = wait(0).max(wait(1));
    // Outside the loop, instructions mostly wait for each other, unless a scheduler has other warps.
    let stalls = 2.0 * ends.instructions / (grid.resident(gpu) * grid.warps()).div_ceil(SCHEDULERS) as f64;
    let idle = arrivals[0].max(arrivals[1]) + 3.0 * RESTART_CYCLES + ends.waits * near + stalls;

    // The cycles for which so many blocks keep a multiprocessor busy together, in their loops and outside them.
    let wave = |blocks: usize| {
        let (warps, blocks) = ((blocks * grid.warps()).div_ceil(SCHEDULERS) as f64, blocks as f64);
        // With few warps, a scheduler often finds none ready.
        let cores = slice.busy * (warps + 0.25 / warps);
        let moving = [blocks * slice.shared_cycles, blocks * slice.cache_bytes / rate * (1.0 - 1.0 / slices / blocks)];
        let trip = overlapped(&[cores, moving[0], moving[1], slice.chain, wait]) + RESTART_CYCLES / blocks;
        slices * trip + warps * ends.instructions + blocks * (ends.shared_cycles + ends.cache_bytes / rate)
    };
    let (share, resident) = (grid.share(gpu), grid.resident(gpu));
    let (whole, rest, waves) = (share / resident, share % resident, share.div_ceil(resident) as f64);
    let working = whole as f64 * wave(resident) + if rest > 0 { wave(rest) } else { 0.0 };
    // Once blocks have drifted apart, one works while another waits.
    let waiting = idle * (1.0 + (waves - 1.0) / resident as f64);
    let start =
        cost::launch_cycles(gpu, tiling.overlap, Overlap::Late) + FETCH_CYCLES * (ends.code + slice.instructions);
    // A block that leaves no room keeps the next kernel from starting early, and shrinks the first cache.
    let crowding = if 2 * resident * grid.shared_bytes > gpu.shared_per_multiprocessor { CACHE_LATENCY } else { 0.0 };
    let main = start + crowding + idle + overlapped(&[working + waiting - idle, contraction.memory_cycles]);
    let second = if tiling.split > 1 { adding(tiling).estimate(gpu)?.seconds * gpu.cycles_per_second } else { 0.0 };

    let counts = [grid.blocks, grid.threads, grid.registers, grid.shared_bytes, resident, tiling.slices, tiling.stages];
    let cycles = [waves, working, waiting, second, slice.busy, slice.shared_cycles, slice.cache_bytes, wait];
    Ok(cost::estimate(gpu, main + second, &[&counts.map(|count| count as f64)[..], &cycles].concat()))
}

fn adding(tiling: &Tiling) -> Stream {
    let (sweep, lanes, split) = (adding_sweep(tiling), tiling.lanes, tiling.split);
    let bytes = ((split + 1) * lanes * size_of::<f32>()) as f64;
    let registers = 24 + lanes * split.min(16);
    Stream {
        grid: Grid {
            blocks: sweep.vectors().div_ceil(ADDING_THREADS),
            threads: ADDING_THREADS,
            registers,
            shared_bytes: 0,
        },
        overlap: tiling.overlap,
        instructions: (30 + split + lanes * (split + tiling.contraction.problem.output.cost)) as f64,
        accesses: split as f64 + 1.0,
        waits: 1.0 + split as f64 / 16.0,
        near_bytes: bytes,
        far_bytes: bytes,
        memory_cycles: 0.0,
    }
}
