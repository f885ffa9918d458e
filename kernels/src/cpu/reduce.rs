//! Reductions over any axes, and the operators that rescale by one: Softmax and Norm. Vectors lie along whichever axis
//! is contiguous, be it kept or reduced.

use rtvm_ir::{Node, NormKind, Op, ReduceOp, Task};
use rtvm_kir::BinaryOp::{self, Add, Div, Max, Mul, Sub};
use rtvm_kir::{Builder, Cpu, Expr, Index, Mask, Scalar, Type, UnaryOp, Var};

use super::cost;
use crate::fused::{Expression, Fused};
use crate::knob::{knobs, piece_sizes};
use crate::lowered::Arguments;
use crate::reduction::{self, identity};
use crate::template::{Invalid, Template};
use crate::view::{Axis, Place};
use crate::{Estimate, Knob, Lowered};

/// A longer loop is cut into stretches with totals of their own, so that rounding errors grow slowly.
const STRETCH: usize = 256;

pub struct Reduction {
    cpu: Cpu,
    op: Op,
    input: Expression,
    /// Over the input's axes.
    output: Expression,
    reduced: Vec<bool>,
    axis: usize,
}

knobs! {
    struct Setting {
        /// Of a group.
        vectors: usize,
        item_groups: usize,
    }
}

impl Reduction {
    pub fn new(task: &Task, anchor: &Node, cpu: &Cpu) -> Reduction {
        let (mut input, mut output) = (Expression::of(task, anchor.inputs[0]), Expression::epilogue(task));
        let reduced = reduction::align(&anchor.op, &mut input, &mut output);
        let is_contiguous = |axis: &Axis| matches!(axis, Axis::Blocked { .. } | Axis::Strided(1));
        let contiguous = input.all_axes().next().and_then(|axes| axes.iter().position(is_contiguous));
        let axis = contiguous.unwrap_or(reduced.len() - 1);
        Reduction { cpu: cpu.clone(), op: anchor.op.clone(), input, output, reduced, axis }
    }

    /// How many groups of totals there are along each axis. A group is `vectors` vectors, or one number.
    fn groups(&self, vectors: usize) -> Vec<usize> {
        let kept = |(&extent, &reduced)| if reduced { 1 } else { extent };
        let mut groups: Vec<usize> = self.input.shape.iter().zip(&self.reduced).map(kept).collect();
        groups[self.axis] = groups[self.axis].div_ceil(vectors * self.cpu.lanes);
        groups
    }

    /// Whether a vector takes a long chain of steps.
    fn is_long(&self) -> bool {
        matches!(self.op, Op::Softmax(_)) || self.input.is_long() || self.output.is_long()
    }

    /// The elements of one total.
    fn count(&self) -> f32 {
        let reduced = self.input.shape.iter().zip(&self.reduced).filter(|(_, reduced)| **reduced);
        reduced.map(|(extent, _)| extent).product::<usize>() as f32
    }
}

