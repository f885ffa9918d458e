//! Every AArch64 instruction that the back end uses: its fixed bits, its text, and where its operands go.

use crate::cpu::Listing;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Unsigned,
    Signed,
    /// An integer register, of which number 31 reads as zero.
    Integer,
    /// An integer register, of which number 31 is the stack pointer.
    Pointer,
    /// The bytes from this instruction to another place.
    Distance,
}

/// The bits that hold one operand, divided by `scale`.
#[derive(Clone, Copy)]
struct Field {
    at: u32,
    bits: u32,
    scale: i64,
    kind: Kind,
}

const fn number(at: u32, bits: u32) -> Field {
    Field { at, bits, scale: 1, kind: Kind::Unsigned }
}

const fn integer(at: u32) -> Field {
    Field { kind: Kind::Integer, ..number(at, 5) }
}

const fn offset(scale: i64) -> Field {
    Field { scale, ..number(10, 12) }
}

const fn pair_offset(scale: i64) -> Field {
    Field { at: 15, bits: 7, scale, kind: Kind::Signed }
}

const fn distance(at: u32, bits: u32) -> Field {
    Field { at, bits, scale: 4, kind: Kind::Distance }
}

// Registers, by the letters of Arm's manual.
const VD: Field = number(0, 5);
const VN: Field = number(5, 5);
const VA: Field = number(10, 5);
const VM: Field = number(16, 5);
const XD: Field = integer(0);
const XN: Field = integer(5);
const XA: Field = integer(10);
const XM: Field = integer(16);
const PD: Field = Field { kind: Kind::Pointer, ..XD };
const PN: Field = Field { kind: Kind::Pointer, ..XN };
const HALFWORD: Field = number(5, 16);
const HALFWORD_SHIFT: Field = Field { scale: 16, ..number(21, 2) };

impl Field {
    fn mask(self) -> u32 {
        ((1 << self.bits) - 1) << self.at
    }

    fn read(self, word: u32) -> i64 {
        let top = word << (32 - self.at - self.bits);
        let is_signed = matches!(self.kind, Kind::Signed | Kind::Distance);
        self.scale * (if is_signed { i64::from(top.cast_signed()) } else { i64::from(top) } >> (32 - self.bits))
    }
}

macro_rules! forms {
    ($($name:ident $bits:literal $text:literal [$($field:expr),*])*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Form { $($name),* }

        /// In the order of [`Form`]. Each `$` of a text is an operand.
        const TABLE: &[(u32, &str, &[Field])] = &[$(($bits, $text, &[$($field),*])),*];
    };
}

