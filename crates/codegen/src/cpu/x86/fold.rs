//! On 512 bits, a value that is loaded for the next instruction alone becomes that instruction's memory operand.
//! A number or a constant then costs no instruction of its own, as the operand broadcasts it.

use iced_x86::Code::*;
use iced_x86::{Code, Instruction, MemoryOperand, Register};
use rtvm_kir::{BinaryOp, Scalar};

use super::vector::arithmetic;
use super::{Encoder, FIRST_SPILL_SLOT};
use crate::cpu::machine::{self, Lanes, Op, Program};

/// For each instruction, which operand of the next one it can stand as.
pub fn foldable(program: &Program, has_dot_products: bool) -> Vec<Option<usize>> {
    let reads = program.reads();
    let position = |[load, user]: &[machine::Instruction; 2]| {
        let is_plain = match load.op {
            Op::Load(place) => {
                place.element == Scalar::F32
                    && place.lanes == Lanes::All
                    && (place.stride == 0 || place.is_contiguous())
            }
            Op::Constant(_) | Op::Reload(_) => true,
            _ => false,
        };
        let value = load.result.filter(|value| is_plain && reads[value.0 as usize] == 1)?;
        let adds_in_place = || has_dot_products && user.result == Some(user.operands[2]);
        user.operands.iter().position(|&operand| operand == value).filter(|&at| match user.op {
            Op::Fma | Op::Binary(BinaryOp::Add | BinaryOp::Mul) => true,
            Op::Binary(BinaryOp::Sub | BinaryOp::Div) | Op::Clamp(_) => at == 1,
            Op::AddPairProducts => at < 2 && adds_in_place(),
            // Only the signed bytes can come from memory.
            Op::AddQuadProducts => at == 1 && adds_in_place(),
            _ => false,
        })
    };
    program.instructions.array_windows().map(position).collect()
}

impl Encoder {
    /// `code` with this word in every lane of its last operand.
    pub(super) fn with_word(&mut self, code: Code, result: Register, x: Register, word: u32) {
        let code = self.form(code);
        self.assembler.put_with_constant(&[word], |word| {
            Instruction::with3(code, result, x, MemoryOperand { is_broadcast: true, ..word })
        });
    }

    /// Encodes `user`, whose operand number `at` is what `load` would have fetched, relative to `base`.
    pub(super) fn folded(
        &mut self,
        (load, base): (Op, Register),
        (user, at): (Op, usize),
        result: Register,
        operands: &[Register],
    ) {
        let (code, other) = match user {
            Op::Fma => self.start_fma(at, result, operands),
            Op::AddPairProducts => (EVEX_Vpdpwssd_zmm_k1z_zmm_zmmm512b32, operands[1 - at]),
            Op::AddQuadProducts => (EVEX_Vpdpbusd_zmm_k1z_zmm_zmmm512b32, operands[0]),
            Op::Binary(op) | Op::Clamp(op) => (arithmetic(op), operands[1 - at]),
            _ => unreachable!("`foldable` admits no other"),
        };
        let memory = match load {
            Op::Constant(value) => return self.with_word(code, result, other, value.to_bits()),
            Op::Reload(slot) => self.in_frame(FIRST_SPILL_SLOT + slot, 0),
            Op::Load(place) => MemoryOperand { is_broadcast: place.stride == 0, ..self.address(base, place.offset) },
            _ => unreachable!("`foldable` admits no other"),
        };
        put!(self, code, result, other, memory);
    }

    /// Brings one operand into `result`. Gives the form that takes operand `at` from memory, and its other register.
    fn start_fma(&mut self, at: usize, result: Register, operands: &[Register]) -> (Code, Register) {
        let &[a, b, sum] = operands else { unreachable!("it has three operands") };
        let factor = if at == 0 { b } else { a };
        let (code, first, other) = match at {
            2 if result == b => (VEX_Vfmadd213ps_ymm_ymm_ymmm256, b, a),
            2 => (VEX_Vfmadd213ps_ymm_ymm_ymmm256, a, b),
            _ if result == factor => (EVEX_Vfmadd132ps_zmm_k1z_zmm_zmmm512b32_er, factor, sum),
            _ => (VEX_Vfmadd231ps_ymm_ymm_ymmm256, sum, factor),
        };
        self.copy(result, first);
        (code, other)
    }
}
