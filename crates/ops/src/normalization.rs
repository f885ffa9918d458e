//! Operators that scale elements by statistics: their row's own, or given ones.

use rtvm_ir::{Attention, BatchNorm, BinaryOp, MatMul, Norm, NormKind, Op, Softmax, Tensor};

use crate::number::widened;
use crate::{Result, cast, evaluate};

pub(crate) fn norm(op: Norm, x: &Tensor) -> Tensor {
    let mut values = x.to_f64_vec();
    for row in values.chunks_mut(x.shape()[op.axis..].iter().product()) {
        let mean = if op.kind == NormKind::Layer { row.iter().sum::<f64>() / row.len() as f64 } else { 0.0 };
        let variance = row.iter().map(|x| (x - mean) * (x - mean)).sum::<f64>() / row.len() as f64;
        let deviation = (variance + f64::from(op.epsilon)).sqrt();
        row.iter_mut().for_each(|x| *x = (*x - mean) / deviation);
    }
    Tensor::from_vec(x.shape(), values)
}

pub(crate) fn batch_norm(op: BatchNorm, x: &Tensor, statistics: [&Tensor; 4]) -> Tensor {
    let [scale, bias, mean, variance] = statistics.map(Tensor::to_f64_vec);
    let mut values = x.to_f64_vec();
    let planes = values.chunks_mut(x.shape()[2..].iter().product());
    for (plane, channel) in planes.zip((0..scale.len()).cycle()) {
        let factor = scale[channel] / (variance[channel] + f64::from(op.epsilon)).sqrt();
        plane.iter_mut().for_each(|x| *x = (*x - mean[channel]) * factor + bias[channel]);
    }
    Tensor::from_vec(x.shape(), values)
}

pub(crate) fn attention(op: Attention, operands: &[&Tensor]) -> Result<Tensor> {
    let apply = |op: Op, operands: &[&Tensor]| evaluate(&op, operands).map(|mut results| results.swap_remove(0));
    let [q, k, v] = [0, 1, 2].map(|index| widened(operands[index]));
    let number = |x: f32| cast(&Tensor::scalar(x), q.dtype());
    let products = apply(MatMul { transpose_a: false, transpose_b: true }.into(), &[&q, &k])?;
    let mut scores = apply(BinaryOp::Mul.into(), &[&products, &number(op.scale)])?;
    if let Some(mask) = operands.get(3) {
        scores = apply(BinaryOp::Add.into(), &[&scores, &widened(mask)])?;
    }
    if op.causal {
        let [queries, keys] = [&q, &k].map(|x| x.shape()[x.rank() - 2]);
        let sees = (0..queries).flat_map(|query| (0..keys).map(move |key| key + queries <= query + keys));
        let sees = Tensor::from_vec([queries, keys], sees.collect());
        scores = apply(Op::Where, &[&sees, &scores, &number(f32::NEG_INFINITY)])?;
    }
    let weights = apply(Softmax { axis: scores.rank() - 1 }.into(), &[&scores])?;
    apply(MatMul::default().into(), &[&weights, &v])
}
