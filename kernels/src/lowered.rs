//! What a template builds, and the buffers that its kernels share.

use rtvm_ir::{DType, Task};
use rtvm_kir::{BufferId, Builder, Kernel, Memory, Scalar};

use crate::Packing;
use crate::view::{Axis, View};

/// What the runtime passes for one of a task's buffer arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// The task's input of this number, as its operand says it lies.
    Input(usize),
    /// A constant input, rearranged before the first run.
    Packed {
        input: usize,
        packing: Packing,
    },
    Output,
    /// One f32 that is zero before a run. A kernel that meets an index out of range stores one there, and goes on.
    Fault,
    /// Memory that carries results from one stage to the next. It starts undefined.
    Workspace {
        bytes: usize,
    },
}

/// The kernels of one task. They run in order, and each takes all of `buffers` as its arguments.
#[derive(Clone, Debug)]
pub struct Lowered {
    pub buffers: Vec<Role>,
    pub stages: Vec<Kernel>,
}

/// Gives out argument numbers as a template's stages ask for buffers, so that no unused input is passed.
pub(crate) struct Arguments<'t> {
    pub task: &'t Task,
    roles: Vec<Role>,
}

impl<'t> Arguments<'t> {
    pub fn new(task: &'t Task) -> Arguments<'t> {
        Arguments::after(task, vec![])
    }

    /// The first numbers are those of `roles`.
    pub fn after(task: &'t Task, roles: Vec<Role>) -> Arguments<'t> {
        Arguments { task, roles }
    }

    /// Declares the buffer in the stage being built. A workspace holds fp32.
    pub fn buffer(&mut self, b: &mut Builder, role: Role) -> BufferId {
        let stored = |at: usize| {
            let (value, operand) = self.task.operands().nth(at).expect("a role names one of the task's operands");
            (scalar(operand.storage), operand.buffer_len(&self.task.graph.ty(value).extents()))
        };
        let (name, (element, len)) = match &role {
            Role::Input(input) => (format!("input{input}"), stored(*input)),
            Role::Packed { input, packing } => {
                (format!("packed{input}"), (scalar(packing.storage()), packing.elements()))
            }
            Role::Fault => ("fault".into(), (Scalar::F32, 1)),
            Role::Output => ("output".into(), stored(self.task.inputs.len())),
            Role::Workspace { bytes } => ("workspace".into(), (Scalar::F32, bytes / Scalar::F32.bytes())),
        };
        let writable = matches!(role, Role::Output | Role::Fault | Role::Workspace { .. });
        let constant = match role {
            Role::Input(input) => self.task.inputs[input].constant,
            _ => matches!(role, Role::Packed { .. }),
        };
        let argument = self.roles.iter().position(|known| *known == role).unwrap_or_else(|| {
            self.roles.push(role);
            self.roles.len() - 1
        });
        let buffer = b.buffer(name, element, len, Memory::Global { argument, writable });
        if constant {
            b.mark_constant(buffer);
        }
        buffer
    }

    /// One of the task's inputs, or its output.
    pub fn view(&mut self, b: &mut Builder, role: Role, axes: &[Axis]) -> View {
        let start = match role {
            Role::Input(input) => self.task.inputs[input].offset(),
            Role::Output => self.task.output.offset(),
            _ => 0,
        };
        View { buffer: self.buffer(b, role), start: start.into(), axes: axes.to_vec() }
    }

    pub fn finish(self, stages: impl IntoIterator<Item = Builder>) -> Lowered {
        Lowered { buffers: self.roles, stages: stages.into_iter().map(Builder::finish).collect() }
    }
}

/// The kernel IR's name for a storage type that templates accept.
pub(crate) fn scalar(storage: DType) -> Scalar {
    match storage {
        DType::F16 => Scalar::F16,
        DType::BF16 => Scalar::Bf16,
        DType::Bool | DType::U8 => Scalar::U8,
        DType::I8 => Scalar::I8,
        DType::I16 => Scalar::I16,
        DType::I32 => Scalar::I32,
        DType::I64 => Scalar::I64,
        _ => Scalar::F32,
    }
}
