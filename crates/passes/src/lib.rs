//! Internal to rtvm: graph passes.
//!
//! [`simplify`] rewrites a symbolic graph without regard to any target. [`lower`] turns a graph with static shapes into
//! a [`Program`] of fused tasks for a [`Backend`].

mod backend;
mod calibrate;
mod channel_axes;
mod classes;
mod constants;
mod error;
mod float_layers;
mod lower;
mod options;
mod program;
mod rewrite;
mod simplify;

pub use backend::{Backend, Device};
pub use calibrate::Runner;
pub use calibrate::int8::{Quantisation, QuantiseOptions, Ranges, quantise};
pub use calibrate::rounding::{Calibration, calibrate};
pub use calibrate::search::LayerMeasure;
pub use error::{Error, Result};
pub use float_layers::{float_layers, rounds_to_codes};
pub use lower::lower;
pub use options::{KeptLayer, Observer, Options, pass_names};
pub use program::{Fallback, Partition, Port, Program, Step, TensorId, TensorInfo, TensorKind, Work};
pub use simplify::{simplify, simplify_with};
