//! The RISC-V back end, for RV64GC with or without version 1.0 of the vector extension.
//!
//! A kernel's vector is a group of one, two or four registers, as its lanes ask. Without the extension it is so many
//! scalar registers.

mod addresses;
mod assembler;
mod disassemble;
mod encode;
mod field;
mod opcodes;
mod operands;
mod registers;
mod scalars;
mod schedule;
mod select;
mod typed;
mod unroll_lanes;
mod vector_state;

use rtvm_kir::{BinaryOp, Cpu, Isa, Kernel, Scalar, Type};

use super::machine::Place;
use super::{Code, allocate, lower};
use crate::Error;

/// What [`Op`](super::machine::Op) lacks for RISC-V.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Special {
    /// `Min` or `Max` that gives the other operand for a NaN.
    Extreme(BinaryOp),
    /// `a * b + c` on 32-bit integers.
    IntegerFma,
    /// The same, with factors of 16 bits: a scalar and a vector.
    WideningFma,
    /// Some of the bits of each 32-bit integer, as a number.
    Bits { first: u8, count: u8, signed: bool },
    /// Loads a vector of elements as they are, however narrow.
    LoadRaw(Place),
    /// Turns such a vector into one of `I16`, `I32` or `F32`.
    Widen { from: Scalar, to: Scalar },
    /// Does nothing, but keeps its operand's register from the result of the instruction before.
    Keep,
}

#[derive(Clone, Copy)]
struct Vectors {
    lanes: usize,
    /// The registers that hold one vector of 32-bit lanes: LMUL.
    group: usize,
    zvfh: bool,
}

pub fn compile(kernel: &Kernel, cpu: &Cpu) -> Result<Code, Error> {
    // The schedule chooses the group, so the kernel tells its lanes.
    let lanes = kernel.vars.iter().find(|&&ty| ty != Type::INDEX).map_or(cpu.lanes, |ty| ty.lanes);
    let vectors = match cpu.isa {
        Isa::Rvv { vlen, zvfh } => Some(Vectors { lanes, group: (32 * lanes).div_ceil(vlen), zvfh }),
        _ => None,
    };
    if !lanes.is_power_of_two() || vectors.is_some_and(|vectors| vectors.group > 4) {
        return Err(Error::Unsupported(format!("vectors of {lanes} lanes")));
    }
    let mut typed = select::select(lower::lower(kernel, lanes)?, kernel);
    match vectors {
        Some(_) => scalars::use_scalar_operands(&mut typed, lanes),
        None => unroll_lanes::unroll_lanes(&mut typed, lanes),
    }
    let mut program = typed.program;
    operands::hold_loop_bounds(&mut program);
    addresses::split_offsets(&mut program);
    schedule::spread_prefetches(&mut program);
    schedule::schedule(&mut program, vectors);
    operands::overwrite_dead(&mut program);
    let temporaries = |op: &_| if vectors.is_some() { encode::temporaries(op) } else { 0 };
    let allocation = allocate::allocate(&mut program, registers::available(vectors), &temporaries);
    let (bytes, instructions_end) = encode::encode(&program, &allocation, vectors);
    Ok(Code { bytes, instructions_end, disassemble: disassemble::disassemble })
}
