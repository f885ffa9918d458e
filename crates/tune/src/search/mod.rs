//! Chooses which schedules of one task to measure next.

mod evolve;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use crate::cost::CostModel;
use crate::space::{Point, Space, Stratum};

/// A first knob with more values than this is a size, not a choice of structure.
const STRUCTURES: usize = 8;
/// The fastest measured points, and the model's favourites of the last round, that found the next population.
const FOUNDERS: usize = 16;
const SURVIVORS: usize = 64;
/// Random draws before a space is taken to have no valid point left.
const DRAWS: usize = 20_000;
/// Neighbours are mutants of so many of the fastest points, and are sought in so many draws.
const LEADERS: usize = 3;
const NEIGHBOUR_DRAWS: usize = 100;
/// Of the trials that go far afield, those that go to another structure.
const RIVAL_SHARE: f64 = 0.7;
/// A smaller improvement than this is noise.
const REAL_GAIN: f64 = 0.98;

/// How candidates are chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Strategy {
    /// An evolutionary search, ranked by the analytic and the learned cost model.
    #[default]
    Guided,
    /// Uniformly among the valid schedules: the yardstick for the other.
    Random,
}

pub(crate) struct Search {
    strategy: Strategy,
    random: StdRng,
    /// Measured before anything else: the default, and what records suggest.
    seeds: Vec<Point>,
    tried: HashSet<Point>,
    /// The kernels that those points build.
    kernels: HashSet<u64>,
    /// Handed out to runners, and not yet observed.
    in_hand: Vec<Point>,
    /// Fastest first.
    timed: Vec<(f64, Point)>,
    survivors: Vec<Point>,
    fruitless: usize,
}

impl Search {
    pub fn new(strategy: Strategy, seed: u64, seeds: Vec<Point>) -> Search {
        let random = StdRng::seed_from_u64(seed);
        Search {
            strategy,
            random,
            seeds,
            tried: HashSet::new(),
            kernels: HashSet::new(),
            in_hand: Vec::new(),
            timed: Vec::new(),
            survivors: Vec::new(),
            fruitless: 0,
        }
    }

    /// Notes that `point` has been tried. A later note without a time takes an earlier time back.
    pub fn observe(&mut self, space: &dyn Space, point: Point, seconds: Option<f64>) {
        self.in_hand.retain(|other| *other != point);
        self.kernels.extend(space.estimate(&point).map(|estimate| estimate.kernel));
        let improved = seconds.is_some_and(|new| self.timed.first().is_none_or(|(best, _)| new < best * REAL_GAIN));
        self.fruitless = if improved { 0 } else { self.fruitless + 1 };
        if !self.tried.insert(point.clone()) {
            self.timed.retain(|(_, timed)| *timed != point);
        }
        if let Some(seconds) = seconds {
            self.timed.insert(self.timed.partition_point(|(other, _)| *other <= seconds), (seconds, point));
        }
    }

    /// The measured points with their seconds, fastest first.
    pub fn timed(&self) -> &[(f64, Point)] {
        &self.timed
    }

    /// Trials since the last real improvement.
    pub fn fruitless(&self) -> usize {
        self.fruitless
    }

    pub fn untried_seeds(&self) -> Vec<Point> {
        self.seeds.iter().filter(|seed| !self.tried.contains(*seed)).unique().cloned().collect()
    }

    pub fn hand_out(&mut self, points: &[Point]) {
        self.in_hand.extend_from_slice(points);
    }

    /// Tells whether any of `points` were still in hand.
    pub fn take_back(&mut self, points: &[Point]) -> bool {
        self.in_hand.extract_if(.., |point| points.contains(point)).count() > 0
    }

    pub fn in_hand(&self) -> usize {
        self.in_hand.len()
    }

    /// Whether a runner has a seed in hand. Nothing may be proposed until it is back.
    pub fn awaits_seeds(&self) -> bool {
        self.in_hand.iter().any(|point| self.seeds.contains(point))
    }

    /// Up to `count` valid points whose kernels are neither tried nor in hand; none when the space is used up.
    pub fn propose(&mut self, space: &dyn Space, model: &CostModel, count: usize) -> Vec<Point> {
        let seeds = self.untried_seeds();
        if !seeds.is_empty() {
            return seeds.into_iter().take(count).collect();
        }
        let mut batch = Batch { space, taken: self.kernels.clone(), points: Vec::new() };
        batch.taken.extend(self.in_hand.iter().filter_map(|point| Some(space.estimate(point)?.kernel)));
        if self.strategy == Strategy::Guided {
            self.guide(model, &mut batch, count);
        }
        while batch.points.len() < count && self.add_any(&mut batch) {}
        batch.points
    }

