//! The GPU templates as WGSL, for each family of adapters. The runtime's tests run it.

use naga::valid::{Capabilities, ValidationFlags, Validator};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rtvm_codegen::wgsl::{self, Interface};
use rtvm_ir::Precision;
use rtvm_kernels::{Space, samples};
use rtvm_kir::{Family, Gpu, Target};

use crate::layers;

/// Also that it keeps within the adapter's limits, and uses no feature that the adapter lacks.
#[test]
fn every_family_gets_valid_wgsl() {
    for (family, seed) in Family::ALL.into_iter().zip(0..) {
        let (gpu, mut random) = (Gpu::of_family(family), StdRng::seed_from_u64(seed));
        let (adapter, target) = (gpu.adapter.as_ref().unwrap(), Target::Gpu(gpu.clone()));
        let mut allowed = Capabilities::default();
        allowed.set(Capabilities::SHADER_FLOAT16, adapter.has_f16);
        allowed.set(Capabilities::SUBGROUP, adapter.subgroup_sizes[1] > 1);
        for (number, task) in samples(&target, seed).take(30).enumerate() {
            let space = Space::of(&task, &target).unwrap();
            let schedule = if number < 15 { space.default_schedule() } else { space.random_schedule(&mut random) };
            for stage in space.build(&schedule).unwrap().stages {
                let text = wgsl::module(&[(&stage, &Interface::apart(&stage, adapter).unwrap())], &gpu).unwrap();
                let module = naga::front::wgsl::parse_str(&text)
                    .unwrap_or_else(|error| panic!("{}", error.emit_to_string(&text)));
                let checked = Validator::new(ValidationFlags::all(), allowed).validate(&module);
                assert!(checked.is_ok(), "{family:?}: {}", checked.unwrap_err().emit_to_string(&text));
            }
        }
    }
}

#[test]
fn default_kernels_of_large_layers_keep_within_each_familys_limits() {
    for gpu in Family::ALL.map(Gpu::of_family) {
        let layers = layers::of_benchmark_models().into_iter().step_by(5).map(|layer| layer.task(32, Precision::Fp32));
        for task in layers.chain(layers::of_transformer(8, Precision::Fp16)) {
            let space = Space::of(&task, &Target::Gpu(gpu.clone())).unwrap();
            for stage in space.build(&space.default_schedule()).unwrap().stages {
                let interface = Interface::apart(&stage, gpu.adapter.as_ref().unwrap()).unwrap();
                let emitted = wgsl::module(&[(&stage, &interface)], &gpu);
                assert!(emitted.is_ok(), "{} on {:?}: {emitted:?}", task.label(), gpu.adapter);
            }
        }
    }
}
