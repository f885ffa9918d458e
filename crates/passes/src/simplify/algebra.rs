//! Clean-ups that change no result, one entry of a table each.

use std::ops::Range;

use rtvm_ir::{
    BinaryOp, DType, Dim, Graph, Node, Op, PadMode, Reshape, Result, Slice, SliceAxis, TensorType, Transpose, UnaryOp,
    ValueId, Window,
};

use crate::constants::{self, is_all};
use crate::rewrite::{Rewriter, inherit, rewrite};

/// Matches a node, given the type of its result.
type Rule = fn(&Rewriter, &Node, &TensorType) -> Option<Outcome>;

/// Every rule removes work, so applying them until none matches comes to an end.
const RULES: &[Rule] = &[
    does_nothing,
    neutral_operand,
    square,
    reshape_of_reshape,
    transpose_of_transpose,
    transpose_of_unit_axes,
    cast_of_lossless_cast,
    matmul_of_transpose,
    conv_of_zero_pad,
    gather_of_one_index,
    concat_of_empty,
    concat_of_neighbours,
    attention_of_expand,
];

enum Outcome {
    /// The result is this value.
    Value(ValueId),
    /// The node becomes another on the same operands.
    Op(Op),
    /// The node becomes another on other operands.
    Node(Op, Vec<ValueId>),
    /// The node becomes another, which takes over the work of the producer of its operand of this index.
    Absorb(usize, Op),
    /// The operands in this range become one slice of a value.
    Slice(Range<usize>, Slice, ValueId),
    /// The node becomes a slice of its first operand, in the shape of its result.
    ReshapedSlice(Slice),
}

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |new, node| {
        let ty = graph.ty(node.output());
        while let Some(outcome) = RULES.iter().find_map(|rule| rule(new, node, ty)) {
            match outcome {
                Outcome::Value(value) => return Ok(Some(value)),
                Outcome::Op(op) => node.op = op,
                Outcome::Node(op, inputs) => (node.op, node.inputs) = (op, inputs),
                Outcome::Slice(range, slice, x) => {
                    let part = if slice.axes == new.whole_axes(x) { x } else { new.add(node, slice, &[x])? };
                    node.inputs.splice(range, [part]);
                }
                Outcome::ReshapedSlice(slice) => {
                    node.inputs = vec![new.add(node, slice, &node.inputs[..1])?];
                    node.op = Reshape { shape: ty.shape.clone() }.into();
                }
                Outcome::Absorb(index, op) => {
                    let producer = new.producer(node.inputs[index]).expect("the rule matched the producer");
                    (node.op, node.inputs[index]) = (op, producer.inputs[0]);
                    inherit(&mut node.origins, &producer.origins);
                }
            }
        }
        Ok(None)
    })
}

fn does_nothing(new: &Rewriter, node: &Node, ty: &TensorType) -> Option<Outcome> {
    let x = *node.inputs.first().filter(|&&x| new.graph.ty(x) == ty)?;
    let idle = match &node.op {
        Op::Reshape(_) | Op::Expand(_) | Op::Cast(_) => true,
        Op::Concat(_) => node.inputs.len() == 1,
        Op::Reduce(reduce) => reduce.axes.is_empty(),
        Op::Transpose(transpose) => transpose.perm.is_sorted(),
        Op::Slice(slice) => slice.axes.iter().all(|axis| axis.start == Dim::ZERO && axis.step == 1),
        Op::Pad(pad) => are_zero(&pad.pads),
        Op::Pool(pool) => pool.kernel.iter().all(|&size| size == 1) && pool.window == Window::dense(pool.kernel.len()),
        Op::Unary(UnaryOp::Relu | UnaryOp::Abs) => new.producer(x)?.op == node.op,
        _ => false,
    };
    idle.then_some(Outcome::Value(x))
}