    fn guide(&mut self, model: &CostModel, batch: &mut Batch, count: usize) {
        let space = batch.space;
        let structures = space.knobs().first().filter(|values| (2..=STRUCTURES).contains(&values.len()));
        let structures = structures.map_or(&[][..], Vec::as_slice);
        let first_round = self.tried.len() + self.in_hand.len() <= self.seeds.len();
        if first_round {
            // The analytic model errs differently for each algorithm, so it is not trusted to choose between them.
            for &structure in structures.iter().take(count) {
                self.add_best_of(structure, model, batch);
            }
        }
        let mut ranked = evolve::ranked(space, model, self.founders(), &mut self.random);
        ranked.retain(|(_, point)| !self.tried.contains(point));
        self.survivors = ranked.iter().take(SURVIVORS).map(|(_, point)| point.clone()).collect();

        // Points of equal cost look alike to the model, and one of them teaches it as much as all.
        let mut favourites = ranked.into_iter().dedup_by(|a, b| a.0 == b.0).map(|(_, point)| point);
        for slot in batch.points.len()..count {
            // The model cannot see what its features leave out, so some trials go where it does not point.
            let explored = match slot % 8 {
                _ if first_round => false,
                3 | 5 => self.add_neighbour(batch),
                7 => match self.rival(structures) {
                    Some(structure) => self.add_best_of(structure, model, batch),
                    None => self.add_any(batch),
                },
                _ => false,
            };
            if !explored {
                batch.add_first(&mut favourites);
            }
        }
    }

    fn founders(&self) -> Vec<Point> {
        let fastest = self.timed.iter().take(FOUNDERS).map(|(_, point)| point);
        fastest.chain(&self.seeds).chain(&self.survivors).cloned().collect()
    }

    /// More often than not, a structure other than the fastest point's.
    fn rival(&mut self, structures: &[i64]) -> Option<i64> {
        let leader = self.timed.first()?.1.first()?;
        let rivals = structures.iter().filter(|&structure| structure != leader);
        rivals.choose(&mut self.random).copied().filter(|_| self.random.random_bool(RIVAL_SHARE))
    }

    fn add_best_of(&mut self, structure: i64, model: &CostModel, batch: &mut Batch) -> bool {
        let own = self.timed.iter().map(|(_, point)| point).filter(|point| point[0] == structure).take(FOUNDERS);
        let mut founders = own.cloned().chain(self.founders()).collect_vec();
        founders.iter_mut().for_each(|point| point[0] = structure);
        let ranked = evolve::ranked(&Stratum::of(batch.space, structure), model, founders, &mut self.random);
        batch.add_first(ranked.into_iter().map(|(_, point)| point))
    }

    fn add_neighbour(&mut self, batch: &mut Batch) -> bool {
        let (space, fastest) = (batch.space, &self.timed[..self.timed.len().min(LEADERS)]);
        let mutant = |_| Some(evolve::mutate(space, &fastest.choose(&mut self.random)?.1, &mut self.random));
        batch.add_first((0..NEIGHBOUR_DRAWS).filter_map(mutant))
    }

    fn add_any(&mut self, batch: &mut Batch) -> bool {
        let space = batch.space;
        if space.size() > evolve::SMALL_SPACE {
            return batch.add_first((0..DRAWS).map(|_| evolve::any_point(space, &mut self.random)));
        }
        let mut points = space.points().collect_vec();
        points.shuffle(&mut self.random);
        batch.add_first(points)
    }
}

/// The points of one round.
struct Batch<'a> {
    space: &'a dyn Space,
    /// The kernels of these points, and of all that have been tried.
    taken: HashSet<u64>,
    points: Vec<Point>,
}

impl Batch<'_> {
    /// Adds the first of `candidates` that is valid and builds a new kernel, if there is one.
    fn add_first(&mut self, candidates: impl IntoIterator<Item = Point>) -> bool {
        let is_new = |point: &Point| self.space.estimate(point).is_some_and(|found| self.taken.insert(found.kernel));
        candidates.into_iter().find(is_new).map(|point| self.points.push(point)).is_some()
    }
}
