//! Operators that move, repeat or drop elements.

use itertools::{Itertools, izip};
use rtvm_ir::{Combine, DType, Dim, Pad, PadMode, Slice, SliceAxis, UnaryOp};

use super::{Operator, operator};
use crate::axes::{axes, axis};
use crate::error::{Result, require};
use crate::site::Site;
use crate::term::Term;

pub(super) const OPERATORS: &[Operator] = &[
    operator("CenterCropPad", center_crop_pad),
    operator("Concat", concat),
    operator("DepthToSpace", depth_to_space),
    operator("Expand", |s| Ok(s.input(0).expand(s.input(1).extents()?))),
    operator("Pad", pad),
    operator("ReverseSequence", reverse_sequence),
    operator("Slice", slice),
    operator("SpaceToDepth", space_to_depth),
    operator("Split", split),
    operator("Tile", tile),
    operator("Transpose", |s| {
        let reversed = (0..s.input(0).rank()?).rev().collect();
        Ok(s.input(0).transpose(s.attributes.sizes("perm")?.unwrap_or(reversed)))
    }),
    operator("Trilu", triangle),
];

fn concat<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    // PyTorch joins an empty vector to a tensor of any rank.
    let mut parts = s.inputs();
    if parts.iter().any(|part| part.rank().is_ok_and(|rank| rank > 1)) {
        parts.retain(|part| part.shape().ok() != Some(vec![Dim::ZERO]));
    }
    Ok(s.concat(axis(s.attributes.required_int("axis")?, parts[0].rank()?)?, &parts))
}

fn center_crop_pad<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (mut x, listed, sizes) = (s.input(0), s.listed_axes()?, s.input(1).extents()?);
    require!(sizes.len() == listed.len(), "'shape' must have {} entries, found {sizes:?}", listed.len());
    for (axis, size) in listed.into_iter().zip(sizes) {
        let growth = size - x.extent(axis)?;
        let half = |amount: Dim| amount.maximum(&Dim::ZERO).div_floor(2);
        let before = half(growth.clone()) - half(-growth.clone());
        x = x.pad(axis, [before.clone(), growth - before], 0.0);
    }
    Ok(x)
}

fn reverse_sequence<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (x, shape) = (s.input(0), s.input(0).shape_of_rank(2)?);
    let batch = usize::from(s.attributes.flag_or("batch_axis", true)?);
    let time = usize::from(s.attributes.flag_or("time_axis", false)?);
    require!(time != batch, "'batch_axis' and 'time_axis' are both {time}");
    let steps = s.iota(&shape[time]).leading(shape.len() - time);
    let lengths = s.input(1).leading(shape.len() - batch);
    Ok(x.gather_elements(time, (lengths - 1.0 - steps).only_where(steps.less(lengths), steps).expand(shape)))
}

fn triangle<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (x, shape) = (s.input(0), s.input(0).shape_of_rank(2)?);
    let diagonals = s.diagonals(&shape[shape.len() - 2], &shape[shape.len() - 1]);
    let edge = s.optional_input(1).map_or_else(|| s.scalar(0.0, DType::I64), |k| k.reshape([]));
    let is_cut = if s.attributes.flag_or("upper", true)? { diagonals.less(edge) } else { diagonals.greater(edge) };
    Ok(x.only_where(!is_cut, 0.0))
}

/// The image's extents, the block size, and whether a channel's block is contiguous in depth.
fn blocks(s: &Site) -> Result<([Dim; 4], i64, bool)> {
    let (shape, size) = (s.input(0).sides()?, s.attributes.count("blocksize", None)?);
    Ok((shape, size, s.attributes.choice("mode", &[("DCR", false), ("CRD", true)])?))
}

