//! Reading and writing tensors a vector at a time. A vector lies wholly inside its tensor or wholly outside, where it
//! touches no memory; so padding lanes are never read, and a template needs no special case for an edge.

use num_integer::gcd;
use rtvm_ir::{Task, ValueId};
use rtvm_kir::{Access, Builder, CHUNK_BYTES, Condition, Expr, Index, Mask, Scalar, Type, Var};

use super::packed::Packed;
use crate::Role;
use crate::fused::{Expression, Fused};
use crate::lowered::Arguments;
use crate::view::{Axis, Place, View};

/// The expression of a value that an anchor reads.
pub fn expression(task: &Task, value: ValueId) -> Expression {
    unblocked(Expression::of(task, value))
}

pub fn epilogue(task: &Task) -> Expression {
    unblocked(Expression::epilogue(task))
}

/// With a stride for each blocked axis whose elements are all consecutive, as in channels-last.
fn unblocked(mut expression: Expression) -> Expression {
    let tensors = expression.output.iter_mut().chain(expression.inputs.iter_mut().map(|(_, axes)| axes));
    for axis in tensors.flatten() {
        if matches!(*axis, Axis::Blocked { block, stride, extent } if block >= extent || block == stride) {
            *axis = Axis::Strided(1);
        }
    }
    expression
}

/// Gives a stack of matrices this rank and these leading extents. Where it is broadcast, its stride is zero.
pub fn broadcast(matrices: &mut Expression, rank: usize, leading: &[usize]) {
    matrices.raise_rank(rank);
    matrices.shape[..leading.len()].copy_from_slice(leading);
}

/// The axis along which a tensor's elements are neighbours in memory.
pub fn contiguous_axis(axes: &[Axis]) -> Option<usize> {
    axes.iter().position(|axis| matches!(axis, Axis::Strided(1) | Axis::Blocked { .. }))
}

/// The contiguous axis of the expression's output, or else of its largest input.
pub fn main_axis(expression: &Expression) -> Option<usize> {
    let broadcasts = |axes: &&Vec<Axis>| axes.iter().filter(|&&axis| axis == Axis::Strided(0)).count();
    contiguous_axis(expression.all_axes().min_by_key(broadcasts)?)
}

/// The most lanes that divide all of these numbers.
pub fn lanes_dividing(numbers: impl IntoIterator<Item = usize>) -> usize {
    numbers.into_iter().fold(CHUNK_BYTES, gcd)
}

/// The most lanes of a vector along this axis.
pub fn most_lanes(expression: &Expression, axis: usize) -> usize {
    lanes_dividing(expression.all_axes().filter_map(|axes| axes[axis].block()).chain([expression.shape[axis]]))
}

/// A vector's place, which may be outside the tensor. Its coordinate along `axis` is a multiple of `lanes`.
#[derive(Clone)]
pub struct Spot {
    pub coordinates: Vec<Index>,
    pub axis: usize,
    pub lanes: usize,
    /// Where this does not hold, the spot counts as outside.
    pub guard: Condition,
}

impl Spot {
    pub fn new(coordinates: Vec<Index>, axis: usize, lanes: usize) -> Spot {
        Spot { coordinates, axis, lanes, guard: Condition::default() }
    }

    pub fn guarded(self, guard: Condition) -> Spot {
        Spot { guard: self.guard.and(guard), ..self }
    }

    fn place(&self, mask: Mask) -> Place {
        Place { coordinates: self.coordinates.clone(), axis: self.axis, lanes: self.lanes, mask }
    }
}

/// The loads made so far in one body of code, so that none is made twice.
#[derive(Default)]
pub struct Loads(Vec<(Access, Var)>);

impl Loads {
    fn load(&mut self, b: &mut Builder, access: Access, lanes: usize) -> Var {
        if let Some(&(_, var)) = self.0.iter().find(|(known, _)| *known == access) {
            return var;
        }
        let scalar = Some(b.element_of(access.buffer)).filter(|stored| stored.bytes() < 4 && access.stride != 0);
        let scalar = scalar.unwrap_or(Scalar::F32);
        let var = b.load(Type { scalar, lanes }, access.clone());
        self.0.push((access, var));
        var
    }
}

/// What an operand needs from memory at a spot, still in its storage types. Work that does not need it hides the wait.
pub struct Fetched {
    spot: Spot,
    inputs: Vec<Var>,
}

/// A tensor, or an expression over tensors, inside one kernel.
pub struct Operand<'t> {
    shape: Vec<usize>,
    inputs: Vec<View>,
    /// `None` if the operand is its one input as that lies in memory.
    fused: Option<Fused<'t>>,
}

impl<'t> Operand<'t> {
    pub fn bind(b: &mut Builder, arguments: &mut Arguments<'t>, expression: &Expression) -> Operand<'t> {
        let fused = expression.bind(b, arguments);
        let is_stored = expression.output.is_none() && expression.as_input(arguments.task).is_some();
        let inputs = fused.input_views().cloned().collect();
        Operand { shape: expression.shape.clone(), inputs, fused: (!is_stored).then_some(fused) }
    }

    /// A buffer that holds a tensor with these strides.
    pub fn stored(b: &mut Builder, arguments: &mut Arguments, role: Role, axes: &[(usize, usize)]) -> Operand<'t> {
        let (shape, axes): (_, Vec<_>) = axes.iter().map(|&(extent, stride)| (extent, Axis::Strided(stride))).unzip();
        Operand { shape, inputs: vec![arguments.view(b, role, &axes)], fused: None }
    }

