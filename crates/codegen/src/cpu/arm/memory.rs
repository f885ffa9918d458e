//! Vector loads and stores. NEON has neither masks nor gathers, so all but whole vectors and broadcasts go lane by lane.

use rtvm_kir::Scalar;

use super::LANES;
use super::assembler::{Assembler, Register, SCRATCH};
use super::forms::Form::{self, *};
use crate::cpu::machine::{Lanes, Op, Place};

fn is_whole(place: &Place) -> bool {
    matches!(place.lanes, Lanes::All | Lanes::First(LANES))
}

/// Whether one instruction can move all of its lanes.
fn is_packed(place: &Place) -> bool {
    place.is_contiguous() && place.element != Scalar::I64
}

pub fn temporaries(op: &Op) -> usize {
    match op {
        Op::Load(place) => usize::from(!(is_whole(place) && (is_packed(place) || place.stride == 0))),
        Op::Store(place) if is_whole(place) && is_packed(place) => usize::from(place.element != Scalar::F32),
        Op::Store(place) => 1 + usize::from(place.element != Scalar::F32),
        _ => 0,
    }
}

/// The load and the store of so many bytes.
fn transfers(bytes: usize) -> (Form, Form) {
    [(LdrB, StrB), (LdrH, StrH), (LdrS, StrS), (LdrD, StrD), (LdrQ, StrQ)][bytes.ilog2() as usize]
}

/// From elements side by side in the low bytes of a register, to floats.
fn widening(element: Scalar) -> &'static [Form] {
    match element {
        Scalar::F16 => &[Fcvtl],
        Scalar::Bf16 => &[Shll],
        Scalar::U8 => &[UxtlBytes, SxtlHalves, Scvtf],
        Scalar::I8 => &[SxtlBytes, SxtlHalves, Scvtf],
        Scalar::I16 => &[SxtlHalves, Scvtf],
        Scalar::I32 => &[Scvtf],
        // 64-bit integers are converted as each is loaded.
        Scalar::F32 | Scalar::I64 | Scalar::Index => &[],
    }
}

/// From 32-bit lanes, to elements side by side.
fn narrowing(element: Scalar) -> &'static [Form] {
    match element {
        Scalar::U8 => &[SqxtnWords, SqxtunHalves],
        Scalar::I8 => &[SqxtnWords, SqxtnHalves],
        Scalar::I16 => &[SqxtnWords],
        _ => &[],
    }
}

impl Assembler {
    /// Into the first lane. The others become zero.
    fn load_element(&mut self, result: Register, element: Scalar, pointer: Register, offset: i64) {
        if element == Scalar::I64 {
            self.access(LdrX, SCRATCH, pointer, offset);
            self.put(ScvtfInteger, &[result, SCRATCH]);
        } else {
            self.access(transfers(element.bytes()).0, result, pointer, offset);
        }
    }

    fn broadcast(&mut self, result: Register, element: Scalar, mut pointer: Register, offset: i64) {
        if element == Scalar::I64 {
            self.load_element(result, element, pointer, offset);
            return self.put(Dup, &[result, result, 0]);
        }
        if offset != 0 {
            self.add_integer(SCRATCH, pointer, offset);
            pointer = SCRATCH;
        }
        self.put([Ld1rB, Ld1rH, Ld1rS][element.bytes().ilog2() as usize], &[result, pointer]);
    }

    pub fn load(&mut self, place: Place, result: Register, operands: &[Register], temporaries: &[Register]) {
        let (pointer, element) = (operands[0], place.element);
        if place.stride == 0 && is_whole(&place) {
            self.broadcast(result, element, pointer, place.offset);
        } else {
            if !is_whole(&place) {
                self.put(Zero, &[result]);
            }
            let whole =
                |this: &mut Self| this.access(transfers(LANES * element.bytes()).0, result, pointer, place.offset);
            self.transfer(place, operands, whole, |this, lane, offset| {
                this.load_element(if lane == 0 { result } else { temporaries[0] }, element, pointer, offset);
                if lane > 0 {
                    let insert = [InsB, InsH, InsS, InsS][element.bytes().ilog2() as usize];
                    this.put(insert, &[result, lane, temporaries[0], 0]);
                }
            });
        }
        widening(element).iter().for_each(|&form| self.put(form, &[result, result]));
    }

    pub fn store(&mut self, place: Place, operands: &[Register], temporaries: &[Register]) {
        let (pointer, element) = (operands[0], place.element);
        let value = if element == Scalar::F32 { operands[1] } else { temporaries[0] };
        if element != Scalar::F32 {
            self.put(Fcvtns, &[value, operands[1]]);
        }
        let whole = |this: &mut Self| {
            narrowing(element).iter().for_each(|&form| this.put(form, &[value, value]));
            this.access(transfers(LANES * element.bytes()).1, value, pointer, place.offset);
        };
        self.transfer(place, operands, whole, |this, lane, offset| {
            let first = if lane == 0 { value } else { temporaries[temporaries.len() - 1] };
            if lane > 0 {
                this.put(Dup, &[first, value, lane]);
            }
            this.access(transfers(element.bytes()).1, first, pointer, offset);
        });
    }

    /// Uses `whole` where it can, and else `single` with the number and offset of each lane that takes part.
    fn transfer(
        &mut self,
        place: Place,
        operands: &[Register],
        whole: impl Fn(&mut Self),
        single: impl Fn(&mut Self, i64, i64),
    ) {
        let single = |this: &mut Self, lane: i64| single(this, lane, place.offset + lane * place.stride);
        match place.lanes {
            _ if is_whole(&place) && is_packed(&place) => whole(self),
            Lanes::All | Lanes::First(_) => (0..place.lanes.most(LANES) as i64).for_each(|lane| single(self, lane)),
            Lanes::Counted => {
                let (count, done) = (&operands[operands.len() - 1..], self.label());
                if is_packed(&place) {
                    let partial = self.label();
                    self.compare(count, Some(LANES as i64));
                    self.jump(BranchLess, partial);
                    whole(self);
                    self.jump(Branch, done);
                    self.bind(partial);
                }
                for lane in 0..(LANES - usize::from(is_packed(&place))) as i64 {
                    self.compare(count, Some(lane));
                    self.jump(BranchAtMost, done);
                    single(self, lane);
                }
                self.bind(done);
            }
        }
    }
}
