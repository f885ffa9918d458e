//! Norms, GELU, Softmax and attention in their decomposed spellings, and what only looks like them.

use itertools::Itertools;
use rtvm_ir::{Graph, Op, Tensor};
use rtvm_passes::{Options, simplify};

use crate::support::{CPU, Kernels, error, execute, graph, inputs, lower, steps};

/// `LAST` is the attributes of a mean over the last axis of three, and `#2` a constant.
fn parsed(lines: &str) -> Graph {
    let numbers = lines.split('#').skip(1).map(|rest| rest.split([',', ')']).next().unwrap()).unique();
    let declared = numbers.map(|number| format!("const %\"{number}\": f32[] = [{number}]\n")).join("");
    let mut pieces = lines.split('#');
    let first = pieces.next().unwrap();
    let named = pieces.map(|rest| {
        let (number, rest) = rest.split_at(rest.find([',', ')']).unwrap());
        format!("%\"{number}\"{rest}")
    });
    let lines = format!("{first}{}", named.format("")).replace("LAST", "{op=mean, axes=[2], keep_dims=true}");
    graph(&format!("{declared}{}\noutput y = %y", lines.replace(';', "\n")))
}

/// The operators that are left, but for views. Checks the numbers.
fn operators(lines: &str) -> String {
    let before = parsed(lines);
    let after = simplify(before.clone(), &Options::default()).unwrap();
    let error = error(&before, &rtvm_ops::run_graph(&after, &inputs(&before)).unwrap());
    assert!(error < 1e-5, "an error of {error} in\n{after}");
    let work = after.nodes.iter().filter(|node| !matches!(node.op, Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_)));
    work.map(|node| node.op.name()).join(" ")
}

const X: &str = "input %x: f32[N,3,8]";
const CENTRED: &str = "%m = reduce(%x) LAST; %c = sub(%x, %m)";
const POWER: &str = "%s = pow(%c, #2); %v = reduce(%s) LAST; %e = add(%v, #0.01); %r = sqrt(%e)";

#[test]
fn norms() {
    for last in ["%y = div(%c, %r)", "%i = reciprocal(%r); %y = mul(%i, %c)", "%i = div(#1, %r); %y = mul(%c, %i)"] {
        assert_eq!(operators(&format!("{X}; {CENTRED}; {POWER}; {last}")), "norm");
        assert_eq!(operators(&format!("{X}; %c = neg(%x); {POWER}; {last}")), "neg norm");
    }
    let keras = "weights %g: f32[8]; weights %b: f32[8]; %i = reciprocal(%r); %f = mul(%i, %g); %p = mul(%x, %f); \
                 %q = mul(%m, %f); %o = sub(%b, %q); %y = add(%p, %o)";
    assert_eq!(operators(&format!("{X}; {CENTRED}; {POWER}; {keras}")), "norm mul add");
}

#[test]
fn near_misses_of_a_norm() {
    let layer = format!("{X}; {CENTRED}; {POWER}; %y = div(%c, %r)");
    for miss in [
        layer.replace("div(%c", "div(%x"),
        layer.replace("LAST", "{op=mean, axes=[1], keep_dims=true}"),
        format!("{layer}; output deviation = %r"),
    ] {
        assert!(!operators(&miss).contains("norm"), "{miss}");
    }
    // The centring stays, and the rest is an RMS norm.
    assert_eq!(operators(&format!("{layer}; output centred = %c")), "reduce sub norm");
    assert_eq!(operators(&layer.replacen("LAST", "{op=mean, axes=[1,2], keep_dims=true}", 1)), "reduce sub norm");
}

#[test]
fn gelu() {
    let erf = "%d = div(%x, #1.4142135); %e = erf(%d); %g = add(%e, #1)";
    let tanh = "%p = pow(%x, #3); %b = mul(%p, #0.044715); %s = add(%x, %b); %d = mul(%s, #0.7978846); %e = tanh(%d); %g = add(#1, %e)";
    for product in [
        "%h = mul(%x, %g); %y = mul(%h, #0.5)",
        "%h = mul(%x, #0.5); %y = mul(%h, %g)",
        "%h = mul(#0.5, %g); %y = mul(%x, %h)",
    ] {
        assert_eq!(operators(&format!("{X}; {erf}; {product}")), "gelu");
        assert_eq!(operators(&format!("{X}; {tanh}; {product}")), "gelutanh");
        let as_jax_has_it = tanh.replace(
            "%p = pow(%x, #3); %b = mul(%p, #0.044715)",
            "%o = mul(#0.044715, %x); %p = mul(%x, %o); %b = mul(%x, %p)",
        );
        assert_eq!(operators(&format!("{X}; {as_jax_has_it}; {product}")), "gelutanh");
        assert!(!operators(&format!("{X}; {}; {product}", erf.replace("1.4142135", "1.414"))).contains("gelu"));
    }
}

