//! Results for the terminal.

use itertools::{Itertools, chain};

use super::labels;
use super::tables::{self, Grid};
use crate::commands::bench::results::Comparison;
use crate::table::Table;
use crate::terminal::one_line;

pub fn comparison(result: &Comparison) -> String {
    let tables = tables::of(result).into_iter().map(table).join("\n\n");
    let remarks = chain!(tables::findings(result), tables::footnotes(result)).map(one_line).join("\n");
    format!("{}\n{tables}\n\n{remarks}", one_line(labels::in_full(result)))
}

/// Only where there are several results to sum up.
pub fn summary(results: &[Comparison]) -> Option<String> {
    let heading = one_line(labels::usual_conditions(results));
    (results.len() > 1)
        .then(|| format!("\nSummary: {heading}\n{}\n{}", table(tables::summary(results)), tables::SUMMARY_KEY))
}

fn table(Grid { headings, words, rows }: Grid) -> Table {
    let aligned = |(column, heading)| format!("{}{heading}", if column < words { "" } else { ">" });
    let headings = headings.into_iter().enumerate().map(aligned).collect_vec();
    let mut table = Table::new(&headings.iter().map(String::as_str).collect_vec());
    rows.into_iter().for_each(|row| table.row(row));
    table
}
