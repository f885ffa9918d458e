//! A compiled model, as `rtvm.InferenceSession` drives it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyBytes, PyDict};
use rtvm::{Model, Options, Port, Precision, Profile, internal};
use rtvm_runtime::{Device, Shapes};

use crate::errors::{failed, invalid, raised};
use crate::running::{self, Wanted};
use crate::value::{Value, device_named};
use crate::{arrays, detached};

/// `rtvm._options.Settings`. What is `None` has its default, or a module's own value.
#[derive(FromPyObject)]
struct Settings {
    threads: Option<usize>,
    opt_level: Option<u8>,
    precision: Option<String>,
    /// A tuning store's name and its best records.
    records: Option<(String, String)>,
    profile: bool,
}

impl Settings {
    fn options(&self, target: Option<String>) -> PyResult<Options> {
        let precision = self.precision.as_deref().map(|name| match name {
            "fp32" => Ok(Precision::Fp32),
            "tf32" => Ok(Precision::Tf32),
            "fp16" => Ok(Precision::Fp16),
            "bf16" => Ok(Precision::Bf16),
            "int8" => Ok(Precision::Int8),
            _ => Err(invalid(format!("the precision '{name}' is unknown; use fp32, tf32, fp16, bf16 or int8"))),
        });
        let mut options = target.into_iter().fold(Options::new(), Options::target);
        options = precision.transpose()?.into_iter().fold(options, Options::precision);
        options = self.threads.into_iter().fold(options, Options::threads);
        options = self.opt_level.into_iter().fold(options, Options::opt_level);
        Ok(self.records.clone().into_iter().fold(options, internal::apply_exported))
    }
}

/// An output's name, the device that is to hold it, and the memory there if the caller has its own.
type Destination = (PyBackedStr, PyBackedStr, Option<Py<Value>>);

#[pyclass(frozen, module = "rtvm._native")]
pub struct Session {
    model: Model,
    outputs: Vec<Port>,
    profile: Mutex<Option<Arc<Profile>>>,
    /// Called with each notice.
    tell: Py<PyAny>,
    told: Mutex<BTreeSet<String>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn described(ports: &[Port]) -> Vec<(String, String, Vec<Option<usize>>)> {
    ports.iter().map(|port| (port.name.clone(), port.dtype.to_string(), port.shape.clone())).collect()
}

#[pymethods]
impl Session {
    #[new]
    fn new(source: &Bound<PyAny>, target: Option<String>, settings: Settings, tell: Py<PyAny>) -> PyResult<Self> {
        let (py, options) = (source.py(), settings.options(target)?);
        let bytes = source.cast::<PyBytes>().ok().map(|bytes| bytes.as_bytes());
        let path: PathBuf = if bytes.is_some() { PathBuf::new() } else { source.extract()? };
        let profile = settings.profile.then(Arc::<Profile>::default);
        let mark = |name, started| profile.iter().for_each(|profile| profile.mark(name, started));
        let (model, notices) = detached::run(py, || {
            let started = Instant::now();
            let model = bytes.map_or_else(|| Model::load(path, &options), |bytes| Model::from_bytes(bytes, &options));
            let model = model.map_err(raised)?;
            mark(if bytes.is_some() { "model_loading_array" } else { "model_loading_uri" }, started);
            let started = Instant::now();
            prepare(&model)?;
            mark("session_initialization", started);
            let notices = model.notices();
            Ok((model, notices))
        })?;
        let session = Self { outputs: model.outputs(), model, profile: profile.into(), tell, told: Mutex::default() };
        session.tell(py, notices).map(|()| session)
    }

    /// Each one's name, element type and shape.
    #[getter]
    fn inputs(&self) -> Vec<(String, String, Vec<Option<usize>>)> {
        described(&self.model.inputs())
    }

    #[getter]
    fn outputs(&self) -> Vec<(String, String, Vec<Option<usize>>)> {
        described(&self.outputs)
    }

    #[getter]
    fn metadata(&self) -> &BTreeMap<String, String> {
        internal::runtime(&self.model).metadata()
    }

    /// `None` for a module whose device this machine lacks.
    #[getter]
    fn device(&self) -> Option<String> {
        let hardware = internal::runtime(&self.model).hardware();
        hardware.present.then(|| hardware.device().to_string())
    }

