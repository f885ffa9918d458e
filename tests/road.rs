//! Each subcommand, used as intended.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use crate::support::{RTVM, Sandbox, succeed};

#[test]
fn tune_compile_run_bench() {
    let here = Sandbox::new();
    here.ok("tune small.onnx --target cpu --log tune.db --trials 12 --shapes data:2x3x16x16").shows(&[
        "default",
        "best",
        "GFLOP/s",
        "of peak",
        "conv 3x3",
        "12 new trials",
        "0 failed",
    ]);
    here.ok("compile --apply-best").shows(&["small.onnx with --target cpu", "data:2x3x16x16", "Wrote small.rtvm"]);
    let module = here.ok("inspect small.rtvm --json");
    assert_eq!(module.json()["shapes"]["data"], serde_json::json!([2, 3, 16, 16]));
    assert!(module.each("tasks", "schedule_from").iter().all(|source| source == "tune.db"));
    assert!(here.error_of("small", "small.rtvm") < 1e-5);
    here.ok("check small.rtvm --inputs small_inputs.npz").shows(&["logits", "ok"]);
    here.ok("bench small.rtvm --against ort --runs 6").shows(&["x the speed of ONNX Runtime", "95% interval"]);
}

#[test]
fn compile_names_the_tasks_without_a_record() {
    let here = Sandbox::new();
    here.ok("tune small.onnx --trials 1");
    let tasks = here.ok("inspect small.onnx --json").each("tasks", "label");
    let printed =
        here.ok("compile small.onnx --apply-best").shows(&[&format!("1 of {} tasks had a record", tasks.len())]);
    let named = tasks.iter().filter(|label| printed.stdout.contains(&format!("  {}", label.as_str().unwrap())));
    assert_eq!(named.count(), tasks.len() - 1, "{}", printed.stdout);
    here.ok("compile small.onnx").shows(&["0 of "]);
    here.ok("compile small.rtvm --apply-best").shows(&["1 of "]);
}

#[test]
fn a_file_is_known_by_its_content_and_a_module_needs_no_source() {
    let here = Sandbox::new();
    here.ok("compile small.onnx -o module.onnx");
    fs::rename(here.path("small.onnx"), here.path("source.rtvm")).unwrap();
    assert!(here.error_of("small", "module.onnx") < 1e-5);
    assert!(here.error_of("small", "source.rtvm") < 1e-5);
    here.ok("check module.onnx").says(&["the module's own"]);
}

#[test]
fn every_level_and_option_gives_the_same_outputs() {
    let here = Sandbox::new();
    let levels = (0..=3).map(|level| format!("--opt-level {level}"));
    let passes = rtvm_passes::pass_names().iter().map(|pass| format!("--disable-pass {pass}"));
    let others = ["--threads 1", "--threads 3", "--workspace 1MiB", "--target x86_64:avx2"].map(String::from);
    for options in levels.chain(passes).chain(others) {
        assert!(here.error_of("small", &format!("small.onnx {options}")) < 1e-5, "{options}");
    }
    let tasks = |options| here.ok(&format!("inspect small.onnx --json {options}")).each("tasks", "label").len();
    assert!(tasks("") < tasks("--disable-pass fusion"));
}

#[test]
fn an_open_extent_is_asked_for_only_where_it_is_needed() {
    let here = Sandbox::new();
    here.fails("tune open.onnx").says(&["input 'x'", "--shapes"]);
    assert!(!here.path("tune.db").exists());
    here.ok("inspect open.onnx").shows(&["length"]).says(&["--shapes"]);
    here.ok("compile open.onnx");
    assert!(here.error_of("open", "open.rtvm") < 1e-5);
    here.ok("run open.rtvm --shapes x:2x5x8").shows(&["f32[2,5,4]"]).says(&["seeded random"]);
}

#[test]
fn seeded_integers_can_index_a_table_of_two_rows() {
    Sandbox::new().ok("check lookup.onnx").says(&["seeded random"]);
}

#[test]
fn inspect_shows_each_form() {
    let here = Sandbox::new();
    here.ok("inspect small.onnx").shows(&["data f32[batch,3,16,16]", "logits f32[batch,10]", "1 partition"]);
    let summary = here.ok("inspect small.onnx --json");
    assert_eq!(summary.each("partitions", "device"), ["cpu"]);
    assert!(summary.each("partitions", "nodes")[0].as_array().unwrap().contains(&"body_node".into()));
    here.ok("inspect small.onnx --ir input").shows(&["batchnorm("]);
    assert!(!here.ok("inspect small.onnx --ir batch-norm").shows(&["conv("]).stdout.contains("batchnorm("));
    here.ok("inspect small.onnx --ir").shows(&["on cpu:", "task0"]);
    here.ok("inspect small.onnx --ir all").shows(&["// input", "// fusion", "// layout", "// program"]);
    here.fails("inspect small.onnx --ir fusion --opt-level 0").says(&["did not run"]);
    here.ok("inspect small.onnx --emit kir").shows(&["conv 3x3"]);
    here.ok("inspect small.onnx --emit asm --target x86_64:avx2").shows(&["vfmadd231ps"]);
}

#[test]
fn arrays_may_be_saved_in_any_of_numpys_ways() {
    let here = Sandbox::new();
    for file in ["compressed.npz", "fortran.npz", "big_endian.npz", "lone.npy", "unnamed.npz", "float64.npz", "lone.pb"]
    {
        here.ok(&format!("run small.onnx --inputs {file} --outputs out.npz"));
        assert!(here.output_error("small") < 1e-5, "{file}");
    }
    here.ok("run small.onnx --inputs float64.npz").says(&["notice", "'data'", "f64", "f32"]);
}

