//! Codes of a few bits, packed into words from the least significant bit on.

use rtvm_ir::BinaryOp::{BitAnd, BitOr, ShiftLeft, ShiftRight};
use rtvm_ir::UnaryOp::Abs;
use rtvm_ir::{Combine, DType, Dim, ReduceOp};

use super::constant::dtype_or;
use super::{Operator, operator};
use crate::error::{Result, refusal, require};
use crate::site::Site;
use crate::term::Term;

pub(super) const OPERATORS: &[Operator] = &[operator("Pack", pack), operator("Unpack", unpack)];

/// Codes are the digits of numbers, and those lie one after another in the words.
struct Format {
    radix: i64,
    /// The codes in a number.
    digits: i64,
    number_bits: i64,
    word_bits: i64,
}

impl Format {
    fn of(s: &Site, storage: DType) -> Result<Self> {
        require!(matches!(storage, DType::U8 | DType::U32), "expected words of u8 or u32, found {storage}");
        let stated = (s.attributes.int("bits")?, s.attributes.int("radix")?, s.attributes.int("group_size")?);
        let (radix, digits) = match stated {
            (Some(bits @ 1..=8), None, None) => (1i64 << bits, 1),
            (None, Some(radix @ 2..=256), Some(digits @ 1..64)) => (radix, digits),
            _ => {
                return Err(refusal!(
                    "expected 'bits' from 1 to 8, or else a 'radix' from 2 to 256 and a 'group_size' from 1 to 62"
                ));
            }
        };
        let numbers = radix.checked_pow(digits as u32);
        let numbers = numbers.ok_or_else(|| refusal!("{digits} codes of radix {radix} do not fit 63 bits"))?;
        Ok(Self {
            radix,
            digits,
            number_bits: i64::from((numbers - 1).ilog2()) + 1,
            word_bits: 8 * storage.size() as i64,
        })
    }

    /// The numbers and the words in a row of so many codes.
    fn lengths(&self, codes: &Dim) -> (Dim, Dim) {
        let numbers = codes.div_ceil(self.digits);
        let words = (&numbers * self.number_bits).div_ceil(self.word_bits);
        (numbers, words)
    }

    /// What each digit of a number counts for.
    fn powers<'s>(&self, s: &'s Site<'s>) -> Term<'s> {
        s.indices((0..self.digits as u32).map(|digit| self.radix.pow(digit)).collect()).cast(DType::U64)
    }

    /// The most words that a number touches.
    fn span(&self) -> i64 {
        (self.number_bits + self.word_bits - 2) / self.word_bits + 1
    }

    /// For each of `count` numbers, the index of the `nth` word that it may touch, and the bits between their starts.
    fn word<'s>(&self, s: &'s Site<'s>, count: &Dim, nth: i64) -> (Term<'s>, Term<'s>) {
        let starts = s.iota(count) * self.number_bits as f64;
        let indices = starts / self.word_bits as f64 + nth as f64;
        let distances = (indices * self.word_bits as f64 - starts).apply(Abs);
        (indices, distances.cast(DType::U64))
    }
}

fn pack<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    require!(s.input(0).dtype()? == DType::U8, "expected codes of u8, found {}", s.input(0).ty()?);
    let storage = dtype_or(s, "output_type", DType::U8)?;
    let format = Format::of(s, storage)?;
    let (axis, last) = (s.axis_or(-1)?, s.input(0).rank()? - 1);
    let codes = s.input(0).move_axis(axis, last);
    let (count, words) = format.lengths(&codes.extent(last)?);

    let digits =
        codes.fitted(last, &(&count * format.digits), 0.0).regroup(last, 1, &[count.clone(), format.digits.into()]);
    let numbers = (digits.cast(DType::U64) * format.powers(s)).reduce(ReduceOp::Sum, [last + 1], false);
    let mut packed = s.filled(0.0, storage, [&codes.shape()?[..last], &[&words + format.span()]].concat());
    for nth in 0..format.span() {
        let (indices, distances) = format.word(s, &count, nth);
        // The cast drops the bits that belong to later words.
        let part = numbers.with(if nth == 0 { ShiftLeft } else { ShiftRight }, distances).cast(storage);
        packed = packed.scatter(last, indices.expand(part.shape()?), part, Combine::Add);
    }
    Ok(packed.narrow(last, 0, words).move_axis(last, axis))
}

fn unpack<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let format = Format::of(s, s.input(0).dtype()?)?;
    let (axis, last) = (s.axis_or(-1)?, s.input(0).rank()? - 1);
    let codes = s.input(1).amount()?;
    let (count, words) = format.lengths(&codes);
    let found = s.input(0).extent(axis)?;
    require!(found.may_equal(&words), "{codes} codes take {words} words, found {found}");

    // Where symbols leave the number of words open, the reshape checks it.
    let packed = s.input(0).move_axis(axis, last).regroup(last, 1, &[words]);
    let packed = packed.pad(last, [Dim::ZERO, format.span().into()], 0.0);
    let part = |nth| {
        let (indices, distances) = format.word(s, &count, nth);
        packed.gather(last, indices).cast(DType::U64).with(if nth == 0 { ShiftRight } else { ShiftLeft }, distances)
    };
    let bits = (1..format.span()).fold(part(0), |bits, nth| bits.with(BitOr, part(nth)));
    let numbers = bits.with(BitAnd, &Dim::from(i64::MAX >> (63 - format.number_bits)));
    let digits = (numbers.unsqueeze(last + 1) / format.powers(s) % format.radix as f64).cast(DType::U8);
    Ok(digits.regroup(last, 2, &[count * format.digits]).narrow(last, 0, codes).move_axis(last, axis))
}
