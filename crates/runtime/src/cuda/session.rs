//! One run's share of the GPU: an arena, a stream with pinned staging memory, and a graph for each partition.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::code::Stages;
use super::driver::{Context, Event, Graph, Launch, Memory, Stream};
use crate::executable::Frame;
use crate::gpu::partition::{Call, PROFILE_REPEATS, Partition, Transfer, staged_bytes};
use crate::gpu::{Session, Times};
use crate::plan::{Place, SegmentPlan, Slot};
use crate::weights::Weight;
use crate::{Device, DeviceTimes, Location, Result};

pub struct GpuSession {
    // The stream goes first, since dropping it waits for the work that uses the rest.
    stream: Stream,
    partitions: Vec<Partition<u64>>,
    /// All the calls of each partition, if it has any.
    graphs: Vec<Option<Graph>>,
    /// Before the uploads, the kernels and the downloads, and after them.
    events: [Event; 4],
    kernels: Arc<[Stages]>,
    _arena: Memory,
}

impl Call<u64> {
    fn launches<'a>(&self, kernels: &'a [Stages]) -> Vec<Launch<'a>> {
        kernels[self.kernel].launches(&self.arguments)
    }
}

impl GpuSession {
    pub fn new(
        context: Context,
        kernels: Arc<[Stages]>,
        plan: &SegmentPlan,
        ranges: &[Range<usize>],
        weights: &[Arc<Weight>],
    ) -> Result<Self> {
        let arena = context.allocate(plan.memory.gpu_arena, 0)?;
        let address = |slot: &Slot| match slot.place {
            Place::Arena(Device::Cuda, offset) => Some(arena.at(offset + slot.offset, slot.bytes)),
            Place::Weight(weight) => Some((weights[weight].address + slot.offset) as u64),
            _ => None,
        };
        let partitions: Vec<_> = ranges.iter().map(|steps| Partition::new(plan, steps.clone(), address)).collect();
        let transfers = partitions.iter().flat_map(|partition| [&partition.uploads[..], &partition.downloads]);
        let (mut stream, mut graphs) = (context.stream(transfers.map(staged_bytes).max().unwrap_or(0))?, Vec::new());
        for partition in &partitions {
            // Once is enough, since a session ends with its first fault.
            if let Some(words) = partition.fault_words() {
                stream.fill(words.address, words.staged.len(), 0)?;
            }
            let launches: Vec<_> = partition.calls.iter().flat_map(|call| call.launches(&kernels)).collect();
            graphs.push((!launches.is_empty()).then(|| stream.capture(&launches)).transpose()?);
        }
        let events = [context.event()?, context.event()?, context.event()?, context.event()?];
        Ok(Self { stream, partitions, graphs, events, kernels, _arena: arena })
    }

    /// Queues the whole partition and waits once.
    fn replay(&mut self, partition: usize, times: &mut Times) -> Result<()> {
        let Self { stream, events, .. } = self;
        let (Partition { uploads, downloads, .. }, graph) = (&self.partitions[partition], &mut self.graphs[partition]);
        let timed = times.device.is_some();
        let mark = |stream: &mut Stream, event: usize| {
            if timed { stream.record(&events[event]) } else { Ok(()) }
        };
        let start = Instant::now();
        mark(stream, 0)?;
        uploads.iter().try_for_each(|upload| upload.upload(stream))?;
        mark(stream, 1)?;
        graph.iter_mut().try_for_each(|graph| stream.replay(graph))?;
        mark(stream, 2)?;
        downloads.iter().try_for_each(|download| download.download(stream))?;
        mark(stream, 3)?;
        let enqueue = start.elapsed();
        stream.finish()?;
        if let Some(total) = &mut times.device {
            let [upload, compute, download] = [0, 1, 2].map(|event| events[event + 1].since(&events[event]));
            **total += DeviceTimes { enqueue, upload: upload?, compute: compute?, download: download? };
        }
        Ok(())
    }

