//! Orders each straight stretch of code for a core that issues in order, two instructions a cycle.
//!
//! The next instruction is the one that could start soonest among the first few not yet placed. So loads rise into the
//! cycles in which the vector unit is busy, and independent chains take turns, as far as there are registers to spare.

use std::collections::VecDeque;

use rtvm_kir::{BinaryOp, UnaryOp};

use super::{Special, Vectors, encode, registers};
use crate::cpu::intervals::Lives;
use crate::cpu::machine::{Class, Instruction, Op, Program, Register};

const WINDOW: usize = 24;
const ISSUE_WIDTH: u32 = 2;
/// Integers that the code around a stretch gives up for it, by keeping its own on the stack.
const BORROWED_INTEGERS: usize = 5;
const NO_INSTRUCTION: u32 = u32::MAX;

#[derive(Clone, Copy)]
enum Unit {
    Scalar,
    Float,
    Vector,
    VectorMemory,
}

/// In cycles of the SpacemiT X60, roughly.
#[derive(Clone, Copy)]
struct Timing {
    unit: Unit,
    busy: u32,
    latency: u32,
}

fn timing(op: &Op, class: Option<Class>, group: u32) -> Timing {
    let steps = match op {
        Op::Unary(UnaryOp::Sqrt) | Op::Binary(BinaryOp::Div) | Op::AcrossLanes(_) => 20,
        Op::Unary(UnaryOp::Neg | UnaryOp::Abs) => 1,
        Op::Unary(_) | Op::Select(_) | Op::Blend(_) | Op::Binary(BinaryOp::Min | BinaryOp::Max) => 4,
        _ => 1,
    };
    let (unit, busy, latency) = match (op, class) {
        (Op::Riscv(Special::LoadRaw(place)) | Op::Store(place), Some(Class::Vector)) => {
            let cycles = (group * place.element.bytes() as u32 / 2).max(3);
            (Unit::VectorMemory, cycles, cycles)
        }
        (Op::Fma, Some(Class::Vector)) => (Unit::Vector, group, 5),
        (_, Some(Class::Vector)) => (Unit::Vector, steps * group, (steps * group).max(4)),
        (Op::Load(_) | Op::LoadInteger(..) | Op::Word(_) | Op::Parameter(_), _) => (Unit::Scalar, 0, 4),
        (Op::Constant(_) | Op::Store(_) | Op::Prefetch(_), _) => (Unit::Scalar, 0, 4),
        (_, Some(Class::Float)) => (Unit::Float, steps, steps + 4),
        _ => (Unit::Scalar, 0, 1),
    };
    Timing { unit, busy, latency }
}

/// An instruction that is not yet placed.
struct Waiting {
    at: usize,
    timing: Timing,
    /// The instructions that must come before it: one for each operand and the result, and last one for memory.
    after: [u32; 6],
    /// The registers in use while it runs, by class, if no more is moved ahead of it.
    pressure: [usize; 3],
}

struct Scheduler<'a> {
    program: &'a Program,
    vectors: Option<Vectors>,
    lives: Lives,
    /// For each register: how often it is written, and how many reads are not yet placed.
    writes: Vec<u32>,
    reads: Vec<u32>,
    /// For each register, the instruction that the next one to touch it must follow.
    last: Vec<u32>,
    /// For each pointer, the argument that it points into, counted from one. Zero is local memory.
    roots: Vec<usize>,
    /// For each root that is ever stored to, the instruction that touched it last.
    last_access: Vec<Option<u32>>,
    placed: Vec<bool>,
    /// The issue slots at which each register's value is there, each unit is free, and the next instruction may go.
    ready: Vec<u32>,
    free: [u32; 4],
    now: u32,
    /// The slot at which the last result comes.
    finished: u32,
}

pub fn schedule(program: &mut Program, vectors: Option<Vectors>) {
    let mut scheduler = Scheduler::new(program, vectors);
    let pressures = scheduler.pressures();
    let mut order = Vec::with_capacity(program.instructions.len());
    for block in program.instructions.split_inclusive(|instruction| instruction.op.ends_block()) {
        let start = order.len();
        let body = start..start + block.len() - usize::from(block[block.len() - 1].op.ends_block());
        let mut limits = registers::available(vectors);
        let integers = pressures[body.clone()].iter().map(|pressure| pressure[Class::Integer as usize]).max();
        let borrowed = if vectors.is_some() { BORROWED_INTEGERS } else { 0 };
        limits[Class::Integer as usize] = limits[Class::Integer as usize].max(integers.unwrap_or(0) + borrowed);

        let (mut window, mut rest) = (Vec::with_capacity(WINDOW), body.clone());
        while order.len() < body.end {
            window.extend(rest.by_ref().take(WINDOW - window.len()).map(|at| scheduler.admit(at, pressures[at])));
            order.push(scheduler.place_next(&mut window, limits));
        }
        order.extend(block.get(body.len()));
    }
    program.instructions = order;
}

