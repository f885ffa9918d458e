//! Resizing: along each axis, an element of the result is a weighted sum of a few neighbours.

use serde::{Deserialize, Serialize};

use super::rules::{Operands, by_bits};
use crate::error::ensure;
use crate::{DType, Dim, Result, Tensor, TensorType};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Interpolation {
    RoundPreferFloor,
    RoundPreferCeil,
    Floor,
    Ceil,
    /// Down when enlarging, up when shrinking.
    FloorOrCeil,
    Linear,
    Cubic,
}

/// Where in the input an index of the result lies, under ONNX's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Coordinates {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    TfHalfPixelForNn,
    AlignCorners,
    Asymmetric,
    /// What lies outside the input is zero.
    TfCropAndResize,
}

/// `(x, geometry: F32[rank, 3])`. A row of `geometry` holds an axis's scale, or 0 for the ratio of the extents, and
/// the start and end of the region that [`Coordinates::TfCropAndResize`] reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resize {
    pub shape: Vec<Dim>,
    pub interpolation: Interpolation,
    pub coordinates: Coordinates,
    pub cubic_coefficient: f32,
    /// Widens the filter when shrinking.
    #[serde(default)]
    pub antialias: bool,
    /// Taps outside the input weigh nothing; otherwise they read the edge.
    #[serde(default)]
    pub exclude_outside: bool,
}

by_bits!(Resize: |op| {
    (&op.shape, op.interpolation, op.coordinates, op.cubic_coefficient.to_bits(), op.antialias, op.exclude_outside)
});

/// One axis of a resize: `result[i]` is the sum over taps `t` of `weights[t][i] * x[indices[t][i]]`.
#[derive(Clone, Debug, PartialEq)]
pub struct ResizeTaps {
    pub axis: usize,
    pub indices: Vec<Vec<usize>>,
    pub weights: Vec<Vec<f32>>,
}

impl ResizeTaps {
    /// Whether elements only move.
    pub fn is_gather(&self) -> bool {
        matches!(&self.weights[..], [only] if only.iter().all(|&weight| weight == 1.0))
    }
}

impl Resize {
    pub(super) fn infer(&self, [x, geometry]: Operands<2>) -> Result<TensorType> {
        ensure!(self.shape.len() == x.rank(), "{x} cannot be resized to {:?}", self.shape);
        let expected = TensorType::new(DType::F32, [x.rank(), 3]);
        ensure!(*geometry == expected, "expected a geometry of {expected}, found {geometry}");
        ensure!(self.cubic_coefficient.is_finite(), "expected a finite cubic coefficient");
        Ok(x.with_shape(self.shape.clone()))
    }

    /// The taps of the axes that change, for static shapes and a result that is not empty.
    pub fn taps(&self, input: &[usize], geometry: &Tensor) -> Result<Vec<ResizeTaps>> {
        let mut changed = Vec::new();
        for (axis, &[scale, start, end]) in geometry.as_slice::<f32>().as_chunks().0.iter().enumerate() {
            let (input, output) = (input[axis], self.shape[axis].extent());
            let scale = if scale == 0.0 { output as f32 / input as f32 } else { scale };
            if input == output && scale == 1.0 && [start, end] == [0.0, 1.0] {
                continue;
            }
            let is_possible = input > 0 && scale.is_finite() && scale * input as f32 >= 0.5;
            ensure!(is_possible, "axis {axis} cannot be resized from {input} to {output} with a scale of {scale}");
            ensure!(
                self.coordinates != Coordinates::AlignCorners || (input as f32 * scale - output as f32).abs() < 0.01,
                "with align_corners, engines disagree on {input} times {scale}; give 'sizes' instead of 'scales'"
            );
            changed.push(self.axis_taps(axis, Scaling { input, output, scale, start, end }));
        }
        Ok(changed)
    }

    fn axis_taps(&self, axis: usize, scaling: Scaling) -> ResizeTaps {
        let mut rows: Vec<_> = (0..scaling.output).map(|index| self.neighbours(index as f32, scaling)).collect();
        let count = rows.iter().map(Vec::len).max().unwrap_or(0).max(1);
        for row in &mut rows {
            row.resize(count, (row.last().map_or(0, |tap| tap.0), 0.0));
        }
        ResizeTaps {
            axis,
            indices: (0..count).map(|tap| rows.iter().map(|row| row[tap].0).collect()).collect(),
            weights: (0..count).map(|tap| rows.iter().map(|row| row[tap].1).collect()).collect(),
        }
    }

