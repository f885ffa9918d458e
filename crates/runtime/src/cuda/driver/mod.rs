//! Every call into the CUDA driver. Each handle is owned by a value that frees it.
//!
//! Here are the context, which every call goes through, and the ownership of handles. Each kind of handle has a file.

#![allow(unsafe_code)]

mod device;
mod function;
mod memory;
mod stream;

use std::ptr::null_mut;
use std::sync::Mutex;

use cudarc::driver::DriverError;
use cudarc::driver::sys::{self, CUresult};

pub use self::device::Device;
pub use self::function::{Function, Geometry};
pub use self::memory::Memory;
pub use self::stream::{Event, Graph, Launch, Stream};
use crate::{Error, Result, lock};

/// A kernel must opt in to more shared memory than this.
const DEFAULT_SHARED_BYTES: usize = 48 << 10;

/// In the driver's own words, since a newer one has codes that we do not know.
fn explain(error: DriverError) -> String {
    match (error.error_string(), error.error_name()) {
        (Ok(text), Ok(name)) => format!("{} ({})", text.to_string_lossy(), name.to_string_lossy()),
        _ => format!("error {}", error.0 as u32),
    }
}

fn check(call: &'static str, code: CUresult) -> Result<()> {
    code.result().map_err(|error| Error::Driver { call, reason: explain(error) })
}

/// A handle that the driver lets any thread use, once the context is current there.
#[derive(Clone, Copy)]
struct Handle<T>(*mut T);

// SAFETY: driver handles belong to a context, not to a thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: the driver API is thread-safe, except on one graph, which only methods that take `&mut self` touch.
unsafe impl<T> Sync for Handle<T> {}

/// The device's primary context, which other libraries in the process share. It is kept until the process ends.
#[derive(Clone, Copy)]
pub struct Context {
    handle: Handle<sys::CUctx_st>,
    pub device: &'static Device,
}

impl Context {
    pub fn get() -> Result<Self> {
        static CONTEXT: Mutex<Option<Context>> = Mutex::new(None);
        let mut retained = lock(&CONTEXT);
        if let Some(context) = *retained {
            return Ok(context);
        }
        let (device, mut handle) = (Device::get()?, null_mut());
        // SAFETY: the device comes from the driver, and the pointer is to a local.
        check("cuDevicePrimaryCtxRetain", unsafe { sys::cuDevicePrimaryCtxRetain(&mut handle, device.handle) })?;
        Ok(*retained.insert(Self { handle: Handle(handle), device }))
    }

    /// Makes `call` with the context current, and leaves the thread's own context as it was.
    fn status(self, call: impl FnOnce() -> CUresult) -> CUresult {
        // SAFETY: the context is retained for ever.
        let pushed = unsafe { sys::cuCtxPushCurrent_v2(self.handle.0) };
        if pushed != CUresult::CUDA_SUCCESS {
            return pushed;
        }
        let status = call();
        // SAFETY: this undoes the push above.
        unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
        status
    }

    fn call(self, name: &'static str, call: impl FnOnce() -> CUresult) -> Result<()> {
        check(name, self.status(call))
    }

    /// Has `make` fill in a new handle, which `free` will get when the result is dropped.
    fn own<T>(
        self,
        name: &'static str,
        make: impl FnOnce(*mut *mut T) -> CUresult,
        free: unsafe fn(*mut T) -> CUresult,
    ) -> Result<Owned<T>> {
        let mut handle = null_mut();
        self.call(name, || make(&mut handle))?;
        Ok(Owned { context: self, handle: Handle(handle), free })
    }
}

struct Owned<T> {
    context: Context,
    handle: Handle<T>,
    free: unsafe fn(*mut T) -> CUresult,
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and this is its last use. After a fault the call fails, and nothing can be done.
        self.context.status(|| unsafe { (self.free)(self.handle.0) });
    }
}
