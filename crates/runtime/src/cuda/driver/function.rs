//! From PTX to a function that can be launched.

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUresult};

use super::{Context, DEFAULT_SHARED_BYTES, Handle, Owned, explain};
use crate::{Error, Result};

/// How a kernel is launched.
#[derive(Clone, Copy)]
pub struct Geometry {
    pub blocks: usize,
    pub threads: usize,
    /// Dynamic shared memory.
    pub shared_bytes: usize,
    /// The kernel itself waits for the one before it, so it may start early.
    pub dependent_launch: bool,
}

pub struct Function {
    pub(super) handle: Handle<sys::CUfunc_st>,
    pub(super) geometry: Geometry,
    _module: Owned<sys::CUmod_st>,
    _image: Vec<u64>,
}

impl Context {
    /// Turns PTX into this GPU's machine code. Threads may do so at once.
    pub fn assemble(self, ptx: &str) -> Result<Vec<u8>> {
        use sys::CUjit_option::{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};

        let mut text = [ptx.as_bytes(), b"\0"].concat();
        let mut log = vec![0u8; 8192];
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        // An integer option is passed in place of a pointer.
        let mut values = [log.as_mut_ptr().cast(), std::ptr::without_provenance_mut::<c_void>(log.len() - 1)];
        // SAFETY: the options, their values and the log outlive the link, as the driver requires.
        let create = |link| unsafe { sys::cuLinkCreate_v2(2, options.as_mut_ptr(), values.as_mut_ptr(), link) };
        let link = self.own("cuLinkCreate", create, sys::cuLinkDestroy)?;
        let (mut binary, mut bytes) = (null_mut(), 0);
        // SAFETY: the text ends in a NUL, which its length includes, and the results go to locals.
        let status = self.status(|| unsafe {
            let (kind, data) = (sys::CUjitInputType::CU_JIT_INPUT_PTX, text.as_mut_ptr().cast());
            match sys::cuLinkAddData_v2(
                link.handle.0,
                kind,
                data,
                text.len(),
                c"rtvm".as_ptr(),
                0,
                null_mut(),
                null_mut(),
            ) {
                CUresult::CUDA_SUCCESS => sys::cuLinkComplete(link.handle.0, &mut binary, &mut bytes),
                failure => failure,
            }
        });
        // SAFETY: on success the link owns that many bytes there, until it is destroyed.
        let binary =
            status.result().map(|()| unsafe { std::slice::from_raw_parts(binary.cast::<u8>(), bytes) }.to_vec());
        drop(link);
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        binary.map_err(|error| Error::Assembly(format!("{} {}", explain(error), log.trim())))
    }

    /// Loads the entry point `name` of what [`Context::assemble`] gave.
    pub fn function(self, binary: &[u8], name: &str, geometry: Geometry) -> Result<Function> {
        // The driver reads the ELF headers in place, so they must be aligned.
        let mut image = vec![0u64; binary.len() / 8 + 1];
        bytemuck::cast_slice_mut(&mut image)[..binary.len()].copy_from_slice(binary);
        // SAFETY: the image is the driver's own output, and is kept as long as the module, which may load it lazily.
        let load = |module| unsafe { sys::cuModuleLoadData(module, image.as_ptr().cast()) };
        let module = self.own("cuModuleLoadData", load, sys::cuModuleUnload)?;
        let name = CString::new(name).map_err(|error| Error::Assembly(error.to_string()))?;
        let mut handle = null_mut();
        // SAFETY: the module is loaded, the name ends in a NUL, and the result goes to a local.
        self.call("cuModuleGetFunction", || unsafe {
            sys::cuModuleGetFunction(&mut handle, module.handle.0, name.as_ptr())
        })?;
        if geometry.shared_bytes > DEFAULT_SHARED_BYTES {
            let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the function was just found.
            self.call("cuFuncSetAttribute", || unsafe {
                sys::cuFuncSetAttribute(handle, attribute, geometry.shared_bytes as i32)
            })?;
        }
        Ok(Function { handle: Handle(handle), geometry, _module: module, _image: image })
    }
}
