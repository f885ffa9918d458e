//! An open device, and how its failures become errors. wgpu would panic on each of them.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rtvm_kir::{Adapter, Gpu};
use wgpu::wgt::PollType;
use wgpu::{ErrorFilter, MapMode};

use super::adapters::{self, Found};
use super::memory::Memory;
use crate::{Error, Result};

/// How long a mapping that another thread is finishing is awaited before the device is asked again.
const PATIENCE: Duration = Duration::from_millis(1);

/// It is kept until the process ends.
pub struct Context {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub gpu: Gpu,
    /// Why the device can no longer be used.
    loss: Arc<OnceLock<String>>,
}

impl Context {
    pub fn get(adapter: usize) -> Result<&'static Self> {
        let found = adapters::all()?.get(adapter).ok_or(Error::NoAdapter)?;
        found.context.get_or_init(|| Self::open(found)).as_ref().map_err(|reason| Error::Adapter(reason.clone()))
    }

    fn open(found: &Found) -> Result<Self, String> {
        let request = found.adapter.request_device(&wgpu::DeviceDescriptor {
            required_features: found.features,
            required_limits: found.limits.clone(),
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        });
        let (device, queue) = pollster::block_on(request).map_err(|error| error.to_string())?;
        let loss = Arc::new(OnceLock::new());
        let (on_loss, on_error) = (Arc::clone(&loss), Arc::clone(&loss));
        device.set_device_lost_callback(move |reason, message| {
            on_loss.get_or_init(|| if message.is_empty() { format!("{reason:?}").to_lowercase() } else { message });
        });
        device.on_uncaptured_error(Arc::new(move |error| _ = on_error.set(explain(&error))));
        Ok(Self { device, queue, gpu: found.description.gpu.clone(), loss })
    }

    pub fn adapter(&self) -> &Adapter {
        self.gpu.adapter.as_ref().expect("wgpu drives it")
    }

    /// Makes calls into wgpu, which reports their errors only to a scope. `needed` is for a lack of memory.
    pub fn guarded<T>(&self, needed: Option<usize>, calls: impl FnOnce() -> T) -> Result<T> {
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let result = calls();
        let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        match errors.first() {
            None => self.check().map(|()| result),
            Some(wgpu::Error::OutOfMemory { .. }) => Err(Error::AdapterMemory { needed }),
            // A loss is announced only when the device is polled.
            Some(error) => self.poll(PollType::Poll).and(Err(Error::Adapter(explain(error)))),
        }
    }

    fn check(&self) -> Result<()> {
        self.loss.get().map_or(Ok(()), |reason| Err(Error::DeviceLost(reason.clone())))
    }

    /// Through wgpu's core, which gives an error for a lost device where `wgpu::Device::poll` panics.
    fn poll(&self, kind: PollType<u64>) -> Result<()> {
        let core = self.device.as_core().expect("a native device has a core");
        if let Err(error) = core.poll(kind) {
            self.loss.get_or_init(|| error.to_string());
        }
        self.check()
    }

    /// Waits for all that has been submitted, and maps these memories.
    pub fn finish(&self, mapped: &[(&Memory, MapMode)]) -> Result<()> {
        let (sender, receiver) = channel();
        self.guarded(None, || {
            for (buffer, mode) in
                mapped.iter().flat_map(|(memory, mode)| memory.buffers().iter().map(move |b| (b, *mode)))
            {
                let sender = sender.clone();
                buffer.map_async(mode, .., move |result| _ = sender.send(result));
            }
        })?;
        drop(sender);
        self.poll(PollType::wait_indefinitely())?;
        loop {
            match receiver.recv_timeout(PATIENCE) {
                Ok(Ok(())) => {}
                Ok(Err(error)) => return self.check().and(Err(Error::Adapter(error.to_string()))),
                Err(RecvTimeoutError::Timeout) => self.poll(PollType::Poll)?,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
        }
    }
}

/// On one line.
fn explain(error: &wgpu::Error) -> String {
    error.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}
