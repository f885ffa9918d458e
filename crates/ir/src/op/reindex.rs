//! Operators that move elements and keep their values.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::rules::{Operands, check_axis, check_same_dtype};
use crate::error::ensure;
use crate::{DType, Dim, Error, Result, TensorType, broadcast_shapes};

/// The same elements in the same order under another shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reshape {
    pub shape: Vec<Dim>,
}

impl Reshape {
    /// Resolves ONNX's shorthand: -1 takes what is left, and 0 copies the input's extent unless `allow_zero`.
    pub fn resolve(input: &[Dim], target: &[Dim], allow_zero: bool) -> Result<Self> {
        let mut shape = target.to_vec();
        for axis in target.iter().positions(|extent| !allow_zero && *extent == Dim::ZERO) {
            ensure!(axis < input.len(), "the 0 in the shape {target:?} has no axis to copy in {input:?}");
            shape[axis] = input[axis].clone();
        }
        let open: Vec<_> = target.iter().positions(|extent| extent.as_i64() == Some(-1)).collect();
        ensure!(open.len() <= 1, "the shape {target:?} has more than one -1");
        if let Some(&axis) = open.first() {
            shape[axis] = Dim::ONE;
            let rest = input.iter().product::<Dim>().checked_div(&shape.iter().product());
            shape[axis] = rest.ok_or_else(|| Error::Invalid(format!("{input:?} does not fix the -1 in {target:?}")))?;
        }
        Ok(Self { shape })
    }

    pub(super) fn infer(&self, [x]: Operands<1>) -> Result<TensorType> {
        let result = x.with_shape(self.shape.clone());
        result.check()?;
        ensure!(x.elements().may_equal(&result.elements()), "{x} and {result} differ in their number of elements");
        Ok(result)
    }
}

/// Axis `i` of the result is axis `perm[i]` of the operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Transpose {
    pub perm: Vec<usize>,
}

impl Transpose {
    pub(super) fn infer(&self, [x]: Operands<1>) -> Result<TensorType> {
        ensure!(self.perm.iter().copied().sorted().eq(0..x.rank()), "{:?} does not permute the axes of {x}", self.perm);
        Ok(x.with_shape(self.perm.iter().map(|&axis| x.shape[axis].clone()).collect()))
    }
}

/// Joins one operand or more along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Concat {
    pub axis: usize,
}

impl Concat {
    pub(super) fn infer(self, parts: &[&TensorType]) -> Result<TensorType> {
        ensure!(!parts.is_empty(), "expected at least one operand");
        let first = parts[0];
        check_axis(self.axis, first)?;
        let mut result = first.clone();
        for part in &parts[1..] {
            check_same_dtype(first, part)?;
            ensure!(part.rank() == first.rank(), "{first} and {part} differ in rank");
            for (axis, (joined, extent)) in result.shape.iter_mut().zip(&part.shape).enumerate() {
                if axis == self.axis {
                    *joined = &*joined + extent;
                } else {
                    ensure!(joined.may_equal(extent), "{first} and {part} differ on axis {axis}");
                }
            }
        }
        Ok(result)
    }
}

/// Picks the indices `start + i * step` for `i` in `0..len`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SliceAxis {
    pub start: Dim,
    pub step: i64,
    pub len: Dim,
}

impl SliceAxis {
    pub fn whole(extent: &Dim) -> Self {
        Self { start: Dim::ZERO, step: 1, len: extent.clone() }
    }

