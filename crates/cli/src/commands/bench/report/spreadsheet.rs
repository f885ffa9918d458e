//! Results as CSV: a line for each engine of each comparison.

use anyhow::Result;
use itertools::{Itertools, chain};

use crate::commands::bench::engine::Phase;
use crate::commands::bench::results::{Comparison, Row};
use crate::shapes;
use crate::statistics::Summary;
use crate::terminal::one_line;

pub fn render(results: &[Comparison]) -> Result<String> {
    // With all text in quotes, a reader that splits at semicolons finds no new cell inside a name either.
    let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    writer.write_record(cells(&results[0], results[0].ours()).into_iter().map(|(heading, _)| heading))?;
    for result in results {
        for row in &result.engines {
            writer.write_record(cells(result, row).into_iter().map(|(_, cell)| cell))?;
        }
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// Each with its column's heading.
fn cells(result: &Comparison, row: &Row) -> Vec<(String, String)> {
    let (timing, first, speedup) = (row.timing.as_ref(), row.first_run, row.rtvm_speedup);
    let (latency, interval) = (timing.map(|timing| timing.latency_ms), speedup.and_then(|speedup| speedup.interval));
    let whole = |value: Option<usize>| number(value.map(|value| value as f64));
    let conditions = [
        ("model", text(Some(&result.model))),
        ("shapes", text(Some(shapes::show(&result.shapes)))),
        ("batch", whole(result.batch)),
        ("hardware", text(Some(&result.hardware))),
        ("device", text(row.device.as_ref().or(row.version.as_ref().and(Some(&result.device))))),
        ("threads", whole(Some(result.threads))),
        ("streams", whole(Some(result.streams))),
        ("engine", text(Some(&row.name))),
        ("version", text(row.version.as_ref())),
        ("precision", text(row.precision)),
        ("runs", whole(latency.map(|latency| latency.runs))),
    ];
    let latencies = Summary::NAMES.iter().enumerate().map(|(index, name)| {
        (
            format!("{}_ms", name.to_lowercase().replace('.', "_")),
            number(latency.map(|latency| latency.values()[index])),
        )
    });
    let phases = Phase::ALL.map(|phase| {
        (
            format!("{phase:?}_ms").to_lowercase(),
            number(timing.and_then(|timing| timing.device_ms.get(&phase).copied())),
        )
    });
    let rest = [
        ("runs_per_second", number(timing.map(|timing| timing.runs_per_second))),
        ("wall_seconds", number(timing.map(|timing| timing.wall_seconds))),
        ("cpu_percent", number(timing.and_then(|timing| timing.cpu_percent))),
        ("load_ms", number(first.map(|first| first.load_ms))),
        ("first_ms", number(first.map(|first| first.first_ms))),
        ("peak_bytes", whole(first.and_then(|first| first.peak_bytes))),
        ("rtvm_speedup", number(speedup.map(|speedup| speedup.median))),
        ("speedup_low", number(interval.map(|[low, _]| low))),
        ("speedup_high", number(interval.map(|[_, high]| high))),
        ("verdict", text(speedup.map(|speedup| speedup.verdict.word()))),
        ("output_error", number(row.output_error)),
        ("problem", text(row.absence().map(|(word, why)| format!("{word}: {why}")))),
        ("install", text(row.install.as_ref())),
    ];
    let owned = |(heading, cell): (&str, String)| (heading.to_owned(), cell);
    chain!(conditions.map(owned), latencies, phases, rest.map(owned)).collect_vec()
}

fn number(value: Option<f64>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// A leading apostrophe keeps a spreadsheet from taking text for a formula.
fn text(value: Option<impl std::fmt::Display>) -> String {
    let text = value.map(one_line).unwrap_or_default();
    if text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) {
        format!("'{text}")
    } else {
        text
    }
}

#[test]
fn names_cannot_become_formulas() {
    let cells = ["=1+1", " +1", "-1", "@SUM(A1)", "\t=1", "a=b"].map(|name| text(Some(name)));
    assert_eq!(cells, ["'=1+1", "' +1", "'-1", "'@SUM(A1)", r"\u0009=1", "a=b"]);
}
