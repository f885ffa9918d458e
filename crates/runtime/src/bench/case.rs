//! One task with seeded inputs and the output that they must give.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use rtvm_ir::{Bindings, DType, OpClass, Operand, Precision, Task, Tensor, TensorType};
use rtvm_kernels::{Lowered, Role};

use super::{CANARY, Failure, POISON, quantised};
use crate::memory::{ALIGNMENT, Buffer};
use crate::plan::{FAULT_BYTES, argument_sizes, check_sizes};
use crate::{Error, Result, seeds};

/// Inputs in earlier candidates' packings are kept up to this size.
const KEPT_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Input,
    /// A constant of floats, whose values do not matter to the time.
    Weight,
    Output,
    Workspace,
}

/// One of a candidate's buffers.
#[derive(Clone)]
pub struct Argument {
    pub usage: Use,
    pub bytes: usize,
    /// Of inputs and weights.
    contents: Option<Arc<Fenced>>,
}

impl Argument {
    pub fn contents(&self) -> Option<&[u8]> {
        self.contents.as_deref().map(Fenced::contents)
    }
}

/// Bytes that end at a guard page, or as near to one as their alignment allows, with canaries around them.
pub struct Fenced {
    buffer: Buffer,
    range: Range<usize>,
}

impl Fenced {
    pub fn new(bytes: usize, alignment: usize, fill: impl FnOnce(&mut [u8])) -> Result<Self> {
        let room = bytes.next_multiple_of(alignment);
        let mut buffer = Buffer::guarded(room)?;
        let range = buffer.len() - room..buffer.len() - room + bytes;
        buffer[..range.start].fill(CANARY);
        buffer[range.end..].fill(CANARY);
        fill(&mut buffer[range.clone()]);
        Ok(Self { buffer, range })
    }

    pub fn contents(&self) -> &[u8] {
        &self.buffer[self.range.clone()]
    }

    pub fn contents_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[self.range.clone()]
    }

    pub fn is_intact(&self) -> bool {
        self.buffer[..self.range.start].iter().chain(&self.buffer[self.range.end..]).all(|&byte| byte == CANARY)
    }
}

pub struct Case {
    task: Task,
    inputs: Vec<Tensor>,
    pub(super) expected: Tensor,
    /// The most recently used comes first.
    kept: VecDeque<(Role, Arc<Fenced>)>,
}

impl Case {
    pub fn new(task: &Task, seed: u64) -> Result<Self> {
        let attempt = |narrowing: u32| {
            let drawn = |input| as_viewed(draw(task, input, seed, narrowing), &task.inputs[input]);
            let inputs: Vec<_> = (0..task.inputs.len()).map(drawn).collect();
            let expected = rtvm_ops::run_graph(&task.graph, &inputs);
            let mut expected =
                expected.map_err(|error| Error::Invalid(format!("{} has no reference: {error}", task.label())))?;
            Ok(Self { task: task.clone(), inputs, expected: expected.swap_remove(0), kept: VecDeque::new() })
        };
        quantised::unsaturated(attempt, |case| &case.expected)
    }

    pub fn arguments(&mut self, lowered: &Lowered) -> Result<Vec<Argument>, Failure> {
        let arguments = lowered.buffers.iter().map(|role| self.argument(role)).collect::<Result<Vec<_>>>()?;
        let mut total = 0;
        self.kept.retain(|(_, kept)| {
            total += kept.contents().len();
            Arc::strong_count(kept) > 1 || total <= KEPT_BYTES
        });
        argument_sizes(lowered)
            .and_then(|declared| check_sizes(&declared, arguments.iter().map(|argument| argument.bytes)))
            .map_err(Failure::Invalid)?;
        Ok(arguments)
    }

    fn argument(&mut self, role: &Role) -> Result<Argument> {
        let input = match *role {
            Role::Input(input) | Role::Packed { input, .. } => input,
            Role::Fault => return Ok(Argument { usage: Use::Workspace, bytes: FAULT_BYTES, contents: None }),
            Role::Workspace { bytes } => return Ok(Argument { usage: Use::Workspace, bytes, contents: None }),
            Role::Output => {
                let bytes = self.task.output.buffer_len(self.expected.shape()) * self.task.output.storage.size();
                return Ok(Argument { usage: Use::Output, bytes, contents: None });
            }
        };
        let (tensor, operand) = (&self.inputs[input], self.task.inputs[input]);
        let known = self.kept.iter().position(|(known, _)| known == role).and_then(|at| self.kept.remove(at));
        let contents = match (known, role) {
            (Some((_, contents)), _) => contents,
            (None, Role::Packed { packing, .. }) => {
                Arc::new(Fenced::new(packing.bytes(), ALIGNMENT, |packed| packing.pack(tensor, packed))?)
            }
            (None, _) => {
                let stored = rtvm_ops::operand_buffer(tensor, &operand);
                Arc::new(Fenced::new(stored.len(), 1, |bytes| bytes.copy_from_slice(&stored))?)
            }
        };
        self.kept.push_front((role.clone(), Arc::clone(&contents)));
        let usage = if operand.constant && operand.storage.is_float() { Use::Weight } else { Use::Input };
        Ok(Argument { usage, bytes: contents.contents().len(), contents: Some(contents) })
    }

