//! Vector loads and stores. Whole contiguous vectors and broadcasts take one instruction. The rest goes lane by
//! lane, which on most cores is no slower than AVX2's gathers and masked stores. AVX-512 adds [`super::avx512`].

use iced_x86::Code::*;
use iced_x86::Register::{self, AL, AX, EAX, RAX};
use iced_x86::{Instruction, MemoryOperand};
use rtvm_kir::Scalar;

use super::vector::{low_128_bits, lower_half};
use super::{Encoder, LANES_SLOT, at};
use crate::cpu::machine::{Lanes, Place};

/// Of AVX2.
const LANES: usize = 8;
/// Read from word `LANES - n` on, this is a mask of the first `n` lanes.
const SLIDING_MASK: [u32; 2 * LANES] = [!0, !0, !0, !0, !0, !0, !0, !0, 0, 0, 0, 0, 0, 0, 0, 0];

/// Whether a load needs neither a mask nor a step for each lane.
pub fn loads_at_once(place: &Place) -> bool {
    place.lanes == Lanes::All && (place.stride == 0 || (place.is_contiguous() && place.element != Scalar::I64))
}

impl Encoder {
    pub(super) fn load_integer(&mut self, result: Register, element: Scalar, address: MemoryOperand) {
        let code = match element {
            Scalar::U8 => Movzx_r64_rm8,
            Scalar::I8 => Movsx_r64_rm8,
            Scalar::I16 => Movsx_r64_rm16,
            Scalar::I32 => Movsxd_r64_rm32,
            _ => Mov_r64_rm64,
        };
        put!(self, code, result, address);
    }

    fn broadcast(&mut self, result: Register, element: Scalar, address: MemoryOperand) {
        match element {
            Scalar::F32 => put!(self, VEX_Vbroadcastss_ymm_m32, result, address),
            Scalar::F16 => {
                put!(self, VEX_Vpbroadcastw_ymm_xmmm16, result, address);
                put!(self, VEX_Vcvtph2ps_ymm_xmmm128, result, lower_half(result));
            }
            Scalar::Bf16 => {
                put!(self, VEX_Vpbroadcastw_ymm_xmmm16, result, address);
                put!(self, VEX_Vpslld_ymm_ymm_imm8, result, result, 16);
            }
            _ => {
                self.load_integer(RAX, element, address);
                self.convert_integer(result, RAX);
            }
        }
    }

    pub(super) fn load(&mut self, place: Place, result: Register, operands: &[Register], temporaries: &[Register]) {
        // It has a temporary only if it takes several steps.
        let &[spare] = temporaries else {
            let (mask, address) = (self.mask_of(place.lanes, operands), self.address(operands[0], place.offset));
            return match place.stride {
                0 => self.broadcast(result, place.element, address),
                _ => self.load_contiguous(result, place.element, address, mask),
            };
        };
        let count = place.lanes.most(self.lanes);
        if place.element == Scalar::F32 && self.is_wide() && place.lanes != Lanes::Counted && count > 0 {
            self.insert_lanes(place, count, result, operands[0], spare);
        } else if place.element == Scalar::F32 && place.is_contiguous() {
            self.lane_mask(spare, place.lanes, operands);
            let address = self.address(operands[0], place.offset);
            put!(self, VEX_Vmaskmovps_ymm_ymm_m256, result, spare, address);
        } else {
            self.constant(result, 0);
            self.each_lane(place, operands, |this, lane, address| {
                this.broadcast(spare, place.element, address);
                this.blend(lane, result, result, spare);
            });
        }
    }

    fn load_contiguous(&mut self, result: Register, element: Scalar, address: MemoryOperand, mask: Register) {
        let code = match element {
            Scalar::F16 => VEX_Vcvtph2ps_ymm_xmmm128,
            Scalar::Bf16 => VEX_Vpmovzxwd_ymm_xmmm128,
            Scalar::U8 => VEX_Vpmovzxbd_ymm_xmmm64,
            Scalar::I8 => VEX_Vpmovsxbd_ymm_xmmm64,
            Scalar::I16 => VEX_Vpmovsxwd_ymm_xmmm128,
            Scalar::I32 => VEX_Vcvtdq2ps_ymm_ymmm256,
            _ => VEX_Vmovups_ymm_ymmm256,
        };
        // A widening load is a load and a shuffle anyway, and apart only the plain move has to suppress faults.
        let narrow = match element.bytes() {
            1 => Some((EVEX_Vmovdqu8_xmm_k1z_xmmm128, low_128_bits(result))),
            2 => Some((EVEX_Vmovdqu16_ymm_k1z_ymmm256, lower_half(result))),
            _ => None,
        };
        match narrow.filter(|_| mask != Register::None) {
            Some((fetch, elements)) => {
                self.assembler.put_zeroing(mask, Instruction::with2(fetch, elements, address));
                put!(self, code, result, elements);
            }
            None => self.assembler.put_zeroing(mask, Instruction::with2(self.form(code), result, address)),
        }
        match element {
            Scalar::Bf16 => put!(self, VEX_Vpslld_ymm_ymm_imm8, result, result, 16),
            Scalar::U8 | Scalar::I8 | Scalar::I16 => put!(self, VEX_Vcvtdq2ps_ymm_ymmm256, result, result),
            _ => {}
        }
    }

