//! Widens the parts of a graph that work on integer codes: dequantising moves as late as it can, and quantising as early.
//!
//! No rewrite here changes a result, but that a contraction's sums become exact.

use rtvm_ir::{
    Coordinates, Dim, Gather, Graph, Interpolation, Node, Op, Pad, PadMode, Pool, PoolKind, Resize, Result, ValueId,
};

use super::{Coded, contraction, is_ordinary_scale, is_quantised};
use crate::rewrite::{Rewriter, rewrite};

/// Quantising moves ahead of so many nodes in a row at most, which bounds the recursion.
const MOST_MOVES: usize = 64;

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    if !is_quantised(graph) {
        return Ok(graph.clone());
    }
    rewrite(graph, |new, node| match &node.op {
        Op::Quantize => quantise(new, node, node.inputs[0], MOST_MOVES).map(Some),
        Op::Conv(_) | Op::ConvTranspose(_) | Op::MatMul(_) if node.inputs.len() == 2 => {
            contraction::in_integers(new, node, &graph.ty(node.output()).shape)
        }
        Op::Binary(_) => contraction::scaled_at_run_time(new, node),
        Op::Gather(gather) => gather_codes(new, node, *gather),
        Op::Pad(pad) => pad_codes(new, node, pad),
        _ => move_codes(new, node),
    })
}

/// The operands of which each element of the result is a copy. Any map that keeps their order commutes with the node.
pub(crate) fn moved_operands(node: &Node) -> &[ValueId] {
    match &node.op {
        Op::Concat(_) => &node.inputs,
        Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) => &node.inputs[..1],
        Op::Pool(pool) if picks_an_element(pool) => &node.inputs,
        Op::Resize(resize) if is_nearest(resize) => &node.inputs[..1],
        _ => &[],
    }
}

/// A window that holds only padding gives minus infinity, which has no code.
fn picks_an_element(Pool { kind, kernel, window, .. }: &Pool) -> bool {
    let reaches = |(axis, pads): (usize, &[Dim; 2])| {
        let most = if window.dilations[axis] == 1 { kernel[axis] - 1 } else { 0 };
        pads.iter().all(|pad| pad.as_usize().is_some_and(|pad| pad <= most))
    };
    *kind == PoolKind::Max && window.pads.iter().enumerate().all(reaches)
}

pub(crate) fn is_nearest(resize: &Resize) -> bool {
    !matches!(resize.interpolation, Interpolation::Linear | Interpolation::Cubic)
        && resize.coordinates != Coordinates::TfCropAndResize
        && !(resize.antialias || resize.exclude_outside)
}

/// `x` as the Quantize `node` would code it.
fn quantise(new: &mut Rewriter, node: &Node, x: ValueId, moves_left: usize) -> Result<ValueId> {
    let parameters = [node.inputs[1], node.inputs[2]];
    if let Some(coded) = Coded::behind(new, x).filter(|coded| coded.agrees(new, parameters)) {
        new.credit(coded.codes, node);
        return Ok(coded.codes);
    }
    let is_monotone = parameters.iter().all(|&parameter| new.shape(parameter).is_empty())
        && new.graph.constant(parameters[0]).is_some_and(is_ordinary_scale);
    // Codes that are only moved are requantised where they are made.
    let coded = Coded::behind(new, x).filter(|coded| coded.is_per_tensor(new) && new.is_used_once(coded.codes));
    // A maximum would pass on a NaN, which has lost that power once it is a code. Ahead of a slice there is more to do.
    let moves = |mover: &&Node| !moved_operands(mover).is_empty() && !matches!(mover.op, Op::Pool(_) | Op::Slice(_));
    let mover = new.producer(coded.map_or(x, |coded| coded.codes)).filter(moves);
    if let Some(mut mover) = mover.filter(|_| moves_left > 0 && is_monotone && new.is_used_once(x)).cloned() {
        for at in 0..moved_operands(&mover).len() {
            let mut part = mover.inputs[at];
            if let Some(Coded { scale, zero, .. }) = coded {
                part = new.add(node, Op::Dequantize, &[part, scale, zero])?;
            }
            mover.inputs[at] = quantise(new, node, part, moves_left - 1)?;
        }
        return Ok(new.push(mover)?[0]);
    }
    // A model that was trained for quantising holds float weights, and quantises them itself.
    new.compute(node, Op::Quantize, &[x, parameters[0], parameters[1]])
}

fn dequantise(new: &mut Rewriter, mover: Node, Coded { scale, zero, .. }: Coded) -> Result<Option<ValueId>> {
    let whole = mover.clone();
    let is_constant = mover.inputs.iter().all(|&input| new.graph.constant(input).is_some());
    let codes = if is_constant { new.compute(&whole, mover.op, &mover.inputs)? } else { new.push(mover)?[0] };
    new.add(&whole, Op::Dequantize, &[codes, scale, zero]).map(Some)
}

fn move_codes(new: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let parts: Option<Vec<_>> = moved_operands(node).iter().map(|&part| Coded::behind(new, part)).collect();
    let Some(parts @ &[first, ..]) = parts.as_deref() else { return Ok(None) };
    if !(first.is_per_tensor(new) && parts.iter().all(|part| part.agrees(new, [first.scale, first.zero]))) {
        return Ok(None);
    }
    let mut mover = node.clone();
    mover.inputs.iter_mut().zip(parts).for_each(|(input, part)| *input = part.codes);
    dequantise(new, mover, first)
}

fn pad_codes(new: &mut Rewriter, node: &Node, pad: &Pad) -> Result<Option<ValueId>> {
    let has_code = pad.mode != PadMode::Constant || new.number(node.inputs[1]) == Some(0.0);
    let Some(coded) = Coded::behind(new, node.inputs[0]).filter(|coded| has_code && coded.is_per_tensor(new)) else {
        return Ok(None);
    };
    dequantise(new, Node { inputs: vec![coded.codes, coded.zero], ..node.clone() }, coded)
}

/// A table stays 8-bit. Scales that differ between its rows are gathered with them.
fn gather_codes(new: &mut Rewriter, node: &Node, gather: Gather) -> Result<Option<ValueId>> {
    let Some(coded) = Coded::behind(new, node.inputs[0]) else { return Ok(None) };
    let (rank, indices) = (new.shape(coded.codes).len(), node.inputs[1]);
    let mut gathered = |parameter: ValueId| {
        let mut shape = new.shape(parameter).to_vec();
        let Some(axis) = (gather.axis + shape.len()).checked_sub(rank) else { return Ok(parameter) };
        if shape[axis] != Dim::ONE {
            return new.add(node, Gather { axis }, &[parameter, indices]);
        }
        shape.splice(axis..=axis, vec![Dim::ONE; new.shape(indices).len()]);
        new.reshape(node, parameter, shape)
    };
    let parameters = Coded { scale: gathered(coded.scale)?, zero: gathered(coded.zero)?, ..coded };
    dequantise(new, Node { inputs: vec![coded.codes, indices], ..node.clone() }, parameters)
}
