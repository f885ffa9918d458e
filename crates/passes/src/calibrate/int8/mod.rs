//! Quantises a float graph to eight bits, on sample inputs.
//!
//! It writes the Quantize and Dequantize nodes that a quantised model would have, and [`simplify`](crate::simplify()) does the rest.

mod quantiser;
mod ranges;
mod sites;

use itertools::Itertools;
use rtvm_ir::{Graph, Precision};
use serde::{Deserialize, Serialize};

use self::quantiser::Quantiser;
pub use self::ranges::Ranges;
use self::sites::Layer;
use super::search::{LayerMeasure, check_max_error, search};
use super::{Runner, Sample, Trials};
use crate::{Error, KeptLayer, Options, Result};

/// One sample in this many is held out.
const HELD_OUT: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QuantiseOptions {
    pub ranges: Ranges,
    /// With none, every layer is quantised.
    pub max_error: Option<f64>,
}

/// Errors are the largest difference from the float model, relative to the largest value of its output.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantisation {
    /// Those that could be quantised, the kept ones too.
    pub layers: usize,
    pub keep_fp32: Vec<KeptLayer>,
    pub calibration_samples: usize,
    pub calibration_error: f64,
    /// Nothing was chosen by these.
    pub held_out_samples: usize,
    pub held_out_error: f64,
}

/// The simplified `graph` in integers, simplified again.
pub fn quantise(
    graph: &Graph,
    options: &Options,
    samples: &[Sample],
    settings: QuantiseOptions,
    runner: &mut Runner,
) -> Result<(Graph, Quantisation)> {
    settings.max_error.into_iter().try_for_each(check_max_error)?;
    if samples.len() < 2 {
        let found = samples.len();
        return Err(Error::Calibration(format!(
            "int8 needs 2 samples or more, since some are held out to measure its error, and got {found}; 50 typical \
             inputs are a good start"
        )));
    }
    let layers = graph.nodes.iter().filter_map(|node| Layer::of(graph, node)).collect_vec();
    if layers.is_empty() {
        return Err(Error::Calibration(
            "no convolution or matrix product has constant fp32 weights to quantise".into(),
        ));
    }
    let is_held_out = |index: usize| (samples.len() - 1 - index).is_multiple_of(HELD_OUT);
    let [fitted, held_out] = [false, true].map(|side| {
        (0..samples.len()).filter(|&index| is_held_out(index) == side).map(|index| samples[index].clone()).collect_vec()
    });

    let mut trials = Trials { runner, samples: &fitted };
    let mut quantiser = Quantiser::new(graph, options, layers);
    let expected = quantiser.observe(settings.ranges, &mut trials)?;
    let measures = quantiser.correct_biases(&mut trials)?;
    let mut error_keeping = |kept: &[&LayerMeasure]| trials.error(quantiser.build(kept)?, &expected);
    let (needed, calibration_error) = match (error_keeping(&[])?, settings.max_error) {
        (error, Some(allowed)) if error > allowed => search(&measures, allowed, error_keeping)?,
        (error, _) => (Vec::new(), error),
    };

    let quantised = quantiser.build(&needed.iter().map(|needed| needed.layer).collect_vec())?;
    trials.samples = &held_out;
    let expected = trials.outputs(graph.clone())?;
    let report = Quantisation {
        layers: measures.len(),
        keep_fp32: needed.iter().map(|needed| needed.explain(Precision::Int8)).collect(),
        calibration_samples: fitted.len(),
        calibration_error,
        held_out_samples: held_out.len(),
        held_out_error: trials.error(quantised.clone(), &expected)?,
    };
    Ok((quantised, report))
}
