//! Sums of products.
//!
//! [`Conv`] and [`MatMul`] have an integer form with a third operand: `(x: u8|i8, w: i8|i16, x_zero)` gives the exact
//! `i32` sums of `(x - x_zero) * w`. `x_zero` is one element of `x`'s type, and padding adds nothing. The weights' own
//! zero points are subtracted beforehand, so `i16` weights lie in `-255..=255`.

use serde::{Deserialize, Serialize};

use super::Window;
use super::rules::{Operands, check_float, check_numeric, check_same_dtype, operands};
use crate::error::ensure;
use crate::{DType, Dim, Result, TensorType, broadcast_shapes};

/// `(x: [N, C, spatial..], w: [M, C / groups, kernel..])` gives `[N, M, spatial..]`. A bias is a separate `Add`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Conv {
    #[serde(flatten)]
    pub window: Window,
    pub groups: usize,
}

impl Conv {
    pub(super) fn infer(&self, inputs: &[&TensorType]) -> Result<TensorType> {
        let ([x, w], dtype) = factors(inputs)?;
        ensure!(
            x.rank() >= 3 && x.rank() == w.rank(),
            "expected data and weights of one rank above 2, found {x} and {w}"
        );
        let groups = self.groups;
        let divides = groups > 0 && w.shape[0].as_usize().is_none_or(|filters| filters.is_multiple_of(groups));
        ensure!(divides, "the filters of {w} do not divide into {groups} groups");
        let channels = &w.shape[1] * groups;
        ensure!(
            channels.may_equal(&x.shape[1]),
            "weights {w} in {groups} groups expect {channels} channels, found {x}"
        );
        let spatial = self.window.output(&x.shape[2..], &w.shape[2..], false)?;
        Ok(TensorType::new(dtype, [x.shape[0].clone(), w.shape[0].clone()].into_iter().chain(spatial)))
    }
}

/// `(x: [N, C, spatial..], w: [C, M / groups, kernel..])` gives `[N, M, spatial..]`. Tap `k` adds input `i` to output
/// `i * stride + k * dilation - pad_begin`. A bias is a separate `Add`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ConvTranspose {
    #[serde(flatten)]
    pub window: Window,
    /// Lengthens each spatial axis at its end.
    pub output_padding: Vec<usize>,
    pub groups: usize,
}

impl ConvTranspose {
    pub(super) fn infer(&self, [x, w]: Operands<2>) -> Result<TensorType> {
        check_float(x)?;
        check_same_dtype(x, w)?;
        let ranks_fit = x.rank() >= 3 && x.rank() == w.rank() && self.output_padding.len() == x.rank() - 2;
        ensure!(ranks_fit, "expected data, weights and output padding of one spatial rank, found {x} and {w}");
        let groups = self.groups;
        let divides = groups > 0 && w.shape[0].as_usize().is_none_or(|channels| channels.is_multiple_of(groups));
        ensure!(divides && w.shape[0].may_equal(&x.shape[1]), "weights {w} in {groups} groups do not suit {x}");
        self.window.check(x.rank() - 2, &w.shape[2..])?;
        let spatial = self.window.pads.iter().enumerate().map(|(axis, [before, after])| {
            let last_start = (&x.shape[axis + 2] - 1) * self.window.strides[axis];
            last_start + self.window.span(axis, &w.shape[axis + 2]) + self.output_padding[axis] - before - after
        });
        Ok(x.with_shape([x.shape[0].clone(), &w.shape[1] * groups].into_iter().chain(spatial).collect()))
    }
}

/// `(a: [.., M, K], b: [.., K, N])` gives `[.., M, N]`. Both have rank 2 or more, and the leading axes broadcast.
/// A flag swaps the last two axes of its operand first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MatMul {
    #[serde(default)]
    pub transpose_a: bool,
    #[serde(default)]
    pub transpose_b: bool,
}

impl MatMul {
    pub(super) fn infer(self, inputs: &[&TensorType]) -> Result<TensorType> {
        let ([a, b], dtype) = factors(inputs)?;
        ensure!(a.rank() >= 2 && b.rank() >= 2, "expected matrices, found {a} and {b}");
        let (a_batch, m, a_depth) = matrix(a, self.transpose_a);
        let (b_batch, b_depth, n) = matrix(b, self.transpose_b);
        ensure!(a_depth.may_equal(b_depth), "the inner extents of {a} and {b} differ: {a_depth} and {b_depth}");
        let mut shape = broadcast_shapes(a_batch, b_batch)?;
        shape.extend([m.clone(), n.clone()]);
        Ok(TensorType { dtype, shape })
    }
}

/// The two factors, and the type of their sums.
fn factors<'a>(inputs: &[&'a TensorType]) -> Result<(Operands<'a, 2>, DType)> {
    let &[x, w, zero] = inputs else {
        let [x, w]: Operands<2> = operands(inputs)?;
        return check_numeric(x).and(check_same_dtype(x, w)).map(|()| ([x, w], x.dtype));
    };
    let fits = x.dtype.is_byte() && matches!(w.dtype, DType::I8 | DType::I16);
    ensure!(fits, "expected 8-bit data and i8 or i16 weights, found {x} and {w}");
    ensure!(zero.dtype == x.dtype && zero.elements() == Dim::ONE, "expected one zero point for {x}, found {zero}");
    Ok(([x, w], DType::I32))
}

/// The batch axes, rows and columns.
fn matrix(x: &TensorType, transposed: bool) -> (&[Dim], &Dim, &Dim) {
    let (batch, last) = x.shape.split_at(x.rank() - 2);
    (batch, &last[usize::from(transposed)], &last[usize::from(!transposed)])
}
