//! Moves elementwise steps ahead of views, and flattens a batch of products by one matrix.
//!
//! Ahead of a reshape or a transpose, a step can be the epilogue of the kernel before.

use std::collections::HashSet;

use itertools::Itertools;
use rtvm_ir::{Dim, Expand, Graph, Node, Op, Result, Slice, Transpose, ValueId};

use super::channels_last::{ahead_of_transpose, is_channels_last};
use crate::rewrite::{Rewriter, rewrite};

/// Simplified graphs have no longer chains of views than this, but for oddities.
const LONGEST_CHAIN: usize = 4;
/// A constant may be repeated this often, as a bias is for the phases of a transposed convolution.
const MOST_REPEATS: usize = 64;

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    let quantised: HashSet<_> =
        graph.nodes.iter().filter(|node| node.op == Op::Quantize).map(|node| node.inputs[0]).collect();
    rewrite(graph, |new, node| {
        let shape = &graph.ty(node.output()).shape;
        match node.op {
            Op::Reshape(_) if matches!(new.producer(node.inputs[0]), Some(Node { op: Op::Reshape(_), .. })) => {
                let result = new.reshape(node, node.inputs[0], shape.clone())?;
                new.credit(result, node);
                Ok(Some(result))
            }
            Op::MatMul(matmul) if !matmul.transpose_a && shares_weights(new, node) => {
                flatten(new, node, shape).map(Some)
            }
            Op::Pad(_) | Op::Reduce(_) | Op::Concat(_) => ahead_of_transpose(new, node, shape),
            // Codes stay codes for as long as they can, unless they are about to become others.
            Op::Dequantize if new.graph.ty(node.inputs[0]).dtype.is_byte() && !quantised.contains(&node.output()) => {
                Ok(None)
            }
            _ if node.op.is_elementwise() => ahead_of_moves(new, node, shape),
            _ => Ok(None),
        }
    })
}

fn shares_weights(new: &Rewriter, matmul: &Node) -> bool {
    new.shape(matmul.inputs[0]).len() > 2
        && new.shape(matmul.inputs[1]).iter().rev().skip(2).all(|extent| *extent == Dim::ONE)
}

fn flatten(new: &mut Rewriter, node: &Node, shape: &[Dim]) -> Result<ValueId> {
    let mut inputs = node.inputs.clone();
    for input in &mut inputs[..2] {
        let (last, rows) = new.shape(*input).split_last().expect("a matrix has axes");
        *input = new.reshape(node, *input, vec![rows.iter().cloned().product(), last.clone()])?;
    }
    let product = new.push(Node { inputs, ..node.clone() })?[0];
    new.reshape(node, product, shape.to_vec())
}

/// Follows the operand that is computed last, since its kernel is the one that could take the node.
fn ahead_of_moves(new: &mut Rewriter, node: &Node, shape: &[Dim]) -> Result<Option<ValueId>> {
    let full = node.inputs.iter().filter(|&&input| new.shape(input) == shape);
    let latest = full.filter_map(|&input| moves(new, node, input)).max_by_key(|&(computed, _)| computed);
    let Some((computed, moves)) = latest.filter(|(_, moves)| !moves.is_empty()) else { return Ok(None) };
    let moves = moves.into_iter().cloned().collect_vec();
    let mut inputs = node.inputs.clone();
    for step in &moves {
        for input in &mut inputs {
            let Some(earlier) = before(new, node, *input, step)? else { return Ok(None) };
            *input = earlier;
        }
    }
    debug_assert!(inputs.contains(&computed));
    let mut result = new.push(Node { inputs, ..node.clone() })?[0];
    for step in moves.into_iter().rev() {
        result = new.push(Node { inputs: vec![result], ..step })?[0];
    }
    Ok(Some(result))
}

/// The result of a kernel that the value is made from, and the views on the way, the last first. There are none if
/// they had better stay where they are.
fn moves<'a>(new: &'a Rewriter, reader: &Node, mut value: ValueId) -> Option<(ValueId, Vec<&'a Node>)> {
    let mut moves: Vec<&Node> = Vec::new();
    loop {
        let node = new.producer(value).filter(|_| moves.len() <= LONGEST_CHAIN)?;
        match &node.op {
            Op::Reshape(_) | Op::Transpose(_) => moves.push(node),
            Op::Slice(slice) if trims(slice, new.shape(node.inputs[0])) => moves.push(node),
            Op::Slice(_) | Op::Expand(_) => return None,
            _ => break,
        }
        value = node.inputs[0];
    }
    // These cost nothing when they are made twice: a convolution writes channels last as fast as any other way.
    let is_free = moves.iter().all(|node| matches!(node.op, Op::Reshape(_)))
        || matches!(moves[..], [Node { op: Op::Transpose(transpose), .. }] if is_channels_last(&transpose.perm));
    let is_alone = moves.iter().all(|node| new.is_used_once(node.output())) && new.is_used_once(value);
    // A step on integers can fail on what the slice leaves out.
    if !(is_free || (is_alone && (new.graph.ty(value).dtype.is_float() || reader.op == Op::Dequantize))) {
        moves.clear();
    }
    Some((value, moves))
}

