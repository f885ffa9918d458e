//! The operators. Each family's file holds their attributes and shape rules, and the table here lists them.

mod contraction;
mod control;
mod dynamic;
mod elementwise;
mod indexing;
mod normalization;
mod numeric;
mod quantization;
mod reduction;
mod reindex;
mod resize;
mod rules;
mod sampling;
mod window;

pub use contraction::*;
pub use control::*;
pub use dynamic::*;
pub use elementwise::*;
pub use indexing::*;
pub use normalization::*;
pub use numeric::*;
pub use reduction::*;
pub use reindex::*;
pub use resize::*;
pub use sampling::*;
pub use window::*;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Bindings, Dim, Graph, Result, Tensor, TensorType};

/// Defines [`Op`] from two lists, with each operator's [`OpClass`] after its colon.
///
/// An operator of the first list has a type for its attributes, whose method `infer` is its shape rule. One of the second
/// names a function. A rule takes an array or a slice of the operands' types, and gives one type or a vector of them.
macro_rules! operators {
    (
        with_attributes { $($variant:ident($attributes:ty): $class:ident,)+ }
        without { $($(#[$doc:meta])+ $unit:ident = $rule:path: $unit_class:ident,)+ }
    ) => {
        /// What a node computes. Axes are never negative, and shapes are attributes, not operands.
        ///
        /// Modules and tuning records hold the names of the variants and of their fields, so those never change.
        #[derive(Clone, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr, Serialize, Deserialize)]
        #[serde(rename_all = "lowercase")]
        #[strum(serialize_all = "lowercase")]
        pub enum Op {
            $($variant($attributes),)+
            $($(#[$doc])+ $unit,)+
        }

        impl Op {
            pub fn class(&self) -> OpClass {
                match self {
                    $(Self::$variant(_) => OpClass::$class,)+
                    $(Self::$unit => OpClass::$unit_class,)+
                }
            }

            fn infer_unchecked(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
                match self {
                    $(Self::$variant(op) => op.infer(rules::operands(inputs)?).map(rules::Results::listed),)+
                    $(Self::$unit => $rule(rules::operands(inputs)?).map(rules::Results::listed),)+
                }
            }
        }

        $(impl From<$attributes> for Op {
            fn from(attributes: $attributes) -> Self {
                Self::$variant(attributes)
            }
        })+
    };
}

operators! {
    with_attributes {
        Unary(UnaryOp): Elementwise,
        Binary(BinaryOp): Elementwise,
        Compare(CompareOp): Elementwise,
        Cast(Cast): Elementwise,
        Conv(Conv): Contraction,
        ConvTranspose(ConvTranspose): Contraction,
        MatMul(MatMul): Contraction,
        Attention(Attention): Contraction,
        Pool(Pool): Reduction,
        Reduce(Reduce): Reduction,
        Reshape(Reshape): Reindex,
        Transpose(Transpose): Reindex,
        Concat(Concat): Reindex,
        Slice(Slice): Reindex,
        Pad(Pad): Reindex,
        Gather(Gather): Reindex,
        Expand(Expand): Reindex,
        Softmax(Softmax): Other,
        BatchNorm(BatchNorm): Other,
        Norm(Norm): Other,
        Resize(Resize): Other,
        Bind(Bind): Other,
        NonZero(NonZero): Other,
        NonMaxSuppression(NonMaxSuppression): Other,
        Require(Require): Other,
        If(If): Other,
        Loop(Loop): Other,
        Scan(Scan): Other,
        ArgSort(ArgSort): Other,
        ArgPool(ArgPool): Other,
        GatherElements(GatherElements): Other,
        Scatter(Scatter): Other,
        Sample(Sample): Other,
        RoiAlign(RoiAlign): Other,
        Cumulative(Cumulative): Other,
        BitCast(BitCast): Other,
        Random(Random): Other,
        Fourier(Fourier): Other,
        CountGrams(CountGrams): Other,
    }
    without {
        /// `(condition, if_true, if_false)`, broadcast together.
        Where = elementwise::infer_where: Elementwise,
        /// `(x, scale, zero)`, broadcast together, gives `round(x / scale) + zero`, saturated to the type of `zero`.
        Quantize = quantization::infer_quantize: Elementwise,
        /// `(codes, scale, zero)`, broadcast together, gives `(codes - zero) * scale` in `F32`.
        Dequantize = quantization::infer_dequantize: Elementwise,
        /// The operand's extents as an `I64` vector.
        Shape = reindex::infer_shape: Other,
        /// Of each matrix in `[.., n, n]`.
        Determinant = numeric::infer_determinant: Other,
    }
}

/// How an operator's result depends on its operands. Fusion follows these classes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OpClass {
    /// Each element comes from the elements at the same place, after broadcasting.
    Elementwise,
    /// Elements move and keep their values.
    Reindex,
    Reduction,
    Contraction,
    Other,
}

impl Op {
    /// The name in the text form.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Unary(op) => op.into(),
            Self::Binary(op) => op.into(),
            Self::Compare(op) => op.into(),
            _ => self.into(),
        }
    }

    pub fn is_elementwise(&self) -> bool {
        self.class() == OpClass::Elementwise
    }

    /// The types of the results, or why the operands do not suit. What symbols leave open is checked on specialising.
    pub fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let results = self.infer_unchecked(inputs)?;
        results.iter().try_for_each(TensorType::check)?;
        Ok(results)
    }

    /// The symbols that get their values when the node runs. Specialising with those values leaves none.
    pub fn binds(&self) -> Vec<&str> {
        let dims = match self {
            Self::Bind(Bind { symbols }) => symbols,
            Self::NonZero(NonZero { count }) | Self::NonMaxSuppression(NonMaxSuppression { count, .. }) => {
                std::slice::from_ref(count)
            }
            Self::If(If { results, .. }) | Self::Loop(Loop { results, .. }) | Self::Scan(Scan { results, .. }) => {
                &results.binds
            }
            _ => &[],
        };
        dims.iter().filter_map(Dim::as_symbol).collect()
    }

    /// The values of the symbols that the node binds, read from the results of a run.
    pub fn bindings(&self, results: &[Tensor]) -> Bindings {
        let pairs: Vec<(&Dim, usize)> = match self {
            Self::Bind(op) => op.symbols.iter().zip(results[0].as_slice::<i64>().iter().map(|&x| x as usize)).collect(),
            Self::NonZero(op) => vec![(&op.count, results[0].shape()[1])],
            Self::NonMaxSuppression(op) => vec![(&op.count, results[0].shape()[0])],
            Self::If(If { results: declared, .. })
            | Self::Loop(Loop { results: declared, .. })
            | Self::Scan(Scan { results: declared, .. }) => {
                let pairs = declared.shapes.iter().flatten().zip(results.iter().flat_map(Tensor::shape).copied());
                pairs.filter(|(dim, _)| declared.binds.contains(dim)).collect()
            }
            _ => Vec::new(),
        };
        pairs.into_iter().filter_map(|(dim, value)| Some((dim.as_symbol()?.to_owned(), value))).collect()
    }

    /// The symbols in the attributes that must have values before the node runs.
    pub fn needs(&self) -> BTreeSet<String> {
        let (mut copy, binds) = (self.clone(), self.binds());
        let dims = copy.dims_mut();
        dims.iter().flat_map(|dim| dim.symbols()).filter(|symbol| !binds.contains(symbol)).map(String::from).collect()
    }

    /// The graphs that a control-flow node runs.
    pub fn bodies(&self) -> &[Arc<Graph>] {
        match self {
            Self::If(op) => &op.branches,
            Self::Loop(Loop { body, .. }) | Self::Scan(Scan { body, .. }) => std::slice::from_ref(body),
            _ => &[],
        }
    }

    pub fn bodies_mut(&mut self) -> &mut [Arc<Graph>] {
        match self {
            Self::If(op) => &mut op.branches,
            Self::Loop(Loop { body, .. }) | Self::Scan(Scan { body, .. }) => std::slice::from_mut(body),
            _ => &mut [],
        }
    }

    /// The operator with the bound symbols replaced by their values. Bodies stay as they are.
    pub fn specialise(&self, bindings: &Bindings) -> Result<Self> {
        let mut op = self.clone();
        op.dims_mut().into_iter().try_for_each(|dim| dim.specialise(bindings))?;
        Ok(op)
    }

    /// The attributes that may be symbolic.
    fn dims_mut(&mut self) -> Vec<&mut Dim> {
        match self {
            Self::Conv(Conv { window: Window { pads, .. }, .. })
            | Self::ConvTranspose(ConvTranspose { window: Window { pads, .. }, .. })
            | Self::Pool(Pool { window: Window { pads, .. }, .. })
            | Self::ArgPool(ArgPool(Pool { window: Window { pads, .. }, .. }))
            | Self::Pad(Pad { pads, .. }) => pads.iter_mut().flatten().collect(),
            Self::Reshape(Reshape { shape })
            | Self::Expand(Expand { shape })
            | Self::Resize(Resize { shape, .. })
            | Self::Bind(Bind { symbols: shape }) => shape.iter_mut().collect(),
            Self::NonZero(NonZero { count })
            | Self::NonMaxSuppression(NonMaxSuppression { count, .. })
            | Self::ArgSort(ArgSort { count, .. }) => vec![count],
            Self::If(If { results, .. }) | Self::Loop(Loop { results, .. }) | Self::Scan(Scan { results, .. }) => {
                results.dims_mut()
            }
            Self::Slice(Slice { axes }) => axes.iter_mut().flat_map(|axis| [&mut axis.start, &mut axis.len]).collect(),
            _ => Vec::new(),
        }
    }
}
