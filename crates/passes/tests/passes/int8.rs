//! Quantised graphs become integer regions, and float graphs are quantised.

use itertools::Itertools;
use rtvm_ir::{DType, Graph, Tensor};
use rtvm_ops::{random, run_graph};
use rtvm_passes::{
    Options, Program, Quantisation, QuantiseOptions, Ranges, TensorKind, float_layers, quantise, rounds_to_codes,
    simplify,
};

use crate::support::{CPU, by_reference, execute, graph, inputs, lower, steps};

/// `y = quantize(x)` and `y = dequantize(x)` take the parameters `%s` and `%z`; `weights %q` has the scales `%ws`.
fn quantised(zero: &str, body: &str) -> Graph {
    let (dtype, code) = zero.split_once(' ').unwrap();
    let parameters = format!(
        "const %s: f32[] = [0.013]\nconst %z: {dtype}[] = [{code}]\nconst %ws: f32[] = [0.011]\nconst %wz: i8[] = [4]\n"
    );
    let (declared, rest): (Vec<_>, Vec<_>) = body.lines().partition(|line| line.trim().starts_with("input"));
    graph(&format!("{}\n{parameters}{}", declared.join("\n"), rest.join("\n")))
}

/// The program, whose results must be within one step of the reference's.
fn compiled(graph: &Graph) -> (Graph, Program) {
    let simplified = simplify(graph.clone(), &Options::default()).unwrap();
    let program = lower(&simplified, &CPU, &Options::default()).unwrap();
    for (actual, expected) in execute(&program, &inputs(graph)).iter().zip(run_graph(graph, &inputs(graph)).unwrap()) {
        let step = if expected.dtype().is_float() { 1e-5 } else { 1.0 };
        assert!(expected.to_f64_vec().iter().dedup().count() > 3, "the result is nearly constant");
        let mut pairs = actual.to_f64_vec().into_iter().zip_eq(expected.to_f64_vec());
        assert!(pairs.all(|(actual, expected)| (actual - expected).abs() <= step), "{graph}\n{simplified}");
    }
    (simplified, program)
}

fn stores_only_codes(program: &Program) -> bool {
    program.tensors.iter().all(|tensor| tensor.kind != TensorKind::Temporary || tensor.storage.is_byte())
}

const LAYER: &str = "input %x: f32[1,8,6]
    weights %q: i8[8,8,3]
    weights %b: f32[8,1]
    %xq = quantize(%x, %s, %z)
    %xd = dequantize(%xq, %s, %z)
    %w = dequantize(%q, %ws, %wz)
    %c = conv(%xd, %w) {SAME, groups=1}
    %a = add(%c, %b)";

#[test]
fn a_relu_vanishes_only_where_the_zero_point_is_the_least_code() {
    for (zero, clamp) in [("u8 0", ""), ("i8 -128", ""), ("i8 0", "max+"), ("u8 101", "max+")] {
        let body = format!("{LAYER}\n%r = relu(%a)\n%y = quantize(%r, %s, %z)\noutput y = %y");
        let (_, program) = compiled(&quantised(zero, &body));
        let last = steps(&program).pop().unwrap();
        assert!(last.ends_with(&format!("conv+cast+mul+add+round+{clamp}cast")), "{zero}: {last}");
    }
}

#[test]
fn only_codes_pass_between_branches_pools_and_joins() {
    let body = format!(
        "{LAYER}
        %aq = quantize(%a, %s, %z)
        %ad = dequantize(%aq, %s, %z)
        weights %q2: i8[8,1,3]
        %w2 = dequantize(%q2, %ws, %wz)
        %d = conv(%xd, %w2) {{SAME, groups=8}}
        %sum = add(%d, %ad)
        %sq = quantize(%sum, %s, %z)
        %sd = dequantize(%sq, %s, %z)
        %p = pool(%sd) {{kind=max, kernel=[3], SAME}}
        %j = concat(%p, %sd) {{axis=1}}
        %y = quantize(%j, %s, %z)
        output y = %y"
    );
    let (simplified, program) = compiled(&quantised("u8 101", &body));
    assert!(stores_only_codes(&program), "{program}");
    assert!(steps(&program).contains(&"pool".to_owned()), "{program}");
    assert_eq!(float_layers(&simplified), []);
}

#[test]
fn weights_and_tables_stay_in_one_byte() {
    let body = "input %i: i64[3]
        weights %t: i8[10,16]
        weights %rows: f32[10,1]
        %table = dequantize(%t, %rows, %wz)
        %y = gather(%table, %i) {axis=0}
        output y = %y";
    for graph in [quantised("u8 0", body), quantised("u8 9", &format!("{LAYER}\noutput y = %a"))] {
        let (simplified, _) = compiled(&graph);
        let constants = simplified.values.iter().filter_map(|value| value.constant.as_ref());
        assert_eq!(constants.max_by_key(|data| data.len()).unwrap().dtype(), DType::I8);
    }
}

