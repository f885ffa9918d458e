//! GPU templates as PTX, run in the checking interpreter and assembled by NVIDIA's assembler.

use rand::SeedableRng;
use rand::rngs::StdRng;
use rtvm_codegen::ptx;
use rtvm_ir::{DType, Layout, Op, Precision, Task, Tensor};
use rtvm_kernels::{Lowered, Role, Schedule, Space, samples};
use rtvm_kir::{Family, Gpu, Kernel, Target, interpret};
use rtvm_ptx_sim::{Launch, Memory, Module, Statistics, ptxas};

use crate::layers::{self, Layer};
use crate::{arguments, error, inputs};

fn space(task: &Task, gpu: &Gpu) -> Space {
    Space::of(task, &Target::Gpu(gpu.clone())).unwrap()
}

/// Runs the stages' PTX over the arguments, and gives each stage's traffic if that is asked for.
fn simulate(task: &Task, lowered: &Lowered, gpu: &Gpu, arguments: &mut [Vec<u8>], counts: bool) -> Vec<Statistics> {
    let mut memory = Memory::default();
    let place = |(role, bytes): (&Role, &Vec<u8>)| match role {
        Role::Workspace { bytes } => memory.allocate(*bytes),
        _ => memory.upload(bytes),
    };
    let addresses: Vec<u64> = lowered.buffers.iter().zip(&*arguments).map(place).collect();
    for (role, &address) in lowered.buffers.iter().zip(&addresses) {
        if matches!(role, Role::Input(input) if !task.inputs[*input].constant) {
            memory.attribute_to_previous_kernel(address).unwrap();
        }
    }
    let run = |stage: &Kernel| {
        let module = Module::parse(&ptx::module(&[stage], gpu).unwrap()).unwrap();
        let launch = Launch {
            dynamic_shared_bytes: stage.local_bytes(),
            overlaps_previous: stage.overlaps_previous(),
            counts_traffic: counts,
            ..Launch::new([stage.items as u32, 1, 1], [stage.threads as u32, 1, 1], &addresses[..stage.arguments()])
        };
        assert!(stage.local_bytes() <= gpu.shared_per_block);
        module.kernels[0].run(&mut memory, &launch).unwrap_or_else(|fault| panic!("{fault}"))
    };
    let statistics = lowered.stages.iter().map(run).collect();
    for (at, role) in lowered.buffers.iter().enumerate() {
        if matches!(role, Role::Output | Role::Fault) {
            arguments[at] = memory.download(addresses[at]).unwrap();
        }
    }
    statistics
}

/// Inputs are exact in their precision, so only a prologue's results, attention's weights and the output are rounded.
fn tolerance(task: &Task) -> f64 {
    let unit = |storage| match storage {
        DType::BF16 => 2f64.powi(-8),
        DType::F16 => 2f64.powi(-11),
        _ => 0.0,
    };
    let attends = task.anchor().is_some_and(|anchor| matches!(anchor.op, Op::Attention(_)));
    let operands = match task.precision {
        _ if task.prologue().is_empty() && !attends => 0.0,
        Precision::Tf32 => unit(DType::F16),
        precision => unit(precision.storage()),
    };
    if task.output.storage.is_integer() {
        return 0.0;
    }
    1e-4 + unit(task.output.storage) + 4.0 * operands
}

/// Names the case if a check of it fails.
struct Case<'a>(&'a Task, &'a Schedule);

impl Drop for Case<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}\n{:?}", self.0.key(), self.1);
        }
    }
}

fn check<T>(task: &Task, space: &Space, schedule: &Schedule, run: impl Fn(&Lowered, &mut [Vec<u8>]) -> T) -> T {
    let _case = Case(task, schedule);
    let (lowered, inputs) = (space.build(schedule).unwrap(), inputs(task));
    let mut arguments = arguments(task, &lowered, &inputs);
    let result = run(&lowered, &mut arguments);
    let error = error(task, &lowered, &inputs, &arguments);
    assert!(error <= tolerance(task), "off by {error}");
    result
}

/// Each sample with its default schedule and a random one. `RTVM_SAMPLES` lengthens the run.
fn for_samples(gpu: &Gpu, count: usize, most_flops: u64, mut visit: impl FnMut(&Task, &Space, &Schedule)) {
    let count = std::env::var("RTVM_SAMPLES").map_or(count, |count| count.parse().unwrap());
    let seed = u64::from(gpu.sm) + most_flops;
    let mut random = StdRng::seed_from_u64(seed);
    for task in samples(&Target::Gpu(gpu.clone()), seed).filter(|task| task.flops() < most_flops).take(count) {
        let space = space(&task, gpu);
        visit(&task, &space, &space.default_schedule());
        visit(&task, &space, &space.random_schedule(&mut random));
    }
}

