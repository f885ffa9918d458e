//! The back ends.

mod arm;
mod differential;
mod riscv;
mod x86;
