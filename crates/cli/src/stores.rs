//! Tuning stores, as the commands open and close them.

use std::path::Path;

use anyhow::{Context, Result};
use rtvm_runtime::{Plan, Source};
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

/// Otherwise `--apply-best` with the store of another model, or of other options, would pass for tuned.
pub fn tell_if_unused(store: &Path, plan: &Plan) {
    let is_its = |source: &Source| match source {
        Source::Found(name) | Source::Fitted(name) => {
            store.file_name().is_none_or(|own| own.to_string_lossy() == *name)
        }
        Source::Default => false,
    };
    if !plan.kernels.is_empty() && !plan.kernels.iter().any(|kernel| is_its(&kernel.source)) {
        terminal::notice(format!(
            "no task takes its schedule from {}. A record serves only the layer, shapes, precision, threads and \
             hardware that it was tuned for, which `rtvm db list` shows",
            store.display()
        ));
    }
}
