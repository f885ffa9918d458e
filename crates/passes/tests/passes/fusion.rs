use rtvm_passes::Options;

use crate::support::{CPU, Kernels, graph, lower, lowered, steps, without};

const START: &str = "input %x: f32[1,8,5]; input %r: f32[1,8,5]; weights %w: f32[8,8,3]; weights %b: f32[8,1]";

/// The steps for lines that compute `%y`. `CONV(%x)` is a convolution that keeps the shape.
fn fused_by(backend: &Kernels, lines: &str) -> Vec<String> {
    let lines = lines.split(';').map(|line| match line.split_once("CONV") {
        Some((result, operand)) => format!("{result}conv{} {{groups=1, SAME}}\n", operand.replace(')', ", %w)")),
        None => format!("{line}\n"),
    });
    let text = format!("{}\n{}output y = %y", START.replace(';', "\n"), lines.collect::<String>());
    steps(&lowered(&graph(&text), backend, &without("layout")))
}

fn fused(lines: &str) -> Vec<String> {
    fused_by(&CPU, lines)
}

#[test]
fn an_epilogue_keeps_its_order() {
    assert_eq!(fused("%c = CONV(%x); %a = add(%c, %b); %s = add(%a, %r); %y = relu(%s)"), ["conv+add+add+relu"]);
    assert_eq!(fused("%c = CONV(%x); %a = add(%c, %b); %s = relu(%a); %y = add(%r, %s)"), ["conv+add+relu+add"]);
}

#[test]
fn a_diamond_and_a_side_branch_fuse() {
    assert_eq!(fused("%c = CONV(%x); %s = sigmoid(%c); %y = mul(%c, %s)"), ["conv+sigmoid+mul"]);
    assert_eq!(fused("%n = neg(%r); %c = CONV(%x); %y = sub(%n, %c)"), ["conv+neg+sub"]);
    assert_eq!(fused("%g = greater(%x, %r); %n = neg(%x); %y = where(%g, %n, %b)"), ["greater+neg+where"]);
}

#[test]
fn a_sum_of_two_convolutions_goes_to_the_later() {
    let lines = "%c = CONV(%x); %a = relu(%c); %d = CONV(%r); %e = add(%d, %b); %s = add(%e, %a); %y = tanh(%s)";
    assert_eq!(fused(lines), ["conv+relu", "conv+add+add+tanh"]);
    // Unless the later one is needed in memory.
    assert_eq!(fused("%c = CONV(%x); %d = CONV(%r); %y = add(%c, %d); output d = %d"), ["conv", "conv+add"]);
}

#[test]
fn a_value_used_elsewhere_stays_in_memory() {
    assert_eq!(fused("%c = CONV(%x); %y = relu(%c); output c = %c"), ["conv", "relu"]);
    // Fusing the add into the first convolution would make a cycle through the second.
    assert_eq!(fused("%c = CONV(%x); %a = relu(%c); %d = CONV(%a); %y = add(%d, %a)"), ["conv+relu", "conv+add"]);
    assert_eq!(fused("%c = CONV(%x); %v = reshape(%c) {shape=[8,5]}; %y = add(%c, %v)"), ["conv", "add"]);
}

#[test]
fn a_step_that_widens_the_result_is_no_epilogue() {
    let product = |shape| {
        fused(&format!(
            "input %v: f32[1,4]; weights %m: f32[4,3]; weights %t: f32{shape}; %p = matmul(%v, %m); %y = add(%p, %t)"
        ))
    };
    assert_eq!(product("[3]"), ["matmul+add"]);
    assert_eq!(product("[5,3]"), ["matmul", "add"]);
    assert_eq!(product("[1,1,3]"), ["matmul", "add"]);
}

