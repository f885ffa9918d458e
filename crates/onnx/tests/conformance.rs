//! ONNX's own node tests, and more cases that ONNX Runtime answers. A case is right or refused, never wrong.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rayon::prelude::*;
use rtvm_ir::{Graph, Tensor};
use rtvm_onnx::{FAMILIES, import};
use rtvm_runtime::{Model, Options};

/// For a case whose expected values are one program's accident: the error that is still no fault, as a share of the
/// largest value. The case must run and give the right types, and counts as passing only within its own tolerances.
fn dispute(name: &str) -> Option<f64> {
    if name.starts_with("test_bernoulli") && name.ends_with("_expanded") {
        // They hold the zeros and ones that NumPy's generator happened to draw.
        return Some(1.0);
    }
    if name == "test_attention_4d_causal_fp16_expanded" {
        // The product passes it. The reference rounds each step to fp16, and the case allows about one such rounding.
        return Some(rtvm_ir::f16::EPSILON.into());
    }
    // Where the exact transform is zero, they hold rounding noise that is larger than the tolerance.
    name.starts_with("test_dft_inverse").then_some(f32::EPSILON.into())
}

/// The outputs of a model that has no inputs, with their names.
fn data(path: &Path) -> Vec<(String, Tensor)> {
    let graph = import(path).unwrap().graph;
    graph.outputs.iter().map(|output| (output.name.clone(), graph.constant(output.value).unwrap().clone())).collect()
}

type Engine = fn(Graph, &[Tensor]) -> Result<Vec<Tensor>, String>;

fn reference(graph: Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>, String> {
    // By way of the text form, in which modules store their graphs.
    let (text, table) = graph.to_text_with_table();
    let graph = Graph::parse_with_table(&text, &table).unwrap_or_else(|error| panic!("{error}\n{text}"));
    rtvm_ops::run_graph(&graph, inputs).map_err(|error| error.to_string())
}

/// As a user runs a model: simplified, lowered, and with generated kernels.
fn product(graph: Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>, String> {
    let options = Options { threads: Some(1), ..Options::default() };
    let graph = rtvm_passes::simplify(graph, &options.passes).map_err(|error| error.to_string())?;
    let model = Model::new(graph, Default::default(), options, Vec::new()).map_err(|error| error.to_string())?;
    let names = model.graph().inputs.iter().map(|&input| &*model.graph().value(input).name);
    model.run(&names.zip(inputs).collect::<Vec<_>>()).map_err(|error| error.to_string())
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Right,
    /// As near as a [`dispute`] allows.
    Disputed,
    Refused(String),
    Wrong(String),
}

struct Case {
    folder: PathBuf,
    name: String,
    /// Relative and absolute.
    tolerances: [f64; 2],
    operators: Vec<String>,
}

impl Case {
    fn read(folder: PathBuf) -> Self {
        let description = fs::read_to_string(folder.join("case.txt")).unwrap();
        let mut words = description.split(' ').map(String::from);
        let tolerances = [(); 2].map(|()| words.next().unwrap().parse().unwrap());
        Self {
            name: folder.file_name().unwrap().to_str().unwrap().into(),
            folder,
            tolerances,
            operators: words.collect(),
        }
    }

    /// ONNX's own comparison.
    fn agrees(&self, actual: &Tensor, expected: &Tensor) -> bool {
        if actual.ty() != expected.ty() || !expected.dtype().is_float() {
            return actual == expected;
        }
        let [relative, absolute] = self.tolerances;
        let close = |(a, e): (f64, f64)| {
            if e.is_finite() {
                (a - e).abs() <= absolute + relative * e.abs()
            } else {
                a == e || (a.is_nan() && e.is_nan())
            }
        };
        actual.to_f64_vec().into_iter().zip(expected.to_f64_vec()).all(close)
    }

    fn judge(&self, model: &str, engine: Engine) -> Verdict {
        let graph = match import(&self.folder.join(model)) {
            Ok(model) => model.graph,
            Err(error) => return Verdict::Refused(error.problem.to_string()),
        };
        let is_input = |name: &String| graph.inputs.iter().any(|&input| graph.value(input).name == *name);
        let given = if graph.inputs.is_empty() { Vec::new() } else { data(&self.folder.join("inputs.onnx")) };
        let inputs: Vec<_> = given.into_iter().filter(|input| is_input(&input.0)).map(|input| input.1).collect();
        let outputs = match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| engine(graph, &inputs))) {
            Ok(Ok(outputs)) => outputs,
            Ok(Err(error)) => return Verdict::Refused(error),
            Err(_) => return Verdict::Wrong("it panicked".into()),
        };
        let expected = data(&self.folder.join("expected.onnx"));
        assert_eq!(outputs.len(), expected.len());
        match outputs.iter().zip(&expected).find(|(actual, expected)| !self.agrees(actual, &expected.1)) {
            Some((actual, (name, expected))) => {
                let error = rtvm_ops::relative_error(actual, expected);
                if actual.ty() == expected.ty() && dispute(&self.name).is_some_and(|most| error <= most) {
                    return Verdict::Disputed;
                }
                Verdict::Wrong(format!("'{name}' is off by {error:.1e}: {actual:?}, expected {expected:?}"))
            }
            None => Verdict::Right,
        }
    }
}

