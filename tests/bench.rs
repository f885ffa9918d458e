//! `rtvm bench`: what it reports, and what it refuses to time.

use std::collections::HashMap;
use std::fs;

use itertools::{Itertools, iproduct};
use serde_json::json;

use crate::support::{RTVM, Sandbox, in_repository};

#[test]
fn each_batch_has_a_row_for_each_engine() {
    let here = Sandbox::new();
    here.ok("bench small.onnx --against ort --batch 1,3 --runs 25 --warmup 0 --threads 1 --first-runs 1 --json results.json");
    let results = here.read_json("results.json")["results"].take();
    assert_eq!(results.as_array().unwrap().len(), 2);
    for (result, batch) in results.as_array().unwrap().iter().zip([1, 3]) {
        assert_eq!(result["shapes"]["data"], json!([batch, 3, 16, 16]));
        let [ours, theirs] = &result["engines"].as_array().unwrap()[..] else { panic!("{result}") };
        assert_eq!([&ours["name"], &theirs["name"]], ["rtvm", "ort"]);
        for engine in [ours, theirs] {
            assert_eq!(engine["latency_ms"]["runs"], 25);
            assert!(
                ["min", "median", "p90", "p95", "p99", "p99_9", "max"]
                    .map(|part| engine["latency_ms"][part].as_f64().unwrap())
                    .is_sorted()
            );
            let figure = |place: &str| engine.pointer(place).unwrap().as_f64().unwrap();
            assert!(["/first_run/load_ms", "/first_run/first_ms", "/cpu_percent"].map(figure).iter().all(|&x| x > 0.0));
            assert!(25.0 * figure("/latency_ms/mean") <= 1e3 * figure("/wall_seconds"), "{engine}");
            assert!((figure("/runs_per_second") * figure("/wall_seconds") - 25.0).abs() < 1e-9, "{engine}");
        }
        let memory = ["baseline_bytes", "peak_bytes"].map(|part| theirs["first_run"][part].as_u64().unwrap());
        assert!(0 < memory[0] && memory[0] < memory[1], "{memory:?}");
        let speedup = &theirs["rtvm_speedup"];
        assert!(
            [&speedup["interval"][0], &speedup["median"], &speedup["interval"][1]]
                .map(|x| x.as_f64().unwrap())
                .is_sorted()
        );
        assert!(theirs["output_error"].as_f64().unwrap() < 1e-5);
    }
    here.fails("bench mixed.onnx --batch 2").says(&["input 'x'", "axis 0 must be 1"]);
}

#[test]
fn an_input_may_be_an_output_too() {
    Sandbox::new().ok("bench passing.onnx --against ort --runs 1 --first-runs 0").shows(&["agree"]);
}

#[test]
fn outputs_that_differ_are_not_timed() {
    let printed = Sandbox::new().fails("bench small.onnx --against ort --precision bf16 --max-error 1e-6");
    assert_eq!(printed.says(&["was not timed", "output 'logits' differs from ONNX Runtime"]).stdout, "");
}

#[test]
fn a_missing_peer_is_a_row() {
    let here = Sandbox::new();
    here.ok("bench small.onnx --against ort --runs 1 --python absent-python").shows(&["(missing)", "--python"]);
    fs::create_dir(here.path("hiding")).unwrap();
    fs::write(here.path("hiding/onnxruntime.py"), "raise ImportError('not here')").unwrap();
    let here = here.with("PYTHONPATH", "hiding");
    here.ok("bench small.onnx --against ort --runs 1").shows(&["(missing)", "pip install onnxruntime"]);
    fs::write(here.path("hiding/onnxruntime.py"), "raise RuntimeError('it is broken')").unwrap();
    here.ok("bench small.onnx --against ort --runs 1").shows(&["ONNX Runtime failed", "it is broken"]);
}

#[test]
fn a_peer_gets_the_very_file_that_the_module_was_compiled_from() {
    let here = Sandbox::new();
    fs::create_dir(here.path("moved")).unwrap();
    here.ok("compile small.onnx -o moved/module.rtvm");
    fs::rename(here.path("small.onnx"), here.path("original.onnx")).unwrap();
    let bench = "bench moved/module.rtvm --against ort --runs 1";
    here.fails(bench).says(&["moved/small.onnx", "--onnx"]);
    here.ok("bench moved/module.rtvm --runs 1");
    fs::copy(here.path("small_retrained.onnx"), here.path("small.onnx")).unwrap();
    here.fails(bench).says(&["small.onnx is not the file"]);
    here.fails(&format!("{bench} --onnx small_retrained.onnx")).says(&["small_retrained.onnx is not the file"]);
    here.ok("check moved/module.rtvm --onnx original.onnx");
    fs::rename(here.path("original.onnx"), here.path("moved/small.onnx")).unwrap();
    here.ok(bench).shows(&["The outputs agree"]);
}

