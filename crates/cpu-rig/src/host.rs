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

#[cfg(target_arch = "riscv64")]
#[allow(unsafe_code)]
pub fn instruction_sets() -> Vec<Isa> {
    let mut bytes = 0usize;
    // SAFETY: `getauxval` has no preconditions, and a core with vectors has the register `vlenb`.
    unsafe {
        if libc::getauxval(libc::AT_HWCAP) >> (b'v' - b'a') & 1 == 1 {
            std::arch::asm!("csrr {}, 0xc22", out(reg) bytes);
        }
    }
    let zvfh =
        std::fs::read_to_string("/proc/cpuinfo").is_ok_and(|text| text.split(['_', '\n']).any(|at| at == "zvfh"));
    present([(Isa::Rvv { vlen: 8 * bytes, zvfh }, bytes > 0), (Isa::Rv64, bytes == 0)])
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64")))]
pub fn instruction_sets() -> Vec<Isa> {
    present([])
}

fn present<const N: usize>(sets: [(Isa, bool); N]) -> Vec<Isa> {
    sets.into_iter().filter_map(|(isa, is_here)| is_here.then_some(isa)).collect()
}
