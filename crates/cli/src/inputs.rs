//! The tensors that a command runs a model on.

use std::path::Path;

use anyhow::{Context, Result, bail};
use rtvm_ir::{DType, Tensor};
use rtvm_runtime::{Model, Shapes};

use crate::{arrays, shapes, terminal};

/// What `numpy.savez(file, array)` calls the array.
const UNNAMED: &str = "arr_0";

/// A tensor for each of a model's inputs, in their order.
pub struct Inputs {
    names: Vec<String>,
    tensors: Vec<Tensor>,
}

impl Inputs {
    pub fn new(named: impl IntoIterator<Item = (String, Tensor)>) -> Self {
        let (names, tensors) = named.into_iter().unzip();
        Self { names, tensors }
    }

    /// From an `.npz` whose arrays carry the inputs' names, from ONNX's test data, or from a lone array.
    pub fn read(model: &Model, file: &Path) -> Result<Self> {
        let inputs = Self::read_any_shapes(model, file)?;
        model.check_inputs(&inputs.tensors).with_context(|| file.display().to_string())?;
        Ok(inputs)
    }

    /// Like [`Inputs::read`], for arrays that may hold many samples.
    pub fn read_any_shapes(model: &Model, file: &Path) -> Result<Self> {
        let (graph, names) = (model.graph(), names(model));
        let named = with_names(arrays::read(file)?, &names).with_context(|| file.display().to_string())?;
        let convert = |(name, array): (String, Tensor)| {
            let wanted = names.iter().position(|own| *own == name).map(|at| graph.ty(graph.inputs[at]).dtype);
            let converted = as_float(&name, array, wanted).with_context(|| file.display().to_string())?;
            Ok((name, converted))
        };
        let named: Vec<_> = named.into_iter().map(convert).collect::<Result<_>>()?;
        let tensors = rtvm_runtime::in_order(graph, &Self::new(named).named());
        Ok(Self { names, tensors: tensors.with_context(|| file.display().to_string())? })
    }

    /// No shapes at all stand for the model's own.
    pub fn seeded(model: &Model, shapes: &Shapes) -> Result<Self> {
        Ok(Self { names: names(model), tensors: model.seeded_inputs(shapes)? })
    }

    pub fn read_or_seeded(model: &Model, file: Option<&Path>) -> Result<Self> {
        if let Some(file) = file {
            return Self::read(model, file);
        }
        let inputs = Self::seeded(model, &Shapes::new())?;
        if !inputs.names.is_empty() {
            let shapes = shapes::show(&inputs.shapes());
            terminal::notice(format!("no --inputs were given; using seeded random ones, {shapes}"));
        }
        Ok(inputs)
    }

    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    pub fn named(&self) -> Vec<(&str, &Tensor)> {
        self.names.iter().map(String::as_str).zip(&self.tensors).collect()
    }

    pub fn shapes(&self) -> Shapes {
        self.named().into_iter().map(|(name, tensor)| (name.to_owned(), tensor.shape().to_vec())).collect()
    }
}

/// Gives the inputs' `names` to the arrays that have none of their own.
fn with_names(file: arrays::File, names: &[String]) -> Result<Vec<(String, Tensor)>> {
    Ok(match (file, names) {
        (arrays::File::Named(mut named), [name]) if named.len() == 1 && named[0].0 == UNNAMED => {
            named[0].0.clone_from(name);
            named
        }
        (arrays::File::Named(named), _) => named,
        (arrays::File::Lone(array), [name]) => vec![(name.clone(), array)],
        (arrays::File::Lone(_), _) => {
            bail!(
                "it holds one array, but the model takes [{}]; use an .npz, or a folder of input_N.pb",
                names.join(", ")
            )
        }
        (arrays::File::Numbered(mut numbered), _) => {
            // A name that is no input's says nothing, so the place decides.
            for ((own, _), by_place) in numbered.iter_mut().zip(names) {
                if !names.contains(own) {
                    own.clone_from(by_place);
                }
            }
            numbered
        }
    })
}

/// Floats of another width are converted: NumPy makes float64 unless told otherwise, and has no bf16.
fn as_float(name: &str, array: Tensor, wanted: Option<DType>) -> Result<Tensor> {
    let given = array.dtype();
    let Some(wanted) = wanted.filter(|&wanted| wanted != given && wanted.is_float() && given.is_float()) else {
        return Ok(array);
    };
    let converted = rtvm_ops::cast(&array, wanted);
    let mut pairs = array.to_f64_vec().into_iter().zip(converted.to_f64_vec());
    if let Some((value, _)) = pairs.find(|(before, after)| before.is_finite() && !after.is_finite()) {
        bail!("input '{name}': it is {given} and holds {value:e}, which is too large for the model's {wanted}");
    }
    terminal::notice(format!("input '{name}' is given as {given}; converting it to the model's {wanted}"));
    Ok(converted)
}

fn names(model: &Model) -> Vec<String> {
    model.graph().inputs.iter().map(|&input| model.graph().value(input).name.clone()).collect()
}
