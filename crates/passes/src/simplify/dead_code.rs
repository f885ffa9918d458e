//! Removes the nodes and constants that no output depends on. Inputs stay.

use itertools::Itertools;
use rtvm_ir::{Graph, Result};

use crate::rewrite::rewrite_only;

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    let nodes = graph.nodes.iter().zip(live(graph)).filter_map(|(node, is_live)| is_live.then_some(node));
    rewrite_only(graph, nodes, |_, _| Ok(None))
}

/// Far cheaper than [`run`], but it leaves constants where they stand, not before their first readers.
pub(crate) fn run_in_place(graph: &mut Graph) {
    let mut live = live(graph).into_iter();
    graph.nodes.retain(|_| live.next() == Some(true));
    drop_unused_values(graph);
}

/// Numbers the values anew, without those that no node and no port has.
pub(crate) fn drop_unused_values(graph: &mut Graph) {
    let Graph { values, nodes, inputs, outputs } = graph;
    let of_nodes = nodes.iter_mut().flat_map(|node| node.inputs.iter_mut().chain(&mut node.outputs));
    let mentions: Vec<_> = of_nodes.chain(inputs).chain(outputs.iter_mut().map(|output| &mut output.value)).collect();
    let mut is_used = vec![false; values.len()];
    mentions.iter().for_each(|value| is_used[value.0] = true);
    let mut numbers = vec![0; values.len()];
    is_used.iter().positions(|&is_used| is_used).enumerate().for_each(|(new, old)| numbers[old] = new);
    mentions.into_iter().for_each(|value| value.0 = numbers[value.0]);
    let mut is_used = is_used.into_iter();
    values.retain(|_| is_used.next() == Some(true));
}

/// For each node, whether an output depends on it.
fn live(graph: &Graph) -> Vec<bool> {
    let binders = graph.binders();
    let mut binds_needed_symbol = vec![false; graph.nodes.len()];
    let mut needed = vec![false; graph.values.len()];
    graph.outputs.iter().for_each(|output| needed[output.value.0] = true);
    let mut live = vec![false; graph.nodes.len()];
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        if binds_needed_symbol[index] || node.outputs.iter().any(|output| needed[output.0]) {
            node.inputs.iter().for_each(|input| needed[input.0] = true);
            if !binders.is_empty() {
                let symbols = node.op.needs();
                symbols
                    .iter()
                    .filter_map(|symbol| binders.get(&**symbol))
                    .for_each(|&at| binds_needed_symbol[at] = true);
            }
            live[index] = true;
        }
    }
    live
}
