//! `rtvm check`.

mod diagnosis;
mod layers;
mod opinions;
#[cfg(test)]
mod tests;
mod verdict;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use rtvm::internal::Source;
use rtvm_ir::{Graph, Tensor};
use rtvm_runtime::{Bench, Hardware, SuiteReport};

use self::diagnosis::{Case, Rtvm};
use self::opinions::{Engine, Question};
use crate::comparison::Difference;
use crate::inputs::Inputs;
use crate::loading::Loaded;
use crate::options::{CompileOptions, RecordOptions, parse_positive};
use crate::table::Table;
use crate::terminal::{self, count};
use crate::{comparison, origin, stores};

const EXAMPLES: &str = "\
Examples:
  rtvm check resnet18.rtvm --inputs in.npz
  rtvm check resnet18.onnx --target cuda --precision fp16 --trials 8
  rtvm check model.onnx --against tract,ort
  rtvm check --kernels --target cuda

If an output departs, the first layer that does so is named, and the pass, kernel or precision that causes it.";

const REFERENCE: &str = "the reference";
const SUITE_TASKS: usize = 90;
const SUITE_TRIALS: usize = 3;

/// Compare a compiled model, or every kernel template, with the unoptimised fp32 reference
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Check {
    /// An ONNX file or a compiled module
    #[arg(required_unless_present = "kernels")]
    model: Option<PathBuf>,
    /// Arrays named as the model's inputs, or any other form that `run` takes [default: seeded random values]
    #[arg(long, value_name = "IN.npz")]
    inputs: Option<PathBuf>,
    /// The ONNX file that a module was compiled from [default: where it was, or beside the module]
    #[arg(long, value_name = "FILE")]
    onnx: Option<PathBuf>,
    /// Also compare with these engines, which read the ONNX file themselves
    #[arg(long, value_name = "ENGINE", value_delimiter = ',', conflicts_with = "kernels")]
    against: Vec<Engine>,
    /// The interpreter that runs ONNX Runtime
    #[arg(long, value_name = "PROGRAM", default_value = "python3")]
    python: PathBuf,
    /// Check no model, but small seeded tasks for each of the target's templates
    #[arg(long, conflicts_with_all = ["model", "inputs", "onnx", "precision", "calibrate", "max_error", "shapes", "min_shapes", "max_shapes", "apply_best"])]
    kernels: bool,
    /// How many tasks --kernels draws
    #[arg(long, value_name = "N", conflicts_with = "model", default_value_t = SUITE_TASKS, value_parser = parse_positive)]
    tasks: usize,
    /// Also check each task under this many random schedules [default: none for a model, 3 with --kernels]
    #[arg(long, value_name = "N")]
    trials: Option<usize>,
    /// The seed of the random tasks and schedules
    #[arg(long, value_name = "N", default_value_t)]
    seed: u64,
    #[command(flatten)]
    records: RecordOptions,
    #[command(flatten)]
    options: CompileOptions,
}

impl Check {
    pub fn run(self) -> Result<()> {
        match &self.model {
            Some(path) => self.model(path),
            None => self.templates(),
        }
    }

    fn model(&self, path: &Path) -> Result<()> {
        let source = Source::read(path)?;
        let (reference, onnx) = self.reference(path, &source)?;
        let model = Loaded::from_source(source, &self.options, self.records.store())?;
        let inputs = Inputs::read_or_seeded(&model, self.inputs.as_deref())?;
        let actual = model.run(&inputs.named())?;
        model.tell_notices();
        if let Some(store) = self.records.store() {
            stores::tell_if_unused(store, model.prepare_on(inputs.tensors())?.plan());
        }
        let expected = rtvm_ops::run_graph(&reference, inputs.tensors()).context("the reference failed")?;

        let tolerance = self.options.tolerance(model.options().passes.precision);
        let question =
            Question { onnx: &onnx, python: &self.python, model: &model, inputs: &inputs, expected: &expected };
        let mut judged = vec![(REFERENCE, comparison::differences(&model, &actual, &expected))];
        let mut silent = Vec::new();
        for engine in self.against.iter().unique() {
            match engine.answer(&question) {
                Ok(outputs) => judged.push((engine.title(), comparison::differences(&model, &actual, &outputs))),
                Err(reason) => silent.push(format!("{} gave no opinion: {reason:#}", engine.title())),
            }
        }
        terminal::result(errors(&judged, &actual, tolerance))?;
        silent.iter().try_for_each(|line| terminal::result(terminal::one_line(line)))?;

        if let Err(departure) = comparison::require_within(&judged[0].1, tolerance, REFERENCE) {
            let (compiler, inputs, expected) = (&Rtvm, &inputs, &expected);
            explain(&Case { compiler, model: &model, reference: &reference, inputs, expected, tolerance })?;
            return Err(departure);
        }
        for (title, differences) in &judged[1..] {
            comparison::require_within(differences, tolerance, title).map_err(|departure| {
                anyhow!("{departure}. It agrees with the reference, so the importer, a reference operator or {title} is wrong")
            })?;
        }
        self.trials.map_or(Ok(()), |trials| self.tasks_of(&model, &inputs, trials))
    }

