//! Target names, and what the hardware behind them is.

use std::fmt;

use rtvm_kir::{Cpu, Family, Gpu, Isa, Target};
use serde::{Deserialize, Serialize};

use crate::chip::{self, Chip, slug};
use crate::{Error, Result, cuda, wgpu};

/// Set to anything but `0`, this variable makes the CPU count as one that has no back end.
pub const REFERENCE_ONLY: &str = "RTVM_REFERENCE_ONLY";
/// Lowers the limits of wgpu's adapters and turns their features off, as in `bindings=8,subgroups=0`.
pub const WGPU_LIMITS: &str = "RTVM_WGPU_LIMITS";

const OLDEST_SM: u32 = 60;
pub(crate) const MOST_THREADS: usize = 1024;

/// Where a step runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    Cpu,
    Cuda,
    Wgpu,
}

impl Device {
    /// Where a step runs that the passes have placed on `side`, if this is the target's device.
    pub(crate) fn or_host(self, side: rtvm_passes::Device) -> Self {
        if side == rtvm_passes::Device::Gpu { self } else { Self::Cpu }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::Wgpu => "wgpu",
        })
    }
}

/// One of wgpu's adapters.
#[derive(Clone)]
pub(crate) struct Description {
    pub name: String,
    pub key: String,
    pub gpu: Gpu,
}

/// What a target name stands for on this machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    /// The target name that was asked for.
    pub name: String,
    /// The chip, for people.
    pub description: String,
    /// The same on any two machines whose measurements can stand for each other.
    pub key: String,
    /// The threads that share a kernel's work; 1 on a GPU.
    pub threads: usize,
    pub target: Target,
    /// Whether this machine has it. If not, models can be compiled and inspected but not run.
    pub present: bool,
    /// Whether it is a stand-in for tests, whose times mean nothing.
    pub simulated: bool,
    /// Whether this process runs under an emulator such as qemu. Its times say nothing of a real chip, whose key differs.
    pub emulated: bool,
    /// Whether a back end generates code for it. If not, every node runs as a reference operator.
    pub compiled: bool,
    /// The N of `wgpu:N`, if it is one of wgpu's adapters.
    #[serde(default)]
    pub adapter: Option<usize>,
    pub(crate) host_threads: usize,
    /// Why instructions that the CPU claims to have are not used.
    pub(crate) doubt: Option<String>,
    /// The peak rate of one core, if another machine has measured it.
    pub(crate) measured_core_flops: Option<f64>,
}

impl Hardware {
    /// A name that spells out an instruction set means this machine if that has it, and else a typical chip.
    /// `threads` defaults to the cores that affinity and cgroup quota leave to the process.
    pub fn resolve(name: &str, threads: Option<usize>) -> Result<Self> {
        let threads = threads.unwrap_or_else(usable_cores);
        if !(1..=MOST_THREADS).contains(&threads) {
            return Err(Error::Invalid(format!("{threads} threads were asked for; give 1 to {MOST_THREADS}")));
        }
        let refuse = |reason: &str| Err(Error::Target { name: name.to_owned(), reason: reason.to_owned() });
        let hardware = match name.split_once(':').unwrap_or((name, "")) {
            _ if name == "cpu" => Self::host(threads),
            _ if name == "cuda" => Self::installed_gpu(threads)?,
            ("cuda", capability) => match capability.strip_prefix("sm_").and_then(|sm| sm.parse().ok()) {
                Some(sm @ OLDEST_SM..1000) => (Self::installed_gpu(threads).ok())
                    .filter(|gpu| matches!(&gpu.target, Target::Gpu(gpu) if gpu.sm == sm))
                    .unwrap_or_else(|| Self::typical(name, Target::Gpu(Gpu::typical(sm)), threads)),
                _ if capability.parse::<usize>().is_ok() => {
                    return refuse("has a GPU's number, which belongs in CUDA_VISIBLE_DEVICES");
                }
                _ => return refuse("needs a compute capability of sm_60 or later"),
            },
            _ if name == "wgpu" => match Self::adapters(threads)?.into_iter().next() {
                Some(best) => best,
                None => return Self::resolve("wgpu:generic", Some(threads)),
            },
            ("wgpu", choice) => Self::named_adapter(name, choice, threads)?,
            _ => match chip::named_isa(name) {
                Ok(isa) => Self::named_cpu(name, isa, threads),
                Err(reason) => return refuse(&reason),
            },
        };
        Ok(Self { name: name.to_owned(), ..hardware })
    }

    /// Where kernels run.
    pub fn device(&self) -> Device {
        match self.target {
            Target::Cpu(_) => Device::Cpu,
            Target::Gpu(Gpu { adapter: None, .. }) => Device::Cuda,
            Target::Gpu(_) => Device::Wgpu,
        }
    }

    /// Whether it is a CPU that plays a GPU for wgpu.
    pub fn is_software(&self) -> bool {
        matches!(&self.target, Target::Gpu(gpu) if gpu.is_software())
    }

    /// The target name that describes this hardware on a machine that lacks it.
    pub fn portable_name(&self) -> String {
        match &self.target {
            Target::Cpu(cpu) if self.compiled => chip::target_name(cpu.isa),
            Target::Cpu(_) => "cpu".to_owned(),
            Target::Gpu(Gpu { adapter: Some(adapter), .. }) => format!("wgpu:{}", adapter.family.name()),
            Target::Gpu(gpu) => format!("cuda:sm_{}", gpu.sm),
        }
    }

