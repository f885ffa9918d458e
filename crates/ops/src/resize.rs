//! Resizing, one axis after another.

use rtvm_ir::{DType, Resize, Tensor};

use crate::reindex::{gather, strides};
use crate::{Result, cast};

pub(crate) fn resize(op: &Resize, x: &Tensor, geometry: &Tensor) -> Result<Tensor> {
    let mut x = x.clone();
    for taps in op.taps(x.shape(), geometry)? {
        let mut shape = x.shape().to_vec();
        shape[taps.axis] = taps.indices[0].len();
        let read = |indices: &[usize]| {
            let indices = Tensor::from_vec([indices.len()], indices.iter().map(|&index| index as i64).collect());
            gather(taps.axis, &x, &indices, &shape)
        };
        if taps.is_gather() {
            x = read(&taps.indices[0])?;
            continue;
        }
        let (mut sums, inner) = (vec![0.0; shape.iter().product()], strides(&shape)[taps.axis]);
        for (indices, weights) in taps.indices.iter().zip(&taps.weights) {
            let values = cast(&read(indices)?, DType::F64);
            let runs = sums.chunks_mut(inner).zip(values.as_slice::<f64>().chunks(inner));
            for ((sums, values), &weight) in runs.zip(weights.iter().cycle()).filter(|run| *run.1 != 0.0) {
                sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += f64::from(weight) * value);
            }
        }
        x = Tensor::from_vec(shape, sums);
    }
    Ok(x)
}
