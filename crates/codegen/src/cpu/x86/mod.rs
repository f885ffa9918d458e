//! The x86-64 encoder, for AVX2 with FMA and F16C and for AVX-512. This file has the frame and control flow.
//!
//! What both widths do alike is written once, in 256-bit instructions that [`forms`] widens. The rest of
//! AVX-512 is in [`avx512`].

/// Puts one instruction, in the form for the encoder's width: `put!(self, Code, operands..)`.
macro_rules! put {
    ($self:ident, $code:expr, $a:expr) => { put!(@with1 $self, $code, $a) };
    ($self:ident, $code:expr, $a:expr, $b:expr) => { put!(@with2 $self, $code, $a, $b) };
    ($self:ident, $code:expr, $a:expr, $b:expr, $c:expr) => { put!(@with3 $self, $code, $a, $b, $c) };
    ($self:ident, $code:expr, $a:expr, $b:expr, $c:expr, $d:expr) => { put!(@with4 $self, $code, $a, $b, $c, $d) };
    (@$with:ident $self:ident, $code:expr, $($operand:expr),+) => {
        $self.assembler.put(iced_x86::Instruction::$with($self.form($code), $($operand),+))
    };
}

mod assembler;
mod avx512;
mod fold;
mod forms;
mod integer;

mod memory;
mod vector;

use iced_x86::Code::*;
use iced_x86::Register::{self, *};
use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter, MemoryOperand};
use rtvm_kir::{BinaryOp, Cpu, Isa, Kernel, Scalar, UnaryOp};

use self::assembler::Assembler;
use super::allocate::{Allocation, allocate};
use super::lower::lower;
use super::machine::{self, Class, Instruction, Op, Program};
use super::{Code, Listing, frame_steps};
use crate::Error;

/// `rax` and `rdx` are left out: they serve as scratch within one instruction's encoding, and division needs them.
const INTEGERS: [Register; 13] = [RCX, RSI, RDI, R8, R9, R10, R11, RBX, RBP, R12, R13, R14, R15];
const CALLEE_SAVED: [Register; 6] = [RBX, RBP, R12, R13, R14, R15];
const PARAMETERS: [Register; 3] = [RDI, RSI, RDX];

/// Of AVX-512.
const WIDE_LANES: usize = 16;

// The frame, in slots of one vector from the stack pointer up.
/// A vector being stored lane by lane.
const LANES_SLOT: usize = 0;
/// The parameters, then the caller's stack pointer.
const ENTRY_SLOT: usize = 1;
const FIRST_SPILL_SLOT: usize = 2;

pub fn compile(kernel: &Kernel, isa: Isa) -> Result<Code, Error> {
    let Cpu { lanes, vector_registers, .. } = Cpu::typical(isa, 1);
    let mut program = lower(kernel, lanes)?;
    program.share_constants();
    let mut encoder = Encoder { assembler: Assembler::new(program.labels), isa, lanes, held_masks: vec![] };
    let temporaries = if encoder.is_wide() { avx512::temporaries } else { temporaries };
    let available = [INTEGERS.len(), vector_registers];
    let allocation = allocate(&mut program, available, &|op| temporaries(op, isa.has_dot_products()));
    encoder.function(&program, &allocation);
    let (bytes, instructions_end) = encoder.assembler.finish()?;
    Ok(Code { bytes, instructions_end, disassemble })
}

/// The vector registers that an instruction's encoding overwrites, on 256 bits.
fn temporaries(op: &Op, has_dot_products: bool) -> usize {
    match op {
        Op::Load(place) => usize::from(!memory::loads_at_once(place)),
        Op::Unary(UnaryOp::Neg | UnaryOp::Abs | UnaryOp::PowerOfTwo | UnaryOp::Exponent) | Op::Select(_) => 1,
        Op::Binary(BinaryOp::Min | BinaryOp::Max) => 1,
        Op::AcrossLanes(_) => 2,
        Op::Store(place) if place.element != Scalar::F32 => 2,
        Op::AddPairProducts | Op::AddQuadProducts => usize::from(!has_dot_products),
        _ => 0,
    }
}

