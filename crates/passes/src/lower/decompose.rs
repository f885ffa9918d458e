//! Spells out, in simpler operators, those that a backend has no kernel for.

use std::collections::HashSet;

use rtvm_ir::{
    ArgSort, Attention, BinaryOp, Cast, Combine, CompareOp, Concat, DType, Dim, Gather, Graph, MatMul, Node, Norm,
    NormKind, Op, Reduce, ReduceOp, Result, Scatter, Softmax, Tensor, UnaryOp, ValueId,
};

use super::movement;
use super::views::Views;
use crate::rewrite::{Rewriter, rewrite};
use crate::simplify::batch_norm;
use crate::simplify::integer::regions::is_nearest;
use crate::{Backend, Device, constants};

/// Whole numbers below this are the same in fp32, and no other integer rounds to one of them.
const EXACT_INTEGERS: usize = 1 << f32::MANTISSA_DIGITS;

/// `None` if there are none.
pub(super) fn run(graph: &Graph, backend: &dyn Backend, views: Views) -> Result<Option<Graph>> {
    let is_wanted = |node: &&Node| {
        let Some(dtype) = node.outputs.first().map(|&result| graph.ty(result).dtype) else { return false };
        if let Op::Scatter(op) = node.op {
            return views.suit(dtype) && replaces_slices(graph, node, op) && backend.supports(graph, node).is_err();
        }
        if let Op::Conv(conv) = &node.op {
            let input = graph.ty(node.inputs[0]);
            return backend.device() == Device::Cpu
                && movement::overhangs_much(conv)
                && views.suit(input.dtype)
                && !input.shape.contains(&Dim::ZERO)
                && backend.supports(graph, node).is_ok();
        }
        // The parts of other types would round in between, or run on the host anyway.
        let has_parts = match &node.op {
            Op::Softmax(_) | Op::BatchNorm(_) | Op::Norm(_) | Op::Attention(_) => dtype == DType::F32,
            Op::Resize(resize) if dtype != DType::F32 && !is_nearest(resize) => false,
            Op::Pad(_) | Op::Resize(_) | Op::Slice(_) => {
                (dtype == DType::F32 || dtype.is_byte()) && views.suit(dtype) && !views.absorb(graph, node)
            }
            Op::ArgSort(ArgSort { axis, count, descending: true }) if *count == Dim::ONE => {
                let ty = graph.ty(node.inputs[0]);
                ty.dtype == DType::F32 && ty.shape[*axis].extent() < EXACT_INTEGERS
            }
            Op::Compare(_) => node.inputs.iter().any(|&input| holds_small_integers(graph, input)),
            _ => false,
        };
        has_parts
            && node.inputs.iter().chain(&node.outputs).all(|&value| !graph.ty(value).shape.contains(&Dim::ZERO))
            && backend.supports(graph, node).is_err()
    };
    let wanted: HashSet<ValueId> = graph.nodes.iter().filter(is_wanted).map(Node::output).collect();
    if wanted.is_empty() {
        return Ok(None);
    }
    let rewritten = rewrite(graph, |new, node| match &node.op {
        _ if !wanted.contains(&node.output()) => Ok(None),
        Op::Softmax(op) => softmax(new, node, node.inputs[0], op.axis).map(Some),
        Op::Norm(op) => norm(new, node, *op).map(Some),
        Op::Attention(op) => attention(new, node, *op, backend).map(Some),
        Op::Conv(op) => movement::conv_of_padded_rows(new, node, op).map(Some),
        Op::Pad(op) => movement::pad(new, node, op),
        Op::Resize(op) => movement::resize(new, node, op),
        Op::Slice(op) => movement::reversing_slice(new, node, op),
        Op::Scatter(op) => scatter_of_slices(new, node, *op).map(Some),
        Op::ArgSort(op) => arg_max(new, node, op.axis).map(Some),
        Op::Compare(_) => comparison_of_floats(new, node).map(Some),
        _ => batch_norm::expand(new, node),
    });
    rewritten.map(Some)
}

fn holds_small_integers(graph: &Graph, value: ValueId) -> bool {
    let is_small = |number: f64| number.abs() < EXACT_INTEGERS as f64;
    graph.constant(value).is_some_and(|data| data.dtype().is_integer() && constants::all(data, is_small))
}

fn comparison_of_floats(new: &mut Rewriter, node: &Node) -> Result<ValueId> {
    let [left, right] = [0, 1].map(|at| new.compute(node, Cast { to: DType::F32 }, &[node.inputs[at]]));
    new.add(node, node.op.clone(), &[left?, right?])
}

