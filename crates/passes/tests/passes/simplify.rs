use itertools::Itertools;
use rtvm_ir::{Graph, Tensor};
use rtvm_passes::{Options, simplify};

use crate::support::{error, graph, inputs};

/// Simplifies the lines, which compute `%y`, and checks the numbers.
fn simplified(lines: &str) -> Graph {
    let before = graph(&format!("{}\noutput y = %y", lines.replace(';', "\n")));
    let after = simplify(before.clone(), &Options::default()).unwrap();
    after.verify().unwrap();
    let error = error(&before, &rtvm_ops::run_graph(&after, &inputs(&before)).unwrap());
    assert!(error < 1e-6, "an error of {error} in\n{after}");
    after
}

/// The right-hand sides of the graph's nodes, without their origins.
fn nodes(graph: &Graph) -> String {
    let text = graph.to_string();
    let nodes = text.lines().filter(|line| line.starts_with('%')).map(|line| line.split_once(" = ").unwrap().1);
    nodes.map(|node| node.split(" from ").next().unwrap()).join("; ")
}

#[track_caller]
fn becomes(before: &str, after: &str) {
    assert_eq!(nodes(&simplified(before)), after, "{before}");
}

#[track_caller]
fn stays(lines: &str) {
    becomes(lines, &nodes(&graph(&lines.replace(';', "\n"))));
}

fn result(lines: &str) -> Tensor {
    let graph = simplified(lines);
    graph.constant(graph.outputs[0].value).expect("the result is folded").clone()
}

#[test]
fn dead_code_goes_and_inputs_stay() {
    let after =
        simplified("input %x: f32[2]; input %idle: f32[2]; weights %w: f32[2]; %dead = add(%x, %w); %y = neg(%x)");
    assert_eq!(after.to_string(), "input %x: f32[2]\ninput %idle: f32[2]\n%y: f32[2] = neg(%x)\noutput y = %y\n");
}

#[test]
fn integers_fold_as_integers() {
    let quotients =
        result("const %a: i64[3] = [-7, 7, 9007199254740993]; const %b: i64[3] = [2, -2, 1]; %y = div(%a, %b)");
    assert_eq!(quotients.as_slice::<i64>(), [-3, -3, 9007199254740993]);
    assert_eq!(result("const %a: i32[1] = [2147483647]; %y = add(%a, %a)").as_slice::<i32>(), [-2]);
    assert_eq!(result("const %a: i64[1] = [4294967297]; %y = cast(%a) {to=i32}").as_slice::<i32>(), [1]);
}

#[test]
fn static_extents_fold_and_open_ones_stay() {
    let extent = |axis| {
        format!("input %x: f32[N,5]; %s = shape(%x); const %i: i64[] = [{axis}]; %y = gather(%s, %i) {{axis=0}}")
    };
    assert_eq!(result(&extent(1)), Tensor::scalar(5i64));
    stays(&extent(0));
}

#[test]
fn folding_leaves_huge_results_and_failures_to_run_time() {
    for text in [
        "const %c: f32[] = [1]\n%y = expand(%c) {shape=[100000,100000]}\noutput y = %y",
        "const %c: f32[2] = [1, 2]\nconst %i: i64[] = [2]\n%y = gather(%c, %i) {axis=0}\noutput y = %y",
    ] {
        assert_eq!(simplify(graph(text), &Options::default()).unwrap(), graph(text));
    }
}

#[test]
fn a_chain_folds_whole_although_its_steps_together_pass_the_limit() {
    let steps: String = (0..40).map(|n| format!("%c{} = reshape(%c{n}) {{shape=[1048576]}}\n", n + 1)).collect();
    let text = format!("const %c: u8[] = [7]\n%c0 = expand(%c) {{shape=[1024,1024]}}\n{steps}output y = %c40");
    let others = rtvm_passes::pass_names().iter().copied().filter(|&name| name != "constant-folding");
    let options = Options { disabled: others.map(String::from).collect(), ..Options::default() };
    let folded = simplify(graph(&text), &options).unwrap();
    assert_eq!(folded.constant(folded.outputs[0].value), Some(&Tensor::from_vec([1 << 20], vec![7u8; 1 << 20])));
}

