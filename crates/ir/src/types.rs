//! The types of values.

use std::fmt;

use itertools::Itertools;

use crate::error::ensure;
use crate::{DType, Dim, Error, Result};

const HIGHEST_RANK: usize = 32;
const MOST_ELEMENTS: i64 = 1 << 48;
/// Bounds the polynomial that is a symbolic type's number of elements.
const MOST_TERMS: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorType {
    pub dtype: DType,
    pub shape: Vec<Dim>,
}

impl TensorType {
    pub fn new(dtype: DType, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Self {
        Self { dtype, shape: shape.into_iter().map(Into::into).collect() }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn elements(&self) -> Dim {
        self.shape.iter().product()
    }

    /// The shape, if no extent is symbolic.
    pub fn static_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(Dim::as_usize).collect()
    }

    /// The shape of a value in a specialised graph or a task.
    ///
    /// # Panics
    /// If an extent is symbolic.
    pub fn extents(&self) -> Vec<usize> {
        self.shape.iter().map(Dim::extent).collect()
    }

    /// Refuses types that no tensor can have, so that later arithmetic on extents cannot overflow.
    pub fn check(&self) -> Result<()> {
        ensure!(self.rank() <= HIGHEST_RANK, "a rank of {} is above the limit of {HIGHEST_RANK}", self.rank());
        let mut elements = 1i64;
        let mut terms = 1usize;
        for extent in &self.shape {
            terms = terms.saturating_mul(extent.term_count());
            ensure!(extent.is_tractable() && terms <= MOST_TERMS, "the shape is too involved; fix the inputs' shapes");
            let number = extent.as_i64().unwrap_or(1);
            ensure!(number >= 0, "{self} has a negative extent");
            elements = elements.saturating_mul(number.max(1));
        }
        ensure!(elements <= MOST_ELEMENTS, "{self} has too many elements");
        Ok(())
    }

    pub(crate) fn with_shape(&self, shape: Vec<Dim>) -> Self {
        Self { dtype: self.dtype, shape }
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.dtype, self.shape.iter().format(","))
    }
}

/// The shape that `a` and `b` broadcast to, by NumPy's rule.
pub fn broadcast_shapes(a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (extent, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        *extent = extent.broadcast(other).ok_or_else(|| {
            Error::Invalid(format!("shapes [{}] and [{}] do not broadcast", a.iter().format(","), b.iter().format(",")))
        })?;
    }
    Ok(shape)
}
