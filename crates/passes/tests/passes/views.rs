//! What reindexing costs: which steps are left, for graphs whose numbers are checked too.

use itertools::Itertools;
use rtvm_ir::{Graph, Layout};
use rtvm_passes::{Options, Program, Work, simplify};

use crate::support::{CPU, GPU, Kernels, error, execute, graph, inputs, lower, lowered, steps};

/// `CONV(%x, 8, 16)` is a convolution from 8 channels to 16, and `PART(%x, 8, 4)` the 4 channels of `f32[N,_,6]` from the 8th.
fn parsed(batch: &str, lines: &str) -> Graph {
    let mut lines = lines.split(';').enumerate().map(|(at, line)| {
        let Some((result, call)) = line.split_once("CONV(").or(line.split_once("PART(")) else { return line.into() };
        let (x, a, b) = call.trim_end_matches(')').split(", ").collect_tuple().unwrap();
        if line.contains("CONV") {
            return format!("weights %w{at}: f32[{b},{a},3]\n{result}conv({x}, %w{at}) {{groups=1, SAME}}");
        }
        let axes =
            [("0", "BATCH"), (a, b), ("0", "6")].map(|(start, len)| format!("{{start={start}, step=1, len={len}}}"));
        format!("{result}slice({x}) {{axes=[{}]}}", axes.join(","))
    });
    graph(&format!("input %x: f32[BATCH,3,6]\n{}\noutput y = %y", lines.join("\n")).replace("BATCH", batch))
}

fn compiled(backend: &Kernels, batch: usize, lines: &str) -> Program {
    let graph = parsed(&batch.to_string(), lines);
    let program = lower(&simplify(graph.clone(), &Options::default()).unwrap(), backend, &Options::default()).unwrap();
    let error = error(&graph, &execute(&program, &inputs(&graph)));
    assert!(error < 1e-5, "an error of {error} in\n{program}");
    program
}

#[track_caller]
fn takes(lines: &str, expected: &str) {
    for batch in [1, 2] {
        let program = compiled(&CPU, batch, lines);
        assert_eq!(steps(&program).join(" "), expected, "{program}");
    }
}

const TURN: &str = "{perm=[0,2,1]}";

#[test]
fn a_reader_reads_through_views() {
    takes(&format!("%t = transpose(%x) {TURN}; %y = neg(%t)"), "neg");
    takes("%p = PART(%x, 1, 2); weights %m: f32[2,6,4]; %y = matmul(%p, %m)", "matmul");
    takes("%e = expand(%x) {shape=[4,1,1,1]}; %y = reduce(%e) {op=max, axes=[0,2]}", "reduce");
}

#[test]
fn a_writer_writes_where_the_result_is_needed() {
    takes(&format!("%c = CONV(%x, 3, 8); %t = transpose(%c) {TURN}; %y = relu(%t)"), "conv+relu");
    let heads = "%r = reshape(%x) {shape=[BATCH,3,2,3]}; %p = matmul(%r, %r) {transpose_b=true}; \
                 %t = transpose(%p) {perm=[0,2,1,3]}; %y = reshape(%t) {shape=[BATCH,2,6]}";
    takes(heads, "matmul");
}

#[test]
fn what_would_be_strided_for_an_anchor_is_copied() {
    let product = "weights %m: f32[6,4]; %p = matmul(%x, %m)";
    takes(&format!("{product}; %y = transpose(%p) {TURN}"), "matmul copy");
    takes(&format!("%t = transpose(%x) {TURN}; %y = norm(%t) {{kind=rms, axis=2, epsilon=0.1}}"), "copy norm");
}

#[test]
fn the_transposes_around_channels_last_steps_cancel() {
    let lines = format!(
        "%c = CONV(%x, 3, 8); %t = transpose(%c) {TURN}; %s = sigmoid(%t); %a = mul(%t, %s); const %zero: f32[] = [0]; \
         %m = reduce(%a) {{op=mean, axes=[1], keep_dims=true}}; %g = mul(%a, %m); \
         %p = pad(%g, %zero) {{mode=constant, pads=[[0,0],[0,1],[0,0]]}}; %u = transpose(%p) {TURN}; %y = CONV(%u, 8, 2)"
    );
    takes(&lines, "conv+sigmoid+mul reduce mul+conv");
}

