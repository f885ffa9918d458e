//! Opening and writing the files that a command line names.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rtvm_runtime::Module;

use crate::WrongUsage;

/// Every writer of ONNX files starts with the IR version, whose tag this is.
const ONNX_FIRST_BYTE: u8 = 0x08;

/// Refuses what a failed download leaves. The caller names the file in the error.
pub fn open(path: &Path) -> Result<BufReader<File>> {
    let mut file = BufReader::new(File::open(path).context("cannot read it")?);
    match rtvm_onnx::failed_download(file.fill_buf().context("cannot read it")?) {
        Some(description) => bail!(description),
        None => Ok(file),
    }
}

/// All of what [`open`] opens.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.read_to_end(&mut bytes).context("cannot read it")?;
    Ok(bytes)
}

/// Whole or not at all.
pub fn write(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    rtvm_runtime::write_atomically(path, fill).with_context(|| format!("{}: cannot write it", path.display()))
}

pub fn write_text(path: &Path, text: &str) -> Result<()> {
    write(path, |file| file.write_all(text.as_bytes()))
}

/// What a command writes.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    Arrays,
    Module,
}

impl Kind {
    /// By the file's first bytes, or by its name, since it may be damaged.
    fn describes(self, path: &Path, start: &[u8]) -> bool {
        let (has_signature, extensions): (_, &[_]) = match self {
            Self::Text => (is_text(start), &["json", "jsonl", "html", "svg", "md", "csv"]),
            Self::Arrays => (start.starts_with(b"PK"), &["npz"]),
            Self::Module => (Module::is_module(start), &["rtvm"]),
        };
        has_signature || path.extension().is_some_and(|own| extensions.iter().any(|extension| own == *extension))
    }
}

/// Finds the slips in naming a file to write, before any time is spent. `sources` are the command's data files.
///
/// No model is ever replaced, named or not: `bench --json a.onnx b.onnx` is an easy thing to type. Its weights, which
/// may lie in a file of any name and with no signature, count as a binary file of another kind.
pub fn check_output<'a>(path: &Path, kind: Kind, sources: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    if path == "-" {
        bail!(WrongUsage("- does not stand for standard output here; name a file to write".into()));
    }
    let start = first_bytes(path);
    if start.first() == Some(&ONNX_FIRST_BYTE) {
        bail!(would_replace(path, "an ONNX file"));
    }
    if Module::is_module(&start) && kind != Kind::Module {
        bail!(would_replace(path, "a compiled module"));
    }
    if let Ok(place) = path.canonicalize()
        && sources.into_iter().any(|source| source.canonicalize().is_ok_and(|source| source == place))
    {
        bail!(would_replace(path, "one of this command's inputs"));
    }
    if !is_text(&start) && !kind.describes(path, &start) {
        bail!(would_replace(path, "a binary file of another kind"));
    }
    if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        bail!("{}: cannot write it: that is a folder; name a file", path.display());
    }
    if let Some(folder) = path.parent().filter(|folder| *folder != "" && !folder.is_dir()) {
        bail!("{}: cannot write it: there is no folder {}", path.display(), folder.display());
    }
    Ok(())
}

fn is_text(start: &[u8]) -> bool {
    start.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
}

fn would_replace(path: &Path, what: &str) -> WrongUsage {
    WrongUsage(format!("{} is {what}, and would be replaced; name another file to write", path.display()))
}

/// Enough to tell a format by. It is empty for all but a readable file, since opening a pipe would wait for a writer.
fn first_bytes(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    if path.is_file() {
        File::open(path).and_then(|file| file.take(512).read_to_end(&mut bytes)).ok();
    }
    bytes
}
