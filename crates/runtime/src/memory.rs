//! Memory that comes straight from the system: buffers for tensors, pages for machine code, and mapped files.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::{Deref, DerefMut, Range};

use memmap2::{Mmap, MmapMut, MmapOptions, UncheckedAdvice};
use rtvm_kir::{Cpu, Kernel};

use crate::{Error, Result};

/// Every buffer starts on a cache line.
pub const ALIGNMENT: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

fn map(bytes: usize, spare: usize) -> Result<MmapMut> {
    MmapMut::map_anon(bytes.saturating_add(spare).max(1)).map_err(|cause| Error::HostMemory { bytes, cause })
}

/// A failed allocation of a tensor would abort the process, so a size that no memory holds is refused first.
pub fn require(bytes: usize) -> Result<()> {
    const SURELY_THERE: usize = 64 << 20;
    if bytes > SURELY_THERE { map(bytes, 0).map(drop) } else { Ok(()) }
}

/// Gives the system the heap's free pages, which planning leaves scattered among what it keeps.
pub fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Bytes that start as zeros and take up memory only once written.
pub struct Buffer {
    map: MmapMut,
    range: Range<usize>,
}

impl Buffer {
    /// Large buffers lie in huge pages, which spares the TLB in a run and most page faults in a load.
    pub fn new(bytes: usize) -> Result<Self> {
        if bytes < HUGE_PAGE / 4 {
            return Ok(Self { map: map(bytes, 0)?, range: 0..bytes });
        }
        let map = map(bytes, 2 * HUGE_PAGE)?;
        let start = map.as_ptr().align_offset(HUGE_PAGE);
        // A kernel without huge pages refuses, and loses only speed.
        #[cfg(target_os = "linux")]
        map.advise_range(memmap2::Advice::HugePage, start, bytes.next_multiple_of(HUGE_PAGE)).ok();
        Ok(Self { map, range: start..start + bytes })
    }

    /// Whole pages, at least `bytes`, between two pages that cannot be touched.
    pub fn guarded(bytes: usize) -> Result<Self> {
        let page = page_size();
        let range = page..page + bytes.next_multiple_of(page);
        let mut map = map(range.len(), 2 * page)?;
        for guard in [0, range.end] {
            // SAFETY: the page is part of our own mapping, and outside the range that a `Buffer` lends out.
            if unsafe { libc::mprotect(map.as_mut_ptr().add(guard).cast(), page, libc::PROT_NONE) } != 0 {
                return Err(Error::HostMemory { bytes, cause: io::Error::last_os_error() });
            }
        }
        Ok(Self { map, range })
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map[self.range.clone()]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.map[self.range.clone()]
    }
}

/// Brings the instruction caches of all cores up to date with newly written code.
#[cfg(target_arch = "aarch64")]
fn publish(code: &[u8]) -> io::Result<()> {
    unsafe extern "C" {
        #[cfg(target_vendor = "apple")]
        fn sys_icache_invalidate(start: *const u8, len: usize);
        #[cfg(not(target_vendor = "apple"))]
        fn __clear_cache(start: *const u8, end: *const u8);
    }
    // SAFETY: the range is mapped and readable, and its contents do not change.
    unsafe {
        #[cfg(target_vendor = "apple")]
        sys_icache_invalidate(code.as_ptr(), code.len());
        #[cfg(not(target_vendor = "apple"))]
        __clear_cache(code.as_ptr(), code.as_ptr_range().end);
    }
    Ok(())
}

