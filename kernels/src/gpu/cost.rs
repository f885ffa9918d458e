//! The analytic model's view of a GPU, in cycles of one multiprocessor. The constants are nominal: they rank schedules,
//! and have not been fitted to measurements.

use rtvm_ir::{DType, Task};
use rtvm_kir::{Gpu, WARP};

use super::launch::Overlap;
use crate::Estimate;
use crate::template::{Invalid, require};

/// A multiprocessor issues instructions from this many warps at once.
pub const SCHEDULERS: usize = 4;
/// What shared memory and the first cache deliver in a cycle.
pub const LINE_BYTES: f64 = 128.0;
/// The least that the second cache delivers.
pub const SECTOR_BYTES: f64 = 32.0;
/// Of a load that hits the second cache of a busy GPU, and of one that misses.
pub const CACHE_LATENCY: f64 = 450.0;
pub const MEMORY_LATENCY: f64 = 900.0;
/// To bring in an instruction that has not run yet.
pub const FETCH_CYCLES: f64 = 1.5;

const REGISTERS: usize = 1 << 16;
const MOST_BLOCKS: usize = 16;
const RESERVED_SHARED_BYTES: usize = 1024;

/// What a kernel takes of the GPU.
#[derive(Clone, Copy)]
pub struct Grid {
    pub blocks: usize,
    pub threads: usize,
    /// Of one thread.
    pub registers: usize,
    /// Of one block.
    pub shared_bytes: usize,
}

impl Grid {
    pub fn check(&self, gpu: &Gpu) -> Result<(), Invalid> {
        require(self.threads <= gpu.threads_per_block, "a block has too many threads")?;
        require(self.blocks <= i32::MAX as usize, "there are too many blocks")?;
        require(self.shared_bytes <= gpu.shared_per_block, "the tiles do not fit shared memory")?;
        require(
            self.registers <= gpu.registers_per_thread && self.by_registers() > 0,
            "the tile does not fit the registers",
        )
    }

    fn by_registers(&self) -> usize {
        let scheduler_warps = REGISTERS / SCHEDULERS / (self.registers.next_multiple_of(8) * WARP);
        scheduler_warps * SCHEDULERS / self.warps()
    }

    pub fn warps(&self) -> usize {
        self.threads.div_ceil(WARP)
    }

    /// The blocks of the multiprocessor that has the most.
    pub fn share(&self, gpu: &Gpu) -> usize {
        self.blocks.div_ceil(gpu.multiprocessors)
    }

    /// How many of those run together.
    pub fn resident(&self, gpu: &Gpu) -> usize {
        let by_shared = gpu.shared_per_multiprocessor / (self.shared_bytes + RESERVED_SHARED_BYTES);
        let by_threads = gpu.threads_per_multiprocessor / self.threads;
        by_shared.min(by_threads).min(self.by_registers()).min(self.share(gpu)).clamp(1, MOST_BLOCKS)
    }

    /// What the second cache delivers to one multiprocessor in a cycle, while the others load too.
    pub fn cache_rate(&self, gpu: &Gpu) -> f64 {
        let busy = self.blocks as f64 / (self.share(gpu) * gpu.multiprocessors) as f64;
        (26.0 / busy).min(48.0)
    }
}

/// The time of things that overlap, though never perfectly.
pub fn overlapped(cycles: &[f64]) -> f64 {
    cycles.iter().map(|cycles| cycles.powi(4)).sum::<f64>().sqrt().sqrt()
}

/// The bytes of a task's constants, where a float takes so many.
fn constant_bytes(task: &Task, of_float: usize) -> usize {
    let size = |storage: DType| if storage == DType::F32 { of_float } else { storage.size() };
    let constants = task.operands().filter(|(_, operand)| operand.constant);
    constants.map(|(value, operand)| task.graph.ty(value).elements().extent() * size(operand.storage)).sum()
}

/// What the second cache cannot hold of a task's operands, constants aside.
pub fn uncached_bytes(task: &Task, gpu: &Gpu) -> usize {
    (task.bytes() as usize).saturating_sub(constant_bytes(task, size_of::<f32>()) + gpu.l2 / 2)
}

/// For a task's traffic with the GPU's memory, which is where weights come from.
pub fn memory_cycles(task: &Task, gpu: &Gpu) -> f64 {
    transfer_cycles(constant_bytes(task, task.precision.storage().size()) + uncached_bytes(task, gpu), gpu)
}

pub fn transfer_cycles(bytes: usize, gpu: &Gpu) -> f64 {
    bytes as f64 / (0.9 * gpu.memory_bytes_per_second) * gpu.cycles_per_second
}

/// From the end of the kernel before to the first useful instruction. `best` is the overlap that suits the kernel.
pub fn launch_cycles(gpu: &Gpu, overlap: Overlap, best: Overlap) -> f64 {
    let seconds = match overlap {
        Overlap::Off => 2e-6,
        _ if overlap == best => 1e-6,
        _ => 1.1e-6,
    };
    seconds * gpu.cycles_per_second
}

pub fn estimate(gpu: &Gpu, cycles: f64, features: &[f64]) -> Estimate {
    let features = features.iter().map(|&feature| feature as f32).collect();
    Estimate { seconds: cycles / gpu.cycles_per_second, features }
}

/// A kernel that mostly moves data.
pub struct Stream {
    pub grid: Grid,
    pub overlap: Overlap,
    /// Of one thread: its instructions, its accesses to memory, and how often it waits for those.
    pub instructions: f64,
    pub accesses: f64,
    pub waits: f64,
    /// What one thread moves through the first cache, and through the second.
    pub near_bytes: f64,
    pub far_bytes: f64,
    pub memory_cycles: f64,
}

impl Stream {
    pub fn estimate(&self, gpu: &Gpu) -> Result<Estimate, Invalid> {
        let grid = &self.grid;
        grid.check(gpu)?;
        let (share, resident) = (grid.share(gpu), grid.resident(gpu));
        let (threads, warps) = ((share * grid.threads) as f64, share * grid.warps());
        let waves = share as f64 / resident as f64;
        let latency = waves * (self.waits * CACHE_LATENCY + 3.0 * self.instructions);
        let issue = 1.3 * warps.div_ceil(SCHEDULERS) as f64 * self.instructions;
        let near = threads * self.near_bytes / LINE_BYTES + warps as f64 * self.accesses;
        let far = threads * self.far_bytes / grid.cache_rate(gpu);
        let start = launch_cycles(gpu, self.overlap, Overlap::Early) + 20.0 * share as f64;
        let cycles = start + overlapped(&[latency, issue, near, far, self.memory_cycles]);
        Ok(estimate(gpu, cycles, &[latency, issue, near, far, waves, resident as f64, grid.blocks as f64]))
    }
}
