//! Ranges of input shapes, and shapes that depend on data.

use crate::support::Sandbox;

#[test]
fn a_module_keeps_its_range() {
    let here = Sandbox::new();
    here.ok("compile open.onnx --min-shapes x:1x2x8 --opt-shapes x:2x3x8 --max-shapes x:4x9x8");
    here.ok("inspect open.rtvm").shows(&["x:1x2x8", "x:2x3x8", "x:4x9x8"]);
    assert!(here.error_of("open", "open.rtvm") < 1e-5);
    here.fails("run open.rtvm --shapes x:5x3x8").says(&["input 'x'", "5x3x8", "from 1x2x8 up to 4x9x8"]);
    here.ok("compile open.onnx --max-shapes x:3x9x8 -o narrow.rtvm");
    here.fails("run narrow.rtvm --inputs open_inputs.npz").says(&["input 'x'", "4x4x8", "up to 3x9x8"]);
}

#[test]
fn every_command_takes_a_model_whose_shapes_depend_on_data() {
    let here = Sandbox::new();
    here.ok("inspect selecting.onnx --inputs selecting_inputs.npz").shows(&["host nonzero", "in 'y_node', run"]);
    here.ok("inspect selecting.onnx --target cuda:sm_90 --inputs selecting_inputs.npz --emit ptx").shows(&[".entry"]);
    let fused = here.ok("inspect selecting.onnx --inputs selecting_inputs.npz --ir fusion").stdout;
    assert!(fused.contains("reduce") && fused.matches("// fusion").count() > 1, "every segment is shown:\n{fused}");
    here.ok("tune selecting.onnx --inputs selecting_inputs.npz --trials 12").shows(&["matmul", "0 failed"]);
    here.ok("compile --apply-best");
    let module = here.ok("inspect selecting.rtvm --json");
    assert!(module.each("tasks", "schedule_from").iter().all(|source| source == "tune.db"));
    assert!(module.each("segments", "within").contains(&"y_node".into()));
    assert!(here.error_of("selecting", "selecting.rtvm") < 1e-5);
    here.ok("check selecting.rtvm").shows(&["ok"]);
    here.ok("run selecting.rtvm --profile --runs 2").shows(&["matmul"]);
    here.ok("bench selecting.rtvm --runs 2");
}