/// The least index at which the element is the largest, or is NaN.
fn arg_max(new: &mut Rewriter, node: &Node, axis: usize) -> Result<ValueId> {
    let (x, along_axis) = (node.inputs[0], |op| Reduce { op, axes: vec![axis], keep_dims: true });
    let mut shape = new.graph.ty(x).extents().split_off(axis);
    shape[1..].fill(1);
    let indices = (0..shape[0]).map(|index| index as f32).collect();
    let indices = new.graph.add_constant("indices", Tensor::from_vec(shape, indices));
    let beyond = new.add_number(f64::INFINITY, DType::F32);
    let largest = new.add(node, along_axis(ReduceOp::Max), &[x])?;
    let is_largest = new.add(node, CompareOp::Equal, &[x, largest])?;
    let is_number = new.add(node, CompareOp::Equal, &[x, x])?;
    let is_nan = new.add(node, UnaryOp::Not, &[is_number])?;
    let wins = new.add(node, BinaryOp::Or, &[is_largest, is_nan])?;
    let candidates = new.add(node, Op::Where, &[wins, indices, beyond])?;
    let first = new.add(node, along_axis(ReduceOp::Min), &[candidates])?;
    new.add(node, Cast { to: DType::I64 }, &[first])
}

/// Whether each index stands for all of the data at one place along the axis, which is more than one element.
fn replaces_slices(graph: &Graph, node: &Node, Scatter { axis, combine }: Scatter) -> bool {
    let [data, indices, updates] = [0, 1, 2].map(|at| graph.ty(node.inputs[at]).extents());
    let others = || (0..data.len()).filter(|&other| other != axis);
    combine == Combine::Replace
        && !data.contains(&0)
        && others().any(|other| data[other] > 1)
        && others().all(|other| indices[other] == 1 && updates[other] == data[other])
}

/// Only the numbers of the slices are scattered. Kernels then gather the slices themselves.
fn scatter_of_slices(new: &mut Rewriter, node: &Node, Scatter { axis, combine }: Scatter) -> Result<ValueId> {
    let [data, indices, updates] = [0, 1, 2].map(|at| node.inputs[at]);
    let [old, added] = [data, updates].map(|x| new.shape(x)[axis].extent() as i64);
    if added == 0 {
        return Ok(data);
    }
    let [before, after] = [0..old, old..old + added].map(|numbers| {
        let numbers: Vec<i64> = numbers.collect();
        new.graph.add_constant("slices", Tensor::from_vec([numbers.len()], numbers))
    });
    let indices = new.reshape(node, indices, vec![new.shape(indices)[axis].clone()])?;
    let sources = new.compute(node, Scatter { axis: 0, combine }, &[before, indices, after])?;
    let all = new.add(node, Concat { axis }, &[data, updates])?;
    new.add(node, Gather { axis }, &[all, sources])
}

fn softmax(new: &mut Rewriter, node: &Node, x: ValueId, axis: usize) -> Result<ValueId> {
    let along_axis = |op| Reduce { op, axes: vec![axis], keep_dims: true };
    let largest = new.add(node, along_axis(ReduceOp::Max), &[x])?;
    let shifted = new.add(node, BinaryOp::Sub, &[x, largest])?;
    let powers = new.add(node, UnaryOp::Exp, &[shifted])?;
    let total = new.add(node, along_axis(ReduceOp::Sum), &[powers])?;
    new.add(node, BinaryOp::Div, &[powers, total])
}

fn norm(new: &mut Rewriter, node: &Node, Norm { kind, axis, epsilon }: Norm) -> Result<ValueId> {
    let mut x = node.inputs[0];
    let mean = Reduce { op: ReduceOp::Mean, axes: (axis..new.shape(x).len()).collect(), keep_dims: true };
    if kind == NormKind::Layer {
        let centre = new.add(node, mean.clone(), &[x])?;
        x = new.add(node, BinaryOp::Sub, &[x, centre])?;
    }
    let squares = new.add(node, BinaryOp::Mul, &[x, x])?;
    let power = new.add(node, mean, &[squares])?;
    let epsilon = new.add_number(epsilon.into(), DType::F32);
    let power = new.add(node, BinaryOp::Add, &[power, epsilon])?;
    let deviation = new.add(node, UnaryOp::Sqrt, &[power])?;
    new.add(node, BinaryOp::Div, &[x, deviation])
}

fn attention(new: &mut Rewriter, node: &Node, op: Attention, backend: &dyn Backend) -> Result<ValueId> {
    let products = new.add(node, MatMul { transpose_a: false, transpose_b: true }, &node.inputs[..2])?;
    let scale = new.add_number(op.scale.into(), DType::F32);
    let mut scores = new.add(node, BinaryOp::Mul, &[products, scale])?;
    if let Some(&mask) = node.inputs.get(3) {
        scores = new.add(node, BinaryOp::Add, &[scores, mask])?;
    }
    let shape = new.graph.ty(scores).extents();
    let [.., queries, keys] = shape[..] else { unreachable!("scores are matrices") };
    if op.causal {
        let sees = (0..queries).flat_map(|query| (0..keys).map(move |key| key + queries <= query + keys));
        let sees = new.graph.add_constant("causal", Tensor::from_vec([queries, keys], sees.collect()));
        let hidden = new.add_number(f64::NEG_INFINITY, DType::F32);
        scores = new.add(node, Op::Where, &[sees, scores, hidden])?;
    }
    let axis = shape.len() - 1;
    let mut weights = new.add(node, Softmax { axis }, &[scores])?;
    if new.producer(weights).is_some_and(|softmax| backend.supports(&new.graph, softmax).is_err()) {
        weights = softmax(new, node, scores, axis)?;
    }
    new.add(node, MatMul::default(), &[weights, node.inputs[2]])
}