fn depth_to_space<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let ([n, depth, h, w], size, channel_first) = blocks(s)?;
    let (c, b) = (depth.div_floor(size * size), Dim::from(size));
    let (split, perm) = if channel_first {
        ([&n, &c, &b, &b, &h, &w], [0, 1, 4, 2, 5, 3])
    } else {
        ([&n, &b, &b, &c, &h, &w], [0, 3, 4, 1, 5, 2])
    };
    Ok(s.input(0).reshape(split.map(Dim::clone)).transpose(perm).reshape([n, c, h * size, w * size]))
}

fn space_to_depth<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let ([n, c, h, w], size, channel_first) = blocks(s)?;
    let (h, w, b) = (h.div_floor(size), w.div_floor(size), Dim::from(size));
    let perm = if channel_first { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    Ok(s.input(0).reshape([&n, &c, &h, &b, &w, &b].map(Dim::clone)).transpose(perm).reshape([n, c * size * size, h, w]))
}

/// A vector for all `rank` axes, with `values` at the `listed` ones and `default` at the others.
fn for_each_axis<'s>(values: Term<'s>, listed: Term<'s>, rank: usize, default: i64) -> Term<'s> {
    values.site.indices(vec![default; rank]).scatter(0, listed, values, Combine::Replace)
}

fn pad<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let x = s.input(0);
    let rank = s.input(0).rank()?;
    let mut amounts = s.required_list("pads", 1, 11)?;
    let mut padded = (0..rank).collect_vec();
    if let Some(list) = s.list("axes", 3, 18)? {
        match list.as_integers() {
            Some(list) => padded = axes(&list, rank)?,
            None => {
                let sides = amounts.reshape([2.into(), list.extent(0)?]);
                amounts = s.concat(0, &[0, 1].map(|side| for_each_axis(sides.pick(0, side), list, rank, 0)));
            }
        }
    }
    let amounts = amounts.offsets()?;
    require!(amounts.len() == 2 * padded.len(), "'pads' must have {} entries, found {amounts:?}", 2 * padded.len());
    let mut pads = vec![[Dim::ZERO, Dim::ZERO]; rank];
    for (&axis, before, after) in izip!(&padded, &amounts, &amounts[padded.len()..]) {
        pads[axis] = [before.clone(), after.clone()];
    }
    let modes = [
        ("constant", PadMode::Constant),
        ("reflect", PadMode::Reflect),
        ("edge", PadMode::Edge),
        ("wrap", PadMode::Wrap),
    ];
    let op = Pad { mode: s.attributes.choice("mode", &modes)?, pads };
    if s.opset < 11 {
        return Ok(x.with(op, s.attributes.float_or("value", 0.0)?));
    }
    Ok(match s.optional_input(2).filter(|fill| fill.count().ok() != Some(0)) {
        Some(fill) => x.with(op, fill),
        None => x.with(op, 0.0),
    })
}

fn slice<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (mut x, shape) = (s.input(0), s.input(0).shape()?);
    let starts = s.required_list("starts", 1, 10)?;
    let ends = s.required_list("ends", 2, 10)?;
    let count = starts.count()?;
    let listed = s.list("axes", 3, 10)?.unwrap_or_else(|| s.iota(&count.into()));
    let steps = s.list("steps", 4, 10)?.unwrap_or_else(|| s.indices(vec![1; count]));
    let lengths = [count, ends.count()?, listed.count()?, steps.count()?];
    require!(lengths.iter().all_equal(), "'starts', 'ends', 'axes' and 'steps' differ in length: {lengths:?}");
    let (sliced, bounds) = match listed.as_integers() {
        Some(list) => (axes(&list, shape.len())?, [starts, ends, steps]),
        None => {
            let defaults = [(starts, 0), (ends, i64::MAX), (steps, 1)];
            (
                (0..shape.len()).collect(),
                defaults.map(|(given, default)| for_each_axis(given, listed, shape.len(), default)),
            )
        }
    };
    let mut ranges = shape.iter().map(SliceAxis::whole).collect_vec();
    let [starts, ends, steps] = bounds.map(Term::known_elements);
    for (place, (axis, start, end, step)) in izip!(sliced, starts?, ends?, steps?).enumerate() {
        let (extent, step) = (&shape[axis], step.and_then(|step| step.as_i64()));
        if let (Some(start), Some(end), Some(step)) = (start, end, step) {
            ranges[axis] = SliceAxis::resolve(extent, &start, &end, step)?;
            continue;
        }
        let bounds = bounds.map(|list| list.narrow(0, place, 1));
        let [start, len] = resolve_bounds(extent, bounds);
        if let Some(step) = step {
            let [start, len] = s.concat(0, &[start.max(0.0), len]).extents()?.try_into().expect("two were joined");
            ranges[axis] = SliceAxis { start, step, len };
        } else {
            let len = len.amount()?;
            x = x.gather(axis, s.iota(&len) * bounds[2] + start);
            ranges[axis] = SliceAxis::whole(&len);
        }
    }
    Ok(x.apply(Slice { axes: ranges }))
}

