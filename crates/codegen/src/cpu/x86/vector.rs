//! Vector arithmetic. Any result may share its register with an operand.

use iced_x86::Code::*;
use iced_x86::{Code, Instruction, Register};
use rtvm_kir::{BinaryOp, Comparison, Isa, UnaryOp};

use super::{Encoder, LANES_SLOT};
use crate::float::{EXPONENT_BIAS, MANTISSA_BITS, SIGN_BIT};

// Immediates of vroundps, each with exceptions suppressed.
const ROUND_TO_EVEN: u32 = 8;
const ROUND_DOWN: u32 = 9;
const ROUND_UP: u32 = 10;

// Immediates of vcmpps.
const EQUAL: u32 = 0x00;
const UNORDERED: u32 = 0x03;
const LESS: u32 = 0x11;
const LESS_OR_EQUAL: u32 = 0x12;

pub fn lower_half(vector: Register) -> Register {
    const REGISTERS_OF_A_WIDTH: u32 = Register::YMM0 as u32 - Register::XMM0 as u32;
    vector - REGISTERS_OF_A_WIDTH
}

pub fn low_128_bits(vector: Register) -> Register {
    if vector < Register::YMM0 { vector } else { low_128_bits(lower_half(vector)) }
}

/// vminps and vmaxps give their second operand when either is NaN.
pub fn arithmetic(op: BinaryOp) -> Code {
    match op {
        BinaryOp::Add => VEX_Vaddps_ymm_ymm_ymmm256,
        BinaryOp::Sub => VEX_Vsubps_ymm_ymm_ymmm256,
        BinaryOp::Mul => VEX_Vmulps_ymm_ymm_ymmm256,
        BinaryOp::Div => VEX_Vdivps_ymm_ymm_ymmm256,
        BinaryOp::Min => VEX_Vminps_ymm_ymm_ymmm256,
        BinaryOp::Max => VEX_Vmaxps_ymm_ymm_ymmm256,
    }
}

impl Encoder {
    pub(super) fn constant(&mut self, result: Register, bits: u32) {
        if bits == 0 {
            return put!(self, VEX_Vxorps_ymm_ymm_ymmm256, result, result, result);
        }
        let code = self.form(VEX_Vbroadcastss_ymm_m32);
        self.assembler.put_with_constant(&[bits], |word| Instruction::with2(code, result, word));
    }

    pub(super) fn convert_integer(&mut self, result: Register, integer: Register) {
        let low = low_128_bits(result);
        self.constant(result, 0);
        put!(self, VEX_Vcvtsi2ss_xmm_xmm_rm64, low, low, integer);
        put!(self, VEX_Vbroadcastss_ymm_xmm, result, low);
    }

    pub(super) fn copy(&mut self, result: Register, value: Register) {
        if result != value {
            put!(self, VEX_Vmovaps_ymm_ymmm256, result, value);
        }
    }

    pub(super) fn blend(&mut self, lane: usize, result: Register, others: Register, chosen: Register) {
        if self.is_wide() {
            return self.blend_by_mask(lane, result, others, chosen);
        }
        put!(self, VEX_Vblendps_ymm_ymm_ymmm256_imm8, result, others, chosen, 1u32 << lane);
    }

    pub(super) fn unary(&mut self, op: UnaryOp, result: Register, x: Register, temporaries: &[Register]) {
        match op {
            UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Exponent | UnaryOp::PowerOfTwo if self.is_wide() => {
                self.bitwise_unary(op, result, x);
            }
            UnaryOp::Neg | UnaryOp::Abs => {
                self.constant(temporaries[0], SIGN_BIT);
                let code = if op == UnaryOp::Neg { VEX_Vxorps_ymm_ymm_ymmm256 } else { VEX_Vandnps_ymm_ymm_ymmm256 };
                put!(self, code, result, temporaries[0], x);
            }
            UnaryOp::Sqrt => put!(self, VEX_Vsqrtps_ymm_ymmm256, result, x),
            UnaryOp::Floor => put!(self, VEX_Vroundps_ymm_ymmm256_imm8, result, x, ROUND_DOWN),
            UnaryOp::Ceil => put!(self, VEX_Vroundps_ymm_ymmm256_imm8, result, x, ROUND_UP),
            UnaryOp::Round => put!(self, VEX_Vroundps_ymm_ymmm256_imm8, result, x, ROUND_TO_EVEN),
            UnaryOp::Exponent => {
                self.constant(temporaries[0], EXPONENT_BIAS);
                put!(self, VEX_Vpsrld_ymm_ymm_imm8, result, x, MANTISSA_BITS);
                put!(self, VEX_Vpsubd_ymm_ymm_ymmm256, result, result, temporaries[0]);
                put!(self, VEX_Vcvtdq2ps_ymm_ymmm256, result, result);
            }
            UnaryOp::PowerOfTwo => {
                self.constant(temporaries[0], EXPONENT_BIAS);
                put!(self, VEX_Vcvttps2dq_ymm_ymmm256, result, x);
                put!(self, VEX_Vpaddd_ymm_ymm_ymmm256, result, result, temporaries[0]);
                put!(self, VEX_Vpslld_ymm_ymm_imm8, result, result, MANTISSA_BITS);
            }
        }
    }

    pub(super) fn binary(
        &mut self,
        op: BinaryOp,
        result: Register,
        a: Register,
        b: Register,
        temporaries: &[Register],
    ) {
        let code = arithmetic(op);
        match op {
            BinaryOp::Min | BinaryOp::Max if self.is_wide() => self.extreme_by_mask(code, result, a, b),
            BinaryOp::Min | BinaryOp::Max => {
                // The comparison gives all ones, which is itself a NaN.
                put!(self, VEX_Vcmpps_ymm_ymm_ymmm256_imm8, temporaries[0], a, a, UNORDERED);
                put!(self, code, result, a, b);
                put!(self, VEX_Vorps_ymm_ymm_ymmm256, result, result, temporaries[0]);
            }
            _ => put!(self, code, result, a, b),
        }
    }