    /// No names stand for all outputs. `convert` makes a [`Value`] of an input's name and what is not a dense array.
    fn run<'py>(
        &self,
        names: Option<Vec<PyBackedStr>>,
        feed: &Bound<'py, PyDict>,
        convert: &Bound<'py, PyAny>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let py = feed.py();
        let on_host = |output| Wanted { output, device: Device::Cpu, memory: None };
        let wanted: Vec<_> = match names.filter(|names| !names.is_empty()) {
            Some(names) => names.iter().map(|name| self.output_named(name).map(on_host)).collect::<PyResult<_>>()?,
            None => (0..self.outputs.len()).map(on_host).collect(),
        };
        let inputs = inputs_of(feed, convert)?;
        let outputs = self.detached(py, |profile| running::run(&self.model, &inputs, &wanted, profile))?;
        outputs.into_iter().map(|output| arrays::view(py, output)).collect()
    }

    /// Like `run`, and leaves each output where it is asked for.
    fn run_bound(
        &self,
        destinations: Vec<Destination>,
        feed: &Bound<PyDict>,
        convert: &Bound<PyAny>,
    ) -> PyResult<Vec<Value>> {
        let bound = |(name, device, memory): &Destination| {
            let memory = memory.as_ref().map(|memory| memory.get().clone());
            Ok(Wanted { output: self.output_named(name)?, device: device_named(device)?, memory })
        };
        let wanted = destinations.iter().map(bound).collect::<PyResult<Vec<_>>>()?;
        let inputs = inputs_of(feed, convert)?;
        self.detached(feed.py(), |profile| running::run(&self.model, &inputs, &wanted, profile))
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        self.detached(py, |_| self.model.save(path).map_err(raised))
    }

    /// Writes the trace and records no more. Gives whether there was one.
    fn end_profiling(&self, py: Python, path: PathBuf) -> PyResult<bool> {
        let Some(profile) = lock(&self.profile).clone() else { return Ok(false) };
        detached::run(py, || profile.save(path).map_err(raised))?;
        Ok(lock(&self.profile).take().is_some())
    }
}

impl Session {
    fn output_named(&self, name: &str) -> PyResult<usize> {
        self.outputs.iter().position(|output| output.name == name).ok_or_else(|| {
            let known: Vec<_> = self.outputs.iter().map(|output| format!("'{}'", output.name)).collect();
            invalid(format!("output '{name}': the model has no such output; it gives {}", known.join(", ")))
        })
    }

    /// Does `work` without the GIL, and passes on the notices that it has caused.
    fn detached<T: Send>(&self, py: Python, work: impl FnOnce(Option<&Profile>) -> PyResult<T> + Send) -> PyResult<T> {
        let profile = lock(&self.profile).clone();
        let (result, notices) = detached::run(py, || Ok((work(profile.as_deref())?, self.model.notices())))?;
        self.tell(py, notices).map(|()| result)
    }

    fn tell(&self, py: Python, mut notices: Vec<String>) -> PyResult<()> {
        notices.retain(|notice| lock(&self.told).insert(notice.clone()));
        notices.into_iter().try_for_each(|notice| self.tell.call1(py, (notice,)).map(drop))
    }
}

/// The values stay with the caller while the GIL is released, so that their owners are let go of with it held.
fn inputs_of(feed: &Bound<PyDict>, convert: &Bound<PyAny>) -> PyResult<Vec<(PyBackedStr, Value)>> {
    // `convert` runs Python, where another thread may change the dictionary.
    let entries: Vec<_> = feed.iter().collect();
    let input = |(name, given): (Bound<PyAny>, Bound<PyAny>)| {
        let text = name.extract().map_err(|_| invalid(format!("an input's name must be a string, not {name:?}")))?;
        match arrays::share(&given)? {
            Some(value) => Ok((text, value)),
            None => Ok((text, convert.call1((name, given))?.cast::<Value>()?.get().clone())),
        }
    };
    entries.into_iter().map(input).collect()
}

/// Where the model allows one plan only, the first run need not wait for it, and forked children share its weights.
fn prepare(model: &Model) -> PyResult<()> {
    let runtime = internal::runtime(model);
    let is_fixed = model.inputs().iter().all(|input| input.shape.iter().all(Option::is_some));
    if is_fixed && runtime.hardware().present && !runtime.has_cuts() {
        runtime.prepare(&Shapes::new()).map_err(failed)?;
    }
    Ok(())
}
