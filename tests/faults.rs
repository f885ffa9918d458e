//! Wrong models, inputs and usage, and outputs that cannot be written.

use std::fs;
use std::process::Stdio;

use crate::support::Sandbox;

#[test]
fn unsupported_operators_are_listed_at_once() {
    Sandbox::new().fails("compile unsupported.onnx").says(&["Frobnicate", "a_node", "Twiddle", "y_node"]);
}

#[test]
fn a_wrong_input_is_named_with_what_was_expected_and_what_came() {
    let here = Sandbox::new();
    let expected = "f32[batch,3,16,16]";
    for (file, parts) in [
        ("wrong_name.npz", &["'image'", "'data'", expected][..]),
        ("wrong_type.npz", &["'data'", expected, "i64[2,3,16,16]"]),
        ("too_large.npz", &["too_large.npz", "'data'", "1e300", "too large"]),
        ("wrong_shape.npz", &["wrong_shape.npz", "'data'", expected, "f32[2,3,15,16]"]),
        ("wrong_rank.npz", &["'data'", expected, "f32[3,16,16]"]),
        ("empty.npz", &["'data'", expected, "missing"]),
        ("strings.npz", &["strings.npz", "'data'", "not a number"]),
        ("pickled.npy", &["pickled.npy", "Python objects", "numpy.savez"]),
        ("grey.png", &["grey.png", "a picture", "--image"]),
        ("small.onnx", &["small.onnx", "expected an .npz"]),
        ("absent.npz", &["absent.npz", "No such file"]),
    ] {
        for command in ["run", "check", "bench"] {
            here.fails(&format!("{command} small.onnx --inputs {file}")).says(parts);
        }
    }
    here.fails("run small.onnx --image small_inputs.npz").says(&["small_inputs.npz", "JPEG or PNG"]);
    here.fails("run fragile.onnx --image grey.png").says(&["input 'x'", "four axes"]);
    here.fails("run small.onnx --image picture.gif").says(&["picture.gif", "Gif", "convert it"]);
    here.fails("run no_deviation.onnx --image grey.png").says(&["only one of image_mean and image_std"]);
    here.fails("compile small.onnx --shapes image:1x3").says(&["'image'", "'data'"]);
}

#[test]
fn damaged_files_are_refused_by_name() {
    let here = Sandbox::new();
    here.ok("compile small.onnx");
    let uses = [
        ("small.rtvm", "run damaged"),
        ("small_inputs.npz", "run small.onnx --inputs damaged"),
        ("compressed.npz", "run small.onnx --inputs damaged"),
    ];
    for (file, command) in uses {
        let whole = fs::read(here.path(file)).unwrap();
        let cut = [0, 9, 100, whole.len() / 2, whole.len() - 30].map(|length| whole[..length].to_vec());
        let flipped = [100, whole.len() / 2, whole.len() * 3 / 4]
            .map(|at| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat());
        for bytes in cut.iter().chain(&flipped) {
            fs::write(here.path("damaged"), bytes).unwrap();
            here.fails(command).says(&["error: damaged"]);
        }
    }
    let mut converted = fs::read(here.path("small.rtvm")).unwrap();
    converted.retain(|&byte| byte != b'\r');
    fs::write(here.path("damaged"), converted).unwrap();
    here.fails("run damaged").says(&["error: damaged", "line ends"]);
    let photo = fs::read(here.path("photo.jpg")).unwrap();
    for length in [3, 30, photo.len() / 2, photo.len() - 9] {
        fs::write(here.path("damaged"), &photo[..length]).unwrap();
        here.fails("run small.onnx --image damaged").says(&["error: damaged", "cut short"]);
    }
    fs::write(here.path("trailed.jpg"), [&photo[..], b"what a phone appends"].concat()).unwrap();
    here.ok("run small.onnx --image trailed.jpg");
    here.fails("inspect absent.onnx").says(&["absent.onnx", "No such file"]);
    here.fails("inspect grey.png").says(&["grey.png"]);
    here.fails("inspect .");
}

#[test]
fn what_a_failed_download_leaves_is_recognised_in_place_of_any_file() {
    let here = Sandbox::new();
    here.ok("run external.onnx");
    fs::remove_file(here.path("external.onnx.data")).unwrap();
    here.fails("run external.onnx").says(&["external.onnx.data", "keep that file beside the model"]);
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 4\n";
    let page = format!("<!DOCTYPE html><title>404</title>{}", " ".repeat(20_000));
    for (contents, cause) in [(pointer, "Git LFS pointer"), (&page, "HTML"), ("", "empty")] {
        for (file, command) in [
            ("a.onnx", "run a.onnx"),
            ("a.rtvm", "run a.rtvm"),
            ("external.onnx.data", "run external.onnx"),
            ("a.npz", "run small.onnx --inputs a.npz"),
            ("a.pb", "run small.onnx --inputs a.pb"),
            ("a.jpg", "run small.onnx --image a.jpg"),
            ("a.json", "bench --from a.json"),
        ] {
            fs::write(here.path(file), contents).unwrap();
            here.fails(command).says(&[file, cause]);
        }
        if !contents.is_empty() {
            here.fails("db import a.json").says(&["a.json", cause]);
        }
    }
    here.fails("db import .").says(&["rtvm db merge"]);
    assert!(!here.path("tune.db").exists());
}

