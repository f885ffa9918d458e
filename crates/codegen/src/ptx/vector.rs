//! Arithmetic on vectors, which is done lane by lane.

use std::collections::HashMap;

use rtvm_kir::{BinaryOp, Comparison, Expr, Scalar, Type, UnaryOp, Var, WARP};

use super::convert::Lane;
use super::text::{Class, Value};
use super::{Binding, Emitter};
use crate::Error;
use crate::float::{EXPONENT_BIAS, MANTISSA_BITS, WHOLE};
use crate::lanes::fold_halves;

impl Emitter<'_> {
    pub(super) fn registers(&mut self, ty: Type) -> Vec<Value> {
        (0..(ty.lanes * ty.scalar.bytes()).div_ceil(4)).map(|_| self.text.register(Class::Word)).collect()
    }

    pub(super) fn words(&self, var: Var) -> Vec<Value> {
        let Binding::Words(words) = &self.bindings[var.0 as usize] else {
            unreachable!("the verifier has checked types")
        };
        words.clone()
    }

    /// The lanes, in registers that nothing will overwrite.
    fn lasting_lanes(&mut self, lanes: impl Iterator<Item = (Var, usize)>) -> Vec<Lane> {
        let mut copies = HashMap::new();
        let lasting = |(var, lane)| {
            let mut lane = Lane::of(&self.words(var), self.kernel.type_of(var).scalar, lane);
            if self.mutable.contains(&var) {
                let copy = copies.entry(lane.word.clone());
                lane.word = copy.or_insert_with_key(|word| self.text.compute(Class::Word, "mov.b32", &[word])).clone();
            }
            lane
        };
        lanes.map(lasting).collect()
    }

    fn splat(&mut self, word: Value, ty: Type) -> Vec<Value> {
        self.pack(&vec![Lane::float(word); ty.lanes], ty.scalar)
    }

    /// The registers that hold the expression: those of `into` where that is handy.
    pub(super) fn vector(&mut self, expr: &Expr, ty: Type, into: Option<Vec<Value>>) -> Result<Vec<Value>, Error> {
        Ok(match *expr {
            Expr::Load(ref access) => self.load(access, ty),
            Expr::Constant(number) => {
                let word = self.text.compute(Class::Word, "mov.b32", &[&Value::float(number)]);
                self.splat(word, ty)
            }
            Expr::FromIndex(ref index) => {
                let index = self.index(index);
                let word = self.text.compute(Class::Word, &self.sized("cvt.rn.f32.s"), &[&index]);
                self.splat(word, ty)
            }
            Expr::Lanes(ref lanes) => {
                let lanes = self.lasting_lanes(lanes.iter().copied());
                self.pack(&lanes, ty.scalar)
            }
            Expr::ToFloat(x) => {
                let lanes = self.lasting_lanes((0..ty.lanes).map(|lane| (x, lane)));
                self.pack(&lanes, Scalar::F32)
            }
            Expr::AcrossLanes(op, x) if ty.scalar == Scalar::F32 => {
                let lanes = self.lasting_lanes((0..ty.lanes).map(|lane| (x, lane)));
                let whole = fold_halves(lanes.into_iter().map(|lane| lane.word).collect(), |low, high| {
                    let result = self.text.register(Class::Word);
                    self.binary(op, &result, low, high);
                    result
                });
                self.splat(whole, ty)
            }
            _ => {
                let into = into.unwrap_or_else(|| self.registers(ty));
                match *expr {
                    Expr::LoadFragments(ref access) => self.load_fragments(access, &into)?,
                    Expr::MatrixFma(a, b, c) => self.matrix_fma(&into, a, b, c)?,
                    _ => into.iter().enumerate().try_for_each(|(at, result)| self.word(expr, ty, at, result))?,
                }
                into
            }
        })
    }

    /// Computes one register of an expression from the same register of its operands.
    fn word(&mut self, expr: &Expr, ty: Type, at: usize, result: &Value) -> Result<(), Error> {
        let of = |emitter: &Self, var| emitter.words(var).swap_remove(at);
        match *expr {
            Expr::Copy(x) => self.text.emit("mov.b32", &[result, &of(self, x)]),
            Expr::Choose(ref condition, then, otherwise) => match self.predicate(condition) {
                Some(holds) => self.text.emit("selp.b32", &[result, &of(self, then), &of(self, otherwise), &holds]),
                None => self.text.emit("mov.b32", &[result, &of(self, then)]),
            },
            Expr::Shuffle { value, distance } => {
                let [distance, last, all] = [distance, WARP - 1, u32::MAX as usize].map(Value::literal);
                self.text.emit("shfl.sync.bfly.b32", &[result, &of(self, value), &distance, &last, &all]);
                self.require("shfl.sync", 0, 60)?;
            }
            Expr::Binary(op, a, b) if ty.scalar == Scalar::I32 => {
                self.text.emit(
                    if op == BinaryOp::Add { "add.s32" } else { "sub.s32" },
                    &[result, &of(self, a), &of(self, b)],
                );
            }
            Expr::Fma(a, b, c) if ty.scalar == Scalar::I32 => {
                self.text.emit("mad.lo.s32", &[result, &of(self, a), &of(self, b), &of(self, c)]);
            }
            _ if ty.scalar != Scalar::F32 => return Err(Error::Unsupported(format!("arithmetic on {ty}"))),
            Expr::Unary(op, x) => self.unary(op, result, &of(self, x)),
            Expr::Binary(op, a, b) => self.binary(op, result, &of(self, a), &of(self, b)),
            Expr::Fma(a, b, c) => self.text.emit("fma.rn.f32", &[result, &of(self, a), &of(self, b), &of(self, c)]),
            Expr::Select { comparison, left, right, then, otherwise } => {
                let opcode = match comparison {
                    Comparison::Less => "setp.lt.f32",
                    Comparison::LessOrEqual => "setp.le.f32",
                    Comparison::Equal => "setp.eq.f32",
                };
                let holds = self.text.compute(Class::Predicate, opcode, &[&of(self, left), &of(self, right)]);
                self.text.emit("selp.b32", &[result, &of(self, then), &of(self, otherwise), &holds]);
            }
            Expr::Exp2(x) => self.text.emit("ex2.approx.ftz.f32", &[result, &of(self, x)]),
            Expr::RoundToTf32(x) => {
                self.text.emit("cvt.rna.tf32.f32", &[result, &of(self, x)]);
                self.require("tf32", 80, 70)?;
            }
            _ => unreachable!("the rest is not computed register by register"),
        }
        Ok(())
    }

    fn unary(&mut self, op: UnaryOp, result: &Value, x: &Value) {
        let opcode = match op {
            UnaryOp::Neg => "neg.f32",
            UnaryOp::Abs => "abs.f32",
            UnaryOp::Sqrt => "sqrt.rn.f32",
            UnaryOp::Floor => "cvt.rmi.f32.f32",
            UnaryOp::Ceil => "cvt.rpi.f32.f32",
            UnaryOp::Round => "cvt.rni.f32.f32",
            UnaryOp::Exponent => {
                let bits = self.text.compute(Class::Word, "shr.u32", &[x, &Value::literal(MANTISSA_BITS)]);
                let biased = self.text.compute(Class::Word, "cvt.rn.f32.u32", &[&bits]);
                return self.text.emit("sub.rn.f32", &[result, &biased, &Value::float(EXPONENT_BIAS as f32)]);
            }
            UnaryOp::PowerOfTwo => {
                // The sum has the biased exponent in its lowest bits, which spares a slow conversion.
                let bias = Value::float(WHOLE + EXPONENT_BIAS as f32);
                let biased = self.text.compute(Class::Word, "add.rn.f32", &[x, &bias]);
                return self.text.emit("shl.b32", &[result, &biased, &Value::literal(MANTISSA_BITS)]);
            }
        };
        self.text.emit(opcode, &[result, x]);
    }

    /// An explicit rounding keeps the assembler from contracting a product and a sum, which would change the bits.
    fn binary(&mut self, op: BinaryOp, result: &Value, a: &Value, b: &Value) {
        let opcode = match op {
            BinaryOp::Add => "add.rn.f32",
            BinaryOp::Sub => "sub.rn.f32",
            BinaryOp::Mul => "mul.rn.f32",
            BinaryOp::Div => "div.rn.f32",
            BinaryOp::Min if self.sm >= 80 => "min.NaN.f32",
            BinaryOp::Max if self.sm >= 80 => "max.NaN.f32",
            BinaryOp::Min | BinaryOp::Max => {
                let extreme =
                    self.text.compute(Class::Word, if op == BinaryOp::Min { "min.f32" } else { "max.f32" }, &[a, b]);
                let is_nan = self.text.compute(Class::Predicate, "setp.nan.f32", &[a, b]);
                return self.text.emit("selp.b32", &[result, &Value::float(f32::NAN), &extreme, &is_nan]);
            }
        };
        self.text.emit(opcode, &[result, a, b]);
    }

    /// Before sm_80 a product of halves is half as deep, and takes two `parts`.
    fn matrix_fma(&mut self, result: &[Value], a: Var, b: Var, c: Var) -> Result<(), Error> {
        let (shape, (sm, version), parts) = match self.kernel.type_of(a).scalar {
            Scalar::F16 if self.sm < 80 => ("k8.row.col.f32.f16.f16.f32", (75, 65), 2),
            Scalar::F16 => ("k16.row.col.f32.f16.f16.f32", (80, 70), 1),
            Scalar::Bf16 => ("k16.row.col.f32.bf16.bf16.f32", (80, 70), 1),
            Scalar::U8 => ("k32.row.col.s32.u8.s8.s32", (80, 70), 1),
            Scalar::I8 => ("k32.row.col.s32.s8.s8.s32", (80, 70), 1),
            _ => ("k8.row.col.f32.tf32.tf32.f32", (80, 70), 1),
        };
        let opcode = format!("mma.sync.aligned.m16n8{shape}");
        let (result, mut addend) = (Value::vector(result), Value::vector(&self.words(c)));
        for (a, b) in self.words(a).chunks(4 / parts).zip(self.words(b).chunks(2 / parts)) {
            self.text.emit(&opcode, &[&result, &Value::vector(a), &Value::vector(b), &addend]);
            addend = result.clone();
        }
        self.require(&opcode, sm, version)
    }
}
