//! Where every operand of every step lies.

use std::collections::HashMap;
use std::ops::Range;

use rtvm_ir::Tensor;
use rtvm_kernels::{Lowered, Packing, Role};
use rtvm_kir::{Memory, Target};
use rtvm_passes::{Program, TensorId, TensorKind};

use super::{Scheduled, blame};
use crate::arena::{self, Request};
use crate::memory::ALIGNMENT;
use crate::weights::{Identity, Wanted};
use crate::{Device, Result};

/// Buffers on a GPU start as the driver's own allocations do.
pub const DEVICE_ALIGNMENT: usize = 256;
/// The size of the word in which a kernel reports a fault.
pub const FAULT_BYTES: usize = 4;
const PAGE: usize = 4096;

#[derive(Clone, Debug)]
pub enum Place {
    /// In the caller's tensor of this number.
    Input(usize),
    Output(usize),
    /// At this offset in the device's arena.
    Arena(Device, usize),
    /// A constant that the CPU reads where it is.
    Constant(Tensor),
    /// An index into [`MemoryPlan::weights`].
    Weight(usize),
}

#[derive(Clone, Debug)]
pub struct Slot {
    pub place: Place,
    /// The bytes from the start of the place.
    pub offset: usize,
    pub bytes: usize,
}

/// A word that is zero before a run, and that a kernel sets when its data holds an index out of range.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub step: usize,
    /// Among the step's slots.
    pub slot: usize,
    pub device: Device,
}

#[derive(Default)]
pub struct MemoryPlan {
    /// Step after step: a kernel's arguments, or any other step's inputs and then its outputs.
    pub slots: Vec<Slot>,
    /// In the order of their first use.
    pub weights: Vec<Wanted>,
    pub host_arena: usize,
    pub gpu_arena: usize,
    /// Under wgpu, the sizes of the buffers that make up the GPU's arena.
    pub gpu_buffers: Vec<usize>,
    /// Each device's lie one after another, in this order, and nothing else ever uses their memory.
    pub faults: Vec<Fault>,
    /// What each CPU thread needs for itself.
    pub scratch: usize,
    threads: usize,
}

impl MemoryPlan {
    /// Also gives each step's range of slots. `kernels` has the kernel of each step that has one.
    pub fn new(
        program: &Program,
        device: Device,
        kernels: &[Option<&Scheduled>],
        threads: usize,
    ) -> Result<(Self, Vec<Range<usize>>)> {
        let mut builder = Builder {
            program,
            device,
            plan: Self {
                scratch: kernels.iter().flatten().map(|kernel| kernel.scratch).max().unwrap_or(0),
                threads,
                ..Self::default()
            },
            blocks: Vec::new(),
            temporaries: HashMap::new(),
            weights: HashMap::new(),
            fault_blocks: HashMap::new(),
        };
        let mut ranges = Vec::new();
        for (index, (step, kernel)) in program.steps.iter().zip(kernels).enumerate() {
            let slots: Vec<Slot> = match kernel {
                None => step.inputs.iter().chain(&step.outputs).map(|&id| builder.tensor(id, None, index)).collect(),
                Some(kernel) => {
                    let slot = |(slot, role): (usize, &Role)| match role {
                        Role::Input(input) => builder.tensor(step.inputs[*input], None, index),
                        Role::Packed { input, packing } => builder.tensor(step.inputs[*input], Some(packing), index),
                        Role::Output => builder.tensor(step.outputs[0], None, index),
                        Role::Workspace { bytes } => builder.workspace(kernel.device, *bytes, index),
                        Role::Fault => builder.fault(Fault { step: index, slot, device: kernel.device }),
                    };
                    let slots: Vec<_> = kernel.buffers.iter().enumerate().map(slot).collect();
                    check_sizes(&kernel.sizes, slots.iter().map(|slot| slot.bytes))
                        .map_err(|problem| blame(&step.origins, &kernel.task.label(), problem))?;
                    slots
                }
            };
            ranges.push(builder.plan.slots.len()..builder.plan.slots.len() + slots.len());
            builder.plan.slots.extend(slots);
        }
        Ok((builder.finish(), ranges))
    }

    /// Where the threads' scratch memory starts, after the host's arena.
    pub fn scratch_start(&self) -> usize {
        self.host_arena.next_multiple_of(PAGE)
    }

    pub fn host_bytes(&self) -> usize {
        self.scratch_start() + self.threads * self.scratch
    }
}

/// How many bytes of each argument the stages declare. Generated code stays within those.
pub fn argument_sizes(lowered: &Lowered) -> Result<Vec<usize>, String> {
    let mut sizes = vec![0; lowered.buffers.len()];
    for stage in &lowered.stages {
        if stage.extents > 0 {
            return Err(format!("the kernel {} wants extents that a plan does not have", stage.name));
        }
        for buffer in &stage.buffers {
            let Memory::Global { argument, writable } = buffer.memory else { continue };
            let may_write = |role: &Role| matches!(role, Role::Output | Role::Workspace { .. } | Role::Fault);
            if lowered.buffers.get(argument).is_none_or(|role| writable && !may_write(role)) {
                return Err(format!("the buffer {} of the kernel {} does not suit its role", buffer.name, stage.name));
            }
            sizes[argument] = sizes[argument].max(buffer.len * buffer.element.bytes());
        }
    }
    Ok(sizes)
}