/// `fence.i` would reach only the hart that runs it, so the kernel is asked.
#[cfg(target_arch = "riscv64")]
fn publish(code: &[u8]) -> io::Result<()> {
    const RISCV_FLUSH_ICACHE: libc::c_long = 259;
    const ALL_THREADS: usize = 0;
    let Range { start, end } = code.as_ptr_range();
    // SAFETY: the call writes no memory.
    let status = unsafe { libc::syscall(RISCV_FLUSH_ICACHE, start, end, ALL_THREADS) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// On x86 the instruction caches follow memory by themselves.
#[cfg(not(any(target_arch = "aarch64", target_arch = "riscv64")))]
fn publish(_: &[u8]) -> io::Result<()> {
    Ok(())
}

/// Functions in one mapping, which was writable while they were copied in and is now executable.
pub struct Code {
    map: Mmap,
    starts: Vec<usize>,
}

impl Code {
    /// A function for each stage.
    pub fn compile(stages: &[Kernel], cpu: &Cpu) -> Result<Vec<Vec<u8>>, rtvm_codegen::Error> {
        stages.iter().map(|stage| Ok(rtvm_codegen::cpu::compile(stage, cpu)?.bytes)).collect()
    }

    pub fn new(functions: &[impl AsRef<[u8]>]) -> Result<Self> {
        let mut bytes = 0;
        let mut starts = Vec::new();
        for function in functions.iter().map(AsRef::as_ref) {
            starts.push(bytes);
            bytes += function.len().next_multiple_of(ALIGNMENT);
        }
        // All pages in one call, not one fault each.
        let map = MmapOptions::new().len(bytes.max(1)).populate().map_anon();
        let mut map = map.map_err(|cause| Error::HostMemory { bytes, cause })?;
        for (function, &start) in functions.iter().map(AsRef::as_ref).zip(&starts) {
            map[start..start + function.len()].copy_from_slice(function);
        }
        let map = if functions.is_empty() { map.make_read_only() } else { map.make_exec() };
        let map = map.and_then(|map| publish(&map).map(|()| map));
        Ok(Self { map: map.map_err(Error::ExecutableMemory)?, starts })
    }

    /// Does one work item of a generated function.
    ///
    /// # Safety
    /// The function must have been generated for this processor. `arguments` and `scratch` must be the addresses of buffers as
    /// large as its kernel declares, `item` must be one of its items, and nothing but other items of the same kernel
    /// may write to those buffers meanwhile, or read what it writes.
    pub unsafe fn call(&self, function: usize, arguments: &[usize], item: usize, scratch: usize) {
        type Function = unsafe extern "C" fn(*const usize, i64, usize);
        let address = self.map[self.starts[function]..].as_ptr();
        // Another core wrote the code, perhaps where older code lay, and Arm lets this one hold stale instructions until
        // it passes a barrier itself.
        #[cfg(target_arch = "aarch64")]
        // SAFETY: the barrier changes no state.
        unsafe {
            std::arch::asm!("isb", options(nostack, preserves_flags));
        }
        // SAFETY: generated functions have this signature, and the rest is the caller's promise.
        unsafe { std::mem::transmute::<*const u8, Function>(address)(arguments.as_ptr(), item as i64, scratch) }
    }
}

/// A file's contents, read by the system as they are touched.
pub struct MappedFile(Mmap);

impl MappedFile {
    pub fn new(file: &File) -> io::Result<Self> {
        // SAFETY: the contents change only if someone writes to the file in place. We replace modules by renaming, and
        // the manual asks the same of others.
        unsafe { Mmap::map(file) }.map(Self)
    }

    /// Gives back the memory behind `bytes`, if they lie in this file. They can still be read.
    pub fn release(&self, bytes: &[u8]) {
        let offset = bytes.as_ptr().addr().wrapping_sub(self.0.as_ptr().addr());
        if offset < self.0.len() && bytes.len() <= self.0.len() - offset {
            // SAFETY: the mapping is shared and read-only, so its pages come back from the file unchanged.
            unsafe { self.0.unchecked_advise_range(UncheckedAdvice::DontNeed, offset, bytes.len()) }.ok();
        }
    }
}

impl AsRef<[u8]> for MappedFile {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[cfg(target_os = "linux")]
    fn permissions(address: usize) -> String {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let found = maps.lines().find_map(|line| {
            let mut fields = line.split([' ', '-']).map(|field| usize::from_str_radix(field, 16));
            (fields.next()?.ok()?..fields.next()?.ok()?).contains(&address).then(|| line.split(' ').nth(1))?
        });
        found.unwrap()[..3].to_owned()
    }

    #[test]
    fn buffers_are_aligned_and_zero() {
        for bytes in [0, 1, 5000, 3 << 20] {
            let buffer = Buffer::new(bytes).unwrap();
            assert_eq!((buffer.len(), buffer.as_ptr().addr() % ALIGNMENT), (bytes, 0));
            assert_eq!(buffer.iter().step_by(97).max().unwrap_or(&0), &0);
        }
        assert!(Buffer::new(usize::MAX / 2).is_err_and(|error| error.to_string().contains("out of memory")));
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn guards_forbid_access_and_code_forbids_writing() {
        let buffer = Buffer::guarded(100).unwrap();
        let Range { start, end } = buffer.as_ptr_range();
        let found = [start.addr() - 1, start.addr(), end.addr() - 1, end.addr()].map(permissions);
        assert_eq!(found, ["---", "rw-", "rw-", "---"]);
        let code = Code::new(&[[0; 10]]).unwrap();
        assert_eq!(permissions(code.map.as_ptr().addr()), "r-x");
    }
}
