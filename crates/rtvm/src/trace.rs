//! A profile as a JSON trace with ONNX Runtime's fields.

use std::io::{self, BufWriter, Write};
use std::time::{Duration, Instant};

use rtvm_ir::{DType, TensorType};
use rtvm_runtime::{Device, Passage, StepFacts};
use serde_json::{Value, json};

/// One run, or other work of the caller's.
pub struct Span {
    pub name: &'static str,
    pub thread: u64,
    pub started: Instant,
    pub ended: Instant,
    pub passages: Vec<Passage>,
    /// Whether the GPU is a stand-in, whose times mean nothing.
    pub simulated: bool,
}

/// Times count from `origin`. `left_out` is the number of later runs that were not recorded.
pub fn write(file: impl Write, origin: Instant, spans: &[Span], left_out: usize) -> io::Result<()> {
    let (mut out, mut separator) = (BufWriter::new(file), "\n");
    out.write_all(b"[")?;
    for (index, span) in spans.iter().enumerate() {
        let is_cut_short = left_out > 0 && index + 1 == spans.len();
        let arguments = if is_cut_short { json!({"later_runs_left_out": left_out}) } else { json!({}) };
        let whole = span.event(origin, "Session", span.name, [span.started, span.ended], arguments);
        for event in [whole].into_iter().chain(span.step_events(origin)) {
            write!(out, "{}{event}", std::mem::replace(&mut separator, ",\n"))?;
        }
    }
    out.write_all(b"\n]\n")?;
    out.flush()
}

impl Span {
    /// In whole microseconds, as ONNX Runtime's are. Rounding the ends, not the lengths, keeps events nested.
    fn event(&self, origin: Instant, category: &str, name: &str, ends: [Instant; 2], arguments: Value) -> Value {
        let [start, end] = ends.map(|time| time.duration_since(origin).as_micros() as u64);
        json!({
            "cat": category, "name": name, "ph": "X", "pid": std::process::id(), "tid": self.thread,
            "ts": start, "dur": end - start, "args": arguments,
        })
    }

    fn step_events(&self, origin: Instant) -> Vec<Value> {
        let is_hidden = |step: &StepFacts| self.simulated && step.device == Device::Cuda;
        let (mut events, mut clock) = (Vec::new(), self.started);
        for passage in &self.passages {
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
                let end = (clock + time).min(self.ended);
                events.push(self.event(origin, "Node", &name, [clock, end], arguments));
                clock = end;
            }
        }
        events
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
