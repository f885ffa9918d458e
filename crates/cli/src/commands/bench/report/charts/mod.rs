//! Charts in SVG. Places are percentages and sizes are pixels, so a chart fills any width and its text stays legible.

mod axis;
pub mod distribution;
pub mod layers;
pub mod plot;
pub mod poster;
pub mod speedup;

use itertools::Itertools;
use maud::{Markup, html};

use crate::commands::bench::results::{Comparison, Row};

pub const STYLE: &str = include_str!("charts.css");
/// The classes `c1` and up in the style sheet. `c0` is rtvm's.
const COLOURS: usize = 9;

/// Gives an engine one colour in all charts of a report.
pub struct Palette<'a>(Vec<&'a str>);

impl<'a> Palette<'a> {
    pub fn of(results: &'a [Comparison]) -> Self {
        let timed = results.iter().flat_map(Comparison::others).filter(|row| row.timing.is_some());
        Self(timed.map(|row| row.name.as_str()).unique().collect())
    }

    pub fn class(&self, row: &Row) -> String {
        match self.0.iter().position(|&name| name == row.name) {
            Some(index) => format!("c{}", 1 + index % COLOURS),
            None if row.timing.is_some() => "c0".to_owned(),
            None => "faint".to_owned(),
        }
    }

    /// The engine's colour and name, in a page.
    pub fn key(&self, row: &Row) -> Markup {
        html! { span.key { i class=(self.class(row)) {} (row.title) } }
    }
}

fn percent(share: f64) -> String {
    format!("{:.2}%", 100.0 * share)
}
