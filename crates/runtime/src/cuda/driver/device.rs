//! Finds the driver and the GPU, and asks what that has.

use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{DriverError, result};
use rtvm_kir::Gpu;

use super::{DEFAULT_SHARED_BYTES, explain};
use crate::{Error, Result};

/// Drivers number their versions as 1000 * major + 10 * minor.
const OLDEST_DRIVER: i32 = 12_000;

/// The first GPU that `CUDA_VISIBLE_DEVICES` leaves.
pub struct Device {
    pub(super) handle: sys::CUdevice,
    pub name: String,
    pub gpu: Gpu,
    pub driver_version: i32,
}

impl Device {
    pub fn get() -> Result<&'static Self> {
        static DEVICE: OnceLock<Result<Device, String>> = OnceLock::new();
        DEVICE.get_or_init(Self::find).as_ref().map_err(|reason| Error::NoCuda(reason.clone()))
    }

    fn find() -> Result<Self, String> {
        // SAFETY: this loads the driver's library, which is made for that. Without it every other call would panic.
        if !unsafe { sys::is_culib_present() } {
            return Err("the NVIDIA driver (libcuda) is not installed".to_owned());
        }
        let does_not_start = |error| format!("the NVIDIA driver does not start: {}", explain(error));
        let mut driver_version = 0;
        // SAFETY: the pointer is to a local. This call needs no initialised driver.
        unsafe { sys::cuDriverGetVersion(&mut driver_version) }.result().map_err(does_not_start)?;
        if driver_version < OLDEST_DRIVER {
            let (major, minor) = (driver_version / 1000, driver_version % 1000 / 10);
            return Err(format!("the NVIDIA driver is for CUDA {major}.{minor}, and 12.0 (driver 525) is needed"));
        }
        match result::init().and_then(|()| result::device::get_count()) {
            Ok(0) | Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => Err("the NVIDIA driver finds no GPU".into()),
            counted => counted.and_then(|_| Self::describe(driver_version)).map_err(does_not_start),
        }
    }

    fn describe(driver_version: i32) -> Result<Self, DriverError> {
        use sys::CUdevice_attribute::*;

        let handle = result::device::get(0)?;
        // SAFETY: the handle comes from the driver.
        let get = |attribute| unsafe { result::device::get_attribute(handle, attribute) }.map(|value| value as usize);
        let sm = 10 * get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let typical = Gpu::typical(sm as u32);
        // The clock attributes are deprecated, so a driver may not know them.
        let known = |attribute| get(attribute).ok().filter(|&value| value > 0).map(|value| value as f64);
        let memory =
            known(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE).zip(known(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH));
        let gpu = Gpu {
            multiprocessors: get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_per_block: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?.max(DEFAULT_SHARED_BYTES),
            shared_per_multiprocessor: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
            threads_per_multiprocessor: get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
            l2: get(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
            cycles_per_second: known(CU_DEVICE_ATTRIBUTE_CLOCK_RATE).map_or(typical.cycles_per_second, |khz| khz * 1e3),
            // Memory moves data twice a cycle.
            memory_bytes_per_second: memory
                .map_or(typical.memory_bytes_per_second, |(khz, bits)| 2e3 * khz * bits / 8.0),
            ..typical
        };
        Ok(Self { handle, name: result::device::get_name(handle)?, gpu, driver_version })
    }
}
