//! What Linux tells of the machine's memory and of this process. Elsewhere every answer is `None`.

use std::fs;

const MACHINE: &str = "/proc/meminfo";
const PROCESS: &str = "/proc/self/status";

pub fn total_bytes() -> Option<usize> {
    size(MACHINE, "MemTotal")
}

/// The least that the machine and a container's limit leave.
pub fn free_bytes() -> Option<usize> {
    let limit = fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| text.trim().parse().ok());
    size(MACHINE, "MemAvailable").into_iter().chain(limit).min()
}

/// The most that this process has had resident. `getrusage` would start from the figure of the parent process.
pub fn peak_bytes() -> Option<usize> {
    size(PROCESS, "VmHWM")
}

/// Those that this process may run on, such as `0-3,8`.
pub fn allowed_cores() -> Option<String> {
    entry(PROCESS, "Cpus_allowed_list")
}

fn size(file: &str, name: &str) -> Option<usize> {
    Some(entry(file, name)?.strip_suffix(" kB")?.parse::<usize>().ok()? << 10)
}

fn entry(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_in_bytes() {
        let touched = std::hint::black_box(vec![1u8; 32 << 20]);
        let [peak, free, total] = [peak_bytes(), free_bytes(), total_bytes()].map(Option::unwrap);
        assert!((touched.len()..total).contains(&peak) && free <= total, "{peak}, {free} and {total}");
    }
}
