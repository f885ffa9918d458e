//! Replaces the operations that RISC-V lacks, or has a cheaper way to do, whether it has vectors or not.

use rtvm_kir::{BinaryOp, Comparison, Kernel, Scalar, UnaryOp};

use super::Special;
use super::typed::Typed;
use crate::cpu::machine::{Class, Lanes, Op, Program, Register};

/// Whether it gives every lane the same value, from no other vector.
pub fn is_uniform(op: &Op) -> bool {
    match op {
        Op::Load(place) => place.stride == 0 && place.lanes == Lanes::All,
        _ => matches!(op, Op::Constant(_) | Op::FromInteger),
    }
}

pub fn select(program: Program, kernel: &Kernel) -> Typed {
    let mut is_integer: Vec<_> = kernel.vars.iter().map(|ty| ty.scalar == Scalar::I32).collect();
    is_integer.resize(program.classes.len(), false);
    let writes = program.writes();
    let (mut constants, mut never_nan) = (vec![None; writes.len()], vec![false; writes.len()]);
    let mut typed = Typed { program, is_integer };
    for instruction in typed.program.take_instructions() {
        let Some(result) = instruction.result else {
            typed.program.instructions.push(instruction);
            continue;
        };
        let is_number = |register: Register| never_nan[register.0 as usize];
        let is_bound = |register: Register| constants[register.0 as usize].is_some_and(|c: f32| c.is_sign_positive());
        let mut push = |op, operands: &[Register]| typed.push(op, Some(result), operands);
        let extreme = |op| Op::Riscv(Special::Extreme(op));
        match (instruction.op, &instruction.operands[..]) {
            (Op::Clamp(op) | Op::Binary(op @ (BinaryOp::Min | BinaryOp::Max)), &[a, b])
                if is_number(a) && is_number(b) =>
            {
                push(extreme(op), &[a, b]);
            }
            (Op::Clamp(BinaryOp::Max), &[bound, x]) => push(Op::Select(Comparison::Less), &[x, bound, bound, x]),
            (Op::Clamp(_), &[bound, x]) => push(Op::Select(Comparison::Less), &[bound, x, bound, x]),
            (Op::Select(Comparison::Less), &[bound, x, then, otherwise])
                if (then, otherwise) == (x, bound) && is_bound(bound) =>
            {
                push(extreme(BinaryOp::Max), &[bound, x]);
            }
            (Op::AddPairProducts, &[a, b, sum]) => add_products(&mut typed, result, [a, b, sum], 16),
            (Op::AddQuadProducts, &[a, b, sum]) => add_products(&mut typed, result, [a, b, sum], 8),
            (Op::Fma, operands) if kernel.vars[result.0 as usize].scalar == Scalar::I32 => {
                push(Op::Riscv(Special::IntegerFma), operands);
            }
            (op, operands) => push(op, operands),
        }
        if let (Op::Copy, &[source]) = (instruction.op, &instruction.operands[..]) {
            typed.is_integer[result.0 as usize] = typed.holds_integers(source);
        }
        if writes[result.0 as usize] == 1 {
            let op = typed.program.instructions.last().expect("pushed above").op;
            constants[result.0 as usize] =
                if let Op::Constant(c) = op { Some(c).filter(|c| !c.is_nan()) } else { None };
            never_nan[result.0 as usize] = match op {
                Op::Constant(value) => !value.is_nan(),
                Op::Load(place) => !matches!(place.element, Scalar::F32 | Scalar::F16 | Scalar::Bf16),
                _ => matches!(op, Op::ToFloat | Op::FromInteger | Op::Riscv(Special::Extreme(_))),
            };
        }
    }
    leave_rounding_to_stores(&mut typed.program, &constants);
    typed
}

/// Templates multiply channel by channel for RISC-V, so this is only the plain way.
fn add_products(typed: &mut Typed, result: Register, [a, b, mut sum]: [Register; 3], bits: u8) {
    for first in (0..32).step_by(bits.into()) {
        let [left, right] = [(a, bits == 16), (b, true)].map(|(word, signed)| {
            let part = typed.register(Class::Vector, true);
            typed.push(Op::Riscv(Special::Bits { first, count: bits, signed }), Some(part), &[word]);
            part
        });
        let next = if first + bits == 32 { result } else { typed.register(Class::Vector, true) };
        typed.push(Op::Riscv(Special::IntegerFma), Some(next), &[left, right, sum]);
        sum = next;
    }
}

/// Rounding takes five instructions, and a store of integers does it anyway. Whole bounds between the two change nothing.
fn leave_rounding_to_stores(program: &mut Program, constants: &[Option<f32>]) {
    let (reads, writes) = (program.reads(), program.writes());
    let mut rounded_later = vec![false; reads.len()];
    let is_whole = |register: Register| constants[register.0 as usize].is_some_and(|value| value.fract() == 0.0);
    for instruction in program.instructions.iter_mut().rev() {
        let is_rounded = instruction.result.is_some_and(|result| rounded_later[result.0 as usize]);
        let value = match (instruction.op, &instruction.operands[..]) {
            (Op::Store(place), &[_, value, ..]) if place.element != Scalar::F32 => value,
            (Op::Riscv(Special::Extreme(_)), &[bound, value]) if is_rounded && is_whole(bound) => value,
            (Op::Unary(UnaryOp::Round), _) if is_rounded => {
                instruction.op = Op::Copy;
                continue;
            }
            _ => continue,
        };
        rounded_later[value.0 as usize] = (reads[value.0 as usize], writes[value.0 as usize]) == (1, 1);
    }
}
