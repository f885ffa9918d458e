//! The five readers: what is mutated for each, and how far an accepted mutant is taken.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use itertools::Itertools;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rtvm_ir::{Graph, Tensor};
use rtvm_runtime::{Effort, Model, Module, Options, Shapes};
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::mutate;
use crate::formats::{self, ModuleParts};
use crate::support::{RTVM, Sandbox, capped, python, succeed};

pub struct Reader {
    /// Adds to the fixtures in the corpus. The flag is set for a long run.
    pub stock: fn(&Sandbox, bool),
    pub originals: fn(&Path) -> Vec<PathBuf>,
    pub mutant: fn(&[PathBuf], &mut StdRng) -> Vec<u8>,
    pub accepts: fn(&Path) -> bool,
}

pub const ONNX: Reader = Reader {
    stock: stock_models,
    originals: models,
    mutant: |files, random| {
        let [original, donor] = pick(files, random);
        mutate::bytes(mutate::protobuf(&original, &donor, random), random)
    },
    accepts: |file| rtvm_onnx::import(file).map(|model| compile(model.graph)).is_ok(),
};

pub const TEXT: Reader = Reader {
    stock: stock_models,
    originals: models,
    mutant: |files, random| {
        let graph = |model: Vec<u8>| rtvm_onnx::import_bytes(&model).map(|model| model.graph).unwrap_or_default();
        let [original, donor] = pick(files, random).map(|model| without_tables_and_types(&graph(model)));
        mutate::bytes(mutate::text(&original, &donor, random).into_bytes(), random)
    },
    accepts: |file| String::from_utf8_lossy(&fs::read(file).unwrap()).parse().map(compile).is_ok(),
};

pub const MODULE: Reader = Reader {
    stock: |here, _| {
        ["small", "selecting", "symmetric"]
            .iter()
            .for_each(|name| drop(here.ok(&format!("compile {name}.onnx --threads 1"))))
    },
    originals: |folder| files_in(folder, &[".rtvm"]),
    mutant: |files, random| {
        let [mut parts, donor] = pick(files, random).map(|module| ModuleParts::of(&module));
        if random.random_bool(0.7) {
            parts.manifest = mutate::text(&parts.manifest, &donor.manifest, random);
        } else {
            parts.graph = mutate::text(&parts.graph, &donor.graph, random);
        }
        mutate::bytes(parts.sealed(), random)
    },
    accepts: |file| Module::open(file).and_then(|module| Model::from_module(module, Vec::new())).map(run).is_ok(),
};

pub const RECORDS: Reader = Reader {
    stock: |_, _| {},
    originals: |_| vec![formats::folder(1).join("records.jsonl")],
    mutant: |files, random| {
        let [original, donor] = pick(files, random).map(|records| String::from_utf8(records).unwrap());
        mutate::bytes(mutate::text(&original, &donor, random).into_bytes(), random)
    },
    accepts: |file| {
        static STORE: LazyLock<rtvm_tune::Store> =
            LazyLock::new(|| rtvm_tune::Store::open_or_create(&std::env::temp_dir().join("store")).unwrap());
        let Ok(added) = STORE.import("case", &fs::read(file).unwrap()[..]) else { return false };
        let again = STORE.import("case", &fs::read(file).unwrap()[..]).unwrap();
        assert_eq!((again.new, STORE.take_notices()), (0, Vec::new()), "{} were added", added.new);
        true
    },
};

pub const WORKER: Reader = Reader {
    originals: |folder| files_in(folder, &["small.rtvm", "symmetric.rtvm"]),
    mutant: |files, random| {
        let [module, _] = pick(files, random);
        let mut requests = conversation(&module, random);
        let (all, at) = (requests.concat(), random.random_range(0..requests.len()));
        requests[at] = mutate::text(&requests[at], &all, random);
        let piece = [format!("piece {} {:016x}\n", module.len(), xxh3_64(&module)).as_bytes(), &module, b"\n"].concat();
        let sent =
            |line: &String| [if line.contains("load_model") { &piece[..] } else { &[] }, line.as_bytes()].concat();
        mutate::bytes(requests.iter().flat_map(sent).collect(), random)
    },
    accepts: |file| {
        let ended = capped(RTVM).arg("worker").stdin(File::open(file).unwrap()).output().unwrap();
        let [replies, said] = [&ended.stdout, &ended.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(matches!(ended.status.code(), Some(0 | 1)) && !said.contains("has a bug"), "{}: {said}", ended.status);
        ended.status.success() && !replies.contains(r#"{"error":"#)
    },
    ..MODULE
};

fn stock_models(here: &Sandbox, is_long: bool) {
    for script in ["peer_cases", "node_cases"].iter().take(1 + usize::from(is_long)) {
        succeed(python().arg(format!("crates/onnx/tests/{script}.py")).arg(here.path("")));
    }
}

fn models(folder: &Path) -> Vec<PathBuf> {
    let cases = files_in(folder, &[""]).into_iter().filter(|path| path.is_dir());
    let of_cases = cases.flat_map(|case| files_in(&case, &["given.onnx", "habitual.onnx"]));
    files_in(folder, &[".onnx"]).into_iter().chain(of_cases).collect()
}

fn files_in(folder: &Path, endings: &[&str]) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| endings.iter().any(|ending| path.to_string_lossy().ends_with(ending))).sorted().collect()
}

