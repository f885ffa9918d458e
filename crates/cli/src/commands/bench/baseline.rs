//! Whether rtvm has become slower than in earlier results.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::results::{self, Comparison, Row};
use crate::statistics::{Summary, median, median_interval};
use crate::{shapes, terminal};

pub struct Baseline {
    path: PathBuf,
    results: Vec<Comparison>,
    /// The slowing that is allowed on top of the noise, as a share.
    allowed: f64,
}

/// rtvm's time for a run, against the baseline's.
#[derive(Serialize, Deserialize)]
pub struct Change {
    pub before_ms: f64,
    pub now_ms: f64,
    /// The least and the greatest ratio of now to before that the two intervals allow.
    pub interval: [f64; 2],
    pub regression: bool,
    pub witness: Option<Witness>,
}

/// A peer of the same version in both, which shows how the machine itself has changed.
#[derive(Serialize, Deserialize)]
pub struct Witness {
    title: String,
    /// Of its time now to its time before.
    ratio: f64,
}

impl Baseline {
    pub fn read(path: &Path, allowed_percent: f64) -> Result<Self> {
        Ok(Self { path: path.to_owned(), results: results::read(path)?, allowed: allowed_percent / 100.0 })
    }

    pub fn judge(&self, now: &Comparison) -> Option<Change> {
        let conditions = |of: &Comparison| (of.shapes.clone(), of.device.clone(), of.threads, of.streams, of.precision);
        let alike = |old: &&Comparison| old.model_name() == now.model_name() && conditions(old) == conditions(now);
        let Some(old) = self.results.iter().filter(alike).find_or_last(|old| old.model == now.model) else {
            terminal::notice(format!("{} has nothing to compare with {}", self.path.display(), describe(now)));
            return None;
        };
        if old.hardware != now.hardware {
            terminal::notice(format!("the baseline was measured on {}, and this on {}", old.hardware, now.hardware));
        }
        let witness = now.others().iter().filter(|row| !row.name.starts_with("rtvm")).find_map(|row| {
            let same = old.others().iter().find(|old| old.name == row.name && old.version == row.version)?;
            let ratio = median(rounds(row)?.to_vec()) / median(rounds(same)?.to_vec());
            Some(Witness { title: row.title.clone(), ratio })
        });
        Some(Change { witness, ..Change::between(rounds(old.ours())?, rounds(now.ours())?, self.allowed) })
    }

    /// A baseline that nothing could be compared with has checked nothing, so that fails too.
    pub fn require_no_regression(&self, results: &[Comparison]) -> Result<()> {
        let path = self.path.display();
        let judged = results.iter().filter_map(|result| Some((result, result.baseline.as_ref()?))).collect_vec();
        ensure!(
            !judged.is_empty(),
            "{path} has no timing of the same model, shapes, device, threads, streams and precision to compare with"
        );
        let slower = judged.iter().filter(|(_, change)| change.regression);
        let slower =
            slower.map(|(result, change)| format!("\n  {}: {change}", terminal::one_line(describe(result)))).join("");
        ensure!(slower.is_empty(), "rtvm has become slower than in {path}:{slower}");
        Ok(())
    }
}

fn rounds(row: &Row) -> Option<&[f64]> {
    let rounds = &row.timing.as_ref()?.rounds_ms;
    (!rounds.is_empty() && rounds.iter().all(|&time| time > 0.0)).then_some(rounds)
}

fn describe(result: &Comparison) -> String {
    let (threads, streams) = (terminal::count(result.threads, "thread"), terminal::count(result.streams, "stream"));
    format!("{} with {}, {threads}, {streams}, {}", result.model, shapes::show(&result.shapes), result.precision)
}

impl Change {
    fn between(before: &[f64], now: &[f64], allowed: f64) -> Self {
        let spread = |rounds: &[f64]| {
            let Summary { min, median, max, .. } = Summary::of(rounds.to_vec());
            (median, median_interval(rounds.to_vec()).unwrap_or([min, max]))
        };
        let ((before_ms, before), (now_ms, now)) = (spread(before), spread(now));
        let interval = [now[0] / before[1], now[1] / before[0]];
        Self { before_ms, now_ms, interval, regression: interval[0] > 1.0 + allowed, witness: None }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [now, before] = [self.now_ms, self.before_ms].map(|time| terminal::time(time / 1e3));
        let percent = |ratio: f64| format!("{:+.0}%", 100.0 * (ratio - 1.0));
        let [change, low, high] = [self.now_ms / self.before_ms, self.interval[0], self.interval[1]].map(percent);
        let verdict = match self.interval {
            _ if self.regression => "a regression",
            [low, _] if low > 1.0 => "slower, within what is allowed",
            [_, high] if high < 1.0 => "faster",
            _ => "within the noise",
        };
        write!(f, "{now} against {before}, {change} ({low} to {high}): {verdict}")?;
        self.witness
            .iter()
            .try_for_each(|Witness { title, ratio }| write!(f, "; {title}'s time changed by {}", percent(*ratio)))
    }
}

#[test]
fn a_regression_is_beyond_both_the_noise_and_the_allowance() {
    let rounds = |least: f64, step: f64| (0..20).map(|round| least + step * f64::from(round)).collect_vec();
    let regressed = |before, now| Change::between(&rounds(100.0, before), &rounds(120.0, now), 0.1).regression;
    assert!(regressed(0.1, 0.1));
    assert!(!regressed(2.0, 2.0), "it is within the noise");
    assert!(!Change::between(&rounds(100.0, 0.0), &rounds(109.0, 0.0), 0.1).regression, "it is allowed");
    assert!(!Change::between(&rounds(100.0, 0.0), &rounds(10.0, 0.0), 0.1).regression, "it is faster");
}
