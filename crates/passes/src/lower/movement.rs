//! Spells padding, resizing and reversing as views, Concats, and Gathers with constant indices.
//!
//! Each function gives `None` to leave its node to the reference operator, which also reports what is wrong with one.

use itertools::Itertools;
use rtvm_ir::{
    BinaryOp, Concat, Conv, DType, Dim, Expand, Gather, Node, Op, Pad, Resize, ResizeTaps, Result, Slice, SliceAxis,
    Tensor, ValueId,
};

use crate::constants;
use crate::rewrite::Rewriter;

/// Each tap is a pass over the result.
const MOST_TAPS: usize = 8;
/// Bounds the tables of indices.
const LONGEST_AXIS: usize = 1 << 24;
/// A CPU's kernel has code of its own for each way in which a window can overhang the end of a row.
const MOST_OVERHANGS: usize = 64;

pub(super) fn pad(new: &mut Rewriter, node: &Node, op: &Pad) -> Result<Option<ValueId>> {
    let mut x = node.inputs[0];
    for (axis, pads) in op.pads.iter().enumerate().rev().filter(|(_, pads)| **pads != [Dim::ZERO, Dim::ZERO]) {
        // The reference says where each index leads, with -1 for the fill value.
        let extent = new.shape(x)[axis].extent();
        let along_axis = Pad { mode: op.mode, pads: vec![pads.clone()] };
        let padded = (&pads[0] + &pads[1] + extent).extent();
        let Some(indices) = (padded <= LONGEST_AXIS).then(|| moved_indices(along_axis.into(), extent)).flatten() else {
            return Ok(None);
        };
        // What is kept is one part, so that it is moved whole or not at all.
        let added = pads.each_ref().map(|pad| pad.as_i64().unwrap_or(0).clamp(0, padded as i64) as usize);
        let (before, rest) = indices.split_at(added[0]);
        let (middle, after) = rest.split_at(rest.len().saturating_sub(added[1]));
        let mut parts = Vec::new();
        for run in [before, middle, after].into_iter().filter(|run| !run.is_empty()) {
            parts.push(if run[0] < 0 {
                filling(new, node, node.inputs[1], x, axis, run.len())?
            } else {
                pick(new, node, x, axis, run)?
            });
        }
        x = if let [only] = parts[..] { only } else { new.add(node, Concat { axis }, &parts)? };
    }
    Ok(Some(x))
}

fn moved_indices(op: Op, extent: usize) -> Option<Vec<i64>> {
    let indices = (extent <= LONGEST_AXIS).then(|| Tensor::from_vec([extent], (0..extent as i64).collect()))?;
    constants::evaluate(&op, &[&indices, &Tensor::scalar(-1i64)])?.to_indices()
}

/// Whether the window reaches so far into a row's padding that the padding is better written out.
pub(super) fn overhangs_much(Conv { window, .. }: &Conv) -> bool {
    let last = window.pads.len() - 1;
    window.pads[last].iter().any(|pad| pad.extent() / window.strides[last].max(window.dilations[last]) > MOST_OVERHANGS)
}

pub(super) fn conv_of_padded_rows(new: &mut Rewriter, node: &Node, conv: &Conv) -> Result<ValueId> {
    let (mut conv, mut inputs, last) = (conv.clone(), node.inputs.to_vec(), conv.window.pads.len() - 1);
    let [before, after] = std::mem::replace(&mut conv.window.pads[last], [Dim::ZERO, Dim::ZERO]);
    let zero = inputs.get(2).copied().unwrap_or_else(|| new.add_number(0.0, DType::F32));
    let mut border = |len: Dim| (len != Dim::ZERO).then(|| filling(new, node, zero, inputs[0], 2 + last, len.extent()));
    let parts: Vec<_> = [border(before), Some(Ok(inputs[0])), border(after)].into_iter().flatten().try_collect()?;
    inputs[0] = new.add(node, Concat { axis: 2 + last }, &parts)?;
    new.add(node, conv, &inputs)
}

/// One number in the shape of `x`, but `len` long on the axis.
fn filling(new: &mut Rewriter, node: &Node, number: ValueId, x: ValueId, axis: usize, len: usize) -> Result<ValueId> {
    let mut shape = new.shape(x).to_vec();
    shape[axis] = len.into();
    let fill = new.reshape(node, number, Vec::new())?;
    new.add(node, Expand { shape }, &[fill])
}

pub(super) fn reversing_slice(new: &mut Rewriter, node: &Node, op: &Slice) -> Result<Option<ValueId>> {
    if op.axes.iter().any(|range| range.len.extent() > LONGEST_AXIS) {
        return Ok(None);
    }
    let mut x = node.inputs[0];
    for (axis, SliceAxis { start, step, len }) in op.axes.iter().enumerate() {
        let indices = (0..len.extent() as i64).map(|index| start.extent() as i64 + index * step);
        x = pick(new, node, x, axis, &indices.collect_vec())?;
    }
    Ok(Some(x))
}

