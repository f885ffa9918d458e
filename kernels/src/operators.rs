//! The operators that both CPUs and GPUs have templates for, and what decides between those.

use rtvm_ir::{Graph, Node, Op, PoolKind, Task};

use crate::{gather, steps};

/// Whether a node has a kernel, or why not.
pub fn supports(graph: &Graph, node: &Node) -> Result<(), String> {
    match &node.op {
        Op::Conv(_) | Op::MatMul(_) if node.is_integer_contraction() => Ok(()),
        Op::Pool(pool) if pool.kind == PoolKind::Max => steps::check_types(graph, &node.outputs, &steps::HELD_EXACTLY),
        Op::Conv(_) | Op::MatMul(_) | Op::Pool(_) | Op::Reduce(_) | Op::Softmax(_) | Op::Norm(_) | Op::Attention(_) => {
            steps::check_fp32(graph, node)
        }
        Op::Gather(_) => gather::supports(graph, node),
        op if op.is_elementwise() => steps::supports(graph, node),
        op => Err(format!("{} has no kernel", op.name())),
    }
}

/// Whether it is a convolution of floats with one filter for each channel.
pub fn is_depthwise(graph: &Graph, node: &Node) -> bool {
    let Op::Conv(conv) = &node.op else { return false };
    let has_a_group_each = |value| graph.ty(value).extents()[1] == conv.groups;
    !node.is_integer_contraction() && has_a_group_each(node.inputs[0]) && has_a_group_each(node.output())
}

/// Whether the task's output is the 32-bit sums of an integer contraction, with no epilogue.
pub fn stores_sums(task: &Task) -> bool {
    task.anchor().is_some_and(|anchor| anchor.is_integer_contraction() && anchor.output() == task.result())
}
