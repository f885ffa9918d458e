//! Records as a model's source of schedules.

use rtvm_kernels::Schedule;
use rtvm_runtime::{Query, Schedules};

use crate::store::{Key, Shipped, Store};

/// That of the records which answer the query.
pub(crate) fn key(query: &Query) -> Key {
    Key {
        hardware: query.hardware.key.clone(),
        threads: query.hardware.threads,
        emulated: query.hardware.emulated,
        template: query.template.to_owned(),
        template_version: query.version,
        workload: query.task_key.to_owned(),
    }
}

impl Schedules for Store {
    fn name(&self) -> &str {
        &self.name
    }

    /// A store that cannot be read gives no schedule, and says why in its notices.
    fn find(&self, query: &Query) -> Option<Schedule> {
        Some(self.best(&key(query)).map_err(|error| self.notice(error.to_string())).ok()??.schedule)
    }
}

impl Schedules for Shipped {
    fn name(&self) -> &str {
        "shipped records"
    }

    fn find(&self, query: &Query) -> Option<Schedule> {
        Some(self.best(&key(query))?.schedule)
    }
}
