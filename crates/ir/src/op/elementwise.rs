//! Operators that work on each element alone.

use serde::{Deserialize, Serialize};
use strum::{EnumIter, EnumString, IntoStaticStr};

use super::rules::{Operands, check_bool, check_float, check_integer, check_numeric, check_same_dtype};

use crate::{DType, Result, TensorType, broadcast_shapes};

/// `Relu` propagates NaN. `Round` takes halves to the even neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumIter, EnumString, IntoStaticStr, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum UnaryOp {
    Neg,
    Abs,
    Relu,
    Sqrt,
    Reciprocal,
    Exp,
    Log,
    Sigmoid,
    Tanh,
    Erf,
    Floor,
    Ceil,
    Round,
    Sign,
    Not,
    /// `x / 2 * (1 + erf(x / sqrt(2)))`
    Gelu,
    /// `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))`
    GeluTanh,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
}

impl UnaryOp {
    pub(super) fn infer(self, [x]: Operands<1>) -> Result<TensorType> {
        match self {
            Self::Not => check_bool(x),
            Self::Neg | Self::Abs | Self::Relu | Self::Sign => check_numeric(x),
            _ => check_float(x),
        }?;
        Ok(x.clone())
    }
}

/// Operands broadcast and have one element type, except for the exponent of `Pow`. `Max` and `Min` propagate NaN.
/// Integers wrap, and their `Div` truncates toward zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumIter, EnumString, IntoStaticStr, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    Max,
    Min,
    And,
    Or,
    /// The remainder with the sign of the divisor.
    Mod,
    /// The remainder with the sign of the dividend.
    Rem,
    BitAnd,
    BitOr,
    BitXor,
    ShiftLeft,
    ShiftRight,
}

impl BinaryOp {
    pub(super) fn infer(self, [a, b]: Operands<2>) -> Result<TensorType> {
        match self {
            Self::And | Self::Or => check_bool(a).and(check_bool(b)),
            Self::BitAnd | Self::BitOr | Self::BitXor | Self::ShiftLeft | Self::ShiftRight => {
                check_integer(a).and(check_same_dtype(a, b))
            }
            Self::Pow => check_numeric(a).and(check_numeric(b)),
            _ => check_numeric(a).and(check_same_dtype(a, b)),
        }?;
        Ok(a.with_shape(broadcast_shapes(&a.shape, &b.shape)?))
    }
}

/// Operands broadcast; the result is `Bool`, and false where either is NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumIter, EnumString, IntoStaticStr, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CompareOp {
    Equal,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
}

impl CompareOp {
    pub(super) fn infer(self, [a, b]: Operands<2>) -> Result<TensorType> {
        check_same_dtype(a, b)?;
        Ok(TensorType { dtype: DType::Bool, shape: broadcast_shapes(&a.shape, &b.shape)? })
    }
}

pub(super) fn infer_where([condition, if_true, if_false]: Operands<3>) -> Result<TensorType> {
    check_bool(condition)?;
    check_same_dtype(if_true, if_false)?;
    Ok(if_true.with_shape(broadcast_shapes(&condition.shape, &broadcast_shapes(&if_true.shape, &if_false.shape)?)?))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cast {
    pub to: DType,
}

impl Cast {
    pub(super) fn infer(self, [x]: Operands<1>) -> Result<TensorType> {
        Ok(TensorType { dtype: self.to, shape: x.shape.clone() })
    }
}