#[test]
fn mish() {
    let softplus = "%a = abs(%x); %n = neg(%a); %p = exp(%n); %s = add(%p, #1); %l = log(%s); %b = sub(%s, #1); \
                    %c = sub(%p, %b); %d = div(%c, %s); %e = add(%l, %d); %r = relu(%x); %f = add(%r, %e)";
    let mish = format!("{X}; {softplus}; %t = tanh(%f); %y = mul(%x, %t)");
    assert_eq!(operators(&mish), "sigmoid sub mul sub div mul");
    assert!(operators(&mish.replace("relu(%x)", "relu(%n)")).contains("tanh"));
}

#[test]
fn softmax() {
    let rest = "%e = exp(%d); %t = reduce(%e) {op=sum, axes=[1], keep_dims=true}; %y = div(%e, %t)";
    assert_eq!(
        operators(&format!("{X}; %m = reduce(%x) {{op=max, axes=[1], keep_dims=true}}; %d = sub(%x, %m); {rest}")),
        "softmax"
    );
    // This one overflows where a Softmax does not.
    assert_eq!(operators(&format!("{X}; %d = neg(%x); {rest}")), "neg exp reduce div");
}

const HEADS: &str = "input %q: f32[N,2,3,4]; input %k: f32[N,2,5,4]; input %v: f32[N,2,5,6]; input %mask: f32[N,1,3,5]; \
                     %kt = transpose(%k) {perm=[0,1,3,2]}; %seen = less(%mask, #0)";
const MIX: &str = "%p = softmax(%s) {axis=3}; %y = matmul(%p, %v)";

#[test]
fn attention_with_its_scale_anywhere() {
    for scores in [
        "%s = matmul(%q, %kt)",
        "%a = mul(%q, #0.5); %s = matmul(%a, %kt)",
        "%a = div(%kt, #2); %s = matmul(%q, %a)",
        "%a = mul(%q, #0.7); %b = mul(%kt, #0.7); %s = matmul(%a, %b)",
        "%a = matmul(%q, %kt); %b = div(%a, #2); %s = add(%mask, %b)",
        "%a = reshape(%q) {shape=[\"2*N\",3,4]}; %b = reshape(%kt) {shape=[\"2*N\",4,5]}; %c = matmul(%a, %b); \
         %d = reshape(%c) {shape=[N,2,3,5]}; %s = add(%d, %mask)",
    ] {
        assert_eq!(operators(&format!("{HEADS}; {scores}; {MIX}")), "attention", "{scores}");
    }
    assert_eq!(
        operators(&format!("{HEADS}; %a = matmul(%q, %kt); %b = add(%a, %mask); %s = mul(%b, #0.5); {MIX}")),
        "mul attention"
    );
}

#[test]
fn attention_is_refused_where_it_would_differ() {
    let product = format!("{HEADS}; %a = matmul(%q, %kt)");
    assert_eq!(operators(&format!("{product}; %s = where(%seen, %a, #-3.4e38); {MIX}")), "less where attention");
    for miss in [
        // In a row that is all masked, an added mask would leave the scores to count.
        format!("%s = where(%seen, %a, #-10000); {MIX}"),
        format!("%s = add(%a, %mask); {MIX}; output weights = %p"),
        format!("%s = add(%a, %mask); {MIX}; output scores = %a"),
        format!("%s = add(%a, %mask); {}", MIX.replace("axis=3", "axis=2")),
    ] {
        assert!(!operators(&format!("{product}; {miss}")).contains("attention"), "{miss}");
    }
}

#[test]
fn a_mask_may_widen_an_open_extent_of_one() {
    let before = parsed(
        "input %q: f32[A,3,4]; input %kt: f32[A,4,5]; input %v: f32[A,5,4]; input %mask: f32[B,3,5]; \
         %a = matmul(%q, %kt); %s = add(%a, %mask); %p = softmax(%s) {axis=2}; %y = matmul(%p, %v)",
    );
    let after = simplify(before.clone(), &Options::default()).unwrap();
    assert!(after.nodes.iter().any(|node| node.op.name() == "attention"), "{after}");
    let bindings = [("A".into(), 1), ("B".into(), 3)].into();
    let [before, after] = [before, after].map(|graph| graph.specialise(&bindings).unwrap());
    assert!(error(&before, &rtvm_ops::run_graph(&after, &inputs(&before)).unwrap()) < 1e-6);
}