#[test]
fn common_subexpressions_merge() {
    let pair = |second| {
        format!(
            "input %x: f32[2]; const %c: f32[] = [0.0]; const %d: f32[] = [{second}]; %a = max(%x, %c); %b = max(%x, %d); %y = sub(%a, %b)"
        )
    };
    becomes(&pair("0.0"), "max(%x, %c); sub(%a, %a)");
    assert_eq!(simplified(&pair("0.0")).nodes[0].origins, ["a", "b"]);
    stays(&pair("-0.0"));
    stays("input %x: f32[2,2]; %a = softmax(%x) {axis=0}; %b = softmax(%x) {axis=1}; %y = sub(%a, %b)");
}

#[test]
fn steps_that_do_nothing_go() {
    let with = |node: &str| {
        format!("input %x: f32[N,3,3]; const %one: f32[3] = [1, 1, 1]; const %zero: f32[] = [0]; %y = {node}")
    };
    for node in [
        "reshape(%x) {shape=[N,3,3]}",
        "transpose(%x) {perm=[0,1,2]}",
        "cast(%x) {to=f32}",
        "expand(%x) {shape=[1,3]}",
        "concat(%x) {axis=1}",
        "pad(%x, %zero) {mode=edge, pads=[[0,0],[0,0],[0,0]]}",
        "pool(%x) {kind=average, kernel=[1], strides=[1], dilations=[1], pads=[[0,0]]}",
        "mul(%one, %x)",
        "div(%x, %one)",
        "sub(%x, %zero)",
    ] {
        becomes(&with(node), "");
    }
    // These keep the shape and change the values.
    for node in [
        "transpose(%x) {perm=[0,2,1]}",
        "pad(%x, %zero) {mode=constant, pads=[[0,0],[0,0],[1,-1]]}",
        "slice(%x) {axes=[{start=0, step=1, len=N}, {start=0, step=1, len=3}, {start=2, step=-1, len=3}]}",
        "pool(%x) {kind=max, kernel=[3], SAME}",
        "div(%one, %x)",
        "sub(%zero, %x)",
        "add(%x, %zero)",
    ] {
        stays(&with(node));
    }
    stays("input %x: f32[3]; const %ones: f32[2,1] = [1, 1]; %y = mul(%x, %ones)");
}

#[test]
fn reindexing_chains_shorten() {
    let x = "input %x: f32[2,3,4]";
    becomes(
        &format!("{x}; %a = reshape(%x) {{shape=[24]}}; %y = reshape(%a) {{shape=[6,4]}}"),
        "reshape(%x) {shape=[6,4]}",
    );
    let twice = |perm| format!("{x}; %a = transpose(%x) {{perm=[1,2,0]}}; %y = transpose(%a) {{perm={perm}}}");
    becomes(&twice("[2,0,1]"), "");
    becomes(&twice("[1,0,2]"), "transpose(%x) {perm=[2,1,0]}");
    becomes("input %x: f32[N,1,4]; %y = transpose(%x) {perm=[0,2,1]}", "reshape(%x) {shape=[N,4,1]}");
    becomes(&format!("{x}; const %two: f32[] = [2]; %y = pow(%x, %two)"), "mul(%x, %x)");
}

#[test]
fn only_a_lossless_cast_leaves_a_chain() {
    let chain = |from, via, to| format!("input %x: {from}[16]; %a = cast(%x) {{to={via}}}; %y = cast(%a) {{to={to}}}");
    for (from, via) in [("f16", "f32"), ("f32", "f64"), ("u8", "i16"), ("i32", "i64"), ("bool", "f16")] {
        becomes(&chain(from, via, from), "");
    }
    becomes(&chain("u8", "i32", "f32"), "cast(%x) {to=f32}");
    for (from, via, to) in [
        ("f32", "f16", "f32"),
        ("f16", "bf16", "f16"),
        ("f32", "i64", "f32"),
        ("i32", "f32", "i32"),
        ("i8", "u16", "i32"),
        ("u8", "i8", "i32"),
        ("i16", "f32", "i8"),
        ("f32", "bool", "f32"),
    ] {
        stays(&chain(from, via, to));
    }
}

