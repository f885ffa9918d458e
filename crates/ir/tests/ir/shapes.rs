use itertools::iproduct;
use rtvm_ir::{Dim, Op, Reshape, SliceAxis, ValueId, Window};

use crate::{assert_fails, bind, graph};

/// The text of a graph that applies `node` to inputs `%a`, `%b`, ... of the given types.
fn single(inputs: &str, node: &str) -> String {
    let inputs = inputs.split(' ').zip('a'..).map(|(ty, name)| format!("input %{name}: {ty}\n"));
    format!("{}%y = {node}\noutput y = %y", inputs.collect::<String>())
}

const STRIDED: &str = "strides=[2], dilations=[1], pads=[[1,1]]";

#[test]
fn result_types() {
    let ceil = "kind=max, ceil_mode=true, strides=[2], dilations=[1]";
    for (inputs, node, expected) in [
        ("f32[N,1,4] f32[3,1]", "add(%a, %b)", "f32[N,3,4]"),
        ("f32[N] f32[M]", "less(%a, %b)", "bool[broadcast(M,N)]"),
        ("bool[2,1] i8[] i8[3]", "where(%a, %b, %c)", "i8[2,3]"),
        ("f32[N,4,H] f32[6,2,3]", &format!("conv(%a, %b) {{groups=2, {STRIDED}}}"), "f32[N,6,div(H+1,2)]"),
        ("f32[1,1,9] f32[1,1,3]", "conv(%a, %b) {groups=1, strides=[1], dilations=[3], pads=[[0,1]]}", "f32[1,1,4]"),
        ("f32[1,1,6]", &format!("pool(%a) {{{ceil}, kernel=[3], pads=[[0,0]]}}"), "f32[1,1,3]"),
        // A fourth window would start in the padding.
        ("f32[1,1,5]", &format!("pool(%a) {{{ceil}, kernel=[2], pads=[[1,1]]}}"), "f32[1,1,3]"),
        ("f32[B,1,5,2] f32[3,7,5]", "matmul(%a, %b) {transpose_a=true, transpose_b=true}", "f32[B,3,2,7]"),
        ("f32[N,3,4]", "reduce(%a) {op=mean, axes=[0,2]}", "f32[3]"),
        ("f32[N,3,4]", "reduce(%a) {op=max, axes=[2], keep_dims=true}", "f32[N,3,1]"),
        ("f32[N,3,4]", "transpose(%a) {perm=[2,0,1]}", "f32[4,N,3]"),
        ("f32[N,3] f32[2,3]", "concat(%a, %b, %a) {axis=0}", "f32[2*N+2,3]"),
        ("f32[N,3] f32[]", "pad(%a, %b) {mode=edge, pads=[[1,1],[-1,0]]}", "f32[N+2,2]"),
        ("f32[2,9,4] i64[N,3]", "gather(%a, %b) {axis=1}", "f32[2,N,3,4]"),
        ("f32[N,1]", "expand(%a) {shape=[2,1,5]}", "f32[2,N,5]"),
    ] {
        let graph = graph(&single(inputs, node));
        assert_eq!(graph.ty(graph.outputs[0].value).to_string(), expected, "{node}");
    }
}

#[test]
fn unsuitable_operands_name_the_node() {
    for (inputs, node, expected) in [
        ("f32[2] f32[3]", "add(%a, %b)", "node 'y' (add): shapes [2] and [3] do not broadcast"),
        ("f32[2] i32[2]", "mul(%a, %b)", "one element type"),
        ("i32[2]", "exp(%a)", "floating-point"),
        ("f32[2]", "add(%a)", "expected 2 operands"),
        ("f32[1,3,8] f32[4,2,3]", &format!("conv(%a, %b) {{groups=1, {STRIDED}}}"), "expect 2 channels"),
        ("f32[1,2,8] f32[4,2,3]", &format!("conv(%a, %b) {{groups=0, {STRIDED}}}"), "0 groups"),
        ("f32[1,2,2] f32[4,2,7]", &format!("conv(%a, %b) {{groups=1, {STRIDED}}}"), "does not fit"),
        ("f32[1,1,4]", "pool(%a) {kind=max, kernel=[2], strides=[0], dilations=[1], pads=[[0,0]]}", "out of range"),
        ("f32[2,3] f32[4,5]", "matmul(%a, %b)", "inner extents"),
        ("f32[2,3]", "reshape(%a) {shape=[7]}", "number of elements"),
        ("f32[2,3]", "reshape(%a) {shape=[-2,-3]}", "negative extent"),
        ("f32[2,3]", "transpose(%a) {perm=[0,0]}", "does not permute"),
        ("f32[2,3]", "softmax(%a) {axis=2}", "no axis 2"),
        ("f32[4]", "slice(%a) {axes=[{start=1, step=2, len=3}]}", "leave axis 0"),
        ("f32[1]", "expand(%a) {shape=[4294967296,4294967296]}", "too many elements"),
        ("f32[1]", "expand(%a) {shape=[K]}", "'K' is in no input's shape"),
    ] {
        assert_fails(single(inputs, node).parse::<rtvm_ir::Graph>(), expected);
    }
}

