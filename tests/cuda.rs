//! The CUDA path: the real driver calls, answered by a stand-in that interprets the emitted PTX.

use rtvm_cuda_stand_in::StandIn;

use crate::support::{BENCHMARK_MODELS, Sandbox, in_repository};

fn gpu() -> Sandbox {
    Sandbox::on(StandIn::default())
}

fn resnet18_tunes_compiles_and_runs(precision: &str, tolerance: f64) {
    let here = gpu();
    here.add_model_with_outputs("resnet18");
    here.ok(&format!("tune resnet18.onnx --target cuda --precision {precision} --log tune.db --trials 2 --budget 1h"))
        .shows(&["2 new trials", " 0 failed"]);
    here.ok("compile --apply-best").shows(&["--target cuda", "from tune.db", "1 partition:\n  cuda"]);
    let error = here.error_of("resnet18", "resnet18.rtvm");
    assert!(error < tolerance, "{error}");
}

#[test]
fn resnet18_in_fp32() {
    resnet18_tunes_compiles_and_runs("fp32", 1e-4);
}

#[test]
fn resnet18_in_fp16() {
    resnet18_tunes_compiles_and_runs("fp16", 1e-2);
}

#[test]
fn every_precision_is_within_its_tolerance_on_old_and_new_chips() {
    for sm in [60, 75, 90] {
        let here = Sandbox::on(StandIn { sm, ..StandIn::default() });
        for (precision, tolerance) in [("fp32", 1e-4), ("tf32", 1e-2), ("fp16", 1e-2), ("bf16", 5e-2)] {
            let error = here.error_of("small", &format!("small.onnx --target cuda --precision {precision}"));
            assert!(error < tolerance, "sm_{sm}, {precision}: {error}");
        }
    }
}

#[test]
fn the_benchmark_models_run_wholly_on_the_gpu_and_no_kernel_spills() {
    let here = Sandbox::new();
    for name in BENCHMARK_MODELS {
        here.add_model(name);
        for precision in ["fp32", "fp16"] {
            let summary = here.ok(&format!("inspect {name}.onnx --target cuda:sm_90 --precision {precision} --json"));
            assert_eq!(summary.each("partitions", "device"), ["cuda"], "{name}, {precision}");
            let ptx = here.ok(&format!("inspect {name}.onnx --target cuda:sm_90 --precision {precision} --emit ptx"));
            for usage in rtvm_ptx_sim::ptxas::assemble(&ptx.stdout, 90).into_iter().flat_map(Result::unwrap) {
                assert_eq!(usage.spill_bytes, 0, "{name}, {precision}: {}", usage.kernel);
            }
        }
    }
}

/// With the sample inputs of its recipe.
fn add_scaled_model(here: &Sandbox, name: &str) {
    here.add_model(name);
    std::fs::copy(in_repository(&format!("models/{name}.npz")), here.path(&format!("{name}.npz"))).unwrap();
    let summary = here.ok(&format!("inspect {name}.onnx --inputs {name}.npz --target cuda --json"));
    assert_eq!(summary.each("partitions", "device"), ["cuda"], "{name}");
}

#[test]
fn detectors_and_transformers_are_one_partition_and_right() {
    let here = gpu();
    for name in ["yolov6n_scaled", "minilm_scaled", "vit_base_scaled"] {
        add_scaled_model(&here, name);
        for precision in ["fp32", "fp16"] {
            here.ok(&format!("check {name}.onnx --inputs {name}.npz --target cuda --precision {precision}"));
        }
    }
}

#[test]
fn a_quantised_detector_is_one_partition_and_gives_the_cpus_results() {
    let (here, name) = (gpu(), "yolov6n_int8_scaled");
    add_scaled_model(&here, name);
    for (target, file) in [("cpu", format!("{name}_expected.npz")), ("cuda", "out.npz".into())] {
        here.ok(&format!("run {name}.onnx --inputs {name}.npz --target {target} --outputs {file}"));
    }
    assert!(here.output_error(name) < 1e-6);
}

#[test]
fn a_fallback_is_shown_and_right() {
    let here = gpu();
    here.ok("compile mixed.onnx --target cuda").shows(&["3 partitions", "no cuda kernel", "square_node"]);
    let summary = here.ok("inspect mixed.rtvm --json");
    assert_eq!(summary.each("partitions", "device"), ["cuda", "cpu", "cuda"]);
    assert!(summary.each("fallbacks", "node").contains(&"square_node".into()));
    here.ok("run mixed.rtvm --inputs mixed_inputs.npz --outputs out.npz").says(&["run on the CPU", "square_node"]);
    assert!(here.output_error("mixed") < 1e-4);
}

