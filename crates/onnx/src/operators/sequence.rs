//! Sequences and optionals. They exist only while importing: as lists of tensors, or stacked into one.

use itertools::Itertools;
use rtvm_ir::{DType, Dim};

use super::{Operator, operator};
use crate::axes::axis;
use crate::builder::Sequence;
use crate::error::{Result, refusal, require};
use crate::site::Site;
use crate::term::Term;

pub(super) const OPERATORS: &[Operator] = &[
    operator("ConcatFromSequence", concat),
    operator("Optional", present).limited("it has a value"),
    operator("OptionalGetElement", present),
    operator("OptionalHasElement", |s| Ok(s.scalar(s.optional_any_input(0).is_some().into(), DType::Bool))),
    operator("SequenceAt", |s| match (members(s, 0), s.input(1).as_integers()) {
        (Ok(members), Some(_)) => Ok(members[position(s, 1, members.len(), 0)?]),
        _ => Ok(stacked(s.any_input(0))?.gather(0, s.input(1).reshape([]))),
    }),
    operator("SequenceConstruct", |s| sequence(s, &s.inputs())),
    operator("SequenceEmpty", |s| {
        s.attributes.irrelevant(&["dtype"]);
        sequence(s, &[])
    }),
    operator("SequenceErase", |s| {
        let mut members = members(s, 0)?;
        members.remove(position(s, 1, members.len(), 0)?);
        sequence(s, &members)
    })
    .limited("a constant position in a sequence of a fixed length"),
    operator("SequenceInsert", |s| {
        if members(s, 0).is_err() && s.optional_input(2).is_none() {
            return unstacked(s.concat(0, &[stacked(s.any_input(0))?, s.input(1).unsqueeze(0)]));
        }
        let mut members = members(s, 0)?;
        members.insert(position(s, 2, members.len(), 1)?, s.input(1));
        sequence(s, &members)
    })
    .limited("appending, or a constant position in a sequence of a fixed length"),
    operator("SequenceLength", |s| {
        let len =
            members(s, 0).map_or_else(|_| stacked(s.any_input(0))?.extent(0), |members| Ok(members.len().into()))?;
        Ok(s.numbers(&[len]).reshape([]))
    }),
    operator("SequenceMap", map).limited("a fixed length"),
    operator("SplitToSequence", split).limited("a fixed number of parts, or parts of 1"),
];

fn present<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    s.attributes.irrelevant(&["type"]);
    s.optional_any_input(0).ok_or_else(|| refusal!("an optional without a value is not supported"))
}

fn contents(sequence: Term) -> Result<Sequence> {
    sequence.site.builder().sequence(sequence.id()?).ok_or_else(|| refusal!("expected a sequence, found a tensor"))
}

pub(super) fn listed(sequence: Term<'_>) -> Result<Vec<Term<'_>>> {
    let Sequence::Listed(ids) = contents(sequence)? else { return Err(refusal!("the sequence has no fixed length")) };
    Ok(ids.into_iter().map(|id| sequence.site.term(Ok(id))).collect())
}

fn members<'s>(s: &'s Site<'s>, index: usize) -> Result<Vec<Term<'s>>> {
    listed(s.any_input(index))
}

/// A sequence's tensors along a new first axis. They must have one shape.
pub(super) fn stacked(sequence: Term<'_>) -> Result<Term<'_>> {
    match contents(sequence)? {
        Sequence::Stacked(id) => Ok(sequence.site.term(Ok(id))),
        Sequence::Listed(_) => Ok(sequence.site.stack(0, &listed(sequence)?)),
    }
}

/// The sequence of the tensors along the first axis.
pub(super) fn unstacked(x: Term<'_>) -> Result<Term<'_>> {
    Ok(x.site.term(Ok(x.site.builder().add_sequence(x.site.label, Sequence::Stacked(x.id()?)))))
}

fn sequence<'s>(s: &'s Site<'s>, members: &[Term]) -> Result<Term<'s>> {
    let ids = members.iter().map(|member| member.id()).try_collect()?;
    Ok(s.term(Ok(s.builder().add_sequence(s.label, Sequence::Listed(ids)))))
}

fn concat<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let stated = s.attributes.required_int("axis")?;
    let is_new = s.attributes.flag_or("new_axis", false)?;
    if let Ok(members) = members(s, 0) {
        require!(!members.is_empty(), "the sequence is empty");
        let axis = axis(stated, members[0].rank()? + usize::from(is_new))?;
        return Ok(if is_new { s.stack(axis, &members) } else { s.concat(axis, &members) });
    }
    let all = stacked(s.any_input(0))?;
    let axis = axis(stated, all.rank()? - usize::from(!is_new))?;
    let moved = all.move_axis(0, axis);
    Ok(if is_new { moved } else { moved.regroup(axis, 2, &[moved.extent(axis)? * moved.extent(axis + 1)?]) })
}

/// The input `index` as one of `len + spare` places; the last by default.
fn position(s: &Site, index: usize, len: usize, spare: usize) -> Result<usize> {
    let stated = s.optional_input(index).map_or(Some(vec![(len + spare) as i64 - 1]), Term::as_integers);
    let Some(&[stated]) = stated.as_deref() else { return Err(refusal!("the position must be a constant")) };
    let place = usize::try_from(if stated < 0 { stated + len as i64 } else { stated }).ok();
    place.filter(|&place| place < len + spare).ok_or_else(|| refusal!("a sequence of {len} has no position {stated}"))
}

fn map<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (body, len) = (s.attributes.graph("body")?, members(s, 0)?.len());
    let mut results = vec![Vec::new(); body.output.len()];
    for place in 0..len {
        let input =
            |index| members(s, index).ok().and_then(|list| list.get(place).copied()).unwrap_or_else(|| s.input(index));
        let outputs = s.inline_body(&body, &(0..s.input_count()).map(input).collect_vec())?;
        results.iter_mut().zip(outputs).for_each(|(list, output)| list.push(output));
    }
    s.set_outputs(&results.iter().map(|list| sequence(s, list)).collect::<Result<Vec<_>>>()?)
}

fn split<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    const MOST_PARTS: usize = 1 << 12;
    let (x, axis, given) = (s.input(0), s.axis_or(0)?, s.optional_input(1));
    let extent = x.extent(axis)?;
    let keeps_axis = s.attributes.flag_or("keepdims", true)? || given.is_some();
    let sizes = match given {
        Some(list) if list.rank()? > 0 => list.extents()?,
        _ => {
            let size = given.map_or(Ok(Dim::ONE), Term::amount)?;
            if size == Dim::ONE && extent.as_usize().is_none_or(|count| count > MOST_PARTS) {
                return unstacked(if keeps_axis {
                    x.move_axis(axis, 0).unsqueeze(axis + 1)
                } else {
                    x.move_axis(axis, 0)
                });
            }
            let count = (&extent + &size - 1).checked_div(&size).and_then(|count| count.as_usize());
            let count = count.filter(|&count| count <= MOST_PARTS);
            let count =
                count.ok_or_else(|| refusal!("{extent} in parts of {size} is not a small, fixed number of parts"))?;
            (0..count).map(|part| size.minimum(&(&extent - &size * part))).collect()
        }
    };
    let parts = super::movement::parts(x, axis, &sizes)?;
    sequence(s, &parts.into_iter().map(|part| if keeps_axis { part } else { part.regroup(axis, 1, &[]) }).collect_vec())
}
