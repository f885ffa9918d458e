//! Keeps the run-time checks that no output's data passes through.
//!
//! A `require` guards an assumption that the importer made, such as a result's rank. Shapes are read from types, which
//! rest on that assumption, so a value that is only measured would otherwise lose its check as dead code.

use std::collections::HashSet;

use rtvm_ir::{Graph, Node, Op, Result};

/// Repeats each such check on the graph's first output.
pub(crate) fn keep_checks(graph: &mut Graph) -> Result<()> {
    let mut is_read = vec![false; graph.values.len()];
    graph.outputs.iter().for_each(|output| is_read[output.value.0] = true);
    for node in graph.nodes.iter().rev().filter(|node| node.op != Op::Shape) {
        if node.outputs.iter().any(|output| is_read[output.0]) {
            node.inputs.iter().for_each(|input| is_read[input.0] = true);
        }
    }
    let checks = graph.nodes.iter().filter(|node| matches!(node.op, Op::Require(_))).cloned();
    let (live, dead): (Vec<_>, Vec<_>) = checks.partition(|check| is_read[check.output().0]);
    let mut checked: HashSet<_> = live.iter().map(|check| check.inputs[1]).collect();
    for Node { name, op, inputs, origins, .. } in dead {
        let conditions = inputs[1];
        if let Some(first) = graph.outputs.first().filter(|_| checked.insert(conditions)) {
            graph.outputs[0].value = graph.add_node(name, op, vec![first.value, conditions], origins)?.output();
        }
    }
    Ok(())
}
