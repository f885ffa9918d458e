//! Arithmetic, logic and conversion.

use rtvm_ir::{BinaryOp, BitCast, CompareOp, DType, UnaryOp};

use super::reduction::spelled_log_softmax;
use super::{Operator, operator};
use crate::error::Result;
use crate::site::Site;
use crate::tensor;
use crate::term::Term;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Abs", |s| Ok(s.input(0).apply(UnaryOp::Abs))),
    operator("Acos", |s| Ok(s.input(0).apply(UnaryOp::Acos))),
    operator("Acosh", |s| Ok(s.input(0).apply(UnaryOp::Acosh))),
    operator("Add", |s| Ok(s.input(0) + s.input(1))),
    operator("And", |s| Ok(s.input(0).with(BinaryOp::And, s.input(1)))),
    operator("Asin", |s| Ok(s.input(0).apply(UnaryOp::Asin))),
    operator("Asinh", |s| Ok(s.input(0).apply(UnaryOp::Asinh))),
    operator("Atan", |s| Ok(s.input(0).apply(UnaryOp::Atan))),
    operator("Atanh", |s| Ok(s.input(0).apply(UnaryOp::Atanh))),
    operator("BitCast", |s| Ok(s.input(0).apply(BitCast { to: tensor::dtype(s.attributes.required_int("to")?)? }))),
    operator("BitShift", |s| {
        let directions = [("LEFT", BinaryOp::ShiftLeft), ("RIGHT", BinaryOp::ShiftRight)];
        Ok(s.input(0).with(s.attributes.choice("direction", &directions)?, s.input(1)))
    }),
    operator("BitwiseAnd", |s| Ok(s.input(0).with(BinaryOp::BitAnd, s.input(1)))),
    operator("BitwiseNot", |s| {
        Ok(s.input(0).with(BinaryOp::BitXor, s.indices(vec![-1]).reshape([]).cast(s.input(0).dtype()?)))
    }),
    operator("BitwiseOr", |s| Ok(s.input(0).with(BinaryOp::BitOr, s.input(1)))),
    operator("BitwiseXor", |s| Ok(s.input(0).with(BinaryOp::BitXor, s.input(1)))),
    operator("Cast", |s| cast(s, tensor::dtype(s.attributes.required_int("to")?)?)),
    operator("CastLike", |s| cast(s, s.input(1).dtype()?)),
    operator("Ceil", |s| Ok(s.input(0).apply(UnaryOp::Ceil))),
    operator("Clip", clip),
    operator("Cos", |s| Ok(s.input(0).apply(UnaryOp::Cos))),
    operator("Cosh", |s| Ok(s.input(0).apply(UnaryOp::Cosh))),
    operator("Div", |s| Ok(s.input(0) / s.input(1))),
    operator("Dropout", dropout).limited("in training mode, a `ratio` of 0"),
    operator("Equal", |s| Ok(s.input(0).equal(s.input(1)))),
    operator("Erf", |s| Ok(s.input(0).apply(UnaryOp::Erf))),
    operator("Exp", |s| Ok(s.input(0).apply(UnaryOp::Exp))),
    operator("Expm1", |s| {
        let x = s.input(0).widened();
        Ok(((x * 0.5).apply(UnaryOp::Tanh) * (x.apply(UnaryOp::Exp) + 1.0)).cast(s.input(0).dtype()?))
    }),
    operator("Floor", |s| Ok(s.input(0).apply(UnaryOp::Floor))),
    operator("Greater", |s| Ok(s.input(0).with(CompareOp::Greater, s.input(1)))),
    operator("GreaterOrEqual", |s| Ok(s.input(0).with(CompareOp::GreaterEqual, s.input(1)))),
    operator("Identity", |s| Ok(s.any_input(0))),
    operator("IsInf", is_inf),
    operator("IsNaN", |s| Ok(s.input(0).is_nan())),
    operator("Less", |s| Ok(s.input(0).with(CompareOp::Less, s.input(1)))),
    operator("LessOrEqual", |s| Ok(s.input(0).with(CompareOp::LessEqual, s.input(1)))),
    operator("Log", |s| Ok(s.input(0).apply(UnaryOp::Log))),
    operator("Log1p", |s| {
        let x = s.input(0).widened();
        let is_small = x.apply(UnaryOp::Abs).with(CompareOp::Less, 0.5);
        Ok(log_1p(x).only_where(is_small, (x + 1.0).apply(UnaryOp::Log)).cast(s.input(0).dtype()?))
    }),
    operator("Max", |s| Ok(fold(s, BinaryOp::Max))),
    operator("Mean", |s| Ok(fold(s, BinaryOp::Add) / s.inputs().len() as f64)),
    operator("Min", |s| Ok(fold(s, BinaryOp::Min))),
    operator("Mod", |s| {
        Ok(s.input(0)
            .with(if s.attributes.flag_or("fmod", false)? { BinaryOp::Rem } else { BinaryOp::Mod }, s.input(1)))
    }),
    operator("Mul", |s| Ok(s.input(0) * s.input(1))),
    operator("Neg", |s| Ok(s.input(0).apply(UnaryOp::Neg))),
    operator("Not", |s| Ok(s.input(0).apply(UnaryOp::Not))),
    operator("Or", |s| Ok(s.input(0).with(BinaryOp::Or, s.input(1)))),
    operator("Pow", |s| Ok(s.input(0).with(BinaryOp::Pow, s.input(1)))),
    operator("Reciprocal", |s| Ok(s.input(0).apply(UnaryOp::Reciprocal))),
    operator("Round", |s| Ok(s.input(0).apply(UnaryOp::Round))),
    operator("Sign", |s| Ok(s.input(0).apply(UnaryOp::Sign))),
    operator("Sin", |s| Ok(s.input(0).apply(UnaryOp::Sin))),
    operator("Sinh", |s| Ok(s.input(0).apply(UnaryOp::Sinh))),
    operator("Sqrt", |s| Ok(s.input(0).apply(UnaryOp::Sqrt))),
    operator("Sub", |s| Ok(spelled_log_softmax(s.input(0), s.input(1)).unwrap_or_else(|| s.input(0) - s.input(1)))),
    operator("Sum", |s| Ok(fold(s, BinaryOp::Add))),
    operator("Tan", |s| Ok(s.input(0).apply(UnaryOp::Tan))),
    operator("Where", |s| Ok(s.input(1).only_where(s.input(0), s.input(2)))),
    operator("Xor", |s| Ok(s.input(0).with(CompareOp::Equal, s.input(1)).apply(UnaryOp::Not))),
];

