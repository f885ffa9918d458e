//! Device memory of any size, as rows of buffers that each fit a binding.

use std::ops::Range;
use std::sync::Arc;

use wgpu::{Buffer, BufferUsages, MapMode};

use super::context::Context;
use crate::gpu::PIECE_BYTES;
use crate::{Error, Result};

#[derive(Clone)]
pub struct Memory {
    buffers: Arc<[Buffer]>,
    /// Of each buffer but the last.
    buffer_bytes: usize,
}

#[derive(Clone)]
pub struct Address {
    pub memory: Memory,
    pub offset: usize,
}

impl Memory {
    /// For kernels. It starts zeroed.
    pub fn new(context: &Context, bytes: usize) -> Result<Self> {
        Self::with_usage(context, bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)
    }

    /// For the host to read or to write, while it is mapped.
    pub fn staging(context: &Context, bytes: usize, mode: MapMode) -> Result<Self> {
        let usage = match mode {
            MapMode::Read => BufferUsages::MAP_READ | BufferUsages::COPY_DST,
            MapMode::Write => BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC,
        };
        Self::with_usage(context, bytes, usage)
    }

    pub fn with_usage(context: &Context, bytes: usize, usage: BufferUsages) -> Result<Self> {
        let buffer_bytes = context.adapter().binding_bytes;
        let buffer = |start: usize| {
            let size = (bytes - start).min(buffer_bytes).next_multiple_of(wgpu::MAP_ALIGNMENT as usize) as u64;
            let descriptor = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
            context.guarded(Some(bytes), || context.device.create_buffer(&descriptor))
        };
        Ok(Self { buffers: (0..bytes).step_by(buffer_bytes).map(buffer).collect::<Result<_>>()?, buffer_bytes })
    }

    pub fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    /// The same for its clones, and for no other.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.buffers).addr()
    }

    pub fn at(&self, offset: usize) -> Address {
        Address { memory: self.clone(), offset }
    }

    /// The buffer that holds a byte, the byte's offset there, and the room from there on.
    pub fn locate(&self, offset: usize) -> (&Buffer, u64, usize) {
        let within = offset % self.buffer_bytes;
        (&self.buffers[offset / self.buffer_bytes], within as u64, self.buffer_bytes - within)
    }

    /// The buffers that hold `bytes` from `offset` on, each with the offset there and its part of those bytes.
    fn pieces(&self, offset: usize, bytes: usize) -> impl Iterator<Item = (&Buffer, u64, Range<usize>)> {
        let mut done = 0;
        std::iter::from_fn(move || {
            let (buffer, within, room) = (done < bytes).then(|| self.locate(offset + done))?;
            let part = done..bytes.min(done + room);
            done = part.end;
            Some((buffer, within, part))
        })
    }

    pub fn write_mapped(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.pieces(offset, bytes.len()).try_for_each(|(buffer, within, part)| {
            let mut view = buffer.get_mapped_range_mut(..).map_err(|error| Error::Adapter(error.to_string()))?;
            view.slice(within as usize..within as usize + part.len()).copy_from_slice(&bytes[part]);
            Ok(())
        })
    }

    /// Lends all of it to `read`, and unmaps it.
    pub fn read_mapped<T>(&self, context: &Context, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let views = self.buffers.iter().map(|buffer| buffer.get_mapped_range(..)).collect::<Result<Vec<_>, _>>();
        let result = match &views.map_err(|error| Error::Adapter(error.to_string()))?[..] {
            [only] => read(only),
            views => read(&views.iter().map(|view| &view[..]).collect::<Vec<_>>().concat()),
        };
        self.unmap(context).map(|()| result)
    }

    pub fn unmap(&self, context: &Context) -> Result<()> {
        context.guarded(None, || self.buffers.iter().for_each(Buffer::unmap))
    }
}

impl Context {
    /// Queues a copy of whole words, which is made before the next submission.
    pub fn write(&self, to: &Address, bytes: &[u8]) -> Result<()> {
        for (number, bytes) in bytes.chunks(PIECE_BYTES).enumerate() {
            self.guarded(None, || {
                let pieces = to.memory.pieces(to.offset + number * PIECE_BYTES, bytes.len());
                pieces.for_each(|(buffer, within, part)| self.queue.write_buffer(buffer, within, &bytes[part]));
            })?;
            // wgpu holds a copy of all that is queued, so a large one is not left waiting.
            if bytes.len() > PIECE_BYTES / 8 {
                self.guarded(None, || self.queue.submit([]))?;
                self.finish(&[])?;
            }
        }
        Ok(())
    }
}

/// Memories that are addressed as if they lay one after another.
pub struct Arena(Vec<(usize, Memory)>);

impl Arena {
    /// `besides` is what else the model needs, for the message if memory runs out.
    pub fn new(context: &Context, sizes: &[usize], besides: usize) -> Result<Self> {
        let mut end = 0;
        let memory = |&bytes: &usize| {
            end += bytes;
            Ok((end - bytes, Memory::new(context, bytes)?))
        };
        match sizes.iter().map(memory).collect() {
            Err(Error::AdapterMemory { .. }) => {
                Err(Error::AdapterMemory { needed: Some(sizes.iter().sum::<usize>() + besides) })
            }
            memories => memories.map(Self),
        }
    }

    pub fn at(&self, offset: usize) -> Address {
        let (start, memory) = &self.0[self.0.partition_point(|(start, _)| *start <= offset) - 1];
        memory.at(offset - start)
    }
}
