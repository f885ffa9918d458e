//! Models and kernels on a software adapter, such as Mesa's lavapipe.

use std::process::Command;
use std::time::Duration;

use rtvm_ir::{DType, Graph, Precision, Tensor};
use rtvm_ops::random;
use rtvm_runtime::{Bench, Device, Effort, Hardware, Model, Notice, Shapes, WGPU_LIMITS};

use crate::random_graphs::{assert_all_right, random_graph, random_quantised_graph};
use crate::{
    assert_faults_are_named, assert_right, control, error_of, image, model, network, options, reloaded,
    with_environment,
};

const TARGET: &str = "wgpu:software";
/// Less than WebGPU promises, and no optional feature.
const MEAGRE: &str = "bindings=6,workgroups=23,workgroup_bytes=16384,subgroups=0,f16=0,timestamps=0";

/// Runs `body` in a child process whose adapter has these limits. wgpu then refuses whatever exceeds them.
fn under(limits: &str, body: impl FnOnce()) {
    if Hardware::resolve(TARGET, None).unwrap().present {
        return with_environment(&[(WGPU_LIMITS, limits.as_ref())], body);
    }
    rtvm_cpu_rig::skip("there is no software adapter; run scripts/setup-system");
}

fn on_gpu(graph: Graph) -> Model {
    let model = model(graph, options(TARGET, 2));
    let devices: Vec<_> = model.plan().unwrap().partitions().iter().map(|partition| partition.device).collect();
    assert_eq!(devices, [Device::Wgpu]);
    model
}

fn assert_templates_are_right(tasks: usize, seed: u64) {
    let bench = Bench::new(&Hardware::resolve(TARGET, None).unwrap(), 0).unwrap();
    let report = bench.check_templates(tasks, 1, seed).unwrap();
    assert!(report.findings.is_empty(), "{}", report.findings[0]);
    assert_eq!(report.checked.values().sum::<usize>(), 2 * tasks);
}

/// A shuffle then asks the subgroup for its size, as it must on Apple's and Intel's GPUs.
#[test]
fn the_kernel_suite_passes() {
    under("subgroups=2", || assert_templates_are_right(15, 0));
}

#[test]
fn the_kernel_suite_passes_on_a_meagre_adapter() {
    under(MEAGRE, || assert_templates_are_right(15, 1));
}

#[test]
fn a_model_runs_from_any_thread_and_is_timed() {
    under("", || {
        let model = on_gpu(network());
        assert_eq!(model.notices(), [Notice::SoftwareAdapter]);
        assert!(model.hardware().key.starts_with("software-") && model.hardware().description.ends_with("(software)"));
        let expected = assert_right(&model, &[image(1)]);
        std::thread::scope(|scope| {
            (0..3).for_each(|_| _ = scope.spawn(|| assert_eq!(assert_right(&model, &[image(1)]), expected)));
        });
        let executable = model.prepare(&Shapes::new()).unwrap();
        let (mut timed, mut profiled) = (executable.new_outputs(), executable.new_outputs());
        assert!(!executable.run_into(&[image(1)], &mut timed).unwrap().compute.is_zero());
        let steps = executable.profile(&[image(1)], &mut profiled).unwrap();
        assert!(steps.len() == executable.plan().steps.len() && !steps.contains(&Duration::ZERO));
        assert!(timed == expected && profiled == expected);

        let kernel = &executable.plan().kernels[0];
        let mut task = Bench::new(model.hardware(), 10_000).unwrap().task(&kernel.task, 0).unwrap();
        let timing = task.measure(&kernel.schedule, &Effort { time: Duration::ZERO, min_runs: 5, give_up_above: None });
        assert!(matches!(timing, Ok(timing) if timing.runs == 5 && timing.seconds > 0.0), "{timing:?}");
    });
}

