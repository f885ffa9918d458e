//! Operators that scale elements by statistics: their row's own, or given ones.

use serde::{Deserialize, Serialize};

use super::rules::{Operands, by_bits, check_axis, check_float, check_same_dtype};
use crate::error::ensure;
use crate::{Result, TensorType, broadcast_shapes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NormKind {
    /// `(x - mean(x)) / sqrt(variance(x) + epsilon)`
    Layer,
    /// `x / sqrt(mean(x * x) + epsilon)`
    Rms,
}

/// Normalises over the axes from `axis` to the last. A scale and a bias are separate nodes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Norm {
    pub kind: NormKind,
    pub axis: usize,
    pub epsilon: f32,
}

by_bits!(Norm: |op| (op.kind, op.axis, op.epsilon.to_bits()));

impl Norm {
    pub(super) fn infer(self, [x]: Operands<1>) -> Result<TensorType> {
        check_float(x)?;
        check_axis(self.axis, x)?;
        ensure!(self.epsilon.is_finite(), "expected a finite epsilon, found {}", self.epsilon);
        Ok(x.clone())
    }
}

/// `(x, scale, bias, mean, variance)` gives `(x - mean) / sqrt(variance + epsilon) * scale + bias` along axis 1.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BatchNorm {
    pub epsilon: f32,
}

impl BatchNorm {
    pub(super) fn infer(self, [x, statistics @ ..]: Operands<5>) -> Result<TensorType> {
        check_float(x)?;
        check_axis(1, x)?;
        ensure!(self.epsilon.is_finite(), "expected a finite epsilon, found {}", self.epsilon);
        for vector in statistics {
            check_same_dtype(x, vector)?;
            let fits = vector.rank() == 1 && vector.shape[0].may_equal(&x.shape[1]);
            ensure!(fits, "expected one value for each channel of {x}, found {vector}");
        }
        Ok(x.clone())
    }
}

by_bits!(BatchNorm: |op| op.epsilon.to_bits());

/// `(q: [.., S, D], k: [.., T, D], v: [.., T, E], optional mask)` gives `softmax(scale * q k' + mask) v: [.., S, E]`.
/// Leading axes broadcast, and the mask broadcasts to `[.., S, T]`. As in `Softmax`, a row of `-inf` gives NaN.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Attention {
    pub scale: f32,
    /// Query `i` sees only the keys up to `i + T - S`.
    #[serde(default)]
    pub causal: bool,
}

by_bits!(Attention: |op| (op.scale.to_bits(), op.causal));

impl Attention {
    pub(super) fn infer(self, operands: &[&TensorType]) -> Result<TensorType> {
        ensure!(matches!(operands.len(), 3 | 4), "expected 3 or 4 operands, found {}", operands.len());
        ensure!(self.scale.is_finite(), "expected a finite scale, found {}", self.scale);
        let (q, k, v) = (operands[0], operands[1], operands[2]);
        check_float(q)?;
        operands.iter().try_for_each(|operand| check_same_dtype(q, operand))?;
        let scores = super::MatMul { transpose_a: false, transpose_b: true }.infer(&[q, k])?;
        let result = super::MatMul::default().infer(&[&scores, v])?;
        if let Some(mask) = operands.get(3) {
            let full = [&result.shape[..result.rank() - 1], &scores.shape[scores.rank() - 1..]].concat();
            let both = broadcast_shapes(&full, &mask.shape)?;
            let fits = both.len() == full.len() && both.iter().zip(&full).all(|(a, b)| a.may_equal(b));
            ensure!(fits, "the mask {mask} does not broadcast to {full:?}");
        }
        Ok(result)
    }
}
