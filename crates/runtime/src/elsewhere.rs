//! The hardware of another machine, as that machine describes it. Models can be planned and saved for it here.

use rtvm_ir::Precision;
use rtvm_kir::{Cpu, Target};

use crate::hardware::MOST_THREADS;
use crate::{Error, Hardware, Result};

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
        let within = |sizes: &[usize], most: usize| sizes.iter().all(|size| (1..=most).contains(size));
        let is_rate = |rate: &f64| rate.is_finite() && *rate > 0.0;
        let is_possible = match &mut hardware.target {
            Target::Cpu(cpu) => {
                (cpu.threads, hardware.threads) = (host_threads, host_threads);
                cpu.lanes.is_power_of_two()
                    && cpu.vector_registers == Cpu::typical(cpu.isa, 1).vector_registers
                    && within(&[cpu.lanes, cpu.fmas_per_cycle, cpu.fma_latency, cpu.loads_per_cycle], 1 << 12)
                    && within(&[cpu.cache_line, cpu.l1, cpu.l2, cpu.l3], 1 << 34)
                    && [cpu.cycles_per_second, cpu.memory_bytes_per_cycle].iter().all(is_rate)
            }
            Target::Gpu(gpu) => {
                within(&[gpu.multiprocessors, gpu.threads_per_multiprocessor], 1 << 16)
                    && gpu.adapter.iter().all(|adapter| adapter.binding_bytes >= 256 && adapter.workgroups > 0)
                    && within(&[gpu.shared_per_block, gpu.shared_per_multiprocessor, gpu.l2], 1 << 34)
                    && [gpu.cycles_per_second, gpu.memory_bytes_per_second].iter().all(is_rate)
            }
        };
        if !is_possible || !within(&[host_threads], MOST_THREADS) || !self.measured_core_flops.iter().all(is_rate) {
            let chip = &self.description;
            return Err(Error::Invalid(format!("the description of {chip} has a size or a rate that no chip has")));
        }
        Ok(hardware)
    }
}
