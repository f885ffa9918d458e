//! Operators whose data decides an extent. Each holds a new symbol, which it binds when it runs.
//! [`Require`] checks, in the same way, what only a run can tell.

use serde::{Deserialize, Serialize};

use super::rules::{Operands, check_bool};
use crate::error::ensure;
use crate::{DType, Dim, Result, TensorType};

/// Passes an `I64` vector on and binds a symbol to each element, so that later nodes' attributes can depend on data.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Bind {
    pub symbols: Vec<Dim>,
}

impl Bind {
    pub(super) fn infer(&self, [x]: Operands<1>) -> Result<TensorType> {
        let expected = TensorType::new(DType::I64, [self.symbols.len()]);
        ensure!(*x == expected, "expected {expected}, found {x}");
        Ok(expected)
    }
}

/// The indices of the elements that are not zero, in row-major order, as `I64[rank, count]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NonZero {
    pub count: Dim,
}

impl NonZero {
    pub(super) fn infer(&self, [x]: Operands<1>) -> Result<TensorType> {
        Ok(TensorType::new(DType::I64, [x.rank().into(), self.count.clone()]))
    }
}

/// `(boxes: [N, B, 4], scores: [N, C, B], most for each class, overlap threshold, score threshold)` gives the image,
/// class and box of each survivor as `I64[count, 3]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NonMaxSuppression {
    /// Boxes are a centre and a size, not two corners.
    #[serde(default)]
    pub centred: bool,
    pub count: Dim,
}

impl NonMaxSuppression {
    pub(super) fn infer(&self, [boxes, scores, limits @ ..]: Operands<5>) -> Result<TensorType> {
        let fits = matches!((&boxes.shape[..], &scores.shape[..]), ([images, count, four], [scored_images, _, scored])
            if images.may_equal(scored_images) && count.may_equal(scored) && four.may_equal(&4.into()));
        ensure!(fits, "expected boxes [N,B,4] and scores [N,C,B], found {boxes} and {scores}");
        ensure!(limits.iter().all(|limit| limit.rank() == 0), "expected scalar limits");
        Ok(TensorType::new(DType::I64, [self.count.clone(), 3.into()]))
    }
}

/// `(x, conditions)` passes `x` on, and fails with `message` unless all the conditions hold.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Require {
    pub message: String,
}

impl Require {
    pub(super) fn infer(&self, [x, conditions]: Operands<2>) -> Result<TensorType> {
        check_bool(conditions)?;
        Ok(x.clone())
    }
}
