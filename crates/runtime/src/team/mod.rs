//! The threads that run a model.
//!
//! A run is a list of stages, each of independent items. One broadcast wakes the workers, and then every thread, the
//! caller included, walks the list by itself: it takes the items of its own range, steals what others have left, and
//! waits until the count of finished items says that the stage is over. Nobody waits for a thread, only for an item.

mod pool;
mod run;

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use self::pool::Pool;
use crate::lock;

/// One item of a stage, and the thread (0 is the caller) that is to do it.
#[derive(Clone, Copy, Debug)]
pub struct Item {
    pub stage: usize,
    pub index: usize,
    pub thread: usize,
}

/// How many items each stage of a run has.
#[derive(Clone, Debug)]
pub struct Stages {
    /// The number of items before each stage, and last their total.
    starts: Arc<[u32]>,
    parallel: bool,
}

impl Stages {
    /// `None` if the items cannot be numbered in 32 bits.
    pub fn new(items: impl IntoIterator<Item = usize>) -> Option<Self> {
        let mut starts = vec![0u32];
        let mut total = 0u32;
        let mut parallel = false;
        for count in items {
            total = total.checked_add(u32::try_from(count).ok()?)?;
            starts.push(total);
            parallel |= count > 1;
        }
        total.checked_add(u32::try_from(starts.len()).ok()?)?;
        Some(Self { starts: starts.into(), parallel })
    }

    fn len(&self) -> usize {
        self.starts.len() - 1
    }

    /// The stage's items, numbered through the whole run with a gap between stages, so that even an exhausted range
    /// tells which stage it belongs to.
    fn tickets(&self, stage: usize) -> Range<u32> {
        self.starts[stage] + stage as u32..self.starts[stage + 1] + stage as u32
    }
}

/// The calling thread and a pool of workers, which sleep between runs.
pub struct Team {
    threads: usize,
    workers: Pool,
    /// For code that brings its own parallelism. The workers cannot serve it while they wait inside a run.
    helpers: Pool,
}

impl Team {
    pub fn new(threads: usize) -> Self {
        Self { threads, workers: Pool::new(threads - 1), helpers: Pool::new(threads) }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Does every item, each stage after the one before it. A stage of one item runs on the calling thread.
    pub fn run(&self, stages: &Stages, work: &(dyn Fn(Item) + Sync)) {
        self.run_with(stages, work, &mut []);
    }

    /// Like [`Team::run`], and gives each stage's time. Whoever does a stage's last item reads the clock, since the
    /// caller may not be running then.
    pub fn time(&self, stages: &Stages, work: &(dyn Fn(Item) + Sync)) -> Vec<Duration> {
        let mut times = vec![Duration::ZERO; stages.len()];
        self.run_with(stages, work, &mut times);
        let mut last = Duration::ZERO;
        for time in &mut times {
            let end = last.max(*time);
            *time = end - std::mem::replace(&mut last, end);
        }
        times
    }

    /// `ends` is empty, or gets the time from the start to the end of each stage that has items.
    fn run_with(&self, stages: &Stages, work: &(dyn Fn(Item) + Sync), ends: &mut [Duration]) {
        if self.threads > 1 && stages.parallel {
            return run::together(stages, work, self.threads, &self.workers, ends);
        }
        let start = Instant::now();
        for stage in 0..stages.len() {
            (0..stages.tickets(stage).len()).for_each(|index| work(Item { stage, index, thread: 0 }));
            if let Some(end) = ends.get_mut(stage) {
                *end = start.elapsed();
            }
        }
    }

    /// `work` of each of `items`, computed by the whole team.
    pub fn map<T: Send, R: Send + Sync>(&self, items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
        let results: Vec<OnceLock<R>> = items.iter().map(|_| OnceLock::new()).collect();
        // The items are of unlike size, so threads take them in the given order and not by ranges.
        let stages = Stages::new([self.threads.min(items.len())]).expect("there are few threads");
        let queue = Mutex::new(items.into_iter().zip(&results));
        let next = || lock(&queue).next();
        let drain = |_| {
            while let Some((item, result)) = next() {
                result.get_or_init(|| work(item));
            }
        };
        self.run(&stages, &drain);
        drop(queue);
        results.into_iter().filter_map(OnceLock::into_inner).collect()
    }

    /// Runs `work` so that its use of rayon goes to as many threads as the team has, not to the global pool.
    pub fn install<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        match self.helpers.get() {
            Some(pool) => pool.install(work),
            None => work(),
        }
    }
}

#[cfg(test)]
mod tests;
