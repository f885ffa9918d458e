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

use rtvm_ir::{Graph, Layout, Node, Op, PoolKind, Precision, Task};
use rtvm_kir::Cpu;

use crate::space::{Invalid, Template, require};
use crate::{gather, steps};

/// How many evaluations of a long expression take turns. More would run out of registers.
const INTERLEAVED: usize = 3;
/// With so many windows over each element, a separate pass over memory is cheaper than a prologue.
const OFTEN: usize = 3;
/// An attention's code grows with its keys and values. A wider one becomes two products and a softmax.
const WIDEST_HEAD: usize = 1 << 14;

pub(crate) fn supports(graph: &Graph, node: &Node) -> Result<(), String> {
    match &node.op {
        Op::Conv(_) | Op::MatMul(_) if node.is_integer_contraction() => Ok(()),
        Op::Pool(pool) if pool.kind == PoolKind::Max => steps::check_types(graph, &node.outputs, &steps::HELD_EXACTLY),
        Op::Attention(_) if node.inputs[1..3].iter().any(|&x| graph.ty(x).extents().last() > Some(&WIDEST_HEAD)) => {
            Err(format!("a head is wider than {WIDEST_HEAD}"))
        }
        Op::Conv(_) | Op::MatMul(_) | Op::Pool(_) | Op::Reduce(_) | Op::Softmax(_) | Op::Norm(_) | Op::Attention(_) => {
            steps::check_fp32(graph, node)
        }
        Op::Gather(_) => gather::supports(graph, node),
        op if op.is_elementwise() => steps::supports(graph, node),
        op => Err(format!("{} has no kernel", op.name())),
    }
}

pub(crate) fn preferred_layout(cpu: &Cpu, graph: &Graph, node: &Node) -> Layout {
    let channels = graph.ty(node.output()).extents()[1];
    let groups_split_vectors = match &node.op {
        Op::Conv(conv) if conv.groups > 1 && !is_depthwise(graph, node) => {
            !(channels / conv.groups).is_multiple_of(cpu.lanes)
        }
        _ => false,
    };
    if groups_split_vectors || channels == 1 { Layout::Plain } else { Layout::Blocked(channel_block(cpu, channels)) }
}

/// One cache line where the channels fill it, else one vector.
pub(crate) fn channel_block(cpu: &Cpu, channels: usize) -> usize {
    let line = (cpu.cache_line / size_of::<f32>()).max(cpu.lanes);
    if channels.is_multiple_of(line) { line } else { cpu.lanes }
}

pub(crate) fn is_depthwise(graph: &Graph, node: &Node) -> bool {
    let channels = |value| graph.ty(value).extents()[1];
    !node.is_integer_contraction()
        && matches!(&node.op, Op::Conv(conv) if conv.groups == channels(node.inputs[0]) && conv.groups == channels(node.output()))
}

/// Whether the kernel loads an element anew for each window that covers it, and so would repeat a prologue.
pub(crate) fn rereads_input(graph: &Graph, node: &Node) -> bool {
    let (kernel, window) = match &node.op {
        Op::Conv(conv) if is_depthwise(graph, node) => (graph.ty(node.inputs[1]).extents().split_off(2), &conv.window),
        Op::Pool(pool) => (pool.kernel.clone(), &pool.window),
        _ => return false,
    };
    kernel.iter().product::<usize>() >= OFTEN * window.strides.iter().product::<usize>()
}

pub(crate) fn template(task: &Task, cpu: &Cpu) -> Result<Box<dyn Template>, Invalid> {
    if grouping::is_open(cpu) {
        return Ok(Box::new(grouping::Grouped::new(task, cpu, of_one_width)?));
    }
    of_one_width(task, cpu)
}

fn of_one_width(task: &Task, cpu: &Cpu) -> Result<Box<dyn Template>, Invalid> {
    let as_typed = task.operands().all(|(value, operand)| operand.storage == task.graph.ty(value).dtype);
    let stores_sums =
        task.anchor().is_some_and(|anchor| anchor.is_integer_contraction() && anchor.output() == task.result());
    require(as_typed, "a CPU's tensors are stored as their own types")?;
    require(stores_sums || steps::HELD_EXACTLY.contains(&task.output.storage), "no kernel stores this type")?;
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
        _ if is_depthwise(&task.graph, anchor) => Box::new(window::Window::new(task, anchor, cpu)),
        _ => match thin::Thin::new(task, anchor, cpu) {
            Some(thin) => Box::new(thin),
            None => Box::new(contraction::Contraction::new(task, anchor, cpu)),
        },
    })
}

/// CPUs compute in fp32, so a lower precision only halves the bytes of packed weights.
fn weight_precision(task: &Task) -> Precision {
    if task.precision == Precision::Tf32 { Precision::Fp32 } else { task.precision }
}
