//! Rearranging constant weights into the order in which a kernel reads them.

use std::ops::Range;

use rtvm_ir::{DType, Precision, Task, Tensor, bf16, f16};
use rtvm_kir::round_to_tf32;

/// Parts of about this many elements are worth a thread's while, and little to hold twice.
const PART_ELEMENTS: usize = 1 << 18;

/// For weights that are multiplied in fp32. A lower precision then only halves their bytes, which tf32 does not.
pub(crate) fn precision_without_tf32(task: &Task) -> Precision {
    if task.precision == Precision::Tf32 { Precision::Fp32 } else { task.precision }
}

/// The numbers of the axes that [`SourceAxis::of_weights`] gives.
pub(crate) const FILTER: usize = 0;
pub(crate) const CHANNEL: usize = 1;
pub(crate) const TAP: usize = 2;

/// An axis of the source. Indices past its extent read as zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SourceAxis {
    pub extent: usize,
    pub stride: usize,
}

impl SourceAxis {
    /// A convolution's dense weights.
    pub fn of_weights(filters: usize, channels: usize, taps: usize) -> [SourceAxis; 3] {
        [(filters, channels * taps), (channels, taps), (taps, 1)].map(|(extent, stride)| SourceAxis { extent, stride })
    }
}

/// An axis of the packed array. Each of its steps moves `step` places along the source axis `along`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PackedAxis {
    pub extent: usize,
    pub along: usize,
    pub step: usize,
}

/// A tiling and reordering of a tensor's axes, padded with zeros and rounded to a precision.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    source: Vec<SourceAxis>,
    /// Outermost first.
    axes: Vec<PackedAxis>,
    precision: Precision,
    /// If the source holds `i8` or `i16`, which of those it is packed as.
    integers: Option<DType>,
    /// The bits of two matrices `D` and `A`, if each window of taps `w` is replaced by `D w A'`.
    tap_transform: Option<[Vec<Vec<u32>>; 2]>,
    /// How many of the outermost axes repeat the packing for further slices of the source.
    repeats: usize,
}

/// A piece of a packing that can be done alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    /// In elements. It covers all that the part reads. Parts may overlap here.
    pub source: Range<usize>,
    /// In bytes. Parts follow one another here, and cover the whole.
    pub packed: Range<usize>,
    /// The part's slabs: positions among the packing's outer axes.
    slabs: Range<usize>,
}

impl Packing {
    /// `axes` holds `(extent, along, step)`, and has two or more.
    pub(crate) fn new(source: &[SourceAxis], axes: &[(usize, usize, usize)], precision: Precision) -> Packing {
        let axes = axes.iter().map(|&(extent, along, step)| PackedAxis { extent, along, step }).collect();
        Packing { source: source.to_vec(), axes, precision, integers: None, tap_transform: None, repeats: 0 }
    }

    /// For Winograd's algorithm. The taps must come next after the first axis; they grow to the product of the matrices' rows.
    pub(crate) fn with_taps_transformed(self, matrices: [Vec<Vec<f32>>; 2]) -> Packing {
        let bits = |row: Vec<f32>| row.into_iter().map(f32::to_bits).collect();
        Packing { tap_transform: Some(matrices.map(|matrix| matrix.into_iter().map(bits).collect())), ..self }
    }

    /// The same for each of `count` slices of a larger source, which lie `stride` apart.
    pub(crate) fn repeated(mut self, count: usize, stride: usize) -> Packing {
        self.axes.insert(0, PackedAxis { extent: count, along: self.source.len(), step: 1 });
        self.source.push(SourceAxis { extent: count, stride });
        Packing { repeats: self.repeats + 1, ..self }
    }

    pub(crate) fn of_integers(self, integers: Option<DType>) -> Packing {
        Packing { integers, ..self }
    }

    /// From a packing that ends with filters and then their channels: each vector of filters has its channels in turn.
    pub(crate) fn in_planes(mut self, lanes: usize) -> Packing {
        let at = self.axes.len() - 2;
        let filters = self.axes[at];
        self.axes[at] = PackedAxis { extent: filters.extent / lanes, step: filters.step * lanes, ..filters };
        self.axes.push(PackedAxis { extent: lanes, ..filters });
        self
    }

    pub fn storage(&self) -> DType {
        self.integers.unwrap_or(self.precision.storage())
    }

    pub fn elements(&self) -> usize {
        self.grown(self.axes.iter().map(|axis| axis.extent).product())
    }

    /// What so many gathered elements become.
    fn grown(&self, gathered: usize) -> usize {
        self.tap_transform.iter().flatten().fold(gathered, |len, matrix| len / matrix[0].len() * matrix.len())
    }

    /// The bytes that transforming the taps adds.
    pub fn growth(&self) -> usize {
        self.bytes().saturating_sub(self.axes.iter().map(|axis| axis.extent).product::<usize>() * self.storage().size())
    }

    pub fn bytes(&self) -> usize {
        self.elements() * self.storage().size()
    }

