//! Internal to rtvm: every operator of the graph IR in plain Rust.
//!
//! This is the reference that generated kernels are checked against, the constant folder, and the host path for
//! operators that have no kernel. Those that [`uses_threads`] names use the current rayon pool.

mod checking;
mod contraction;
mod control;
mod convert;
mod dynamic;
mod elementwise;
mod error;
mod graph;
mod indexing;
mod normalization;
mod number;
mod numeric;
mod operand;
mod quantization;
mod reduction;
mod reindex;
mod resize;
mod sampling;
mod suppression;
mod window;

use rtvm_ir::{DType, Op, OpClass, Tensor, TensorType};

pub use checking::{random, relative_error};
pub use control::run_control;
pub use convert::cast;
pub use error::{Error, Result};
pub use graph::{run_graph, run_graph_with};
pub use operand::{is_untouched_outside, operand_buffer, read_operand, write_operand};

/// The results of `op`. Attributes that hold symbols are an error, but for those that the node binds.
pub fn evaluate(op: &Op, operands: &[&Tensor]) -> Result<Vec<Tensor>> {
    let types: Vec<_> = operands.iter().map(|operand| operand.ty()).collect();
    let types = op.infer(&types.iter().collect::<Vec<_>>())?;
    if let Some(symbol) = op.needs().first() {
        return Err(error::invalid!("the result {} depends on extents that are still open: {symbol}", types[0]));
    }
    let result = match op {
        Op::If(_) | Op::Loop(_) | Op::Scan(_) => {
            return run_control(op, operands, &mut |index, inputs| run_graph(&op.bodies()[index], inputs));
        }
        Op::Bind(_) => dynamic::bind(operands[0])?,
        Op::NonZero(_) => dynamic::non_zero(operands[0]),
        Op::NonMaxSuppression(op) => suppression::non_max_suppression(op, operands),
        _ => evaluate_as(op, operands, types[0].dtype, &types[0].extents())?,
    };
    Ok(vec![result])
}

/// Whether the operator has enough arithmetic for each element to share it between threads.
pub fn uses_threads(op: &Op) -> bool {
    op.class() == OpClass::Contraction || matches!(op, Op::RoiAlign(_) | Op::Sample(_))
}

/// The result of an operator that has no bodies and binds no symbols, given the type that its shape rule found.
pub fn evaluate_as(op: &Op, operands: &[&Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
    const SURELY_THERE: usize = 1 << 24;
    if let Op::Require(op) = op
        && operands[1].bytes().contains(&0)
    {
        return Err(error::invalid!("{}", op.message));
    }
    if shape.contains(&0) {
        return Ok(Tensor::from_bytes(dtype, shape, &[])?);
    }
    // A failed allocation would abort the process, so a shape that no memory holds is refused first.
    let bytes = shape.iter().product::<usize>() * dtype.size();
    let mut probe = Vec::<u8>::new();
    if bytes > SURELY_THERE && probe.try_reserve_exact(bytes).is_err() {
        return Err(Error::OutOfMemory(TensorType::new(dtype, shape.iter().copied())));
    }
    drop(std::hint::black_box(probe));
    let result = compute(op, operands, shape)?;
    Ok(if result.dtype() == dtype { result } else { cast(&result, dtype) })
}

/// The result, which is not empty, in whichever element type it was computed in.
fn compute(op: &Op, operands: &[&Tensor], shape: &[usize]) -> Result<Tensor> {
    let x = operands[0];
    Ok(match op {
        Op::Unary(op) => elementwise::unary(*op, x),
        Op::Binary(op) => elementwise::binary(*op, x, operands[1], shape)?,
        Op::Compare(op) => elementwise::compare(*op, x, operands[1], shape),
        Op::Where => elementwise::select([x, operands[1], operands[2]], shape),
        Op::Cast(_) | Op::Require(_) => x.clone(),
        Op::BatchNorm(op) => normalization::batch_norm(*op, x, [1, 2, 3, 4].map(|index| operands[index])),
        Op::Conv(op) if operands.len() == 3 => {
            contraction::exactly(operands, |x, w| contraction::conv(op, x, w, shape))
        }
        Op::MatMul(op) if operands.len() == 3 => {
            contraction::exactly(operands, |a, b| contraction::matmul(*op, a, b, shape))
        }
        Op::Conv(op) => contraction::conv(op, x, operands[1], shape),
        Op::MatMul(op) => contraction::matmul(*op, x, operands[1], shape),
        Op::Pool(op) => reduction::pool(op, x, shape),
        Op::Reduce(op) => reduction::reduce(op, x, shape)?,
        Op::Softmax(op) => reduction::softmax(op.axis, x),
        Op::Reshape(_) => x.reshaped(shape),
        Op::Transpose(op) => reindex::transpose(x, &op.perm),
        Op::Concat(op) => reindex::concat(op.axis, operands, shape)?,
        Op::Slice(op) => reindex::slice(op, x),
        Op::Pad(op) => reindex::pad(op, x, operands[1], shape)?,
        Op::Gather(op) => reindex::gather(op.axis, x, operands[1], shape)?,
        Op::Expand(_) => reindex::expand(x, shape),
        Op::Shape => Tensor::from_vec(shape, x.shape().iter().map(|&extent| extent as i64).collect()),
        Op::Norm(op) => normalization::norm(*op, x),
        Op::Attention(op) => normalization::attention(*op, operands)?,
        Op::ConvTranspose(op) => contraction::conv_transpose(op, x, operands[1], shape),
        Op::Resize(op) => resize::resize(op, x, operands[1])?,
        Op::ArgSort(op) => indexing::arg_sort(op, x, shape),
        Op::ArgPool(op) => indexing::arg_pool(&op.0, x, shape),
        Op::GatherElements(op) => indexing::gather_elements(op.axis, x, operands[1])?,
        Op::Scatter(op) => indexing::scatter(*op, x, operands[1], operands[2])?,
        Op::Sample(op) => sampling::sample(*op, x, operands[1], shape),
        Op::RoiAlign(op) => sampling::roi_align(*op, [x, operands[1], operands[2]], shape)?,
        Op::Cumulative(op) => numeric::cumulative(*op, x),
        Op::BitCast(op) => Tensor::from_bytes(op.to, shape, x.bytes())?,
        Op::Random(op) => numeric::draw(*op, shape),
        Op::Fourier(op) => numeric::fourier(*op, x),
        Op::CountGrams(op) => numeric::count_grams(*op, x, operands[1], shape),
        Op::Quantize => quantization::quantize(x, operands[1], operands[2], shape)?,
        Op::Dequantize => quantization::dequantize(x, operands[1], operands[2], shape)?,
        Op::Determinant => numeric::determinant(x, shape),
        Op::Bind(_) | Op::NonZero(_) | Op::NonMaxSuppression(_) | Op::If(_) | Op::Loop(_) | Op::Scan(_) => {
            unreachable!("{} finds its own shapes", op.name())
        }
    })
}
