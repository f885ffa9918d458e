//! The CPU's special algorithms, and what its default schedules promise.

use rand::SeedableRng;
use rand::rngs::StdRng;
use rtvm_ir::{Layout, Task};
use rtvm_kernels::{Role, Schedule, Space, samples};
use rtvm_kir::{Cpu, Target};

use crate::cpu::check;

/// Inputs whose names start with `w` are constant, and images are blocked.
fn task(text: &str) -> Task {
    let mut task = Task::plain(text.parse().unwrap());
    let layout = |rank: usize| if rank > 2 { Layout::Blocked(16) } else { Layout::Plain };
    for (&value, operand) in task.graph.inputs.iter().zip(&mut task.inputs) {
        operand.constant = task.graph.value(value).name.starts_with('w');
        operand.layout = if operand.constant { Layout::Plain } else { layout(task.graph.ty(value).rank()) };
    }
    task.output.layout = layout(task.graph.ty(task.result()).rank());
    task
}

fn convolution(image: &str, weights: &str, window: &str) -> Task {
    task(&format!(
        "input %x: f32[{image}]\ninput %w: f32[{weights}]\n%y = conv(%x, %w) {{groups=1, {window}}}\noutput y = %y"
    ))
}

fn space(task: &Task, threads: usize) -> Space {
    Space::of(task, &Target::Cpu(Cpu::avx2(threads))).unwrap()
}

fn inverted_residual(size: usize) -> Task {
    let same = "strides=[1,1], dilations=[1,1]";
    task(&format!(
        "input %x: f32[1,16,{size},{size}]\ninput %w1: f32[96,16,1,1]
        %a = conv(%x, %w1) {{groups=1, {same}, pads=[[0,0],[0,0]]}}\n%b = relu(%a)\ninput %w2: f32[96,1,3,3]
        %c = conv(%b, %w2) {{groups=96, {same}, pads=[[1,1],[1,1]]}}\ninput %w3: f32[16,96,1,1]
        %d = conv(%c, %w3) {{groups=1, {same}, pads=[[0,0],[0,0]]}}\n%y = add(%d, %x)\noutput y = %y"
    ))
}

#[test]
fn winograd_is_accurate_for_other_taps_strides_and_dilations() {
    let layers = [
        ("1,48,7,6", "8,48,5,5", "strides=[1,1], dilations=[1,1], pads=[[2,2],[1,3]]"),
        ("1,48,9,8", "8,48,3,3", "strides=[2,2], dilations=[1,1], pads=[[1,1],[1,0]]"),
        ("1,48,7,9", "8,48,3,3", "strides=[1,1], dilations=[2,3], pads=[[2,2],[3,3]]"),
        ("1,64,41", "8,64,11", "strides=[1], dilations=[3], pads=[[15,15]]"),
        ("2,64,20,1", "8,64,5,1", "strides=[1,1], dilations=[1,1], pads=[[0,0],[0,0]]"),
        ("2,16,3,5,6", "8,16,3,3,3", "strides=[1,1,1], dilations=[1,1,1], pads=[[1,1],[1,1],[1,1]]"),
        ("1,24,6,4,5", "11,24,2,3,3", "strides=[2,1,1], dilations=[3,1,1], pads=[[2,0],[0,1],[1,1]]"),
    ];
    for (image, weights, window) in layers {
        let task = convolution(image, weights, window);
        let space = space(&task, 2);
        let schedules: Vec<_> = space.default_of_each_algorithm().collect();
        assert!(schedules.iter().map(|schedule| schedule["winograd"]).eq([0, 2, 3, 4, 5, 6]));
        for schedule in &schedules {
            let error = check(&task, &space, schedule);
            assert!(error < 2e-5, "{weights} is off by {error} under {schedule:?}");
        }
    }
}

#[test]
fn strassen_is_offered_to_the_tuner_alone_and_is_accurate() {
    let product = "input %x: f32[49,256]\ninput %w: f32[256,288]
        %p = matmul(%x, %w) {transpose_a=false, transpose_b=false}\ninput %wb: f32[288]\n%y = add(%p, %wb)\noutput y = %y";
    let pointwise = convolution("1,256,6,8", "256,256,1,1", "strides=[1,1], dilations=[1,1], pads=[[0,0],[0,0]]");
    for task in [task(product), pointwise] {
        let space = space(&task, 2);
        assert_eq!(space.default_schedule()["winograd"], 0);
        let schedule = space.default_of_each_algorithm().last().unwrap();
        assert_eq!(space.build(&schedule).unwrap().stages[0].name, "strassen");
        let error = check(&task, &space, &schedule);
        assert!(error < 5e-6, "{} is off by {error}", task.label());
    }
}

#[test]
fn chains_agree_with_the_reference_however_they_are_cut() {
    let (target, mut random) = (Target::Cpu(Cpu::avx2(2)), StdRng::seed_from_u64(5));
    let chains = samples(&target, 5).filter(|task| task.is_chain() && task.flops() < 150_000).take(30);
    let mut strips = 0;
    for task in chains.chain([inverted_residual(5)]) {
        task.verify().unwrap();
        let space = Space::of(&task, &target).unwrap();
        for schedule in (0..4).map(|_| space.random_schedule(&mut random)) {
            check(&task, &space, &schedule);
            let first = &space.build(&schedule).unwrap().stages[0];
            strips += usize::from(first.name == "chain" && first.items > 2);
        }
    }
    assert!(strips > 10, "only {strips} schedules cut a chain");
}

#[test]
fn a_large_chain_keeps_its_widest_tensor_out_of_shared_memory() {
    let space = space(&inverted_residual(112), 2);
    let lowered = space.build(&space.default_schedule()).unwrap();
    assert!(
        !lowered.buffers.iter().any(|role| matches!(role, Role::Workspace { .. })),
        "{:?}",
        space.default_schedule()
    );
}

#[test]
fn a_product_of_one_row_reads_its_weights_in_several_streams() {
    let product = "%y = matmul(%x, %w) {transpose_a=false, transpose_b=true}\noutput y = %y";
    let default = |rows: usize| -> Schedule {
        space(&task(&format!("input %x: f32[{rows},4096]\ninput %w: f32[1000,4096]\n{product}")), 2).default_schedule()
    };
    assert_eq!([default(1)["streams"], default(512)["streams"]], [8, 1]);
}

#[test]
fn few_filters_leave_no_lanes_idle() {
    let template = |filters: usize| {
        let window = "strides=[1,1], dilations=[1,1], pads=[[1,1],[1,1]]";
        space(&convolution("1,32,9,9", &format!("{filters},32,3,3"), window), 2).template()
    };
    assert_eq!([1, 3, 8].map(template), ["cpu_thin_conv", "cpu_thin_conv", "cpu_conv"]);
}

#[test]
fn default_schedules_have_work_for_64_cores() {
    let window = |pad: usize| format!("strides=[1,1], dilations=[1,1], pads=[[{pad},{pad}],[{pad},{pad}]]");
    let layers = [
        convolution("1,64,56,56", "256,64,1,1", &window(0)),
        convolution("1,128,28,28", "128,128,3,3", &window(1)),
        convolution("1,1024,14,14", "256,1024,1,1", &window(0)),
        convolution("1,512,7,7", "512,512,3,3", &window(1)),
        inverted_residual(112),
    ];
    for layer in layers {
        let space = space(&layer, 64);
        let items = space.build(&space.default_schedule()).unwrap().stages[0].items;
        assert!(items >= 48, "{} has {items} work items under {:?}", layer.label(), space.default_schedule());
    }
}
