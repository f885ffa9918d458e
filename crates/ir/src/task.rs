//! Tasks: the work of one fused kernel.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString};

use crate::text::Printer;
use crate::{DType, Error, Graph, Layout, Node, ValueId, View};

/// What a contraction's operands are rounded to. Sums are always fp32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, Display, EnumString, EnumIter)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Precision {
    #[default]
    Fp32,
    Tf32,
    Fp16,
    Bf16,
    /// Of a whole model, whose graph then holds the integer operators. No task has it.
    Int8,
}

impl Precision {
    /// The type that holds a number of this precision in memory.
    pub fn storage(self) -> DType {
        match self {
            Self::Fp32 | Self::Tf32 | Self::Int8 => DType::F32,
            Self::Fp16 => DType::F16,
            Self::Bf16 => DType::BF16,
        }
    }
}

/// How a task's input or output lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Operand {
    pub layout: Layout,
    /// The element type in memory. Kernels convert to and from the graph's type as they load and store.
    pub storage: DType,
    /// Known before the first run, so a kernel may have it packed. Always [`Layout::Plain`], and never a view.
    pub constant: bool,
    /// A constant of `i8` with no magnitude above [`Operand::NARROW`]: two of its products with bytes fit 16 bits.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub narrow: bool,
    /// `None` if the tensor fills its buffer. A kernel leaves the rest of its output's buffer untouched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub view: Option<View>,
}

impl Operand {
    pub const NARROW: u8 = 64;

    /// A row-major tensor that is known only at run time.
    pub fn plain(storage: DType) -> Self {
        Self { layout: Layout::Plain, storage, constant: false, narrow: false, view: None }
    }

    /// The place of the first element in the buffer.
    pub fn offset(&self) -> usize {
        self.view.map_or(0, |view| view.offset)
    }

    /// The stride of each axis of the logical `shape`, in the sense of [`View`].
    pub fn strides(&self, shape: &[usize]) -> Vec<usize> {
        self.view.map_or_else(|| self.layout.strides(shape), |view| view.strides().to_vec())
    }

    /// The elements that the buffer must have for a tensor of the logical `shape`.
    pub fn buffer_len(&self, shape: &[usize]) -> usize {
        self.view.map_or_else(|| self.layout.stored_len(shape), |view| view.buffer_len(self.layout, shape))
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.constant {
            return write!(f, "{} const{}", self.storage, if self.narrow { " narrow" } else { "" });
        }
        write!(f, "{} {}", self.storage, self.layout)?;
        self.view.iter().try_for_each(|view| write!(f, " {view}"))
    }
}

/// One kernel's work: a graph with static shapes and one output.
///
/// The graph is all elementwise, or has one other node, the anchor. Elementwise nodes before the anchor, the prologue,
/// feed its first operand and have that operand's shape. Those after it, the epilogue, have its result's shape.
/// One-element constants are inside the graph; the other constants are inputs. With no nodes, a task copies between
/// layouts, views or storage types. A [chain](Task::chain) is several such tasks in a row.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "UncheckedTask")]
pub struct Task {
    pub graph: Graph,
    /// One for each of `graph.inputs`.
    pub inputs: Vec<Operand>,
    pub output: Operand,
    pub precision: Precision,
}

#[derive(Deserialize)]
struct UncheckedTask {
    graph: Graph,
    inputs: Vec<Operand>,
    output: Operand,
    precision: Precision,
}

impl TryFrom<UncheckedTask> for Task {
    type Error = Error;

    fn try_from(UncheckedTask { graph, inputs, output, precision }: UncheckedTask) -> Result<Self, Error> {
        let task = Self { graph, inputs, output, precision };
        task.verify().map(|()| task)
    }
}

impl Task {
    /// An fp32 task whose operands are all plain and known only at run time.
    pub fn plain(graph: Graph) -> Self {
        let operand = |value: ValueId| Operand::plain(graph.ty(value).dtype);
        let inputs = graph.inputs.iter().copied().map(operand).collect();
        Self { inputs, output: operand(graph.outputs[0].value), precision: Precision::Fp32, graph }
    }

    /// The value that the task stores.
    pub fn result(&self) -> ValueId {
        self.graph.outputs[0].value
    }

    /// The node that is not elementwise; of a chain, the first.
    pub fn anchor(&self) -> Option<&Node> {
        self.anchor_index().map(|index| &self.graph.nodes[index])
    }

    /// The nodes before the anchor.
    pub fn prologue(&self) -> &[Node] {
        &self.graph.nodes[..self.anchor_index().unwrap_or(0)]
    }

    /// The nodes after the anchor; all nodes if there is none.
    pub fn epilogue(&self) -> &[Node] {
        &self.graph.nodes[self.anchor_index().map_or(0, |index| index + 1)..]
    }

    /// One line that holds all that a kernel depends on, and no names. Tuning records are stored under it.
    pub fn key(&self) -> String {
        let definitions = Printer::anonymous(&self.graph).definitions().join("; ");
        format!("{} ({}) -> {}: {definitions}", self.precision, self.inputs.iter().format(", "), self.output)
    }

    /// The inputs and then the output, each with its value.
    pub fn operands(&self) -> impl Iterator<Item = (ValueId, &Operand)> {
        self.graph.inputs.iter().copied().zip(&self.inputs).chain([(self.result(), &self.output)])
    }

    fn anchor_index(&self) -> Option<usize> {
        self.graph.nodes.iter().position(|node| !node.op.is_elementwise())
    }
}