impl Template for Reduction {
    fn name(&self) -> &'static str {
        match self.op {
            Op::Softmax(_) => "cpu_softmax",
            Op::Norm(_) => "cpu_norm",
            _ => "cpu_reduce",
        }
    }

    fn version(&self) -> u32 {
        1
    }

    fn knobs(&self) -> Vec<Knob> {
        let most = self.input.shape[self.axis].div_ceil(self.cpu.lanes);
        let choices = Choices {
            vectors: [1, 2, 4].into_iter().filter(|&vectors| vectors <= most).collect(),
            item_groups: piece_sizes(self.groups(1).iter().product()).collect(),
        };
        choices.knobs()
    }

    fn starts(&self) -> Vec<Vec<usize>> {
        vec![Setting { vectors: 4, item_groups: 1 }.numbers()]
    }

    fn estimate(&self, setting: &[usize]) -> Result<Estimate, Invalid> {
        let (Setting { vectors, item_groups }, cpu) = (Setting::of(setting), &self.cpu);
        let groups: usize = self.groups(vectors).iter().product();
        let [loads, stores] =
            [&self.input, &self.output].map(|side| side.shape.iter().product::<usize>().div_ceil(cpu.lanes) as f64);
        let sweep = cost::expression_cycles(cpu, &self.input, self.axis).max(cpu.fma_latency as f64 / vectors as f64);
        let each = match self.op {
            Op::Softmax(_) => 3.0 * sweep + 20.0,
            Op::Norm(_) => 3.0 * sweep,
            _ => sweep,
        };
        let work = loads * each + stores * cost::expression_cycles(cpu, &self.output, self.axis) + groups as f64 * 40.0;
        let (items, share) = (groups.div_ceil(item_groups), (item_groups as f64 / groups as f64).min(1.0));
        Ok(cost::estimate(cpu, cost::stage_cycles(cpu, work, items, share), &[loads, each, items as f64]))
    }

    fn build(&self, task: &Task, setting: &[usize]) -> Lowered {
        let Setting { vectors, item_groups } = Setting::of(setting);
        let groups = self.groups(vectors);
        let count: usize = groups.iter().product();
        let mut arguments = Arguments::new(task);
        let mut b = Builder::new(self.op.name(), count.div_ceil(item_groups), 1);
        let (input, output) = (self.input.bind(&mut b, &mut arguments), self.output.bind(&mut b, &mut arguments));
        let first = b.item() * item_groups;
        let end = b.least(&first + item_groups, count);
        b.for_range(first, end, |b, group| {
            let mut start = b.unflatten(&group, &groups);
            start[self.axis] = &start[self.axis] * (vectors * self.cpu.lanes);
            Group { reduction: self, input, output, vectors, start, ty: Type::f32(self.cpu.lanes) }.write(b);
        });
        arguments.finish([b])
    }
}

/// Computes from an input vector, given its number within the group.
type Map<'a> = &'a dyn Fn(&mut Builder, Var, usize) -> Var;

/// What is done at each vector of a sweep, given its number within the group and the running totals.
type Visit<'a> = &'a dyn Fn(&mut Builder, &Place, usize, &[Var]);

struct Group<'a> {
    reduction: &'a Reduction,
    input: Fused<'a>,
    output: Fused<'a>,
    vectors: usize,
    start: Vec<Index>,
    ty: Type,
}

