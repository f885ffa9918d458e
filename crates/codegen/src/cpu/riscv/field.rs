//! The operands of an instruction: where their bits lie in its word, and how they are written.

use std::fmt::Write;

#[rustfmt::skip]
const INTEGER_NAMES: [&str; 32] = [
    "zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1", "a0", "a1", "a2", "a3", "a4", "a5",
    "a6", "a7", "s2", "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11", "t3", "t4", "t5", "t6",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Integer,
    Float,
    Vector,
    Signed,
    Unsigned,
    /// Signed, and followed by a `Base`.
    Offset,
    Base,
    /// Signed, in bytes from the instruction.
    Target,
    VectorType,
    Rounding,
    /// It has no bits.
    Text(&'static str),
}

#[derive(Clone, Copy)]
pub struct Field {
    pub style: Style,
    /// Each is the first bit in the value, a number of bits, and the first bit in the word.
    pieces: &'static [(u32, u32, u32)],
}

const fn field(style: Style, pieces: &'static [(u32, u32, u32)]) -> Field {
    Field { style, pieces }
}

const RD: &[(u32, u32, u32)] = &[(0, 5, 7)];
const RS1: &[(u32, u32, u32)] = &[(0, 5, 15)];
const RS2: &[(u32, u32, u32)] = &[(0, 5, 20)];

pub const XD: Field = field(Style::Integer, RD);
pub const X1: Field = field(Style::Integer, RS1);
pub const X2: Field = field(Style::Integer, RS2);
pub const FD: Field = field(Style::Float, RD);
pub const F1: Field = field(Style::Float, RS1);
pub const F2: Field = field(Style::Float, RS2);
pub const F3: Field = field(Style::Float, &[(0, 5, 27)]);
pub const VD: Field = field(Style::Vector, RD);
pub const V1: Field = field(Style::Vector, RS1);
pub const V2: Field = field(Style::Vector, RS2);
pub const BASE: Field = field(Style::Base, RS1);
pub const IMMEDIATE: Field = field(Style::Signed, &[(0, 12, 20)]);
pub const SHIFT: Field = field(Style::Unsigned, &[(0, 6, 20)]);
pub const UPPER: Field = field(Style::Unsigned, &[(0, 20, 12)]);
pub const SMALL: Field = field(Style::Signed, RS1);
pub const COUNT: Field = field(Style::Unsigned, RS1);
pub const LOAD_OFFSET: Field = field(Style::Offset, &[(0, 12, 20)]);
pub const STORE_OFFSET: Field = field(Style::Offset, &[(0, 5, 7), (5, 7, 25)]);
pub const LINE_OFFSET: Field = field(Style::Offset, &[(5, 7, 25)]);
pub const BRANCH: Field = field(Style::Target, &[(1, 4, 8), (5, 6, 25), (11, 1, 7), (12, 1, 31)]);
pub const JUMP: Field = field(Style::Target, &[(1, 10, 21), (11, 1, 20), (12, 8, 12), (20, 1, 31)]);
pub const VECTOR_TYPE: Field = field(Style::VectorType, &[(0, 8, 20)]);
pub const ROUNDING: Field = field(Style::Rounding, &[(0, 3, 12)]);
pub const MASKED: Field = field(Style::Text("v0.t"), &[]);
pub const BY_MASK: Field = field(Style::Text("v0"), &[]);

impl Field {
    /// The value's bits, in their places in a word.
    #[inline]
    pub fn place(&self, value: i64) -> u32 {
        self.pieces.iter().fold(0, |word, &(from, bits, to)| word | ((value >> from) as u32 & ((1 << bits) - 1)) << to)
    }

    pub fn read(&self, word: u32) -> i64 {
        let piece = |&(from, bits, to): &(u32, u32, u32)| i64::from(word >> to & ((1 << bits) - 1)) << from;
        let value: i64 = self.pieces.iter().map(piece).sum();
        match (self.style, self.pieces.last()) {
            (Style::Signed | Style::Offset | Style::Target, Some(&(from, bits, _))) => {
                value << (64 - from - bits) >> (64 - from - bits)
            }
            _ => value,
        }
    }

    pub fn holds(&self, value: i64) -> bool {
        self.read(self.place(value)) == value
    }

    pub fn write(&self, value: i64, text: &mut String) {
        let name = |names: &[&'static str], number: i64| names[number as usize % names.len()];
        match self.style {
            Style::Integer => write!(text, "{}", name(&INTEGER_NAMES, value)),
            Style::Base => write!(text, "({})", name(&INTEGER_NAMES, value)),
            Style::Float => write!(text, "f{value}"),
            Style::Vector => write!(text, "v{value}"),
            Style::Signed | Style::Unsigned | Style::Offset | Style::Target => write!(text, "{value}"),
            Style::VectorType => {
                let group = name(&["m1", "m2", "m4", "m8", "?", "mf8", "mf4", "mf2"], value);
                let (tail, masked) = (name(&["tu", "ta"], value >> 6), name(&["mu", "ma"], value >> 7));
                write!(text, "e{}, {group}, {tail}, {masked}", 8 << (value >> 3 & 7))
            }
            Style::Rounding => write!(text, "{}", name(&["rne", "rtz", "rdn", "rup", "rmm", "?", "?", "dyn"], value)),
            Style::Text(fixed) => write!(text, "{fixed}"),
        }
        .expect("a string takes any text");
    }
}
