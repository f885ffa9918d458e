//! Writes the Attention node for a match, with all its masks and their scales as one added mask.

use rtvm_ir::{
    Attention, BinaryOp, CompareOp, DType, Dim, Expand, Node, Op, Reduce, ReduceOp, Result, Transpose, ValueId,
};

use super::{Change, Found, batch, regroups_batch, scaling};
use crate::rewrite::{Rewriter, inherit};

/// `None` if the operands' leading axes cannot be brought together. The nodes added by then are dead.
pub(super) fn build(new: &mut Rewriter, node: &Node, shape: &[Dim], found: Found) -> Result<Option<ValueId>> {
    let (Op::MatMul(first), Op::MatMul(second)) = (&found.product.op, &node.op) else { return Ok(None) };
    let mut whole = Node { origins: found.origins, ..node.clone() };
    let mut scale = 1.0;
    let q = bare(new, &mut whole, found.product.inputs[0], first.transpose_a, Some(&mut scale))?;
    let k = bare(new, &mut whole, found.product.inputs[1], !first.transpose_b, Some(&mut scale))?;
    let v = bare(new, &mut whole, node.inputs[1], second.transpose_b, None)?;
    let mut mask = None;
    for change in found.changes.iter().rev() {
        mask = change.of_mask(new, node, mask)?;
        scale *= if let Change::Scale(factor) = change { *factor } else { 1.0 };
    }

    let mut inputs = vec![q, k, v];
    let scores_batch = batch(new.shape(found.product.output())).to_vec();
    let common = common_batch(new, [q, k], &scores_batch, found.masked_batch.as_deref());
    let none_broadcasts =
        [q, k].iter().all(|&x| batch(new.shape(x)) == scores_batch) && batch(new.shape(v)) == batch(shape);
    let count = |batch: &[Dim]| batch.iter().cloned().product::<Dim>();
    // Only operands with a matrix each for every place in the batch can be regrouped.
    if none_broadcasts && count(&common) == count(&scores_batch) && count(&common) == count(batch(shape)) {
        for input in &mut inputs {
            let own = new.shape(*input);
            *input = new.reshape(node, *input, [&common, &own[own.len() - 2..]].concat())?;
        }
        if found.masked_batch.is_some_and(|masked| masked != common) {
            mask = mask.map(|mask| part_heads(new, node, mask, &common)).transpose()?;
        }
    } else if found.is_reshaped {
        return Ok(None);
    }

    if let Some(mask) = mask {
        inputs[0] = as_wide_as(new, node, inputs[0], mask)?;
        inputs.push(mask);
    }
    whole.op = Attention { scale: scale as f32, causal: false }.into();
    if !(scale as f32).is_normal()
        || whole.op.infer(&inputs.iter().map(|&x| new.graph.ty(x)).collect::<Vec<_>>()).is_err()
    {
        return Ok(None);
    }
    let mut result = new.push(Node { inputs, ..whole })?[0];
    if let Some(mask) = mask.filter(|_| found.is_guarded) {
        result = zero_masked_rows(new, node, result, mask)?;
    }
    new.reshape(node, result, shape.to_vec()).map(Some)
}

/// The queries, repeated along each open extent that may turn out to be 1 where the mask's is not.
fn as_wide_as(new: &mut Rewriter, node: &Node, q: ValueId, mask: ValueId) -> Result<ValueId> {
    let mut shape = new.shape(q).to_vec();
    let pairs = shape.iter_mut().rev().zip(new.shape(mask).iter().rev()).skip(1);
    for (own, other) in pairs.filter(|(own, _)| own.as_usize().is_none()) {
        *own = own.broadcast(other).expect("an open extent broadcasts with any");
    }
    if shape == new.shape(q) { Ok(q) } else { new.add(node, Expand { shape }, &[q]) }
}