#[test]
fn leftovers_become_the_prologue_of_their_only_reader() {
    let norm = "%m = mul(%x, %b); %a = relu(%m); %c = CONV(%a)";
    assert_eq!(fused(&format!("{norm}; %y = neg(%c)")), ["mul+relu+conv+neg"]);
    assert_eq!(fused(&format!("{norm}; %y = CONV(%c); output a = %a")), ["mul+relu", "conv", "conv"]);
    assert_eq!(fused(&format!("{norm}; %y = add(%c, %a)")), ["mul+relu", "conv+add"]);
    assert_eq!(
        fused_by(&Kernels { prologues: false, ..CPU }, &format!("{norm}; %y = neg(%c)")),
        ["mul+relu", "conv+neg"]
    );
    assert_eq!(fused("%c = CONV(%x); %a = relu(%c); %y = CONV(%a)"), ["conv+relu", "conv"]);
    assert_eq!(fused("%a = abs(%x); %y = reduce(%a) {op=mean, axes=[2]}"), ["abs+reduce"]);
}

#[test]
fn a_node_without_a_kernel_runs_alone_on_the_host() {
    let backend = Kernels { lacks: &["tanh"], ..CPU };
    assert_eq!(fused_by(&backend, "%c = CONV(%x); %t = tanh(%c); %y = neg(%t)"), ["conv", "host tanh", "neg"]);
    assert_eq!(fused("input %none: f32[0,3]; %y = relu(%none)"), ["host relu"]);
}

#[test]
fn softmax_is_spelled_out_only_without_a_kernel() {
    let softmax = graph(
        "input %x: f32[2,3,4]\nconst %c: f32[] = [200]\n%a = mul(%x, %c)\n%y = softmax(%a) {axis=1}\noutput y = %y",
    );
    let program = lower(&softmax, &CPU, &Options::default()).unwrap();
    assert_eq!(steps(&program), ["mul", "reduce", "sub+exp", "reduce", "div"]);
    assert!(
        crate::support::error(&softmax, &crate::support::execute(&program, &crate::support::inputs(&softmax))) < 1e-6
    );
    assert_eq!(steps(&lowered(&softmax, &Kernels { lacks: &[], ..CPU }, &Options::default())), ["mul", "softmax"]);
    assert_eq!(steps(&lowered(&softmax, &CPU, &without("decompose"))), ["mul", "host softmax"]);
}

#[test]
fn identical_layers_share_a_task_and_long_chains_split() {
    let chain: String = (0..3200).map(|i| format!("%v{} = neg(%v{i})\n", i + 1)).collect();
    let program = lowered(&graph(&format!("input %v0: f32[3]\n{chain}output y = %v3200")), &CPU, &Options::default());
    assert_eq!((program.steps.len(), program.tasks.len()), (100, 1));
}

#[test]
fn outputs_that_are_inputs_constants_or_repeats_get_memory_of_their_own() {
    let text = "input %x: f32[2,3]\nweights %c: f32[2]\n%a = neg(%x)\n%v = reshape(%a) {shape=[6]}
                output x = %x\noutput c = %c\noutput v = %v\noutput a = %a\noutput again = %a";
    assert_eq!(
        steps(&lowered(&graph(text), &CPU, &Options::default())),
        ["neg", "to cpu", "to cpu", "to cpu", "to cpu"]
    );
}

#[test]
fn extents_fold_once_they_are_known() {
    let open = graph("input %x: f32[N]\n%s = shape(%x)\n%n = cast(%s) {to=f32}\n%y = div(%x, %n)\noutput y = %y");
    assert!(lower(&open, &CPU, &Options::default()).unwrap_err().to_string().contains("'N' is open"));
    let fixed = open.specialise(&[("N".into(), 4)].into()).unwrap();
    assert_eq!(steps(&lowered(&fixed, &CPU, &Options::default())), ["div"]);
}

#[test]
fn the_observer_sees_the_program_take_shape() {
    let text = "input %x: f32[2,3]\nweights %w: f32[3,4]\n%p = matmul(%x, %w)\n%y = relu(%p)\noutput y = %y";
    let mut seen = std::collections::HashMap::new();
    rtvm_passes::lower(graph(text), &CPU, &Options::default(), &mut |pass, ir| {
        _ = seen.insert(pass.to_owned(), ir.to_string())
    })
    .unwrap();
    assert_eq!(seen["partition"].matches("task").count(), 2);
    let fused = "input x = t0: f32[2,3]\non cpu:\n  t1: f32[2,4] = task0 fp32 \"matmul 2x3->2x4 +relu\" (t0, %w) from [p, y]\noutput y = t1\n";
    assert_eq!(seen["fusion"], fused);
}
