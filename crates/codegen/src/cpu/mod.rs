//! Code for CPUs: kernel IR is lowered to a load-store machine, given registers, and then encoded. Only the last step
//! belongs to one instruction set.

mod allocate;
mod arm;
mod lower;
mod machine;
mod riscv;
mod x86;

use rtvm_kir::{Cpu, Isa, Kernel};

use crate::Error;

/// Position-independent code for one work item, entered at its first byte and best placed at a multiple of 64.
///
/// Its signature is `fn(arguments: *const *mut u8, item: i64, local: *mut u8)`, by the C convention of Unix.
/// `arguments` holds the buffers' addresses and then the run-time extents; `local` is [`Kernel::local_bytes`] of
/// memory that no other thread uses meanwhile.
#[derive(Clone, Debug)]
pub struct Code {
    pub bytes: Vec<u8>,
    /// Where the instructions end and their constants begin.
    instructions_end: usize,
    isa: Isa,
}

impl Code {
    pub fn assembly(&self) -> String {
        let instructions = &self.bytes[..self.instructions_end];
        match self.isa {
            Isa::Avx2 | Isa::AvxVnni | Isa::Avx512Vnni | Isa::Avx512 { .. } => x86::disassemble(instructions),
            Isa::Neon(_) => arm::disassemble(instructions),
            Isa::Rvv { .. } | Isa::Rv64 => riscv::disassemble(instructions),
        }
    }
}

pub fn compile(kernel: &Kernel, cpu: &Cpu) -> Result<Code, Error> {
    rtvm_kir::verify(kernel)?;
    let lowered = || {
        let mut program = lower::lower(kernel, cpu.lanes)?;
        program.share_constants();
        Ok::<_, Error>(program)
    };
    match cpu.isa {
        Isa::Avx2 | Isa::AvxVnni | Isa::Avx512Vnni | Isa::Avx512 { .. } => x86::compile(lowered()?, cpu),
        Isa::Neon(dot) => arm::compile(lowered()?, dot),
        Isa::Rvv { .. } | Isa::Rv64 => riscv::compile(kernel, cpu),
    }
}
