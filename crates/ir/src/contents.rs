//! Follows shape arithmetic: the elements of small integer tensors as symbolic expressions.
//!
//! Exporters spell "flatten, keeping the batch" as Shape, Gather, Unsqueeze, Concat and Reshape. Knowing the elements
//! along such a chain lets the last node carry its shape as an attribute, and the chain becomes dead code.

use itertools::Itertools;

use crate::fraction::Fraction;
use crate::{BinaryOp, CompareOp, DType, Dim, Graph, Op, ReduceOp, TensorType, UnaryOp, ValueId};

/// Longer tensors are data, not shapes.
pub(crate) const MOST_ELEMENTS: usize = 64;

impl Graph {
    /// The elements of a small `I32`, `I64` or `Bool` value that depends only on constants and symbols, in row-major
    /// order. True is 1.
    pub fn as_dims(&self, id: ValueId) -> Option<Vec<Dim>> {
        let value = self.value(id);
        match &value.constant {
            Some(tensor) if tensor.len() > MOST_ELEMENTS => None,
            Some(tensor) if tensor.dtype() == DType::Bool => {
                Some(tensor.bytes().iter().map(|&flag| i64::from(flag).into()).collect())
            }
            Some(tensor) => Some(tensor.to_indices()?.into_iter().map(Dim::from).collect()),
            None => value.contents.clone(),
        }
    }
}

/// A value whose elements are known.
struct Known {
    shape: Vec<usize>,
    elements: Vec<Dim>,
}

impl Known {
    fn of(graph: &Graph, id: ValueId) -> Option<Self> {
        Some(Self { elements: graph.as_dims(id)?, shape: graph.ty(id).static_shape()? })
    }

    fn at(&self, place: impl IntoIterator<Item = i64>) -> Option<Dim> {
        let step = |offset: usize, (index, &extent): (i64, &usize)| {
            usize::try_from(index).ok().filter(|&index| index < extent).map(|index| offset * extent + index)
        };
        self.elements.get(place.into_iter().zip(&self.shape).try_fold(0, step)?).cloned()
    }

    /// The element that broadcasting puts at `place`.
    fn spread_to(&self, place: &[i64]) -> Option<Dim> {
        let own = place[place.len() - self.shape.len()..].iter().zip(&self.shape);
        self.at(own.map(|(&index, &extent)| if extent == 1 { 0 } else { index }))
    }
}

/// The elements of the `result` of `op`, if they follow from shapes alone.
pub(crate) fn infer(graph: &Graph, op: &Op, inputs: &[ValueId], result: &TensorType) -> Option<Vec<Dim>> {
    if !matches!(result.dtype, DType::I32 | DType::I64 | DType::Bool) {
        return None;
    }
    let shape = result.static_shape()?;
    let len = Some(shape.iter().product()).filter(|&len: &usize| len <= MOST_ELEMENTS)?;
    let elements = match op {
        Op::Shape => graph.ty(inputs[0]).shape.clone(),
        Op::Bind(op) => op.symbols.clone(),
        Op::Reshape(_) => graph.as_dims(inputs[0])?,
        Op::Cast(op) if graph.ty(inputs[0]).dtype.is_float() => {
            let truncated = |index| {
                let Fraction { numerator, denominator } = Fraction::of(graph, inputs[0], index)?;
                binary(BinaryOp::Div, &numerator, &denominator)
            };
            (0..len).map(truncated).collect::<Option<_>>().filter(|_| op.to != DType::Bool)?
        }
        _ if len == 0 => Vec::new(),
        _ => {
            let operands: Vec<_> = inputs.iter().map(|&input| Known::of(graph, input)).collect::<Option<_>>()?;
            let places = shape.iter().map(|&extent| 0..extent as i64).multi_cartesian_product();
            places.map(|place| element(op, &operands, place)).collect::<Option<_>>()?
        }
    };
    // Tensors wrap where `Dim` saturates, so anything that may overflow is unknown. An expression leaves room for its symbols.
    let (of_numbers, of_expressions) =
        if result.dtype == DType::I32 { (i32::MAX as u64, 1 << 20) } else { (i64::MAX as u64 - 1, 1 << 40) };
    let fits = |x: &Dim| x.largest_number() <= if x.as_i64().is_some() { of_numbers } else { of_expressions };
    let computed = matches!(op, Op::Unary(_) | Op::Binary(_) | Op::Cast(_) | Op::Reduce(_));
    let exact = |x: &Dim| x.is_tractable() && (!computed || fits(x));
    (elements.len() == len && elements.iter().all(exact)).then_some(elements)
}