#[test]
fn a_neck_stays_blocked_without_a_copy() {
    let neck = "%c = CONV(%x, 3, 32); %a = PART(%c, 0, 16); %b = PART(%c, 16, 16); %m = CONV(%b, 16, 12); \
                %j = concat(%a, %b, %m) {axis=1}; %y = CONV(%j, 44, 2)";
    for (backend, batch) in [&CPU, &GPU].into_iter().cartesian_product([1, 2]) {
        let program = compiled(backend, batch, neck);
        let kernels = program.steps.iter().filter(|step| step.work != Work::Copy);
        let is_blocked = kernels.map(|step| program.tensor(step.outputs[0]).layout != Layout::Plain);
        assert_eq!(is_blocked.collect_vec(), [true, true, false], "{program}");
    }
    // At batch 1 the parts are whole stretches of memory, so the tasks are those of any other convolution.
    assert!(compiled(&CPU, 1, neck).tensors.iter().all(|tensor| tensor.view.is_none()));
}

#[test]
fn parts_that_end_inside_a_block_are_joined_plain() {
    takes(
        "%a = CONV(%x, 3, 12); %b = CONV(%x, 3, 8); %j = concat(%a, %b) {axis=1}; %y = CONV(%j, 20, 2)",
        "conv conv copy conv",
    );
}

#[test]
fn a_concat_copies_only_what_cannot_be_written_in_place() {
    takes(
        "%a = neg(%x); %b = abs(%x); %j = concat(%a, %b) {axis=2}; %c = tanh(%x); %y = concat(%c, %j) {axis=2}",
        "neg abs tanh",
    );
    takes("%a = neg(%x); %y = concat(%a, %x, %a) {axis=1}", "neg copy copy");
    takes("input %none: f32[BATCH,0,6]; %a = neg(%x); %y = concat(%none, %a, %x) {axis=1}", "neg copy");
}

#[test]
fn an_epilogue_follows_a_flattened_product_across_reshapes() {
    let layer = "weights %m: f32[6,6]; weights %b: f32[6]; %p = matmul(%x, %m); %a = add(%p, %b); %s = sigmoid(%a); \
                 %g = mul(%a, %s); %y = add(%g, %x)";
    takes(layer, "matmul+add+sigmoid+mul+add");
    assert!(compiled(&CPU, 2, layer).tasks[0].label().starts_with("matmul 6x6->6x6"));
}

#[test]
fn a_costly_step_is_done_before_its_broadcast() {
    let program =
        compiled(&CPU, 1, "input %z: f32[50,3,6]; %e = expand(%x) {shape=[50,3,6]}; %t = tanh(%e); %y = add(%t, %z)");
    assert_eq!(program.tasks.iter().map(|task| task.label()).collect_vec(), ["tanh 1x3x6", "add 50x3x6"]);
}

fn upsampling(kernel: usize, attributes: &str) -> String {
    format!(
        "%c = CONV(%x, 3, 8); weights %w: f32[8,8,{kernel}]; weights %b: f32[8,1]; \
         %u = convtranspose(%c, %w) {{groups=1, dilations=[1], {attributes}}}; %a = add(%u, %b); %r = relu(%a); %y = CONV(%r, 8, 2)"
    )
}

#[test]
fn a_transposed_convolution_multiplies_no_zeros() {
    for (kernel, attributes, positions) in [
        (2, "strides=[2], pads=[[0,0]], output_padding=[0]", 6),
        (16, "strides=[8], pads=[[4,4]], output_padding=[0]", 7),
        (4, "strides=[2], pads=[[1,1]], output_padding=[1]", 7),
    ] {
        let program = compiled(&CPU, 1, &upsampling(kernel, attributes));
        assert_eq!(steps(&program), ["conv", "conv+add+relu", "copy", "conv"], "{program}");
        let task = &program.tasks[1];
        let [weights, result] =
            [task.anchor().unwrap().inputs[1], task.result()].map(|value| task.graph.ty(value).extents());
        assert_eq!((weights.iter().product::<usize>(), result[2]), (8 * 8 * kernel, positions));
        let mut inner = program.steps[..3].iter().map(|step| program.tensor(step.outputs[0]).layout);
        assert!(inner.all(|layout| layout != Layout::Plain), "{program}");
    }
}

#[test]
fn rearranged_weights_are_shared_between_shapes() {
    let graph = parsed("N", &upsampling(4, "strides=[2], pads=[[1,1]], output_padding=[0]"));
    let simplified = simplify(graph, &Options::default()).unwrap();
    let addresses = [1, 3].map(|batch| {
        let program =
            lower(&simplified.specialise(&[("N".into(), batch)].into()).unwrap(), &CPU, &Options::default()).unwrap();
        let constants = program.tensors.into_iter().filter_map(|tensor| match tensor.kind {
            rtvm_passes::TensorKind::Constant(data) => Some(data),
            _ => None,
        });
        constants.collect_vec()
    });
    assert!(
        addresses.iter().map(|constants| constants.iter().map(|data| data.bytes().as_ptr()).collect_vec()).all_equal()
    );
}

