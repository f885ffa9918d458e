//! Mixed precision: which contractions round their operands, and which values are stored in 16 bits.
//!
//! No node changes. Kernels convert as they load and store, so all that is fused stays in fp32.

use std::collections::HashSet;

use rtvm_ir::{BinaryOp, DType, Graph, Node, Op, OpClass, Precision, ReduceOp, Tensor, UnaryOp, ValueId};

use super::plan::{Group, Place, Plan};
use crate::{Device, Options};

/// Why a value must not be rounded, from no reason to the most lasting one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Risk {
    None,
    /// A statistic of a norm, data centred by one, or a constant so small that it would vanish. What is computed from it is safe again.
    Delicate,
    /// A power or a long sum, and all that follows until something normalises it.
    Grown,
    /// A constant outside the low type's range, such as a mask, and all that follows until something bounds it.
    Huge,
}

pub(super) fn run(plan: &mut Plan, options: &Options) {
    let (graph, precision) = (plan.graph, options.precision);
    if matches!(precision, Precision::Fp32 | Precision::Int8) {
        return;
    }
    let range = Range::of(precision);
    let risks = risks(graph, range);
    let kept: HashSet<&str> = options.keep_fp32.iter().map(|layer| layer.node.as_str()).collect();
    let mut stays_wide: Vec<bool> = plan.read_on_cpu().iter().map(|views| !views.is_empty()).collect();

    for index in 0..plan.groups.len() {
        let group = &plan.groups[index];
        if plan.nodes(group).flat_map(|node| &node.origins).any(|origin| kept.contains(origin.as_str())) {
            for value in plan.operands(group).chain([plan.last(group).output()]) {
                stays_wide[plan.sources[value.0].0] = true;
            }
        } else if may_round(plan, group, precision, &risks) {
            plan.groups[index].precision = precision;
        }
    }

    // All that is written into one tensor has one type.
    let owners = plan.owners();
    let on_gpu = plan.groups.iter().filter(|group| group.place == Place::Kernel(Device::Gpu));
    let results: Vec<usize> = on_gpu.map(|group| plan.last(group).output().0).collect();
    for &result in &results {
        stays_wide[owners[result].0] |= stays_wide[result] || risks[result] != Risk::None;
    }
    for result in results.into_iter().filter(|&result| !stays_wide[owners[result].0]) {
        if plan.storage[result] == DType::F32 {
            plan.storage[result] = precision.storage();
        }
    }
}

/// Whether the group has a contraction that may work in `precision`.
fn may_round(plan: &Plan, group: &Group, precision: Precision, risks: &[Risk]) -> bool {
    let Some(anchor) = plan.anchor(group).filter(|anchor| anchor.op.class() == OpClass::Contraction) else {
        return false;
    };
    let weights = anchor.inputs[1];
    let is_safe = |operand: ValueId| match precision {
        // It has the range of fp32.
        Precision::Tf32 => true,
        _ if plan.is_constant(operand) => risks[operand.0] == Risk::None,
        _ => risks[operand.0] < Risk::Grown,
    };
    plan.graph.ty(weights).dtype == DType::F32
        && match group.place {
            Place::Kernel(Device::Gpu) => factors(anchor).iter().copied().all(is_safe),
            // A CPU gains only from weights in half the bytes.
            Place::Kernel(Device::Cpu) => {
                let is_packed = plan.constant(weights).is_some() && !matches!(anchor.op, Op::Attention(_));
                precision != Precision::Tf32 && is_packed && is_safe(weights)
            }
            Place::Host => false,
        }
}

/// The operands of a contraction that are multiplied. An attention's mask is only added, and keeps its digits.
pub(crate) fn factors(contraction: &Node) -> &[ValueId] {
    &contraction.inputs[..contraction.inputs.len().min(3)]
}

/// The magnitudes that a low type holds with all its digits, less a margin at the top.
#[derive(Clone, Copy)]
struct Range {
    least: f32,
    most: f32,
}

impl Range {
    fn of(precision: Precision) -> Option<Self> {
        match precision {
            Precision::Fp16 => Some(Self { least: rtvm_ir::f16::MIN_POSITIVE.to_f32(), most: 32768.0 }),
            Precision::Bf16 => Some(Self { least: f32::MIN_POSITIVE, most: f32::MAX / 4.0 }),
            Precision::Fp32 | Precision::Tf32 | Precision::Int8 => None,
        }
    }
}

