//! A load-store machine with unlimited integer and vector registers: what every CPU's encoder reads.

use std::ops::{Deref, DerefMut};

use rtvm_kir::{BinaryOp, Comparison, IndexOp, Scalar, UnaryOp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Integer,
    Vector,
    /// One lane, on a machine whose vector instructions take scalars.
    Float,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label(pub u32);

/// What the caller passes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Parameter {
    Arguments,
    Item,
    Local,
}

/// Which lanes a load or store touches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lanes {
    All,
    First(usize),
    /// As many as the instruction's last operand says, which is between zero and all.
    Counted,
}

impl Lanes {
    /// The most that it may touch, of a vector of `all`.
    pub fn most(self, all: usize) -> usize {
        if let Lanes::First(count) = self { count } else { all }
    }
}

/// A vector in memory, relative to the instruction's first operand. Distances are in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    pub element: Scalar,
    pub offset: i64,
    pub stride: i64,
    pub lanes: Lanes,
}

impl Place {
    pub fn is_contiguous(&self) -> bool {
        self.stride == self.element.bytes() as i64
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Parameter(Parameter),
    /// The word of this number in the array that the operand points to.
    Word(usize),
    Integer(i64),
    AddInteger(i64),
    /// `operand * scale`, plus the second operand if there is one.
    Scale(i64),
    /// The second operand is the constant, if there is one.
    Index(IndexOp, Option<i64>),

    /// The integer of this type at an offset from the operand.
    LoadInteger(Scalar, i64),

    Constant(f32),
    FromInteger,
    Copy,
    /// The first operand, with this lane taken from the second.
    Blend(usize),
    Load(Place),
    /// Operands: address, value.
    Store(Place),
    Prefetch(i64),
    Unary(UnaryOp),
    Binary(BinaryOp),
    /// `Min` or `Max` whose first operand is known not to be NaN.
    Clamp(BinaryOp),
    Fma,
    /// `Add` or `Sub` on 32-bit integers.
    IntegerBinary(BinaryOp),
    AddPairProducts,
    AddQuadProducts,
    /// Multiplies 32-bit integers by the constant.
    ScaleLanes(i32),
    ToFloat,
    Select(Comparison),
    AcrossLanes(BinaryOp),

    Neon(super::arm::Selected),
    Riscv(super::riscv::Special),

    Label(Label),
    /// A label that a later branch comes back to.
    LoopHead(Label),
    Jump(Label),
    /// Jumps if the first operand is less than the second, or than the constant.
    JumpIfLess(Label, Option<i64>),

    /// To and from the stack slot of this number.
    Spill(usize),
    Reload(usize),
}

impl Op {
    /// Whether it is a label or a jump, and so ends a straight stretch of code.
    pub fn ends_block(&self) -> bool {
        matches!(self, Op::Label(_) | Op::LoopHead(_) | Op::Jump(_) | Op::JumpIfLess(..))
    }
}

/// Up to four registers. Code is generated at each new shape, so an instruction is kept cheap to make and to move.
#[derive(Clone, Copy, Debug)]
pub struct Registers {
    all: [Register; 4],
    len: u8,
}

impl Registers {
    pub const NONE: Registers = Registers { all: [Register(0); 4], len: 0 };

    #[inline]
    pub fn of(registers: impl IntoIterator<Item = Register>) -> Registers {
        let mut list = Registers::NONE;
        for register in registers {
            list.push(register);
        }
        list
    }

    #[inline]
    pub fn push(&mut self, register: Register) {
        self.all[usize::from(self.len)] = register;
        self.len += 1;
    }

    /// What `of` makes of each. Only the first `len` mean anything.
    #[inline]
    pub fn map<T: Copy + Default>(&self, of: impl Fn(Register) -> T) -> [T; 4] {
        let mut mapped = [T::default(); 4];
        for (slot, &register) in mapped.iter_mut().zip(self.iter()) {
            *slot = of(register);
        }
        mapped
    }
}

impl Deref for Registers {
    type Target = [Register];

    #[inline]
    fn deref(&self) -> &[Register] {
        &self.all[..usize::from(self.len)]
    }
}

impl DerefMut for Registers {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Register] {
        &mut self.all[..usize::from(self.len)]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub op: Op,
    /// May be given the same machine register as an operand.
    pub result: Option<Register>,
    pub operands: Registers,
    /// Vector registers that the encoder may overwrite, distinct from the result and the operands.
    pub temporaries: Registers,
}

impl Instruction {
    #[inline]
    pub fn new(op: Op, result: Option<Register>, operands: &[Register]) -> Instruction {
        Instruction { op, result, operands: Registers::of(operands.iter().copied()), temporaries: Registers::NONE }
    }
}

/// Loops nest properly, and a register that carries a value round a loop is first written before that loop.
#[derive(Debug, Default)]
pub struct Program {
    pub instructions: Vec<Instruction>,
    /// The class of each register.
    pub classes: Vec<Class>,
    pub labels: u32,
}

impl Program {
    pub fn register(&mut self, class: Class) -> Register {
        self.classes.push(class);
        Register(self.classes.len() as u32 - 1)
    }

    pub fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }

    pub fn class_of(&self, register: Register) -> Class {
        self.classes[register.0 as usize]
    }

    #[inline]
    pub fn push(&mut self, op: Op, result: Option<Register>, operands: &[Register]) {
        self.instructions.push(Instruction::new(op, result, operands));
    }

    /// The instructions, for a pass that pushes new ones.
    pub fn take_instructions(&mut self) -> Vec<Instruction> {
        let room = Vec::with_capacity(self.instructions.len() * 3 / 2);
        std::mem::replace(&mut self.instructions, room)
    }

    /// For each register, how many instructions write it.
    pub fn writes(&self) -> Vec<u32> {
        let mut writes = vec![0; self.classes.len()];
        for register in self.instructions.iter().filter_map(|instruction| instruction.result) {
            writes[register.0 as usize] += 1;
        }
        writes
    }

    /// For each register, how often it is an operand.
    pub fn reads(&self) -> Vec<u32> {
        let mut reads = vec![0; self.classes.len()];
        for register in self.instructions.iter().flat_map(|instruction| instruction.operands.iter()) {
            reads[register.0 as usize] += 1;
        }
        reads
    }

    /// Lets neighbouring instructions that set the same constant for good, as interleaved code does, share a register.
    pub fn share_constants(&mut self) {
        let writes = self.writes();
        let mut shared: Vec<Register> = (0..self.classes.len() as u32).map(Register).collect();
        let mut previous = None;
        self.instructions.retain_mut(|instruction| {
            let constant = match (instruction.op, instruction.result) {
                (Op::Constant(value), Some(result)) if writes[result.0 as usize] == 1 => {
                    Some((value.to_bits(), result))
                }
                _ => None,
            };
            if let Some(((_, first), (_, result))) = previous.zip(constant).filter(|((a, _), (b, _))| a == b) {
                shared[result.0 as usize] = first;
                return false;
            }
            previous = constant;
            instruction.operands = Registers::of(instruction.operands.iter().map(|operand| shared[operand.0 as usize]));
            true
        });
    }
}
