//! Submits commands, and times them by the device's clock where it has one.

use std::time::{Duration, Instant};

use wgpu::{BindGroup, BufferUsages, CommandEncoder, ComputePipeline, Features, MapMode, QuerySet};

use super::context::Context;
use super::memory::{Address, Memory};
use crate::{DeviceTimes, Result};

/// The places of the timestamps.
const BEFORE_COPIES: u32 = 0;
const BEFORE_DISPATCHES: u32 = 1;
const AFTER_DISPATCHES: u32 = 2;
const AFTER_COPIES: u32 = 3;
const STAMPS: u32 = 4;
const STAMP_BYTES: usize = STAMPS as usize * size_of::<u64>();

#[derive(Clone)]
pub enum Command {
    /// It takes in the rest of the words at both ends, within which the two addresses lie alike.
    Copy {
        from: Address,
        to: Address,
        bytes: usize,
    },
    Dispatch {
        pipeline: ComputePipeline,
        bindings: BindGroup,
        grid: [u32; 2],
    },
}

impl Command {
    fn is_dispatch(&self) -> bool {
        matches!(self, Self::Dispatch { .. })
    }
}

struct Clock {
    queries: QuerySet,
    resolved: Memory,
    readable: Memory,
    /// Whether it can be read outside a pass, and so can time copies.
    times_copies: bool,
}

pub struct Stream {
    pub context: &'static Context,
    clock: Option<Clock>,
}

impl Stream {
    pub fn new(context: &'static Context) -> Result<Self> {
        let features = context.device.features();
        let clock = || -> Result<_> {
            let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: STAMPS };
            Ok(Clock {
                queries: context.guarded(None, || context.device.create_query_set(&descriptor))?,
                resolved: Memory::with_usage(
                    context,
                    STAMP_BYTES,
                    BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC,
                )?,
                readable: Memory::staging(context, STAMP_BYTES, MapMode::Read)?,
                times_copies: features.contains(Features::TIMESTAMP_QUERY_INSIDE_ENCODERS),
            })
        };
        Ok(Self { context, clock: features.contains(Features::TIMESTAMP_QUERY).then(clock).transpose()? })
    }

    /// One submission. When it is over, `mapped` are mapped.
    pub fn run(&mut self, commands: &[Command], mapped: &[(&Memory, MapMode)]) -> Result<()> {
        self.submit(commands, None)?;
        self.context.finish(mapped)
    }

    /// Like [`Stream::run`]. What the device cannot time is timed by the host, and counts as computing.
    pub fn time(&mut self, commands: &[Command], mapped: &[(&Memory, MapMode)]) -> Result<DeviceTimes> {
        let (context, start) = (self.context, Instant::now());
        let clock = self.clock.as_ref().filter(|_| commands.iter().any(Command::is_dispatch));
        self.submit(commands, clock)?;
        let enqueue = start.elapsed();
        let readable = clock.map(|clock| (&clock.readable, MapMode::Read));
        context.finish(&mapped.iter().copied().chain(readable).collect::<Vec<_>>())?;
        let by_host = DeviceTimes { enqueue, compute: start.elapsed(), ..DeviceTimes::default() };
        let Some(clock) = clock else { return Ok(by_host) };
        let stamps: [u64; STAMPS as usize] = clock.readable.read_mapped(context, bytemuck::pod_read_unaligned)?;
        let seconds_a_tick = f64::from(context.queue.get_timestamp_period()) * 1e-9;
        let since = |at: usize| stamps[at + 1].saturating_sub(stamps[at]) as f64 * seconds_a_tick;
        let [upload, compute, download] =
            [0, 1, 2].map(|at| Duration::try_from_secs_f64(since(at)).unwrap_or_default());
        // A device's clock may be reset as it changes speed, and a time of zero would win any tuning.
        Ok(match clock.times_copies {
            _ if compute.is_zero() || compute > by_host.compute => by_host,
            true => DeviceTimes { enqueue, upload, compute, download },
            false => DeviceTimes { compute, ..by_host },
        })
    }

    fn submit(&self, commands: &[Command], clock: Option<&Clock>) -> Result<()> {
        let Context { device, queue, .. } = self.context;
        self.context.guarded(None, || {
            let mut encoder = device.create_command_encoder(&Default::default());
            let of_copies = clock.filter(|clock| clock.times_copies);
            of_copies.inspect(|clock| encoder.write_timestamp(&clock.queries, BEFORE_COPIES));
            encode(&mut encoder, commands, clock.map(|clock| &clock.queries));
            of_copies.inspect(|clock| encoder.write_timestamp(&clock.queries, AFTER_COPIES));
            if let Some(Clock { queries, resolved, readable, times_copies }) = clock {
                // A query that was not written may never be resolved.
                let written = if *times_copies { 0..STAMPS } else { BEFORE_DISPATCHES..AFTER_COPIES };
                let (skipped, bytes) = (written.start as usize * size_of::<u64>(), written.len() * size_of::<u64>());
                encoder.resolve_query_set(queries, written, &resolved.buffers()[0], 0);
                copy(&mut encoder, &resolved.at(0), &readable.at(skipped), bytes);
            }
            queue.submit([encoder.finish()]);
        })
    }
}

/// Consecutive dispatches share a pass, in which wgpu orders those that touch the same buffer.
fn encode(encoder: &mut CommandEncoder, commands: &[Command], queries: Option<&QuerySet>) {
    let runs: Vec<_> = commands.chunk_by(|a, b| a.is_dispatch() && b.is_dispatch()).collect();
    let passes = || (0..runs.len()).filter(|&at| runs[at][0].is_dispatch());
    let (first, last) = (passes().next(), passes().next_back());
    for (at, &run) in runs.iter().enumerate() {
        if let [Command::Copy { from, to, bytes }] = run {
            copy(encoder, from, to, *bytes);
            continue;
        }
        let begins = (first == Some(at)).then_some(BEFORE_DISPATCHES);
        let ends = (last == Some(at)).then_some(AFTER_DISPATCHES);
        let timestamp_writes =
            queries.filter(|_| begins.or(ends).is_some()).map(|query_set| wgpu::ComputePassTimestampWrites {
                query_set,
                beginning_of_pass_write_index: begins,
                end_of_pass_write_index: ends,
            });
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
        for command in run {
            if let Command::Dispatch { pipeline, bindings, grid: [columns, rows] } = command {
                pass.set_pipeline(pipeline);
                pass.set_bind_group(0, bindings, &[]);
                pass.dispatch_workgroups(*columns, *rows, 1);
            }
        }
    }
}

fn copy(encoder: &mut CommandEncoder, from: &Address, to: &Address, bytes: usize) {
    let skew = from.offset % 4;
    let (bytes, mut done) = ((skew + bytes).next_multiple_of(4), 0);
    while done < bytes {
        let (source, source_offset, source_room) = from.memory.locate(from.offset - skew + done);
        let (target, target_offset, target_room) = to.memory.locate(to.offset - skew + done);
        let part = (bytes - done).min(source_room).min(target_room);
        encoder.copy_buffer_to_buffer(source, source_offset, target, target_offset, part as u64);
        done += part;
    }
}
