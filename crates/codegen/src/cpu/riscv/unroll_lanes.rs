//! For a core without vectors: each lane gets a scalar register, and each instruction is repeated for each lane.

use super::select::is_uniform;
use super::typed::Typed;
use crate::cpu::machine::{Class, Instruction, Lanes, Op, Place, Register, Registers};
use crate::lanes::fold_halves;

/// For each of the program's registers, the register of its first lane, and the step to that of the next. Where all lanes
/// are the same they share one, and an index keeps its own.
struct Homes(Vec<(u32, u32)>);

impl Homes {
    fn new(typed: &mut Typed, lanes: usize) -> Homes {
        let writes = typed.program.writes();
        let mut is_shared = vec![false; writes.len()];
        for Instruction { op, result, .. } in &typed.program.instructions {
            result.iter().for_each(|at| is_shared[at.0 as usize] = is_uniform(op) && writes[at.0 as usize] == 1);
        }
        let home = |register: Register| {
            if typed.program.class_of(register) == Class::Integer {
                return (register.0, 0);
            }
            let (first, class) = (typed.program.classes.len() as u32, typed.lane_class(register));
            let count = if is_shared[register.0 as usize] { 1 } else { lanes };
            for _ in 0..count {
                typed.register(class, false);
            }
            (first, u32::from(count > 1))
        };
        Homes((0..writes.len() as u32).map(Register).map(home).collect())
    }

    fn lane(&self, register: Register, lane: usize) -> Register {
        let (first, step) = self.0[register.0 as usize];
        Register(first + step * lane as u32)
    }
}

pub fn unroll_lanes(typed: &mut Typed, lanes: usize) {
    let homes = Homes::new(typed, lanes);
    let of = |register, lane| homes.lane(register, lane);
    for instruction @ Instruction { op, result, operands, .. } in typed.program.take_instructions() {
        let in_lane = |op, lane| Instruction {
            op,
            result: result.map(|result| of(result, lane)),
            operands: Registers::of(operands.iter().map(|&operand| of(operand, lane))),
            ..instruction
        };
        let has_lanes = result.is_some_and(|result| of(result, 0) != of(result, 1));
        match (op, result) {
            (Op::Load(place), Some(result)) if has_lanes => {
                let loaded = if place.lanes == Lanes::Counted { 0 } else { place.lanes.most(lanes) };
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
                let parts = (0..lanes).map(|lane| of(operands[0], lane)).collect();
                let whole = fold_halves(parts, |&low, &high| {
                    let folded = typed.register(Class::Float, false);
                    typed.push(Op::Binary(op), Some(folded), &[low, high]);
                    folded
                });
                (0..lanes).for_each(|lane| typed.push(Op::Copy, Some(of(result, lane)), &[whole]));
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
    for lane in 0..place.lanes.most(lanes) {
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
