//! What a quantised graph still computes in floats, and why.

use itertools::Itertools;
use rtvm_ir::{BinaryOp, Cast, DType, Graph, Node, Op, OpClass, UnaryOp, ValueId};

use crate::{KeptLayer, constants};

/// Whether a simplified graph rounds activations to 8-bit codes and computes on with them, so that engines may differ on
/// it by whole steps. A float model that only takes or gives bytes does not.
pub fn rounds_to_codes(graph: &Graph) -> bool {
    if !graph.nodes.iter().any(|node| node.op == Op::Unary(UnaryOp::Round)) {
        return false;
    }
    // Codes are bytes that were made from floats, or from other codes.
    let mut is_code = vec![false; graph.values.len()];
    for node in &graph.nodes {
        let reads_codes = node.inputs.iter().any(|input| is_code[input.0]);
        if graph.ty(node.output()).dtype.is_byte() {
            let reads_floats = node.inputs.first().is_some_and(|&x| graph.ty(x).dtype.is_float());
            is_code[node.output().0] = reads_codes || reads_floats;
        } else if reads_codes && (node.is_integer_contraction() || matches!(node.op, Op::Cast(_))) {
            return true;
        }
    }
    false
}

/// The layers of a simplified graph whose data is not 8-bit in memory, or whose sums are not exact.
pub fn float_layers(graph: &Graph) -> Vec<KeptLayer> {
    let layer = |node: &Node| {
        let reason = reason(graph, node)?;
        Some(KeptLayer { node: node.origins.first().unwrap_or(&node.name).clone(), reason })
    };
    graph.nodes.iter().filter_map(layer).unique_by(|layer| layer.node.clone()).collect()
}

fn reason(graph: &Graph, node: &Node) -> Option<String> {
    let data = *node.inputs.first().filter(|&&data| graph.ty(data).dtype.is_float())?;
    let has_codes = is_dequantised(graph, data);
    let reason = match &node.op {
        op if matches!(op.class(), OpClass::Elementwise | OpClass::Reindex) || *op == Op::Shape => return None,
        // Dynamic quantisation finds a range so.
        Op::Reduce(_) if graph.ty(node.output()).rank() == 0 => return None,
        Op::Pool(_) | Op::Reduce(_) if has_codes => return None,
        Op::Conv(_) | Op::MatMul(_) => match graph.constant(node.inputs[1]) {
            None => "both its factors are computed at run time",
            Some(_) if !has_codes => "its input is not quantised",
            Some(weights) if constants::all(weights, |weight| weight.fract() == 0.0) => return None,
            Some(_) => "integer sums need one scale for the input, and 8-bit weights with one for each output channel",
        },
        Op::Attention(_) => "both its factors are computed at run time",
        Op::Pool(_) | Op::Reduce(_) => "its input is not quantised",
        op => return Some(format!("{} has no integer form", op.name())),
    };
    Some(reason.to_owned())
}

/// Whether the value is 8-bit codes, shifted and scaled at most.
fn is_dequantised(graph: &Graph, mut value: ValueId) -> bool {
    // A cast, a shift and a scale, with a view or two between them.
    for _ in 0..6 {
        let Some(node) = graph.producer(value) else { return false };
        match node.op {
            Op::Cast(Cast { to: DType::F32 }) => return graph.ty(node.inputs[0]).dtype.is_byte(),
            Op::Binary(BinaryOp::Sub | BinaryOp::Mul) | Op::Reshape(_) | Op::Transpose(_) => value = node.inputs[0],
            _ => return false,
        }
    }
    false
}
