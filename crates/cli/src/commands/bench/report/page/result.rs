//! All that is known of one comparison.

use itertools::{Itertools, chain};
use maud::{Markup, html};

use super::table;
use crate::commands::bench::report::charts::plot::{Axis, Plot};
use crate::commands::bench::report::charts::{Palette, distribution, layers};
use crate::commands::bench::report::labels::{self, Label};
use crate::commands::bench::report::tables::{self, figure, time};
use crate::commands::bench::results::Comparison;
use crate::commands::bench::tuning_curve::TuningCurve;
use crate::terminal::count;

/// The contents of a `details` element. The anchor is inside the fold, so that a link to it unfolds it.
pub fn render(index: usize, result: &Comparison, label: &Label, palette: &Palette) -> Markup {
    let median = result.ours().timing.as_ref().map(|timing| time(timing.latency_ms.median));
    let roofline = result.layers.as_ref().and_then(|layers| Some((layers, layers::roofline(layers)?)));
    html! {
        summary {
            span { b { (label.model) } " " span.faint { (label.detail) } }
            span.aside {
                @if result.baseline.as_ref().is_some_and(|change| change.regression) { span.bad { "regression " } }
                (median.unwrap_or_default())
            }
        }
        p.note id={ "result-" (index) } { (labels::in_full(result)) }
        ul { @for finding in tables::findings(result) { li { (finding) } } }
        @if let Some(chart) = distribution::in_page(result, palette) {
            section {
                h3 { "Latency distribution" }
                (chart)
                p.note { "The solid line is the median and the dotted one P99. Each curve is scaled to its own peak." }
            }
        }
        @for grid in tables::of(result) { (table(grid)) }
        ul.note { @for footnote in tables::footnotes(result) { li { (footnote) } } }
        @if let Some(layers) = &result.layers {
            section {
                h3 { "rtvm's time by layer" }
                (layers::bars(layers))
                p.note {
                    "The solid part of a bar is the least time that the roofline allows. "
                    "Caches and Winograd's savings can pass it."
                }
            }
        }
        div.plots {
            @if let Some((layers, plot)) = roofline {
                section.roofline {
                    h3 { "Roofline" }
                    (plot)
                    p.note {
                        "A dot is a kernel, and grows with its time. The roof of "
                        (figure(layers.peak_gflops)) " GFLOP/s and "
                        (figure(layers.peak_gigabytes_per_second)) " GB/s is an estimate for this hardware."
                    }
                }
            }
            @if let Some(curve) = &result.tuning { section.tuning { h3 { "Tuning curve" } (tuning(curve)) } }
        }
    }
}

fn tuning(TuningCurve { tasks, trials, points }: &TuningCurve) -> Markup {
    let points = points.iter().map(|&(trial, time)| (trial as f64, time)).collect_vec();
    let (Some(&first), Some(&(_, best))) = (points.first(), points.last()) else { return html! {} };
    let last = (*trials as f64, best);
    let steps = chain!(&points, [&last]).tuple_windows().flat_map(|(before, after)| [*before, (after.0, before.1)]);
    let titles = ["trials", "Time of the tuned kernels, ms"].map(str::to_owned);
    let plot = Plot { x: Axis::from_zero([last.0.max(5.0)]), y: Axis::around([first.1, best]), titles };
    html! {
        (plot.frame(html! {
            (plot.line("c0", steps))
            @for end in [first, last] { (plot.dot("c0", end, 3.5, &time(end.1))) }
        }))
        p.note {
            "From " (time(first.1)) " to " (time(best)) " in " (count(*trials, "trial")) " of " (count(*tasks, "task"))
            ". The fastest of many single timings is partly luck, so --untuned is the measure of the gain."
        }
    }
}
