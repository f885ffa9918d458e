//! Keeps the run-time checks that no output's data passes through.
//!
//! A `require` guards an assumption that the importer made, such as a result's rank. Shapes are read from types, which
//! rest on that assumption, so a value that is only measured would otherwise lose its check as dead code.

use std::collections::HashSet;

use rtvm_ir::{Cast, CompareOp, DType, Graph, Node, Op, Require, Result};

/// Repeats each such check on the graph's first output.
pub(crate) fn keep_checks(graph: &mut Graph) -> Result<()> {
    let mut is_read = vec![false; graph.values.len()];
    graph.outputs.iter().for_each(|output| is_read[output.value.0] = true);
    for node in graph.nodes.iter().rev().filter(|node| node.op != Op::Shape) {
        if node.outputs.iter().any(|output| is_read[output.0]) {
            node.inputs.iter().for_each(|input| is_read[input.0] = true);
        }
    }
    let checks = graph.nodes.iter().filter(|node| has_check(node)).cloned();
    let (live, dead): (Vec<_>, Vec<_>) = checks.partition(|check| check.outputs.iter().any(|output| is_read[output.0]));
    let requires = live.iter().filter(|check| matches!(check.op, Op::Require(_)));
    let mut checked: HashSet<_> = requires.map(|check| check.inputs[1]).collect();
    for Node { name, op, inputs, outputs, origins } in dead {
        let mut add = |op: Op, inputs| graph.add_node(name.clone(), op, inputs, origins.clone()).map(Node::output);
        let (op, conditions) = if let Op::Require(_) = op {
            (op, inputs[1])
        } else {
            // A check inside a body needs only that its node runs, so this one always holds.
            let flags = add(Cast { to: DType::Bool }.into(), vec![outputs[0]])?;
            (Require { message: String::new() }.into(), add(CompareOp::Equal.into(), vec![flags, flags])?)
        };
        if let Some(first) = graph.outputs.first().filter(|_| checked.insert(conditions)) {
            graph.outputs[0].value = graph.add_node(name, op, vec![first.value, conditions], origins)?.output();
        }
    }
    Ok(())
}

fn has_check(node: &Node) -> bool {
    matches!(node.op, Op::Require(_)) || node.op.bodies().iter().flat_map(|body| &body.nodes).any(has_check)
}
