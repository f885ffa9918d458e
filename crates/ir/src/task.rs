//! Tasks: the work of one fused kernel.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString};

use crate::text::Printer;
use crate::{DType, Error, Graph, Layout, Node, Op, OpClass, PoolKind, ValueId, View, Window};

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

    /// A short description for tables, such as `conv 3x3/2 64->128 28x28 +add+relu`.
    pub fn label(&self) -> String {
        if let Some(links) = self.is_chain().then(|| self.links().ok()).flatten() {
            return links.iter().map(|link| link.task.label()).join(" > ");
        }
        let names = |nodes: &[Node]| nodes.iter().map(|node| node.op.name()).join("+");
        let result = self.graph.ty(self.result()).extents();
        let Some(anchor) = self.anchor() else {
            let work = if self.graph.nodes.is_empty() { "copy".into() } else { names(&self.graph.nodes) };
            return format!("{work} {}", by(&result));
        };
        let operand = |index: usize| self.graph.ty(anchor.inputs[index]).extents();
        let batch =
            if result.first().is_some_and(|&batch| batch != 1) { format!(" n{}", result[0]) } else { "".into() };
        let mut label = match &anchor.op {
            Op::Conv(conv) => {
                let groups = if conv.groups > 1 { format!(" g{}", conv.groups) } else { String::new() };
                let window = window_label(&operand(1)[2..], &conv.window);
                format!("conv {window} {}->{}{groups} {}{batch}", operand(0)[1], result[1], by(&result[2..]))
            }
            Op::Pool(pool) => {
                let kind = if pool.kind == PoolKind::Max { "max" } else { "avg" };
                let window = window_label(&pool.kernel, &pool.window);
                format!("{kind}pool {window} {} {}{batch}", result[1], by(&result[2..]))
            }
            op => format!("{} {}->{}", op.name(), by(&operand(0)), by(&result)),
        };
        if anchor.is_integer_contraction() {
            label = format!("int8 {label}");
        }
        if !self.prologue().is_empty() {
            label = format!("{}+ {label}", names(self.prologue()));
        }
        if !self.epilogue().is_empty() {
            label = format!("{label} +{}", names(self.epilogue()));
        }
        label
    }

    /// The arithmetic of the direct algorithm, counting a multiply-add as two.
    pub fn flops(&self) -> u64 {
        self.graph.nodes.iter().map(|node| self.flops_of(node)).fold(0, u64::saturating_add)
    }

    /// One node's share of [`Task::flops`].
    pub fn flops_of(&self, node: &Node) -> u64 {
        let elements = |value: ValueId| self.graph.ty(value).elements().extent() as u64;
        let (first, results) = (self.graph.ty(node.inputs[0]), elements(node.output()));
        let product = |extents: &[usize]| extents.iter().product::<usize>() as u64;
        match &node.op {
            Op::Conv(_) => results.saturating_mul(2 * product(&self.graph.ty(node.inputs[1]).extents()[1..])),
            Op::MatMul(op) => {
                results.saturating_mul(2 * first.extents()[first.rank() - 1 - usize::from(op.transpose_a)] as u64)
            }
            Op::Attention(_) => {
                let (depth, values) = (first.extents()[first.rank() - 1], self.graph.ty(node.inputs[2]).extents());
                let [.., keys, width] = values[..] else { unreachable!("the values are matrices") };
                (results / width.max(1) as u64).saturating_mul(2 * (keys * (depth + width)) as u64)
            }
            Op::Pool(pool) => results.saturating_mul(product(&pool.kernel)),
            Op::Reduce(_) => elements(node.inputs[0]),
            op if op.class() == OpClass::Reindex => 0,
            _ => results,
        }
    }

    /// The memory traffic if every operand is touched once.
    pub fn bytes(&self) -> u64 {
        let bytes = |(value, operand): (ValueId, &Operand)| {
            let (shape, layout) = (self.graph.ty(value).extents(), operand.layout);
            let elements = operand.view.map_or_else(|| layout.stored_len(&shape), |view| view.touched(layout, &shape));
            let is_table =
                self.anchor().is_some_and(|node| matches!(node.op, Op::Gather(_)) && node.inputs[0] == value);
            let wanted = if is_table { self.graph.ty(self.result()).elements().extent() } else { elements };
            (elements.min(wanted) * operand.storage.size()) as u64
        };
        self.operands().map(bytes).sum()
    }

    /// The inputs and then the output, each with its value.
    pub fn operands(&self) -> impl Iterator<Item = (ValueId, &Operand)> {
        self.graph.inputs.iter().copied().zip(&self.inputs).chain([(self.result(), &self.output)])
    }

    fn anchor_index(&self) -> Option<usize> {
        self.graph.nodes.iter().position(|node| !node.op.is_elementwise())
    }
}

fn by(extents: &[usize]) -> String {
    if extents.is_empty() { "scalar".into() } else { extents.iter().join("x") }
}

fn window_label(kernel: &[usize], window: &Window) -> String {
    let steps = |mark: &str, steps: &[usize]| match steps.iter().all_equal_value() {
        Ok(1) => String::new(),
        Ok(step) => format!("{mark}{step}"),
        Err(_) => format!("{mark}{}", by(steps)),
    };
    format!("{}{}{}", by(kernel), steps("/", &window.strides), steps(" d", &window.dilations))
}