fn element(op: &Op, operands: &[Known], mut place: Vec<i64>) -> Option<Dim> {
    let x = operands.first()?;
    let operand = |index: usize| operands[index].spread_to(&place);
    match op {
        Op::Cast(op) if op.to == DType::Bool => Some(is_positive(&magnitude(operand(0)?))),
        Op::Cast(_) | Op::Expand(_) => operand(0),
        Op::Unary(UnaryOp::Neg) => Some(-operand(0)?),
        Op::Unary(UnaryOp::Abs) => Some(magnitude(operand(0)?)),
        Op::Unary(UnaryOp::Relu) => Some(operand(0)?.maximum(&Dim::ZERO)),
        Op::Unary(UnaryOp::Not) => Some(Dim::ONE - operand(0)?),
        Op::Binary(op) => binary(*op, &operand(0)?, &operand(1)?),
        Op::Compare(op) => Some(compare(*op, &moderate(operand(0)?)?, &moderate(operand(1)?)?)),
        Op::Where => match operand(0)? {
            flag if flag == Dim::ONE => operand(1),
            flag if flag == Dim::ZERO => operand(2),
            flag => Some(flag * (moderate(operand(1)?)? - moderate(operand(2)?)?) + operand(2)?),
        },
        Op::Transpose(op) => x.at(op.perm.iter().zip(place).sorted().map(|(_, index)| index)),
        Op::Slice(op) => {
            let indices = op.axes.iter().zip(place).map(|(axis, i)| Some(axis.start.as_i64()? + i * axis.step));
            x.at(indices.collect::<Option<Vec<_>>>()?)
        }
        Op::Gather(op) => {
            let (indices, axis) = (&operands[1], op.axis);
            let index = indices.at(place.drain(axis..axis + indices.shape.len()))?.as_i64()?;
            place.insert(axis, if index < 0 { index + x.shape[axis] as i64 } else { index });
            x.at(place)
        }
        Op::Concat(op) => operands.iter().find_map(|part| {
            let element = part.at(place.iter().copied());
            place[op.axis] -= part.shape[op.axis] as i64;
            element
        }),
        Op::Reduce(op) if x.shape.iter().enumerate().all(|(axis, &extent)| extent == 1 || op.axes.contains(&axis)) => {
            let step = match op.op {
                ReduceOp::Sum => BinaryOp::Add,
                ReduceOp::Prod => BinaryOp::Mul,
                ReduceOp::Max => BinaryOp::Max,
                ReduceOp::Min => BinaryOp::Min,
                ReduceOp::Mean => return None,
            };
            let (first, rest) = x.elements.split_first()?;
            rest.iter().try_fold(first.clone(), |total, next| binary(step, &total, next).filter(Dim::is_tractable))
        }
        _ => None,
    }
}

/// Unless arithmetic on it could saturate.
fn moderate(x: Dim) -> Option<Dim> {
    x.as_i64().is_none_or(|x| x.unsigned_abs() < 1 << 60).then_some(x)
}

fn magnitude(x: Dim) -> Dim {
    x.maximum(&-x.clone())
}

fn is_positive(x: &Dim) -> Dim {
    x.maximum(&Dim::ZERO).minimum(&Dim::ONE)
}

fn compare(op: CompareOp, a: &Dim, b: &Dim) -> Dim {
    match op {
        CompareOp::Equal => Dim::ONE - is_positive(&magnitude(a - b)),
        CompareOp::Less => is_positive(&(b - a)),
        CompareOp::LessEqual => is_positive(&(b - a + 1)),
        CompareOp::Greater => is_positive(&(a - b)),
        CompareOp::GreaterEqual => is_positive(&(a - b + 1)),
    }
}

fn binary(op: BinaryOp, a: &Dim, b: &Dim) -> Option<Dim> {
    match op {
        BinaryOp::Add => Some(a + b),
        BinaryOp::Sub => Some(a - b),
        BinaryOp::Mul | BinaryOp::And => Some(a * b),
        BinaryOp::Max | BinaryOp::Or => Some(a.maximum(b)),
        BinaryOp::Min => Some(a.minimum(b)),
        BinaryOp::Div => match (a.as_i64(), b.as_i64()) {
            (Some(a), Some(b)) => a.checked_div(b).map(Dim::from),
            _ if *b == Dim::ONE => Some(a.clone()),
            // Truncating is rounding the positive part down and the negative part up.
            _ if b.is_non_negative() => {
                let part = |x: Dim| x.maximum(&Dim::ZERO).checked_div(b);
                Some(part(a.clone())? - part(-a.clone())?)
            }
            _ => None,
        },
        BinaryOp::Mod if b.is_non_negative() => Some(moderate(a.clone())? - a.checked_div(b)? * b),
        BinaryOp::Rem => Some(a - binary(BinaryOp::Div, a, b)? * b),
        _ => None,
    }
}
