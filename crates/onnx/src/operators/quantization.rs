//! The standard quantised operators. Sums are exact, in 32-bit integers.

use rtvm_ir::ReduceOp::{Max, Min};
use rtvm_ir::UnaryOp::Round;
use rtvm_ir::{DType, Dim, MatMul, Op};

use super::constant::dtype_or;
use super::contraction::{conv_operator, matmul, matmul_by};
use super::{Operator, operator};
use crate::axes::axis;
use crate::error::{Result, require};
use crate::site::Site;
use crate::term::Term;

pub(super) const OPERATORS: &[Operator] = &[
    operator("ConvInteger", |s| integer_conv(s, Coded::at(s, 0, 2)?, Coded::at(s, 1, 3)?)),
    operator("DequantizeLinear", dequantize),
    operator("DynamicQuantizeLinear", |s| {
        let (Coded { codes, zero }, scale) = by_range(s.input(0))?;
        s.set_outputs(&[codes, scale, zero])
    }),
    operator("MatMulInteger", |s| integer_matmul(Coded::at(s, 0, 2)?, Coded::at(s, 1, 3)?, MatMul::default())),
    operator("QLinearConv", |s| {
        let sums = integer_conv(s, Coded::at(s, 0, 2)?, Coded::at(s, 3, 5)?)?;
        let rank = sums.rank()? - 1;
        let scale = whole(s.input(1)).widened() * along_first(s.input(4), rank).widened();
        let bias = s.optional_input(8).map(|bias| bias.leading(rank));
        Ok(to_codes(scaled_sums(sums, scale, bias), whole(s.input(6)), whole(s.input(7))))
    }),
    operator("QLinearMatMul", |s| {
        let sums = integer_matmul(Coded::at(s, 0, 2)?, Coded::at(s, 3, 5)?, MatMul::default())?;
        let scale = by_row(s.input(1)).widened() * whole(s.input(4)).widened();
        Ok(to_codes(scaled_sums(sums, scale, None), by_row(s.input(6)), by_row(s.input(7))))
    }),
    operator("QuantizeLinear", quantize),
];

/// Integer codes, and the code that stands for zero.
#[derive(Clone, Copy)]
pub(super) struct Coded<'s> {
    pub codes: Term<'s>,
    pub zero: Term<'s>,
}

impl<'s> Coded<'s> {
    /// From the node's inputs. A zero point that is left out is 0.
    pub(super) fn at(s: &'s Site<'s>, codes: usize, zero: usize) -> Result<Self> {
        let (codes, dtype) = (s.input(codes), s.input(codes).dtype()?);
        let zero = s.optional_input(zero).map_or_else(|| s.scalar(0.0, dtype), whole);
        let fits = dtype.is_byte() && zero.dtype()? == dtype;
        require!(
            fits,
            "expected 8-bit values and a zero point of their type, found {} and {}",
            codes.ty()?,
            zero.ty()?
        );
        Ok(Self { codes, zero })
    }

    pub(super) fn real(self, scale: Term<'s>) -> Term<'s> {
        scale.site.apply(Op::Dequantize, &[self.codes, scale.widened(), self.zero])
    }

    /// The codes less their zero points, as the weights of an integer contraction.
    fn centred(self) -> Result<Term<'s>> {
        let is_centred = self.zero.as_constant().is_some_and(|zero| zero.bytes().iter().all(|&byte| byte == 0));
        if is_centred && self.codes.dtype()? == DType::I8 {
            return Ok(self.codes);
        }
        let difference = self.codes.cast(DType::I16) - self.zero.cast(DType::I16);
        let (found, own) = (difference.shape()?, self.codes.shape()?);
        let fits = found.len() == own.len() && found.iter().zip(&own).all(|(found, own)| found.may_equal(own));
        require!(fits, "zero points of {} do not suit the weights {}", self.zero.ty()?, self.codes.ty()?);
        Ok(difference)
    }
}