    pub(super) fn fma(&mut self, result: Register, a: Register, b: Register, c: Register) {
        if result != c && (result == a || result == b) {
            return put!(self, VEX_Vfmadd213ps_ymm_ymm_ymmm256, result, if result == a { b } else { a }, c);
        }
        self.copy(result, c);
        put!(self, VEX_Vfmadd231ps_ymm_ymm_ymmm256, result, a, b);
    }

    pub(super) fn scale_lanes(&mut self, result: Register, x: Register, factor: u32) {
        if factor.is_power_of_two() {
            return put!(self, VEX_Vpslld_ymm_ymm_imm8, result, x, factor.ilog2());
        }
        if self.is_wide() {
            return self.with_word(VEX_Vpmulld_ymm_ymm_ymmm256, result, x, factor);
        }
        self.assembler.put_with_constant(&[factor; 8], |factors| {
            Instruction::with3(VEX_Vpmulld_ymm_ymm_ymmm256, result, x, factors)
        });
    }

    /// AVX-VNNI has the dot products in a VEX form only, and AVX512-VNNI in an EVEX form only.
    fn dot_product(&self, vex: Code, evex: Code) -> Code {
        if self.isa == Isa::AvxVnni { vex } else { evex }
    }

    pub(super) fn add_pair_products(&mut self, result: Register, operands: &[Register], temporaries: &[Register]) {
        let &[a, b, sum] = operands else { unreachable!("it has three operands") };
        if self.isa.has_dot_products() && result == sum {
            let code = self.dot_product(VEX_Vpdpwssd_ymm_ymm_ymmm256, EVEX_Vpdpwssd_ymm_k1z_ymm_ymmm256b32);
            return put!(self, code, result, a, b);
        }
        let products = temporaries.first().copied().unwrap_or(result);
        put!(self, VEX_Vpmaddwd_ymm_ymm_ymmm256, products, a, b);
        put!(self, VEX_Vpaddd_ymm_ymm_ymmm256, result, sum, products);
    }

    pub(super) fn add_quad_products(&mut self, result: Register, operands: &[Register], temporaries: &[Register]) {
        const PAIRS_OF_ONES: [u32; 16] = [0x0001_0001; 16];
        let &[a, b, sum] = operands else { unreachable!("it has three operands") };
        let &[products] = temporaries else {
            let code = self.dot_product(VEX_Vpdpbusd_ymm_ymm_ymmm256, EVEX_Vpdpbusd_ymm_k1z_ymm_ymmm256b32);
            if result == sum {
                return put!(self, code, result, a, b);
            }
            // The instruction adds in place, so a sum that is still needed waits in the frame.
            put!(self, VEX_Vmovaps_ymmm256_ymm, self.in_frame(LANES_SLOT, 0), sum);
            put!(self, code, sum, a, b);
            self.copy(result, sum);
            return put!(self, VEX_Vmovaps_ymm_ymmm256, sum, self.in_frame(LANES_SLOT, 0));
        };
        put!(self, VEX_Vpmaddubsw_ymm_ymm_ymmm256, products, a, b);
        let (code, ones) = (self.form(VEX_Vpmaddwd_ymm_ymm_ymmm256), &PAIRS_OF_ONES[..self.lanes]);
        self.assembler.put_with_constant(ones, |ones| Instruction::with3(code, products, products, ones));
        put!(self, VEX_Vpaddd_ymm_ymm_ymmm256, result, sum, products);
    }

    pub(super) fn select(
        &mut self,
        comparison: Comparison,
        result: Register,
        operands: &[Register],
        temporaries: &[Register],
    ) {
        let predicate = match comparison {
            Comparison::Less => LESS,
            Comparison::LessOrEqual => LESS_OR_EQUAL,
            Comparison::Equal => EQUAL,
        };
        let &[mask] = temporaries else { return self.select_by_mask(predicate, result, operands) };
        put!(self, VEX_Vcmpps_ymm_ymm_ymmm256_imm8, mask, operands[0], operands[1], predicate);
        put!(self, VEX_Vblendvps_ymm_ymm_ymmm256_ymm, result, operands[3], operands[2], mask);
    }

    pub(super) fn across_lanes(&mut self, op: BinaryOp, result: Register, x: Register, temporaries: &[Register]) {
        const SWAP_HALVES: u32 = 0x01;
        const SWAP_PAIRS: u32 = 0b01_00_11_10;
        const SWAP_NEIGHBOURS: u32 = 0b10_11_00_01;
        let (swapped, spare) = (temporaries[0], &temporaries[1..]);
        if self.is_wide() {
            for (swap, from) in [(SWAP_PAIRS, x), (SWAP_NEIGHBOURS, result)] {
                put!(self, EVEX_Vshuff32x4_zmm_k1z_zmm_zmmm512b32_imm8, swapped, from, from, swap);
                self.binary(op, result, from, swapped, spare);
            }
        } else {
            put!(self, VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, swapped, x, x, SWAP_HALVES);
            self.binary(op, result, x, swapped, spare);
        }
        for swap in [SWAP_PAIRS, SWAP_NEIGHBOURS] {
            put!(self, VEX_Vpermilps_ymm_ymmm256_imm8, swapped, result, swap);
            self.binary(op, result, result, swapped, spare);
        }
    }
}
