//! Keeps each broadcast number in a scalar register, where the instructions that read it have a form for that, and
//! splits the loads that convert, so that their parts can be scheduled apart.

use rtvm_kir::{BinaryOp, Scalar};

use super::Special;
use super::select::is_uniform;
use super::typed::Typed;
use super::unroll_lanes::for_each_lane;
use crate::cpu::machine::{Class, Instruction, Op, Place, Register};

pub fn use_scalar_operands(typed: &mut Typed, lanes: usize) {
    let (stays_scalar, is_half) = classify(typed);
    for instruction in typed.program.take_instructions() {
        let Instruction { op, result: Some(result), operands, .. } = instruction else {
            typed.program.instructions.push(instruction);
            continue;
        };
        match op {
            _ if stays_scalar[result.0 as usize] => {
                typed.program.classes[result.0 as usize] = typed.lane_class(result);
                typed.program.instructions.push(instruction);
            }
            Op::Constant(value) if value.to_bits() == 0 => typed.program.instructions.push(instruction),
            _ if is_uniform(&op) => {
                let scalar = typed.register(typed.lane_class(result), false);
                typed.push(op, Some(scalar), &operands);
                typed.push(Op::Copy, Some(result), &[scalar]);
            }
            // Such a vector would need a group twice as large, and is rare.
            Op::Load(place) if place.element == Scalar::I64 => {
                typed.push(Op::Constant(0.0), Some(result), &[]);
                for_each_lane(typed, place, &operands, lanes, |typed, lane, place| {
                    let scalar = typed.register(Class::Float, false);
                    typed.push(Op::Load(place), Some(scalar), &operands[..1]);
                    typed.push(Op::Blend(lane), Some(result), &[result, scalar]);
                });
            }
            Op::Load(place) => load(typed, place, result, &operands, is_half[result.0 as usize]),
            Op::Riscv(Special::IntegerFma) if is_half[operands[1].0 as usize] => {
                typed.push(Op::Riscv(Special::WideningFma), Some(result), &operands);
            }
            _ => typed.program.instructions.push(instruction),
        }
    }
}

/// For each register, whether it can be a scalar, and whether it can be a vector of 16-bit factors.
fn classify(typed: &Typed) -> (Vec<bool>, Vec<bool>) {
    let writes = typed.program.writes();
    let (mut scalar, mut narrow) = (vec![false; writes.len()], vec![false; writes.len()]);
    for Instruction { op, result, operands, .. } in &typed.program.instructions {
        if let Some(result) = result.filter(|result| writes[result.0 as usize] == 1) {
            scalar[result.0 as usize] = is_uniform(op);
            narrow[result.0 as usize] =
                typed.holds_integers(result) && matches!(op, Op::Load(place) if place.element.bytes() < 4);
        }
        // Of each of these stretches of operands, one may be a scalar.
        let choices: &[_] = match op {
            Op::Binary(BinaryOp::Min | BinaryOp::Max) => &[],
            Op::Binary(_) | Op::Fma | Op::Riscv(Special::Extreme(_) | Special::IntegerFma) => &[(0, 2)],
            Op::Select(_) => &[(0, 2), (2, 4)],
            Op::Blend(_) if !typed.holds_integers(operands[1]) => &[(1, 2)],
            Op::Copy => &[(0, 1)],
            _ => &[],
        };
        let first_scalar = |&(start, end): &(usize, usize)| (start..end).find(|&at| scalar[operands[at].0 as usize]);
        let chosen = choices.iter().filter_map(first_scalar).fold(0, |set, at| set | 1 << at);
        for (_, operand) in operands.iter().enumerate().filter(|(at, _)| chosen >> at & 1 == 0) {
            scalar[operand.0 as usize] = false;
        }
    }
    let mut half: Vec<_> = narrow.iter().zip(&scalar).map(|(narrow, scalar)| narrow & !scalar).collect();
    for Instruction { op, result, operands, .. } in &typed.program.instructions {
        let is_narrow_scalar = |register: Register| scalar[register.0 as usize] && narrow[register.0 as usize];
        let widens = *op == Op::Riscv(Special::IntegerFma) && is_narrow_scalar(operands[0]);
        for (_, operand) in operands.iter().enumerate().filter(|&(at, _)| !(widens && at == 1)) {
            half[operand.0 as usize] = false;
        }
        result.iter().filter(|_| is_uniform(op)).for_each(|result| half[result.0 as usize] = false);
    }
    (scalar, half)
}

fn load(typed: &mut Typed, place: Place, result: Register, operands: &[Register], is_half: bool) {
    let from = place.element;
    let to = match (is_half, typed.holds_integers(result)) {
        (true, _) => Scalar::I16,
        (_, true) if from != Scalar::F32 => Scalar::I32,
        _ => Scalar::F32,
    };
    let raw = if from == to { result } else { typed.register(Class::Vector, false) };
    typed.push(Op::Riscv(Special::LoadRaw(place)), Some(raw), operands);
    match (from, to) {
        _ if from == to => {}
        (Scalar::I32, _) => typed.push(Op::ToFloat, Some(result), &[raw]),
        (Scalar::U8 | Scalar::I8 | Scalar::I16, Scalar::F32) => {
            let wide = typed.register(Class::Vector, true);
            typed.push(Op::Riscv(Special::Widen { from, to: Scalar::I32 }), Some(wide), &[raw]);
            typed.push(Op::ToFloat, Some(result), &[wide]);
        }
        _ => typed.push(Op::Riscv(Special::Widen { from, to }), Some(result), &[raw]),
    }
}
