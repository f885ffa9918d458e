//! The target names of instruction sets.

use rtvm_kir::{Isa, NeonDot};

/// Where several names mean one instruction set, modules carry the first.
const NAMES: &[(&str, Isa)] = &[
    ("x86_64:avx2", Isa::Avx2),
    ("x86_64:avx512", Isa::Avx512 { vnni: false }),
    ("x86_64:avx512-vnni", Isa::Avx512 { vnni: true }),
    ("x86_64:avx512-vnni-256", Isa::Avx512Vnni),
    ("aarch64:neon", Isa::Neon(NeonDot::None)),
    ("aarch64:dotprod", Isa::Neon(NeonDot::SameSign)),
    ("aarch64:i8mm", Isa::Neon(NeonDot::MixedSign)),
    ("aarch64", Isa::Neon(NeonDot::SameSign)),
    ("riscv64", Isa::Rv64),
    ("spacemit-k1", Isa::Rvv { vlen: 256, zvfh: true }),
];

/// The error completes "the target 'name' ...".
pub(crate) fn named_isa(name: &str) -> Result<Isa, String> {
    if let Some(&(_, isa)) = NAMES.iter().find(|(known, _)| *known == name) {
        return Ok(isa);
    }
    match name.split_once(':').unwrap_or((name, "")) {
        ("riscv64", features) => {
            let (vlen, zvfh) = features.strip_suffix(",zvfh").map_or((features, false), |vlen| (vlen, true));
            match vlen.strip_prefix("vlen=").and_then(|bits| bits.parse::<usize>().ok()) {
                Some(vlen @ 128..=65536) if vlen.is_power_of_two() => Ok(Isa::Rvv { vlen, zvfh }),
                _ => Err("needs a vector length that is a power of two from 128, as in riscv64:vlen=256,zvfh".into()),
            }
        }
        (architecture, _) => {
            let of_it = NAMES.iter().filter(|(_, isa)| isa.architecture() == architecture);
            let names: Vec<_> = of_it.map(|(name, _)| *name).collect();
            Err(if names.is_empty() { "is unknown".into() } else { format!("is none of {}", names.join(", ")) })
        }
    }
}

/// The name under which code like this can be planned on any machine.
pub(crate) fn target_name(isa: Isa) -> String {
    match (NAMES.iter().find(|(_, known)| *known == isa), isa) {
        (Some((name, _)), _) => (*name).to_owned(),
        (None, Isa::Rvv { vlen, zvfh }) => format!("riscv64:vlen={vlen}{}", if zvfh { ",zvfh" } else { "" }),
        // It has no name of its own.
        (None, Isa::AvxVnni) => target_name(Isa::Avx2),
        (None, _) => unreachable!("{isa} is missing from the target names"),
    }
}

/// Whether a processor with `has` runs code for `wanted`.
pub(crate) fn includes(has: Isa, wanted: Isa) -> bool {
    has == wanted
        || match has {
            Isa::Avx2 | Isa::Rv64 => false,
            Isa::AvxVnni | Isa::Avx512Vnni | Isa::Avx512 { vnni: false } => wanted == Isa::Avx2,
            Isa::Avx512 { vnni: true } => matches!(wanted, Isa::Avx2 | Isa::Avx512Vnni | Isa::Avx512 { .. }),
            Isa::Neon(dot) => matches!(wanted, Isa::Neon(less) if less < dot),
            Isa::Rvv { vlen, .. } => wanted == Isa::Rv64 || wanted == Isa::Rvv { vlen, zvfh: false },
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_in_a_module_leads_back_to_its_instruction_set() {
        let rvv = [(128, false), (256, false), (1024, true)].map(|(vlen, zvfh)| Isa::Rvv { vlen, zvfh });
        for isa in NAMES.iter().map(|&(_, isa)| isa).chain(rvv) {
            assert_eq!(named_isa(&target_name(isa)), Ok(isa));
        }
    }

    #[test]
    fn a_processor_runs_only_what_it_has() {
        let runs = |has, wanted| includes(named_isa(has).unwrap(), named_isa(wanted).unwrap());
        for (more, less) in [
            ("x86_64:avx512", "x86_64:avx2"),
            ("x86_64:avx512-vnni", "x86_64:avx512"),
            ("x86_64:avx512-vnni", "x86_64:avx512-vnni-256"),
            ("aarch64:i8mm", "aarch64:dotprod"),
            ("aarch64:dotprod", "aarch64:neon"),
            ("spacemit-k1", "riscv64:vlen=256"),
            ("riscv64:vlen=128", "riscv64"),
        ] {
            assert!(runs(more, less) && runs(less, less) && !runs(less, more), "{more} and {less}");
        }
        assert!(!runs("spacemit-k1", "riscv64:vlen=128") && !runs("aarch64", "x86_64:avx2"));
    }
}