fn risks(graph: &Graph, range: Option<Range>) -> Vec<Risk> {
    let mut risks = vec![Risk::None; graph.values.len()];
    let Some(range) = range else { return risks };
    for (risk, value) in risks.iter_mut().zip(&graph.values) {
        // Infinities and NaNs keep their meaning in any floating-point type, so they do not count.
        match value.constant.as_ref().map(Tensor::largest_finite) {
            Some(magnitude) if magnitude > range.most => *risk = Risk::Huge,
            Some(magnitude) if magnitude > 0.0 && magnitude < range.least => *risk = Risk::Delicate,
            _ => {}
        }
    }
    for node in &graph.nodes {
        let risk = result_risk(graph, node, &risks);
        node.outputs.iter().for_each(|output| risks[output.0] = risk);
    }
    risks
}

fn result_risk(graph: &Graph, node: &Node, risks: &[Risk]) -> Risk {
    let operand = |index: usize| risks[node.inputs[index].0];
    let is_tiny = |index: usize| operand(index) == Risk::Delicate && graph.constant(node.inputs[index]).is_some();
    // The far bound of a Clip never reaches the result.
    let is_idle_bound = |input: ValueId| {
        let bound = graph.constant(input).filter(|bound| bound.len() == 1).map(|bound| bound.to_f64_vec()[0]);
        match node.op {
            Op::Binary(BinaryOp::Min) => bound.is_some_and(|bound| bound > 0.0),
            Op::Binary(BinaryOp::Max) => bound.is_some_and(|bound| bound < 0.0),
            _ => false,
        }
    };
    let lasting = node.inputs.iter().filter(|&&input| risks[input.0] >= Risk::Grown && !is_idle_bound(input));
    let inherited = lasting.map(|input| risks[input.0]).max().unwrap_or(Risk::None);
    match &node.op {
        Op::Softmax(_) | Op::Norm(_) | Op::Compare(_) | Op::Shape => Risk::None,
        // An average of the values.
        Op::Attention(_) => operand(2),
        Op::Unary(UnaryOp::Sigmoid | UnaryOp::Tanh | UnaryOp::Erf | UnaryOp::Sign | UnaryOp::Log) => Risk::None,
        Op::Unary(UnaryOp::Exp) => Risk::Grown,
        Op::Binary(BinaryOp::Div) if is_tiny(1) => Risk::Huge,
        Op::Conv(_) | Op::MatMul(_) | Op::Binary(BinaryOp::Mul) if is_tiny(0) || is_tiny(1) => {
            inherited.max(Risk::Delicate)
        }
        // The last step of a norm or a softmax.
        Op::Unary(UnaryOp::Reciprocal) if operand(0) == Risk::Grown => Risk::Delicate,
        Op::Binary(BinaryOp::Div) if operand(1) == Risk::Grown && operand(0) != Risk::Huge => Risk::None,
        Op::Binary(BinaryOp::Sub) if operand(1) == Risk::Delicate => inherited.max(Risk::Delicate),
        Op::Binary(BinaryOp::Mul) if node.inputs[0] == node.inputs[1] => inherited.max(Risk::Grown),
        Op::Binary(BinaryOp::Pow) | Op::Unary(UnaryOp::Reciprocal) => inherited.max(Risk::Grown),
        Op::Reduce(reduce) if matches!(reduce.op, ReduceOp::Sum | ReduceOp::Prod) => inherited.max(Risk::Grown),
        Op::Reduce(_) => inherited.max(Risk::Delicate),
        Op::Concat(_) => (0..node.inputs.len()).map(operand).max().unwrap_or(Risk::None),
        Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Expand(_) | Op::Gather(_) => operand(0),
        // Wide integers, such as positions, need more digits than 16 bits have.
        Op::Cast(_) if graph.ty(node.inputs[0]).dtype.is_integer() && graph.ty(node.inputs[0]).dtype.size() > 1 => {
            inherited.max(Risk::Delicate)
        }
        _ => inherited,
    }
}
