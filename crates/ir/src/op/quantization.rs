//! Between real numbers and their integer codes. The passes spell both operators out, so neither needs a kernel.

use super::rules::{Operands, check_integer, check_same_dtype};
use crate::error::ensure;
use crate::{DType, Result, TensorType, broadcast_shapes};

pub(super) fn infer_quantize([x, scale, zero]: Operands<3>) -> Result<TensorType> {
    check_same_dtype(x, scale)?;
    infer(x, scale, zero, zero.dtype)
}

pub(super) fn infer_dequantize([codes, scale, zero]: Operands<3>) -> Result<TensorType> {
    check_same_dtype(codes, zero)?;
    infer(codes, scale, zero, DType::F32)
}

fn infer(x: &TensorType, scale: &TensorType, zero: &TensorType, dtype: DType) -> Result<TensorType> {
    ensure!(scale.dtype == DType::F32, "expected an f32 scale, found {scale}");
    check_integer(zero)?;
    Ok(TensorType { dtype, shape: broadcast_shapes(&x.shape, &broadcast_shapes(&scale.shape, &zero.shape)?)? })
}