forms! {
    AddSmall 0x9100_0000 "add $, $, #$" [PD, PN, offset(1)]
    SubSmall 0xd100_0000 "sub $, $, #$" [PD, PN, offset(1)]
    AddPages 0x9140_0000 "add $, $, #$, lsl #12" [PD, PN, offset(1)]
    SubPages 0xd140_0000 "sub $, $, #$, lsl #12" [PD, PN, offset(1)]
    AddShifted 0x8b00_0000 "add $, $, $, lsl #$" [XD, XN, XM, number(10, 6)]
    SubShifted 0xcb00_0000 "sub $, $, $, lsl #$" [XD, XN, XM, number(10, 6)]
    Mul 0x9b00_7c00 "mul $, $, $" [XD, XN, XM]
    Madd 0x9b00_0000 "madd $, $, $, $" [XD, XN, XM, XA]
    Msub 0x9b00_8000 "msub $, $, $, $" [XD, XN, XM, XA]
    Udiv 0x9ac0_0800 "udiv $, $, $" [XD, XN, XM]
    Eor 0xca00_0000 "eor $, $, $" [XD, XN, XM]
    Lsr 0xd340_fc00 "lsr $, $, #$" [XD, XN, number(16, 6)]
    KeepBitsUpTo 0xd340_0000 "ubfm $, $, #0, #$" [XD, XN, number(10, 6)]
    Mov 0xaa00_03e0 "mov $, $" [XD, XM]
    Movz 0xd280_0000 "movz $, #$, lsl #$" [XD, HALFWORD, HALFWORD_SHIFT]
    Movn 0x9280_0000 "movn $, #$, lsl #$" [XD, HALFWORD, HALFWORD_SHIFT]
    Movk 0xf280_0000 "movk $, #$, lsl #$" [XD, HALFWORD, HALFWORD_SHIFT]
    Cmp 0xeb00_001f "cmp $, $" [XN, XM]
    CmpSmall 0xf100_001f "cmp $, #$" [PN, offset(1)]
    CmnSmall 0xb100_001f "cmn $, #$" [PN, offset(1)]
    CselLess 0x9a80_b000 "csel $, $, $, lt" [XD, XN, XM]
    CselGreater 0x9a80_c000 "csel $, $, $, gt" [XD, XN, XM]
    Branch 0x1400_0000 "b #$" [distance(0, 26)]
    BranchLess 0x5400_000b "b.lt #$" [distance(5, 19)]
    BranchAtMost 0x5400_000d "b.le #$" [distance(5, 19)]
    BranchAtLeast 0x5400_000a "b.ge #$" [distance(5, 19)]
    BranchGreater 0x5400_000c "b.gt #$" [distance(5, 19)]
    Ret 0xd65f_03c0 "ret" []

    LdrB 0x3d40_0000 "ldr b$, [$, #$]" [VD, PN, offset(1)]
    LdrH 0x7d40_0000 "ldr h$, [$, #$]" [VD, PN, offset(2)]
    LdrS 0xbd40_0000 "ldr s$, [$, #$]" [VD, PN, offset(4)]
    LdrD 0xfd40_0000 "ldr d$, [$, #$]" [VD, PN, offset(8)]
    LdrQ 0x3dc0_0000 "ldr q$, [$, #$]" [VD, PN, offset(16)]
    LdrX 0xf940_0000 "ldr $, [$, #$]" [XD, PN, offset(8)]
    Ldrsw 0xb980_0000 "ldrsw $, [$, #$]" [XD, PN, offset(4)]
    StrB 0x3d00_0000 "str b$, [$, #$]" [VD, PN, offset(1)]
    StrH 0x7d00_0000 "str h$, [$, #$]" [VD, PN, offset(2)]
    StrS 0xbd00_0000 "str s$, [$, #$]" [VD, PN, offset(4)]
    StrD 0xfd00_0000 "str d$, [$, #$]" [VD, PN, offset(8)]
    StrQ 0x3d80_0000 "str q$, [$, #$]" [VD, PN, offset(16)]
    StrX 0xf900_0000 "str $, [$, #$]" [XD, PN, offset(8)]
    LdpS 0x2d40_0000 "ldp s$, s$, [$, #$]" [VD, VA, PN, pair_offset(4)]
    LdpD 0x6d40_0000 "ldp d$, d$, [$, #$]" [VD, VA, PN, pair_offset(8)]
    LdpQ 0xad40_0000 "ldp q$, q$, [$, #$]" [VD, VA, PN, pair_offset(16)]
    LdpX 0xa940_0000 "ldp $, $, [$, #$]" [XD, XA, PN, pair_offset(8)]
    StpD 0x6d00_0000 "stp d$, d$, [$, #$]" [VD, VA, PN, pair_offset(8)]
    StpQ 0xad00_0000 "stp q$, q$, [$, #$]" [VD, VA, PN, pair_offset(16)]
    StpX 0xa900_0000 "stp $, $, [$, #$]" [XD, XA, PN, pair_offset(8)]
    LdrLiteral 0x9c00_0000 "ldr q$, #$" [VD, distance(5, 19)]
    Ld1rB 0x0d40_c000 "ld1r { v$.8b }, [$]" [VD, PN]
    Ld1rH 0x0d40_c400 "ld1r { v$.4h }, [$]" [VD, PN]
    Ld1rS 0x4d40_c800 "ld1r { v$.4s }, [$]" [VD, PN]
    Prfm 0xf980_0000 "prfm #$, [$, #$]" [number(0, 3), PN, offset(8)]

    Zero 0x6f00_e400 "movi v$.2d, #0" [VD]
    Orr 0x4ea0_1c00 "orr v$.16b, v$.16b, v$.16b" [VD, VN, VM]
    EorBytes 0x6e20_1c00 "eor v$.16b, v$.16b, v$.16b" [VD, VN, VM]
    Bsl 0x6e60_1c00 "bsl v$.16b, v$.16b, v$.16b" [VD, VN, VM]
    Tbl 0x4e00_0000 "tbl v$.16b, { v$.16b }, v$.16b" [VD, VN, VM]
    SwapHalves 0x6e00_4000 "ext v$.16b, v$.16b, v$.16b, #8" [VD, VN, VM]
    SwapNeighbours 0x4ea0_0800 "rev64 v$.4s, v$.4s" [VD, VN]
    Dup 0x4e04_0400 "dup v$.4s, v$.s[$]" [VD, VN, number(19, 2)]
    InsB 0x6e01_0400 "mov v$.b[$], v$.b[$]" [VD, number(17, 4), VN, number(11, 4)]
    InsH 0x6e02_0400 "mov v$.h[$], v$.h[$]" [VD, number(18, 3), VN, number(12, 3)]
    InsS 0x6e04_0400 "mov v$.s[$], v$.s[$]" [VD, number(19, 2), VN, number(13, 2)]
    InsX 0x4e08_1c00 "mov v$.d[$], $" [VD, number(20, 1), XN]

    Fadd 0x4e20_d400 "fadd v$.4s, v$.4s, v$.4s" [VD, VN, VM]
    Fsub 0x4ea0_d400 "fsub v$.4s, v$.4s, v$.4s" [VD, VN, VM]
    Fmul 0x6e20_dc00 "fmul v$.4s, v$.4s, v$.4s" [VD, VN, VM]
    Fdiv 0x6e20_fc00 "fdiv v$.4s, v$.4s, v$.4s" [VD, VN, VM]
    Fmin 0x4ea0_f400 "fmin v$.4s, v$.4s, v$.4s" [VD, VN, VM]
    Fmax 0x4e20_f400 "fmax v$.4s, v$.4s, v$.4s" [VD, VN, VM]
    Fmla 0x4e20_cc00 "fmla v$.4s, v$.4s, v$.4s" [VD, VN, VM]
    FmlaByFirst 0x4f80_1000 "fmla v$.4s, v$.4s, v$.s[0]" [VD, VN, VM]
    Fcmeq 0x4e20_e400 "fcmeq v$.4s, v$.4s, v$.4s" [VD, VN, VM]
    Fcmge 0x6e20_e400 "fcmge v$.4s, v$.4s, v$.4s" [VD, VN, VM]
    Fcmgt 0x6ea0_e400 "fcmgt v$.4s, v$.4s, v$.4s" [VD, VN, VM]
    Fneg 0x6ea0_f800 "fneg v$.4s, v$.4s" [VD, VN]
    Fabs 0x4ea0_f800 "fabs v$.4s, v$.4s" [VD, VN]
    Fsqrt 0x6ea1_f800 "fsqrt v$.4s, v$.4s" [VD, VN]
    Frintm 0x4e21_9800 "frintm v$.4s, v$.4s" [VD, VN]
    Frintp 0x4ea1_8800 "frintp v$.4s, v$.4s" [VD, VN]
    Frintn 0x4e21_8800 "frintn v$.4s, v$.4s" [VD, VN]

    Fcvtns 0x4e21_a800 "fcvtns v$.4s, v$.4s" [VD, VN]
    Scvtf 0x4e21_d800 "scvtf v$.4s, v$.4s" [VD, VN]
    ScvtfInteger 0x9e22_0000 "scvtf s$, $" [VD, XN]
    Fcvtl 0x0e21_7800 "fcvtl v$.4s, v$.4h" [VD, VN]
    Shll 0x2e61_3800 "shll v$.4s, v$.4h, #16" [VD, VN]
    UxtlBytes 0x2f08_a400 "uxtl v$.8h, v$.8b" [VD, VN]
    SxtlBytes 0x0f08_a400 "sxtl v$.8h, v$.8b" [VD, VN]
    SxtlHalves 0x0f10_a400 "sxtl v$.4s, v$.4h" [VD, VN]
    SqxtnWords 0x0e61_4800 "sqxtn v$.4h, v$.4s" [VD, VN]
    SqxtnHalves 0x0e21_4800 "sqxtn v$.8b, v$.8h" [VD, VN]
    SqxtunHalves 0x2e21_2800 "sqxtun v$.8b, v$.8h" [VD, VN]

    AddWords 0x4ea0_8400 "add v$.4s, v$.4s, v$.4s" [VD, VN, VM]
    SubWords 0x6ea0_8400 "sub v$.4s, v$.4s, v$.4s" [VD, VN, VM]
    MulWords 0x4ea0_9c00 "mul v$.4s, v$.4s, v$.4s" [VD, VN, VM]
    ShlWords 0x4f20_5400 "shl v$.4s, v$.4s, #$" [VD, VN, number(16, 5)]
    DropMantissa 0x6f29_0400 "ushr v$.4s, v$.4s, #23" [VD, VN]
    RaiseLowBytes 0x4f18_5400 "shl v$.8h, v$.8h, #8" [VD, VN]
    SignedHighBytes 0x4f18_0400 "sshr v$.8h, v$.8h, #8" [VD, VN]
    UnsignedHighBytes 0x6f18_0400 "ushr v$.8h, v$.8h, #8" [VD, VN]
    MulHalves 0x4e60_9c00 "mul v$.8h, v$.8h, v$.8h" [VD, VN, VM]
    MlaHalves 0x4e60_9400 "mla v$.8h, v$.8h, v$.8h" [VD, VN, VM]
    Sadalp 0x4e60_6800 "sadalp v$.4s, v$.8h" [VD, VN]
    Smlal 0x0e60_8000 "smlal v$.4s, v$.4h, v$.4h" [VD, VN, VM]
    Smlal2 0x4e60_8000 "smlal2 v$.4s, v$.8h, v$.8h" [VD, VN, VM]
    Udot 0x6e80_9400 "udot v$.4s, v$.16b, v$.16b" [VD, VN, VM]
    UdotByFirst 0x6f80_e000 "udot v$.4s, v$.16b, v$.4b[0]" [VD, VN, VM]
    Usdot 0x4e80_9c00 "usdot v$.4s, v$.16b, v$.16b" [VD, VN, VM]
    SudotByFirst 0x4f00_f000 "sudot v$.4s, v$.16b, v$.4b[0]" [VD, VN, VM]
}

