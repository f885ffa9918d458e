//! Puts a copy where a chain of views can go no further, such as before a crop of interleaved rows.
//!
//! The copy is a Cast that changes nothing. As an elementwise node it is fused, placed and laid out like any other.

use rtvm_ir::{Cast, Graph, Layout, Node, Op, Result};

use super::placement::Placement;
use super::views::Views;
use crate::rewrite::rewrite;

/// Later passes walk a chain of views anew for each reader, and recurse along it.
const LONGEST_CHAIN: usize = 64;

pub(super) fn is_copy(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Op::Cast(cast) if cast.to == graph.ty(node.inputs[0]).dtype)
}

/// `None` if no copy is needed.
pub(super) fn run(graph: &Graph, views: Views) -> Result<Option<Graph>> {
    let mut placements: Vec<Option<Placement>> = vec![None; graph.values.len()];
    let mut needs_copy = vec![false; graph.values.len()];
    let mut chain_lengths = vec![0; graph.values.len()];
    for node in graph.nodes.iter().filter(|node| views.absorb(graph, node)) {
        let (operand, result) = (node.inputs[0], node.output());
        let is_too_long = chain_lengths[operand.0] == LONGEST_CHAIN;
        chain_lengths[result.0] = if is_too_long { 1 } else { chain_lengths[operand.0] + 1 };
        let earlier = placements[operand.0].as_ref().filter(|_| !is_too_long);
        let viewed = earlier.map(|placement| placement.through(graph, node));
        needs_copy[result.0] = matches!(viewed, Some(None));
        let from_dense = || Placement::dense(&graph.ty(operand).extents(), Layout::Plain).through(graph, node);
        placements[result.0] = viewed.flatten().or_else(from_dense);
        // A Reshape that is the end of the chain may yet be written in place, and is otherwise copied for its reader.
        needs_copy[result.0] &= !matches!(node.op, Op::Reshape(_));
        needs_copy[result.0] |= is_too_long;
    }
    if !needs_copy.contains(&true) {
        return Ok(None);
    }
    let mut made = std::collections::HashMap::new();
    let rewritten = rewrite(graph, |new, node| {
        if needs_copy[node.output().0] {
            let operand = node.inputs[0];
            node.inputs[0] = match made.get(&operand) {
                Some(&copy) => copy,
                None => new.add(node, Cast { to: new.graph.ty(operand).dtype }, &[operand])?,
            };
            made.insert(operand, node.inputs[0]);
        }
        Ok(None)
    });
    rewritten.map(Some)
}
