//! Internal to rtvm's tests: runs kernels as machine code on every CPU back end that can execute here.
//!
//! Every buffer, scratch memory included, lies between two guard pages. A job runs twice, with its buffers against the
//! lower and then the upper guard, so that an access one byte outside faults. Scratch is poisoned before each work item.

#[cfg(target_arch = "x86_64")]
mod bochs;
mod call;
mod emulated;
mod host;
mod native;
mod qemu;
mod tools;

use rtvm_kir::{Cpu, Kernel, Memory};
pub use tools::{assemble, llvm, skip};

/// As an f32 it is NaN.
pub const POISON: u8 = 0xff;
const PAGE: usize = 4096;
/// What schedules divide the work among. One thread runs it all.
const THREADS: usize = 3;

/// The bytes of each buffer argument.
pub type Arguments = Vec<Vec<u8>>;

/// A kernel, and where its buffer arguments start: each in one of the job's, at so many bytes.
pub struct Stage {
    pub kernel: Kernel,
    pub places: Vec<(usize, usize)>,
}

/// The kernel takes the job's arguments as they are.
impl From<Kernel> for Stage {
    fn from(kernel: Kernel) -> Stage {
        Stage { places: (0..kernel.arguments()).map(|argument| (argument, 0)).collect(), kernel }
    }
}

impl Stage {
    fn scratch_bytes(&self) -> usize {
        self.kernel.local_bytes().next_multiple_of(size_of::<f32>())
    }
}

/// Kernels that run one after another over the same memory.
pub struct Job {
    /// What a failure says of it.
    pub name: String,
    pub stages: Vec<Stage>,
    pub arguments: Arguments,
    pub extents: Vec<i64>,
}

impl Job {
    fn compile(&self, cpu: &Cpu) -> Vec<Vec<u8>> {
        let compile = |stage| rtvm_codegen::cpu::compile(stage, cpu).unwrap_or_else(|e| panic!("{e}\n{}", self.name));
        self.stages.iter().map(|stage| compile(&stage.kernel).bytes).collect()
    }

    fn writes(&self, argument: usize) -> bool {
        self.stages.iter().any(|Stage { kernel, places }| {
            kernel.buffers.iter().any(|buffer| match buffer.memory {
                Memory::Global { argument: own, writable } => writable && places[own].0 == argument,
                Memory::Local { .. } => false,
            })
        })
    }

    /// What a stage's code takes, given the address of each of the job's arguments.
    fn words(&self, stage: &Stage, addresses: &[usize]) -> Vec<usize> {
        let buffers = stage.places[..stage.kernel.arguments()].iter().map(|&(at, offset)| addresses[at] + offset);
        buffers.chain(self.extents.iter().map(|&extent| extent as usize)).collect()
    }

    fn fault(&self, cpu: &Cpu, side: Side) -> String {
        format!("a fault on {}, with buffers against the {side:?} guard\n{}\n", cpu.isa, self.name)
    }
}

/// The guard page that a buffer touches.
#[derive(Clone, Copy, Debug)]
enum Side {
    Lower,
    Upper,
}

impl Side {
    const BOTH: [Side; 2] = [Side::Lower, Side::Upper];

    /// Where so many bytes start in `room`.
    fn start(self, bytes: usize, room: usize) -> usize {
        match self {
            Side::Lower => 0,
            Side::Upper => room - bytes,
        }
    }

    /// The bytes of a buffer, once it is known that the rest of its room is still poison.
    fn contents(self, room: &[u8], bytes: usize, job: &Job) -> Vec<u8> {
        let (before, rest) = room.split_at(self.start(bytes, room.len()));
        let (contents, after) = rest.split_at(bytes);
        let is_poison = |slack: &[u8]| slack.chunks(PAGE).all(|chunk| chunk == &[POISON; PAGE][..chunk.len()]);
        assert!(is_poison(before) && is_poison(after), "a store fell outside its buffer\n{}", job.name);
        contents.to_vec()
    }
}

/// Something that executes one back end's code.
pub struct Machine {
    pub cpu: Cpu,
    /// The processor that Bochs or qemu plays, unless this one does the work.
    emulated: Option<&'static str>,
}

/// One for each back end that can execute here. `RTVM_MACHINES=neon` keeps those whose names start so.
pub fn machines() -> Vec<Machine> {
    let here = host::instruction_sets();
    assert!(!here.is_empty(), "no back end's code runs on this processor");
    let sets = here.iter().map(|&isa| (isa, None));
    #[cfg(target_arch = "x86_64")]
    let sets = sets.chain(bochs::models(&here).into_iter().map(|(isa, model)| (isa, Some(model))));
    let sets = sets.chain(qemu::models().map(|(isa, model)| (isa, Some(model))));
    let wanted = std::env::var("RTVM_MACHINES").unwrap_or_default();
    let (machines, others): (Vec<_>, Vec<_>) = sets
        .map(|(isa, emulated)| Machine { cpu: Cpu::typical(isa, THREADS), emulated })
        .partition(|machine| machine.cpu.isa.to_string().starts_with(&wanted));
    let others: Vec<_> = others.iter().map(|machine| machine.cpu.isa.to_string()).collect();
    assert!(!machines.is_empty(), "RTVM_MACHINES={wanted} names none of {}", others.join(", "));
    machines
}

/// Seeds for `count` random cases, in batches that suit [`Machine::run`]. `RTVM_SAMPLES` overrides the count, and
/// `RTVM_SEED` is the first seed.
pub fn batches(count: u64) -> impl Iterator<Item = std::ops::Range<u64>> {
    const BATCH: u64 = 200;
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().expect(name));
    let (first, count) = (setting("RTVM_SEED", 0), setting("RTVM_SAMPLES", count));
    (first..first + count).step_by(BATCH as usize).map(move |start| start..(start + BATCH).min(first + count))
}

impl Machine {
    /// The arguments as each job leaves them.
    pub fn run(&self, jobs: &[Job]) -> Vec<Arguments> {
        let results = match self.emulated {
            Some(model) if self.cpu.isa.architecture() != std::env::consts::ARCH => {
                emulated::run(qemu::Qemu::new(self.cpu.isa, model), jobs, &self.cpu)
            }
            #[cfg(target_arch = "x86_64")]
            Some(model) => emulated::run(bochs::Bochs::new(model), jobs, &self.cpu),
            _ => jobs.iter().map(|job| native::run(job, &self.cpu)).collect(),
        };
        let agreed = |(job, [lower, upper]): (&Job, [Arguments; 2])| {
            assert!(lower == upper, "the result depends on where the buffers lie\n{}", job.name);
            upper
        };
        jobs.iter().zip(results).map(agreed).collect()
    }
}