/// `x * 1`, `x / 1`, `x ^ 1`, `x - 0` and `x + 0`, unless the constant widens the result.
fn neutral_operand(new: &Rewriter, node: &Node, ty: &TensorType) -> Option<Outcome> {
    let second = || Some((node.inputs[0], new.graph.constant(node.inputs[1])?));
    let (neutral, (x, constant)) = match node.op {
        Op::Binary(BinaryOp::Mul) => (1.0, new.split_constant(node)?),
        Op::Binary(BinaryOp::Div | BinaryOp::Pow) => (1.0, second()?),
        Op::Binary(BinaryOp::Sub) => (0.0, second()?),
        // Adding +0 would turn -0 into +0.
        Op::Binary(BinaryOp::Add) => (if ty.dtype.is_float() { -0.0 } else { 0.0 }, new.split_constant(node)?),
        _ => return None,
    };
    let is_neutral = |number: f64| number.to_bits() == f64::to_bits(neutral);
    (new.graph.ty(x) == ty && constants::all(constant, is_neutral)).then_some(Outcome::Value(x))
}

fn square(new: &Rewriter, node: &Node, ty: &TensorType) -> Option<Outcome> {
    let (Op::Binary(BinaryOp::Pow), &[x, exponent]) = (&node.op, &node.inputs[..]) else { return None };
    let squares = ty.dtype.is_float() && new.graph.ty(x) == ty && is_all(new.graph.constant(exponent)?, 2.0);
    squares.then(|| Outcome::Node(BinaryOp::Mul.into(), vec![x, x]))
}

fn reshape_of_reshape(new: &Rewriter, node: &Node, _: &TensorType) -> Option<Outcome> {
    let (Op::Reshape(_), Op::Reshape(_)) = (&node.op, operand_op(new, node, 0)?) else { return None };
    Some(Outcome::Absorb(0, node.op.clone()))
}

fn transpose_of_transpose(new: &Rewriter, node: &Node, _: &TensorType) -> Option<Outcome> {
    let (Op::Transpose(outer), Op::Transpose(inner)) = (&node.op, operand_op(new, node, 0)?) else { return None };
    Some(Outcome::Absorb(0, Transpose { perm: outer.perm.iter().map(|&axis| inner.perm[axis]).collect() }.into()))
}

/// Moving axes of extent 1 moves no element.
fn transpose_of_unit_axes(_: &Rewriter, node: &Node, ty: &TensorType) -> Option<Outcome> {
    let Op::Transpose(Transpose { perm }) = &node.op else { return None };
    let moved = perm.iter().zip(&ty.shape).filter(|&(_, extent)| *extent != Dim::ONE).map(|(axis, _)| axis);
    moved.is_sorted().then(|| Outcome::Op(Reshape { shape: ty.shape.clone() }.into()))
}

fn cast_of_lossless_cast(new: &Rewriter, node: &Node, _: &TensorType) -> Option<Outcome> {
    let (Op::Cast(_), Op::Cast(inner)) = (&node.op, operand_op(new, node, 0)?) else { return None };
    let (from, via) = (new.graph.ty(new.producer(node.inputs[0])?.inputs[0]).dtype, inner.to);
    let is_signed = |dtype| matches!(dtype, DType::I8 | DType::I16 | DType::I32 | DType::I64);
    // Integers stay integers: on the way out of range they wrap, where floats saturate.
    let same_kind = (from.is_float() && via.is_float())
        || (from.is_integer() && via.is_integer() && (is_signed(via) || !is_signed(from)));
    (from == DType::Bool || (same_kind && via.size() > from.size())).then(|| Outcome::Absorb(0, node.op.clone()))
}

/// Only a Transpose that swaps the last two axes, and no others, is a flag.
fn matmul_of_transpose(new: &Rewriter, node: &Node, _: &TensorType) -> Option<Outcome> {
    let Op::MatMul(mut matmul) = node.op else { return None };
    let index = (0..2).find(|&index| {
        let Some(Op::Transpose(Transpose { perm })) = operand_op(new, node, index) else { return false };
        let rows = perm.len() - 2;
        perm.iter().copied().eq((0..rows).chain([rows + 1, rows]))
    })?;
    *[&mut matmul.transpose_a, &mut matmul.transpose_b][index] ^= true;
    Some(Outcome::Absorb(index, matmul.into()))
}

