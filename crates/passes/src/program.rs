//! Programs: the tensors and the ordered steps that the runtime plans and executes.

use std::fmt;
use std::ops::Range;

use itertools::Itertools;
use rtvm_ir::{DType, Layout, Op, Operand, Task, Tensor, View};

use crate::Device;

/// An index into [`Program::tensors`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TensorId(pub usize);

#[derive(Clone, Debug, PartialEq)]
pub enum TensorKind {
    /// The memory of the model's input of this index: plain, on the CPU, and never written.
    Input(usize),
    /// The memory of the model's output of this index, on the CPU. [`Program::outputs`] has the shape that the user sees.
    Output(usize),
    /// Plain, and stored as its own type.
    Constant(Tensor),
    Temporary,
    /// The memory of another tensor, which is not a view, from this many bytes on. For a GPU's kernels that is a
    /// multiple of 256. A step may write part of a tensor through it.
    View {
        root: TensorId,
        offset: usize,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct TensorInfo {
    pub name: String,
    /// The type that the graph computes with.
    pub dtype: DType,
    /// The logical shape.
    pub shape: Vec<usize>,
    pub layout: Layout,
    /// Only of a [`TensorKind::View`] that kernels use.
    pub view: Option<View>,
    /// The type in memory.
    pub storage: DType,
    pub device: Device,
    pub kind: TensorKind,
}

impl TensorInfo {
    /// The size in memory.
    pub fn bytes(&self) -> usize {
        self.operand().buffer_len(&self.shape) * self.storage.size()
    }

    /// What it is to a task.
    pub fn operand(&self) -> Operand {
        let constant = matches!(self.kind, TensorKind::Constant(_));
        Operand { layout: self.layout, storage: self.storage, constant, narrow: false, view: self.view }
    }

    /// [`TensorInfo::operand`], with what a look at a constant's elements proves.
    pub(crate) fn examined_operand(&self) -> Operand {
        let narrow = matches!(&self.kind, TensorKind::Constant(codes) if is_narrow(codes));
        Operand { narrow, ..self.operand() }
    }
}

/// See [`Operand::narrow`].
fn is_narrow(codes: &Tensor) -> bool {
    // Weights of the full range show it early, which spares reading them all.
    const FIRST_LOOK: usize = 4096;
    codes.dtype() == DType::I8
        && codes.as_slice::<i8>().iter().take(FIRST_LOOK).all(|code| code.unsigned_abs() <= Operand::NARROW)
        && codes.largest_finite() <= Operand::NARROW.into()
}

#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    /// The task of this index in [`Program::tasks`].
    Kernel(usize),
    /// A reference operator. Its operands are plain, on the CPU, and stored as their own types.
    Host(Op),
    /// A copy of bytes. Uploads open a GPU partition and downloads close it.
    Copy,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub work: Work,
    pub inputs: Vec<TensorId>,
    pub outputs: Vec<TensorId>,
    /// Where its tensors are, except for one side of an upload or a download.
    pub device: Device,
    /// The names of the ONNX nodes that it computes.
    pub origins: Vec<String>,
    /// Why it is not a kernel on the target's own device.
    pub fallback: Option<String>,
}

/// An input or an output of the model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub name: String,
    pub tensor: TensorId,
}

/// Each element in memory is written by at most one step, before any step reads it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Program {
    pub tensors: Vec<TensorInfo>,
    /// Distinct: identical layers share one.
    pub tasks: Vec<Task>,
    pub steps: Vec<Step>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

/// A longest run of steps on one device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub device: Device,
    pub steps: Range<usize>,
    /// The names of its ONNX nodes.
    pub nodes: Vec<String>,
    pub fallbacks: Vec<Fallback>,
}

/// An ONNX node that does not run as a kernel on the target's own device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fallback {
    pub node: String,
    pub reason: String,
}

impl Program {
    pub fn tensor(&self, id: TensorId) -> &TensorInfo {
        &self.tensors[id.0]
    }

    /// The tensor that owns the memory of `id`.
    pub fn root(&self, id: TensorId) -> TensorId {
        if let TensorKind::View { root, .. } = self.tensor(id).kind { root } else { id }
    }

    /// How many bytes into its root's memory `id` starts.
    pub fn offset(&self, id: TensorId) -> usize {
        if let TensorKind::View { offset, .. } = self.tensor(id).kind { offset } else { 0 }
    }

    pub fn partitions(&self) -> Vec<Partition> {
        let mut end = 0;
        let partition = |steps: &[Step]| {
            end += steps.len();
            let reasons = steps.iter().flat_map(|step| step.origins.iter().cartesian_product(&step.fallback));
            let fallback = |(node, reason): (&String, &String)| Fallback { node: node.clone(), reason: reason.clone() };
            Partition {
                device: steps[0].device,
                steps: end - steps.len()..end,
                nodes: steps.iter().flat_map(|step| &step.origins).unique().cloned().collect(),
                fallbacks: reasons.unique_by(|&(node, _)| node).map(fallback).collect(),
            }
        };
        self.steps.chunk_by(|a, b| a.device == b.device).map(partition).collect()
    }

    /// A tensor's name and how it lies, such as `t3: f32[1,64,56,56] blocked8 as f16`.
    fn declaration(&self, id: TensorId) -> String {
        let TensorInfo { dtype, shape, layout, storage, .. } = self.tensor(id);
        let layout = if *layout == Layout::Plain { String::new() } else { format!(" {layout}") };
        let storage = if storage == dtype { String::new() } else { format!(" as {storage}") };
        format!("{}: {dtype}[{}]{layout}{storage}", self.reference(id), shape.iter().format(","))
    }

    fn reference(&self, id: TensorId) -> String {
        let tensor = self.tensor(id);
        match tensor.kind {
            TensorKind::Constant(_) => format!("%{}", tensor.name),
            TensorKind::View { root, offset } => {
                let first = offset / tensor.storage.size() + tensor.operand().offset();
                let first = if first > 0 { format!(" @{first}") } else { String::new() };
                let strides = tensor.view.map(|view| format!(" by [{}]", view.strides().iter().format(",")));
                format!("view({}{first}{})", self.reference(root), strides.unwrap_or_default())
            }
            _ => format!("t{}", id.0),
        }
    }

    fn write_step(&self, f: &mut fmt::Formatter<'_>, step: &Step) -> fmt::Result {
        let work = match &step.work {
            Work::Kernel(task) => {
                format!("task{task} {} \"{}\"", self.tasks[*task].precision, self.tasks[*task].label())
            }
            Work::Host(op) => format!("host {}", op.name()),
            Work::Copy => format!("copy to {}", self.tensor(step.outputs[0]).device),
        };
        let results = step.outputs.iter().map(|&id| self.declaration(id)).format(", ");
        write!(f, "  {results} = {work} ({})", step.inputs.iter().map(|&id| self.reference(id)).format(", "))?;
        if !step.origins.is_empty() {
            write!(f, " from [{}]", step.origins.join(", "))?;
        }
        step.fallback.iter().try_for_each(|reason| write!(f, " // {reason}"))?;
        writeln!(f)
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for port in &self.inputs {
            writeln!(f, "input {} = {}", port.name, self.declaration(port.tensor))?;
        }
        for steps in self.steps.chunk_by(|a, b| a.device == b.device) {
            writeln!(f, "on {}:", steps[0].device)?;
            steps.iter().try_for_each(|step| self.write_step(f, step))?;
        }
        self.outputs.iter().try_for_each(|port| writeln!(f, "output {} = {}", port.name, self.reference(port.tensor)))
    }
}
