//! A tuning from start to end: set up, search, finals, report.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rtvm_runtime::{Device, Hardware, Kernel, Model, Query};

use crate::clock::Clock;
use crate::cost::CostModel;
use crate::error::Result;
use crate::finals::{Finals, Verdict};
use crate::lane::{self, Lane};
use crate::report::{End, Event, Report, TaskReport};
use crate::runner::{Launch, Runners};
use crate::search::{Search, Strategy};
use crate::session::{Pace, Session, State, Tally};
use crate::space::TemplateSpace;
use crate::store::{Shipped, Store, Subject, Trial};
use crate::workload::{Brief, Workload};
use crate::{lock, sources};

/// How long a runner may be silent, unless the user says otherwise.
pub const RUNNER_TIMEOUT: Duration = Duration::from_secs(30);
/// The most of the budget that is kept back for timing the finalists.
const FINALS_SHARE: f64 = 0.3;

/// How to tune.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The program, with its arguments, that runs [`serve`](crate::serve).
    pub worker: Vec<OsString>,
    /// For everything, the final timings and waiting for the device too. By default 120 s on a CPU, 300 s on a GPU.
    pub budget: Option<Duration>,
    /// When the budget began.
    pub started: Instant,
    /// The most new trials.
    pub trials: Option<usize>,
    pub strategy: Strategy,
    pub seed: u64,
    /// A candidate has hung after this long, plus an allowance for the size of its task.
    pub trial_limit: Duration,
    /// A worker that gives no sign of life for this long, from its start on, is lost.
    pub runner_timeout: Duration,
    /// Tunings that name the same folder take turns on a device.
    pub lock_folder: PathBuf,
}

impl Settings {
    pub fn new(worker: Vec<OsString>) -> Settings {
        Settings {
            worker,
            budget: None,
            started: Instant::now(),
            trials: None,
            strategy: Strategy::default(),
            seed: 0,
            trial_limit: Duration::from_secs(10),
            runner_timeout: RUNNER_TIMEOUT,
            lock_folder: std::env::temp_dir(),
        }
    }
}

/// Tunes the model's kernels on this machine, going on from what `store` and `shipped` know. Setting `cancel` ends it
/// promptly.
pub fn tune(
    model: &Model,
    store: &Store,
    shipped: &Shipped,
    settings: &Settings,
    cancel: &AtomicBool,
    progress: &mut (dyn FnMut(Event) + Send),
) -> Result<Report> {
    let clock = Clock::new(settings.started, budget(settings, model.hardware()), cancel);
    let worker = vec![Launch::Local(settings.worker.clone())];
    // Not the options' target: a module for another chip has been planned for this one.
    match Runners::start(worker, &model.hardware().name, model.options().threads, settings, clock.clone()) {
        Err(_) if clock.check().is_err() => Ok(report(&clock, model.hardware(), Tally::default(), End::Budget)),
        runners => runners?.tune(model, store, shipped, progress),
    }
}

impl Runners<'_> {
    /// As [`tune`], with the trials shared among these runners. The model is compiled for their hardware.
    pub fn tune(
        self,
        model: &Model,
        store: &Store,
        shipped: &Shipped,
        progress: &mut (dyn FnMut(Event) + Send),
    ) -> Result<Report> {
        let hardware = &self.hardware().clone();
        self.all[0].require_hardware_of(model)?;
        let Runners { all, settings, mut clock, notices } = self;
        clock.budget = budget(settings, hardware);
        notices.into_iter().for_each(|notice| progress(Event::Notice(notice)));

        let model = &model.with_schedules(Vec::new());
        let plan = model.plan()?;
        let kernels: Vec<&Kernel> = plan.kernels.iter().filter(|kernel| kernel.device == hardware.device()).collect();
        if kernels.is_empty() {
            progress(Event::Notice(format!("the model has no kernels to tune on this {}", hardware.description)));
            return Ok(report(&clock, hardware, Tally::default(), End::Exhausted));
        }
        let (workloads, cost_models) = workloads(&kernels, model, hardware, shipped, settings)?;
        let (state, progress) =
            (Mutex::new(State { workloads, cost_models, tally: Tally::default() }), Mutex::new(progress));
        let progress = &|event| lock(&progress)(event);
        let session = Session { settings, pace: pace(hardware), clock: clock.clone(), store, progress, state };
        session.recall()?;
        session.relay_notices();
        let earlier_trials = session.state().workloads.iter().map(|workload| workload.known.len()).sum();
        progress(Event::Started {
            hardware: hardware.description.clone(),
            threads: hardware.threads,
            runners: all.len(),
            tasks: kernels.len(),
            earlier_trials,
            budget: clock.budget,
        });

        let lanes = all.into_iter().map(|mut runner| {
            (runner.link.clock.budget, runner.weight_bytes) = (clock.budget, plan.weight_bytes);
            Lane::new(&session, runner)
        });
        let (mut lanes, mut finals) = (lanes.collect(), Finals::new(model, plan.weight_bytes));
        let most_for_finals = if hardware.simulated { 0.0 } else { FINALS_SHARE * clock.budget.as_secs_f64() };
        let end = lane::search(&mut lanes, &|| finals.seconds_needed(&session.state()).min(most_for_finals))?;
        if !hardware.simulated {
            finals.run(&session, &mut lanes)?;
        }

        let state = session.state();
        let verdicts = state.workloads.iter().zip(finals.verdicts(&state.workloads));
        let tasks = verdicts.map(|(workload, verdict)| task_report(workload, verdict, store, hardware));
        let tasks = tasks.collect::<Result<_>>()?;
        session.relay_notices();
        Ok(Report { tasks, whole_model: finals.whole_model, ..report(&clock, hardware, state.tally, end) })
    }
}

