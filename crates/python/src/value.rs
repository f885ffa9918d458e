//! A tensor in memory that anyone may own: an array, another library, a run, or the GPU.

#![allow(unsafe_code)]

use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use rtvm_ir::{DType, Tensor, TensorType};
use rtvm_runtime::{Device, resident};

use crate::errors::{failed, invalid};
use crate::{arrays, detached, dlpack};

/// Dense and row-major.
#[pyclass(frozen, module = "rtvm._native")]
#[derive(Clone)]
pub struct Value {
    pub dtype: DType,
    #[pyo3(get)]
    pub shape: Vec<usize>,
    pub device: Device,
    pub writable: bool,
    memory: Arc<Memory>,
}

/// Python has no borrow checker: as with any array, a caller must not write to memory that a run is using.
struct Memory {
    address: usize,
    bytes: usize,
    _owner: Box<dyn Send + Sync>,
}

impl AsRef<[u8]> for Memory {
    fn as_ref(&self) -> &[u8] {
        if self.bytes == 0 {
            return &[];
        }
        // SAFETY: `Value::over` promises the range, and only the memory of a value on the CPU is looked at.
        unsafe { std::slice::from_raw_parts(with_exposed_provenance(self.address), self.bytes) }
    }
}

pub fn device_named(name: &str) -> PyResult<Device> {
    match name {
        "cpu" => Ok(Device::Cpu),
        "cuda" => Ok(Device::Cuda),
        _ => Err(invalid(format!("the device type '{name}' is unknown; use 'cpu' or 'cuda'"))),
    }
}

fn byte_count(dtype: DType, shape: &[usize]) -> PyResult<usize> {
    let bytes = shape.iter().try_fold(dtype.size(), |bytes, &extent| bytes.checked_mul(extent));
    let bytes = bytes.filter(|&bytes| isize::try_from(bytes).is_ok());
    bytes.ok_or_else(|| invalid(format!("{dtype}{shape:?} is too large to address")))
}

impl Value {
    /// # Safety
    /// As long as `owner` lives, `address` must lead to that many elements on `device`.
    pub unsafe fn over(
        device: Device,
        dtype: DType,
        shape: Vec<usize>,
        address: usize,
        owner: impl Send + Sync + 'static,
    ) -> PyResult<Self> {
        let bytes = byte_count(dtype, &shape)?;
        if address == 0 && bytes > 0 {
            return Err(invalid(format!("the address of {dtype}{shape:?} is null")));
        }
        let memory = Arc::new(Memory { address, bytes, _owner: Box::new(owner) });
        Ok(Self { dtype, shape, device, writable: true, memory })
    }

    /// The elements are copied only if something else shares them, such as an input or a weight.
    pub fn from_tensor(mut tensor: Tensor) -> PyResult<Self> {
        let address = tensor.bytes_mut().as_mut_ptr().expose_provenance();
        // SAFETY: the elements are on the heap and the tensor's alone, and nothing uses the tensor again.
        unsafe { Self::over(Device::Cpu, tensor.dtype(), tensor.shape().to_vec(), address, tensor) }
    }

    pub fn allocate(device: Device, dtype: DType, shape: Vec<usize>) -> PyResult<Self> {
        let bytes = byte_count(dtype, &shape)?;
        let (address, owner) = match device {
            Device::Cuda => resident::allocate(bytes).map_err(failed)?,
            _ => {
                let (mut words, count) = (Vec::<u64>::new(), bytes.div_ceil(8));
                words.try_reserve_exact(count).map_err(|_| failed(format!("out of memory for {dtype}{shape:?}")))?;
                words.resize(count, 0);
                (words.as_mut_ptr().expose_provenance(), Arc::new(words) as _)
            }
        };
        // SAFETY: that many bytes were just allocated.
        unsafe { Self::over(device, dtype, shape, address, owner) }
    }

    pub fn ty(&self) -> TensorType {
        TensorType::new(self.dtype, self.shape.iter().copied())
    }

    /// This very memory if it is on `device`, and else a copy there.
    pub fn on(&self, device: Device) -> PyResult<Self> {
        if self.device == device {
            return Ok(self.clone());
        }
        let copy = Self::allocate(device, self.dtype, self.shape.clone())?;
        copy.fill(self).map(|()| copy)
    }

