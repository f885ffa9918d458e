//! Compares a few entrants by timing them in turns, so that a drifting machine and a lucky timing favour none.

use std::hash::Hash;

use itertools::Itertools;

/// Fewer rounds than this decide nothing.
pub(crate) const FEWEST_ROUNDS: usize = 2;
/// How far two timings of the same thing commonly differ. To unseat a favourite, an entrant must gain this much, over
/// the root of the number of rounds.
const NOISE: f64 = 0.07;

pub(crate) struct Contest<T> {
    entrants: Vec<T>,
    /// So many of the first entrants are favourites: never dropped for their time, and winners of close calls.
    favourites: usize,
    /// Each round has a time for every entrant.
    rounds: Vec<Vec<f64>>,
}

impl<T: Clone + PartialEq> Contest<T> {
    pub fn new(favourites: impl IntoIterator<Item = T>, challengers: impl IntoIterator<Item = T>) -> Contest<T> {
        let mut contest = Contest { entrants: Vec::new(), favourites: 0, rounds: Vec::new() };
        favourites.into_iter().for_each(|entrant| contest.enter(entrant));
        contest.favourites = contest.entrants.len();
        challengers.into_iter().for_each(|entrant| contest.enter(entrant));
        contest
    }

    fn enter(&mut self, entrant: T) {
        if !self.entrants.contains(&entrant) {
            self.entrants.push(entrant);
        }
    }

    pub fn entrants(&self) -> &[T] {
        &self.entrants
    }

    pub fn rounds(&self) -> usize {
        self.rounds.len()
    }

    pub fn add_round(&mut self, seconds: Vec<f64>) {
        assert_eq!(seconds.len(), self.entrants.len());
        self.rounds.push(seconds);
    }

    pub fn remove(&mut self, index: usize) {
        self.entrants.remove(index);
        self.favourites -= usize::from(index < self.favourites);
        for round in &mut self.rounds {
            round.remove(index);
        }
    }

    /// A fresh contest between the favourites and the fastest challengers, `most` in all. The fastest of each kind come
    /// first, in the order of the kinds.
    pub fn next_stage<K: Ord + Hash + Copy>(&self, most: usize, kind: impl Fn(&T) -> K) -> Contest<T> {
        let mut challengers = (self.favourites..self.entrants.len()).collect_vec();
        if let Some(seconds) = self.seconds() {
            challengers.sort_by(|&a, &b| seconds[a].total_cmp(&seconds[b]));
        }
        let kind = |index: &usize| kind(&self.entrants[*index]);
        let leaders = challengers.iter().copied().unique_by(kind).sorted_by_key(kind);
        let mut challengers = leaders.chain(challengers).unique().collect_vec();
        challengers.truncate(most.saturating_sub(self.favourites));
        let entrant = |index: usize| self.entrants[index].clone();
        Contest::new((0..self.favourites).map(entrant), challengers.into_iter().map(entrant))
    }

    /// Each entrant's typical time, once there are enough rounds. A round's own pace is divided out first.
    pub fn seconds(&self) -> Option<Vec<f64>> {
        // In logarithms, where the result cannot lie outside the entrant's own times.
        let pace = |round: &Vec<f64>| round.iter().map(|time| time.ln()).sum::<f64>() / round.len() as f64;
        let paces = self.rounds.iter().map(pace).collect_vec();
        let typical = |index: usize| {
            let relative = self.rounds.iter().zip(&paces).map(|(round, pace)| round[index].ln() - pace);
            (median(relative) + median(paces.iter().copied())).exp()
        };
        (self.rounds.len() >= FEWEST_ROUNDS).then(|| (0..self.entrants.len()).map(typical).collect())
    }

    pub fn seconds_of(&self, entrant: &T) -> Option<f64> {
        Some(self.seconds()?[self.entrants.iter().position(|other| other == entrant)?])
    }

    pub fn winner(&self) -> Option<&T> {
        let seconds = self.seconds()?;
        let winner = (0..seconds.len()).reduce(|leader, next| {
            let margin = if leader < self.favourites { 1.0 - NOISE / (self.rounds() as f64).sqrt() } else { 1.0 };
            if seconds[next] < seconds[leader] * margin { next } else { leader }
        });
        Some(&self.entrants[winner?])
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let sorted = values.sorted_by(f64::total_cmp).collect_vec();
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contest<const N: usize>(rounds: &[[f64; N]]) -> Contest<usize> {
        let mut contest = Contest::new([0], 0..N);
        rounds.iter().for_each(|round| contest.add_round(round.to_vec()));
        contest
    }

    #[test]
    fn neither_a_lucky_timing_nor_drift_decides() {
        let contest = contest(&[[1.0, 0.5, 0.9], [2.0, 2.2, 1.8], [1.5, 1.65, 1.35]]);
        assert_eq!(contest.winner(), Some(&2));
        assert!((contest.seconds_of(&2).unwrap() / contest.seconds_of(&0).unwrap() - 0.9).abs() < 1e-9);
        assert_eq!(contest.next_stage(2, |_| ()).entrants(), [0, 2]);
    }

    #[test]
    fn wild_rounds_give_no_time_outside_those_that_were_measured() {
        let seconds = contest(&[[1e5, 1e-9], [1e5, 1e5]]).seconds().unwrap();
        assert!((seconds[0] / 1e5 - 1.0).abs() < 1e-9 && (1e-9..1e5).contains(&seconds[1]), "{seconds:?}");
    }

    #[test]
    fn each_kind_keeps_its_fastest_for_the_next_stage() {
        let contest = contest(&[[1.0, 0.8, 0.7, 0.9, 0.95]; 2]);
        assert_eq!(contest.next_stage(4, |&entrant| entrant < 3).entrants(), [0, 3, 2, 1]);
    }

    #[test]
    fn the_favourite_wins_a_close_call_and_one_round_decides_nothing() {
        assert_eq!(contest(&[[1.0, 0.97]; 3]).winner(), Some(&0));
        assert_eq!(contest(&[[1.0, 0.97]; 30]).winner(), Some(&1));
        assert_eq!(contest(&[[1.0, 0.5]]).winner(), None);
        let mut without_favourite = contest(&[[0.1, 1.0, 0.995]; 3]);
        without_favourite.remove(0);
        assert_eq!(without_favourite.winner(), Some(&2));
    }
}
