//! `rtvm bench`.

mod baseline;
mod contest;
mod drivers;
mod engine;
mod foreign;
pub mod job;
pub mod machine;
mod peer;
mod report;
mod results;
mod site;
mod sweep;
mod tuning_curve;
mod turns;
pub mod twin;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use itertools::{Itertools, chain, iproduct};
use rtvm::internal::Source;

use self::baseline::Baseline;
use self::contest::Contest;
use self::machine::Session;
use self::results::{Comparison, Layer, Layers};
use self::site::Site;
use self::tuning_curve::TuningCurve;
use self::turns::Effort;
use self::twin::Recipe;
use crate::loading::Loaded;
use crate::options::{CompileOptions, RecordOptions, parse_positive, parse_time};
use crate::runners::RunnerOption;
use crate::{WrongUsage, files, origin, profile, terminal};

const EXAMPLES: &str = "\
Examples:
  rtvm bench resnet18.rtvm --against ort --untuned --report report.html
  rtvm bench alexnet.onnx resnet50.onnx --batch 1,8,32 --threads 1,2 --json results.json
  rtvm bench resnet18.rtvm --baseline results.json
  rtvm bench --from results.json more.json --report speedup.svg --report table.md
  rtvm bench --onnx=model.onnx --fp16 --target cuda --saveEngine=model.rtvm

Outputs are compared first. Then the engines take turns, on the same inputs and threads.";

/// Time by layer is the median of runs for about this long, within these bounds on their number.
const PROFILE_MILLISECONDS: f64 = 300.0;
const PROFILE_RUNS: [usize; 2] = [3, 100];

/// Time models, alone or beside other engines
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Bench {
    /// ONNX files or compiled modules
    #[arg(value_name = "MODEL")]
    models: Vec<PathBuf>,
    /// The ONNX file that a module was compiled from, for the other engines; or, alone, the model
    #[arg(long, value_name = "FILE")]
    onnx: Option<PathBuf>,
    /// Measure nothing: report on the results that --json saved in these files
    #[arg(long, value_name = "FILE.json", num_args = 1..)]
    #[arg(conflicts_with_all = ["models", "onnx", "load_engine", "save_engine", "against", "batch", "runs"])]
    from: Vec<PathBuf>,
    /// Also time rtvm with the default schedules, to show what tuning gained
    #[arg(long)]
    untuned: bool,
    /// Timed runs of each engine, on each stream [default: as many as --duration takes]
    #[arg(long, alias = "iterations", value_name = "N", value_parser = parse_positive)]
    runs: Option<usize>,
    /// How long each engine is timed; with --runs, both are reached [default: 3s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Runs of each engine before any is timed
    #[arg(long, value_name = "N", default_value_t = 5)]
    warmup: usize,
    #[arg(skip)]
    warmup_time: Duration,
    /// Fresh processes in which each engine's load, first inference and memory are measured
    #[arg(long, value_name = "N", default_value_t = 3)]
    first_runs: usize,
    /// Fail if rtvm has become slower than in the results that --json saved here
    #[arg(long, value_name = "OLD.json")]
    baseline: Option<PathBuf>,
    /// The slowing that --baseline allows, beyond the noise
    #[arg(long, value_name = "PERCENT", default_value = "10", value_parser = parse_percent, requires = "baseline")]
    max_regression: f64,
    /// Also show the kernels by time, and write a trace for Perfetto
    #[arg(long, short = 'p', alias = "exportProfile", value_name = "TRACE.json")]
    profile: Option<PathBuf>,
    #[command(flatten)]
    peers: job::PeerOptions,
    #[command(flatten)]
    load: sweep::Load,
    #[command(flatten)]
    outputs: report::Outputs,
    #[command(flatten)]
    runner: RunnerOption,
    #[command(flatten)]
    records: RecordOptions,
    #[command(flatten)]
    compilations: sweep::Compilations,
    #[command(flatten)]
    trtexec: foreign::Trtexec,
    #[command(flatten)]
    perf_test: foreign::PerfTest,
}

impl Bench {
    pub fn run(mut self) -> Result<()> {
        self.translate()?;
        self.check_usage()?;
        if self.records.log.is_some() && !self.records.apply_best {
            terminal::notice(
                "without --apply-best, --log changes no schedule, and only gives a report its tuning curve",
            );
        }
        let baseline = self.baseline.as_deref().map(|path| Baseline::read(path, self.max_regression)).transpose()?;
        let mut results = Vec::new();
        let mut add = |mut comparison: Comparison| {
            if let Some(baseline) = &baseline {
                comparison.baseline = baseline.judge(&comparison);
            }
            let gap = if results.is_empty() { "" } else { "\n" };
            terminal::result(format!("{gap}{}", report::text::comparison(results.push_mut(comparison))))
        };
        let saved: Vec<_> = self.from.iter().map(|path| results::read(path)).try_collect()?;
        saved.into_iter().flatten().try_for_each(&mut add)?;
        let session = Session::now();
        let measured = iproduct!(&self.models, self.compilations.each()).try_for_each(|(path, options)| {
            self.measure(path, options, &session, &mut add).map_err(|error| self.blame(path, error))
        });

        // What a long sweep has found is kept, even if its end fails.
        if !results.is_empty() {
            report::text::summary(&results).into_iter().try_for_each(terminal::result)?;
            self.outputs.write(&results)?;
        }
        measured?;
        baseline.map_or(Ok(()), |baseline| baseline.require_no_regression(&results))
    }

