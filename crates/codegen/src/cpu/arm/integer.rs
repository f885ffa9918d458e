//! Index arithmetic. Any result may share its register with an operand.

use rtvm_kir::IndexOp;

use super::assembler::{Assembler, PAGE, Register, SCRATCH, ZERO};
use super::forms::Form::*;

fn exact_log2(value: i64) -> Option<i64> {
    value.unsigned_abs().is_power_of_two().then(|| value.trailing_zeros().into())
}

impl Assembler {
    /// The second operand, which is in the scratch register if it is a constant.
    fn second(&mut self, operands: &[Register], constant: Option<i64>) -> Register {
        match constant {
            None => operands[1],
            Some(0) => ZERO,
            Some(value) => {
                self.set_integer(SCRATCH, value);
                SCRATCH
            }
        }
    }

    pub fn compare(&mut self, operands: &[Register], constant: Option<i64>) {
        match constant {
            Some(value @ 0..PAGE) => self.put(CmpSmall, &[operands[0], value]),
            Some(value) if (1 - PAGE..0).contains(&value) => self.put(CmnSmall, &[operands[0], -value]),
            _ => {
                let second = self.second(operands, constant);
                self.put(Cmp, &[operands[0], second]);
            }
        }
    }

    pub fn scale(&mut self, result: Register, x: Register, scale: i64, addend: Option<Register>) {
        let addend = addend.unwrap_or(ZERO);
        if let Some(shift) = exact_log2(scale) {
            return self.put(if scale < 0 { SubShifted } else { AddShifted }, &[result, addend, x, shift]);
        }
        self.set_integer(SCRATCH, scale);
        self.put(Madd, &[result, x, SCRATCH, addend]);
    }

    pub fn index(&mut self, op: IndexOp, result: Register, operands: &[Register], constant: Option<i64>) {
        let a = operands[0];
        match (op, constant.and_then(exact_log2)) {
            (IndexOp::Div, Some(shift)) => return self.put(Lsr, &[result, a, shift]),
            (IndexOp::Rem, Some(0)) => return self.put(Mov, &[result, ZERO]),
            (IndexOp::Rem, Some(shift)) => return self.put(KeepBitsUpTo, &[result, a, shift - 1]),
            _ => {}
        }
        let b = self.second(operands, constant);
        match op {
            IndexOp::Mul => self.put(Mul, &[result, a, b]),
            IndexOp::Xor => self.put(Eor, &[result, a, b]),
            IndexOp::Div => self.put(Udiv, &[result, a, b]),
            IndexOp::Rem => {
                let quotient = self.second_scratch();
                self.put(Udiv, &[quotient, a, b]);
                self.put(Msub, &[result, quotient, b, a]);
            }
            IndexOp::Min | IndexOp::Max => {
                self.put(Cmp, &[a, b]);
                self.put(if op == IndexOp::Min { CselLess } else { CselGreater }, &[result, a, b]);
            }
        }
    }
}
