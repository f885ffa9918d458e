//! What the direct and Winograd's algorithm share: reading the input, packing weights and finishing sums, for floats
//! and for integers.
//!
//! Any integers can be widened to 16 bits with their zero point taken off, so that padding is zero and no product can
//! saturate. Bytes are multiplied as they are, which is faster, where the weights or the instructions rule saturation
//! out; the zero point's share is then taken off the sums, which is right only without padding.

use rtvm_ir::{DType, Node, Task};
use rtvm_kir::{BinaryOp, BufferId, Builder, Expr, Mask, Scalar, Type, Var};

use super::{Contraction, winograd};
use crate::cpu::tile::{Products, Tile};
use crate::fused::Fused;
use crate::lowered::Arguments;
use crate::steps::number;
use crate::view::{Axis, Place};
use crate::{Packing, Role};

/// The axes of an input of bytes, counted in words of four channels, if it lies in such words.
fn in_words(axes: &[Axis], channel_axis: usize, channels: usize) -> Option<Vec<Axis>> {
    let words = |bytes: usize| bytes.is_multiple_of(4).then_some(bytes / 4);
    let axis = |(at, &axis): (usize, &Axis)| match axis {
        Axis::Blocked { block, stride, extent } => {
            Some(Axis::Blocked { block: words(block)?, stride: words(stride)?, extent: extent / 4 })
        }
        Axis::Strided(stride) if at == channel_axis => (stride == 1).then_some(axis),
        Axis::Strided(stride) => words(stride).map(Axis::Strided),
    };
    words(channels).and_then(|_| axes.iter().enumerate().map(axis).collect())
}

impl Contraction {
    /// Takes an integer contraction from pairs to quads, where those are exact and Winograd's algorithm is no better.
    pub(super) fn try_quads(&mut self, task: &Task, anchor: &Node) {
        let Some(weights) = self.constant_weights.filter(|_| self.largest_weight.is_some()) else { return };
        let shift = if task.graph.ty(anchor.inputs[0]).dtype == DType::I8 { 128.0 } else { 0.0 };
        let has_offset = number(&task.graph, anchor.inputs[2]) != Some(-shift);
        let is_padded = self.axes.iter().any(|axis| axis.pad_begin + axis.pad_end > 0);
        let is_exact = task.inputs[weights].narrow || self.by_channel();
        let is_better = self.cpu.isa.has_dot_products() || is_exact && !winograd::applies(self);
        if is_better && !(has_offset && is_padded) {
            (self.products, self.shift, self.has_offset) = (Products::Quads, shift as f32, has_offset);
        }
    }

    /// The task's input that tiles can read where it lies, with its axes counted in steps.
    pub(super) fn input_in_place(&self, task: &Task) -> Option<(usize, Vec<Axis>)> {
        let (input, axes) = self.input.as_input(task)?;
        let channel_axis = self.batch_rank();
        if axes.iter().enumerate().any(|(at, axis)| at != channel_axis && matches!(axis, Axis::Blocked { .. })) {
            return None;
        }
        match self.products {
            Products::Floats => Some((input, axes.to_vec())),
            Products::Quads if self.shift == 0.0 && task.inputs[input].offset().is_multiple_of(4) => {
                Some((input, in_words(axes, channel_axis, self.channels())?))
            }
            _ => None,
        }
    }

    /// A word of local memory that holds the zero point in each byte, if sums must be corrected for it.
    pub(super) fn offset_word(&self, b: &mut Builder, arguments: &mut Arguments) -> Option<BufferId> {
        let zero_point = self.has_offset.then(|| self.load_zero_point(b, arguments))?;
        let shifted = b.with_constant(BinaryOp::Add, zero_point, self.shift);
        let (word, bytes) = self.local_operands(b, "zero_point", self.cpu.lanes);
        b.store(bytes.at(0), shifted);
        Some(word)
    }

    fn load_zero_point(&self, b: &mut Builder, arguments: &mut Arguments) -> Var {
        let anywhere = Place { coordinates: vec![0.into()], axis: 0, lanes: self.cpu.lanes, mask: Mask::All };
        self.zero_point.as_ref().expect("integers have a zero point").bind(b, arguments).load(b, &anywhere)
    }

    pub(super) fn is_integer(&self) -> bool {
        self.zero_point.is_some()
    }

    /// See [`Tile::by_channel`].
    pub(super) fn by_channel(&self) -> bool {
        self.is_integer() && self.cpu.isa.multiplies_by_channel()
    }

    pub(super) fn zeros(&self, b: &mut Builder, rows: usize, vectors: usize) -> Tile {
        Tile::zeros(b, self.products, self.cpu.lanes, rows, vectors).by_channel(self.by_channel())
    }

    /// The type of a tile's sums, and of its operands as it loads them.
    pub(super) fn sum_type(&self) -> Type {
        Type { scalar: self.products.sums(), lanes: self.cpu.lanes }
    }

    /// The channels that one step of a tile takes. They fill 32 bits.
    pub(super) fn step_channels(&self) -> usize {
        self.products.channels()
    }

    /// The bytes of one filter's packed weights for one step.
    pub(super) fn step_bytes(&self) -> usize {
        self.precision.storage().size()
    }

    /// Local memory for so many operands of steps: as a tile reads it, and as channels are stored into it.
    pub(super) fn local_operands(&self, b: &mut Builder, name: &str, steps: usize) -> (BufferId, BufferId) {
        let buffer = b.local(name, self.sum_type().scalar, steps);
        (buffer, b.alias(buffer, self.products.element()))
    }

    /// The constant weights, as a tile reads them. For integers, `packing` must end with the channels of a step.
    pub(super) fn packed_weights(&self, b: &mut Builder, arguments: &mut Arguments, packing: Packing) -> BufferId {
        let input = self.constant_weights.expect("only constants are packed");
        let integers =
            self.is_integer().then_some(if self.products == Products::Quads { DType::I8 } else { DType::I16 });
        let packing = if self.by_channel() { packing.in_planes(self.cpu.lanes) } else { packing };
        let buffer = arguments.buffer(b, Role::Packed { input, packing: packing.of_integers(integers) });
        if self.is_integer() { b.alias(buffer, Scalar::I32) } else { buffer }
    }

    pub(super) fn bind_input<'t>(&self, b: &mut Builder, arguments: &mut Arguments<'t>) -> Input<'t> {
        let zero_point = match self.products {
            Products::Pairs => Some(self.load_zero_point(b, arguments)),
            _ => (self.shift != 0.0).then(|| b.constant(Type::f32(self.cpu.lanes), -self.shift)),
        };
        Input { values: self.input.bind(b, arguments), zero_point }
    }

    /// A tile's sum as the epilogue takes it.
    pub(super) fn result(&self, b: &mut Builder, sum: Var) -> Var {
        if self.is_integer() && !self.stores_sums {
            b.define(Type::f32(self.cpu.lanes), Expr::ToFloat(sum))
        } else {
            sum
        }
    }
}

/// The input after its prologue, as tiles multiply it.
pub struct Input<'t> {
    values: Fused<'t>,
    zero_point: Option<Var>,
}

impl Input<'_> {
    pub fn load(&self, b: &mut Builder, place: &Place) -> Var {
        let value = self.values.load(b, place);
        self.zero_point.map_or(value, |zero_point| b.binary(BinaryOp::Sub, value, zero_point))
    }
}
