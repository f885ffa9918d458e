//! Recognises norms, GELU, Mish and Softmax in the arithmetic that exporters spell them in.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, SQRT_2};

use rtvm_ir::ReduceOp::{Max, Mean, Sum};
use rtvm_ir::UnaryOp::{Abs, Erf, Exp, Log, Neg, Reciprocal, Relu, Sigmoid, Sqrt, Tanh};
use rtvm_ir::{BinaryOp, DType, Graph, Node, Norm, NormKind, Op, Result, Softmax, UnaryOp, ValueId};

use super::pattern::{Match, Pattern, named, pow, product, reduce, unary};
use crate::rewrite::{Rewriter, inherit, rewrite};

/// The operator that a match stands for, applied to `x`.
type Meaning = fn(&Rewriter, &Match) -> Option<Op>;

fn idioms() -> Vec<(Pattern, Meaning)> {
    let (x, epsilon) = (&named("x"), &named("epsilon"));
    let inverse = |x: &Pattern| unary(Reciprocal, x) | (Pattern::from(1.0) / x);
    let root = |x: &Pattern| unary(Sqrt, x) | pow(x, 0.5);
    let inverse_root = |x: &Pattern| inverse(&root(x)) | pow(x, -0.5);
    let power = |x: &Pattern| reduce(Mean, x * x) + epsilon;
    let normalised = |x: &Pattern| (x / root(&power(x))) | (x * inverse_root(&power(x)));

    let mean = &reduce(Mean, x);
    let centred = &(x - mean);
    let factor = &(inverse_root(&power(centred)) * named("scale"));
    let as_keras_has_it = x * factor + (named("bias") - mean * factor);

    let gate = |curve: Pattern| {
        product(0.5, x, &curve + 1.0)
            | (x * ((&curve + 1.0) / 2.0))
            | (x * (&curve + 1.0) / 2.0)
            | (x * (curve * 0.5 + 0.5))
    };
    let (steepness, bend) = (FRAC_2_PI.sqrt(), 0.044715);
    let cube = pow(x, 3.0) | (x * x * x);
    let bent = (cube * bend) | (x * bend * x * x);
    let cubic = ((x + bent) * steepness) | product(x, steepness, product(bend, x, x) + 1.0);

    let powers = &unary(Exp, x - reduce(Max, x));
    vec![
        (normalised(centred) | as_keras_has_it, |new, found| norm(new, found, NormKind::Layer)),
        (normalised(x), |new, found| norm(new, found, NormKind::Rms)),
        (gate(unary(Erf, (x / SQRT_2) | (x * FRAC_1_SQRT_2))), |_, _| Some(UnaryOp::Gelu.into())),
        (gate(unary(Tanh, cubic)), |_, _| Some(UnaryOp::GeluTanh.into())),
        ((powers / reduce(Sum, powers)) | (powers * inverse(&reduce(Sum, powers))), |_, found| match *found.axes {
            [axis] => Some(Softmax { axis }.into()),
            _ => None,
        }),
    ]
}

/// With Softplus as the importer spells it.
fn mish() -> Pattern {
    let x = &named("x");
    let power = &unary(Exp, unary(Neg, unary(Abs, x)));
    let sum = &(power + 1.0);
    x * unary(Tanh, unary(Relu, x) + (unary(Log, sum) + (power - (sum - 1.0)) / sum))
}

/// `tanh(softplus(x))` is `t / (2 - t)`, where `t` is `s * (2 - s)` and `s` the sigmoid: a third of the work.
fn shorter_mish(new: &mut Rewriter, node: &Node, x: ValueId) -> Result<ValueId> {
    let two = new.add_number(2.0, DType::F32);
    let sigmoid = new.add(node, Sigmoid, &[x])?;
    let gate = [BinaryOp::Mul, BinaryOp::Div].into_iter().try_fold(sigmoid, |value, op| {
        let rest = new.add(node, BinaryOp::Sub, &[two, value])?;
        new.add(node, op, &[value, rest])
    })?;
    new.add(node, BinaryOp::Mul, &[x, gate])
}

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    let (idioms, mish) = (idioms(), mish());
    rewrite(graph, |new, node| {
        // Narrower types round after each step, which one operator would not.
        let ty = graph.ty(node.output());
        if ty.dtype != DType::F32 || !matches!(node.op, Op::Binary(_)) {
            return Ok(None);
        }
        if let Some(x) = mish.find(new, node).and_then(|found| found.value("x")).filter(|&x| new.graph.ty(x) == ty) {
            return shorter_mish(new, node, x).map(Some);
        }
        let recognised = idioms.iter().find_map(|(pattern, meaning)| {
            let found = pattern.find(new, node)?;
            // A constant of many axes may widen the result.
            let x = found.value("x").filter(|&x| new.graph.ty(x) == ty)?;
            let mut whole = Node { op: meaning(new, &found)?, inputs: vec![x], ..node.clone() };
            found.nodes.iter().for_each(|(_, part)| inherit(&mut whole.origins, &part.origins));
            Some((whole, found.value("scale").zip(found.value("bias"))))
        });
        recognised.map(|(whole, affine)| replace(new, node, whole, affine)).transpose()
    })
}

fn replace(new: &mut Rewriter, node: &Node, whole: Node, affine: Option<(ValueId, ValueId)>) -> Result<ValueId> {
    let result = new.push(whole)?[0];
    let Some((scale, bias)) = affine else { return Ok(result) };
    let scaled = new.add(node, BinaryOp::Mul, &[result, scale])?;
    new.add(node, BinaryOp::Add, &[scaled, bias])
}

fn norm(new: &Rewriter, found: &Match, kind: NormKind) -> Option<Op> {
    let epsilon = new.number(found.value("epsilon")?).filter(|epsilon| epsilon.is_finite())? as f32;
    let (axis, rank) = (*found.axes.first()?, new.shape(found.value("x")?).len());
    found.axes.iter().copied().eq(axis..rank).then_some(Norm { kind, axis, epsilon }.into())
}
