//! Runs jobs under an emulator. All their code, buffers and calls are laid out first, so one start of it serves them all.

use std::ops::Range;

use rtvm_kir::Cpu;

use crate::{Arguments, Job, POISON, Side};

/// An emulator, with what it is to do when it starts.
pub trait Emulator {
    /// Gives the function's address.
    fn add_function(&mut self, code: &[u8]) -> usize;

    /// Between two guard pages, and against one of them.
    fn add_buffer(&mut self, contents: &[u8], side: Side, writable: bool) -> Placed;

    /// Each work item is to start with poisoned scratch.
    fn add_call(&mut self, function: usize, words: &[usize], items: usize, scratch: &Placed);

    /// Makes the calls, and gives the memory as they leave it.
    fn start(self) -> Result<Vec<u8>, Stopped>;
}

pub struct Placed {
    /// As the code sees it.
    pub address: usize,
    pub bytes: usize,
    /// Its pages, within what [`Emulator::start`] gives.
    pub room: Range<usize>,
}

pub struct Stopped {
    pub calls_ended: usize,
    pub log: String,
}

/// One job against one side's guards.
struct Run {
    side: Side,
    arguments: Vec<Placed>,
    /// Of each stage.
    scratch: Vec<Placed>,
}

impl Run {
    fn add(emulator: &mut impl Emulator, job: &Job, functions: &[usize], side: Side) -> Run {
        let add_argument = |(at, contents): (usize, &Vec<u8>)| emulator.add_buffer(contents, side, job.writes(at));
        let arguments: Vec<_> = job.arguments.iter().enumerate().map(add_argument).collect();
        let addresses: Vec<_> = arguments.iter().map(|buffer| buffer.address).collect();
        let mut scratch = vec![];
        for (stage, &function) in job.stages.iter().zip(functions) {
            let own = emulator.add_buffer(&vec![POISON; stage.scratch_bytes()], side, true);
            emulator.add_call(function, &job.words(stage, &addresses), stage.kernel.items, &own);
            scratch.push(own);
        }
        Run { side, arguments, scratch }
    }

    fn read(self, memory: &[u8], job: &Job) -> Arguments {
        let contents = |buffer: Placed| self.side.contents(&memory[buffer.room], buffer.bytes, job);
        // Only for the check of what lies around it.
        self.scratch.into_iter().map(contents).for_each(drop);
        self.arguments.into_iter().map(contents).collect()
    }
}

/// The arguments as each job leaves them, against the lower guards and against the upper.
pub fn run(mut emulator: impl Emulator, jobs: &[Job], cpu: &Cpu) -> Vec<[Arguments; 2]> {
    let mut runs = vec![];
    for job in jobs {
        let functions: Vec<_> = job.compile(cpu).iter().map(|code| emulator.add_function(code)).collect();
        runs.push(Side::BOTH.map(|side| Run::add(&mut emulator, job, &functions, side)));
    }
    let memory = emulator.start().unwrap_or_else(|Stopped { calls_ended, log }| {
        let mut callers =
            jobs.iter().flat_map(|job| Side::BOTH.map(|side| vec![(job, side); job.stages.len()])).flatten();
        match callers.nth(calls_ended) {
            Some((job, side)) => panic!("{}\n{log}", job.fault(cpu, side)),
            None => panic!("the emulator of {} failed\n{log}", cpu.isa),
        }
    });
    jobs.iter().zip(runs).map(|(job, sides)| sides.map(|run| run.read(&memory, job))).collect()
}
