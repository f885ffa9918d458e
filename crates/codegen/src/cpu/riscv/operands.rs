//! Fits operands to what instructions can take, before registers are given out.

use std::collections::VecDeque;

use super::Special;
use super::field::IMMEDIATE;
use super::select::writes;
use crate::cpu::allocate::intervals;
use crate::cpu::machine::{Class, Instruction, Op, Program, Register};

/// How many far addresses, and how many constants, wait in registers for another use.
const REMEMBERED: usize = 14;
/// How many addresses are computed together, and how many where integer factors need registers too.
const BATCH: usize = 12;
const BATCH_BESIDE_FACTORS: usize = 8;

/// The values that were computed last, and the registers that still hold them.
struct Recent<K>(VecDeque<(K, Register)>);

impl<K: PartialEq> Recent<K> {
    fn get_or(&mut self, key: K, compute: impl FnOnce() -> Register) -> Register {
        let known = self.0.iter().position(|(known, _)| *known == key).and_then(|at| self.0.remove(at));
        let register = known.map_or_else(compute, |(_, register)| register);
        self.0.truncate(REMEMBERED - 1);
        self.0.push_front((key, register));
        register
    }
}

pub fn ends_block(op: &Op) -> bool {
    matches!(op, Op::Label(_) | Op::LoopHead(_) | Op::Jump(_) | Op::JumpIfLess(..))
}

/// Where address arithmetic goes. An integer instruction among the multiply-adds holds the next one up, and several in
/// a row hold it up little longer. So a batch of them stands together, ahead of the accesses that need them.
#[derive(Default)]
struct Batch {
    end: usize,
    len: usize,
    most: usize,
    /// The integers that are written after it.
    written: Vec<Register>,
    /// The place after the last vector load. A batch that starts there is out of the way before the next is due.
    last_load: usize,
}

impl Batch {
    fn restart(&mut self, at: usize) {
        (self.end, self.len, self.last_load) = (at, 0, at);
        self.written.clear();
    }

    fn add(&mut self, program: &mut Program, base: Register, offset: i64) -> Register {
        if self.written.contains(&base) || self.len == self.most && self.last_load == self.end {
            self.restart(program.instructions.len());
        } else if self.len == self.most {
            (self.end, self.len) = (self.last_load, 0);
        }
        let sum = program.register(Class::Integer);
        program.instructions.insert(self.end, Instruction::new(Op::AddInteger(offset), Some(sum), &[base]));
        (self.end, self.len, self.last_load) = (self.end + 1, self.len + 1, self.last_load + 1);
        sum
    }
}

/// A scalar access has an offset of 12 bits and a vector's has none. The rest of an offset becomes an instruction of
/// its own, which neighbours share. Neighbours share constants too.
pub fn prepare(program: &mut Program) {
    let writes = writes(program);
    let mut shared: Vec<_> = (0..writes.len() as u32).map(Register).collect();
    let (mut pages, mut constants) = (Recent(VecDeque::new()), Recent(VecDeque::new()));
    let has_factors = program.instructions.iter().any(|at| at.op == Op::Riscv(Special::WideningFma));
    let mut batch = Batch { most: if has_factors { BATCH_BESIDE_FACTORS } else { BATCH }, ..Batch::default() };
    let room = Vec::with_capacity(program.instructions.len() * 3 / 2);
    for mut instruction in std::mem::replace(&mut program.instructions, room) {
        instruction.operands.iter_mut().for_each(|operand| *operand = shared[operand.0 as usize]);
        let value = instruction.result.or(instruction.operands.get(1).copied());
        let class = value.map(|value| program.class_of(value));
        let offset = match (&mut instruction.op, instruction.result) {
            (Op::Load(place) | Op::Store(place) | Op::Riscv(Special::LoadRaw(place)), _) => Some(&mut place.offset),
            (Op::Prefetch(offset), _) => Some(offset),
            (Op::Constant(value), Some(result)) if class == Some(Class::Float) && writes[result.0 as usize] == 1 => {
                shared[result.0 as usize] = constants.get_or(value.to_bits(), || result);
                if shared[result.0 as usize] != result {
                    continue;
                }
                None
            }
            _ => None,
        };
        if let Some(offset) = offset {
            let base = &mut instruction.operands[0];
            let within = IMMEDIATE.read(IMMEDIATE.place(*offset));
            if within != *offset {
                *base = pages.get_or((*base, *offset - within), || batch.add(program, *base, *offset - within));
            }
            *offset = within;
            if class == Some(Class::Vector) && within != 0 {
                *base = batch.add(program, *base, std::mem::take(offset));
            }
        }
        program.instructions.push(instruction);
        match (instruction.op, instruction.result) {
            (op, _) if ends_block(&op) => {
                pages.0.clear();
                constants.0.clear();
                batch.restart(program.instructions.len());
            }
            (Op::Riscv(Special::LoadRaw(_)), _) => batch.last_load = program.instructions.len(),
            (Op::Load(_), _) => {}
            (_, Some(result)) if class == Some(Class::Integer) => {
                pages.0.retain(|((base, _), _)| *base != result);
                batch.written.push(result);
            }
            _ => {}
        }
    }
}