#[test]
fn no_result_replaces_a_model_or_an_input() {
    let here = Sandbox::new();
    here.ok("tune small.onnx --trials 1");
    here.ok("compile small.onnx");
    for (command, file) in [
        ("bench --json FILE small.onnx", "mixed.onnx"),
        ("bench --profile FILE small.onnx", "small.rtvm"),
        ("bench --onnx=small.onnx --saveEngine=FILE", "mixed.onnx"),
        ("compile small.rtvm -o FILE", "small.onnx"),
        ("compile small.onnx --inputs FILE -o FILE", "small_inputs.npz"),
        ("run small.onnx --inputs FILE --outputs ./FILE", "small_inputs.npz"),
        ("run small.onnx --image FILE --outputs FILE", "grey.png"),
        ("inspect small.rtvm --svg FILE", "small.onnx"),
        ("db export -o FILE", "small.rtvm"),
        ("compile external.onnx -o FILE", "external.onnx.data"),
        ("run external.onnx --outputs FILE", "external.onnx.data"),
        ("run small.onnx --profile FILE", "small_inputs.npz"),
        ("inspect small.onnx --svg FILE", "grey.png"),
    ] {
        let before = fs::read(here.path(file)).unwrap();
        here.exits(2, &command.replace("FILE", file)).says(&[file, "would be replaced"]);
        assert!(fs::read(here.path(file)).unwrap() == before, "{command}");
    }
}

#[test]
fn a_result_replaces_its_own_kind_whole_or_damaged() {
    let here = Sandbox::new();
    for (command, damaged) in [
        ("compile small.onnx -o", "a.rtvm"),
        ("run small.onnx --outputs", "a.npz"),
        ("inspect small.onnx --svg", "a.svg"),
    ] {
        fs::write(here.path(damaged), [0; 64]).unwrap();
        fs::write(here.path("any"), "text").unwrap();
        for file in [damaged, "any", "any"] {
            here.ok(&format!("{command} {file}"));
        }
    }
}

#[test]
fn bench_finds_slips_first_and_says_which_model_fails() {
    let here = Sandbox::new();
    for (slip, cause) in [("absent.onnx", "absent.onnx"), ("--json .", "a folder"), ("--json new/", "a folder")] {
        assert_eq!(here.fails(&format!("bench small.onnx {slip}")).says(&[cause]).stdout, "");
    }
    here.fails("bench small.onnx fragile.onnx --inputs small_inputs.npz --runs 1 --first-runs 0")
        .says(&["error: fragile.onnx: small_inputs.npz"]);
    here.fails("bench small.onnx --target riscv64:vlen=4096").says(&["error: riscv64:vlen=4096 cannot run"]);
}

#[test]
fn wrong_usage_has_its_own_status() {
    let here = Sandbox::new();
    for arguments in [
        "frobnicate",
        "compile",
        "check",
        "run small.onnx --inputs a.npz --image b.png",
        "run small.onnx --shapes 1x3",
        "run small.onnx --threads 0",
        "run small.onnx --target abacus",
        "run small.onnx --opt-level 4",
        "run small.onnx --disable-pass magic",
        "run small.onnx --precision fp8",
        "tune small.onnx --budget soon",
        "bench small.onnx --against abacus",
        "inspect small.onnx --emit ptx",
        "compile small.onnx --max-error 1e-3",
        "compile small.onnx --calibrate small_inputs.npz",
        "compile small.onnx -o small.onnx",
        "run small.onnx --outputs small.onnx",
        "bench small.onnx --json -",
    ] {
        assert_eq!(here.exits(2, arguments).stdout, "");
    }
    here.exits(2, "run small.onnx --target cuda:1").says(&["CUDA_VISIBLE_DEVICES"]);
    for command in ["", "inspect", "tune", "compile", "run", "check", "bench", "db"] {
        here.ok(&format!("{command} --help")).shows(&["Examples:"]);
    }
}

#[test]
fn names_cannot_steer_the_terminal() {
    let here = Sandbox::new();
    for command in ["inspect", "compile", "run", "check"] {
        here.ok(&format!("{command} escapes.onnx")).shows(&[r"y\u001b[2J\u009b\u000az"]);
    }
    here.ok("inspect escapes.onnx --ir all");
    assert_eq!(here.ok("inspect escapes.onnx --json").each("outputs", "name"), ["y\x1b[2J\u{9b}\nz"]);
}

#[test]
fn a_closed_pipe_changes_no_outcome_and_a_full_disk_is_an_error() {
    let here = Sandbox::new();
    here.ok("tune small.onnx --trials 1");
    let closed = || Stdio::from(std::io::pipe().unwrap().1);
    let failing = "check fragile.onnx --precision fp16";
    for (arguments, status) in
        [("inspect small.onnx --emit asm", 0), ("db export", 0), ("run small.onnx", 0), (failing, 1)]
    {
        let ended = here.command(arguments).stdout(closed()).stderr(closed()).status().unwrap();
        assert_eq!(ended.code(), Some(status), "{arguments}");
        let full = fs::OpenOptions::new().write(true).open("/dev/full").unwrap();
        let output = here.command(arguments).stdout(full).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{arguments}");
        assert!(String::from_utf8_lossy(&output.stderr).contains("No space left"), "{output:?}");
    }
    for arguments in [
        "--help",
        "devices",
        "db list",
        "compile small.onnx",
        "tune small.onnx --trials 1",
        "run small.onnx --profile --runs 1",
        "bench small.onnx --runs 1 --first-runs 0",
    ] {
        let ended = here.command(arguments).stdout(closed()).stderr(closed()).status().unwrap();
        assert_eq!(ended.code(), Some(0), "{arguments}");
    }
    here.fails("compile small.onnx -o absent/small.rtvm").says(&["absent/small.rtvm", "cannot write"]);
    here.fails("run small.onnx --outputs absent/out.npz").says(&["absent/out.npz", "cannot write"]);
}
