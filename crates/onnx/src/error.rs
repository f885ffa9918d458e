//! Why a model cannot be imported.

use std::fmt;
use std::path::PathBuf;

use itertools::Itertools;

use crate::OPSETS;

/// A [`Problem`], and the file that has it.
#[derive(Debug, thiserror::Error)]
#[error("{}{problem}", file.as_ref().map_or(String::new(), |file| format!("{}: ", file.display())))]
pub struct Error {
    pub file: Option<PathBuf>,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("cannot read it: {0}")]
    Read(std::io::Error),
    /// What the file is instead, and what to do.
    #[error("this is not an ONNX model: {0}")]
    NotOnnx(&'static str),
    #[error("the model is cut short: it needs at least {needed} bytes and has {found}; download or copy it again")]
    Truncated { needed: u64, found: u64 },
    #[error("the model is damaged ({0}); download or export it again")]
    Damaged(String),
    #[error("the model passes a limit: {0}; docs/limits.md lists the limits")]
    Limit(String),
    #[error(
        "the model uses opset {0}, and rtvm reads opsets {oldest} to {newest}; \
         export it with one of those, or convert it with onnx.version_converter",
        oldest = OPSETS.start(),
        newest = OPSETS.end()
    )]
    Opset(i64),
    #[error(
        "the model uses operators that rtvm does not support:\n{}\ndocs/operators.md lists those that it does",
        .0.iter().format("\n")
    )]
    Unsupported(Vec<Unsupported>),
    #[error("node '{node}' ({op}): {message}")]
    Node { node: String, op: String, message: String },
    #[error("{0}")]
    Invalid(String),
}

impl From<std::io::Error> for Problem {
    fn from(error: std::io::Error) -> Self {
        Self::Read(error)
    }
}

/// An operator that is not in the table, and the nodes that use it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unsupported {
    pub operator: String,
    pub nodes: Vec<String>,
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 3;
        let count = self.nodes.len();
        let examples = self.nodes.iter().take(SHOWN).map(|node| format!("'{node}'")).join(", ");
        let plural = if count == 1 { "" } else { "s" };
        let more = if count > SHOWN { ", ..." } else { "" };
        write!(f, "  {}: {count} node{plural} ({examples}{more})", self.operator)
    }
}

/// What is wrong with one node or tensor. Its caller adds the name.
#[derive(Clone, Debug)]
pub(crate) struct Refusal(pub String);

pub(crate) type Result<T, E = Refusal> = std::result::Result<T, E>;

impl From<rtvm_ir::Error> for Refusal {
    fn from(error: rtvm_ir::Error) -> Self {
        match error {
            rtvm_ir::Error::Node { message, .. } => Self(message),
            other => Self(other.to_string()),
        }
    }
}

/// A problem inside a subgraph or a function is one of the node that holds or calls it.
impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        Self(problem.to_string())
    }
}

macro_rules! refusal {
    ($($message:tt)+) => { $crate::error::Refusal(format!($($message)+)) };
}

/// Returns a [`Refusal`] with the formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::refusal!($($message)+));
        }
    };
}
pub(crate) use {refusal, require};
