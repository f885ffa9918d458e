//! The tables and remarks that the terminal, Markdown and the page all show, as plain text.

use itertools::{Itertools, chain};

use super::labels::labels;
use crate::commands::bench::results::{Comparison, FirstRun, Row};
use crate::statistics::{Speedup, Summary, Verdict};
use crate::table::or_dash;
use crate::terminal::{self, count, size};

pub struct Grid {
    pub headings: Vec<String>,
    /// This many columns hold words. The rest hold figures, and are aligned to the right.
    pub words: usize,
    pub rows: Vec<Vec<String>>,
}

impl Grid {
    fn new<'a>(words: &[&'a str], figures: impl IntoIterator<Item = &'a str>, rows: Vec<Vec<String>>) -> Self {
        Self { headings: words.iter().copied().chain(figures).map(str::to_owned).collect(), words: words.len(), rows }
    }
}

pub fn time(milliseconds: f64) -> String {
    terminal::time(milliseconds / 1e3)
}

/// Three significant digits, or all that stand before the point.
pub fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0, 0.1].iter().filter(|&&limit| value < limit).count();
    format!("{value:.decimals$}")
}

pub fn interval(speedup: &Speedup) -> String {
    or_dash(speedup.interval, |[low, high]| format!("{low:.2} to {high:.2}"))
}

/// With its version, or with the word for its absence.
pub fn engine(row: &Row) -> String {
    let absence = row.absence().map(|(word, _)| format!("({word})"));
    chain!([&row.title], &row.version, &absence).join(" ")
}

/// Latency, then cost, and then the parts of a run on a GPU. A table with no figures is left out, but for the first.
pub fn of(result: &Comparison) -> Vec<Grid> {
    let times = |summary: Option<Summary>| {
        (0..Summary::NAMES.len()).map(move |index| or_dash(summary, |summary| time(summary.values()[index])))
    };
    let latency = result.engines.iter().map(|row| {
        let summary = row.timing.as_ref().map(|timing| timing.latency_ms);
        let words = [engine(row), or_dash(row.precision, |precision| precision.to_string())];
        chain!(words, times(summary), [or_dash(summary, |summary| summary.runs.to_string())]).collect()
    });
    let latency = Grid::new(&["engine", "precision"], chain!(Summary::NAMES, ["runs"]), latency.collect());

    let timed = || result.engines.iter().filter_map(|row| Some((row, row.timing.as_ref()?)));
    let batch = result.batch.filter(|&batch| batch > 1);
    let cost = timed().map(|(row, timing)| {
        let first = |part: fn(FirstRun) -> f64| or_dash(row.first_run.map(part), time);
        let throughput = chain!([1], batch).map(|each| figure(timing.runs_per_second * each as f64));
        let rest = [
            terminal::time(timing.wall_seconds),
            or_dash(timing.cpu_percent, |percent| format!("{percent:.0}%")),
            first(|first| first.load_ms),
            first(|first| first.first_ms),
            or_dash(row.first_run.and_then(|first| first.peak_bytes), size),
        ];
        chain!([row.title.clone()], throughput, rest).collect()
    });
    let headings = chain!(
        ["runs/s"],
        batch.map(|_| "samples/s"),
        ["wall time", "CPU use", "load", "first inference", "peak memory"]
    );
    let cost = Grid::new(&["engine"], headings, cost.collect());

    let on_device = timed().filter(|(_, timing)| !timing.device_latency_ms.is_empty()).flat_map(|(row, timing)| {
        let phases = timing.device_latency_ms.iter().map(|(phase, &summary)| (phase.title(), summary));
        let phases = phases.chain([("end to end", timing.latency_ms)]);
        phases
            .map(move |(phase, summary)| chain!([row.title.clone(), phase.to_owned()], times(Some(summary))).collect())
    });
    let on_device = Grid::new(&["engine", "on the GPU"], Summary::NAMES, on_device.collect());
    [latency, cost, on_device].into_iter().filter(|grid| !grid.rows.is_empty()).collect()
}