#[test]
fn weights_are_narrow_only_while_every_one_is() {
    let is_narrow = |weights: &Tensor| {
        let text =
            "input %x: u8[1,5000]\ninput %z: u8[]\nconst %w: i8[5000,1] = @0\n%y = matmul(%x, %w, %z)\noutput y = %y";
        let graph = Graph::parse_with_table(text, std::slice::from_ref(weights)).unwrap();
        lower(&graph, &CPU, &Options::default()).unwrap().tasks[0].inputs[1].narrow
    };
    let mut weights = Tensor::from_vec([5000, 1], vec![-64i8; 5000]);
    assert!(is_narrow(&weights));
    // The tensor has remembered its range, and must forget it.
    weights.bytes_mut()[4999] = 65;
    assert!(!is_narrow(&weights));
}

#[test]
fn padding_with_code_zero_is_not_a_convolutions_own() {
    let body = "input %x: u8[1,8,6]
        weights %q: i8[8,8,3]
        const %fill: u8[] = [0]
        %p = pad(%x, %fill) {mode=constant, pads=[[0,0],[0,0],[1,1]]}
        %y = conv(%p, %q, %z) {strides=[1], dilations=[1], pads=[[0,0]], groups=1}
        output y = %y";
    for (zero, nodes) in [("u8 0", 1), ("u8 7", 2)] {
        assert_eq!(compiled(&quantised(zero, body)).0.nodes.len(), nodes);
    }
}

#[test]
fn one_number_meets_parameters_for_each_channel() {
    let body = "input %x: f32[4,8]
        const %zeros: u8[4,1] = [10, 20, 30, 40]
        weights %scales: f32[4,1]
        const %code: i8[] = [7]
        %filled = expand(%code) {shape=[4,8]}
        %real = dequantize(%filled, %scales, %wz)
        %a = add(%x, %real)
        %r = relu(%a)
        %y = quantize(%r, %s, %zeros)
        output y = %y";
    compiled(&quantised("u8 0", body));
}

#[test]
fn addends_that_are_there_for_their_rounding_do_not_fold_into_a_quantisation() {
    let body = "input %x: f32[64]
        const %three: f32[] = [3]
        const %large: f32[] = [12582912]
        %m = mul(%x, %three)
        %a = add(%m, %large)
        %whole = sub(%a, %large)
        %y = quantize(%whole, %s, %z)
        output y = %y";
    compiled(&quantised("i8 0", body));
}

#[test]
fn quantising_moves_ahead_of_a_long_chain_without_using_up_the_stack() {
    let joins: String = (0..3000).map(|n| format!("%v{} = concat(%v{n}, %x) {{axis=0}}\n", n + 1)).collect();
    let body = format!("input %x: f32[1]\ninput %v0: f32[1]\n{joins}%y = quantize(%v3000, %s, %z)\noutput y = %y");
    let simplified = simplify(quantised("u8 0", &body), &Options::default()).unwrap();
    assert_eq!(simplified.nodes.last().unwrap().op.name(), "concat");
}

#[test]
fn products_of_dynamically_quantised_data_are_merged() {
    let projection = |name: &str| {
        format!(
            "weights %w{name}: i8[16,8]
            weights %s{name}: f32[8]
            weights %b{name}: f32[8]
            %sums{name} = matmul(%x, %w{name}, %zero)
            %real{name} = cast(%sums{name}) {{to=f32}}
            %scale{name} = mul(%range, %s{name})
            %scaled{name} = mul(%real{name}, %scale{name})
            %{name} = add(%scaled{name}, %b{name})\n"
        )
    };
    let graph = graph(&format!(
        "input %x: u8[4,16]\ninput %zero: u8[]\ninput %range: f32[]\n{}{}%y = concat(%q, %k) {{axis=0}}\noutput y = %y",
        projection("q"),
        projection("k")
    ));
    let simplified = simplify(graph.clone(), &Options::default()).unwrap();
    let program = lower(&simplified, &CPU, &Options::default()).unwrap();
    let products = steps(&program).into_iter().filter(|step| step.contains("matmul")).collect_vec();
    assert_eq!(products, ["matmul+cast+mul+mul+add"]);
    assert!(crate::support::error(&graph, &execute(&program, &inputs(&graph))) < 1e-6);
}

#[test]
fn a_float_layer_comes_with_its_reason() {
    let body = LAYER
        .replace("%w = dequantize(%q, %ws, %wz)", "weights %by_input: f32[8,1]\n%w = dequantize(%q, %by_input, %wz)");
    let body = format!("{body}\n%e = conv(%a, %w) {{SAME, groups=1}}\n%y = softmax(%e) {{axis=2}}\noutput y = %y");
    let simplified = simplify(quantised("u8 101", &body), &Options::default()).unwrap();
    let found = float_layers(&simplified).into_iter().map(|layer| format!("{}: {}", layer.node, layer.reason));
    let expected =
        ["c: integer sums need one scale", "e: its input is not quantised", "y: softmax has no integer form"];
    found.zip_eq(expected).for_each(|(found, expected)| assert!(found.starts_with(expected), "{found}"));
}

