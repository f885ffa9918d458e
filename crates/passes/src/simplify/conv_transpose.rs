//! Turns a transposed convolution into a dense one, with a set of filters for each phase of the stride.
//!
//! Along an axis of stride `s`, the outputs `q * s + r` of one phase `r` take every `s`-th tap, so they are an ordinary
//! convolution of the input. The phases come out as channels, and views interleave them.

use itertools::Itertools;
use rtvm_ir::{
    Cast, Concat, Conv, ConvTranspose, DType, Dim, Expand, Graph, Node, Op, Pad, PadMode, Result, Slice, SliceAxis,
    Transpose, ValueId, Window,
};

use crate::rewrite::{Rewriter, rewrite};

/// Bounds the nodes and the zeros that one axis can bring. What is beyond stays with the reference operator.
const LARGEST_STEP: usize = 256;

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |new, node| as_dense(new, node, &graph.ty(node.output()).shape))
}

/// The result, of this shape. Given the operands of an integer convolution, it is the sums as floats.
pub(super) fn as_dense(new: &mut Rewriter, node: &Node, shape: &[Dim]) -> Result<Option<ValueId>> {
    let Op::ConvTranspose(op) = &node.op else { return Ok(None) };
    let Some(weights) = new.graph.ty(node.inputs[1]).static_shape().filter(|shape| !shape.contains(&0)) else {
        return Ok(None);
    };
    let axes: Option<Vec<_>> = weights[2..].iter().enumerate().map(|(at, &kernel)| Axis::new(op, at, kernel)).collect();
    axes.filter(|_| !shape.contains(&Dim::ZERO))
        .map(|axes| expand(new, node, op.groups, &weights, &axes, shape))
        .transpose()
}

struct Axis {
    kernel: usize,
    stride: usize,
    dilation: usize,
    /// Tap `k` of the kernel is tap `k / phases` of filter `k % phases`.
    phases: usize,
    taps: usize,
    /// Of the dense convolution.
    spacing: usize,
    pads: [usize; 2],
    /// The interleaved elements before the first that is wanted.
    skipped: usize,
}

impl Axis {
    fn new(op: &ConvTranspose, at: usize, kernel: usize) -> Option<Self> {
        let (stride, dilation) = (op.window.strides[at], op.window.dilations[at]);
        let [before, after] = [op.window.pads[at][0].as_usize()?, op.window.pads[at][1].as_usize()?];
        if stride.max(dilation) > LARGEST_STEP {
            return None;
        }
        let period = (1..=stride).find(|period| (period * dilation).is_multiple_of(stride))?;
        let (phases, taps, spacing) = (period.min(kernel), kernel.div_ceil(period), period * dilation / stride);
        let mut axis = Self { kernel, stride, dilation, phases, taps, spacing, pads: [0; 2], skipped: 0 };
        // The positions that the padding drops whole are not computed.
        let reach = (taps - 1) * spacing;
        let dropped = if axis.is_in_order() { (before / stride).min(reach) } else { 0 };
        let end = ((kernel - 1) * dilation + 1).checked_add(op.output_padding[at])?.saturating_sub(after);
        axis.pads = [reach - dropped, end.div_ceil(stride).saturating_sub(1)];
        axis.skipped = before - dropped * stride;
        Some(axis)
    }

    /// Whether filter `r` gives phase `r`, for every phase.
    fn is_in_order(&self) -> bool {
        self.stride == 1 || (self.dilation == 1 && self.phases == self.stride)
    }
}