#[test]
fn only_a_swap_of_the_last_axes_is_a_matmul_flag() {
    let product = |perm, flags| {
        format!(
            "input %x: f32[3,3,3]; input %w: f32[3,3,3]; %t = transpose(%w) {{perm={perm}}}; %y = matmul(%x, %t) {flags}"
        )
    };
    becomes(&product("[0,2,1]", ""), "matmul(%x, %w) {transpose_b=true}");
    becomes(&product("[0,2,1]", "{transpose_b=true}"), "matmul(%x, %w)");
    becomes(&product("[0,1,2]", ""), "matmul(%x, %w)");
    stays(&product("[1,0,2]", ""));
    stays(&product("[2,1,0]", ""));
    becomes(
        "input %x: f32[3,2]; weights %w: f32[4,3]; %s = transpose(%x) {perm=[1,0]}; %t = transpose(%w) {perm=[1,0]}; %y = matmul(%s, %t)",
        "matmul(%x, %w) {transpose_a=true, transpose_b=true}",
    );
}

#[test]
fn only_a_convolution_takes_over_a_zero_pad() {
    let padded = |fill, mode, pads, reader| {
        format!(
            "input %x: f32[1,2,5]; weights %w: f32[2,2,3]; const %c: f32[] = [{fill}]; %p = pad(%x, %c) {{mode={mode}, pads={pads}}}; %y = {reader}"
        )
    };
    let (spatial, conv) = ("[[0,0],[0,0],[1,2]]", "conv(%p, %w) {groups=1, SAME}");
    becomes(&padded(0, "constant", spatial, conv), "conv(%x, %w) {dilations=[1], groups=1, pads=[[2,3]], strides=[1]}");
    stays(&padded(1, "constant", spatial, conv));
    stays(&padded(0, "reflect", spatial, conv));
    stays(&padded(0, "constant", "[[1,0],[0,0],[1,2]]", conv));
    stays(&padded(0, "constant", "[[0,0],[0,0],[-1,2]]", conv));
    stays(&padded(0, "constant", spatial, "pool(%p) {kind=max, kernel=[3], SAME}"));
    stays(&padded(0, "constant", spatial, "pool(%p) {kind=average, kernel=[3], SAME}"));
}

const NORM: &str = "weights %s: f32[4]; weights %t: f32[4]; weights %m: f32[4]; const %v: f32[4] = [0.5, 1, 2, 3]; \
                    %y = batchnorm(%a, %s, %t, %m, %v) {epsilon=0.001}";
const CONV: &str = "input %x: f32[N,4,4]; weights %w: f32[4,2,3]; %c = conv(%x, %w) {groups=2, SAME}";

fn operators(lines: &str) -> String {
    simplified(lines).nodes.iter().map(|node| node.op.name()).join(" ")
}

#[test]
fn batch_norm_goes_into_weights_and_bias() {
    let after = simplified(&format!("{CONV}; weights %b: f32[4,1]; %a = add(%b, %c); {NORM}"));
    let origins = after.nodes.iter().map(|node| (node.op.name(), node.origins.join(" "))).collect_vec();
    assert_eq!(origins, [("conv", "c y".into()), ("add", "a y".into())]);
    for flags in ["", "{transpose_b=true}"] {
        assert_eq!(
            operators(&format!("input %x: f32[N,4]; weights %w: f32[4,4]; %a = matmul(%x, %w) {flags}; {NORM}")),
            "matmul add"
        );
    }
    assert_eq!(operators(&format!("{CONV}; %a = relu(%c); {NORM}")), "conv relu mul add");
    // Axis 1 is the rows here, not the weights' columns.
    assert_eq!(
        operators(&format!("input %x: f32[N,4,4]; weights %w: f32[4,4]; %a = matmul(%x, %w); {NORM}")),
        "reshape matmul reshape mul add"
    );
}

#[test]
fn a_factor_goes_into_weights_only_if_it_varies_by_channel_alone() {
    let scaled = |shape| operators(&format!("{CONV}; weights %s: f32{shape}; %y = mul(%c, %s)"));
    for shape in ["[]", "[4,1]", "[1,4,1]"] {
        assert_eq!(scaled(shape), "conv", "{shape}");
    }
    for shape in ["[4]", "[4,4]", "[1,1,4,1]", "[2,1,1]"] {
        assert_eq!(scaled(shape), "conv mul", "{shape}");
    }
    stays(
        "input %x: f32[1,2,4]; weights %w: f32[1,2,3]; %c = conv(%x, %w) {groups=1, SAME}; weights %s: f32[3,1]; %y = mul(%c, %s)",
    );
    stays(&format!("{CONV}; const %s: f32[] = [inf]; %y = mul(%c, %s)"));
    stays(&format!("{CONV}; weights %s: f32[4,1]; %a = mul(%c, %s); %y = add(%a, %c)"));
}

