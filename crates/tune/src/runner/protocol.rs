//! What a tuner and its worker say to each other. The tuner opens with a [`Hello`], and each request has one reply.

use std::ops::Range;
use std::time::Duration;

use rtvm_ir::{DType, Task, Tensor};
use rtvm_kernels::Schedule;
use rtvm_runtime::{DeviceTimes, Effort, Failure, Hardware};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const VERSION: u32 = 1;
/// How often a worker says that it is [alive](Reply::Alive).
pub(super) const BEAT: Duration = Duration::from_secs(1);
/// The times that a worker may report. They leave room, within those that a record may have, to take drift out.
pub(super) const SECONDS: Range<f64> = 1e-9..1e6;
const MOST_QUOTED_CHARS: usize = 1000;

/// The part of an opening message that every version can read.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Edition {
    version: u32,
    #[serde(default)]
    release: String,
}

impl Edition {
    pub fn own() -> Self {
        Self { version: VERSION, release: env!("CARGO_PKG_VERSION").to_owned() }
    }

    pub fn of(message: &Value) -> Result<Self, String> {
        Self::deserialize(message).map_err(|error| format!("its first message has no version ({error})"))
    }

    /// Releases must match too, since the tuner searches the spaces of the worker's templates.
    pub fn agree(tuner: &Self, worker: &Self) -> Result<(), String> {
        let name = |edition: &Self| format!("rtvm {} (protocol {})", edition.release, edition.version);
        if tuner == worker {
            return Ok(());
        }
        Err(format!("the worker is {} and the tuner {}; install one version on both", name(worker), name(tuner)))
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    #[serde(flatten)]
    pub edition: Edition,
    pub target: String,
    pub threads: Option<usize>,
}

/// The worker's account of its machine. Records are keyed by this, not by what the tuner's own machine has.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Greeting {
    pub hardware: Hardware,
    /// Such as `cuda-1`. Tuners that name the same device at the same place take turns.
    pub device: String,
    pub place: u64,
    /// The bytes of memory that are free for the worker, if the system tells.
    pub memory: Option<usize>,
}

impl Greeting {
    pub(super) fn to_message(&self) -> serde_json::Result<Value> {
        let mut message = serde_json::to_value(Edition::own())?;
        message["machine"] = serde_json::to_value(self)?;
        Ok(message)
    }

    pub(super) fn from_message(message: &Value) -> Result<Self, String> {
        Edition::agree(&Edition::own(), &Edition::of(message)?)?;
        let greeting = Self::deserialize(&message["machine"])
            .map_err(|error| format!("its greeting is damaged, or from another build of rtvm ({error})"))?;
        Ok(Self { hardware: greeting.hardware.adopted(None).map_err(|error| error.to_string())?, ..greeting })
    }
}

/// A description of each, unless the measurements of the two can stand for each other.
pub(super) fn unlike(a: &Hardware, b: &Hardware) -> Option<[String; 2]> {
    let describe = |Hardware { description, key, threads, .. }: &Hardware| {
        format!("{description} ({key}) with {threads} thread{}", if *threads == 1 { "" } else { "s" })
    };
    ((&a.key, a.threads, a.emulated) != (&b.key, b.threads, b.emulated)).then(|| [a, b].map(describe))
}

/// What a worker said, in a form that can be printed and stored.
pub(super) fn quotable(text: &str) -> String {
    text.chars().take(MOST_QUOTED_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// The element type and shape of each tensor in an attachment.
#[derive(Serialize, Deserialize)]
pub(super) struct Tensors(Vec<(DType, Vec<usize>)>);

impl Tensors {
    pub fn of(tensors: &[Tensor]) -> Self {
        Self(tensors.iter().map(|tensor| (tensor.dtype(), tensor.shape().to_vec())).collect())
    }

    pub fn cut_from(self, mut bytes: &[u8]) -> Result<Vec<Tensor>, String> {
        let misfit = || "the arrays' shapes do not match their bytes".to_owned();
        let tensors = self.0.into_iter().map(|(dtype, shape)| {
            let length = shape.iter().try_fold(dtype.size(), |length, &extent| length.checked_mul(extent));
            let own = length.and_then(|length| bytes.split_off(..length)).ok_or_else(misfit)?;
            Tensor::from_bytes(dtype, shape, own).map_err(|error| error.to_string())
        });
        let tensors = tensors.collect::<Result<_, _>>()?;
        if bytes.is_empty() { Ok(tensors) } else { Err(misfit()) }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Request {
    /// Sets the device up for trials. The size of the model's weights decides how cold a kernel finds its own.
    Prepare {
        weight_bytes: usize,
    },
    /// Makes this the task of the following requests, computing its reference if that is not cached.
    Select {
        task: Box<Task>,
        template: String,
        template_version: u32,
    },
    /// Assembles these candidates together, ahead of their trials.
    Prefetch(Vec<Schedule>),
    /// Checks, then times.
    Measure(Schedule, Effort),
    /// Loads the attached module, and gives the seconds that took.
    LoadModel,
    /// Attached are the inputs to run the model on. Without this request they are seeded.
    UseInputs(Tensors),
    /// Compiles the model with these schedules, by task key, and gives the seconds. Variants are numbered from 0.
    AddVariant(Vec<(String, Schedule)>),
    /// The seconds of one use of each task of a variant, in the order given, after a run to warm the caches.
    Profile(usize),
    /// The seconds of a variant's whole run, and then of each of its steps.
    Steps(usize),
    Run {
        variant: usize,
        untimed: usize,
        timed: usize,
    },
    /// Those of a variant's last run.
    Outputs(usize),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reply {
    /// See [`Greeting::to_message`].
    Greeting(Value),
    /// Sent at every [`BEAT`], unasked. It tells a candidate that hangs from a runner that does.
    Alive {
        /// How long the worker has been at the request in hand; 0 if it has none.
        busy_beats: u32,
        frames_received: u64,
    },
    /// With the times that were asked for, if any.
    Done(Vec<f64>),
    /// The seconds of each timed run, and the GPU's share.
    Ran(Vec<(f64, DeviceTimes)>),
    /// The outputs are attached. `peak_bytes` is the most memory that the worker has had resident.
    Outputs {
        tensors: Tensors,
        peak_bytes: Option<usize>,
    },
    Rejected(Failure),
    Error(String),
}

impl Reply {
    pub fn from_json(json: &[u8]) -> serde_json::Result<Self> {
        let mut reply = serde_json::from_slice(json)?;
        if let Self::Error(reason)
        | Self::Rejected(Failure::Invalid(reason) | Failure::Wrong(reason) | Failure::Fault(reason)) = &mut reply
        {
            *reason = quotable(reason);
        }
        Ok(reply)
    }
}
