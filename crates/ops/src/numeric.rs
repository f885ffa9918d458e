//! The rarer operators that no others can spell. Floats are computed in `f64`.

use std::f64::consts::TAU;

use itertools::Itertools;
use rtvm_ir::{CountGrams, Cumulative, DType, Fourier, Random, Running, Tensor};

use crate::number::Number;
use crate::reindex::strides;
use crate::{cast, random};

pub(crate) fn cumulative(op: Cumulative, x: &Tensor) -> Tensor {
    fn run<T: Number>(op: Cumulative, x: &Tensor, step: fn(T, T) -> T) -> Tensor {
        let stride = strides(x.shape())[op.axis];
        let mut values = cast(x, T::DTYPE).as_slice::<T>().to_vec();
        for block in values.chunks_mut(x.shape()[op.axis] * stride) {
            (stride..block.len()).for_each(|index| block[index] = step(block[index - stride], block[index]));
        }
        Tensor::from_vec(x.shape(), values)
    }

    match (op.op, x.dtype().is_float()) {
        (Running::Sum, true) => run::<f64>(op, x, Number::add),
        (Running::Prod, true) => run::<f64>(op, x, Number::mul),
        (Running::Sum, false) => run::<i64>(op, x, Number::add),
        (Running::Prod, false) => run::<i64>(op, x, Number::mul),
        (Running::LogSumExp, _) => run::<f64>(op, x, |a, b| match Number::maximum(a, b) {
            high if high.is_finite() => high + (a.min(b) - high).exp().ln_1p(),
            high => high,
        }),
    }
}

pub(crate) fn draw(op: Random, shape: &[usize]) -> Tensor {
    let uniform = |stream: u64| {
        random(DType::F32, shape, u64::from(op.seed) << 1 | stream).to_f64_vec().into_iter().map(|x| (x + 1.0) / 2.0)
    };
    if !op.normal {
        return Tensor::from_vec(shape, uniform(0).collect());
    }
    // Box and Muller's transform.
    let normal = uniform(0).zip(uniform(1)).map(|(u, v)| (-2.0 * (1.0 - u).ln()).sqrt() * (TAU * v).cos());
    Tensor::from_vec(shape, normal.collect())
}

type Complex = [f64; 2];

pub(crate) fn fourier(op: Fourier, x: &Tensor) -> Tensor {
    let n = x.shape()[x.rank() - 2];
    let (sign, scale) = if op.inverse { (1.0, n as f64) } else { (-1.0, 1.0) };
    let angles = (0..n).map(|k| sign * TAU * k as f64 / n as f64);
    let roots: Vec<Complex> = angles.map(|angle| [angle.cos(), angle.sin()]).collect();
    let values = x.to_f64_vec();
    let rows = values.as_chunks().0.chunks(n).flat_map(|row| transform(row, 1, &roots));
    Tensor::from_vec(x.shape(), rows.flatten().map(|part| part / scale).collect())
}

/// The transform of every `stride`th element of `x`, split by the smallest factor of its length.
fn transform(x: &[Complex], stride: usize, roots: &[Complex]) -> Vec<Complex> {
    let n = roots.len() / stride;
    let radix = (2..=n.isqrt()).find(|&factor| n.is_multiple_of(factor)).unwrap_or(n);
    let mut result = vec![[0.0; 2]; n];
    for part in 0..radix {
        let x = &x[part * stride..];
        let spectrum = if radix == n { &x[..1] } else { &transform(x, stride * radix, roots) };
        for (k, (sum, [a, b])) in result.iter_mut().zip(spectrum.iter().cycle()).enumerate() {
            let [c, d] = roots[part * k % n * stride];
            *sum = [sum[0] + (a * c - b * d), sum[1] + (a * d + b * c)];
        }
    }
    result
}

/// By elimination with partial pivoting.
pub(crate) fn determinant(x: &Tensor, shape: &[usize]) -> Tensor {
    let (n, mut values) = (x.shape()[x.rank() - 1], x.to_f64_vec());
    let one = |index: usize| {
        let mut rows: Vec<_> = values[index * n * n..][..n * n].chunks_mut(n.max(1)).collect();
        let mut product = 1.0;
        for column in 0..n {
            let best =
                (column..n).max_by(|&a, &b| rows[a][column].abs().total_cmp(&rows[b][column].abs())).unwrap_or(column);
            rows.swap(column, best);
            let (pivot, below) = rows[column..].split_first_mut().expect("the column has a row");
            product *= if best == column { pivot[column] } else { -pivot[column] };
            for row in below.iter_mut().filter(|row| row[column] != 0.0) {
                let factor = row[column] / pivot[column];
                row.iter_mut().zip(pivot.iter()).for_each(|(element, above)| *element -= factor * above);
            }
        }
        product
    };
    Tensor::from_vec(shape, (0..shape.iter().product()).map(one).collect())
}

pub(crate) fn count_grams(op: CountGrams, tokens: &Tensor, grams: &Tensor, shape: &[usize]) -> Tensor {
    let (row_len, gram_len) = (tokens.shape()[1], grams.shape()[1]);
    // One token is the same occurrence whatever is skipped after it.
    let widest = if gram_len == 1 { 1 } else { op.max_skip.min(row_len) + 1 };
    let mut result = Vec::with_capacity(shape.iter().product());
    for row in 0..shape[0] {
        let row = &tokens.as_slice::<i64>()[row * row_len..][..row_len];
        let occurrences = (1..=widest).flat_map(|step| {
            row.windows((gram_len - 1) * step + 1).map(move |window| window.iter().copied().step_by(step).collect_vec())
        });
        let counts = occurrences.counts();
        let count = |gram: &[i64]| counts.get(gram).map_or(0, |&count| count as i64);
        result.extend(grams.as_slice().chunks(gram_len).map(count));
    }
    Tensor::from_vec(shape, result)
}
