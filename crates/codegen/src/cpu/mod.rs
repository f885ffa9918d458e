//! Code for CPUs: kernel IR is lowered to a load-store machine, given registers, and then encoded. Lowering and
//! allocation are shared. The folder of each architecture calls them, between steps of its own.

mod allocate;
mod arm;
mod intervals;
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
    disassemble: fn(&[u8]) -> Listing,
}

/// The address and text of each instruction.
type Listing = Vec<(usize, String)>;

impl Code {
    pub fn assembly(&self) -> String {
        let listing = (self.disassemble)(&self.bytes[..self.instructions_end]);
        listing.iter().map(|(address, text)| format!("{address:6x}:  {text}\n")).collect()
    }
}

pub fn compile(kernel: &Kernel, cpu: &Cpu) -> Result<Code, Error> {
    rtvm_kir::verify(kernel)?;
    match cpu.isa {
        Isa::Avx2 | Isa::AvxVnni | Isa::Avx512Vnni | Isa::Avx512 { .. } => x86::compile(kernel, cpu.isa),
        Isa::Neon(dot) => arm::compile(kernel, dot),
        Isa::Rvv { .. } | Isa::Rv64 => riscv::compile(kernel, cpu),
    }
}

/// The steps by which the stack pointer goes down to make a frame. An encoder touches the stack after each, so that a
/// large frame cannot jump the guard page.
fn frame_steps(frame_bytes: usize) -> impl Iterator<Item = usize> {
    const SMALLEST_PAGE: usize = 4096;
    (0..frame_bytes).step_by(SMALLEST_PAGE).map(move |done| (frame_bytes - done).min(SMALLEST_PAGE))
}
