//! Quantised models, and `--precision int8`.

use rtvm_cuda_stand_in::StandIn;

use crate::support::Sandbox;

#[test]
fn sums_are_exact_and_a_relu_survives_a_symmetric_range() {
    let here = Sandbox::new();
    for level in [0, 3] {
        assert_eq!(here.error_of("full_range", &format!("full_range.onnx --opt-level {level}")), 0.0);
        assert!(here.error_of("symmetric", &format!("symmetric.onnx --opt-level {level}")) < 0.01);
    }
    here.ok("inspect full_range.onnx").shows(&["int8 matmul"]);
    here.ok("inspect symmetric.onnx").shows(&["int8 conv", "), int8"]);
    here.fails("compile symmetric.onnx --calibrate symmetric_inputs.npz").says(&["quantised already"]);
}

#[test]
fn a_detector_is_one_partition_of_integer_kernels_on_either_device() {
    let here = Sandbox::on(StandIn::default());
    here.add_model_with_outputs("yolov6n_int8_scaled");
    for target in ["cpu", "cuda"] {
        let model = format!("yolov6n_int8_scaled.onnx --target {target}");
        let report = here.ok(&format!("inspect {model} --json"));
        assert_eq!(report.each("partitions", "device"), [target]);
        assert!(report.each("fallbacks", "node").is_empty() && report.each("stayed_float", "node").is_empty());
        let error = here.error_of("yolov6n_int8_scaled", &model);
        assert!(error < 5e-2, "{target}: {error}");
    }
    here.ok("check yolov6n_int8_scaled.onnx");
}

#[test]
fn a_float_model_is_quantised_tuned_and_saved() {
    let here = Sandbox::new();
    here.ok("tune small.onnx --precision int8 --calibrate small_samples.npz --ranges min-max --trials 2")
        .says(&["Quantised 3 of 3 layers with min-max ranges from 16 samples", "on 4 held out"]);
    let compiled = here.ok("compile --apply-best").shows(&["int8", "from tune.db"]).says(&["min-max"]);
    assert!(!compiled.stdout.contains("int8 conv"), "both have a record:\n{}", compiled.stdout);
    let error = here.error_of("small", "small.rtvm");
    assert!(1e-4 < error && error < 3e-2, "{error}");
    here.ok("check small.rtvm");
    here.ok("inspect small.rtvm").shows(&[
        "int8 conv",
        "int8 matmul",
        "stayed float",
        "average_node: its input is not",
    ]);
}

#[test]
fn the_layer_that_breaks_the_error_stays_float() {
    let here = Sandbox::new();
    let compile = "compile fragile.onnx --precision int8 --calibrate fragile_samples.npz --ranges min-max";
    here.ok(compile);
    assert!(here.error_of("fragile", "fragile.rtvm") > 0.2);
    here.ok(&format!("{compile} --max-error 5e-2")).shows(&["1 layer kept in fp32", "cancelling_node: in int8"]);
    assert!(here.error_of("fragile", "fragile.rtvm") < 0.1);
}

#[test]
fn a_folder_of_pictures_calibrates() {
    let here = Sandbox::new();
    std::fs::create_dir(here.path("pictures")).unwrap();
    let compile = "compile small.onnx --precision int8 --calibrate pictures";
    here.fails(compile).says(&["no JPEG or PNG"]);
    for name in ["upright.png", "wide.png", "grey.png", "small.onnx"] {
        std::fs::copy(here.path(name), here.path("pictures").join(name)).unwrap();
    }
    std::fs::write(here.path("pictures/._upright.png"), "what macOS knows of it").unwrap();
    here.ok(compile).says(&["from 2 samples", "on 1 held out"]);
}

#[test]
fn unusable_samples_are_refused_with_what_to_supply() {
    let here = Sandbox::new();
    let compile = "compile small.onnx --precision int8";
    here.exits(2, compile).says(&["--calibrate", ".npz", "images"]);
    here.fails(&format!("{compile} --calibrate wrong_shape.npz")).says(&["'data'", "16", "15"]);
    here.fails(&format!("{compile} --calibrate wrong_type.npz")).says(&["'data'", "f32"]);
    here.fails(&format!("{compile} --calibrate spoiled.npz")).says(&["sample 3", "'data'", "NaN", "supply"]);
    here.fails(&format!("{compile} --calibrate one_sample.npz")).says(&["2 samples or more"]);
    assert!(!here.path("small.rtvm").exists());
}

#[test]
fn the_library_quantises() {
    use rtvm::{Model, Options, Precision, QuantiseOptions, Tensor};

    let here = Sandbox::new();
    let refusal = Model::load(here.path("small.onnx"), &Options::new().precision(Precision::Int8)).err().unwrap();
    assert!(refusal.to_string().contains("Model::quantise"), "{refusal}");
    let draw = |seed| rtvm::internal::wrap(rtvm_ops::random(rtvm_ir::DType::F32, &[1, 3, 16, 16], seed));
    let tensors: Vec<Tensor> = (0..5).map(draw).collect();
    let samples: Vec<_> = tensors.iter().map(|tensor| [("data", tensor)]).collect();
    let model = Model::load(here.path("small.onnx"), &Options::new()).unwrap();
    let quantised = model.quantise(&samples, &QuantiseOptions::new()).unwrap();
    assert!(0.0 < quantised.error && quantised.error < 3e-2 && quantised.kept_in_fp32.is_empty());
    quantised.model.save(here.path("saved.rtvm")).unwrap();
    here.ok("inspect saved.rtvm").shows(&["int8 conv"]);
}
