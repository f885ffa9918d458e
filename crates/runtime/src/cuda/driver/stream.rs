//! Queues of copies and launches, the graphs that they record, and the events that time them.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::time::Duration;

use cudarc::driver::sys::{self, CUresult};

use super::{Context, Function, Geometry, Owned};
use crate::{Error, Result};

/// The first driver that keeps programmatic dependencies when it captures a graph.
const DEPENDENT_LAUNCH_DRIVER: i32 = 12_030;

/// A function with one device address for each of its parameters.
#[derive(Clone)]
pub struct Launch<'a> {
    pub function: &'a Function,
    pub arguments: Vec<u64>,
}

/// Launches that replay as one. Their functions and memory must outlive it.
pub struct Graph(Owned<sys::CUgraphExec_st>);

pub struct Event(Owned<sys::CUevent_st>);

impl Event {
    /// Both events must have been recorded, and their stream finished.
    pub fn since(&self, earlier: &Event) -> Result<Duration> {
        let mut ms = 0.0;
        // SAFETY: both events are alive, and the result goes to a local.
        self.0.context.call("cuEventElapsedTime", || unsafe {
            sys::cuEventElapsedTime(&mut ms, earlier.0.handle.0, self.0.handle.0)
        })?;
        Ok(Duration::try_from_secs_f64(f64::from(ms) / 1e3).unwrap_or_default())
    }
}

/// A queue of work on the device. A wrong device address can harm only device memory, so the methods are safe.
pub struct Stream {
    stream: Owned<sys::CUstream_st>,
    staging: Owned<c_void>,
    staging_bytes: usize,
    /// Whether the device may be using the staging memory.
    copying: bool,
}

impl Context {
    /// A stream that waits for no other, with `staging_bytes` of pinned memory for its copies.
    pub fn stream(self, staging_bytes: usize) -> Result<Stream> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: `own` provides the place for the handle.
        let create = |stream| unsafe { sys::cuStreamCreate(stream, flags) };
        // SAFETY: as above.
        let pin = |memory| unsafe { sys::cuMemHostAlloc(memory, staging_bytes.max(1), 0) };
        let staging = self.own("cuMemHostAlloc", pin, sys::cuMemFreeHost);
        let staging =
            staging.map_err(|error| Error::HostMemory { bytes: staging_bytes, cause: std::io::Error::other(error) })?;
        // SAFETY: that many bytes were just allocated.
        unsafe { staging.handle.0.cast::<u8>().write_bytes(0, staging_bytes) };
        let stream = self.own("cuStreamCreate", create, sys::cuStreamDestroy_v2)?;
        Ok(Stream { stream, staging, staging_bytes, copying: false })
    }

    pub fn event(self) -> Result<Event> {
        // SAFETY: `own` provides the place for the handle. The default flags keep timing on.
        self.own("cuEventCreate", |event| unsafe { sys::cuEventCreate(event, 0) }, sys::cuEventDestroy_v2).map(Event)
    }
}

impl Stream {
    fn call(&self, name: &'static str, call: impl FnOnce(sys::CUstream) -> CUresult) -> Result<()> {
        self.stream.context.call(name, || call(self.stream.handle.0))
    }

    /// The pinned memory that copies start from and end in. This waits for those under way.
    pub fn staging(&mut self) -> Result<&mut [u8]> {
        if self.copying {
            self.finish()?;
        }
        // SAFETY: the memory is ours and initialised, and no copy is under way or can start while it is lent.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.staging.handle.0.cast(), self.staging_bytes) })
    }

    fn lend_to_device(&mut self, offset: usize, bytes: usize) -> *mut c_void {
        assert!(offset + bytes <= self.staging_bytes, "a copy lies outside the staging memory");
        self.copying = true;
        self.staging.handle.0.wrapping_byte_add(offset)
    }

    pub fn upload(&mut self, staged_at: usize, address: u64, bytes: usize) -> Result<()> {
        let host = self.lend_to_device(staged_at, bytes);
        // SAFETY: the host range is checked, and stays untouched until the stream has finished.
        self.call("cuMemcpyHtoDAsync", |stream| unsafe { sys::cuMemcpyHtoDAsync_v2(address, host, bytes, stream) })
    }

    pub fn download(&mut self, staged_at: usize, address: u64, bytes: usize) -> Result<()> {
        let host = self.lend_to_device(staged_at, bytes);
        // SAFETY: as for `upload`.
        self.call("cuMemcpyDtoHAsync", |stream| unsafe { sys::cuMemcpyDtoHAsync_v2(host, address, bytes, stream) })
    }

