//! Normalisations. Statistics of half-precision data are taken in `f32`.

use rtvm_ir::ReduceOp::{Mean, Sum};
use rtvm_ir::UnaryOp::{Abs, Reciprocal, Sqrt};
use rtvm_ir::{BatchNorm, BinaryOp, DType, Dim, Norm, NormKind, Pool, PoolKind, Window};

use super::{Operator, operator};
use crate::axes::axes;
use crate::error::{Result, require};
use crate::site::Site;
use crate::term::Term;

pub(super) const OPERATORS: &[Operator] = &[
    operator("BatchNormalization", batch).limited("training mode only from opset 14"),
    operator("GroupNormalization", group).limited(STASH),
    operator("InstanceNormalization", instance),
    operator("LayerNormalization", layer).limited(STASH),
    operator("LpNormalization", unit_length),
    operator("LRN", local_response),
    operator("MeanVarianceNormalization", mean_variance),
    operator("RMSNormalization", root_mean_square).limited(STASH),
    // ONNX Runtime's name for it, which it puts in the standard domain.
    operator("SimplifiedLayerNormalization", root_mean_square).limited(STASH),
];

const STASH: &str = "`stash_type` = 1";

fn epsilon(s: &Site) -> Result<f64> {
    s.attributes.float_or("epsilon", 1e-5)
}

fn batch<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    // Before opset 14, the extra outputs are what asks for training.
    require!(s.opset >= 14 || s.output_count() == 1, "training mode is not supported; export the model for inference");
    let x = s.input(0);
    let ty = s.input(0).ty()?;
    let momentum = s.attributes.float_or("momentum", 0.9)?;
    let is_uniform = (1..5).all(|index| s.input(index).dtype().is_ok_and(|dtype| dtype == ty.dtype));
    let dtype = if is_uniform { ty.dtype } else { x.widened().dtype()? };
    let mut operands = [0, 1, 2, 3, 4].map(|index| s.input(index).cast(dtype));
    // Statistics for each element of an image make each one a channel.
    if ty.rank() == 1 || (!s.attributes.flag_or("spatial", true)? && operands[1].rank()? > 1) {
        let rows = operands[0].reshape([x.extent(0)?, ty.shape[1..].iter().product()]);
        operands = operands.map(Term::flatten);
        operands[0] = rows;
    }
    if s.attributes.flag_or("training_mode", false)? {
        let others: Vec<_> = (0..operands[0].rank()?).filter(|&axis| axis != 1).collect();
        for (index, current) in [3, 4].into_iter().zip(moments(operands[0], &others)) {
            let current = current.flatten().cast(dtype);
            let running = std::mem::replace(&mut operands[index], current) * momentum + current * (1.0 - momentum);
            s.set_output(index - 2, running.cast(s.input(index).dtype()?))?;
        }
    }
    Ok(s.apply(BatchNorm { epsilon: epsilon(s)? as f32 }, &operands).reshape(ty.shape).cast(ty.dtype))
}

/// The mean and the variance, with the axes kept.
fn moments<'s>(x: Term<'s>, axes: &[usize]) -> [Term<'s>; 2] {
    let average = |x: Term<'s>| x.reduce(Mean, axes.iter().copied(), true);
    let mean = average(x.widened());
    let centred = x.widened() - mean;
    [mean, average(centred * centred)]
}

fn mean_variance<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (x, rank) = (s.input(0), s.input(0).rank()?);
    let listed = axes(&s.attributes.ints("axes")?.unwrap_or_else(|| vec![0, 2, 3]), rank)?;
    let [mean, variance] = moments(x, &if listed.is_empty() { (0..rank).collect() } else { listed });
    Ok(((x.widened() - mean) / (variance.apply(Sqrt) + s.attributes.float_or("epsilon", 1e-9)?)).cast(x.dtype()?))
}

