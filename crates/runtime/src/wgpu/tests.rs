//! What only the device itself can bring about. No other test in this process uses it.

use rtvm_ir::DType;

use super::Context;
use crate::{Bench, Failure, Model, Options};

#[test]
fn a_lost_device_is_an_error_for_all_that_uses_it() {
    let load = || {
        let graph = "input %x: f32[N,8]\n%y = relu(%x)\noutput y = %y".parse().unwrap();
        Model::new(graph, Default::default(), Options { target: "wgpu".into(), ..Options::default() }, Vec::new())
    };
    let model = load().unwrap();
    let Some(adapter) = model.hardware().adapter else {
        return rtvm_cpu_rig::skip("there is no adapter; run scripts/setup-system");
    };
    let run = |model: &Model, rows| model.run(&[("x", &rtvm_ops::random(DType::F32, &[rows, 8], 0))]);
    run(&model, 1).unwrap();
    let kernel = &model.plan().unwrap().kernels[0];
    let mut candidate = Bench::new(model.hardware(), 0).unwrap().task(&kernel.task, 0).unwrap();

    Context::get(adapter).unwrap().device.destroy();
    for failed in [run(&model, 1), run(&model, 1), run(&model, 2), run(&load().unwrap(), 1)] {
        let error = failed.unwrap_err().to_string();
        assert!(error.contains("the GPU was lost") && error.contains("start the program again"), "{error}");
    }
    assert!(matches!(candidate.check(&kernel.schedule), Err(Failure::Fault(_))));
}
