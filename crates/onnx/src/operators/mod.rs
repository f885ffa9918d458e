//! The ONNX operators, one file a family. Each is a row in its family's table and a function that spells it in the IR.

mod activation;
mod attention;
mod constant;
mod contraction;
mod control;
mod einsum;
mod elementwise;
mod indexing;
mod linear_attention;
mod loss;
mod microsoft;
mod microsoft_attention;
mod microsoft_quantization;
mod movement;
mod normalization;
mod packing;
mod pooling;
mod quantization;
mod recurrent;
mod reduction;
mod resize;
mod sampling;
mod selection;
mod sequence;
mod shape;
mod signal;
mod text;
mod window;

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::error::Result;
use crate::site::Site;
use crate::term::Term;

/// Returns the node's first output.
type Translate = for<'s> fn(&'s Site<'s>) -> Result<Term<'s>>;

/// A supported operator.
pub struct Operator {
    /// With its domain before it, unless that is the standard one.
    pub name: &'static str,
    /// What of its definition is refused, or "".
    pub limits: &'static str,
    pub(crate) translate: Translate,
}

/// Every supported operator, by family.
pub const FAMILIES: &[(&str, &[Operator])] = &[
    ("Elementwise", elementwise::OPERATORS),
    ("Activations", activation::OPERATORS),
    ("Convolution and matrix product", contraction::OPERATORS),
    ("Pooling", pooling::OPERATORS),
    ("Reductions", reduction::OPERATORS),
    ("Normalisation", normalization::OPERATORS),
    ("Shapes", shape::OPERATORS),
    ("Data movement", movement::OPERATORS),
    ("Resizing", resize::OPERATORS),
    ("Sampling", sampling::OPERATORS),
    ("Indexing", indexing::OPERATORS),
    ("Sorting and selection", selection::OPERATORS),
    ("Attention", attention::OPERATORS),
    ("Recurrent layers", recurrent::OPERATORS),
    ("Control flow", control::OPERATORS),
    ("Sequences and optionals", sequence::OPERATORS),
    ("Quantisation", quantization::OPERATORS),
    ("Bit packing", packing::OPERATORS),
    ("Signals", signal::OPERATORS),
    ("Text", text::OPERATORS),
    ("Losses", loss::OPERATORS),
    ("Constants and random numbers", constant::OPERATORS),
    ("ONNX Runtime's fused layers", microsoft::OPERATORS),
    ("ONNX Runtime's attention", microsoft_attention::OPERATORS),
    ("ONNX Runtime's quantised operators", microsoft_quantization::OPERATORS),
];

const fn operator(name: &'static str, translate: Translate) -> Operator {
    Operator { name, limits: "", translate }
}

impl Operator {
    const fn limited(self, limits: &'static str) -> Self {
        Self { limits, ..self }
    }
}

pub(crate) fn is_standard_domain(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

pub(crate) fn qualified(domain: &str, name: &str) -> String {
    if is_standard_domain(domain) { name.to_owned() } else { format!("{domain}.{name}") }
}

pub(crate) fn find(qualified_name: &str) -> Option<&'static Operator> {
    static BY_NAME: LazyLock<HashMap<&str, &Operator>> = LazyLock::new(|| {
        FAMILIES.iter().flat_map(|family| family.1).map(|operator| (operator.name, operator)).collect()
    });
    BY_NAME.get(qualified_name).copied()
}