    /// Fills all [`Packing::bytes`] of `packed`.
    pub fn pack(&self, tensor: &Tensor, packed: &mut [u8]) {
        for part in self.parts() {
            self.pack_part(tensor, &part, &mut packed[part.packed.clone()]);
        }
    }

    pub fn parts(&self) -> Vec<Part> {
        let (outer, inner) = self.split();
        let slab = self.grown(inner.iter().map(|axis| axis.extent).product());
        let (slabs, slab_bytes) = (self.elements() / slab, slab * self.storage().size());
        let reach: usize =
            inner.iter().map(|axis| (axis.extent - 1) * axis.step * self.source[axis.along].stride).sum();
        let len = 1 + self.source.iter().map(|axis| (axis.extent - 1) * axis.stride).sum::<usize>();
        let part = |slabs: Range<usize>| {
            let starts = slabs.clone().map(|slab| self.offset(&self.position(outer, slab)));
            let (first, last) = starts.fold((len, 0), |(first, last), start| (first.min(start), last.max(start)));
            let source = first..(last + reach + 1).min(len);
            Part { source, packed: slabs.start * slab_bytes..slabs.end * slab_bytes, slabs }
        };
        let together = PART_ELEMENTS.div_ceil(slab);
        (0..slabs).step_by(together).map(|first| part(first..slabs.min(first + together))).collect()
    }

    /// `packed` is the part's own range.
    pub fn pack_part(&self, tensor: &Tensor, part: &Part, packed: &mut [u8]) {
        let (outer, inner) = self.split();
        let mut slab = vec![0.0; inner.iter().map(|axis| axis.extent).product()];
        for (number, bytes) in part.slabs.clone().zip(packed.chunks_mut(self.grown(slab.len()) * self.storage().size()))
        {
            let position = &mut self.position(outer, number);
            match tensor.dtype() {
                DType::I8 => self.gather::<i8>(tensor.as_slice(), inner, position, &mut slab),
                DType::I16 => self.gather::<i16>(tensor.as_slice(), inner, position, &mut slab),
                _ => self.gather::<f32>(tensor.as_slice(), inner, position, &mut slab),
            }
            match &self.tap_transform {
                None => self.round_into(&slab, bytes),
                Some(matrices) => self.transform_into(matrices, &slab, bytes),
            }
        }
    }

    /// `slab` holds one plane for each tap, and `bytes` gets one for each position of the transformed window.
    fn transform_into(&self, [down, across]: &[Vec<Vec<u32>>; 2], slab: &[f32], bytes: &mut [u8]) {
        const PIECE: usize = 256;
        let (width, size) = (across[0].len(), self.storage().size());
        let plane = slab.len() / down[0].len() / width;
        let (mut columns, mut mixed) = (vec![[0.0; PIECE]; width], [0.0; PIECE]);
        for start in (0..plane).step_by(PIECE) {
            let len = PIECE.min(plane - start);
            for (row, factors) in down.iter().enumerate() {
                for (tap, column) in columns.iter_mut().enumerate() {
                    mix(factors, |line| &slab[(line * width + tap) * plane + start..][..len], column);
                }
                for (column, factors) in across.iter().enumerate() {
                    mix(factors, |tap| &columns[tap], &mut mixed[..len]);
                    self.round_into(
                        &mixed[..len],
                        &mut bytes[((row * across.len() + column) * plane + start) * size..],
                    );
                }
            }
        }
    }

    /// The axes that number the slabs, and those within a slab.
    fn split(&self) -> (&[PackedAxis], &[PackedAxis]) {
        let slab = |from: &usize| self.axes[*from..].iter().map(|axis| axis.extent).product::<usize>();
        let last = self.axes.len() - 2;
        self.axes.split_at(match self.tap_transform {
            Some(_) => self.repeats + 1,
            None => (0..last).find(|from| slab(from) <= PART_ELEMENTS / 4).unwrap_or(last),
        })
    }

    /// Where a slab starts along each source axis.
    fn position(&self, outer: &[PackedAxis], mut slab: usize) -> Vec<usize> {
        let mut position = vec![0; self.source.len()];
        for axis in outer.iter().rev() {
            position[axis.along] += slab % axis.extent * axis.step;
            slab /= axis.extent;
        }
        position
    }

    fn offset(&self, position: &[usize]) -> usize {
        position.iter().zip(&self.source).map(|(at, axis)| at * axis.stride).sum()
    }

    /// How many of the axis's steps from this position stay inside the source.
    fn steps_inside(&self, axis: &PackedAxis, position: &[usize]) -> usize {
        self.source[axis.along].extent.saturating_sub(position[axis.along]).div_ceil(axis.step).min(axis.extent)
    }

