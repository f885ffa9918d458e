//! Chooses NEON instructions for the machine's vector arithmetic, while registers are still unlimited.

use rtvm_kir::{BinaryOp, Comparison, NeonDot, Scalar, UnaryOp};

use super::forms::Form::{self, *};
use super::products::Products;
use crate::cpu::machine::{Class, Instruction, Lanes, Op, Place, Program, Register};
use crate::float::{EXPONENT_BIAS, MANTISSA_BITS};

/// An instruction that only this back end has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Selected {
    /// Takes the result and then the operands.
    Plain(Form),
    /// Changes its first operand by the others. The result is the same register until registers are given out.
    InPlace(Form),
    ShiftLeft(u32),
    /// Loads 32 bits at this offset from the operand into the first lane.
    LoadFirst(i64),
    Literal([u32; 4]),
}

pub(super) struct Selector<'a> {
    program: &'a mut Program,
    /// For each of the original registers, whether only its first lane is loaded, since it is only multiplied by.
    is_single: Vec<bool>,
}

pub fn select(program: &mut Program, dot: NeonDot) {
    let is_single = singles(program, dot);
    let mut products = Products::new(program, dot);
    let instructions = program.take_instructions();
    let mut selector = Selector { program, is_single };
    for (at, instruction) in instructions.iter().enumerate() {
        products.before(&mut selector, at);
        match (instruction.op, instruction.result, &instruction.operands[..]) {
            (Op::AddPairProducts, Some(result), &[a, b, sum]) => products.add_pairs(&mut selector, result, [a, b, sum]),
            (Op::AddQuadProducts, Some(result), &[a, b, sum]) => products.add_quads(&mut selector, result, [a, b, sum]),
            _ => selector.instruction(instruction),
        }
        products.after(&mut selector, at, instruction);
    }
}

/// Finds the broadcasts that need not be spread over the lanes, since each use multiplies by one lane.
fn singles(program: &Program, dot: NeonDot) -> Vec<bool> {
    let (mut is_single, mut is_written) = (vec![false; program.classes.len()], vec![false; program.classes.len()]);
    for Instruction { op, result, operands, .. } in &program.instructions {
        let by_lane = match op {
            Op::Fma => Some(usize::from(!is_single[operands[0].0 as usize])),
            Op::AddQuadProducts if dot != NeonDot::None => Some(0),
            _ => None,
        };
        for (_, operand) in operands.iter().enumerate().filter(|&(at, _)| Some(at) != by_lane) {
            is_single[operand.0 as usize] = false;
        }
        if let Some(result) = result.map(|result| result.0 as usize) {
            let is_broadcast = matches!(op, Op::Load(Place { element: Scalar::F32, stride: 0, lanes: Lanes::All, .. }));
            is_single[result] = is_broadcast && !is_written[result];
            is_written[result] = true;
        }
    }
    is_single
}

fn binary(op: BinaryOp) -> Form {
    match op {
        BinaryOp::Add => Fadd,
        BinaryOp::Sub => Fsub,
        BinaryOp::Mul => Fmul,
        BinaryOp::Div => Fdiv,
        BinaryOp::Min => Fmin,
        BinaryOp::Max => Fmax,
    }
}

