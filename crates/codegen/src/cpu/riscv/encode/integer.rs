//! Indices and addresses. Any result may share its register with an operand.

use rtvm_kir::{IndexOp, Scalar};

use super::Encoder;
use crate::cpu::riscv::assembler::upper_and_lower;
use crate::cpu::riscv::field::IMMEDIATE;
use crate::cpu::riscv::opcodes::*;
use crate::cpu::riscv::registers::{Reg, SCRATCH, SPARE, STACK, ZERO};

fn power_of_two(value: i64) -> Option<u32> {
    u64::try_from(value).ok().filter(|value| value.is_power_of_two()).map(u64::ilog2)
}

impl Encoder {
    pub(super) fn set_integer(&mut self, result: Reg, value: i64) {
        let (upper, lower) = upper_and_lower(value);
        if lower == value {
            return put!(self, ADDI, result, ZERO, value);
        }
        let is_short = i32::try_from(value).is_ok();
        if is_short {
            put!(self, LUI, result, upper);
        } else {
            self.set_integer(result, value.wrapping_sub(lower) >> 12);
            put!(self, SLLI, result, result, 12);
        }
        if lower != 0 {
            put!(self, if is_short { ADDIW } else { ADDI }, result, result, lower);
        }
    }

    /// A register that holds the value: `scratch`, unless it is zero.
    pub(super) fn integer_in(&mut self, scratch: Reg, value: i64) -> Reg {
        if value == 0 {
            return ZERO;
        }
        self.set_integer(scratch, value);
        scratch
    }

    pub(super) fn add_integer(&mut self, result: Reg, operand: Reg, value: i64) {
        if value == 0 && result == operand {
            return;
        }
        if IMMEDIATE.holds(value) {
            put!(self, ADDI, result, operand, value);
        } else if result != STACK && IMMEDIATE.holds(value - value / 2) {
            put!(self, ADDI, result, operand, value / 2);
            put!(self, ADDI, result, result, value - value / 2);
        } else {
            self.set_integer(SCRATCH, value);
            put!(self, ADD, result, operand, SCRATCH);
        }
    }

    /// A base and an offset that a scalar access can take.
    pub(super) fn address(&mut self, base: Reg, offset: i64) -> (Reg, i64) {
        let (_, lower) = upper_and_lower(offset);
        (self.whole_address(base, offset - lower), lower)
    }

    pub(super) fn whole_address(&mut self, base: Reg, offset: i64) -> Reg {
        if offset == 0 {
            return base;
        }
        self.add_integer(SCRATCH, base, offset);
        SCRATCH
    }

    pub(super) fn access(&mut self, opcode: &Opcode, value: Reg, base: Reg, offset: i64) {
        let (base, offset) = self.address(base, offset);
        put!(self, opcode, value, offset, base);
    }

    /// The bits of a float are loaded as a signed integer of its size.
    pub(super) fn load_integer(&mut self, result: Reg, element: Scalar, base: Reg, offset: i64) {
        let signed = [LB, LH, LW, LD][element.bytes().ilog2() as usize];
        self.access(if element == Scalar::U8 { LBU } else { signed }, result, base, offset);
    }

    pub(super) fn scale(&mut self, result: Reg, operand: Reg, scale: i64, addend: Option<Reg>) {
        let product = if addend.is_some() { SCRATCH } else { result };
        match (power_of_two(scale), addend) {
            (Some(0), Some(addend)) => return put!(self, ADD, result, addend, operand),
            (Some(shift), _) => put!(self, SLLI, product, operand, shift),
            (None, _) => {
                self.set_integer(SCRATCH, scale);
                put!(self, MUL, product, operand, SCRATCH);
            }
        }
        if let Some(addend) = addend {
            put!(self, ADD, result, addend, product);
        }
    }

    pub(super) fn index(&mut self, op: IndexOp, result: Reg, operands: &[Reg], constant: Option<i64>) {
        let a = operands[0];
        match (op, constant.and_then(power_of_two)) {
            (IndexOp::Div, Some(shift)) => return put!(self, SRLI, result, a, shift),
            (IndexOp::Rem, Some(shift @ ..12)) => return put!(self, ANDI, result, a, (1 << shift) - 1),
            _ => {}
        }
        let b = constant.map_or_else(|| operands[1], |constant| self.integer_in(SCRATCH, constant));
        match op {
            IndexOp::Mul => put!(self, MUL, result, a, b),
            IndexOp::Div => put!(self, DIVU, result, a, b),
            IndexOp::Rem => put!(self, REMU, result, a, b),
            IndexOp::Xor => put!(self, XOR, result, a, b),
            IndexOp::Min | IndexOp::Max => {
                let (first, other) = if result == b { (b, a) } else { (a, b) };
                self.add_integer(result, first, 0);
                let (low, high) = if op == IndexOp::Min { (result, other) } else { (other, result) };
                self.unless(BGE, high, low, |this| this.add_integer(result, other, 0));
            }
        }
    }

    /// `a * b + addend`, on 32 bits.
    pub(super) fn multiply_add_integers(&mut self, result: Reg, [a, b, addend]: [Reg; 3]) {
        put!(self, MULW, SPARE, a, b);
        put!(self, ADDW, result, addend, SPARE);
    }
}