#[test]
fn a_float_model_of_pictures_in_bytes_is_not_a_quantised_one() {
    let filter = "input %x: u8[4]\n%f = cast(%x) {to=f32}\n%t = sqrt(%f)\n%r = round(%t)\n%y = cast(%r) {to=u8}";
    assert!(!rounds_to_codes(&graph(&format!("{filter}\noutput y = %y"))));
    assert!(rounds_to_codes(&graph(&format!("{filter}\n%z = cast(%y) {{to=f32}}\noutput z = %z"))));
}

const NETWORK: &str = "input %x: f32[1,3,40]
    weights %w1: f32[16,3,3]
    weights %w2: f32[16,16,3]
    weights %w3: f32[16,16,3]
    weights %w4: f32[4,32,3]
    %first = conv(%x, %w1) {SAME, groups=1}
    %r = relu(%first)
    %side = conv(%r, %w2) {SAME, groups=1}
    %main = conv(%r, %w3) {SAME, groups=1}
    %sum = add(%main, %side)
    %p = pool(%sum) {kind=max, kernel=[3], SAME}
    %j = concat(%p, %sum) {axis=1}
    %y = conv(%j, %w4) {SAME, groups=1}
    output y = %y";

fn samples(graph: &Graph, count: u64, shaped: impl Fn(usize, f32) -> f32) -> Vec<Vec<Tensor>> {
    let shape = graph.ty(graph.inputs[0]).extents();
    let sample = |seed| {
        let drawn = random(DType::F32, &shape, seed);
        let values = drawn.as_slice::<f32>().iter().enumerate().map(|(at, &x)| shaped(at, x));
        vec![Tensor::from_vec(&*shape, values.collect())]
    };
    (0..count).map(sample).collect()
}

fn in_int8(graph: &Graph, samples: &[Vec<Tensor>], settings: QuantiseOptions) -> (Graph, Quantisation) {
    quantise(graph, &Options::default(), samples, settings, &mut by_reference).unwrap()
}

#[test]
fn a_float_network_is_quantised_throughout() {
    let graph = graph(NETWORK);
    let (quantised, report) = in_int8(&graph, &samples(&graph, 10, |_, x| x), QuantiseOptions::default());
    assert_eq!((report.layers, report.calibration_samples, report.held_out_samples), (4, 8, 2));
    assert!((1e-3..5e-2).contains(&report.held_out_error), "{report:?}");
    assert_eq!(quantised.nodes.iter().filter(|node| node.is_integer_contraction()).count(), 4);
    let program = lower(&quantised, &CPU, &Options::default()).unwrap();
    assert!(stores_only_codes(&program), "{program}");
}

#[test]
fn held_out_samples_decide_nothing() {
    let graph = graph(NETWORK);
    let mut samples = samples(&graph, 5, |_, x| x);
    let (quantised, report) = in_int8(&graph, &samples, QuantiseOptions::default());
    samples[4] = self::samples(&graph, 1, |_, x| 10.0 * x).remove(0);
    let (same, saturated) = in_int8(&graph, &samples, QuantiseOptions::default());
    assert_eq!(same, quantised);
    assert!(saturated.held_out_error > 0.5 && saturated.calibration_error == report.calibration_error);
}

#[test]
fn the_mean_error_of_rounded_weights_is_cancelled() {
    // The first weight sets the scale, and the others all round down by 0.4 of a step.
    let weights = ["127"].into_iter().chain(["1.4"; 15]).join(",");
    let graph =
        graph(&format!("input %x: f32[64,16]\nconst %w: f32[16,1] = [{weights}]\n%y = matmul(%x, %w)\noutput y = %y"));
    let samples = samples(&graph, 6, |at, x| if at % 16 == 0 { 0.0 } else { 1.0 + x / 100.0 });
    let (_, report) = in_int8(&graph, &samples, QuantiseOptions::default());
    assert!(report.held_out_error < 0.01, "without correction it is 0.29: {report:?}");
}

#[test]
fn only_min_max_lets_a_rare_outlier_set_the_range() {
    let graph = graph("input %x: f32[40000,8]\nweights %w: f32[8,1]\n%y = matmul(%x, %w)\noutput y = %y");
    let mut samples = samples(&graph, 2, |_, x| x);
    samples[0] = self::samples(&graph, 1, |at, x| if at == 0 { 3.0 } else { x }).remove(0);
    let error = |ranges| in_int8(&graph, &samples, QuantiseOptions { ranges, max_error: None }).1.held_out_error;
    assert!(error(Ranges::Percentile) < 0.7 * error(Ranges::MinMax));
    assert!(error(Ranges::LeastError) < error(Ranges::MinMax));
}
