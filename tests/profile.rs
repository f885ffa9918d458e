//! `rtvm run --profile`.

use itertools::Itertools;
use rtvm_cuda_stand_in::StandIn;
use serde_json::Value;

use crate::support::Sandbox;

fn names(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().unwrap().iter().map(|name| name.as_str().unwrap())
}

#[test]
fn the_table_accounts_for_every_node_and_marks_the_host_path() {
    let here = Sandbox::new();
    let printed = here.ok("run mixed.onnx --profile --runs 3 --wide");
    let printed = printed.shows(&["GFLOP/s", "of roofline", "vectors=", "Host path: 3 steps", "medians of 3 runs"]);
    let row = printed.stdout.lines().find(|line| line.contains("square_node")).unwrap();
    assert!(row.starts_with("host mul") && row.contains("HOST PATH"), "{row}");

    let profile = here.ok("run mixed.onnx --profile --runs 3 --json").json();
    let summary = here.ok("inspect mixed.onnx --json").json();
    for key in ["target", "hardware", "threads", "precision"] {
        assert!(profile[key] == summary[key] && !profile[key].is_null(), "{key}");
    }
    let rows = profile["rows"].as_array().unwrap();
    let nodes = rows.iter().flat_map(|row| names(&row["nodes"])).sorted().dedup().collect_vec();
    assert_eq!(nodes, ["first_node", "narrow_node", "square_node", "wide_node", "y_node"]);
    let seconds = |row: &Value| row["seconds"].as_f64().unwrap();
    assert!(rows.iter().map(seconds).is_sorted_by(|a, b| a >= b));
    let on_host: f64 = rows.iter().filter(|row| row["kind"] == "host").map(seconds).sum();
    assert_eq!(profile["host_seconds"], on_host);

    let first =
        rows.iter().find(|row| row["kind"] == "kernel" && row["nodes"][0] == "first_node" && row["gflops"] != 0.0);
    let first = first.unwrap();
    let flops = first["gflops"].as_f64().unwrap() * 1e9 * seconds(first);
    assert_eq!(flops.round(), f64::from(2 * 8 * 8 * 3 * 3 * 4 * 4));
}

#[test]
fn the_trace_has_each_run_with_its_fused_nodes() {
    let here = Sandbox::new();
    here.ok("run small.onnx --profile trace.json --runs 2").shows(&["logits", "Host path: 0 steps"]);
    let trace = here.read_json("trace.json");
    let events = trace.as_array().unwrap();
    assert_eq!(events.iter().filter(|event| event["name"] == "model_run").count(), 2);
    let fused =
        events.iter().filter(|event| event["cat"] == "Node").map(|event| names(&event["args"]["nodes"]).collect_vec());
    assert_eq!(fused.filter(|nodes| nodes == &["stem_node", "normal_node", "active_node"]).count(), 2);

    here.exits(2, "run small.onnx --profile small.onnx").says(&["an ONNX file"]);
    here.fails("run small.onnx --runs 1 --profile missing/trace.json").says(&["missing/trace.json", "cannot write"]);
}

#[test]
fn a_simulated_device_shows_no_times() {
    let here = Sandbox::on(StandIn::default());
    let printed =
        here.ok("run mixed.onnx --target cuda --profile trace.json").shows(&["conv 3x3", "nothing was timed"]);
    assert!(!printed.stdout.split_whitespace().any(|word| word == "ms" || word == "us" || word.ends_with('%')));
    let trace = here.read_json("trace.json");
    let on_gpu = trace.as_array().unwrap().iter().filter(|event| event["args"]["provider"] == "CUDAExecutionProvider");
    assert_eq!(on_gpu.map(|event| &event["dur"]).all_equal_value().unwrap(), 0);
}
