//! A compiled model.

use std::fmt;
use std::path::Path;

use rtvm_ir::{Dim, TensorType};

use crate::records::Records;
use crate::source::Source;
use crate::tensor::unwrapped;
use crate::{DType, Error, Options, Result, Tensor};

/// A compiled model. It never changes, and any number of threads may run it at once.
pub struct Model {
    pub(crate) inner: rtvm_runtime::Model,
    pub(crate) records: Records,
}

/// An input or an output of a model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name in the ONNX file.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// `None` stands for an extent that the model leaves open, such as the batch.
    pub shape: Vec<Option<usize>>,
}

impl Port {
    fn new(name: &str, ty: &TensorType) -> Self {
        Self { name: name.to_owned(), dtype: DType::of(ty.dtype), shape: ty.shape.iter().map(Dim::as_usize).collect() }
    }
}

impl Model {
    /// Compiles an ONNX file or loads a compiled module, whichever the file's content is.
    ///
    /// A module's file is mapped into memory. While the model lives, the file may be replaced, as [`Model::save`] does
    /// it, but not written to in place.
    pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        Source::read(path.as_ref())?.compile(options, None, &mut |_, _| {})?.calibrated()
    }

    /// Like [`Model::load`], from a file's content. An ONNX model must hold its weights itself.
    pub fn from_bytes(bytes: &[u8], options: &Options) -> Result<Self> {
        Source::from_bytes(bytes)?.compile(options, None, &mut |_, _| {})?.calibrated()
    }

    fn calibrated(self) -> Result<Self> {
        if self.inner.awaits_calibration() {
            return Err(Error::new(
                "int8 needs sample inputs for a float model; quantise it first, with Model::quantise or with \
                 `rtvm compile --precision int8 --calibrate DATA.npz`",
            ));
        }
        Ok(self)
    }

    /// The same model, to be tuned and saved for inputs like these.
    ///
    /// It takes the place of [`Options::shape`] where the inputs' values decide shapes inside the model, as the number
    /// of detections or the length of an utterance does. The values themselves are not saved.
    pub fn with_samples(&self, inputs: &[(&str, &Tensor)]) -> Result<Self> {
        let inner = self.inner.with_samples(self.in_order(inputs)?).map_err(Error::from_runtime)?;
        Ok(Self { inner, records: self.records.clone() })
    }

    pub(crate) fn in_order(&self, inputs: &[(&str, &Tensor)]) -> Result<Vec<rtvm_ir::Tensor>> {
        rtvm_runtime::in_order(self.inner.graph(), &unwrapped(inputs)).map_err(Error::from_runtime)
    }

    /// Writes a module, by convention `NAME.rtvm`. A failure leaves any earlier file as it was.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.inner.save(path.as_ref()).map_err(Error::new)
    }

    /// Runs the model on named inputs, and gives its outputs in the order of [`Model::outputs`].
    ///
    /// The first run packs the weights, and the first at each set of input shapes generates code for it.
    pub fn run(&self, inputs: &[(&str, &Tensor)]) -> Result<Vec<Tensor>> {
        Ok(self.inner.run(&unwrapped(inputs)).map_err(Error::from_runtime)?.into_iter().map(Tensor).collect())
    }

    /// What [`Model::run`] must be given.
    pub fn inputs(&self) -> Vec<Port> {
        let graph = self.inner.graph();
        graph.inputs.iter().map(|&input| Port::new(&graph.value(input).name, graph.ty(input))).collect()
    }

    /// What [`Model::run`] gives.
    pub fn outputs(&self) -> Vec<Port> {
        let graph = self.inner.graph();
        graph.outputs.iter().map(|output| Port::new(&output.name, graph.ty(output.value))).collect()
    }

    /// An entry of the ONNX file's `metadata_props`.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.inner.metadata().get(key).map(String::as_str)
    }

    /// What a user should hear of so far, such as a node that fell back to the CPU. Running and saving can add to it.
    /// The library itself prints nothing.
    pub fn notices(&self) -> Vec<String> {
        self.inner.notices().iter().map(ToString::to_string).chain(self.records.notices()).collect()
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}