impl Form {
    /// `None` if an operand does not fit its field.
    pub fn encode(self, operands: &[i64]) -> Option<u32> {
        let (mut word, _, fields) = TABLE[self as usize];
        for (field, &value) in fields.iter().zip(operands) {
            word |= ((value >> field.scale.trailing_zeros()) as u32) << field.at & field.mask();
            if field.read(word) != value {
                return None;
            }
        }
        (fields.len() == operands.len()).then_some(word)
    }

    /// The bytes that a load or store moves.
    pub fn size(self) -> i64 {
        TABLE[self as usize].2.last().map_or(0, |offset| offset.scale)
    }
}

fn text(word: u32, address: i64) -> String {
    let is_it = |(bits, _, fields): &&(u32, &str, &[Field])| {
        fields.iter().fold(word, |rest, field| rest & !field.mask()) == *bits
    };
    let Some((_, pattern, fields)) = TABLE.iter().find(is_it) else { return format!(".inst {word:#010x}") };
    fields.iter().fold((*pattern).to_owned(), |text, field| {
        let operand = match (field.kind, field.read(word)) {
            (Kind::Integer, 31) => "xzr".to_owned(),
            (Kind::Pointer, 31) => "sp".to_owned(),
            (Kind::Integer | Kind::Pointer, number) => format!("x{number}"),
            (Kind::Distance, bytes) => format!("{bytes}  // {:x}", address + bytes),
            (Kind::Unsigned | Kind::Signed, value) => value.to_string(),
        };
        text.replacen('$', &operand, 1)
    })
}

