//! The code of one team of threads.

use rtvm_ir::{Norm, NormKind, ReduceOp};
use rtvm_kir::{BinaryOp, Builder, Expr, Index, Scalar, Stmt, Type, UnaryOp, Var, WARP};

use super::{Reduction, Setting};
use crate::gpu::operand::{Loads, Operand, Spot};
use crate::gpu::sweep::{Sweep, powers_of_two};
use crate::reduction::{identity, step};

/// So many of a thread's vectors are loaded together. If that is all of them, each is read only once.
pub const BATCH: usize = 8;
/// A longer loop is cut into stretches with totals of their own, so that rounding errors grow slowly.
const STRETCH: usize = 32 * BATCH;

/// One thread's part in a team.
pub(super) struct Team<'a> {
    pub reduction: &'a Reduction,
    pub setting: Setting,
    pub elements: Sweep,
    /// The first element of the team's result.
    pub result: Spot,
    pub member: Index,
}

/// Writes the work for one vector.
type Visit<'a, T> = &'a dyn Fn(&mut Builder, Spot, &mut Loads) -> T;

impl Team<'_> {
    pub fn reduce(&self, b: &mut Builder, op: ReduceOp, input: &Operand, output: &Operand) {
        let (mut loads, padding) = (Loads::default(), Some(identity(step(op))));
        let total = self.total(b, op, &mut loads, &|b, spot, loads| input.load(b, spot, loads, padding));
        let spot = Spot { lanes: b.type_of(total).lanes, ..self.result.clone() }.guarded(self.member.below(1));
        let fetched = output.fetch(b, spot, &mut Loads::default());
        output.finish(b, &fetched, Some(total));
    }

    pub fn softmax(&self, b: &mut Builder, input: &Operand, output: &Operand) {
        let mut loads = Loads::default();
        let load = |b: &mut Builder, spot, loads: &mut Loads| input.load(b, spot, loads, Some(f32::NEG_INFINITY));
        let largest = self.total(b, ReduceOp::Max, &mut loads, &load);
        let power = |b: &mut Builder, spot, loads: &mut Loads| {
            let value = load(b, spot, loads);
            let shifted = with_total(b, BinaryOp::Sub, value, largest);
            b.quick_exp(shifted)
        };
        let sum = self.total(b, ReduceOp::Sum, &mut loads, &power);
        self.store_quotients(b, output, &mut loads, &power, sum);
    }

    pub fn normalise(&self, b: &mut Builder, norm: Norm, input: &Operand, output: &Operand) {
        let mut loads = Loads::default();
        let load = |b: &mut Builder, spot, loads: &mut Loads| input.load(b, spot, loads, Some(0.0));
        let mean = (norm.kind == NormKind::Layer).then(|| self.total(b, ReduceOp::Mean, &mut loads, &load));
        let centred = |b: &mut Builder, spot, loads: &mut Loads| {
            let value = load(b, spot, loads);
            mean.map_or(value, |mean| with_total(b, BinaryOp::Sub, value, mean))
        };
        let variance = self.total(b, ReduceOp::Mean, &mut loads, &|b, spot, loads| {
            let (inside, value) = (input.inside(b, &spot), centred(b, spot, loads));
            let square = b.binary(BinaryOp::Mul, value, value);
            b.only_if(inside, square, 0.0)
        });
        let variance = b.with_constant(BinaryOp::Add, variance, norm.epsilon);
        let deviation = b.unary(UnaryOp::Sqrt, variance);
        self.store_quotients(b, output, &mut loads, &centred, deviation);
    }

    /// Finishes each of this member's elements with `dividend / total`.
    fn store_quotients(&self, b: &mut Builder, output: &Operand, loads: &mut Loads, dividend: Visit<Var>, total: Var) {
        let scale = b.reciprocal(total);
        // A load is not moved above a store, so all that fit registers come first.
        if self.trips() <= BATCH {
            self.visit(b, 0.into(), self.trips(), loads, &|b, spot, loads| drop(output.fetch(b, spot, loads)));
        }
        self.visit(b, 0.into(), self.trips(), loads, &|b, spot, loads| {
            let (value, fetched) = (dividend(b, spot.clone(), loads), output.fetch(b, spot, loads));
            let quotient = with_total(b, BinaryOp::Mul, value, scale);
            output.finish(b, &fetched, Some(quotient));
        });
    }

    fn trips(&self) -> usize {
        self.elements.vectors().div_ceil(self.setting.team)
    }

    /// Visits `count` of this member's vectors, from its `first` on.
    fn visit(&self, b: &mut Builder, first: Index, count: usize, loads: &mut Loads, visit: Visit<()>) {
        let batch = |b: &mut Builder, first: Index, count: usize, loads: &mut Loads| {
            for trip in 0..count {
                let position = (&first + trip) * self.setting.team + &self.member;
                let mut spot = self.result.clone().guarded(position.below(self.elements.vectors()));
                for (at, offset) in spot.coordinates.iter_mut().zip(self.elements.coordinates(b, &position)) {
                    *at = offset + &*at;
                }
                visit(b, spot, loads);
            }
        };
        let looped = if count > BATCH { count / BATCH } else { 0 };
        b.repeat(looped, |b, at| batch(b, &first + at * BATCH, BATCH, &mut Loads::default()));
        batch(b, first + looped * BATCH, count - looped * BATCH, loads);
    }

    /// Combines `term` over all of the result's elements. Every member gets the total.
    fn total(&self, b: &mut Builder, reduce: ReduceOp, loads: &mut Loads, term: Visit<Var>) -> Var {
        let (op, ty) = (step(reduce), Type::f32(self.setting.vector));
        let stretch = |b: &mut Builder, first: Index, count: usize, loads: &mut Loads| {
            let total = b.constant(ty, identity(op));
            self.visit(b, first, count, loads, &|b, spot, loads| {
                let value = term(b, spot, loads);
                b.set(total, Expr::Binary(op, total, value));
            });
            total
        };
        let whole = self.trips() / STRETCH;
        let mut total = stretch(b, (whole * STRETCH).into(), self.trips() % STRETCH, loads);
        b.repeat(whole, |b, at| {
            let subtotal = stretch(b, at * STRETCH, STRETCH, &mut Loads::default());
            b.set(total, Expr::Binary(op, total, subtotal));
        });
        if self.reduction.reduces_lanes() {
            let across = b.define(ty, Expr::AcrossLanes(op, total));
            total = b.lanes(Scalar::F32, [(across, 0)]);
        }
        let (total, count) = (self.across_members(b, op, total), self.reduction.reduced.iter().product::<usize>());
        if reduce == ReduceOp::Mean { b.with_constant(BinaryOp::Div, total, count as f32) } else { total }
    }

    /// Within a warp by shuffles, and between warps through local memory.
    fn across_members(&self, b: &mut Builder, op: BinaryOp, mut total: Var) -> Var {
        let (ty, spacing) = (b.type_of(total), self.reduction.spacing(self.setting));
        let span = spacing * self.setting.team;
        for distance in powers_of_two(spacing, span).filter(|&distance| distance < span.min(WARP)) {
            let other = b.define(ty, Expr::Shuffle { value: total, distance });
            total = b.binary(op, total, other);
        }
        let step = spacing.max(WARP);
        if span <= step {
            return total;
        }
        let (totals, thread) = (b.local("totals", Scalar::F32, self.setting.threads * ty.lanes), b.thread());
        b.store(totals.at(&thread * ty.lanes), total);
        b.push(Stmt::Barrier);
        let first = b.quotient(&thread, span) * span + b.remainder(&thread, step);
        let parts: Vec<Var> =
            (0..span).step_by(step).map(|at| b.load(ty, totals.at((&first + at) * ty.lanes))).collect();
        parts[1..].iter().fold(parts[0], |total, &part| b.binary(op, total, part))
    }
}

/// `value op total`, where a total of one lane serves all lanes.
pub fn with_total(b: &mut Builder, op: BinaryOp, value: Var, total: Var) -> Var {
    let total = b.join(Scalar::F32, &vec![total; b.type_of(value).lanes / b.type_of(total).lanes]);
    b.binary(op, value, total)
}
