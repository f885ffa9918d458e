//! The head of the page: how rtvm fared against each engine, over all results.

use itertools::Itertools;
use maud::{Markup, html};

use crate::commands::bench::report::charts::Palette;
use crate::commands::bench::report::tables;
use crate::commands::bench::results::{Comparison, Row};
use crate::statistics::{Speedup, Verdict};
use crate::terminal::count;

pub fn render(results: &[Comparison], palette: &Palette) -> Markup {
    let pairs = results.iter().flat_map(|result| result.others().iter().map(move |row| (result, row))).collect_vec();
    let engines =
        pairs.iter().map(|(_, row)| *row).sorted_by_key(|row| row.timing.is_none()).unique_by(|row| &row.name);
    let changes = results.iter().filter_map(|result| result.baseline.as_ref()).collect_vec();
    let regressions = changes.iter().filter(|change| change.regression).count();
    html! {
        div.tallies {
            @if let [only] = results {
                @if let Some(timing) = &only.ours().timing {
                    div.card {
                        (palette.key(only.ours()))
                        div.big { (tables::time(timing.latency_ms.median)) }
                        div.note { "median latency; " (tables::figure(timing.runs_per_second)) " runs a second" }
                    }
                }
            }
            @for engine in engines {
                @let its_own = pairs.iter().copied().filter(|(_, row)| row.name == engine.name);
                (tally(&its_own.collect_vec(), palette.key(engine)))
            }
            @if !changes.is_empty() {
                div.card {
                    "Against the baseline"
                    div.big.bad[regressions > 0] { (regressions) }
                    div.note { "of " (count(changes.len(), "result")) " regressed" }
                }
            }
        }
    }
}

/// `pairs` are all of one engine.
fn tally(pairs: &[(&Comparison, &Row)], key: Markup) -> Markup {
    let timed = pairs.iter().filter_map(|&(result, row)| Some((row.rtvm_speedup?, result.unlikeness(row))));
    let (alike, unlike): (Vec<_>, Vec<_>) = timed.partition(|(_, how)| how.is_none());
    let without = pairs.len() - alike.len() - unlike.len();
    let caveat = match &unlike[..] {
        [] => None,
        [(_, how), ..] if alike.is_empty() => how.as_ref().map(|how| format!("Not like for like: it ran {how}")),
        _ => Some(format!("Leaves out {}: not like for like", count(unlike.len(), "result"))),
    };
    let counted = if alike.is_empty() { &unlike } else { &alike }.iter().map(|(speedup, _)| *speedup).collect_vec();
    if counted.is_empty() {
        let row = pairs[0].1;
        let (word, why) = row.absence().unwrap_or(("not timed", "The device is simulated or emulated"));
        return html! {
            div.card.absent {
                (key) div.big { (word) }
                div.note.reason { (why) }
                @if let Some(command) = &row.install { code { (command) } }
            }
        };
    }
    let mean = (counted.iter().map(|speedup| speedup.median.ln()).sum::<f64>() / counted.len() as f64).exp();
    html! {
        div.card {
            (key)
            div { span.big { (format!("{mean:.2}×")) } span.faint { " rtvm's speed-up" } }
            div.note { (outcome(&counted)) }
            @if let Some(caveat) = caveat { div.note { b { (caveat) } } }
            @if without > 0 { div.note { "It has no figures for " (count(without, "result")) } }
        }
    }
}

fn outcome(speedups: &[Speedup]) -> String {
    if let [only] = speedups {
        return format!("{}, 95% interval {}", only.verdict.word(), tables::interval(only));
    }
    let verdicts = [Verdict::Faster, Verdict::Tie, Verdict::Slower, Verdict::Undecided];
    let counts =
        verdicts.map(|verdict| (speedups.iter().filter(|speedup| speedup.verdict == verdict).count(), verdict.word()));
    let counts =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, word)| format!("{count} {word}")).join(", ");
    format!("geometric mean of {counts}")
}
