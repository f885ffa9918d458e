//! A record of runs, kernel by kernel, and the trace that it is written as.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rtvm_ir::{DType, TensorType};
use rtvm_runtime::{Device, Passage, StepFacts};
use serde_json::{Value, json};

use crate::{Error, Model, Result, Tensor};

/// Later runs are not recorded, so that a forgotten profile cannot fill the memory.
const MOST_EVENTS: usize = 1_000_000;

/// What [`Model::run_profiled`] records into. Any number of threads may share one.
///
/// ```no_run
/// # fn profile(model: &rtvm::Model, image: &rtvm::Tensor) -> rtvm::Result<()> {
/// let profile = rtvm::Profile::new();
/// model.run_profiled(&[("data", image)], &profile)?;
/// profile.save("trace.json")
/// # }
/// ```
pub struct Profile {
    origin: Instant,
    recorded: Mutex<Recorded>,
}

#[derive(Default)]
struct Recorded {
    spans: Vec<Span>,
    events: usize,
    left_out: usize,
}

struct Span {
    name: &'static str,
    thread: u64,
    started: Instant,
    ended: Instant,
    passages: Vec<Passage>,
    /// Whether the GPU is a stand-in, whose times mean nothing.
    simulated: bool,
}

impl Model {
    /// Like [`Model::run`], and adds each kernel's time to `profile`. On a GPU the times are the device's own.
    pub fn run_profiled(&self, inputs: &[(&str, &Tensor)], profile: &Profile) -> Result<Vec<Tensor>> {
        let started = Instant::now();
        let inputs: Vec<_> = inputs.iter().map(|&(name, tensor)| (name, &tensor.0)).collect();
        let (outputs, passages) = self.inner.run_timed(&inputs).map_err(Error::from_runtime)?;
        profile.add("model_run", started, passages, self.inner.hardware().simulated);
        Ok(outputs.into_iter().map(Tensor).collect())
    }
}

impl Default for Profile {
    fn default() -> Self {
        Self::new()
    }
}

impl Profile {
    /// An empty profile, whose clock starts now.
    pub fn new() -> Self {
        Self { origin: Instant::now(), recorded: Mutex::default() }
    }

    /// Adds work of the caller's own, such as loading, that has lasted from `started` until now.
    pub fn mark(&self, name: &'static str, started: Instant) {
        self.add(name, started, Vec::new(), false);
    }

    /// Writes the first million events as a JSON trace with ONNX Runtime's fields, which Perfetto opens.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        rtvm_runtime::write_atomically(path, |file| self.write(file))
            .map_err(|error| Error::new(format!("{}: cannot write it: {error}", path.display())))
    }

    fn recorded(&self) -> MutexGuard<'_, Recorded> {
        self.recorded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, name: &'static str, started: Instant, passages: Vec<Passage>, simulated: bool) {
        static THREADS: AtomicU64 = AtomicU64::new(1);
        thread_local!(static THREAD: u64 = THREADS.fetch_add(1, Ordering::Relaxed));

        let span = Span { name, thread: THREAD.with(|id| *id), started, ended: Instant::now(), passages, simulated };
        let mut recorded = self.recorded();
        if recorded.events >= MOST_EVENTS {
            recorded.left_out += 1;
            return;
        }
        recorded.events += 1 + span.passages.iter().map(|passage| passage.steps.len()).sum::<usize>();
        recorded.spans.push(span);
    }

    fn write(&self, file: &mut File) -> io::Result<()> {
        let (recorded, mut out) = (self.recorded(), BufWriter::new(file));
        out.write_all(b"[")?;
        let mut separator = "\n";
        let mut emit = |event: Value| write!(out, "{}{event}", std::mem::replace(&mut separator, ",\n"));
        for (index, span) in recorded.spans.iter().enumerate() {
            // Whole microseconds, as ONNX Runtime's are. Rounding the ends, not the lengths, keeps events nested.
            let event = |category: &str, name: &str, [start, end]: [Instant; 2], arguments: Value| {
                let [start, end] = [start, end].map(|time| time.duration_since(self.origin).as_micros() as u64);
                json!({
                    "cat": category, "name": name, "ph": "X", "pid": std::process::id(), "tid": span.thread,
                    "ts": start, "dur": end - start, "args": arguments,
                })
            };
            let is_cut_short = recorded.left_out > 0 && index + 1 == recorded.spans.len();
            let arguments = if is_cut_short { json!({"later_runs_left_out": recorded.left_out}) } else { json!({}) };
            emit(event("Session", span.name, [span.started, span.ended], arguments))?;

            let mut clock = span.started;
            for passage in &span.passages {
                let is_hidden = |step: &StepFacts| span.simulated && step.device == Device::Cuda;
                let times = passage.steps.iter().zip(&passage.times);
                let times = times.map(|(step, &time)| if is_hidden(step) { Duration::ZERO } else { time });
                // Steps follow each other with no gap, and the last ends with its passage.
                clock = passage.ended.checked_sub(times.clone().sum()).map_or(clock, |start| start.max(clock));
                for (index, (step, time)) in passage.steps.iter().zip(times).enumerate() {
                    let name = format!("{}_kernel_time", step.origins.first().unwrap_or(&step.label));
                    let mut arguments = arguments_of(step, index, passage.rounds);
                    if is_hidden(step) {
                        arguments["simulated"] = true.into();
                    }
                    let end = (clock + time).min(span.ended);
                    emit(event("Node", &name, [std::mem::replace(&mut clock, end), end], arguments))?;
                }
            }
        }
        out.write_all(b"\n]\n")?;
        out.flush()
    }
}

/// ONNX Runtime writes its numbers as strings.
fn arguments_of(step: &StepFacts, index: usize, rounds: usize) -> Value {
    let typed = |types: &[TensorType]| types.iter().map(|ty| json!({onnx_name(ty.dtype): ty.extents()})).collect();
    let bytes = |ty: &TensorType| ty.extents().iter().product::<usize>() * ty.dtype.size();
    json!({
        "op_name": camel_case(step.operator),
        "provider": match step.device {
            Device::Cpu => "CPUExecutionProvider",
            Device::Cuda => "CUDAExecutionProvider",
            Device::Wgpu => "WebGpuExecutionProvider",
        },
        "node_index": index.to_string(),
        "input_type_shape": Value::Array(typed(&step.inputs)),
        "output_type_shape": Value::Array(typed(&step.outputs)),
        "output_size": step.outputs.iter().map(bytes).sum::<usize>().to_string(),
        "kernel": step.label,
        "nodes": step.origins,
        "rounds": rounds,
    })
}

fn onnx_name(dtype: DType) -> String {
    let bits = 8 * dtype.size();
    match dtype {
        DType::F32 => "float".to_owned(),
        DType::F64 => "double".to_owned(),
        DType::F16 => "float16".to_owned(),
        DType::BF16 => "bfloat16".to_owned(),
        DType::Bool => "bool".to_owned(),
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => format!("int{bits}"),
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => format!("uint{bits}"),
    }
}

/// `mat_mul` as ONNX spells it: `MatMul`.
fn camel_case(name: &str) -> String {
    name.replace("matmul", "mat_mul").split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}
