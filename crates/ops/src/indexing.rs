//! Operators that find, read or write elements by their indices.

use std::cmp::Reverse;

use rtvm_ir::{ArgSort, Combine, DType, Pool, Scatter, Tensor, with_element};

use crate::number::{Number, widened, with_number};
use crate::reindex::{expand, offsets, place, strides};
use crate::window::{Tap, taps};
use crate::{Result, cast};

pub(crate) fn arg_sort(op: &ArgSort, x: &Tensor, shape: &[usize]) -> Tensor {
    let extent = x.shape()[op.axis];
    let count = shape[op.axis];
    let inner = strides(shape)[op.axis];
    let (x, mut result) = (widened(x), vec![0; shape.iter().product()]);
    let mut line = Vec::with_capacity(2 * count);
    for (block, result) in result.chunks_mut(count * inner).enumerate() {
        for first in 0..inner {
            with_number!(x.dtype(), T => {
                let keys = &x.as_slice::<T>()[block * extent * inner + first..];
                let flipped = if op.descending { u64::MAX } else { 0 };
                least(&mut line, (0..extent).map(|index| (keys[index * inner].rank() ^ flipped, index)), count);
            });
            line.iter().enumerate().for_each(|(rank, &(_, index))| result[rank * inner + first] = index as i64);
        }
    }
    Tensor::from_vec(shape, result)
}

/// Fills `line` with the `count` least of the keys, in order. Each comes with its index, and those rise.
fn least(line: &mut Vec<(u64, usize)>, mut keys: impl Iterator<Item = (u64, usize)>, count: usize) {
    let halve = |line: &mut Vec<(u64, usize)>| {
        let (_, &mut (bar, _), _) = line.select_nth_unstable(count - 1);
        line.truncate(count);
        bar
    };
    line.clear();
    line.extend(keys.by_ref().take(2 * count));
    // Once there are enough, most keys are turned away by one comparison.
    let mut bar = halve(line);
    for key in keys {
        if key.0 < bar {
            line.push(key);
            if line.len() == 2 * count {
                bar = halve(line);
            }
        }
    }
    halve(line);
    line.sort_unstable();
}

pub(crate) fn arg_pool(op: &Pool, x: &Tensor, shape: &[usize]) -> Tensor {
    let axes = op.window.axes(&x.shape()[2..], &op.kernel, &shape[2..]);
    let plane = strides(x.shape())[1];
    let positions = strides(shape)[1];
    let values = x.to_f64_vec();
    let mut result = vec![0; shape.iter().product()];
    for position in 0..positions {
        let window = taps(&axes, position);
        for (channel, outputs) in result.chunks_mut(positions).enumerate() {
            let inside =
                window.iter().filter_map(|tap| if let Tap::Inside(offset) = *tap { Some(offset) } else { None });
            let value = |offset: usize| values[channel * plane + offset];
            outputs[position] = inside.min_by_key(|&offset| Reverse(value(offset).rank())).unwrap_or(0) as i64;
        }
    }
    Tensor::from_vec(shape, result)
}

/// Where in some data a row of indices points.
#[derive(Clone, Copy)]
struct Pointers {
    start: usize,
    /// What the next column adds, and what the next index does.
    step: usize,
    stride: usize,
    extent: usize,
}

impl Pointers {
    /// For indices that are known to be in range.
    fn offsets(self, indices: &[i64]) -> impl Iterator<Item = usize> {
        indices.iter().enumerate().map(move |(column, &index)| {
            let index = if index < 0 { index + self.extent as i64 } else { index };
            self.start + column * self.step + index as usize * self.stride
        })
    }
}

/// Shows `visit` each row of the indices, which it has checked. They may lack the data's last axes.
fn each_row(data: &[usize], axis: usize, indices: &Tensor, mut visit: impl FnMut(Pointers, &[i64])) -> Result<()> {
    let mut steps = strides(data);
    steps.truncate(indices.rank());
    let (extent, stride) = (data[axis], std::mem::take(&mut steps[axis]));
    let (last, wide) = (indices.rank() - 1, cast(indices, DType::I64));
    let rows = wide.as_slice::<i64>().chunks(indices.shape()[last].max(1));
    for (row, start) in rows.zip(offsets(&indices.shape()[..last], &steps)) {
        // Only an index out of range leaves a sign bit, and this takes no branch for each.
        let margins = |&index: &i64| index.wrapping_add(extent as i64) | (extent as i64 - 1).wrapping_sub(index);
        if row.iter().map(margins).fold(0, |all, margins| all | margins) < 0 {
            row.iter().try_for_each(|&index| place(index, extent).map(drop))?;
        }
        visit(Pointers { start, step: steps[last], stride, extent }, row);
    }
    Ok(())
}

pub(crate) fn gather_elements(axis: usize, data: &Tensor, indices: &Tensor) -> Result<Tensor> {
    with_element!(data.dtype(), T => {
        let source = data.as_slice::<T>();
        let mut result = Vec::with_capacity(indices.len());
        each_row(data.shape(), axis, indices, |pointers, row| {
            result.extend(pointers.offsets(row).map(move |offset| source[offset]));
        })?;
        Ok(Tensor::from_vec(indices.shape(), result))
    })
}

pub(crate) fn scatter(op: Scatter, data: &Tensor, indices: &Tensor, updates: &Tensor) -> Result<Tensor> {
    // One index stands for a whole run of the last axes, where it is broadcast over them.
    let is_whole = |axis: &usize| indices.shape()[*axis] == 1 && updates.shape()[*axis] == data.shape()[*axis];
    let rank = data.rank() - (op.axis + 1..data.rank()).rev().take_while(is_whole).count();
    let indices = expand(&indices.reshaped(&indices.shape()[..rank]), &updates.shape()[..rank]);
    let (run, updates) = (strides(data.shape())[rank - 1], widened(updates));
    with_number!(data.dtype(), T => {
        let combine: Option<fn(T, T) -> T> = match op.combine {
            Combine::Replace => None,
            Combine::Add => Some(Number::add),
            Combine::Mul => Some(Number::mul),
            Combine::Max => Some(Number::maximum),
            Combine::Min => Some(Number::minimum),
        };
        let mut result = widened(data).as_slice::<T>().to_vec();
        let mut runs = updates.as_slice::<T>().chunks(run);
        each_row(data.shape(), op.axis, &indices, |pointers, row| {
            for (offset, new) in pointers.offsets(row).zip(&mut runs) {
                match (combine, &mut result[offset..][..run]) {
                    (Some(combine), old) => old.iter_mut().zip(new).for_each(|(old, &new)| *old = combine(*old, new)),
                    (None, [old]) => *old = new[0],
                    (None, old) => old.copy_from_slice(new),
                }
            }
        })?;
        Ok(Tensor::from_vec(data.shape(), result))
    })
}
