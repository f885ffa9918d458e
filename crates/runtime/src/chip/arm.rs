//! Arm chips, by the kinds of core that Linux lists.

use std::collections::BTreeSet;

use super::{Chip, linux};

const ARM: u32 = 0x41;

/// Arm's own cores: the part number, the name, and the 128-bit multiply-adds of one cycle.
const CORES: [(u32, &str, usize); 15] = [
    (0xd03, "Cortex-A53", 1),
    (0xd05, "Cortex-A55", 1),
    (0xd07, "Cortex-A57", 1),
    (0xd08, "Cortex-A72", 1),
    (0xd09, "Cortex-A73", 1),
    (0xd0a, "Cortex-A75", 1),
    (0xd0b, "Cortex-A76", 2),
    (0xd0c, "Neoverse N1", 2),
    (0xd0d, "Cortex-A77", 2),
    (0xd40, "Neoverse V1", 4),
    (0xd41, "Cortex-A78", 2),
    (0xd42, "Cortex-A78AE", 2),
    (0xd44, "Cortex-X1", 4),
    (0xd49, "Neoverse N2", 2),
    (0xd4f, "Neoverse V2", 4),
];

/// Every kind of core has its place in the identity, so that it does not depend on where this thread happens to be.
pub fn describe(cpuinfo: &str) -> Chip {
    let numbers =
        |field| linux::values(cpuinfo, field).map(|value| u32::from_str_radix(value.trim_start_matches("0x"), 16));
    let kinds = numbers("CPU implementer").zip(numbers("CPU part"));
    let kinds: BTreeSet<_> = kinds.filter_map(|(maker, part)| Some((maker.ok()?, part.ok()?))).collect();
    let known = |&(maker, part): &(u32, u32)| CORES.iter().find(|core| maker == ARM && core.0 == part);
    let name = |kind: &(u32, u32)| {
        known(kind).map_or_else(|| format!("core {:#x} of maker {:#x}", kind.1, kind.0), |core| core.1.to_owned())
    };
    let names: Vec<_> = kinds.iter().map(name).collect();
    Chip {
        description: if names.is_empty() { "aarch64 processor".to_owned() } else { names.join(" and ") },
        identity: kinds.iter().fold("aarch64".to_owned(), |text, (maker, part)| format!("{text}-{maker:x}-{part:x}")),
        fmas_per_cycle: kinds.iter().filter_map(known).map(|core| core.2).max(),
        ..Chip::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chip(cores: &[(u32, u32)]) -> Chip {
        let entry = |(maker, part): &(u32, u32)| format!("CPU implementer\t: {maker:#x}\nCPU part\t: {part:#05x}\n\n");
        describe(&cores.iter().map(entry).collect::<String>())
    }

    #[test]
    fn each_kind_of_core_is_named_once() {
        let Chip { description, identity, fmas_per_cycle, .. } = chip(&[(ARM, 0xd0b), (ARM, 0xd05), (ARM, 0xd0b)]);
        assert_eq!((&*description, &*identity), ("Cortex-A55 and Cortex-A76", "aarch64-41-d05-41-d0b"));
        assert_eq!(fmas_per_cycle, Some(2));
        let other = chip(&[(0x51, 0xd0b)]);
        assert_eq!((&*other.description, other.fmas_per_cycle), ("core 0xd0b of maker 0x51", None));
        assert_eq!(chip(&[]).identity, "aarch64");
    }
}
