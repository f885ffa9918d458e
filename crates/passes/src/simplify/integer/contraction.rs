//! Turns a contraction of dequantised operands into exact integer sums, which are scaled afterwards.

use rtvm_ir::{BinaryOp, DType, Dim, Node, Op, Result, Tensor, ValueId};

use super::Coded;
use crate::channel_axes::ChannelAxes;
use crate::constants::{evaluate, is_all};
use crate::rewrite::Rewriter;
use crate::simplify::conv_transpose;

/// With more terms, a sum could leave 32 bits where the model's own fp32 sum would not.
const MOST_TERMS: usize = i32::MAX as usize / (255 * 255);

/// `shape` is the result's.
pub(super) fn in_integers(new: &mut Rewriter, node: &Node, shape: &[Dim]) -> Result<Option<ValueId>> {
    let data = Coded::behind(new, node.inputs[0]).filter(|data| data.is_per_tensor(new));
    let Some((data, (weights, scale))) = data.zip(weights(new, node, shape.len())) else { return Ok(None) };
    let name = new.graph.value(node.inputs[1]).name.clone();
    let inputs = vec![data.codes, new.graph.add_constant(&name, weights), data.zero];
    let integer = Node { inputs, ..node.clone() };
    let scale = new.graph.add_constant(name, scale);
    if let Op::ConvTranspose(_) = node.op {
        let Some(sums) = conv_transpose::as_dense(new, &integer, shape)? else { return Ok(None) };
        let scale = new.compute(node, BinaryOp::Mul, &[scale, data.scale])?;
        return new.add(node, BinaryOp::Mul, &[sums, scale]).map(Some);
    }
    let sums = new.push(integer)?[0];
    scaled(new, node, sums, scale, data.scale).map(Some)
}

/// `cast(sums) * (a * b)`, as dynamic quantisation spells it. Taken one after the other, the factors are an epilogue.
pub(super) fn scaled_at_run_time(new: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let factors = |node: &Node| match (&node.op, &node.inputs[..]) {
        (Op::Binary(BinaryOp::Mul), &[a, b]) => vec![(a, b), (b, a)],
        _ => Vec::new(),
    };
    let found = factors(node).into_iter().find_map(|(real, scale)| {
        let sums = new.producer(real).filter(|cast| matches!(cast.op, Op::Cast(_)))?.inputs[0];
        let is_sums = new.producer(sums)?.is_integer_contraction() && new.graph.ty(real).dtype == DType::F32;
        let suits = |&(constant, scalar): &(ValueId, ValueId)| {
            new.graph.constant(constant).is_some() && new.shape(scalar).is_empty()
        };
        Some((sums, factors(new.producer(scale)?).into_iter().find(suits).filter(|_| is_sums)?))
    });
    found.map(|(sums, (constant, scalar))| scaled(new, node, sums, constant, scalar)).transpose()
}

fn scaled(new: &mut Rewriter, node: &Node, sums: ValueId, constant: ValueId, scalar: ValueId) -> Result<ValueId> {
    let zero = new.add_number(0.0, DType::I32);
    if new.graph.constant(scalar).is_some() {
        let scale = new.compute(node, BinaryOp::Mul, &[constant, scalar])?;
        return new.add(node, Op::Dequantize, &[sums, scale, zero]);
    }
    let real = new.add(node, Op::Dequantize, &[sums, constant, zero])?;
    new.add(node, BinaryOp::Mul, &[real, scalar])
}

/// The node's weights less their zero points, and their scales shaped to broadcast over a result of `rank` axes.
fn weights(new: &Rewriter, node: &Node, rank: usize) -> Option<(Tensor, Tensor)> {
    let Coded { codes, scale, zero } = Coded::behind(new, node.inputs[1])?;
    let (codes, scale, zero) = (new.graph.constant(codes)?, new.graph.constant(scale)?, new.graph.constant(zero)?);
    let axes = match &node.op {
        Op::ConvTranspose(op) if op.groups == 1 || scale.len() == 1 => ChannelAxes { weights: 1, result: 1 },
        _ => ChannelAxes::of(&new.graph, node)?,
    };
    let first = codes.rank() - scale.rank();
    let is_by_channel = scale.shape().iter().enumerate().all(|(at, &extent)| extent == 1 || first + at == axes.weights);
    if !is_by_channel || codes.is_empty() || codes.len() / codes.shape()[axes.weights] > MOST_TERMS {
        return None;
    }
    let shape = [scale.len()].into_iter().chain(vec![1; rank - 1 - axes.result]).filter(|_| scale.len() > 1);
    Some((centred(codes, zero)?, scale.reshaped(shape.collect::<Vec<_>>())))
}

fn centred(codes: &Tensor, zero: &Tensor) -> Option<Tensor> {
    if codes.dtype() == DType::I8 && is_all(zero, 0.0) {
        return Some(codes.clone());
    }
    let [codes, zero] = [codes, zero].map(|operand| rtvm_ops::cast(operand, DType::I16));
    evaluate(&BinaryOp::Sub.into(), &[&codes, &zero])
}
