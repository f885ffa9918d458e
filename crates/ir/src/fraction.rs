//! Follows shape arithmetic through floats, in which exporters scale extents, for as long as floats compute it exactly.
//!
//! Only the last division before rounding to a whole number may be inexact.

use crate::contents::MOST_ELEMENTS;
use crate::{BinaryOp, Dim, Graph, Op, UnaryOp, ValueId};

/// The most nodes that are followed in a row.
const DEEPEST: usize = 8;
/// A float constant is followed if it is a multiple of one part in so many, and no larger than [`LARGEST_CONSTANT`].
const FINEST: i64 = 256;
const LARGEST_CONSTANT: f64 = 65536.0;
/// An `f32` holds every whole number below this.
const EXACT_BELOW: u64 = 1 << f32::MANTISSA_DIGITS;

pub(crate) struct Fraction {
    pub numerator: Dim,
    /// Positive.
    pub denominator: Dim,
}

impl Fraction {
    /// One element of a float value that is about to be rounded to a whole number.
    pub(crate) fn of(graph: &Graph, id: ValueId, index: usize) -> Option<Self> {
        exact(graph, id, index, 0)
    }

    fn whole(numerator: Dim) -> Self {
        Self { numerator, denominator: Dim::ONE }
    }

    fn constant(value: f64) -> Option<Self> {
        let parts = value * FINEST as f64;
        if parts.fract() != 0.0 || value.abs() > LARGEST_CONSTANT {
            return None;
        }
        let common = num_integer::gcd(parts as i64, FINEST);
        Some(Self { numerator: (parts as i64 / common).into(), denominator: (FINEST / common).into() })
    }

    fn floor(&self) -> Option<Self> {
        self.numerator.checked_div(&self.denominator).map(Self::whole)
    }

    fn ceil(&self) -> Option<Self> {
        (&self.numerator + &self.denominator - 1).checked_div(&self.denominator).map(Self::whole)
    }

    fn fits_a_float(&self) -> bool {
        let fits = |x: &Dim| x.is_tractable() && x.as_i64().is_none_or(|x| x.unsigned_abs() < EXACT_BELOW);
        fits(&self.numerator) && fits(&self.denominator)
    }
}

/// One element of a value that lies `depth` nodes before the rounding.
fn exact(graph: &Graph, id: ValueId, index: usize, depth: usize) -> Option<Fraction> {
    let ty = graph.ty(id);
    // An operand of one element broadcasts.
    let index = index.checked_rem(ty.elements().as_usize().filter(|&len| len <= MOST_ELEMENTS)?)?;
    if !ty.dtype.is_float() {
        return Some(Fraction::whole(graph.as_dims(id)?.swap_remove(index)));
    }
    if let Some(tensor) = graph.constant(id) {
        return Fraction::constant(tensor.to_f64_vec()[index]);
    }
    let node = graph.producer(id).filter(|_| ty.dtype.size() >= 4 && ty.rank() <= 1 && depth < DEEPEST)?;
    let operand = |place: usize| exact(graph, node.inputs[place], index, depth + 1);
    let unrounded = || operand(0).or_else(|| quotient(graph, node.inputs[0], index, depth + 1));
    let result = match node.op {
        Op::Cast(_) | Op::Reshape(_) => operand(0)?,
        Op::Unary(UnaryOp::Floor) => unrounded()?.floor()?,
        Op::Unary(UnaryOp::Ceil) => unrounded()?.ceil()?,
        Op::Binary(BinaryOp::Div) => {
            let is_exact = |x: &Fraction| x.denominator.as_usize().is_some_and(usize::is_power_of_two);
            quotient(graph, id, index, depth).filter(|x| depth == 0 || is_exact(x))?
        }
        Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul)) => {
            let (a, b) = (operand(0)?, operand(1)?);
            let numerator = match op {
                BinaryOp::Add => a.numerator * &b.denominator + b.numerator * &a.denominator,
                BinaryOp::Sub => a.numerator * &b.denominator - b.numerator * &a.denominator,
                _ => a.numerator * b.numerator,
            };
            Fraction { numerator, denominator: a.denominator * b.denominator }
        }
        _ => return None,
    };
    Some(result).filter(Fraction::fits_a_float)
}

/// As [`exact`], for the result of a division that need not be exact.
fn quotient(graph: &Graph, id: ValueId, index: usize, depth: usize) -> Option<Fraction> {
    let node = graph.producer(id).filter(|node| node.op == Op::Binary(BinaryOp::Div) && graph.ty(id).rank() <= 1)?;
    let operand = |place: usize| exact(graph, node.inputs[place], index, depth + 1);
    let (a, b) = (operand(0)?, operand(1)?);
    let is_positive = b.numerator.is_non_negative() && b.numerator != Dim::ZERO;
    is_positive.then(|| Fraction { numerator: a.numerator * b.denominator, denominator: a.denominator * b.numerator })
}
