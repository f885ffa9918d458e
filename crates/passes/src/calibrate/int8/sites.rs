//! Which layers of a float graph become integer ones, and which values become codes.

use std::collections::{BTreeMap, BTreeSet};

use rtvm_ir::{DType, Graph, Node, Op, Tensor, ValueId};

use crate::channel_axes::ChannelAxes;
use crate::classes::Classes;
use crate::simplify::integer::regions::moved_operands;

/// The greatest magnitude of a weight's code. It is the same on both sides, so that zero is code 0.
const WEIGHT_REACH: f32 = 127.0;

/// A convolution or a matrix product by constant weights.
pub(super) struct Layer<'a> {
    pub node: &'a Node,
    pub name: &'a str,
    /// Of the result.
    pub channel_axis: usize,
    pub codes: Tensor,
    /// One for each output channel, shaped to broadcast over the codes.
    pub scales: Tensor,
}

impl<'a> Layer<'a> {
    pub fn of(graph: &Graph, node: &'a Node) -> Option<Self> {
        let weights = graph.constant(*node.inputs.get(1)?).filter(|w| w.dtype() == DType::F32 && !w.is_empty())?;
        let suits = |_: &ChannelAxes| matches!(node.op, Op::Conv(_)) || weights.rank() == 2;
        let ChannelAxes { weights: axis, result: channel_axis } = ChannelAxes::of(graph, node).filter(suits)?;
        let (values, channels) = (weights.as_slice::<f32>(), weights.shape()[axis]);
        if graph.constant(node.inputs[0]).is_some() || values.iter().any(|weight| !weight.is_finite()) {
            return None;
        }
        let runs = || values.chunks(weights.shape()[axis + 1..].iter().product()).zip((0..channels).cycle());
        let mut scales = vec![0f32; channels];
        for (run, channel) in runs() {
            scales[channel] = run.iter().fold(scales[channel], |scale, weight| scale.max(weight.abs() / WEIGHT_REACH));
        }
        scales.iter_mut().for_each(|scale| *scale = scale.max(f32::MIN_POSITIVE));
        let mut codes = Vec::with_capacity(values.len());
        for (run, channel) in runs() {
            codes.extend(run.iter().map(|weight| (weight / scales[channel]).round() as i8));
        }
        let mut shape = vec![1; weights.rank() - axis];
        shape[0] = channels;
        let (codes, scales) = (Tensor::from_vec(weights.shape(), codes), Tensor::from_vec(shape, scales));
        Some(Self { node, name: node.origins.first().unwrap_or(&node.name), channel_axis, codes, scales })
    }
}

/// The values that are quantised, for a choice of layers.
pub(super) struct Sites {
    /// Each with the number of its class. Values that only move into each other share a class, and so their codes.
    pub classes: BTreeMap<ValueId, usize>,
    /// Those that all their readers take as codes, so that memory holds nothing else. The others are the inputs of
    /// matrix products: a transformer's residual stream has outliers, and must not pass through eight bits.
    pub stored: BTreeSet<ValueId>,
}

impl Sites {
    pub fn of(graph: &Graph, layers: &[&Layer]) -> Self {
        let convolutions = || layers.iter().map(|layer| layer.node).filter(|node| matches!(node.op, Op::Conv(_)));
        let mut stored: BTreeSet<_> = convolutions().map(|node| node.inputs[0]).collect();
        stored.extend(waiting(graph, &convolutions().map(Node::output).collect()));
        let mut joined = Classes::new(graph.values.len());
        for node in graph.nodes.iter().rev() {
            let Some(&result) = node.outputs.first().filter(|result| stored.contains(result)) else { continue };
            if let Op::Pool(_) = node.op {
                stored.insert(node.inputs[0]);
            }
            for &operand in moved_operands(node).iter().filter(|&&operand| graph.constant(operand).is_none()) {
                stored.insert(operand);
                joined.join(operand.0, result.0);
            }
        }
        let all = layers.iter().map(|layer| layer.node.inputs[0]).chain(stored.iter().copied());
        Self { classes: all.map(|value| (value, joined.find(value.0))).collect(), stored }
    }
}

/// The values that come from one of the `results` by elementwise steps, and wait in memory for a later kernel's epilogue.
fn waiting(graph: &Graph, results: &BTreeSet<ValueId>) -> Vec<ValueId> {
    // For each value, the last result of an anchor that it follows from.
    let mut anchors: Vec<ValueId> = (0..graph.values.len()).map(ValueId).collect();
    let mut waiting = Vec::new();
    for node in graph.nodes.iter().filter(|node| node.op.is_elementwise()) {
        let is_full = |&x: &ValueId| graph.constant(x).is_none() && graph.ty(x) == graph.ty(node.output());
        let operands = node.inputs.iter().copied().filter(is_full);
        let Some(last) = operands.clone().map(|x| anchors[x.0]).max() else { continue };
        waiting.extend(operands.filter(|x| anchors[x.0] != last && results.contains(&anchors[x.0])));
        anchors[node.output().0] = last;
    }
    waiting.retain(|&value| graph.ty(value).dtype == DType::F32);
    waiting
}
