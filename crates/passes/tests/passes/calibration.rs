use itertools::Itertools;
use rtvm_ir::{Graph, Precision};
use rtvm_passes::{Calibration, Options, calibrate};

use crate::support::{CPU, GPU, Kernels, by_reference, error, execute, graph, inputs, lower};

/// Eight layers `%v1` to `%v8`; the lines of `fifth` make `%v5` from `%v4`.
fn network(fifth: &str) -> Graph {
    let layer = |i: usize| match i {
        5 => fifth.replace(';', "\n") + "\n",
        _ => format!("weights %w{i}: f32[4,4]\n%v{i} = matmul(%v{}, %w{i})\n", i - 1),
    };
    graph(&format!("input %v0: f32[16,4]\n{}output y = %v8", (1..=8).map(layer).join("")))
}

const ORDINARY: &str = "weights %w5: f32[4,4]; %v5 = matmul(%v4, %w5)";

fn calibrated(graph: &Graph, backend: &Kernels, precision: Precision, max_error: f64) -> Calibration {
    let options = Options { precision, ..Options::default() };
    let found = calibrate(graph, backend, &options, &[inputs(graph)], max_error, &mut by_reference).unwrap();
    assert!(found.error_after <= max_error, "{found:?}");
    found
}

fn kept(calibration: &Calibration) -> Vec<&str> {
    calibration.keep_fp32.iter().map(|layer| layer.node.as_str()).collect()
}

#[test]
fn errors_match_each_precision() {
    for (precision, unit) in
        [(Precision::Fp16, 0.5f64.powi(11)), (Precision::Tf32, 0.5f64.powi(11)), (Precision::Bf16, 0.5f64.powi(8))]
    {
        let found = calibrated(&network(ORDINARY), &GPU, precision, 0.1);
        assert_eq!((found.layers.len(), kept(&found).len(), found.error_before), (8, 0, found.error_after));
        assert!(found.layers.iter().all(|layer| (unit / 8.0..unit * 4.0).contains(&layer.error)), "{found:?}");
    }
}

#[test]
fn a_layer_that_overflows_is_kept_alone() {
    let graph = network(
        "weights %w5: f32[4,4]; const %k: f32[] = [1000]; %big = matmul(%v4, %w5); %a = mul(%big, %k); \
                         %b = mul(%a, %k); %t = transpose(%b) {perm=[0,1]}; %c = div(%t, %k); %v5 = div(%c, %k)",
    );
    let found = calibrated(&graph, &GPU, Precision::Fp16, 1e-2);
    assert_eq!(found.error_before, f64::INFINITY);
    assert_eq!(kept(&found), ["big"]);
    assert!(found.keep_fp32[0].reason.contains("beyond the range of fp16"), "{found:?}");

    // The decision mends the real program too.
    let error_with = |keep_fp32| {
        let options = Options { precision: Precision::Fp16, keep_fp32, ..Options::default() };
        error(&graph, &execute(&lower(&graph, &GPU, &options).unwrap(), &inputs(&graph)))
    };
    assert_eq!(error_with(Vec::new()), f64::INFINITY);
    assert!(error_with(found.keep_fp32) < 1e-2);
}

#[test]
fn a_layer_whose_weights_cancel_is_kept_alone() {
    let graph = network(
        "const %w5: f32[8,4] = [1000.2,0,0,0, 0,1000.2,0,0, 0,0,1000.2,0, 0,0,0,1000.2, \
                         -1000,0,0,0, 0,-1000,0,0, 0,0,-1000,0, 0,0,0,-1000]; \
                         %twice = concat(%v4, %v4) {axis=1}; %v5 = matmul(%twice, %w5)",
    );
    let found = calibrated(&graph, &CPU, Precision::Fp16, 1e-2);
    assert_eq!(kept(&found), ["v5"]);
    assert!(found.error_before > 0.5 && found.keep_fp32[0].reason.contains("the model's becomes"), "{found:?}");
}

#[test]
fn no_error_at_all_keeps_every_layer() {
    assert_eq!(kept(&calibrated(&network(ORDINARY), &GPU, Precision::Bf16, 0.0)).len(), 8);
}

#[test]
fn bad_requests_are_refused() {
    let graph = network(ORDINARY);
    let refusal = |samples: &[_], max_error| {
        calibrate(&graph, &GPU, &Options::default(), samples, max_error, &mut by_reference).unwrap_err().to_string()
    };
    assert!(refusal(&[], 0.1).contains("no sample inputs"));
    assert!(refusal(&[inputs(&graph)], f64::NAN).contains("found NaN"));
    assert!(refusal(&[vec![rtvm_ir::Tensor::scalar(1f32)]], 0.1).contains("'v0'"));
}
