//! `rtvm tune`.

mod progress;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use rtvm_tune::{End, ModelTimes, Report, Runners, Settings, Store, Strategy};

use self::progress::Progress;
use crate::loading::Loaded;
use crate::options::{CompileOptions, SampleOptions, parse_positive, parse_time};
use crate::runners::{self, RunnerTimeout};
use crate::table::{Table, or_dash};
use crate::terminal::{self, count, time};
use crate::{last_tuning, stores};

const EXAMPLES: &str = "\
Examples:
  rtvm tune resnet18.onnx --target cpu --log tune.db
  rtvm tune resnet18.onnx --target cuda --precision fp16 --shapes data:32x3x224x224 --budget 5m
  rtvm tune yolov6n.onnx --runner 'ssh board1 rtvm worker' --runner 'ssh board2 rtvm worker'

Ctrl-C keeps every finished trial, and the same command goes on from there.
Afterwards, `rtvm compile --apply-best` writes the tuned module.";

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Search for a model's fastest kernels, on this machine or on others
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Tune {
    /// An ONNX file or a compiled module
    model: PathBuf,
    /// The store that keeps the trials; it is made if it is missing
    #[arg(long, value_name = "STORE", default_value = stores::DEFAULT)]
    log: PathBuf,
    /// Wall time for the whole command, such as 90s or 5m [default: 120s on a CPU, 300s on a GPU]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    budget: Option<Duration>,
    /// Stop after this many new trials [default: only the budget stops it]
    #[arg(long, value_name = "N", value_parser = parse_positive)]
    trials: Option<usize>,
    /// How candidates are chosen: guided, or random as a yardstick
    #[arg(long, default_value_t)]
    strategy: Strategy,
    /// The seed of the search's random choices
    #[arg(long, value_name = "N", default_value_t)]
    seed: u64,
    /// Measure in the worker that this shell command starts, such as 'ssh board rtvm worker'; repeat it to share the
    /// tuning among identical devices
    #[arg(long, value_name = "CMD", value_parser = runners::parse_command, help_heading = runners::HEADING)]
    runner: Vec<String>,
    #[command(flatten)]
    timeout: RunnerTimeout,
    #[command(flatten)]
    samples: SampleOptions,
    #[command(flatten)]
    options: CompileOptions,
}

impl Tune {
    pub fn run(mut self) -> Result<()> {
        self.options.require_samples_for_max_error()?;
        let settings = self.settings()?;
        ctrlc::set_handler(|| {
            // The store survives a kill, so an impatient second Ctrl-C loses nothing either.
            if INTERRUPTED.swap(true, Ordering::Relaxed) {
                std::process::exit(1);
            }
        })?;

        let runners = (!self.runner.is_empty()).then(|| {
            let (target, threads) = runners::wanted(&self.model, &self.options);
            Runners::connect(&self.runner, &target, threads, &settings, &INTERRUPTED)
        });
        let runners = runners.transpose()?;
        self.options.elsewhere = runners.as_ref().map(|runners| runners.hardware().clone());

        let model = Loaded::from_file(&self.model, &self.options, None)?.sampled(&self.samples)?;
        // What cannot be tuned must not leave a store behind, or become a store's last tuning.
        if runners.is_none() {
            model.hardware().require_present()?;
        }
        model.plan()?;
        model.tell_notices();
        let tuning = last_tuning::describe(&self.model, &model, &self.options, &self.samples);
        let log = log_option(&self.log);
        let next = match &tuning {
            Ok(_) => format!("Next: rtvm compile --apply-best{log}"),
            Err(reason) => format!(
                "Next: rtvm compile MODEL --apply-best{log}, with the same options. The store cannot remember them: \
                 {reason}"
            ),
        };

        let report = stores::using(Store::open_or_create(&self.log)?, |store| {
            if let Ok(tuning) = tuning {
                store.remember_tuning(tuning)?;
            }
            let (shipped, mut progress) = (rtvm::internal::shipped_records(&model.0), Progress::new(settings.started));
            let show = &mut |event| progress.show(event);
            Ok(match runners {
                Some(runners) => runners.tune(&model, store, shipped, show)?,
                None => rtvm_tune::tune(&model, store, shipped, &settings, &INTERRUPTED, show)?,
            })
        })?;
        print(&report)?;
        terminal::progress(next);
        Ok(())
    }

    fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::new(crate::command_line("worker")?);
        settings.budget = self.budget;
        settings.trials = self.trials;
        settings.strategy = self.strategy;
        settings.seed = self.seed;
        settings.runner_timeout = self.timeout.get();
        Ok(settings)
    }
}

/// As it would be typed after a command, if it must be.
fn log_option(log: &Path) -> String {
    if log == stores::DEFAULT {
        String::new()
    } else {
        format!(" --log {}", terminal::shell_word(&log.to_string_lossy()))
    }
}

fn print(report: &Report) -> Result<()> {
    let mut table = Table::new(&["task", ">uses", ">trials", ">default", ">best", ">gain", ">GFLOP/s", ">of peak"]);
    for task in &report.tasks {
        table.row([
            task.label.clone(),
            task.uses.to_string(),
            (task.trials + task.earlier_trials).to_string(),
            or_dash(task.default_seconds, time),
            or_dash(task.best_seconds, time),
            or_dash(task.default_seconds.zip(task.best_seconds), |(default, best)| format!("{:.2}x", default / best)),
            or_dash(task.gflops, |rate| format!("{rate:.1}")),
            or_dash(task.share_of_peak, |share| format!("{:.0}%", 100.0 * share)),
        ]);
    }
    if !report.tasks.is_empty() {
        terminal::result(table)?;
    }
    if report.tasks.iter().any(|task| task.share_of_peak > Some(1.0)) {
        terminal::result(
            "GFLOP/s counts the direct algorithm's arithmetic, so Winograd convolutions can pass the peak",
        )?;
    }

    let end = match report.end {
        End::Budget => "the budget is spent",
        End::Trials => "as many as were asked for",
        End::Exhausted => "no schedule is left to try",
        End::Cancelled => "interrupted, with every finished trial kept",
    };
    let (trials, seconds) = (count(report.trials, "new trial"), report.elapsed.as_secs_f64());
    let rate = report.trials as f64 / seconds;
    terminal::result(format!("{trials} in {seconds:.1} s ({rate:.1} a second, {} failed): {end}", report.failed))?;
    if report.simulated {
        terminal::result("The device is simulated: candidates were checked, and none was timed")?;
    }
    if report.emulated {
        terminal::result("The device is emulated: its times are marked so, and never apply to real hardware")?;
    }
    report.whole_model.iter().try_for_each(|&ModelTimes { before, after }| {
        terminal::result(format!(
            "Whole model: {} by default, {} tuned ({:.2}x)",
            time(before),
            time(after),
            before / after
        ))
    })
}
