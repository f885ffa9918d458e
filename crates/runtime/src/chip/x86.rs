//! The choice among x86's instruction sets.

use rtvm_kir::Isa;

pub struct Features {
    /// With FMA and F16C.
    pub avx2: bool,
    /// F, BW, DQ and VL.
    pub avx512: bool,
    pub avx_vnni: bool,
    pub avx512_vnni: bool,
}

impl Features {
    pub fn best(&self) -> Option<Isa> {
        self.avx2.then_some(match self {
            Self { avx512: true, .. } => Isa::Avx512 { vnni: self.avx512_vnni },
            Self { avx_vnni: true, .. } => Isa::AvxVnni,
            _ => Isa::Avx2,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zen_4_is_no_faster_on_512_bits_than_on_256() {
        let lanes_per_cycle = |identity: &str, isa| {
            let core = crate::chip::Chip { identity: identity.into(), ..Default::default() }.core(isa, 1);
            core.lanes * core.fmas_per_cycle
        };
        let rates = |identity| [Isa::Avx2, Isa::Avx512 { vnni: true }].map(|isa| lanes_per_cycle(identity, isa));
        assert_eq!([rates("authenticamd-25-17"), rates("authenticamd-26-2")], [[16, 16], [16, 32]]);
    }

    #[test]
    fn the_widest_vectors_come_first_and_then_dot_products() {
        let best = |[avx2, avx512, avx_vnni, avx512_vnni]: [u8; 4]| {
            Features { avx2: avx2 > 0, avx512: avx512 > 0, avx_vnni: avx_vnni > 0, avx512_vnni: avx512_vnni > 0 }.best()
        };
        // Sandy Bridge, Zen 3, Alder Lake, Skylake's servers, Zen 4, Sapphire Rapids.
        assert_eq!(best([0, 0, 0, 0]), None);
        assert_eq!(best([1, 0, 0, 0]), Some(Isa::Avx2));
        assert_eq!(best([1, 0, 1, 0]), Some(Isa::AvxVnni));
        assert_eq!(best([1, 1, 0, 0]), Some(Isa::Avx512 { vnni: false }));
        assert_eq!(best([1, 1, 0, 1]), Some(Isa::Avx512 { vnni: true }));
        assert_eq!(best([1, 1, 1, 1]), Some(Isa::Avx512 { vnni: true }));
    }
}
