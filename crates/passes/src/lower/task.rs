//! Cuts a group's nodes out of the graph, without their names, so that identical layers give equal tasks.

use itertools::Itertools;
use rtvm_ir::{Graph, Node, Op, Result, Tensor, TensorType, ValueId};

use super::copies::is_copy;
use super::plan::{Group, Plan};

const RESULT: &str = "result";

/// The values of the whole graph that are the inputs of the group's task.
pub(super) fn operands<'a>(plan: &Plan<'a>, group: &Group) -> Vec<ValueId> {
    let in_memory = |node: &'a Node| {
        (0..node.inputs.len()).filter(move |&at| literal(plan, node, at).is_none()).map(|at| node.inputs[at])
    };
    plan.nodes(group).flat_map(in_memory).filter(|&value| !plan.is_inside(group, value)).unique().collect()
}

/// The graph of a group's task. `shapes` are those of its `operands` and then of its result, which differ from the
/// whole graph's only if the task is all elementwise.
pub(super) fn extract(plan: &Plan, group: &Group, operands: &[ValueId], shapes: &[&[usize]]) -> Result<Graph> {
    let unit = plan.anchor(group).is_none().then(|| vec![1; shapes[operands.len()].len()]);
    let mut graph = Graph::new();
    let mut copies: Vec<(ValueId, ValueId)> = Vec::new();
    for node in plan.nodes(group) {
        let mut inputs = Vec::with_capacity(node.inputs.len());
        for (position, &input) in node.inputs.iter().enumerate() {
            let ty = plan.graph.ty(input);
            inputs.push(if let Some(scalar) = literal(plan, node, position) {
                graph.add_constant(graph.next_name(), scalar.reshaped(unit.clone().unwrap_or_else(|| ty.extents())))
            } else if let Some(&(_, copy)) = copies.iter().find(|(original, _)| *original == input) {
                copy
            } else {
                let ty = TensorType::new(ty.dtype, shapes[graph.inputs.len()].iter().copied());
                copies.push_mut((input, graph.add_numbered_input(ty))).1
            });
        }
        let result = if is_copy(plan.graph, node) {
            inputs[0]
        } else {
            graph.add(graph.next_name(), node.op.clone(), &inputs)?
        };
        copies.push((node.output(), result));
    }
    graph.add_output(RESULT, ValueId(graph.values.len() - 1));
    Ok(graph)
}

/// The graph of a task that only copies.
pub(super) fn identity(ty: TensorType) -> Graph {
    let mut graph = Graph::new();
    let input = graph.add_numbered_input(ty);
    graph.add_output(RESULT, input);
    graph
}

/// The operand, if it is a one-element constant that goes into the kernel's code. An anchor's data is in memory,
/// however small.
fn literal<'a>(plan: &Plan<'a>, node: &Node, position: usize) -> Option<&'a Tensor> {
    let is_taken = (node.op.is_elementwise() && !is_copy(plan.graph, node))
        || (matches!(node.op, Op::Pad(_) | Op::Gather(_)) && position == 1)
        || (node.is_integer_contraction() && position == 2);
    plan.constant(node.inputs[position]).filter(|data| is_taken && data.len() == 1)
}
