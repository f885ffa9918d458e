//! Where a model's time goes: its kernels and other steps, each against what the hardware could do.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use itertools::Itertools;
use rtvm::internal;
use rtvm_runtime::{Hardware, Kernel, Model, Plan, PlannedStep};
use serde::Serialize;
use serde_json::{Value, json};

use crate::inputs::Inputs;
use crate::plan_report;
use crate::runners::Worker;
use crate::statistics::median;
use crate::table::{Table, or_dash};
use crate::terminal::{self, count, time};

const WARM_UP_RUNS: usize = 2;
/// Runs are timed for this long, within the bounds below.
const TIMED_FOR: Duration = Duration::from_secs(1);
const RUNS: [usize; 2] = [5, 1000];

pub struct Profile {
    /// What was run.
    pub plan: Arc<Plan>,
    /// Zero on a simulated device, whose times would mean nothing.
    runs: usize,
    /// The median of whole runs, by the host's clock.
    run_seconds: Option<f64>,
    /// The slowest comes first.
    pub rows: Vec<Row>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Kernel,
    /// A reference operator.
    Host,
    Copy,
}

/// All the steps that run one kernel, or that are alike and run none.
#[derive(Serialize)]
pub struct Row {
    pub label: String,
    kind: Kind,
    device: rtvm_runtime::Device,
    pub uses: usize,
    /// Of all its uses.
    pub seconds: Option<f64>,
    #[serde(flatten)]
    pub rates: Option<Rates>,
    pub nodes: Vec<String>,
    template: Option<&'static str>,
    schedule: Option<std::collections::BTreeMap<String, i64>>,
    schedule_from: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Rates {
    pub gflops: f64,
    pub gigabytes_per_second: f64,
    /// The least time that the hardware allows, over the time taken.
    pub of_roofline: Option<f64>,
    /// What sets that least time.
    pub bound: Option<&'static str>,
}

impl Rates {
    /// `peaks` are operations and bytes a second.
    fn new(flops: f64, bytes: f64, seconds: f64, peaks: Option<(f64, f64)>) -> Self {
        let floors = peaks.map(|(peak_flops, peak_bytes)| (flops / peak_flops, bytes / peak_bytes));
        Self {
            gflops: flops / seconds / 1e9,
            gigabytes_per_second: bytes / seconds / 1e9,
            of_roofline: floors.map(|(compute, memory)| compute.max(memory) / seconds),
            bound: floors.map(|(compute, memory)| if compute >= memory { "compute" } else { "memory" }),
        }
    }

    fn of(kernel: &Kernel, seconds: f64, hardware: &Hardware) -> Self {
        let task = &kernel.task;
        let peaks = (kernel.device == hardware.device())
            .then(|| (hardware.peak_flops(task.precision), hardware.peak_bytes_per_second()));
        Self::new(task.flops() as f64, task.bytes() as f64, seconds / kernel.uses as f64, peaks)
    }
}

impl Profile {
    /// Without a number of `runs`, it takes about a second.
    pub fn measure(model: &Model, inputs: &Inputs, runs: Option<usize>) -> Result<Self> {
        let executable = model.prepare_on(inputs.tensors())?;
        let mut outputs = executable.new_outputs();
        Self::of(model, executable.plan(), runs, || {
            let start = Instant::now();
            let steps = executable.profile(inputs.tensors(), &mut outputs)?;
            Ok(Run { whole: start.elapsed(), steps })
        })
    }

    /// Of the model that the worker has loaded.
    pub fn on_runner(model: &Model, worker: &mut Worker, runs: Option<usize>) -> Result<Self> {
        let Worker { remote, first_run } = worker;
        Self::of(model, &first_run.plan, runs, || Ok(remote.profile().map(|(whole, steps)| Run { whole, steps })?))
    }

