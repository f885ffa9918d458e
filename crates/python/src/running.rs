//! One run, from inputs on any device to outputs on any device. Nothing here needs the GIL.

use pyo3::PyResult;
use pyo3::pybacked::PyBackedStr;
use rtvm::{Model, Profile, internal};
use rtvm_ir::{DType, Tensor};
use rtvm_runtime::{Device, Direct, Location};

use crate::errors::{failed, invalid, raised};
use crate::value::Value;

pub struct Wanted {
    /// Its place among the model's outputs.
    pub output: usize,
    pub device: Device,
    /// The caller's own memory for it.
    pub memory: Option<Value>,
}

type Input = (PyBackedStr, Value);

pub fn run(model: &Model, inputs: &[Input], wanted: &[Wanted], profile: Option<&Profile>) -> PyResult<Vec<Value>> {
    let mut devices = inputs.iter().map(|(_, value)| value.device).chain(wanted.iter().map(|wanted| wanted.device));
    let direct =
        if profile.is_none() && devices.any(|device| device == Device::Cuda) { direct(model, inputs) } else { None };
    let outputs = match direct {
        Some((direct, inputs)) => run_direct(model, &direct, &inputs, wanted)?,
        None => run_on_host(model, inputs, wanted, profile)?,
    };
    // All are checked first, so that a run that fails here leaves the caller's memory as it was.
    wanted.iter().zip(&outputs).try_for_each(|(wanted, output)| wanted.check(model, output.dtype, &output.shape))?;
    let deliver = |(wanted, output): (&Wanted, Value)| match &wanted.memory {
        Some(memory) => memory.fill(&output).map(|()| memory.clone()),
        None => output.on(wanted.device),
    };
    wanted.iter().zip(outputs).map(deliver).collect()
}

fn run_on_host(model: &Model, inputs: &[Input], wanted: &[Wanted], profile: Option<&Profile>) -> PyResult<Vec<Value>> {
    let tensors = inputs.iter().map(|(_, value)| value.to_tensor().map(internal::wrap));
    let tensors = tensors.collect::<PyResult<Vec<_>>>()?;
    let named: Vec<_> = inputs.iter().map(|(name, _)| &**name).zip(&tensors).collect();
    let outputs = match profile {
        Some(profile) => model.run_profiled(&named, profile),
        None => model.run(&named),
    };
    let outputs = outputs.map_err(raised)?;
    let chosen: Vec<_> = wanted.iter().map(|wanted| internal::unwrap(outputs[wanted.output].clone())).collect();
    // Once those are the only references, the values take the memory over.
    drop(outputs);
    chosen.into_iter().map(Value::from_tensor).collect()
}

/// The plan, if it is a GPU's work alone, and the inputs in its order. What is wrong with them, the other way reports.
fn direct<'a>(model: &Model, inputs: &'a [Input]) -> Option<(Direct, Vec<&'a Value>)> {
    let runtime = internal::runtime(model);
    let find = |&id| {
        let port = runtime.graph().value(id);
        inputs.iter().find(|(name, value)| **name == port.name && value.dtype == port.ty.dtype).map(|(_, value)| value)
    };
    let ordered = runtime.graph().inputs.iter().map(find).collect::<Option<Vec<_>>>()?;
    let shapes: Vec<_> = ordered.iter().map(|value| &value.shape[..]).collect();
    Some((runtime.direct(&shapes).ok()??, ordered)).filter(|(_, ordered)| ordered.len() == inputs.len())
}

fn run_direct(model: &Model, direct: &Direct, inputs: &[&Value], wanted: &[Wanted]) -> PyResult<Vec<Value>> {
    let ports = direct.outputs();
    let mut locations: Vec<_> = ports.iter().map(|_| None).collect();
    let mut on_gpu = vec![None; ports.len()];
    for wanted @ &Wanted { output, .. } in wanted {
        let (dtype, shape) = (ports[output].dtype, ports[output].shape.clone());
        wanted.check(model, dtype, &shape)?;
        on_gpu[output] = match (wanted.device, &wanted.memory) {
            (Device::Cuda, Some(memory)) => Some(memory.clone()),
            (Device::Cuda, None) => Some(Value::allocate(Device::Cuda, dtype, shape.clone())?),
            _ => None,
        };
        let on_host = || Location::Host(Tensor::zeros(dtype, shape));
        locations[output] = Some(on_gpu[output].as_ref().map_or_else(on_host, |value| Location::Gpu(value.address())));
    }
    let locate = |value: &&Value| match value.device {
        Device::Cuda => Ok(Location::Gpu(value.address())),
        _ => value.to_tensor().map(Location::Host),
    };
    direct.run(&inputs.iter().map(locate).collect::<PyResult<Vec<_>>>()?, &mut locations).map_err(failed)?;
    let mut values = on_gpu;
    for (value, location) in values.iter_mut().zip(locations) {
        if let Some(Location::Host(tensor)) = location {
            *value = Some(Value::from_tensor(tensor)?);
        }
    }
    Ok(wanted.iter().map(|wanted| values[wanted.output].clone().expect("each wanted output has a place")).collect())
}

impl Wanted {
    fn check(&self, model: &Model, dtype: DType, shape: &[usize]) -> PyResult<()> {
        self.memory.iter().try_for_each(|memory| memory.check_takes(dtype, shape)).map_err(|problem| {
            invalid(format!("output '{}' does not suit its binding: {problem}", model.outputs()[self.output].name))
        })
    }
}
