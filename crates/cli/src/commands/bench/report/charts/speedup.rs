//! rtvm's speed-up over each other engine: bars that grow from 1 on a logarithmic axis, with their intervals.

use itertools::{Itertools, chain};
use maud::{Markup, PreEscaped, html};

use super::axis::Axis;
use super::{Palette, STYLE, percent};
use crate::commands::bench::report::labels::{self, Label};
use crate::commands::bench::report::tables::{self, time};
use crate::commands::bench::results::{Comparison, Row};
use crate::commands::bench::statistics::Verdict;
use crate::terminal::one_line;

const ROW: usize = 24;
pub const KEY: &str =
    "Right of 1× rtvm is faster. Whiskers are 95% intervals; a pale bar is a tie. The axis is logarithmic.";

struct Chart<'a> {
    axis: Axis,
    palette: Palette<'a>,
    /// Each with its place among the results.
    groups: Vec<(usize, &'a Comparison, Label)>,
    /// One row of each of the other engines.
    others: Vec<&'a Row>,
}

impl<'a> Chart<'a> {
    fn of(results: &'a [Comparison]) -> Self {
        let others = || results.iter().flat_map(Comparison::others);
        let speedups = others().filter_map(|row| row.rtvm_speedup);
        let reach = speedups.flat_map(|speedup| chain!([speedup.median], speedup.interval.into_iter().flatten()));
        let groups = itertools::izip!(0.., results, labels::labels(results, None));
        Self {
            axis: Axis::logarithmic(reach.chain([0.92, 1.2])).with_unit("×"),
            palette: Palette::of(results),
            groups: groups.filter(|(_, result, _)| !result.others().is_empty()).collect(),
            others: others().sorted_by_key(|row| row.timing.is_none()).unique_by(|row| &row.name).collect(),
        }
    }

    /// Fills a box that is [`ROW`] high.
    fn bar(&self, row: &Row) -> Markup {
        let Some(speedup) = row.rtvm_speedup else { return html! {} };
        let [one, end] = [1.0, speedup.median].map(|value| self.axis.share(value));
        let is_sure = matches!(speedup.verdict, Verdict::Faster | Verdict::Slower);
        html! {
            g class=(self.palette.class(row)) {
                title { (row.title) ": " (format!("{:.2}", speedup.median)) "×, 95% interval " (tables::interval(&speedup)) }
                rect.bar.pale[!is_sure] x=(percent(one.min(end))) width=(percent((end - one).abs())) y="4" height="16" rx="2" {}
                @if let Some([low, high]) = speedup.interval.map(|ends| ends.map(|end| percent(self.axis.share(end)))) {
                    line.whisker x1=(low) x2=(high) y1="12" y2="12" {}
                    @for end in [low, high] { line.whisker x1=(end) x2=(end) y1="8" y2="16" {} }
                }
            }
        }
    }

    fn parity(&self) -> Markup {
        let one = percent(self.axis.share(1.0));
        html! { line.rule x1=(one) x2=(one) y1="0" y2="100%" {} }
    }
}

/// The figure, and the few words that must stand beside it.
fn reading(result: &Comparison, row: &Row) -> (String, String) {
    let Some(speedup) = row.rtvm_speedup else {
        return ("–".to_owned(), row.absence().map_or("not timed", |(word, _)| word).to_owned());
    };
    let verdict = (speedup.verdict != Verdict::Faster).then(|| speedup.verdict.word().to_owned());
    let unlike = result.unlikeness(row).map(|how| format!("peer {how}"));
    (format!("{:.2}×", speedup.median), chain!(verdict, unlike).join(", "))
}

/// Such as `12.5 vs 24.3 ms`.
fn medians(result: &Comparison, row: &Row) -> Option<String> {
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
    chart.others.iter().any(|row| row.timing.is_some()).then(|| {
        html! {
            div.speedups.single[chart.others.len() == 1] {
                @for (index, result, label) in &chart.groups {
                    div.group {
                        a.name href={ "#result-" (index) } title=(label) { b { (label.model) } " " span.faint { (label.detail) } }
                        div.rows {
                            @for row in result.others() {
                                @let (figure, words) = reading(result, row);
                                div.who { (chart.palette.key(row)) }
                                svg.track height=(ROW) role="img" aria-label={ (row.title) " " (figure) } {
                                    (chart.axis.grid()) (chart.parity()) (chart.bar(row))
                                }
                                div.reading { b { (figure) } " " span { (words) } " " span.faint.wide { (medians(result, row).unwrap_or_default()) } }
                            }
                        }
                    }
                }
                div.group.scale { span {} div.rows { div.who {} svg height="20" { (chart.axis.labels("0")) } } }
            }
        }
    })
}