    /// Finds the slips in the command line before any time is spent.
    fn check_usage(&self) -> Result<()> {
        let needs_this_machine =
            self.peers.entrants().next().is_some() || self.load.streams != [1] || self.profile.is_some();
        if self.runner.runner.is_some() && needs_this_machine {
            bail!(WrongUsage(
                "--against, --streams and --profile do not work through --runner; run bench on that machine".into()
            ));
        }
        let modules = self.models.len() * self.compilations.each().len();
        if self.trtexec.save_engine.is_some() && modules > 1 {
            bail!(WrongUsage("--saveEngine writes one module; give one model, precision and thread count".into()));
        }
        if self.profile.is_some() && modules * self.load.batch.len().max(1) > 1 {
            bail!(WrongUsage("--profile writes one trace; give one model, batch, precision and thread count".into()));
        }
        for model in &self.models {
            model.metadata().with_context(|| format!("{}: cannot read it", model.display()))?;
        }
        let sources = || chain!(&self.load.inputs, &self.compilations.common.calibrate);
        for file in self.outputs.files().map(|(file, _)| file).chain(&self.profile) {
            files::check_output(file, files::Kind::Text, sources())?;
        }
        self.trtexec.save_engine.iter().try_for_each(|file| files::check_output(file, files::Kind::Module, sources()))
    }

    /// Among several models, says which has failed, unless the error does.
    fn blame(&self, model: &Path, error: anyhow::Error) -> anyhow::Error {
        let name = model.display().to_string();
        if self.models.len() > 1 && !error.to_string().starts_with(&name) { error.context(name) } else { error }
    }

    /// One compiled model, at each batch and number of streams.
    fn measure(
        &self,
        path: &Path,
        mut options: CompileOptions,
        session: &Session,
        add: &mut dyn FnMut(Comparison) -> Result<()>,
    ) -> Result<()> {
        self.runner.connect(path, &mut options)?;
        let store = self.records.apply_best.then(|| self.records.log().to_owned());
        let recipe = Recipe { model: path.to_owned(), options, store };
        let (model, onnx) = self.load_model(&recipe)?;
        if let Some(file) = &self.trtexec.save_engine {
            model.save(file)?;
            terminal::result(format!("Wrote {}", terminal::one_line(file.display())))?;
        }
        if self.trtexec.skip_inference {
            return Ok(());
        }
        if self.runner.runner.is_none() {
            model.hardware().require_present()?;
        }
        let effort = Effort {
            warmup_runs: self.warmup,
            warmup_time: self.warmup_time,
            runs: self.runs,
            duration: self.duration,
        };
        for batch in sweep::or_default(&self.load.batch) {
            // Each batch gets the schedules that a process of its own would.
            let (inputs, model) = (self.load.inputs_for(&model, batch)?, model.beside(model.restarted()));
            let site = Site { runner: &self.runner, recipe: &recipe, inputs: &inputs };
            for &streams in &self.load.streams {
                let contest = Contest {
                    site,
                    onnx: &onnx,
                    model: &model,
                    streams,
                    peers: &self.peers,
                    untuned: self.untuned,
                    has_seeded_inputs: self.load.inputs.is_none(),
                    effort,
                    first_runs: self.first_runs,
                    session,
                };
                let mut comparison = contest.hold()?;
                if self.outputs.show_layers() {
                    self.explain(&mut comparison, &model, site)?;
                }
                add(comparison)?;
            }
            if self.trtexec.dump_profile || self.profile.is_some() {
                site.profile(&model, None)?.print(&model, false)?;
            }
            self.profile.iter().try_for_each(|trace| profile::write_trace(&model.0, &inputs, None, trace))?;
        }
        Ok(())
    }

    /// The model, and the ONNX file for the peers.
    fn load_model(&self, Recipe { model: path, options, store }: &Recipe) -> Result<(Loaded, PathBuf)> {
        let (mut source, mut onnx) = (Source::read(path)?, path.clone());
        match &mut source {
            Source::Module(module) if self.peers.entrants().any(job::Entrant::is_peer) => {
                onnx = origin::find(path, &module.metadata, self.onnx.as_deref())?;
            }
            Source::Onnx { metadata, .. } if self.trtexec.save_engine.is_some() => origin::record(path, metadata)?,
            _ => {}
        }
        Ok((Loaded::from_source(source, options, store.as_deref())?, onnx))
    }

    /// Adds where rtvm's time goes, and how its tuning went.
    fn explain(&self, comparison: &mut Comparison, model: &Loaded, site: Site) -> Result<()> {
        let Some(timing) = &comparison.ours().timing else { return Ok(()) };
        let runs = ((PROFILE_MILLISECONDS / timing.latency_ms.median) as usize).clamp(PROFILE_RUNS[0], PROFILE_RUNS[1]);
        let (hardware, profile) = (model.hardware(), site.profile(model, Some(runs))?);
        comparison.layers = Some(Layers {
            peak_gflops: hardware.peak_flops(comparison.precision) / 1e9,
            peak_gigabytes_per_second: hardware.peak_bytes_per_second() / 1e9,
            rows: profile.rows.into_iter().filter_map(Layer::of).collect(),
        });
        if self.records.log.is_some() || twin::tuned_tasks(&profile.plan) > 0 {
            // The curve is an extra, and a store that cannot be read is no reason to lose the timings.
            comparison.tuning =
                TuningCurve::read(self.records.log(), &profile.plan, hardware).unwrap_or_else(|failure| {
                    terminal::notice(format!("the report has no tuning curve: {failure:#}"));
                    None
                });
        }
        Ok(())
    }
}

/// People write `--duration=0` for trtexec, to let the count of runs decide alone.
fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    if text == "0" { Ok(Duration::ZERO) } else { parse_time(text) }
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok();
    percent.filter(|percent| (0.0..f64::INFINITY).contains(percent)).ok_or("expected a percentage such as 5")
}
