//! Whatever the graph and the options, the program computes what the reference does.

use itertools::Itertools;
use rtvm_ir::{Bindings, Dim, Graph, Op, Precision};
use rtvm_passes::{Options, pass_names, simplify};

use crate::generate::{difference, random_graph, random_inputs, random_quantised_graph, seeds};
use crate::support::{CPU, GPU, Kernels, execute, lower, without};

/// Kernels for little but convolutions, products and elementwise steps, and no views.
const BASIC: Kernels = Kernels { views: false, lacks: &["norm", "attention", "softmax", "batchnorm", "pad"], ..CPU };

fn check(draw: fn(u64) -> Graph, seed: u64, variants: &[(&Kernels, &Options)], tolerance: f64) {
    let graph = draw(seed);
    let inputs = random_inputs(&graph);
    let expected = rtvm_ops::run_graph(&graph, &inputs).unwrap();
    for &(backend, options) in variants {
        println!("seed {seed} on the {} with {options:?}", backend.device);
        let simplified = simplify(graph.clone(), options).unwrap();
        assert_eq!(simplified.to_text().parse::<Graph>().unwrap(), simplified);
        let program = lower(&simplified, backend, options).unwrap();
        let error = difference(&execute(&program, &inputs), &expected);
        assert!(error < tolerance, "an error of {error} in\n{graph}\n{simplified}\n{program}");
    }
}

#[test]
fn every_level_and_every_disabled_pass_is_correct() {
    let levels = (0..3).map(|opt_level| Options { opt_level, ..Options::default() });
    let variants = levels.chain(pass_names().iter().map(|pass| without(pass))).collect_vec();
    for seed in seeds(100) {
        let (usual, variant) = (&Options::default(), &variants[seed as usize % variants.len()]);
        let backend = [&CPU, &GPU, &BASIC][seed as usize / variants.len() % 3];
        for draw in [random_graph, random_quantised_graph] {
            check(draw, seed, &[(&CPU, usual), (&GPU, usual), (backend, variant)], 1e-4);
        }
    }
}

/// The graph with the extent `len` open. In an input it becomes `N` or `M`, so that the passes cannot tell that the two
/// agree, and in a reshape or a slice `N`.
fn with_open_extent(graph: &Graph, len: usize) -> Option<Graph> {
    let open = |extent: &mut Dim, symbol: &str| {
        if extent.as_usize() == Some(len) {
            *extent = Dim::symbol(symbol);
        }
    };
    let mut graph = graph.clone();
    for (&input, symbol) in graph.inputs.iter().zip(["N", "N", "M"].into_iter().cycle()) {
        graph.values[input.0].ty.shape.iter_mut().for_each(|extent| open(extent, symbol));
    }
    for node in &mut graph.nodes {
        match &mut node.op {
            Op::Reshape(reshape) => reshape.shape.iter_mut().for_each(|extent| open(extent, "N")),
            Op::Slice(slice) => slice.axes.iter_mut().for_each(|axis| open(&mut axis.len, "N")),
            _ => {}
        }
    }
    // Specialising infers every type again.
    graph.specialise(&Bindings::new()).ok()
}

#[test]
fn simplifying_holds_for_every_value_of_an_open_extent() {
    let mut compared = 0;
    for seed in seeds(60) {
        println!("seed {seed}");
        let fixed = random_graph(seed);
        let shape = fixed.ty(fixed.inputs[0]).extents();
        let len = shape[seed as usize % shape.len()];
        let Some(open) = with_open_extent(&fixed, len) else { continue };
        let simplified = simplify(open.clone(), &Options::default()).unwrap();
        // The convolution that stands for a transposed one refuses an image with no pixels.
        let may_be_empty = !open.nodes.iter().any(|node| matches!(node.op, Op::ConvTranspose(_)));
        for [n, m] in [[len, len], [len, 1], [1, len], [len + 1; 2]].into_iter().chain(may_be_empty.then_some([0; 2])) {
            let bindings = [("N".into(), n), ("M".into(), m)].into();
            // Weights, or a reshape's other extents, may allow only `len`.
            let Ok(graph) = open.specialise(&bindings) else { continue };
            let inputs = random_inputs(&graph);
            let Ok(expected) = rtvm_ops::run_graph(&graph, &inputs) else { continue };
            let program = lower(&simplified.specialise(&bindings).unwrap(), &CPU, &Options::default()).unwrap();
            let error = difference(&execute(&program, &inputs), &expected);
            assert!(error < 1e-4, "an error of {error} with {bindings:?} in\n{open}\n{simplified}");
            compared += 1;
        }
    }
    assert!(compared > 0, "no graph could be opened");
}

#[test]
fn fp16_stays_close() {
    for seed in 0..100 {
        check(random_graph, seed, &[(&GPU, &Options { precision: Precision::Fp16, ..Options::default() })], 1e-2);
    }
}
