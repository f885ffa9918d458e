//! Moves the loads of innermost loops ahead of the arithmetic before them, as far as registers are to spare. In-order
//! cores such as the Cortex-A53 and A55 would otherwise wait for each.

use std::collections::HashMap;

use super::select::Selected;
use crate::cpu::machine::{Class, Instruction, Op, Program};

/// Instructions that cover the latency of a load.
const DISTANCE: usize = 4;

pub fn hoist_loads(program: &mut Program, registers: usize) {
    let mut head = None;
    for at in 0..program.instructions.len() {
        match program.instructions[at].op {
            Op::LoopHead(label) => head = Some((label, at)),
            Op::JumpIfLess(label, _) => {
                if let Some((_, first)) = head.take().filter(|&(head, _)| head == label) {
                    hoist_in(&mut program.instructions[first + 1..at], &program.classes, registers);
                }
            }
            Op::Label(_) | Op::Jump(_) => head = None,
            _ => {}
        }
    }
}

fn hoist_in(body: &mut [Instruction], classes: &[Class], registers: usize) {
    let mut live = live_after_each(body, classes);
    for at in 0..body.len() {
        let (Op::Load(_) | Op::Neon(Selected::LoadFirst(_)), Some(loaded)) = (body[at].op, body[at].result) else {
            continue;
        };
        for here in (2..=at).rev().take(DISTANCE) {
            let before = &body[here - 1];
            let is_free = matches!(before.op, Op::Neon(Selected::Plain(_) | Selected::InPlace(_)))
                && before.result != Some(loaded)
                && !before.operands.contains(&loaded);
            if !is_free || live[here - 1].max(live[here - 2]) >= registers {
                break;
            }
            body.swap(here - 1, here);
            (live[here - 1], live[here]) = (live[here - 2] + 1, live[here - 1] + 1);
        }
    }
}

/// Counts vectors. One that the body reads before it writes is live all the while.
fn live_after_each(body: &[Instruction], classes: &[Class]) -> Vec<usize> {
    let mut spans = HashMap::new();
    for (at, instruction) in body.iter().enumerate() {
        for operand in instruction.operands.iter() {
            let (_, end) = spans.entry(operand.0).or_insert((0, body.len()));
            *end = at.max(*end);
        }
        if let Some(result) = instruction.result {
            spans.entry(result.0).or_insert((at, at + 1));
        }
    }
    let mut live = vec![0; body.len()];
    for (_, (start, end)) in spans.into_iter().filter(|&(register, _)| classes[register as usize] == Class::Vector) {
        live[start..end].iter_mut().for_each(|count| *count += 1);
    }
    live
}
