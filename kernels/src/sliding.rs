//! Sliding windows, as the templates of CPUs and GPUs both see them.

use rtvm_ir::{Graph, Node, Op, PoolKind, WindowAxis};
use rtvm_kir::{BinaryOp, Builder, Expr, Index, Var};

/// The axes of a convolution's window, or a pooling's.
pub fn axes(graph: &Graph, node: &Node) -> Vec<WindowAxis> {
    let spatial = |value| graph.ty(value).extents().split_off(2);
    let (window, kernel) = match &node.op {
        Op::Conv(conv) => (&conv.window, spatial(node.inputs[1])),
        Op::Pool(pool) => (&pool.window, pool.kernel.clone()),
        _ => unreachable!("asked of windows alone"),
    };
    window.axes(&spatial(node.inputs[0]), &kernel, &spatial(node.output()))
}

/// A window that takes each of `extent` positions alone.
pub fn pointwise(extent: usize) -> WindowAxis {
    WindowAxis { input: extent, output: extent, kernel: 1, stride: 1, dilation: 1, pad_begin: 0, pad_end: 0 }
}

/// The input position that a tap of an output reads.
pub fn source(axis: &WindowAxis, output: &Index, tap: &Index) -> Index {
    output * axis.stride + tap * axis.dilation - axis.pad_begin
}

/// The input positions that so many consecutive outputs span, padding included.
pub fn span(axis: &WindowAxis, outputs: usize) -> usize {
    (outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1
}

/// The taps of an output that read positions in `from..to`.
pub fn taps_within(b: &mut Builder, axis: &WindowAxis, output: &Index, from: i64, to: i64) -> (Index, Index) {
    let first = source(axis, output, &0.into());
    let mut taps_before = |position: i64| {
        let distance = b.greatest(Index::from(position) - &first, 0);
        let taps = b.quotient(&(distance + (axis.dilation - 1)), axis.dilation);
        b.least(taps, axis.kernel)
    };
    (taps_before(from), taps_before(to))
}

/// For each axis, the taps of an output that are not in the padding.
pub fn taps_inside(b: &mut Builder, axes: &[WindowAxis], outputs: &[Index]) -> Vec<(Index, Index)> {
    axes.iter().zip(outputs).map(|(axis, at)| taps_within(b, axis, at, 0, axis.input as i64)).collect()
}

/// How a window that keeps channels apart combines its taps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Combination {
    Max,
    Average {
        count_padding: bool,
    },
    /// A depthwise convolution's.
    Weighted,
}

impl Combination {
    pub fn of(op: &Op) -> Combination {
        match op {
            Op::Pool(pool) if pool.kind == PoolKind::Max => Combination::Max,
            Op::Pool(pool) => Combination::Average { count_padding: pool.count_include_pad },
            _ => Combination::Weighted,
        }
    }

    /// What a total starts from, and what padding stands for.
    pub fn identity(self) -> f32 {
        if self == Combination::Max { f32::NEG_INFINITY } else { 0.0 }
    }

    /// Takes one tap into a total.
    pub fn take(self, b: &mut Builder, total: Var, value: Var, weight: Option<Var>) {
        let op = if self == Combination::Max { BinaryOp::Max } else { BinaryOp::Add };
        b.set(total, weight.map_or(Expr::Binary(op, value, total), |weight| Expr::Fma(value, weight, total)));
    }

    /// For an average, the positions along an axis that it counts.
    fn counted(self, axis: &WindowAxis) -> Option<(i64, i64)> {
        match self {
            Combination::Average { count_padding: true } => {
                Some((-(axis.pad_begin as i64), (axis.input + axis.pad_end) as i64))
            }
            Combination::Average { count_padding: false } => Some((0, axis.input as i64)),
            _ => None,
        }
    }

    /// For an average, the taps of an output that it counts along each axis.
    pub fn counted_taps(self, b: &mut Builder, axes: &[WindowAxis], outputs: &[Index]) -> Option<Vec<(Index, Index)>> {
        let taps = |(axis, at)| self.counted(axis).map(|(from, to)| taps_within(b, axis, at, from, to));
        axes.iter().zip(outputs).map(taps).collect()
    }
}