#[test]
fn tensors_and_grids_larger_than_the_limits_are_split() {
    under("binding_bytes=16384,workgroups=9", || {
        let text = "input %x: f32[140,72]
             const %w: f32[72,100] = @0
             %product = matmul(%x, %w)
             %y = softmax(%product) {axis=0}
             %codes = cast(%product) {to=i8}
             %z = relu(%x)
             output y = %y
             output z = %z
             output codes = %codes";
        // Whole numbers, so that the codes are exact.
        let whole = |shape: &[usize], seed| {
            let drawn = random(DType::F32, shape, seed);
            Tensor::from_vec(shape, drawn.as_slice::<f32>().iter().map(|x| x.round()).collect())
        };
        let model = on_gpu(Graph::parse_with_table(text, &[whole(&[72, 100], 0)]).unwrap());
        let listing = model.plan().unwrap().assembly().unwrap();
        assert!(["_load(", "_store(", "group.y"].iter().all(|part| listing.contains(part)));
        assert_right(&model, &[whole(&[140, 72], 1)]);
    });
}

#[test]
fn a_kernel_may_have_more_operands_than_bindings() {
    under(MEAGRE, || {
        let step = |at: usize| format!("input %x{at}: f32[3,5]\n%sum{at} = sub(%x{at}, %sum{})\n", at - 1);
        let text = format!("input %sum0: f32[3,5]\n{}output y = %sum12", (1..=12).map(step).collect::<String>());
        let model = on_gpu(text.parse().unwrap());
        assert_eq!(model.plan().unwrap().kernels.len(), 1);
        for seed in [0, 100] {
            assert_right(&model, &(0..=12).map(|at| random(DType::F32, &[3, 5], seed + at)).collect::<Vec<_>>());
        }
    });
}

#[test]
fn a_kernel_may_read_the_tensor_that_it_writes_a_part_of() {
    under("", || {
        let text = "input %x: f32[6,96]
             %first = relu(%x)
             %second = softmax(%first) {axis=1}
             %third = softmax(%second) {axis=0}
             %all = concat(%first, %second, %third) {axis=1}
             %y = neg(%all)
             output y = %y";
        let model = on_gpu(text.parse().unwrap());
        assert!(
            model.plan().unwrap().steps.iter().all(|step| step.kernel.is_none() || !step.label.starts_with("copy"))
        );
        assert_right(&model, &[random(DType::F32, &[6, 96], 0)]);
    });
}

#[test]
fn nan_infinities_and_long_integers_keep_their_meaning() {
    under("", || {
        let text = "input %x: f32[7]
             input %n: i64[7]
             const %one: f32[] = [1]
             %positive = relu(%x)
             %least = min(%x, %one)
             %power = exp(%x)
             %logarithm = log(%x)
             %gate = sigmoid(%x)
             %codes = cast(%x) {to=i8}
             %real = cast(%n) {to=f32}
             output positive = %positive
             output least = %least
             output power = %power
             output logarithm = %logarithm
             output gate = %gate
             output codes = %codes
             output real = %real";
        let x = Tensor::from_vec([7], vec![f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, -2.5, 3.0, 200.0]);
        // The last two lie just past halfway between two floats.
        let n = [-1, i64::MIN, i64::MAX, 1 << 31, -(1 << 32), (1 << 40) + (1 << 16) + 1, -(1 << 33) - (1 << 9) - 1];
        let outputs = assert_right(&on_gpu(text.parse().unwrap()), &[x, Tensor::from_vec([7], n.to_vec())]);
        assert_eq!(outputs[6].as_slice::<f32>(), n.map(|n| n as f32));
    });
}

#[test]
fn what_wgsl_lacks_runs_on_the_cpu_with_a_notice() {
    under("", || {
        let text = "input %x: f32[4,8]
             %a = relu(%x)
             %wide = cast(%a) {to=f64}
             %root = sqrt(%wide)
             %narrow = cast(%root) {to=f32}
             %y = add(%narrow, %a)
             output y = %y";
        let mixed = model(text.parse().unwrap(), options(TARGET, 2));
        assert_right(&mixed, &[random(DType::F32, &[4, 8], 0)]);
        assert!(matches!(&mixed.notices()[..], [_, Notice::OnHost { nodes }] if nodes.contains(&"root".to_owned())));
        assert_right(&model(control::recurrence(true, 8), options(TARGET, 2)), &control::sequence(3, 8));
        assert_faults_are_named(options(TARGET, 2));
    });
}

