//! ONNX Runtime's quantised operators. Most dequantise, apply a float operator, and quantise again.

use rtvm_ir::UnaryOp::Sigmoid;
use rtvm_ir::{DType, MatMul, PoolKind, ReduceOp};

use super::pooling::{pool, whole_kernel_means};
use super::quantization::{
    Coded, by_range, by_row, dequantize, integer_matmul, quantize, scaled_sums, to_codes, whole,
};
use super::reduction::softmax_of;
use super::{Operator, operator};
use crate::axes::axis;
use crate::error::{Result, require};
use crate::site::Site;
use crate::term::Term;

pub(super) const OPERATORS: &[Operator] = &[
    operator("com.microsoft.DequantizeLinear", dequantize),
    operator("com.microsoft.DynamicQuantizeMatMul", |s| {
        let (a, scale) = by_range(s.input(0))?;
        Ok(real_product(a, Coded::at(s, 1, 3)?, [scale, s.input(2)])?.plus_input(4))
    }),
    operator("com.microsoft.MatMulIntegerToFloat", |s| {
        let product = real_product(Coded::at(s, 0, 4)?, Coded::at(s, 1, 5)?, [s.input(2), s.input(3)])?;
        Ok(product.cast(s.input(2).dtype()?).plus_input(6))
    }),
    operator("com.microsoft.QGemm", gemm),
    operator("com.microsoft.QLinearAdd", |s| requantized(s, real(s, 0)? + real(s, 3)?, 6, 0)),
    operator("com.microsoft.QLinearAveragePool", |s| {
        s.attributes.only("channels_last", 0)?;
        let op = pool(s, PoolKind::Average, s.attributes.flag_or("count_include_pad", false)?)?;
        let x = real(s, 0)?;
        // Unlike AveragePool, it counts the part of a last window that lies beyond the padding.
        let means = if op.ceil_mode && op.count_include_pad { whole_kernel_means(x, op)? } else { x.apply(op) };
        requantized(s, means, 3, 0)
    })
    .limited("not `channels_last`"),
    operator("com.microsoft.QLinearConcat", |s| {
        let parts = (2..s.input_count().max(3)).step_by(3).map(|first| real(s, first)).collect::<Result<Vec<_>>>()?;
        requantized(s, s.concat(axis(s.attributes.required_int("axis")?, parts[0].rank()?)?, &parts), 0, 2)
    }),
    operator("com.microsoft.QLinearGlobalAveragePool", |s| {
        let (x, rank) = (real(s, 0)?, s.input(0).shape_of_rank(2)?.len());
        let axes = if s.attributes.flag_or("channels_last", false)? { 1..rank - 1 } else { 2..rank };
        requantized(s, x.reduce(ReduceOp::Mean, axes, true), 3, 0)
    }),
    operator("com.microsoft.QLinearLeakyRelu", |s| {
        let x = real(s, 0)?;
        requantized(s, (x * s.attributes.float_or("alpha", 0.01)?).only_where(x.less(0.0), x), 3, 0)
    }),
    operator("com.microsoft.QLinearMul", |s| requantized(s, real(s, 0)? * real(s, 3)?, 6, 0)),
    operator("com.microsoft.QLinearSigmoid", |s| requantized(s, real(s, 0)?.apply(Sigmoid), 3, 0)),
    operator("com.microsoft.QLinearSoftmax", |s| {
        let opset = s.attributes.required_int("opset")?;
        let place = s.attributes.int_or("axis", -1)?;
        requantized(s, softmax_of(real(s, 0)?, place, opset)?, 3, 0)
    }),
    operator("com.microsoft.QLinearWhere", |s| requantized(s, real(s, 1)?.only_where(s.input(0), real(s, 4)?), 7, 1)),
    operator("com.microsoft.QuantizeLinear", quantize),
];

/// The real numbers that the inputs from `first` on stand for: codes, their scale and their zero point.
fn real<'s>(s: &'s Site<'s>, first: usize) -> Result<Term<'s>> {
    let coded = Coded::at(s, first, first + 2)?;
    Ok(Coded { zero: single(coded.zero)?, ..coded }.real(single(s.input(first + 1))?))
}

fn single(parameter: Term<'_>) -> Result<Term<'_>> {
    require!(whole(parameter).rank()? == 0, "expected one scale and one zero point, found {}", parameter.ty()?);
    Ok(whole(parameter))
}

/// `y` by the scale at input `scale` and the zero point after it, whose default has the type of the input `like`.
fn requantized<'s>(s: &'s Site<'s>, y: Term<'s>, scale: usize, like: usize) -> Result<Term<'s>> {
    let zero = s.optional_input(scale + 1).map_or_else(|| s.input(like).then(|ty| Ok(s.scalar(0.0, ty.dtype))), whole);
    Ok(to_codes(y, single(s.input(scale))?, single(zero)?))
}

fn real_product<'s>(a: Coded<'s>, b: Coded<'s>, [a_scale, b_scale]: [Term<'s>; 2]) -> Result<Term<'s>> {
    let sums = integer_matmul(a, b, MatMul::default())?;
    Ok(sums.cast(DType::F32) * (by_row(a_scale).widened() * whole(b_scale).widened()))
}

fn gemm<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (a, b) = (Coded::at(s, 0, 2)?, Coded::at(s, 3, 5)?);
    let fits = a.codes.rank()? == 2 && b.codes.rank()? == 2 && a.zero.rank()? == 0;
    require!(
        fits,
        "expected two matrices, the first with one zero point, found {} and {}",
        a.codes.ty()?,
        b.codes.ty()?
    );
    let [transpose_a, transpose_b] = ["transA", "transB"].map(|name| s.attributes.flag_or(name, false));
    let sums = integer_matmul(a, b, MatMul { transpose_a: transpose_a?, transpose_b: transpose_b? })?;
    let scale = (whole(s.input(1)) * whole(s.input(4))).scaled(s.attributes.float_or("alpha", 1.0)?);
    let y = scaled_sums(sums, scale, s.optional_input(6));
    if s.optional_input(7).is_some() { requantized(s, y, 7, 0) } else { Ok(y) }
}
