//! Convolution and matrix product. Both multiply rows of one operand by a narrow panel copied from the other.

use rayon::prelude::*;
use rtvm_ir::{Conv, ConvTranspose, DType, MatMul, Tensor};

use crate::cast;
use crate::convert::map;
use crate::number::{Number, with_number};
use crate::reindex::{expand, strides, transpose};
use crate::window::{Tap, taps};

/// The columns in a panel. A row of as many sums vectorises, and fits the registers of any CPU.
const WIDTH: usize = 32;

type PanelRow<T> = [T; WIDTH];

/// The integer form of a contraction. An `f64` holds all its sums exactly, and multiplies faster than an `i64`.
pub(crate) fn exactly(operands: &[&Tensor], contract: impl FnOnce(&Tensor, &Tensor) -> Tensor) -> Tensor {
    let zero = operands[2].to_f64_vec()[0];
    cast(&contract(&map(&cast(operands[0], DType::F64), |x: f64| x - zero), operands[1]), DType::I64)
}

pub(crate) fn conv(op: &Conv, x: &Tensor, w: &Tensor, shape: &[usize]) -> Tensor {
    with_number!(x.dtype(), T => Tensor::from_vec(shape, conv_of::<T>(op, x, w, shape)))
}

fn conv_of<T: Number>(op: &Conv, x: &Tensor, w: &Tensor, shape: &[usize]) -> Vec<T> {
    let axes = op.window.axes(&x.shape()[2..], &w.shape()[2..], &shape[2..]);
    let (channels, plane): (usize, usize) = (w.shape()[1], x.shape()[2..].iter().product());
    let (filters, depth) = (shape[1] / op.groups, w.len() / shape[1]);
    let (x, w) = (cast(x, T::DTYPE), cast(w, T::DTYPE));
    let (x, w) = (x.as_slice::<T>(), w.as_slice::<T>());
    by_panels([shape[0], shape[1], shape[2..].iter().product()], |image, positions, sums| {
        let windows: Vec<_> = positions.map(|position| taps(&axes, position)).collect();
        let mut panel = vec![[T::ZERO; WIDTH]; depth];
        for (group, sums) in sums.chunks_mut(filters).enumerate() {
            for (channel, rows) in panel.chunks_mut(windows[0].len()).enumerate() {
                let input = &x[((image * op.groups + group) * channels + channel) * plane..][..plane];
                for (column, window) in windows.iter().enumerate() {
                    for (row, tap) in rows.iter_mut().zip(window) {
                        if let Tap::Inside(offset) = *tap {
                            row[column] = input[offset];
                        }
                    }
                }
            }
            multiply(&w[group * filters * depth..], &panel, sums);
        }
    })
}

pub(crate) fn conv_transpose(op: &ConvTranspose, x: &Tensor, w: &Tensor, shape: &[usize]) -> Tensor {
    if x.is_empty() {
        return Tensor::zeros(x.dtype(), shape);
    }
    // What each input position adds through each tap is a matrix product.
    let (channels, positions) = (x.shape()[1] / op.groups, strides(x.shape())[1]);
    let rows = w.len() / w.shape()[0];
    let shares = matmul(
        MatMul { transpose_a: true, transpose_b: false },
        &w.reshaped([op.groups, channels, rows]),
        &x.reshaped([shape[0], op.groups, channels, positions]),
        &[shape[0], op.groups, rows, positions],
    );
    // The taps are those of the convolution that goes the other way.
    let axes = op.window.axes(&shape[2..], &w.shape()[2..], &x.shape()[2..]);
    let windows: Vec<_> = (0..positions).map(|position| taps(&axes, position)).collect();
    with_number!(x.dtype(), T => {
        let mut sums = vec![T::ZERO; shape.iter().product()];
        let shares = shares.as_slice::<T>().chunks(windows[0].len() * positions);
        for (plane, shares) in sums.chunks_mut(strides(shape)[1]).zip(shares) {
            for (position, window) in windows.iter().enumerate() {
                for (index, tap) in window.iter().enumerate() {
                    if let Tap::Inside(offset) = *tap {
                        plane[offset] = plane[offset].add(shares[index * positions + position]);
                    }
                }
            }
        }
        Tensor::from_vec(shape, sums)
    })
}

