//! Target names, and machines that have no back end.

use rtvm_runtime::{Bench, Hardware, Notice, REFERENCE_ONLY};

use crate::{assert_right, error_of, image, model, network, options, with_environment};

#[test]
fn names_resolve_or_say_why_not() {
    let resolve = |name| Hardware::resolve(name, None);
    let host = resolve("cpu").unwrap();
    assert!(host.present && !host.simulated && host.key.contains("-avx2-"), "{host:?}");
    assert_eq!(resolve("x86_64:avx2").unwrap().key, host.key);
    assert_eq!(resolve("cuda:sm_75").unwrap().device().to_string(), "cuda");
    for name in ["wgpu"] {
        assert!(error_of(resolve(name)).starts_with(&format!("the target '{name}' has no back end")));
    }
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
