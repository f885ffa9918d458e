//! What the `rtvm` command and the Python package need beyond the library's interface. It may change in any release.

pub use crate::source::Source;
use crate::{Error, Model, Result, Tensor};

pub fn runtime(model: &Model) -> &rtvm_runtime::Model {
    &model.inner
}

pub fn wrap(tensor: rtvm_ir::Tensor) -> Tensor {
    Tensor(tensor)
}

pub fn unwrap(tensor: Tensor) -> rtvm_ir::Tensor {
    tensor.0
}

/// The same graph and records, compiled with other options.
pub fn recompile(model: &Model, options: rtvm_runtime::Options) -> Result<Model> {
    let (graph, metadata) = (model.inner.graph().clone(), model.inner.metadata().clone());
    let inner = rtvm_runtime::Model::new(graph, metadata, options, model.records.sources()).map_err(Error::new)?;
    Ok(with_runtime(model, inner))
}

/// The model in int8, with the same records. Each sample has the inputs in the graph's order.
pub fn quantise(
    model: &Model,
    samples: &[Vec<rtvm_ir::Tensor>],
    settings: rtvm_passes::QuantiseOptions,
) -> Result<(Model, rtvm_passes::Quantisation)> {
    let (graph, options, report) = model.inner.quantise(samples, settings).map_err(Error::new)?;
    let inner = rtvm_runtime::Model::new(graph, model.inner.metadata().clone(), options, model.records.sources());
    Ok((with_runtime(model, inner.map_err(Error::new)?), report))
}

/// A variant of the model, with the same records.
pub fn with_runtime(model: &Model, inner: rtvm_runtime::Model) -> Model {
    Model { inner, records: model.records.clone() }
}

/// Like [`Options::apply_best`](crate::Options::apply_best), from a store's name and its exported best records.
#[cfg(feature = "tune")]
pub fn apply_exported(mut options: crate::Options, (name, records): (String, String)) -> crate::Options {
    options.tuned = Some(crate::records::Tuned::Exported(name, records));
    options
}

/// Compiles for a runner's hardware, and for its threads unless the options name others.
pub fn aim_at(mut options: crate::Options, hardware: rtvm_runtime::Hardware) -> crate::Options {
    options.elsewhere = Some(hardware);
    options
}

/// Empty if the model was loaded without them.
#[cfg(feature = "tune")]
pub fn shipped_records(model: &Model) -> &'static rtvm_tune::Shipped {
    model.records.shipped()
}
