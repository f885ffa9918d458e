//! Summaries of timings that outliers do not sway.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

const CONFIDENCE: f64 = 0.95;

fn sorted(samples: impl IntoIterator<Item = f64>) -> Vec<f64> {
    samples.into_iter().sorted_by(f64::total_cmp).collect()
}

/// The value below which `share` of the samples lie, interpolated. There must be a sample.
fn quantile(sorted: &[f64], share: f64) -> f64 {
    let place = share * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    below + (above - below) * place.fract()
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    quantile(&sorted(samples), 0.5)
}

/// Holds the true median with 95% confidence, whatever the distribution. It takes six samples.
pub fn median_interval(samples: impl IntoIterator<Item = f64>) -> Option<[f64; 2]> {
    let samples = sorted(samples);
    let count = samples.len();
    // The sign test: each sample lies below the true median as often as a coin shows heads.
    let (mut chance, mut tail) = (0.5f64.powi(count as i32), 0.0);
    let dropped = (0..count / 2).take_while(|&heads| {
        tail += chance;
        chance *= (count - heads) as f64 / (heads + 1) as f64;
        2.0 * tail <= 1.0 - CONFIDENCE
    });
    dropped.last().map(|dropped| [samples[dropped], samples[count - 1 - dropped]])
}

/// At most `most` of the samples, in order and evenly spaced by rank, so that they are distributed as all are.
pub fn thinned(samples: impl IntoIterator<Item = f64>, most: usize) -> Vec<f64> {
    let samples = sorted(samples);
    let kept = samples.len().min(most);
    (0..kept).map(|index| samples[(2 * index + 1) * samples.len() / (2 * kept)]).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub runs: usize,
    pub min: f64,
    pub mean: f64,
    pub median: f64,
    pub p90: f64,
    pub p95: f64,
    pub p99: f64,
    pub p99_9: f64,
    pub max: f64,
}

impl Summary {
    /// There must be a sample.
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Self {
        let samples = sorted(samples);
        let [min, median, p90, p95, p99, p99_9, max] =
            [0.0, 0.5, 0.9, 0.95, 0.99, 0.999, 1.0].map(|share| quantile(&samples, share));
        let (runs, mean) = (samples.len(), samples.iter().sum::<f64>() / samples.len() as f64);
        Self { runs, min, mean, median, p90, p95, p99, p99_9, max }
    }

    pub const NAMES: [&str; 8] = ["min", "mean", "median", "P90", "P95", "P99", "P99.9", "max"];

    /// In the order of [`Summary::NAMES`].
    pub fn values(self) -> [f64; 8] {
        [self.min, self.mean, self.median, self.p90, self.p95, self.p99, self.p99_9, self.max]
    }
}

/// How many times as fast one engine is as another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Speedup {
    pub median: f64,
    pub interval: Option<[f64; 2]>,
    pub rounds: usize,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Faster,
    /// The interval holds 1.
    Tie,
    Slower,
    /// There were too few rounds for an interval.
    Undecided,
}

impl Verdict {
    pub fn word(self) -> &'static str {
        match self {
            Self::Faster => "faster",
            Self::Tie => "tie",
            Self::Slower => "slower",
            Self::Undecided => "undecided",
        }
    }
}

impl Speedup {
    /// From each round's time for a run. They are paired, since what slows one engine for a moment slows its
    /// neighbour in time too.
    pub fn of(ours: &[f64], theirs: &[f64]) -> Self {
        let ratios = ours.iter().zip(theirs).map(|(ours, theirs)| theirs / ours).collect_vec();
        let interval = median_interval(ratios.iter().copied());
        let verdict = match interval {
            Some([low, _]) if low > 1.0 => Verdict::Faster,
            Some([_, high]) if high < 1.0 => Verdict::Slower,
            Some(_) => Verdict::Tie,
            None => Verdict::Undecided,
        };
        Self { rounds: ratios.len(), median: median(ratios), interval, verdict }
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    /// The ratios are `1 / ours`, `2 / ours` and so on.
    fn speedup(rounds: u32, ours: f64) -> Speedup {
        Speedup::of(&vec![ours; rounds as usize], &(1..=rounds).rev().map(f64::from).collect_vec())
    }

    #[test]
    fn the_interval_is_that_of_the_sign_tests_tables() {
        assert_eq!(speedup(5, 1.0), Speedup { median: 3.0, interval: None, rounds: 5, verdict: Verdict::Undecided });
        assert_eq!(speedup(6, 1.0).interval, Some([1.0, 6.0]));
        assert_eq!(speedup(10, 1.0).interval, Some([2.0, 9.0]));
        assert_eq!((speedup(20, 1.0).median, speedup(20, 1.0).interval), (10.5, Some([6.0, 15.0])));
    }

    #[test]
    fn an_interval_that_holds_one_is_a_tie() {
        let verdicts = [5.9, 6.0, 15.0, 15.1].map(|ours| speedup(20, ours).verdict);
        assert_eq!(verdicts, [Verdict::Faster, Verdict::Tie, Verdict::Tie, Verdict::Slower]);
    }

    #[test]
    fn on_a_drifting_machine_equals_tie_and_a_tenth_is_told_apart() {
        let mut random = rand::rngs::StdRng::seed_from_u64(1);
        let mut ties = |factor: f64| {
            let contest = |_: &u32| {
                let paces = (0..20).map(|_| random.random_range(1.0..2.0)).collect_vec();
                let mut noisy =
                    |factor| paces.iter().map(|pace| pace * factor * random.random_range(0.95..1.05)).collect_vec();
                Speedup::of(&noisy(1.0), &noisy(factor)).verdict == Verdict::Tie
            };
            (0..1000).filter(contest).count()
        };
        assert!((940..980).contains(&ties(1.0)));
        assert_eq!(ties(1.1), 0);
    }

    #[test]
    fn percentiles_are_interpolated() {
        let summary = Summary::of((0..1000).rev().map(f64::from).chain([2001.0]));
        assert_eq!(summary.values().map(f64::round), [0.0, 501.0, 500.0, 900.0, 950.0, 990.0, 999.0, 2001.0]);
        assert_eq!(Summary::of([10.0, 20.0]).p90, 19.0);
        assert_eq!(thinned((0..100).map(f64::from), 2), [25.0, 75.0]);
    }
}
