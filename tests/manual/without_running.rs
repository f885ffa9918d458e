//! What can be known of a command line without running it: that rtvm's own parser takes it, and that the scripts,
//! options, variables and tests that it names exist.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use clap::error::ErrorKind;
use itertools::Itertools;

use crate::support::in_repository;

type Checked = Result<(), String>;

/// The repository's own files, without what is built or hidden.
pub static FILES: LazyLock<Vec<PathBuf>> = LazyLock::new(|| files_in(&in_repository("")));

static RUST: LazyLock<String> = LazyLock::new(|| text_of(&FILES, "rs"));
static PYTHON: LazyLock<String> = LazyLock::new(|| text_of(&FILES, "py"));
static MANIFESTS: LazyLock<String> = LazyLock::new(|| text_of(&FILES, "toml"));

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(Result::unwrap).filter(|entry| {
        let name = entry.file_name();
        !name.as_encoded_bytes().starts_with(b".") && name != "target" && !entry.path().is_symlink()
    });
    let paths = entries.map(|entry| entry.path()).filter(|path| !path.join("pyvenv.cfg").exists());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).sorted().collect()
}

fn text_of(files: &[PathBuf], extension: &str) -> String {
    let files = files.iter().filter(|file| file.extension().is_some_and(|kind| kind == extension));
    files.map(|file| fs::read_to_string(file).unwrap()).collect()
}

fn require(holds: bool, kind: &str, name: &str) -> Checked {
    if holds { Ok(()) } else { Err(format!("there is no {kind} {name}")) }
}

pub fn check_command_line(line: &str) -> Checked {
    Checker::default().line(line)
}

/// A command in running text may be incomplete, and hold placeholders.
pub fn check_mention(text: &str) -> Checked {
    let words = text.split(' ').collect_vec();
    match words[0] {
        "rtvm" => match rtvm_cli::definition().try_get_matches_from(words.iter().filter(|&&word| word != "SUBCOMMAND"))
        {
            Err(error) if matches!(error.kind(), ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand) => {
                Err(error.to_string())
            }
            _ => Ok(()),
        },
        "cargo" | "python" | "python3" | "pytest" if words.len() > 1 => check_command_line(text),
        first if first.starts_with("RTVM_") && words.len() > 1 => check_command_line(text),
        first => path(first),
    }
}

/// Goes through the lines of a page, remembering their variables.
#[derive(Default)]
pub struct Checker(HashMap<String, String>);

impl Checker {
    pub fn line(&mut self, line: &str) -> Checked {
        let line = self.0.iter().fold(line.to_owned(), |line, (name, value)| line.replace(&format!("${name}"), value));
        let words = shlex::split(&line).ok_or("its quotes do not close")?;
        let words = words.iter().map(String::as_str).collect_vec();
        for mut words in words.split(|word| ["&&", "|"].contains(word)) {
            while let Some((name, value)) = words.first().and_then(|word| word.split_once('=')) {
                let is_read = RUST.contains(name) || PYTHON.contains(name);
                require(is_read || !name.starts_with("RTVM_"), "variable", name)?;
                self.0.insert(name.to_owned(), value.to_owned());
                words = &words[1..];
            }
            command(words.split(|&word| word == ">").next().unwrap())?;
        }
        Ok(())
    }
}

fn command(words: &[&str]) -> Checked {
    let [program, arguments @ ..] = words else { return Ok(()) };
    words.iter().try_for_each(|word| path(word))?;
    match program.rsplit('/').next().unwrap() {
        "rtvm" => match rtvm_cli::definition().try_get_matches_from(words) {
            Err(error) if error.use_stderr() => Err(error.to_string()),
            _ => Ok(()),
        },
        "ssh" | "emulate" => command(&arguments[1..]),
        "cargo" => cargo(arguments),
        "python" | "python3" => python(arguments),
        "maturin" | "mkdir" | "pip" | "pytest" | "scp" => Ok(()),
        _ => require(program.starts_with("scripts/"), "check for the program", program),
    }
}

/// A word that starts with a folder of sources names something there, unless it is a pattern.
fn path(word: &str) -> Checked {
    let folders = ["benches/", "crates/", "docs/", "kernels/", "python/", "scripts/", "tests/"];
    let is_source = folders.iter().any(|folder| word.starts_with(folder));
    let is_pattern = word.contains(['*', '{']) || word.contains("NAME");
    require(!is_source || is_pattern || in_repository(word).exists(), "file", word)
}

fn python(arguments: &[&str]) -> Checked {
    let (program, arguments) = match arguments {
        ["-m", "venv" | "pip", ..] => return Ok(()),
        ["-m", module, rest @ ..] => (in_repository(&module.replace('.', "/")), rest),
        [script, rest @ ..] => (in_repository(script), rest),
        [] => return Ok(()),
    };
    let files = if program.is_dir() { files_in(&program) } else { vec![program.with_extension("py")] };
    require(files.iter().all(|file| file.exists()), "script", &program.display().to_string())?;
    let source = text_of(&files, "py");
    let mut options = arguments.iter().filter(|word| word.starts_with("--"));
    options.try_for_each(|option| require(source.contains(&format!("\"{option}\"")), "option", option))
}

fn cargo(arguments: &[&str]) -> Checked {
    let mut words = arguments[1..].iter().copied();
    while let Some(word) = words.next() {
        match word {
            "-p" | "--package" | "--bin" | "--test" | "--bench" | "--example" => {
                let name = words.next().ok_or("a name is missing")?;
                let files =
                    [format!("tests/{name}/main.rs"), format!("tests/{name}.rs"), format!("examples/{name}.rs")];
                let is_found = FILES.iter().any(|file| files.iter().any(|name| file.ends_with(name)));
                require(is_found || MANIFESTS.contains(&format!("name = \"{name}\"")), "package or target", name)?;
            }
            "--target" | "--features" => drop(words.next()),
            filter if arguments[0] == "test" && !filter.starts_with('-') => {
                let starts = ["fn ", "mod ", "pub mod "];
                let items =
                    RUST.lines().map(str::trim).filter(|line| starts.iter().any(|start| line.starts_with(start)));
                let names = items.filter_map(|line| line.split('(').next()).join("\n");
                require(filter.split("::").all(|part| names.contains(part)), "test", filter)?;
            }
            _ => {}
        }
    }
    Ok(())
}
