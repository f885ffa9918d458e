//! Walks back from the product of the weights and the values to that of the queries and the keys.
//!
//! Exporters put the scales, masks and reshapes in any order, so they are peeled off the scores one by one.

use rtvm_ir::{BinaryOp, CompareOp, Dim, Node, Op, UnaryOp, ValueId};

use super::{ABSORBING, Change, Found, batch, regroups_batch, scaling};
use crate::rewrite::{Rewriter, inherit};
use crate::simplify::pattern::{Pattern, apply, named, unary};

/// The guard compares the weights with themselves, and chooses them.
const USES_IN_GUARD: usize = 3;
/// How far to look for the product, to tell the scores from a mask.
const LONGEST_LOOK: usize = 8;

/// PyTorch's guard after the Softmax, which turns NaN into 0.
pub(super) fn guard() -> Pattern {
    let weights = &named("weights");
    let is_number = apply(CompareOp::Equal, [weights.clone(), weights.clone()]);
    apply(Op::Where, [unary(UnaryOp::Not, &is_number), 0.0.into(), weights.clone()])
        | apply(Op::Where, [is_number, weights.clone(), 0.0.into()])
}

pub(super) fn find(new: &Rewriter, node: &Node, guard: &Pattern) -> Option<Found> {
    let mut walk = Walk { new, origins: node.origins.clone(), is_reshaped: false };
    let mut step = walk.back(node.inputs[0], 1)?;
    let is_guarded = step.op == Op::Where;
    if is_guarded {
        let found = guard.find(new, step)?;
        found.nodes.iter().for_each(|(_, part)| inherit(&mut walk.origins, &part.origins));
        let weights = found.value("weights").filter(|&weights| new.shape(weights) == new.shape(step.output()))?;
        step = walk.back(weights, USES_IN_GUARD)?;
    }
    if !matches!(step.op, Op::Softmax(softmax) if softmax.axis + 1 == new.shape(step.output()).len()) {
        return None;
    }

    let (mut changes, mut masks) = (Vec::new(), Vec::new());
    step = walk.back(step.inputs[0], 1)?;
    while !matches!(step.op, Op::MatMul(_)) {
        let shape = new.shape(step.output());
        let (scores, change) = change(new, step).filter(|&(scores, _)| is_as_large(new.shape(scores), shape))?;
        if let Change::Add(mask) | Change::Choose([mask, ..], _) = change {
            masks.push(Mask { shape: new.shape(mask), batch: batch(shape) });
        }
        changes.push(change);
        step = walk.back(scores, 1)?;
    }

    let Walk { origins, is_reshaped, .. } = walk;
    let masked_batch = masks.iter().map(|mask| mask.batch).max_by_key(|batch| batch.len());
    if is_reshaped && masked_batch.is_some_and(|to| !masks.iter().all(|mask| mask.moves_to(to))) {
        return None;
    }
    let masked_batch = masked_batch.map(<[Dim]>::to_vec);
    Some(Found { product: step.clone(), changes, masked_batch, is_reshaped, is_guarded, origins })
}

struct Walk<'a> {
    new: &'a Rewriter,
    origins: Vec<String>,
    is_reshaped: bool,
}

impl<'a> Walk<'a> {
    /// The node that computes the value, looking through reshapes of the leading axes. `None` if anything on the way is
    /// needed elsewhere, which for the value itself means more than so many uses.
    fn back(&mut self, mut value: ValueId, mut most_uses: usize) -> Option<&'a Node> {
        loop {
            let node = self.new.producer(value).filter(|_| self.new.uses(value) <= most_uses)?;
            inherit(&mut self.origins, &node.origins);
            if !regroups_batch(self.new, node) {
                return Some(node);
            }
            self.is_reshaped = true;
            (value, most_uses) = (node.inputs[0], 1);
        }
    }
}

struct Mask<'a> {
    shape: &'a [Dim],
    /// The leading axes of the scores that it applies to.
    batch: &'a [Dim],
}

impl Mask<'_> {
    /// Whether it means the same among other leading axes: it varies only along those that both end in.
    fn moves_to(&self, batch: &[Dim]) -> bool {
        let shared = self.batch.iter().rev().zip(batch.iter().rev()).take_while(|(a, b)| a == b).count();
        self.shape.iter().rev().skip(2 + shared).all(|extent| *extent == Dim::ONE)
    }
}

/// Whether a mask cannot have widened the scores, but along open extents, which the queries are then repeated for.
fn is_as_large(scores: &[Dim], result: &[Dim]) -> bool {
    scores.len() == result.len() && scores.iter().zip(result).all(|(own, both)| own == both || own.as_usize().is_none())
}

/// The scores before the node, and what it does to them.
fn change(new: &Rewriter, node: &Node) -> Option<(ValueId, Change)> {
    if let Some((scores, factor)) = scaling(new, node) {
        return (factor > 0.0).then_some((scores, Change::Scale(factor)));
    }
    match (&node.op, &node.inputs[..]) {
        (Op::Binary(BinaryOp::Add), &[a, b]) => {
            let (scores, mask) =
                [(a, b), (b, a)].into_iter().find(|&(scores, _)| comes_from_product(new, scores, LONGEST_LOOK))?;
            Some((scores, Change::Add(mask)))
        }
        (Op::Where, &[condition, a, b]) => {
            let hides = |value| new.number(value).is_some_and(|fill| fill <= ABSORBING);
            let position = if hides(b) { 1 } else { hides(a).then_some(2)? };
            Some((node.inputs[position], Change::Choose([condition, a, b], position)))
        }
        _ => None,
    }
}

fn comes_from_product(new: &Rewriter, value: ValueId, steps: usize) -> bool {
    let Some(node) = new.producer(value).filter(|_| steps > 0 && new.is_used_once(value)) else { return false };
    let leads_on = regroups_batch(new, node)
        || matches!(node.op, Op::Where | Op::Binary(BinaryOp::Add | BinaryOp::Mul | BinaryOp::Div));
    matches!(node.op, Op::MatMul(_))
        || (leads_on && node.inputs.iter().any(|&input| comes_from_product(new, input, steps - 1)))
}
