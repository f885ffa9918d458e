//! Vector loads and stores, and their conversions. A part of a vector is moved with a shorter vector length.

use rtvm_kir::Scalar;

use super::{Encoder, half};
use crate::cpu::machine::{Lanes, Place};
use crate::cpu::riscv::opcodes::*;
use crate::cpu::riscv::registers::{FLOAT_SCRATCH, FLOAT_SPARE, MASK, Reg, SCRATCH, SPARE};
use crate::cpu::riscv::vector_state::{Length, Width};

/// Contiguous and strided, for elements of one, two and four bytes.
type Transfers = [[&'static Opcode; 2]; 3];

impl Encoder {
    pub(super) fn load_vector(&mut self, place: Place, result: Reg, operands: &[Reg]) {
        if place.lanes != Lanes::All {
            put!(self, VMV_V_I, result, 0);
        }
        self.transfer([[VLE8, VLSE8], [VLE16, VLSE16], [VLE32, VLSE32]], place, result, operands);
    }

    pub(super) fn store_vector(&mut self, place: Place, operands: &[Reg]) {
        let bytes = place.element.bytes();
        if bytes <= 2 {
            self.at_width(Width::Half, |this| put!(this, VFNCVT_X_F, MASK, operands[1]));
        }
        if bytes == 1 {
            self.at_width(Width::Byte, |this| put!(this, VNSRL_WI, MASK, MASK, 0));
        }
        let value = if bytes <= 2 { MASK } else { operands[1] };
        self.transfer([[VSE8, VSSE8], [VSE16, VSSE16], [VSE32, VSSE32]], place, value, operands);
    }

    fn transfer(&mut self, transfers: Transfers, place: Place, value: Reg, operands: &[Reg]) {
        let [contiguous, strided] = transfers[place.element.bytes().ilog2() as usize];
        let address = self.whole_address(operands[0], place.offset);
        self.assembler.length = match place.lanes {
            Lanes::All => Length::Full,
            Lanes::First(count) => Length::First(count),
            Lanes::Counted => Length::Counted(operands[operands.len() - 1]),
        };
        if place.is_contiguous() {
            put!(self, contiguous, value, address);
        } else {
            let stride = self.integer_in(SPARE, place.stride);
            put!(self, strided, value, address, stride);
        }
        self.assembler.length = Length::Full;
    }

    pub(super) fn widen(&mut self, result: Reg, mut x: Reg, from: Scalar, to: Scalar) {
        // Only a reload from the stack can bring the two together.
        if x == result {
            self.copy(MASK, std::mem::replace(&mut x, MASK));
        }
        match (from, to) {
            (Scalar::U8, Scalar::I16) => self.at_width(Width::Half, |this| put!(this, VZEXT_VF2, result, x)),
            (Scalar::I8, Scalar::I16) => self.at_width(Width::Half, |this| put!(this, VSEXT_VF2, result, x)),
            (Scalar::U8, _) => put!(self, VZEXT_VF4, result, x),
            (Scalar::I8, _) => put!(self, VSEXT_VF4, result, x),
            (Scalar::F16, _) if self.vectors.is_some_and(|vectors| vectors.zvfh) => {
                self.at_width(Width::Half, |this| put!(this, VFWCVT_F_F, result, x));
            }
            (Scalar::F16, _) => self.widen_halves_as_integers(result, x),
            (Scalar::Bf16, _) => {
                put!(self, VZEXT_VF2, result, x);
                put!(self, VSLL_VI, result, result, 16);
            }
            _ => put!(self, VSEXT_VF2, result, x),
        }
    }

    fn widen_halves_as_integers(&mut self, result: Reg, x: Reg) {
        let (scale, limit) = (self.float_in(FLOAT_SCRATCH, half::SCALE), self.float_in(FLOAT_SPARE, half::LIMIT));
        self.set_integer(SCRATCH, half::BITS.into());
        self.set_integer(SPARE, half::SPECIAL.into());
        put!(self, VSEXT_VF2, result, x);
        put!(self, VSLL_VI, result, result, half::SHIFT);
        put!(self, VAND_VX, result, result, SCRATCH);
        put!(self, VFMUL_VF, result, result, scale);
        put!(self, VFSGNJX_VV, MASK, result, result);
        put!(self, VMFGE_VF, MASK, MASK, limit);
        put!(self, VOR_VX_MASKED, result, result, SPARE);
    }
}
