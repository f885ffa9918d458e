//! Operators that rank elements, or keep some of them.

use rtvm_ir::{
    ArgSort, Cast, Combine, Cumulative, DType, Dim, NonMaxSuppression, NonZero, Op, ReduceOp, Running, Tensor,
};

use super::{Operator, operator};
use crate::axes::axis;
use crate::error::{Result, refusal};
use crate::site::Site;
use crate::term::Term;

pub(super) const OPERATORS: &[Operator] = &[
    operator("ArgMax", |s| position_of_extreme(s, true)),
    operator("ArgMin", |s| position_of_extreme(s, false)),
    operator("Compress", |s| {
        let (x, axis) = along_axis_or_flat(s)?;
        Ok(x.gather(axis, non_zero(s.input(1)).flatten()))
    }),
    operator("NonMaxSuppression", suppress),
    operator("NonZero", |s| Ok(non_zero(s.input(0)))),
    operator("TopK", top_k),
    operator("Unique", unique).limited("with `axis`, the other axes hold a fixed number of elements, up to 256"),
];

/// NaN counts as the extreme.
fn position_of_extreme<'s>(s: &'s Site<'s>, is_max: bool) -> Result<Term<'s>> {
    let x = s.input(0);
    let axis = s.axis_or(0)?;
    let is_last = s.attributes.flag_or("select_last_index", false)?;
    let is_negated = !is_max && x.dtype()?.is_float();
    let keys = if is_negated { -x } else { x };
    let op = ArgSort { axis, count: Dim::ONE, descending: is_max || is_negated };
    let found = if is_last { -keys.reversed(axis).apply(op) + &x.extent(axis)? - 1.0 } else { keys.apply(op) };
    Ok(if s.attributes.flag_or("keepdims", true)? { found } else { found.regroup(axis, 1, &[]) })
}

fn top_k<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    // A sorted result serves either way.
    s.attributes.irrelevant(&["sorted"]);
    let count = if s.opset < 10 { s.attributes.required_int("k")?.into() } else { s.input(1).amount()? };
    let (x, axis) = (s.input(0), s.axis_or(-1)?);
    let indices = x.apply(ArgSort { axis, count, descending: s.attributes.flag_or("largest", true)? });
    s.set_outputs(&[x.gather_elements(axis, indices), indices])
}

fn non_zero(x: Term<'_>) -> Term<'_> {
    let s = x.site;
    x.then(|ty| {
        // Before opset 11, PyTorch spells a range as the places of the ones in a vector of ones.
        let mut origin = x;
        while let Some((Op::Expand(_) | Op::Reshape(_) | Op::Cast(Cast { to: DType::Bool }), operands)) =
            origin.source()
        {
            origin = operands[0];
        }
        if ty.rank() == 1 && origin.as_constant().is_some_and(|all| !all.to_f64_vec().contains(&0.0)) {
            return Ok(s.iota(&ty.shape[0]).unsqueeze(0));
        }
        let search = |x: Tensor| rtvm_ops::evaluate(&NonZero { count: Dim::ZERO }.into(), &[&x]).ok()?.pop();
        Ok(match x.as_constant().and_then(search) {
            Some(known) => s.constant(known),
            None => s.term(s.builder().bind_once("nonzero", x.id()?, || x.apply(NonZero { count: s.symbol() }).id())),
        })
    })
}

fn suppress<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let limit =
        |index, default| s.optional_input(index).map_or_else(|| s.scalar(default, DType::F32), |x| x.reshape([]));
    let op = NonMaxSuppression { centred: s.attributes.flag_or("center_point_box", false)?, count: s.symbol() };
    Ok(s.apply(op, &[s.input(0), s.input(1), limit(2, 0.0), limit(3, 0.0), limit(4, f64::NEG_INFINITY)]))
}

fn along_axis_or_flat<'s>(s: &'s Site<'s>) -> Result<(Term<'s>, usize)> {
    let x = s.input(0);
    s.attributes.int("axis")?.map_or_else(|| Ok((x.flatten(), 0)), |place| Ok((x, axis(place, x.rank()?)?)))
}

fn unique<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (x, axis) = along_axis_or_flat(s)?;
    let mut others = x.shape()?;
    let (len, width) = (others.remove(axis), others.into_iter().product::<Dim>());
    let columns = width.as_usize().filter(|&width| width <= 256);
    let columns = columns.ok_or_else(|| refusal!("slices of {width} elements are not supported"))?;
    let sort =
        |keys: Term<'s>| keys.then(|_| Ok(keys.apply(ArgSort { axis: 0, count: keys.extent(0)?, descending: false })));
    // Stable sorts from the last column to the first order the rows as words.
    let rows = x.move_axis(axis, 0).reshape([len.clone(), width]);
    let order = (0..columns)
        .rev()
        .fold(s.iota(&len), |order, column| order.gather(0, sort(rows.pick(1, column).gather(0, order))));
    let before = order.gather(0, (s.iota(&len) - 1.0).max(0.0));
    let (this, last) = (rows.gather(0, order), rows.gather(0, before));
    let is_same = this.equal(last) | (this.is_nan() & last.is_nan());
    let is_new = !is_same.reduce(ReduceOp::Min, [1], false) | s.iota(&len).equal(0.0);
    let starts = non_zero(is_new).flatten();
    let groups = is_new.cast(DType::I64).apply(Cumulative { op: Running::Sum, axis: 0 }) - 1.0;
    let mut first = order.gather(0, starts);
    let mut inverse = order.scatter(0, order, groups, Combine::Replace);
    let mut counts = starts.pad(0, [Dim::ZERO, Dim::ONE], &len).narrow(0, 1, starts.extent(0)?) - starts;
    if !s.attributes.flag_or("sorted", true)? {
        let appearance = sort(first);
        (first, inverse, counts) =
            (first.gather(0, appearance), sort(appearance).gather(0, inverse), counts.gather(0, appearance));
    }
    s.set_outputs(&[x.gather(axis, first), first, inverse, counts])
}
