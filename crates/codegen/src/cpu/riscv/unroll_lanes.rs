//! For a core without vectors: each lane gets a scalar register, and each instruction is repeated for each lane.

use super::Typed;
use super::select::{is_uniform, writes};
use crate::cpu::machine::{Class, Instruction, Lanes, Op, Place, Register, Registers};

pub fn unroll_lanes(typed: &mut Typed, lanes: usize) {
    let writes = writes(&typed.program);
    let mut is_shared = vec![false; writes.len()];
    for Instruction { op, result, .. } in &typed.program.instructions {
        result.iter().for_each(|at| is_shared[at.0 as usize] = is_uniform(op) && writes[at.0 as usize] == 1);
    }
    // The register of each one's first lane, and the step to that of the next.
    let mut homes = Vec::with_capacity(writes.len());
    for register in (0..writes.len() as u32).map(Register) {
        let (is_index, class) = (typed.program.class_of(register) == Class::Integer, typed.lane_class(register));
        let first = typed.program.classes.len() as u32;
        let count = if is_shared[register.0 as usize] { 1 } else { lanes };
        (0..count).filter(|_| !is_index).for_each(|_| _ = typed.register(class, false));
        homes.push(if is_index { (register.0, 0) } else { (first, u32::from(count > 1)) });
    }
    let of = |register: Register, lane: usize| {
        let (first, step) = homes[register.0 as usize];
        Register(first + step * lane as u32)
    };
    for instruction @ Instruction { op, result, operands, .. } in typed.take() {
        let in_lane = |op, lane| Instruction {
            op,
            result: result.map(|result| of(result, lane)),
            operands: Registers::of(operands.iter().map(|&operand| of(operand, lane))),
            ..instruction
        };
        let has_lanes = result.is_some_and(|result| homes[result.0 as usize].1 > 0);
        match (op, result) {
            (Op::Load(place), Some(result)) if has_lanes => {
                let loaded = match place.lanes {
                    Lanes::All => lanes,
                    Lanes::First(count) => count,
                    Lanes::Counted => 0,
                };
                (loaded..lanes).for_each(|lane| typed.push(Op::Constant(0.0), Some(of(result, lane)), &[]));
                for_each_lane(typed, place, &operands, lanes, |typed, lane, place| {
                    typed.push(Op::Load(place), Some(of(result, lane)), &operands[..1]);
                });
            }
            (Op::Store(place), _) => for_each_lane(typed, place, &operands, lanes, |typed, lane, place| {
                typed.push(Op::Store(place), None, &[operands[0], of(operands[1], lane)]);
            }),
            (Op::Blend(blended), Some(result)) => {
                for lane in (0..lanes).filter(|&lane| lane == blended || result != operands[0]) {
                    typed.push(Op::Copy, Some(of(result, lane)), &[of(operands[usize::from(lane == blended)], lane)]);
                }
            }
            (Op::AcrossLanes(op), Some(result)) => {
                let mut parts: Vec<_> = (0..lanes).map(|lane| of(operands[0], lane)).collect();
                while parts.len() > 1 {
                    let upper = parts.split_off(parts.len() / 2);
                    for (low, high) in parts.iter_mut().zip(upper) {
                        let folded = typed.register(Class::Float, false);
                        typed.push(Op::Binary(op), Some(folded), &[std::mem::replace(low, folded), high]);
                    }
                }
                (0..lanes).for_each(|lane| typed.push(Op::Copy, Some(of(result, lane)), &parts));
            }
            _ => {
                typed.program.instructions.extend((0..if has_lanes { lanes } else { 1 }).map(|lane| in_lane(op, lane)))
            }
        }
    }
}

/// Calls `transfer` to write the access of each lane that a load or store may touch, with that lane's own place.
pub fn for_each_lane(
    typed: &mut Typed,
    place: Place,
    operands: &[Register],
    lanes: usize,
    transfer: impl Fn(&mut Typed, usize, Place),
) {
    let done = (place.lanes == Lanes::Counted).then(|| typed.program.label());
    for lane in 0..if let Lanes::First(count) = place.lanes { count } else { lanes } {
        if let Some(done) = done {
            typed.push(Op::JumpIfLess(done, Some(lane as i64 + 1)), None, &operands[operands.len() - 1..]);
        }
        let offset = place.offset + lane as i64 * place.stride;
        transfer(typed, lane, Place { offset, stride: 0, lanes: Lanes::All, ..place });
    }
    if let Some(done) = done {
        typed.push(Op::Label(done), None, &[]);
    }
}
