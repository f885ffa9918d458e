//! Operators that read or change a shape and leave the elements alone.

use itertools::Itertools;
use rtvm_ir::{Cumulative, DType, Dim, ReduceOp, Reshape, Running, SliceAxis};

use super::{Operator, operator};
use crate::axes::{axes, axis};
use crate::error::{Result, require};
use crate::extents::is_simple;
use crate::site::Site;
use crate::term::Term;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Flatten", flatten),
    operator("Reshape", reshape)
        .limited("an open extent in `shape` that turns out to be 0 stays 0, as with `allowzero`"),
    operator("Shape", shape),
    operator("Size", |s| Ok(s.numbers(&[s.input(0).ty()?.elements()]).reshape([]))),
    operator("Squeeze", squeeze).limited("without `axes`, no open extent is 1"),
    operator("Unsqueeze", unsqueeze),
];

fn flatten<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (shape, stated) = (s.input(0).shape()?, s.attributes.int_or("axis", 1)?);
    let (outer, inner) =
        shape.split_at(if stated == shape.len() as i64 { shape.len() } else { axis(stated, shape.len())? });
    Ok(s.input(0).reshape([outer, inner].map(|extents| extents.iter().product())))
}

fn reshape<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let x = s.input(0);
    let target = s.input(1);
    let allow_zero = s.attributes.flag_or("allowzero", false)?;
    let known = target.known_elements()?;
    if let Some(target) = known.iter().cloned().collect::<Option<Vec<_>>>() {
        let shape = Reshape::resolve(&x.shape()?, &target, allow_zero)?.shape;
        if shape.iter().all(is_simple) {
            return Ok(x.reshape(shape));
        }
    }
    // Data may hold the shorthands too, so the run resolves them.
    let mut extents = target.flatten().cast(DType::I64);
    if !allow_zero {
        extents = x.measure().fitted(0, &known.len().into(), 0.0).only_where(extents.equal(0.0), extents);
    }
    let is_open = extents.equal(-1.0);
    let rest = x.measure().reduce(ReduceOp::Prod, [0], true)
        / extents.only_where(!is_open, 1.0).reduce(ReduceOp::Prod, [0], true).max(1.0);
    let bound = rest.only_where(is_open, extents).extents()?;
    let stated = known.into_iter().map(|known| known.filter(|extent| extent.as_i64().is_none_or(|extent| extent > 0)));
    Ok(x.reshape(stated.zip(bound).map(|(stated, bound)| stated.unwrap_or(bound)).collect_vec()))
}

fn shape<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let start = s.attributes.int_or("start", 0)?;
    let end = s.attributes.int_or("end", i64::MAX)?;
    Ok(s.input(0).measure().slice(0, SliceAxis::resolve(&s.input(0).rank()?.into(), &start.into(), &end.into(), 1)?))
}

fn squeeze<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (mut x, ty) = (s.input(0), s.input(0).ty()?);
    let dropped = match s.list("axes", 1, 13)?.filter(|list| list.count().ok() != Some(0)) {
        Some(list) => match list.as_integers() {
            Some(list) => axes(&list, ty.rank())?,
            None => {
                let kept = x.measure().unmarked(list.marks(ty.rank()), ty.rank().saturating_sub(list.count()?));
                return Ok(x.reshape(kept.extents()?));
            }
        },
        None => {
            let open = ty.shape.iter().filter(|extent| extent.as_i64().is_none()).cloned().collect_vec();
            let message = "without 'axes', an open extent of 1 changes the result's rank; fix that extent in the model";
            x = x.provided(!s.numbers(&open).equal(1.0), message);
            ty.shape.iter().positions(|extent| *extent == Dim::ONE).collect()
        }
    };
    for &axis in &dropped {
        require!(ty.shape[axis].may_equal(&Dim::ONE), "axis {axis} of {ty} does not have the extent 1");
    }
    let kept = (0..ty.rank()).filter(|axis| !dropped.contains(axis));
    Ok(x.reshape(kept.map(|axis| ty.shape[axis].clone()).collect_vec()))
}

fn unsqueeze<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let x = s.input(0);
    let mut shape = s.input(0).shape()?;
    let list = s.required_list("axes", 1, 13)?;
    let rank = shape.len() + list.count()?;
    let Some(list) = list.as_integers() else {
        // Counting the old axes numbers them from 1, which leaves 0 for the new ones.
        let is_old = (!list.marks(rank)).cast(DType::I64);
        let numbers = is_old.apply(Cumulative { op: Running::Sum, axis: 0 }) * is_old;
        return Ok(x.reshape(x.measure().pad(0, [Dim::ONE, Dim::ZERO], 1.0).gather(0, numbers).extents()?));
    };
    for axis in axes(&list, rank)?.into_iter().sorted() {
        shape.insert(axis, Dim::ONE);
    }
    Ok(x.reshape(shape))
}