#[test]
fn a_resize_is_a_repeat_only_where_its_coordinates_say_so() {
    let resized = |interpolation: &str, coordinates: &str| {
        format!(
            "%c = CONV(%x, 3, 8); const %g: f32[3,3] = [0,0,1, 0,0,1, 0,0,1]; %r = resize(%c, %g) {{shape=[BATCH,8,12], \
             interpolation={interpolation}, coordinates={coordinates}, cubic_coefficient=-0.75}}; %y = CONV(%r, 8, 2)"
        )
    };
    takes(&resized("floor", "asymmetric"), "conv copy conv");
    takes(&resized("round_prefer_floor", "half_pixel"), "conv copy conv");
    takes(&resized("floor", "half_pixel"), "conv gather conv");
    takes(&resized("linear", "half_pixel"), "conv gather+mul gather+mul+add conv");
}

#[test]
fn rows_that_a_resize_makes_from_the_same_two_are_weighed_in_one_pass() {
    let enlarged = "const %g: f32[3,3] = [0,0,1, 0,0,1, 0,0,1]; %y = resize(%x, %g) {shape=[BATCH,24,6], \
                    interpolation=linear, coordinates=half_pixel, cubic_coefficient=-0.75}";
    takes(enlarged, "gather gather mul+mul+add");
}

#[test]
fn padding_needs_no_kernel_of_its_own() {
    let padded = |mode: &str| {
        format!(
            "%c = CONV(%x, 3, 8); const %f: f32[] = [0.5]; %p = pad(%c, %f) {{mode={mode}, pads=[[0,0],[0,0],[2,1]]}}; \
             %y = CONV(%p, 8, 2)"
        )
    };
    // The convolution writes the middle in place, and the other steps are the two borders.
    takes(&padded("reflect"), "conv gather copy conv");
    takes(&padded("edge"), "conv gather copy conv");
    takes(&padded("constant"), "conv copy copy conv");
}

#[test]
fn a_window_that_overhangs_much_gets_its_padding_written_out() {
    let window = |stride: usize, pads: &str| format!("{{groups=1, strides=[{stride}], dilations=[1], pads=[{pads}]}}");
    let conv =
        |stride, pads| format!("weights %w: f32[2,3,131]; %n = neg(%x); %y = conv(%n, %w) {}", window(stride, pads));
    takes(&conv(1, "[65,65]"), "neg copy copy conv");
    takes(&conv(1, "[0,130]"), "neg copy conv");
    takes(&conv(1, "[64,64]"), "neg+conv");
    takes(&conv(4, "[65,65]"), "neg+conv");
    assert_eq!(steps(&compiled(&GPU, 1, &conv(1, "[65,65]"))), ["to gpu", "neg+conv", "to cpu"]);
    // Integers are padded with their zero point.
    let bytes = "weights %w: i8[2,3,131]; const %zero: u8[] = [7]; %n = cast(%x) {to=u8}";
    takes(&format!("{bytes}; %y = conv(%n, %w, %zero) {}", window(1, "[65,65]")), "cast copy copy conv");
}

#[test]
fn a_backend_without_views_gets_none() {
    let backend = Kernels { views: false, lacks: &["transpose", "concat"], ..CPU };
    let program =
        compiled(&backend, 2, &format!("%a = neg(%x); %j = concat(%a, %x) {{axis=1}}; %y = transpose(%j) {TURN}"));
    assert_eq!(steps(&program), ["neg", "host concat", "host transpose"]);
}

#[test]
fn a_very_long_chain_of_views_needs_no_deep_stack() {
    let link = |at: usize| {
        format!("%t{at} = transpose(%x{at}) {{perm=[1,0]}}\n%x{} = reshape(%t{at}) {{shape=[2,3]}}", at + 1)
    };
    let graph = graph(&format!("input %x0: f32[2,3]\n{}\noutput y = %x1001", (0..1001).map(link).join("\n")));
    let thread = std::thread::Builder::new().stack_size(256 << 10);
    thread.spawn(move || lowered(&graph, &CPU, &Options::default())).unwrap().join().unwrap();
}
