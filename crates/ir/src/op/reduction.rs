//! Operators that combine many elements of one operand.

use serde::{Deserialize, Serialize};

use super::Window;
use super::rules::{Operands, check_axis, check_float, check_numeric};
use crate::error::ensure;
use crate::{Dim, Result, TensorType};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PoolKind {
    /// Ignores padding and propagates NaN.
    Max,
    Average,
}

/// Combines each window of `[N, C, spatial..]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pool {
    pub kind: PoolKind,
    pub kernel: Vec<usize>,
    #[serde(flatten)]
    pub window: Window,
    /// Keeps a last window that runs past the padding, unless it starts in the padding.
    #[serde(default)]
    pub ceil_mode: bool,
    /// An average also counts the taps in `window.pads`, but never those beyond, which `ceil_mode` adds.
    #[serde(default)]
    pub count_include_pad: bool,
}

impl Pool {
    pub(super) fn infer(&self, [x]: Operands<1>) -> Result<TensorType> {
        match self.kind {
            PoolKind::Max => check_numeric(x),
            PoolKind::Average => check_float(x),
        }?;
        ensure!(x.rank() >= 3, "expected a batch, channels and spatial axes, found {x}");
        let kernel: Vec<Dim> = self.kernel.iter().map(|&size| size.into()).collect();
        let spatial = self.window.output(&x.shape[2..], &kernel, self.ceil_mode)?;
        Ok(x.with_shape([&x.shape[..2], &spatial].concat()))
    }
}

/// `Max` and `Min` propagate NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReduceOp {
    Sum,
    Mean,
    Max,
    Min,
    Prod,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reduce {
    pub op: ReduceOp,
    /// Ascending. With none, the operand passes through.
    pub axes: Vec<usize>,
    /// Leaves the reduced axes in place with extent 1.
    #[serde(default)]
    pub keep_dims: bool,
}

impl Reduce {
    pub(super) fn infer(&self, [x]: Operands<1>) -> Result<TensorType> {
        if !matches!(self.op, ReduceOp::Max | ReduceOp::Min) {
            check_numeric(x)?;
        }
        ensure!(self.axes.is_sorted_by(|a, b| a < b), "expected distinct ascending axes, found {:?}", self.axes);
        self.axes.iter().try_for_each(|&axis| check_axis(axis, x))?;
        let extent = |(axis, extent): (usize, &Dim)| {
            if self.axes.contains(&axis) { self.keep_dims.then_some(Dim::ONE) } else { Some(extent.clone()) }
        };
        Ok(x.with_shape(x.shape.iter().enumerate().filter_map(extent).collect()))
    }
}

/// `exp(x) / sum(exp(x))` along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Softmax {
    pub axis: usize,
}

impl Softmax {
    pub(super) fn infer(self, [x]: Operands<1>) -> Result<TensorType> {
        check_float(x)?;
        check_axis(self.axis, x)?;
        Ok(x.clone())
    }
}