fn assert_random_graphs_are_right(count: u64) {
    let mut half = options(TARGET, 1);
    half.passes.precision = Precision::Fp16;
    assert_all_right(random_graph, count, &[(options(TARGET, 1), 1e-4), (half, 1e-2)]);
    assert_all_right(random_quantised_graph, count / 3, &[(options(TARGET, 1), 1e-6)]);
}

#[test]
#[ignore = "takes minutes"]
fn random_graphs_are_right() {
    under("", || assert_random_graphs_are_right(30));
}

#[test]
fn a_loop_that_the_adapter_would_cut_short_is_refused() {
    under("", || {
        let text = "input %x: f32[1,600000]\ninput %w: f32[600000,1]\n%y = matmul(%x, %w)\noutput y = %y";
        let plan = model(text.parse().unwrap(), options(TARGET, 2)).plan().unwrap();
        let mut schedule = plan.kernels[0].schedule.clone();
        schedule.extend(["depth_warps", "steps", "split"].map(|knob| (knob.to_owned(), 1)));
        let bench = Bench::new(&Hardware::resolve(TARGET, None).unwrap(), 0).unwrap();
        let failure = bench.task(&plan.kernels[0].task, 0).unwrap().check(&schedule).unwrap_err();
        assert!(failure.to_string().contains("trips through loops, and the adapter allows 65535"), "{failure}");
    });
}

#[test]
fn too_little_memory_is_an_error_with_the_size() {
    under("", || {
        let text = "input %x: f32[N,1]
             input %row: f32[1,1024]
             %all = add(%x, %row)
             %y = softmax(%all) {axis=1}
             %z = matmul(%all, %y) {transpose_a=true}
             output z = %z";
        let (model, row) = (model(text.parse().unwrap(), options(TARGET, 1)), random(DType::F32, &[1, 1024], 0));
        let small = [random(DType::F32, &[2, 1], 1), row.clone()];
        assert_right(&model, &small);
        // A software adapter's memory is the process's own.
        let status = std::fs::read_to_string("/proc/self/statm").unwrap();
        let room = status.split(' ').next().unwrap().parse::<usize>().unwrap() * 4096 + (400 << 20);
        let limit =
            Command::new("prlimit").args([format!("--pid={}", std::process::id()), format!("--as={room}")]).status();
        assert!(limit.unwrap().success());
        let error = error_of(model.run(&[("x", &random(DType::F32, &[100_000, 1], 1)), ("row", &row)]));
        assert!(
            error.starts_with("out of GPU memory: 7") && error.contains("MiB are needed; use a smaller"),
            "{error}"
        );
        assert_right(&model, &small);
    });
}

#[test]
fn a_module_for_a_gpu_runs_on_any_adapter_without_its_schedules() {
    under("", || {
        let text = "input %x: f32[4,8]\n%y = softmax(%x) {axis=1}\noutput y = %y";
        let loaded = reloaded(&model(text.parse().unwrap(), options("wgpu:apple", 1)));
        assert_right(&loaded, &[random(DType::F32, &[4, 8], 0)]);
        let is_set_aside = |notice: &Notice| matches!(notice, Notice::OtherHardware { .. });
        assert_eq!(loaded.notices().iter().any(is_set_aside), loaded.hardware().portable_name() != "wgpu:apple");
    });
}

#[test]
fn a_wrong_limit_is_named() {
    with_environment(&[(WGPU_LIMITS, "bindings=none".as_ref())], || {
        assert!(error_of(Hardware::resolve("wgpu", None)).contains("has 'bindings=none'; it takes bindings=N"));
    });
}