pub(crate) fn matmul(op: MatMul, a: &Tensor, b: &Tensor, shape: &[usize]) -> Tensor {
    with_number!(a.dtype(), T => Tensor::from_vec(shape, matmul_of::<T>(op, a, b, shape)))
}

fn matmul_of<T: Number>(op: MatMul, a: &Tensor, b: &Tensor, shape: &[usize]) -> Vec<T> {
    let (batch, &[rows, columns]) = shape.split_last_chunk().expect("a product is a matrix");
    let mut perm: Vec<_> = (0..a.rank()).collect();
    if op.transpose_a {
        perm.swap(a.rank() - 2, a.rank() - 1);
    }
    let (a, b) = (cast(&transpose(a, &perm), T::DTYPE), cast(b, T::DTYPE));
    let depth = a.shape()[a.rank() - 1];
    let (depth_stride, column_stride) = if op.transpose_b { (1, depth) } else { (columns, 1) };
    let [a_matrices, b_matrices] = [&a, &b].map(|operand| broadcast_matrices(operand, batch));
    let (a, b) = (a.as_slice::<T>(), b.as_slice::<T>());
    by_panels([a_matrices.len(), rows, columns], |matrix, panel_columns, sums| {
        let b = &b[b_matrices[matrix] * depth * columns..];
        let mut panel = vec![[T::ZERO; WIDTH]; depth];
        for (k, row) in panel.iter_mut().enumerate() {
            for (element, column) in row.iter_mut().zip(panel_columns.clone()) {
                *element = b[k * depth_stride + column * column_stride];
            }
        }
        multiply(&a[a_matrices[matrix] * rows * depth..], &panel, sums);
    })
}

/// Which of the operand's matrices each one of the result's `batch` uses.
fn broadcast_matrices(operand: &Tensor, batch: &[usize]) -> Vec<usize> {
    let own = &operand.shape()[..operand.rank() - 2];
    let numbers = Tensor::from_vec(own, (0..own.iter().product::<usize>() as u64).collect());
    expand(&numbers, batch).as_slice::<u64>().iter().map(|&number| number as usize).collect()
}

/// Assembles a batch of matrices from panels, which `fill(matrix, columns, panel)` computes in parallel.
fn by_panels<T: Number>(
    [matrices, rows, columns]: [usize; 3],
    fill: impl Fn(usize, std::ops::Range<usize>, &mut [PanelRow<T>]) + Sync,
) -> Vec<T> {
    let per_matrix = columns.div_ceil(WIDTH);
    let columns_of = |panel: usize| panel * WIDTH..columns.min((panel + 1) * WIDTH);
    let mut panels = vec![[T::ZERO; WIDTH]; matrices * per_matrix * rows];
    let fill_panel =
        |index: usize, panel: &mut [PanelRow<T>]| fill(index / per_matrix, columns_of(index % per_matrix), panel);
    in_parallel(&mut panels, rows, &fill_panel);
    let mut result = Vec::with_capacity(matrices * rows * columns);
    for matrix in panels.chunks(per_matrix * rows) {
        for row in 0..rows {
            for panel in 0..per_matrix {
                result.extend_from_slice(&matrix[panel * rows + row][..columns_of(panel).len()]);
            }
        }
    }
    result
}

/// Takes a trait object, so that rayon is instantiated once for each element type.
fn in_parallel<T: Send>(items: &mut [T], chunk: usize, work: &(dyn Fn(usize, &mut [T]) + Sync)) {
    items.par_chunks_mut(chunk).enumerate().for_each(|(index, items)| work(index, items));
}

/// Each row of `sums` becomes the product of a row of `matrix` and `panel`.
#[inline(never)]
fn multiply<T: Number>(matrix: &[T], panel: &[PanelRow<T>], sums: &mut [PanelRow<T>]) {
    for (row, result) in sums.iter_mut().enumerate() {
        let mut sums = [T::ZERO; WIDTH];
        for (&factor, panel_row) in matrix[row * panel.len()..].iter().zip(panel) {
            for column in 0..WIDTH {
                sums[column] = sums[column].add(factor.mul(panel_row[column]));
            }
        }
        *result = sums;
    }
}
