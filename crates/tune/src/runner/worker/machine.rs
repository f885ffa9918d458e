//! What the system tells of the machine that a worker is on.

use std::fs;

use rtvm_runtime::{Device, Hardware};
use xxhash_rust::xxh3::xxh3_64;

/// Which of the machine's devices this is.
pub(super) fn device(hardware: &Hardware) -> String {
    match hardware.device() {
        Device::Cuda => {
            let visible = std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or("0".to_owned());
            format!("cuda-{}", visible.split(',').next().unwrap_or_default())
        }
        Device::Wgpu if !hardware.is_software() => format!("wgpu-{}", hardware.adapter.unwrap_or_default()),
        Device::Cpu | Device::Wgpu => "cpu".to_owned(),
    }
}

/// The machine, and the part of it that a scheduler has handed out: there, every job's GPU is number 0.
pub(in crate::runner) fn place() -> u64 {
    let files = ["hostname", "random/boot_id"].map(|name| fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok());
    let share = [entry("/proc/self/status", "Cpus_allowed_list"), std::env::var("SLURM_STEP_GPUS").ok()];
    xxh3_64(format!("{files:?} {share:?}").as_bytes())
}

/// The least that the machine and a container's limit leave.
pub(super) fn free_bytes() -> Option<usize> {
    let limit = fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| text.trim().parse().ok());
    size("/proc/meminfo", "MemAvailable").into_iter().chain(limit).min()
}

/// The most that this process has had resident.
pub(super) fn peak_bytes() -> Option<usize> {
    size("/proc/self/status", "VmHWM")
}

fn size(file: &str, name: &str) -> Option<usize> {
    Some(entry(file, name)?.strip_suffix(" kB")?.parse::<usize>().ok()? << 10)
}

fn entry(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
}