impl Selector<'_> {
    pub fn is_single(&self, register: Register) -> bool {
        self.is_single[register.0 as usize]
    }

    fn emit(&mut self, op: Op, result: Register, operands: &[Register]) {
        self.program.push(op, Some(result), operands);
    }

    pub fn set(&mut self, result: Register, form: Form, operands: &[Register]) {
        self.emit(Op::Neon(Selected::Plain(form)), result, operands);
    }

    pub fn define(&mut self, form: Form, operands: &[Register]) -> Register {
        let result = self.program.register(Class::Vector);
        self.set(result, form, operands);
        result
    }

    pub fn literal(&mut self, lanes: [u32; 4]) -> Register {
        let result = self.program.register(Class::Vector);
        self.emit(Op::Neon(Selected::Literal(lanes)), result, &[]);
        result
    }

    /// `result` becomes what an instruction that works in place makes of the first operand.
    pub fn update(&mut self, result: Register, form: Form, operands: &[Register]) {
        let is_needed = result != operands[0] && operands.contains(&result);
        let changed = if is_needed { self.program.register(Class::Vector) } else { result };
        self.copy(changed, operands[0]);
        let mut instruction = Instruction::new(Op::Neon(Selected::InPlace(form)), Some(changed), operands);
        instruction.operands[0] = changed;
        self.program.instructions.push(instruction);
        self.copy(result, changed);
    }

    fn copy(&mut self, result: Register, value: Register) {
        if result != value {
            self.emit(Op::Copy, result, &[value]);
        }
    }

    fn instruction(&mut self, instruction: &Instruction) {
        let Some(result) = instruction.result else { return self.program.instructions.push(*instruction) };
        let operands = &instruction.operands[..];
        match (instruction.op, operands) {
            (Op::Load(place), _) if self.is_single(result) => {
                self.emit(Op::Neon(Selected::LoadFirst(place.offset)), result, operands);
            }
            (Op::Constant(value), _) if value.to_bits() == 0 => self.set(result, Zero, &[]),
            (Op::Constant(value), _) => self.emit(Op::Neon(Selected::Literal([value.to_bits(); 4])), result, &[]),
            (Op::Unary(op), &[x]) => self.unary(op, result, x),
            (Op::Binary(op) | Op::Clamp(op), _) => self.set(result, binary(op), operands),
            (Op::Fma, &[a, b, sum]) if self.is_single(a) => self.update(result, FmlaByFirst, &[sum, b, a]),
            (Op::Fma, &[a, b, sum]) => {
                self.update(result, if self.is_single(b) { FmlaByFirst } else { Fmla }, &[sum, a, b]);
            }
            (Op::IntegerBinary(BinaryOp::Add), _) => self.set(result, AddWords, operands),
            (Op::IntegerBinary(_), _) => self.set(result, SubWords, operands),
            (Op::ScaleLanes(factor), _) if factor.count_ones() == 1 => {
                self.emit(Op::Neon(Selected::ShiftLeft(factor.trailing_zeros())), result, operands);
            }
            (Op::ScaleLanes(factor), &[x]) => {
                let factors = self.literal([factor.cast_unsigned(); 4]);
                self.set(result, MulWords, &[x, factors]);
            }
            (Op::ToFloat, _) => self.set(result, Scvtf, operands),
            (Op::Select(comparison), &[left, right, then, otherwise]) => {
                let form = match comparison {
                    Comparison::Less => Fcmgt,
                    Comparison::LessOrEqual => Fcmge,
                    Comparison::Equal => Fcmeq,
                };
                let mask = self.define(form, &[right, left]);
                self.update(mask, Bsl, &[mask, then, otherwise]);
                self.copy(result, mask);
            }
            (Op::AcrossLanes(op), &[x]) => {
                let swapped = self.define(SwapHalves, &[x, x]);
                let halves = self.define(binary(op), &[x, swapped]);
                let swapped = self.define(SwapNeighbours, &[halves]);
                self.set(result, binary(op), &[halves, swapped]);
            }
            _ => self.program.instructions.push(*instruction),
        }
    }

    fn unary(&mut self, op: UnaryOp, result: Register, x: Register) {
        match op {
            UnaryOp::Neg => self.set(result, Fneg, &[x]),
            UnaryOp::Abs => self.set(result, Fabs, &[x]),
            UnaryOp::Sqrt => self.set(result, Fsqrt, &[x]),
            UnaryOp::Floor => self.set(result, Frintm, &[x]),
            UnaryOp::Ceil => self.set(result, Frintp, &[x]),
            UnaryOp::Round => self.set(result, Frintn, &[x]),
            UnaryOp::Exponent => {
                let (biased, bias) = (self.define(DropMantissa, &[x]), self.literal([EXPONENT_BIAS; 4]));
                let exponent = self.define(SubWords, &[biased, bias]);
                self.set(result, Scvtf, &[exponent]);
            }
            UnaryOp::PowerOfTwo => {
                let (exponent, bias) = (self.define(Fcvtns, &[x]), self.literal([EXPONENT_BIAS; 4]));
                let biased = self.define(AddWords, &[exponent, bias]);
                self.emit(Op::Neon(Selected::ShiftLeft(MANTISSA_BITS)), result, &[biased]);
            }
        }
    }
}