    pub fn packed(b: &mut Builder, arguments: &mut Arguments, weights: &Packed) -> Operand<'t> {
        let role = Role::Packed { input: weights.input, packing: weights.packing.clone() };
        Operand::stored(b, arguments, role, &weights.axes)
    }

    pub fn inside(&self, b: &Builder, spot: &Spot) -> Condition {
        self.inside_along(b, spot, |_| true)
    }

    fn inside_along(&self, b: &Builder, spot: &Spot, matters: impl Fn(usize) -> bool) -> Condition {
        let bounds = spot.coordinates.iter().zip(&self.shape).enumerate().filter(|&(axis, _)| matters(axis));
        bounds
            .fold(spot.guard.clone(), |all, (_, (at, &extent))| all.and(at.at_least(0)).and(b.below(at, extent as i64)))
    }

    /// The access to the tensor itself, for an operand that is not computed.
    pub fn access(&self, b: &mut Builder, spot: &Spot) -> Access {
        let inside = self.inside(b, spot);
        access(b, &self.inputs[0], spot, inside)
    }

    pub fn fetch(&self, b: &mut Builder, spot: Spot, loads: &mut Loads) -> Fetched {
        let load = |view: &View| {
            // Heeding only its own axes lets one load of a broadcast input serve many spots.
            let inside =
                self.inside_along(b, &spot, |axis| self.fused.is_none() || view.axes[axis] != Axis::Strided(0));
            let access = access(b, view, &spot, inside);
            loads.load(b, access, spot.lanes)
        };
        Fetched { inputs: self.inputs.iter().map(load).collect(), spot }
    }

    /// The value as `scalar`. Outside the tensor it is `padding`, or unspecified.
    pub fn value(&self, b: &mut Builder, fetched: &Fetched, scalar: Scalar, padding: Option<f32>) -> Var {
        let value = self.evaluate(b, fetched, None);
        let value = b.join(scalar, &[value]);
        match padding {
            Some(padding) if padding.to_bits() != 0 || self.fused.is_some() => {
                b.only_if(self.inside(b, &fetched.spot), value, padding)
            }
            _ => value,
        }
    }

    /// The value as the type of `padding`, a vector that stands in for it outside the tensor.
    pub fn value_or(&self, b: &mut Builder, fetched: &Fetched, padding: Var) -> Var {
        let value = self.value(b, fetched, b.type_of(padding).scalar, None);
        b.choose(self.inside(b, &fetched.spot), value, padding)
    }

    pub fn load(&self, b: &mut Builder, spot: Spot, loads: &mut Loads, padding: Option<f32>) -> Var {
        let fetched = self.fetch(b, spot, loads);
        self.value(b, &fetched, Scalar::F32, padding)
    }

    /// For an operand of one element: that in every lane.
    pub fn splat(&self, b: &mut Builder, ty: Type) -> Var {
        let spot = Spot::new(vec![Index::default(); self.shape.len().max(1)], 0, 1);
        let number = self.load(b, spot, &mut Loads::default(), None);
        b.lanes(ty.scalar, vec![(number, 0); ty.lanes])
    }

    fn evaluate(&self, b: &mut Builder, fetched: &Fetched, anchored: Option<Var>) -> Var {
        let Some(fused) = &self.fused else { return fetched.inputs[0] };
        let inputs: Vec<Var> = fetched.inputs.iter().map(|&input| b.join(Scalar::F32, &[input])).collect();
        fused.evaluate_with(b, &fetched.spot.place(Mask::If(self.inside(b, &fetched.spot))), anchored, &inputs)
    }

    /// For an epilogue: computes the task's result from the anchor's, and stores it.
    pub fn finish(&self, b: &mut Builder, fetched: &Fetched, anchored: Option<Var>) {
        let output = self.fused.as_ref().expect("only an epilogue is finished").output_view();
        // Integer sums are either stored as they are, or cast first.
        let is_cast =
            |b: &Builder, sums| b.type_of(sums).scalar == Scalar::I32 && b.element_of(output.buffer) != Scalar::I32;
        let cast = |b: &mut Builder, sums| b.define(Type::f32(fetched.spot.lanes), Expr::ToFloat(sums));
        let anchored = anchored.map(|sums| if is_cast(b, sums) { cast(b, sums) } else { sums });
        let (value, inside) = (self.evaluate(b, fetched, anchored), self.inside(b, &fetched.spot));
        let access = access(b, output, &fetched.spot, inside);
        b.store(access, value);
    }
}

fn access(b: &mut Builder, view: &View, spot: &Spot, inside: Condition) -> Access {
    let mut place = spot.place(Mask::If(inside));
    for (axis, at) in place.coordinates.iter_mut().enumerate() {
        // The block is found by a division, which takes nothing negative.
        if matches!(view.axes.get(axis), Some(Axis::Blocked { .. })) && b.range(at).0 < 0 {
            let unit = if axis == spot.axis { spot.lanes } else { 1 };
            let vector = b.quotient(at, unit);
            *at = b.greatest(vector, 0) * unit;
        }
    }
    let access = view.access(b, &place).expect("the lanes divide every block");
    Access { index: b.rejoined(access.index), ..access }
}
