//! Arithmetic on one lane. A 32-bit integer is kept with its sign extended. Any result may share its register with an
//! operand.

use rtvm_kir::{BinaryOp, Comparison, Scalar, UnaryOp};

use super::{Encoder, half};
use crate::cpu::machine::{Op, Place};
use crate::cpu::riscv::Special;
use crate::cpu::riscv::opcodes::*;
use crate::cpu::riscv::registers::{FLOAT_SCRATCH, FLOAT_SPARE, POOL, Reg, SCRATCH, SPARE, ZERO};
use crate::float::{EXPONENT_BIAS, MANTISSA_BITS, WHOLE};

// Rounding modes.
const TO_EVEN: i64 = 0;
const DOWN: i64 = 2;
const UP: i64 = 3;

impl Encoder {
    pub(super) fn scalar(&mut self, op: &Op, result: Reg, operands: &[Reg]) {
        let is_integer = matches!(result, Reg::X(_));
        match (*op, operands) {
            (Op::Constant(_), _) if is_integer => self.set_integer(result, 0),
            (Op::Constant(value), _) => _ = self.float_in(result, value),
            (Op::FromInteger | Op::ToFloat, &[x]) => put!(self, FCVT_S_L, result, x),
            (Op::Copy, &[x]) if is_integer => self.add_integer(result, x, 0),
            (Op::Copy, &[x]) => self.move_float(result, x),
            (Op::Load(place), &[base]) if is_integer => self.load_integer(result, place.element, base, place.offset),
            (Op::Load(place), &[base]) => self.load_float(result, place, base),
            (Op::Store(place), &[base, value]) => self.store_scalar(place, base, value),
            (Op::Unary(op), &[x]) => self.scalar_unary(op, result, x),
            (Op::Binary(op), &[a, b]) => self.scalar_binary(op, result, a, b),
            (Op::Riscv(Special::Extreme(op)), &[a, b]) => put!(self, extreme(op), result, a, b),
            (Op::Fma, &[a, b, c]) => put!(self, FMADD, result, a, b, c),
            (Op::Select(comparison), &[left, right, then, otherwise]) => {
                let compare = match comparison {
                    Comparison::Less => FLT,
                    Comparison::LessOrEqual => FLE,
                    Comparison::Equal => FEQ,
                };
                put!(self, compare, SCRATCH, left, right);
                let (first, keeps, other) =
                    if result == then { (then, BNE, otherwise) } else { (otherwise, BEQ, then) };
                self.move_float(result, first);
                self.unless(keeps, SCRATCH, ZERO, |this| this.move_float(result, other));
            }
            (Op::IntegerBinary(op), &[a, b]) => put!(self, if op == BinaryOp::Add { ADDW } else { SUBW }, result, a, b),
            (Op::Riscv(Special::IntegerFma), &[a, b, c]) => self.multiply_add_integers(result, [a, b, c]),
            (Op::ScaleLanes(factor), &[x]) => {
                let factor = self.integer_in(SCRATCH, factor.into());
                put!(self, MULW, result, x, factor);
            }
            (Op::Riscv(Special::Bits { first, count, signed }), &[x]) => {
                put!(self, SLLI, result, x, 64 - first - count);
                put!(self, if signed { SRAI } else { SRLI }, result, result, 64 - count);
            }
            _ => unreachable!("{op:?} has been replaced"),
        }
    }

    /// Puts the value in the register, which it gives back.
    pub(super) fn float_in(&mut self, register: Reg, value: f32) -> Reg {
        if value.to_bits() == 0 {
            put!(self, FMV_W_X, register, ZERO);
        } else {
            let offset = self.assembler.constant(value.to_bits());
            self.access(FLW, register, POOL, offset);
        }
        register
    }

    fn move_float(&mut self, to: Reg, from: Reg) {
        if to != from {
            put!(self, FSGNJ, to, from, from);
        }
    }