fn simulate_samples(sm: u32) {
    // With few multiprocessors, the defaults of small tasks are like those of large ones on a real GPU.
    let gpu = Gpu { multiprocessors: 4, ..Gpu::typical(sm) };
    for_samples(&gpu, 180, 3_000_000, |task, space, schedule| {
        check(task, space, schedule, |lowered, arguments| simulate(task, lowered, &gpu, arguments, false));
    });
}

#[test]
fn sm_60_agrees_with_the_reference() {
    simulate_samples(60);
}

#[test]
fn sm_75_agrees_with_the_reference() {
    simulate_samples(75);
}

#[test]
fn sm_80_agrees_with_the_reference() {
    simulate_samples(80);
}

#[test]
fn sm_90_agrees_with_the_reference() {
    simulate_samples(90);
}

#[test]
fn the_kernel_ir_means_what_its_ptx_does() {
    for_samples(&Gpu::typical(90), 40, 60_000, |task, space, schedule| {
        check(task, space, schedule, |lowered, arguments| {
            lowered.stages.iter().for_each(|stage| interpret(stage, arguments, &[]).unwrap());
        });
    });
}

/// Their contractions store from registers.
#[test]
fn the_kernel_ir_for_wgpus_adapters_agrees_with_the_reference() {
    for_samples(&Gpu::of_family(Family::Amd), 40, 60_000, |task, space, schedule| {
        check(task, space, schedule, |lowered, arguments| {
            lowered.stages.iter().for_each(|stage| interpret(stage, arguments, &[]).unwrap());
        });
    });
}

/// Assembles the kernels in modules of a few each, on all cores. `None` without the assembler.
fn assemble(kernels: &[Kernel], gpu: &Gpu) -> Option<Vec<ptxas::Usage>> {
    use rayon::prelude::*;
    let numbered = |(at, kernel): (usize, &Kernel)| Kernel { name: format!("k{at}"), ..kernel.clone() };
    let kernels: Vec<Kernel> = kernels.iter().enumerate().map(numbered).collect();
    let module = |kernels: &[Kernel]| {
        let text = ptx::module(&kernels.iter().collect::<Vec<_>>(), gpu).unwrap();
        ptxas::assemble(&text, gpu.sm).map(|usages| usages.unwrap_or_else(|message| panic!("{message}")))
    };
    let mut usages = kernels.par_chunks(8).map(module).collect::<Option<Vec<_>>>()?.concat();
    usages.sort_by_key(|usage| usage.kernel[1..].parse::<usize>().unwrap());
    assert_eq!(usages.len(), kernels.len());
    Some(usages)
}

#[test]
fn the_assembler_takes_samples_of_every_space() {
    for sm in [60, 70, 75, 80, 86, 90, 120] {
        let (gpu, mut kernels) = (Gpu::typical(sm), vec![]);
        for_samples(&gpu, 14, u64::MAX >> 1, |_, space, schedule| {
            kernels.extend(space.build(schedule).unwrap().stages)
        });
        assemble(&kernels, &gpu);
    }
}

fn assert_no_spills(sm: u32, cases: &[(usize, Precision)]) {
    let (gpu, mut labels, mut kernels) = (Gpu::typical(sm), vec![], vec![]);
    let tasks = |&(batch, precision): &(usize, Precision)| {
        let quantised = [0, 128].map(|zero_point| layers::quantised(batch, zero_point));
        let quantised = quantised.into_iter().filter(move |_| precision == Precision::Fp32);
        let layers = layers::of_benchmark_models().into_iter().map(move |layer| layer.task(batch, precision));
        layers.chain(layers::of_transformer(batch, precision)).chain(quantised)
    };
    for task in cases.iter().flat_map(tasks) {
        let space = space(&task, &gpu);
        let schedule = space.default_schedule();
        for stage in space.build(&schedule).unwrap().stages {
            labels.push(format!("{} {} {schedule:?}", task.precision, task.label()));
            kernels.push(stage);
        }
    }
    let usages = labels.iter().zip(assemble(&kernels, &gpu).unwrap_or_default());
    let spilling: Vec<_> = usages.filter(|(_, usage)| usage.spill_bytes + usage.stack_bytes > 0).collect();
    assert!(spilling.is_empty(), "{spilling:#?}");
}

#[test]
fn default_kernels_do_not_spill() {
    use Precision::{Fp16, Fp32, Tf32};
    assert_no_spills(90, &[(1, Fp32), (1, Tf32), (1, Fp16), (32, Fp32), (32, Tf32), (32, Fp16)]);
}

