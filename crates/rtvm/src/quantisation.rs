//! Quantising a float model to int8.

use crate::{Model, Result, Tensor};

/// How the range of each activation is chosen from what it holds on the samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Ranges {
    /// From the least value to the greatest.
    MinMax,
    /// Without the outermost 0.001% at each end.
    Percentile,
    /// The width at which rounding and saturation together have the least squared error.
    LeastError,
}

/// Choices for [`Model::quantise`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct QuantiseOptions(rtvm_passes::QuantiseOptions);

impl QuantiseOptions {
    /// Options that quantise every layer.
    pub fn new() -> Self {
        Self::default()
    }

    /// By default [`Ranges::Percentile`].
    pub fn ranges(mut self, ranges: Ranges) -> Self {
        self.0.ranges = match ranges {
            Ranges::MinMax => rtvm_passes::Ranges::MinMax,
            Ranges::Percentile => rtvm_passes::Ranges::Percentile,
            Ranges::LeastError => rtvm_passes::Ranges::LeastError,
        };
        self
    }

    /// Leaves sensitive layers in fp32, until the outputs differ by no more than this share of their largest value.
    pub fn max_error(mut self, error: f64) -> Self {
        self.0.max_error = Some(error);
        self
    }
}

/// What [`Model::quantise`] gives.
#[derive(Debug)]
#[non_exhaustive]
pub struct Quantised {
    /// The model in int8. [`Model::save`] keeps it so.
    pub model: Model,
    /// The largest difference from the float model on the samples that were held out, as a share of the largest value.
    pub error: f64,
    /// The ONNX nodes of the layers that stayed in fp32.
    pub kept_in_fp32: Vec<String>,
}

impl Model {
    /// Quantises a float model. Each sample holds typical inputs, as [`Model::run`] takes them. One in five is held out
    /// to measure the error, so there must be two or more.
    pub fn quantise<'a>(
        &self,
        samples: &[impl AsRef<[(&'a str, &'a Tensor)]>],
        options: &QuantiseOptions,
    ) -> Result<Quantised> {
        let samples = samples.iter().map(|sample| self.in_order(sample.as_ref())).collect::<Result<Vec<_>>>()?;
        let (model, report) = crate::internal::quantise(self, &samples, options.0)?;
        let kept_in_fp32 = report.keep_fp32.into_iter().map(|layer| layer.node).collect();
        Ok(Quantised { model, error: report.held_out_error, kept_in_fp32 })
    }
}
