//! Finds few layers that, kept in fp32, bring a model's error within a bound.

use itertools::Itertools;
use rtvm_ir::Precision;

use crate::{Error, KeptLayer, Result};

/// The search stops after this many runs over the samples, and keeps the layers that it has not cleared.
const MOST_TRIALS: usize = 96;

#[derive(Clone, Debug, PartialEq)]
pub struct LayerMeasure {
    /// The name of its main ONNX node.
    pub node: String,
    /// The largest magnitude that it reads or writes, weights aside.
    pub largest: f64,
    /// The error of its result when it alone rounds.
    pub error: f64,
}

/// A layer that stays in fp32.
pub(super) struct Needed<'a> {
    pub layer: &'a LayerMeasure,
    /// The model's error without it, if the search came that far.
    error_without: Option<f64>,
}

pub(super) fn check_max_error(max_error: f64) -> Result<()> {
    if !(0.0..f64::INFINITY).contains(&max_error) {
        return Err(Error::Calibration(format!("the error allowed must be a number from 0 up, found {max_error}")));
    }
    Ok(())
}

/// Starts from all layers in fp32 and lets go of them by halves, the most harmless first. Also gives the last error.
pub(super) fn search<'a>(
    layers: &'a [LayerMeasure],
    max_error: f64,
    mut error_keeping: impl FnMut(&[&LayerMeasure]) -> Result<f64>,
) -> Result<(Vec<Needed<'a>>, f64)> {
    let mut error = error_keeping(&layers.iter().collect_vec())?;
    if error > max_error {
        return Err(Error::Calibration(format!("the error is {error:.1e} even with every named layer in fp32")));
    }
    let ranked = layers.iter().sorted_by(|a, b| b.error.total_cmp(&a.error)).collect_vec();
    let mut needed: Vec<Needed> = Vec::new();
    // The end of the stack holds the layers with the least error.
    let mut undecided = vec![&ranked[..]];
    for _ in 0..MOST_TRIALS {
        let Some(tried) = undecided.pop() else { break };
        let rest = needed.iter().map(|needed| needed.layer).chain(undecided.concat()).collect_vec();
        match (error_keeping(&rest)?, tried) {
            (without, _) if without <= max_error => error = without,
            (without, &[layer]) => needed.push(Needed { layer, error_without: Some(without) }),
            _ => undecided.extend(tried.chunks(tried.len().div_ceil(2))),
        }
    }
    needed.extend(undecided.concat().into_iter().map(|layer| Needed { layer, error_without: None }));
    needed.sort_by_key(|needed| layers.iter().position(|layer| std::ptr::eq(layer, needed.layer)));
    Ok((needed, error))
}

impl Needed<'_> {
    pub fn explain(&self, precision: Precision) -> KeptLayer {
        let LayerMeasure { node, largest, error } = self.layer;
        let reason = match self.error_without {
            _ if precision == Precision::Fp16 && error.is_infinite() && *largest > rtvm_ir::f16::MAX.to_f64() => {
                format!("its values reach {largest:.1e}, beyond the range of fp16")
            }
            Some(without) => {
                format!("in {precision} its own error is {error:.1e}, and the model's becomes {without:.1e}")
            }
            None => format!("in {precision} its own error is {error:.1e}, among the largest"),
        };
        KeptLayer { node: node.clone(), reason }
    }
}