#[test]
fn default_kernels_of_older_gpus_do_not_spill() {
    assert_no_spills(75, &[(8, Precision::Fp16)]);
    assert_no_spills(60, &[(8, Precision::Fp32)]);
}

#[test]
fn main_loops_use_whole_sectors_and_have_no_bank_conflicts() {
    let layers: [fn(usize) -> Layer; 3] = [
        |times| Layer::conv(64 * times, 64, 14, 3, 1),
        |times| Layer::conv(256 * times, 64, 14, 1, 1),
        |times| Layer::dense(2048 * times, 256),
    ];
    let precisions = [Precision::Fp32, Precision::Tf32, Precision::Fp16];
    for (layer, precision, multiprocessors) in itertools::iproduct!(layers, precisions, [1, 16]) {
        let gpu = Gpu { multiprocessors, ..Gpu::typical(90) };
        let schedule = space(&layer(1).task(1, precision), &gpu).default_schedule();
        // Twice the depth adds only trips of the main loop.
        let [short, long] = [1, 2].map(|times| {
            let task = layer(times).task(1, precision);
            check(&task, &space(&task, &gpu), &schedule, |lowered, arguments| {
                simulate(&task, lowered, &gpu, arguments, true)
            })[0]
        });
        let case = format!("{:?} {precision} {schedule:?}: {short:?} {long:?}", layer(1));
        assert!(long.shared_passes > short.shared_passes && long.bank_conflicts == short.bank_conflicts, "{case}");
        // Fewer sectors than bytes need: two taps of one instruction may read the same pixel.
        assert!((long.global_sectors - short.global_sectors) * 32 <= long.global_bytes - short.global_bytes, "{case}");
    }
}

#[test]
fn winograd_is_offered_and_right_but_never_the_default() {
    let mut random = StdRng::seed_from_u64(0);
    let layers =
        [Layer::conv(16, 16, 9, 3, 1).task(2, Precision::Fp32), Layer::conv(18, 21, 6, 3, 1).task(1, Precision::Fp32)];
    for (task, gpu) in layers.iter().zip([90, 60].map(Gpu::typical)) {
        let (space, mut checked) = (space(task, &gpu), [0; 5]);
        let drawn: Vec<_> = (0..6).map(|_| space.random_schedule(&mut random)).collect();
        for schedule in space.default_of_each_algorithm().chain(drawn) {
            check(task, &space, &schedule, |lowered, arguments| simulate(task, lowered, &gpu, arguments, false));
            checked[schedule["winograd"] as usize] += 1;
        }
        assert!(checked[2] > 0 && checked[4] > 0);
    }
    let deep = space(&Layer::conv(256, 256, 14, 3, 1).task(32, Precision::Fp32), &Gpu::typical(90));
    let seconds: Vec<_> =
        deep.default_of_each_algorithm().map(|schedule| deep.estimate(&schedule).unwrap().seconds).collect();
    assert!(seconds[2] < seconds[0] && deep.default_schedule()["winograd"] == 0, "{seconds:?}");
}

#[test]
fn tf32_operands_are_rounded_not_cut() {
    let (gpu, task) = (Gpu::typical(80), Layer::bare_dense(16, 16).task(1, Precision::Tf32));
    let space = space(&task, &gpu);
    let lowered = space.build(&space.default_schedule()).unwrap();
    let just_under_one = |shape: [usize; 2]| Tensor::from_vec(shape, vec![1.0 - f32::EPSILON; shape[0] * shape[1]]);
    let mut arguments = arguments(&task, &lowered, &[just_under_one([1, 16]), just_under_one([16, 16])]);
    simulate(&task, &lowered, &gpu, &mut arguments, false);
    assert_eq!(arguments.last().unwrap(), &16f32.to_le_bytes().repeat(16));
}

#[test]
fn nan_and_infinity_survive_every_target_and_storage() {
    let text = "input %x: f32[1,4,1,2]\n%p = pool(%x) {kind=max, kernel=[1,2], strides=[1,1], dilations=[1,1], \
                pads=[[0,0],[0,0]]}\n%y = relu(%p)\noutput y = %y";
    let odd_nan = f32::from_bits(0x7fff_ffff);
    let x = [Tensor::from_vec([1, 4, 1, 2], vec![odd_nan, 1.0, 1.0, f32::NAN, f32::INFINITY, 1.0, -2.0, 0.5])];
    for (sm, storage) in itertools::iproduct!([60, 75, 90], [DType::F32, DType::F16, DType::BF16]) {
        let (gpu, mut task) = (Gpu::typical(sm), Task::plain(text.parse().unwrap()));
        (task.inputs[0].layout, task.output.storage) = (Layout::Blocked(4), storage);
        let space = space(&task, &gpu);
        let lowered = space.build(&space.default_schedule()).unwrap();
        let mut arguments = arguments(&task, &lowered, &x);
        simulate(&task, &lowered, &gpu, &mut arguments, false);
        assert_eq!(error(&task, &lowered, &x, &arguments), 0.0, "sm_{sm} {storage}");
    }
}

