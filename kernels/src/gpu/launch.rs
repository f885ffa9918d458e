//! Overlapping a kernel's launch with the end of the kernel before it.

use rtvm_kir::{Builder, Gpu, Stmt};

use crate::knob::Value;

/// The values of the knob `overlap`. With `Late` and `Early` a kernel starts while the one before still runs; they
/// differ in when it lets the next one start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overlap {
    Off,
    Late,
    Early,
}

const ALL: [Overlap; 3] = [Overlap::Off, Overlap::Late, Overlap::Early];

impl Value for Overlap {
    fn of(number: usize) -> Overlap {
        ALL[number]
    }

    fn number(self) -> usize {
        self as usize
    }
}

impl Overlap {
    pub fn choices(gpu: &Gpu) -> Vec<Overlap> {
        if gpu.overlaps_launches() { ALL.into() } else { vec![Overlap::Off] }
    }

    /// Goes before the first access to global memory that is not constant.
    pub fn wait(self, b: &mut Builder) {
        if self != Overlap::Off {
            b.push(Stmt::WaitForPrevious);
        }
        if self == Overlap::Early {
            b.push(Stmt::ReleaseNext);
        }
    }

    /// Goes where little work is left. The kernel's end has the same effect.
    pub fn release(self, b: &mut Builder) {
        if self == Overlap::Late {
            b.push(Stmt::ReleaseNext);
        }
    }
}
