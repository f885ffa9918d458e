//! Addressing a tensor by its logical coordinates, whatever its layout.

use rtvm_ir::{Layout, Operand};
use rtvm_kir::{Access, BufferId, Builder, Index, Mask, Scalar, Type, Var};

/// A vector's place in a tensor: lane `i` is at `coordinates`, moved `i` along `axis`.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub coordinates: Vec<Index>,
    pub axis: usize,
    pub lanes: usize,
    pub mask: Mask,
}

impl Place {
    /// With the lanes from `end` on along the axis masked.
    pub fn until(coordinates: Vec<Index>, axis: usize, lanes: usize, end: impl Into<Index>) -> Place {
        Place { mask: Mask::First(end.into() - &coordinates[axis]), coordinates, axis, lanes }
    }

    pub fn ty(&self) -> Type {
        Type::f32(self.lanes)
    }

    /// A vector whose lanes are loaded one by one. A lane past a count repeats the last one that is counted.
    pub fn by_lanes(&self, b: &mut Builder, load: impl Fn(&mut Builder, &Place) -> Var) -> Var {
        let lane = |lane: usize| {
            let (step, mask) = match &self.mask {
                Mask::First(count) => (b.least(count - 1, lane), Mask::All),
                mask => (lane.into(), mask.clone()),
            };
            // Vectors along an axis that no tensor has are broadcasts.
            let mut coordinates = [&self.coordinates[..], &[0.into()]].concat();
            coordinates[self.axis] = &coordinates[self.axis] + step;
            (load(b, &Place { coordinates, axis: self.coordinates.len(), lanes: self.lanes, mask }), lane)
        };
        let lanes: Vec<_> = (0..self.lanes).map(lane).collect();
        b.lanes(Scalar::F32, lanes)
    }
}

/// How one axis of a tensor lies in memory, in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Axis {
    /// A stride of zero broadcasts.
    Strided(usize),
    /// Runs of `block` consecutive elements, `stride` apart. The last run is whole, even past `extent`.
    Blocked { block: usize, stride: usize, extent: usize },
}

impl Axis {
    pub fn offset(self, b: &mut Builder, at: &Index) -> Index {
        match self {
            Axis::Strided(stride) => at * stride,
            Axis::Blocked { block, stride, .. } => b.quotient(at, block) * stride + b.remainder(at, block),
        }
    }

    pub fn block(self) -> Option<usize> {
        if let Axis::Blocked { block, .. } = self { Some(block) } else { None }
    }

    /// What the axis's steps are ordered by, among other axes.
    pub fn outer_stride(self) -> usize {
        let (Axis::Strided(stride) | Axis::Blocked { stride, .. }) = self;
        stride
    }
}

/// The axes of a tensor that is broadcast to `rank`.
pub(crate) fn axes_of(shape: &[usize], operand: &Operand, rank: usize) -> Vec<Axis> {
    let strides = operand.strides(shape);
    let axis = |(at, &extent): (usize, &usize)| match operand.layout {
        _ if extent == 1 => Axis::Strided(0),
        Layout::Blocked(block) if at == 1 && block == extent => Axis::Strided(1),
        Layout::Blocked(block) if at == 1 && block > 1 => Axis::Blocked { block, stride: strides[at], extent },
        _ => Axis::Strided(strides[at]),
    };
    let mut axes = vec![Axis::Strided(0); rank.saturating_sub(shape.len())];
    axes.extend(shape.iter().enumerate().skip(shape.len().saturating_sub(rank)).map(axis));
    axes
}

/// A change to the axes of every view in a loop nest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reaxis {
    Swap(usize, usize),
    /// Adds an axis of extent one here.
    Insert(usize),
    /// Drops the axis. Either its extent is one, or [`steps_as_one`] holds and the next axis now spans both.
    Remove(usize),
}

impl Reaxis {
    pub fn apply<T>(self, axes: &mut Vec<T>, unit: T) {
        match self {
            Reaxis::Swap(a, b) => axes.swap(a, b),
            Reaxis::Insert(at) => axes.insert(at, unit),
            Reaxis::Remove(at) => drop(axes.remove(at)),
        }
    }
}

/// Whether an outer axis continues where an inner one of this extent ends.
pub(crate) fn steps_as_one(outer: Axis, inner: Axis, inner_extent: usize) -> bool {
    matches!((outer, inner), (Axis::Strided(outer), Axis::Strided(inner)) if outer == inner * inner_extent)
}

#[derive(Clone, Debug)]
pub(crate) struct View {
    pub buffer: BufferId,
    /// The tensor's first element.
    pub start: Index,
    pub axes: Vec<Axis>,
}

impl View {
    /// The element at these coordinates.
    pub fn offset(&self, b: &mut Builder, coordinates: &[Index]) -> Index {
        self.axes.iter().zip(coordinates).fold(self.start.clone(), |offset, (axis, at)| offset + axis.offset(b, at))
    }

    /// One access for the whole vector, or `None` if the vector may straddle two blocks.
    pub fn access(&self, b: &mut Builder, place: &Place) -> Option<Access> {
        let along = &place.coordinates[place.axis];
        let (stride, mask) = match self.axes.get(place.axis).copied().unwrap_or(Axis::Strided(0)) {
            // One element serves every lane, and a place's first lane is always inside the tensor.
            Axis::Strided(0) if matches!(place.mask, Mask::First(_)) => (0, Mask::All),
            Axis::Strided(stride) => (stride, place.mask.clone()),
            Axis::Blocked { block, extent, .. } => {
                if !along.is_multiple_of(place.lanes) || !block.is_multiple_of(place.lanes) {
                    return None;
                }
                let only_hides_padding = place.mask == Mask::First(Index::from(extent) - along);
                (1, if only_hides_padding { Mask::All } else { place.mask.clone() })
            }
        };
        Some(self.buffer.at(self.offset(b, &place.coordinates)).strided(stride).masked(mask))
    }

    pub fn load(&self, b: &mut Builder, place: &Place) -> Var {
        match self.access(b, place) {
            Some(access) => b.load(place.ty(), access),
            None => place.by_lanes(b, |b, lane| self.load(b, lane)),
        }
    }

    pub fn store(&self, b: &mut Builder, place: &Place, value: Var) {
        match self.access(b, place) {
            // An axis of extent one: only the first lane is real.
            Some(access) if access.stride == 0 && access.mask == Mask::All => {
                b.store(access.strided(1).masked(Mask::First(1.into())), value);
            }
            Some(access) => b.store(access, value),
            None => {
                let lanes = b.local("lanes", Scalar::F32, place.lanes);
                b.store(lanes.at(0), value);
                self.each_lane(b, place, |b, element, lane| {
                    let value = b.load(b.type_of(value), lanes.at(lane).broadcast());
                    b.store(element.masked(Mask::First(1.into())), value);
                });
            }
        }
    }

    fn each_lane(&self, b: &mut Builder, place: &Place, transfer: impl FnOnce(&mut Builder, Access, Index)) {
        let (count, condition) = match &place.mask {
            Mask::All => (place.lanes.into(), Default::default()),
            Mask::First(count) => (b.least(count, place.lanes), Default::default()),
            Mask::If(condition) => (place.lanes.into(), condition.clone()),
        };
        b.when(condition, |b| {
            b.repeat(count, |b, lane| {
                let mut coordinates = place.coordinates.clone();
                coordinates[place.axis] = &coordinates[place.axis] + &lane;
                let element = self.buffer.at(self.offset(b, &coordinates));
                transfer(b, element, lane);
            });
        });
    }
}
