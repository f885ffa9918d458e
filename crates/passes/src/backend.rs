//! What the passes need to know about a target's kernels.

use rtvm_ir::{DType, Graph, Layout, Node};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Device {
    Cpu,
    Gpu,
}

/// The kernels of one device. They read and write any layout on any operand, and take any supported elementwise nodes
/// as an epilogue. All shapes are static.
pub trait Backend {
    fn device(&self) -> Device;

    /// Whether there is a kernel for the node; if not, why.
    fn supports(&self, graph: &Graph, node: &Node) -> Result<(), String>;

    /// Whether the node's kernel can apply elementwise steps to its first operand.
    fn takes_prologue(&self, graph: &Graph, node: &Node) -> bool;

    /// The layout wanted for the result of a convolution or a pooling. [`Layout::Plain`] is binding.
    fn preferred_layout(&self, graph: &Graph, node: &Node) -> Layout;

    /// The layout in which convolutions read a tensor of this many channels fastest.
    fn layout_for(&self, channels: usize) -> Layout;

    /// Whether kernels read and write operands of this type through views, and can copy it.
    fn takes_views(&self, dtype: DType) -> bool;

    /// Whether it has kernels for [chains](rtvm_ir::Task::chain).
    fn takes_chains(&self) -> bool {
        false
    }

    /// The CPU kernels that stand in for those a GPU lacks. What has no kernel at all runs as a reference operator.
    fn fallback(&self) -> Option<&dyn Backend> {
        None
    }
}
