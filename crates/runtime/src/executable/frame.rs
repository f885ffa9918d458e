//! The host's side of a run: an address for each slot of the memory plan, and all access through those addresses.
//!
//! Three facts make that access sound. The plan gives tensors that are alive together disjoint ranges, and has checked
//! each kernel's buffers against its slots. The executor does one step at a time, in the plan's order and round after
//! round. And the caller's tensors, in which each slot is checked to lie, stay borrowed as long as the frames live.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::{Arc, Mutex};

use rtvm_ir::{SharedBytes, Tensor};

use crate::memory::{Buffer, Code};
use crate::plan::{Place, SegmentPlan};
use crate::team::Item;
use crate::weights::Weight;
use crate::{Device, Result, lock};

/// The operands of consecutive runs of one plan, called rounds.
pub struct Series<'a> {
    pub rounds: usize,
    /// Whether the first round has the last elements of the sequences and of `stacks`.
    pub reverse: bool,
    pub inputs: &'a [Tensor],
    /// The inputs that are sequences, with an element for each round.
    pub sliced: Range<usize>,
    /// The inputs from here on are replaced by `states`, which are also the first outputs.
    pub first_state: usize,
    /// An even round reads the first of a pair and writes the second, and an odd one the reverse.
    pub states: &'a mut [[Tensor; 2]],
    /// The other outputs, with an element for each round.
    pub stacks: &'a mut [Tensor],
    /// Whether the first state is a boolean, and the series ends when that is false.
    pub conditional: bool,
}

impl<'a> Series<'a> {
    pub fn single(inputs: &'a [Tensor], outputs: &'a mut [Tensor]) -> Self {
        let (sliced, states) = (0..0, &mut []);
        Self { rounds: 1, reverse: false, inputs, sliced, first_state: 0, states, stacks: outputs, conditional: false }
    }

    /// Which of `len` bytes belong to a round.
    fn element(&self, len: usize, round: usize) -> Range<usize> {
        let (index, width) = (if self.reverse { self.rounds - 1 - round } else { round }, len / self.rounds);
        index * width..(index + 1) * width
    }

    fn input(&mut self, input: usize, round: usize) -> Range<usize> {
        let bytes = self.inputs[input].bytes();
        let part = if self.sliced.contains(&input) { self.element(bytes.len(), round) } else { 0..bytes.len() };
        match input.checked_sub(self.first_state).and_then(|state| self.states.get_mut(state)) {
            Some(pair) => exposed(pair[round % 2].bytes_mut()),
            None => bytes[part.clone()].as_ptr().expose_provenance()..bytes.as_ptr().addr() + part.end,
        }
    }

    fn output(&mut self, output: usize, round: usize) -> Range<usize> {
        let Some(stack) = output.checked_sub(self.states.len()) else {
            return exposed(self.states[output][1 - round % 2].bytes_mut());
        };
        let part = self.element(self.stacks[stack].bytes().len(), round);
        exposed(&mut self.stacks[stack].bytes_mut()[part])
    }
}

fn exposed(bytes: &mut [u8]) -> Range<usize> {
    let start = bytes.as_mut_ptr().expose_provenance();
    start..start + bytes.len()
}

/// The memory of runs that have ended. Any plan of the model can use it, and finds its pages already there.
#[derive(Default)]
pub struct Arenas(Mutex<Vec<Arena>>);

pub struct Arena {
    /// Temporary tensors, and after them each thread's scratch memory.
    buffer: Buffer,
    /// For each round, one for each slot; 0 for those on a GPU.
    addresses: Vec<usize>,
}

impl Arenas {
    pub fn take(&self, bytes: usize) -> Result<Arena> {
        let idle = lock(&self.0).pop();
        if let Some(arena) = idle.filter(|arena| arena.buffer.len() >= bytes) {
            return Ok(arena);
        }
        // Room to spare costs nothing until it is touched, and growing shapes then seldom start on fresh pages.
        let buffer = Buffer::new(bytes.saturating_mul(4)).or_else(|_| Buffer::new(bytes))?;
        Ok(Arena { buffer, addresses: Vec::new() })
    }

    pub fn give_back(&self, arena: Arena) {
        lock(&self.0).push(arena);
    }

    pub fn len(&self) -> usize {
        lock(&self.0).len()
    }
}

