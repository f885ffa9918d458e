//! Device memory, and the copies that wait for other libraries.

use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUresult};

use super::{Context, check};
use crate::{Error, Result};

pub struct Memory {
    context: Context,
    address: u64,
    bytes: usize,
}

impl Memory {
    /// The device address of `bytes` from `offset` on, which must lie within.
    pub fn at(&self, offset: usize, bytes: usize) -> u64 {
        assert!(offset + bytes <= self.bytes, "{offset} + {bytes} is outside {} bytes of device memory", self.bytes);
        self.address + offset as u64
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and the driver waits for work that still uses it.
        self.context.status(|| unsafe { sys::cuMemFree_v2(self.address) });
    }
}

impl Context {
    /// Device memory, aligned to 256 bytes. `later` bytes will be asked for next, and count in an error's message.
    pub fn allocate(self, bytes: usize, later: usize) -> Result<Memory> {
        let mut address = 0;
        // SAFETY: the result goes to a local. The driver refuses a size of 0.
        let status = self.status(|| unsafe { sys::cuMemAlloc_v2(&mut address, bytes.max(1)) });
        if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
            let (mut free, mut total) = (0, 0);
            // SAFETY: the results go to locals.
            self.call("cuMemGetInfo", || unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) })?;
            return Err(Error::DeviceMemory { needed: bytes + later, free });
        }
        check("cuMemAlloc", status).map(|()| Memory { context: self, address, bytes })
    }
}

/// Copies on the default stream, where they come after what other libraries have queued. Each is over when it returns.
impl Context {
    /// Waits for the default stream, and so for every stream that blocks on it. Ours do not.
    pub fn wait_for_others(self) -> Result<()> {
        // SAFETY: the default stream always exists.
        self.call("cuStreamSynchronize", || unsafe { sys::cuStreamSynchronize(null_mut()) })
    }

    fn complete(self, name: &'static str, bytes: usize, queue: impl FnOnce() -> CUresult) -> Result<()> {
        if bytes == 0 { Ok(()) } else { self.call(name, queue).and(self.wait_for_others()) }
    }

    pub fn zero(self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: no host memory is involved.
        self.complete("cuMemsetD8Async", bytes, || unsafe { sys::cuMemsetD8Async(address, 0, bytes, null_mut()) })
    }

    pub fn read(self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the slice stays borrowed until the copy is over.
        self.complete("cuMemcpyDtoHAsync", bytes.len(), || unsafe {
            sys::cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), address, bytes.len(), null_mut())
        })
    }

    pub fn write(self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: as above.
        self.complete("cuMemcpyHtoDAsync", bytes.len(), || unsafe {
            sys::cuMemcpyHtoDAsync_v2(address, bytes.as_ptr().cast(), bytes.len(), null_mut())
        })
    }

    pub fn copy(self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: no host memory is involved.
        self.complete("cuMemcpyDtoDAsync", bytes, || unsafe { sys::cuMemcpyDtoDAsync_v2(to, from, bytes, null_mut()) })
    }
}
