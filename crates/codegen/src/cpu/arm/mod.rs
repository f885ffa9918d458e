//! The AArch64 encoder, for NEON. This file has the frame and control flow.

mod assembler;
mod excess;
mod forms;
mod hoist;
mod integer;
mod memory;
mod products;
mod select;

use rtvm_kir::{Kernel, NeonDot, Scalar};

use self::assembler::{Assembler, Register, STACK_POINTER, Span};
use self::forms::Form::{self, *};

pub use self::select::Selected;
use super::allocate::{Allocation, allocate};
use super::lower::lower;
use super::machine::{self, Class, Instruction, Op, Program};
use super::{Code, frame_steps};
use crate::Error;

/// `x16`, `x17` and `x30` are the assembler's, `x18` belongs to the platform on macOS, and `x29` points to the frame.
const INTEGERS: [Register; 26] =
    [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28];
const VECTORS: usize = 32;
const LANES: usize = 4;
const FRAME_POINTER: Register = 29;
const SAVED_INTEGERS: [Register; 12] = [FRAME_POINTER, 30, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28];
/// The caller keeps only their lower halves.
const SAVED_VECTORS: [Register; 8] = [8, 9, 10, 11, 12, 13, 14, 15];
const SAVED_BYTES: i64 = 8 * (SAVED_INTEGERS.len() + SAVED_VECTORS.len()) as i64;
const PARAMETERS: [Register; 3] = [0, 1, 2];
/// `pldl2keep`.
const INTO_SECOND_CACHE: i64 = 2;

// The frame, in bytes from the stack pointer up.
const SLOT_BYTES: i64 = 16;
/// A vector that is set aside within one instruction's encoding.
const ASIDE: i64 = 0;
const FIRST_PARAMETER: i64 = SLOT_BYTES;
const FIRST_SPILL: i64 = 3 * SLOT_BYTES;

pub fn compile(kernel: &Kernel, dot: NeonDot) -> Result<Code, Error> {
    let mut program = lower(kernel, LANES)?;
    program.share_constants();
    select::select(&mut program, dot);
    hoist::hoist_loads(&mut program, VECTORS);
    let allocation = allocate(&mut program, [INTEGERS.len(), VECTORS], &memory::temporaries);
    let mut assembler = encode(&program, &allocation, Span::Near);
    if !assembler.is_short() {
        assembler = encode(&program, &allocation, Span::Far);
    }
    let (bytes, instructions_end) = assembler.finish()?;
    Ok(Code { bytes, instructions_end, disassemble: forms::disassemble })
}

fn encode(program: &Program, allocation: &Allocation, span: Span) -> Assembler {
    let mut assembler = Assembler::new(program.labels, span);
    assembler.enter(FIRST_SPILL + allocation.stack_slots as i64 * SLOT_BYTES);
    let is_integer = |register| program.class_of(register) == Class::Integer;
    let machine_register = |register: machine::Register| {
        let number = allocation.numbers[register.0 as usize];
        if is_integer(register) { INTEGERS[usize::from(number)] } else { number.into() }
    };
    for Instruction { op, result, operands, temporaries } in &program.instructions {
        let (read, overwritten) = (operands.map(machine_register), temporaries.map(machine_register));
        let (written, read) = (result.map_or(0, machine_register), &read[..operands.len()]);
        let spilled_at = |slot: usize| FIRST_SPILL + slot as i64 * SLOT_BYTES;
        let writes_integer = result.is_some_and(is_integer);
        match *op {
            Op::Spill(slot) => {
                let form = if is_integer(operands[0]) { StrX } else { StrQ };
                assembler.access(form, read[0], STACK_POINTER, spilled_at(slot));
            }
            Op::Reload(slot) => {
                assembler.access(if writes_integer { LdrX } else { LdrQ }, written, STACK_POINTER, spilled_at(slot));
            }
            _ => assembler.instruction(op, written, read, &overwritten[..temporaries.len()]),
        }
        if writes_integer {
            assembler.note_write(written);
        }
    }
    assembler.leave();
    assembler
}

impl Assembler {
    fn transfer_saved(&mut self, integers: Form, vectors: Form) {
        let saved = SAVED_INTEGERS.map(|x| (integers, x)).into_iter().chain(SAVED_VECTORS.map(|v| (vectors, v)));
        saved.zip(0..).for_each(|((form, register), word)| self.access(form, register, STACK_POINTER, 8 * word));
    }

