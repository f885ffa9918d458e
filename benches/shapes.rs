//! Criterion benchmarks of what a new shape costs. `docs/dynamic-shapes.md` says more.

mod support;

use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};
use rtvm_ir::{Bindings, Dim, Graph, Tensor, Value};
use rtvm_runtime::{Metadata, Model, Options, Shapes};

use self::support::{compile, model_path};

/// A model's input shapes as a function of one extent, and the extents to run it at. The first only warms it up.
struct Sweep {
    model: &'static str,
    over: &'static str,
    shapes: fn(usize) -> Shapes,
    extents: Vec<usize>,
}

fn named<const N: usize>(names: [&str; N], shape: &[usize]) -> Shapes {
    names.map(|name| (name.to_owned(), shape.to_vec())).into()
}

fn sweeps() -> [Sweep; 4] {
    let sweep = |model, over, shapes, first, others: std::ops::Range<usize>, step| Sweep {
        model,
        over,
        shapes,
        extents: [first].into_iter().chain(others.step_by(step)).collect(),
    };
    [
        sweep("minilm", "tokens", |n| named(["input_ids"], &[1, n]), 128, 17..256, 12),
        sweep("resnet18", "batch", |n| named(["data"], &[n, 3, 224, 224]), 1, 2..7, 1),
        sweep("resnet18", "image size", |n| named(["data"], &[1, 3, n, n]), 224, 161..320, 20),
        sweep("piper", "phonemes", |n| named(["input"], &[1, n]), 60, 21..100, 16),
    ]
}

/// The model, with any fixed axis left open that the sweep changes.
fn opened(model: &Model, shapes: &dyn Fn(usize) -> Shapes) -> Model {
    let (mut graph, [first, second]) = (model.graph().clone(), [1, 2].map(shapes));
    for input in graph.inputs.iter().map(|input| input.0) {
        let Value { name, ty, .. } = &mut graph.values[input];
        for (axis, extent) in ty.shape.iter_mut().enumerate().filter(|(_, extent)| extent.as_usize().is_some()) {
            if first.get(name).is_some_and(|shape| shape[axis] != second[name][axis]) {
                *extent = Dim::symbol("swept");
            }
        }
    }
    let inferred_again = graph.specialise(&Bindings::new()).unwrap();
    Model::new(inferred_again, Metadata::new(), Options::default(), Vec::new()).unwrap()
}

fn time(model: &Model, inputs: &[Tensor]) -> Duration {
    let graph = model.graph();
    let named: Vec<_> = graph.inputs.iter().map(|&input| graph.value(input).name.as_str()).zip(inputs).collect();
    let start = Instant::now();
    model.run(&named).unwrap();
    start.elapsed()
}

/// Each iteration is a whole sweep by a model that has met only the first shape.
fn new_shapes(criterion: &mut Criterion) {
    for Sweep { model, over, shapes, extents } in sweeps() {
        let mut group = criterion.benchmark_group(format!("shapes/{model} over {over}"));
        group.sampling_mode(SamplingMode::Flat);
        let mut loaded = None;
        for (earlier_runs, title) in [(0, "first runs"), (1, "repeated runs")] {
            group.bench_function(title, |bencher| {
                let loaded: &Model = loaded.get_or_insert_with(|| opened(&compile(&model_path(model)), &shapes));
                let sweep = |_| {
                    let model = loaded.restarted();
                    let time_at = |&extent: &usize| {
                        let inputs = model.seeded_inputs(&shapes(extent)).unwrap();
                        [time(&model, &inputs), time(&model, &inputs)][earlier_runs]
                    };
                    time_at(&extents[0]);
                    extents[1..].iter().map(time_at).sum::<Duration>()
                };
                bencher.iter_custom(|sweeps| (0..sweeps).map(sweep).sum());
            });
        }
    }
}

/// Residual blocks of seven nodes each.
fn chain(blocks: usize) -> Graph {
    let mut text = "input %x0: f32[N,32]\n".to_owned();
    for (at, next) in (0..blocks).zip(1..) {
        text += &format!(
            "const %w{at}: f32[32,32] = @{at}
             %m{at} = matmul(%x{at}, %w{at})
             %r{at} = relu(%m{at})
             %f{at} = reshape(%r{at}) {{shape=[N,4,8]}}
             %t{at} = transpose(%f{at}) {{perm=[0,2,1]}}
             %u{at} = reshape(%t{at}) {{shape=[N,32]}}
             %a{at} = add(%u{at}, %x{at})
             %x{next} = softmax(%a{at}) {{axis=1}}\n"
        );
    }
    let weights: Vec<_> = (0..blocks).map(|at| Tensor::from_vec([32, 32], vec![at as f32 + 0.5; 1024])).collect();
    Graph::parse_with_table(&format!("{text}output y = %x{blocks}"), &weights).unwrap()
}

fn graph_size(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("shapes/simplify, plan and prepare");
    group.sampling_mode(SamplingMode::Flat);
    for graph in [100, 1000, 10_000].map(chain) {
        group.bench_function(format!("{} nodes", graph.nodes.len()), |bencher| {
            bencher.iter(|| {
                let graph = rtvm_passes::simplify(graph.clone(), &Default::default()).unwrap();
                Model::new(graph, Metadata::new(), Options::default(), Vec::new())
                    .unwrap()
                    .prepare(&Shapes::new())
                    .unwrap()
            });
        });
    }
}

criterion_group! {
    name = benches;
    config = support::criterion();
    targets = new_shapes, graph_size
}
criterion_main!(benches);
