//! Convolutions and matrix products.

use rtvm_ir::{Conv, ConvTranspose, DType, Dim, MatMul, Op, Window};

use super::activation::swish;
use super::einsum::einsum;
use super::window::{self, Padding};
use super::{Operator, operator};
use crate::error::{Result, refusal, require};
use crate::site::Site;
use crate::term::Term;

pub(super) const OPERATORS: &[Operator] = &[
    operator("CausalConvWithState", causal_conv),
    operator("Conv", |s| add_bias(s, conv(s, s.input(0), s.input(1))?)),
    operator("ConvTranspose", conv_transpose),
    operator("Det", |s| Ok(s.input(0).apply(Op::Determinant))),
    operator("Einsum", einsum),
    operator("Gemm", gemm).limited("on integers, an `alpha` and a `beta` that their type holds"),
    operator("GroupedMatMul", grouped_matmul),
    operator("MatMul", |s| matmul(s.input(0), s.input(1), MatMul::default())),
];

/// The spatial extents of a convolution's data and weights, and its number of groups.
pub(super) fn geometry(s: &Site, x: Term, w: Term) -> Result<(Vec<Dim>, Vec<Dim>, usize)> {
    let (x, w) = (x.ty()?, w.ty()?);
    require!(x.rank() >= 3 && x.rank() == w.rank(), "expected data and weights of one rank above 2, found {x} and {w}");
    if let Some(stated) = s.attributes.ints("kernel_shape")? {
        let agrees =
            stated.len() == w.rank() - 2 && stated.iter().zip(&w.shape[2..]).all(|(&a, b)| b.may_equal(&a.into()));
        require!(agrees, "'kernel_shape' is {stated:?}, but the weights are {w}");
    }
    Ok((x.shape[2..].to_vec(), w.shape[2..].to_vec(), s.attributes.count("group", Some(1))? as usize))
}

pub(super) fn add_bias<'s>(s: &'s Site<'s>, y: Term<'s>) -> Result<Term<'s>> {
    let shape = y.shape()?;
    Ok(s.optional_input(2).map_or(y, |bias| y + bias.per_channel(&shape[1], shape.len())))
}

/// Without a bias.
pub(super) fn conv<'s>(s: &'s Site<'s>, x: Term<'s>, w: Term<'s>) -> Result<Term<'s>> {
    Ok(x.with(conv_operator(s, x, w)?, w))
}

pub(super) fn conv_operator(s: &Site, x: Term, w: Term) -> Result<Conv> {
    let (input, kernel, groups) = geometry(s, x, w)?;
    let (window, padding) = window::declared(s, input.len())?;
    Ok(Conv { window: padding.resolve(window, &input, &kernel)?, groups })
}

fn causal_conv<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (x, [_, channels, length], w) = (s.input(0), s.input(0).sides()?, s.input(1));
    let dilation = s.attributes.count("dilation", Some(1))?;
    let history = (w.extent(2)? - 1) * dilation;
    let past = s.optional_input(3);
    let all = past.map_or_else(|| x.pad(2, [history.clone(), Dim::ZERO], 0.0), |past| s.concat(2, &[past, x]));
    s.set_output(1, all.narrow(2, &length, history))?;
    let is_gated = s.attributes.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    let bias = s.optional_input(2);
    if length == Dim::ZERO {
        return Ok(x);
    }
    let window = Window { dilations: vec![dilation as usize], ..Window::dense(1) };
    let groups = w.extent(0)?.as_usize().ok_or_else(|| refusal!("the weights must have a fixed number of channels"))?;
    let y = all.widened().with(Conv { window, groups }, w.widened());
    let y = bias.map_or(y, |bias| y + bias.widened().per_channel(&channels, 3));
    Ok(if is_gated { swish(y, 1.0) } else { y }.cast(x.dtype()?))
}