fn fold<'s>(s: &'s Site<'s>, op: BinaryOp) -> Term<'s> {
    s.inputs()[1..].iter().fold(s.input(0), |total, &next| total.with(op, next))
}

/// `log(1 + x)` for a finite `x` above -1. The second term restores what rounding `1 + x` lost.
pub(super) fn log_1p(x: Term<'_>) -> Term<'_> {
    let sum = x + 1.0;
    sum.apply(UnaryOp::Log) + (x - (sum - 1.0)) / sum
}

fn cast<'s>(s: &'s Site<'s>, to: DType) -> Result<Term<'s>> {
    // These concern only 8-bit floats, which are refused as types.
    s.attributes.irrelevant(&["saturate", "round_mode"]);
    Ok(s.input(0).cast(to))
}

fn clip<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let mut x = s.input(0);
    for (index, name, default, op) in [(1, "min", f32::MIN, BinaryOp::Max), (2, "max", f32::MAX, BinaryOp::Min)] {
        x = if s.opset < 11 {
            x.with(op, s.attributes.float_or(name, default)?)
        } else {
            s.optional_input(index).map_or(x, |bound| x.with(op, bound.reshape([])))
        };
    }
    Ok(x)
}

fn dropout<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let mut x = s.input(0);
    let ratio = s.optional_input(1).unwrap_or_else(|| s.scalar(0.5, DType::F32));
    // Outside training nothing is dropped, whatever the ratio.
    s.attributes.irrelevant(&["ratio", "seed"]);
    if let Some(training) = s.optional_input(2) {
        x = x.provided(!training | ratio.equal(0.0), "training mode is not supported; export the model for inference");
    }
    if s.wants(1) {
        // The mask is made from the data, so that it too fails in training.
        s.set_output(
            1,
            x.only_where(s.scalar(0.0, DType::Bool), 1.0).cast(if s.opset < 10 { x.dtype()? } else { DType::Bool }),
        )?;
    }
    Ok(x)
}

fn is_inf<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let x = s.input(0);
    // Nothing equals NaN.
    let sought = |name, infinity| s.attributes.flag_or(name, true).map(|on| if on { infinity } else { f64::NAN });
    let negative = sought("detect_negative", f64::NEG_INFINITY)?;
    let positive = sought("detect_positive", f64::INFINITY)?;
    Ok(x.with(CompareOp::Equal, negative).with(BinaryOp::Or, x.with(CompareOp::Equal, positive)))
}
