//! Arithmetic on constants while compiling.

use rtvm_ir::{BinaryOp, Element, Op, Tensor, with_element};

/// How far an addend may exceed the sum that it is merged into. Beyond this it is there for its rounding, as in
/// `x + 2^23 - 2^23`.
const MOST_CANCELLATION: f64 = 1024.0;

/// The result of an operator that has one, unless it fails.
pub(crate) fn evaluate(op: &Op, operands: &[&Tensor]) -> Option<Tensor> {
    rtvm_ops::evaluate(op, operands).ok()?.pop()
}

/// `a op b`, as the one constant for two steps in a row. `None` if it would be larger than both, or if the first step's
/// addend would cancel.
pub(crate) fn merge(op: BinaryOp, a: &Tensor, b: &Tensor) -> Option<Tensor> {
    let elements = Op::Binary(op).infer(&[&a.ty(), &b.ty()]).ok()?[0].elements().extent();
    if elements > a.len().max(b.len()) {
        return None;
    }
    let merged = evaluate(&op.into(), &[a, b])?;
    if matches!(op, BinaryOp::Add | BinaryOp::Sub) {
        let addends = evaluate(&rtvm_ir::Expand { shape: merged.ty().shape }.into(), &[a])?.to_f64_vec();
        let cancels = |(addend, sum): (f64, f64)| addend.abs() > MOST_CANCELLATION * sum.abs().max(1.0);
        if addends.into_iter().zip(merged.to_f64_vec()).any(cancels) {
            return None;
        }
    }
    Some(merged)
}

pub(crate) fn all(constant: &Tensor, holds: impl Fn(f64) -> bool) -> bool {
    with_element!(constant.dtype(), T => constant.as_slice::<T>().iter().all(|x| holds(x.widen())))
}

/// It does not tell the two zeros apart.
pub(crate) fn is_all(constant: &Tensor, number: f64) -> bool {
    all(constant, |x| x == number)
}
