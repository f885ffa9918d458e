//! Every instruction that the back end emits, in the one table that both encodes and disassembles.

use super::field::*;

pub struct Opcode {
    pub name: &'static str,
    /// The word with every operand zero.
    pub bits: u32,
    /// In the order of the assembly language.
    pub fields: &'static [Field],
}

impl Opcode {
    #[inline]
    pub fn encode(&self, operands: &[i64]) -> u32 {
        self.fields.iter().zip(operands).fold(self.bits, |word, (field, &value)| {
            debug_assert!(field.holds(value), "{} cannot take {value}", self.name);
            word | field.place(value)
        })
    }

    /// Whether it depends on the element width that `vsetvli` chose. Loads and stores name their own.
    pub fn is_vector_arithmetic(&self) -> bool {
        self.bits & 0x7f == OP_V
    }

    pub fn is_vector(&self) -> bool {
        self.fields[0].style == Style::Vector
    }
}

const LOAD: u32 = 0x03;
const LOAD_FP: u32 = 0x07;
const OP_IMM: u32 = 0x13;
const OP_IMM_32: u32 = 0x1b;
const STORE: u32 = 0x23;
const STORE_FP: u32 = 0x27;
const OP: u32 = 0x33;
const OP_32: u32 = 0x3b;
const OP_FP: u32 = 0x53;
const OP_V: u32 = 0x57;
const BRANCHES: u32 = 0x63;

// The kinds of a vector instruction's operands.
const IVV: u32 = 0;
const FVV: u32 = 1;
const MVV: u32 = 2;
const IVI: u32 = 3;
const IVX: u32 = 4;
const FVF: u32 = 5;
const MVX: u32 = 6;

const NO_MASK: u32 = 1 << 25;

const fn scalar(major: u32, funct3: u32, funct7: u32) -> u32 {
    funct7 << 25 | funct3 << 12 | major
}

const fn masked(funct6: u32, kinds: u32) -> u32 {
    funct6 << 26 | kinds << 12 | OP_V
}

const fn vector(funct6: u32, kinds: u32) -> u32 {
    masked(funct6, kinds) | NO_MASK
}

/// One of a family that the first source's field chooses among.
const fn unary(funct6: u32, kinds: u32, member: u32) -> u32 {
    vector(funct6, kinds) | member << 15
}

const fn contiguous(major: u32, width: u32) -> u32 {
    scalar(major, width, 0) | NO_MASK
}

const fn strided(major: u32, width: u32) -> u32 {
    contiguous(major, width) | 2 << 26
}

macro_rules! opcodes {
    ($($constant:ident $name:literal $bits:expr, [$($field:ident)*];)*) => {
        $(pub const $constant: &Opcode = &Opcode { name: $name, bits: $bits, fields: &[$($field),*] };)*
        pub const ALL: &[&Opcode] = &[$($constant),*];
    };
}

