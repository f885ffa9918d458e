//! `rtvm inspect`.

mod drawing;
mod summary;

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::builder::PossibleValuesParser;
use itertools::chain;
use rtvm::internal::Source;
use rtvm_runtime::{Device, Model};

use crate::loading::{self, Loaded};
use crate::options::{CompileOptions, RecordOptions, SampleOptions};
use crate::{WrongUsage, files, terminal};

const EXAMPLES: &str = "\
Examples:
  rtvm inspect resnet18.rtvm
  rtvm inspect resnet18.onnx --ir fusion
  rtvm inspect resnet18.onnx --svg graph.svg
  rtvm inspect resnet18.onnx --target aarch64 --emit asm
  rtvm inspect resnet18.onnx --target cuda:sm_90 --precision fp16 --emit ptx > resnet18.ptx";

/// Besides the passes, `--ir` knows the graph before them, the program after them, and all of these together.
const INPUT: &str = "input";
const PROGRAM: &str = "program";
const ALL: &str = "all";

/// Show what a model compiles to
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Inspect {
    /// An ONNX file or a compiled module
    model: PathBuf,
    /// Print the IR after a pass [default: the final program]
    #[arg(long, group = "form", value_name = "PASS", num_args = 0..=1, default_missing_value = PROGRAM, value_parser = stages())]
    ir: Option<String>,
    /// Print the kernels
    #[arg(long, group = "form", value_name = "FORM")]
    emit: Option<Emit>,
    /// Print the summary as JSON
    #[arg(long, group = "form")]
    json: bool,
    /// Also draw the graph before and after fusion, with partitions, layouts and precisions
    #[arg(long, value_name = "GRAPH.svg", conflicts_with = "ir")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    samples: SampleOptions,
    #[command(flatten)]
    records: RecordOptions,
    #[command(flatten)]
    options: CompileOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Emit {
    /// The kernel IR
    Kir,
    /// A CPU's assembly code
    Asm,
    /// One PTX module, which ptxas takes whole
    Ptx,
    /// One WGSL module, with an entry point for each kernel
    Wgsl,
}

fn stages() -> PossibleValuesParser {
    PossibleValuesParser::new([&[INPUT], rtvm_passes::pass_names(), &[PROGRAM, ALL]].concat())
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        self.options.require_samples_for_max_error()?;
        if let Some(stage) = &self.ir {
            return self.print_ir(stage);
        }
        if let Some(file) = &self.svg {
            files::check_output(file, files::Kind::Text, chain!(&self.samples.inputs, &self.options.calibrate))?;
        }
        let source = loading::read_as_compiled(&self.model, &self.options)?;
        let model = Loaded::from_source(source, &self.options, self.records.store())?.sampled(&self.samples)?;
        if let Some(file) = &self.svg {
            let name = self.model.file_name().unwrap_or_default().to_string_lossy();
            files::write_text(file, &drawing::draw(&name, &model, &*model.plan()?))?;
        }
        if let Some(form) = self.emit {
            return terminal::result(emit(&model, form)?);
        }
        let plan = match model.plan() {
            Err(open) if open.awaits_inputs() => {
                terminal::notice(format!("{open} to see the kernels"));
                None
            }
            plan => Some(plan?),
        };
        model.tell_notices();
        if self.json {
            return terminal::result(format!("{:#}", summary::as_json(&model, plan.as_deref())));
        }
        summary::print(&model, plan.as_deref())
    }

    fn print_ir(&self, wanted: &str) -> Result<()> {
        let keep = |texts: &mut Vec<String>, stage: &str, ir: &dyn Display| {
            if wanted == stage || wanted == ALL {
                texts.push(format!("// {stage}\n{ir}"));
            }
        };
        // The whole graph is simplified, and then each segment is lowered.
        let (mut simplified, mut lowered) = (Vec::new(), Vec::new());
        let source = loading::read_as_compiled(&self.model, &self.options)?;
        match &source {
            Source::Onnx { graph, .. } => keep(&mut simplified, INPUT, graph),
            Source::Module(module) => keep(&mut simplified, INPUT, &module.graph),
        }
        let options = self.options.for_library(self.records.store());
        let model = source.compile(&options, None, &mut |stage, ir| keep(&mut simplified, stage, ir))?;
        let model = Loaded::calibrated(model, &self.options)?.sampled(&self.samples)?;
        let planned = model.trace_lowering(&mut |stage, ir| keep(&mut lowered, stage, ir)).and_then(|()| model.plan());
        let planned = planned.map(|plan| keep(&mut lowered, PROGRAM, &plan));

        if wanted == ALL {
            terminal::result([simplified, lowered].concat().join("\n"))?;
            return Ok(planned?);
        }
        if !lowered.is_empty() {
            return terminal::result(lowered.join("\n"));
        }
        // The symbolic graph can be shown even if it cannot be lowered.
        if let Some(last) = simplified.last() {
            return terminal::result(last);
        }
        planned?;
        bail!("the pass '{wanted}' did not run: these options leave it out, or it ran when the module was compiled")
    }
}

fn emit(model: &Model, form: Emit) -> Result<String> {
    let (plan, hardware) = (model.plan()?, model.hardware());
    match (form, hardware.device()) {
        (Emit::Kir, _) => Ok(plan.kir()),
        (Emit::Ptx, Device::Cpu | Device::Wgpu) => {
            bail!(WrongUsage("--emit ptx needs a GPU target, such as --target cuda:sm_90".into()))
        }
        (Emit::Wgsl, Device::Cpu | Device::Cuda) => bail!(WrongUsage("--emit wgsl needs --target wgpu".into())),
        (Emit::Asm, Device::Cuda | Device::Wgpu) => {
            bail!(WrongUsage("--emit asm needs a CPU target; a GPU's code is --emit ptx or --emit wgsl".into()))
        }
        (_, device) if plan.kernels.iter().any(|kernel| kernel.device == device) => Ok(plan.assembly()?),
        _ => bail!("no node of the model runs as a kernel on {}; `rtvm inspect` says why", hardware.name),
    }
}
