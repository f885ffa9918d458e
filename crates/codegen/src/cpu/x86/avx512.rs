//! What AVX-512 does its own way, most of it through mask registers.

use iced_x86::Code::*;
use iced_x86::Register::{self, EAX, K1, K2, K3, K4, K5, K6, K7, RAX};
use iced_x86::{Code, Instruction};
use rtvm_kir::{Scalar, UnaryOp};

use super::vector::low_128_bits;
use super::{Encoder, LANES_SLOT};
use crate::cpu::machine::{Lanes, Op, Place, Program};
use crate::float::{EXPONENT_BIAS, MANTISSA_BITS, SIGN_BIT};

/// Lives within one instruction's encoding.
const SCRATCH: Register = K1;
/// Each holds the first so many lanes for the whole function.
const HELD: [Register; 6] = [K2, K3, K4, K5, K6, K7];
/// An immediate of vcmpps.
const ORDERED: u32 = 0x07;

pub fn temporaries(op: &Op, has_dot_products: bool) -> usize {
    match op {
        Op::Load(place) => usize::from(!loads_at_once(place)),
        Op::Store(place) => usize::from(place.element != Scalar::F32),
        Op::AcrossLanes(_) => 1,
        Op::AddPairProducts | Op::AddQuadProducts => usize::from(!has_dot_products),
        _ => 0,
    }
}

/// Whether a load needs no step for each lane.
fn loads_at_once(place: &Place) -> bool {
    if place.stride == 0 { place.lanes == Lanes::All } else { place.is_contiguous() && place.element != Scalar::I64 }
}

impl Encoder {
    /// Sets up the masks of the program's partial vectors, so that no loop has to.
    pub(super) fn hold_masks(&mut self, program: &Program) {
        for instruction in &program.instructions {
            if let Op::Load(place) | Op::Store(place) = instruction.op
                && let (Lanes::First(count), true) = (place.lanes, place.is_contiguous())
                && let Some(&mask) = HELD.get(self.held_masks.len())
                && !self.held_masks.contains(&count)
            {
                self.set_mask(mask, (1 << count) - 1);
                self.held_masks.push(count);
            }
        }
    }

    fn set_mask(&mut self, mask: Register, bits: u32) {
        put!(self, Mov_r32_imm32, EAX, bits);
        put!(self, VEX_Kmovw_kr_r32, mask, EAX);
    }

    /// The mask register of an access; none for all lanes.
    pub(super) fn mask_of(&mut self, lanes: Lanes, operands: &[Register]) -> Register {
        match lanes {
            Lanes::All => return Register::None,
            Lanes::First(count) => match self.held_masks.iter().position(|&held| held == count) {
                Some(at) => return HELD[at],
                None => self.set_mask(SCRATCH, (1 << count) - 1),
            },
            Lanes::Counted => {
                put!(self, Xor_r32_rm32, EAX, EAX);
                put!(self, Bts_rm64_r64, RAX, operands[operands.len() - 1]);
                put!(self, Dec_rm32, EAX);
                put!(self, VEX_Kmovw_kr_r32, SCRATCH, EAX);
            }
        }
        SCRATCH
    }

    /// Strided floats, four to a quarter. Gathers are slower on AMD's cores, and on Intel's with the microcode against
    /// data sampling.
    pub(super) fn insert_lanes(
        &mut self,
        place: Place,
        count: usize,
        result: Register,
        base: Register,
        spare: Register,
    ) {
        for (quarter, first) in (0..count).step_by(4).enumerate() {
            let part = low_128_bits(if quarter == 0 { result } else { spare });
            for lane in first..count.min(first + 4) {
                let address = self.address(base, place.offset + lane as i64 * place.stride);
                match lane - first {
                    // This clears the rest of the register.
                    0 => put!(self, EVEX_Vmovss_xmm_k1z_m32, part, address),
                    at => put!(self, EVEX_Vinsertps_xmm_xmm_xmmm32_imm8, part, part, address, (at as u32) << 4),
                }
            }
            if quarter > 0 {
                put!(self, EVEX_Vinsertf32x4_zmm_k1z_zmm_xmmm128_imm8, result, result, part, quarter as u32);
            }
        }
    }

    pub(super) fn store_masked(&mut self, place: Place, operands: &[Register], temporaries: &[Register]) {
        let code = match place.element.bytes() {
            1 => EVEX_Vpmovdb_xmmm128_k1z_zmm,
            2 => EVEX_Vpmovdw_ymmm256_k1z_zmm,
            _ => EVEX_Vmovups_zmmm512_k1z_zmm,
        };
        let value = temporaries.first().map_or(operands[1], |&whole| {
            put!(self, VEX_Vcvtps2dq_ymm_ymmm256, whole, operands[1]);
            whole
        });
        if place.is_contiguous() {
            let (mask, address) = (self.mask_of(place.lanes, operands), self.address(operands[0], place.offset));
            self.assembler.put_merging(mask, Instruction::with2(code, address, value));
        } else {
            put!(self, code, self.in_frame(LANES_SLOT, 0), value);
            self.store_lanes(place, operands);
        }
    }

    pub(super) fn blend_by_mask(&mut self, lane: usize, result: Register, others: Register, chosen: Register) {
        self.set_mask(SCRATCH, 1 << lane);
        self.choose(result, chosen, others);
    }

    pub(super) fn select_by_mask(&mut self, predicate: u32, result: Register, operands: &[Register]) {
        put!(self, EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae, SCRATCH, operands[0], operands[1], predicate);
        self.choose(result, operands[2], operands[3]);
    }

    fn choose(&mut self, result: Register, then: Register, otherwise: Register) {
        let blend = Instruction::with3(EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32, result, otherwise, then);
        self.assembler.put_merging(SCRATCH, blend);
    }

    /// `code` gives its second operand when either is NaN, and the mask keeps a NaN in the first.
    pub(super) fn extreme_by_mask(&mut self, code: Code, result: Register, a: Register, b: Register) {
        let (a, b) = if result == b { (b, a) } else { (a, b) };
        put!(self, EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae, SCRATCH, a, a, ORDERED);
        self.copy(result, a);
        self.assembler.put_merging(SCRATCH, Instruction::with3(self.form(code), result, result, b));
    }

    /// The functions for which AVX2 needs a constant in a register.
    pub(super) fn bitwise_unary(&mut self, op: UnaryOp, result: Register, x: Register) {
        match op {
            UnaryOp::Neg => self.with_word(VEX_Vxorps_ymm_ymm_ymmm256, result, x, SIGN_BIT),
            UnaryOp::Abs => self.with_word(EVEX_Vandps_zmm_k1z_zmm_zmmm512b32, result, x, !SIGN_BIT),
            UnaryOp::Exponent => put!(self, EVEX_Vgetexpps_zmm_k1z_zmmm512b32_sae, result, x),
            _ => {
                put!(self, VEX_Vcvttps2dq_ymm_ymmm256, result, x);
                self.with_word(VEX_Vpaddd_ymm_ymm_ymmm256, result, result, EXPONENT_BIAS);
                put!(self, VEX_Vpslld_ymm_ymm_imm8, result, result, MANTISSA_BITS);
            }
        }
    }
}
