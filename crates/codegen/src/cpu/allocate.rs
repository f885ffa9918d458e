//! Register allocation over live intervals. Where too many are live at once, those used least, counting loop depth,
//! go to the stack; what remains is an interval graph, which one sweep colours with the fewest registers.

use super::intervals::{Interval, intervals};
use super::machine::{Class, Instruction, Op, Program};

pub struct Allocation {
    /// For each register, its number among the machine's registers of that class.
    pub numbers: Vec<u8>,
    pub stack_slots: usize,
}

impl Interval {
    /// What a register is worth to it. A long interval blocks one for long, and its reloads are off the critical path.
    fn worth(&self) -> f32 {
        self.weight / ((self.end - self.start) as f32).sqrt()
    }

    /// Spilling a value that lives from one instruction to the next frees nothing. Nor does spilling what an earlier round
    /// made for its reloads: the registers from `first_reload` on.
    fn can_spill(&self, first_reload: u32) -> bool {
        self.register.0 < first_reload && self.end - self.start > 1
    }
}

/// `available` counts the machine's registers by [`Class`]; `temporaries` says how many an instruction's encoding needs.
pub fn allocate<const CLASSES: usize>(
    program: &mut Program,
    available: [usize; CLASSES],
    temporaries: &dyn Fn(&Op) -> usize,
) -> Allocation {
    for at in 0..program.instructions.len() {
        for _ in 0..temporaries(&program.instructions[at].op) {
            let temporary = program.register(Class::Vector);
            program.instructions[at].temporaries.push(temporary);
        }
    }
    let first_reload = program.classes.len() as u32;
    let mut stack_slots = 0;
    loop {
        let intervals = intervals(program);
        let spilled = choose_spills(program, &intervals, &available, first_reload);
        if spilled.is_empty() {
            return Allocation { numbers: colour(program, &intervals), stack_slots };
        }
        let slots = assign_slots(program, spilled, &mut stack_slots);
        rewrite(program, &slots);
    }
}

fn choose_spills(program: &Program, intervals: &[Interval], available: &[usize], first_reload: u32) -> Vec<Interval> {
    let mut spilled = vec![];
    let mut live: [Vec<Interval>; 3] = Default::default();
    for interval in intervals {
        let class = program.class_of(interval.register) as usize;
        let live = &mut live[class];
        live.push(*interval);
        if live.len() > available[class] {
            live.retain(|other| other.end >= interval.start);
        }
        if live.len() > available[class] {
            let cheapest = (0..live.len())
                .filter(|&at| live[at].can_spill(first_reload))
                .min_by(|&a, &b| live[a].worth().total_cmp(&live[b].worth()))
                .expect("no instruction needs every register");
            spilled.push(live.swap_remove(cheapest));
        }
    }
    spilled
}

/// A stack slot for each spilled register; those that are never live together share one.
fn assign_slots(program: &Program, mut spilled: Vec<Interval>, stack_slots: &mut usize) -> Vec<Option<usize>> {
    spilled.sort_by_key(|interval| interval.start);
    let mut slots = vec![None; program.classes.len()];
    let mut ends = vec![];
    for interval in spilled {
        slots[interval.register.0 as usize] = Some(*stack_slots + first_free(&mut ends, &interval));
    }
    *stack_slots += ends.len();
    slots
}

/// Claims the first place whose last interval has ended.
fn first_free(ends: &mut Vec<u32>, interval: &Interval) -> usize {
    let free = ends.iter().position(|&end| end < interval.start).unwrap_or_else(|| {
        ends.push(0);
        ends.len() - 1
    });
    ends[free] = interval.end;
    free
}

/// Keeps each spilled register in its slot, with a reload before each use and a spill after each write.
fn rewrite(program: &mut Program, slots: &[Option<usize>]) {
    for mut instruction in program.take_instructions() {
        for operand in instruction.operands.iter_mut() {
            if let Some(slot) = slots[operand.0 as usize] {
                *operand = program.register(program.class_of(*operand));
                program.push(Op::Reload(slot), Some(*operand), &[]);
            }
        }
        let spill = instruction.result.as_mut().and_then(|result| {
            let slot = slots[result.0 as usize]?;
            *result = program.register(program.class_of(*result));
            Some(Instruction::new(Op::Spill(slot), None, &[*result]))
        });
        program.instructions.push(instruction);
        program.instructions.extend(spill);
    }
}

fn colour(program: &Program, intervals: &[Interval]) -> Vec<u8> {
    let mut numbers = vec![0; program.classes.len()];
    let mut ends: [Vec<u32>; 3] = Default::default();
    for interval in intervals {
        let ends = &mut ends[program.class_of(interval.register) as usize];
        numbers[interval.register.0 as usize] = first_free(ends, interval) as u8;
    }
    numbers
}
