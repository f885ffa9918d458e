//! Non-maximum suppression.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rtvm_ir::{DType, NonMaxSuppression, Tensor};

use crate::cast;
use crate::number::Number;

/// The low and high ends of a box along its two axes.
type Sides = [[f32; 2]; 2];

/// The boxes that are compared at once.
const BATCH: usize = 8;
/// Kept boxes are filed by where they start, in a grid of at most so many cells along each axis.
const MOST_CELLS: usize = 12;
const BOXES_IN_A_CELL: usize = 16;

pub(crate) fn non_max_suppression(op: &NonMaxSuppression, operands: &[&Tensor]) -> Tensor {
    let (classes, count) = (operands[1].shape()[1], operands[1].shape()[2]);
    let [boxes, scores] = [0, 1].map(|index| cast(operands[index], DType::F32));
    let [most, most_overlap, least_score] = [2, 3, 4].map(|index| operands[index].to_f64_vec()[0]);
    let side = |a: f32, b: f32| if op.centred { [a - b / 2.0, a + b / 2.0] } else { [a.min(b), a.max(b)] };
    let boxes: Vec<Sides> =
        boxes.as_slice().as_chunks().0.iter().map(|&[a, b, c, d]| [side(a, c), side(b, d)]).collect();
    // No overlap is below zero, so under a negative limit the first box hides all others.
    let most = if most_overlap < 0.0 { (most as usize).min(1) } else { most as usize };
    let mut selected = Vec::new();
    for (row, scores) in scores.as_slice::<f32>().chunks(count.max(1)).enumerate() {
        let boxes = &boxes[row / classes * count..];
        let passing = scores.iter().enumerate().filter(|(_, score)| f64::from(**score) > least_score);
        // A heap orders only as many as are looked at.
        let mut candidates: BinaryHeap<_> = passing.map(|(index, score)| (score.rank(), Reverse(index))).collect();
        let mut kept = Kept::new(candidates.iter().map(|(_, index)| boxes[index.0]), most);
        let by_score = std::iter::from_fn(|| candidates.pop()).map(|(_, index)| index.0);
        for index in by_score.filter(|&index| kept.admits(boxes[index], most_overlap as f32)).take(most) {
            selected.extend([row / classes, row % classes, index].map(|x| x as i64));
        }
    }
    Tensor::from_vec([selected.len() / 3, 3], selected)
}

/// The boxes chosen so far. Neighbours share a group, so that one comparison with its bounds rules all of them out.
struct Kept {
    /// Where the candidates start, along each axis.
    starts: Sides,
    cells_per_axis: usize,
    /// The number of each cell's group.
    cells: Vec<Option<usize>>,
    bounds: Vec<Sides>,
    groups: Vec<Group>,
}

/// Each batch has a vector for each side. Its unused places hold boxes without area.
#[derive(Default)]
struct Group {
    batches: Vec<[[f32; BATCH]; 4]>,
    len: usize,
}

const NOWHERE: Sides = [[f32::INFINITY, f32::NEG_INFINITY]; 2];

impl Kept {
    fn new(candidates: impl ExactSizeIterator<Item = Sides>, most: usize) -> Kept {
        let cells_per_axis = (candidates.len().min(most) / BOXES_IN_A_CELL).isqrt().clamp(1, MOST_CELLS);
        let starts = candidates.fold(NOWHERE, |all, sides| around(all, sides.map(|[low, _]| [low, low])));
        Kept { starts, cells_per_axis, cells: vec![None; cells_per_axis.pow(2)], bounds: vec![], groups: vec![] }
    }

    /// Keeps the box, unless its intersection over union with one that is kept is above `most`.
    fn admits(&mut self, sides: Sides, most: f32) -> bool {
        // Such a box neither hides another nor is hidden.
        if area(sides) == 0.0 {
            return true;
        }
        let is_near = |bounds: &Sides| (0..2).all(|at| (bounds[at][0] < sides[at][1]) & (sides[at][0] < bounds[at][1]));
        if self.bounds.iter().zip(&self.groups).any(|(bounds, group)| is_near(bounds) && group.hides(sides, most)) {
            return false;
        }
        let [row, column] = [0, 1].map(|at| {
            let share = (sides[at][0] - self.starts[at][0]) / (self.starts[at][1] - self.starts[at][0]);
            ((share * self.cells_per_axis as f32) as usize).min(self.cells_per_axis - 1)
        });
        let number = *self.cells[row * self.cells_per_axis + column].get_or_insert_with(|| {
            self.bounds.push(NOWHERE);
            self.groups.push(Group::default());
            self.groups.len() - 1
        });
        self.bounds[number] = around(self.bounds[number], sides);
        self.groups[number].push(sides);
        true
    }
}

impl Group {
    fn push(&mut self, sides: Sides) {
        self.batches.resize(self.len / BATCH + 1, Default::default());
        let batch = &mut self.batches[self.len / BATCH];
        batch.iter_mut().zip(sides.as_flattened()).for_each(|(all, &side)| all[self.len % BATCH] = side);
        self.len += 1;
    }

    fn hides(&self, sides: Sides, most: f32) -> bool {
        let own = area(sides);
        self.batches.iter().any(|[a, b, c, d]| {
            let mut overlaps = [0.0; BATCH];
            for (at, overlap) in overlaps.iter_mut().enumerate() {
                let other = [[a[at], b[at]], [c[at], d[at]]];
                let shared = area([common(sides[0], other[0]), common(sides[1], other[1])]);
                *overlap = shared / (area(other) + own - shared);
            }
            overlaps.iter().fold(false, |hidden, &overlap| hidden | (overlap > most))
        })
    }
}

fn around(a: Sides, b: Sides) -> Sides {
    [0, 1].map(|at| [a[at][0].min(b[at][0]), a[at][1].max(b[at][1])])
}

#[inline]
fn common(a: [f32; 2], b: [f32; 2]) -> [f32; 2] {
    [if a[0] > b[0] { a[0] } else { b[0] }, if a[1] < b[1] { a[1] } else { b[1] }]
}

#[inline]
fn area([a, b]: Sides) -> f32 {
    let length = |[low, high]: [f32; 2]| if high - low > 0.0 { high - low } else { 0.0 };
    length(a) * length(b)
}
