//! Operators that read an image between its pixels.

use serde::{Deserialize, Serialize};

use super::rules::{Operands, by_bits, check_float};
use crate::error::ensure;
use crate::{DType, Result, TensorType};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Filter {
    /// Halves go to the even neighbour.
    Nearest,
    Linear,
    Cubic,
}

/// What lies beyond an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Border {
    Zeros,
    Edge,
    /// Mirrors about the centres of the outermost pixels.
    Reflect,
    /// Mirrors about their outer sides.
    Symmetric,
}

/// `(x: [N, C, spatial..], positions: [N, P, spatial rank])` gives `[N, C, P]`. Positions are in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sample {
    pub filter: Filter,
    pub border: Border,
}

impl Sample {
    pub(super) fn infer(self, [x, positions]: Operands<2>) -> Result<TensorType> {
        check_float(positions)?;
        let fits = matches!(&positions.shape[..], [images, _, rank]
            if x.rank() > 2 && images.may_equal(&x.shape[0]) && rank.may_equal(&(x.rank() - 2).into()));
        ensure!(fits, "the positions {positions} do not suit the images {x}");
        Ok(x.with_shape([&x.shape[..2], &positions.shape[1..2]].concat()))
    }
}

/// `(x: [N, C, H, W], regions: [R, 4], images: I64[R])` gives `[R, C, bins..]`. A region is `x1, y1, x2, y2`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RoiAlign {
    pub bins: [usize; 2],
    /// Along each axis of a bin, or 0 for one in each pixel.
    pub samples: usize,
    /// From the regions' units to pixels.
    pub scale: f32,
    /// Pixel centres lie at halves, and a region may be smaller than a pixel.
    #[serde(default)]
    pub half_pixel: bool,
    /// Takes the largest weighted neighbour in a bin, in place of the mean.
    #[serde(default)]
    pub max: bool,
}

by_bits!(RoiAlign: |op| (op.bins, op.samples, op.scale.to_bits(), op.half_pixel, op.max));

impl RoiAlign {
    pub(super) fn infer(self, [x, regions, images]: Operands<3>) -> Result<TensorType> {
        check_float(x)?;
        ensure!(self.scale.is_finite(), "expected a finite scale, found {}", self.scale);
        let fits = matches!((&regions.shape[..], &images.shape[..]), ([count, four], [listed])
            if count.may_equal(listed) && four.may_equal(&4.into()) && images.dtype == DType::I64 && x.rank() == 4);
        ensure!(fits, "expected images [N,C,H,W], regions [R,4] and indices i64[R], found {x}, {regions} and {images}");
        Ok(x.with_shape(vec![regions.shape[0].clone(), x.shape[1].clone(), self.bins[0].into(), self.bins[1].into()]))
    }
}
