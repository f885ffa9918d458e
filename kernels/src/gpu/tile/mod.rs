//! The parts of a kernel that multiplies tiles. It moves along the depth a slice at a time: a [`Pipeline`] of
//! [`Loader`]s brings each operand's [`Slices`] to shared memory ahead of their use, and [`Cores`] multiply from there.
//! A slice's rows are made of 16-byte chunks. Pairs hold the left operand's side first.

mod cores;
mod loader;
mod pipeline;
mod slices;

pub use cores::{COLUMNS, Cores, Fragments, Row};
pub use loader::{Feed, Loader};
pub use pipeline::Pipeline;
pub use slices::{Extents, Slices};

use rtvm_ir::{DType, Precision};
use rtvm_kir::{CHUNK_BYTES, Gpu, Scalar, WARP};

use super::cost::{SCHEDULERS, overlapped};
use crate::lowered::scalar;

/// The most multiplying instructions that a main loop spells out. A software adapter takes seconds to compile a long
/// one, and then runs it more slowly.
pub fn most_multiplies(gpu: &Gpu) -> usize {
    if gpu.is_software() { 320 } else { 2048 }
}

/// What does the multiplying.
#[derive(Clone, Copy)]
pub struct Engine {
    pub is_tensor: bool,
    /// The types of the operands in shared memory, which have one size.
    pub scalars: [Scalar; 2],
    /// The multiply-adds that one warp can do in a cycle.
    rate: f64,
}

impl Engine {
    /// Tensor cores if the GPU has them for this precision, else fp32 cores.
    pub fn new(gpu: &Gpu, precision: Precision) -> Engine {
        let tensor = Engine::tensor(gpu, [scalar(precision.storage()); 2]).filter(|_| precision != Precision::Fp32);
        let rate = (gpu.fmas_per_cycle() / SCHEDULERS) as f64;
        tensor.unwrap_or(Engine { is_tensor: false, scalars: [Scalar::F32; 2], rate })
    }

    /// Tensor cores if the GPU has them and both operands are bytes, else 32-bit multiplications.
    pub fn of_integers(gpu: &Gpu, operands: [DType; 2]) -> Engine {
        let tensor = Engine::tensor(gpu, operands.map(scalar)).filter(|_| operands[1] == DType::I8);
        tensor.unwrap_or(Engine { is_tensor: false, scalars: [Scalar::I32; 2], rate: (WARP / 2) as f64 })
    }

    fn tensor(gpu: &Gpu, scalars: [Scalar; 2]) -> Option<Engine> {
        // From sm_90 on, only instructions for groups of warps reach the nominal rate.
        let share = if gpu.sm >= 90 { 0.62 } else { 0.95 };
        let rate = share * (gpu.matrix_fmas_per_cycle(scalars[0])? / SCHEDULERS) as f64;
        Some(Engine { is_tensor: true, scalars, rate })
    }

    /// The type of the sums.
    pub fn sums(self) -> Scalar {
        if matches!(self.scalars[1], Scalar::I8 | Scalar::I32) { Scalar::I32 } else { Scalar::F32 }
    }

    /// The elements of a chunk.
    pub fn chunk(self) -> usize {
        CHUNK_BYTES / self.scalars[0].bytes()
    }

    /// The least rows and columns of a warp's tile, and the chunks that it multiplies in one step.
    pub fn grain(self) -> [usize; 3] {
        if self.is_tensor { [16, 16, 2] } else { [4, 8, 1] }
    }

    /// Whether it cuts operands to tf32, so that they had better be rounded first.
    pub fn cuts(self) -> bool {
        self.is_tensor && self.scalars[0] == Scalar::F32
    }

    /// The chunks that one thread reads of each operand in a step.
    pub fn fragments(self, tile: [usize; 2]) -> [usize; 2] {
        [0, 1].map(|side| tile[side] / self.grain()[side])
    }

    /// The multiplying instructions of one step of a warp.
    pub fn multiplies(self, tile: [usize; 2]) -> usize {
        self.fragments(tile).iter().product::<usize>() * if self.is_tensor { 2 } else { self.chunk() }
    }

    /// The cycles of shared memory for one warp's load of a fragment.
    pub fn fragment_cycles(self) -> f64 {
        if self.is_tensor { 4.0 } else { 2.0 }
    }

    /// The cycles for which a warp occupies its scheduler or its cores with so many multiplying and other instructions.
    pub fn busy_cycles(self, multiplies: f64, others: f64) -> f64 {
        if self.is_tensor {
            let arithmetic = multiplies * (16 * 8 * 2 * self.chunk()) as f64 / self.rate;
            overlapped(&[arithmetic, 1.5 * others + 2.0 * multiplies])
        } else {
            let arithmetic = multiplies * WARP as f64 / self.rate;
            (multiplies + others).max(arithmetic + others / 4.0)
        }
    }
}
