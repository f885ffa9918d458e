//! Where in a program each register is live.

use super::machine::{Op, Program, Register};

/// How much more often a loop's body is taken to run than the code around it.
const LOOP_WEIGHT: f32 = 8.0;

/// Positions count two to an instruction: operands are read at the first and the result is written at the second.
#[derive(Clone, Copy)]
pub struct Interval {
    pub register: Register,
    pub start: u32,
    pub end: u32,
    /// Its uses, each counted by how often its loop is taken to run.
    pub weight: f32,
}

/// The first and last position of each register; zeros for one that is not used.
pub struct Lives(pub Vec<(u32, u32)>);

impl Lives {
    pub fn of(program: &Program) -> Lives {
        let mut lives = vec![(0, 0); program.classes.len()];
        for Interval { register, start, end, .. } in intervals(program) {
            lives[register.0 as usize] = (start, end);
        }
        Lives(lives)
    }

    /// Whether the instruction of this number is the first to write the register.
    pub fn starts_at(&self, register: Register, instruction: usize) -> bool {
        self.0[register.0 as usize].0 as usize == 2 * instruction + 1
    }

    /// Whether the register is free once the instruction of this number has read it.
    pub fn ends_at(&self, register: Register, instruction: usize) -> bool {
        self.0[register.0 as usize].1 as usize == 2 * instruction
    }
}

/// The interval of each register that is used, sorted by start.
pub fn intervals(program: &Program) -> Vec<Interval> {
    let mut loop_ends = vec![0; program.labels as usize];
    for (instruction, at) in program.instructions.iter().zip(0..) {
        if let Op::JumpIfLess(label, _) = instruction.op {
            loop_ends[label.0 as usize] = 2 * at + 1;
        }
    }
    let registers = program.classes.len();
    let mut sweep = Sweep {
        intervals: Vec::with_capacity(registers),
        found: vec![u32::MAX; registers],
        loops: vec![],
        weight: 1.0,
    };
    for (instruction, at) in program.instructions.iter().zip(0..) {
        let (read, write) = (2 * at, 2 * at + 1);
        if sweep.loops.pop_if(|(_, end)| *end < read).is_some() {
            sweep.weight /= LOOP_WEIGHT;
        }
        if let Op::LoopHead(label) = instruction.op {
            sweep.loops.push((read, loop_ends[label.0 as usize]));
            sweep.weight *= LOOP_WEIGHT;
        }
        sweep.touch(&instruction.operands, read);
        sweep.touch(&instruction.temporaries, read);
        sweep.touch(instruction.result.as_slice(), write);
        sweep.touch(&instruction.temporaries, write);
    }
    sweep.intervals
}

struct Sweep {
    intervals: Vec<Interval>,
    /// For each register, its place among the intervals.
    found: Vec<u32>,
    /// The start and end of those around the current instruction, outermost first.
    loops: Vec<(u32, u32)>,
    weight: f32,
}

impl Sweep {
    #[inline(always)]
    fn touch(&mut self, registers: &[Register], position: u32) {
        for &register in registers {
            let slot = &mut self.found[register.0 as usize];
            if *slot == u32::MAX {
                *slot = self.intervals.len() as u32;
                self.intervals.push(Interval { register, start: position, end: position, weight: self.weight });
                continue;
            }
            let interval = &mut self.intervals[*slot as usize];
            // A value from outside a loop is needed again on its next trip.
            if interval.end < position {
                let entered = self.loops.iter().rev().take_while(|(start, _)| *start > interval.start).last();
                interval.end = entered.map_or(position, |(_, end)| *end);
            }
            interval.weight += self.weight;
        }
    }
}