impl Arena {
    /// For these of the series' rounds. `weights` are the plan's.
    pub fn frames<'a>(
        &'a mut self,
        plan: &'a SegmentPlan,
        weights: &'a [Arc<Weight>],
        series: &'a mut Series,
        rounds: Range<usize>,
    ) -> Frames<'a> {
        let memory = &plan.memory;
        let arena = exposed(&mut self.buffer[..memory.host_bytes()]).start;
        self.addresses.clear();
        for round in rounds.clone() {
            self.addresses.extend(memory.slots.iter().map(|slot| {
                let tensor = match &slot.place {
                    Place::Input(input) => series.input(*input, round),
                    Place::Output(output) => series.output(*output, round),
                    Place::Arena(Device::Cpu, offset) => return arena + offset + slot.offset,
                    Place::Constant(tensor) => return tensor.bytes()[slot.offset..].as_ptr().expose_provenance(),
                    Place::Weight(weight) if memory.weights[*weight].device == Device::Cpu => {
                        return weights[*weight].address + slot.offset;
                    }
                    Place::Arena(..) | Place::Weight(_) => return 0,
                };
                assert!(slot.offset + slot.bytes <= tensor.len(), "a port's slot lies within its tensor");
                tensor.start + slot.offset
            }));
        }
        let conditions = series.conditional.then(|| series.states[0].each_mut().map(|x| exposed(x.bytes_mut())));
        assert!(conditions.iter().flatten().all(|bytes| bytes.len() == 1), "a condition is one boolean");
        let scratch = arena + memory.scratch_start();
        Frames { plan, addresses: &self.addresses, scratch, rounds, conditions, _tensors: PhantomData }
    }
}

pub struct Frames<'a> {
    plan: &'a SegmentPlan,
    addresses: &'a [usize],
    scratch: usize,
    pub rounds: Range<usize>,
    conditions: Option<[Range<usize>; 2]>,
    _tensors: PhantomData<&'a mut [Tensor]>,
}

impl Frames<'_> {
    pub fn round(&self, round: usize) -> Frame<'_> {
        let slots = self.plan.memory.slots.len();
        let addresses = &self.addresses[(round - self.rounds.start) * slots..][..slots];
        Frame { plan: self.plan, addresses, scratch: self.scratch }
    }

    /// Whether the current round is to run.
    pub fn holds(&self, round: usize) -> bool {
        // SAFETY: see the module's comment. The current round writes the other of the two.
        self.conditions
            .as_ref()
            .is_none_or(|pair| unsafe { *with_exposed_provenance::<u8>(pair[round % 2].start) != 0 })
    }
}

/// The address and length of an input that [`Frame::lend`] has given out.
struct Lent {
    place: (usize, usize),
    _loan: Arc<()>,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: as in `Frame::read`. `Frame::lend` sees that the loan has ended before the step does.
        unsafe { std::slice::from_raw_parts(with_exposed_provenance(self.place.0), self.place.1) }
    }
}

/// One round's memory.
pub struct Frame<'a> {
    pub plan: &'a SegmentPlan,
    addresses: &'a [usize],
    scratch: usize,
}

impl Frame<'_> {
    fn slot(&self, step: usize, slot: usize) -> (usize, usize) {
        let slots = self.plan.steps[step].slots.clone();
        let address = self.addresses[slots.clone()][slot];
        assert_ne!(address, 0, "the slot is in the host's memory");
        (address, self.plan.memory.slots[slots][slot].bytes)
    }

    /// Shows `look` an input of the current step.
    pub fn read<R>(&self, step: usize, slot: usize, look: impl FnOnce(&[u8]) -> R) -> R {
        let (address, bytes) = self.slot(step, slot);
        // SAFETY: see the module's comment. No step writes to its own inputs.
        look(unsafe { std::slice::from_raw_parts(with_exposed_provenance(address), bytes) })
    }

    /// Lets `work` make tensors of the current step's inputs, by slot, without copying them.
    ///
    /// # Panics
    /// If such a tensor outlives `work`.
    pub fn lend<R>(&self, step: usize, work: impl FnOnce(&dyn Fn(usize) -> SharedBytes) -> R) -> R {
        let loan = Arc::new(());
        let result = work(&|slot| Arc::new(Lent { place: self.slot(step, slot), _loan: Arc::clone(&loan) }));
        assert_eq!(Arc::strong_count(&loan), 1, "a step's inputs are lent only while it runs");
        result
    }

    /// Fills an output of the current step.
    pub fn write(&self, step: usize, slot: usize, contents: &[u8]) {
        let (address, bytes) = self.slot(step, slot);
        // SAFETY: see the module's comment. An output is in the arena or in the caller's tensor, and apart from inputs.
        unsafe { std::slice::from_raw_parts_mut(with_exposed_provenance_mut(address), bytes) }
            .copy_from_slice(contents);
    }

    /// Does one item of a stage of the current step, whose code is `function`.
    pub fn call(&self, code: &Code, function: usize, step: usize, item: Item) {
        let arguments = &self.addresses[self.plan.steps[step].slots.clone()];
        // SAFETY: see the module's comment. A plan is compiled only where its hardware is present.
        unsafe { code.call(function, arguments, item.index, self.scratch + item.thread * self.plan.memory.scratch) }
    }
}
