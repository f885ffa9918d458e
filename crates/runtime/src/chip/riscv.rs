//! RISC-V chips, by what Linux lists for their harts.

use rtvm_kir::Isa;

use super::{Chip, linux, slug};

/// `vector_bytes` is the length of a register of RVV 1.0, or zero.
pub fn describe(cpuinfo: &str, vector_bytes: usize) -> Chip {
    let first = |field| linux::values(cpuinfo, field).next();
    let mut harts = linux::values(cpuinfo, "isa").peekable();
    let zvfh = harts.peek().is_some() && harts.all(|extensions| extensions.split('_').any(|name| name == "zvfh"));
    let numbers = ["mvendorid", "marchid"].into_iter().filter_map(first).map(|id| id.trim_start_matches("0x"));
    // Under an older qemu the text is the host's, with the host's model name.
    let name = first("isa").and(first("model name").or(first("uarch")));
    Chip {
        description: name.unwrap_or("riscv64 processor").to_owned(),
        identity: slug(&numbers.fold("riscv64".to_owned(), |text, number| format!("{text}-{number}"))),
        isa: Some(if vector_bytes >= 16 { Isa::Rvv { vlen: 8 * vector_bytes, zvfh } } else { Isa::Rv64 }),
        ..Chip::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hart(extensions: &str) -> String {
        format!(
            "model name\t: Spacemit(R) X60\nisa\t\t: rv64imafdcv_{extensions}\nmvendorid\t: 0x710\nmarchid\t\t: 0x8001\n\n"
        )
    }

    #[test]
    fn half_precision_must_be_on_every_hart() {
        let chip = describe(&hart("zfh_zvfh_zvfhmin").repeat(2), 32);
        assert_eq!((&*chip.description, &*chip.identity), ("Spacemit(R) X60", "riscv64-710-8001"));
        assert_eq!(chip.isa, Some(Isa::Rvv { vlen: 256, zvfh: true }));
        for cpuinfo in [hart("zvfh") + &hart("zvfhmin"), String::new()] {
            assert_eq!(describe(&cpuinfo, 16).isa, Some(Isa::Rvv { vlen: 128, zvfh: false }));
        }
        assert_eq!(describe(&hart("zvfh"), 0).isa, Some(Isa::Rv64));
        assert_eq!(describe("model name\t: AMD EPYC\n", 32).description, "riscv64 processor");
    }
}
