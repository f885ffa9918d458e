//! The speed-up chart as a file of its own, with its own background, for a README.

use itertools::{Itertools, chain};
use maud::{Markup, PreEscaped, html};

use super::STYLE;
use super::speedup::{Chart, Group, KEY, ROW, medians, reading};
use crate::commands::bench::report::labels;
use crate::commands::bench::results::{Comparison, Row};
use crate::terminal::one_line;

const WIDTH: usize = 860;
const MARGIN: usize = 24;
/// The most for the columns beside the bars.
const NAMES: usize = 250;
const NOTES: usize = 240;
const FIGURES: usize = 68;
/// Generous widths of a character, since the reader's font is not known.
const PLAIN: f64 = 7.4;
const STRONG: f64 = 8.2;
const HEADING: f64 = 11.2;

pub fn render(results: &[Comparison], title: Option<&str>) -> String {
    let chart = Chart::of(results);
    let heading = match (title, &chart.timed[..]) {
        (Some(title), _) => title.to_owned(),
        (None, []) => "No other engine was timed".to_owned(),
        (None, [only]) => format!("rtvm's speed-up over {}", only.title),
        (None, _) => "rtvm's speed-up over other engines".to_owned(),
    };
    let (legend, top) = legend(&chart, 82);
    let (rows, bottom) = rows(&chart, top + 18);
    let height = bottom + 62;
    let drawing = html! {
        title { (heading) }
        rect.paper x="0.5" y="0.5" width=(WIDTH - 1) height=(height - 1) rx="10" {}
        text.heading x=(MARGIN) y="36" { (cut(&heading, HEADING, WIDTH - 2 * MARGIN)) }
        text.faint x=(MARGIN) y="57" { (cut(&labels::usual_conditions(results), PLAIN, WIDTH - 2 * MARGIN)) }
        (legend)
        (rows)
        text.tick x=(MARGIN) y=(height - 18) { (KEY) }
    };
    let view = format!("0 0 {WIDTH} {height}");
    let file = html! {
        svg.chart xmlns="http://www.w3.org/2000/svg" width=(WIDTH) height=(height) viewBox=(view) role="img" {
            style { (PreEscaped(STYLE)) }
            (PreEscaped(one_line(drawing.into_string())))
        }
    };
    file.into_string() + "\n"
}

/// Also gives the baseline of its last line.
fn legend(chart: &Chart, mut y: usize) -> (Markup, usize) {
    let (mut entries, mut x) = (Vec::new(), MARGIN);
    for &row in chain!(&chart.timed, &chart.absent) {
        let absence = row.absence().map(|(word, _)| format!("({word})"));
        let text = chain!([cut(&chain!([&row.title], &row.version).join(" "), PLAIN, 300)], absence).join(" ");
        let width = width(&text, PLAIN) + 36;
        if x + width > WIDTH {
            (x, y) = (MARGIN, y + 20);
        }
        entries.push(html! {
            rect class={ "bar " (chart.palette.class(row)) } x=(x) y=(y - 10) width="11" height="11" rx="2" {}
            text x=(x + 17) y=(y) { (text) }
        });
        x += width;
    }
    (html! { @for entry in entries { (entry) } }, y)
}

/// Also gives where they end.
fn rows(chart: &Chart, top: usize) -> (Markup, usize) {
    let label_width = |group: &Group| width(&group.label.model, STRONG) + width(&group.label.detail, PLAIN) + 6;
    let names = chart.groups.iter().map(label_width).max().unwrap_or(0).min(NAMES);
    let notes = chart.groups.iter().flat_map(|group| group.rows.iter().map(|row| note(group.result, row)));
    let notes = notes.map(|note| width(&note, PLAIN)).max().unwrap_or(0).min(NOTES);
    let (left, right) = (MARGIN + names + 20, WIDTH - MARGIN - notes - FIGURES);

    let gap = if chart.timed.len() > 1 { 10 } else { 2 };
    let heights = chart.groups.iter().map(|group| group.rows.len() * ROW + gap);
    let tops = heights.clone().scan(top + gap / 2, |next, height| Some(std::mem::replace(next, *next + height)));
    let bottom = top + heights.sum::<usize>();
    let drawing = html! {
        svg x=(left) y=(top) width=(right - left) height=(bottom - top) {
            (chart.background())
            (chart.axis.labels("100%"))
        }
        @for (Group { result, label, rows, .. }, top) in chart.groups.iter().zip(tops) {
            // A long name gives way to what tells its rows apart.
            @let detail = cut(&label.detail, PLAIN, NAMES * 2 / 3);
            @let model = cut(&label.model, STRONG, names.saturating_sub(width(&detail, PLAIN)));
            text x=(MARGIN) y=(top + 17) { title { (label) } tspan.strong { (model) } " " tspan.faint { (detail) } }
            @for (row, y) in rows.iter().zip((top..).step_by(ROW)) {
                svg x=(left) y=(y) width=(right - left) height=(ROW) { (chart.bar(row)) }
                text.strong x=(right + FIGURES - 12) y=(y + 17) text-anchor="end" { (reading(result, row).0) }
                text.faint x=(right + FIGURES) y=(y + 17) { (cut(&note(result, row), PLAIN, notes)) }
            }
        }
    };
    (drawing, bottom)
}

/// A row with no bar has no colour to name its engine.
fn note(result: &Comparison, row: &Row) -> String {
    let (_, words) = reading(result, row);
    match medians(result, row) {
        Some(medians) if words.is_empty() => medians,
        Some(medians) => format!("{words}, {medians}"),
        None => format!("{words}: {}", row.title),
    }
}

fn width(text: &str, character: f64) -> usize {
    (one_line(text).chars().map(|c| if c.is_ascii() { 1.0 } else { 1.8 }).sum::<f64>() * character) as usize
}

fn cut(text: &str, character: f64, room: usize) -> String {
    let starts = text.char_indices().map(|(index, last)| &text[..index + last.len_utf8()]);
    let kept = starts.take_while(|start| width(start, character) <= room).last().unwrap_or_default();
    if kept == text { text.to_owned() } else { format!("{kept}…") }
}