fn pace(hardware: &Hardware) -> Pace {
    if hardware.device() == Device::Cpu || hardware.is_software() { Pace::CPU } else { Pace::GPU }
}

fn budget(settings: &Settings, hardware: &Hardware) -> Duration {
    settings.budget.unwrap_or(pace(hardware).default_budget)
}

/// With no tasks in it.
fn report(clock: &Clock, hardware: &Hardware, tally: Tally, end: End) -> Report {
    Report {
        tasks: Vec::new(),
        trials: tally.trials,
        failed: tally.failed,
        elapsed: clock.started.elapsed(),
        whole_model: None,
        simulated: hardware.simulated,
        emulated: hardware.emulated,
        end: if clock.is_cancelled() { End::Cancelled } else { end },
    }
}

fn workloads(
    kernels: &[&Kernel],
    model: &Model,
    hardware: &Hardware,
    shipped: &Shipped,
    settings: &Settings,
) -> Result<(Vec<Workload>, Vec<CostModel>)> {
    let (mut workloads, mut families) = (Vec::new(), Vec::new());
    for (number, kernel) in kernels.iter().enumerate() {
        let task = &kernel.task;
        let space = TemplateSpace::of(kernel, &hardware.target, model.options().workspace)?;
        let (template, version) = (kernel.template, kernel.version);
        let key = sources::key(&Query { hardware, task_key: &kernel.key, template, version });
        let suggested = shipped.best(&key).filter(|_| settings.strategy == Strategy::Guided);
        let suggested = suggested.and_then(|trial| space.point(&trial.schedule));
        let seeds = [space.default.clone()].into_iter().chain(suggested.clone()).collect();
        let family = space.family();
        let family = families.iter().position(|known| *known == family).unwrap_or_else(|| {
            families.push(family);
            families.len() - 1
        });
        let arithmetic = task.flops() as f64 / hardware.peak_flops(task.precision);
        workloads.push(Workload {
            number,
            brief: Arc::new(Brief { task: task.clone(), template, template_version: version }),
            subject: Subject { label: task.label(), flops: task.flops(), key },
            uses: kernel.uses,
            space,
            search: Search::new(settings.strategy, settings.seed.wrapping_add((number as u64) << 32), seeds),
            shipped: suggested,
            family,
            roofline: arithmetic.max(task.bytes() as f64 / hardware.peak_bytes_per_second()),
            open: true,
            trials: 0,
            known: HashSet::new(),
        });
    }
    Ok((workloads, families.iter().map(|_| CostModel::default()).collect()))
}

fn task_report(
    workload: &Workload,
    verdict: Option<Verdict>,
    store: &Store,
    hardware: &Hardware,
) -> Result<TaskReport> {
    let (default_seconds, best_seconds) = match verdict {
        Some(verdict) => (verdict.default_seconds, Some(verdict.seconds)),
        None => {
            // An earlier winner's confirmed time is from inside a model, and cannot be set beside the default's.
            let alone = |best: Trial| {
                let point = workload.space.point(&best.schedule);
                point.and_then(|point| workload.seconds_of(&point)).or(best.outcome.seconds())
            };
            (workload.default_seconds(), store.best(&workload.subject.key)?.and_then(alone))
        }
    };
    let rate = best_seconds.map(|seconds| workload.subject.flops as f64 / seconds);
    Ok(TaskReport {
        label: workload.subject.label.clone(),
        uses: workload.uses,
        trials: workload.trials,
        earlier_trials: workload.known.len().saturating_sub(workload.trials),
        default_seconds,
        best_seconds,
        gflops: rate.map(|rate| rate / 1e9),
        share_of_peak: rate.map(|rate| rate / hardware.peak_flops(workload.brief.task.precision)),
    })
}