    /// The vector as `element`s, in the low bytes of the register that is returned.
    fn narrow(&mut self, element: Scalar, value: Register, temporaries: &[Register]) -> Register {
        let &[whole, upper] = temporaries else { return value };
        let (low, high) = (lower_half(whole), lower_half(upper));
        put!(self, VEX_Vcvtps2dq_ymm_ymmm256, whole, value);
        put!(self, VEX_Vextracti128_xmmm128_ymm_imm8, high, whole, 1);
        put!(self, VEX_Vpackssdw_xmm_xmm_xmmm128, low, low, high);
        match element {
            Scalar::U8 => put!(self, VEX_Vpackuswb_xmm_xmm_xmmm128, low, low, low),
            Scalar::I8 => put!(self, VEX_Vpacksswb_xmm_xmm_xmmm128, low, low, low),
            _ => {}
        }
        low
    }

    pub(super) fn store(&mut self, place: Place, operands: &[Register], temporaries: &[Register]) {
        let value = self.narrow(place.element, operands[1], temporaries);
        let whole = match place.element.bytes() {
            1 => VEX_Vmovq_xmmm64_xmm,
            2 => VEX_Vmovups_xmmm128_xmm,
            _ => VEX_Vmovups_ymmm256_ymm,
        };
        let store_whole = |this: &mut Encoder| {
            let address = this.address(operands[0], place.offset);
            put!(this, whole, address, value);
        };
        if place.is_contiguous() && place.lanes == Lanes::All {
            return store_whole(self);
        }
        let done = self.assembler.label();
        if place.is_contiguous() && place.lanes == Lanes::Counted {
            let partial = self.assembler.label();
            self.compare(&operands[2..], Some(LANES as i64));
            self.assembler.jump(Jl_rel32_64, partial);
            store_whole(self);
            self.assembler.jump(Jmp_rel32_64, done);
            self.assembler.bind(partial);
        }
        put!(self, whole, self.in_frame(LANES_SLOT, 0), value);
        self.store_lanes(place, operands);
        self.assembler.bind(done);
    }

    /// Stores the elements that wait in the frame.
    pub(super) fn store_lanes(&mut self, place: Place, operands: &[Register]) {
        let size = place.element.bytes();
        let (fetch_lane, store_lane, lane_register) = match size {
            1 => (Movzx_r32_rm8, Mov_rm8_r8, AL),
            2 => (Movzx_r32_rm16, Mov_rm16_r16, AX),
            _ => (Mov_r32_rm32, Mov_rm32_r32, EAX),
        };
        self.each_lane(place, operands, |this, lane, address| {
            put!(this, fetch_lane, EAX, this.in_frame(LANES_SLOT, size * lane));
            put!(this, store_lane, address, lane_register);
        });
    }

    fn lane_mask(&mut self, mask: Register, lanes: Lanes, operands: &[Register]) {
        self.assembler.put_with_constant(&SLIDING_MASK, |table| Instruction::with2(Lea_r64_m, RAX, table));
        let first = match lanes {
            Lanes::All => LANES,
            Lanes::First(count) => count,
            Lanes::Counted => {
                // Back by one word for each lane, with no register to spare for a product.
                (0..4).for_each(|_| put!(self, Sub_r64_rm64, RAX, operands[operands.len() - 1]));
                0
            }
        };
        put!(self, VEX_Vmovups_ymm_ymmm256, mask, at(RAX, 4 * (LANES - first) as i64));
    }

    /// Calls `transfer` with the number and address of each lane that takes part.
    fn each_lane(
        &mut self,
        place: Place,
        operands: &[Register],
        transfer: impl Fn(&mut Encoder, usize, MemoryOperand),
    ) {
        let done = self.assembler.label();
        for lane in 0..place.lanes.most(self.lanes) {
            if place.lanes == Lanes::Counted {
                self.compare(&operands[operands.len() - 1..], Some(lane as i64));
                self.assembler.jump(Jle_rel32_64, done);
            }
            let address = self.address(operands[0], place.offset + lane as i64 * place.stride);
            transfer(self, lane, address);
        }
        self.assembler.bind(done);
    }
}
