//! Reductions, softmax and norms, as the templates of CPUs and GPUs both see them.

use rtvm_ir::{Op, ReduceOp};
use rtvm_kir::BinaryOp;

use crate::fused::{Expression, collapse};
use crate::view::Reaxis;

/// Puts the operand and the epilogue over the same axes, as few as will do. Gives whether each of those is reduced.
pub fn align(op: &Op, input: &mut Expression, output: &mut Expression) -> Vec<bool> {
    let axes = match op {
        Op::Reduce(reduce) => reduce.axes.clone(),
        Op::Softmax(softmax) => vec![softmax.axis],
        Op::Norm(norm) => (norm.axis..input.shape.len()).collect(),
        _ => unreachable!("asked of reductions alone"),
    };
    if output.shape.len() < input.shape.len() {
        axes.iter().for_each(|&axis| output.reaxis(Reaxis::Insert(axis)));
    }
    let left = collapse(&mut [input, output], |a, b| axes.contains(&a) == axes.contains(&b));
    if left.is_empty() {
        [input, output].into_iter().for_each(|expression| expression.reaxis(Reaxis::Insert(0)));
        return vec![false];
    }
    left.iter().map(|axis| axes.contains(axis)).collect()
}

/// What takes an element into a total.
pub fn step(op: ReduceOp) -> BinaryOp {
    match op {
        ReduceOp::Sum | ReduceOp::Mean => BinaryOp::Add,
        ReduceOp::Prod => BinaryOp::Mul,
        ReduceOp::Max => BinaryOp::Max,
        ReduceOp::Min => BinaryOp::Min,
    }
}

/// The value that a total starts from.
pub fn identity(step: BinaryOp) -> f32 {
    match step {
        BinaryOp::Mul => 1.0,
        BinaryOp::Max => f32::NEG_INFINITY,
        BinaryOp::Min => f32::INFINITY,
        _ => 0.0,
    }
}
