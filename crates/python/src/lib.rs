//! Internal to rtvm: the native part of the Python package, which `python/rtvm/_native.pyi` describes.

mod arrays;
mod detached;
mod dlpack;
mod errors;
mod running;
mod session;
mod value;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::session::Session;
    #[pymodule_export]
    use crate::value::Value;

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        crate::detached::hold_back_forks()?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }

    /// Why no GPU can be used, or `None` if one can.
    #[pyfunction]
    fn cuda_problem(py: Python) -> PyResult<Option<String>> {
        crate::detached::run(py, || {
            Ok(rtvm_runtime::Hardware::resolve("cuda", None).err().map(|error| match error {
                rtvm_runtime::Error::NoCuda(reason) => reason,
                other => other.to_string(),
            }))
        })
    }

    /// Why wgpu has no adapter to offer, or `None` if it has one.
    #[pyfunction]
    fn wgpu_problem(py: Python, takes_software: bool) -> PyResult<Option<String>> {
        crate::detached::run(py, || {
            let best = rtvm_runtime::Hardware::resolve("wgpu", None);
            Ok(match best.and_then(|best| best.require_present().map(|()| best)) {
                Ok(best) => (best.is_software() && !takes_software).then(|| "the only adapter is software".to_owned()),
                Err(error) => Some(error.to_string()),
            })
        })
    }

    /// The `rtvm` command. `launcher` starts it in another process.
    #[pyfunction]
    fn command(py: Python, arguments: Vec<OsString>, launcher: Vec<OsString>) -> u8 {
        py.detach(|| rtvm_cli::main(arguments, Some(launcher)))
    }
}
