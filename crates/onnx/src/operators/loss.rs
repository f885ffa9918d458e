//! Classification losses.

use rtvm_ir::DType;
use rtvm_ir::ReduceOp::Sum;

use super::reduction::log_softmax;
use super::{Operator, operator};
use crate::error::Result;
use crate::site::Site;
use crate::term::Term;

pub(super) const OPERATORS: &[Operator] = &[
    operator("NegativeLogLikelihoodLoss", |s| likelihood(s, s.input(0).widened())),
    operator("SoftmaxCrossEntropyLoss", |s| {
        let logarithms = log_softmax(s.input(0).widened(), 1);
        s.set_output(1, logarithms.cast(s.input(0).dtype()?))?;
        likelihood(s, logarithms)
    }),
];

#[derive(Clone, Copy)]
enum Reduction {
    Mean,
    Sum,
    None,
}

fn likelihood<'s>(s: &'s Site<'s>, logarithms: Term<'s>) -> Result<Term<'s>> {
    let labels = s.input(1).cast(DType::I64);
    let counts = match s.attributes.int("ignore_index")? {
        Some(ignored) => !labels.equal(&ignored.into()),
        None => s.filled(1.0, DType::Bool, labels.shape()?),
    };
    let (labels, dtype) = (labels.only_where(counts, 0.0), logarithms.dtype()?);
    let weights =
        s.optional_input(2).map_or_else(|| s.scalar(1.0, dtype), |weights| weights.gather(0, labels).cast(dtype));
    let picked = logarithms.gather_elements(1, labels.unsqueeze(1)).regroup(1, 1, &[]);
    let (losses, rank) = ((-picked * weights).only_where(counts, 0.0), labels.rank()?);
    let total = |x: Term<'s>| x.reduce(Sum, 0..rank, false);
    let reductions = [("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)];
    let result = match s.attributes.choice("reduction", &reductions)? {
        Reduction::Mean => total(losses) / total(weights.only_where(counts, 0.0)),
        Reduction::Sum => total(losses),
        Reduction::None => losses,
    };
    Ok(result.cast(s.input(0).dtype()?))
}