pub(super) fn resize(new: &mut Rewriter, node: &Node, op: &Resize) -> Result<Option<ValueId>> {
    let mut x = node.inputs[0];
    let input = new.graph.ty(x).extents();
    let geometry =
        new.graph.constant(node.inputs[1]).filter(|_| op.shape.iter().all(|extent| extent.extent() <= LONGEST_AXIS));
    let axes = geometry.and_then(|geometry| op.taps(&input, geometry).ok());
    let Some(axes) = axes.filter(|axes| axes.iter().all(|taps| taps.indices.len() <= MOST_TAPS)) else {
        return Ok(None);
    };

    // The last axis is the slowest to gather along, so it goes first, while an enlarged image is still small.
    let mut repeats = vec![1; input.len()];
    for taps in axes.iter().rev() {
        let (first, factor) = (&taps.indices[0], taps.indices[0].len() / input[taps.axis]);
        let repeated = (0..input[taps.axis]).flat_map(|index| std::iter::repeat_n(index, factor));
        if taps.is_gather() && first.iter().copied().eq(repeated) {
            repeats[taps.axis] = factor;
        } else {
            x = weighted_sum(new, node, x, taps)?;
        }
    }
    if repeats.iter().any(|&factor| factor > 1) {
        let paired = |repeat: fn(usize) -> usize| {
            let axes = new.shape(x).iter().zip(&repeats);
            axes.flat_map(|(extent, &factor)| {
                [extent.clone()].into_iter().chain((factor > 1).then(|| repeat(factor).into()))
            })
            .collect_vec()
        };
        let (narrow, wide) = (paired(|_| 1), paired(|factor| factor));
        x = new.reshape(node, x, narrow)?;
        x = new.add(node, Expand { shape: wide }, &[x])?;
    }
    new.reshape(node, x, op.shape.clone()).map(Some)
}

fn weighted_sum(new: &mut Rewriter, node: &Node, x: ValueId, taps: &ResizeTaps) -> Result<ValueId> {
    let (axis, len) = (taps.axis, taps.indices[0].len());
    // Where runs of neighbours read the same elements, those are gathered once, and one pass weighs all the taps.
    let is_run = |&run: &usize| {
        len.is_multiple_of(run) && taps.indices.iter().flat_map(|all| all.chunks(run)).all(|run| run.iter().all_equal())
    };
    // Along the last axis, a run would be too short for the vectors.
    let takes_runs = !taps.is_gather() && axis + 1 < new.shape(x).len();
    let run = (2..=len).rfind(is_run).filter(|_| takes_runs).unwrap_or(1);
    let spliced = |shape: &[Dim], extents: &[usize]| {
        [&shape[..axis], &extents.iter().map(|&extent| extent.into()).collect_vec(), &shape[axis + 1..]].concat()
    };
    let mut sum = None;
    for (indices, weights) in taps.indices.iter().zip(&taps.weights) {
        let mut term = pick(new, node, x, axis, &indices.iter().step_by(run).map(|&index| index as i64).collect_vec())?;
        let mut shape = vec![1; new.shape(x).len() - axis];
        shape[0] = len / run;
        if run > 1 {
            term = new.reshape(node, term, spliced(new.shape(x), &[len / run, 1]))?;
            shape.insert(1, run);
        }
        if !taps.is_gather() {
            let weights = new.graph.add_constant("weights", Tensor::from_vec(shape, weights.clone()));
            term = new.add(node, BinaryOp::Mul, &[term, weights])?;
        }
        sum = Some(sum.map_or(Ok(term), |sum| new.add(node, BinaryOp::Add, &[sum, term]))?);
    }
    new.reshape(node, sum.expect("an axis has a tap"), spliced(new.shape(x), &[len]))
}

/// The elements of `x` at these indices along the axis: a view if they rise evenly.
fn pick(new: &mut Rewriter, node: &Node, x: ValueId, axis: usize, indices: &[i64]) -> Result<ValueId> {
    let step = match indices.iter().tuple_windows().map(|(a, b)| b - a).all_equal_value() {
        Ok(step @ 1..) => step,
        Err(None) => 1,
        _ => {
            let indices = new.graph.add_constant("indices", Tensor::from_vec([indices.len()], indices.to_vec()));
            return new.add(node, Gather { axis }, &[x, indices]);
        }
    };
    let mut axes = new.whole_axes(x);
    let range = SliceAxis { start: indices[0].into(), step, len: indices.len().into() };
    if std::mem::replace(&mut axes[axis], range) == axes[axis] { Ok(x) } else { new.add(node, Slice { axes }, &[x]) }
}