/// `declared` comes from [`argument_sizes`].
pub fn check_sizes(declared: &[usize], given: impl Iterator<Item = usize>) -> Result<(), String> {
    match declared.iter().zip(given).position(|(&declared, given)| given < declared) {
        Some(argument) => Err(format!("the kernel's argument {argument} does not suit its operand")),
        None => Ok(()),
    }
}

/// The memory that one CPU thread needs for itself, in whole pages so that no two threads' prefetches meet.
pub fn scratch_bytes<'a>(stages: impl IntoIterator<Item = &'a rtvm_kir::Kernel>) -> usize {
    stages.into_iter().map(rtvm_kir::Kernel::local_bytes).max().unwrap_or(0).next_multiple_of(PAGE)
}

/// What [`Options::workspace`](crate::Options::workspace) limits: a kernel's workspaces, its CPU threads' scratch, and
/// what transforming its weights adds to them.
pub fn workspace_bytes(lowered: &Lowered, target: &Target) -> usize {
    let workspace = |role: &Role| match role {
        Role::Workspace { bytes } => *bytes,
        Role::Packed { packing, .. } => packing.growth(),
        _ => 0,
    };
    let scratch = if let Target::Cpu(cpu) = target { cpu.threads * scratch_bytes(&lowered.stages) } else { 0 };
    lowered.buffers.iter().map(workspace).sum::<usize>() + scratch
}

/// Until `finish`, a [`Place::Arena`] holds an index into `blocks`.
struct Builder<'a> {
    program: &'a Program,
    /// The target's.
    device: Device,
    plan: MemoryPlan,
    blocks: Vec<(Device, Request)>,
    temporaries: HashMap<TensorId, usize>,
    weights: HashMap<Identity, usize>,
    fault_blocks: HashMap<Device, usize>,
}

impl Builder<'_> {
    fn tensor(&mut self, id: TensorId, packing: Option<&Packing>, step: usize) -> Slot {
        let (view, root) = (self.program.tensor(id), self.program.root(id));
        let (device, bytes) = (self.device.or_host(view.device), view.bytes());
        let place = match &self.program.tensor(root).kind {
            TensorKind::Input(input) => Place::Input(*input),
            TensorKind::Output(output) => Place::Output(*output),
            TensorKind::Constant(tensor) if packing.is_none() && device == Device::Cpu => {
                Place::Constant(tensor.clone())
            }
            TensorKind::Constant(tensor) => {
                let whole = self.weight(Wanted { tensor: tensor.clone(), packing: packing.cloned(), device });
                if id == root {
                    return whole;
                }
                whole.place
            }
            TensorKind::Temporary | TensorKind::View { .. } => {
                let block = *self.temporaries.entry(root).or_insert(self.blocks.len());
                if block == self.blocks.len() {
                    self.workspace(device, self.program.tensor(root).bytes(), step);
                }
                let steps = &mut self.blocks[block].1.steps;
                *steps = *steps.start()..=step;
                Place::Arena(device, block)
            }
        };
        assert!(packing.is_none(), "templates pack only constants");
        let offset = self.program.offset(id);
        assert!(offset + bytes <= self.program.tensor(root).bytes(), "a view lies within its root");
        Slot { place, offset, bytes }
    }

    fn weight(&mut self, wanted: Wanted) -> Slot {
        let index = *self.weights.entry(wanted.identity()).or_insert(self.plan.weights.len());
        let slot = Slot { place: Place::Weight(index), offset: 0, bytes: wanted.bytes() };
        if index == self.plan.weights.len() {
            self.plan.weights.push(wanted);
        }
        slot
    }

    fn workspace(&mut self, device: Device, bytes: usize, step: usize) -> Slot {
        self.blocks.push((device, Request { bytes, steps: step..=step }));
        Slot { place: Place::Arena(device, self.blocks.len() - 1), offset: 0, bytes }
    }

    fn fault(&mut self, fault: Fault) -> Slot {
        let block = *self.fault_blocks.entry(fault.device).or_insert_with(|| {
            self.blocks.push((fault.device, Request { bytes: 0, steps: 0..=self.program.steps.len() }));
            self.blocks.len() - 1
        });
        let offset = self.blocks[block].1.bytes;
        self.blocks[block].1.bytes += DEVICE_ALIGNMENT;
        self.plan.faults.push(fault);
        Slot { place: Place::Arena(fault.device, block), offset, bytes: FAULT_BYTES }
    }

    fn finish(self) -> MemoryPlan {
        let requests = |on_host: bool| {
            let request = |(on, block): &(Device, Request)| Request {
                bytes: if (*on == Device::Cpu) == on_host { block.bytes } else { 0 },
                ..block.clone()
            };
            self.blocks.iter().map(request).collect::<Vec<_>>()
        };
        let host = arena::place(&requests(true), ALIGNMENT);
        // wgpu lets no kernel read from a buffer that it also writes to.
        let (gpu, gpu_buffers) = match self.device {
            Device::Wgpu => arena::place_apart(&requests(false), DEVICE_ALIGNMENT),
            _ => (arena::place(&requests(false), DEVICE_ALIGNMENT), Vec::new()),
        };
        let mut plan = MemoryPlan { host_arena: host.bytes, gpu_arena: gpu.bytes, gpu_buffers, ..self.plan };
        for slot in &mut plan.slots {
            if let Place::Arena(device, block) = &mut slot.place {
                *block = if *device == Device::Cpu { host.offsets[*block] } else { gpu.offsets[*block] };
            }
        }
        plan
    }
}