pub fn disassemble(bytes: &[u8]) -> Listing {
    let line = |(address, &word)| (address, text(u32::from_le_bytes(word), address as i64));
    (0usize..).step_by(4).zip(bytes.as_chunks().0).map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each bit of each operand by itself, and all together. The other operands differ, as a paired load's must.
    fn samples(&(bits, _, fields): &(u32, &str, &[Field])) -> Vec<u32> {
        let usual =
            fields.iter().zip([3, 5, 6, 9]).fold(bits, |word, (field, value)| word | value << field.at & field.mask());
        let varied = fields.iter().flat_map(|field| {
            let patterns = (0..field.bits).map(|bit| 1 << (field.at + bit)).chain([0, field.mask()]);
            patterns.map(|pattern| usual & !field.mask() | pattern)
        });
        varied.chain([usual]).collect()
    }

    #[test]
    fn every_instruction_is_what_llvm_makes_of_its_text() {
        let words: Vec<u32> = TABLE.iter().flat_map(samples).collect();
        let texts: Vec<String> = words.iter().map(|&word| text(word, 0)).collect();
        assert!(texts.iter().all(|text| !text.starts_with(".inst") && !text.contains('$')));
        let Some(expected) = rtvm_cpu_rig::assemble("aarch64", "+dotprod,+i8mm", &texts.join("\n")) else { return };
        assert_eq!(expected.len(), words.len());
        for ((word, text), expected) in words.iter().zip(&texts).zip(expected) {
            assert_eq!(word.to_le_bytes()[..], expected, "{text}");
        }
    }

    #[test]
    fn an_operand_is_encoded_exactly_or_refused() {
        let encoded = |form: Form, operands: &[i64]| form.encode(operands).map(|word| text(word, 0));
        assert_eq!(encoded(Form::LdpQ, &[1, 2, 31, -1024]).unwrap(), "ldp q1, q2, [sp, #-1024]");
        assert_eq!(encoded(Form::LdrQ, &[31, 30, 65520]).unwrap(), "ldr q31, [x30, #65520]");
        for offset in [-16, 8, 65536, 1 << 40] {
            assert_eq!(encoded(Form::LdrQ, &[0, 0, offset]), None);
        }
        assert_eq!(encoded(Form::BranchLess, &[1 << 20]), None);
        assert_eq!(encoded(Form::Fadd, &[0, 1]), None);
    }
}
