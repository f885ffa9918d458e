//! Operators whose data decides an extent.

use rtvm_ir::{DType, Tensor};

use crate::error::invalid;
use crate::{Result, cast};

pub(crate) fn bind(x: &Tensor) -> Result<Tensor> {
    match x.as_slice::<i64>() {
        values if values.iter().all(|&value| value >= 0) => Ok(x.clone()),
        values => Err(invalid!("expected extents or counts that are not negative, found {values:?}")),
    }
}

pub(crate) fn non_zero(x: &Tensor) -> Tensor {
    let flags = cast(x, DType::Bool);
    let flags = flags.as_slice::<bool>();
    // Each place is written down, and kept by moving on. A branch would seldom be foreseen.
    let (mut places, mut count) = (vec![0; flags.iter().filter(|&&flag| flag).count() + 1], 0);
    for (place, &flag) in flags.iter().enumerate() {
        places[count] = place as i64;
        count += usize::from(flag);
    }
    places.truncate(count);
    // From the last axis on, each takes its remainder from the places, which are left as the first's indices.
    places.resize(x.rank() * count, 0);
    for (axis, &extent) in x.shape().iter().enumerate().skip(1).rev() {
        let (rests, indices) = places.split_at_mut(axis * count);
        for (rest, index) in rests[..count].iter_mut().zip(indices) {
            (*rest, *index) = (*rest / extent as i64, *rest % extent as i64);
        }
    }
    Tensor::from_vec([x.rank(), count], places)
}
