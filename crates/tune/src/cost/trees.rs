//! Gradient-boosted regression trees, small enough to be fitted again between two rounds of trials.

use itertools::Itertools;

const TREES: usize = 48;
const DEPTH: usize = 4;
const LEARNING_RATE: f32 = 0.2;
const BINS: usize = 32;
/// Added to a leaf's weight, so that a leaf with little evidence stays near zero.
const SHRINKAGE: f32 = 1.0;
/// A split needs this many rows, and must remove this much squared error.
const FEWEST_ROWS: usize = 4;
const LEAST_GAIN: f32 = 1e-5;

pub(super) struct Example<'a> {
    pub features: &'a [f32],
    pub target: f32,
    pub weight: f32,
}

enum Tree {
    Leaf(f32),
    /// The first child takes values up to and including the threshold.
    Split {
        feature: usize,
        threshold: f32,
        children: Box<[Tree; 2]>,
    },
}

/// The default predicts zero.
#[derive(Default)]
pub(super) struct Forest {
    trees: Vec<Tree>,
}

impl Forest {
    /// Minimises the weighted squared error. All examples have the same number of features.
    pub fn fit(examples: &[Example]) -> Forest {
        let features = examples.first().map_or(0, |example| example.features.len());
        let columns = (0..features).filter_map(|feature| Column::of(examples, feature)).collect_vec();
        let mut errors = examples.iter().map(|example| (example.target, example.weight)).collect_vec();
        let mut rows = (0..examples.len()).collect_vec();
        Forest { trees: (0..TREES).map(|_| grow(&columns, &mut errors, &mut rows, DEPTH)).collect() }
    }

    pub fn predict(&self, features: &[f32]) -> f32 {
        let mut sum = 0.0;
        for mut tree in &self.trees {
            sum += loop {
                match tree {
                    Tree::Leaf(value) => break value,
                    Tree::Split { feature, threshold, children } => {
                        tree = &children[usize::from(features[*feature] > *threshold)];
                    }
                }
            };
        }
        sum
    }
}

/// One feature of all examples, sorted into bins.
struct Column {
    feature: usize,
    /// The upper ends of all bins but the last.
    thresholds: Vec<f32>,
    bins: Vec<u8>,
}

impl Column {
    /// `None` for a feature that is the same everywhere.
    fn of(examples: &[Example], feature: usize) -> Option<Column> {
        let values = || examples.iter().map(|example| example.features[feature]);
        let distinct = values().filter(|value| value.is_finite()).sorted_by(f32::total_cmp).dedup().collect_vec();
        let step = distinct.len().div_ceil(BINS).max(1);
        let thresholds = distinct.windows(2).step_by(step).map(|pair| pair[0].midpoint(pair[1])).collect_vec();
        let bins = values().map(|value| thresholds.partition_point(|&end| value > end) as u8).collect();
        (!thresholds.is_empty()).then_some(Column { feature, thresholds, bins })
    }
}

/// The weighted sum of some rows' errors, and their weight.
#[derive(Clone, Copy, Default)]
struct Sum {
    error: f32,
    weight: f32,
}

impl Sum {
    fn mean(self) -> f32 {
        self.error / (self.weight + SHRINKAGE)
    }

    /// The squared error that one leaf for these rows removes.
    fn gain(self) -> f32 {
        self.error * self.mean()
    }

    fn add(&mut self, (error, weight): (f32, f32)) {
        self.error += error * weight;
        self.weight += weight;
    }
}

/// Fits a tree to the (error, weight) of `rows`, and takes its predictions off those errors.
fn grow(columns: &[Column], errors: &mut [(f32, f32)], rows: &mut [usize], depth: usize) -> Tree {
    let mut total = Sum::default();
    rows.iter().for_each(|&row| total.add(errors[row]));
    let split = (depth > 0 && rows.len() >= FEWEST_ROWS).then(|| best_split(columns, errors, rows, total)).flatten();
    let Some((column, bin)) = split else {
        let value = LEARNING_RATE * total.mean();
        rows.iter().for_each(|&row| errors[row].0 -= value);
        return Tree::Leaf(value);
    };
    let middle = itertools::partition(&mut *rows, |&row| usize::from(column.bins[row]) <= bin);
    let (low, high) = rows.split_at_mut(middle);
    let children = Box::new([low, high].map(|rows| grow(columns, errors, rows, depth - 1)));
    Tree::Split { feature: column.feature, threshold: column.thresholds[bin], children }
}

fn best_split<'a>(
    columns: &'a [Column],
    errors: &[(f32, f32)],
    rows: &[usize],
    total: Sum,
) -> Option<(&'a Column, usize)> {
    let (mut best, mut best_gain) = (None, total.gain() + LEAST_GAIN);
    for column in columns {
        let mut histogram = [Sum::default(); BINS + 1];
        for &row in rows {
            histogram[usize::from(column.bins[row])].add(errors[row]);
        }
        let mut low = Sum::default();
        for (bin, sum) in histogram[..column.thresholds.len()].iter().enumerate() {
            low = Sum { error: low.error + sum.error, weight: low.weight + sum.weight };
            let high = Sum { error: total.error - low.error, weight: total.weight - low.weight };
            let gain = low.gain() + high.gain();
            if gain > best_gain {
                (best, best_gain) = (Some((column, bin)), gain);
            }
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn learns_an_interaction_and_predicts_points_it_has_not_seen() {
        let truth = |x: &[f32; 3]| x[0] / 20.0 + if x[0] > 9.0 && x[1] > 4.0 { 1.0 } else { 0.0 };
        let grid = (0..20).cartesian_product(0..10).map(|(a, b)| [a as f32, b as f32, 7.0]);
        let (unseen, seen): (Vec<_>, Vec<_>) = grid.partition(|x| (x[0] + x[1]) % 3.0 == 0.0);
        let examples = seen.iter().map(|x| Example { features: x, target: truth(x), weight: 1.0 }).collect_vec();
        let forest = Forest::fit(&examples);
        for x in &unseen {
            assert!((forest.predict(x) - truth(x)).abs() < 0.1, "{x:?}: {}", forest.predict(x));
        }
        assert_eq!(Forest::fit(&[]).predict(&unseen[0]), 0.0);
    }
}
