//! All that the command prints passes through here: results to standard output, the rest to standard error.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};

/// Writes results, and ends their last line if they do not.
pub fn result(text: impl Display) -> Result<()> {
    let text = text.to_string();
    let text = harmless(text.strip_suffix('\n').unwrap_or(&text), true);
    unless_closed(writeln!(io::stdout(), "{text}"))
}

/// A reader that has seen enough, such as `head`, is no failure, and must not hide the work's own outcome.
pub fn unless_closed(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Writes a line to standard error. If that fails, there is nowhere left to say so.
pub fn progress(text: impl Display) {
    io::stderr().write_all((harmless(&text.to_string(), true) + "\n").as_bytes()).ok();
}

/// Tells the user something, once.
pub fn notice(text: impl Display) {
    static TOLD: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let text = one_line(text);
    if TOLD.lock().unwrap_or_else(PoisonError::into_inner).insert(text.clone()) {
        progress(format!("notice: {text}"));
    }
}

/// For text that holds names from a user's file, and must stay on its line.
pub fn one_line(text: impl Display) -> String {
    harmless(&text.to_string(), false)
}

/// Spells out the characters that would steer a terminal. The spelling is JSON's, so JSON text keeps its meaning.
fn harmless(text: &str, keep_layout: bool) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        let breaks_xml = matches!(c, '\u{fffe}' | '\u{ffff}');
        if (c.is_control() || reorders || breaks_xml) && !(keep_layout && matches!(c, '\n' | '\t')) {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}

/// As it would be typed in a shell.
pub fn shell_word(word: &str) -> String {
    // shlex quotes more than a shell needs, such as every `--flag=value`.
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_=,.:/+".contains(c));
    match shlex::try_quote(word) {
        Ok(quoted) if !is_plain => quoted.into_owned(),
        _ => word.to_owned(),
    }
}

/// Three significant digits, in the unit that suits.
pub fn time(seconds: f64) -> String {
    let (value, unit) = match seconds {
        1.0.. => (seconds, "s"),
        1e-3.. => (seconds * 1e3, "ms"),
        _ => (seconds * 1e6, "us"),
    };
    let decimals = [100.0, 10.0].iter().filter(|&&limit| value < limit).count();
    format!("{value:.decimals$} {unit}")
}

pub fn size(bytes: usize) -> String {
    indicatif::HumanBytes(bytes as u64).to_string()
}

/// Such as `1 task` or `3 tasks`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out_and_json_keeps_its_meaning() {
        let name = "a\u{1b}[2J\u{9b}\u{202e}\né";
        assert_eq!(one_line(name), r"a\u001b[2J\u009b\u202e\u000aé");
        let json = harmless(&serde_json::to_string_pretty(&[name]).unwrap(), true);
        assert_eq!(serde_json::from_str::<[String; 1]>(&json).unwrap(), [name]);
    }

    #[test]
    fn times_have_three_digits() {
        assert_eq!([12.34, 0.12345, 0.001234, 2.5e-5].map(time), ["12.3 s", "123 ms", "1.23 ms", "25.0 us"]);
    }
}
