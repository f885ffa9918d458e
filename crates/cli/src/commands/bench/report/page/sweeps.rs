//! Latency and throughput against what was swept.

use itertools::Itertools;
use maud::{Markup, html};

use crate::commands::bench::report::charts::Palette;
use crate::commands::bench::report::charts::plot::{Axis, Plot};
use crate::commands::bench::report::labels::{Condition, labels};
use crate::commands::bench::report::tables::figure;
use crate::commands::bench::results::{Comparison, Row, Timing};

type Extent = fn(&Comparison) -> usize;

const SWEEPS: [(Condition, &str, Extent); 3] = [
    (Condition::Batch, "batch", batch),
    (Condition::Threads, "threads", |result| result.threads),
    (Condition::Streams, "streams", |result| result.streams),
];

fn batch(result: &Comparison) -> usize {
    result.batch.unwrap_or(1)
}

pub fn render(results: &[Comparison], palette: &Palette) -> Markup {
    html! {
        @for (condition, name, extent) in SWEEPS {
            @let series = series(results, condition, extent);
            @if !series.is_empty() { h2 { "Against " (name) } }
            @for (label, points) in series {
                div.card.sweep {
                    h3 { (label) }
                    div.legend {
                        @for (result, row) in engines(&points) {
                            span { (palette.key(row)) " " span.faint { (result.unlikeness(row).unwrap_or_default()) } }
                        }
                    }
                    div.plots {
                        (plot(&points, (name, extent), ("Median latency, ms", median), palette))
                        (plot(&points, (name, extent), ("Throughput, samples a second", samples_per_second), palette))
                    }
                }
            }
        }
    }
}

fn median(_: &Comparison, timing: &Timing) -> f64 {
    timing.latency_ms.median
}

fn samples_per_second(result: &Comparison, timing: &Timing) -> f64 {
    timing.runs_per_second * batch(result) as f64
}

/// The sets of results that differ in this condition alone, each in its order.
fn series(results: &[Comparison], swept: Condition, extent: Extent) -> Vec<(String, Vec<&Comparison>)> {
    let labelled = labels(results, Some(swept)).into_iter().map(|label| label.to_string()).zip(results);
    let labelled = labelled.filter(|(_, result)| result.ours().timing.is_some()).collect_vec();
    let series = labelled.iter().map(|(label, _)| label).unique().map(|label| {
        let points = labelled.iter().filter(|(other, _)| other == label).map(|&(_, result)| result);
        (label.clone(), points.sorted_by_key(|result| extent(result)).collect_vec())
    });
    series.filter(|(_, points)| !points.iter().map(|result| extent(result)).all_equal()).collect()
}

/// One row of each engine that was timed.
fn engines<'a>(points: &[&'a Comparison]) -> Vec<(&'a Comparison, &'a Row)> {
    let rows = points.iter().flat_map(|&result| result.engines.iter().map(move |row| (result, row)));
    rows.filter(|(_, row)| row.timing.is_some()).unique_by(|(_, row)| &row.name).collect()
}

fn plot(
    points: &[&Comparison],
    (across, extent): (&str, Extent),
    (up, measure): (&str, fn(&Comparison, &Timing) -> f64),
    palette: &Palette,
) -> Markup {
    let line = |engine: &Row| {
        let place = |result: &&Comparison| {
            let timing = result.engines.iter().find(|row| row.name == engine.name)?.timing.as_ref()?;
            Some((extent(result) as f64, measure(result, timing)))
        };
        points.iter().filter_map(place).collect_vec()
    };
    // Ours is drawn last, on top.
    let lines = engines(points).into_iter().rev().map(|(_, engine)| (engine, line(engine))).collect_vec();
    let (xs, ys): (Vec<f64>, Vec<f64>) = lines.iter().flat_map(|(_, line)| line).copied().unzip();
    let is_wide = ys.iter().minmax().into_option().is_some_and(|(least, most)| *most > 20.0 * least);
    let (y, up) = if is_wide {
        (Axis::logarithmic(ys), format!("{up} (logarithmic)"))
    } else {
        (Axis::from_zero(ys), up.to_owned())
    };
    let plot = Plot { x: Axis::of_counts(xs), y, titles: [across.to_owned(), up] };
    plot.frame(html! {
        @for (engine, line) in &lines {
            @let class = palette.class(engine);
            (plot.line(&class, line.clone()))
            @for &(x, y) in line {
                (plot.dot(&class, (x, y), 3.0, &format!("{}, {across} {x}: {}", engine.title, figure(y))))
            }
        }
    })
}