/// The leading axes to work in. Heads that were merged with the batch, or with their groups, are parted again, which
/// spares copying them together.
fn common_batch(new: &Rewriter, operands: [ValueId; 2], scores: &[Dim], masked: Option<&[Dim]>) -> Vec<Dim> {
    let reshapes = operands.into_iter().filter_map(|x| new.producer(x));
    let reshapes = reshapes.filter(|node| regroups_batch(new, node));
    let mut parted = reshapes.map(|node| batch(new.shape(node.inputs[0]))).filter(|parted| parted.len() > scores.len());
    let suits_mask = |parted: &&[Dim]| {
        masked.is_none_or(|masked| {
            parted.len() == masked.len() + 1 && masked.split_last().is_some_and(|(_, outer)| parted.starts_with(outer))
        })
    };
    parted.find(suits_mask).or(masked).unwrap_or(scores).to_vec()
}

/// The mask with its axis of heads parted into the last two of `batch`.
fn part_heads(new: &mut Rewriter, node: &Node, mask: ValueId, batch: &[Dim]) -> Result<ValueId> {
    let mut shape = new.shape(mask).to_vec();
    if let Some(axis) = shape.len().checked_sub(3) {
        let is_shared = shape[axis] == Dim::ONE;
        let parts = batch[batch.len() - 2..].iter().map(|extent| if is_shared { Dim::ONE } else { extent.clone() });
        shape.splice(axis..=axis, parts);
    }
    new.reshape(node, mask, shape)
}

/// The operand, with its last two axes swapped if asked, and without the factors that `scale` takes over.
fn bare(new: &mut Rewriter, whole: &mut Node, x: ValueId, swap: bool, mut scale: Option<&mut f64>) -> Result<ValueId> {
    let mut shape = new.shape(x).to_vec();
    let rank = shape.len();
    let mut inner = x;
    while let Some(node) = new.producer(inner) {
        inner = match (scaling(new, node), &mut scale) {
            (Some((operand, factor)), Some(scale)) => {
                **scale *= factor;
                operand
            }
            _ if regroups_batch(new, node) => node.inputs[0],
            _ => break,
        };
        inherit(&mut whole.origins, &node.origins);
    }
    if swap {
        let inner_rank = new.shape(inner).len();
        let mut perm: Vec<usize> = (0..inner_rank).collect();
        if let Some(Node { op: Op::Transpose(transpose), inputs, .. }) = new.producer(inner) {
            (perm, inner) = (transpose.perm.clone(), inputs[0]);
        }
        perm.swap(inner_rank - 2, inner_rank - 1);
        shape.swap(rank - 2, rank - 1);
        if !perm.is_sorted() {
            inner = new.add(whole, Transpose { perm }, &[inner])?;
        }
    }
    new.reshape(whole, inner, shape)
}

impl Change {
    /// The additive mask after the change, given the one before.
    fn of_mask(&self, new: &mut Rewriter, node: &Node, mask: Option<ValueId>) -> Result<Option<ValueId>> {
        Ok(Some(match (self, mask) {
            (Self::Scale(_), None) => return Ok(None),
            (&Self::Scale(factor), Some(mask)) => {
                let factor = new.add_number(factor, DType::F32);
                new.add(node, BinaryOp::Mul, &[mask, factor])?
            }
            (&Self::Add(more), None) => more,
            (&Self::Add(more), Some(mask)) => new.add(node, BinaryOp::Add, &[mask, more])?,
            (&Self::Choose(mut operands, position), _) => {
                operands[position] = mask.unwrap_or_else(|| new.add_number(0.0, DType::F32));
                new.add(node, Op::Where, &operands)?
            }
        }))
    }
}

/// Asks the mask, not the result, so that a NaN in the data still shows.
fn zero_masked_rows(new: &mut Rewriter, node: &Node, result: ValueId, mut mask: ValueId) -> Result<ValueId> {
    if let Some(Node { op: Op::Expand(_), inputs, .. }) = new.producer(mask) {
        mask = inputs[0];
    }
    let axes = new.shape(mask).len().checked_sub(1).into_iter().collect();
    let highest = new.add(node, Reduce { op: ReduceOp::Max, axes, keep_dims: true }, &[mask])?;
    let [lowest, zero] = [f64::NEG_INFINITY, 0.0].map(|number| new.add_number(number, DType::F32));
    let is_masked = new.add(node, CompareOp::Equal, &[highest, lowest])?;
    new.add(node, Op::Where, &[is_masked, zero, result])
}
