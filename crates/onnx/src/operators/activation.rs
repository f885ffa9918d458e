//! Activations. Piecewise ones are sums of a part for each sign, which fuse anywhere and keep NaN.

use rtvm_ir::DType;
use rtvm_ir::UnaryOp::{Abs, Exp, Gelu, GeluTanh, Neg, Relu, Sigmoid, Tanh};

use super::elementwise::log_1p;
use super::{Operator, operator};
use crate::error::{Result, refusal};
use crate::site::Site;
use crate::term::{Operand, Term};

pub(super) const OPERATORS: &[Operator] = &[
    operator("Celu", celu),
    operator("Elu", |s| Ok(elu(s.input(0), s.attributes.float_or("alpha", 1.0)?))),
    operator("GeGLU", |s| gated(s, |x| gelu(s, x))),
    operator("Gelu", |s| gelu(s, s.input(0))),
    operator("HardSigmoid", |s| {
        Ok(hard_sigmoid(s.input(0), s.attributes.float_or("alpha", 0.2)?, s.attributes.float_or("beta", 0.5)?))
    }),
    operator("HardSwish", |s| Ok(s.input(0) * hard_sigmoid(s.input(0), 1.0 / 6.0, 0.5))),
    operator("LeakyRelu", |s| Ok(leaky(s.input(0), s.attributes.float_or("alpha", 0.01)?))),
    operator("Mish", |s| Ok(s.input(0) * softplus(s.input(0)).apply(Tanh))),
    operator("PRelu", |s| Ok(leaky(s.input(0), s.input(1)))),
    operator("Relu", |s| Ok(s.input(0).apply(Relu))),
    operator("Selu", |s| {
        Ok(elu(s.input(0), s.attributes.float_or("alpha", 1.673_263_2)?) * s.attributes.float_or("gamma", 1.050_701)?)
    }),
    operator("Shrink", shrink).limited("on integers, a `bias` that their type holds"),
    operator("Sigmoid", |s| Ok(s.input(0).apply(Sigmoid))),
    operator("Softplus", |s| Ok(softplus(s.input(0)))),
    operator("Softsign", |s| Ok(s.input(0) / (s.input(0).apply(Abs) + 1.0))),
    operator("SwiGLU", |s| gated(s, |x| Ok(swish(x, s.attributes.float_or("alpha", 1.0)?)))),
    operator("Swish", |s| Ok(swish(s.input(0), s.attributes.float_or("alpha", 1.0)?))),
    operator("Tanh", |s| Ok(s.input(0).apply(Tanh))),
    operator("ThresholdedRelu", |s| {
        Ok(s.input(0).only_where(s.input(0).greater(s.attributes.float_or("alpha", 1.0)?), 0.0))
    }),
];

fn leaky<'s>(x: Term<'s>, slope: impl Operand<'s>) -> Term<'s> {
    x.apply(Relu) + x.min(0.0) * slope
}

fn elu(x: Term<'_>, alpha: f64) -> Term<'_> {
    x.apply(Relu) + (x.min(0.0).apply(Exp) - 1.0) * alpha
}

fn celu<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (x, alpha) = (s.input(0), s.attributes.float_or("alpha", 1.0)?);
    Ok(x.apply(Relu) + ((x.min(0.0) / alpha).apply(Exp) - 1.0) * alpha)
}

fn gelu<'s>(s: &'s Site<'s>, x: Term<'s>) -> Result<Term<'s>> {
    Ok(x.apply(s.attributes.choice("approximate", &[("none", Gelu), ("tanh", GeluTanh)])?))
}

pub(super) fn swish(x: Term<'_>, alpha: f64) -> Term<'_> {
    x * x.scaled(alpha).apply(Sigmoid)
}

/// An activation that an attribute of another operator names.
#[derive(Clone, Copy)]
pub(super) struct Named {
    formula: Formula,
    parameters: [f64; 2],
}

type Formula = for<'s> fn(Term<'s>, [f64; 2]) -> Term<'s>;

impl Named {
    /// `given(index)` is asked for each parameter that the activation has.
    pub(super) fn new(name: &str, mut given: impl FnMut(usize) -> Option<f32>) -> Result<Self> {
        let (defaults, formula): (&[f32], Formula) = match &*name.to_lowercase() {
            "affine" => (&[1.0, 0.0], |x, [alpha, beta]| x * alpha + beta),
            "clip" => (&[f32::MIN, f32::MAX], |x, [low, high]| x.max(low).min(high)),
            "elu" => (&[1.0], |x, [alpha, _]| elu(x, alpha)),
            "hardsigmoid" => (&[0.2, 0.5], |x, [alpha, beta]| hard_sigmoid(x, alpha, beta)),
            "leakyrelu" => (&[0.01], |x, [alpha, _]| leaky(x, alpha)),
            "relu" => (&[], |x, _| x.apply(Relu)),
            "scaledtanh" => (&[1.0, 1.0], |x, [alpha, beta]| (x * beta).apply(Tanh) * alpha),
            "sigmoid" => (&[], |x, _| x.apply(Sigmoid)),
            "softplus" => (&[], |x, _| softplus(x)),
            "softsign" => (&[], |x, _| x / (x.apply(Abs) + 1.0)),
            "tanh" => (&[], |x, _| x.apply(Tanh)),
            "thresholdedrelu" => (&[1.0], |x, [alpha, _]| x.only_where(x.greater(alpha), 0.0)),
            _ => return Err(refusal!("the activation '{name}' is not supported")),
        };
        let parameters =
            [0, 1].map(|index| defaults.get(index).map_or(0.0, |&default| given(index).unwrap_or(default).into()));
        Ok(Self { formula, parameters })
    }

    pub(super) fn apply(self, x: Term<'_>) -> Term<'_> {
        (self.formula)(x, self.parameters)
    }
}

/// Applies `gate` to the first input and multiplies by the second.
fn gated<'s>(s: &'s Site<'s>, gate: impl FnOnce(Term<'s>) -> Result<Term<'s>>) -> Result<Term<'s>> {
    Ok((gate(s.input(0).widened())? * s.input(1).widened()).cast(s.input(0).dtype()?))
}

fn hard_sigmoid(x: Term<'_>, alpha: f64, beta: f64) -> Term<'_> {
    (x * alpha + beta).max(0.0).min(1.0)
}

/// `log(1 + exp(x))`, in a form that does not overflow.
fn softplus(x: Term<'_>) -> Term<'_> {
    x.apply(Relu) + log_1p(x.apply(Abs).apply(Neg).apply(Exp))
}

fn shrink<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let x = s.input(0);
    let threshold = s.attributes.float_or("lambd", 0.5)?;
    let bias = s.attributes.float_or("bias", 0.0)?;
    // The threshold need not be a number of an integer type.
    let real = if x.dtype()?.is_float() { x } else { x.cast(DType::F64) };
    Ok((x + bias).only_where(real.less(-threshold), (x - bias).only_where(real.greater(threshold), 0.0)))
}
