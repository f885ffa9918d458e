//! Small files that ask for more than any memory holds. `docs/limits.md` states the limits.

use std::fs::{self, File};
use std::io::Write;

use crate::formats::ModuleParts;
use crate::support::{RTVM, Sandbox, capped, python, succeed};

/// The status and the errors of a command under the memory cap. One that hangs is stopped by the cap on its time.
fn capped_run(here: &Sandbox, arguments: &str) -> (Option<i32>, String) {
    let ended = capped(RTVM).args(arguments.split(' ')).current_dir(here.path("")).output().unwrap();
    (ended.status.code(), String::from_utf8(ended.stderr).unwrap())
}

#[track_caller]
fn assert_refused(here: &Sandbox, file: &str, cause: &str) {
    let (status, said) = capped_run(here, &format!("compile {file} --threads 1 -o out.rtvm"));
    assert!(status == Some(1) && said.starts_with(&format!("error: {file}: ")) && said.contains(cause), "{said}");
}

#[test]
fn models_past_a_limit_are_refused_and_folding_stays_within_memory() {
    let here = Sandbox::new();
    succeed(python().arg("tests/excessive.py").arg(here.path("")));
    let mut vast = File::create(here.path("vast.onnx")).unwrap();
    vast.write_all(b"\x08\x08").and_then(|()| vast.set_len(3 << 30)).unwrap();
    for (name, cause) in [
        ("vast", "over 2 GiB"),
        ("crowded", "more than 1048576 nodes, attributes and tensors"),
        ("branching_calls", "over 262144 nodes"),
        ("recursive", "nest more than 32 deep"),
        ("nested", "nest more than 32 deep"),
        ("cyclic", "has a cycle"),
        ("overflowing", "too many elements"),
        ("high_rank", "limit of 32"),
        ("wide_window", "out of range"),
    ] {
        assert_refused(&here, &format!("{name}.onnx"), cause);
    }
    for name in ["filled", "doubled", "fanned", "wide_head"] {
        let (status, said) = capped_run(&here, &format!("compile {name}.onnx --threads 1 -o out.rtvm"));
        assert_eq!(status, Some(0), "{name}: {said}");
    }
}

#[test]
fn modules_past_a_limit_are_refused() {
    let here = Sandbox::new();
    here.ok("compile small.onnx");
    let whole = fs::read(here.path("small.rtvm")).unwrap();
    let ModuleParts { manifest, graph, .. } = ModuleParts::of(&whole);
    let with = |manifest: &str, graph: &str| {
        let mut parts = ModuleParts::of(&whole);
        (parts.manifest, parts.graph) = (manifest.into(), graph.into());
        parts.sealed()
    };
    let weight = |extent: u64| format!(r#"{{"dtype":"bool","shape":[{extent},64],"offset":0}},"#);
    let listing = |first: String| with(&manifest.replace(r#""weights":["#, &format!(r#""weights":[{first}"#)), &graph);
    for (bytes, cause) in [
        ([&whole[..32], &(1u64 << 40).to_le_bytes(), &whole[40..]].concat(), "limit of 256 MiB"),
        (with(&"[".repeat(100_000), &graph), "its manifest is wrong"),
        (listing(weight(1)), "overlaps"),
        (listing(weight(1 << 60)), "too large"),
        (with(&manifest, &format!("input %x: f32[{}", "min(1,".repeat(100_000))), "nest more than 64 deep"),
        (
            with(&manifest, &"input %c: bool[]\n%y = if(%c) {binds=[], shapes=[]}\nbody {\n".repeat(1000)),
            "nest more than 64",
        ),
        (with(&manifest, "%a = relu(%b)\n%b = relu(%a)"), "%b is not defined"),
    ] {
        fs::write(here.path("excessive.rtvm"), bytes).unwrap();
        assert_refused(&here, "excessive.rtvm", cause);
    }
}
