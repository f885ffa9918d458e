//! Internal to rtvm, with no stable interface: the kernel IR.
//!
//! A [`Kernel`] is structured code over vectors and affine indices, run once for each work item by one thread (CPU)
//! or one block of threads (GPU). It names no instruction set. Templates write it through a [`Builder`], back ends
//! turn it into code, and [`interpret`] gives its meaning, with every access checked.

mod builder;
mod gpu;
mod index;
mod interpret;
mod kernel;
mod print;
mod target;
mod verify;

pub use builder::Builder;
pub use gpu::{Adapter, Family, Gpu};
pub use index::{Condition, Index};
pub use interpret::{Fault, interpret, round_to_tf32};
pub use kernel::{
    Access, BinaryOp, Buffer, BufferId, CHUNK_BYTES, Comparison, Expr, IndexOp, Kernel, Mask, Memory, Scalar, Stmt,
    Type, UnaryOp, Var, WARP,
};
pub use target::{Cpu, Isa, NeonDot, Target};
pub use verify::{Malformed, verify};

#[cfg(test)]
mod tests;