    /// Resolves ONNX's bounds: negative ones count from the end, `end` is excluded, and both are clamped to the axis.
    pub fn resolve(extent: &Dim, start: &Dim, end: &Dim, step: i64) -> Result<Self> {
        // Exporters write "to the end" as the largest 32-bit or 64-bit integer, or near it.
        const FAR: i64 = i32::MAX as i64 - 1;
        ensure!(step != 0, "a slice's step must not be 0");
        let step = step.clamp(-(1 << 48), 1 << 48);
        let last = if step > 0 { extent.clone() } else { extent - 1 };
        let place = |bound: &Dim, first: Dim| match bound.as_i64() {
            Some(FAR..) if extent.as_i64().is_none() => last.clone(),
            Some(bound) if bound <= -FAR && extent.as_i64().is_none() => first.minimum(&last),
            _ => {
                let is_negative = (Dim::ZERO - bound).maximum(&Dim::ZERO).minimum(&Dim::ONE);
                (is_negative * extent + bound).maximum(&first).minimum(&last)
            }
        };
        let start = place(start, Dim::ZERO);
        let end = place(end, Dim::from(step.signum().min(0)));
        let len = ((end - &start) * step.signum()).div_ceil(step.abs()).maximum(&Dim::ZERO);
        Ok(Self { start, step, len })
    }
}

/// A strided part of the operand, with one entry for each of its axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slice {
    pub axes: Vec<SliceAxis>,
}

impl Slice {
    pub(super) fn infer(&self, [x]: Operands<1>) -> Result<TensorType> {
        ensure!(self.axes.len() == x.rank(), "expected a range for each axis of {x}, found {}", self.axes.len());
        for (axis, (SliceAxis { start, step, len }, extent)) in self.axes.iter().zip(&x.shape).enumerate() {
            ensure!(*step != 0, "a slice's step must not be 0");
            if let (Some(start), Some(len @ 1..), Some(extent)) = (start.as_i64(), len.as_i64(), extent.as_i64()) {
                let last = start.saturating_add(step.saturating_mul(len - 1));
                let inside = (0..extent).contains(&start) && (0..extent).contains(&last);
                ensure!(inside, "the indices {start} to {last} leave axis {axis} of {x}");
            }
        }
        Ok(x.with_shape(self.axes.iter().map(|axis| axis.len.clone()).collect()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PadMode {
    Constant,
    /// Mirrors about the first and last elements, without repeating them.
    Reflect,
    Edge,
    Wrap,
}

/// `(x, fill)`, where `fill` has one element and matters only in [`PadMode::Constant`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pad {
    pub mode: PadMode,
    /// Before and after, for each axis. A negative amount crops.
    pub pads: Vec<[Dim; 2]>,
}

impl Pad {
    pub(super) fn infer(&self, [x, fill]: Operands<2>) -> Result<TensorType> {
        check_same_dtype(x, fill)?;
        ensure!(fill.elements() == Dim::ONE, "expected one value to pad with, found {fill}");
        ensure!(self.pads.len() == x.rank(), "expected pads for each axis of {x}, found {}", self.pads.len());
        let result =
            x.with_shape(x.shape.iter().zip(&self.pads).map(|(x, [before, after])| x + before + after).collect());
        let is_empty = |ty: &TensorType| ty.shape.contains(&Dim::ZERO);
        ensure!(self.mode == PadMode::Constant || !is_empty(x) || is_empty(&result), "{x} has no elements to pad with");
        Ok(result)
    }
}

/// `(data, indices)` replaces an axis of `data` by the axes of `indices`. Negative indices count from the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gather {
    pub axis: usize,
}

impl Gather {
    pub(super) fn infer(self, [data, indices]: Operands<2>) -> Result<TensorType> {
        check_axis(self.axis, data)?;
        ensure!(matches!(indices.dtype, DType::I32 | DType::I64), "expected i32 or i64 indices, found {indices}");
        Ok(data.with_shape([&data.shape[..self.axis], &indices.shape, &data.shape[self.axis + 1..]].concat()))
    }
}

/// Broadcasts the operand together with `shape`, so the result may be larger than either.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Expand {
    pub shape: Vec<Dim>,
}

impl Expand {
    pub(super) fn infer(&self, [x]: Operands<1>) -> Result<TensorType> {
        Ok(x.with_shape(broadcast_shapes(&x.shape, &self.shape)?))
    }
}

pub(super) fn infer_shape([x]: Operands<1>) -> Result<TensorType> {
    Ok(TensorType::new(DType::I64, [x.rank()]))
}
