//! Stands in for `records.rs` without the feature `tune`, where only a module's own decisions apply.

use std::sync::Arc;

#[derive(Clone)]
pub struct Records;

impl Records {
    pub fn open(_: &crate::Options) -> crate::Result<Self> {
        Ok(Self)
    }

    pub fn has_store(&self) -> bool {
        false
    }

    pub fn sources(&self) -> Vec<Arc<dyn rtvm_runtime::Schedules>> {
        Vec::new()
    }

    pub fn notices(&self) -> Vec<String> {
        Vec::new()
    }
}
