//! Numbering the vectors of a tensor, so that consecutive threads take neighbours in memory.

use rtvm_kir::{Builder, CHUNK_BYTES, Index};

/// The coordinates of a row-major position. One past the end gives a coordinate past its extent.
pub fn spread(b: &mut Builder, position: &Index, extents: &[usize]) -> Vec<Index> {
    let outermost = extents.iter().position(|&extent| extent > 1).unwrap_or(extents.len().saturating_sub(1));
    [vec![Index::default(); outermost], b.unflatten(position, &extents[outermost..])].concat()
}

pub fn powers_of_two(least: usize, most: usize) -> impl Iterator<Item = usize> {
    (least.ilog2()..=most.ilog2()).map(|exponent| 1 << exponent)
}

/// No wider than one access, since each of several would use only a part of every sector. Bytes count as
/// two, for they are computed on in whole registers.
pub fn vector_widths(most_lanes: usize, element_bytes: usize) -> Vec<usize> {
    powers_of_two(1, most_lanes.min(CHUNK_BYTES / element_bytes.max(2))).collect()
}

/// Vectors of `lanes` along `axis`, in the order `[axes before.., runs, axes after.., vectors of a run]`.
pub struct Sweep {
    extents: Vec<usize>,
    axis: usize,
    lanes: usize,
}

impl Sweep {
    /// A run is `run` elements along the axis.
    pub fn new(shape: &[usize], axis: usize, lanes: usize, run: usize) -> Sweep {
        let (mut extents, vectors) = (shape.to_vec(), run.min(shape[axis]).div_ceil(lanes));
        extents[axis] = shape[axis].div_ceil(vectors * lanes);
        extents.push(vectors);
        Sweep { extents, axis, lanes }
    }

    /// With the whole axis as one run.
    pub fn along(shape: &[usize], axis: usize, lanes: usize) -> Sweep {
        Sweep::new(shape, axis, lanes, shape[axis])
    }

    pub fn vectors(&self) -> usize {
        self.extents.iter().product()
    }

    pub fn coordinates(&self, b: &mut Builder, position: &Index) -> Vec<Index> {
        let mut coordinates = spread(b, position, &self.extents);
        let within = coordinates.pop().expect("the run is an axis");
        coordinates[self.axis] = (&coordinates[self.axis] * self.extents[coordinates.len()] + within) * self.lanes;
        coordinates
    }
}