    /// Fails, with the reason, unless code for this hardware can run here.
    pub fn require_present(&self) -> Result<()> {
        if self.present {
            return Ok(());
        }
        if self.name == self.device().to_string() {
            let chip = &self.description;
            return Err(Error::Invalid(format!("the model is compiled for a runner's {chip}; save it, and load that")));
        }
        let found = Self::resolve(&self.device().to_string(), None)?;
        if !found.present {
            return Err(Error::NoAdapter);
        }
        let (name, device) = (&self.name, self.device());
        Err(Error::Invalid(format!("{name} cannot run on this {}; use --target {device}", found.description)))
    }

    fn typical(name: &str, target: Target, host_threads: usize) -> Self {
        Self {
            name: name.to_owned(),
            description: format!("typical {name} chip"),
            key: name.to_owned(),
            threads: if matches!(target, Target::Cpu(_)) { host_threads } else { 1 },
            target,
            present: false,
            simulated: false,
            emulated: false,
            compiled: true,
            adapter: None,
            host_threads,
            doubt: None,
            measured_core_flops: None,
        }
    }

    /// This machine, with its best instructions.
    pub(crate) fn host(threads: usize) -> Self {
        let is_allowed = std::env::var_os(REFERENCE_ONLY).is_none_or(|value| value == "0" || value.is_empty());
        Self::host_with(Chip::here().isa.filter(|_| is_allowed), threads)
    }

    /// This machine, held to an instruction set that it has, or to the reference operators.
    pub(crate) fn host_with(isa: Option<Isa>, threads: usize) -> Self {
        let chip @ Chip { description, identity, emulated, .. } = Chip::here();
        let cpu = chip.core(isa.unwrap_or(Isa::Avx2), threads);
        let instructions = isa.map_or_else(|| "reference".to_owned(), |isa| isa.to_string());
        let key = format!("{identity}-{instructions}-{}k-{}k-{}k", cpu.l1 >> 10, cpu.l2 >> 10, cpu.l3 >> 10);
        Self {
            description: if *emulated { format!("emulated {description}") } else { description.clone() },
            key: if *emulated { format!("emulated-{key}") } else { key },
            present: true,
            emulated: *emulated,
            compiled: isa.is_some(),
            ..Self::typical("cpu", Target::Cpu(cpu), threads)
        }
    }

    fn named_cpu(name: &str, isa: Isa, threads: usize) -> Self {
        let host = (isa.architecture() == std::env::consts::ARCH).then(|| Self::host(threads));
        match host.as_ref().and_then(Self::isa) {
            // This name leaves the dot products open.
            Some(best) if name == "aarch64" => Self::host_with(Some(best), threads),
            Some(best) if chip::includes(best, isa) => Self::host_with(Some(isa), threads),
            _ => Self {
                key: chip::target_name(isa),
                ..Self::typical(name, Target::Cpu(Cpu::typical(isa, threads)), threads)
            },
        }
    }

    /// What code is generated in, for a CPU that has a back end.
    pub(crate) fn isa(&self) -> Option<Isa> {
        if let Target::Cpu(cpu) = &self.target { self.compiled.then_some(cpu.isa) } else { None }
    }

    /// The best comes first.
    fn adapters(host_threads: usize) -> Result<Vec<Self>> {
        let hardware = |(number, Description { name, key, gpu })| {
            let typical = Self::typical(&format!("wgpu:{number}"), Target::Gpu(gpu), host_threads);
            Self { description: name, key, present: true, adapter: Some(number), ..typical }
        };
        Ok(wgpu::describe()?.into_iter().enumerate().map(hardware).collect())
    }

    /// `choice` is an adapter's number or a family.
    fn named_adapter(name: &str, choice: &str, threads: usize) -> Result<Self> {
        let family = Family::ALL.into_iter().find(|family| family.name() == choice);
        if let Some(family) = family {
            let own = Self::adapters(threads)?.into_iter().find(|adapter| adapter.portable_name() == name);
            return Ok(own.unwrap_or_else(|| Self::typical(name, Target::Gpu(Gpu::of_family(family)), threads)));
        }
        let Ok(number) = choice.parse::<usize>() else {
            let reason = format!("needs an adapter's number, or one of {}", Family::ALL.map(Family::name).join(", "));
            return Err(Error::Target { name: name.to_owned(), reason });
        };
        let adapters = Self::adapters(threads)?;
        let last = adapters.len().checked_sub(1).ok_or(Error::NoAdapter)?;
        adapters.into_iter().nth(number).ok_or_else(|| {
            Error::Invalid(format!(
                "there is no adapter {name}; the last is wgpu:{last}, and `rtvm devices` lists them"
            ))
        })
    }

    fn installed_gpu(host_threads: usize) -> Result<Self> {
        let (description, gpu) = cuda::describe()?;
        if gpu.sm < OLDEST_SM {
            return Err(Error::NoCuda(format!("the {description} is sm_{}, older than sm_{OLDEST_SM}", gpu.sm)));
        }
        let key = format!("{}-sm_{}-{}sm", slug(&description), gpu.sm, gpu.multiprocessors);
        let simulated = key.contains("stand-in");
        Ok(Self { description, key, present: true, simulated, ..Self::typical("cuda", Target::Gpu(gpu), host_threads) })
    }
}

/// Each device, or why this machine has none of a kind.
pub fn devices() -> Vec<Result<Hardware>> {
    let adapters = match Hardware::adapters(usable_cores()) {
        Ok(found) if found.is_empty() => vec![Err(Error::NoAdapter)],
        Ok(found) => found.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error)],
    };
    ["cpu", "cuda"].map(|name| Hardware::resolve(name, None)).into_iter().chain(adapters).collect()
}

pub(crate) fn usable_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS)
}
