//! rtvm's speed-up over each other engine: bars that grow from 1 on a logarithmic axis, with their intervals.

use itertools::{Itertools, chain};
use maud::{Markup, html};

use super::axis::Axis;
use super::{Palette, percent};
use crate::commands::bench::report::labels::{self, Label};
use crate::commands::bench::report::tables::{self, time};
use crate::commands::bench::results::{Comparison, Row};
use crate::statistics::Verdict;

pub const ROW: usize = 24;
pub const KEY: &str =
    "Right of 1× rtvm is faster. Whiskers are 95% intervals; a pale bar is a tie. The axis is logarithmic.";

pub struct Chart<'a> {
    pub axis: Axis,
    pub palette: Palette<'a>,
    pub groups: Vec<Group<'a>>,
    /// One row of each other engine that was timed.
    pub timed: Vec<&'a Row>,
    /// Likewise of those that never were, which get no bars.
    pub absent: Vec<&'a Row>,
}

pub struct Group<'a> {
    /// Its place among the results.
    index: usize,
    pub result: &'a Comparison,
    pub label: Label,
    pub rows: Vec<&'a Row>,
}

impl<'a> Chart<'a> {
    pub fn of(results: &'a [Comparison]) -> Self {
        let others = || results.iter().flat_map(Comparison::others);
        let speedups = others().filter_map(|row| row.rtvm_speedup);
        let reach = speedups.flat_map(|speedup| chain!([speedup.median], speedup.interval.into_iter().flatten()));
        let engines = others().sorted_by_key(|row| row.timing.is_none()).unique_by(|row| &row.name);
        let (timed, absent): (Vec<_>, Vec<_>) = engines.partition(|row| row.timing.is_some());
        let groups = itertools::izip!(0.., results, labels::labels(results, None)).map(|(index, result, label)| {
            let rows = result.others().iter().filter(|row| timed.iter().any(|engine| engine.name == row.name));
            Group { index, result, label, rows: rows.collect() }
        });
        Self {
            axis: Axis::logarithmic(reach.chain([0.92, 1.2])).with_unit("×"),
            palette: Palette::of(results),
            groups: groups.filter(|group| !group.rows.is_empty()).collect(),
            timed,
            absent,
        }
    }

    /// Fills a box that is [`ROW`] high.
    pub fn bar(&self, row: &Row) -> Markup {
        let Some(speedup) = row.rtvm_speedup else { return html! {} };
        let [one, end] = [1.0, speedup.median].map(|value| self.axis.share(value));
        let is_sure = matches!(speedup.verdict, Verdict::Faster | Verdict::Slower);
        html! {
            g class=(self.palette.class(row)) {
                title {
                    (format!("{}: {:.2}×, 95% interval {}", row.title, speedup.median, tables::interval(&speedup)))
                }
                @let [x, width] = [one.min(end), (end - one).abs()].map(percent);
                rect.bar.pale[!is_sure] x=(x) width=(width) y="4" height="16" rx="2" {}
                @if let Some([low, high]) = speedup.interval.map(|ends| ends.map(|end| percent(self.axis.share(end)))) {
                    line.whisker x1=(low) x2=(high) y1="12" y2="12" {}
                    @for end in [low, high] { line.whisker x1=(end) x2=(end) y1="8" y2="16" {} }
                }
            }
        }
    }

    /// The grid, and the line at 1.
    pub fn background(&self) -> Markup {
        let one = percent(self.axis.share(1.0));
        html! { (self.axis.grid()) line.rule x1=(one) x2=(one) y1="0" y2="100%" {} }
    }
}

/// The figure, and the few words that must stand beside it.
pub fn reading(result: &Comparison, row: &Row) -> (String, String) {
    let Some(speedup) = row.rtvm_speedup else {
        return ("–".to_owned(), row.absence().map_or("not timed", |(word, _)| word).to_owned());
    };
    let verdict = (speedup.verdict != Verdict::Faster).then(|| speedup.verdict.word().to_owned());
    let unlike = result.unlikeness(row).map(|how| format!("peer {how}"));
    (format!("{:.2}×", speedup.median), chain!(verdict, unlike).join(", "))
}

/// Such as `12.5 vs 24.3 ms`.
pub fn medians(result: &Comparison, row: &Row) -> Option<String> {
    let (ours, theirs) = (result.ours().timing.as_ref()?, row.timing.as_ref()?);
    if result.streams > 1 {
        return Some(format!(
            "{} vs {} runs/s",
            tables::figure(ours.runs_per_second),
            tables::figure(theirs.runs_per_second)
        ));
    }
    let [ours, theirs] = [ours, theirs].map(|timing| time(timing.latency_ms.median));
    let shortened = ours.split_once(' ').filter(|(_, unit)| theirs.ends_with(&format!(" {unit}")));
    Some(format!("{} vs {theirs}", shortened.map_or(&*ours, |(number, _)| number)))
}

/// Rows of the page's own text beside small drawings, so that long names wrap. Each links to `#result-N`.
pub fn in_page(results: &[Comparison]) -> Option<Markup> {
    let chart = Chart::of(results);
    let row = |result, row| {
        let (figure, words) = reading(result, row);
        html! {
            div.who { (chart.palette.key(row)) }
            svg.track height=(ROW) role="img" aria-label={ (row.title) " " (figure) } {
                (chart.background())
                (chart.bar(row))
            }
            div.reading {
                b { (figure) } " " span { (words) } " " span.faint.wide { (medians(result, row).unwrap_or_default()) }
            }
        }
    };
    (!chart.timed.is_empty()).then(|| {
        html! {
            div.single[chart.timed.len() == 1] {
                @for Group { index, result, label, rows } in &chart.groups {
                    div.group {
                        a.name href={ "#result-" (index) } title=(label) {
                            b { (label.model) } " " span.faint { (label.detail) }
                        }
                        div.rows { @for other in rows { (row(result, other)) } }
                    }
                }
                div.group { span {} div.rows { div.who {} svg height="20" { (chart.axis.labels("0")) } } }
            }
            @if let [only] = chart.timed[..] { p.note { "Against " (chart.palette.key(only)) } }
        }
    })
}
