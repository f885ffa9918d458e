//! Internal to rtvm's tests: runs kernels as machine code on every CPU back end that can execute here.
//!
//! Every buffer, scratch memory included, lies between two guard pages. A job runs twice, with its buffers against the
//! lower and then the upper guard, so that an access one byte outside faults. Scratch is poisoned before each work item.

mod host;
mod native;

use rtvm_kir::{Cpu, Kernel, Memory};

/// As an f32 it is NaN.
pub const POISON: u8 = 0xff;
const PAGE: usize = 4096;
/// What schedules divide the work among. One thread runs it all.
const THREADS: usize = 3;

/// The bytes of each buffer argument.
pub type Arguments = Vec<Vec<u8>>;

/// Kernels that run one after another over the same arguments.
pub struct Job {
    /// What a failure says of it.
    pub name: String,
    pub stages: Vec<Kernel>,
    pub arguments: Arguments,
    pub extents: Vec<i64>,
}

impl Job {
    /// The arguments as the interpreter leaves them.
    pub fn interpret(&self) -> Arguments {
        let mut arguments = self.arguments.clone();
        for stage in &self.stages {
            rtvm_kir::interpret(stage, &mut arguments, &self.extents)
                .unwrap_or_else(|fault| panic!("{fault}\n{}", self.name));
        }
        arguments
    }

    fn compile(&self, cpu: &Cpu) -> Vec<Vec<u8>> {
        let compile = |stage| rtvm_codegen::cpu::compile(stage, cpu).unwrap_or_else(|e| panic!("{e}\n{}", self.name));
        self.stages.iter().map(|stage| compile(stage).bytes).collect()
    }

    fn writes(&self, argument: usize) -> bool {
        let mut buffers = self.stages.iter().flat_map(|stage| &stage.buffers);
        buffers.any(|buffer| buffer.memory == Memory::Global { argument, writable: true })
    }
}

/// The guard page that a buffer touches.
#[derive(Clone, Copy, Debug)]
enum Side {
    Lower,
    Upper,
}

impl Side {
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
}

/// One for each back end that can execute here.
pub fn machines() -> Vec<Machine> {
    let native = |isa| Machine { cpu: Cpu::typical(isa, THREADS) };
    let machines: Vec<_> = host::instruction_sets().into_iter().map(native).collect();
    assert!(!machines.is_empty(), "no back end's code runs on this processor");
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
        let run = |job: &Job| {
            let [lower, upper] = native::run(job, &self.cpu);
            assert!(lower == upper, "the result depends on where the buffers lie\n{}", job.name);
            upper
        };
        jobs.iter().map(run).collect()
    }
}
