//! Internal to rtvm, with no stable interface: kernel templates.
//!
//! A template takes one kind of [`Task`](rtvm_ir::Task), declares a [`Space`] of schedules, estimates the time of
//! each, and builds the kernel IR for any of them. Templates are written over the target's vector width, registers
//! and caches, never over an instruction set.

mod cook_toom;
mod cpu;
mod fused;
mod gather;
mod gpu;
mod knob;
mod lowered;
mod operators;
mod packing;
mod reduction;
mod samples;
mod sliding;
mod space;
mod steps;
mod template;
mod view;

pub use cpu::{CONTRACTION_TERMS, peak_probe};
pub use knob::Knob;
pub use lowered::{Lowered, Role};
pub use packing::{Packing, Part};
pub use samples::samples;
pub use space::{Schedule, Space};
pub use template::{Estimate, Invalid};

use rtvm_ir::{BinaryOp, DType, Graph, Layout, Node, Op, ValueId};
use rtvm_kir::Target;

/// Whether a kernel can compute this node of a graph with static shapes, or why not.
pub fn supports(target: &Target, graph: &Graph, node: &Node) -> Result<(), String> {
    match target {
        Target::Cpu(_) => cpu::supports(graph, node),
        Target::Gpu(target) => gpu::supports(target, graph, node),
    }
}

/// Whether the node's kernel should apply elementwise steps to its first operand.
pub fn takes_prologue(target: &Target, graph: &Graph, node: &Node) -> bool {
    let would_repeat = matches!(target, Target::Cpu(_)) && cpu::rereads_input(graph, node);
    !matches!(node.op, Op::Gather(_)) && (!would_repeat || is_dequantised(graph, node.inputs[0]))
}

/// Whether a value is bytes, shifted and scaled: cheap enough to compute again, and a quarter of the memory to read.
fn is_dequantised(graph: &Graph, value: ValueId) -> bool {
    let mut steps = std::iter::successors(graph.producer(value), |node| graph.producer(*node.inputs.first()?)).take(3);
    let source = steps.find(|node| !matches!(node.op, Op::Binary(BinaryOp::Sub | BinaryOp::Add | BinaryOp::Mul)));
    source.is_some_and(|node| matches!(node.op, Op::Cast(_)) && graph.ty(node.inputs[0]).dtype.is_byte())
}

/// Whether kernels read and write operands of this type through views, and can copy it.
pub fn takes_views(dtype: DType) -> bool {
    steps::HELD_EXACTLY.contains(&dtype)
}

/// The layout in which convolutions read a tensor of this many channels fastest.
pub fn layout_for(target: &Target, channels: usize) -> Layout {
    match target {
        Target::Cpu(cpu) => Layout::Blocked(cpu::channel_block(cpu, channels)),
        Target::Gpu(_) => Layout::Blocked(channels),
    }
}

/// The layout that a convolution or a pooling writes fastest.
pub fn preferred_layout(target: &Target, graph: &Graph, node: &Node) -> Layout {
    match target {
        Target::Cpu(cpu) => cpu::preferred_layout(cpu, graph, node),
        Target::Gpu(_) => gpu::preferred_layout(graph, node),
    }
}
