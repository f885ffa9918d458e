//! How each engine's latencies are distributed, on one axis.

use itertools::Itertools;
use maud::{Markup, html};

use super::axis::Axis;
use super::{Palette, percent};
use crate::commands::bench::report::tables::time;
use crate::commands::bench::results::{Comparison, Timing};

const POINTS: usize = 160;
/// How far each sample is spread, as a share of the axis.
const BLUR: f64 = 0.008;
/// The axis ends at P99, or at this many medians if one stall would flatten all else.
const FURTHEST: f64 = 3.0;

pub fn in_page(result: &Comparison, palette: &Palette) -> Option<Markup> {
    let timed = result.engines.iter().filter_map(|row| Some((row, row.timing.as_ref()?))).collect_vec();
    let reach =
        |timing: &Timing| [timing.latency_ms.min, timing.latency_ms.p99.min(FURTHEST * timing.latency_ms.median)];
    let axis = Axis::around(timed.iter().flat_map(|(_, timing)| reach(timing)));
    (!timed.is_empty()).then(|| {
        html! {
            div.rows.distributions {
                @for (row, timing) in &timed {
                    @let latency = timing.latency_ms;
                    div.who { (palette.key(row)) }
                    svg class={ "track " (palette.class(row)) } height="52" role="img" aria-label=(row.title) {
                        (axis.grid())
                        svg viewBox={ "0 0 " (POINTS) " 52" } preserveAspectRatio="none" {
                            path.area d=(outline(&timing.samples_ms, &axis)) {}
                        }
                        @for (class, value) in [("whisker", latency.median), ("whisker dashed", latency.p99)] {
                            @let x = percent(axis.share(value));
                            @if value <= axis.ends()[1] { line class=(class) x1=(x) x2=(x) y1="6" y2="48" {} }
                        }
                    }
                    div.reading { b { (time(latency.median)) } " " span.faint.wide { "P99 " (time(latency.p99)) } }
                }
                div.who {} svg height="20" { (axis.labels("0")) } div.reading.faint { "ms" }
            }
        }
    })
}

/// A smoothed histogram, as high as its row at its peak.
fn outline(samples: &[f64], axis: &Axis) -> String {
    let places =
        samples.iter().filter(|&&sample| sample <= axis.ends()[1]).map(|&sample| axis.share(sample)).collect_vec();
    let density = |point: usize| {
        let distances = places.iter().map(|place| (point as f64 / POINTS as f64 - place) / BLUR);
        distances.map(|distance| (-0.5 * distance * distance).exp()).sum::<f64>()
    };
    let densities = (0..=POINTS).map(density).collect_vec();
    let peak = densities.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let heights = densities.iter().enumerate().map(|(x, density)| format!("{x} {:.1}", 48.0 - 40.0 * density / peak));
    format!("M0 48L{} {POINTS} 48Z", heights.format(" "))
}
