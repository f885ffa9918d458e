//! Results, in each of the forms that they are read in.

mod charts;
mod labels;
mod markdown;
mod page;
mod spreadsheet;
mod tables;
pub mod text;

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PathBufValueParser, TypedValueParser};

use super::results::{self, Comparison};
use crate::files;

#[derive(Clone, Copy)]
pub enum Format {
    Html,
    Markdown,
    Csv,
    Json,
    Svg,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reports")]
pub struct Outputs {
    /// Write a report: .html, .md, .csv, .json, or .svg for the speed-up chart alone. May be repeated
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(with_format))]
    report: Vec<(PathBuf, Format)>,
    /// Write the results as JSON, whatever the file's name
    #[arg(long, alias = "exportTimes", value_name = "FILE")]
    json: Option<PathBuf>,
    #[arg(skip)]
    pub csv: Option<PathBuf>,
    /// The heading of a page, a chart or a Markdown report
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
}

fn with_format(path: PathBuf) -> Result<(PathBuf, Format), &'static str> {
    let format = match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
        "html" | "htm" => Format::Html,
        "md" | "markdown" => Format::Markdown,
        "csv" => Format::Csv,
        "json" => Format::Json,
        "svg" => Format::Svg,
        _ => return Err("expected a name that ends in .html, .md, .csv, .json or .svg"),
    };
    Ok((path, format))
}

impl Outputs {
    pub fn files(&self) -> impl Iterator<Item = (&PathBuf, Format)> {
        let (json, csv) = (self.json.iter().zip([Format::Json]), self.csv.iter().zip([Format::Csv]));
        json.chain(csv).chain(self.report.iter().map(|(file, format)| (file, *format)))
    }

    /// Whether any of them has time by layer and the tuning curve, which take a while to get.
    pub fn show_layers(&self) -> bool {
        self.files().any(|(_, format)| matches!(format, Format::Html | Format::Json))
    }

    /// There must be a result.
    pub fn write(&self, results: &[Comparison]) -> Result<()> {
        let title = self.title.as_deref();
        self.files().try_for_each(|(path, format)| {
            let text = match format {
                Format::Html => page::render(results, title),
                Format::Markdown => markdown::render(results, title),
                Format::Csv => spreadsheet::render(results)?,
                Format::Json => results::to_json(results)?,
                Format::Svg => charts::poster::render(results, title),
            };
            files::write_text(path, &text)
        })
    }
}