/// [`SliceAxis::resolve`] at run time: the first index and the length.
fn resolve_bounds<'s>(extent: &Dim, [start, end, step]: [Term<'s>; 3]) -> [Term<'s>; 2] {
    const FARTHEST: f64 = (1u64 << 48) as f64;
    let step = step.max(-FARTHEST).min(FARTHEST);
    let below = step.apply(UnaryOp::Sign).min(0.0);
    let place = |bound: Term<'s>| (bound + extent).only_where(bound.less(0.0), bound);
    let start = place(start).max(0.0).min(below + extent);
    let end = place(end).max(below).min(below + extent);
    [start, ((end - start + step - step.apply(UnaryOp::Sign)) / step).max(0.0)]
}

fn split<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (x, shape, count) = (s.input(0), s.input(0).shape()?, s.output_count() as i64);
    let axis = axis(s.attributes.int_or("axis", 0)?, shape.len())?;
    let extent = &shape[axis];
    s.attributes.only("num_outputs", count)?;
    let sizes = s.list("split", 1, 13)?.map(Term::extents).transpose()?.unwrap_or_else(|| {
        // From opset 18, the last part may be smaller.
        let size = extent.div_ceil(count);
        let last = if s.opset < 18 { size.clone() } else { extent - &size * (count - 1) };
        [vec![size; count as usize - 1], vec![last]].concat()
    });
    require!(sizes.len() as i64 == count, "expected the sizes of {count} outputs, found {sizes:?}");
    s.set_outputs(&parts(x, axis, &sizes)?)
}

/// Cuts an axis into parts of the given sizes.
pub(super) fn parts<'s>(x: Term<'s>, axis: usize, sizes: &[Dim]) -> Result<Vec<Term<'s>>> {
    let (extent, mut end) = (x.extent(axis)?, Dim::ZERO);
    let total = sizes.iter().fold(Dim::ZERO, |total, size| total + size);
    require!(
        total.may_equal(&extent),
        "the extent {extent} does not split into {} outputs of the sizes {sizes:?}",
        sizes.len()
    );
    // Where symbols leave it open, the reshape checks that nothing is left over.
    let x = x.regroup(axis, 1, &[total]);
    let part = |size: &Dim| {
        end = &end + size;
        x.narrow(axis, &end - size, size)
    };
    Ok(sizes.iter().map(part).collect())
}

fn tile<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (shape, repeats) = (s.input(0).shape()?, s.input(1).extents()?);
    require!(repeats.len() == shape.len(), "'repeats' must have {} entries, found {repeats:?}", shape.len());
    let paired = shape.iter().flat_map(|extent| [Dim::ONE, extent.clone()]).collect_vec();
    let repeated = repeats.iter().interleave(&shape).cloned().collect();
    Ok(s.input(0).reshape(paired).expand(repeated).reshape(izip!(&repeats, &shape).map(|(r, e)| r * e).collect_vec()))
}
