//! The parts of the analytic model that CPU templates share. Costs are in cycles of one core.

use rtvm_kir::{Cpu, Isa};

use crate::Estimate;
use crate::fused::Expression;
use crate::view::Axis;

/// Claiming a work item, calling the kernel, and finding the item's place.
const ITEM_CYCLES: f64 = 200.0;
/// Handing a stage to the other threads and learning that they are done.
const STAGE_CYCLES: f64 = 1500.0;

const L2_BYTES_PER_CYCLE: f64 = 28.0;
pub const L3_BYTES_PER_CYCLE: f64 = 14.0;

/// For a byte that one core writes and another reads, or writes again, beyond what its own caches would take.
pub const MOVED_BYTE_CYCLES: f64 = 0.5;

/// The cycles to stream a byte that was last used `footprint` bytes ago.
pub fn reuse_cycles(cpu: &Cpu, footprint: f64) -> f64 {
    // Caches are not fully associative, so misses set in before one is full.
    let missed = |size: usize| ((footprint / size as f64 - 0.6) / 0.6).clamp(0.0, 1.0);
    missed(cpu.l1) / L2_BYTES_PER_CYCLE
        + missed(cpu.l2) * (1.0 / L3_BYTES_PER_CYCLE - 1.0 / L2_BYTES_PER_CYCLE)
        + missed(cpu.l3) * (1.0 / cpu.memory_bytes_per_cycle - 1.0 / L3_BYTES_PER_CYCLE)
}

/// Going round a tile's inner loop once. An in-order core also waits for the first loads of each trip.
pub fn trip_cycles(cpu: &Cpu) -> f64 {
    if matches!(cpu.isa, Isa::Rvv { .. }) { 3.0 } else { 0.6 }
}

/// One evaluation of an expression on a vector along `axis`.
pub fn expression_cycles(cpu: &Cpu, expression: &Expression, axis: usize) -> f64 {
    let scattered = expression.all_axes().filter(|axes| matches!(axes[axis], Axis::Strided(2..))).count();
    // RISC-V has strided accesses, which take as long as one instruction for each lane of a register.
    let lane_by_lane = if let Isa::Rvv { vlen, .. } = cpu.isa { vlen / 32 / cpu.fmas_per_cycle } else { cpu.lanes };
    0.5 * expression.cost as f64 + 1.0 + (scattered * lane_by_lane) as f64
}

/// The time of a stage whose `work` is spread over `items`, of which the largest holds `largest_share`.
pub fn stage_cycles(cpu: &Cpu, work: f64, items: usize, largest_share: f64) -> f64 {
    let (work, threads) = (work + items as f64 * ITEM_CYCLES, cpu.threads as f64);
    let rounds = items.div_ceil(cpu.threads) as f64;
    let largest = work * largest_share;
    // Threads never run evenly. The last to finish is on average a fraction of an item late.
    let straggling = if cpu.threads > 1 && items > 1 { STAGE_CYCLES + 0.1 * largest } else { 0.0 };
    (rounds * largest).min(work / threads + largest * (1.0 - 1.0 / threads)).max(work / threads) + straggling
}

/// Features are compared across tasks, so they are given on a logarithmic scale.
pub fn estimate(cpu: &Cpu, cycles: f64, features: &[f64]) -> Estimate {
    let features = features.iter().map(|&feature| (feature as f32 + 1e-3).ln()).collect();
    Estimate { seconds: cycles / cpu.cycles_per_second, features }
}
