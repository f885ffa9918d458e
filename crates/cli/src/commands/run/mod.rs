//! `rtvm run`.

mod classes;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use itertools::{Itertools, chain};
use rtvm_ir::Tensor;

use crate::inputs::Inputs;
use crate::loading::Loaded;
use crate::options::{CompileOptions, RecordOptions, parse_positive};
use crate::picture::Preparation;
use crate::profile::{self, Profile};
use crate::runners::{RunnerOption, Worker};
use crate::table::{Table, or_dash};
use crate::{WrongUsage, arrays, files, stores, terminal};

const EXAMPLES: &str = "\
Examples:
  rtvm run resnet18.rtvm --image cat.jpg
  rtvm run model.onnx --inputs in.npz --outputs out.npz
  rtvm run resnet18.onnx --target wgpu --image cat.jpg
  rtvm run resnet18.rtvm --profile trace.json
  rtvm run model.onnx --inputs in.npz --runner 'ssh board rtvm worker'";

/// Run a model once, on arrays or on a picture
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Run {
    /// An ONNX file or a compiled module
    model: PathBuf,
    /// Arrays named as the model's inputs, an .npy or .pb for its only one, or a folder of input_N.pb [default: seeded random values]
    #[arg(long, value_name = "IN.npz", conflicts_with = "image")]
    inputs: Option<PathBuf>,
    /// A JPEG or PNG for a classifier; its five likeliest classes are shown
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
    /// Write the outputs here, under their names
    #[arg(long, value_name = "OUT.npz")]
    outputs: Option<PathBuf>,
    /// Show the kernels by time, and write a trace for Perfetto if a file is named
    #[arg(long, value_name = "TRACE.json", help_heading = "Profiling")]
    profile: Option<Option<PathBuf>>,
    /// The runs that --profile times [default: about a second of them]
    #[arg(long, value_name = "N", requires = "profile", value_parser = parse_positive, help_heading = "Profiling")]
    runs: Option<usize>,
    /// Also show each kernel's schedule and all its nodes
    #[arg(long, requires = "profile", help_heading = "Profiling")]
    wide: bool,
    /// Print only the profile, as JSON
    #[arg(long, requires = "profile", conflicts_with = "wide", help_heading = "Profiling")]
    json: bool,
    #[command(flatten)]
    runner: RunnerOption,
    #[command(flatten)]
    records: RecordOptions,
    #[command(flatten)]
    options: CompileOptions,
}

impl Run {
    pub fn run(mut self) -> Result<()> {
        self.check_usage()?;
        let remote = self.runner.connect(&self.model, &mut self.options)?;
        let model = Loaded::from_file(&self.model, &self.options, self.records.store())?;
        let inputs = match &self.image {
            Some(file) => Preparation::of(&model).context("--image")?.apply(file)?,
            None => Inputs::read_or_seeded(&model, self.inputs.as_deref())?,
        };
        let mut worker = remote.map(|remote| Worker::load(remote, &model, inputs.tensors())).transpose()?;
        let outputs = match &mut worker {
            Some(worker) => std::mem::take(&mut worker.first_run.outputs),
            None => model.run(&inputs.named())?,
        };
        model.tell_notices();
        if let Some(store) = self.records.store() {
            match &worker {
                Some(worker) => stores::tell_if_unused(store, &worker.first_run.plan),
                None => stores::tell_if_unused(store, model.prepare_on(inputs.tensors())?.plan()),
            }
        }

        let named = model.graph().outputs.iter().map(|output| output.name.as_str()).zip(&outputs).collect_vec();
        if let Some(file) = &self.outputs {
            arrays::write(file, &named)?;
        }
        if !self.json {
            let classes = match (&self.image, outputs.first()) {
                (Some(_), Some(scores)) => classes::likeliest(&model, scores)?,
                _ => None,
            };
            terminal::result(classes.unwrap_or_else(|| summary(&named)))?;
        }
        if self.profile.is_some() {
            self.show_profile(&model, &inputs, worker.as_mut())?;
        }
        Ok(())
    }

    fn check_usage(&self) -> Result<()> {
        self.options.require_samples_for_max_error()?;
        if self.runner.runner.is_some() && self.trace().is_some() {
            bail!(WrongUsage("a trace is not written through --runner; give --profile no file, or --json".into()));
        }
        let sources = || chain!(&self.inputs, &self.image, &self.options.calibrate);
        self.outputs.iter().try_for_each(|file| files::check_output(file, files::Kind::Arrays, sources()))?;
        self.trace().map_or(Ok(()), |file| files::check_output(file, files::Kind::Text, sources()))
    }

    fn trace(&self) -> Option<&PathBuf> {
        self.profile.as_ref()?.as_ref()
    }

    fn show_profile(&self, model: &Loaded, inputs: &Inputs, worker: Option<&mut Worker>) -> Result<()> {
        let profile = match worker {
            Some(worker) => Profile::on_runner(model, worker, self.runs)?,
            None => Profile::measure(model, inputs, self.runs)?,
        };
        if let Some(file) = self.trace() {
            profile::write_trace(&model.0, inputs, self.runs, file)?;
        }
        if self.json { terminal::result(format!("{:#}", profile.json(model))) } else { profile.print(model, self.wide) }
    }
}

fn summary(outputs: &[(&str, &Tensor)]) -> Table {
    let mut table = Table::new(&["output", "type", ">min", ">mean", ">max"]);
    for (name, tensor) in outputs {
        let extreme = |pick: fn(f64, f64) -> f64| values(tensor).reduce(pick);
        let mean = extreme(|a, b| a + b).map(|sum| sum / tensor.len() as f64);
        let cells = [extreme(f64::min), mean, extreme(f64::max)].map(|value| or_dash(value, number));
        table.row([name.to_string(), tensor.ty().to_string()].into_iter().chain(cells));
    }
    table
}

/// Piece by piece, since a large output may not fit in memory a second time.
fn values(tensor: &Tensor) -> impl Iterator<Item = f64> {
    let dtype = tensor.dtype();
    let piece = move |bytes: &[u8]| Tensor::from_bytes(dtype, [bytes.len() / dtype.size()], bytes);
    tensor.bytes().chunks(1 << 16).flat_map(move |bytes| piece(bytes).expect("it holds whole elements").to_f64_vec())
}

fn number(value: f64) -> String {
    if value == 0.0 || (1e-2..1e6).contains(&value.abs()) { format!("{value:.4}") } else { format!("{value:.3e}") }
}
