//! What a worker does for each request.

use std::fs::File;
use std::io::{Read, Seek};
use std::time::Instant;

use rtvm_ir::Task;
use rtvm_kernels::Space;
use rtvm_runtime::{Bench, Hardware, Model, Module, TaskBench, system};

use super::variant::Variant;
use super::{Answer, machine};
use crate::runner::protocol::{Edition, Greeting, Hello, Reply, Request, SECONDS, Tensors};
use crate::runner::wire::Attachment;

/// Benches are kept, with their references, while their tasks' tensors add up to no more than this.
const CACHED_BYTES: usize = 1 << 30;
/// A bench takes several times its task's bytes, so they may add up to only this fraction of the free memory.
const CACHED_FRACTION: usize = 16;
const MOST_RUNS: usize = 100_000;
const MOST_VARIANTS: usize = 16;
const SEED: u64 = 1;
/// A clock too coarse for a step still must not report that it took no time.
const SHORTEST: f64 = SECONDS.start;

struct Cached {
    key: String,
    /// Of the task's tensors.
    bytes: usize,
    bench: TaskBench,
}

pub(super) struct Worker {
    hardware: Hardware,
    /// As it was at the start.
    free_bytes: Option<usize>,
    bench: Option<Bench>,
    /// The selected one is last.
    tasks: Vec<Cached>,
    model: Option<Model>,
    variants: Vec<Variant>,
}

impl Worker {
    pub fn open(hello: serde_json::Value) -> Answer<Worker> {
        Edition::agree(&Edition::of(&hello)?, &Edition::own())?;
        let Hello { target, threads, .. } = serde_json::from_value(hello)?;
        let hardware = Hardware::resolve(&target, threads)?;
        hardware.require_present()?;
        let free_bytes = system::free_bytes();
        Ok(Worker { hardware, free_bytes, bench: None, tasks: Vec::new(), model: None, variants: Vec::new() })
    }

    pub fn greeting(&self) -> Greeting {
        let (hardware, device) = (self.hardware.for_elsewhere(), machine::device(&self.hardware));
        Greeting { hardware, device, place: machine::place(), memory: self.free_bytes }
    }

    pub fn answer(&mut self, request: Request, attached: Option<File>) -> Answer<(Reply, Attachment)> {
        let (mut times, started) = (Vec::new(), Instant::now());
        match request {
            Request::Prepare { weight_bytes } => {
                self.forget_all();
                self.bench = Some(Bench::new(&self.hardware, weight_bytes)?);
            }
            Request::Select { task, template, template_version } => self.select(&task, &template, template_version)?,
            Request::Prefetch(schedules) => self.selected()?.prefetch(&schedules),
            Request::Measure(schedule, effort) => {
                limit_runs(effort.min_runs)?;
                match self.selected()?.measure(&schedule, &effort) {
                    Ok(_) if self.hardware.simulated => {}
                    Ok(timing) => times.push(timing.seconds),
                    Err(failure) => return Ok((Reply::Rejected(failure), Attachment::None)),
                }
            }
            Request::LoadModel => {
                self.forget_all();
                let module = Module::from_file(attached.ok_or("no module is attached")?)?;
                self.model = Some(Model::from_module(module, Vec::new())?);
                times.push(started.elapsed().as_secs_f64());
            }
            Request::UseInputs(tensors) => {
                let mut bytes = Vec::new();
                if let Some(mut file) = attached {
                    file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
                }
                self.model = Some(self.model()?.with_samples(tensors.cut_from(&bytes)?)?);
            }
            Request::AddVariant(_) if self.variants.len() == MOST_VARIANTS => {
                return Err(format!("it keeps at most {MOST_VARIANTS} variants of a model").into());
            }
            Request::AddVariant(schedules) => {
                self.variants.push(Variant::new(self.model()?, schedules)?);
                times.push(started.elapsed().as_secs_f64());
            }
            Request::Profile(variant) => times = self.variant(variant)?.task_seconds()?,
            Request::Steps(variant) => times = self.variant(variant)?.step_seconds()?,
            Request::Run { variant, untimed, timed } => {
                limit_runs(untimed.max(timed))?;
                let variant = self.variant(variant)?;
                (0..untimed).try_for_each(|_| variant.run().map(drop))?;
                let runs = (0..timed).map(|_| variant.run().map(|(seconds, device)| (seconds.max(SHORTEST), device)));
                return Ok((Reply::Ran(runs.collect::<Answer<_>>()?), Attachment::None));
            }
            Request::Outputs(variant) => {
                let outputs = self.variant(variant)?.outputs()?.to_vec();
                let reply = Reply::Outputs { tensors: Tensors::of(&outputs), peak_bytes: system::peak_bytes() };
                return Ok((reply, Attachment::Tensors(outputs)));
            }
        }
        Ok((Reply::Done(times.into_iter().map(|seconds| seconds.max(SHORTEST)).collect()), Attachment::None))
    }

    /// Trials and the whole model never need memory at once.
    fn forget_all(&mut self) {
        self.tasks.clear();
        self.variants.clear();
        (self.bench, self.model) = (None, None);
    }

    fn select(&mut self, task: &Task, template: &str, template_version: u32) -> Answer<()> {
        let key = task.key();
        if let Some(index) = self.tasks.iter().position(|cached| cached.key == key) {
            self.tasks[index..].rotate_left(1);
            return Ok(());
        }
        let bytes = task.operands().fold(0usize, |sum, (value, operand)| {
            let shape = task.graph.ty(value).extents();
            let elements = operand.buffer_len(&shape).max(shape.iter().product());
            sum.saturating_add(elements.saturating_mul(operand.storage.size()))
        });
        if let Some(free) = self.free_bytes.filter(|&free| bytes > free) {
            return Err(format!("its tensors take {} MiB, and {} MiB are free", bytes >> 20, free >> 20).into());
        }
        let space = Space::of(task, &self.hardware.target)?;
        if (space.template(), space.version()) != (template, template_version) {
            let own = format!("{} v{}", space.template(), space.version());
            return Err(format!("its template is {own}, not {template} v{template_version}; use one build").into());
        }
        let room = self.free_bytes.map_or(CACHED_BYTES, |free| CACHED_BYTES.min(free / CACHED_FRACTION));
        while !self.tasks.is_empty() && bytes + self.tasks.iter().map(|cached| cached.bytes).sum::<usize>() > room {
            self.tasks.remove(0);
        }
        let bench = self.bench.as_ref().ok_or("no device is prepared")?.task(task, SEED)?;
        self.tasks.push(Cached { key, bytes, bench });
        Ok(())
    }

    fn selected(&mut self) -> Answer<&mut TaskBench> {
        Ok(&mut self.tasks.last_mut().ok_or("no task is selected")?.bench)
    }

    fn model(&self) -> Answer<&Model> {
        Ok(self.model.as_ref().ok_or("no model is loaded")?)
    }

    fn variant(&mut self, variant: usize) -> Answer<&mut Variant> {
        Ok(self.variants.get_mut(variant).ok_or("there is no such variant")?)
    }
}

fn limit_runs(runs: usize) -> Answer<()> {
    if runs > MOST_RUNS { Err(format!("{runs} runs at once pass the limit of {MOST_RUNS}").into()) } else { Ok(()) }
}