#[test]
fn a_guarded_row_that_is_all_masked_gives_zeros() {
    let before = parsed(&format!(
        "{HEADS}; %a = matmul(%q, %kt); %s = add(%a, %mask); %p = softmax(%s) {{axis=3}}; %n = equal(%p, %p); %nan = not(%n); \
         %g = where(%nan, #0, %p); %y = matmul(%g, %v)"
    ));
    let after = simplify(before.clone(), &Options::default()).unwrap();
    assert!(after.nodes.iter().any(|node| node.op.name() == "attention"), "{after}");
    let mut given = inputs(&before);
    given[3] = Tensor::from_vec([2, 1, 3, 5], (0..30).map(|at| if at < 7 { f32::NEG_INFINITY } else { 0.0 }).collect());
    let [expected, found] = [before, after].map(|graph| rtvm_ops::run_graph(&graph, &given).unwrap().remove(0));
    assert_eq!(found.as_slice::<f32>()[..6], [0.0; 6]);
    assert!(rtvm_ops::relative_error(&found, &expected) < 1e-6);
}

/// A pre-norm layer of two heads over three positions, as PyTorch's first exporter writes it.
fn layer(mask: &str) -> Graph {
    let linear = |y: &str, x: &str, from: usize, to: usize| {
        format!(
            "weights %{y}w: f32[{from},{to}]; weights %{y}b: f32[{to}]; %{y}p = matmul(%{x}, %{y}w); %{y} = add(%{y}b, %{y}p)"
        )
    };
    let head = |y: &str, perm: &str| {
        format!(
            "{}; %{y}h = reshape(%{y}) {{shape=[N,3,2,4]}}; %{y}t = transpose(%{y}h) {{perm={perm}}}",
            linear(y, "n", 8, 8)
        )
    };
    parsed(&format!(
        "{X}; {CENTRED}; {POWER}; %n = div(%c, %r); {}; {}; {}; const %mask: f32[3,3] = {mask}; %a = matmul(%Qt, %Kt); \
         %b = div(%a, #2); %d = add(%b, %mask); %p = softmax(%d) {{axis=3}}; %o = matmul(%p, %Vt); \
         %t = transpose(%o) {{perm=[0,2,1,3]}}; %j = reshape(%t) {{shape=[N,3,8]}}; {}; %h = add(%O, %x); \
         %l = norm(%h) {{kind=layer, axis=2, epsilon=0.01}}; {}; %g = gelu(%U); {}; %y = add(%D, %h)",
        head("Q", "[0,2,1,3]"),
        head("K", "[0,2,3,1]"),
        head("V", "[0,2,1,3]"),
        linear("O", "j", 8, 8),
        linear("U", "l", 8, 16),
        linear("D", "g", 16, 8),
    ))
}

fn compiled(layer: &Graph, backend: &Kernels) -> rtvm_passes::Program {
    let fixed = simplify(layer.clone(), &Options::default()).unwrap().specialise(&[("N".into(), 2)].into()).unwrap();
    let program = lower(&fixed, backend, &Options::default()).unwrap();
    assert!(error(layer, &execute(&program, &inputs(layer))) < 1e-5, "{program}");
    program
}

const CAUSAL: &str = "[0,-inf,-inf, 0,0,-inf, 0,0,0]";

#[test]
fn a_layer_is_seven_kernels() {
    assert_eq!(
        steps(&compiled(&layer(CAUSAL), &CPU)),
        ["norm", "matmul+add", "attention", "matmul+add+add", "norm", "matmul+add+gelu", "matmul+add+add"]
    );
}

#[test]
fn only_a_mask_of_just_the_future_is_causal() {
    for (mask, causal, operands) in
        [(CAUSAL, true, 3), ("[0,0,0, 0,0,0, 0,0,0]", false, 3), ("[0,-inf,-inf, 0,0,-inf, -inf,0,0]", false, 4)]
    {
        let program = compiled(&layer(mask), &CPU);
        let anchor = program.tasks[2].anchor().unwrap();
        assert!(
            matches!(anchor.op, Op::Attention(op) if op.causal == causal) && anchor.inputs.len() == operands,
            "{mask}"
        );
    }
}

#[test]
fn they_are_spelled_out_again_for_a_backend_without_their_kernels() {
    let program = compiled(&layer(CAUSAL), &Kernels { lacks: &["norm", "attention", "softmax"], ..CPU });
    assert!(steps(&program).iter().all(|step| !step.contains("host")), "{program}");
}

#[test]
fn products_that_have_epilogues_of_their_own_stay_apart() {
    let gated = "weights %a: f32[8,4]; weights %b: f32[8,4]; %g = matmul(%x, %a); %u = matmul(%x, %b); %s = sigmoid(%g); %y = mul(%s, %u)";
    assert_eq!(operators(&format!("{X}; {gated}")), "matmul matmul sigmoid mul");
}
