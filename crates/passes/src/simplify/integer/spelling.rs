//! Spells quantising and dequantising as fp32 steps, as few as can be.
//!
//! Each reader of a dequantised value gets steps of its own, which fuse with it, so memory holds only the codes.

use std::collections::HashMap;

use rtvm_ir::{BinaryOp, Cast, DType, Graph, Node, Op, Result, Tensor, UnaryOp, ValueId};

use super::linear::Linear;
use super::{is_ordinary_scale, is_quantised};
use crate::constants::{evaluate, is_all};
use crate::rewrite::{Rewriter, inherit, rewrite};
use crate::simplify::dead_code;

/// With no more terms, each partial sum of products of nine-bit numbers is exact in fp32.
const MOST_EXACT_TERMS: usize = (1 << f32::MANTISSA_DIGITS) / (255 * 255);

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    if !is_quantised(graph) {
        return Ok(graph.clone());
    }
    let (mut recipes, mut narrowed) = (HashMap::<ValueId, Node>::new(), HashMap::new());
    let spelled = rewrite(graph, |new, node| {
        for at in 0..node.inputs.len() {
            if let Some(recipe) = recipes.get(&node.inputs[at]) {
                node.inputs[at] = dequantise(new, recipe)?;
            }
        }
        match node.op {
            Op::Quantize => quantise(new, node).map(Some),
            Op::Dequantize => {
                let real = dequantise(new, node)?;
                if new.graph.ty(node.inputs[0]).dtype.is_byte() {
                    recipes.insert(real, node.clone());
                }
                Ok(Some(real))
            }
            Op::Cast(Cast { to: DType::F32 }) => depthwise_sums(new, node.inputs[0]),
            _ if node.is_integer_contraction() => {
                node.inputs[1] = *narrowed.entry(node.inputs[1]).or_insert_with(|| narrow(new, node.inputs[1]));
                Ok(None)
            }
            _ => Ok(None),
        }
    })?;
    dead_code::run(&spelled)
}

/// Constant weights in one byte each, if they fit.
fn narrow(new: &mut Rewriter, weights: ValueId) -> ValueId {
    let wide = new.graph.constant(weights).filter(|data| data.dtype() == DType::I16);
    let narrow = wide.and_then(|wide| {
        let bytes: Option<Vec<i8>> = wide.as_slice::<i16>().iter().map(|&weight| weight.try_into().ok()).collect();
        Some(Tensor::from_vec(wide.shape(), bytes?))
    });
    narrow.map_or(weights, |narrow| new.graph.add_constant(new.graph.value(weights).name.clone(), narrow))
}

fn to_float(new: &mut Rewriter, node: &Node, x: ValueId) -> Result<ValueId> {
    new.compute(node, Cast { to: DType::F32 }, &[x])
}

/// `x op zero`, in floats.
fn shift(new: &mut Rewriter, node: &Node, op: BinaryOp, x: ValueId, zero: ValueId) -> Result<ValueId> {
    if new.graph.constant(zero).is_some_and(|zero| is_all(zero, 0.0)) {
        return Ok(x);
    }
    let zero = to_float(new, node, zero)?;
    new.add(node, op, &[x, zero])
}

fn dequantise(new: &mut Rewriter, node: &Node) -> Result<ValueId> {
    let codes = match depthwise_sums(new, node.inputs[0])? {
        Some(sums) => sums,
        None => new.add(node, Cast { to: DType::F32 }, &node.inputs[..1])?,
    };
    let steps = shift(new, node, BinaryOp::Sub, codes, node.inputs[2])?;
    new.add(node, BinaryOp::Mul, &[steps, node.inputs[1]])
}

/// The sums as floats, if they are a depthwise convolution's. That has no pairs of channels for an integer instruction
/// to add, and its fp32 sums of whole numbers are as exact.
fn depthwise_sums(new: &mut Rewriter, sums: ValueId) -> Result<Option<ValueId>> {
    let is_depthwise = |node: &&Node| {
        let has_few_taps = |w: &Tensor| w.shape()[1] == 1 && w.len() <= MOST_EXACT_TERMS * w.shape()[0];
        matches!(&node.op, Op::Conv(conv) if conv.groups > 1)
            && node.is_integer_contraction()
            && new.graph.constant(node.inputs[1]).is_some_and(has_few_taps)
    };
    let Some(conv) = new.producer(sums).filter(is_depthwise).cloned() else { return Ok(None) };
    let codes = new.add(&conv, Cast { to: DType::F32 }, &conv.inputs[..1])?;
    let inputs = vec![shift(new, &conv, BinaryOp::Sub, codes, conv.inputs[2])?, to_float(new, &conv, conv.inputs[1])?];
    Ok(Some(new.push(Node { inputs, ..conv })?[0]))
}

