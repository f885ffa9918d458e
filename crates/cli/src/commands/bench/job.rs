//! One model at one set of inputs, as files in a temporary folder, and the processes that work from it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use rtvm_ir::{Precision, Tensor};
use rtvm_runtime::{Device, Model};
use serde_json::json;

use super::drivers;
use super::peer::{ColdStart, Greeting, Missing, Process};
use super::twin::{self, Recipe};
use crate::arrays;
use crate::inputs::Inputs;
use crate::options::parse_time;

pub const INPUTS: &str = "inputs.npz";

#[derive(clap::Args)]
#[command(next_help_heading = "Other engines")]
pub struct PeerOptions {
    /// The engines to compare with; rtvm is rtvm itself in another process, as a check on the method
    #[arg(long, value_name = "ENGINE", value_delimiter = ',', value_parser = names())]
    against: Vec<String>,
    /// The interpreter that runs them
    #[arg(long, value_name = "PROGRAM", default_value = "python3")]
    python: PathBuf,
    /// How long one may take to load the model, or for a turn
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = parse_time)]
    peer_timeout: Duration,
}

fn names() -> clap::builder::PossibleValuesParser {
    clap::builder::PossibleValuesParser::new(drivers::names().into_iter().chain(["rtvm"]))
}

impl PeerOptions {
    /// For a command that names its peer itself, and waits for it.
    pub fn under(python: &Path) -> Self {
        Self { against: Vec::new(), python: python.to_owned(), peer_timeout: Duration::MAX }
    }

    pub fn entrants(&self) -> impl Iterator<Item = Entrant<'_>> {
        self.against.iter().unique().map(|name| if name == "rtvm" { Entrant::Twin } else { Entrant::Peer(name) })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Entrant<'a> {
    Rtvm,
    Untuned,
    /// rtvm in another process.
    Twin,
    Peer(&'a str),
}

impl<'a> Entrant<'a> {
    pub fn name(self) -> &'a str {
        match self {
            Self::Rtvm => "rtvm",
            Self::Untuned => "rtvm-untuned",
            Self::Twin => "rtvm-again",
            Self::Peer(name) => name,
        }
    }

    pub fn title(self) -> &'a str {
        match self {
            Self::Rtvm => "rtvm",
            Self::Untuned => "rtvm untuned",
            Self::Twin => "rtvm again",
            Self::Peer(name) => drivers::title(name),
        }
    }

    pub fn is_peer(self) -> bool {
        matches!(self, Self::Peer(_))
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Mode {
    Serve,
    FirstRun,
}

/// What every engine is asked to compute.
pub struct Work<'a> {
    pub onnx: &'a Path,
    /// rtvm's model of that file.
    pub model: &'a Model,
    pub device: Device,
    pub precision: Precision,
    pub inputs: &'a Inputs,
    /// rtvm's, which tell the peers the types and shapes to expect.
    pub outputs: &'a [Tensor],
    pub streams: usize,
}

pub struct Job<'a> {
    options: &'a PeerOptions,
    folder: tempfile::TempDir,
    streams: usize,
    outputs: usize,
}

impl<'a> Job<'a> {
    pub fn new(options: &'a PeerOptions, work: &Work) -> Result<Self> {
        let &Work { onnx, model, device, precision, inputs, outputs, streams } = work;
        let described = model.graph().outputs.iter().zip(outputs).map(|(output, tensor)| {
            json!({"name": output.name, "dtype": arrays::type_name(tensor.dtype()), "shape": tensor.shape()})
        });
        let description = json!({
            "model": onnx.to_string_lossy(),
            "device": device,
            "threads": model.hardware().threads,
            "streams": streams,
            "precision": precision,
            "dimensions": rtvm_runtime::bind(model.graph(), &inputs.shapes())?,
            "outputs": described.collect_vec(),
        });
        let write = || -> Result<_> {
            let folder = tempfile::Builder::new().prefix("rtvm-bench-").tempdir()?;
            drivers::unpack(folder.path())?;
            fs::write(folder.path().join("job.json"), description.to_string())?;
            arrays::write(&folder.path().join(INPUTS), &inputs.named())?;
            Ok(folder)
        };
        let folder = write().context("cannot write the benchmark's temporary files")?;
        Ok(Self { options, folder, streams, outputs: outputs.len() })
    }

    /// Tells rtvm's own processes how to load the model.
    pub fn with_recipe(self, recipe: &Recipe) -> Result<Self> {
        let path = self.folder.path().join(twin::RECIPE);
        let text = serde_json::to_vec(recipe).with_context(|| format!("cannot time {}", recipe.model.display()))?;
        fs::write(&path, text).with_context(|| format!("{}: cannot write it", path.display()))?;
        Ok(self)
    }

    /// A process that is ready for turns, and the outputs of its first run in the model's order.
    pub fn serve(&self, entrant: Entrant) -> Result<(Process, Greeting, Vec<Tensor>)> {
        let mut process = self.start(entrant, Mode::Serve)?;
        let greeting = process.answer()?;
        Ok((process, greeting, self.take_outputs(entrant).context("its outputs cannot be read")?))
    }

    pub fn cold_start(&self, entrant: Entrant) -> Result<ColdStart> {
        self.start(entrant, Mode::FirstRun)?.answer()
    }

    /// The files are removed, so that no engine is credited with another's outputs.
    fn take_outputs(&self, entrant: Entrant) -> Result<Vec<Tensor>> {
        let take = |name: &str| {
            let path = self.folder.path().join(name);
            let read = arrays::read(&path);
            fs::remove_file(path).ok();
            read
        };
        let outputs: Vec<Tensor> = if entrant.is_peer() {
            let files = (0..self.outputs).map(|index| take(&format!("output{index}.npy"))).collect_vec();
            let lone = |file| match file? {
                arrays::File::Lone(array) => Ok(array),
                _ => bail!("expected an .npy file"),
            };
            files.into_iter().map(lone).try_collect()?
        } else {
            let arrays::File::Named(arrays) = take(twin::OUTPUTS)? else { bail!("expected an .npz file") };
            let arrays = arrays.into_iter().sorted_by_key(|(index, _)| index.parse::<usize>().ok());
            arrays.map(|(_, array)| array).collect()
        };
        ensure!(outputs.len() == self.outputs, "expected {} of them, but got {}", self.outputs, outputs.len());
        Ok(outputs)
    }

    fn start(&self, entrant: Entrant, mode: Mode) -> Result<Process> {
        let (folder, PeerOptions { python, peer_timeout, .. }) = (self.folder.path(), self.options);
        let log = folder.join(format!("{}.log", entrant.name()));
        let mode = match mode {
            Mode::Serve => "serve",
            Mode::FirstRun => "first-run",
        };
        let Entrant::Peer(name) = entrant else {
            let line = crate::command_line("bench-twin")?;
            let mut command = Command::new(&line[0]);
            command.args(&line[1..]).arg(folder).args([mode, &self.streams.to_string()]);
            command.args((entrant == Entrant::Untuned).then_some("--untuned"));
            return Process::start(command, &log, *peer_timeout).context("cannot start rtvm again");
        };
        let mut command = Command::new(python);
        command.arg(folder.join("driver.py")).args([name, mode]);
        // numpy's BLAS is not used here, and its threads would spin and take memory.
        command.env("OPENBLAS_NUM_THREADS", "1");
        Process::start(command, &log, *peer_timeout).map_err(|error| {
            let missing =
                format!("cannot start {} ({error}); install Python 3, or name it with --python", python.display());
            Missing { missing, install: None }.into()
        })
    }
}
