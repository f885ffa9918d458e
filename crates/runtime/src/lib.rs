//! Internal to rtvm: modules, memory plans and execution.
//!
//! A [`Model`] cuts its graph into segments, and plans each for the shapes that it meets. A [`Plan`] describes that for
//! one run, and an [`Executable`] repeats it. A [`Module`] is a model in a file. A [`Bench`] checks and times single
//! tasks for the tuner.

// Parts of the executor and of the bench serve only the GPU.
#![cfg_attr(not(all(feature = "cuda", feature = "wgpu")), allow(dead_code, unused_imports))]

mod arena;
mod atomic_file;
mod bench;
mod calibration;
mod chip;
#[cfg_attr(not(feature = "cuda"), path = "cuda/absent.rs")]
mod cuda;
mod elsewhere;
mod engine;
mod error;
mod executable;
mod flow;
mod gpu;
mod hardware;
mod memory;
mod model;
mod module;
mod options;
mod peak;
mod plan;
mod quantisation;
mod seeds;
mod shapes;
pub mod system;
mod team;
mod timeline;
mod vnni;
mod weights;
#[cfg_attr(not(feature = "wgpu"), path = "wgpu/absent.rs")]
mod wgpu;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use atomic_file::write_atomically;
pub use bench::{Bench, Effort, Failure, Finding, SuiteReport, TaskBench, Timing};
#[cfg(feature = "cuda")]
pub use cuda::resident;
pub use engine::Footprint;
pub use error::{Error, Notice, Result};
pub use executable::{DeviceTimes, Direct, Executable, Location};
pub use hardware::{Device, Hardware, REFERENCE_ONLY, WGPU_LIMITS, devices};
pub use model::{Metadata, Model};
pub use module::Module;
pub use options::Options;
pub use plan::{
    Kernel, Part, Partition, Plan, PlannedStep, Port, Query, Scheduled, Schedules, Source, workspace_bytes,
};
pub use shapes::{Shapes, bind, in_order};
pub use timeline::{Passage, StepFacts};

/// No lock here guards anything that a panic can leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