#[test]
fn onnx_test_data_is_matched_by_name_or_else_by_place() {
    let here = Sandbox::new();
    std::fs::create_dir(here.path("set")).unwrap();
    here.fails("run difference.onnx --inputs set").says(&["set", "no input_0.pb"]);
    for files in [["five.pb", "two.pb"], ["b_two.pb", "a_five.pb"]] {
        for (index, file) in files.iter().enumerate() {
            std::fs::copy(here.path(file), here.path(&format!("set/input_{index}.pb"))).unwrap();
        }
        here.ok("run difference.onnx --inputs set").shows(&[" 3.0000"]);
    }
}

#[test]
fn pictures_are_turned_upright_cropped_and_made_opaque_colour() {
    let here = Sandbox::new();
    for name in ["upright", "turned", "wide", "grey", "transparent"] {
        here.ok(&format!("run mirror.onnx --image {name}.png --outputs out.npz"));
        assert!(here.output_error(name) < 1e-6, "{name}");
    }
    here.ok("run grey_mirror.onnx --image grey.png --outputs out.npz");
    assert!(here.output_error("grey_mirror") < 1e-6);
    let classes = here.ok("run small.onnx --image wide.png").says(&["assuming ImageNet's", "no labels"]);
    assert_eq!(classes.stdout.matches('%').count(), 5);
}

#[test]
fn check_runs_the_templates_and_a_models_tasks() {
    let here = Sandbox::new();
    here.ok("check --kernels --tasks 18 --trials 1").shows(&["conv", "matmul", "36 schedules checked"]);
    here.ok("check small.onnx --trials 2").shows(&["all agree"]);
    here.ok("devices").shows(&["cpu"]);
}

#[test]
fn a_cpu_without_a_back_end_is_right_and_says_so() {
    let here = Sandbox::new();
    here.ok("compile small.onnx");
    let here = here.with(rtvm_runtime::REFERENCE_ONLY, "1");
    for model in ["small.onnx", "small.rtvm"] {
        here.ok(&format!("run {model} --inputs small_inputs.npz --outputs out.npz")).says(&["notice", "AVX2"]);
        assert!(here.output_error("small") < 1e-5);
    }
}

#[test]
fn shapes_that_are_given_replace_the_last_tunings_samples() {
    let here = Sandbox::new();
    here.ok("tune small.onnx --inputs small_inputs.npz --trials 1 --log=it's.db").says(&[r#"--log "it's.db""#]);
    for (options, batch) in [("", 2), ("--shapes data:5x3x16x16", 5)] {
        here.ok(&format!("compile --apply-best --log=it's.db {options}"));
        assert_eq!(here.ok("inspect small.rtvm --json").json()["shapes"]["data"][0], batch);
    }
}

#[test]
fn a_model_whose_name_is_not_utf8_is_tuned_and_compiled() {
    let (here, name) = (Sandbox::new(), OsStr::from_bytes(b"caf\xe9.onnx"));
    fs::copy(here.path("small.onnx"), here.path("").join(name)).unwrap();
    let tuned = here.command("tune --trials 1").arg(name).output().unwrap();
    let said = String::from_utf8_lossy(&tuned.stderr);
    assert!(tuned.status.success() && said.contains("compile MODEL") && said.contains("not UTF-8"), "{said}");
    succeed(here.command("compile --apply-best -o tuned.rtvm").arg(name));
    here.ok("inspect tuned.rtvm").shows(&["tune.db"]);
}

#[test]
fn a_store_that_serves_no_task_is_told_of() {
    let here = Sandbox::new();
    here.ok("tune small.onnx --trials 1 --threads 1");
    for command in ["compile", "run", "check"] {
        let notice = "no task takes its schedule from tune.db";
        here.ok(&format!("{command} small.onnx --apply-best --threads 2")).says(&[notice]);
        assert!(!here.ok(&format!("{command} small.onnx --apply-best --threads 1")).stderr.contains(notice));
    }
}

#[test]
fn a_module_in_a_pipe_is_named() {
    let here = Sandbox::new();
    here.ok("compile small.onnx");
    let piped = format!("cat small.rtvm | '{RTVM}' run /dev/stdin 2>&1 | grep 'compiled module.*not a pipe'");
    succeed(here.program("sh").args(["-c", &piped]));
}

#[test]
fn the_last_tunings_model_must_still_be_a_file() {
    let here = Sandbox::new();
    here.ok("tune small.onnx --trials 1");
    let piped = format!("cat small.onnx | '{RTVM}' tune /dev/stdin --trials 1 2>&1 | grep 'compile MODEL.*a pipe'");
    succeed(here.program("sh").args(["-c", &piped]));
    fs::remove_file(here.path("small.onnx")).unwrap();
    here.fails("compile --apply-best").says(&["small.onnx is no longer there", "name the model"]);
}

#[test]
fn a_module_for_another_chip_is_tuned_for_this_one() {
    let here = Sandbox::new();
    here.ok("compile small.onnx --target riscv64:vlen=4096");
    here.ok("tune small.rtvm --trials 1").says(&["tune here"]);
    here.ok("compile --apply-best").shows(&["--target cpu", "1 from tune.db"]);
}
