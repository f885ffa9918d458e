//! What templates and back ends know about the hardware.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Gpu;

/// The hardware that code is generated for.
///
/// Tuning stores hold it serialised. So the names of fields and variants in it stay, and a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Target {
    Cpu(Cpu),
    Gpu(Gpu),
}

/// A CPU's vector instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Isa {
    /// x86-64 with AVX2, FMA and F16C.
    Avx2,
    /// `Avx2` with the integer dot products of AVX-VNNI, or with those of AVX512-VNNI on 256 bits.
    AvxVnni,
    Avx512Vnni,
    /// x86-64 with AVX-512 F, BW, DQ and VL, on all 512 bits.
    Avx512 {
        vnni: bool,
    },
    /// AArch64, whose vectors have 128 bits.
    Neon(NeonDot),
    /// RV64GC with version 1.0 of the vector extension. `vlen` counts a register's bits; `zvfh` is its fp16.
    Rvv {
        vlen: usize,
        zvfh: bool,
    },
    /// RV64GC without vectors.
    Rv64,
}

/// The dot products of bytes that an AArch64 core has. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum NeonDot {
    None,
    /// `sdot` and `udot`, of FEAT_DotProd.
    SameSign,
    /// `usdot`, of FEAT_I8MM.
    MixedSign,
}

impl Isa {
    /// Whether adding the products of pairs is one instruction, and so needs no spare register.
    pub fn has_dot_products(self) -> bool {
        match self {
            Isa::AvxVnni | Isa::Avx512Vnni => true,
            Isa::Avx512 { vnni } => vnni,
            Isa::Neon(dot) => dot != NeonDot::None,
            Isa::Avx2 | Isa::Rvv { .. } | Isa::Rv64 => false,
        }
    }

    /// Whether it has no products of pairs or quads, and multiplies integers one channel at a time instead.
    pub fn multiplies_by_channel(self) -> bool {
        match self {
            Isa::Rvv { .. } | Isa::Rv64 => true,
            Isa::Avx2 | Isa::AvxVnni | Isa::Avx512Vnni | Isa::Avx512 { .. } | Isa::Neon(_) => false,
        }
    }

    /// As [`std::env::consts::ARCH`] spells it.
    pub fn architecture(self) -> &'static str {
        match self {
            Isa::Avx2 | Isa::AvxVnni | Isa::Avx512Vnni | Isa::Avx512 { .. } => "x86_64",
            Isa::Neon(_) => "aarch64",
            Isa::Rvv { .. } | Isa::Rv64 => "riscv64",
        }
    }
}

/// Its name in hardware keys.
impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Isa::Avx2 => "avx2",
            Isa::AvxVnni => "avx-vnni",
            Isa::Avx512Vnni => "avx512-vnni-256",
            Isa::Avx512 { vnni: false } => "avx512",
            Isa::Avx512 { vnni: true } => "avx512-vnni",
            Isa::Neon(NeonDot::None) => "neon",
            Isa::Neon(NeonDot::SameSign) => "neon-dotprod",
            Isa::Neon(NeonDot::MixedSign) => "neon-i8mm",
            Isa::Rvv { vlen, zvfh } => return write!(f, "rvv{vlen}{}", if zvfh { "-zvfh" } else { "" }),
            Isa::Rv64 => "rv64gc",
        })
    }
}

/// A CPU. Sizes are in bytes, and rates are those of one core.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cpu {
    pub isa: Isa,
    pub threads: usize,
    /// fp32 lanes in a vector.
    pub lanes: usize,
    pub vector_registers: usize,
    pub fmas_per_cycle: usize,
    pub fma_latency: usize,
    pub loads_per_cycle: usize,
    pub cache_line: usize,
    pub l1: usize,
    pub l2: usize,
    /// The last level, shared between cores.
    pub l3: usize,
    pub cycles_per_second: f64,
    pub memory_bytes_per_cycle: f64,
}

impl Cpu {
    /// A typical AVX2 core. Detection overwrites what it can learn.
    pub fn avx2(threads: usize) -> Cpu {
        Cpu {
            isa: Isa::Avx2,
            threads,
            lanes: 8,
            vector_registers: 16,
            fmas_per_cycle: 2,
            fma_latency: 4,
            loads_per_cycle: 2,
            cache_line: 64,
            l1: 32 << 10,
            l2: 512 << 10,
            l3: 16 << 20,
            cycles_per_second: 3e9,
            memory_bytes_per_cycle: 5.0,
        }
    }

    /// A typical core that has this instruction set.
    pub fn typical(isa: Isa, threads: usize) -> Cpu {
        let avx2 = Cpu { isa, ..Cpu::avx2(threads) };
        // The X60 of the SpacemiT K1: in order, with 512 KiB of last-level cache for each four cores.
        let x60 = Cpu {
            vector_registers: 32,
            fmas_per_cycle: 1,
            loads_per_cycle: 1,
            l2: 128 << 10,
            l3: 512 << 10,
            cycles_per_second: 1.6e9,
            memory_bytes_per_cycle: 2.0,
            ..avx2
        };
        match isa {
            Isa::Avx2 | Isa::AvxVnni | Isa::Avx512Vnni => avx2,
            // A Skylake or Ice Lake server.
            Isa::Avx512 { .. } => Cpu { lanes: 16, vector_registers: 32, l2: 1 << 20, ..avx2 },
            // A Cortex-A76.
            Isa::Neon(_) => {
                Cpu { lanes: 4, vector_registers: 32, l1: 64 << 10, l3: 2 << 20, cycles_per_second: 2.4e9, ..avx2 }
            }
            Isa::Rvv { vlen, .. } => Cpu { lanes: vlen / 32, ..x60 },
            // A vector is four scalar registers, and takes four cycles.
            Isa::Rv64 => Cpu {
                lanes: 4,
                vector_registers: 7,
                fma_latency: 2,
                cycles_per_second: x60.cycles_per_second / 4.0,
                memory_bytes_per_cycle: x60.memory_bytes_per_cycle * 4.0,
                ..x60
            },
        }
    }
}