    fn load_float(&mut self, result: Reg, place: Place, base: Reg) {
        if place.element == Scalar::F32 {
            return self.access(FLW, result, base, place.offset);
        }
        self.load_integer(SPARE, place.element, base, place.offset);
        match place.element {
            Scalar::Bf16 => {
                put!(self, SLLI, SPARE, SPARE, 16);
                put!(self, FMV_W_X, result, SPARE);
            }
            Scalar::F16 => {
                self.set_integer(SCRATCH, half::BITS.into());
                put!(self, SLLI, SPARE, SPARE, half::SHIFT);
                put!(self, AND, SPARE, SPARE, SCRATCH);
                put!(self, FMV_W_X, result, SPARE);
                let scale = self.float_in(FLOAT_SCRATCH, half::SCALE);
                put!(self, FMUL, result, result, scale);
                self.unless_magnitude(BNE, result, half::LIMIT, |this| {
                    this.set_integer(SCRATCH, half::SPECIAL.into());
                    put!(this, OR, SPARE, SPARE, SCRATCH);
                    put!(this, FMV_W_X, result, SPARE);
                });
            }
            _ => put!(self, FCVT_S_L, result, SPARE),
        }
    }

    /// Writes code that the branch skips. It compares zero with whether `x` is smaller in magnitude than `limit`.
    fn unless_magnitude(&mut self, branch: &Opcode, x: Reg, limit: f32, write: impl FnOnce(&mut Encoder)) {
        let limit = self.float_in(FLOAT_SPARE, limit);
        put!(self, FSGNJX, FLOAT_SCRATCH, x, x);
        put!(self, FLT, SCRATCH, FLOAT_SCRATCH, limit);
        self.unless(branch, SCRATCH, ZERO, write);
    }

    fn store_scalar(&mut self, place: Place, base: Reg, value: Reg) {
        match (place.element.bytes(), value) {
            (4, Reg::X(_)) => self.access(SW, value, base, place.offset),
            (4, _) => self.access(FSW, value, base, place.offset),
            (bytes, _) => {
                put!(self, FCVT_W_S, SPARE, value, TO_EVEN);
                self.access(if bytes == 1 { SB } else { SH }, SPARE, base, place.offset);
            }
        }
    }

    fn scalar_unary(&mut self, op: UnaryOp, result: Reg, x: Reg) {
        match op {
            UnaryOp::Neg => put!(self, FSGNJN, result, x, x),
            UnaryOp::Abs => put!(self, FSGNJX, result, x, x),
            UnaryOp::Sqrt => put!(self, FSQRT, result, x),
            UnaryOp::Floor => self.scalar_round(DOWN, result, x),
            UnaryOp::Ceil => self.scalar_round(UP, result, x),
            UnaryOp::Round => self.scalar_round(TO_EVEN, result, x),
            UnaryOp::PowerOfTwo => {
                put!(self, FCVT_W_S, SCRATCH, x, TO_EVEN);
                put!(self, ADDI, SCRATCH, SCRATCH, EXPONENT_BIAS);
                put!(self, SLLI, SCRATCH, SCRATCH, MANTISSA_BITS);
                put!(self, FMV_W_X, result, SCRATCH);
            }
            UnaryOp::Exponent => {
                put!(self, FMV_X_W, SCRATCH, x);
                put!(self, SRLI, SCRATCH, SCRATCH, MANTISSA_BITS);
                put!(self, ADDI, SCRATCH, SCRATCH, -i64::from(EXPONENT_BIAS));
                put!(self, FCVT_S_L, result, SCRATCH);
            }
        }
    }

    fn scalar_round(&mut self, mode: i64, result: Reg, x: Reg) {
        self.move_float(result, x);
        self.unless_magnitude(BEQ, x, WHOLE, |this| {
            put!(this, FCVT_W_S, SCRATCH, x, mode);
            put!(this, FCVT_S_L, FLOAT_SCRATCH, SCRATCH);
            put!(this, FSGNJ, result, FLOAT_SCRATCH, x);
        });
    }

    fn scalar_binary(&mut self, op: BinaryOp, result: Reg, a: Reg, b: Reg) {
        match op {
            BinaryOp::Add => put!(self, FADD, result, a, b),
            BinaryOp::Sub => put!(self, FSUB, result, a, b),
            BinaryOp::Mul => put!(self, FMUL, result, a, b),
            BinaryOp::Div => put!(self, FDIV, result, a, b),
            BinaryOp::Min | BinaryOp::Max => {
                put!(self, FEQ, SCRATCH, a, a);
                put!(self, FEQ, SPARE, b, b);
                put!(self, AND, SCRATCH, SCRATCH, SPARE);
                put!(self, extreme(op), result, a, b);
                self.unless(BNE, SCRATCH, ZERO, |this| _ = this.float_in(result, f32::NAN));
            }
        }
    }
}

fn extreme(op: BinaryOp) -> &'static Opcode {
    if op == BinaryOp::Min { FMIN } else { FMAX }
}