    /// Memory on the CPU is shared, unless it is misaligned or holds booleans, whose bytes need checking.
    pub fn to_tensor(&self) -> PyResult<Tensor> {
        let Self { dtype, shape, memory, .. } = self.on(Device::Cpu)?;
        Tensor::from_shared(dtype, shape, memory, 0).map_err(invalid)
    }

    /// Fails unless this value can take elements of that type and shape.
    pub fn check_takes(&self, dtype: DType, shape: &[usize]) -> Result<(), String> {
        if (self.dtype, &self.shape[..]) != (dtype, shape) {
            return Err(format!("{} cannot take {}", self.ty(), TensorType::new(dtype, shape.iter().copied())));
        }
        if self.writable { Ok(()) } else { Err("the memory is read-only".to_owned()) }
    }

    pub fn fill(&self, source: &Self) -> PyResult<()> {
        self.check_takes(source.dtype, &source.shape).map_err(invalid)?;
        let (to, from, bytes) = (self.address(), source.address(), self.bytes());
        if bytes == 0 || (self.device, to) == (source.device, from) {
            return Ok(());
        }
        let host = with_exposed_provenance_mut::<u8>(to);
        let copied = match (self.device, source.device) {
            (Device::Cuda, Device::Cuda) => resident::copy(to, from, bytes),
            (Device::Cuda, _) => resident::write(to, (*source.memory).as_ref()),
            // SAFETY: `over` promises the range, and it is writable.
            (_, Device::Cuda) => resident::read(from, unsafe { std::slice::from_raw_parts_mut(host, bytes) }),
            _ => {
                // SAFETY: as above, for both ranges. They may overlap.
                unsafe { host.copy_from(with_exposed_provenance(from), bytes) };
                Ok(())
            }
        };
        copied.map_err(failed)
    }
}

#[pymethods]
impl Value {
    /// Shares the memory of a dense array. `dtype` gives its bytes another type of the same size.
    #[staticmethod]
    #[pyo3(signature = (array, dtype = None))]
    fn from_array(array: &Bound<PyAny>, dtype: Option<&str>) -> PyResult<Self> {
        let value = arrays::share(array)?.ok_or_else(|| invalid("expected a dense array of numbers or booleans"))?;
        match dtype.map(str::parse::<DType>).transpose().map_err(invalid)? {
            None => Ok(value),
            Some(dtype) if dtype.size() == value.dtype.size() => Ok(Self { dtype, ..value }),
            Some(dtype) => Err(invalid(format!("{} cannot be read as {dtype}: their sizes differ", value.ty()))),
        }
    }

    #[staticmethod]
    fn from_dlpack(capsule: &Bound<PyCapsule>) -> PyResult<Self> {
        dlpack::import(capsule)
    }

    #[staticmethod]
    fn from_address(device: &str, dtype: &str, shape: Vec<usize>, address: usize) -> PyResult<Self> {
        // SAFETY: the caller vouches for the address, as the documentation of `IOBinding` demands.
        unsafe { Self::over(device_named(device)?, dtype.parse().map_err(invalid)?, shape, address, ()) }
    }

    #[staticmethod]
    fn zeros(py: Python, device: &str, dtype: &str, shape: Vec<usize>) -> PyResult<Self> {
        detached::run(py, || Self::allocate(device_named(device)?, dtype.parse().map_err(invalid)?, shape))
    }

    #[getter]
    fn dtype(&self) -> String {
        self.dtype.to_string()
    }

    #[getter]
    fn device(&self) -> String {
        self.device.to_string()
    }

    #[getter]
    pub fn address(&self) -> usize {
        self.memory.address
    }

    #[getter]
    fn bytes(&self) -> usize {
        self.memory.bytes
    }

    /// This very memory if it is on `device`, and else a copy there.
    fn to(&self, py: Python, device: &str) -> PyResult<Self> {
        detached::run(py, || self.on(device_named(device)?))
    }

    fn copy_from(&self, py: Python, source: &Self) -> PyResult<()> {
        detached::run(py, || self.fill(source))
    }

    fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        arrays::view(py, self.to(py, "cpu")?)
    }

    fn to_dlpack<'py>(&self, py: Python<'py>, versioned: bool) -> PyResult<Bound<'py, PyCapsule>> {
        dlpack::export(py, self.clone(), versioned)
    }
}
