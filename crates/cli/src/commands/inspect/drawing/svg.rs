//! Writes a figure as SVG, with no script, no font and nothing else from outside.

use std::ops::Range;

use itertools::Itertools;
use rtvm_runtime::Device;

use super::figure::{Band, Card, Figure, Side, Style, Tag};
use super::layout::{Column, LINE_CARD, Layout, PARTITION_HEADING};
use crate::terminal::{count, one_line};

const MARGIN: usize = 24;
const HEADER: usize = 128;
const CARD_WIDTH: usize = 460;
const PADDING: usize = 8;
/// Between the two sides.
const GUTTER: usize = 72;
const LANE: usize = 9;
const BEND: usize = 5;
/// The width of a character, rounded up, in the usual monospace fonts at the size below.
const CHARACTER: usize = 7;
const LANE_COLOURS: [&str; 5] = ["#475569", "#0e7490", "#a21caf", "#b45309", "#4d7c0f"];

const STYLES: &str = "\
text{font:11px 'DejaVu Sans Mono',Menlo,Consolas,monospace;fill:#0f172a;white-space:pre}
.bold{font-weight:bold}.faint{fill:#475569}.end{text-anchor:end}.middle{text-anchor:middle}
.title{font-size:17px;font-weight:bold}.heading{font-size:14px;font-weight:bold}
.edge{fill:none;stroke-width:1.3}.funnel{fill:#94a3b8;fill-opacity:.28}
.port{fill:#fef9c3;stroke:#a16207}.anchor{fill:#fff;stroke:#1e293b;stroke-width:1.6}.minor{fill:#f8fafc;stroke:#94a3b8}
.gone{fill:#fff;stroke:#94a3b8;stroke-dasharray:3 3}.copy{fill:#f1f5f9;stroke:#64748b}
.cpu{fill:#dbeafe;stroke:#2563eb}.cuda{fill:#dcfce7;stroke:#16a34a}.host{fill:#ffedd5;stroke:#ea580c}
.partition{fill-opacity:.3;stroke-opacity:.5}
.layout{fill:#ede9fe;stroke:#7c3aed}.precision{fill:#fce7f3;stroke:#db2777}.ordinary{fill:#fff;stroke:#cbd5e1}";

const LEGEND: [(&str, &str); 7] = [
    ("cpu", "CPU kernel"),
    ("cuda", "GPU kernel"),
    ("host", "host path"),
    ("copy", "copy"),
    ("gone", "needs no step"),
    ("layout", "layout"),
    ("precision", "low precision"),
];

#[derive(Default)]
struct Canvas(Vec<String>);

pub fn write(figure: &Figure, layout: &Layout) -> String {
    let left = MARGIN + LANE * (layout.before.lanes + 2);
    let right = left + CARD_WIDTH + GUTTER;
    let (width, height) = (right + CARD_WIDTH + LANE * (layout.after.lanes + 2) + MARGIN, HEADER + layout.height);
    let mut canvas = Canvas::default();
    canvas.0.push(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\">\n\
         <title>{}</title>\n<style>{STYLES}</style>\n<rect width=\"{width}\" height=\"{height}\" fill=\"#fff\"/>",
        escape(&figure.title)
    ));
    canvas.header(figure, [left, right], width - 2 * MARGIN);

    canvas.0.push(format!("<g transform=\"translate(0 {HEADER})\">"));
    for (number, (partition, span)) in (1..).zip(figure.partitions.iter().zip(&layout.partitions)) {
        canvas.rectangle(
            &format!("partition {}", class(Style::Kernel(partition.device))),
            MARGIN..width - MARGIN,
            span,
            8,
        );
        let text = format!("partition {number}: {}, {}", partition.device, count(partition.steps.len(), "step"));
        canvas.text("bold middle", right - GUTTER / 2, span.start + PARTITION_HEADING / 2 + 2, &text, CARD_WIDTH);
    }
    for (band, spans) in &layout.bands {
        if let (Band::Step { .. }, [Some(nodes), Some(step)]) = (band, spans) {
            canvas.funnel(left..left + CARD_WIDTH, nodes, right, step);
        }
    }
    canvas.side(&figure.before, &layout.before, left, false);
    canvas.side(&figure.after, &layout.after, right, true);
    canvas.0.push("</g>\n</svg>\n".to_owned());
    canvas.0.join("\n")
}

impl Canvas {
    fn header(&mut self, figure: &Figure, [left, right]: [usize; 2], room: usize) {
        self.text("title", MARGIN, 30, &figure.title, room * 2 / 3);
        self.text("faint", MARGIN, 50, &figure.subtitle, room);
        LEGEND.into_iter().fold(MARGIN, |x, (class, text)| x + self.chip(class, x, 62, text) + PADDING);
        for (x, side) in [(left, &figure.before), (right, &figure.after)] {
            self.text("heading middle", x + CARD_WIDTH / 2, HEADER - 14, &side.heading, CARD_WIDTH);
        }
    }

    /// Gathers the nodes of one step, and leads to it.
    fn funnel(&mut self, across: Range<usize>, nodes: &Range<usize>, right: usize, step: &Range<usize>) {
        let (left, start, top, bottom) = (across.start - 4, across.end + 4, nodes.start - 4, nodes.end + 4);
        let (middle, Range { start: step_top, end: step_bottom }) = (start.midpoint(right), step);
        self.0.push(format!(
            "<path class=\"funnel\" d=\"M{left} {top}H{start}C{middle} {top} {middle} {step_top} {right} {step_top}\
             V{step_bottom}C{middle} {step_bottom} {middle} {bottom} {start} {bottom}H{left}Z\"/>"
        ));
    }

    fn side(&mut self, side: &Side, column: &Column, x: usize, lanes_on_right: bool) {
        for &(from, to) in &column.drops {
            let (x, top, tip) = (x + CARD_WIDTH / 2, column.cards[from].end, column.cards[to].start);
            self.edge(0, &format!("M{x} {top}V{}", tip - 2), &format!("M{x} {tip}l-3.5 -6h7Z"));
        }
        let out = |by: usize| if lanes_on_right { x + CARD_WIDTH + by } else { x - by };
        let (wall, barb) = (out(0), if lanes_on_right { 6 } else { -6 });
        for detour in &column.detours {
            let (lane, bend) = (out(LANE * (detour.lane + 2)), out(LANE * (detour.lane + 2) - BEND));
            let start = column.cards[detour.from].end - 5;
            let ends = detour.to.iter().map(|&to| column.cards[to].start + 7);
            let mut lines = ends.clone().map(|end| {
                let (leave, arrive) = if start < end { (start + BEND, end - BEND) } else { (start - BEND, end + BEND) };
                format!(
                    "M{wall} {start}H{bend}Q{lane} {start} {lane} {leave}V{arrive}Q{lane} {end} {bend} {end}H{}",
                    out(2)
                )
            });
            self.edge(detour.lane, &lines.join(""), &ends.map(|end| format!("M{wall} {end}l{barb} -3.5v7Z")).join(""));
        }
        side.cards.iter().zip(&column.cards).for_each(|(card, span)| self.card(card, x, span));
    }

    fn edge(&mut self, lane: usize, line: &str, heads: &str) {
        let colour = LANE_COLOURS[lane % LANE_COLOURS.len()];
        self.0.push(format!(
            "<path class=\"edge\" stroke=\"{colour}\" d=\"{line}\"/><path fill=\"{colour}\" d=\"{heads}\"/>"
        ));
    }

    fn card(&mut self, card: &Card, x: usize, span: &Range<usize>) {
        let whole = [&card.title, &card.names, &card.result, &card.note].into_iter().filter(|line| !line.is_empty());
        self.0.push(format!("<g><title>{}</title>", whole.map(|line| escape(line)).join("\n")));
        let radius = if card.style == Style::Port { LINE_CARD / 2 } else { 4 };
        self.rectangle(class(card.style), x..x + CARD_WIDTH, span, radius);
        let (start, end, room, y) = (x + PADDING, x + CARD_WIDTH - PADDING, CARD_WIDTH - 2 * PADDING, span.start + 15);
        if span.len() == LINE_CARD {
            let title = self.text("bold", start, y, &card.title, room / 3).max(9 * CHARACTER) + PADDING;
            let result = self.text("end", end, y, &card.result, room * 2 / 5) + PADDING;
            self.text("faint", start + title, y, &card.names, room - title - result);
        } else {
            self.text("bold", start, y, &card.title, room);
            self.text("faint", start, y + 15, &card.names, room);
            let tags = card.tags.iter().rev().fold(end, |x, (tag, text)| {
                let class = match tag {
                    Tag::Layout => "layout",
                    Tag::Precision => "precision",
                    Tag::Ordinary => "ordinary",
                };
                x - self.chip(class, x - chip_width(text), y + 21, text) - 4
            });
            self.text("", start, y + 33, &card.result, tags.saturating_sub(start));
        }
        self.0.push("</g>".to_owned());
    }

    /// Gives its width.
    fn chip(&mut self, class: &str, x: usize, y: usize, text: &str) -> usize {
        let width = chip_width(text);
        self.rectangle(class, x..x + width, &(y..y + 16), 8);
        self.text("middle", x + width / 2, y + 12, text, width);
        width
    }

    fn rectangle(&mut self, class: &str, across: Range<usize>, down: &Range<usize>, radius: usize) {
        let (x, y, width, height) = (across.start, down.start, across.len(), down.len());
        self.0.push(format!(
            r#"<rect class="{class}" x="{x}" y="{y}" width="{width}" height="{height}" rx="{radius}"/>"#
        ));
    }

    /// Shortens the text to fit in `room`, and gives its width.
    fn text(&mut self, class: &str, x: usize, y: usize, text: &str, room: usize) -> usize {
        let text = shortened(&one_line(text), room / CHARACTER);
        self.0.push(format!(r#"<text class="{class}" x="{x}" y="{y}">{}</text>"#, escape(&text)));
        text.chars().map(cells).sum::<usize>() * CHARACTER
    }
}

fn class(style: Style) -> &'static str {
    match style {
        Style::Port => "port",
        Style::Anchor => "anchor",
        Style::Minor => "minor",
        Style::Gone => "gone",
        Style::Kernel(Device::Cpu) => "cpu",
        Style::Kernel(Device::Cuda | Device::Wgpu) => "cuda",
        Style::Host => "host",
        Style::Copy => "copy",
    }
}

fn chip_width(text: &str) -> usize {
    text.len() * CHARACTER + 10
}

/// From the East Asian scripts on, a character may take two.
fn cells(c: char) -> usize {
    if c >= '\u{2e80}' { 2 } else { 1 }
}

/// Drops the middle, since exporters put the layer at a name's start and the operator at its end.
fn shortened(text: &str, room: usize) -> String {
    if text.chars().map(cells).sum::<usize>() <= room {
        return text.to_owned();
    }
    let bytes = |characters: &mut dyn Iterator<Item = char>, mut room: usize| -> usize {
        let fitting = characters.take_while(|&c| room.checked_sub(cells(c)).map(|left| room = left).is_some());
        fitting.map(char::len_utf8).sum()
    };
    let head = bytes(&mut text.chars(), room / 2);
    let tail = bytes(&mut text.chars().rev(), room.saturating_sub(1) / 2);
    format!("{}…{}", &text[..head], &text[text.len() - tail..])
}

/// For the content of an element. XML has no spelling at all for control characters and two others.
fn escape(text: &str) -> String {
    let text = one_line(text);
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[test]
fn long_text_loses_its_middle() {
    assert_eq!([9, 8, 1, 0].map(|room| shortened("abcdefghi", room)), ["abcdefghi", "abcd…ghi", "…", "…"]);
    assert_eq!(shortened("卷积层卷积层", 7), "卷…层");
}