fn conv_transpose<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (input, kernel, groups) = geometry(s, s.input(0), s.input(1))?;
    let rank = input.len();
    let (mut window, padding) = window::declared(s, rank)?;
    let extra = s.attributes.sizes("output_padding")?.unwrap_or_else(|| vec![0; rank]);
    // Some exporters list the batch and the channels too.
    let stated =
        s.attributes.sizes("output_shape")?.map(|list| if list.len() == rank + 2 { list[2..].to_vec() } else { list });
    let fits = extra.len() == rank && stated.iter().all(|list| list.len() == rank);
    require!(fits, "'output_padding' and 'output_shape' must have {rank} entries");

    let mut outputs = Vec::new();
    for axis in (0..rank).filter(|_| stated.is_some() || padding != Padding::Given) {
        let spread = &input[axis] * window.strides[axis];
        let full = &spread - window.strides[axis] + (&kernel[axis] - 1) * window.dilations[axis] + 1 + extra[axis];
        let output = stated.as_ref().map_or(spread, |stated| stated[axis].into());
        let excess = (full - &output).maximum(&Dim::ZERO);
        let (less, more) = (excess.div_floor(2), excess.div_ceil(2));
        window.pads[axis] = if padding == (Padding::Same { upper: true }) { [less, more] } else { [more, less] };
        outputs.push(output);
    }
    let y = s.input(0).with(ConvTranspose { window, output_padding: extra, groups }, s.input(1));
    add_bias(s, (2..).zip(&outputs).fold(y, |y, (axis, output)| y.fitted(axis, output, 0.0)))
}

fn grouped_matmul<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (x, indices) = (s.input(0).widened(), s.input(2).cast(DType::I64));
    let op = MatMul { transpose_a: false, transpose_b: s.attributes.int_or("transB", 0)? != 0 };
    let y = x.unsqueeze(1).unsqueeze(1).with(op, s.input(1).gather(0, indices).widened()).regroup(2, 1, &[]);
    Ok(s.optional_input(3).map_or(y, |bias| y + bias.gather(0, indices).widened()).cast(s.input(0).dtype()?))
}

pub(super) fn gemm<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (a, b) = (s.input(0), s.input(1));
    let fits = b.rank()? == 2 && (a.rank()? == 2 || s.opset >= 29);
    require!(fits, "expected two matrices, found {} and {}", a.ty()?, b.ty()?);
    let transposed = |name| s.attributes.int_or(name, 0).map(|flag| flag != 0);
    let op = MatMul { transpose_a: transposed("transA")? && a.rank()? > 1, transpose_b: transposed("transB")? };
    let alpha = s.attributes.float_or("alpha", 1.0)?;
    let beta = s.attributes.float_or("beta", 1.0)?;
    let product = matmul(a, b, op)?.scaled(alpha);
    // As in BLAS, C is not read when beta is 0.
    Ok(s.optional_input(2).filter(|_| beta != 0.0).map_or(product, |c| product + c.scaled(beta)))
}

pub(super) fn matmul<'s>(a: Term<'s>, b: Term<'s>, op: MatMul) -> Result<Term<'s>> {
    matmul_by(a, b, |rows, columns| rows.with(op, columns))
}

/// A vector counts as a row on the left and a column on the right, and the added axis is dropped again.
pub(super) fn matmul_by<'s>(
    a: Term<'s>,
    b: Term<'s>,
    multiply: impl FnOnce(Term<'s>, Term<'s>) -> Term<'s>,
) -> Result<Term<'s>> {
    let (a_shape, b_shape) = (a.shape_of_rank(1)?, b.shape_of_rank(1)?);
    let rows = if let [depth] = &*a_shape { a.reshape([Dim::ONE, depth.clone()]) } else { a };
    let columns = if let [depth] = &*b_shape { b.reshape([depth.clone(), Dim::ONE]) } else { b };
    let product = multiply(rows, columns);
    let mut shape = product.shape()?;
    if a_shape.len() == 1 {
        shape.remove(shape.len() - 2);
    }
    if b_shape.len() == 1 {
        shape.pop();
    }
    Ok(product.reshape(shape))
}
