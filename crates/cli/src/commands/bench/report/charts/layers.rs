//! Where rtvm's time goes, beside the least that the hardware allows.

use itertools::Itertools;
use maud::{Markup, html};

use super::percent;
use super::plot::{Axis, Plot};
use crate::commands::bench::report::tables::figure;
use crate::commands::bench::results::{Layer, Layers};
use crate::plan_report;
use crate::terminal::{count, time};

/// The quicker layers are folded away.
const SHOWN: usize = 10;

impl Layers {
    fn share(&self, layer: &Layer) -> f64 {
        layer.seconds / self.rows.iter().map(|layer| layer.seconds).sum::<f64>().max(f64::MIN_POSITIVE)
    }
}

pub fn bars(layers: &Layers) -> Markup {
    let longest = layers.rows.iter().map(|layer| layer.seconds).fold(f64::MIN_POSITIVE, f64::max);
    let rows = |rows: &[Layer]| {
        html! {
            div.rows.layers {
                @for layer in rows {
                    @let length = (layer.seconds / longest).max(0.0);
                    div.who title={ (layer.label) ": " (plan_report::names(&layer.nodes)) } {
                        (layer.label) @if layer.uses > 1 { span.faint { " ×" (layer.uses) } }
                    }
                    svg.c0 height="22" role="img" aria-label=(time(layer.seconds)) {
                        rect.bar.pale width=(percent(length)) y="4" height="14" rx="2" {}
                        @let least = length * layer.of_roofline.unwrap_or(0.0).clamp(0.0, 1.0);
                        rect.bar width=(percent(least)) y="4" height="14" rx="2" {}
                    }
                    div.reading {
                        b { (time(layer.seconds)) } " "
                        span.faint.wide { (of_roofline(layer)) }
                    }
                }
            }
        }
    };
    let (slowest, rest) = layers.rows.split_at(layers.rows.len().min(SHOWN));
    html! {
        (rows(slowest))
        @if !rest.is_empty() {
            details.more {
                summary { (count(rest.len(), "more layer")) ", " (time(rest.iter().map(|layer| layer.seconds).sum())) }
                (rows(rest))
            }
        }
    }
}

fn of_roofline(layer: &Layer) -> String {
    let known = layer.of_roofline.zip(layer.bound.as_ref());
    known.map_or_else(|| "no kernel".to_owned(), |(share, bound)| format!("{:.0}% of {bound} roof", 100.0 * share))
}

/// Each kernel that does arithmetic is a dot, whose area is its share of the time.
pub fn roofline(layers: &Layers) -> Option<Markup> {
    let place = |layer: &Layer| {
        let (gflops, bandwidth) = layer.gflops.zip(layer.gigabytes_per_second)?;
        (gflops > 0.0 && bandwidth > 0.0).then_some((gflops / bandwidth, gflops))
    };
    let dots = layers.rows.iter().filter_map(|layer| Some((layer, place(layer)?))).collect_vec();
    let (peak, bandwidth) = (layers.peak_gflops, layers.peak_gigabytes_per_second);
    let ridge = peak / bandwidth;
    let x = Axis::logarithmic(dots.iter().map(|(_, place)| place.0).chain([ridge / 4.0, ridge * 4.0]));
    let roof = [x.ends()[0], ridge, x.ends()[1]].map(|intensity| (intensity, peak.min(intensity * bandwidth)));
    let y = Axis::logarithmic(dots.iter().map(|(_, place)| place.1).chain([roof[0].1, 1.3 * peak]));
    let plot = Plot { x, y, titles: ["operations per byte", "GFLOP/s"].map(str::to_owned) };
    (!dots.is_empty()).then(|| {
        plot.frame(html! {
            (plot.line("faint", roof))
            @for &(layer, place) in &dots {
                @let note = format!("{}: {} GFLOP/s, {}", layer.label, figure(place.1), of_roofline(layer));
                (plot.dot("c0 pale", place, 2.5 + 16.0 * layers.share(layer).clamp(0.0, 1.0).sqrt(), &note))
            }
        })
    })
}
