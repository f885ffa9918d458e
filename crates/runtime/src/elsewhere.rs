//! The hardware of another machine, as that machine describes it. Models can be planned and saved for it here.

use std::ops::RangeInclusive;

use rtvm_ir::Precision;
use rtvm_kir::{Adapter, Cpu, Gpu, Target};

use crate::hardware::MOST_THREADS;
use crate::plan::DEVICE_ALIGNMENT;
use crate::{Error, Hardware, Result, chip};

const CACHE_BYTES: RangeInclusive<usize> = 1 << 10..=1 << 34;

impl Hardware {
    /// This machine's hardware as another is to know it: absent, and with its peak rate measured.
    pub fn for_elsewhere(&self) -> Self {
        let measured_core_flops = match &self.target {
            Target::Cpu(cpu) => Some(self.peak_flops(Precision::Fp32) / cpu.threads as f64),
            Target::Gpu(_) => None,
        };
        Self { present: false, measured_core_flops, ..self.clone() }
    }

    /// A description from another machine or from a file, checked, and with other `threads` if those are given.
    pub fn adopted(&self, threads: Option<usize>) -> Result<Self> {
        let host_threads = threads.unwrap_or(self.host_threads);
        let mut hardware = Self { present: false, host_threads, threads: 1, ..self.clone() };
        if let Target::Cpu(cpu) = &mut hardware.target {
            (cpu.threads, hardware.threads) = (host_threads, host_threads);
        }
        if ![&self.name, &self.description, &self.key].into_iter().chain(&self.doubt).all(|text| is_name(text)) {
            return Err(Error::Invalid("the description of a chip has a name that no chip has".to_owned()));
        }
        let is_possible = match &hardware.target {
            Target::Cpu(cpu) => is_possible_cpu(cpu),
            Target::Gpu(gpu) => is_possible_gpu(gpu),
        };
        if !is_possible || !within(1..=MOST_THREADS, &[host_threads]) || !self.measured_core_flops.iter().all(is_rate) {
            let chip = &self.description;
            return Err(Error::Invalid(format!("the description of {chip} has a size or a rate that no chip has")));
        }
        Ok(hardware)
    }
}

fn is_possible_cpu(cpu: &Cpu) -> bool {
    let typical = Cpu::typical(cpu.isa, 1);
    chip::named_isa(&chip::target_name(cpu.isa)).is_ok()
        && (cpu.lanes, cpu.vector_registers) == (typical.lanes, typical.vector_registers)
        && within(1..=64, &[cpu.fmas_per_cycle, cpu.fma_latency, cpu.loads_per_cycle])
        && within(16..=1024, &[cpu.cache_line])
        && within(CACHE_BYTES, &[cpu.l1, cpu.l2, cpu.l3])
        && [cpu.cycles_per_second, cpu.memory_bytes_per_cycle].iter().all(is_rate)
}

fn is_possible_gpu(gpu: &Gpu) -> bool {
    let is_possible_adapter = |adapter: &Adapter| {
        within(1..=1024, &adapter.subgroup_sizes)
            && adapter.bindings >= 4
            && adapter.binding_bytes >= DEVICE_ALIGNMENT
            && adapter.workgroups.min(adapter.loop_trips) > 0
    };
    within(1..=1 << 16, &[gpu.multiprocessors])
        && within(32..=1 << 16, &[gpu.threads_per_block, gpu.threads_per_multiprocessor, gpu.registers_per_thread])
        && within(CACHE_BYTES, &[gpu.shared_per_block, gpu.shared_per_multiprocessor, gpu.l2])
        && gpu.adapter.iter().all(is_possible_adapter)
        && [gpu.cycles_per_second, gpu.memory_bytes_per_second].iter().all(is_rate)
}

fn within(range: RangeInclusive<usize>, sizes: &[usize]) -> bool {
    sizes.iter().all(|size| range.contains(size))
}

fn is_rate(rate: &f64) -> bool {
    (1e-3..1e18).contains(rate)
}

/// Names are printed, and go into every record.
fn is_name(text: &str) -> bool {
    text.len() <= 1024 && !text.contains(char::is_control)
}