#[test]
fn a_peer_that_goes_wrong_gets_a_reason_and_no_number() {
    let here = Sandbox::new();
    std::os::unix::fs::symlink(in_repository("tests/scripted_peer.py"), here.path("scripted")).unwrap();
    let bench = "bench small.onnx --inputs small_inputs.npz --python ./scripted --runs 6 --first-runs 1";
    here.ok(&format!("{bench} --against trt,openvino,ncnn,tract,torch --json results.json")).shows(&[
        "Not like for like: TensorRT ran in tf32 on cuda",
        "host to device",
        "end to end",
        "2.50 s to prepare",
        "To install it: pip install torch",
    ]);
    let engines = here.read_json("results.json")["results"][0]["engines"].take();
    assert_eq!(engines[1]["device_ms"], json!({"enqueue": 1e3, "upload": 2e3, "compute": 40e3, "download": 3e3}));
    assert_eq!([&engines[1]["runs_per_second"], &engines[1]["first_run"]["load_and_run_ms"]], [0.02, 42.0]);
    assert_eq!(engines[1]["rtvm_speedup"]["verdict"], "faster");
    for (index, reason) in [(2, "outputs cannot be read"), (3, "output 'logits' differs"), (4, "it fell over")] {
        let row = &engines[index];
        assert!(row["failed"].as_str().unwrap().contains(reason), "{row}");
        assert!(["latency_ms", "rtvm_speedup", "first_run"].iter().all(|figure| row[figure].is_null()), "{row}");
    }

    here.ok(&format!("{bench} --against tvm --peer-timeout 3s")).shows(&["(failed)", "no answer in 3s"]);
    let sleeper = fs::read_to_string(here.path("sleeper.pid")).unwrap();
    let state = fs::read_to_string(format!("/proc/{sleeper}/stat"));
    assert!(!state.is_ok_and(|state| state.contains("(sleep) S")), "what the peer started is still there");
}

#[test]
fn a_sweep_has_a_result_for_each_point() {
    let here = Sandbox::new();
    let sweep = "--precision fp32,bf16 --threads 1,2 --streams 1,3";
    here.ok(&format!("bench small.onnx {sweep} --against rtvm --runs 2 --warmup 0 --first-runs 0 --report sweep.csv"))
        .shows(&["the throughput of rtvm again", "Summary"]);
    let mut reader = csv::Reader::from_path(here.path("sweep.csv")).unwrap();
    let rows = reader.deserialize::<HashMap<String, String>>().map(Result::unwrap);
    let points = rows.map(|row| ["precision", "threads", "streams", "engine", "runs"].map(|key| &*row[key]).join(" "));
    let expected = iproduct!(["fp32", "bf16"], [1, 2], [1, 3], ["rtvm", "rtvm-again"]).map(
        |(precision, threads, streams, engine)| format!("{precision} {threads} {streams} {engine} {}", 2 * streams),
    );
    assert_eq!(points.collect_vec(), expected.collect_vec());

    here.fails("bench small.onnx unsupported.onnx --runs 1 --first-runs 0 --json kept.json")
        .says(&["unsupported.onnx"]);
    assert_eq!(here.read_json("kept.json")["results"][0]["model"], "small.onnx");
}

#[test]
fn untuned_leaves_out_a_modules_records() {
    let here = Sandbox::new();
    here.ok("tune small.onnx --trials 4");
    here.ok("compile --apply-best");
    here.ok("bench small.rtvm --untuned --runs 1 --first-runs 1 --json results.json")
        .shows(&["rtvm: tuning records for", "rtvm untuned: default schedules"]);
    here.ok("bench small.onnx --log tune.db --runs 1 --first-runs 0")
        .shows(&["default schedules"])
        .says(&["--apply-best"]);
    let result = here.read_json("results.json")["results"][0].take();
    assert!(result["engines"][1]["first_run"]["peak_bytes"].is_u64() && result["tuning"]["trials"] == 4, "{result}");
}

