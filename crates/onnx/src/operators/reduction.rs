//! Reductions along axes, and softmax.

use rtvm_ir::ReduceOp::{Max, Mean, Min, Prod, Sum};
use rtvm_ir::UnaryOp::{Abs, Exp, Floor, Log, Sqrt};
use rtvm_ir::{ArgSort, BinaryOp, Cumulative, DType, Dim, Op, Reduce, ReduceOp, Running, Softmax};

use super::elementwise::log_1p;
use super::{Operator, operator};
use crate::axes::{axes, axis};
use crate::error::Result;
use crate::site::Site;
use crate::term::Term;

pub(super) const OPERATORS: &[Operator] = &[
    operator("CumProd", |s| cumulative(s, Running::Prod, 1.0)),
    operator("CumSum", |s| cumulative(s, Running::Sum, 0.0)),
    operator("Hardmax", |s| along_softmax_axis(s, hardmax)),
    operator("LogCumSumExp", |s| Ok(s.input(0).apply(Cumulative { op: Running::LogSumExp, axis: s.axis_or(0)? }))),
    operator("LogSoftmax", |s| along_softmax_axis(s, log_softmax)),
    operator("ReduceL1", |s| reduce(s, 18, |x, over| over.reduce(x.apply(Abs), Sum))),
    operator("ReduceL2", |s| real(s, |x, over| over.reduce(x * x, Sum).apply(Sqrt))),
    operator("ReduceLogSum", |s| real(s, |x, over| over.reduce(x, Sum).apply(Log))),
    operator("ReduceLogSumExp", |s| real(s, log_sum_exp)),
    operator("ReduceMax", |s| reduce(s, 18, |x, over| over.reduce(x, Max))),
    operator("ReduceMean", |s| reduce(s, 18, |x, over| over.reduce(x, Mean))),
    operator("ReduceMin", |s| reduce(s, 18, |x, over| over.reduce(x, Min))),
    operator("ReduceProd", |s| reduce(s, 18, |x, over| over.reduce(x, Prod))),
    operator("ReduceSum", |s| reduce(s, 13, |x, over| over.reduce(x, Sum))),
    operator("ReduceSumSquare", |s| reduce(s, 18, |x, over| over.reduce(x * x, Sum))),
    operator("Softmax", |s| along_softmax_axis(s, |x, axis| x.apply(Softmax { axis }))),
];

/// What a reduction covers.
struct Coverage {
    axes: Vec<usize>,
    keep_dims: bool,
}

impl Coverage {
    fn reduce<'s>(&self, x: Term<'s>, op: ReduceOp) -> Term<'s> {
        x.reduce(op, self.axes.iter().copied(), self.keep_dims)
    }
}

/// The axes are an input from the opset `since`.
fn reduce<'s>(s: &'s Site<'s>, since: i64, formula: impl FnOnce(Term<'s>, &Coverage) -> Term<'s>) -> Result<Term<'s>> {
    let x = s.input(0);
    let rank = s.input(0).rank()?;
    let keep_dims = s.attributes.flag_or("keepdims", true)?;
    let is_idle = s.attributes.flag_or("noop_with_empty_axes", false)?;
    let Some(list) = s.list("axes", 1, since)?.filter(|list| list.count().ok() != Some(0)) else {
        return Ok(formula(x, &Coverage { axes: if is_idle { Vec::new() } else { (0..rank).collect() }, keep_dims }));
    };
    if let Some(list) = list.as_integers() {
        return Ok(formula(x, &Coverage { axes: axes(&list, rank)?, keep_dims }));
    }
    // Where data decides the axes, each becomes a kept and a reduced one, of which one has the extent 1.
    let (extents, marks) = (x.measure(), list.marks(rank));
    let kept = extents.only_where(!marks, 1.0);
    let mut sizes = s.stack(1, &[kept, extents.only_where(marks, 1.0)]).flatten();
    sizes =
        s.concat(0, &[sizes, if keep_dims { kept } else { kept.unmarked(marks, rank.saturating_sub(list.count()?)) }]);
    let sizes = sizes.extents()?;
    let (paired, result) = sizes.split_at(2 * rank);
    Ok(formula(x.reshape(paired), &Coverage { axes: (1..2 * rank).step_by(2).collect(), keep_dims: false })
        .reshape(result))
}