impl Group<'_> {
    fn write(&self, b: &mut Builder) {
        let count = self.reduction.count();
        let itself: Map = &|_, x, _| x;
        let mean = |b: &mut Builder, total| b.with_constant(Div, total, count);
        match self.reduction.op {
            Op::Reduce(ref reduce) => {
                let finish = |b: &mut Builder, total| if reduce.op == ReduceOp::Mean { mean(b, total) } else { total };
                let totals = self.totals(b, reduction::step(reduce.op), itself, finish);
                let extent = self.reduction.output.shape[self.reduction.axis];
                self.each_vector(b, &self.start, extent, |b, place, at| self.output.finish(b, place, Some(totals[at])));
            }
            Op::Norm(norm) => {
                let means = (norm.kind == NormKind::Layer).then(|| self.totals(b, Add, itself, mean));
                let centred: Map = &|b, x, at| means.as_ref().map_or(x, |means| b.binary(Sub, x, means[at]));
                let square: Map = &|b, x, at| {
                    let centred = centred(b, x, at);
                    b.binary(Mul, centred, centred)
                };
                let scales = self.totals(b, Add, square, |b, total| {
                    let variance = mean(b, total);
                    let padded = b.with_constant(Add, variance, norm.epsilon);
                    let deviation = b.unary(UnaryOp::Sqrt, padded);
                    b.reciprocal(deviation)
                });
                self.rescale(b, centred, &scales);
            }
            _ => {
                let greatest = self.totals(b, Max, itself, |_, total| total);
                let power: Map = &|b, x, at| {
                    let difference = b.binary(Sub, x, greatest[at]);
                    b.exp_of_negative(difference)
                };
                let scales = self.totals(b, Add, power, Builder::reciprocal);
                self.rescale(b, power, &scales);
            }
        }
    }

    /// For each vector of the group, `finish` of the combination of `map` over the reduced axes.
    fn totals(&self, b: &mut Builder, op: BinaryOp, map: Map, finish: impl Fn(&mut Builder, Var) -> Var) -> Vec<Var> {
        let totals: Vec<Var> = (0..self.vectors).map(|_| b.constant(self.ty, identity(op))).collect();
        self.sweep(b, 0, &self.start, op, &totals, &|b, place, at, totals| {
            let value = self.input.load(b, place);
            let value = map(b, value, at);
            let value = self.with_masked_lanes_as(b, place, value, identity(op));
            b.set(totals[at], Expr::Binary(op, value, totals[at]));
        });
        if !self.reduction.reduced[self.reduction.axis] {
            return totals.into_iter().map(|total| finish(b, total)).collect();
        }
        let total = totals[1..].iter().fold(totals[0], |total, &other| b.binary(op, total, other));
        let total = b.define(self.ty, Expr::AcrossLanes(op, total));
        vec![finish(b, total); self.vectors]
    }

    /// Stores `map` of each element, times its vector's scale.
    fn rescale(&self, b: &mut Builder, map: Map, scales: &[Var]) {
        self.sweep(b, 0, &self.start, Add, &[], &|b, place, at, _| {
            let value = self.input.load(b, place);
            let value = map(b, value, at);
            let value = b.binary(Mul, value, scales[at]);
            self.output.finish(b, place, Some(value));
        });
    }

    /// Calls `write` for each of the group's consecutive vectors from `start` on that begins before `extent`.
    fn each_vector(
        &self,
        b: &mut Builder,
        start: &[Index],
        extent: usize,
        write: impl Fn(&mut Builder, &Place, usize),
    ) {
        let axis = self.reduction.axis;
        let first = |at: usize| &start[axis] + at * self.ty.lanes;
        let vector = |b: &mut Builder, at: usize| {
            let mut coordinates = start.to_vec();
            coordinates[axis] = first(at);
            write(b, &Place::until(coordinates, axis, self.ty.lanes, extent), at);
        };
        let in_order =
            |b: &mut Builder| (0..self.vectors).for_each(|at| b.when(first(at).below(extent), |b| vector(b, at)));
        if self.reduction.is_long() {
            b.branch(first(self.vectors - 1).below(extent), |b| b.interleave(0..self.vectors, vector), in_order);
        } else {
            in_order(b);
        }
    }

    /// Visits all that lies along the reduced axes from `from` on. The totals, if there are any, combine by `op`.
    fn sweep(&self, b: &mut Builder, from: usize, start: &[Index], op: BinaryOp, totals: &[Var], visit: Visit) {
        let Reduction { axis: vector_axis, ref input, ref reduced, .. } = *self.reduction;
        let Some(axis) = (from..reduced.len()).find(|&axis| reduced[axis]) else {
            return self.each_vector(b, start, input.shape[vector_axis], |b, place, at| visit(b, place, at, totals));
        };
        let stride = if axis == vector_axis { self.vectors * self.ty.lanes } else { 1 };
        let step = |b: &mut Builder, at: Index, totals: &[Var]| {
            let mut start = start.to_vec();
            start[axis] = at * stride;
            self.sweep(b, axis + 1, &start, op, totals, visit);
        };
        let whole = input.shape[axis] / stride;
        b.repeat(whole.div_ceil(STRETCH), |b, stretch| {
            let subtotals: Vec<Var> = totals.iter().map(|_| b.constant(self.ty, identity(op))).collect();
            let end = b.least((&stretch + 1) * STRETCH, whole);
            b.for_range(stretch * STRETCH, end, |b, at| step(b, at, &subtotals));
            totals.iter().zip(subtotals).for_each(|(&total, subtotal)| b.set(total, Expr::Binary(op, subtotal, total)));
        });
        if whole * stride < input.shape[axis] {
            step(b, whole.into(), totals);
        }
    }

    /// Masked lanes matter only where they would reach a total.
    fn with_masked_lanes_as(&self, b: &mut Builder, place: &Place, value: Var, filler: f32) -> Var {
        let partial = matches!(&place.mask, Mask::First(count) if b.range(count).0 < self.ty.lanes as i64);
        if !partial || !self.reduction.reduced[place.axis] {
            return value;
        }
        let tail = b.local("tail", Scalar::F32, self.ty.lanes);
        let filler = b.constant(self.ty, filler);
        b.store(tail.at(0), filler);
        b.store(tail.at(0).masked(place.mask.clone()), value);
        b.load(self.ty, tail.at(0))
    }
}
