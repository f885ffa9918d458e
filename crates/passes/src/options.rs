//! What the user may choose about the passes.

use std::fmt::Display;

use rtvm_ir::Precision;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantNames};

use crate::{Error, Result};

const HIGHEST_LEVEL: u8 = 3;

/// Sees the name of each pass that ran, and the IR after it. The IR is formatted only if it is shown.
pub type Observer<'a> = dyn FnMut(&str, &dyn Display) + 'a;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    /// 0 to 3.
    pub opt_level: u8,
    /// Names from [`pass_names`].
    pub disabled: Vec<String>,
    pub precision: Precision,
    /// The layers that a lower `precision` leaves alone.
    pub keep_fp32: Vec<KeptLayer>,
}

/// A layer that stays in fp32: its arithmetic, what it reads and what it writes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptLayer {
    /// The name of one of its ONNX nodes.
    pub node: String,
    pub reason: String,
}

impl Default for Options {
    fn default() -> Self {
        Self { opt_level: HIGHEST_LEVEL, disabled: Vec::new(), precision: Precision::Fp32, keep_fp32: Vec::new() }
    }
}

impl Options {
    /// Refuses an unknown level or pass.
    pub fn check(&self) -> Result<()> {
        if self.opt_level > HIGHEST_LEVEL {
            return Err(Error::UnknownLevel(self.opt_level));
        }
        match self.disabled.iter().find(|name| !pass_names().contains(&name.as_str())) {
            Some(name) => Err(Error::UnknownPass(name.clone())),
            None => Ok(()),
        }
    }

    pub fn without_chains(&self) -> Self {
        Self { disabled: [&self.disabled[..], &[Pass::Chains.name().into()]].concat(), ..self.clone() }
    }

    pub(crate) fn runs(&self, pass: Pass) -> bool {
        self.opt_level >= pass.lowest_level() && !self.disabled.iter().any(|name| name == pass.name())
    }
}

/// The names of the passes, in the order in which they first run.
pub fn pass_names() -> &'static [&'static str] {
    Pass::VARIANTS
}

/// In the order in which they first run. Users give their names, and modules store them, so a name never changes or goes.
#[derive(Clone, Copy, PartialEq, Eq, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Pass {
    DeadCode,
    Widening,
    Algebra,
    BatchNorm,
    Broadcasts,
    IntegerRegions,
    ConstantFolding,
    Idioms,
    Attention,
    ConvTranspose,
    Hoisting,
    ScaleFolding,
    CommonSubexpressions,
    MergeProducts,
    Requantisation,
    Decompose,
    Views,
    Partition,
    Fusion,
    PrologueFusion,
    InPlace,
    Precision,
    Layout,
    Chains,
}

impl Pass {
    pub fn name(self) -> &'static str {
        self.into()
    }

    fn lowest_level(self) -> u8 {
        match self {
            Self::Requantisation | Self::Decompose | Self::Views | Self::Partition | Self::Precision => 0,
            Self::DeadCode | Self::Algebra | Self::ConstantFolding | Self::CommonSubexpressions => 1,
            Self::Widening | Self::ConvTranspose | Self::IntegerRegions => 1,
            Self::BatchNorm | Self::Broadcasts | Self::ScaleFolding | Self::Fusion => 2,
            Self::Idioms | Self::Attention | Self::MergeProducts | Self::Hoisting | Self::InPlace => 2,
            Self::PrologueFusion | Self::Layout | Self::Chains => 3,
        }
    }
}