/// A file of its own, with its own background, for a README.
pub fn standalone(results: &[Comparison], title: Option<&str>) -> String {
    const WIDTH: usize = 860;
    const MARGIN: usize = 24;
    /// A generous width of a character, since the reader's font is not known.
    const CHARACTER: f64 = 7.4;

    let chart = Chart::of(results);
    let width_of = |text: &str| {
        (one_line(text).chars().map(|c| if c.is_ascii() { 1.0 } else { 1.8 }).sum::<f64>() * CHARACTER) as usize
    };
    let cut = |text: &str, room: usize| {
        let whole = text.chars().count();
        let kept = (0..whole.min(room))
            .take_while(|&kept| width_of(&text.chars().take(kept + 1).collect::<String>()) <= room)
            .count();
        text.chars().take(kept).chain((kept < whole).then_some('…')).collect::<String>()
    };
    let rows = || chart.groups.iter().flat_map(|(_, result, _)| result.others().iter().map(move |row| (*result, row)));
    let beside = |result, row| {
        chain!(Some(reading(result, row).1).filter(|words| !words.is_empty()), medians(result, row)).join(", ")
    };
    let names =
        chart.groups.iter().map(|(.., label)| width_of(&label.to_string()) * 11 / 10).max().unwrap_or(0).min(280);
    let notes = rows().map(|(result, row)| width_of(&beside(result, row))).max().unwrap_or(0).min(250);
    let (left, right) = (MARGIN + names + 12, WIDTH - MARGIN - notes - 68);

    let (mut legend, mut place) = (Vec::new(), (MARGIN, 82));
    for &row in &chart.others {
        let text = cut(&chain!([&row.title], &row.version).join(" "), 300);
        let width = width_of(&text) + 30;
        if place.0 + width > WIDTH {
            place = (MARGIN, place.1 + 20);
        }
        legend.push((row, text, place));
        place.0 += width;
    }
    let (top, gap) = (place.1 + 18, if chart.others.len() > 1 { 10 } else { 2 });
    let heights = chart.groups.iter().map(|(_, result, _)| result.others().len() * ROW + gap);
    let tops =
        heights.clone().scan(top + gap / 2, |next, height| Some(std::mem::replace(next, *next + height))).collect_vec();
    let bottom = top + heights.sum::<usize>();
    let height = bottom + 62;

    let heading = match (title, &chart.others[..]) {
        (Some(title), _) => title.to_owned(),
        (None, []) => "No other engine was compared; --against names one".to_owned(),
        (None, [only]) => format!("rtvm's speed-up over {}", only.title),
        (None, _) => "rtvm's speed-up over other engines".to_owned(),
    };
    let drawing = html! {
        title { (heading) }
        rect.paper x="0.5" y="0.5" width=(WIDTH - 1) height=(height - 1) rx="10" {}
        text.heading x=(MARGIN) y="36" { (cut(&heading, (WIDTH - 2 * MARGIN) * 2 / 3)) }
        text.faint x=(MARGIN) y="57" { (cut(&labels::usual_conditions(results), WIDTH - 2 * MARGIN)) }
        @for (row, text, (x, y)) in &legend {
            rect class={ "bar " (chart.palette.class(row)) } x=(x) y=(y - 10) width="11" height="11" rx="2" {}
            text x=(x + 17) y=(y) { (text) }
        }
        svg x=(left) y=(top) width=(right - left) height=(bottom - top) { (chart.axis.grid()) (chart.parity()) (chart.axis.labels("100%")) }
        @for ((_, result, label), top) in chart.groups.iter().zip(tops) {
            // A long name gives way to what tells its rows apart.
            @let detail = cut(&label.detail, names * 2 / 3);
            text x=(MARGIN) y=(top + 17) {
                title { (label) }
                tspan.strong { (cut(&label.model, (names + 10).saturating_sub(width_of(&detail) + 10) * 10 / 11 + 2)) } " " tspan.faint { (detail) }
            }
            @for (row, y) in result.others().iter().zip((top..).step_by(ROW)) {
                svg x=(left) y=(y) width=(right - left) height=(ROW) { (chart.bar(row)) }
                text.strong x=(right + 56) y=(y + 17) text-anchor="end" { (reading(result, row).0) }
                text.faint x=(right + 68) y=(y + 17) { (cut(&beside(result, row), notes)) }
            }
        }
        text.tick x=(MARGIN) y=(height - 18) { (KEY) }
    };
    let file = html! {
        svg.chart xmlns="http://www.w3.org/2000/svg" width=(WIDTH) height=(height) viewBox={ "0 0 " (WIDTH) " " (height) } role="img" {
            style { (PreEscaped(STYLE)) }
            (PreEscaped(one_line(drawing.into_string())))
        }
    };
    file.into_string() + "\n"
}
