use itertools::Itertools;
use rtvm_ir::Precision::{self, Bf16, Fp16, Fp32, Tf32};
use rtvm_passes::{KeptLayer, Options, Work};

use crate::support::{CPU, GPU, Kernels, error, execute, graph, inputs, lower, steps};

const LAYERS: &str = "%a = matmul(%x, %w); %b = matmul(%a, %w); %y = matmul(%b, %x)";

/// Each kernel with its precision, if that is low, and the type that it stores. Checks that the numbers stay close.
fn kernels_with(backend: &Kernels, options: &Options, lines: &str) -> Vec<String> {
    let graph =
        graph(&format!("input %x: f32[4,4]\nweights %w: f32[4,4]\n{}\noutput y = %y", lines.replace(';', "\n")));
    let program = lower(&graph, backend, options).unwrap();
    let error = error(&graph, &execute(&program, &inputs(&graph)));
    assert!(error < 2e-2, "an error of {error} in\n{program}");
    let describe = |(step, name): (&rtvm_passes::Step, String)| {
        let Work::Kernel(task) = step.work else { return None };
        let precision = Some(program.tasks[task].precision).filter(|&precision| precision != Fp32);
        Some(format!(
            "{}{name}>{}",
            precision.map_or(String::new(), |p| format!("{p} ")),
            program.tasks[task].output.storage
        ))
    };
    program.steps.iter().zip(steps(&program)).filter_map(describe).collect_vec()
}

fn kernels(backend: &Kernels, precision: Precision, lines: &str) -> Vec<String> {
    kernels_with(backend, &Options { precision, ..Options::default() }, lines)
}

#[test]
fn a_gpu_rounds_contractions_and_stores_temporaries_low() {
    assert_eq!(kernels(&GPU, Fp16, LAYERS), ["fp16 matmul>f16", "fp16 matmul>f16", "fp16 matmul>f32"]);
    assert_eq!(kernels(&GPU, Bf16, LAYERS), ["bf16 matmul>bf16", "bf16 matmul>bf16", "bf16 matmul>f32"]);
    assert_eq!(kernels(&GPU, Tf32, LAYERS), ["tf32 matmul>f32"; 3]);
    assert_eq!(kernels(&GPU, Fp32, LAYERS), ["matmul>f32"; 3]);
}

#[test]
fn a_cpu_rounds_only_constant_weights() {
    assert_eq!(kernels(&CPU, Fp16, LAYERS), ["fp16 matmul>f32", "fp16 matmul>f32", "matmul>f32"]);
    assert_eq!(kernels(&CPU, Tf32, LAYERS), ["matmul>f32"; 3]);
}

#[test]
fn what_the_cpu_reads_keeps_its_type() {
    let lines = "%a = matmul(%x, %w); %v = reshape(%a) {shape=[2,2,4]}; %e = erf(%v); %y = matmul(%e, %a)";
    assert_eq!(kernels(&GPU, Fp16, lines), ["fp16 matmul>f32", "erf>f32", "fp16 matmul>f32"]);
}

#[test]
fn a_mask_stays_wide_until_its_softmax() {
    // The last row is masked whole, which in 16 bits would be infinity minus infinity.
    let attention = |mask| {
        format!(
            "const %m: f32[4,1] = [0, 0, 0, {mask}]; %a = matmul(%x, %w); %s = add(%a, %m); %p = softmax(%s) {{axis=1}}; %y = matmul(%p, %w)"
        )
    };
    assert_eq!(kernels(&GPU, Fp16, &attention("-1e9")), ["fp16 matmul+add>f32", "softmax>f16", "fp16 matmul>f32"]);
    assert_eq!(kernels(&GPU, Bf16, &attention("-3.4028235e38"))[0], "bf16 matmul+add>f32");
    assert_eq!(
        kernels(&Kernels { lacks: &["softmax"], ..GPU }, Fp16, &attention("-1e9")),
        ["fp16 matmul+add>f32", "reduce>f32", "sub+exp>f32", "reduce>f32", "div>f16", "fp16 matmul>f32"]
    );
}

#[test]
fn the_far_bound_of_a_clip_is_harmless() {
    let clip = |op| {
        format!(
            "const %far: f32[] = [3e38]; %a = matmul(%x, %w); %b = {op}(%a, %far); %y = reduce(%b) {{op=max, axes=[0]}}"
        )
    };
    assert_eq!(kernels(&GPU, Fp16, &clip("min"))[0], "fp16 matmul+min>f16");
    assert_eq!(kernels(&GPU, Fp16, &clip("max"))[0], "fp16 matmul+max>f32");
}

#[test]
fn the_inside_of_a_norm_stays_wide() {
    let norm = "%m = reduce(%x) {op=mean, axes=[1], keep_dims=true}; %c = sub(%x, %m); %s = mul(%c, %c); \
                %v = reduce(%s) {op=mean, axes=[1], keep_dims=true}; %d = sqrt(%v); %n = div(%c, %d); %y = matmul(%n, %w)";
    assert_eq!(
        kernels(&GPU, Fp16, norm),
        ["reduce>f32", "sub>f32", "mul+reduce+sqrt>f32", "div>f16", "fp16 matmul>f32"]
    );
}

#[test]
fn weights_outside_the_range_stay_wide() {
    let scaled = |weight| {
        format!("const %v: f32[4,1] = [{weight}, 0, 0, 0]; %a = matmul(%x, %v); %y = reduce(%a) {{op=max, axes=[0]}}")
    };
    for backend in [&GPU, &CPU] {
        assert_eq!(kernels(backend, Fp16, &scaled("1e6"))[0], "matmul>f32");
        assert_eq!(kernels(backend, Fp16, &scaled("1e-9"))[0], "matmul>f32");
    }
    assert_eq!(kernels(&GPU, Bf16, &scaled("1e6"))[0], "bf16 matmul>bf16");
}

#[test]
fn a_kept_layer_reads_computes_and_writes_fp32() {
    let keep_fp32 = vec![KeptLayer { node: "b".into(), reason: String::new() }];
    let options = Options { precision: Fp16, keep_fp32, ..Options::default() };
    assert_eq!(kernels_with(&GPU, &options, LAYERS), ["fp16 matmul>f32", "matmul>f32", "fp16 matmul>f32"]);
}