fn standardise<'s>(s: &'s Site<'s>, x: Term<'s>, axis: usize) -> Result<Term<'s>> {
    Ok(x.apply(Norm { kind: NormKind::Layer, axis, epsilon: epsilon(s)? as f32 }))
}

/// Scales and shifts each index of axis 1 by the node's second and third inputs.
fn affine<'s>(s: &'s Site<'s>, x: Term<'s>) -> Result<Term<'s>> {
    let shape = x.shape()?;
    let parameter = |index| s.input(index).per_channel(&shape[1], shape.len());
    Ok(x * parameter(1) + parameter(2))
}

fn instance<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    affine(s, standardise(s, s.input(0), 2)?)
}

fn group<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    s.attributes.only("stash_type", 1)?;
    let x = s.input(0);
    let shape = s.input(0).shape_of_rank(2)?;
    let groups = s.attributes.required_int("num_groups")?;
    require!(groups > 0, "'num_groups' is {groups}");
    let members = shape[1].div_floor(groups) * shape[2..].iter().product::<Dim>();
    let grouped = standardise(s, x.reshape([shape[0].clone(), groups.into(), members]), 2)?;
    // Before opset 21, the scale and the bias are for each group.
    if s.opset < 21 { Ok(affine(s, grouped)?.reshape(shape)) } else { affine(s, grouped.reshape(shape)) }
}

fn trailing_norm(s: &Site, kind: NormKind) -> Result<Norm> {
    s.attributes.only("stash_type", 1)?;
    Ok(Norm { kind, axis: s.axis_or(-1)?, epsilon: epsilon(s)? as f32 })
}

fn layer<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (x, norm) = (s.input(0), trailing_norm(s, NormKind::Layer)?);
    if s.wants(1) || s.wants(2) {
        let [mean, variance] = moments(x, &(norm.axis..x.rank()?).collect::<Vec<_>>());
        s.set_output(1, mean.cast(DType::F32))?;
        s.set_output(2, (variance + f64::from(norm.epsilon)).apply(Sqrt).apply(Reciprocal).cast(DType::F32))?;
    }
    Ok((x.apply(norm) * s.input(1)).plus_input(2))
}

fn root_mean_square<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    Ok(s.input(0).widened().apply(trailing_norm(s, NormKind::Rms)?).cast(s.input(1).dtype()?) * s.input(1))
}

fn unit_length<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let x = s.input(0).widened();
    let (axis, p) = (s.axis_or(-1)?, s.attributes.int_or("p", 2)?);
    require!(matches!(p, 1 | 2), "'p' must be 1 or 2, found {p}");
    let norm =
        if p == 1 { x.apply(Abs).reduce(Sum, [axis], true) } else { (x * x).reduce(Sum, [axis], true).apply(Sqrt) };
    // A vector of zeros stays as it is.
    Ok(x.only_where(norm.equal(0.0), x / norm).cast(s.input(0).dtype()?))
}

/// The mean square over neighbouring channels is an average pool, with the channels as a spatial axis.
fn local_response<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let x = s.input(0).widened();
    let shape = s.input(0).shape_of_rank(2)?;
    let size = s.attributes.required_int("size")?;
    require!(size > 0, "'size' is {size}");
    let pads = vec![[((size - 1) / 2).into(), (size / 2).into()], [Dim::ZERO, Dim::ZERO]];
    let kernel = vec![size as usize, 1];
    let window = Window { pads, ..Window::dense(2) };
    let pool = Pool { kind: PoolKind::Average, kernel, window, ceil_mode: false, count_include_pad: true };
    let planes = [shape[0].clone(), Dim::ONE, shape[1].clone(), shape[2..].iter().product()];
    let mean = (x * x).reshape(planes).apply(pool).reshape(shape);
    let base = mean * s.attributes.float_or("alpha", 1e-4)? + s.attributes.float_or("bias", 1.0)?;
    Ok((x / base.with(BinaryOp::Pow, s.attributes.float_or("beta", 0.75)?)).cast(s.input(0).dtype()?))
}
