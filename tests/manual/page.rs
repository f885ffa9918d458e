//! The code in a Markdown file.

use itertools::Itertools;

use super::without_running::{Checker, check_mention};

/// After a comment that starts with one of these, the rest of a shell block is checked and not run.
const EXCUSES: [&str; 4] = ["# Needs a GPU", "# Needs another machine", "# Needs the network", "# Needs minutes"];
const LANGUAGES: [&str; 6] = ["sh", "text", "python", "rust", "json", "toml"];

#[derive(Default)]
pub struct Page {
    /// The language and the text of each fenced block.
    blocks: Vec<(&'static str, String)>,
    /// What stands in backticks outside of blocks.
    mentions: Vec<String>,
}

impl Page {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut page, mut lines) = (Self::default(), text.lines());
        while let Some(line) = lines.next() {
            let Some(name) = line.trim_start().strip_prefix("```") else {
                page.mentions.extend(line.split('`').skip(1).step_by(2).map(str::to_owned));
                continue;
            };
            let language = LANGUAGES.into_iter().find(|&known| known == name);
            let language =
                language.ok_or_else(|| format!("a block is of the unknown kind {name:?}; use sh or text"))?;
            let body = lines.by_ref().take_while(|line| !line.trim_start().starts_with("```")).collect_vec();
            for line in &body {
                if language != "sh" && line.starts_with("rtvm ") {
                    return Err(format!("{line:?} is in no sh block"));
                }
                if line.starts_with("# Needs") && (language != "sh" || !is_excuse(line)) {
                    return Err(format!("{line:?} is not one of an sh block's {EXCUSES:?}"));
                }
            }
            page.blocks.push((language, body.join("\n").replace("\\\n", " ")));
        }
        Ok(page)
    }

    pub fn blocks(&self, language: &str) -> impl Iterator<Item = &str> {
        self.blocks.iter().filter(move |(own, _)| *own == language).map(|(_, text)| text.as_str())
    }

    /// The lines of its shell blocks that have no excuse.
    pub fn shell_script(&self) -> String {
        self.blocks("sh").flat_map(|block| block.lines().take_while(|line| !is_excuse(line))).join("\n")
    }

    /// All that can be known of its commands without running them.
    pub fn check(&self) -> Result<(), String> {
        let mut checker = Checker::default();
        for line in self.blocks("sh").flat_map(str::lines) {
            checker.line(line).map_err(|fault| format!("{line}\n  {fault}"))?;
        }
        self.mentions.iter().try_for_each(|text| check_mention(text).map_err(|fault| format!("{text}\n  {fault}")))
    }
}

fn is_excuse(line: &str) -> bool {
    EXCUSES.iter().any(|excuse| line.starts_with(excuse))
}