fn pick(files: &[PathBuf], random: &mut StdRng) -> [Vec<u8>; 2] {
    [(); 2].map(|()| fs::read(files.choose(random).unwrap()).unwrap())
}

/// Text that stands alone, and in which a changed operand changes the results instead of contradicting them.
fn without_tables_and_types(graph: &Graph) -> String {
    let line = |line: &str| match line.trim().split_once(" = ") {
        Some((left, right)) if right.starts_with('@') => left.replacen("const", "input", 1),
        Some((left, right)) if left.starts_with('%') => {
            format!("{} = {right}", left.split(", ").map(|result| result.split(": ").next().unwrap()).join(", "))
        }
        _ => line.to_owned(),
    };
    graph.to_text_with_table().0.lines().map(line).join("\n")
}

/// An accepted graph is sound, and stays so through the passes and a module's text.
fn compile(graph: Graph) {
    graph.verify().unwrap();
    let options = Options { threads: Some(1), ..Options::default() };
    let Ok(graph) = rtvm_passes::simplify(graph, &options.passes) else { return };
    let (text, table) = graph.to_text_with_table();
    let graph = Graph::parse_with_table(&text, &table).unwrap();
    Model::new(graph, Default::default(), options, Vec::new()).map(run).ok();
}

/// A loop may rightly never end, and a large model may rightly take long.
fn run(model: Model) {
    let graph = model.graph();
    if graph.nodes.iter().any(|node| !node.op.bodies().is_empty()) {
        return;
    }
    let most = |extents: &[usize]| extents.iter().fold(1, |all: usize, &extent| all.saturating_mul(extent.max(1)));
    let known = graph.values.iter().map(|value| value.ty.shape.iter().flat_map(|dim| dim.as_usize()).collect_vec());
    let is_small = known.chain(model.options().shapes.values().cloned()).all(|extents| most(&extents) <= 1 << 16);
    if !is_small {
        _ = model.has_cuts() || model.plan().is_ok();
    } else if let Ok(inputs) = model.seeded_inputs(&Shapes::new()) {
        let names = graph.inputs.iter().map(|&input| graph.value(input).name.as_str());
        model.run(&names.zip(&inputs).collect::<Vec<(&str, &Tensor)>>()).ok();
    }
}

/// What a tuner says to try one of the module's tasks, or to run it whole.
fn conversation(module: &[u8], random: &mut StdRng) -> Vec<String> {
    let model = Model::from_module(Module::from_bytes(module.to_vec()).unwrap(), Vec::new()).unwrap();
    let plan = model.plan().unwrap();
    let kernel = plan.kernels.choose(random).unwrap();
    let effort = Effort { time: std::time::Duration::ZERO, min_runs: 1, give_up_above: None };
    let hello = json!({"version": 1, "release": env!("CARGO_PKG_VERSION"), "target": "cpu", "threads": 1});
    let requests = if random.random_bool(0.7) {
        [
            json!({"prepare": {"weight_bytes": 0}}),
            json!({"select": {"task": kernel.task, "template": kernel.template, "template_version": kernel.version}}),
            json!({"prefetch": [kernel.schedule]}),
            json!({"measure": [kernel.schedule, effort]}),
        ]
    } else {
        [
            json!("load_model"),
            json!({"add_variant": [[kernel.key, kernel.schedule]]}),
            json!({"run": {"variant": 0, "untimed": 0, "timed": 1}}),
            json!({"outputs": 0}),
        ]
    };
    [hello].iter().chain(&requests).map(|request| format!("{request}\n")).collect()
}