fn disassemble(bytes: &[u8]) -> Listing {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_space_after_operand_separator(true);
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    let line = |instruction: iced_x86::Instruction| {
        let mut text = String::new();
        formatter.format(&instruction, &mut text);
        (instruction.ip() as usize, text)
    };
    Decoder::new(64, bytes, DecoderOptions::NONE).into_iter().map(line).collect()
}

struct Encoder {
    assembler: Assembler,
    isa: Isa,
    lanes: usize,
    /// How many lanes each of the lasting mask registers enables.
    held_masks: Vec<usize>,
}

fn at(base: Register, offset: i64) -> MemoryOperand {
    MemoryOperand::with_base_displ_size(base, offset, u32::from(offset != 0))
}

impl Encoder {
    fn is_wide(&self) -> bool {
        self.lanes == WIDE_LANES
    }

    fn slot_bytes(&self) -> usize {
        self.lanes * size_of::<f32>()
    }

    fn form(&self, code: iced_x86::Code) -> iced_x86::Code {
        if self.is_wide() { forms::widened(code) } else { code }
    }

    fn in_frame(&self, slot: usize, byte: usize) -> MemoryOperand {
        at(RSP, (slot * self.slot_bytes() + byte) as i64)
    }

    fn function(&mut self, program: &Program, allocation: &Allocation) {
        self.enter((FIRST_SPILL_SLOT + allocation.stack_slots) * self.slot_bytes());
        let (mut foldable, mut first_vector) = (vec![], YMM0);
        if self.is_wide() {
            self.hold_masks(program);
            (foldable, first_vector) = (fold::foldable(program, self.isa.has_dot_products()), ZMM0);
        }
        let machine_register = |register: machine::Register| {
            let number = allocation.numbers[register.0 as usize];
            match program.class_of(register) {
                Class::Integer => INTEGERS[usize::from(number)],
                Class::Vector | Class::Float => first_vector + u32::from(number),
            }
        };
        // A load that the next instruction takes as its operand: with its pointer, and which operand it is.
        let mut waiting = Option::None;
        for (number, Instruction { op, result, operands, temporaries }) in program.instructions.iter().enumerate() {
            let (read, overwritten) = (operands.map(machine_register), temporaries.map(machine_register));
            let result = result.map_or(Register::None, machine_register);
            if let Some((load, position)) = waiting.take() {
                self.folded(load, (*op, position), result, &read[..operands.len()]);
            } else if let Some(&Some(position)) = foldable.get(number) {
                waiting = Some(((*op, read[0]), position));
            } else {
                self.instruction(op, result, &read[..operands.len()], &overwritten[..temporaries.len()]);
            }
        }
        self.leave();
    }

    fn enter(&mut self, frame_bytes: usize) {
        CALLEE_SAVED.into_iter().for_each(|register| put!(self, Push_r64, register));
        put!(self, Mov_r64_rm64, RAX, RSP);
        put!(self, And_rm64_imm8, RSP, -(self.slot_bytes() as i32));
        for step in frame_steps(frame_bytes) {
            put!(self, Sub_rm64_imm32, RSP, step as i32);
            put!(self, Mov_rm64_r64, at(RSP, 0), RAX);
        }
        for (word, register) in PARAMETERS.into_iter().chain([RAX]).enumerate() {
            put!(self, Mov_rm64_r64, self.in_frame(ENTRY_SLOT, 8 * word), register);
        }
    }

    fn leave(&mut self) {
        put!(self, Mov_r64_rm64, RSP, self.in_frame(ENTRY_SLOT, 8 * PARAMETERS.len()));
        CALLEE_SAVED.into_iter().rev().for_each(|register| put!(self, Pop_r64, register));
        for code in [VEX_Vzeroupper, Retnq] {
            self.assembler.put(Ok(iced_x86::Instruction::with(code)));
        }
    }