#[test]
fn specialising_checks_what_symbols_left_open() {
    let open = graph(&single("f32[N,4] f32[M,4]", "add(%a, %b)"));
    let fixed = open.specialise(&bind(&[("N", 1), ("M", 5)])).unwrap();
    assert_eq!(fixed, graph(&single("f32[1,4] f32[5,4]", "add(%a, %b)")));
    assert_fails(open.specialise(&bind(&[("N", 2), ("M", 5)])), "node 'y' (add)");
    assert_fails(open.specialise(&bind(&[("N", usize::MAX), ("M", 1)])), "input 'a'");
}

#[test]
fn same_padding_resolves_to_numbers() {
    for (extent, stride, kernel, upper) in iproduct!(1..12usize, 1..4usize, 1..5usize, [false, true]) {
        let window = Window { strides: vec![stride], ..Window::dense(1) };
        let window = window.with_same_padding(&[Dim::symbol("H")], &[kernel.into()], upper).unwrap();
        let mut open = graph(&format!("input %x: f32[1,1,H]\ninput %w: f32[1,1,{kernel}]"));
        let y = open.add("y", rtvm_ir::Conv { window, groups: 1 }, &[ValueId(0), ValueId(1)]).unwrap();

        let fixed = open.specialise(&bind(&[("H", extent)])).unwrap();
        let Op::Conv(conv) = &fixed.nodes[0].op else { unreachable!() };
        let axis = conv.window.axes(&[extent], &[kernel], &fixed.ty(y).extents()[2..])[0];
        let total = ((axis.output - 1) * stride + kernel).saturating_sub(extent);
        assert_eq!(axis.output, extent.div_ceil(stride));
        assert_eq!(axis.pad_begin, if upper { total / 2 } else { total.div_ceil(2) });
        assert_eq!(axis.pad_begin + axis.pad_end, total);
    }
}

#[test]
fn reshape_shorthand() {
    let dims = |text: &str| text.split(' ').map(|dim| dim.parse().unwrap()).collect::<Vec<Dim>>();
    let resolve = |input, target, allow_zero| Reshape::resolve(&dims(input), &dims(target), allow_zero);
    assert_eq!(resolve("N 256 6 6", "N -1", false).unwrap().shape, dims("N 9216"));
    assert_eq!(resolve("N 256 6 6", "-1 9216", false).unwrap().shape, dims("N 9216"));
    assert_eq!(resolve("N 4 H", "0 -1", false).unwrap().shape, dims("N 4*H"));
    assert_eq!(resolve("2 0", "0 5", true).unwrap().shape, dims("0 5"));
    assert_fails(resolve("6", "-1 -1", false), "more than one");
    assert_fails(resolve("0 2", "0 -1", true), "does not fix");
}

#[test]
fn slices_pick_what_onnx_picks() {
    let bounds = [i64::MIN, -9, -3, -1, 0, 2, 4, 9, i64::MAX];
    for (extent, start, end, step) in iproduct!([1i64, 4], bounds, bounds, [-2i64, -1, 1, 3]) {
        let from_end = |bound: i64| if bound < 0 { bound + extent } else { bound };
        let (low, high) = if step > 0 { (0, extent) } else { (-1, extent - 1) };
        let (first, stop) = (from_end(start).clamp(0, high), from_end(end).clamp(low, high));
        let expected: Vec<_> = (0..).map(|i| first + i * step).take_while(|i| (stop - i) * step > 0).collect();
        for open in [Dim::from(extent), Dim::symbol("N")] {
            let axis = SliceAxis::resolve(&open, &start.into(), &end.into(), step).unwrap();
            let value = |dim: &Dim| dim.substitute(&bind(&[("N", extent as usize)])).unwrap().as_i64().unwrap();
            let picked: Vec<_> = (0..value(&axis.len)).map(|i| value(&axis.start) + i * axis.step).collect();
            assert_eq!(picked, expected, "{start}:{end}:{step} of {open}={extent}");
        }
    }
}

#[test]
fn shape_arithmetic_is_followed() {
    let graph = graph(
        "input %x: f32[N,8,H]
         const %first: i64[] = [0]
         const %rest: i64[2] = [-7, 4611686018427387904]
         const %two: i64[] = [2]
         %shape = shape(%x)
         %batch = gather(%shape, %first) {axis=0}
         %vector = reshape(%batch) {shape=[1]}
         %target = concat(%vector, %rest) {axis=0}
         %halves = div(%target, %two)
         %wrapped = mul(%rest, %two)
         %may_wrap = mul(%batch, %rest)
         output halves = %halves
         output wrapped = %wrapped
         output may_wrap = %may_wrap",
    );
    assert_eq!(format!("{:?}", graph.as_dims(graph.outputs[0].value)), "Some([div(N,2), -3, 2305843009213693952])");
    assert_eq!(graph.as_dims(graph.outputs[1].value), None);
    assert_eq!(graph.as_dims(graph.outputs[2].value), None);
}