    /// The indices that one element reads, with their weights.
    fn neighbours(&self, index: f32, scaling: Scaling) -> Vec<(usize, f32)> {
        // A position this near the middle of two indices is a tie that rounding has moved, as in 1 / (2 / 7).
        const TIE: f32 = 1e-6;
        let position = scaling.position(self.coordinates, index);
        let is_tie = (position - position.floor() - 0.5).abs() <= TIE;
        let last = scaling.input as i64 - 1;
        if self.coordinates == Coordinates::TfCropAndResize && !(0.0..=last as f32).contains(&position) {
            return Vec::new();
        }
        let only = |index: f32| vec![((index as i64).clamp(0, last) as usize, 1.0)];
        let radius = match self.interpolation {
            Interpolation::RoundPreferFloor if is_tie => return only(position.floor()),
            Interpolation::RoundPreferCeil if is_tie => return only(position.ceil()),
            Interpolation::RoundPreferFloor | Interpolation::RoundPreferCeil => return only(position.round()),
            Interpolation::Ceil => return only(position.ceil()),
            Interpolation::FloorOrCeil if scaling.scale < 1.0 => return only(position.ceil()),
            Interpolation::Floor | Interpolation::FloorOrCeil => return only(position.floor()),
            Interpolation::Linear => 1.0,
            Interpolation::Cubic => 2.0,
        };
        let position = f64::from(position);
        let shrink = if self.antialias { scaling.scale.min(1.0).into() } else { 1.0 };
        let reach = (position - radius / shrink).floor() as i64 + 1..(position + radius / shrink).ceil() as i64;
        let taps = reach.filter(|index| !self.exclude_outside || (0..=last).contains(index));
        let taps: Vec<_> = taps.map(|index| (index, self.filter((index as f64 - position).abs() * shrink))).collect();
        let total: f64 = taps.iter().map(|tap| tap.1).sum();
        let counted = taps.into_iter().filter(|tap| tap.1 != 0.0);
        counted.map(|(index, weight)| (index.clamp(0, last) as usize, (weight / total) as f32)).collect()
    }

    fn filter(&self, distance: f64) -> f64 {
        match self.interpolation {
            Interpolation::Cubic => cubic_weight(self.cubic_coefficient.into(), distance),
            _ => 1.0 - distance,
        }
    }
}

/// The weight that Keys's cubic filter, with the coefficient `a`, gives to a neighbour at a distance `x` of up to 2.
#[inline]
pub fn cubic_weight(a: f64, x: f64) -> f64 {
    if x <= 1.0 { ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0 } else { a * (((x - 5.0) * x + 8.0) * x - 4.0) }
}

#[derive(Clone, Copy)]
struct Scaling {
    input: usize,
    output: usize,
    scale: f32,
    start: f32,
    end: f32,
}

impl Scaling {
    /// In `f32`, as other engines compute it, since rounding to the nearest index magnifies any difference.
    fn position(self, coordinates: Coordinates, index: f32) -> f32 {
        let Self { scale, start, end, .. } = self;
        let (input, output) = (self.input as f32, self.output as f32);
        let half_pixel = (index + 0.5) / scale - 0.5;
        match coordinates {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if self.output == 1 => 0.0,
            Coordinates::TfCropAndResize if self.output == 1 => 0.5 * (start + end) * (input - 1.0),
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => half_pixel,
            Coordinates::HalfPixelSymmetric => half_pixel + input / 2.0 * (1.0 - output / (input * scale)),
            Coordinates::TfHalfPixelForNn => (index + 0.5) / scale,
            Coordinates::AlignCorners => index * (input - 1.0) / (output - 1.0),
            Coordinates::Asymmetric => index / scale,
            Coordinates::TfCropAndResize => {
                start * (input - 1.0) + index * (end - start) * (input - 1.0) / (output - 1.0)
            }
        }
    }
}
