//! What can go wrong, in the user's terms.

use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(
        "{} is not a tuning store and was left untouched; name a store, or a new path for one. Exported records are \
         read by `rtvm db import`",
        .0.display()
    )]
    NotAStore(PathBuf),
    #[error("the store {} has format version {found}, and this rtvm reads up to {known}; use a newer rtvm", path.display())]
    NewerStore { path: PathBuf, found: u32, known: u32 },
    #[error("the index of the store {} cannot be rebuilt: {cause}; its journal is intact", path.display())]
    Index { path: PathBuf, cause: String },
    #[error("{file}, line {line}: {problem}; no record was taken from this file")]
    BadRecord { file: String, line: usize, problem: String },
    #[error("cannot write the records: {0}")]
    Export(io::Error),
    #[error("the worker has stopped: {0}")]
    Worker(String),
    #[error("{runner} {problem}")]
    Runner { runner: String, problem: String },
    /// With the fate of each, or of the last.
    #[error("{0}")]
    NoRunner(String),
    #[error("{label} has no schedules to search: {cause}")]
    Space { label: String, cause: rtvm_kernels::Invalid },
    #[error(transparent)]
    Model(#[from] rtvm_runtime::Error),
}

/// For `map_err`: names the file and what was being done to it.
pub(crate) fn file_error(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::File { action, path: path.to_owned(), cause }
}
