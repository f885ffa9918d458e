//! A GPU's share of a plan, as uploads, calls and downloads. `A` is the driver's kind of address.

use std::ops::Range;

use crate::Result;
use crate::executable::Frame;
use crate::plan::{DEVICE_ALIGNMENT, FAULT_BYTES, SegmentPlan, Slot};

/// A profile repeats each kernel this often, since one launch is shorter than its overhead.
pub const PROFILE_REPEATS: u32 = 4;

pub struct Partition<A> {
    pub uploads: Vec<Transfer<A>>,
    pub calls: Vec<Call<A>>,
    pub downloads: Vec<Transfer<A>>,
    /// The steps that may report a fault. The last download fetches their words.
    faulting: Vec<usize>,
}

pub struct Transfer<A> {
    pub step: usize,
    /// In the staging memory, where it lies within a word as it does on the GPU. Downloads take the uploads' place.
    pub staged: Range<usize>,
    pub address: A,
}

pub struct Call<A> {
    pub step: usize,
    pub kernel: usize,
    pub arguments: Vec<A>,
}

/// The staging memory that some transfers take.
pub fn staged_bytes<A>(transfers: &[Transfer<A>]) -> usize {
    transfers.last().map_or(0, |last| last.staged.end.next_multiple_of(DEVICE_ALIGNMENT))
}

fn add<A>(transfers: &mut Vec<Transfer<A>>, step: usize, slot: &Slot, address: A) {
    let start = staged_bytes(transfers) + slot.offset % 4;
    transfers.push(Transfer { step, staged: start..start + slot.bytes, address });
}

impl<A> Partition<A> {
    /// `address` gives that of each slot that is on the GPU.
    pub fn new(plan: &SegmentPlan, steps: Range<usize>, address: impl Fn(&Slot) -> Option<A>) -> Self {
        let (mut uploads, mut calls, mut downloads) = (Vec::new(), Vec::new(), Vec::new());
        for step in steps.clone() {
            let slots = &plan.memory.slots[plan.steps[step].slots.clone()];
            if let Some(kernel) = plan.steps[step].kernel {
                let arguments = slots.iter().map(&address).collect::<Option<_>>().filter(|_| downloads.is_empty());
                calls.push(Call { step, kernel, arguments: arguments.expect("kernels stay on the GPU, and go first") });
            } else if slots[0].bytes > 0 {
                match (address(&slots[0]), address(&slots[1])) {
                    (None, Some(to)) if calls.is_empty() => add(&mut uploads, step, &slots[1], to),
                    (Some(from), None) => add(&mut downloads, step, &slots[0], from),
                    _ => unreachable!("a GPU partition is uploads, then kernels, then downloads"),
                }
            }
        }
        let faults: Vec<_> = plan.memory.faults.iter().filter(|fault| steps.contains(&fault.step)).collect();
        if let Some(first) = faults.first() {
            let word = &plan.memory.slots[plan.steps[first.step].slots.start + first.slot];
            let words = Slot { bytes: faults.len() * DEVICE_ALIGNMENT, ..word.clone() };
            add(&mut downloads, first.step, &words, address(&words).expect("the words are on the GPU"));
        }
        Self { uploads, calls, downloads, faulting: faults.iter().map(|fault| fault.step).collect() }
    }

    pub fn fault_words(&self) -> Option<&Transfer<A>> {
        self.downloads.last().filter(|_| !self.faulting.is_empty())
    }

    /// The downloads, less that of the fault words.
    pub fn results(&self) -> &[Transfer<A>] {
        &self.downloads[..self.downloads.len() - usize::from(self.fault_words().is_some())]
    }

    pub fn check_faults(&self, plan: &SegmentPlan, staging: &[u8]) -> Result<()> {
        let words = self.fault_words().map_or(&[][..], |words| &staging[words.staged.clone()]);
        let mut words = words.chunks(DEVICE_ALIGNMENT).zip(&self.faulting);
        let fault = words.find(|(word, _)| word[..FAULT_BYTES] != [0; FAULT_BYTES]);
        fault.map_or(Ok(()), |(_, &step)| Err(plan.out_of_range(step)))
    }

    /// Hands what has been downloaded to the run, unless a kernel has reported a fault.
    pub fn deliver(&self, frame: &Frame, staging: &[u8]) -> Result<()> {
        self.check_faults(frame.plan, staging)?;
        self.results().iter().for_each(|result| frame.write(result.step, 1, &staging[result.staged.clone()]));
        Ok(())
    }
}
