//! Target names, and machines that have no back end.

use rtvm_kir::Target;
use rtvm_runtime::{Bench, Hardware, Notice, REFERENCE_ONLY};

use crate::random_graphs::{assert_all_right, random_quantised_graph};
use crate::{assert_right, error_of, image, model, network, options, reloaded, with_environment};

/// `scripts/test-cross` sets this to the instruction set of the core that qemu plays.
pub const EMULATED: &str = "RTVM_TEST_EMULATED";

#[test]
fn the_host_is_recognised() {
    let host = Hardware::resolve("cpu", None).unwrap();
    assert!(host.present && host.compiled && !host.simulated, "{host:?}");
    let emulated = std::env::var(EMULATED).ok();
    assert_eq!((host.emulated, host.key.starts_with("emulated-")), (emulated.is_some(), emulated.is_some()));
    if let Some(instructions) = emulated {
        let named = Hardware::resolve(&host.portable_name(), None).unwrap();
        assert!(matches!(&host.target, Target::Cpu(cpu) if cpu.isa.to_string() == instructions), "{host:?}");
        assert_eq!((named.present, named.key), (true, host.key));
    }
}

#[test]
fn the_host_runs_a_module_that_was_compiled_for_a_typical_chip_of_its_kind() {
    let name = Hardware::resolve("cpu", None).unwrap().portable_name();
    let mut typical = Hardware::resolve(&name, Some(3)).unwrap();
    typical.key.clone_from(&name);
    let mut elsewhere = options(&name, 3);
    elsewhere.aim_at(typical);
    let loaded = reloaded(&model(network(), elsewhere));
    assert_right(&loaded, &[image(1)]);
    assert!(!loaded.plan().unwrap().kernels.is_empty() && loaded.plan().unwrap().fallbacks().is_empty());
    assert_eq!(loaded.notices(), []);
}

#[test]
fn the_host_runs_quantised_graphs() {
    assert_all_right(random_quantised_graph, 3, &[(options("cpu", 2), 1e-6)]);
}

#[test]
fn names_resolve_or_say_why_not() {
    let resolve = |name| Hardware::resolve(name, None);
    for name in ["x86_64:avx2", "aarch64", "aarch64:neon", "riscv64"] {
        assert_eq!(resolve(name).unwrap().present, name.starts_with(std::env::consts::ARCH), "{name}");
    }
    assert_eq!(resolve("spacemit-k1").unwrap().target, resolve("riscv64:vlen=256,zvfh").unwrap().target);
    for name in ["riscv64:vlen=64", "riscv64:vlen=384", "riscv64:vlen=", "riscv64:256", "riscv64:"] {
        assert!(error_of(resolve(name)).contains("a power of two from 128"), "{name}");
    }
    assert!(error_of(resolve("aarch64:sve")).contains(":dotprod") && error_of(resolve("x86_64")).contains(":avx2"));
    assert_eq!(resolve("cuda:sm_75").unwrap().device().to_string(), "cuda");
    assert_eq!(resolve("wgpu:apple").unwrap().device().to_string(), "wgpu");
    assert!(error_of(resolve("gpu")).contains("is unknown; use cpu, cuda"));
    assert!(error_of(resolve("cuda:sm_35")).contains("sm_60 or later"));
    assert!(error_of(Hardware::resolve("cpu", Some(0))).contains("give 1 to"));
}

#[test]
fn a_cpu_without_a_back_end_gets_right_answers_and_a_notice() {
    with_environment(&[(REFERENCE_ONLY, "1".as_ref())], || {
        let slow = model(network(), options("cpu", 2));
        assert_right(&slow, &[image(2)]);
        assert!(slow.plan().unwrap().kernels.is_empty());
        assert_eq!(slow.notices(), [Notice::ReferenceOnly]);
        assert!(error_of(Bench::new(slow.hardware(), 0)).contains("no back end"));

        let foreign = model(network(), options("x86_64:avx2", 2));
        assert!(foreign.plan().unwrap().assembly().unwrap().contains("vfmadd"));
        assert!(error_of(foreign.run(&[("x", &image(1))])).starts_with("x86_64:avx2 cannot run on this"));
    });
}
