//! Runs a job in this process.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::Once;

use memmap2::{Mmap, MmapMut};
use rtvm_kir::Cpu;

use crate::call::call;
use crate::{Arguments, Job, POISON, Side};

thread_local! {
    /// The name of the job whose code this thread is in.
    static RUNNING: Cell<(*const u8, usize)> = const { Cell::new((std::ptr::null(), 0)) };
}

/// The arguments as the job leaves them, against the lower guards and against the upper.
pub fn run(job: &Job, cpu: &Cpu) -> [Arguments; 2] {
    report_faults();
    let functions: Vec<_> = job.compile(cpu).iter().map(|bytes| executable(bytes)).collect();
    Side::BOTH.map(|side| {
        let guarded = |(at, contents): (usize, &Vec<u8>)| Guarded::new(contents, side, job.writes(at));
        let mut buffers: Vec<_> = job.arguments.iter().enumerate().map(guarded).collect();
        let name = job.fault(cpu, side);
        let addresses: Vec<_> = buffers.iter_mut().map(Guarded::address).collect();
        for (stage, function) in job.stages.iter().zip(&functions) {
            let words = job.words(stage, &addresses);
            let mut scratch = Guarded::new(&vec![POISON; stage.scratch_bytes()], side, true);
            RUNNING.set((name.as_ptr(), name.len()));
            for item in 0..stage.kernel.items {
                scratch.poison();
                // SAFETY: the code is for this processor. Whether it keeps within its buffers is what is being tested;
                // if not, it meets a guard and the process ends.
                let outcome = unsafe { call(function.as_ptr().expose_provenance(), &words, item, scratch.address()) };
                outcome.unwrap_or_else(|reason| panic!("{name}{reason}"));
            }
            RUNNING.set((std::ptr::null(), 0));
            scratch.contents(job);
        }
        buffers.iter().map(|buffer| buffer.contents(job)).collect()
    })
}

fn executable(bytes: &[u8]) -> Mmap {
    let mut memory = MmapMut::map_anon(bytes.len()).unwrap();
    memory.copy_from_slice(bytes);
    #[cfg(not(target_arch = "x86_64"))]
    {
        unsafe extern "C" {
            fn __clear_cache(start: *mut u8, end: *mut u8);
        }
        let range = memory.as_mut_ptr_range();
        // SAFETY: the range is our own mapping.
        unsafe { __clear_cache(range.start, range.end) };
    }
    memory.make_exec().unwrap()
}

/// A fault ends the process, so the job's name has to be printed there and then.
fn report_faults() {
    extern "C" fn report(_: libc::c_int) {
        let (name, len) = RUNNING.get();
        // SAFETY: the name outlives the call that faulted, and `write` may be called in a signal handler.
        unsafe { libc::write(libc::STDERR_FILENO, name.cast(), len) };
    }
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL] {
            // SAFETY: zeros are a valid `sigaction`. The handler runs once; the fault then recurs and ends the process.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                action.sa_sigaction = report as extern "C" fn(libc::c_int) as usize;
                action.sa_flags = libc::SA_RESETHAND | libc::SA_ONSTACK;
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    });
}

/// A buffer between two pages that cannot be touched, and against one of them.
struct Guarded {
    map: MmapMut,
    room: std::ops::Range<usize>,
    bytes: usize,
    side: Side,
}

impl Guarded {
    fn new(contents: &[u8], side: Side, writable: bool) -> Guarded {
        // SAFETY: `sysconf` has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let room = page..page + contents.len().next_multiple_of(page);
        let mut map = MmapMut::map_anon(room.end + page).unwrap();
        map[room.clone()].fill(POISON);
        map[page + side.start(contents.len(), room.len())..][..contents.len()].copy_from_slice(contents);
        let access = if writable { libc::PROT_READ | libc::PROT_WRITE } else { libc::PROT_READ };
        for (start, len, access) in [(0, map.len(), libc::PROT_NONE), (page, room.len(), access)] {
            // SAFETY: the pages are our own, and only the room is read from here on.
            assert_eq!(unsafe { libc::mprotect(map.as_mut_ptr().add(start).cast(), len, access) }, 0);
        }
        Guarded { map, room, bytes: contents.len(), side }
    }

    fn start(&self) -> usize {
        self.room.start + self.side.start(self.bytes, self.room.len())
    }

    fn address(&mut self) -> usize {
        self.map.as_mut_ptr().expose_provenance() + self.start()
    }

    fn poison(&mut self) {
        let start = self.start();
        // SAFETY: the bytes lie within the room. Unlike `fill`, this is quick in an unoptimised build.
        unsafe { self.map.as_mut_ptr().add(start).write_bytes(POISON, self.bytes) }
    }

    fn contents(&self, job: &Job) -> Vec<u8> {
        self.side.contents(&self.map[self.room.clone()], self.bytes, job)
    }
}
