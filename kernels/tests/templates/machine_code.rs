//! Random tasks under random schedules, as machine code between guard pages, on every CPU back end that runs here.

use rand::SeedableRng;
use rand::rngs::StdRng;
use rtvm_cpu_rig::{Job, Machine, batches, machines};
use rtvm_ir::Task;
use rtvm_kernels::{Lowered, Schedule, Space, samples};
use rtvm_kir::Target;

use crate::cpu::assert_close;
use crate::{arguments, error, inputs};

fn check(machine: &Machine, cases: &[(Task, Schedule, Lowered)]) {
    let job = |(task, schedule, lowered): &(Task, Schedule, Lowered)| Job {
        name: format!("on {:?}\n{}\n{schedule:?}", machine.cpu.isa, task.key()),
        stages: lowered.stages.iter().cloned().map(Into::into).collect(),
        arguments: arguments(task, lowered, &inputs(task)),
        extents: vec![],
    };
    let jobs: Vec<_> = cases.iter().map(job).collect();
    for ((task, schedule, lowered), found) in cases.iter().zip(machine.run(&jobs)) {
        assert_close(task, error(task, lowered, &inputs(task), &found), schedule);
    }
}

#[test]
fn templates_agree_with_the_reference_and_keep_within_their_buffers() {
    for machine in machines() {
        println!("on {:?}", machine.cpu.isa);
        let target = Target::Cpu(machine.cpu.clone());
        for seeds in batches(135) {
            let (mut random, mut cases) = (StdRng::seed_from_u64(seeds.start), vec![]);
            for task in samples(&target, seeds.start).filter(|task| task.flops() < 2_000_000).take(seeds.count()) {
                let space = Space::of(&task, &target).unwrap();
                for schedule in [space.default_schedule(), space.random_schedule(&mut random)] {
                    let lowered = space.build(&schedule).unwrap();
                    cases.push((task.clone(), schedule, lowered));
                }
            }
            check(&machine, &cases);
        }
    }
}
