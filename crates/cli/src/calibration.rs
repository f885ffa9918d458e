//! `--calibrate`: quantises to int8, and finds the layers that a low precision must leave in fp32.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rtvm_ir::{Precision, Tensor, Value};
use rtvm_passes::QuantiseOptions;
use rtvm_runtime::{Model, Options};
use serde::{Deserialize, Serialize};

use crate::inputs::Inputs;
use crate::options::CompileOptions;
use crate::picture::Preparation;
use crate::{WrongUsage, plan_report, terminal};

pub const NO_SAMPLES: &str = "--precision int8 needs sample inputs for a float model; give --calibrate an .npz with \
    some 50 typical values of each input along its first axis, or a folder of JPEG or PNG images";

/// All that decides how a float model is quantised.
#[derive(Serialize, Deserialize)]
pub struct Int8Request {
    samples: PathBuf,
    settings: QuantiseOptions,
}

impl Int8Request {
    pub fn of(options: &CompileOptions) -> Result<Option<Self>> {
        let Some(samples) = &options.calibrate else { return Ok(None) };
        let settings = QuantiseOptions { ranges: options.ranges.unwrap_or_default(), max_error: options.max_error };
        Ok(Some(Self { samples: std::path::absolute(samples)?, settings }))
    }

    /// Stands for the options that are not given.
    pub fn complete(self, options: &mut CompileOptions) {
        options.calibrate.get_or_insert(self.samples);
        options.ranges.get_or_insert(self.settings.ranges);
        options.max_error = options.max_error.or(self.settings.max_error);
    }

    pub fn quantise(&self, model: &rtvm::Model) -> Result<rtvm::Model> {
        let samples = read_samples(rtvm::internal::runtime(model), &self.samples)?;
        let (quantised, report) = rtvm::internal::quantise(model, &samples, self.settings)
            .with_context(|| format!("--calibrate {}", self.samples.display()))?;
        terminal::progress(format!(
            "Quantised {} of {} with {} ranges from {}: the error is {:.1e} on those, and {:.1e} on {} held out",
            report.layers - report.keep_fp32.len(),
            terminal::count(report.layers, "layer"),
            self.settings.ranges,
            terminal::count(report.calibration_samples, "sample"),
            report.calibration_error,
            report.held_out_error,
            report.held_out_samples,
        ));
        if !report.keep_fp32.is_empty() {
            let kept: Vec<_> = report.keep_fp32.iter().map(|layer| layer.node.clone()).collect();
            terminal::progress(format!("Kept in fp32: {}", plan_report::names(&kept)));
        }
        if let Some(allowed) = self.settings.max_error.filter(|&allowed| report.held_out_error > allowed) {
            terminal::notice(format!(
                "the held-out error is above the {allowed:.1e} allowed; give more samples, or a lower --max-error"
            ));
        }
        Ok(quantised)
    }
}

/// The model's options, with the layers that must stay in fp32 to keep within `max_error` on the samples in `file`.
pub fn calibrate(model: &Model, file: &Path, max_error: f64) -> Result<Options> {
    let mut options = model.options().clone();
    let precision = options.passes.precision;
    if precision == Precision::Fp32 {
        bail!(WrongUsage("--calibrate needs a lower precision, such as --precision fp16".into()));
    }
    let samples = read_samples(model, file)?;
    let calibration = model.calibrate(&samples, max_error)?;
    terminal::progress(format!(
        "Calibrated {precision} on {}: the error was {:.1e} and is {:.1e}, of {max_error:.1e} allowed; {} of {} kept in fp32",
        terminal::count(samples.len(), "sample"),
        calibration.error_before,
        calibration.error_after,
        calibration.keep_fp32.len(),
        terminal::count(calibration.layers.len(), "layer"),
    ));
    options.passes.keep_fp32 = calibration.keep_fp32;
    Ok(options)
}

fn read_samples(model: &Model, path: &Path) -> Result<Vec<Vec<Tensor>>> {
    if !path.is_dir() {
        return samples(model, Inputs::read_any_shapes(model, path)?).with_context(|| path.display().to_string());
    }
    let listed = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = listed.with_context(|| format!("{}: cannot read it", path.display()))?;
    let is_picture = |kind: &std::ffi::OsStr| ["jpg", "jpeg", "png"].iter().any(|own| kind.eq_ignore_ascii_case(own));
    // Beside each picture that macOS has copied lies a hidden file with the same extension.
    let is_hidden = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b".");
    files.retain(|file| file.extension().is_some_and(is_picture) && !file.file_name().is_some_and(is_hidden));
    ensure!(!files.is_empty(), "{}: it holds no JPEG or PNG files; supply typical images, or an .npz", path.display());
    files.sort();
    let preparation = Preparation::of(model).context("--calibrate")?;
    files.iter().map(|file| Ok(preparation.apply(file)?.tensors().to_vec())).collect()
}

/// The inputs of each run. An input with a single sample is the same in all of them.
fn samples(model: &Model, arrays: Inputs) -> Result<Vec<Vec<Tensor>>> {
    let graph = model.graph();
    let inputs = graph.inputs.iter().map(|&input| graph.value(input));
    let by_input = inputs.clone().zip(arrays.tensors()).map(|(input, array)| split(input, array));
    let by_input: Vec<Vec<Tensor>> = by_input.collect::<Result<_>>()?;
    let count = by_input.iter().map(Vec::len).max().unwrap_or(1);
    for (input, samples) in inputs.zip(&by_input) {
        let found = samples.len();
        ensure!(found == count || found == 1, "input '{}' has {found} samples, and another has {count}", input.name);
    }
    Ok((0..count).map(|run| by_input.iter().map(|samples| samples[run % samples.len()].clone()).collect()).collect())
}

/// Samples lie along the input's own first axis, or along one more in front of it.
fn split(input: &Value, array: &Tensor) -> Result<Vec<Tensor>> {
    let Value { name, ty, .. } = input;
    let shape = match array.shape() {
        [_, sample @ ..] if sample.len() == ty.rank() => sample.to_vec(),
        [_, rest @ ..] if rest.len() + 1 == ty.rank() => [&[ty.shape[0].as_usize().unwrap_or(1)], rest].concat(),
        shape => shape.to_vec(),
    };
    let bytes = shape.iter().fold(array.dtype().size(), |bytes, &extent| bytes.saturating_mul(extent));
    ensure!(
        !array.is_empty() && array.bytes().len().is_multiple_of(bytes),
        "input '{name}': expected samples of {ty}, but got {}",
        array.ty()
    );
    array.bytes().chunks(bytes).map(|bytes| Ok(Tensor::from_bytes(array.dtype(), shape.clone(), bytes)?)).collect()
}
