//! Internal to rtvm, with no stable interface: kernel IR to machine code.
//!
//! A back end knows instructions, never operators.

pub mod cpu;
mod float;
mod lanes;
mod pool;
pub mod ptx;
pub mod wgsl;

/// Why a kernel could not be turned into code. Each but a limit is a fault of the template that wrote the kernel.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Malformed(#[from] rtvm_kir::Malformed),
    #[error("this back end has no code for {0}")]
    Unsupported(String),
    #[error("its kernel needs {0}")]
    Limit(String),
    #[error("an instruction could not be encoded: {0}")]
    Encoding(String),
}