    fn of(model: &Model, plan: &Arc<Plan>, runs: Option<usize>, run: impl FnMut() -> Result<Run>) -> Result<Self> {
        let hardware = model.hardware();
        let timed = if hardware.simulated { Vec::new() } else { time_runs(run, runs)? };
        let typical = |pick: &dyn Fn(&Run) -> Duration| {
            (!timed.is_empty()).then(|| median(timed.iter().map(|run| pick(run).as_secs_f64())))
        };
        let runs_of = plan.parts.iter().flat_map(|part| part.steps.clone().map(|_| part.runs)).collect_vec();
        let alike = plan.steps.iter().enumerate().into_group_map_by(|(_, step)| (step.kernel, &step.label));
        let rows = alike.into_values().sorted_by_key(|steps| steps[0].0).map(|steps| {
            let seconds = steps.iter().map(|&(index, _)| typical(&|run| run.steps[index])).sum();
            let uses = steps.iter().map(|&(index, _)| runs_of[index]).sum();
            Row::new(plan, &steps.into_iter().map(|(_, step)| step).collect_vec(), uses, seconds, hardware)
        });
        Ok(Self {
            plan: Arc::clone(plan),
            runs: timed.len(),
            run_seconds: typical(&|run| run.whole),
            rows: rows.sorted_by(|a, b| b.seconds.unwrap_or(0.0).total_cmp(&a.seconds.unwrap_or(0.0))).collect(),
        })
    }

    fn seconds_of(&self, wanted: impl Fn(&Row) -> bool) -> Option<f64> {
        let seconds = self.rows.iter().filter(|row| wanted(row)).filter_map(|row| row.seconds);
        (self.runs > 0).then(|| seconds.fold(0.0, |sum, seconds| sum + seconds))
    }

    pub fn json(&self, model: &Model) -> Value {
        let hardware = model.hardware();
        json!({
            "version": 1,
            "target": hardware.name,
            "hardware": hardware.description,
            "threads": hardware.threads,
            "precision": model.options().passes.precision,
            "runs": self.runs,
            "run_seconds": self.run_seconds,
            "step_seconds": self.seconds_of(|_| true),
            "host_seconds": self.seconds_of(|row| row.kind == Kind::Host),
            "rows": self.rows,
        })
    }

    /// Of all steps' time.
    fn share(&self, seconds: Option<f64>) -> String {
        let total = self.seconds_of(|_| true).filter(|&total| total > 0.0);
        or_dash(seconds.zip(total), |(part, all)| format!("{:.1}%", 100.0 * part / all))
    }

    /// `wide` adds each kernel's schedule, and all its nodes.
    pub fn print(&self, model: &Model, wide: bool) -> Result<()> {
        terminal::result(format!("\n{}", self.table(wide)))?;
        self.print_totals(model)
    }

    fn table(&self, wide: bool) -> Table {
        let mut headings = vec!["task", ">uses", ">time", ">share", ">GFLOP/s", ">GB/s", ">of roofline", "bound"];
        headings.extend(wide.then_some("schedule").into_iter().chain(["nodes"]));
        let mut table = Table::new(&headings);
        for row in &self.rows {
            let cells = [
                row.label.clone(),
                row.uses.to_string(),
                or_dash(row.seconds, time),
                self.share(row.seconds),
                or_dash(row.rates, |rates| format!("{:.1}", rates.gflops)),
                or_dash(row.rates, |rates| format!("{:.1}", rates.gigabytes_per_second)),
                or_dash(row.rates.and_then(|rates| rates.of_roofline), |share| format!("{:.0}%", 100.0 * share)),
                match row.kind {
                    Kind::Host => "HOST PATH".to_owned(),
                    _ => or_dash(row.rates.and_then(|rates| rates.bound), str::to_owned),
                },
            ];
            table.row(cells.into_iter().chain(wide.then(|| row.schedule())).chain([row.nodes(wide)]));
        }
        table
    }

