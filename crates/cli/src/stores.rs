//! Tuning stores, as the commands open and close them.

use std::path::Path;

use anyhow::{Context, Result};
use rtvm_tune::Store;

use crate::terminal;

/// What `--log` names by default.
pub const DEFAULT: &str = "tune.db";

pub fn open_existing(path: &Path) -> Result<Store> {
    Store::open(path)?.with_context(|| format!("there is no tuning store at {}; `rtvm tune` makes one", path.display()))
}

/// Closes the store after `work`, and tells of any repairs that it needed.
pub fn using<T>(store: Store, work: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
    let outcome = work(&store);
    store.take_notices().into_iter().for_each(terminal::notice);
    outcome
}
