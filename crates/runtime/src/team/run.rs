//! One run of several threads: how they share out its items, and learn that a stage is over.

#![allow(unsafe_code)]

use std::any::Any;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::pool::Pool;
use super::{Item, Stages};
use crate::lock;

/// Polls before a waiting thread starts to offer its core to others: some tens of microseconds.
const SPINS: u32 = 1000;
/// A wait this long means a host operator or a descheduled thread, beside which a nap costs little.
const PATIENCE: Duration = Duration::from_millis(3);
pub(super) const NAP: Duration = Duration::from_micros(50);

/// Does every item with `threads` threads: the caller and the `workers`. `ends` is empty, or has a place for each stage.
pub(super) fn together(
    stages: &Stages,
    work: &(dyn Fn(Item) + Sync),
    threads: usize,
    workers: &Pool,
    ends: &mut [Duration],
) {
    // SAFETY: only the lifetime changes. A thread follows the pointer only while it holds an item that is not yet
    // counted as finished, and this function neither returns nor unwinds before all items are counted.
    let work = unsafe { std::mem::transmute::<*const (dyn Fn(Item) + Sync + '_), *const Work>(work) };
    let run = Arc::new(Run {
        start: Instant::now(),
        stages: stages.clone(),
        work: Borrowed(work),
        cursors: (0..threads).map(|_| OwnLine(AtomicU64::new(Cursor::UNUSED))).collect(),
        finished: OwnLine(AtomicU32::new(0)),
        ends: ends.iter().map(|_| AtomicU64::new(0)).collect(),
        panicked: AtomicBool::new(false),
        panic: Mutex::new(None),
    });
    // Where the system refuses threads, the caller steals every item.
    if let Some(workers) = workers.get() {
        let run = Arc::clone(&run);
        workers.spawn_broadcast(move |worker| run.walk(worker.index() + 1));
    }
    run.walk(0);
    for (end, nanoseconds) in ends.iter_mut().zip(&run.ends) {
        *end = Duration::from_nanos(nanoseconds.load(Ordering::Relaxed));
    }
    if let Some(payload) = lock(&run.panic).take() {
        panic::resume_unwind(payload);
    }
}

type Work = dyn Fn(Item) + Sync;

struct Borrowed(*const Work);

// SAFETY: it stands for a shared reference to a `Sync` closure.
unsafe impl Send for Borrowed {}
// SAFETY: as above.
unsafe impl Sync for Borrowed {}

/// Two cache lines, since processors fetch them in pairs.
#[repr(align(128))]
struct OwnLine<T>(T);

/// The tickets that are left of one thread's range. Its owner takes from the front and thieves from the back, so each
/// stays with neighbouring items.
struct Cursor;

impl Cursor {
    const UNUSED: u64 = u64::MAX;

    fn pack(left: Range<u32>) -> u64 {
        u64::from(left.start) << 32 | u64::from(left.end)
    }

    fn unpack(cursor: u64) -> Range<u32> {
        (cursor >> 32) as u32..cursor as u32
    }
}

/// What the threads of one run share. A worker that wakes late finds everything counted, and leaves.
struct Run {
    stages: Stages,
    work: Borrowed,
    cursors: Box<[OwnLine<AtomicU64>]>,
    finished: OwnLine<AtomicU32>,
    start: Instant,
    /// Nanoseconds from the start to each stage's end; empty unless the run is timed.
    ends: Box<[AtomicU64]>,
    panicked: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Run {
    fn walk(&self, thread: usize) {
        (0..self.stages.len()).for_each(|stage| self.take_part(stage, thread));
    }

    /// Helps with the stage and returns when it is over. The stages before it must be over.
    fn take_part(&self, stage: usize, thread: usize) {
        let end = self.stages.starts[stage + 1];
        let over = || self.finished.0.load(Ordering::Acquire) >= end;
        let threads = self.cursors.len();
        if thread == 0 || self.stages.tickets(stage).len() > 1 {
            for owner in (thread..threads).chain(0..thread) {
                if owner != thread && over() {
                    return;
                }
                let mut done = 0;
                while let Some(index) = self.claim(stage, owner, owner == thread) {
                    self.work_on(Item { stage, index, thread });
                    done += 1;
                }
                if done > 0 {
                    if let Some(end) = self.ends.get(stage) {
                        end.fetch_max(self.start.elapsed().as_nanos() as u64, Ordering::Relaxed);
                    }
                    self.finished.0.fetch_add(done, Ordering::AcqRel);
                }
            }
        }
        wait_until(over);
    }

    /// Takes one item from `owner`'s range. Whoever comes first moves the cursor on to the stage.
    fn claim(&self, stage: usize, owner: usize, from_front: bool) -> Option<usize> {
        let tickets = self.stages.tickets(stage);
        let bound = |thread: usize| tickets.start + (tickets.len() * thread).div_ceil(self.cursors.len()) as u32;
        let mut claimed = None;
        let take = |cursor| {
            let mut left = Cursor::unpack(cursor);
            if cursor == Cursor::UNUSED || left.end < tickets.start {
                left = bound(owner)..bound(owner + 1);
            } else if left.start > tickets.end {
                return None;
            }
            claimed = if from_front { left.next() } else { left.next_back() };
            claimed.map(|_| Cursor::pack(left))
        };
        self.cursors[owner].0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).ok()?;
        claimed.map(|ticket| (ticket - tickets.start) as usize)
    }

    fn work_on(&self, item: Item) {
        // SAFETY: this item is not counted yet, so `together`, which borrows the closure, has not returned.
        let work = unsafe { &*self.work.0 };
        // After a panic the remaining items are only counted, and the caller resumes it at the end.
        if !self.panicked.load(Ordering::Relaxed)
            && let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| work(item)))
        {
            lock(&self.panic).get_or_insert(payload);
            self.panicked.store(true, Ordering::Relaxed);
        }
    }
}

pub(super) fn wait_until(over: impl Fn() -> bool) {
    for _ in 0..SPINS {
        if over() {
            return;
        }
        std::hint::spin_loop();
    }
    let since = Instant::now();
    while !over() {
        if since.elapsed() < PATIENCE { std::thread::yield_now() } else { std::thread::sleep(NAP) }
    }
}