/// The cases that a script writes, each with the verdict on the product for the model as it is given.
fn run(python: &Path, script: &str, faults: &mut Vec<String>) -> Vec<(Case, Verdict)> {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path();
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(script);
    assert!(Command::new(python).arg("-B").arg(script).arg(folder).status().unwrap().success());
    let mut folders: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    folders.sort();
    let cases: Vec<_> = folders.into_iter().map(Case::read).collect();
    let ways: [(_, _, Engine); 3] = [
        ("given.onnx", "the product", product),
        ("given.onnx", "the reference", reference),
        ("habitual.onnx", "the product", product),
    ];
    let verdicts: Vec<_> =
        cases.par_iter().map(|case| ways.map(|(model, _, engine)| case.judge(model, engine))).collect();
    for (case, verdicts) in cases.iter().zip(&verdicts) {
        if let [Verdict::Refused(why), Verdict::Right, _] = verdicts {
            faults.push(format!("{} runs in the reference, but not in the product: {why}", case.name));
        }
        for ((model, engine, _), verdict) in ways.iter().zip(verdicts) {
            match verdict {
                Verdict::Right | Verdict::Disputed => {}
                Verdict::Refused(why) => println!("{}/{model} is refused by {engine}: {why}", case.name),
                Verdict::Wrong(how) => faults.push(format!("{}/{model} is wrong in {engine}: {how}", case.name)),
            }
        }
    }
    cases.into_iter().zip(verdicts.into_iter().map(|[first, ..]| first)).collect()
}

#[test]
fn every_case_is_right_or_refused() {
    let python = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.venv/bin/python");
    if !python.exists() {
        return rtvm_cpu_rig::skip("ONNX's node tests need .venv; run scripts/setup");
    }
    let mut faults = Vec::new();
    let [standard, peer] = ["node_cases.py", "peer_cases.py"].map(|script| run(&python, script, &mut faults));
    let passes = |case: &&(Case, Verdict)| case.1 == Verdict::Right;
    faults.extend(peer.iter().filter(|case| !passes(case)).map(|case| format!("{} does not pass", case.0.name)));
    assert!(faults.is_empty(), "{}", faults.join("\n"));

    let tested: BTreeSet<_> = standard.iter().chain(&peer).filter(passes).flat_map(|case| &case.0.operators).collect();
    let names = FAMILIES.iter().flat_map(|family| family.1).map(|operator| operator.name.to_owned());
    // Random numbers have no one right answer. `graphs.rs` checks their statistics.
    let untested: Vec<_> = names.filter(|name| !tested.contains(name) && !name.starts_with("Random")).collect();
    assert!(untested.is_empty(), "no case passes for {untested:?}");

    // The manual's figures are the record, so a case that no longer passes is noticed.
    let passed = standard.iter().filter(passes).count();
    let refused = standard.iter().filter(|case| matches!(case.1, Verdict::Refused(_))).count();
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/operators.md")).unwrap();
    for row in [format!("| {passed} | pass |"), format!("| {refused} | are refused by name |")] {
        assert!(page.replace(',', "").contains(&row), "docs/operators.md should have the row `{row}`");
    }
}
