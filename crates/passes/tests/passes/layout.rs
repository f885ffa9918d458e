use itertools::Itertools;
use rtvm_passes::Options;

use crate::support::{CPU, graph, lowered, steps};

const START: &str = "input %image: f32[2,3,5]
    input %x: f32[2,12,5]
    weights %first: f32[12,3,3]
    weights %dense: f32[12,12,3]
    weights %grouped: f32[12,6,3]
    weights %depthwise: f32[12,1,3]";
const STEM: &str = "%a = conv(%image, %first) {groups=1, SAME}";

/// Each step with the layouts of its run-time operands and result: `p` for plain and `b` for blocked.
fn layouts(lines: &[&str]) -> Vec<String> {
    let program = lowered(&graph(&format!("{START}\n{}\noutput y = %y", lines.join("\n"))), &CPU, &Options::default());
    let letters = |ids: &[rtvm_passes::TensorId]| {
        let run_time = ids
            .iter()
            .map(|&id| program.tensor(id))
            .filter(|t| !matches!(t.kind, rtvm_passes::TensorKind::Constant(_)));
        run_time.map(|tensor| tensor.layout.to_string().remove(0)).join("")
    };
    let described = program.steps.iter().zip(steps(&program));
    described.map(|(step, name)| format!("{name} {}>{}", letters(&step.inputs), letters(&step.outputs))).collect()
}

#[test]
fn a_network_is_blocked_from_its_first_layer_to_its_last_without_a_copy() {
    let lines = [
        STEM,
        "%b = pool(%a) {kind=max, kernel=[3], SAME}",
        "%c = conv(%b, %depthwise) {groups=12, SAME}",
        "%d = conv(%c, %dense) {groups=1, SAME}",
        "%e = add(%d, %b)",
        "%y = reduce(%e) {op=mean, axes=[2], keep_dims=true}",
    ];
    assert_eq!(layouts(&lines), ["conv p>b", "pool b>b", "conv b>b", "conv+add bb>b", "reduce b>p"]);
}

#[test]
fn what_is_needed_plain_is_written_plain() {
    assert_eq!(layouts(&[STEM, "%y = relu(%a)"]), ["conv+relu p>p"]);
    assert_eq!(layouts(&[STEM, "%y = matmul(%a, %a) {transpose_b=true}"]), ["conv p>p", "matmul p>p"]);
    let pooled = [STEM, "%b = pool(%a) {kind=max, kernel=[3], SAME}", "%y = reshape(%b) {shape=[2,60]}"];
    assert_eq!(layouts(&pooled), ["conv p>b", "pool b>p"]);
}

#[test]
fn a_value_needed_in_two_layouts_is_copied_once() {
    let lines =
        [STEM, "%b = conv(%a, %dense) {groups=1, SAME}", "%y = matmul(%a, %b) {transpose_b=true}", "output a = %a"];
    assert_eq!(layouts(&lines), ["conv p>b", "conv b>p", "copy b>p", "matmul pp>p"]);
}

#[test]
fn many_plain_channels_are_copied_unless_a_step_can_write_them_blocked() {
    let residual = ["%a = conv(%x, %dense) {groups=1, SAME}", "%y = add(%a, %x)"];
    assert_eq!(layouts(&residual), ["copy p>b", "conv+add b>p"]);
    assert_eq!(layouts(&["%a = neg(%x)", "%y = pool(%a) {kind=max, kernel=[3], SAME}"]), ["neg p>b", "pool b>p"]);
}

#[test]
fn a_backend_can_insist_on_a_plain_result() {
    let lines = [
        STEM,
        "%b = conv(%a, %grouped) {groups=2, SAME}",
        "%c = add(%b, %a)",
        "%y = conv(%c, %dense) {groups=1, SAME}",
    ];
    assert_eq!(layouts(&lines), ["conv p>b", "conv+add b>p", "copy p>b", "conv b>p"]);
}

#[test]
fn one_pixel_of_whole_blocks_is_plain_and_blocked_at_once() {
    let squeeze = |channels| {
        let weights = format!("input %z: f32[2,{channels},5]\nweights %w: f32[{channels},{channels},3]");
        let mean = "%m = reduce(%z) {op=mean, axes=[2], keep_dims=true}";
        layouts(&[&weights, mean, "%s = conv(%m, %w) {groups=1, SAME}", "%y = mul(%z, %s)"])
    };
    assert_eq!(squeeze(16), ["reduce p>p", "conv b>b", "mul pp>p"]);
    assert_eq!(squeeze(12), ["reduce p>p", "copy p>b", "conv b>p", "mul pp>p"]);
}

#[test]
fn half_precision_inputs_are_not_copied_into_blocks() {
    let lines = ["input %h: f16[2,12,5]", "%a = cast(%h) {to=f32}", "%y = conv(%a, %dense) {groups=1, SAME}"];
    assert_eq!(layouts(&lines), ["cast+conv p>p"]);
}
