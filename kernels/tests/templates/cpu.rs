use rand::SeedableRng;
use rand::rngs::StdRng;
use rtvm_ir::{Task, Tensor};
use rtvm_kernels::{Role, Schedule, Space, samples};
use rtvm_kir::{Cpu, Isa, Target, interpret};

use crate::{arguments, error, inputs};

/// Gives the error.
pub fn check(task: &Task, space: &Space, schedule: &Schedule) -> f64 {
    let lowered = space.build(schedule).unwrap();
    let inputs = inputs(task);
    let mut arguments = arguments(task, &lowered, &inputs);
    for stage in &lowered.stages {
        interpret(stage, &mut arguments, &[]).unwrap_or_else(|fault| panic!("{fault}\n{}\n{schedule:?}", task.key()));
    }
    assert_close(task, error(task, &lowered, &inputs, &arguments), schedule)
}

pub fn assert_close(task: &Task, error: f64, schedule: &Schedule) -> f64 {
    let is_integer =
        task.anchor().is_some_and(|anchor| anchor.is_integer_contraction()) || task.output.storage.is_integer();
    assert!(error <= if is_integer { 0.0 } else { 1e-4 }, "off by {error}\n{}\n{schedule:?}", task.key());
    error
}

/// `RTVM_SAMPLES` lengthens the run.
fn check_samples(cpu: Cpu, seed: u64) {
    let count = std::env::var("RTVM_SAMPLES").map_or(180, |count| count.parse().unwrap());
    let (target, mut random) = (Target::Cpu(cpu), StdRng::seed_from_u64(seed));
    for task in samples(&target, seed).filter(|task| task.flops() < 400_000).take(count) {
        let space = Space::of(&task, &target).unwrap();
        check(&task, &space, &space.default_schedule());
        check(&task, &space, &space.random_schedule(&mut random));
    }
}

#[test]
fn templates_agree_with_the_reference() {
    check_samples(Cpu::avx2(2), 1);
}

#[test]
fn templates_suit_other_vector_widths() {
    check_samples(Cpu { lanes: 4, vector_registers: 32, ..Cpu::avx2(3) }, 2);
    check_samples(Cpu { lanes: 16, vector_registers: 32, isa: Isa::AvxVnni, ..Cpu::avx2(16) }, 3);
}

#[test]
fn a_schedule_from_outside_the_space_is_refused() {
    let target = Target::Cpu(Cpu::avx2(2));
    let text = "input %x: f32[64,64]\ninput %w: f32[64,64]\n%y = matmul(%x, %w) {transpose_a=false, transpose_b=false}\noutput y = %y";
    let space = Space::of(&Task::plain(text.parse().unwrap()), &target).unwrap();
    let refusal = |change: fn(&mut Schedule)| {
        let mut schedule = space.default_schedule();
        change(&mut schedule);
        space.build(&schedule).unwrap_err().to_string()
    };
    assert_eq!(
        refusal(|schedule| schedule.extend([("pixels".into(), 8), ("vectors".into(), 4)])),
        "the tile does not fit the registers"
    );
    assert_eq!(refusal(|schedule| schedule.extend([("depth".into(), 0)])), "depth is 0, not one of [16, 32, 64]");
    assert_eq!(refusal(|schedule| schedule.extend([("colour".into(), 1)])), "cpu_matmul has no knob colour");
    assert_eq!(refusal(|schedule| schedule.clear()), "winograd has no value");
}

#[test]
fn every_winograd_size_is_accurate_over_many_channels() {
    let text = "input %x: f32[1,136,7,9]\ninput %w: f32[12,136,3,3]
        %y = conv(%x, %w) {groups=1, strides=[1,1], dilations=[1,1], pads=[[1,1],[2,0]]}\noutput y = %y";
    let mut task = Task::plain(text.parse().unwrap());
    task.inputs[1].constant = true;
    let space = Space::of(&task, &Target::Cpu(Cpu::avx2(2))).unwrap();
    for size in 2..=6 {
        let mut schedule = space.default_schedule();
        schedule.extend([("winograd".into(), size), ("depth".into(), 136)]);
        assert_eq!(space.build(&schedule).unwrap().stages[0].name, "winograd");
        let error = check(&task, &space, &schedule);
        assert!(error < 2e-5, "size {size} is off by {error}");
    }
}

