//! Moves constant factors into the weights before them, and merges constant addends.
//!
//! `(conv(x, w) + b) * s + t` becomes `conv(x, w * s) + (b * s + t)`. A constant of any shape can be an addend, but a
//! factor must vary along the result's channels alone. These are the only rewrites that reorder floating-point
//! arithmetic, so they refuse whatever could change more than the last bits.

use rtvm_ir::{BinaryOp, DType, Graph, Node, Op, Result, Tensor, ValueId};

use crate::channel_axes::ChannelAxes;
use crate::constants::{self, is_all};
use crate::rewrite::{Rewriter, inherit, rewrite};

/// Unless some scaled weight reaches this, the digits that underflow takes from the others would show in the result.
const LEAST_REACH: f32 = f32::MIN_POSITIVE / f32::EPSILON;

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |new, node| match node.op {
        _ if graph.ty(node.output()).dtype != DType::F32 => Ok(None),
        Op::Binary(BinaryOp::Mul) => scale(new, node).map(|scaled| scaled.apply(new, node)).transpose(),
        Op::Binary(BinaryOp::Add) => merge_addends(new, node).map(|merged| merged.apply(new, None, node)).transpose(),
        _ => Ok(None),
    })
}

/// A node that is to be made again, with `operand` and a new constant.
struct Refit {
    node: Node,
    operand: ValueId,
    constant: Tensor,
}

impl Refit {
    /// Adds the node, reading `operand` if that is given. It takes over the origins of `absorbed`.
    fn apply(mut self, new: &mut Rewriter, operand: Option<ValueId>, absorbed: &Node) -> Result<ValueId> {
        let replaced = self.node.inputs[usize::from(self.node.inputs[0] == self.operand)];
        let name = new.graph.value(replaced).name.clone();
        self.node.inputs = vec![operand.unwrap_or(self.operand), new.graph.add_constant(name, self.constant)];
        inherit(&mut self.node.origins, &absorbed.origins);
        Ok(new.push(self.node)?[0])
    }
}

struct Scaled {
    contraction: Refit,
    bias: Option<Refit>,
}

impl Scaled {
    fn apply(self, new: &mut Rewriter, multiplication: &Node) -> Result<ValueId> {
        let product = self.contraction.apply(new, None, multiplication)?;
        self.bias.map_or(Ok(product), |bias| bias.apply(new, Some(product), multiplication))
    }
}

/// Matches `contraction(x, w) * s` and `(contraction(x, w) + b) * s`.
fn scale(new: &Rewriter, node: &Node) -> Option<Scaled> {
    let (mut product, factor) = new.split_constant(node)?;
    let mut bias = None;
    if let Some((node, operand, addend)) = constant_addition(new, product) {
        bias = Some(Refit { node: node.clone(), operand, constant: combine(BinaryOp::Mul, addend, factor)? });
        product = operand;
    }
    let contraction = new.producer(product).filter(|_| new.is_used_once(product))?;
    let [operand, weights] = contraction.inputs[..] else { return None };
    let weights = new.graph.constant(weights).filter(|_| new.is_used_once(weights))?;
    let axes = ChannelAxes::of(&new.graph, contraction)?;
    let first_axis = new.graph.ty(product).rank().checked_sub(factor.rank())?;
    let channels = weights.shape()[axes.weights];
    let fits =
        |(axis, &extent): (usize, &usize)| extent == 1 || (first_axis + axis == axes.result && extent == channels);
    if !factor.shape().iter().enumerate().all(fits) {
        return None;
    }
    let mut shape = vec![1; weights.rank()];
    shape[axes.weights] = factor.len();
    let constant = combine(BinaryOp::Mul, weights, &factor.reshaped(shape))?;
    let vanishes = constant.as_slice::<f32>().iter().all(|weight| weight.abs() < LEAST_REACH);
    if vanishes && !is_all(factor, 0.0) && !is_all(weights, 0.0) {
        return None;
    }
    Some(Scaled { contraction: Refit { node: contraction.clone(), operand, constant }, bias })
}

/// Matches `(x + a) + b`.
fn merge_addends(new: &Rewriter, node: &Node) -> Option<Refit> {
    let (sum, second) = new.split_constant(node)?;
    let (inner, operand, first) = constant_addition(new, sum)?;
    Some(Refit { node: inner.clone(), operand, constant: combine(BinaryOp::Add, first, second)? })
}

/// Matches `x + constant` that nothing else uses.
fn constant_addition(new: &Rewriter, sum: ValueId) -> Option<(&Node, ValueId, &Tensor)> {
    let node = new.producer(sum).filter(|node| node.op == Op::Binary(BinaryOp::Add) && new.is_used_once(sum))?;
    new.split_constant(node).map(|(operand, addend)| (node, operand, addend))
}

fn combine(op: BinaryOp, a: &Tensor, b: &Tensor) -> Option<Tensor> {
    constants::merge(op, a, b).filter(|merged| merged.as_slice::<f32>().iter().all(|x| x.is_finite()))
}
