//! What this machine's processor is. Only `probe` asks the machine; the rest reads its answers, and so is tested anywhere.

#[cfg(any(target_arch = "aarch64", test))]
mod arm;
#[cfg(any(target_arch = "aarch64", target_arch = "riscv64", test))]
mod linux;
mod names;
mod probe;
#[cfg(any(target_arch = "riscv64", test))]
mod riscv;
#[cfg(any(target_arch = "x86_64", test))]
mod x86;

use std::sync::OnceLock;

use rtvm_kir::{Cpu, Isa};

pub(crate) use self::names::{includes, named_isa, target_name};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Chip {
    pub description: String,
    /// Its maker and model, as a part of a hardware key.
    pub identity: String,
    /// `None` if no back end generates code for it.
    pub isa: Option<Isa>,
    /// The bytes of data cache at each level, where known.
    pub caches: [Option<usize>; 3],
    pub fmas_per_cycle: Option<usize>,
    pub emulated: bool,
}

impl Chip {
    pub fn here() -> &'static Chip {
        static CHIP: OnceLock<Chip> = OnceLock::new();
        CHIP.get_or_init(probe::chip)
    }

    /// A typical core, corrected by all that is known of this one.
    pub fn core(&self, isa: Isa, threads: usize) -> Cpu {
        let (typical, [l1, l2, l3]) = (Cpu::typical(isa, threads), self.caches);
        // Zen 4 does each 512-bit instruction in two halves.
        let passes =
            if matches!(isa, Isa::Avx512 { .. }) && self.identity.starts_with("authenticamd-25-") { 2 } else { 1 };
        Cpu {
            l1: l1.unwrap_or(typical.l1),
            l2: l2.unwrap_or(typical.l2),
            l3: l3.unwrap_or(typical.l3),
            fmas_per_cycle: self.fmas_per_cycle.unwrap_or(typical.fmas_per_cycle / passes),
            loads_per_cycle: typical.loads_per_cycle / passes,
            ..typical
        }
    }
}

pub(crate) fn slug(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_lowercase()
}
