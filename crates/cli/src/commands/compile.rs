//! `rtvm compile`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, chain};
use rtvm::internal::Source;
use rtvm_runtime::{Hardware, Model, Plan};
use rtvm_tune::LastTuning;

use crate::last_tuning::{self, Remembered};
use crate::loading::{self, Loaded};
use crate::options::{CompileOptions, RecordOptions, SampleOptions};
use crate::terminal::{self, count, one_line};
use crate::{files, origin, plan_report, runners, shapes, stores};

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
        let store = self.records.store().map(Path::to_owned);
        let (path, base) = match (self.model.take(), &store) {
            (Some(path), None) => (path, None),
            (Some(path), Some(store)) => {
                // The options of a tuning that cannot be read do not matter to a model that is named.
                let remembered = last_tuning::read(store)?.and_then(|last| Remembered::parse(last.options).ok());
                self.reuse_runner(remembered.and_then(|remembered| remembered.elsewhere))?;
                (path, None)
            }
            (None, store) => {
                let (path, remembered) = recall(store.as_ref().expect("clap asks for a model or --apply-best"))?;
                (path, Some(self.complete_from(remembered)?))
            }
        };
        let output =
            self.output.unwrap_or_else(|| Path::new(path.file_name().unwrap_or_default()).with_extension("rtvm"));
        files::check_output(&output, files::Kind::Module, chain!(&self.samples.inputs, &self.options.calibrate))?;

        let mut source = loading::read_as_compiled(&path, &self.options)?;
        if let Source::Onnx { metadata, .. } = &mut source {
            origin::record(&path, metadata)?;
        }
        let model = source.compile(&self.options.for_library(store.as_deref()), base, &mut |_, _| {})?;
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
                store.iter().for_each(|store| stores::tell_if_unused(store, &plan));
                plan_report::print_placement(&model, &plan)?;
            }
        }
        let size = terminal::size(output.metadata()?.len() as usize);
        terminal::result(format!("Wrote {} ({size})", one_line(output.display())))
    }

    /// Lets a tuning's options stand for those that are not given, and gives the rest of them, to compile over.
    fn complete_from(&mut self, mut remembered: Remembered) -> Result<rtvm_runtime::Options> {
        self.options.no_records |= remembered.no_records;
        // Samples bring shapes of their own.
        if self.samples.inputs.is_none() && self.options.shapes.is_none() {
            self.samples.inputs = remembered.samples;
        }
        if let Some(request) = remembered.int8.filter(|_| self.options.allows_int8()) {
            request.complete(&mut self.options);
        }
        if remembered.elsewhere.is_some() {
            // They are the runner's, and come with its hardware.
            remembered.options.threads = None;
        }
        self.reuse_runner(remembered.elsewhere)?;
        Ok(remembered.options)
    }

    /// Compiles for the hardware of the last tuning's runners, unless `--target` names something else.
    fn reuse_runner(&mut self, hardware: Option<Hardware>) -> Result<()> {
        let is_meant =
            |hardware: &Hardware| self.options.target.iter().all(|target| runners::can_mean(target, hardware));
        let Some(hardware) = hardware.filter(is_meant) else { return Ok(()) };
        let (chip, device) = (one_line(&hardware.description), hardware.device());
        terminal::result(format!(
            "The last tuning ran on a runner's {chip}; for this machine, give --target {device}"
        ))?;
        if hardware.emulated {
            terminal::notice("its times came from an emulator, so real hardware will set the module's schedules aside");
        }
        self.options.elsewhere = Some(hardware);
        Ok(())
    }
}

/// The model and options of the store's last tuning, which it prints.
fn recall(store: &Path) -> Result<(PathBuf, Remembered)> {
    let last = last_tuning::read(store)?;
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
    ensure!(model.is_file(), "{} is no longer there; name the model to compile, with those options", model.display());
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
