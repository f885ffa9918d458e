//! The templates for CPUs. A work item is one thread's share of a kernel.

mod attention;
mod chain;
mod contraction;
mod cost;
mod elementwise;
mod grouping;
mod neon;
mod probe;
mod reduce;
mod rows;
mod thin;
mod tile;
mod window;

pub use contraction::TERMS as CONTRACTION_TERMS;
pub use probe::peak_probe;

use rtvm_ir::{Graph, Layout, Node, Op, Task};
use rtvm_kir::Cpu;

use crate::fused::Expression;
use crate::operators::{self, is_depthwise, stores_sums};
use crate::template::{Invalid, Template, require};
use crate::{sliding, steps};

/// How many evaluations of a long expression take turns. More would run out of registers.
const INTERLEAVED: usize = 3;
/// With so many windows over each element, a separate pass over memory is cheaper than a prologue.
const OFTEN: usize = 3;
/// An attention's code grows with its keys and values. A wider one becomes two products and a softmax.
const WIDEST_HEAD: usize = 1 << 14;

pub(crate) fn supports(graph: &Graph, node: &Node) -> Result<(), String> {
    match &node.op {
        Op::Attention(_) if node.inputs[1..3].iter().any(|&x| graph.ty(x).extents().last() > Some(&WIDEST_HEAD)) => {
            Err(format!("a head is wider than {WIDEST_HEAD}"))
        }
        _ => operators::supports(graph, node),
    }
}

pub(crate) fn preferred_layout(cpu: &Cpu, graph: &Graph, node: &Node) -> Layout {
    let channels = graph.ty(node.output()).extents()[1];
    if channels == 1 || groups_split_vectors(graph, node, cpu.lanes) {
        return Layout::Plain;
    }
    Layout::Blocked(channel_block(cpu, channels))
}

/// Whether it is a convolution whose groups of filters end within a vector of so many lanes.
fn groups_split_vectors(graph: &Graph, node: &Node, lanes: usize) -> bool {
    let Op::Conv(conv) = &node.op else { return false };
    let filters = graph.ty(node.output()).extents()[1] / conv.groups;
    conv.groups > 1 && !is_depthwise(graph, node) && !filters.is_multiple_of(lanes)
}

/// How many evaluations of this expression should take turns.
fn interleaved(expression: &Expression) -> usize {
    if expression.is_long() { INTERLEAVED } else { 1 }
}

/// One cache line where the channels fill it, else one vector.
pub(crate) fn channel_block(cpu: &Cpu, channels: usize) -> usize {
    let line = (cpu.cache_line / size_of::<f32>()).max(cpu.lanes);
    if channels.is_multiple_of(line) { line } else { cpu.lanes }
}

/// Whether the kernel loads an element anew for each window that covers it, and so would repeat a prologue.
pub(crate) fn rereads_input(graph: &Graph, node: &Node) -> bool {
    if !matches!(node.op, Op::Pool(_)) && !is_depthwise(graph, node) {
        return false;
    }
    let axes = sliding::axes(graph, node);
    axes.iter().map(|axis| axis.kernel).product::<usize>()
        >= OFTEN * axes.iter().map(|axis| axis.stride).product::<usize>()
}

pub(crate) fn template(task: &Task, cpu: &Cpu) -> Result<Box<dyn Template>, Invalid> {
    if grouping::is_open(cpu) {
        return Ok(Box::new(grouping::Grouped::new(task, cpu, of_one_width)?));
    }
    of_one_width(task, cpu)
}

fn of_one_width(task: &Task, cpu: &Cpu) -> Result<Box<dyn Template>, Invalid> {
    let as_typed = task.operands().all(|(value, operand)| operand.storage == task.graph.ty(value).dtype);
    require(as_typed, "a CPU's tensors are stored as their own types")?;
    require(stores_sums(task) || steps::HELD_EXACTLY.contains(&task.output.storage), "no kernel stores this type")?;
    if task.is_chain() {
        return Ok(Box::new(chain::Chain::new(task, cpu)?));
    }
    let Some(anchor) = task.anchor().filter(|anchor| !matches!(anchor.op, Op::Gather(_))) else {
        return Ok(Box::new(elementwise::Elementwise::new(task, cpu)));
    };
    Ok(match anchor.op {
        Op::Reduce(_) | Op::Softmax(_) | Op::Norm(_) => Box::new(reduce::Reduction::new(task, anchor, cpu)),
        Op::Attention(op) => Box::new(attention::Attention::new(task, anchor, op, cpu)?),
        Op::Pool(_) => Box::new(window::Window::new(task, anchor, cpu)),
        Op::Conv(_) if is_depthwise(&task.graph, anchor) => Box::new(window::Window::new(task, anchor, cpu)),
        Op::Conv(_) | Op::MatMul(_) => match thin::Thin::new(task, anchor, cpu) {
            Some(thin) => Box::new(thin),
            None => Box::new(contraction::Contraction::new(task, anchor, cpu)),
        },
        _ => unreachable!("refused by supports"),
    })
}
