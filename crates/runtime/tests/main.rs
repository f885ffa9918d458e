//! The runtime against the reference operators, on graphs written in the IR's text form.

mod allocation;
mod bench;
mod control;
#[cfg(feature = "cuda")]
mod gpu;
mod modules;
mod random_graphs;
mod running;
mod segments;
mod shapes;
mod targets;
#[cfg(feature = "wgpu")]
mod wgpu;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::process::Command;
use std::sync::Arc;

use rand::SeedableRng;
use rtvm_ir::{DType, Graph, Tensor};
use rtvm_kernels::{Schedule, Space};
use rtvm_runtime::{Model, Module, Options, Schedules};

const WINDOW: &str = "groups=1, strides=[1,1], dilations=[1,1], pads=[[1,1],[1,1]]";

/// A small residual network with an open batch, two identical layers and an inner value among its outputs.
fn network() -> Graph {
    let text = format!(
        "input %x: f32[N,3,12,12]
         const %w0: f32[16,3,3,3] = @0
         const %w1: f32[16,16,3,3] = @1
         const %w2: f32[16,16,3,3] = @2
         const %bias: f32[16,1,1] = @3
         const %fc: f32[2304,10] = @4
         %c0 = conv(%x, %w0) {{{WINDOW}}}
         %b0 = add(%c0, %bias)
         %r0 = relu(%b0)
         %c1 = conv(%r0, %w1) {{{WINDOW}}}
         %r1 = relu(%c1)
         %c2 = conv(%r1, %w2) {{{WINDOW}}}
         %r2 = relu(%c2)
         %c3 = conv(%r2, %w1) {{{WINDOW}}}
         %sum = add(%c3, %r0)
         %flat = reshape(%sum) {{shape=[N,2304]}}
         %y = matmul(%flat, %fc)
         output y = %y
         output features = %sum"
    );
    let shapes: [&[usize]; 5] = [&[16, 3, 3, 3], &[16, 16, 3, 3], &[16, 16, 3, 3], &[16, 1, 1], &[2304, 10]];
    let weights: Vec<_> =
        shapes.into_iter().zip(1..).map(|(shape, seed)| rtvm_ops::random(DType::F32, shape, seed)).collect();
    Graph::parse_with_table(&text, &weights).unwrap()
}

fn image(batch: usize) -> Tensor {
    rtvm_ops::random(DType::F32, &[batch, 3, 12, 12], batch as u64 + 100)
}

fn options(target: &str, threads: usize) -> Options {
    Options { target: target.to_owned(), threads: Some(threads), ..Options::default() }
}

fn model(graph: Graph, options: Options) -> Model {
    Model::new(graph, BTreeMap::from([("author".into(), "tests".into())]), options, Vec::new()).unwrap()
}

fn parsed(text: &str) -> Model {
    model(text.parse().unwrap(), options("cpu", 2))
}

fn reloaded(model: &Model) -> Model {
    let file = tempfile::NamedTempFile::new().unwrap();
    model.save(file.path()).unwrap();
    Model::from_module(Module::open(file.path()).unwrap(), Vec::new()).unwrap()
}

/// A random schedule for each of the model's tasks.
fn random_schedules(model: &Model, seed: u64) -> Arc<dyn Schedules> {
    let mut random = rand::rngs::StdRng::seed_from_u64(seed);
    let plan = model.plan().unwrap();
    let draw = |kernel: &rtvm_runtime::Kernel| {
        (kernel.key.clone(), Space::of(&kernel.task, &model.hardware().target).unwrap().random_schedule(&mut random))
    };
    Arc::new(plan.kernels.iter().map(draw).collect::<BTreeMap<String, Schedule>>())
}

/// Runs the model on inputs in the graph's order, and compares with the reference operators.
fn assert_right(model: &Model, inputs: &[Tensor]) -> Vec<Tensor> {
    let graph = model.graph();
    let named: Vec<_> = graph.inputs.iter().map(|&input| graph.value(input).name.as_str()).zip(inputs).collect();
    let (found, expected) = (model.run(&named).unwrap(), rtvm_ops::run_graph(graph, inputs).unwrap());
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(&expected) {
        assert!(
            found.dtype() == expected.dtype() && rtvm_ops::relative_error(found, expected) < 1e-4,
            "{found:?} != {expected:?}"
        );
    }
    found
}

/// Each of two Gather kernels must answer for its own indices, and a fault must not outlast its run.
fn assert_faults_are_named(options: Options) {
    let text = "input %x: f32[4,8]
         input %rows: i64[2]
         input %columns: i32[3]
         %first = gather(%x, %rows) {axis=0}
         %second = gather(%first, %columns) {axis=1}
         %y = neg(%second)
         output y = %y";
    let model = model(text.parse().unwrap(), options);
    let (plan, x) = (model.plan().unwrap(), rtvm_ops::random(DType::F32, &[4, 8], 0));
    assert!(plan.fallbacks().is_empty(), "{:?}", plan.fallbacks());
    let inputs = |row: i64, column: i32| {
        [x.clone(), Tensor::from_vec([2], vec![-4, row]), Tensor::from_vec([3], vec![7, column, -8])]
    };
    for (row, column, node, extent) in [(4, 0, "first", 4), (0, -9, "second", 8), (i64::MIN, 8, "first", 4)] {
        assert_right(&model, &inputs(3, 2));
        let error = error_of(model.prepare(&Default::default()).unwrap().run(&inputs(row, column)));
        assert_eq!(error, format!("node '{node}': an index is outside an axis of extent {extent}"));
    }
    assert_right(&model, &inputs(0, 0));
}

fn error_of<T>(result: rtvm_runtime::Result<T>) -> String {
    result.err().expect("it should fail").to_string()
}

/// Runs `body` in a process of its own with these variables, by starting the calling test again.
fn with_environment(variables: &[(&str, &OsStr)], body: impl FnOnce()) {
    const INSIDE: &str = "RTVM_TEST_CHILD";
    if std::env::var_os(INSIDE).is_some() {
        return body();
    }
    let mut program = vec![std::env::current_exe().unwrap()];
    // Without binfmt_misc, the kernel cannot start a foreign program by itself.
    if std::env::var_os(targets::EMULATED).is_some() {
        program.insert(0, format!("qemu-{}", std::env::consts::ARCH).into());
    }
    let mut command = Command::new(&program[0]);
    command.args(&program[1..]);
    command.args([std::thread::current().name().unwrap(), "--exact", "--include-ignored"]).env(INSIDE, "1");
    let output = command.envs(variables.iter().copied()).output().unwrap();
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(report.contains(" 1 passed") && !report.contains("CUDA stand-in:"), "{report}");
}
