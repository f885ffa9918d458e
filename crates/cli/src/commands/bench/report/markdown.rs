//! Results as GitHub's Markdown.

use itertools::{Itertools, chain};

use super::labels;
use super::tables::{self, Grid};
use crate::commands::bench::results::Comparison;
use crate::terminal::one_line;

pub fn render(results: &[Comparison], title: Option<&str>) -> String {
    let mut blocks = vec![
        format!("# {}", plain(title.unwrap_or("rtvm benchmark"))),
        format!("Measured with: {}.", plain(&labels::usual_conditions(results))),
        table(tables::summary(results)),
        tables::SUMMARY_KEY.to_owned(),
    ];
    for (result, label) in results.iter().zip(labels::labels(results, None)) {
        blocks.push(format!("## {}", plain(&label.to_string())));
        blocks.push(format!("Model: {}", plain(&labels::in_full(result))));
        blocks.extend(tables::of(result).into_iter().map(table));
        let remarks = chain!(tables::findings(result), tables::footnotes(result));
        blocks.push(remarks.map(|remark| format!("- {}", plain(&remark))).join("\n"));
    }
    let sessions = results.iter().map(|result| &result.session).unique();
    let sessions = sessions.map(|session| [&session.date, &session.system, &session.command].map(String::clone).into());
    let headings = ["date", "system", "command"].map(str::to_owned).into();
    blocks.extend(["## Commands".to_owned(), table(Grid { headings, words: 3, rows: sessions.collect() })]);
    blocks.join("\n\n") + "\n"
}

fn table(Grid { headings, words, rows }: Grid) -> String {
    let line = |cells: &Vec<String>| format!("| {} |", cells.iter().map(|cell| plain(cell)).join(" | "));
    let rule = format!("|{}{}", "---|".repeat(words), "--:|".repeat(headings.len() - words));
    chain!([line(&headings), rule], rows.iter().map(line)).join("\n")
}

/// Escapes whatever could start markup, a link or a new cell. What cannot is left alone, so that the source reads well.
fn plain(text: &str) -> String {
    let characters = one_line(text).chars().collect_vec();
    let mut escaped = String::new();
    for (index, &character) in characters.iter().enumerate() {
        let (before, after) = (&characters[..index], characters.get(index + 1));
        let is_markup = match character {
            '_' => !(before.last().is_some_and(|c| c.is_alphanumeric()) && after.is_some_and(|c| c.is_alphanumeric())),
            ':' => after == Some(&'/'),
            '.' => before.ends_with(&['w'; 3]),
            _ => r"\`*[]<>|&~#$@".contains(character),
        };
        escaped.extend(is_markup.then_some('\\').into_iter().chain([character]));
    }
    escaped
}

#[test]
fn names_cannot_become_markup() {
    assert_eq!(plain("resnet18_v2.onnx, 1.5x (a tie: 95%)"), "resnet18_v2.onnx, 1.5x (a tie: 95%)");
    assert_eq!(plain("![a](b)|<i>_c_*`&lt;\n#"), r"!\[a\](b)\|\<i\>\_c\_\*\`\&lt;\\u000a\#");
    assert_eq!(plain("https://www.example.org"), r"https\://www\.example.org");
}
