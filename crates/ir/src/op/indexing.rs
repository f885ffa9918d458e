//! Operators that find, read or write elements by their indices.

use serde::{Deserialize, Serialize};

use super::Pool;
use super::rules::{Operands, check_axis, check_same_dtype};
use crate::error::ensure;
use crate::{DType, Dim, Result, TensorType};

/// The `I64` indices of the first `count` elements along an axis, in a stable order. NaN is the largest.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ArgSort {
    pub axis: usize,
    pub count: Dim,
    #[serde(default)]
    pub descending: bool,
}

impl ArgSort {
    pub(super) fn infer(&self, [x]: Operands<1>) -> Result<TensorType> {
        check_axis(self.axis, x)?;
        let mut shape = x.shape.clone();
        let extent = std::mem::replace(&mut shape[self.axis], self.count.clone());
        ensure!(may_fit(&self.count, &extent), "axis {} of {x} has fewer than {} elements", self.axis, self.count);
        Ok(TensorType { dtype: DType::I64, shape })
    }
}

/// For each window of a pool, the row-major `I64` offset within its channel of the first largest element.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ArgPool(pub Pool);

impl ArgPool {
    pub(super) fn infer(&self, operands: Operands<1>) -> Result<TensorType> {
        Ok(TensorType { dtype: DType::I64, shape: self.0.infer(operands)?.shape })
    }
}

/// `(data, indices)` of one rank. Each index replaces its own coordinate along `axis`, and may count from the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GatherElements {
    pub axis: usize,
}

impl GatherElements {
    pub(super) fn infer(self, [data, indices]: Operands<2>) -> Result<TensorType> {
        check_axis(self.axis, data)?;
        ensure!(matches!(indices.dtype, DType::I32 | DType::I64), "expected i32 or i64 indices, found {indices}");
        let fits = |axis: usize| axis == self.axis || may_fit(&indices.shape[axis], &data.shape[axis]);
        ensure!(
            data.rank() == indices.rank() && (0..data.rank()).all(fits),
            "the indices {indices} do not suit {data}"
        );
        Ok(data.with_shape(indices.shape.clone()))
    }
}

/// How an update meets the element that is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Combine {
    Replace,
    Add,
    Mul,
    Max,
    Min,
}

/// `(data, indices, updates)` writes, in row-major order, where [`GatherElements`] would read. The indices have
/// the rank of the updates, and are broadcast to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scatter {
    pub axis: usize,
    pub combine: Combine,
}

impl Scatter {
    pub(super) fn infer(self, [data, indices, updates]: Operands<3>) -> Result<TensorType> {
        GatherElements { axis: self.axis }.infer([data, &indices.with_shape(updates.shape.clone())])?;
        check_same_dtype(data, updates)?;
        let pairs_up = indices.shape.iter().zip(&updates.shape).all(|(a, b)| a.may_equal(b) || *a == Dim::ONE);
        ensure!(pairs_up && indices.rank() == updates.rank(), "{indices} and {updates} differ in shape");
        Ok(data.clone())
    }
}

fn may_fit(part: &Dim, whole: &Dim) -> bool {
    (whole - part).as_i64().is_none_or(|spare| spare >= 0)
}
