//! Internal to rtvm: the graph IR.
//!
//! A [`Graph`] is a list of typed values and of nodes in topological order. Extents are symbolic ([`Dim`]) until
//! [`Graph::specialise`] fixes them. A [`Task`] is the part of a graph that one kernel computes.

mod chain;
mod contents;
mod dim;
mod dtype;
mod error;
mod fraction;
mod graph;
mod layout;
mod op;
mod summary;
mod task;
mod tensor;
mod text;
mod types;
mod verify;
mod view;

pub use chain::{Link, LinkKind};
pub use dim::{Bindings, Dim};
pub use dtype::{DType, Element};
pub use error::{Error, Result};
pub use graph::{Graph, Node, Output, Value, ValueId};
pub use half::{bf16, f16};
pub use layout::Layout;
pub use op::*;
pub use task::{Operand, Precision, Task};
pub use tensor::{SharedBytes, Tensor};
pub use types::{TensorType, broadcast_shapes};
pub use view::View;