    fn print_totals(&self, model: &Model) -> Result<()> {
        let on_host = self.rows.iter().filter(|row| row.kind == Kind::Host);
        let host_steps = count(on_host.map(|row| row.uses).sum(), "step");
        let (Some(total), Some(run)) = (self.seconds_of(|_| true), self.run_seconds) else {
            return terminal::result(format!("Host path: {host_steps}\nThe device is simulated, so nothing was timed"));
        };
        if self.rows.iter().any(|row| row.rates.is_some_and(|rates| rates.of_roofline > Some(1.0))) {
            terminal::result("A kernel passes the roofline by working from the caches, or by Winograd's savings")?;
        }
        let host = self.seconds_of(|row| row.kind == Kind::Host);
        terminal::result(format!(
            "Host path: {host_steps}, {}, {} of the time",
            or_dash(host, time),
            self.share(host)
        ))?;
        let (total, run, runs) = (time(total), time(run), count(self.runs, "run"));
        let target = plan_report::target(model);
        terminal::result(format!("Total: {total} in steps, {run} a whole run; medians of {runs} on {target}"))
    }
}

impl Row {
    fn new(plan: &Plan, steps: &[&PlannedStep], uses: usize, seconds: Option<f64>, hardware: &Hardware) -> Self {
        let (first, kernel) = (steps[0], steps[0].kernel.map(|kernel| &plan.kernels[kernel]));
        let rates = kernel.zip(seconds.filter(|&seconds| seconds > 0.0));
        Self {
            label: first.label.clone(),
            kind: match kernel {
                Some(_) => Kind::Kernel,
                None if first.label.starts_with("copy") => Kind::Copy,
                None => Kind::Host,
            },
            device: first.device,
            uses,
            seconds,
            rates: rates.map(|(kernel, seconds)| Rates::of(kernel, seconds, hardware)),
            nodes: steps.iter().flat_map(|step| &step.origins).unique().cloned().collect(),
            template: kernel.map(|kernel| kernel.template),
            schedule: kernel.map(|kernel| kernel.schedule.clone()),
            schedule_from: kernel.map(|kernel| kernel.source.to_string()),
        }
    }

    fn schedule(&self) -> String {
        or_dash(self.template.zip(self.schedule.as_ref()), |(template, knobs)| plan_report::schedule(template, knobs))
    }

    fn nodes(&self, all: bool) -> String {
        match &self.nodes[..] {
            [first, others @ ..] if !all && !others.is_empty() => format!("{first} and {} more", others.len()),
            nodes => nodes.join(", "),
        }
    }
}

/// Records further runs of a model that is warm.
pub fn write_trace(model: &rtvm::Model, inputs: &Inputs, runs: Option<usize>, file: &Path) -> Result<()> {
    let wrapped = inputs.named().into_iter().map(|(name, tensor)| (name, internal::wrap(tensor.clone()))).collect_vec();
    let (named, trace) = (wrapped.iter().map(|(name, tensor)| (*name, tensor)).collect_vec(), rtvm::Profile::new());
    let fewest = if internal::runtime(model).hardware().simulated { 1 } else { RUNS[0] };
    (0..runs.unwrap_or(fewest)).try_for_each(|_| model.run_profiled(&named, &trace).map(drop))?;
    Ok(trace.save(file)?)
}

struct Run {
    whole: Duration,
    steps: Vec<Duration>,
}

fn time_runs(mut run: impl FnMut() -> Result<Run>, wanted: Option<usize>) -> Result<Vec<Run>> {
    (0..WARM_UP_RUNS).try_for_each(|_| run().map(drop))?;
    let ([fewest, most], start, mut runs) = (wanted.map_or(RUNS, |runs| [runs; 2]), Instant::now(), Vec::new());
    while runs.len() < fewest || runs.len() < most && start.elapsed() < TIMED_FOR {
        runs.push(run()?);
    }
    Ok(runs)
}

#[test]
fn the_slower_of_arithmetic_and_memory_is_the_roofline() {
    let rates = |flops, bytes| Rates::new(flops, bytes, 0.5, Some((8e9, 2e9)));
    let expected = Rates { gflops: 4.0, gigabytes_per_second: 0.5, of_roofline: Some(0.5), bound: Some("compute") };
    assert_eq!(rates(2e9, 0.25e9), expected);
    assert_eq!((rates(2e9, 0.75e9).of_roofline, rates(2e9, 0.75e9).bound), (Some(0.75), Some("memory")));
}
