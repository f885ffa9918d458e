//! The sliding window that convolution and pooling share.

use serde::{Deserialize, Serialize};

use crate::error::ensure;
use crate::{Dim, Result};

/// Bounds strides, dilations and kernels, so that arithmetic on them cannot overflow and lists of taps stay small.
const LARGEST_STEP: usize = 1 << 20;

/// One entry for each spatial axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Window {
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    /// Before and after. Symbolic only where the padding follows a symbolic extent.
    pub pads: Vec<[Dim; 2]>,
}

/// One spatial axis of a window over static shapes. Tap `k` of output `o` reads `o * stride + k * dilation - pad_begin`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowAxis {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub pad_begin: usize,
    pub pad_end: usize,
}

impl Window {
    /// Stride 1, no dilation and no padding on `rank` spatial axes.
    pub fn dense(rank: usize) -> Self {
        Self { strides: vec![1; rank], dilations: vec![1; rank], pads: vec![[Dim::ZERO, Dim::ZERO]; rank] }
    }

    /// Pads so that each output extent is `ceil(input / stride)`. An odd unit goes after if `upper`, else before.
    pub fn with_same_padding(mut self, input: &[Dim], kernel: &[Dim], upper: bool) -> Result<Self> {
        self.pads = vec![[Dim::ZERO, Dim::ZERO]; input.len()];
        self.check(input.len(), kernel)?;
        for (axis, extent) in input.iter().enumerate() {
            let stride = self.strides[axis] as i64;
            let reach = (extent.div_ceil(stride) - 1) * stride + self.span(axis, &kernel[axis]);
            let total = (reach - extent).maximum(&Dim::ZERO);
            let less = total.div_floor(2);
            let more = total - &less;
            self.pads[axis] = if upper { [less, more] } else { [more, less] };
        }
        Ok(self)
    }

    /// The window's numbers, given the spatial extents of a static node's input, kernel and output.
    pub fn axes(&self, input: &[usize], kernel: &[usize], output: &[usize]) -> Vec<WindowAxis> {
        let axis = |(axis, [before, after]): (usize, &[Dim; 2])| WindowAxis {
            input: input[axis],
            output: output[axis],
            kernel: kernel[axis],
            stride: self.strides[axis],
            dilation: self.dilations[axis],
            pad_begin: before.extent(),
            pad_end: after.extent(),
        };
        self.pads.iter().enumerate().map(axis).collect()
    }

    pub(super) fn output(&self, input: &[Dim], kernel: &[Dim], ceil_mode: bool) -> Result<Vec<Dim>> {
        self.check(input.len(), kernel)?;
        let extent = |(axis, [before, after]): (usize, &[Dim; 2])| {
            let (stride, span) = (self.strides[axis] as i64, self.span(axis, &kernel[axis]));
            let padded = &input[axis] + before + after;
            let room = &padded - &span;
            let mut extent = room.div_floor(stride) + 1;
            if ceil_mode {
                // The extra window counts only if it starts before the trailing padding.
                let starts = (&input[axis] + before).div_ceil(stride);
                extent = (room.div_ceil(stride) + 1).minimum(&starts.maximum(&extent));
            }
            let fits = extent.as_i64().is_none_or(|extent| extent > 0);
            ensure!(fits, "a window of {span} does not fit the padded extent {padded} of axis {}", axis + 2);
            Ok(extent)
        };
        self.pads.iter().enumerate().map(extent).collect()
    }

    pub(super) fn span(&self, axis: usize, kernel: &Dim) -> Dim {
        (kernel - 1) * self.dilations[axis] + 1
    }

    pub(super) fn check(&self, rank: usize, kernel: &[Dim]) -> Result<()> {
        let lengths = [kernel.len(), self.strides.len(), self.dilations.len(), self.pads.len()];
        ensure!(
            lengths == [rank; 4],
            "expected a kernel, strides, dilations and pads for {rank} axes, found {lengths:?}"
        );
        let steps = self.strides.iter().chain(&self.dilations).copied().chain(kernel.iter().filter_map(Dim::as_usize));
        for step in steps {
            ensure!((1..=LARGEST_STEP).contains(&step), "a kernel size, stride or dilation of {step} is out of range");
        }
        for pad in self.pads.iter().flatten().filter_map(Dim::as_i64) {
            ensure!((0..=LARGEST_STEP as i64).contains(&pad), "a padding of {pad} is out of range");
        }
        Ok(())
    }
}
