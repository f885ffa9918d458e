//! Computes the nodes that depend only on constants and on static extents.

use itertools::Itertools;
use rtvm_ir::{Dim, Graph, Node, Op, Result, Tensor, ValueId};

use super::dead_code;
use crate::constants;
use crate::rewrite::count_uses;

/// A result may have this many elements, or as many as its largest operand. A Concat may have those of them all.
const FREE_ELEMENTS: usize = 1 << 20;
/// The constants may grow by this many elements, or to twice their number. Counting bytes would forbid widening.
const FREE_GROWTH: usize = 1 << 25;

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    let mut folded = graph.clone();
    run_in_place(&mut folded);
    Ok(folded)
}

/// Lowering does this at each new shape, where copying the graph would cost more than the folding.
pub(crate) fn run_in_place(graph: &mut Graph) {
    let mut room = FREE_GROWTH.max(graph.values.iter().flat_map(|value| &value.constant).map(Tensor::len).sum());
    let mut readers = count_uses(graph);
    let mut stands_for: Vec<_> = (0..graph.values.len()).map(ValueId).collect();
    let mut nodes = std::mem::take(&mut graph.nodes);
    nodes.retain_mut(|node| {
        node.inputs.iter_mut().for_each(|input| *input = stands_for[input.0]);
        if !may_fold(node) {
            return true;
        }
        let result = node.output();
        if let Some(chosen) = known_choice(graph, node).filter(|&x| graph.ty(x) == graph.ty(result)) {
            stands_for[result.0] = chosen;
            readers[chosen.0] += readers[result.0];
            return false;
        }
        let Some(data) = from_extents(graph, node).or_else(|| evaluate(graph, node, room)) else { return true };
        room = room.saturating_sub(data.len());
        graph.values[result.0].constant = Some(data);
        // The steps of a long chain are never all in memory.
        for input in &node.inputs {
            readers[input.0] -= 1;
            room += graph.values[input.0].constant.take_if(|_| readers[input.0] == 0).map_or(0, |data| data.len());
        }
        false
    });
    graph.nodes = nodes;
    graph.outputs.iter_mut().for_each(|output| output.value = stands_for[output.value.0]);
    dead_code::drop_unused_values(graph);
}

fn evaluate(graph: &Graph, node: &Node, room: usize) -> Option<Tensor> {
    let operands: Vec<_> = node.inputs.iter().map(|&input| graph.constant(input)).collect::<Option<_>>()?;
    let sizes = node.inputs.iter().zip(&operands).unique_by(|(input, _)| **input).map(|(_, operand)| operand.len());
    let given = if matches!(node.op, Op::Concat(_)) { sizes.sum() } else { sizes.max().unwrap_or(0) };
    if graph.ty(node.output()).elements().as_usize()? > FREE_ELEMENTS.max(given).min(room) {
        return None;
    }
    // A node that fails, such as a Gather out of range, stays and reports its error when it runs.
    constants::evaluate(&node.op, &operands)
}

/// Whether there is anything to fold but views of constants, which cost nothing as they are.
pub(crate) fn is_wanted(graph: &Graph) -> bool {
    let mut is_known: Vec<bool> = graph.values.iter().map(|value| value.constant.is_some()).collect();
    graph.nodes.iter().filter(|node| may_fold(node)).any(|node| {
        let result = node.output();
        is_known[result.0] = node.inputs.iter().all(|input| is_known[input.0]);
        let is_view = matches!(node.op, Op::Reshape(_) | Op::Slice(_) | Op::Expand(_) | Op::Transpose(_));
        (is_known[result.0] && !(is_view && graph.ty(result).dtype.is_float())) || from_extents(graph, node).is_some()
    })
}

/// The operand that a Where takes throughout.
fn known_choice(graph: &Graph, node: &Node) -> Option<ValueId> {
    let (Op::Where, &[condition, if_true, if_false]) = (&node.op, &node.inputs[..]) else { return None };
    let holds = graph.constant(condition)?.bytes().iter().all_equal_value().ok()?;
    Some(if *holds != 0 { if_true } else { if_false })
}

/// A loop may never end, and a symbol is bound only by running its node.
fn may_fold(node: &Node) -> bool {
    node.outputs.len() == 1 && node.op.bodies().is_empty() && node.op.binds().is_empty()
}

/// The node's result, if it is shape arithmetic in which no symbol is left.
fn from_extents(graph: &Graph, node: &Node) -> Option<Tensor> {
    let elements = graph.as_dims(node.output())?.iter().map(Dim::as_i64).collect::<Option<_>>()?;
    let ty = graph.ty(node.output());
    Some(rtvm_ops::cast(&Tensor::from_vec::<i64>(ty.static_shape()?, elements), ty.dtype))
}