/// What was found, one sentence each.
pub fn findings(result: &Comparison) -> Vec<String> {
    let of_row = |row: &Row| {
        let title = &row.title;
        if let Some((word, why)) = row.absence() {
            let advice = row.install.as_ref().map(|command| format!(". To install it: {command}")).unwrap_or_default();
            return Some(format!("{title} {}{word}: {why}{advice}", if row.missing.is_some() { "is " } else { "" }));
        }
        let speedup = row.rtvm_speedup.as_ref()?;
        let rounds = count(speedup.rounds, "round");
        let certainty = match speedup.verdict {
            Verdict::Undecided => format!("{rounds}, too few for an interval"),
            verdict => format!(
                "{}: 95% interval {}, {rounds}",
                if verdict == Verdict::Tie { "a tie" } else { verdict.word() },
                interval(speedup)
            ),
        };
        let unlike =
            result.unlikeness(row).map(|how| format!(". Not like for like: {title} ran {how}")).unwrap_or_default();
        let measure = if result.streams > 1 { "throughput" } else { "speed" };
        Some(format!("rtvm runs at {:.2}x the {measure} of {title} ({certainty}){unlike}", speedup.median))
    };
    let simulated = result
        .simulated
        .then(|| "The device is simulated or emulated: the model ran, and nothing was timed".to_owned());
    let baseline = result.baseline.as_ref().map(|change| format!("Against the baseline: {change}"));
    let software =
        result.software.then(|| "The GPU is a software adapter: its times say nothing of a real one".to_owned());
    chain!(simulated, software, result.engines.iter().filter_map(of_row), baseline).collect()
}

/// What a reader needs in order to trust the figures.
pub fn footnotes(result: &Comparison) -> Vec<String> {
    let of_row = |row: &Row| {
        let title = &row.title;
        let agreement = row.output_error.map(|error| match error {
            0.0 => format!("The outputs agree with {title}'s exactly"),
            _ => format!("The outputs agree with {title}'s within {error:.1e} of the largest value"),
        });
        let prepared = row
            .prepare_ms
            .filter(|_| !result.simulated)
            .map(|took| format!("{} to prepare, once, outside its load", time(took)));
        let net = row.first_run.and_then(|first| Some(first.peak_bytes?.saturating_sub(first.baseline_bytes?)));
        let net = net.map(|bytes| format!("peak {} without Python and numpy", size(bytes)));
        let about = chain!(&row.settings, &prepared, &net).join("; ");
        chain!((!about.is_empty()).then(|| format!("{title}: {about}")), agreement)
    };
    result.engines.iter().flat_map(of_row).collect()
}

/// A row for each pair of rtvm and another engine, or for rtvm alone where there is no other.
pub fn summary(results: &[Comparison]) -> Grid {
    let mut rows = Vec::new();
    for (result, label) in results.iter().zip(labels(results, None)) {
        for other in result.others().iter().map(Some).pad_using(1, |_| None) {
            let both = |part: &dyn Fn(&Row) -> Option<String>| {
                chain!([result.ours()], other).map(|row| or_dash(part(row), |text| text)).join(" / ")
            };
            let speedup = other.and_then(|other| other.rtvm_speedup);
            rows.push(vec![
                label.to_string(),
                or_dash(other, |other| chain!([engine(other)], result.unlikeness(other)).join(" ")),
                or_dash(speedup, |speedup| speedup.verdict.word().to_owned()),
                or_dash(speedup, |speedup| format!("{:.2}x", speedup.median)),
                or_dash(speedup.as_ref(), interval),
                both(&|row| Some(figure(row.timing.as_ref()?.latency_ms.median))),
                both(&|row| Some(figure(row.first_run?.load_and_run_ms))),
                both(&|row| Some(format!("{:.0}", row.first_run?.peak_bytes? as f64 / f64::from(1 << 20)))),
                or_dash(other.and_then(|other| other.output_error), |error| format!("{error:.0e}").replace("0e0", "0")),
            ]);
        }
    }
    let figures = ["speed-up", "95% interval", "median ms", "load + first ms", "peak MiB", "difference"];
    Grid::new(&["model", "against", "rtvm is"], figures, rows)
}

pub const SUMMARY_KEY: &str =
    "Pairs are rtvm / the other engine. The difference between their outputs is relative to the largest value.";
