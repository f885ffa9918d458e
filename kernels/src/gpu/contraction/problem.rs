//! Convolution and matrix product as one problem: in each plane, `output[row, column]` is the sum over the depth of
//! `input[row, depth] * weights[column, depth]`.

use rtvm_ir::{Node, Op, Task, WindowAxis};
use rtvm_kir::Index;

use crate::fused::Expression;
use crate::gpu::operand;
use crate::gpu::window::read_by;
use crate::sliding;
use crate::steps::number;
use crate::view::Reaxis;

pub struct Problem {
    pub input: Expression,
    pub weights: Expression,
    pub output: Expression,
    /// The input's, if it holds integers and that is not known to be zero.
    pub zero_point: Option<Expression>,
    /// A convolution's groups, or a product's batch where each has weights of its own.
    pub planes: Vec<usize>,
    /// `[image, position..]`, or `[shared batch.., row]`.
    pub rows: Vec<usize>,
    /// The filters of a group.
    pub columns: usize,
    /// `[channel of a group, tap..]`.
    pub depth: Vec<usize>,
    /// A product has none, and its operands' axes are ordered as in this module's formula.
    pub window: Option<Vec<WindowAxis>>,
}

impl Problem {
    pub fn new(task: &Task, anchor: &Node) -> Problem {
        let [mut input, mut weights] = [0, 1].map(|at| operand::expression(task, anchor.inputs[at]));
        let output = operand::epilogue(task);
        let rank = output.shape.len();
        let (planes, rows, columns, depth, window);
        match &anchor.op {
            Op::Conv(conv) => {
                (planes, rows) = (vec![conv.groups], [&output.shape[..1], &output.shape[2..]].concat());
                (columns, depth) = (output.shape[1] / conv.groups, weights.shape[1..].to_vec());
                window = Some(sliding::axes(&task.graph, anchor));
            }
            Op::MatMul(product) => {
                let batch = rank - 2;
                let is_shared = weights.shape.iter().rev().skip(2).all(|&extent| extent == 1);
                let own = if is_shared { 0 } else { batch };
                operand::broadcast(&mut input, rank, &output.shape[..batch]);
                operand::broadcast(&mut weights, rank, &output.shape[..own]);
                input.reaxis(Reaxis::Swap(batch, batch + usize::from(product.transpose_a)));
                weights.reaxis(Reaxis::Swap(batch, batch + usize::from(!product.transpose_b)));
                (own..batch).for_each(|_| weights.reaxis(Reaxis::Remove(0)));
                (planes, rows) = (output.shape[..own].to_vec(), output.shape[own..=batch].to_vec());
                (columns, depth, window) = (output.shape[rank - 1], vec![input.shape[rank - 1]], None);
            }
            _ => unreachable!("chosen for contractions alone"),
        }
        let zero_point = anchor.inputs.get(2).filter(|&&value| number(&task.graph, value) != Some(0.0));
        let zero_point = zero_point.map(|&value| operand::expression(task, value));
        Problem { input, weights, output, zero_point, planes, rows, columns, depth, window }
    }

    /// What the input's padding holds, if not zero.
    pub fn padding(&self) -> Option<&Expression> {
        self.zero_point.as_ref().filter(|_| self.window.iter().flatten().any(|axis| axis.pad_begin + axis.pad_end > 0))
    }

    pub fn plane_count(&self) -> usize {
        self.planes.iter().product()
    }

    pub fn row_count(&self) -> usize {
        self.rows.iter().product()
    }

    /// The input's axis of channels, which is also the output's axis of columns.
    pub fn channel_axis(&self) -> usize {
        if self.window.is_some() { 1 } else { self.output.shape.len() - 1 }
    }

    /// The weights' axis of channels. Those of the taps follow it.
    pub fn weight_channel_axis(&self) -> usize {
        self.weights.shape.len() - self.depth.len()
    }

    /// The coordinates in the input or the output, before any window, where a plane has `channels`.
    fn locate(&self, plane: &[Index], row: &[Index], channel: &Index, channels: usize) -> Vec<Index> {
        match self.window {
            Some(_) => [&row[..1], &[&plane[0] * channels + channel], &row[1..]].concat(),
            None => [plane, row, std::slice::from_ref(channel)].concat(),
        }
    }

    pub fn input_at(&self, plane: &[Index], row: &[Index], depth: &[Index]) -> Vec<Index> {
        let at = self.locate(plane, row, &depth[0], self.depth[0]);
        self.window.as_ref().map_or_else(|| at.clone(), |axes| read_by(axes, &at, &depth[1..]))
    }

    pub fn weights_at(&self, plane: &[Index], column: &Index, depth: &[Index]) -> Vec<Index> {
        match self.window {
            Some(_) => [&[&plane[0] * self.columns + column], depth].concat(),
            None => [plane, std::slice::from_ref(column), depth].concat(),
        }
    }

    pub fn output_at(&self, plane: &[Index], row: &[Index], column: &Index) -> Vec<Index> {
        self.locate(plane, row, column, self.columns)
    }
}