#[test]
fn a_baseline_fails_on_a_regression_or_with_nothing_to_compare() {
    let here = Sandbox::new();
    let bench = "bench small.onnx --runs 6 --first-runs 0";
    here.ok(&format!("{bench} --against ort --json old.json"));
    for (name, milliseconds) in [("quick.json", 1e-6), ("slow.json", 1e6)] {
        let mut old = here.read_json("old.json");
        old["results"][0]["engines"][0]["rounds_ms"] = json!(vec![milliseconds; 6]);
        fs::write(here.path(name), old.to_string()).unwrap();
    }
    here.ok("bench --from old.json --baseline old.json --json same.json").shows(&["within the noise"]);
    assert_eq!(
        here.read_json("same.json")["results"][0]["baseline"]["witness"],
        json!({"title": "ONNX Runtime", "ratio": 1.0})
    );
    here.ok(&format!("{bench} --baseline slow.json")).shows(&["Against the baseline", "faster"]);
    here.fails(&format!("{bench} --baseline quick.json --json new.json"))
        .says(&["slower than in quick.json", "small.onnx"]);
    assert_eq!(here.read_json("new.json")["results"][0]["baseline"]["regression"], true);
    here.fails(&format!("{bench} --batch 2 --baseline slow.json")).says(&["slow.json has no timing of the same"]);
}

#[test]
fn trtexecs_command_lines_work() {
    let here = Sandbox::new();
    let shapes = "--minShapes=data:1x3x16x16 --optShapes='data':2x3x16x16 --maxShapes=data:4x3x16x16";
    here.ok(&format!("bench --onnx=small.onnx --saveEngine=small.plan --fp16 {shapes} --workspace=64 --buildOnly"));
    let load = "bench --loadEngine=small.plan --first-runs 0 --iterations=3 --warmUp=10 --useCudaGraph --avgRuns=10";
    here.ok(&format!("{load} --duration=0.05 --infStreams=2 --dumpProfile --exportTimes=times --against ort"))
        .shows(&["data:2x3x16x16", "fp16, 2 streams", "of roofline", "The outputs agree"]);
    assert!(here.read_json("times")["results"][0]["engines"][0]["latency_ms"]["runs"].as_u64() >= Some(6));
    here.fails(&format!("{load} --batch=5")).says(&["at batch 5", "'data'"]);
    here.ok(&format!("bench --onnx=small.onnx {shapes} --shapes=data:3x3x16x16 --runs 1"))
        .shows(&["with data:3x3x16x16"]);
    here.exits(2, "bench --onnx=small.onnx --saveEngine=small.onnx");
    here.exits(2, "bench --onnx=small.onnx --saveEngine=small.plan --threads 1,2");
}

#[test]
fn perf_tests_command_lines_work() {
    let here = Sandbox::new();
    here.ok("bench -e cpu -x 1 -m times -r 7 -I -s -f length:5 -p trace.json open.onnx result.txt")
        .shows(&["x:1x5x8", "1 thread"]);
    assert!(fs::read_to_string(here.path("result.txt")).unwrap().contains(r#""fp32",7,"#));
    assert_eq!(here.read_json("trace.json")[0]["name"], "model_run");
    here.exits(2, "bench -I -f width:5 open.onnx").says(&["'width'", "batch, length"]);
    here.exits(2, "bench -e qnn open.onnx");
}

#[test]
fn a_runner_is_timed_and_profiled_in_place_of_this_process() {
    let here = Sandbox::new();
    here.write_script("worker", &format!("echo >> starts\nexec '{RTVM}' worker"));
    here.ok("bench small.onnx --runner ./worker --untuned --runs 6 --first-runs 1 --json results.json");
    let result = here.read_json("results.json")["results"][0].take();
    for engine in result["engines"].as_array().unwrap() {
        assert!(engine["latency_ms"]["runs"] == 6 && engine["first_run"]["load_ms"].is_f64(), "{engine}");
        assert!(engine["cpu_percent"].is_null(), "this process's use says nothing of the runner");
    }
    assert!(result["layers"]["rows"][0]["seconds"].is_f64() && here.path("starts").exists());
    here.exits(2, "bench small.onnx --runner ./worker --against ort").says(&["--against"]);
}
