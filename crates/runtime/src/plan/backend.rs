//! Tells the passes what the kernel templates can do.

use rtvm_ir::{DType, Graph, Layout, Node};

use crate::{Device, Hardware};

pub struct Backend {
    pub hardware: Hardware,
    /// The CPU beside a GPU.
    host: Option<Box<Backend>>,
}

impl Backend {
    pub fn new(hardware: Hardware) -> Self {
        let host =
            (hardware.device() != Device::Cpu).then(|| Box::new(Self::new(Hardware::host(hardware.host_threads))));
        Self { hardware, host }
    }

    pub fn hardware_of(&self, side: rtvm_passes::Device) -> &Hardware {
        &self.host.as_deref().filter(|_| side == rtvm_passes::Device::Cpu).unwrap_or(self).hardware
    }
}

impl rtvm_passes::Backend for Backend {
    fn device(&self) -> rtvm_passes::Device {
        match self.hardware.device() {
            Device::Cpu => rtvm_passes::Device::Cpu,
            Device::Cuda | Device::Wgpu => rtvm_passes::Device::Gpu,
        }
    }

    fn supports(&self, graph: &Graph, node: &Node) -> Result<(), String> {
        if !self.hardware.compiled {
            return Err("there is no back end for this CPU".to_owned());
        }
        rtvm_kernels::supports(&self.hardware.target, graph, node)
    }

    fn takes_prologue(&self, graph: &Graph, node: &Node) -> bool {
        rtvm_kernels::takes_prologue(&self.hardware.target, graph, node)
    }

    fn preferred_layout(&self, graph: &Graph, node: &Node) -> Layout {
        rtvm_kernels::preferred_layout(&self.hardware.target, graph, node)
    }

    fn layout_for(&self, channels: usize) -> Layout {
        rtvm_kernels::layout_for(&self.hardware.target, channels)
    }

    fn takes_views(&self, dtype: DType) -> bool {
        self.hardware.compiled && rtvm_kernels::takes_views(dtype)
    }

    fn takes_chains(&self) -> bool {
        self.hardware.device() == Device::Cpu
    }

    fn fallback(&self) -> Option<&dyn rtvm_passes::Backend> {
        self.host.as_deref().map(|host| host as _)
    }
}
