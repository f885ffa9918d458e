//! Measures a float graph's ranges and errors, and writes it with Quantize and Dequantize nodes.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use rtvm_ir::{BinaryOp, Graph, Node, Op, Reduce, ReduceOp, Tensor, ValueId};

use super::ranges::{Histogram, Ranges, parameters};
use super::sites::{Layer, Sites};
use crate::calibrate::Trials;
use crate::rewrite::{Rewriter, rewrite};
use crate::{Error, LayerMeasure, Options, Result, simplify};

pub(super) struct Quantiser<'a> {
    graph: &'a Graph,
    options: &'a Options,
    layers: Vec<Layer<'a>>,
    ranges: BTreeMap<ValueId, [f64; 2]>,
    /// By a layer's result, what cancels the mean of its error in each channel.
    corrections: HashMap<ValueId, Tensor>,
}

impl<'a> Quantiser<'a> {
    pub fn new(graph: &'a Graph, options: &'a Options, layers: Vec<Layer<'a>>) -> Self {
        Self { graph, options, layers, ranges: BTreeMap::new(), corrections: HashMap::new() }
    }

    /// Finds the ranges, and gives the float model's outputs.
    pub fn observe(&mut self, method: Ranges, trials: &mut Trials) -> Result<Vec<Vec<Tensor>>> {
        let values = Sites::of(self.graph, &self.layers.iter().collect_vec()).classes.into_keys().collect_vec();
        let mut probe = self.graph.clone();
        values.iter().for_each(|&value| probe.add_output(format!("rtvm.range.{}", value.0), value));
        let (mut histograms, mut expected) = (values.iter().map(|_| Histogram::new()).collect_vec(), Vec::new());
        trials.visit(probe, |mut outputs| {
            let observed = outputs.split_off(self.graph.outputs.len());
            histograms.iter_mut().zip(observed).for_each(|(histogram, tensor)| histogram.add(tensor.as_slice()));
            expected.push(outputs);
        })?;
        for (value, histogram) in values.into_iter().zip(histograms) {
            let name = &self.graph.value(value).name;
            let refusal =
                || format!("'{name}' is NaN or infinite on a sample; supply inputs that the model is meant for");
            self.ranges.insert(value, histogram.range(method).ok_or_else(|| Error::Calibration(refusal()))?);
        }
        Ok(expected)
    }

    /// Runs each layer in integers beside itself, on the float model's data. Gives each one's own error.
    pub fn correct_biases(&mut self, trials: &mut Trials) -> Result<Vec<LayerMeasure>> {
        let mut means = self.layers.iter().flat_map(|layer| vec![vec![0f64; layer.scales.len()]; 3]).collect_vec();
        let samples = trials.samples.len() as f64;
        trials.visit(self.error_probe()?, |outputs| {
            for (means, output) in means.iter_mut().zip(outputs) {
                // A sample with no rows has no mean.
                let known = means.iter_mut().zip(output.to_f64_vec()).filter(|(_, own)| own.is_finite());
                known.for_each(|(mean, own)| *mean += own / samples);
            }
        })?;

        let mut measures = Vec::new();
        for (layer, [bias, noise, signal]) in self.layers.iter().zip(means.as_chunks::<3>().0) {
            let mut shape = vec![1; self.graph.ty(layer.node.output()).rank() - layer.channel_axis];
            shape[0] = bias.len();
            let correction = Tensor::from_vec(shape, bias.iter().map(|&bias| bias as f32).collect());
            self.corrections.insert(layer.node.output(), correction);
            let [noise, signal] = [noise, signal].map(|squares| squares.iter().sum::<f64>());
            let [low, high] = self.ranges[&layer.node.inputs[0]];
            let error = (noise / signal.max(f64::MIN_POSITIVE)).sqrt();
            measures.push(LayerMeasure { node: layer.name.to_owned(), largest: high.max(-low), error });
        }
        // One ONNX node can be several layers, which are kept together.
        Ok(measures.into_iter().unique_by(|measure| measure.node.clone()).collect())
    }