opcodes! {
    LUI "lui" 0x37, [XD UPPER];
    AUIPC "auipc" 0x17, [XD UPPER];
    JAL "jal" 0x6f, [XD JUMP];
    JALR "jalr" 0x67, [XD LOAD_OFFSET BASE];
    BEQ "beq" scalar(BRANCHES, 0, 0), [X1 X2 BRANCH];
    BNE "bne" scalar(BRANCHES, 1, 0), [X1 X2 BRANCH];
    BLT "blt" scalar(BRANCHES, 4, 0), [X1 X2 BRANCH];
    BGE "bge" scalar(BRANCHES, 5, 0), [X1 X2 BRANCH];
    LB "lb" scalar(LOAD, 0, 0), [XD LOAD_OFFSET BASE];
    LH "lh" scalar(LOAD, 1, 0), [XD LOAD_OFFSET BASE];
    LW "lw" scalar(LOAD, 2, 0), [XD LOAD_OFFSET BASE];
    LD "ld" scalar(LOAD, 3, 0), [XD LOAD_OFFSET BASE];
    LBU "lbu" scalar(LOAD, 4, 0), [XD LOAD_OFFSET BASE];
    SB "sb" scalar(STORE, 0, 0), [X2 STORE_OFFSET BASE];
    SH "sh" scalar(STORE, 1, 0), [X2 STORE_OFFSET BASE];
    SW "sw" scalar(STORE, 2, 0), [X2 STORE_OFFSET BASE];
    SD "sd" scalar(STORE, 3, 0), [X2 STORE_OFFSET BASE];
    // An `ori` into the zero register, so a core without Zicbop ignores it.
    PREFETCH_R "prefetch.r" scalar(OP_IMM, 6, 0) | 1 << 20, [LINE_OFFSET BASE];
    ADDI "addi" scalar(OP_IMM, 0, 0), [XD X1 IMMEDIATE];
    ADDIW "addiw" scalar(OP_IMM_32, 0, 0), [XD X1 IMMEDIATE];
    ANDI "andi" scalar(OP_IMM, 7, 0), [XD X1 IMMEDIATE];
    SLLI "slli" scalar(OP_IMM, 1, 0), [XD X1 SHIFT];
    SRLI "srli" scalar(OP_IMM, 5, 0), [XD X1 SHIFT];
    SRAI "srai" scalar(OP_IMM, 5, 0x20), [XD X1 SHIFT];
    ADD "add" scalar(OP, 0, 0), [XD X1 X2];
    XOR "xor" scalar(OP, 4, 0), [XD X1 X2];
    OR "or" scalar(OP, 6, 0), [XD X1 X2];
    AND "and" scalar(OP, 7, 0), [XD X1 X2];
    MUL "mul" scalar(OP, 0, 1), [XD X1 X2];
    DIVU "divu" scalar(OP, 5, 1), [XD X1 X2];
    REMU "remu" scalar(OP, 7, 1), [XD X1 X2];
    ADDW "addw" scalar(OP_32, 0, 0), [XD X1 X2];
    SUBW "subw" scalar(OP_32, 0, 0x20), [XD X1 X2];
    MULW "mulw" scalar(OP_32, 0, 1), [XD X1 X2];

    FLW "flw" scalar(LOAD_FP, 2, 0), [FD LOAD_OFFSET BASE];
    FLD "fld" scalar(LOAD_FP, 3, 0), [FD LOAD_OFFSET BASE];
    FSW "fsw" scalar(STORE_FP, 2, 0), [F2 STORE_OFFSET BASE];
    FSD "fsd" scalar(STORE_FP, 3, 0), [F2 STORE_OFFSET BASE];
    FMADD "fmadd.s" scalar(0x43, 7, 0), [FD F1 F2 F3];
    FADD "fadd.s" scalar(OP_FP, 7, 0x00), [FD F1 F2];
    FSUB "fsub.s" scalar(OP_FP, 7, 0x04), [FD F1 F2];
    FMUL "fmul.s" scalar(OP_FP, 7, 0x08), [FD F1 F2];
    FDIV "fdiv.s" scalar(OP_FP, 7, 0x0c), [FD F1 F2];
    FSQRT "fsqrt.s" scalar(OP_FP, 7, 0x2c), [FD F1];
    FSGNJ "fsgnj.s" scalar(OP_FP, 0, 0x10), [FD F1 F2];
    FSGNJN "fsgnjn.s" scalar(OP_FP, 1, 0x10), [FD F1 F2];
    FSGNJX "fsgnjx.s" scalar(OP_FP, 2, 0x10), [FD F1 F2];
    FMIN "fmin.s" scalar(OP_FP, 0, 0x14), [FD F1 F2];
    FMAX "fmax.s" scalar(OP_FP, 1, 0x14), [FD F1 F2];
    FLE "fle.s" scalar(OP_FP, 0, 0x50), [XD F1 F2];
    FLT "flt.s" scalar(OP_FP, 1, 0x50), [XD F1 F2];
    FEQ "feq.s" scalar(OP_FP, 2, 0x50), [XD F1 F2];
    FCVT_W_S "fcvt.w.s" scalar(OP_FP, 0, 0x60), [XD F1 ROUNDING];
    FCVT_S_L "fcvt.s.l" scalar(OP_FP, 7, 0x68) | 2 << 20, [FD X1];
    FMV_X_W "fmv.x.w" scalar(OP_FP, 0, 0x70), [XD F1];
    FMV_W_X "fmv.w.x" scalar(OP_FP, 0, 0x78), [FD X1];

    VSETVLI "vsetvli" scalar(OP_V, 7, 0), [XD X1 VECTOR_TYPE];
    VSETIVLI "vsetivli" scalar(OP_V, 7, 0x60), [XD COUNT VECTOR_TYPE];
    VLE8 "vle8.v" contiguous(LOAD_FP, 0), [VD BASE];
    VLE16 "vle16.v" contiguous(LOAD_FP, 5), [VD BASE];
    VLE32 "vle32.v" contiguous(LOAD_FP, 6), [VD BASE];
    VLSE8 "vlse8.v" strided(LOAD_FP, 0), [VD BASE X2];
    VLSE16 "vlse16.v" strided(LOAD_FP, 5), [VD BASE X2];
    VLSE32 "vlse32.v" strided(LOAD_FP, 6), [VD BASE X2];
    VSE8 "vse8.v" contiguous(STORE_FP, 0), [VD BASE];
    VSE16 "vse16.v" contiguous(STORE_FP, 5), [VD BASE];
    VSE32 "vse32.v" contiguous(STORE_FP, 6), [VD BASE];
    VSSE8 "vsse8.v" strided(STORE_FP, 0), [VD BASE X2];
    VSSE16 "vsse16.v" strided(STORE_FP, 5), [VD BASE X2];
    VSSE32 "vsse32.v" strided(STORE_FP, 6), [VD BASE X2];

    VADD_VV "vadd.vv" vector(0x00, IVV), [VD V2 V1];
    VADD_VX "vadd.vx" vector(0x00, IVX), [VD V2 X1];
    VSUB_VV "vsub.vv" vector(0x02, IVV), [VD V2 V1];
    VAND_VX "vand.vx" vector(0x09, IVX), [VD V2 X1];
    VOR_VX_MASKED "vor.vx" masked(0x0a, IVX), [VD V2 X1 MASKED];
    VRGATHER_VI "vrgather.vi" vector(0x0c, IVI), [VD V2 COUNT];
    VSLIDEDOWN_VX "vslidedown.vx" vector(0x0f, IVX), [VD V2 X1];
    VMERGE_VVM "vmerge.vvm" masked(0x17, IVV), [VD V2 V1 BY_MASK];
    VMV_V_V "vmv.v.v" vector(0x17, IVV), [VD V1];
    VMV_V_X "vmv.v.x" vector(0x17, IVX), [VD X1];
    VMV_V_I "vmv.v.i" vector(0x17, IVI), [VD SMALL];
    VMSEQ_VX "vmseq.vx" vector(0x18, IVX), [VD V2 X1];
    VSLL_VI "vsll.vi" vector(0x25, IVI), [VD V2 COUNT];
    VSRL_VI "vsrl.vi" vector(0x28, IVI), [VD V2 COUNT];
    VSRA_VI "vsra.vi" vector(0x29, IVI), [VD V2 COUNT];
    VNSRL_WI "vnsrl.wi" vector(0x2c, IVI), [VD V2 COUNT];
    VZEXT_VF4 "vzext.vf4" unary(0x12, MVV, 4), [VD V2];
    VSEXT_VF4 "vsext.vf4" unary(0x12, MVV, 5), [VD V2];
    VZEXT_VF2 "vzext.vf2" unary(0x12, MVV, 6), [VD V2];
    VSEXT_VF2 "vsext.vf2" unary(0x12, MVV, 7), [VD V2];
    VID "vid.v" unary(0x14, MVV, 17), [VD];
    VMOR "vmor.mm" vector(0x1a, MVV), [VD V2 V1];
    VMNAND "vmnand.mm" vector(0x1d, MVV), [VD V2 V1];
    VMUL_VX "vmul.vx" vector(0x25, MVX), [VD V2 X1];
    VMACC_VV "vmacc.vv" vector(0x2d, MVV), [VD V1 V2];
    VMACC_VX "vmacc.vx" vector(0x2d, MVX), [VD X1 V2];
    VWMACC_VX "vwmacc.vx" vector(0x3d, MVX), [VD X1 V2];

    VFADD_VV "vfadd.vv" vector(0x00, FVV), [VD V2 V1];
    VFADD_VF "vfadd.vf" vector(0x00, FVF), [VD V2 F1];
    VFADD_VF_MASKED "vfadd.vf" masked(0x00, FVF), [VD V2 F1 MASKED];
    VFSUB_VV "vfsub.vv" vector(0x02, FVV), [VD V2 V1];
    VFSUB_VF "vfsub.vf" vector(0x02, FVF), [VD V2 F1];
    VFSUB_VF_MASKED "vfsub.vf" masked(0x02, FVF), [VD V2 F1 MASKED];
    VFRSUB_VF "vfrsub.vf" vector(0x27, FVF), [VD V2 F1];
    VFMUL_VV "vfmul.vv" vector(0x24, FVV), [VD V2 V1];
    VFMUL_VF "vfmul.vf" vector(0x24, FVF), [VD V2 F1];
    VFDIV_VV "vfdiv.vv" vector(0x20, FVV), [VD V2 V1];
    VFDIV_VF "vfdiv.vf" vector(0x20, FVF), [VD V2 F1];
    VFRDIV_VF "vfrdiv.vf" vector(0x21, FVF), [VD V2 F1];
    VFMIN_VV "vfmin.vv" vector(0x04, FVV), [VD V2 V1];
    VFMIN_VF "vfmin.vf" vector(0x04, FVF), [VD V2 F1];
    VFMAX_VV "vfmax.vv" vector(0x06, FVV), [VD V2 V1];
    VFMAX_VF "vfmax.vf" vector(0x06, FVF), [VD V2 F1];
    VFSGNJ_VV "vfsgnj.vv" vector(0x08, FVV), [VD V2 V1];
    VFSGNJN_VV "vfsgnjn.vv" vector(0x09, FVV), [VD V2 V1];
    VFSGNJX_VV "vfsgnjx.vv" vector(0x0a, FVV), [VD V2 V1];
    VFCVT_X_F "vfcvt.x.f.v" unary(0x12, FVV, 1), [VD V2];
    VFCVT_F_X "vfcvt.f.x.v" unary(0x12, FVV, 3), [VD V2];
    VFWCVT_F_F "vfwcvt.f.f.v" unary(0x12, FVV, 12), [VD V2];
    VFNCVT_X_F "vfncvt.x.f.w" unary(0x12, FVV, 17), [VD V2];
    VFSQRT "vfsqrt.v" unary(0x13, FVV, 0), [VD V2];
    VFMERGE "vfmerge.vfm" masked(0x17, FVF), [VD V2 F1 BY_MASK];
    VFMV_V_F "vfmv.v.f" vector(0x17, FVF), [VD F1];
    VMFEQ_VV "vmfeq.vv" vector(0x18, FVV), [VD V2 V1];
    VMFEQ_VF "vmfeq.vf" vector(0x18, FVF), [VD V2 F1];
    VMFLE_VV "vmfle.vv" vector(0x19, FVV), [VD V2 V1];
    VMFLE_VF "vmfle.vf" vector(0x19, FVF), [VD V2 F1];
    VMFLT_VV "vmflt.vv" vector(0x1b, FVV), [VD V2 V1];
    VMFLT_VF "vmflt.vf" vector(0x1b, FVF), [VD V2 F1];
    VMFNE_VV "vmfne.vv" vector(0x1c, FVV), [VD V2 V1];
    VMFGT_VF "vmfgt.vf" vector(0x1d, FVF), [VD V2 F1];
    VMFGE_VF "vmfge.vf" vector(0x1f, FVF), [VD V2 F1];
    VFMADD_VV "vfmadd.vv" vector(0x28, FVV), [VD V1 V2];
    VFMADD_VF "vfmadd.vf" vector(0x28, FVF), [VD F1 V2];
    VFMACC_VV "vfmacc.vv" vector(0x2c, FVV), [VD V1 V2];
    VFMACC_VF "vfmacc.vf" vector(0x2c, FVF), [VD F1 V2];
}