#[test]
fn the_stand_ins_times_are_neither_stored_nor_shown() {
    let here = gpu();
    here.ok("devices").shows(&["cuda", "sm_90", "simulated"]);
    let tuned = here.ok("tune small.onnx --target cuda --trials 8").shows(&["8 new trials", "none was timed"]);
    assert!(
        here.records("tune.db").iter().all(|record| record.contains(r#""checked""#) && !record.contains("seconds"))
    );
    let listed = here.ok("db list");
    let benched =
        here.ok("bench small.onnx --target cuda --against ort --json results.json").shows(&["nothing was timed"]);
    for text in [tuned.stdout, listed.stdout, benched.stdout] {
        assert!(!text.split_whitespace().any(|word| word == "ms" || word == "us"), "{text}");
    }
    let result = here.read_json("results.json")["results"][0].take();
    assert_eq!(result["simulated"], true);
    assert!(!result.to_string().contains("_ms"), "{result}");
}

#[test]
fn trtexecs_users_are_told_that_an_onnx_file_runs_on_the_cpu() {
    let here = gpu();
    here.ok("bench --onnx=small.onnx --saveEngine=cpu.rtvm --skipInference").says(&["runs on the CPU"]);
    here.ok("compile small.onnx --target cuda");
    assert!(!here.ok("bench --loadEngine=small.rtvm").stderr.contains("runs on the CPU"));
}

#[test]
fn calibration_and_the_kernel_suite_run_on_the_device() {
    let here = gpu();
    here.fails("check fragile.onnx --target cuda --precision fp16");
    here.ok("check fragile.onnx --target cuda --precision fp16 --calibrate fragile_inputs.npz");
    here.ok("check --kernels --target cuda --tasks 9 --trials 1").shows(&["18 schedules checked"]);
}

#[test]
fn too_little_device_memory_gives_the_size_needed() {
    let here = Sandbox::on(StandIn { memory_bytes: 1 << 20, ..StandIn::default() });
    here.fails("run small.onnx --target cuda --shapes data:512x3x16x16").says(&["out of GPU memory", "MiB are needed"]);
}

#[test]
fn with_no_device_the_ways_on_are_named_and_work() {
    let here = Sandbox::on(StandIn { devices: 0, ..StandIn::default() });
    let ways_on = ["CUDA is not available", "--target cpu", "--target cuda:sm_90"];
    here.ok("devices").shows(&ways_on);
    for command in ["tune", "compile", "run", "bench"] {
        here.fails(&format!("{command} small.onnx --target cuda")).says(&ways_on);
    }
    here.ok("compile small.onnx --target cuda:sm_90");
    here.fails("tune small.onnx --target cuda:sm_90").says(&ways_on);
    assert!(!here.path("tune.db").exists());
    assert_eq!(here.ok("inspect small.rtvm --json").each("partitions", "device"), ["cuda"]);
    here.fails("run small.rtvm").says(&ways_on);
    assert!(here.error_of("small", "small.rtvm --target cpu") < 1e-5);

    let elsewhere = gpu();
    std::fs::copy(here.path("small.rtvm"), elsewhere.path("small.rtvm")).unwrap();
    assert!(elsewhere.error_of("small", "small.rtvm") < 1e-4);
}

#[test]
fn with_no_driver_the_ways_on_are_named() {
    // On a machine that has a driver, this hides its devices.
    let here = Sandbox::new().with("CUDA_VISIBLE_DEVICES", "");
    here.fails("run small.onnx --target cuda").says(&["CUDA is not available", "--target cpu", "--target cuda:sm_90"]);
}

#[test]
fn emitted_ptx_is_one_module_that_ptxas_takes_whole() {
    let here = Sandbox::new();
    here.add_model("resnet18");
    for (model, sm, precision) in [("resnet18", 90, "fp16"), ("mixed", 75, "fp32"), ("small", 60, "fp32")] {
        let ptx =
            here.ok(&format!("inspect {model}.onnx --target cuda:sm_{sm} --precision {precision} --emit ptx")).stdout;
        let Some(assembled) = rtvm_ptx_sim::ptxas::assemble(&ptx, sm) else { return };
        let entries = ptx.matches(".entry ").count();
        assert!(entries >= 2);
        assert_eq!(assembled.unwrap().len(), entries);
    }
}
