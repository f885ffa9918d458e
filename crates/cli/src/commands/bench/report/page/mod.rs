//! Results as one HTML page, which has no script and loads nothing.

mod result;
mod sweeps;
mod tallies;

use itertools::Itertools;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::charts::{self, Palette, speedup};
use super::labels;
use super::tables::{self, Grid};
use crate::commands::bench::results::Comparison;
use crate::terminal::one_line;

const STYLE: &str = include_str!("page.css");
/// Should a name ever escape its quoting, it could still neither run nor fetch anything.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";
/// With more results than this, all but the first are folded away.
const MOST_UNFOLDED: usize = 2;
const MOST_UNFOLDED_ROWS: usize = 16;
const METHOD: [&str; 6] = [
    "Every engine gets the same inputs, shapes, threads and streams, and is asked for the same precision. One that \
     ran in another precision or on another device is marked.",
    "Outputs are compared before anything is timed. An engine whose outputs differ gets no figures.",
    "The engines take turns in up to 20 rounds, in changing order, and each waits until the last one's threads are \
     idle.",
    "A latency is a whole run, from inputs in the host's memory to outputs there.",
    "Each round gives a ratio of median latencies or, with several streams, of throughputs. The speed-up is the \
     median ratio, with the sign test's 95% interval. An interval that holds 1 is a tie.",
    "Load, first inference and peak memory are medians over fresh processes. They leave out starting Python and its \
     imports; the memory includes them.",
];

pub fn render(results: &[Comparison], title: Option<&str>) -> String {
    let (title, palette) = (one_line(title.unwrap_or("rtvm benchmark")), Palette::of(results));
    let body = html! {
        header {
            h1 { (title) }
            p.faint { (labels::usual_conditions(results)) }
        }
        (tallies::render(results, &palette))
        @if let Some(chart) = speedup::in_page(results) {
            h2 { "Speed-up" }
            div.card #speedups { (chart) p.note { (speedup::KEY) } }
        }
        (sweeps::render(results, &palette))
        @if results.len() > 1 {
            @let grid = tables::summary(results);
            h2 { "Summary" }
            details.card open[grid.rows.len() <= MOST_UNFOLDED_ROWS] {
                summary { "All results in one table" }
                (table(grid))
                p.note { (tables::SUMMARY_KEY) }
            }
        }
        h2 { "In detail" }
        @for (index, (result, label)) in results.iter().zip(labels::labels(results, None)).enumerate() {
            details.card open[index == 0 || results.len() <= MOST_UNFOLDED] {
                (result::render(index, result, &label, &palette))
            }
        }
        h2 { "How it was measured" }
        (circumstances(results))
        div.card { ol { @for step in METHOD { li { (step) } } } }
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(charts::STYLE)) (PreEscaped(STYLE)) }
            }
            // maud has escaped the markup in names. This spells out their control characters.
            body { main { (PreEscaped(one_line(body.into_string()))) } }
        }
    };
    page.into_string() + "\n"
}

fn table(Grid { headings, words, rows }: Grid) -> Markup {
    html! {
        div.scroll tabindex="0" {
            table {
                thead {
                    tr { @for (column, text) in headings.iter().enumerate() { th.figure[column >= words] { (text) } } }
                }
                tbody {
                    @for row in rows {
                        tr {
                            @for (column, cell) in row.iter().enumerate() {
                                td.figure[column >= words] title=[(column == 0).then_some(cell)] { (cell) }
                            }
                        }
                    }
                }
            }
        }
    }
}

/// Commands that ran on the same machine with the same engines stand together.
fn circumstances(results: &[Comparison]) -> Markup {
    let machine =
        |result: &Comparison| (format!("{} ({})", result.hardware, result.target), result.session.system.clone());
    html! {
        @for (hardware, system) in results.iter().map(machine).unique() {
            @let here = || results.iter().filter(|result| machine(result) == (hardware.clone(), system.clone()));
            @let engines = here().flat_map(|result| &result.engines).filter(|row| !row.name.starts_with("rtvm-"));
            @let versions = engines.filter_map(|row| Some(format!("{} {}", row.title, row.version.as_ref()?)));
            dl.card {
                dt { "Hardware" } dd { (hardware) }
                dt { "Host" } dd { (system) }
                dt { "Versions" } dd { (versions.unique().join(", ")) }
                @for session in here().map(|result| &result.session).unique() {
                    dt { "Command" } dd { code { (session.command) } " " span.note { (session.date) } }
                }
            }
        }
    }
}