/// A reduction through roots or logarithms, which is done in floats whatever the input's type.
fn real<'s>(s: &'s Site<'s>, formula: fn(Term<'s>, &Coverage) -> Term<'s>) -> Result<Term<'s>> {
    let dtype = s.input(0).dtype()?;
    reduce(s, 18, |x, over| formula(if dtype.is_float() { x.widened() } else { x.cast(DType::F64) }, over).cast(dtype))
}

fn log_sum_exp<'s>(x: Term<'s>, over: &Coverage) -> Term<'s> {
    // The largest element is taken out so that exp cannot overflow, unless it is infinite itself.
    let finite = |x: Term<'s>| x.only_where(x.apply(Abs).less(f64::INFINITY), 0.0);
    let shift = finite(x.reduce(Max, over.axes.iter().copied(), true));
    over.reduce((x - shift).apply(Exp), Sum).apply(Log) + over.reduce(shift, Max)
}

fn cumulative<'s>(s: &'s Site<'s>, op: Running, identity: f64) -> Result<Term<'s>> {
    let is_exclusive = s.attributes.flag_or("exclusive", false)?;
    let is_reversed = s.attributes.flag_or("reverse", false)?;
    s.input(0).along(s.input(1), 0, &|x, axis| {
        let turn = |x: Term<'s>| if is_reversed { x.reversed(axis) } else { x };
        let shift = Dim::from(i64::from(is_exclusive));
        let shifted = turn(x).pad(axis, [shift, Dim::ZERO], identity).narrow(axis, 0, x.extent(axis)?);
        Ok(turn(shifted.apply(Cumulative { op, axis })))
    })
}

/// Before opset 13, a softmax covers all the axes from its own on.
fn along_softmax_axis<'s>(s: &'s Site<'s>, function: fn(Term<'s>, usize) -> Term<'s>) -> Result<Term<'s>> {
    as_in_opset(s.input(0), s.attributes.int_or("axis", if s.opset < 13 { 1 } else { -1 })?, s.opset, function)
}

pub(super) fn softmax_of(x: Term<'_>, place: i64, opset: i64) -> Result<Term<'_>> {
    as_in_opset(x, place, opset, |x, axis| x.apply(Softmax { axis }))
}

fn as_in_opset<'s>(x: Term<'s>, place: i64, opset: i64, function: fn(Term<'s>, usize) -> Term<'s>) -> Result<Term<'s>> {
    let shape = x.shape()?;
    let axis = axis(place, shape.len())?;
    if opset >= 13 {
        return Ok(function(x, axis));
    }
    let flat = [&shape[..axis], &[shape[axis..].iter().product()]].concat();
    Ok(function(x.reshape(flat), axis).reshape(shape))
}

fn hardmax(x: Term<'_>, axis: usize) -> Term<'_> {
    x.then(|ty| {
        let first = x.apply(ArgSort { axis, count: ty.shape[axis].minimum(&Dim::ONE), descending: true });
        Ok(x.site.iota(&ty.shape[axis]).leading(ty.rank() - axis).equal(first).cast(ty.dtype))
    })
}

pub(super) fn log_softmax(x: Term<'_>, axis: usize) -> Term<'_> {
    let shifted = x - x.reduce(Max, [axis], true);
    // The largest elements give exactly 1. Summed apart from those, the small ones are not rounded away.
    let powers = shifted.apply(Exp);
    let ones = powers.apply(Floor);
    shifted - log_1p((powers - ones).reduce(Sum, [axis], true) + (ones.reduce(Sum, [axis], true) - 1.0))
}

/// Recognises `shifted - log(sum(exp(shifted)))`, which as written rounds away the logarithms nearest to zero.
pub(super) fn spelled_log_softmax<'s>(shifted: Term<'s>, logarithm: Term<'s>) -> Option<Term<'s>> {
    let operand =
        |x: Term<'s>, expected: Op| x.source().filter(|source| source.0 == expected).map(|source| source.1[0]);
    let (Op::Reduce(sum), powers) = operand(logarithm, Log.into())?.source()? else { return None };
    let is_match = sum.op == Sum && sum.keep_dims && operand(powers[0], Exp.into())?.id().ok()? == shifted.id().ok()?;
    let (&[axis], true) = (&sum.axes[..], is_match) else { return None };
    // Only with the largest element taken out can the written form not overflow, so that the two agree.
    let (Op::Binary(BinaryOp::Sub), terms) = shifted.source()? else { return None };
    let x = operand(terms[1], Reduce { op: Max, ..sum }.into()).filter(|x| x.id().ok() == terms[0].id().ok())?;
    Some(log_softmax(x.widened(), axis).cast(x.dtype().ok()?))
}