    /// Does the partition a step at a time. No step writes to its inputs, so repeating one changes nothing.
    fn profile(&mut self, partition: usize, times: &mut [Duration]) -> Result<()> {
        let Self { stream, events: [before, after, ..], .. } = self;
        let Partition { uploads, calls, downloads, .. } = &self.partitions[partition];
        for upload in uploads {
            times[upload.step] += stream.time([before, after], |stream| upload.upload(stream))?;
        }
        for call in calls {
            let launches: Vec<_> = (0..PROFILE_REPEATS).flat_map(|_| call.launches(&self.kernels)).collect();
            let mut graph = stream.capture(&launches)?;
            // The first replay sets the graph up, and keeps the GPU busy while the timed one is queued.
            stream.replay(&mut graph)?;
            times[call.step] += stream.time([before, after], |stream| stream.replay(&mut graph))? / PROFILE_REPEATS;
        }
        for download in downloads {
            times[download.step] += stream.time([before, after], |stream| download.download(stream))?;
        }
        Ok(())
    }
}

impl Transfer<u64> {
    fn upload(&self, stream: &mut Stream) -> Result<()> {
        stream.upload(self.staged.start, self.address, self.staged.len())
    }

    fn download(&self, stream: &mut Stream) -> Result<()> {
        stream.download(self.staged.start, self.address, self.staged.len())
    }

    /// In a direct plan, the number of the input or output that it is for, and which bytes of that.
    fn port(&self, plan: &SegmentPlan) -> (usize, Range<usize>) {
        let mut slots = plan.memory.slots[plan.steps[self.step].slots.clone()].iter();
        let port = slots.find_map(|slot| match slot.place {
            Place::Input(port) | Place::Output(port) => Some((port, slot.offset..slot.offset + slot.bytes)),
            _ => None,
        });
        port.expect("each transfer of a direct plan is for a port")
    }
}

impl Session for GpuSession {
    fn run(&mut self, partition: usize, frame: &Frame, times: &mut Times) -> Result<()> {
        let staging = self.stream.staging()?;
        for Transfer { step, staged, .. } in &self.partitions[partition].uploads {
            frame.read(*step, 0, |bytes| staging[staged.clone()].copy_from_slice(bytes));
        }
        match &mut times.steps {
            Some(times) => self.profile(partition, times)?,
            None => self.replay(partition, times)?,
        }
        self.partitions[partition].deliver(frame, self.stream.staging()?)
    }

    fn run_direct(&mut self, plan: &SegmentPlan, inputs: &[Location], outputs: &mut [Option<Location>]) -> Result<()> {
        let (stream, partition) = (&mut self.stream, &self.partitions[0]);
        let uploads = || partition.uploads.iter().map(|upload| (upload, upload.port(plan)));
        let results = || partition.results().iter().map(|download| (download, download.port(plan)));

        let staging = stream.staging()?;
        for (upload, (input, bytes)) in uploads() {
            if let Location::Host(tensor) = &inputs[input] {
                staging[upload.staged.clone()].copy_from_slice(&tensor.bytes()[bytes]);
            }
        }

        // Another library may still be computing an input, or reading where an output is to go.
        Context::get()?.wait_for_others()?;
        for (upload, (input, bytes)) in uploads() {
            match inputs[input] {
                Location::Host(_) => upload.upload(stream)?,
                Location::Gpu(address) => stream.copy(upload.address, (address + bytes.start) as u64, bytes.len())?,
            }
        }
        self.graphs[0].iter_mut().try_for_each(|graph| stream.replay(graph))?;
        for (download, (output, bytes)) in results() {
            match outputs[output] {
                None => {}
                Some(Location::Host(_)) => download.download(stream)?,
                Some(Location::Gpu(to)) => stream.copy((to + bytes.start) as u64, download.address, bytes.len())?,
            }
        }
        partition.fault_words().into_iter().try_for_each(|words| words.download(stream))?;
        stream.finish()?;

        let staging = stream.staging()?;
        partition.check_faults(plan, staging)?;
        for (download, (output, bytes)) in results() {
            if let Some(Location::Host(tensor)) = &mut outputs[output] {
                tensor.bytes_mut()[bytes].copy_from_slice(&staging[download.staged.clone()]);
            }
        }
        Ok(())
    }
}