    /// A graph with three outputs for each layer: by channel, the means of its error in integers, of that error's
    /// square, and of its exact result's square.
    fn error_probe(&self) -> Result<Graph> {
        let (layers, mut measured) = (self.layers.iter().collect_vec(), Vec::new());
        let sites = Sites::of(self.graph, &layers);
        let mut probe = rewrite(self.graph, |new, node| {
            let Some(layer) = layers.iter().find(|layer| layer.node.outputs == node.outputs) else { return Ok(None) };
            let exact = new.push(node.clone())?[0];
            let data = self.through_codes(new, node, node.inputs[0], layer.node.inputs[0], &sites)?;
            let rounded = with_coded_weights(new, node, layer, data)?;
            let difference = new.add(node, BinaryOp::Sub, &[exact, rounded])?;
            let axes = (0..new.shape(exact).len()).filter(|&axis| axis != layer.channel_axis).collect_vec();
            let mean = Reduce { op: ReduceOp::Mean, axes, keep_dims: false };
            measured.push(new.add(node, mean.clone(), &[difference])?);
            for x in [difference, exact] {
                let squares = new.add(node, BinaryOp::Mul, &[x, x])?;
                measured.push(new.add(node, mean.clone(), &[squares])?);
            }
            Ok(Some(exact))
        })?;
        probe.outputs.clear();
        measured.iter().for_each(|&value| probe.add_output(value.0.to_string(), value));
        simplify(probe, self.options)
    }

    /// The graph with all layers but the kept ones in integers.
    pub fn build(&self, kept: &[&LayerMeasure]) -> Result<Graph> {
        let (float, layers): (Vec<_>, Vec<_>) =
            self.layers.iter().partition(|layer| kept.iter().any(|kept| kept.node == layer.name));
        let (sites, mut coded) = (Sites::of(self.graph, &layers), HashMap::new());
        let quantised = rewrite(self.graph, |new, node| {
            let is_this = |layer: &&&Layer| layer.node.outputs == node.outputs;
            if float.iter().any(|layer| is_this(&layer)) {
                return Ok(None);
            }
            let (layer, old) =
                (layers.iter().find(is_this), self.graph.producer(node.output()).expect("it is a result"));
            for (at, &value) in old.inputs.iter().enumerate() {
                if sites.stored.contains(&value) || (at == 0 && layer.is_some()) {
                    node.inputs[at] = match coded.get(&value) {
                        Some(&known) => known,
                        None => self.through_codes(new, node, node.inputs[at], value, &sites)?,
                    };
                    coded.insert(value, node.inputs[at]);
                }
            }
            let Some(layer) = layer else { return Ok(None) };
            let result = with_coded_weights(new, node, layer, node.inputs[0])?;
            let correction = new.graph.add_constant(&node.name, self.corrections[&node.output()].clone());
            new.add(node, BinaryOp::Add, &[result, correction]).map(Some)
        })?;
        simplify(quantised, self.options)
    }

    /// `x`, which is the float graph's `value`, quantised and dequantised again.
    fn through_codes(
        &self,
        new: &mut Rewriter,
        reader: &Node,
        x: ValueId,
        value: ValueId,
        sites: &Sites,
    ) -> rtvm_ir::Result<ValueId> {
        let class = sites.classes.iter().filter(|(_, class)| **class == sites.classes[&value]);
        let widest = |[low, high]: [f64; 2], [least, most]: [f64; 2]| [low.min(least), high.max(most)];
        let (scale, zero) = parameters(class.map(|(member, _)| self.ranges[member]).fold([0.0; 2], widest));
        let [scale, zero] =
            [Tensor::scalar(scale), Tensor::scalar(zero)].map(|x| new.graph.add_constant(&reader.name, x));
        // Quantising is the end of the work of the value's producer.
        let producer = self.graph.producer(value).unwrap_or(reader);
        let codes = new.add(producer, Op::Quantize, &[x, scale, zero])?;
        new.add(reader, Op::Dequantize, &[codes, scale, zero])
    }
}

fn with_coded_weights(new: &mut Rewriter, node: &Node, layer: &Layer, data: ValueId) -> rtvm_ir::Result<ValueId> {
    let name = new.graph.value(node.inputs[1]).name.clone();
    let operands = [layer.codes.clone(), layer.scales.clone(), Tensor::scalar(0i8)];
    let operands = operands.map(|operand| new.graph.add_constant(&name, operand));
    let weights = new.add(node, Op::Dequantize, &operands)?;
    Ok(new.push(Node { inputs: vec![data, weights], ..node.clone() })?[0])
}
