//! What templates and back ends know about a GPU.

use serde::{Deserialize, Serialize};

use crate::{Scalar, WARP};

/// A GPU. Sizes are in bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    /// Compute capability: 90 for `sm_90`. Zero under wgpu, which reaches none of CUDA's special units.
    pub sm: u32,
    /// Set if wgpu drives it.
    pub adapter: Option<Adapter>,
    pub multiprocessors: usize,
    /// The most that one block may opt in to.
    pub shared_per_block: usize,
    pub shared_per_multiprocessor: usize,
    pub threads_per_block: usize,
    pub threads_per_multiprocessor: usize,
    pub registers_per_thread: usize,
    pub l2: usize,
    pub cycles_per_second: f64,
    pub memory_bytes_per_second: f64,
}

impl Gpu {
    /// The best-known GPU of a compute capability, for compiling without the device.
    pub fn typical(sm: u32) -> Gpu {
        // Multiprocessors; shared KiB per block and per multiprocessor; threads; L2 MiB; GHz; GB/s.
        let (multiprocessors, block, shared, threads, l2, ghz, bandwidth) = match sm {
            ..70 => (56, 48, 64, 2048, 4, 1.3, 730.0),
            70..75 => (80, 96, 96, 2048, 6, 1.5, 900.0),
            75..80 => (40, 64, 64, 1024, 4, 1.5, 320.0),
            80 => (108, 163, 164, 2048, 40, 1.4, 1555.0),
            90..120 => (132, 227, 228, 2048, 50, 1.75, 3350.0),
            _ => (82, 99, 100, 1536, 6, 1.7, 930.0),
        };
        Gpu {
            sm,
            adapter: None,
            threads_per_block: 1024,
            registers_per_thread: 255,
            multiprocessors,
            shared_per_block: block << 10,
            shared_per_multiprocessor: shared << 10,
            threads_per_multiprocessor: threads,
            l2: l2 << 20,
            cycles_per_second: ghz * 1e9,
            memory_bytes_per_second: bandwidth * 1e9,
        }
    }

    /// A mid-range discrete GPU of the family, under wgpu. A multiprocessor is whatever has 128 fp32 lanes: a
    /// workgroup processor, an Xe core or one of Apple's cores.
    pub fn of_family(family: Family) -> Gpu {
        // Multiprocessors; shared KiB per block and per multiprocessor; registers; L2 MiB; GHz; GB/s; subgroup sizes.
        let (multiprocessors, block, shared, registers, l2, ghz, bandwidth, subgroup_sizes) = match family {
            Family::Amd => (20, 32, 128, 232, 32, 2.4, 380.0, [32, 64]),
            Family::Intel => (24, 32, 128, 128, 12, 2.2, 450.0, [8, 32]),
            Family::Apple => (16, 32, 64, 128, 8, 1.35, 200.0, [4, 64]),
            Family::Nvidia => (40, 48, 100, 232, 16, 1.9, 450.0, [32, 32]),
            Family::Software => (2, 32, 64, 232, 1, 0.02, 10.0, [8, 8]),
            Family::Generic => (8, 16, 64, 128, 2, 1.2, 60.0, [1, 1]),
        };
        let is_least = matches!(family, Family::Software | Family::Generic);
        let adapter = Adapter {
            family,
            subgroup_sizes,
            has_f16: family != Family::Generic,
            bindings: if family == Family::Generic { 8 } else { 16 },
            binding_bytes: if is_least { 128 << 20 } else { 1 << 30 },
            workgroups: 65_535,
            // Mesa's lavapipe leaves any loop after so many, without a word.
            loop_trips: if family == Family::Software { 65_535 } else { usize::MAX },
        };
        Gpu {
            sm: 0,
            adapter: Some(adapter),
            multiprocessors,
            shared_per_block: block << 10,
            shared_per_multiprocessor: shared << 10,
            // Metal refuses a larger workgroup if its threads need many registers.
            threads_per_block: 256,
            threads_per_multiprocessor: 1024,
            registers_per_thread: registers,
            l2: l2 << 20,
            cycles_per_second: ghz * 1e9,
            memory_bytes_per_second: bandwidth * 1e9,
        }
    }

    /// Whether it is a CPU that plays a GPU.
    pub fn is_software(&self) -> bool {
        self.adapter.as_ref().is_some_and(|adapter| adapter.family == Family::Software)
    }

    /// The shared memory that a block's shuffles take if its warps may span subgroups.
    pub fn shuffle_bytes(&self, threads: usize) -> usize {
        if self.adapter.as_ref().is_some_and(|adapter| adapter.subgroup_sizes[0] < WARP) { 4 * threads } else { 0 }
    }

    /// The fp32 multiply-adds of one multiprocessor.
    pub fn fmas_per_cycle(&self) -> usize {
        if matches!(self.sm, 60 | 70..=80) { 64 } else { 128 }
    }

    /// The nominal multiply-adds of one multiprocessor in [`Expr::MatrixFma`](crate::Expr::MatrixFma), if it has that
    /// for operands of this type.
    pub fn matrix_fmas_per_cycle(&self, operands: Scalar) -> Option<usize> {
        let of_halves = match self.sm {
            80 => 1024,
            90..120 => 2048,
            _ => 512,
        };
        let since = if operands == Scalar::F16 { 75 } else { 80 };
        (self.sm >= since).then_some(of_halves * 2 / operands.bytes())
    }

    /// Whether it has [`Stmt::StartCopy`](crate::Stmt::StartCopy).
    pub fn copies_asynchronously(&self) -> bool {
        self.sm >= 80
    }

    /// Whether it has [`Stmt::WaitForPrevious`](crate::Stmt::WaitForPrevious).
    pub fn overlaps_launches(&self) -> bool {
        self.sm >= 90
    }
}

/// What a GPU that wgpu drives allows a shader.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Adapter {
    pub family: Family,
    /// The least and the most threads of a subgroup. Both are one where there are no subgroups.
    pub subgroup_sizes: [usize; 2],
    pub has_f16: bool,
    /// The storage buffers of one shader, and the size of one, which is a multiple of 256.
    pub bindings: usize,
    pub binding_bytes: usize,
    /// Along one axis of a dispatch.
    pub workgroups: usize,
    /// Of one thread, in all its loops together.
    pub loop_trips: usize,
}

/// wgpu tells who made a GPU but not how large it is, so schedules are chosen for a typical one of its family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Family {
    Amd,
    Intel,
    Apple,
    Nvidia,
    /// A CPU that plays a GPU.
    Software,
    /// Any other, with no more than WebGPU promises.
    Generic,
}

impl Family {
    pub const ALL: [Family; 6] = [Self::Amd, Self::Intel, Self::Apple, Self::Nvidia, Self::Software, Self::Generic];

    pub fn name(self) -> &'static str {
        match self {
            Self::Amd => "amd",
            Self::Intel => "intel",
            Self::Apple => "apple",
            Self::Nvidia => "nvidia",
            Self::Software => "software",
            Self::Generic => "generic",
        }
    }
}
