//! One run's share of the GPU: an arena, staging memory, and the commands of each partition with their bind groups.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use wgpu::MapMode;

use super::code::Stages;
use super::context::Context;
use super::memory::{Address, Arena, Memory};
use super::stream::{Command, Stream};
use crate::executable::Frame;
use crate::gpu::partition::{PROFILE_REPEATS, Partition, Transfer, staged_bytes};
use crate::gpu::{Session, Times};
use crate::plan::{Place, SegmentPlan, Slot};
use crate::weights::Weight;
use crate::{Device, Result};

pub struct GpuSession {
    stream: Stream,
    programs: Vec<Program>,
    /// The first is mapped between runs.
    outbound: Memory,
    inbound: Memory,
}

struct Program {
    partition: Partition<Address>,
    commands: Vec<Command>,
    /// Each step, with its range of the commands.
    steps: Vec<(usize, Range<usize>)>,
}

impl GpuSession {
    pub fn new(
        context: &'static Context,
        kernels: &[Stages],
        plan: &SegmentPlan,
        ranges: &[Range<usize>],
        weights: &[Arc<Weight>],
    ) -> Result<Self> {
        let weight_bytes =
            plan.memory.weights.iter().filter(|weight| weight.device == Device::Wgpu).map(|weight| weight.bytes());
        let arena = Arena::new(context, &plan.memory.gpu_buffers, weight_bytes.sum())?;
        let address = |slot: &Slot| match slot.place {
            Place::Arena(Device::Wgpu, offset) => Some(arena.at(offset + slot.offset)),
            Place::Weight(number) => {
                let weight = &weights[number];
                weight.slab.downcast_ref::<Arena>().map(|slab| slab.at(weight.address + slot.offset))
            }
            _ => None,
        };
        let partitions: Vec<_> = ranges.iter().map(|steps| Partition::new(plan, steps.clone(), address)).collect();
        let staging = |transfers: fn(&Partition<Address>) -> &[Transfer<Address>], mode| {
            Memory::staging(context, partitions.iter().map(transfers).map(staged_bytes).max().unwrap_or(0), mode)
        };
        let outbound = staging(|partition| &partition.uploads, MapMode::Write)?;
        let inbound = staging(|partition| &partition.downloads, MapMode::Read)?;
        context.finish(&[(&outbound, MapMode::Write)])?;

        let program = |partition| Program::new(partition, plan, kernels, &outbound, &inbound);
        let programs = partitions.into_iter().map(program).collect::<Result<_>>()?;
        Ok(Self { stream: Stream::new(context)?, programs, outbound, inbound })
    }
}

impl Program {
    fn new(
        partition: Partition<Address>,
        plan: &SegmentPlan,
        kernels: &[Stages],
        outbound: &Memory,
        inbound: &Memory,
    ) -> Result<Self> {
        let (mut commands, mut steps) = (Vec::new(), Vec::new());
        let mut add = |step: usize, own: Vec<Command>| {
            steps.push((step, commands.len()..commands.len() + own.len()));
            commands.extend(own);
        };
        for Transfer { step, staged, address } in &partition.uploads {
            add(
                *step,
                vec![Command::Copy { from: outbound.at(staged.start), to: address.clone(), bytes: staged.len() }],
            );
        }
        for call in &partition.calls {
            let commands = kernels[call.kernel].commands(&call.arguments);
            add(call.step, commands.map_err(|error| plan.blame(call.step, error))?);
        }
        for Transfer { step, staged, address } in &partition.downloads {
            add(
                *step,
                vec![Command::Copy { from: address.clone(), to: inbound.at(staged.start), bytes: staged.len() }],
            );
        }
        Ok(Self { partition, commands, steps })
    }

    /// Does the partition a step at a time. No step writes to its inputs, so repeating one changes nothing.
    fn profile(&self, stream: &mut Stream, times: &mut [Duration]) -> Result<()> {
        let repeats = if stream.context.gpu.is_software() { 1 } else { PROFILE_REPEATS };
        for (step, range) in &self.steps {
            let repeated: Vec<_> = (0..repeats).flat_map(|_| &self.commands[range.clone()]).cloned().collect();
            let spent = stream.time(&repeated, &[])?;
            times[*step] += (spent.upload + spent.compute + spent.download) / repeats;
        }
        Ok(())
    }
}

impl Session for GpuSession {
    fn run(&mut self, partition: usize, frame: &Frame, times: &mut Times) -> Result<()> {
        let Self { stream, programs, outbound, inbound } = self;
        let (program, context) = (&programs[partition], stream.context);
        for Transfer { step, staged, .. } in &program.partition.uploads {
            let written = frame.read(*step, 0, |bytes| outbound.write_mapped(staged.start, bytes));
            // A device that is lost unmaps its buffers.
            written.or_else(|error| context.finish(&[]).and(Err(error)))?;
        }
        outbound.unmap(context)?;
        let mapped = [(&*outbound, MapMode::Write), (&*inbound, MapMode::Read)];
        match (&mut times.steps, &mut times.device) {
            (Some(times), _) => program.profile(stream, times).and_then(|()| context.finish(&mapped))?,
            (None, Some(total)) => **total += stream.time(&program.commands, &mapped)?,
            (None, None) => stream.run(&program.commands, &mapped)?,
        }
        inbound.read_mapped(context, |staging| program.partition.deliver(frame, staging))?
    }
}