    pub fn judge(&self, output: &[u8]) -> Result<(), Failure> {
        let Task { output: operand, precision, .. } = self.task;
        let shape = self.expected.shape();
        if operand.view.is_some() && !rtvm_ops::is_untouched_outside(output, shape, &operand, POISON) {
            return Err(Failure::Wrong("it writes outside its output's view".into()));
        }
        let actual = rtvm_ops::read_operand(output, shape, &operand);
        let error = rtvm_ops::relative_error(&actual, &self.expected);
        let mut tolerance = tolerance(operand.storage);
        if operand.storage.is_float() {
            tolerance = tolerance.max(self::tolerance(rounding(precision)));
        }
        match error {
            _ if error <= tolerance => Ok(()),
            _ if error.is_finite() && quantised::rounds(&self.task) => {
                quantised::judge(&self.task, &actual, &self.expected, tolerance).map_err(Failure::Wrong)
            }
            f64::INFINITY => {
                Err(Failure::Wrong("NaN or infinity stands where the reference has none, or the reverse".into()))
            }
            _ => Err(Failure::Wrong(format!(
                "it is off by {error:.1e} of the largest value, and {tolerance:.0e} is allowed"
            ))),
        }
    }
}

/// What a kernel finds of `x`, since a view may repeat elements.
fn as_viewed(x: Tensor, operand: &Operand) -> Tensor {
    if operand.view.is_none() {
        return x;
    }
    rtvm_ops::cast(&rtvm_ops::read_operand(&rtvm_ops::operand_buffer(&x, operand), x.shape(), operand), x.dtype())
}

/// A type that holds no more digits than the precision does.
fn rounding(precision: Precision) -> DType {
    if precision == Precision::Tf32 { DType::F16 } else { precision.storage() }
}

/// As a share of the largest reference value. Inputs are exact in the type, so this allows for rounding a prologue's
/// results and the output.
fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 2e-3,
        DType::BF16 => 1e-2,
        DType::F32 | DType::F64 => 1e-4,
        _ => 0.0,
    }
}

/// Values that the task's types hold exactly. A contraction's second operand is scaled as trained weights are, so that
/// the sums stay where an activation function does not flatten them and hide a fault.
fn draw(task: &Task, input: usize, seed: u64, narrowing: u32) -> Tensor {
    let value = task.graph.inputs[input];
    let ty = task.graph.ty(value);
    let seed = seed.wrapping_mul(1 << 16).wrapping_add(input as u64);
    if let Some(bound) = seeds::index_bounds(&task.graph, &Bindings::new())[value.0].filter(|_| ty.dtype.is_integer()) {
        return indices(ty, bound, seed);
    }
    if let Some(drawn) = quantised::draw(task, value, seed, narrowing) {
        return [task.inputs[input].storage, ty.dtype].into_iter().fold(drawn, |x, ty| rtvm_ops::cast(&x, ty));
    }
    let drawn = rtvm_ops::random(ty.dtype, &ty.extents(), seed);
    if ty.dtype != DType::F32 {
        return drawn;
    }
    let weighed = task.anchors().find(|node| node.op.class() == OpClass::Contraction && node.inputs[1] == value);
    let scale = weighed.map_or(1.0, |node| {
        let terms = task.flops_of(node) as f32 / 2.0 / task.graph.ty(node.output()).elements().extent() as f32;
        (3.0 / terms.sqrt()).min(1.0)
    });
    let scaled = Tensor::from_vec(drawn.shape(), drawn.as_slice::<f32>().iter().map(|x| x * scale).collect());
    [rounding(task.precision), task.inputs[input].storage, DType::F32]
        .into_iter()
        .fold(scaled, |x, ty| rtvm_ops::cast(&x, ty))
}

/// Into an axis of extent `bound`. Every third counts from the end.
fn indices(ty: &TensorType, bound: usize, seed: u64) -> Tensor {
    let mut indices = seeds::below(DType::I64, &ty.extents(), bound, seed).as_slice::<i64>().to_vec();
    indices.iter_mut().skip(1).step_by(3).for_each(|index| *index -= bound as i64);
    rtvm_ops::cast(&Tensor::from_vec(ty.extents(), indices), ty.dtype)
}
