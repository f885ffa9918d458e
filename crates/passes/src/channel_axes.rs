//! Where a contraction's output channels lie.

use rtvm_ir::{Graph, Node, Op};

/// The axis of a contraction's weights, and that of its result, that numbers its filters or columns.
#[derive(Clone, Copy)]
pub(crate) struct ChannelAxes {
    pub weights: usize,
    pub result: usize,
}

impl ChannelAxes {
    /// Of a Conv or a MatMul whose operands are in the graph.
    pub fn of(graph: &Graph, node: &Node) -> Option<Self> {
        match node.op {
            Op::Conv(_) => Some(Self { weights: 0, result: 1 }),
            Op::MatMul(op) => {
                let [data, weights] = [0, 1].map(|at| graph.ty(node.inputs[at]).rank());
                Some(Self { weights: weights - 1 - usize::from(op.transpose_b), result: data.max(weights) - 1 })
            }
            _ => None,
        }
    }
}