    fn gather<T: Copy + Into<f32>>(
        &self,
        source: &[T],
        axes: &[PackedAxis],
        position: &mut [usize],
        packed: &mut [f32],
    ) {
        if position.iter().zip(&self.source).any(|(at, axis)| *at >= axis.extent) {
            return packed.fill(0.0);
        }
        let stride = |axis: &PackedAxis| axis.step * self.source[axis.along].stride;
        let copy_row = |row: &mut [f32], start: usize, axis: &PackedAxis, inside: usize| {
            let (values, padding) = row.split_at_mut(inside);
            let (source, stride) = (&source[start..], stride(axis));
            values.iter_mut().enumerate().for_each(|(at, value)| *value = source[at * stride].into());
            padding.fill(0.0);
        };
        match axes {
            [axis] => copy_row(packed, self.offset(position), axis, self.steps_inside(axis, position)),
            [rows, columns] if rows.along != columns.along => {
                let (start, inside) = (self.offset(position), self.steps_inside(columns, position));
                let (values, padding) = packed.split_at_mut(self.steps_inside(rows, position) * columns.extent);
                for (at, row) in values.chunks_exact_mut(columns.extent).enumerate() {
                    copy_row(row, start + at * stride(rows), columns, inside);
                }
                padding.fill(0.0);
            }
            [axis, inner @ ..] => {
                let start = position[axis.along];
                for (at, piece) in packed.chunks_exact_mut(packed.len() / axis.extent).enumerate() {
                    position[axis.along] = start + at * axis.step;
                    self.gather(source, inner, position, piece);
                }
                position[axis.along] = start;
            }
            [] => unreachable!("a slab has two axes or more"),
        }
    }

    fn round_into(&self, values: &[f32], bytes: &mut [u8]) {
        fn write<const N: usize>(values: &[f32], bytes: &mut [u8], encode: impl Fn(f32) -> [u8; N]) {
            bytes.as_chunks_mut().0.iter_mut().zip(values).for_each(|(bytes, &value)| *bytes = encode(value));
        }
        match self.precision {
            _ if self.integers == Some(DType::I8) => write(values, bytes, |value| (value as i8).to_le_bytes()),
            _ if self.integers.is_some() => write(values, bytes, |value| (value as i16).to_le_bytes()),
            Precision::Fp32 | Precision::Int8 => write(values, bytes, f32::to_le_bytes),
            Precision::Tf32 => write(values, bytes, |value| round_to_tf32(value).to_le_bytes()),
            Precision::Fp16 => write(values, bytes, |value| f16::from_f32(value).to_le_bytes()),
            Precision::Bf16 => write(values, bytes, |value| bf16::from_f32(value).to_le_bytes()),
        }
    }
}

/// The sum of the planes times their factors, taking up to three at a time.
fn mix<'a>(factors: &[u32], plane: impl Fn(usize) -> &'a [f32], mixed: &mut [f32]) {
    let mut terms = factors.iter().map(|&bits| f32::from_bits(bits)).enumerate().filter(|term| term.1 != 0.0);
    let mut is_first = true;
    while let Some(first) = terms.next() {
        let mut next = || terms.next().unwrap_or((first.0, 0.0));
        let [(x, a), (y, b), (z, c)] = [first, next(), next()];
        let sums = itertools::izip!(plane(x), plane(y), plane(z)).map(|(x, y, z)| a * x + b * y + c * z);
        if std::mem::take(&mut is_first) {
            mixed.iter_mut().zip(sums).for_each(|(mixed, sum)| *mixed = sum);
        } else {
            mixed.iter_mut().zip(sums).for_each(|(mixed, sum)| *mixed += sum);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The transpose of a matrix, in panels of four columns.
    fn panels(rows: usize, columns: usize, precision: Precision) -> (Packing, Tensor) {
        let source = [SourceAxis { extent: rows, stride: columns }, SourceAxis { extent: columns, stride: 1 }];
        let packing = Packing::new(&source, &[(rows.div_ceil(4), 0, 4), (columns, 1, 1), (4, 0, 1)], precision);
        (packing, Tensor::from_vec([rows, columns], (1..=rows * columns).map(|value| value as f32).collect()))
    }

    #[test]
    fn pads_the_last_panel_and_rounds() {
        let (packing, tensor) = panels(5, 2, Precision::Fp16);
        let mut bytes = vec![0xff; packing.bytes()];
        packing.pack(&tensor, &mut bytes);
        let packed: Vec<f32> = bytes.as_chunks().0.iter().map(|&half| f16::from_le_bytes(half).to_f32()).collect();
        assert_eq!(packed, [1., 3., 5., 7., 2., 4., 6., 8., 9., 0., 0., 0., 10., 0., 0., 0.]);
    }

    #[test]
    fn parts_cover_the_whole_and_name_what_they_read() {
        let (packing, tensor) = panels(1001, 700, Precision::Fp32);
        let parts = packing.parts();
        assert_eq!(parts.len(), 3);
        let mut end = 0;
        for part in parts {
            assert_eq!(std::mem::replace(&mut end, part.packed.end), part.packed.start);
            let mut bytes = vec![0; part.packed.len()];
            packing.pack_part(&tensor, &part, &mut bytes);
            let read = bytes.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word) as usize).filter(|&v| v > 0);
            let (first, last) = itertools::Itertools::minmax(read).into_option().unwrap();
            assert_eq!(part.source, first - 1..last);
        }
        assert_eq!(end, packing.bytes());
    }
}
