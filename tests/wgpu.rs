//! The wgpu path, on a software adapter such as Mesa's lavapipe.

use crate::support::{BENCHMARK_MODELS, Sandbox, in_repository};

/// `None`, outside CI, if the machine has no software adapter.
fn adapter() -> Option<Sandbox> {
    let here = Sandbox::new();
    if here.ok("devices").stdout.contains("(software)") {
        return Some(here);
    }
    rtvm_cpu_rig::skip("there is no software adapter; run scripts/setup-system");
    None
}

#[test]
fn resnet18_compiles_and_runs_as_one_partition() {
    let Some(here) = adapter() else { return };
    here.add_model_with_outputs("resnet18");
    here.ok("compile resnet18.onnx --target wgpu:software").shows(&["1 partition:\n  wgpu"]);
    let error = here.error_of("resnet18", "resnet18.rtvm");
    assert!(error < 1e-4, "{error}");
}

#[test]
fn a_software_adapter_is_tuned_and_timed_under_its_own_name() {
    let Some(here) = adapter() else { return };
    let listed = here.ok("devices").stdout;
    let row = listed.lines().find(|line| line.contains("(software)")).unwrap();
    let target = format!("--target {}", row.split_whitespace().find(|word| word.starts_with("wgpu:")).unwrap());
    let tuned = here.ok(&format!("tune small.onnx {target} --trials 6 --budget 1h"));
    tuned.shows(&["6 new trials", " 0 failed"]).says(&["software one"]);
    assert!(here.records("tune.db").iter().all(|record| record.contains(r#""software-"#)));
    here.ok("compile --apply-best").shows(&["from tune.db", "1 partition:\n  wgpu"]);
    assert!(here.error_of("small", "small.rtvm --profile trace.json") < 1e-4);
    here.ok("bench small.rtvm --runs 3 --warmup 1 --first-runs 0").shows(&["(software)"]);
    here.ok(&format!("check small.onnx {target} --precision fp16"));

    let for_a_gpu = here.ok("compile small.onnx --apply-best --target wgpu:amd");
    assert!(!for_a_gpu.stdout.contains("from tune.db"), "{}", for_a_gpu.stdout);
    here.fails("run small.onnx --target wgpu:99").says(&["there is no adapter wgpu:99", "rtvm devices"]);
    here.exits(2, "run small.onnx --target wgpu:fast").says(&["an adapter's number", "apple"]);
}

#[test]
fn with_no_adapter_a_model_compiles_and_says_why_it_cannot_run() {
    let here = Sandbox::new().with("WGPU_BACKEND", "none");
    let ways_on = ["wgpu finds no adapter", "mesa-vulkan-drivers", "--target cpu"];
    here.ok("devices").shows(&ways_on);
    for command in ["tune small.onnx --target wgpu", "run small.onnx --target wgpu:0", "bench small.onnx --target wgpu"]
    {
        here.fails(command).says(&ways_on);
    }
    here.ok("inspect small.onnx --target wgpu --emit wgsl").shows(&["@compute"]);
    here.exits(2, "inspect small.onnx --emit wgsl").says(&["--target wgpu"]);
    here.ok("compile mixed.onnx --target wgpu").shows(&["3 partitions", "no wgpu kernel", "square_node"]);
    assert_eq!(here.ok("inspect mixed.rtvm --json").each("partitions", "device"), ["wgpu", "cpu", "wgpu"]);
    here.fails("run mixed.rtvm").says(&ways_on);
    assert!(here.error_of("mixed", "mixed.rtvm --target cpu") < 1e-4);
}

#[test]
#[cfg(target_env = "gnu")]
fn a_run_on_the_cpu_loads_no_graphics_driver() {
    let here = Sandbox::new();
    let loads_vulkan = |command: &str| {
        let output = here.command(command).env("LD_DEBUG", "files").output().unwrap();
        assert!(output.status.success());
        String::from_utf8_lossy(&output.stderr).contains("libvulkan")
    };
    assert!(!loads_vulkan("run small.onnx") && loads_vulkan("devices"));
}

#[test]
#[ignore = "takes minutes"]
fn the_benchmark_models_are_one_partition_and_right() {
    let Some(here) = adapter() else { return };
    for name in BENCHMARK_MODELS.into_iter().chain(["yolov6n", "minilm"]) {
        here.add_model(name);
        std::fs::copy(in_repository(&format!("models/{name}.npz")), here.path("in.npz")).unwrap();
        let model = format!("{name}.onnx --inputs in.npz --target wgpu");
        assert_eq!(here.ok(&format!("inspect {model} --json")).each("partitions", "device"), ["wgpu"], "{name}");
        here.ok(&format!("check {model}"));
    }
    for other_shape in [
        "resnet50.onnx --shapes data:2x3x224x224",
        "alexnet.onnx --shapes input:2x3x224x224",
        "mobilenet_v2.onnx --shapes input:3x3x224x224",
        "minilm.onnx --shapes input_ids:2x37",
    ] {
        here.ok(&format!("check {other_shape} --target wgpu"));
    }
}
