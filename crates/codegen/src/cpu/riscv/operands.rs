//! Fits operands to what instructions can take, before registers are given out.

use super::Special;
use crate::cpu::intervals::Lives;
use crate::cpu::machine::{Class, Instruction, Op, Program, Register};

/// A branch compares registers, so a loop's constant bound is put in one before the loop.
pub fn hold_loop_bounds(program: &mut Program) {
    let mut bounds = vec![None; program.labels as usize];
    for instruction in &program.instructions {
        if let Op::JumpIfLess(label, bound) = instruction.op {
            bounds[label.0 as usize] = bound;
        }
    }
    let mut held = vec![None; bounds.len()];
    for mut instruction in program.take_instructions() {
        if let Op::LoopHead(label) = instruction.op
            && let Some(bound) = bounds[label.0 as usize]
        {
            held[label.0 as usize] = Some(program.register(Class::Integer));
            program.push(Op::Integer(bound), held[label.0 as usize], &[]);
        } else if let Op::JumpIfLess(label, _) = instruction.op
            && let Some(bound) = held[label.0 as usize]
        {
            instruction = Instruction::new(Op::JumpIfLess(label, None), None, &[instruction.operands[0], bound]);
        }
        program.instructions.push(instruction);
    }
}

/// A multiply-add overwrites an operand, and a copy is free if it does. So a new value takes over the register of an
/// operand that is read here for the last time. A widened vector is the opposite: it must not overlap its source.
pub fn overwrite_dead(program: &mut Program) {
    let lives = Lives::of(program);
    let mut homes: Vec<_> = (0..program.classes.len() as u32).map(Register).collect();
    for (at, mut instruction) in program.take_instructions().into_iter().enumerate() {
        if let Some(result) = instruction.result.filter(|&result| lives.starts_at(result, at)) {
            let candidates: &[usize] = match instruction.op {
                Op::Fma => &[2, 1, 0],
                Op::Riscv(Special::IntegerFma | Special::WideningFma) => &[2],
                Op::Copy | Op::AddInteger(0) => &[0],
                _ => &[],
            };
            let ends_here = |operand: &Register| {
                lives.ends_at(*operand, at) && program.class_of(*operand) == program.class_of(result)
            };
            if let Some(dead) = candidates.iter().map(|&at| instruction.operands[at]).find(ends_here) {
                homes[result.0 as usize] = homes[dead.0 as usize];
            }
        }
        let registers = instruction.operands.iter_mut().chain(&mut instruction.result);
        registers.for_each(|register| *register = homes[register.0 as usize]);
        program.instructions.push(instruction);
        if let Op::Riscv(Special::Widen { .. }) = instruction.op {
            program.push(Op::Riscv(Special::Keep), None, &instruction.operands);
        }
    }
}
