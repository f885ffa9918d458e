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

/// Finds the slips in naming a file of results, before any time is spent. `sources` are the command's data files.
///
/// No model is ever replaced, named or not: `bench --json a.onnx b.onnx` is an easy thing to type.
pub fn check_output<'a>(path: &Path, sources: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    if Module::is_module(&first_bytes(path)) {
        bail!(would_replace(path, "a compiled module"));
    }
    check_module_output(path, sources)
}

/// Like [`check_output`], for a module, which may replace an earlier one.
pub fn check_module_output<'a>(path: &Path, sources: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    if path == "-" {
        bail!(WrongUsage("- does not stand for standard output here; name a file to write".into()));
    }
    if first_bytes(path).first() == Some(&ONNX_FIRST_BYTE) {
        bail!(would_replace(path, "an ONNX file"));
    }
    if let Ok(place) = path.canonicalize()
        && sources.into_iter().any(|source| source.canonicalize().is_ok_and(|source| source == place))
    {
        bail!(would_replace(path, "one of this command's inputs"));
    }
    if let Some(folder) = path.parent().filter(|folder| *folder != "" && !folder.is_dir()) {
        bail!("{}: cannot write it: there is no folder {}", path.display(), folder.display());
    }
    Ok(())
}

fn would_replace(path: &Path, what: &str) -> WrongUsage {
    WrongUsage(format!("{} is {what}, and would be replaced; name another file to write", path.display()))
}

/// Enough to tell a format by. It is empty for all but a readable file, since opening a pipe would wait for a writer.
fn first_bytes(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    if path.is_file() {
        File::open(path).and_then(|file| file.take(16).read_to_end(&mut bytes)).ok();
    }
    bytes
}
