//! Fuses elementwise nodes with each other, and into the node that produces their operand.
//!
//! A node joins a group only if all its readers are in that group. So a group has one result, a value that is used
//! elsewhere stays in memory, and no cycle can form. All of a group has one shape and no view lies within it, so
//! nothing is computed again for each element of a broadcast.

use itertools::Itertools;
use rtvm_ir::{BinaryOp, Cast, DType, Node, Op};

use super::plan::{Group, Place, Plan};

/// Bounds a kernel's code, registers and operands.
const MOST_NODES: usize = 32;

pub(super) fn run(plan: &mut Plan) {
    // Each group is one node so far. Below, a node is known by its group's index.
    let mut index_of = vec![None; plan.graph.nodes.len()];
    plan.groups.iter().enumerate().for_each(|(index, group)| index_of[group.nodes[0]] = Some(index));
    let is_anchor = |index: usize| !plan.last(&plan.groups[index]).op.is_elementwise();

    // The largest regions: elementwise nodes, with every anchor that could take them as its epilogue.
    let mut sizes = vec![1; plan.groups.len()];
    let dequantises = dequantising(plan);
    let regions = gather(plan, &index_of, |index, root| {
        // Codes that an anchor can dequantise as it reads them are stored as they are.
        if dequantises[root] && !dequantises[index] && could_be_prologue(plan, &plan.groups[root]) {
            return false;
        }
        sizes[root] += usize::from(!is_anchor(index));
        is_anchor(index) || sizes[root] <= MOST_NODES
    });

    let owners = owners(plan, &index_of, &regions, &dequantises);
    let roots = gather(plan, &index_of, |index, root| {
        regions[index] == regions[root] && (owners[index].is_none() || owners[index] == owners[root])
    });

    let mut members = vec![Vec::new(); roots.len()];
    for (index, &root) in roots.iter().enumerate() {
        let at = if is_anchor(index) { 0 } else { members[root].len() };
        members[root].insert(at, plan.groups[index].nodes[0]);
    }
    let groups = plan.groups.drain(..).zip(members).map(|(group, nodes)| Group { nodes, ..group });
    plan.groups = groups.filter(|group| !group.nodes.is_empty()).collect();
}

/// For each node, the anchor that it belongs to: the latest of its region that it depends on, since by then the other
/// operands are ready.
fn owners(plan: &Plan, index_of: &[Option<usize>], regions: &[usize], dequantises: &[bool]) -> Vec<Option<usize>> {
    let writers = plan.writers();
    let mut owners: Vec<Option<usize>> = Vec::with_capacity(regions.len());
    for (index, group) in plan.groups.iter().enumerate() {
        let producers = plan.last(group).inputs.iter().filter_map(|input| writers[input.0]);
        let inherited = producers.filter(|&producer| regions[producer] == regions[index]).filter_map(|p| owners[p]);
        owners.push(if plan.anchor(group).is_some() { Some(index) } else { inherited.max() });
    }
    // But dequantising goes with its reader, so that what passes between two anchors is the codes.
    for index in (0..owners.len()).rev().filter(|&index| dequantises[index]) {
        if let [reader] = plan.readers[plan.last(&plan.groups[index]).output().0][..]
            && let Some(reader) = index_of[reader].filter(|&reader| regions[reader] == regions[index])
        {
            owners[index] = owners[reader];
        }
    }
    owners
}

/// For each group of one node, whether it casts 8-bit codes to floats, or shifts or scales what such a cast gave.
fn dequantising(plan: &Plan) -> Vec<bool> {
    let mut is_real = vec![false; plan.graph.values.len()];
    let mut judge = |node: &Node| {
        let dequantises = match node.op {
            Op::Cast(Cast { to: DType::F32 }) => plan.graph.ty(node.inputs[0]).dtype.is_byte(),
            Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul) => {
                is_real[node.inputs[0].0] && !plan.same_shape(node.inputs[1], node.output())
            }
            _ => return false,
        };
        is_real[node.output().0] = dequantises;
        dequantises
    };
    plan.groups.iter().map(|group| judge(plan.last(group))).collect()
}

fn could_be_prologue(plan: &Plan, group: &Group) -> bool {
    let result = plan.last(group).output();
    let [reader] = plan.readers[result.0][..] else { return false };
    let reader = &plan.graph.nodes[reader];
    !reader.op.is_elementwise()
        && reader.inputs[0] == result
        && plan.backend_of(group).is_some_and(|backend| backend.takes_prologue(plan.graph, reader))
}

/// For each node, the last node of the set that it joins. Going backwards, a node joins the set that holds all its
/// readers, if they are elementwise, have its shape and place, and `admits(node, last node)`.
fn gather(plan: &Plan, index_of: &[Option<usize>], mut admits: impl FnMut(usize, usize) -> bool) -> Vec<usize> {
    let mut roots: Vec<usize> = (0..plan.groups.len()).collect();
    for (index, group) in plan.groups.iter().enumerate().rev() {
        let [result] = plan.last(group).outputs[..] else { continue };
        let root_of = |&reader: &usize| {
            index_of[reader].filter(|_| plan.graph.nodes[reader].op.is_elementwise()).map(|reader| roots[reader])
        };
        if let Ok(Some(root)) = plan.readers[result.0].iter().map(root_of).all_equal_value()
            && !plan.is_output[result.0]
            && group.place != Place::Host
            && !plan.is_join(plan.last(group))
            && group.place == plan.groups[root].place
            && plan.same_shape(result, plan.last(&plan.groups[root]).output())
            && admits(index, root)
        {
            roots[index] = root;
        }
    }
    roots
}