/// A branch compares registers, so a loop's constant bound is put in one before the loop.
pub fn hold_loop_bounds(program: &mut Program) {
    let mut bounds = vec![None; program.labels as usize];
    for instruction in &program.instructions {
        if let Op::JumpIfLess(label, bound) = instruction.op {
            bounds[label.0 as usize] = bound;
        }
    }
    let (room, mut held) = (Vec::with_capacity(program.instructions.len() * 9 / 8), vec![None; bounds.len()]);
    for mut instruction in std::mem::replace(&mut program.instructions, room) {
        if let Op::LoopHead(label) = instruction.op
            && let Some(bound) = bounds[label.0 as usize]
        {
            held[label.0 as usize] = Some(program.register(Class::Integer));
            program.instructions.push(Instruction::new(Op::Integer(bound), held[label.0 as usize], &[]));
        } else if let Op::JumpIfLess(label, _) = instruction.op
            && let Some(bound) = held[label.0 as usize]
        {
            instruction = Instruction::new(Op::JumpIfLess(label, None), None, &[instruction.operands[0], bound]);
        }
        program.instructions.push(instruction);
    }
}

/// Templates ask for their cache lines all at once. Among the multiply-adds that follow, each takes an idle slot.
pub fn spread_prefetches(program: &mut Program) {
    let (room, mut waiting) = (Vec::with_capacity(program.instructions.len()), VecDeque::<Instruction>::new());
    for instruction in std::mem::replace(&mut program.instructions, room) {
        if let Op::Prefetch(_) = instruction.op {
            waiting.push_back(instruction);
            continue;
        }
        let steps_pointer =
            matches!(instruction.op, Op::AddInteger(_)) && instruction.result == Some(instruction.operands[0]);
        if steps_pointer || ends_block(&instruction.op) {
            program.instructions.extend(waiting.drain(..));
        }
        program.instructions.push(instruction);
        if matches!(instruction.op, Op::Fma | Op::Riscv(Special::WideningFma)) {
            program.instructions.extend(waiting.pop_front());
        }
    }
    program.instructions.extend(waiting);
}

/// A multiply-add overwrites an operand, and a copy is free if it does. So a new value takes over the register of an
/// operand that is read here for the last time. A widened vector is the opposite: it must not overlap its source.
pub fn overwrite_dead(program: &mut Program) {
    let mut lives = vec![(0, 0); program.classes.len()];
    intervals(program).iter().for_each(|at| lives[at.register.0 as usize] = (at.start, at.end));
    let mut homes: Vec<_> = (0..lives.len() as u32).map(Register).collect();
    let room = Vec::with_capacity(program.instructions.len() * 9 / 8);
    for (mut instruction, at) in std::mem::replace(&mut program.instructions, room).into_iter().zip(0..) {
        if let Some(result) = instruction.result.filter(|result| lives[result.0 as usize].0 == 2 * at + 1) {
            let candidates: &[usize] = match instruction.op {
                Op::Fma => &[2, 1, 0],
                Op::Riscv(Special::IntegerFma | Special::WideningFma) => &[2],
                Op::Copy | Op::AddInteger(0) => &[0],
                _ => &[],
            };
            let ends_here = |operand: &Register| {
                lives[operand.0 as usize].1 == 2 * at && program.class_of(*operand) == program.class_of(result)
            };
            if let Some(dead) = candidates.iter().map(|&at| instruction.operands[at]).find(ends_here) {
                homes[result.0 as usize] = homes[dead.0 as usize];
            }
        }
        let registers = instruction.operands.iter_mut().chain(&mut instruction.result);
        registers.for_each(|register| *register = homes[register.0 as usize]);
        program.instructions.push(instruction);
        if let Op::Riscv(Special::Widen { .. }) = instruction.op {
            program.instructions.push(Instruction::new(Op::Riscv(Special::Keep), None, &instruction.operands));
        }
    }
}
