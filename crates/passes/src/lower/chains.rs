//! Joins neighbouring kernels into chains, where a large tensor between them could stay in a cache instead. Whether it
//! does is the schedule's choice. What is joined depends on shapes alone, so a module's decisions hold on any CPU.

use std::collections::HashMap;
use std::ops::Range;

use itertools::Itertools;
use rtvm_ir::{LinkKind, Result, Task};

use crate::{Device, Program, Step, TensorKind, Work};

/// Elements of one image. A smaller tensor stays in a cache anyway.
const LARGE: usize = 32 << 10;
const MOST_LINKS: usize = 3;

pub(super) fn run(program: &mut Program) -> Result<()> {
    let chains = find(program);
    if chains.is_empty() {
        return Ok(());
    }
    for range in chains.into_iter().rev() {
        let steps = &program.steps[range.clone()];
        let (task, sources) = Task::chain(&steps.iter().filter_map(|step| cpu_task(program, step)).collect_vec())?;
        let joined = Step {
            work: Work::Kernel(program.tasks.len()),
            inputs: sources.into_iter().map(|(step, input)| steps[step].inputs[input]).collect(),
            origins: steps.iter().flat_map(|step| step.origins.iter().cloned()).unique().collect(),
            ..steps[steps.len() - 1].clone()
        };
        program.tasks.push(task);
        program.steps.splice(range, [joined]);
    }
    renumber_tasks(program);
    Ok(())
}

/// The steps of each chain.
fn find(program: &Program) -> Vec<Range<usize>> {
    let mut uses = vec![0; program.tensors.len()];
    let operands = program.steps.iter().flat_map(|step| step.inputs.iter().chain(&step.outputs));
    operands.for_each(|&tensor| uses[program.root(tensor).0] += 1);
    let task = |step: &Step| cpu_task(program, step);
    let is_linked = |before: &Step, after: &Step| {
        let (Some(writer), Some(reader)) = (task(before), task(after)) else { return false };
        let (passed, Some(anchor)) = (before.outputs[0], reader.anchor()) else { return false };
        let reads = reader.graph.nodes.iter().flat_map(|node| &node.inputs).filter(|&&value| value == anchor.inputs[0]);
        program.tensor(passed).kind == TensorKind::Temporary
            && uses[passed.0] == 2
            && reader.prologue().is_empty()
            && reader.input_number(anchor.inputs[0]).is_some_and(|input| after.inputs[input] == passed)
            && reads.count() == 1
            && writer.precision == reader.precision
    };
    let mut chains = Vec::new();
    let mut start = 0;
    for linked in program.steps.chunk_by(is_linked) {
        let (tasks, mut at) = (linked.iter().filter_map(task).collect_vec(), 0);
        while at + 1 < tasks.len() {
            let count = length(&tasks[at..tasks.len().min(at + MOST_LINKS)]);
            if count > 1 {
                chains.push(start + at..start + at + count);
            }
            at += count;
        }
        start += linked.len();
    }
    chains
}

fn cpu_task<'a>(program: &'a Program, step: &Step) -> Option<&'a Task> {
    match step.work {
        Work::Kernel(task) if step.device == Device::Cpu => Some(&program.tasks[task]),
        _ => None,
    }
}

/// How many of these linked tasks make a chain.
fn length(tasks: &[&Task]) -> usize {
    use LinkKind::{Dense, Pointwise, Product, Squeeze, Window};
    let kinds = tasks.iter().map_while(|task| task.link_kind()).collect_vec();
    let Some(anchor) = tasks[0].anchor().filter(|_| kinds.len() > 1) else { return 1 };
    let elements = |value| tasks[0].graph.ty(value).elements().extent();
    let [read, result] = [anchor.inputs[0], anchor.output()].map(elements);
    let images = tasks[0].graph.ty(anchor.output()).extents()[0];
    match kinds[..] {
        // Worth offering only while both matrices are small beside what passes between them.
        [Product, Product, ..] if result >= LARGE.max(2 * read).max(2 * elements(anchor.inputs[1])) => 2,
        [Squeeze, Pointwise, Pointwise, ..] if images > 1 || read < LARGE => 3,
        _ if result / images < LARGE => 1,
        [Pointwise | Dense, Window, Pointwise, ..] => 3,
        [Pointwise | Dense, Window | Squeeze, ..] | [Window, Pointwise, ..] => 2,
        _ => 1,
    }
}

/// Leaves each task that a step runs once, in the order of the steps.
fn renumber_tasks(program: &mut Program) {
    let (old, mut numbers) = (std::mem::take(&mut program.tasks), HashMap::new());
    for step in &mut program.steps {
        if let Work::Kernel(task) = &mut step.work {
            *task = *numbers.entry(&old[*task]).or_insert_with_key(|&task| {
                program.tasks.push(task.clone());
                program.tasks.len() - 1
            });
        }
    }
}
