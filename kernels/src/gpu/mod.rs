//! The templates for GPUs. A work item is a block of threads.

mod attention;
mod contraction;
mod cost;
mod launch;
mod map;
mod operand;
mod packed;
mod reduce;
mod sweep;
mod tile;
mod window;

use rtvm_ir::{DType, Graph, Layout, Node, Op, Task};
use rtvm_kir::Gpu;

use crate::operators::{self, is_depthwise, stores_sums};
use crate::template::{Invalid, Template, require};

pub(crate) fn supports(gpu: &Gpu, graph: &Graph, node: &Node) -> Result<(), String> {
    operators::supports(graph, node)?;
    if let Op::Attention(_) = node.op { attention::supports(gpu, graph, node) } else { Ok(()) }
}

/// Channels last.
pub(crate) fn preferred_layout(graph: &Graph, node: &Node) -> Layout {
    match graph.ty(node.output()).extents()[1] {
        1 => Layout::Plain,
        channels => Layout::Blocked(channels),
    }
}

pub(crate) fn template(task: &Task, gpu: &Gpu) -> Result<Box<dyn Template>, Invalid> {
    require(
        stores_sums(task) || !matches!(task.output.storage, DType::I32 | DType::I64),
        "no kernel stores this type",
    )?;
    require(!task.is_chain(), "a GPU has no chains")?;
    let Some(anchor) = task.anchor().filter(|anchor| !matches!(anchor.op, Op::Gather(_))) else {
        return Ok(Box::new(map::Map::new(task, gpu)));
    };
    Ok(match &anchor.op {
        Op::Reduce(_) | Op::Softmax(_) | Op::Norm(_) => Box::new(reduce::Reduction::new(task, anchor, gpu)),
        &Op::Attention(op) => Box::new(attention::Attention::new(task, anchor, op, gpu)),
        Op::Pool(_) => Box::new(window::Window::new(task, anchor, gpu)),
        Op::Conv(_) if is_depthwise(&task.graph, anchor) => Box::new(window::Window::new(task, anchor, gpu)),
        Op::Conv(_) | Op::MatMul(_) => contraction::offered(task, contraction::Contraction::new(task, anchor, gpu)),
        _ => unreachable!("refused by supports"),
    })
}
