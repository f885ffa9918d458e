//! `rtvm check` on models that are wrong, and beside other engines. Faults in passes and kernels are planted by the
//! command's unit tests.

use rtvm::internal::Source;
use rtvm_cuda_stand_in::StandIn;
use rtvm_ir::{Op, UnaryOp};
use rtvm_runtime::{Model, Options};

use crate::support::Sandbox;

#[test]
fn the_layer_that_a_low_precision_spoils_is_named() {
    for (here, target) in [(Sandbox::new(), "cpu"), (Sandbox::on(StandIn::default()), "cuda")] {
        here.fails(&format!("check fragile.onnx --precision fp16 --target {target}")).shows(&[
            "departs: 'cancelling_node'",
            "Cause: rounding to fp16",
            "--calibrate",
        ]);
    }
}

#[test]
fn a_module_with_a_wrong_weight_is_told_from_a_wrong_pass() {
    let here = Sandbox::new();
    let Source::Onnx { graph, metadata } = Source::read(&here.path("small.onnx")).unwrap() else { panic!() };
    let mut graph = rtvm_passes::simplify(graph, &Default::default()).unwrap();
    let body = graph.nodes.iter().find(|node| matches!(node.op, Op::Conv(_)) && node.origins == ["body_node"]).unwrap();
    let weights = graph.values[body.inputs[1].0].constant.as_mut().unwrap();
    *weights = rtvm_ops::evaluate(&UnaryOp::Neg.into(), &[weights]).unwrap().remove(0);
    Model::new(graph, metadata, Options::default(), Vec::new()).unwrap().save(&here.path("small.rtvm")).unwrap();

    let printed = here.fails("check small.rtvm --against tract");
    let printed = printed.shows(&["departs: 'body_node'", "Cause: the module"]);
    assert!(printed.stdout.lines().any(|line| line.contains("tract") && line.ends_with("FAILED")));
}

#[test]
fn other_engines_give_their_opinions() {
    let here = Sandbox::new();
    here.ok("compile small.onnx");
    for arguments in ["small.rtvm --inputs small_inputs.npz", "open.onnx --inputs open_inputs.npz", "lookup.onnx"] {
        let printed = here.ok(&format!("check {arguments} --against tract,ort"));
        for engine in ["the reference", "tract", "ONNX Runtime"] {
            let agrees = |line: &str| line.contains(engine) && line.ends_with(" ok");
            assert!(printed.stdout.lines().any(agrees), "{}", printed.stdout);
        }
    }
    here.ok("check small.onnx --against ort --python absent").shows(&["ONNX Runtime gave no opinion", "--python"]);
    std::fs::remove_file(here.path("small.onnx")).unwrap();
    here.fails("check small.rtvm --against tract").says(&["--onnx"]);
}

#[test]
fn a_fault_that_the_reference_shares_is_found_by_another_engine() {
    // This Python swaps the file for one with other weights, as if rtvm had imported it wrongly.
    let here = Sandbox::new();
    here.write_script("python", "cp small_retrained.onnx small.onnx\nexec python3 \"$@\"");
    here.fails("check small.onnx --against ort --python ./python")
        .says(&["differs from ONNX Runtime", "agrees with the reference"]);
}

#[test]
fn the_error_of_int8_is_not_taken_for_a_wrong_module() {
    let here = Sandbox::new();
    here.ok("compile small.onnx --precision int8 --calibrate small_inputs.npz");
    here.fails("check small.rtvm --max-error 1e-5").shows(&["Cause: the calibration to int8"]);
}
