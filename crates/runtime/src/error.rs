//! What can go wrong, and what a user should be told although nothing did.

use std::path::PathBuf;
use std::{fmt, io};

pub type Result<T, E = Error> = std::result::Result<T, E>;

const NO_ADAPTER: &str = match cfg!(feature = "wgpu") {
    true => "install a Vulkan, Metal or DX12 driver for the GPU (on Debian, mesa-vulkan-drivers)",
    false => "this program was built without the `wgpu` feature",
};

/// Each message is whole: it includes its cause.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the target '{name}' {reason}; use cpu, cuda, wgpu, or one such as x86_64:avx2, aarch64, spacemit-k1 or cuda:sm_90"
    )]
    Target { name: String, reason: String },
    #[error(
        "CUDA is not available: {0}. Use --target cpu to run here, or --target cuda:sm_90 (or your GPU's number) to \
         compile and inspect without a GPU"
    )]
    NoCuda(String),
    #[error("the CUDA driver failed in {call}: {reason}")]
    Driver { call: &'static str, reason: String },
    /// The driver refused a kernel's text.
    #[error("the CUDA driver cannot assemble a kernel: {0}")]
    Assembly(String),
    #[error("out of GPU memory: {} are needed and {} are free; use a smaller batch or --precision fp16", Size(*needed), Size(*free))]
    DeviceMemory { needed: usize, free: usize },
    #[error("wgpu finds no adapter: {}. Use --target cpu to run here", NO_ADAPTER)]
    NoAdapter,
    #[error("the wgpu adapter has failed: {0}")]
    Adapter(String),
    #[error(
        "the GPU was lost ({0}). Its driver may have been reset because a kernel ran for too long; start the program \
         again, with a smaller batch if it recurs"
    )]
    DeviceLost(String),
    #[error(
        "out of GPU memory{}; use a smaller batch or --precision fp16",
        needed.map_or(String::new(), |bytes| format!(": {} are needed", Size(bytes)))
    )]
    AdapterMemory { needed: Option<usize> },
    #[error("out of memory: {} are needed ({cause})", Size(*bytes))]
    HostMemory { bytes: usize, cause: io::Error },
    #[error("the system refuses executable memory ({0}); RTVM_REFERENCE_ONLY=1 runs without it, slowly")]
    ExecutableMemory(io::Error),
    #[error("input '{name}': {problem}")]
    Input { name: String, problem: String },
    /// A plan was asked for, and nothing says how long an axis is.
    #[error("input '{name}' is {ty}, which leaves axis {axis} open; give its shape with --shapes or --opt-shapes")]
    OpenExtent { name: String, ty: String, axis: usize },
    /// A plan was asked for, and only a run can tell the shapes.
    #[error(
        "the model's shapes depend on its inputs' values, and a run on seeded ones failed ({0}); give sample inputs \
         with --inputs"
    )]
    NeedsSamples(Box<Error>),
    #[error("{}: {problem}", path.display())]
    File { path: PathBuf, problem: String },
    /// A node failed, or no code could be made for it.
    #[error("node '{node}': {problem}")]
    Node { node: String, problem: String },
    #[error(transparent)]
    Graph(#[from] rtvm_ir::Error),
    #[error(transparent)]
    Passes(#[from] rtvm_passes::Error),
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    /// Whether it says only that there is no plan until the user tells more. The model can still be saved and run.
    pub fn awaits_inputs(&self) -> bool {
        matches!(self, Self::OpenExtent { .. } | Self::NeedsSamples(_))
    }
}

/// Something that made a model slower than it could be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// There is no back end for the CPU.
    ReferenceOnly,
    Simulated,
    /// The wgpu adapter is a CPU.
    SoftwareAdapter,
    /// The CPU's integer dot products gave a wrong answer.
    WithoutVnni {
        reason: String,
    },
    /// A module's decisions were made for other hardware or another number of threads.
    OtherHardware {
        made_for: String,
        running_on: String,
    },
    /// A stored schedule could not be used.
    StaleSchedule {
        task: String,
        source: String,
        reason: String,
    },
    /// Tuned schedules of a module for tasks that its plan no longer has.
    UnusedSchedules {
        count: usize,
    },
    /// Nodes of a model for a GPU that have no kernel there.
    OnHost {
        nodes: Vec<String>,
    },
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ReferenceOnly => f.write_str(
                "generated code needs a 64-bit Arm or RISC-V CPU or an x86-64 one with AVX2 and FMA, and \
                 RTVM_REFERENCE_ONLY unset; the model runs on the reference operators, which are right but slow",
            ),
            Self::Simulated => f.write_str("the GPU is a stand-in for tests; its times are not measurements"),
            Self::SoftwareAdapter => f.write_str(
                "the wgpu adapter is a software one, which runs on the CPU; its times say nothing of a GPU, and \
                 --target cpu is far faster",
            ),
            Self::WithoutVnni { reason } => write!(f, "{reason}; int8 layers do without it, which is right but slower"),
            Self::OtherHardware { made_for, running_on } => write!(
                f,
                "the module's schedules were chosen for {made_for} and are set aside on {running_on}; tune here for \
                 the best speed"
            ),
            Self::StaleSchedule { task, source, reason } => {
                write!(f, "the schedule for {task} from {source} is set aside: {reason}")
            }
            Self::UnusedSchedules { count } => write!(
                f,
                "{count} of the module's tuned schedules fit no task under these options and this version; tune again \
                 for the best speed"
            ),
            Self::OnHost { nodes } => {
                const SHOWN: usize = 8;
                write!(f, "these nodes have no GPU kernel and run on the CPU: ")?;
                f.write_str(&nodes[..nodes.len().min(SHOWN)].join(", "))?;
                if nodes.len() > SHOWN { write!(f, " and {} more", nodes.len() - SHOWN) } else { Ok(()) }
            }
        }
    }
}

/// A number of bytes, for people.
pub(crate) struct Size(pub usize);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(|(shift, _)| self.0 >> shift > 0) {
            Some((shift, unit)) => write!(f, "{:.1} {unit}", self.0 as f64 / f64::from(1 << shift)),
            None => write!(f, "{} bytes", self.0),
        }
    }
}
