//! Gather as one more way to load a value, so that the elementwise templates serve it.

use rtvm_ir::{Graph, Node, Op, Task};
use rtvm_kir::{BufferId, Builder, Condition, Index, Mask, Var};

use crate::fused::Expression;
use crate::steps::{HELD_EXACTLY, check_types, number};
use crate::view::{Axis, Place, View, axes_of};

pub(crate) fn supports(graph: &Graph, node: &Node) -> Result<(), String> {
    let Op::Gather(gather) = node.op else { unreachable!("asked of Gather alone") };
    let extent = graph.ty(node.inputs[0]).extents()[gather.axis] as f64;
    match number(graph, node.inputs[1]) {
        Some(index) if !(-extent..extent).contains(&index) => Err("its index is out of range".into()),
        _ => check_types(graph, &node.outputs, &HELD_EXACTLY),
    }
}

/// The axes of the indices in an epilogue's loop nest, if it loads any.
pub(crate) fn index_axes<'a>(task: &Task, epilogue: &'a Expression) -> Option<&'a [Axis]> {
    let indices = task.anchor().filter(|anchor| matches!(anchor.op, Op::Gather(_)))?.inputs[1];
    epilogue.inputs.iter().find(|(input, _)| task.graph.inputs[*input] == indices).map(|(_, axes)| &axes[..])
}

pub(crate) enum Indices {
    Known(i64),
    /// With the word that is set when one is out of range.
    Loaded {
        view: View,
        fault: BufferId,
    },
}

/// The axis of the data that a Gather's indices run along.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gathered {
    axis: Axis,
    extent: usize,
}

impl Gathered {
    /// Also gives the data and the indices, by input number, with their axes in the result's loop nest. Neither
    /// moves along the other's axes. An index that is a constant of the task is no input.
    pub fn of(task: &Task, node: &Node) -> (Gathered, Vec<(usize, Vec<Axis>)>) {
        let Op::Gather(gather) = node.op else { unreachable!("asked of Gather alone") };
        let [data, indices] = [0, 1].map(|at| task.graph.ty(node.inputs[at]).extents());
        let operand = |at: usize, shape: &[usize]| {
            let input = task.input_number(node.inputs[at])?;
            Some((input, axes_of(shape, &task.inputs[input], shape.len())))
        };
        let still = |count: usize| vec![Axis::Strided(0); count];
        let (input, mut axes) = operand(0, &data).expect("an anchor's data is an input");
        let axis = axes[gather.axis];
        axes.splice(gather.axis..=gather.axis, still(indices.len()));
        let mut inputs = vec![(input, axes)];
        let around = |(input, axes)| (input, [still(gather.axis), axes, still(data.len() - gather.axis - 1)].concat());
        inputs.extend(operand(1, &indices).map(around));
        (Gathered { axis, extent: data[gather.axis] }, inputs)
    }

    pub fn load(&self, b: &mut Builder, place: &Place, data: &View, indices: &Indices) -> Var {
        let load = |b: &mut Builder, place: &Place| {
            let index = match indices {
                Indices::Known(index) => index.rem_euclid(self.extent as i64).into(),
                Indices::Loaded { view, fault } => self.checked_index(b, place, view, *fault),
            };
            let start = &data.start + self.axis.offset(b, &index);
            View { start, ..data.clone() }.load(b, place)
        };
        match indices {
            Indices::Loaded { view, .. } if view.axes[place.axis] != Axis::Strided(0) => place.by_lanes(b, load),
            _ => load(b, place),
        }
    }

    /// The place's index, counted from the start. One that is out of range is reported, and another taken.
    fn checked_index(&self, b: &mut Builder, place: &Place, indices: &View, fault: BufferId) -> Index {
        // A masked place may lie anywhere, and its index is read all the same.
        let offset = indices.offset(b, &place.coordinates);
        let offset = b.least(offset, b.len_of(indices.buffer) - 1);
        let offset = b.greatest(offset, 0);
        let index = b.load_index(indices.buffer, offset, self.extent + 1);
        let is_real = if let Mask::If(condition) = &place.mask { condition.clone() } else { Condition::default() };
        for outside in [index.below(-(self.extent as i64)), index.at_least(self.extent)] {
            b.when(is_real.clone().and(outside), |b| {
                let one = b.constant(place.ty(), 1.0);
                b.store(fault.at(0).masked(Mask::First(1.into())), one);
            });
        }
        let below_zero = b.least(&index, 0);
        let sign = b.greatest(below_zero, -1);
        let wrapped = b.least(index - sign * self.extent, self.extent - 1);
        b.greatest(wrapped, 0)
    }
}
