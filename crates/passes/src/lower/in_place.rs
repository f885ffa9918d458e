//! Has values written where a later Concat or Transpose would move them.

use rtvm_ir::{Layout, Op, ValueId};

use super::needs::{Need, can_write, needs};
use super::nest;
use super::placement::Placement;
use super::plan::{Destination, Group, Place, Plan};
use crate::Device;

pub(super) fn run(plan: &mut Plan) {
    let (graph, mut wishes) = (plan.graph, wishes(plan));
    // A wish counts only if an unbroken line of them leads to it from a writer.
    let mut destinations = vec![None; graph.values.len()];
    for result in plan.groups.iter().flat_map(|group| &plan.last(group).outputs) {
        let mut value = *result;
        while let Some(wish) = wishes[value.0].take() {
            destinations[value.0] = Some(wish.destination);
            value = graph.nodes[wish.destination.node].output();
        }
    }
    plan.destinations = destinations;
}

/// Going backwards, each value gets a wish from a reader. Its writer has the last word.
fn wishes(plan: &Plan) -> Vec<Option<Wish>> {
    let graph = plan.graph;
    let (writers, awkward) = (plan.writers(), awkward_views(plan));
    let dense = |value: ValueId| Placement::dense(&graph.ty(value).extents(), Layout::Plain);
    let writer_of = |value: ValueId| writers[plan.sources[value.0].0].map(|writer| &plan.groups[writer]);
    // Whether the value's only use is as the operand of a view that has all its elements, each once.
    let is_link = |value: ValueId| match plan.readers[value.0][..] {
        [reader] if !plan.is_output[value.0] => {
            plan.view(graph.nodes[reader].output()).is_some_and(|view| is_one_to_one(&view.op))
        }
        _ => false,
    };

    let mut wishes: Vec<Option<Wish>> = vec![None; graph.values.len()];
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        let Some(&result) = node.outputs.first() else { continue };
        let (view, writer) = (plan.view(result), writer_of(result));
        let Some(group @ &Group { place: Place::Kernel(device), .. }) = writer else {
            node.outputs.iter().for_each(|output| wishes[output.0] = None);
            continue;
        };
        let suits = |wish: &mut Wish| match view {
            Some(view) => is_one_to_one(&view.op),
            None => wish.device == device && node.outputs.len() == 1 && can_write(plan, group, &wish.placement),
        };
        let granted = wishes[result.0].take_if(suits);
        node.outputs.iter().for_each(|output| wishes[output.0] = None);
        // Where the result lies, if its operands could be written there: a granted wish passes on, and a Concat, or the
        // last view of a line that would be copied, starts one.
        let placement = match (&granted, view) {
            (Some(wish), _) if view.is_some() || plan.is_join(node) => Some(wish.placement.clone()),
            (None, Some(_)) if awkward[result.0] && !is_link(result) => Some(dense(result)),
            (None, None) if plan.is_join(node) => Some(dense(result)),
            _ => None,
        };
        if let Some(placement) = placement {
            let in_concat = view.is_none() || granted.as_ref().is_some_and(|wish| wish.in_concat);
            let device = granted.as_ref().map_or(device, |wish| wish.device);
            for (position, operand) in plan.parts(node) {
                if wishes[operand.0].is_none() && (in_concat || is_link(operand)) {
                    let destination = Destination { node: index, position };
                    let wish = |placement| Wish { destination, placement, device, in_concat };
                    wishes[operand.0] = placement.before(graph, node, position).map(wish);
                }
            }
        }
        wishes[result.0] = granted;
    }
    wishes
}

/// Where a reader would like its operand to be written.
#[derive(Clone)]
struct Wish {
    destination: Destination,
    /// If all memory is plain.
    placement: Placement,
    device: Device,
    /// A Concat would copy the value, so it is worth writing in place even if it has other readers.
    in_concat: bool,
}

fn is_one_to_one(op: &Op) -> bool {
    matches!(op, Op::Reshape(_) | Op::Transpose(_))
}

/// For each view, whether it or a view of it would have to be copied for some reader.
fn awkward_views(plan: &Plan) -> Vec<bool> {
    let mut awkward = vec![false; plan.graph.values.len()];
    let mut check = |value: ValueId, suits: &dyn Fn(&Placement) -> bool| {
        awkward[value.0] |= plan.view(value).is_some() && !plan.plain_placements[value.0].as_ref().is_some_and(suits);
    };
    for output in &plan.graph.outputs {
        check(output.value, &Placement::is_row_major);
    }
    for group in plan.groups.iter().filter(|group| plan.operands(group).any(|value| plan.view(value).is_some())) {
        let cuts_axes = plan.anchor(group).is_none() && group.place != Place::Host;
        for (value, need) in needs(plan, group) {
            // Whether it is blocked is for the layout pass to say.
            let need = if let Need::Blocked(_) = need { Need::Any } else { need };
            check(value, &|placement| {
                if cuts_axes { nest::exists(placement) } else { need.access(placement).is_some() }
            });
        }
    }
    for node in plan.graph.nodes.iter().rev().filter(|node| plan.is_view(node)) {
        awkward[node.inputs[0].0] |= awkward[node.output().0];
    }
    awkward
}
