//! A core with `udot` and no `usdot` multiplies by signed bytes plus 128, which leaves an excess in each sum. The excess
//! depends only on the unsigned operand, so a row of a tile can count it once and take it off after the loop.

use std::collections::{BTreeMap, HashMap};

use crate::cpu::machine::{Instruction, Op, Program, Register};

/// A loop, by its first and last instruction, that does nothing with its sums but add products of bytes to them.
pub struct Region {
    pub first: usize,
    pub last: usize,
    /// Sums that always meet the same unsigned operands. Each sum is in one row.
    pub rows: Vec<Vec<Register>>,
}

/// The outermost such loops, in order.
pub fn regions(program: &Program) -> Vec<Region> {
    let (mut regions, mut heads) = (Vec::<Region>::new(), Vec::new());
    let mut latest_products = None;
    for (last, instruction) in program.instructions.iter().enumerate() {
        match instruction.op {
            Op::AddQuadProducts => latest_products = Some(last),
            Op::LoopHead(label) => heads.push((label, last)),
            Op::JumpIfLess(label, _) => {
                if let Some((_, first)) = heads.pop_if(|(head, _)| *head == label)
                    && latest_products > Some(first)
                    && let Some(rows) = rows(&program.instructions[first..=last])
                {
                    regions.retain(|inner| inner.last < first);
                    regions.push(Region { first, last, rows });
                }
            }
            _ => {}
        }
    }
    regions
}

fn rows(body: &[Instruction]) -> Option<Vec<Vec<Register>>> {
    // The sums that each value of an operand is added to. Between two labels or jumps, all happen or none.
    let mut meetings = BTreeMap::<(usize, u32), Vec<Register>>::new();
    let (mut block_start, mut written_at) = (0, HashMap::new());
    for (at, instruction) in body.iter().enumerate() {
        match (instruction.op, &instruction.operands[..]) {
            (op, _) if op.ends_block() => block_start = at,
            (Op::AddQuadProducts, &[a, _, sum]) if instruction.result == Some(sum) => {
                let since = written_at.get(&a.0).map_or(block_start, |&written| block_start.max(written));
                meetings.entry((since, a.0)).or_default().push(sum);
            }
            (Op::AddQuadProducts, _) => return None,
            _ => written_at.extend(instruction.result.map(|result| (result.0, at))),
        }
    }
    let mut rows: Vec<_> = meetings.into_values().collect();
    rows.iter_mut().for_each(|row| row.sort_by_key(|sum| sum.0));
    rows.sort_by_key(|row| row[0].0);
    rows.dedup();
    let mut sums: Vec<u32> = rows.iter().flatten().map(|sum| sum.0).collect();
    sums.sort_unstable();
    let is_sum = |register: &Register| sums.binary_search(&register.0).is_ok();
    let touches_a_sum = |instruction: &Instruction| match instruction.op {
        Op::AddQuadProducts => instruction.operands[..2].iter().any(is_sum),
        _ => instruction.operands.iter().chain(&instruction.result).any(is_sum),
    };
    (sums.is_sorted_by(|a, b| a < b) && !body.iter().any(touches_a_sum)).then_some(rows)
}