    fn instruction(&mut self, op: &Op, result: Register, operands: &[Register], temporaries: &[Register]) {
        match *op {
            Op::Parameter(parameter) => {
                put!(self, Mov_r64_rm64, result, self.in_frame(ENTRY_SLOT, 8 * parameter as usize))
            }
            Op::Word(number) => put!(self, Mov_r64_rm64, result, at(operands[0], 8 * number as i64)),
            Op::LoadInteger(element, offset) => {
                let address = self.address(operands[0], offset);
                self.load_integer(result, element, address);
            }
            Op::Integer(value) => self.set_integer(result, value),
            Op::AddInteger(value) => self.add_integer(result, operands[0], value),
            Op::Scale(scale) => self.scale(result, operands[0], scale, operands.get(1).copied()),
            Op::Index(op, constant) => self.index(op, result, operands, constant),

            Op::Constant(value) => self.constant(result, value.to_bits()),
            Op::FromInteger => self.convert_integer(result, operands[0]),
            Op::Blend(lane) => self.blend(lane, result, operands[0], operands[1]),
            Op::Copy => self.copy(result, operands[0]),
            Op::Load(place) => self.load(place, result, operands, temporaries),
            Op::Store(place) if self.is_wide() => self.store_masked(place, operands, temporaries),
            Op::Store(place) => self.store(place, operands, temporaries),
            Op::Prefetch(offset) => {
                let address = self.address(operands[0], offset);
                put!(self, Prefetcht1_m8, address);
            }
            Op::Unary(op) => self.unary(op, result, operands[0], temporaries),
            Op::Binary(op) => self.binary(op, result, operands[0], operands[1], temporaries),
            Op::Clamp(op) => put!(self, vector::arithmetic(op), result, operands[0], operands[1]),
            Op::IntegerBinary(op) => {
                let code = if op == BinaryOp::Add { VEX_Vpaddd_ymm_ymm_ymmm256 } else { VEX_Vpsubd_ymm_ymm_ymmm256 };
                put!(self, code, result, operands[0], operands[1]);
            }
            Op::AddPairProducts => self.add_pair_products(result, operands, temporaries),
            Op::AddQuadProducts => self.add_quad_products(result, operands, temporaries),
            Op::ScaleLanes(factor) => self.scale_lanes(result, operands[0], factor.cast_unsigned()),
            Op::ToFloat => put!(self, VEX_Vcvtdq2ps_ymm_ymmm256, result, operands[0]),
            Op::Fma => self.fma(result, operands[0], operands[1], operands[2]),
            Op::Select(comparison) => self.select(comparison, result, operands, temporaries),
            Op::AcrossLanes(op) => self.across_lanes(op, result, operands[0], temporaries),

            Op::Label(label) | Op::LoopHead(label) => self.assembler.bind(label),
            Op::Jump(label) => self.assembler.jump(Jmp_rel32_64, label),
            Op::JumpIfLess(label, constant) => {
                self.compare(operands, constant);
                self.assembler.jump(Jl_rel32_64, label);
            }

            Op::Neon(_) | Op::Riscv(_) => unreachable!("another back end selects these"),
            Op::Spill(slot) => {
                let code = if INTEGERS.contains(&operands[0]) { Mov_rm64_r64 } else { VEX_Vmovaps_ymmm256_ymm };
                put!(self, code, self.in_frame(FIRST_SPILL_SLOT + slot, 0), operands[0]);
            }
            Op::Reload(slot) => {
                let code = if INTEGERS.contains(&result) { Mov_r64_rm64 } else { VEX_Vmovaps_ymm_ymmm256 };
                put!(self, code, result, self.in_frame(FIRST_SPILL_SLOT + slot, 0));
            }
        }
    }
}