fn expand(
    new: &mut Rewriter,
    node: &Node,
    groups: usize,
    weights: &[usize],
    axes: &[Axis],
    shape: &[Dim],
) -> Result<ValueId> {
    let window = Window {
        strides: vec![1; axes.len()],
        dilations: axes.iter().map(|axis| axis.spacing).collect(),
        pads: axes.iter().map(|axis| axis.pads.map(Dim::from)).collect(),
    };
    let mut dense = Node { op: Conv { window, groups }.into(), ..node.clone() };
    dense.inputs[1] = filters(new, node, groups, weights, axes)?;
    let is_integer = dense.is_integer_contraction();
    let mut y = new.push(dense)?[0];
    if is_integer {
        y = new.add(node, Cast { to: DType::F32 }, &[y])?;
    }

    // From `[N, groups, phases.., filters, positions..]` to `[N, groups, filters, (positions, phases)..]`.
    let positions = new.shape(y)[2..].to_vec();
    if axes.iter().any(|axis| axis.stride > 1) {
        let outer = [shape[0].clone()].into_iter().chain((groups > 1).then(|| groups.into())).collect_vec();
        let (first, rank) = (outer.len(), axes.len());
        let phases = axes.iter().map(|axis| axis.phases.into()).collect();
        y = new.reshape(node, y, [outer, phases, vec![weights[1].into()], positions.clone()].concat())?;
        for (at, axis) in axes.iter().enumerate().filter(|(_, axis)| !axis.is_in_order()) {
            y = sort_phases(new, node, y, axis, first + at, first + rank + 1 + at)?;
        }
        let pairs = (first..first + rank).flat_map(|phase| [phase + rank + 1, phase]);
        y = new.add(node, Transpose { perm: (0..first).chain([first + rank]).chain(pairs).collect() }, &[y])?;
        let spatial = positions.iter().zip(axes).map(|(positions, axis)| positions * axis.stride);
        y = new.reshape(node, y, shape[..2].iter().cloned().chain(spatial).collect())?;
    }
    let starts = [0, 0].into_iter().chain(axes.iter().map(|axis| axis.skipped));
    let wanted = starts.zip(shape).map(|(start, len)| SliceAxis { start: start.into(), step: 1, len: len.clone() });
    if new.shape(y) == shape { Ok(y) } else { new.add(node, Slice { axes: wanted.collect() }, &[y]) }
}

/// From `[C, M / groups, kernel..]` to `[groups * phases * M / groups, C / groups, taps..]`, the taps reversed.
fn filters(new: &mut Rewriter, node: &Node, groups: usize, weights: &[usize], axes: &[Axis]) -> Result<ValueId> {
    let dims = |extents: Vec<usize>| extents.into_iter().map(Dim::from).collect_vec();
    let (channels, rank) = (weights[0] / groups, axes.len());
    let rounding = [0, 0].into_iter().chain(axes.iter().map(|axis| axis.phases * axis.taps - axis.kernel));
    let w = pad_with_zeros(new, node, node.inputs[1], rounding.map(|after| [0, after]).collect())?;
    let pairs = axes.iter().flat_map(|axis| [axis.taps, axis.phases]);
    let w = new.reshape(node, w, dims([groups, channels, weights[1]].into_iter().chain(pairs).collect()))?;
    let mut reversed = new.whole_axes(w);
    for taps in reversed[3..].iter_mut().step_by(2) {
        (taps.start, taps.step) = (&taps.len - 1, -1);
    }
    let w = new.compute(node, Slice { axes: reversed }, &[w])?;
    let every_other = |first: usize| (0..rank).map(move |at| first + 2 * at);
    let perm = [0].into_iter().chain(every_other(4)).chain([2, 1]).chain(every_other(3)).collect();
    let w = new.compute(node, Transpose { perm }, &[w])?;
    let count = groups * weights[1] * axes.iter().map(|axis| axis.phases).product::<usize>();
    new.reshape(node, w, dims([count, channels].into_iter().chain(axes.iter().map(|axis| axis.taps)).collect()))
}

/// With dilation, or a kernel shorter than the stride, filter `k` starts at output `k * dilation`: in some phase, and
/// some positions late. The phases that no filter gives are zero.
fn sort_phases(
    new: &mut Rewriter,
    node: &Node,
    y: ValueId,
    axis: &Axis,
    phases: usize,
    positions: usize,
) -> Result<ValueId> {
    let mut part = new.whole_axes(y);
    part[phases].len = Dim::ONE;
    let zero = new.add_number(0.0, new.graph.ty(y).dtype);
    let zeros = new.add(node, Expand { shape: part.iter().map(|axis| axis.len.clone()).collect() }, &[zero])?;
    let mut parts = vec![zeros; axis.stride];
    for filter in 0..axis.phases {
        let mut own = part.clone();
        own[phases].start = filter.into();
        let mut x = new.add(node, Slice { axes: own }, &[y])?;
        let mut delay = vec![[0; 2]; part.len()];
        delay[positions][0] = filter * axis.dilation / axis.stride;
        if delay[positions][0] > 0 {
            let delayed = pad_with_zeros(new, node, x, delay)?;
            x = new.add(node, Slice { axes: part.clone() }, &[delayed])?;
        }
        parts[filter * axis.dilation % axis.stride] = x;
    }
    new.add(node, Concat { axis: phases }, &parts)
}

fn pad_with_zeros(new: &mut Rewriter, node: &Node, x: ValueId, pads: Vec<[usize; 2]>) -> Result<ValueId> {
    let zero = new.add_number(0.0, new.graph.ty(x).dtype);
    new.compute(
        node,
        Pad { mode: PadMode::Constant, pads: pads.into_iter().map(|pads| pads.map(Dim::from)).collect() },
        &[x, zero],
    )
}
