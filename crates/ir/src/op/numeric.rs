//! The rarer operators that no others can spell.

use serde::{Deserialize, Serialize};

use super::rules::{Operands, check_axis, check_float, check_numeric};
use crate::error::ensure;
use crate::{DType, Dim, Result, TensorType};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Running {
    Sum,
    Prod,
    LogSumExp,
}

/// Combines each element with all those before it along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cumulative {
    pub op: Running,
    pub axis: usize,
}

impl Cumulative {
    pub(super) fn infer(self, [x]: Operands<1>) -> Result<TensorType> {
        if self.op == Running::LogSumExp { check_float(x) } else { check_numeric(x) }?;
        check_axis(self.axis, x).map(|()| x.clone())
    }
}

/// The same bytes as another element type of the same size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BitCast {
    pub to: DType,
}

impl BitCast {
    pub(super) fn infer(self, [x]: Operands<1>) -> Result<TensorType> {
        ensure!(self.to.size() == x.dtype.size(), "{} and {} differ in size", x.dtype, self.to);
        Ok(TensorType { dtype: self.to, shape: x.shape.clone() })
    }
}

/// Numbers of the operand's type and shape, uniform in `0..1` or standard normal. They follow from the seed alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Random {
    pub seed: u32,
    #[serde(default)]
    pub normal: bool,
}

impl Random {
    pub(super) fn infer(self, [x]: Operands<1>) -> Result<TensorType> {
        check_float(x).map(|()| x.clone())
    }
}

/// The discrete Fourier transform of `[.., n, 2]`: rows of real and imaginary parts. The inverse divides by `n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fourier {
    #[serde(default)]
    pub inverse: bool,
}

impl Fourier {
    pub(super) fn infer(self, [x]: Operands<1>) -> Result<TensorType> {
        ensure!(matches!(&x.shape[..], [.., _, parts] if parts.may_equal(&2.into())), "expected [..,n,2], found {x}");
        check_float(x).map(|()| x.clone())
    }
}

/// `(tokens: I64[N, L], grams: I64[G, n])` gives `I64[N, G]`: how often each gram occurs in each row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CountGrams {
    /// An occurrence may skip up to so many tokens after each of its own, the same number after all.
    pub max_skip: usize,
}

impl CountGrams {
    pub(super) fn infer(self, [tokens, grams]: Operands<2>) -> Result<TensorType> {
        let fits =
            [tokens, grams].iter().all(|x| x.dtype == DType::I64 && x.rank() == 2) && grams.shape[1] != Dim::ZERO;
        ensure!(fits, "expected tokens i64[N,L] and grams i64[G,n] that are not empty, found {tokens} and {grams}");
        Ok(tokens.with_shape(vec![tokens.shape[0].clone(), grams.shape[0].clone()]))
    }
}

pub(super) fn infer_determinant([x]: Operands<1>) -> Result<TensorType> {
    ensure!(matches!(&x.shape[..], [.., m, n] if m.may_equal(n)), "expected square matrices, found {x}");
    check_float(x).map(|()| x.with_shape(x.shape[..x.rank() - 2].to_vec()))
}
