//! Reading and writing by index.

use rtvm_ir::{Combine, DType, Dim};

use super::{Operator, operator};
use crate::axes::axis;
use crate::error::{Result, refusal, require};
use crate::site::Site;
use crate::term::Term;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Gather", |s| Ok(s.input(0).gather(s.axis_or(0)?, s.input(1)))),
    operator("GatherElements", |s| Ok(s.input(0).gather_elements(s.axis_or(0)?, s.input(1)))),
    operator("GatherND", gather_tuples),
    operator("OneHot", one_hot),
    operator("Scatter", scatter_elements),
    operator("ScatterElements", scatter_elements),
    operator("ScatterND", scatter_tuples),
    operator("TensorScatter", update_cache),
];

/// The data with the axes that the tuples of the second input index merged into one, and the tuples as its indices.
/// The first `batch` axes are shared, and are merged too.
fn flatten_tuples<'s>(s: &'s Site<'s>, batch: usize) -> Result<(Term<'s>, Term<'s>)> {
    let (data, tuples) = (s.input(0), s.input(1));
    let mut places = tuples.shape_of_rank(batch + 1)?;
    let length = places.pop().and_then(|length| length.as_usize());
    let indexed = batch + length.ok_or_else(|| refusal!("the last axis of the indices must have a fixed extent"))?;
    let shape = data.shape_of_rank(indexed)?;
    let mut rows = s.iota(&shape[..batch].iter().product()).reshape(&shape[..batch]).leading(places.len());
    for (component, extent) in shape[batch..indexed].iter().enumerate() {
        rows = rows * extent + tuples.pick(places.len(), component).within(extent);
    }
    Ok((data.regroup(0, indexed, &[shape[..indexed].iter().product()]), rows.expand(places)))
}

fn gather_tuples<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let batch = s.attributes.int_or("batch_dims", 0)?;
    require!((0..64).contains(&batch), "'batch_dims' is {batch}");
    let (data, rows) = flatten_tuples(s, batch as usize)?;
    Ok(data.gather(0, rows))
}

fn scatter_tuples<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (data, rows) = flatten_tuples(s, 0)?;
    let shape = [&[rows.ty()?.elements()], &data.shape()?[1..]].concat();
    let indices = rows.flatten().leading(shape.len()).expand(shape.clone());
    Ok(scatter(s, data, 0, indices, s.input(2).reshape(shape))?.reshape(s.input(0).shape()?))
}

fn scatter_elements<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    scatter(s, s.input(0), s.axis_or(0)?, s.input(1), s.input(2))
}

fn scatter<'s>(s: &'s Site<'s>, data: Term<'s>, axis: usize, indices: Term<'s>, updates: Term<'s>) -> Result<Term<'s>> {
    let reductions = [
        ("none", Some(Combine::Replace)),
        ("add", Some(Combine::Add)),
        ("mul", Some(Combine::Mul)),
        ("max", Some(Combine::Max)),
        ("min", Some(Combine::Min)),
        ("mean", None),
    ];
    if let Some(combine) = s.attributes.choice("reduction", &reductions)? {
        return Ok(data.scatter(axis, indices, updates, combine));
    }
    let dtype = data.dtype()?;
    let wide = match dtype {
        DType::U64 => dtype,
        _ if dtype.is_float() => DType::F64,
        _ => DType::I64,
    };
    let sums = data.cast(wide).scatter(axis, indices, updates.cast(wide), Combine::Add);
    let counts =
        s.filled(1.0, wide, data.shape()?).scatter(axis, indices, s.filled(1.0, wide, updates.shape()?), Combine::Add);
    // The mean of integers rounds down.
    Ok((if dtype.is_float() { sums } else { sums - sums % counts } / counts).cast(dtype))
}

fn update_cache<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (cache, update, axis) = (s.input(0), s.input(1), s.axis_or(-2)?);
    let shape = update.shape_of_rank(axis + 1)?;
    let mut places = s.iota(&shape[axis]).leading(shape.len() - axis);
    places = s.optional_input(2).map_or(places, |starts| places + starts.leading(shape.len()));
    if s.attributes.choice("mode", &[("linear", false), ("circular", true)])? {
        places = places % &cache.extent(axis)?;
    }
    Ok(cache.scatter(axis, places.expand(shape), update, Combine::Replace))
}

fn one_hot<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let mut indices = s.input(0).cast(DType::I64);
    let depth = s.input(1).amount()?;
    let values = s.input(2);
    let rank = indices.rank()? + 1;
    let axis = axis(s.attributes.int_or("axis", -1)?, rank)?;
    if s.opset >= 11 {
        indices = (indices + &depth).only_where(indices.less(0.0), indices);
    }
    let is_on = s.iota(&depth).leading(rank - axis).equal(indices.unsqueeze(axis));
    Ok(values.pick(0, Dim::ONE).only_where(is_on, values.pick(0, Dim::ZERO)))
}
