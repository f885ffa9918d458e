//! Finds the points of a space that the cost model likes best.

use std::collections::HashSet;

use itertools::Itertools;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::cost::CostModel;
use crate::space::{Point, Space};

/// A space no larger than this is ranked whole.
pub(super) const SMALL_SPACE: f64 = 2048.0;
const IMMIGRANTS: usize = 192;
const GENERATIONS: usize = 5;
const PARENTS: usize = 48;
const CHILDREN: usize = 256;
const CROSSOVER_SHARE: f64 = 0.25;
/// Of mutations, those that move a knob to a neighbouring value, and those that then stop.
const STEP_SHARE: f64 = 0.7;
const SINGLE_SHARE: f64 = 0.6;

/// Valid points with their costs, cheapest first: what a few generations from `founders` have met.
pub(super) fn ranked(
    space: &dyn Space,
    model: &CostModel,
    founders: Vec<Point>,
    random: &mut StdRng,
) -> Vec<(f64, Point)> {
    let mut seen = HashSet::new();
    let mut admit = |population: &mut Vec<(f64, Point)>, points: Vec<Point>| {
        let new = points.into_iter().filter(|point| seen.insert(point.clone()));
        population.extend(new.filter_map(|point| Some((model.cost(&space.estimate(&point)?), point))));
        population.sort_by(|a, b| a.0.total_cmp(&b.0));
    };
    let mut population = Vec::new();
    if space.size() <= SMALL_SPACE {
        admit(&mut population, space.points().collect());
        return population;
    }
    admit(&mut population, founders);
    admit(&mut population, (0..IMMIGRANTS).map(|_| any_point(space, random)).collect());
    for _ in 0..GENERATIONS {
        let parents = &population[..population.len().min(PARENTS)];
        let children = (0..CHILDREN).filter_map(|_| breed(space, parents, random)).collect();
        admit(&mut population, children);
    }
    population
}

/// A uniformly random point, valid or not.
pub(super) fn any_point(space: &dyn Space, random: &mut StdRng) -> Point {
    space.knobs().iter().filter_map(|values| values.choose(random).copied()).collect()
}

fn breed(space: &dyn Space, parents: &[(f64, Point)], random: &mut StdRng) -> Option<Point> {
    let (mother, father) = (&parents.choose(random)?.1, &parents.choose(random)?.1);
    Some(if random.random_bool(CROSSOVER_SHARE) {
        mother.iter().zip(father).map(|(&a, &b)| if random.random() { a } else { b }).collect()
    } else {
        mutate(space, mother, random)
    })
}

/// Changes one knob, sometimes more, since limits such as the register count tie knobs together.
pub(super) fn mutate(space: &dyn Space, point: &Point, random: &mut StdRng) -> Point {
    let free = space.knobs().iter().enumerate().filter(|(_, values)| values.len() > 1).collect_vec();
    let mut mutant = point.clone();
    while let Some(&(knob, values)) = free.choose(random) {
        let last = values.len() - 1;
        let index =
            match values.iter().position(|&value| value == mutant[knob]).filter(|_| random.random_bool(STEP_SHARE)) {
                Some(0) => 1,
                Some(index) if index == last || random.random() => index - 1,
                Some(index) => index + 1,
                None => random.random_range(0..=last),
            };
        mutant[knob] = values[index];
        if random.random_bool(SINGLE_SHARE) {
            break;
        }
    }
    mutant
}