/// The queries' masks hide: the first chunks, the last ones, every key by a finite number, and nothing.
#[test]
fn attention_survives_masks_that_hide_whole_chunks() {
    let text = "input %q: f32[2,4,5]\ninput %k: f32[2,37,5]\ninput %v: f32[2,37,9]\ninput %mask: f32[4,37]
        %y = attention(%q, %k, %v, %mask) {scale=0.4, causal=false}\noutput y = %y";
    let task = Task::plain(text.parse().unwrap());
    let space = Space::of(&task, &Target::Cpu(Cpu::avx2(2))).unwrap();
    let hiding = [(0..33, f32::NEG_INFINITY), (3..37, f32::NEG_INFINITY), (0..37, f32::MIN), (0..0, 0.0)];
    let mask = hiding.iter().flat_map(|(keys, by)| (0..37).map(|key| if keys.contains(&key) { *by } else { 0.0 }));
    let mut inputs = inputs(&task);
    inputs[3] = Tensor::from_vec([4, 37], mask.collect());
    for (chunk, pack) in [(8, 0), (8, 1), (16, 1), (40, 0), (40, 1)] {
        let mut schedule = space.default_schedule();
        schedule.extend([("chunk".into(), chunk), ("pack".into(), pack)]);
        let lowered = space.build(&schedule).unwrap();
        let mut arguments = arguments(&task, &lowered, &inputs);
        interpret(&lowered.stages[0], &mut arguments, &[]).unwrap();
        assert_close(&task, error(&task, &lowered, &inputs, &arguments), &schedule);
    }
}

#[test]
fn short_last_axes_make_no_tiny_work_items() {
    let text = "input %x: f32[100,100,2,16]\ninput %z: f32[100,1,2,1]\n%y = add(%x, %z)\noutput y = %y";
    let space = Space::of(&Task::plain(text.parse().unwrap()), &Target::Cpu(Cpu::avx2(2))).unwrap();
    assert!(space.build(&space.default_schedule()).unwrap().stages[0].items <= 100);
}

#[test]
fn a_gather_reports_an_index_out_of_range_and_stays_in_bounds() {
    let text = "input %x: f32[5,9]\ninput %i: i64[2]\n%y = gather(%x, %i) {axis=0}\noutput y = %y";
    let task = Task::plain(text.parse().unwrap());
    let space = Space::of(&task, &Target::Cpu(Cpu::avx2(2))).unwrap();
    let lowered = space.build(&space.default_schedule()).unwrap();
    let fault = lowered.buffers.iter().position(|role| *role == Role::Fault).unwrap();
    for (index, reported) in [(4, 0f32), (-5, 0.0), (5, 1.0), (-6, 1.0), (i64::MAX, 1.0), (i64::MIN, 1.0)] {
        let inputs = [inputs(&task).remove(0), Tensor::from_vec([2], vec![0, index])];
        let mut arguments = arguments(&task, &lowered, &inputs);
        interpret(&lowered.stages[0], &mut arguments, &[]).unwrap();
        assert_eq!(arguments[fault], reported.to_le_bytes(), "index {index}");
    }
}

/// With as many channels as each algorithm is offered for.
#[test]
fn integer_sums_do_not_saturate_with_the_largest_codes() {
    for (algorithm, channels, weight) in [(0, 1824, -128), (2, 1824, -128), (4, 114, -128), (4, 228, -64)] {
        largest_sums_are_exact(algorithm, channels, weight);
    }
}

fn largest_sums_are_exact(algorithm: i64, channels: usize, weight: i8) {
    let text = format!(
        "input %x: u8[1,{channels},6,6]\ninput %w: i8[8,{channels},3,3]\nconst %zero: u8[] = [0]
        %sums = conv(%x, %w, %zero) {{groups=1, strides=[1,1], dilations=[1,1], pads=[[0,0],[0,0]]}}
        %y = cast(%sums) {{to=f32}}\noutput y = %y"
    );
    let mut task = Task::plain(text.parse().unwrap());
    (task.inputs[1].constant, task.inputs[1].narrow) = (true, weight == -64);
    let space = Space::of(&task, &Target::Cpu(Cpu::avx2(2))).unwrap();
    let inputs = [
        Tensor::from_vec([1, channels, 6, 6], vec![255u8; channels * 36]),
        Tensor::from_vec([8, channels, 3, 3], vec![weight; channels * 72]),
    ];
    let mut schedule = space.default_schedule();
    schedule.extend([("winograd".into(), algorithm), ("depth".into(), channels as i64 / 2)]);
    let lowered = space.build(&schedule).unwrap();
    let mut arguments = arguments(&task, &lowered, &inputs);
    interpret(&lowered.stages[0], &mut arguments, &[]).unwrap();
    let output = &arguments[lowered.buffers.iter().position(|role| *role == Role::Output).unwrap()];
    assert_eq!(*output, ((255 * 9 * i32::from(weight) * channels as i32) as f32).to_le_bytes().repeat(128));
}

#[test]
fn windows_that_overlap_much_take_no_prologue() {
    let takes = |filters: &str, stride: usize, groups: usize| {
        let window = format!("strides=[{stride}], dilations=[1], pads=[[0,0]], groups={groups}");
        let text = format!("input %x: f32[1,8,40]\ninput %w: f32[8,{filters}]\n%y = conv(%x, %w) {{{window}}}");
        let graph: rtvm_ir::Graph = text.parse().unwrap();
        rtvm_kernels::takes_prologue(&Target::Cpu(Cpu::avx2(2)), &graph, &graph.nodes[0])
    };
    assert_eq!([takes("1,9", 1, 8), takes("1,9", 4, 8), takes("8,9", 1, 1)], [false, true, true]);
}
