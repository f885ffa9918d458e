//! Asks the processor and the operating system.

#![allow(unsafe_code)]

use std::fs;

use super::Chip;

pub fn chip() -> Chip {
    let chip = processor();
    Chip { emulated: chip.emulated || runs_inside_another_program(), ..chip }
}

/// qemu's user mode answers for `/proc/self/exe` with the guest's file, and leaves the thread's link to the kernel,
/// which knows only qemu. Kernels since 6.1 also name their own architecture.
fn runs_inside_another_program() -> bool {
    let links = ["/proc/self/exe", "/proc/thread-self/exe"].map(fs::read_link);
    // Linux and Rust spell only some architectures alike.
    let is_comparable = cfg!(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64"));
    let kernel = fs::read_to_string("/proc/sys/kernel/arch");
    matches!(links, [Ok(claimed), Ok(real)] if claimed != real)
        || is_comparable && kernel.is_ok_and(|architecture| architecture.trim() != std::env::consts::ARCH)
}

#[cfg(target_arch = "x86_64")]
fn processor() -> Chip {
    use std::arch::is_x86_feature_detected as has;

    use raw_cpuid::{CacheType, CpuId, Hypervisor, cpuid};

    let id = CpuId::new();
    // On a chip with two kinds of core, the private caches that we would see depend on where this thread happens to be.
    let hybrid = id.get_extended_feature_info().is_some() && cpuid!(7, 0).edx & 1 << 15 != 0;
    let mut caches = [None; 3];
    for cache in id.get_cache_parameters().into_iter().flatten() {
        let bytes =
            cache.associativity() * cache.physical_line_partitions() * cache.coherency_line_size() * cache.sets();
        match (cache.level(), cache.cache_type()) {
            (1, CacheType::Data) if !hybrid => caches[0] = Some(bytes),
            (2, CacheType::Unified) if !hybrid => caches[1] = Some(bytes),
            (3, CacheType::Unified) => caches[2] = Some(bytes),
            _ => {}
        }
    }
    let vendor = id.get_vendor_info().map_or_else(|| "x86".to_owned(), |vendor| super::slug(vendor.as_str()));
    let (family, model) = id.get_feature_info().map_or((0, 0), |info| (info.family_id(), info.model_id()));
    // These also ask whether the operating system saves the registers.
    let features = super::x86::Features {
        avx2: has!("avx2") && has!("fma") && has!("f16c"),
        avx512: has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl"),
        avx_vnni: has!("avxvnni"),
        avx512_vnni: has!("avx512vnni"),
    };
    Chip {
        description: id.get_processor_brand_string().map_or_else(|| vendor.clone(), |brand| brand.as_str().into()),
        identity: format!("{vendor}-{family}-{model}"),
        isa: features.best(),
        caches,
        fmas_per_cycle: None,
        emulated: id.get_hypervisor_info().is_some_and(|info| info.identify() == Hypervisor::QEMU),
    }
}

#[cfg(target_arch = "aarch64")]
fn processor() -> Chip {
    use std::arch::is_aarch64_feature_detected;

    use rtvm_kir::{Isa, NeonDot};

    let dot = match (is_aarch64_feature_detected!("dotprod"), is_aarch64_feature_detected!("i8mm")) {
        (true, true) => NeonDot::MixedSign,
        (true, false) => NeonDot::SameSign,
        (false, _) => NeonDot::None,
    };
    let chip = by_linux(super::arm::describe);
    #[cfg(target_os = "macos")]
    let chip = apple().unwrap_or(chip);
    Chip { isa: Some(Isa::Neon(dot)), ..chip }
}

/// Apple's name for the chip settles its caches too.
#[cfg(all(target_arch = "aarch64", target_os = "macos"))]
fn apple() -> Option<Chip> {
    let mut name = [0u8; 128];
    let (key, mut len) = (c"machdep.cpu.brand_string", name.len());
    // SAFETY: at most `len` bytes are written to `name`, and no setting is changed.
    let status =
        unsafe { libc::sysctlbyname(key.as_ptr(), name.as_mut_ptr().cast(), &mut len, std::ptr::null_mut(), 0) };
    let name = std::ffi::CStr::from_bytes_until_nul(&name).ok().filter(|_| status == 0)?.to_str().ok()?;
    Some(Chip { description: name.to_owned(), identity: super::slug(name), fmas_per_cycle: Some(4), ..Chip::default() })
}

#[cfg(target_arch = "riscv64")]
fn processor() -> Chip {
    const HAS_V: libc::c_ulong = 1 << (b'v' - b'a');
    let mut vector_bytes = 0usize;
    // SAFETY: `getauxval` has no preconditions. The kernel sets the bit only if this process may use vectors, and the
    // instruction changes only their settings, which no caller expects to be kept.
    unsafe {
        if libc::getauxval(libc::AT_HWCAP) & HAS_V != 0 {
            // `vsetvli a0, zero, e8, m1, ta, ma`. Some kernels set the bit for the incompatible draft 0.7, which has no
            // `ta` and `ma`, and so answers zero.
            std::arch::asm!(".4byte 0x0c007557", out("a0") vector_bytes, options(nomem, nostack));
        }
    }
    by_linux(|cpuinfo| super::riscv::describe(cpuinfo, vector_bytes))
}

#[cfg(any(target_arch = "aarch64", target_arch = "riscv64"))]
fn by_linux(describe: impl Fn(&str) -> Chip) -> Chip {
    use super::linux;

    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    // Where cores differ, the large ones are numbered last. Under an emulator the caches would be its host's.
    let last = linux::values(&cpuinfo, "processor").next_back().filter(|_| !runs_inside_another_program());
    let caches = last.map(|number| linux::caches(format!("/sys/devices/system/cpu/cpu{number}").as_ref()));
    Chip { caches: caches.unwrap_or_default(), ..describe(&cpuinfo) }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64")))]
fn processor() -> Chip {
    let architecture = std::env::consts::ARCH;
    Chip { description: format!("{architecture} processor"), identity: super::slug(architecture), ..Chip::default() }
}