    /// Checks each under `trials` random schedules.
    fn tasks_of(&self, model: &Loaded, inputs: &Inputs, trials: usize) -> Result<()> {
        let (executable, hardware) = (model.prepare_on(inputs.tensors())?, model.hardware());
        let kernels = executable.plan().kernels.iter().filter(|kernel| kernel.device == hardware.device());
        judge(Bench::new(hardware, 0)?.check_tasks(kernels.map(|kernel| kernel.task.clone()), trials, self.seed)?)
    }

    /// The graph as it was imported, before any pass, and its file.
    fn reference(&self, path: &Path, source: &Source) -> Result<(Graph, PathBuf)> {
        let module = match source {
            Source::Onnx { graph, .. } => return Ok((graph.clone(), path.to_owned())),
            Source::Module(module) => module,
        };
        match origin::find(path, &module.metadata, self.onnx.as_deref()) {
            Ok(onnx) => match Source::read(&onnx)? {
                Source::Onnx { graph, .. } => Ok((graph, onnx)),
                Source::Module(_) => bail!("{} is a module, not an ONNX file", onnx.display()),
            },
            Err(missing) if self.onnx.is_none() && self.against.is_empty() => {
                terminal::notice(format!("the reference is the module's own, already simplified graph: {missing}"));
                Ok((module.graph.clone(), path.to_owned()))
            }
            Err(error) => Err(error),
        }
    }

    fn templates(&self) -> Result<()> {
        let hardware = Hardware::resolve(self.options.target.as_deref().unwrap_or("cpu"), self.options.threads)?;
        let bench = Bench::new(&hardware, 0)?;
        terminal::progress(format!("Checking {} on {}", count(self.tasks, "task"), hardware.description));
        judge(bench.check_templates(self.tasks, self.trials.unwrap_or(SUITE_TRIALS), self.seed)?)
    }
}

fn errors(judged: &[(&str, Vec<Difference>)], outputs: &[Tensor], tolerance: f64) -> Table {
    let mut table = Table::new(&["output", "type", "against", ">largest error", ">allowed", ""]);
    for (title, differences) in judged {
        for (Difference { output, error }, tensor) in differences.iter().zip(outputs) {
            let verdict = if *error <= tolerance { "ok" } else { "FAILED" };
            let (error, allowed) = (format!("{error:.1e}"), format!("{tolerance:.1e}"));
            table.row([output.clone(), tensor.ty().to_string(), title.to_string(), error, allowed, verdict.to_owned()]);
        }
    }
    table
}

/// A diagnosis that fails must not hide the departure that it was to explain.
fn explain(case: &Case) -> Result<()> {
    terminal::progress("Looking for the first layer that departs");
    match case.diagnose() {
        Ok(Some(verdict)) => terminal::result(verdict)?,
        Ok(None) => terminal::result("Compiled afresh, the model is right, so no layer and no pass can be named")?,
        Err(error) => terminal::notice(format!("the search failed: {error:#}")),
    }
    Ok(())
}

fn judge(SuiteReport { checked, findings }: SuiteReport) -> Result<()> {
    let mut table = Table::new(&["template", ">schedules checked"]);
    checked.iter().for_each(|(template, schedules)| table.row([template.to_string(), schedules.to_string()]));
    terminal::result(table)?;
    findings.iter().try_for_each(terminal::result)?;
    let total = count(checked.values().sum(), "schedule");
    ensure!(!checked.is_empty(), "there is no kernel to check on this target");
    ensure!(findings.is_empty(), "{} of {total} failed", findings.len());
    terminal::result(format!("{total} checked; all agree with the reference"))
}