/// A scalar, if the parameter has one element.
pub(super) fn whole(parameter: Term<'_>) -> Term<'_> {
    parameter.then(|ty| Ok(if ty.elements() == Dim::ONE { parameter.reshape([]) } else { parameter }))
}

/// A vector holds a number for each index of the first of `rank` axes.
fn along_first(parameter: Term<'_>, rank: usize) -> Term<'_> {
    let parameter = whole(parameter);
    parameter.then(|ty| Ok(if ty.rank() == 1 { parameter.leading(rank) } else { parameter }))
}

/// A vector holds a number for each row of a matrix.
pub(super) fn by_row(parameter: Term<'_>) -> Term<'_> {
    along_first(parameter, 2)
}

pub(super) fn to_codes<'s>(x: Term<'s>, scale: Term<'s>, zero: Term<'s>) -> Term<'s> {
    x.site.apply(Op::Quantize, &[x, scale.widened(), zero])
}

/// Integer sums, and a bias on their scale, as real numbers.
pub(super) fn scaled_sums<'s>(sums: Term<'s>, scale: Term<'s>, bias: Option<Term<'s>>) -> Term<'s> {
    let real = Coded { codes: sums, zero: sums.site.scalar(0.0, DType::I32) }.real(scale);
    bias.map_or(real, |bias| real + bias.cast(DType::F32) * scale)
}

/// A scale or a zero point, shaped to broadcast over the first input: whole, along an axis, or in blocks.
fn spreader<'s>(s: &'s Site<'s>) -> Result<impl Fn(Term<'s>) -> Result<Term<'s>>> {
    let shape = s.input(0).shape()?;
    let place = s.attributes.int_or("axis", 1)?;
    let block = s.attributes.int_or("block_size", 0)?;
    Ok(move |parameter: Term<'s>| {
        if parameter.ty()?.elements() == Dim::ONE {
            return Ok(parameter.reshape([]));
        }
        let axis = axis(place, shape.len())?;
        if block > 0 {
            return Ok(parameter.gather(axis, s.iota(&shape[axis]) / block as f64));
        }
        Ok(parameter.reshape([shape[axis].clone()]).leading(shape.len() - axis))
    })
}

pub(super) fn quantize<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    // It concerns only 8-bit floats, which are refused as types.
    s.attributes.irrelevant(&["saturate"]);
    let (spread, stated) = (spreader(s)?, dtype_or(s, "output_dtype", DType::U8)?);
    let scale = spread(s.input(1))?;
    let own = Some(scale.dtype()?).filter(|dtype| dtype.is_float());
    let precision = dtype_or(s, "precision", own.unwrap_or(DType::F32))?;
    let zero = s.optional_input(2).map_or_else(|| Ok(s.scalar(0.0, stated)), spread)?;
    let x = s.input(0).cast(precision);
    let scale = scale.cast(precision);
    let dtype = zero.dtype()?;
    require!(dtype.is_integer(), "quantising to {dtype} is not supported");
    if precision == DType::F32 {
        return Ok(to_codes(x, scale, zero));
    }
    let steps = (x / scale).widened().apply(Round);
    Ok((steps + zero.cast(steps.dtype()?)).cast(dtype))
}

pub(super) fn dequantize<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (spread, codes) = (spreader(s)?, s.input(0));
    let zero = s.optional_input(2).map_or_else(|| Ok(s.scalar(0.0, codes.dtype()?)), &spread)?;
    let real = Coded { codes, zero }.real(spread(s.input(1))?.cast(DType::F32));
    Ok(real.cast(dtype_or(s, "output_dtype", s.input(1).dtype()?)?))
}

/// `x` in unsigned codes that span its own range, and their scale.
pub(super) fn by_range(x: Term<'_>) -> Result<(Coded<'_>, Term<'_>)> {
    let (s, rank) = (x.site, x.rank()?);
    let low = x.reduce(Min, 0..rank, false).min(0.0);
    let high = x.reduce(Max, 0..rank, false).max(0.0);
    let scale = ((high - low) / 255.0).only_where(!high.equal(low), 1.0);
    let zero = to_codes(-low, scale, s.scalar(0.0, DType::U8));
    Ok((Coded { codes: to_codes(x, scale, zero), zero }, scale))
}

pub(super) fn integer_matmul<'s>(a: Coded<'s>, b: Coded<'s>, op: MatMul) -> Result<Term<'s>> {
    let weights = Coded { zero: if op.transpose_b { by_row(b.zero) } else { b.zero }, ..b }.centred()?;
    if a.zero.rank()? == 0 {
        return matmul_by(a.codes, weights, |rows, columns| rows.site.apply(op, &[rows, columns, a.zero]));
    }
    // The integer form has one zero point for all the rows.
    matmul(a.codes.cast(DType::I32) - by_row(a.zero).cast(DType::I32), weights.cast(DType::I32), op)
}

fn integer_conv<'s>(s: &'s Site<'s>, x: Coded<'s>, w: Coded<'s>) -> Result<Term<'s>> {
    let weights = Coded { zero: along_first(w.zero, w.codes.rank()?), ..w }.centred()?;
    Ok(s.apply(conv_operator(s, x.codes, weights)?, &[x.codes, weights, x.zero]))
}
