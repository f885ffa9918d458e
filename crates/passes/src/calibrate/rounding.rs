//! Finds the layers that must stay in fp32 for tf32, fp16 or bf16 to keep within an error.

use rtvm_ir::{Graph, Precision};

use super::search::{LayerMeasure, check_max_error, search};
use super::{Runner, Sample, Trials, simulation};
use crate::lower::plan::{Group, Plan};
use crate::lower::with_plan;
use crate::{Backend, Error, KeptLayer, Options, Result};

/// Errors are the largest difference from fp32, relative to the largest fp32 value, over all outputs and samples.
#[derive(Clone, Debug, PartialEq)]
pub struct Calibration {
    /// The layers that round anything, in the order in which they run.
    pub layers: Vec<LayerMeasure>,
    /// The decision, for [`Options::keep_fp32`]. It includes the layers that the options already kept.
    pub keep_fp32: Vec<KeptLayer>,
    /// The error with the options as they were given.
    pub error_before: f64,
    /// The error with the decision, at most the error allowed.
    pub error_after: f64,
}

/// Calibrates `options.precision` for a specialised graph.
pub fn calibrate(
    graph: &Graph,
    backend: &dyn Backend,
    options: &Options,
    samples: &[Sample],
    max_error: f64,
    runner: &mut Runner,
) -> Result<Calibration> {
    if samples.is_empty() {
        return Err(Error::Calibration("there are no sample inputs".into()));
    }
    check_max_error(max_error)?;
    let mut trials = Trials { runner, samples };
    let simulate = |options: &Options| with_plan(graph.clone(), backend, options, &mut |_, _| {}, simulation::whole);
    let expected = trials.outputs(simulate(&Options { precision: Precision::Fp32, ..options.clone() })?)?;
    let layers = measure_layers(graph, backend, options, &mut trials)?;

    let mut error_keeping = |kept: &[&LayerMeasure]| {
        let mut options = options.clone();
        options
            .keep_fp32
            .extend(kept.iter().map(|layer| KeptLayer { node: layer.node.clone(), reason: String::new() }));
        trials.error(simulate(&options)?, &expected)
    };
    let error_before = error_keeping(&[])?;
    let (needed, error_after) =
        if error_before <= max_error { (Vec::new(), error_before) } else { search(&layers, max_error, error_keeping)? };
    let explained = needed.iter().map(|needed| needed.explain(options.precision));
    let keep_fp32 = options.keep_fp32.iter().cloned().chain(explained).collect();
    Ok(Calibration { layers, keep_fp32, error_before, error_after })
}

fn measure_layers(
    graph: &Graph,
    backend: &dyn Backend,
    options: &Options,
    trials: &mut Trials,
) -> Result<Vec<LayerMeasure>> {
    let (names, probe) = with_plan(graph.clone(), backend, options, &mut |_, _| {}, |plan| {
        let named = plan.groups.iter().filter_map(|group| Some((layer_name(plan, group)?, group)));
        let (names, groups): (Vec<_>, Vec<_>) = named.filter(|(_, group)| rounds(plan, group)).unzip();
        Ok((names, simulation::layer_by_layer(plan, &groups)?))
    })?;
    let measures = trials.outputs(probe)?;
    let largest = |output: usize| {
        let values = measures.iter().map(|sample| sample[output].to_f64_vec()[0]);
        values.map(|value| if value.is_nan() { f64::INFINITY } else { value }).fold(0.0, f64::max)
    };
    let mut layers: Vec<LayerMeasure> = Vec::new();
    for (index, node) in names.into_iter().enumerate() {
        let [largest, scale, change] = [0, 1, 2].map(|measure| largest(3 * index + measure));
        let error = if change == 0.0 || change.is_infinite() { change } else { change / scale };
        // One ONNX node can become several steps in a row.
        match layers.last_mut().filter(|last| last.node == node) {
            Some(last) => (last.largest, last.error) = (last.largest.max(largest), last.error.max(error)),
            None => layers.push(LayerMeasure { node, largest, error }),
        }
    }
    Ok(layers)
}

fn layer_name(plan: &Plan, group: &Group) -> Option<String> {
    plan.anchor(group).into_iter().chain(plan.nodes(group)).flat_map(|node| &node.origins).next().cloned()
}

fn rounds(plan: &Plan, group: &Group) -> bool {
    let result = plan.last(group).output();
    group.precision != Precision::Fp32 || plan.storage[result.0] != plan.graph.ty(result).dtype
}
