//! The instruction sets that this processor executes.

use rtvm_kir::Isa;

#[cfg(target_arch = "x86_64")]
pub fn instruction_sets() -> Vec<Isa> {
    use std::arch::is_x86_feature_detected as has;

    let has_avx512 = has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
    present([
        (Isa::Avx512 { vnni: false }, has_avx512),
        (Isa::Avx512 { vnni: true }, has_avx512 && has!("avx512vnni")),
        (Isa::Avx2, has!("avx2") && has!("fma") && has!("f16c")),
        (Isa::AvxVnni, has!("avxvnni")),
        (Isa::Avx512Vnni, has!("avx512vnni") && has!("avx512vl")),
    ])
}

#[cfg(target_arch = "aarch64")]
pub fn instruction_sets() -> Vec<Isa> {
    use std::arch::is_aarch64_feature_detected as has;

    use rtvm_kir::NeonDot;

    present([
        (Isa::Neon(NeonDot::None), true),
        (Isa::Neon(NeonDot::SameSign), has!("dotprod")),
        (Isa::Neon(NeonDot::MixedSign), has!("dotprod") && has!("i8mm")),
    ])
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub fn instruction_sets() -> Vec<Isa> {
    present([])
}

fn present<const N: usize>(sets: [(Isa, bool); N]) -> Vec<Isa> {
    sets.into_iter().filter_map(|(isa, is_here)| is_here.then_some(isa)).collect()
}
