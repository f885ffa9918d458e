//! One loop nest for convolutions and matrix products.

use rtvm_ir::{MatMul, Node, Op, Task, WindowAxis};

use crate::fused::Expression;
use crate::sliding::{self, pointwise};
use crate::view::Reaxis;

pub struct Nest {
    /// `[batch.., channel, window..]`
    pub input: Expression,
    /// `[batch.., filter, channel, tap..]`
    pub weights: Expression,
    /// `[batch.., filter, window..]`
    pub output: Expression,
    /// Two or more. The last runs along a row, the one before across rows.
    pub axes: Vec<WindowAxis>,
    pub groups: usize,
}

impl Nest {
    pub fn of(task: &Task, anchor: &Node) -> Nest {
        let [input, weights] = [0, 1].map(|at| Expression::of(task, anchor.inputs[at]));
        let mut nest = Nest { input, weights, output: Expression::epilogue(task), axes: vec![], groups: 1 };
        match &anchor.op {
            Op::Conv(conv) => {
                (nest.axes, nest.groups) = (sliding::axes(&task.graph, anchor), conv.groups);
                nest.weights.reaxis(Reaxis::Insert(0));
            }
            Op::MatMul(product) => nest.take_rows_as_pixels(product),
            _ => unreachable!("chosen for contractions alone"),
        }
        let batch = nest.output.shape.len() - nest.axes.len() - 1;
        nest.join_rows(batch);
        if nest.axes.len() == 1 {
            nest.axes.insert(0, pointwise(1));
            nest.reaxis_window(Reaxis::Insert, batch + 1);
        }
        nest
    }

    fn take_rows_as_pixels(&mut self, product: &MatMul) {
        let Nest { input, weights, output, .. } = self;
        let rank = output.shape.len();
        for (matrices, is_transposed) in [(input, product.transpose_a), (weights, product.transpose_b), (output, false)]
        {
            matrices.raise_rank(rank);
            if !is_transposed {
                matrices.reaxis(Reaxis::Swap(rank - 2, rank - 1));
            }
        }
        self.weights.reaxis(Reaxis::Insert(rank));
        self.axes = vec![pointwise(self.output.shape[rank - 1])];
    }

    /// Rows that a window of one tap reads in order are one long row, which cuts into better tiles.
    fn join_rows(&mut self, batch: usize) {
        while let [.., outer, inner] = self.axes[..] {
            let at = batch + self.axes.len() - 1;
            let is_pointwise = [outer, inner].iter().all(|axis| *axis == pointwise(axis.input));
            if !is_pointwise || !self.input.steps_as_one(at) || !self.output.steps_as_one(at) {
                break;
            }
            self.reaxis_window(Reaxis::Remove, at);
            self.axes.splice(self.axes.len() - 2.., [pointwise(outer.input * inner.input)]);
        }
    }

    /// Changes an axis of the window in all three tensors. `at` is its number in the input.
    fn reaxis_window(&mut self, change: fn(usize) -> Reaxis, at: usize) {
        self.input.reaxis(change(at));
        self.output.reaxis(change(at));
        self.weights.reaxis(change(at + 1));
    }
}
