//! An optimising compiler and autotuner for ONNX models.
//!
//! [`Model::load`] compiles an ONNX file, or loads a compiled module, for this machine. A model can be
//! [run](Model::run) at once, tuned, and [saved](Model::save) as a module.
//!
//! ```no_run
//! # #[cfg(feature = "tune")]
//! # fn main() -> rtvm::Result<()> {
//! use rtvm::{Model, Options, Tensor, TuneOptions};
//!
//! let model = Model::load("resnet18.onnx", &Options::new())?;
//! model.tune(&TuneOptions::new("tune.db"))?.save("resnet18.rtvm")?;
//!
//! let model = Model::load("resnet18.rtvm", &Options::new())?;
//! let image = Tensor::new([1, 3, 224, 224], vec![0.5f32; 3 * 224 * 224])?;
//! let outputs = model.run(&[("data", &image)])?;
//! let logits: &[f32] = outputs[0].as_slice()?;
//! # Ok(())
//! # }
//! # #[cfg(not(feature = "tune"))]
//! # fn main() {}
//! ```
//!
//! # Features
//!
//! All are on by default. With none, the crate runs compiled modules on the CPU.
//!
//! | feature | adds |
//! |---|---|
//! | `onnx` | reading ONNX files |
//! | `tune` | the tuner, its store, and the records that ship with rtvm |
//! | `cuda` | running on NVIDIA GPUs; the driver is found at run time |
//! | `wgpu` | running on any GPU, through Vulkan, Metal or DX12 |

#![warn(missing_docs)]

mod error;
#[doc(hidden)]
pub mod internal;
mod model;
mod options;
mod profile;
mod quantisation;
#[cfg_attr(not(feature = "tune"), path = "no_records.rs")]
mod records;
#[allow(missing_docs, reason = "only `internal` exports it")]
mod source;
mod tensor;
mod trace;
#[cfg(feature = "tune")]
mod tuning;

pub use error::{Error, ErrorKind, Result};
pub use model::{Model, Port};
pub use options::{Options, Precision};
pub use profile::Profile;
pub use quantisation::{QuantiseOptions, Quantised, Ranges};
pub use tensor::{DType, Element, Tensor};
#[cfg(feature = "tune")]
pub use tuning::{TuneOptions, serve_worker};
