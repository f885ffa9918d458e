//! The older meanings of operators, which ONNX's node tests no longer cover.

use crate::build::{Onnx, float, floats, int, ints};

#[test]
fn softmax_flattens_before_opset_13() {
    let softmax = |opset| Onnx::new(opset).input("x", "n 2 2").node("y = Softmax x", &[int("axis", 1)]);
    assert_eq!(softmax(11).run(&[1, 2, 2], &[0.0; 4]), [0.25; 4]);
    assert_eq!(softmax(13).run(&[1, 2, 2], &[0.0; 4]), [0.5; 4]);
}

#[test]
fn attributes_that_later_became_inputs() {
    let run =
        |line, attributes: &[_]| Onnx::new(9).input("x", "1 3").node(line, attributes).run(&[1, 3], &[1.0, 2.0, 3.0]);
    assert_eq!(run("y = Clip x", &[float("max", 2.5)]), [1.0, 2.0, 2.5]);
    assert_eq!(run("y = Pad x", &[ints("pads", &[0, 1, 0, -1]), float("value", 9.0)]), [9.0, 1.0, 2.0]);
    assert_eq!(run("y = Slice x", &[ints("starts", &[-2]), ints("ends", &[9]), ints("axes", &[1])]), [2.0, 3.0]);
    assert_eq!(run("a y = Split x", &[int("axis", 1), ints("split", &[2, 1])]), [3.0]);
    assert_eq!(run("y = ReduceSum x", &[ints("axes", &[0])]), [1.0, 2.0, 3.0]);

    let shaped = |line, axes| Onnx::new(11).input("x", "1 n 1").node(line, &[ints("axes", axes)]).result_type();
    assert_eq!(shaped("y = Squeeze x", &[-1]), "f32[1,n]");
    assert_eq!(shaped("y = Unsqueeze x", &[-1, 0]), "f32[1,1,n,1,1]");
}

#[test]
fn clip_has_finite_default_bounds_before_opset_11() {
    let model = Onnx::new(9).input("x", "2").node("y = Clip x", &[]);
    assert_eq!(model.run(&[2], &[f32::NEG_INFINITY, f32::INFINITY]), [f32::MIN, f32::MAX].map(f64::from));
}

#[test]
fn an_attribute_is_refused_once_it_has_become_an_input() {
    let model = Onnx::new(11).input("x", "2").node("y = Clip x", &[float("max", 6.0)]);
    assert_eq!(model.error(), "node 'Y' (Clip): the attribute 'max' is not supported");
}

#[test]
fn group_normalization_scales_groups_in_opset_18_and_channels_in_21() {
    let model = |opset, scale: &[f32]| {
        let (len, attributes) = ([scale.len() as i64], [int("num_groups", 2), float("epsilon", 0.0)]);
        let model = Onnx::new(opset).input("x", "1 4").weight(floats("scale", &len, scale));
        model.node("y = GroupNormalization x scale scale", &attributes).run(&[1, 4], &[0.0, 2.0, 5.0, 1.0])
    };
    assert_eq!(model(18, &[1.0, 2.0]), [0.0, 2.0, 4.0, 0.0]);
    assert_eq!(model(21, &[1.0, 2.0, 3.0, 4.0]), [0.0, 4.0, 6.0, 0.0]);
}

#[test]
fn batch_normalization_for_training_is_refused() {
    let error = |line, attributes: &[_]| Onnx::new(7).input("x", "1 2").input("v", "2").node(line, attributes).error();
    assert!(error("y m s = BatchNormalization x v v v v", &[]).contains("training mode is not supported"));
}

#[test]
fn an_opset_out_of_range_is_refused_by_number() {
    for opset in [6, 99] {
        let error = Onnx::new(opset).input("y", "1").error();
        assert!(error.starts_with(&format!("the model uses opset {opset}, and rtvm reads opsets 7 to")), "{error}");
    }
}

#[test]
fn an_attention_mask_of_one_column_broadcasts_before_opset_24() {
    let attend = |opset| {
        let model = Onnx::new(opset).input("mask", "1 n").weight(floats("q", &[1, 1, 1, 1], &[0.0]));
        let model = model.weight(floats("k", &[1, 1, 2, 1], &[2.0, 4.0]));
        model.node("y = Attention q k k mask", &[]).run(&[1, 1], &[0.0])
    };
    assert_eq!(attend(23), [3.0]);
    assert_eq!(attend(24), [2.0]);
}
