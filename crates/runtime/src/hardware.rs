//! Target names, and what the hardware behind them is.

use std::fmt;

use rtvm_kir::{Cpu, Gpu, Isa, NeonDot, Target};
use serde::Serialize;

use crate::{Error, Result, cuda, vnni};

/// Set to anything but `0`, this variable makes the CPU count as one that has no back end.
pub const REFERENCE_ONLY: &str = "RTVM_REFERENCE_ONLY";

const OLDEST_SM: u32 = 60;
const MOST_THREADS: usize = 1024;

/// Where a step runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    Cpu,
    Cuda,
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
        })
    }
}

/// What a target name stands for on this machine.
#[derive(Clone, Debug, PartialEq)]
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
    /// Whether a back end generates code for it. If not, every node runs as a reference operator.
    pub compiled: bool,
    pub(crate) host_threads: usize,
    /// Why instructions that the CPU claims to have are not used.
    pub(crate) doubt: Option<String>,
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
            ("x86_64", "avx2") => Some(Self::plain_host(threads))
                .filter(|host| host.compiled)
                .unwrap_or_else(|| Self::typical(name, Target::Cpu(Cpu::avx2(threads)), threads)),
            ("cuda", capability) => match capability.strip_prefix("sm_").and_then(|sm| sm.parse().ok()) {
                Some(sm @ OLDEST_SM..1000) => (Self::installed_gpu(threads).ok())
                    .filter(|gpu| matches!(&gpu.target, Target::Gpu(gpu) if gpu.sm == sm))
                    .unwrap_or_else(|| Self::typical(name, Target::Gpu(Gpu::typical(sm)), threads)),
                _ => return refuse("needs a compute capability of sm_60 or later"),
            },
            ("x86_64" | "aarch64" | "riscv64" | "spacemit-k1", _) => match named_isa(name) {
                Ok(isa) => Self::typical(name, Target::Cpu(Cpu::typical(isa, threads)), threads),
                Err(reason) => return refuse(reason),
            },
            ("wgpu", _) => return refuse("has no back end in this version"),
            _ => return refuse("is unknown"),
        };
        Ok(Self { name: name.to_owned(), ..hardware })
    }

    /// Where kernels run.
    pub fn device(&self) -> Device {
        match self.target {
            Target::Cpu(_) => Device::Cpu,
            Target::Gpu(_) => Device::Cuda,
        }
    }

    /// The target name that describes this hardware on a machine that lacks it.
    pub(crate) fn portable_name(&self) -> String {
        match &self.target {
            Target::Cpu(_) if self.compiled => "x86_64:avx2".to_owned(),
            Target::Cpu(_) => "cpu".to_owned(),
            Target::Gpu(gpu) => format!("cuda:sm_{}", gpu.sm),
        }
    }

    /// Fails, with the reason, unless code for this hardware can run here.
    pub fn require_present(&self) -> Result<()> {
        if self.present {
            return Ok(());
        }
        let found = Self::resolve(&self.device().to_string(), None)?;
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
            compiled: true,
            host_threads,
            doubt: None,
        }
    }

    /// This machine, with the best instructions that have passed their check.
    pub(crate) fn host(threads: usize) -> Self {
        let mut host = Self::plain_host(threads);
        if let Some((isa, doubt)) = host.compiled.then(|| vnni::choice(&host))
            && let Target::Cpu(cpu) = &mut host.target
        {
            host.key = host.key.replace(&cpu.isa.to_string(), &isa.to_string());
            *cpu = Cpu { l1: cpu.l1, l2: cpu.l2, l3: cpu.l3, ..Cpu::typical(isa, threads) };
            host.doubt = doubt;
        }
        host
    }

    fn plain_host(threads: usize) -> Self {
        let mut cpu = Cpu::avx2(threads);
        let Chip { description, identity, has_avx2 } = detect(&mut cpu);
        let compiled =
            has_avx2 && std::env::var_os(REFERENCE_ONLY).is_none_or(|value| value == "0" || value.is_empty());
        let instructions = if compiled { "avx2" } else { "reference" };
        let key = format!("{identity}-{instructions}-{}k-{}k-{}k", cpu.l1 >> 10, cpu.l2 >> 10, cpu.l3 >> 10);
        Self { description, key, present: true, compiled, ..Self::typical("cpu", Target::Cpu(cpu), threads) }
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

fn named_isa(name: &str) -> Result<Isa, &'static str> {
    Ok(match name.split_once(':').unwrap_or((name, "")) {
        ("x86_64", "avx512") => Isa::Avx512 { vnni: false },
        ("x86_64", "avx512-vnni") => Isa::Avx512 { vnni: true },
        ("aarch64", "") => Isa::Neon(NeonDot::None),
        ("aarch64", "dotprod") => Isa::Neon(NeonDot::SameSign),
        ("aarch64", "i8mm") => Isa::Neon(NeonDot::MixedSign),
        ("spacemit-k1", "") => Isa::Rvv { vlen: 256, zvfh: true },
        ("riscv64", "") => Isa::Rv64,
        ("riscv64", features) => {
            let (vlen, zvfh) = features.strip_suffix(",zvfh").map_or((features, false), |vlen| (vlen, true));
            match vlen.strip_prefix("vlen=").and_then(|bits| bits.parse::<usize>().ok()) {
                Some(vlen @ 128..=65536) if vlen.is_power_of_two() => Isa::Rvv { vlen, zvfh },
                _ => return Err("needs a vlen that is a power of two from 128"),
            }
        }
        _ => return Err("is unknown"),
    })
}

/// Each kind of device by its target name: the hardware, or why this machine has none.
pub fn devices() -> Vec<(&'static str, Result<Hardware>)> {
    ["cpu", "cuda"].map(|name| (name, Hardware::resolve(name, None))).into()
}

pub(crate) fn usable_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS)
}

fn slug(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_lowercase()
}

struct Chip {
    description: String,
    identity: String,
    has_avx2: bool,
}

#[cfg(target_arch = "x86_64")]
fn detect(cpu: &mut Cpu) -> Chip {
    use raw_cpuid::{CacheType, CpuId, cpuid};

    let id = CpuId::new();
    // On a chip with two kinds of core, the private caches that we would see depend on where this thread happens to be.
    let hybrid = id.get_extended_feature_info().is_some() && cpuid!(7, 0).edx & 1 << 15 != 0;
    for cache in id.get_cache_parameters().into_iter().flatten() {
        let bytes =
            cache.associativity() * cache.physical_line_partitions() * cache.coherency_line_size() * cache.sets();
        match (cache.level(), cache.cache_type()) {
            (1, CacheType::Data) if !hybrid => cpu.l1 = bytes,
            (2, CacheType::Unified) if !hybrid => cpu.l2 = bytes,
            (3, CacheType::Unified) => cpu.l3 = bytes,
            _ => {}
        }
    }
    let vendor = id.get_vendor_info().map_or_else(|| "x86".to_owned(), |vendor| slug(vendor.as_str()));
    let (family, model) = id.get_feature_info().map_or((0, 0), |info| (info.family_id(), info.model_id()));
    Chip {
        description: id.get_processor_brand_string().map_or_else(|| vendor.clone(), |brand| brand.as_str().into()),
        identity: format!("{vendor}-{family}-{model}"),
        // These also ask whether the operating system saves the registers.
        has_avx2: is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c"),
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn detect(_: &mut Cpu) -> Chip {
    let architecture = std::env::consts::ARCH;
    Chip { description: format!("{architecture} processor"), identity: slug(architecture), has_avx2: false }
}