/// Only a convolution's own padding is zeros: a pooling's is ignored, or not counted.
fn conv_of_zero_pad(new: &Rewriter, node: &Node, _: &TensorType) -> Option<Outcome> {
    let (Op::Conv(conv), Op::Pad(pad)) = (&node.op, operand_op(new, node, 0)?) else { return None };
    let fill = new.graph.constant(new.producer(node.inputs[0])?.inputs[1])?;
    let (outer, spatial) = pad.pads.split_at(2);
    let zero = node.inputs.get(2).map_or(Some(0.0), |&zero_point| new.number(zero_point))?;
    let adds_zeros = pad.mode == PadMode::Constant && is_all(fill, zero);
    if !(adds_zeros && are_zero(outer) && spatial.iter().flatten().all(Dim::is_non_negative)) {
        return None;
    }
    let mut conv = conv.clone();
    conv.window.pads.iter_mut().flatten().zip(spatial.iter().flatten()).for_each(|(own, more)| *own = &*own + more);
    Some(Outcome::Absorb(0, conv.into()))
}

/// Integers are left to the folding of shape arithmetic.
fn gather_of_one_index(new: &Rewriter, node: &Node, ty: &TensorType) -> Option<Outcome> {
    let Op::Gather(gather) = node.op else { return None };
    let [index] = new.graph.constant(node.inputs[1]).filter(|indices| indices.len() == 1)?.to_indices()?[..] else {
        return None;
    };
    let mut axes = new.whole_axes(node.inputs[0]);
    let extent = axes[gather.axis].len.clone();
    // An index that may be out of range is the Gather's to report.
    let limit = extent.as_i64().unwrap_or(1);
    if !(ty.dtype.is_float() && (-limit..limit).contains(&index)) {
        return None;
    }
    axes[gather.axis] =
        SliceAxis { start: if index < 0 { extent + index } else { index.into() }, step: 1, len: Dim::ONE };
    Some(Outcome::ReshapedSlice(Slice { axes }))
}

fn concat_of_empty(new: &Rewriter, node: &Node, ty: &TensorType) -> Option<Outcome> {
    let Op::Concat(concat) = node.op else { return None };
    let parts: Vec<_> = node.inputs.iter().copied().filter(|&part| new.shape(part)[concat.axis] != Dim::ZERO).collect();
    let keeps_type =
        || node.op.infer(&parts.iter().map(|&part| new.graph.ty(part)).collect::<Vec<_>>()) == Ok(vec![ty.clone()]);
    (parts.len() < node.inputs.len() && keeps_type()).then(|| Outcome::Node(node.op.clone(), parts))
}

/// Two parts that a Split has only just taken apart are one part, which can then be written in place.
fn concat_of_neighbours(new: &Rewriter, node: &Node, _: &TensorType) -> Option<Outcome> {
    let Op::Concat(concat) = node.op else { return None };
    let slice_of = |value| match new.producer(value)? {
        Node { op: Op::Slice(slice), inputs, .. } if slice.axes[concat.axis].step == 1 => Some((slice, inputs[0])),
        _ => None,
    };
    node.inputs.windows(2).enumerate().find_map(|(at, pair)| {
        let ((first, x), (second, y)) = (slice_of(pair[0])?, slice_of(pair[1])?);
        let mut next = first.clone();
        let axis = &mut next.axes[concat.axis];
        (axis.start, axis.len) = (&axis.start + &axis.len, second.axes[concat.axis].len.clone());
        let mut both = first.clone();
        both.axes[concat.axis].len = &first.axes[concat.axis].len + &axis.len;
        (x == y && next == *second).then_some(Outcome::Slice(at..at + 2, both, x))
    })
}

/// A mask broadcasts by itself.
fn attention_of_expand(new: &Rewriter, node: &Node, _: &TensorType) -> Option<Outcome> {
    let (Op::Attention(_), Op::Expand(_)) = (&node.op, operand_op(new, node, 3)?) else { return None };
    Some(Outcome::Absorb(3, node.op.clone()))
}

fn operand_op<'a>(new: &'a Rewriter, node: &Node, index: usize) -> Option<&'a Op> {
    new.producer(*node.inputs.get(index)?).map(|producer| &producer.op)
}

fn are_zero(pads: &[[Dim; 2]]) -> bool {
    pads.iter().flatten().all(|pad| *pad == Dim::ZERO)
}
