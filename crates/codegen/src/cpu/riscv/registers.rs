//! The machine's registers, and what each is for.

use super::Vectors;
use crate::cpu::machine::Class;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reg {
    X(u8),
    F(u8),
    V(u8),
}

impl Default for Reg {
    fn default() -> Reg {
        ZERO
    }
}

impl From<Reg> for i64 {
    #[inline]
    fn from(register: Reg) -> i64 {
        let (Reg::X(number) | Reg::F(number) | Reg::V(number)) = register;
        number.into()
    }
}

impl Reg {
    pub fn is_vector(self) -> bool {
        matches!(self, Reg::V(_))
    }
}

pub const ZERO: Reg = Reg::X(0);
/// The return address. It waits in the frame, so that the assembler has a register for lengths too long for `vsetivli`.
pub const LINK: Reg = Reg::X(1);
pub const STACK: Reg = Reg::X(2);
/// Scratch within one instruction's encoding. Addresses go through the first, and long jumps through the second.
pub const SCRATCH: Reg = Reg::X(5);
pub const SPARE: Reg = Reg::X(6);
/// The address of the constants.
pub const POOL: Reg = Reg::X(7);
pub const PARAMETERS: [Reg; 3] = [Reg::X(10), Reg::X(11), Reg::X(12)];
pub const FLOAT_SCRATCH: Reg = Reg::F(0);
pub const FLOAT_SPARE: Reg = Reg::F(1);
/// The mask. Its group is also scratch for an encoding that needs no mask.
pub const MASK: Reg = Reg::V(0);
pub const SECOND_MASK: Reg = Reg::V(1);

/// The last [`CALLEE_SAVED`] of each must be restored.
const INTEGERS: [u8; 24] =
    [10, 11, 12, 13, 14, 15, 16, 17, 28, 29, 30, 31, 8, 9, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27];
const FLOATS: [u8; 30] =
    [2, 3, 4, 5, 6, 7, 10, 11, 12, 13, 14, 15, 16, 17, 28, 29, 30, 31, 8, 9, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27];
const CALLEE_SAVED: usize = 12;

/// The groups of vector registers that the masks lie in.
fn reserved_groups(vectors: Vectors) -> usize {
    2usize.div_ceil(vectors.group)
}

/// How many there are to allocate, by [`Class`].
pub fn available(vectors: Option<Vectors>) -> [usize; 3] {
    [INTEGERS.len(), vectors.map_or(0, |vectors| 32 / vectors.group - reserved_groups(vectors)), FLOATS.len()]
}

pub fn allocated(class: Class, number: u8, vectors: Option<Vectors>) -> Reg {
    match class {
        Class::Integer => Reg::X(INTEGERS[usize::from(number)]),
        Class::Float => Reg::F(FLOATS[usize::from(number)]),
        Class::Vector => Reg::V(vectors.map_or(0, |v| (usize::from(number) + reserved_groups(v)) * v.group) as u8),
    }
}

/// Those that the caller expects back, if the first so many integers and floats are used.
pub fn to_restore(integers: usize, floats: usize) -> Vec<Reg> {
    let saved = |all: &'static [u8], used: usize| all[..used].iter().copied().skip(all.len() - CALLEE_SAVED);
    [LINK].into_iter().chain(saved(&INTEGERS, integers).map(Reg::X)).chain(saved(&FLOATS, floats).map(Reg::F)).collect()
}
