//! The options of a tuning, which `tune` leaves in its store for `compile --apply-best`. This is a stored format.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rtvm_ir::Precision;
use rtvm_runtime::{Hardware, Model};
use rtvm_tune::LastTuning;
use serde::{Deserialize, Serialize};

use crate::calibration::Int8Request;
use crate::options::{CompileOptions, SampleOptions};
use crate::stores;

const VERSION: u64 = 1;

/// What [`LastTuning::options`] holds.
#[derive(Serialize, Deserialize)]
pub struct Remembered {
    version: u64,
    pub options: rtvm_runtime::Options,
    pub no_records: bool,
    /// The file of `--inputs`.
    pub samples: Option<PathBuf>,
    /// The same request gives the same graph again.
    pub int8: Option<Int8Request>,
    /// What its runners had. `None` if it ran on this machine.
    pub elsewhere: Option<Hardware>,
}

impl Remembered {
    pub fn parse(stored: serde_json::Value) -> Result<Self> {
        let version = stored["version"].as_u64().unwrap_or_default();
        ensure!(version <= VERSION, "they have format version {version}, and this rtvm reads up to {VERSION}");
        Ok(serde_json::from_value(stored)?)
    }
}

/// Of a tuning of `model`, which was loaded from `path` under these options.
///
/// It fails if the model is in no file, or a file cannot be named in JSON.
pub fn describe(path: &Path, model: &Model, given: &CompileOptions, samples: &SampleOptions) -> Result<LastTuning> {
    // A module for another chip is tuned for this one.
    let options = rtvm_runtime::Options { target: model.hardware().name.clone(), ..model.options().clone() };
    let remembered = Remembered {
        version: VERSION,
        options: options.clone(),
        no_records: given.no_records,
        samples: samples.inputs.as_ref().map(std::path::absolute).transpose()?,
        int8: Int8Request::of(given)?.filter(|_| options.passes.precision == Precision::Int8),
        elsewhere: given.elsewhere.clone(),
    };
    let model = std::path::absolute(path)?;
    ensure!(model.is_file(), "{} is a pipe, which cannot be read again", model.display());
    ensure!(model.to_str().is_some(), "the path {} is not UTF-8", model.display());
    Ok(LastTuning { model, target: options.target.clone(), options: serde_json::to_value(remembered)? })
}

pub fn read(store: &Path) -> Result<Option<LastTuning>> {
    stores::using(stores::open_existing(store)?, |store| Ok(store.last_tuning()?))
}
