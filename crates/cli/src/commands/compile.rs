//! `rtvm compile`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use rtvm::internal::Source;
use rtvm_runtime::{Hardware, Model, Plan};
use rtvm_tune::LastTuning;

use super::db;
use super::tune::Remembered;
use crate::loading::Loaded;
use crate::options::{CompileOptions, RecordOptions, SampleOptions};
use crate::terminal::{self, count, one_line};
use crate::{origin, plan_report, runners, shapes};

const EXAMPLES: &str = "\
Examples:
  rtvm compile --apply-best                # the model, target and options of the last tuning
  rtvm compile model.onnx --apply-best --log tune.db -o model.rtvm
  rtvm compile model.onnx --target spacemit-k1 --threads 4
  rtvm compile model.onnx --precision int8 --calibrate photos/
  rtvm compile model.onnx --target cuda:sm_90 --precision fp16 --calibrate samples.npz --max-error 1e-3";

/// Compile a model into a module
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Compile {
    /// An ONNX file or a compiled module [default with --apply-best: that of the store's last tuning]
    #[arg(required_unless_present = "apply_best")]
    model: Option<PathBuf>,
    /// The module to write [default: the model's name with .rtvm, in the current folder]
    #[arg(short, long, value_name = "MODEL.rtvm")]
    output: Option<PathBuf>,
    #[command(flatten)]
    samples: SampleOptions,
    #[command(flatten)]
    records: RecordOptions,
    #[command(flatten)]
    options: CompileOptions,
}

impl Compile {
    pub fn run(mut self) -> Result<()> {
        self.options.require_samples_for_max_error()?;
        let store = self.records.store();
        let (path, base) = match self.model {
            Some(path) => {
                // The options of a tuning that cannot be read do not matter to a model that is named.
                let last = store.map(read_last_tuning).transpose()?.flatten();
                let remembered = last.and_then(|last| Remembered::parse(last.options).ok());
                reuse_runner(remembered.and_then(|remembered| remembered.elsewhere), &mut self.options)?;
                (path, None)
            }
            None => {
                let (path, mut remembered) = last_tuning(store.expect("clap asks for a model or --apply-best"))?;
                self.options.no_records |= remembered.no_records;
                self.samples.inputs = self.samples.inputs.or(remembered.samples);
                if let Some(request) = remembered.int8.filter(|_| self.options.allows_int8()) {
                    request.complete(&mut self.options);
                }
                if remembered.elsewhere.is_some() {
                    // They are the runner's, and come with its hardware.
                    remembered.options.threads = None;
                }
                reuse_runner(remembered.elsewhere, &mut self.options)?;
                (path, Some(remembered.options))
            }
        };
        let output =
            self.output.unwrap_or_else(|| Path::new(path.file_name().unwrap_or_default()).with_extension("rtvm"));

        let mut source = Source::read(&path)?;
        if let Source::Onnx { metadata, .. } = &mut source {
            super::refuse_to_replace(&output, &path)?;
            origin::record(&path, metadata)?;
        }
        let model = source.compile(&self.options.for_library(store), base, &mut |_, _| {})?;
        let model = Loaded::calibrated(model, &self.options)?.sampled(&self.samples)?;
        model.save(&output)?;
        model.tell_notices();

        terminal::result(format!("Compiled {} for {}", one_line(path.display()), plan_report::target(&model)))?;
        match model.plan() {
            Err(open) if open.awaits_inputs() => {
                terminal::notice(format!("{open}. Until then, schedules are chosen when the module runs"));
            }
            plan => {
                let plan = plan?;
                print_records(&model, &plan, store.is_some())?;
                plan_report::print_placement(&model, &plan)?;
            }
        }
        let size = terminal::size(output.metadata()?.len() as usize);
        terminal::result(format!("Wrote {} ({size})", one_line(output.display())))
    }
}

/// Compiles for the hardware of the last tuning's runners, unless `--target` names something else.
fn reuse_runner(hardware: Option<Hardware>, options: &mut CompileOptions) -> Result<()> {
    let is_meant = |hardware: &Hardware| options.target.iter().all(|target| runners::can_mean(target, hardware));
    let Some(hardware) = hardware.filter(is_meant) else { return Ok(()) };
    let (chip, device) = (one_line(&hardware.description), hardware.device());
    terminal::result(format!("The last tuning ran on a runner's {chip}; for this machine, give --target {device}"))?;
    if hardware.emulated {
        terminal::notice("its times came from an emulator, so real hardware will set the module's schedules aside");
    }
    options.elsewhere = Some(hardware);
    Ok(())
}

fn read_last_tuning(store: &Path) -> Result<Option<LastTuning>> {
    db::using(db::open_existing(store)?, |store| Ok(store.last_tuning()?))
}

fn last_tuning(store: &Path) -> Result<(PathBuf, Remembered)> {
    let last = read_last_tuning(store)?;
    let store = store.display();
    let LastTuning { model, target, options } =
        last.with_context(|| format!("no model was tuned into {store}; name the one to compile"))?;
    let remembered = Remembered::parse(options)
        .with_context(|| format!("cannot take the options of the last tuning in {store}; name the model to compile"))?;
    let given = &remembered.options.shapes;
    let shapes = if given.is_empty() { String::new() } else { format!(" --shapes {}", shapes::show(given)) };
    let precision = remembered.options.passes.precision;
    terminal::result(one_line(format!(
        "The last tuning in {store} was of {} with --target {target} --precision {precision}{shapes}",
        model.display()
    )))?;
    Ok((model, remembered))
}

fn print_records(model: &Model, plan: &Plan, name_those_without: bool) -> Result<()> {
    let tasks = plan.kernels.iter().filter(|kernel| kernel.device == model.hardware().device());
    let (without, with): (Vec<_>, Vec<_>) = tasks.partition(|kernel| kernel.source == rtvm_runtime::Source::Default);
    let sources = with.iter().map(|kernel| kernel.source.to_string()).sorted().dedup_with_count();
    let sources = sources.map(|(tasks, source)| format!("{tasks} from {source}")).join(", ");
    let sources = if with.is_empty() { sources } else { one_line(format!(" ({sources})")) };
    terminal::result(format!("{} of {} had a record{sources}", with.len(), count(with.len() + without.len(), "task")))?;
    if name_those_without && !without.is_empty() {
        terminal::result("With no record, and so with the default schedule:")?;
        for kernel in without {
            let nodes = Some(plan_report::names(&kernel.origins)).filter(|nodes| !nodes.is_empty());
            let nodes = nodes.map(|nodes| format!(" ({nodes})")).unwrap_or_default();
            terminal::result(format!("  {}{nodes}", kernel.task.label()))?;
        }
    }
    Ok(())
}
