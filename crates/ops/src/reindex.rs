//! Operators that move elements. Each says, axis by axis, where in its operand the result's elements lie.

use rtvm_ir::{Pad, PadMode, Slice, Tensor, with_element};

use crate::{Error, Result};

/// For each index along one axis of the result, what it adds to the offset into the operand.
type Offsets = Vec<usize>;

/// An offset that stands for the fill value.
pub(crate) const OUTSIDE: usize = usize::MAX;

/// The row-major strides of `shape`.
pub(crate) fn strides(shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect()
}

pub(crate) fn strided(extent: usize, stride: usize) -> Offsets {
    (0..extent).map(|index| index * stride).collect()
}

/// The offset of each place in `shape`, in row-major order.
pub(crate) fn offsets(shape: &[usize], strides: &[usize]) -> Offsets {
    shape.iter().zip(strides).fold(vec![0], |outer, (&extent, &stride)| {
        outer.iter().flat_map(|&base| (0..extent).map(move |index| base + index * stride)).collect()
    })
}

/// The tensor with one axis for each entry of `axes`, whose elements are those of `x` at the summed offsets.
pub(crate) fn pick(x: &Tensor, axes: &[Offsets], fill: Option<&Tensor>) -> Tensor {
    fn walk(axes: &[&[usize]], base: usize, visit: &mut dyn FnMut(usize)) {
        match axes {
            [] => visit(base),
            [first, rest @ ..] => first.iter().for_each(|&offset| walk(rest, base.saturating_add(offset), visit)),
        }
    }

    let shape: Vec<_> = axes.iter().map(Vec::len).collect();
    let mut moving: Vec<&[usize]> = axes.iter().map(Vec::as_slice).filter(|offsets| *offsets != [0]).collect();
    let mut run = 1;
    while let Some(inner) = moving.pop_if(|axis| axis.iter().enumerate().all(|(index, &at)| at == index * run)) {
        run *= inner.len();
    }
    let last = if run == 1 { moving.pop() } else { None };
    with_element!(x.dtype(), T => {
        let source = x.as_slice::<T>();
        let fill = fill.map_or(T::default(), |fill| fill.as_slice()[0]);
        let mut result = Vec::with_capacity(shape.iter().product());
        walk(&moving, 0, &mut |base| match (last, source.get(base..).unwrap_or_default()) {
            (Some(last), source) => result.extend(last.iter().map(|&at| source.get(at).copied().unwrap_or(fill))),
            (None, []) => result.resize(result.len() + run, fill),
            (None, source) => result.extend_from_slice(&source[..run]),
        });
        Tensor::from_vec(shape, result)
    })
}

pub(crate) fn transpose(x: &Tensor, perm: &[usize]) -> Tensor {
    if perm.is_sorted() {
        return x.clone();
    }
    let strides = strides(x.shape());
    pick(x, &perm.iter().map(|&axis| strided(x.shape()[axis], strides[axis])).collect::<Vec<_>>(), None)
}

/// Broadcasts `x` to exactly `shape`.
pub(crate) fn expand(x: &Tensor, shape: &[usize]) -> Tensor {
    if x.len() == shape.iter().product::<usize>() {
        return x.reshaped(shape);
    }
    let own = [&vec![1; shape.len() - x.rank()], x.shape()].concat();
    let strides = strides(&own);
    let axis = |axis: usize| strided(shape[axis], if own[axis] == 1 { 0 } else { strides[axis] });
    pick(x, &(0..shape.len()).map(axis).collect::<Vec<_>>(), None)
}

pub(crate) fn slice(op: &Slice, x: &Tensor) -> Tensor {
    let axes = op.axes.iter().zip(strides(x.shape())).map(|(axis, stride)| {
        let start = axis.start.extent() as i64;
        (0..axis.len.extent() as i64).map(|index| (start + index * axis.step) as usize * stride).collect()
    });
    pick(x, &axes.collect::<Vec<_>>(), None)
}

pub(crate) fn pad(op: &Pad, x: &Tensor, fill: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let strides = strides(x.shape());
    let axes = op.pads.iter().enumerate().map(|(axis, pads)| {
        // Cropping comes first: what is mirrored or repeated is the part that is kept.
        let [before, after] = pads.each_ref().map(|pad| pad.as_i64().expect("a static result has static pads"));
        let first = before.min(0).saturating_neg();
        let kept = (x.shape()[axis] as i64 - first).saturating_add(after.min(0));
        if kept <= 0 && op.mode != PadMode::Constant {
            return Err(Error::NothingToPadWith { axis });
        }
        let offset = |index: i64| {
            let source = padded_index(op.mode, index - before.max(0), kept);
            source.map_or(OUTSIDE, |source| (first + source) as usize * strides[axis])
        };
        Ok((0..shape[axis] as i64).map(offset).collect())
    });
    Ok(pick(x, &axes.collect::<Result<Vec<_>>>()?, Some(fill)))
}

pub(crate) fn padded_index(mode: PadMode, index: i64, extent: i64) -> Option<i64> {
    match mode {
        PadMode::Constant => (0..extent).contains(&index).then_some(index),
        PadMode::Edge => Some(index.clamp(0, extent - 1)),
        PadMode::Wrap => Some(index.rem_euclid(extent)),
        PadMode::Reflect => {
            let period = (2 * extent - 2).max(1);
            let phase = index.rem_euclid(period);
            Some(phase.min(period - phase))
        }
    }
}

/// An index that may count from the end.
#[inline]
pub(crate) fn place(index: i64, extent: usize) -> Result<usize> {
    match usize::try_from(if index < 0 { index + extent as i64 } else { index }) {
        Ok(place) if place < extent => Ok(place),
        _ => Err(Error::Index { index, extent }),
    }
}

pub(crate) fn gather(axis: usize, data: &Tensor, indices: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let (extent, inner) = (data.shape()[axis], strides(data.shape())[axis]);
    let offset = |index: i64| Ok(place(index, extent)? * inner);
    let indices = indices.to_indices().expect("the shape rule admits only index types");
    let picked = indices.into_iter().map(offset).collect::<Result<_>>()?;
    let outer = strided(data.shape()[..axis].iter().product(), extent * inner);
    Ok(pick(data, &[outer, picked, strided(inner, 1)], None).reshaped(shape))
}

pub(crate) fn concat(axis: usize, parts: &[&Tensor], shape: &[usize]) -> Result<Tensor> {
    let rows: usize = shape[..axis].iter().product();
    let mut bytes = Vec::with_capacity(parts.iter().map(|part| part.bytes().len()).sum());
    for row in 0..rows {
        for part in parts {
            let width = part.bytes().len() / rows;
            bytes.extend_from_slice(&part.bytes()[row * width..][..width]);
        }
    }
    Ok(Tensor::from_shared(parts[0].dtype(), shape, std::sync::Arc::new(bytes), 0)?)
}
