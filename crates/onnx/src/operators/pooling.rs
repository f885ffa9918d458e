//! Pooling over windows and over whole images.

use rtvm_ir::UnaryOp::Abs;
use rtvm_ir::{ArgPool, BinaryOp, Combine, DType, Dim, Pool, PoolKind, ReduceOp};

use super::window::{self, Padding};
use super::{Operator, operator};
use crate::attributes::missing;
use crate::error::{Result, require};
use crate::site::Site;
use crate::term::Term;

pub(super) const OPERATORS: &[Operator] = &[
    operator("AveragePool", average_pool).limited("not `dilations`, `ceil_mode` and `count_include_pad` together"),
    operator("GlobalAveragePool", |s| global(s.input(0), ReduceOp::Mean)),
    operator("GlobalLpPool", |s| power_mean(s, |x| global(x, ReduceOp::Sum))),
    operator("GlobalMaxPool", |s| global(s.input(0), ReduceOp::Max)),
    operator("LpPool", |s| power_mean(s, |x| window_sums(x, pool(s, PoolKind::Average, true)?))),
    operator("MaxPool", max_pool),
    operator("MaxUnpool", max_unpool),
];

fn kernel(s: &Site) -> Result<Vec<usize>> {
    s.attributes.sizes("kernel_shape")?.ok_or_else(|| missing("kernel_shape"))
}

pub(super) fn pool(s: &Site, kind: PoolKind, count_include_pad: bool) -> Result<Pool> {
    let (input, kernel) = (s.input(0).shape_of_rank(3)?.split_off(2), kernel(s)?);
    let (window, padding) = window::declared(s, input.len())?;
    let window = padding.resolve(window, &input, &kernel.iter().map(|&size| size.into()).collect::<Vec<Dim>>())?;
    let ceil_mode = s.attributes.flag_or("ceil_mode", false)? && padding == Padding::Given;
    Ok(Pool { kind, kernel, window, ceil_mode, count_include_pad })
}

fn average_pool<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let op = pool(s, PoolKind::Average, s.attributes.flag_or("count_include_pad", false)?)?;
    let is_dilated = op.window.dilations.iter().any(|&dilation| dilation > 1);
    require!(
        !(is_dilated && op.ceil_mode && op.count_include_pad),
        "with 'dilations', 'ceil_mode' and 'count_include_pad' together, ONNX and its runtimes disagree on the divisor"
    );
    Ok(s.input(0).apply(op))
}

fn global(x: Term<'_>, op: ReduceOp) -> Result<Term<'_>> {
    Ok(x.reduce(op, 2..x.shape_of_rank(2)?.len(), true))
}

fn power_mean<'s>(s: &'s Site<'s>, sum: impl FnOnce(Term<'s>) -> Result<Term<'s>>) -> Result<Term<'s>> {
    let p = s.attributes.count("p", Some(2))? as f64;
    let powers = s.input(0).widened().apply(Abs).with(BinaryOp::Pow, p);
    Ok(sum(powers)?.with(BinaryOp::Pow, 1.0 / p).cast(s.input(0).dtype()?))
}

fn window_sums(x: Term<'_>, op: Pool) -> Result<Term<'_>> {
    let taps = op.kernel.iter().map(|&size| size as f64).product::<f64>();
    Ok(whole_kernel_means(x, op)? * taps)
}

/// Puts padding under the windows that overhang, so that an average which counts padding is over the whole kernel.
pub(super) fn whole_kernel_means(x: Term<'_>, mut op: Pool) -> Result<Term<'_>> {
    let shape = x.apply(op.clone()).shape()?;
    op.window.pads.iter_mut().zip(&op.window.strides).for_each(|([_, after], &stride)| *after = &*after + stride);
    Ok((2..shape.len()).fold(x.apply(op), |y, axis| y.narrow(axis, 0, &shape[axis])))
}

fn max_pool<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let x = s.input(0);
    let shape = s.input(0).shape()?;
    let op = pool(s, PoolKind::Max, false)?;
    let is_column_major = s.attributes.flag_or("storage_order", false)?;
    if s.wants(1) {
        let mut offsets = x.apply(ArgPool(op.clone()));
        let plane = shape[2..].iter().product();
        if is_column_major {
            let numbers = s.iota(&plane).reshape(shape[2..].iter().rev().cloned().collect::<Vec<_>>());
            offsets = numbers.transpose((0..shape.len() - 2).rev().collect::<Vec<_>>()).flatten().gather(0, offsets);
        }
        let planes = s.iota(&(&shape[0] * &shape[1])).reshape(&shape[..2]).leading(shape.len());
        s.set_output(1, offsets + planes * &plane)?;
    }
    Ok(x.apply(op))
}

fn max_unpool<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (x, mut shape, kernel) = (s.input(0), s.input(0).shape_of_rank(3)?, kernel(s)?);
    require!(kernel.len() == shape.len() - 2, "'kernel_shape' is {kernel:?}, but the data is {}", x.ty()?);
    let (window, _) = window::declared(s, kernel.len())?;
    for (axis, [before, after]) in window.pads.iter().enumerate() {
        shape[axis + 2] = (&shape[axis + 2] - 1) * window.strides[axis] + kernel[axis] - before - after;
    }
    let shape = s.optional_input(2).map_or(Ok(shape), Term::extents)?;
    let zeros = s.filled(0.0, x.dtype()?, [shape.iter().product()]);
    Ok(zeros.scatter(0, s.input(1).cast(DType::I64).flatten(), x.flatten(), Combine::Replace).reshape(shape))
}
