//! The back ends.

mod differential;
mod x86;
