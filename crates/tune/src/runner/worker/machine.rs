//! Which machine and device a worker is on.

use std::fs;

use rtvm_runtime::{Device, Hardware, system};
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
    let share = [system::allowed_cores(), std::env::var("SLURM_STEP_GPUS").ok()];
    xxh3_64(format!("{files:?} {share:?}").as_bytes())
}