impl<'a> Scheduler<'a> {
    fn new(program: &'a Program, vectors: Option<Vectors>) -> Scheduler<'a> {
        let count = program.classes.len();
        let (mut roots, mut last_access) = (vec![0; count], vec![]);
        for Instruction { op, result, operands, .. } in &program.instructions {
            match (op, result, operands.last()) {
                (Op::Word(argument), Some(result), _) => roots[result.0 as usize] = argument + 1,
                (Op::AddInteger(_) | Op::Scale(_), Some(result), Some(base)) => {
                    roots[result.0 as usize] = roots[base.0 as usize];
                }
                (Op::Store(_), ..) => {
                    let root = roots[operands[0].0 as usize];
                    last_access.resize(last_access.len().max(root + 1), None);
                    last_access[root] = Some(NO_INSTRUCTION);
                }
                _ => {}
            }
        }
        Scheduler {
            program,
            vectors,
            lives: Lives::of(program),
            writes: program.writes(),
            reads: program.reads(),
            last: vec![NO_INSTRUCTION; count],
            roots,
            last_access,
            placed: vec![false; program.instructions.len()],
            ready: vec![0; count],
            free: [0; 4],
            now: 0,
            finished: 0,
        }
    }

    /// The vector registers that an instruction needs besides those of values.
    fn extra_vectors(&self, op: &Op) -> usize {
        self.vectors
            .map_or(0, |_| encode::temporaries(op) + usize::from(matches!(op, Op::Riscv(Special::Widen { .. }))))
    }

    /// For each instruction, the registers of each class that are in use while it runs.
    fn pressures(&self) -> Vec<[usize; 3]> {
        let mut changes = vec![[0isize; 3]; 2 * self.program.instructions.len() + 2];
        for (&(start, end), &class) in self.lives.0.iter().zip(&self.program.classes).filter(|(life, _)| life.1 > 0) {
            changes[start as usize][class as usize] += 1;
            changes[end as usize + 1][class as usize] -= 1;
        }
        let mut live = [0isize; 3];
        let pressure = |(instruction, [reading, writing]): (&Instruction, &[[isize; 3]; 2])| {
            let mut pressure = [0, 1, 2].map(|class| {
                live[class] += reading[class] + writing[class];
                live[class].max(live[class] - writing[class]) as usize
            });
            pressure[Class::Vector as usize] += self.extra_vectors(&instruction.op);
            pressure
        };
        self.program.instructions.iter().zip(changes.as_chunks().0).map(pressure).collect()
    }

    /// Accesses to a register that is written more than once keep their order, as do those to memory that is written.
    fn admit(&mut self, at: usize, pressure: [usize; 3]) -> Waiting {
        let Instruction { op, result, operands, .. } = &self.program.instructions[at];
        let mut after = [NO_INSTRUCTION; 6];
        for (before, register) in after.iter_mut().zip(operands.iter().chain(result)) {
            *before = self.last[register.0 as usize];
        }
        for register in operands.iter().filter(|register| self.writes[register.0 as usize] > 1).chain(result) {
            self.last[register.0 as usize] = at as u32;
        }
        if matches!(op, Op::Load(_) | Op::LoadInteger(..) | Op::Store(_) | Op::Riscv(Special::LoadRaw(_)))
            && let Some(Some(last)) = self.last_access.get_mut(self.roots[operands[0].0 as usize])
        {
            after[5] = std::mem::replace(last, at as u32);
        }
        let class = result.or(operands.get(1).copied()).map(|value| self.program.class_of(value));
        Waiting { at, timing: timing(op, class, self.vectors.map_or(1, |v| v.group as u32)), after, pressure }
    }

    /// The class that gains a value if the instruction is placed now.
    fn growth(&self, at: usize) -> Option<usize> {
        let Instruction { result, operands, .. } = &self.program.instructions[at];
        let result = result.filter(|&result| self.lives.starts_at(result, at))?;
        let class = self.program.class_of(result);
        let frees = |&operand: &Register| {
            self.lives.ends_at(operand, at)
                && self.reads[operand.0 as usize] == 1
                && self.program.class_of(operand) == class
        };
        (!operands.iter().any(frees)).then_some(class as usize)
    }

    /// The first issue slot that it could take. Results come in order, so a quick instruction waits for a slow one.
    fn start(&self, waiting: &Waiting) -> u32 {
        let in_order = self.finished.saturating_sub(ISSUE_WIDTH * waiting.timing.latency);
        let operands = self.program.instructions[waiting.at].operands.iter();
        let unit = self.now.max(in_order).max(self.free[waiting.timing.unit as usize]);
        operands.fold(unit, |start, operand| start.max(self.ready[operand.0 as usize]))
    }

    /// Whether it may go ahead of instructions during which so many registers are in use.
    fn may_overtake(&self, waiting: &Waiting, overtaken: [usize; 3], limits: [usize; 3]) -> bool {
        let op = &self.program.instructions[waiting.at].op;
        // Bytes are of no use unless there is room to widen them.
        let to_widen = matches!(op, Op::Riscv(Special::LoadRaw(place)) if place.element.bytes() == 1);
        let mut needed = [0; 3];
        needed[Class::Vector as usize] = self.extra_vectors(op) + usize::from(to_widen);
        self.growth(waiting.at).into_iter().for_each(|class| needed[class] += 1);
        waiting.after.iter().all(|&before| before == NO_INSTRUCTION || self.placed[before as usize])
            && (0..3).all(|class| needed[class] == 0 || overtaken[class] + needed[class] <= limits[class])
    }

    /// The place in the window of the instruction that goes next, and its slot.
    fn choose(&self, window: &[Waiting], limits: [usize; 3]) -> (usize, u32) {
        let op = |waiting: &Waiting| &self.program.instructions[waiting.at].op;
        let is_address = |waiting| matches!(op(waiting), Op::AddInteger(_));
        let (mut chosen, mut soonest, mut overtaken) = (0, self.start(&window[0]), window[0].pressure);
        // Addresses stay in their batches.
        if is_address(&window[0]) {
            return (chosen, soonest);
        }
        for (place, waiting) in window.iter().enumerate().skip(1) {
            // A widening shares its unit with the multiply-adds before it, and must not wait for the last of them.
            let wins_ties = matches!(op(waiting), Op::Riscv(Special::Widen { .. }))
                && matches!(op(&window[chosen]), Op::Fma | Op::Riscv(Special::WideningFma));
            if (soonest > self.now || wins_ties) && !is_address(waiting) {
                let start = self.start(waiting);
                if start < soonest + u32::from(wins_ties) && self.may_overtake(waiting, overtaken, limits) {
                    (chosen, soonest) = (place, start);
                }
            }
            (0..3).for_each(|class| overtaken[class] = overtaken[class].max(waiting.pressure[class]));
        }
        (chosen, soonest)
    }

    fn place_next(&mut self, window: &mut Vec<Waiting>, limits: [usize; 3]) -> Instruction {
        let (place, start) = self.choose(window, limits);
        let Waiting { at, timing, .. } = window.remove(place);
        if let Some(class) = self.growth(at) {
            window[..place].iter_mut().for_each(|waiting| waiting.pressure[class] += 1);
        }
        let instruction = self.program.instructions[at];
        instruction.operands.iter().for_each(|operand| self.reads[operand.0 as usize] -= 1);
        let cycle = start - start % ISSUE_WIDTH;
        self.finished = cycle + ISSUE_WIDTH * timing.latency;
        instruction.result.iter().for_each(|result| self.ready[result.0 as usize] = self.finished);
        (self.free[timing.unit as usize], self.now) = (cycle + ISSUE_WIDTH * timing.busy, start + 1);
        self.placed[at] = true;
        instruction
    }
}

/// Templates ask for their cache lines all at once. Among the multiply-adds that follow, each takes an idle slot.
pub fn spread_prefetches(program: &mut Program) {
    let mut waiting = VecDeque::new();
    for instruction in program.take_instructions() {
        if let Op::Prefetch(_) = instruction.op {
            waiting.push_back(instruction);
            continue;
        }
        let steps_pointer =
            matches!(instruction.op, Op::AddInteger(_)) && instruction.result == Some(instruction.operands[0]);
        if steps_pointer || instruction.op.ends_block() {
            program.instructions.extend(waiting.drain(..));
        }
        program.instructions.push(instruction);
        if matches!(instruction.op, Op::Fma | Op::Riscv(Special::WideningFma)) {
            program.instructions.extend(waiting.pop_front());
        }
    }
    program.instructions.extend(waiting);
}