/// Whether the slice leaves out only a little at the ends.
fn trims(slice: &Slice, shape: &[Dim]) -> bool {
    slice.axes.iter().zip(shape).all(|(axis, extent)| {
        let lost = (extent - &axis.len).as_usize();
        axis.step == 1 && lost.is_some_and(|lost| extent.as_usize().is_none_or(|extent| 4 * lost <= extent))
    })
}

/// What broadcasts against the step's operand as `x` does against its result.
fn before(new: &mut Rewriter, node: &Node, x: ValueId, step: &Node) -> Result<Option<ValueId>> {
    let (later, earlier) = (new.shape(step.output()).to_vec(), new.shape(step.inputs[0]).to_vec());
    if let Some(twin) = new.producer(x).filter(|twin| twin.op == step.op && new.shape(twin.inputs[0]) == earlier) {
        return Ok(Some(twin.inputs[0]));
    }
    let own = [&vec![Dim::ONE; later.len() - new.shape(x).len()], new.shape(x)].concat();
    let shape = match &step.op {
        Op::Slice(_) => {
            let is_alike = (0..own.len()).all(|axis| own[axis] == Dim::ONE || later[axis] == earlier[axis]);
            return Ok(is_alike.then_some(x));
        }
        // If only axes of one element move, there is no order to change.
        Op::Transpose(Transpose { perm })
            if perm.iter().zip(&own).filter(|&(_, extent)| *extent != Dim::ONE).is_sorted_by_key(|(axis, _)| axis) =>
        {
            own.into_iter().zip(perm).sorted_by_key(|&(_, axis)| axis).map(|(extent, _)| extent).collect()
        }
        // With no elements, any runs of axes would seem to match.
        Op::Reshape(_) if !earlier.contains(&Dim::ZERO) => return before_reshape(new, node, x, own, &later, &earlier),
        _ => return Ok(None),
    };
    new.reshape(node, x, without_leading_ones(shape, &earlier)).map(Some)
}

/// A reshape regroups runs of axes. Within each, `x` must be whole or one element, or be a constant to repeat.
fn before_reshape(
    new: &mut Rewriter,
    node: &Node,
    mut x: ValueId,
    own: Vec<Dim>,
    later: &[Dim],
    earlier: &[Dim],
) -> Result<Option<ValueId>> {
    let count = |shape: &[Dim]| shape.iter().cloned().product::<Dim>();
    let (mut whole, mut shape) = (Vec::new(), Vec::new());
    for end in 0..=later.len() {
        let is_last = end == later.len();
        let ends_alike = |&other: &usize| {
            if is_last { other == earlier.len() } else { count(&earlier[..other]) == count(&later[..end]) }
        };
        let Some(other) = (shape.len()..=earlier.len()).find(ends_alike) else { continue };
        if own[whole.len()..end].iter().all(|extent| *extent == Dim::ONE) {
            whole.resize(end, Dim::ONE);
            shape.resize(other, Dim::ONE);
        } else {
            whole.extend_from_slice(&later[whole.len()..end]);
            shape.extend_from_slice(&earlier[shape.len()..other]);
        }
    }
    if whole != own {
        let repeated = count(&whole).as_usize().zip(new.graph.constant(x));
        if repeated.is_none_or(|(len, data)| len > MOST_REPEATS * data.len()) {
            return Ok(None);
        }
        x = new.compute(node, Expand { shape: whole }, &[x])?;
    }
    new.reshape(node, x, without_leading_ones(shape, earlier)).map(Some)
}

/// A bias stays the vector that it was, so that a task does not depend on how it came about.
fn without_leading_ones(mut shape: Vec<Dim>, full: &[Dim]) -> Vec<Dim> {
    if shape != full {
        shape.drain(..shape.iter().take_while(|&extent| *extent == Dim::ONE).count());
    }
    shape
}
