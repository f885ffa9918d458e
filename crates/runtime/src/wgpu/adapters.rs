//! This machine's adapters, and what each allows.

use std::sync::OnceLock;

use rtvm_kir::{Family, Gpu};
use wgpu::{AdapterInfo, DeviceType, Features, Limits};

use super::context::Context;
use crate::chip::slug;
use crate::hardware::{Description, usable_cores};
use crate::plan::DEVICE_ALIGNMENT;
use crate::{Error, Result, WGPU_LIMITS};

/// Offsets within a binding must fit a signed 32-bit index of bytes.
const MOST_BINDING_BYTES: u64 = 1 << 30;

pub struct Found {
    pub adapter: wgpu::Adapter,
    pub description: Description,
    /// What its device is opened with.
    pub features: Features,
    pub limits: Limits,
    pub context: OnceLock<Result<Context, String>>,
}

/// The best comes first.
pub fn all() -> Result<&'static [Found]> {
    static ALL: OnceLock<Result<Vec<Found>, String>> = OnceLock::new();
    ALL.get_or_init(find).as_deref().map_err(|problem| Error::Invalid(problem.clone()))
}

pub fn describe() -> Result<Vec<Description>> {
    Ok(all()?.iter().map(|found| found.description.clone()).collect())
}

fn find() -> Result<Vec<Found>, String> {
    let plain = wgpu::InstanceDescriptor::new_without_display_handle();
    let settings = wgpu::InstanceDescriptor { flags: wgpu::InstanceFlags::empty(), ..plain }.with_env();
    let backends = settings.backends;
    let mut adapters = pollster::block_on(wgpu::Instance::new(settings).enumerate_adapters(backends));
    adapters
        .retain(|adapter| adapter.get_downlevel_capabilities().flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS));
    adapters.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    });
    let lowered = std::env::var(WGPU_LIMITS).unwrap_or_default();
    adapters.into_iter().map(|adapter| Found::new(adapter, &lowered)).collect()
}

impl Found {
    fn new(adapter: wgpu::Adapter, lowered: &str) -> Result<Self, String> {
        let (info, mut limits) = (adapter.get_info(), adapter.limits());
        let timestamps = Features::TIMESTAMP_QUERY | Features::TIMESTAMP_QUERY_INSIDE_ENCODERS;
        let mut features = adapter.features() & (Features::SUBGROUP | Features::SHADER_F16 | timestamps);
        let mut least_subgroup = info.subgroup_min_size;
        for setting in lowered.split(',').filter(|setting| !setting.is_empty()) {
            let lower = |limit: &mut u32, value: u32| *limit = value.min(*limit);
            match setting.split_once('=').and_then(|(name, value)| Some((name, value.parse::<u32>().ok()?))) {
                Some(("bindings", value @ 4..)) => lower(&mut limits.max_storage_buffers_per_shader_stage, value),
                Some(("binding_bytes", value @ 256..)) => {
                    limits.max_buffer_size = limits.max_buffer_size.min(value.into());
                }
                Some(("workgroups", value @ 1..)) => lower(&mut limits.max_compute_workgroups_per_dimension, value),
                Some(("workgroup_bytes", value @ 16384..)) => {
                    lower(&mut limits.max_compute_workgroup_storage_size, value)
                }
                Some(("subgroups", 0)) => features.remove(Features::SUBGROUP),
                Some(("subgroups", value)) => lower(&mut least_subgroup, 1 << value.ilog2()),
                Some(("f16", 0)) => features.remove(Features::SHADER_F16),
                Some(("timestamps", 0)) => features.remove(timestamps),
                _ => {
                    return Err(format!(
                        "{WGPU_LIMITS} has '{setting}'; it takes bindings=N (from 4), binding_bytes=N (from 256), \
                         workgroups=N, workgroup_bytes=N (from 16384), subgroups=N, f16=0 and timestamps=0"
                    ));
                }
            }
        }
        let subgroup_sizes =
            if features.contains(Features::SUBGROUP) { [least_subgroup, info.subgroup_max_size] } else { [1, 1] };
        let gpu = gpu(&info, &limits, features, subgroup_sizes.map(|size| size as usize));
        // A software adapter's speed is that of its version and of the cores that it finds.
        let (name, key) = match gpu.is_software() {
            true => {
                let key = format!("software {} {} {}c", info.name, info.driver_info, usable_cores());
                (format!("{} on {:?} (software)", info.name, info.backend), key)
            }
            false => (format!("{} on {:?}", info.name, info.backend), format!("{} {:04x}", info.name, info.device)),
        };
        let description = Description { name, key: slug(&format!("{key} {} {lowered}", info.backend)), gpu };
        Ok(Self { adapter, description, features, limits, context: OnceLock::new() })
    }
}

fn family(info: &AdapterInfo) -> Family {
    match info.vendor {
        _ if info.device_type == DeviceType::Cpu => Family::Software,
        0x1002 => Family::Amd,
        0x8086 => Family::Intel,
        0x106b => Family::Apple,
        0x10de => Family::Nvidia,
        // Metal tells no vendor.
        _ if info.name.starts_with("Apple") => Family::Apple,
        _ if info.name.starts_with("AMD") => Family::Amd,
        _ if info.name.starts_with("Intel") => Family::Intel,
        _ => Family::Generic,
    }
}

fn gpu(info: &AdapterInfo, limits: &Limits, features: Features, subgroup_sizes: [usize; 2]) -> Gpu {
    let family = family(info);
    let mut gpu = Gpu::of_family(family);
    if info.device_type == DeviceType::IntegratedGpu && family != Family::Apple {
        let Gpu { multiprocessors, l2, memory_bytes_per_second, .. } = Gpu::of_family(Family::Generic);
        gpu = Gpu { multiprocessors, l2, memory_bytes_per_second, ..gpu };
    }
    let threads = limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x);
    gpu.threads_per_block = gpu.threads_per_block.min(threads as usize);
    gpu.shared_per_block = limits.max_compute_workgroup_storage_size as usize;
    let binding_bytes =
        limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(MOST_BINDING_BYTES) as usize;
    gpu.adapter = gpu.adapter.map(|typical| rtvm_kir::Adapter {
        subgroup_sizes,
        has_f16: features.contains(Features::SHADER_F16),
        bindings: (limits.max_storage_buffers_per_shader_stage)
            .min(limits.max_buffers_and_acceleration_structures_per_shader_stage)
            .min(limits.max_bindings_per_bind_group) as usize,
        binding_bytes: binding_bytes - binding_bytes % DEVICE_ALIGNMENT,
        workgroups: limits.max_compute_workgroups_per_dimension as usize,
        ..typical
    });
    gpu
}