    fn enter(&mut self, frame_bytes: i64) {
        self.add_integer(STACK_POINTER, STACK_POINTER, -SAVED_BYTES);
        self.transfer_saved(StrX, StrD);
        self.add_integer(FRAME_POINTER, STACK_POINTER, 0);
        for step in frame_steps(frame_bytes as usize) {
            self.add_integer(STACK_POINTER, STACK_POINTER, -(step as i64));
            self.access(StrX, FRAME_POINTER, STACK_POINTER, 0);
        }
        for register in PARAMETERS {
            self.access(StrX, register, STACK_POINTER, FIRST_PARAMETER + 8 * register);
        }
    }

    fn leave(&mut self) {
        self.add_integer(STACK_POINTER, FRAME_POINTER, 0);
        self.transfer_saved(LdrX, LdrD);
        self.add_integer(STACK_POINTER, STACK_POINTER, SAVED_BYTES);
        self.put(Ret, &[]);
    }

    fn instruction(&mut self, op: &Op, result: Register, operands: &[Register], temporaries: &[Register]) {
        match *op {
            Op::Parameter(parameter) => {
                self.access(LdrX, result, STACK_POINTER, FIRST_PARAMETER + 8 * parameter as i64)
            }
            Op::Word(number) => self.access(LdrX, result, operands[0], 8 * number as i64),
            Op::LoadInteger(element, offset) => {
                self.access(if element == Scalar::I32 { Ldrsw } else { LdrX }, result, operands[0], offset);
            }
            Op::Integer(value) => self.set_integer(result, value),
            Op::AddInteger(value) => self.add_integer(result, operands[0], value),
            Op::Scale(scale) => self.scale(result, operands[0], scale, operands.get(1).copied()),
            Op::Index(op, constant) => self.index(op, result, operands, constant),

            Op::FromInteger => {
                self.put(ScvtfInteger, &[result, operands[0]]);
                self.put(Dup, &[result, result, 0]);
            }
            Op::Copy => self.copy(result, operands[0]),
            Op::Blend(lane) => self.in_place(result, operands, |this, changed| {
                this.put(InsS, &[changed, lane as i64, operands[1], lane as i64]);
            }),
            Op::Load(place) => self.load(place, result, operands, temporaries),
            Op::Store(place) => self.store(place, operands, temporaries),
            // A hint does not mind being a few bytes early.
            Op::Prefetch(offset) => self.access(Prfm, INTO_SECOND_CACHE, operands[0], offset & !7),
            Op::Neon(Selected::Plain(form)) => self.put_vectors(form, result, operands),
            Op::Neon(Selected::InPlace(form)) => {
                self.in_place(result, operands, |this, changed| this.put_vectors(form, changed, &operands[1..]));
            }
            Op::Neon(Selected::ShiftLeft(bits)) => self.put(ShlWords, &[result, operands[0], bits.into()]),
            Op::Neon(Selected::LoadFirst(offset)) => self.access(LdrS, result, operands[0], offset),
            Op::Neon(Selected::Literal(lanes)) => self.load_literal(result, lanes),

            Op::Label(label) | Op::LoopHead(label) => self.bind(label),
            Op::Jump(label) => self.jump(Branch, label),
            Op::JumpIfLess(label, constant) => {
                self.compare(operands, constant);
                self.jump(BranchLess, label);
            }
            _ => unreachable!("instructions were selected for {op:?}"),
        }
    }

    fn put_vectors(&mut self, form: Form, result: Register, operands: &[Register]) {
        let mut all = [result; 3];
        all[1..=operands.len()].copy_from_slice(operands);
        self.put(form, &all[..=operands.len()]);
    }

    fn copy(&mut self, result: Register, value: Register) {
        if result != value {
            self.put(Orr, &[result, value, value]);
        }
    }

    /// `change` works on the first operand in place. Only where that was spilled can the result be another register.
    fn in_place(&mut self, result: Register, operands: &[Register], change: impl Fn(&mut Self, Register)) {
        let changed = operands[0];
        if result == changed || !operands.contains(&result) {
            self.copy(result, changed);
            return change(self, result);
        }
        self.access(StrQ, changed, STACK_POINTER, ASIDE);
        change(self, changed);
        self.copy(result, changed);
        self.access(LdrQ, changed, STACK_POINTER, ASIDE);
    }
}
