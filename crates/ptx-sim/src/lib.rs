//! Internal to rtvm, for tests only: an interpreter of PTX that checks what hardware would let pass in silence.
//!
//! It follows the PTX ISA and shares no code with rtvm's emitter. `docs/cuda-testing.md` lists the checks.
//!
//! ```
//! use rtvm_ptx_sim::{Launch, Memory, Module};
//!
//! let module = Module::parse(
//!     ".version 7.0 .target sm_80 .address_size 64
//!      .visible .entry seven(.param .u64 out) {
//!          .reg .b64 %out;
//!          ld.param.u64 %out, [out];
//!          st.global.u8 [%out], 7;
//!      }",
//! )?;
//! let mut memory = Memory::default();
//! let out = memory.allocate(1);
//! module.kernels[0].run(&mut memory, &Launch::new([1, 1, 1], [1, 1, 1], &[out]))?;
//! assert_eq!(memory.download(out)?, [7]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod decode;
mod execute;
mod fault;
mod fragments;
#[allow(unsafe_code)]
mod host;
mod memory;
mod program;
pub mod ptxas;
mod registers;
mod syntax;

pub use execute::{Launch, Statistics};
pub use fault::{Fault, FaultKind};
pub use memory::{Memory, MemoryError};
pub use program::{Kernel, Module};
pub use syntax::ParseError;