#[test]
fn a_factor_stays_out_of_weights_that_it_would_flush_to_zero() {
    let scaled = |weights, factor| {
        operators(&format!(
            "input %x: f32[4,2]; const %large: f32[] = [1e30]; const %w: f32[2,1] = {weights}; const %s: f32[] = [{factor}]
             %a = mul(%x, %large); %p = matmul(%a, %w); %y = mul(%p, %s)"
        ))
    };
    assert_eq!(scaled("[1e-25, 2e-25]", "1e-22"), "mul matmul mul");
    // Trained models have some vanishing weights, and factors of zero.
    assert_eq!(scaled("[1e-25, 1]", "1e-22"), "mul matmul");
    assert_eq!(scaled("[1e-25, 1]", "0"), "mul matmul");
}

#[test]
fn a_step_stays_behind_the_reshape_of_an_empty_tensor() {
    stays("input %x: f32[0,2,3]; input %b: f32[3,1]; %n = neg(%x); %r = reshape(%n) {shape=[0,3,2]}; %y = add(%r, %b)");
}

#[test]
fn addends_merge_with_their_whole_shape() {
    let after = simplified(&format!(
        "{CONV}; weights %b: f32[4,1]; weights %full: f32[4,4]; %a = add(%c, %b); %y = add(%a, %full)"
    ));
    assert_eq!((after.nodes.len(), after.ty(after.nodes[1].inputs[1]).extents()), (2, vec![4, 4]));
    stays(
        "input %x: f32[9]; const %up: f32[] = [12582912]; const %down: f32[] = [-12582912]; %a = add(%x, %up); %y = add(%a, %down)",
    );
    stays(
        "input %x: f32[3,3]; weights %row: f32[3]; weights %column: f32[3,1]; %a = add(%x, %row); %y = add(%a, %column)",
    );
}

#[test]
fn a_node_that_binds_a_symbol_lives_as_long_as_the_symbol_is_needed() {
    let start = "input %x: f32[6]\nconst %to: i64[2] = [2,3]\ninput %more: i64[1]\n%a = bind(%to) {symbols=[R,C]}
                 %b = bind(%more) {symbols=[K]}\n%y = reshape(%x) {shape=[R,C]}\noutput y = %y";
    let after = simplify(graph(start), &Options::default()).unwrap();
    after.verify().unwrap();
    assert_eq!(nodes(&after), "bind(%to) {symbols=[R,C]}; reshape(%x) {shape=[R,C]}");
}

#[test]
fn bodies_take_in_constants_and_keep_their_other_inputs() {
    let body = "body {\ninput %x: f32[2]\ninput %w: f32[2]\ninput %idle: f32[2]\n%n = neg(%w)\n%a = mul(%x, %n)\n%b = relu(%a)\noutput b = %b\n}";
    let after = simplified(&format!(
        "input %c: bool[]; input %x: f32[2]; weights %w: f32[2]; %y = if(%c, %x, %w, %x) {{shapes=[[2]], binds=[]}}; {body}; {body}"
    ));
    let sizes = after.nodes[0].op.bodies().iter().map(|body| (body.inputs.len(), body.nodes.len()));
    assert_eq!(sizes.collect_vec(), [(2, 2); 2]);
}

#[test]
fn what_a_loop_only_hands_on_is_no_longer_carried() {
    let body = "body {\ninput %i: i64[]\ninput %go: bool[]\ninput %w: f32[2]\ninput %x: f32[2]\ninput %b: f32[2]\n\
        %a = mul(%x, %w)\n%next = add(%a, %b)\noutput go = %go\noutput w = %w\noutput next = %next\noutput b = %b\n}";
    let after = simplified(&format!(
        "input %x: f32[2]; input %b: f32[2]; weights %w: f32[2]; const %n: i64[] = [3]; const %go: bool[] = [true]
         %same, %last, %also = loop(%n, %go, %w, %x, %b) {{carried=3, shapes=[[2],[2],[2]], binds=[]}}; {body}
         %sum = add(%last, %same); %y = sub(%sum, %also)"
    ));
    let (node, body) = (&after.nodes[0], &after.nodes[0].op.bodies()[0]);
    assert_eq!((node.inputs.len(), node.outputs.len(), body.inputs.len(), body.outputs.len()), (4, 1, 4, 2));
}