#[test]
fn indices_widen_to_64_bits_only_where_they_must() {
    let gpu = Gpu::typical(80);
    let convolution = |step: usize| {
        let text = format!(
            "input %x: f32[1,4,3,2100]\ninput %w: f32[4,4,3,1]\n%y = conv(%x, %w) {{groups=1, strides=[{step},1], \
             dilations=[{step},1], pads=[[{step},{step}],[0,0]]}}\noutput y = %y"
        );
        let task = Task::plain(text.parse().unwrap());
        let space = space(&task, &gpu);
        check(&task, &space, &space.default_schedule(), |lowered, arguments| {
            simulate(&task, lowered, &gpu, arguments, false);
            ptx::module(&[&lowered.stages[0]], &gpu).unwrap().contains("mad.lo.s64")
        })
    };
    assert_eq!([1000, 1 << 20].map(convolution), [false, true]);
    let huge = Layer::conv(64, 64, 1024, 3, 1).task(64, Precision::Fp16);
    let space = space(&huge, &gpu);
    let stages = space.build(&space.default_schedule()).unwrap().stages;
    assert!(ptx::module(&[&stages[0]], &gpu).unwrap().contains("mad.lo.s64"));
    assemble(&stages, &gpu);
}

#[test]
fn a_module_asks_for_the_oldest_driver_that_will_do() {
    let task = Layer::conv(64, 64, 14, 3, 1).task(1, Precision::Fp16);
    let header = |sm| {
        let gpu = Gpu::typical(sm);
        let space = space(&task, &gpu);
        let text = ptx::module(&[&space.build(&space.default_schedule()).unwrap().stages[0]], &gpu).unwrap();
        text.split_whitespace().skip(1).step_by(2).take(2).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        [60, 72, 75, 80, 89, 120].map(header),
        ["5.0 sm_60", "6.0 sm_70", "6.5 sm_75", "7.5 sm_80", "7.8 sm_89", "7.8 sm_90"]
    );
}

#[test]
fn an_index_out_of_range_is_reported_by_every_block_that_meets_it() {
    let text = "input %x: f32[4,64]\ninput %i: i64[40]\n%y = gather(%x, %i) {axis=0}\noutput y = %y";
    let (gpu, task) = (Gpu::typical(90), Task::plain(text.parse().unwrap()));
    let space = space(&task, &gpu);
    let lowered = space.build(&space.default_schedule()).unwrap();
    let fault = lowered.buffers.iter().position(|role| *role == Role::Fault).unwrap();
    let reported = |index: i64| {
        let mut arguments =
            arguments(&task, &lowered, &[Tensor::zeros(DType::F32, [4, 64]), Tensor::from_vec([40], vec![index; 40])]);
        simulate(&task, &lowered, &gpu, &mut arguments, false);
        arguments[fault] != [0; 4]
    };
    assert!(lowered.stages[0].items > 1);
    assert_eq!([3, -4, 4, -5, 1 << 32, i64::MIN].map(reported), [false, false, true, true, true, true]);
}

#[test]
fn integer_sums_are_exact_past_the_digits_of_fp32() {
    let text = "input %x: u8[3,4099]\ninput %w: i8[4099,5]\ninput %z: u8[]\n%y = matmul(%x, %w, %z) {}\noutput y = %y";
    let task = Task::plain(text.parse().unwrap());
    let inputs = [
        Tensor::from_vec([3, 4099], vec![255u8; 3 * 4099]),
        Tensor::from_vec([4099, 5], vec![-127i8; 5 * 4099]),
        Tensor::scalar(2u8),
    ];
    for gpu in [60, 90].map(Gpu::typical) {
        let space = space(&task, &gpu);
        let lowered = space.build(&space.default_schedule()).unwrap();
        let mut arguments = arguments(&task, &lowered, &inputs);
        simulate(&task, &lowered, &gpu, &mut arguments, false);
        let output = lowered.buffers.iter().position(|role| *role == Role::Output).unwrap();
        assert_eq!(arguments[output], (-127i32 * 253 * 4099).to_le_bytes().repeat(15));
    }
}
