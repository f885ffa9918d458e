//! Encodes a program whose registers are given out. This file has the frame and control flow.

/// Puts one instruction, with its operands in the order of the assembly language.
macro_rules! put {
    ($self:ident, $opcode:expr, $($operand:expr),+) => {
        $self.assembler.put($opcode, &[$(i64::from($operand)),+])
    };
}

mod integer;
mod scalar;
mod vector;
mod vector_memory;

use rtvm_kir::UnaryOp;

use super::assembler::Assembler;
use super::field::LINE_OFFSET;
use super::opcodes::*;
use super::registers::{self, LINK, PARAMETERS, Reg, SPARE, STACK, ZERO};
use super::{Special, Vectors};
use crate::cpu::allocate::Allocation;
use crate::cpu::frame_steps;
use crate::cpu::machine::{Class, Instruction, Op, Program, Register};

const WORD_BYTES: usize = 8;

const STACK_ALIGNMENT: usize = 16;
/// The frame starts with the parameters, and the spill slots follow.
const FIRST_SLOT: usize = 32;

/// An fp16 becomes an f32 by moving its bits into place, and a multiplication that mends the exponent's bias and the
/// subnormal numbers at once. What then reaches `LIMIT` was infinite or NaN.
mod half {
    pub const SHIFT: i64 = 13;
    pub const BITS: i32 = 0x8fff_e000_u32.cast_signed();
    pub const SCALE: f32 = (1u128 << 112) as f32;
    pub const LIMIT: f32 = 65536.0;
    pub const SPECIAL: u32 = f32::INFINITY.to_bits();
}

/// The vector registers that the encoding of a vector instruction overwrites.
pub fn temporaries(op: &Op) -> usize {
    usize::from(matches!(op, Op::Unary(UnaryOp::Round | UnaryOp::Floor | UnaryOp::Ceil) | Op::AcrossLanes(_)))
}

/// The code, and where its constants begin.
pub fn encode(program: &Program, allocation: &Allocation, vectors: Option<Vectors>) -> (Vec<u8>, usize) {
    let slot_bytes = vectors.map_or(0, |vectors| 4 * vectors.lanes).max(WORD_BYTES);
    let mut encoder = Encoder { assembler: Assembler::new(program.labels), vectors, slot_bytes };

    let used = |class: Class| {
        let numbers = allocation.numbers.iter().zip(&program.classes).filter(|(_, found)| **found == class);
        numbers.map(|(&number, _)| usize::from(number) + 1).max().unwrap_or(0)
    };
    let saved = registers::to_restore(used(Class::Integer), used(Class::Float));
    let frame_bytes = (FIRST_SLOT + allocation.stack_slots * slot_bytes).next_multiple_of(STACK_ALIGNMENT);
    encoder.enter(&saved, frame_bytes);
    let machine_register =
        |at: Register| registers::allocated(program.class_of(at), allocation.numbers[at.0 as usize], vectors);
    for Instruction { op, result, operands, temporaries } in &program.instructions {
        let (read, temporary) = (operands.map(machine_register), temporaries.map(machine_register)[0]);
        encoder.instruction(op, result.map_or(ZERO, machine_register), &read[..operands.len()], temporary);
    }
    encoder.leave(&saved, frame_bytes);
    encoder.assembler.finish(vectors)
}

struct Encoder {
    assembler: Assembler,

    vectors: Option<Vectors>,
    slot_bytes: usize,
}

fn saved_bytes(saved: &[Reg]) -> i64 {
    (WORD_BYTES * saved.len()).next_multiple_of(STACK_ALIGNMENT) as i64
}

impl Encoder {
    fn enter(&mut self, saved: &[Reg], frame_bytes: usize) {
        self.add_integer(STACK, STACK, -saved_bytes(saved));
        saved.iter().enumerate().for_each(|(at, &register)| self.spill(register, WORD_BYTES * at));
        for step in frame_steps(frame_bytes) {
            self.add_integer(STACK, STACK, -(step as i64));
            self.spill(PARAMETERS[0], 0);
        }
        (1..PARAMETERS.len()).for_each(|at| self.spill(PARAMETERS[at], WORD_BYTES * at));
    }

    fn leave(&mut self, saved: &[Reg], frame_bytes: usize) {
        self.add_integer(STACK, STACK, frame_bytes as i64);
        saved.iter().enumerate().for_each(|(at, &register)| self.reload(register, WORD_BYTES * at));
        self.add_integer(STACK, STACK, saved_bytes(saved));
        put!(self, JALR, ZERO, 0, LINK);
    }

    fn spill(&mut self, register: Reg, offset: usize) {
        self.in_frame([SD, FSD, VSE32], register, offset);
    }

    fn reload(&mut self, register: Reg, offset: usize) {
        self.in_frame([LD, FLD, VLE32], register, offset);
    }

    fn in_frame(&mut self, [integer, float, vector]: [&Opcode; 3], register: Reg, offset: usize) {
        match register {
            Reg::X(_) => self.access(integer, register, STACK, offset as i64),
            Reg::F(_) => self.access(float, register, STACK, offset as i64),
            Reg::V(_) => {
                let address = self.whole_address(STACK, offset as i64);
                put!(self, vector, register, address);
            }
        }
    }

    /// Writes code that runs unless the branch on `a` and `b` is taken.
    fn unless(&mut self, branch: &Opcode, a: Reg, b: Reg, write: impl FnOnce(&mut Encoder)) {
        let skip = self.assembler.label();
        self.assembler.branch(branch, a, b, skip);
        write(self);
        self.assembler.bind(skip);
    }

    fn instruction(&mut self, op: &Op, result: Reg, operands: &[Reg], temporary: Reg) {
        match *op {
            Op::Parameter(parameter) => self.reload(result, WORD_BYTES * parameter as usize),
            Op::Word(number) => self.access(LD, result, operands[0], (WORD_BYTES * number) as i64),
            Op::LoadInteger(element, offset) => self.load_integer(result, element, operands[0], offset),
            Op::Integer(value) => self.set_integer(result, value),
            Op::AddInteger(value) => self.add_integer(result, operands[0], value),
            Op::Scale(scale) => self.scale(result, operands[0], scale, operands.get(1).copied()),
            Op::Index(op, constant) => self.index(op, result, operands, constant),
            Op::Prefetch(offset) => {
                let (base, offset) = self.address(operands[0], offset);
                put!(self, PREFETCH_R, LINE_OFFSET.read(LINE_OFFSET.place(offset)), base);
            }

            Op::Label(label) => self.assembler.bind(label),
            Op::LoopHead(label) => self.assembler.start_loop(label),
            Op::Jump(label) => self.assembler.jump(label),
            Op::JumpIfLess(label, constant) => {
                let bound = constant.map_or_else(|| operands[1], |constant| self.integer_in(SPARE, constant));
                self.assembler.branch(BLT, operands[0], bound, label);
            }

            Op::Spill(slot) => self.spill(operands[0], FIRST_SLOT + slot * self.slot_bytes),
            Op::Reload(slot) => self.reload(result, FIRST_SLOT + slot * self.slot_bytes),
            Op::Riscv(Special::Keep) => {}

            Op::Store(place) if operands[1].is_vector() => self.store_vector(place, operands),
            _ if result.is_vector() => self.vector(op, result, operands, temporary),
            _ => self.scalar(op, result, operands),
        }
    }
}
