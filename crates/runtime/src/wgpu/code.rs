//! From kernel IR to pipelines, and from their arguments to commands.

use std::num::NonZeroU64;
use std::sync::Mutex;

use rtvm_codegen::wgsl::{self, Binding, Interface, Place, Source};
use rtvm_kir::Kernel;
use wgpu::{BindGroupLayout, ComputePipeline};

use super::context::Context;
use super::memory::{Address, Memory};
use super::stream::Command;
use crate::{Error, Result, lock};

/// The stages of one task under one schedule.
pub struct Stages {
    context: &'static Context,
    stages: Vec<Stage>,
}

struct Stage {
    kernel: Kernel,
    /// First for arguments that lie apart. Those that share a buffer, or span two, need a shader of their own.
    shaders: Mutex<Vec<(Interface, Shader)>>,
}

#[derive(Clone)]
struct Shader {
    layout: BindGroupLayout,
    pipeline: ComputePipeline,
}

fn refused(error: rtvm_codegen::Error) -> Error {
    Error::Invalid(error.to_string())
}

impl Stages {
    pub fn load(context: &'static Context, kernels: &[Kernel]) -> Result<Self> {
        let load = |kernel: &Kernel| {
            let stage = Stage { kernel: kernel.clone(), shaders: Mutex::default() };
            stage.shader(context, &Interface::apart(kernel, context.adapter()).map_err(refused)?)?;
            Ok(stage)
        };
        Ok(Self { context, stages: kernels.iter().filter(|kernel| kernel.items > 0).map(load).collect::<Result<_>>()? })
    }

    pub fn commands(&self, arguments: &[Address]) -> Result<Vec<Command>> {
        let (context, mut commands) = (self.context, Vec::new());
        let place = |Address { memory, offset }: &Address| Place { memory: memory.identity(), offset: *offset };
        let places: Vec<_> = arguments.iter().map(place).collect();
        for stage in &self.stages {
            let interface = Interface::new(&stage.kernel, context.adapter(), &places).map_err(refused)?;
            let Shader { layout, pipeline } = stage.shader(context, &interface)?;
            let gathered = Memory::new(context, interface.gathered.last().map_or(0, |(_, bytes)| bytes.end))?;
            commands.extend(interface.gathered.iter().map(|(argument, bytes)| Command::Copy {
                from: arguments[*argument].clone(),
                to: gathered.at(bytes.start),
                bytes: bytes.len(),
            }));
            let entry = |(Binding { source, bytes, .. }, binding): (&Binding, u32)| {
                let memory = if let Source::Argument(number) = source { &arguments[*number].memory } else { &gathered };
                let ((buffer, offset, _), size) = (memory.locate(bytes.start), NonZeroU64::new(bytes.len() as u64));
                let resource = wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset, size });
                wgpu::BindGroupEntry { binding, resource }
            };
            let entries: Vec<_> = interface.bindings().zip(0..).map(entry).collect();
            let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &layout, entries: &entries };
            let bindings = context.guarded(None, || context.device.create_bind_group(&descriptor))?;
            commands.push(Command::Dispatch { pipeline, bindings, grid: interface.grid.map(|count| count as u32) });
        }
        Ok(commands)
    }
}

impl Stage {
    fn shader(&self, context: &Context, interface: &Interface) -> Result<Shader> {
        let mut shaders = lock(&self.shaders);
        if let Some((_, shader)) = shaders.iter().find(|(known, _)| known.has_shader_of(interface)) {
            return Ok(shader.clone());
        }
        let text = wgsl::module(&[(&self.kernel, interface)], &context.gpu).map_err(refused)?;
        let shader = context.guarded(None, || compile(&context.device, &self.kernel.name, &text, interface))?;
        shaders.push((interface.clone(), shader.clone()));
        Ok(shader)
    }
}

fn compile(device: &wgpu::Device, name: &str, text: &str, interface: &Interface) -> Shader {
    let (label, source) = (Some(name), wgpu::ShaderSource::Wgsl(text.into()));
    // SAFETY: the text is our own. The kernel IR's accesses lie within its buffers, its loops are counted, and its
    // divisors are positive; the indices that it reads from memory are clamped.
    #[allow(unsafe_code)]
    let module = unsafe {
        device.create_shader_module_trusted(
            wgpu::ShaderModuleDescriptor { label, source },
            wgpu::ShaderRuntimeChecks::unchecked(),
        )
    };
    let entry = |(Binding { writable, .. }, binding): (&Binding, u32)| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty: wgpu::BufferBindingType::Storage { read_only: !writable },
            has_dynamic_offset: false,
            min_binding_size: None,
        },
        count: None,
    };
    let entries: Vec<_> = interface.bindings().zip(0..).map(entry).collect();
    let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
    let groups = wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&layout)], immediate_size: 0 };
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label,
        layout: Some(&device.create_pipeline_layout(&groups)),
        module: &module,
        entry_point: label,
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            zero_initialize_workgroup_memory: false,
        },
        cache: None,
    });
    Shader { layout, pipeline }
}
