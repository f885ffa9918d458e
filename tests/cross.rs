//! Compiling for Arm and RISC-V on a machine that is neither.

use crate::support::Sandbox;

#[test]
fn each_target_is_compiled_shown_as_compiled_and_still_runs_here() {
    let here = Sandbox::new();
    let targets =
        [("aarch64", "fmla"), ("spacemit-k1", "vfmacc"), ("riscv64:vlen=128", "vfmacc"), ("riscv64", "fmadd.s")];
    for (target, multiply_add) in targets {
        let listing = here.ok(&format!("inspect small.onnx --emit asm --target {target}")).shows(&[multiply_add]);
        here.ok(&format!("compile small.onnx --target {target} -o board.rtvm"));
        let of_module = here.ok("inspect board.rtvm --emit asm");
        assert!(of_module.stdout == listing.stdout && !of_module.stderr.contains("notice"), "{target}");
        for command in ["inspect board.rtvm --ir", "compile board.rtvm", "inspect board.rtvm"] {
            assert_eq!(here.ok(command).stderr, "", "{command} replanned the module for {target}");
        }
        assert!(here.error_of("small", "board.rtvm") < 1e-4, "{target}");
    }
    here.fails("run small.onnx --target spacemit-k1").says(&["spacemit-k1 cannot run on this", "--target cpu"]);
}
