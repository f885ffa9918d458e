//! Simplifies the graphs that If, Loop and Scan run.

use std::sync::Arc;

use rtvm_ir::{Graph, Loop, Node, Op, Scan, Value, ValueId};

use super::dead_code;
use crate::options::Pass;
use crate::{Options, Result};

/// A Loop's count of trips and its condition, which come before what it carries.
const LOOP_CONTROLS: usize = 2;

pub(super) fn run(graph: &mut Graph, options: &Options) -> Result<()> {
    let folds = options.runs(Pass::ConstantFolding);
    if folds {
        capture_unchanged(graph)?;
    }
    for node in graph.nodes.iter_mut().filter(|node| !node.op.bodies().is_empty()) {
        let mut bodies: Vec<Graph> = node.op.bodies().iter().map(|body| Graph::clone(body)).collect();
        if folds {
            take_in_constants(&graph.values, node, &mut bodies);
        }
        for (place, body) in node.op.bodies_mut().iter_mut().zip(bodies) {
            *place = Arc::new(super::simplify(body, options)?);
        }
    }
    Ok(())
}

/// Moves the constants that the node captures into its bodies, where they can be folded and packed.
fn take_in_constants(values: &[Value], node: &mut Node, bodies: &mut [Graph]) {
    // An If's condition is the one operand that is no input of a body.
    let skipped = node.inputs.len() - bodies[0].inputs.len();
    let first_captured = match &node.op {
        Op::Loop(op) => LOOP_CONTROLS + op.carried,
        Op::Scan(op) => op.states + op.sequences,
        _ => skipped,
    };
    for position in (first_captured..node.inputs.len()).rev() {
        let (value, at) = (&values[node.inputs[position].0], position - skipped);
        // An input whose type has symbols is there to bind them.
        if value.constant.is_some() && bodies.iter().all(|body| *body.ty(body.inputs[at]) == value.ty) {
            for body in &mut *bodies {
                body.values[body.inputs.remove(at).0].constant.clone_from(&value.constant);
            }
            node.inputs.remove(position);
        }
    }
}

/// What a loop only hands on from one iteration to the next becomes a captured operand, which is not copied each time.
/// TensorFlow carries even the weights so.
fn capture_unchanged(graph: &mut Graph) -> Result<()> {
    let mut stands_for: Vec<_> = (0..graph.values.len()).map(ValueId).collect();
    for node in &mut graph.nodes {
        node.inputs.iter_mut().for_each(|input| *input = stands_for[input.0]);
        let Node { op, inputs, outputs, .. } = node;
        // The states come after so many operands and so many of the body's results: a Loop's first is its condition.
        let (body, states, results, first_input, first_output) = match op {
            Op::Loop(Loop { body, carried, results }) => (body, carried, results, LOOP_CONTROLS, 1),
            Op::Scan(Scan { body, states, results, .. }) => (body, states, results, 0, 0),
            _ => continue,
        };
        let (mut new, before) = (Graph::clone(body), *states);
        for state in (0..before).rev() {
            let (input, output) = (first_input + state, first_output + state);
            let has_same_type = graph.values[outputs[state].0].ty == graph.values[inputs[input].0].ty;
            if new.outputs[output].value == new.inputs[input] && has_same_type && outputs.len() > 1 {
                stands_for[outputs.remove(state).0] = inputs[input];
                inputs[input..].rotate_left(1);
                new.inputs[input..].rotate_left(1);
                new.outputs.remove(output);
                results.shapes.remove(state);
                *states -= 1;
            }
        }
        if *states < before {
            // Copying defines the inputs in their new order.
            *body = Arc::new(dead_code::run(&new)?);
        }
    }
    graph.outputs.iter_mut().for_each(|output| output.value = stands_for[output.value.0]);
    dead_code::drop_unused_values(graph);
    Ok(())
}
