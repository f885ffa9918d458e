//! From a file and the command line's options to a model.

use std::ops::Deref;
use std::path::Path;

use anyhow::{Context, Result, bail};
use rtvm::internal::{self, Source};
use rtvm_ir::Precision;
use rtvm_runtime::{Device, Hardware};

use crate::inputs::Inputs;
use crate::options::{CompileOptions, SampleOptions};
use crate::{WrongUsage, calibration, terminal};

/// A model whose notices reach the user, at the latest when it is dropped.
pub struct Loaded(pub rtvm::Model);

impl Loaded {
    pub fn from_file(path: &Path, options: &CompileOptions, store: Option<&Path>) -> Result<Self> {
        Self::from_source(Source::read(path)?, options, store)
    }

    pub fn from_source(source: Source, options: &CompileOptions, store: Option<&Path>) -> Result<Self> {
        Self::calibrated(source.compile(&options.for_library(store), None, &mut |_, _| {})?, options)
    }

    /// Calibrates the model, if the options ask for that.
    pub fn calibrated(model: rtvm::Model, options: &CompileOptions) -> Result<Self> {
        let mut model = Self(model);
        if model.options().passes.precision == Precision::Int8 {
            if let Some(request) = calibration::Int8Request::of(options)? {
                model.0 = request.quantise(&model.0)?;
            } else if model.awaits_calibration() {
                bail!(WrongUsage(calibration::NO_SAMPLES.into()));
            }
        } else if options.ranges.is_some() {
            bail!(WrongUsage("--ranges is for --precision int8".into()));
        } else if let Some(samples) = &options.calibrate {
            let tolerance = options.tolerance(model.options().passes.precision);
            model.0 = internal::recompile(&model.0, calibration::calibrate(&model, samples, tolerance)?)?;
        }
        model.tell_notices();
        Ok(model)
    }

    /// The model, planned for the sample inputs if there are any.
    pub fn sampled(self, samples: &SampleOptions) -> Result<Self> {
        let Some(file) = &samples.inputs else { return Ok(self) };
        let sampled = self.with_samples(Inputs::read(&self, file)?.tensors().to_vec());
        Ok(self.beside(sampled.with_context(|| file.display().to_string())?))
    }

    /// A variant of this model.
    pub fn beside(&self, variant: rtvm_runtime::Model) -> Self {
        Self(internal::with_runtime(&self.0, variant))
    }

    pub fn tell_notices(&self) {
        self.0.notices().into_iter().for_each(terminal::notice);
    }
}

/// For the commands that run nothing. A module for another kind of CPU stays so, and is not replanned for this one.
pub fn read_as_compiled(path: &Path, options: &CompileOptions) -> Result<Source> {
    let mut source = Source::read(path)?;
    if let Source::Module(module) = &mut source {
        let target = options.target.as_ref().unwrap_or(&module.options.target);
        let hardware = Hardware::resolve(target, options.threads.or(module.options.threads)).ok();
        module.options.elsewhere = hardware.filter(|hardware| hardware.device() == Device::Cpu && !hardware.present);
    }
    Ok(source)
}

impl Deref for Loaded {
    type Target = rtvm_runtime::Model;

    fn deref(&self) -> &Self::Target {
        internal::runtime(&self.0)
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        self.tell_notices();
    }
}
