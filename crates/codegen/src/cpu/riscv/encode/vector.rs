//! Vector arithmetic. Any result may share its register with an operand.

use rtvm_kir::{BinaryOp, Comparison, UnaryOp};

use super::Encoder;
use crate::cpu::machine::Op;
use crate::cpu::riscv::Special;
use crate::cpu::riscv::opcodes::*;
use crate::cpu::riscv::registers::{FLOAT_SCRATCH, FLOAT_SPARE, MASK, Reg, SCRATCH, SECOND_MASK};
use crate::cpu::riscv::vector_state::Width;
use crate::float::{EXPONENT_BIAS, MANTISSA_BITS, WHOLE};

/// The forms of an operation: on two vectors, with a scalar second, and with a scalar first.
type Forms = [&'static Opcode; 3];

const LESS: Forms = [VMFLT_VV, VMFLT_VF, VMFGT_VF];

impl Encoder {
    pub(super) fn vector(&mut self, op: &Op, result: Reg, operands: &[Reg], temporary: Reg) {
        match (*op, operands) {
            (Op::Constant(_), _) => put!(self, VMV_V_I, result, 0),
            (Op::Copy, &[x]) => self.copy(result, x),
            (Op::Blend(lane), &[rest, chosen]) => {
                let lane = self.integer_in(SCRATCH, lane as i64);
                put!(self, VID, MASK);
                put!(self, VMSEQ_VX, MASK, MASK, lane);
                self.merge(result, chosen, rest);
            }
            (Op::Riscv(Special::LoadRaw(place)), _) => self.load_vector(place, result, operands),
            (Op::Riscv(Special::Widen { from, to }), &[x]) => self.widen(result, x, from, to),
            (Op::Unary(op), &[x]) => self.unary(op, result, x, temporary),
            (Op::Binary(op), &[a, b]) => self.binary(op, result, a, b),
            (Op::Riscv(Special::Extreme(BinaryOp::Min)), &[a, b]) => {
                self.in_form([VFMIN_VV, VFMIN_VF, VFMIN_VF], result, a, b);
            }
            (Op::Riscv(Special::Extreme(_)), &[a, b]) => self.in_form([VFMAX_VV, VFMAX_VF, VFMAX_VF], result, a, b),
            (Op::Fma, &[a, b, c]) if result != c && (result == a || result == b) => {
                let other = if result == a { b } else { a };
                put!(self, if other.is_vector() { VFMADD_VV } else { VFMADD_VF }, result, other, c);
            }
            (Op::Fma, &[a, b, c]) => self.accumulate([VFMACC_VV, VFMACC_VF], Width::Word, result, [a, b, c]),
            (Op::Riscv(Special::IntegerFma), &[a, b, c]) => {
                self.accumulate([VMACC_VV, VMACC_VX], Width::Word, result, [a, b, c]);
            }
            (Op::Riscv(Special::WideningFma), &[a, b, c]) => {
                self.accumulate([VWMACC_VX; 2], Width::Half, result, [a, b, c]);
            }
            (Op::IntegerBinary(op), &[a, b]) => {
                put!(self, if op == BinaryOp::Add { VADD_VV } else { VSUB_VV }, result, a, b);
            }
            (Op::ScaleLanes(factor), &[x]) if factor.cast_unsigned().is_power_of_two() => {
                put!(self, VSLL_VI, result, x, factor.trailing_zeros());
            }
            (Op::ScaleLanes(factor), &[x]) => {
                let factor = self.integer_in(SCRATCH, factor.into());
                put!(self, VMUL_VX, result, x, factor);
            }
            (Op::Riscv(Special::Bits { first, count, signed }), &[x]) => {
                put!(self, VSLL_VI, result, x, 32 - first - count);
                put!(self, if signed { VSRA_VI } else { VSRL_VI }, result, result, 32 - count);
            }
            (Op::ToFloat, &[x]) => put!(self, VFCVT_F_X, result, x),
            (Op::Select(comparison), &[left, right, then, otherwise]) => {
                let forms = match comparison {
                    Comparison::Less => LESS,
                    Comparison::LessOrEqual => [VMFLE_VV, VMFLE_VF, VMFGE_VF],
                    Comparison::Equal => [VMFEQ_VV, VMFEQ_VF, VMFEQ_VF],
                };
                self.in_form(forms, MASK, left, right);
                self.merge(result, then, otherwise);
            }
            (Op::AcrossLanes(op), &[x]) => self.across_lanes(op, result, x, temporary),
            _ => unreachable!("{op:?} has been replaced"),
        }
    }

    /// Writes instructions on elements narrower than the usual 32 bits.
    pub(super) fn at_width(&mut self, width: Width, write: impl FnOnce(&mut Encoder)) {
        self.assembler.width = width;
        write(self);
        self.assembler.width = Width::Word;
    }

    pub(super) fn copy(&mut self, result: Reg, x: Reg) {
        match x {
            _ if x == result => {}
            Reg::X(_) => put!(self, VMV_V_X, result, x),
            Reg::F(_) => put!(self, VFMV_V_F, result, x),
            Reg::V(_) => put!(self, VMV_V_V, result, x),
        }
    }

    fn in_form(&mut self, [vectors, scalar_second, scalar_first]: Forms, result: Reg, a: Reg, b: Reg) {
        match (a.is_vector(), b.is_vector()) {
            (true, true) => put!(self, vectors, result, a, b),
            (true, false) => put!(self, scalar_second, result, a, b),
            _ => put!(self, scalar_first, result, b, a),
        }
    }

    /// `then` where the mask is set.
    fn merge(&mut self, result: Reg, then: Reg, otherwise: Reg) {
        if !otherwise.is_vector() {
            put!(self, VMNAND, MASK, MASK, MASK);
        }
        self.in_form([VMERGE_VVM, VFMERGE, VFMERGE], result, otherwise, then);
    }

    /// `a * b + c`, by an instruction that adds in place and takes a vector or a scalar for its first factor.
    fn accumulate(&mut self, forms: [&Opcode; 2], width: Width, result: Reg, [a, b, c]: [Reg; 3]) {
        let sum = if result != c && (result == a || result == b) { MASK } else { result };
        let (a, b) = if b.is_vector() { (a, b) } else { (b, a) };
        self.copy(sum, c);
        self.at_width(width, |this| put!(this, forms[usize::from(!a.is_vector())], sum, a, b));
        self.copy(result, sum);
    }

    fn binary(&mut self, op: BinaryOp, result: Reg, a: Reg, b: Reg) {
        let forms = match op {
            BinaryOp::Add => [VFADD_VV, VFADD_VF, VFADD_VF],
            BinaryOp::Sub => [VFSUB_VV, VFSUB_VF, VFRSUB_VF],
            BinaryOp::Mul => [VFMUL_VV, VFMUL_VF, VFMUL_VF],
            BinaryOp::Div => [VFDIV_VV, VFDIV_VF, VFRDIV_VF],
            // vfmin and vfmax would drop a NaN.
            BinaryOp::Min | BinaryOp::Max => {
                let (low, high) = if op == BinaryOp::Min { (a, b) } else { (b, a) };
                self.in_form(LESS, MASK, low, high);
                put!(self, VMFNE_VV, SECOND_MASK, a, a);
                put!(self, VMOR, MASK, MASK, SECOND_MASK);
                return self.merge(result, a, b);
            }
        };
        self.in_form(forms, result, a, b);
    }

    fn unary(&mut self, op: UnaryOp, result: Reg, x: Reg, temporary: Reg) {
        match op {
            UnaryOp::Neg => put!(self, VFSGNJN_VV, result, x, x),
            UnaryOp::Abs => put!(self, VFSGNJX_VV, result, x, x),
            UnaryOp::Sqrt => put!(self, VFSQRT, result, x),
            UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round => self.round(op, result, x, temporary),
            UnaryOp::PowerOfTwo => {
                self.set_integer(SCRATCH, EXPONENT_BIAS.into());
                put!(self, VFCVT_X_F, result, x);
                put!(self, VADD_VX, result, result, SCRATCH);
                put!(self, VSLL_VI, result, result, MANTISSA_BITS);
            }
            UnaryOp::Exponent => {
                self.set_integer(SCRATCH, -i64::from(EXPONENT_BIAS));
                put!(self, VSRL_VI, result, x, MANTISSA_BITS);
                put!(self, VADD_VX, result, result, SCRATCH);
                put!(self, VFCVT_F_X, result, result);
            }
        }
    }

    /// Adding [`WHOLE`] pushes the fraction out. Floor and ceiling correct that, as a new rounding mode stalls the core.
    fn round(&mut self, op: UnaryOp, result: Reg, x: Reg, nearest: Reg) {
        let whole = self.float_in(FLOAT_SCRATCH, WHOLE);
        put!(self, VFSGNJX_VV, nearest, x, x);
        put!(self, VMFLT_VF, MASK, nearest, whole);
        put!(self, VFADD_VF_MASKED, nearest, nearest, whole);
        put!(self, VFSUB_VF_MASKED, nearest, nearest, whole);
        if op != UnaryOp::Round {
            let (low, high, step) = if op == UnaryOp::Floor { (x, nearest, -1.0) } else { (nearest, x, 1.0) };
            let step = self.float_in(FLOAT_SPARE, step);
            put!(self, VFSGNJ_VV, nearest, nearest, x);
            self.in_form(LESS, MASK, low, high);
            put!(self, VFADD_VF_MASKED, nearest, nearest, step);
        }
        put!(self, VFSGNJ_VV, result, nearest, x);
    }

    /// Folds the vector in half again and again. The machine's own reductions have another order, or none.
    fn across_lanes(&mut self, op: BinaryOp, result: Reg, mut x: Reg, upper: Reg) {
        let lanes = self.vectors.map_or(1, |vectors| vectors.lanes);
        for half in (0..lanes.ilog2()).rev().map(|shift| 1 << shift) {
            self.set_integer(SCRATCH, half);
            put!(self, VSLIDEDOWN_VX, upper, x, SCRATCH);
            let folded = if half == 1 { upper } else { result };
            self.binary(op, folded, std::mem::replace(&mut x, folded), upper);
        }
        put!(self, VRGATHER_VI, result, upper, 0);
    }
}
