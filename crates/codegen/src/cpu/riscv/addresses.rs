//! Splits off what of an address an access cannot hold, and places that arithmetic where it delays the least.

use std::collections::VecDeque;

use super::Special;
use super::field::IMMEDIATE;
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

/// Where address arithmetic goes. An integer instruction among the multiply-adds holds the next one up, and several in
/// a row hold it up little longer. So a batch of them stands together, ahead of the accesses that need them.
#[derive(Default)]
struct Batch {
    /// The place in the program at which its next instruction goes.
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
pub fn split_offsets(program: &mut Program) {
    let writes = program.writes();
    let mut shared: Vec<_> = (0..writes.len() as u32).map(Register).collect();
    let (mut pages, mut constants) = (Recent(VecDeque::new()), Recent(VecDeque::new()));
    let has_factors = program.instructions.iter().any(|at| at.op == Op::Riscv(Special::WideningFma));
    let mut batch = Batch { most: if has_factors { BATCH_BESIDE_FACTORS } else { BATCH }, ..Batch::default() };
    for mut instruction in program.take_instructions() {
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
            (op, _) if op.ends_block() => {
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
