//! The most that the hardware can do, for rooflines.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use rtvm_ir::Precision;
use rtvm_kir::{Cpu, Gpu, Isa, Scalar, Target};

use crate::memory::Code;
use crate::{Hardware, lock};

/// The best of this many, some tens of microseconds each, is at full clock and was not interrupted.
const PROBES: usize = 200;
/// An emulator would take many seconds for them all.
const PROBING: Duration = Duration::from_millis(200);

impl Hardware {
    /// Floating-point operations a second. For this machine's CPU it is measured on one core, on the first call, and
    /// multiplied by the threads. Otherwise it follows from the description of the chip.
    pub fn peak_flops(&self, precision: Precision) -> f64 {
        match &self.target {
            Target::Cpu(cpu) => {
                let measured = if self.present && self.compiled { probed(cpu) } else { None };
                measured
                    .or(self.measured_core_flops)
                    .unwrap_or((2 * cpu.lanes * cpu.fmas_per_cycle) as f64 * cpu.cycles_per_second)
                    * cpu.threads as f64
            }
            Target::Gpu(gpu) => (flops_per_cycle(gpu, precision) * gpu.multiprocessors) as f64 * gpu.cycles_per_second,
        }
    }

    /// The memory's bandwidth by the description of the chip; not measured.
    pub fn peak_bytes_per_second(&self) -> f64 {
        match &self.target {
            Target::Cpu(cpu) => cpu.memory_bytes_per_cycle * cpu.cycles_per_second * cpu.threads as f64,
            Target::Gpu(gpu) => gpu.memory_bytes_per_second,
        }
    }
}

/// Once for each instruction set, since a machine with AVX-512 can also be held to AVX2.
fn probed(cpu: &Cpu) -> Option<f64> {
    static MEASURED: LazyLock<Mutex<HashMap<Isa, Option<f64>>>> = LazyLock::new(Mutex::default);
    *lock(&MEASURED).entry(cpu.isa).or_insert_with(|| probe(cpu))
}

fn probe(cpu: &Cpu) -> Option<f64> {
    let (kernel, flops) = rtvm_kernels::peak_probe(cpu);
    let code = Code::new(&Code::compile(&[kernel], cpu).ok()?).ok()?;
    let mut output = vec![0f32; cpu.lanes];
    let once = |_| {
        let start = Instant::now();
        // SAFETY: the CPU is this machine's. The probe has one item, no scratch, and writes one vector to its argument.
        unsafe { code.call(0, &[output.as_mut_ptr().expose_provenance()], 0, 0) };
        start.elapsed()
    };
    let started = Instant::now();
    let probes = (0..PROBES).take_while(|&probe| probe == 0 || started.elapsed() < PROBING);
    Some(flops as f64 / probes.map(once).min()?.as_secs_f64())
}

/// Of one multiprocessor, dense, with fp32 sums.
fn flops_per_cycle(gpu: &Gpu, precision: Precision) -> usize {
    let operands = match precision {
        Precision::Fp16 => Some(Scalar::F16),
        Precision::Bf16 => Some(Scalar::Bf16),
        Precision::Tf32 => Some(Scalar::F32),
        _ => None,
    };
    2 * operands.and_then(|operands| gpu.matrix_fmas_per_cycle(operands)).unwrap_or(gpu.fmas_per_cycle())
}