    /// Copies any amount to the device, through the staging memory. The last piece may still be under way.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        for (index, piece) in bytes.chunks(self.staging_bytes).enumerate() {
            self.staging()?[..piece.len()].copy_from_slice(piece);
            self.upload(0, address + (index * self.staging_bytes) as u64, piece.len())?;
        }
        Ok(())
    }

    /// Copies any amount from the device, through the staging memory.
    pub fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        for (index, piece) in bytes.chunks_mut(self.staging_bytes).enumerate() {
            self.download(0, address + (index * self.staging_bytes) as u64, piece.len())?;
            piece.copy_from_slice(&self.staging()?[..piece.len()]);
        }
        Ok(())
    }

    /// Within the device.
    pub fn copy(&mut self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: no host memory is involved.
        self.call("cuMemcpyDtoDAsync", |stream| unsafe { sys::cuMemcpyDtoDAsync_v2(to, from, bytes, stream) })
    }

    pub fn fill(&mut self, address: u64, bytes: usize, value: u8) -> Result<()> {
        // SAFETY: no host memory is involved.
        self.call("cuMemsetD8Async", |stream| unsafe { sys::cuMemsetD8Async(address, value, bytes, stream) })
    }

    pub fn record(&mut self, event: &Event) -> Result<()> {
        // SAFETY: the event is alive.
        self.call("cuEventRecord", |stream| unsafe { sys::cuEventRecord(event.0.handle.0, stream) })
    }

    /// Queues the kernels in order.
    pub fn launch(&mut self, launches: &[Launch]) -> Result<()> {
        let device = self.stream.context.device;
        let can_overlap = device.gpu.sm >= 90 && device.driver_version >= DEPENDENT_LAUNCH_DRIVER;
        for (index, Launch { function, arguments }) in launches.iter().enumerate() {
            let Geometry { blocks, threads, shared_bytes, dependent_launch } = function.geometry;
            let mut overlap = sys::CUlaunchAttribute {
                id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                pad: [0; 4],
                value: sys::CUlaunchAttributeValue { pad: [0; 64] },
            };
            overlap.value.programmaticStreamSerializationAllowed = 1;
            let config = sys::CUlaunchConfig {
                gridDimX: u32::try_from(blocks).unwrap_or(u32::MAX),
                gridDimY: 1,
                gridDimZ: 1,
                blockDimX: threads as u32,
                blockDimY: 1,
                blockDimZ: 1,
                sharedMemBytes: shared_bytes as u32,
                hStream: self.stream.handle.0,
                attrs: &raw mut overlap,
                // What comes before the first may be a copy, and only a kernel can be depended on in this way.
                numAttrs: u32::from(dependent_launch && can_overlap && index > 0),
            };
            let mut parameters: Vec<*const u64> =
                arguments.iter().map(std::ptr::from_ref).chain([std::ptr::null()]).collect();
            // SAFETY: there is a pointer to a value for each parameter, and the driver copies the values at once.
            self.call("cuLaunchKernelEx", |_| unsafe {
                sys::cuLaunchKernelEx(&config, function.handle.0, parameters.as_mut_ptr().cast(), null_mut())
            })?;
        }
        Ok(())
    }

    /// Records the launches without running them. Nothing but launches happens during the capture, and its mode leaves
    /// other threads free to allocate and wait.
    pub fn capture(&mut self, launches: &[Launch]) -> Result<Graph> {
        let (context, stream) = (self.stream.context, self.stream.handle.0);
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream is ours alone, and this thread ends the capture whether or not a launch fails.
        self.call("cuStreamBeginCapture", |stream| unsafe { sys::cuStreamBeginCapture_v2(stream, mode) })?;
        let launched = self.launch(launches);
        // SAFETY: as above.
        let graph = context.own(
            "cuStreamEndCapture",
            |graph| unsafe { sys::cuStreamEndCapture(stream, graph) },
            sys::cuGraphDestroy,
        );
        let graph = launched.and(graph)?;
        // SAFETY: the graph is alive, and the executable does not need it afterwards.
        let instantiate = |executable| unsafe { sys::cuGraphInstantiateWithFlags(executable, graph.handle.0, 0) };
        context.own("cuGraphInstantiate", instantiate, sys::cuGraphExecDestroy).map(Graph)
    }

    pub fn replay(&mut self, graph: &mut Graph) -> Result<()> {
        // SAFETY: the graph is alive, and no other thread has it.
        self.call("cuGraphLaunch", |stream| unsafe { sys::cuGraphLaunch(graph.0.handle.0, stream) })
    }

    /// The device's time for what `queue` queues.
    pub fn time(
        &mut self,
        [before, after]: [&Event; 2],
        queue: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Duration> {
        self.record(before)?;
        queue(self)?;
        self.record(after)?;
        self.finish()?;
        after.since(before)
    }

    /// Waits for all that is queued. This is where a kernel's fault shows.
    pub fn finish(&mut self) -> Result<()> {
        // SAFETY: the stream is alive.
        self.call("cuStreamSynchronize", |stream| unsafe { sys::cuStreamSynchronize(stream) })?;
        self.copying = false;
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.finish().ok();
    }
}