fn quantise(new: &mut Rewriter, node: &Node) -> Result<ValueId> {
    let [x, scale, zero] = node.inputs[..] else { unreachable!("a Quantize has three operands") };
    let (mut node, to) = (node.clone(), new.graph.ty(zero).dtype);
    let codes = match Requantisation::of(new, &node) {
        Some(Requantisation { form, holds_zero, bounds }) => {
            node.origins = form.origins.clone();
            let steps = form.emit(new, &node)?;
            let steps = new.add(&node, UnaryOp::Round, &[steps])?;
            let codes = if holds_zero { steps } else { shift(new, &node, BinaryOp::Add, steps, zero)? };
            bounds.into_iter().rev().try_fold(codes, |codes, (op, bound)| {
                let bound = new.graph.add_constant(&node.name, bound);
                new.add(&node, op, &[codes, bound])
            })?
        }
        None => {
            let steps = new.add(&node, BinaryOp::Div, &[x, scale])?;
            let steps = new.add(&node, UnaryOp::Round, &[steps])?;
            shift(new, &node, BinaryOp::Add, steps, zero)?
        }
    };
    Ok(new.push(Node { op: Cast { to }.into(), inputs: vec![codes], ..node })?[0])
}

/// A Quantize with constant parameters, together with the linear steps and the clamps before it.
struct Requantisation {
    form: Linear,
    /// Whether the zero point is part of the form's addend.
    holds_zero: bool,
    /// `Max` or `Min` with a code, the last first.
    bounds: Vec<(BinaryOp, Tensor)>,
}

impl Requantisation {
    fn of(new: &Rewriter, node: &Node) -> Option<Self> {
        let scale = new.graph.constant(node.inputs[1]).filter(|scale| is_ordinary_scale(scale))?;
        let zero = new.graph.constant(node.inputs[2])?;
        let [least, most] = zero.dtype().limits()?.map(f64::from);
        let (mut x, mut bounds, mut clamps) = (node.inputs[0], Vec::new(), Vec::new());
        while let Some(Clamp { node: clamp, op, operand, bound }) = clamp(new, x) {
            let code = evaluate(&Op::Quantize, &[&bound, scale, zero])?;
            // The cast saturates, so it does the work of a bound at the end of the type, and of no other.
            let end = if op == BinaryOp::Max { least } else { most };
            if !is_all(&code, end) {
                bounds.push((op, rtvm_ops::cast(&code, DType::F32)));
            }
            clamps.push(clamp);
            x = operand;
        }
        let in_steps = |form: Linear| form.apply(BinaryOp::Div, scale).filter(Linear::is_tame);
        let mut form = in_steps(Linear::behind(new, x)).or_else(|| in_steps(Linear::of(x)))?;
        // Added after rounding, an odd zero point leaves ties as ONNX has them. That is free only if nothing else is added.
        let holds_zero = form.has_addend();
        if holds_zero {
            form = form.apply(BinaryOp::Add, zero)?;
        }
        clamps.into_iter().rev().chain([node]).for_each(|step| inherit(&mut form.origins, &step.origins));
        Some(Self { form, holds_zero, bounds })
    }
}

/// A Relu, or a Max or a Min with a number.
struct Clamp<'a> {
    node: &'a Node,
    op: BinaryOp,
    operand: ValueId,
    bound: Tensor,
}

/// The clamp that gives `x`, if that has one reader.
fn clamp(new: &Rewriter, x: ValueId) -> Option<Clamp<'_>> {
    let node = new.producer(x).filter(|_| new.is_used_once(x))?;
    match node.op {
        Op::Unary(UnaryOp::Relu) => {
            Some(Clamp { node, op: BinaryOp::Max, operand: node.inputs[0], bound: Tensor::scalar(0f32) })
        }
        Op::Binary(op @ (BinaryOp::Max | BinaryOp::Min)) => {
            let (operand, bound) = new.split_constant(node)?;
            let is_number = matches!(bound.as_slice::<f32>(), [bound] if !bound.is_nan());
            let suits = is_number && new.shape(operand) == new.shape(x);
            suits.then(|| Clamp { node, op, operand, bound: bound.reshaped([]) })
        }
        _ => None,
    }
}
