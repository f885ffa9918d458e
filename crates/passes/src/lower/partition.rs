//! Shares a graph between a GPU and the CPU with few copies and few changes of device.

use rtvm_ir::OpClass;

use super::plan::Plan;
use crate::Device;
use crate::classes::Classes;

const ISLAND: &str = "it lies between nodes on the CPU, and costs less there than its copies would";

pub(super) fn run(plan: &mut Plan) {
    if plan.backend.device() == Device::Gpu && plan.fallbacks.iter().any(Option::is_some) {
        let producers = producers(plan);
        move_islands(plan, &producers);
        order(plan, &producers);
    }
}

/// For each group, the groups whose results it reads.
fn producers(plan: &Plan) -> Vec<Vec<usize>> {
    let writers = plan.writers();
    let of_group = |group| plan.operands(group).filter_map(|value| writers[plan.sources[value.0].0]).collect();
    plan.groups.iter().map(of_group).collect()
}

/// Moves to the CPU each connected set of GPU nodes that has no contraction, and only CPU nodes on both sides.
fn move_islands(plan: &mut Plan, producers: &[Vec<usize>]) {
    let on_gpu: Vec<bool> = plan.groups.iter().map(|group| group.place.device() == Device::Gpu).collect();
    let mut islands = Classes::new(plan.groups.len());
    for (index, producers) in producers.iter().enumerate().filter(|&(index, _)| on_gpu[index]) {
        producers.iter().filter(|&&producer| on_gpu[producer]).for_each(|&producer| islands.join(index, producer));
    }
    let writers = plan.writers();
    let mut stays = vec![false; plan.groups.len()];
    for (index, group) in plan.groups.iter().enumerate() {
        let reads_input = plan.operands(group).any(|x| !plan.is_constant(x) && writers[plan.sources[x.0].0].is_none());
        stays[islands.find(index)] |=
            !on_gpu[index] || reads_input || plan.last(group).op.class() == OpClass::Contraction;
    }
    for writer in plan.graph.outputs.iter().filter_map(|output| writers[plan.sources[output.value.0].0]) {
        stays[islands.find(writer)] = true;
    }
    for index in (0..plan.groups.len()).filter(|&index| !stays[islands.find(index)]) {
        plan.groups[index].place = plan.cpu_place(plan.last(&plan.groups[index]));
        plan.fallbacks[plan.groups[index].nodes[0]] = Some(ISLAND.into());
    }
}

/// Lets the devices take turns, each running all that it can. With two devices no order has fewer turns.
fn order(plan: &mut Plan, producers: &[Vec<usize>]) {
    let turns_from = |first: Device| {
        let mut turns: Vec<usize> = Vec::with_capacity(producers.len());
        for (group, producers) in plan.groups.iter().zip(producers) {
            let ready = producers.iter().map(|&producer| turns[producer]).max().unwrap_or(0);
            turns.push(ready + usize::from(ready.is_multiple_of(2) != (group.place.device() == first)));
        }
        turns
    };
    let turns =
        std::cmp::min_by_key(turns_from(Device::Cpu), turns_from(Device::Gpu), |turns| turns.iter().max().copied());
    let mut groups: Vec<_> = turns.into_iter().zip(plan.groups.drain(..)).collect();
    groups.sort_by_key(|&(turn, _)| turn);
    plan.groups = groups.into_iter().map(|(_, group)| group).collect();
}
