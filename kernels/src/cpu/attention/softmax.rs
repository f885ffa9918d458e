//! The online softmax over a block's scores.

use rtvm_kir::BinaryOp::{Add, Max, Mul, Sub};
use rtvm_kir::{BinaryOp, BufferId, Builder, Comparison, Expr, Index, Mask, Scalar, Type, Var};

use super::operands::Chunk;
use super::writer::{Block, Writer};
use crate::view::Place;

/// The vectors of a row whose powers take turns.
const GROUP: usize = 4;

/// A buffer that holds 0, 1, 2 and so on, for so many vectors.
pub fn counting(b: &mut Builder, ty: Type, vectors: usize) -> BufferId {
    let numbers = b.local("numbers", Scalar::F32, vectors * ty.lanes);
    b.repeat(ty.lanes, |b, lane| {
        let number = b.define(ty, Expr::FromIndex(lane.clone()));
        b.store(numbers.at(lane).masked(Mask::First(1.into())), number);
    });
    b.for_range(1, vectors, |b, vector| {
        let before = b.load(ty, numbers.at((&vector - 1) * ty.lanes));
        let next = b.with_constant(Add, before, ty.lanes as f32);
        b.store(numbers.at(vector * ty.lanes), next);
    });
    numbers
}

fn power(b: &mut Builder, score: Var, greatest: Var) -> Var {
    let difference = b.binary(Sub, score, greatest);
    b.exp_of_negative(difference)
}

/// Pairwise, so that the steps do not wait for each other.
fn combined(b: &mut Builder, op: BinaryOp, values: &[Var]) -> Var {
    if let &[only] = values {
        return only;
    }
    let (left, right) = values.split_at(values.len() / 2);
    let (left, right) = (combined(b, op, left), combined(b, op, right));
    b.binary(op, left, right)
}

impl Writer<'_> {
    /// Combines into `total` what `write` gives for each of a chunk's vectors of keys.
    fn fold(
        &self,
        b: &mut Builder,
        chunk: &Chunk,
        (op, total): (BinaryOp, Var),
        write: impl Fn(&mut Builder, &Index) -> Var,
    ) {
        let group = |b: &mut Builder, first: Index, count: usize| {
            let mut values = vec![];
            b.interleave(0..count, |b, at| values.push(write(b, &(&first + at))));
            let value = combined(b, op, &values);
            b.set(total, Expr::Binary(op, value, total));
        };
        let whole = chunk.len / (GROUP * self.ty.lanes);
        b.repeat(whole, |b, at| group(b, at * GROUP, GROUP));
        if let rest @ 1.. = self.attention.vectors(chunk.len) - whole * GROUP {
            group(b, (whole * GROUP).into(), rest);
        }
    }

    /// Masks a query's scores, and brings its greatest score and its factor up to date.
    pub fn find_greatest(&self, b: &mut Builder, chunk: &Chunk, block: &Block, query: &Index) {
        let (attention, ty) = (self.attention, self.ty);
        let kept = block.kept(self.greatest, query, ty.lanes);
        let earlier = b.load(ty, kept.clone());
        let greatest = b.define(ty, Expr::Copy(earlier));
        let seen = attention.op.causal.then(|| {
            let seen = b.least(attention.seen_before(&(query + 1)) - &chunk.start, chunk.len);
            b.define(ty, Expr::FromIndex(seen))
        });
        self.fold(b, chunk, (Max, greatest), |b, vector| {
            let (key, stored) = (vector * ty.lanes, self.score(block, query, vector * ty.lanes));
            let loaded = b.load(ty, stored.clone());
            let mut score = loaded;
            if let Some(mask) = &self.mask {
                let at = self.at(query, &chunk.start + &key);
                let addend = mask.load(b, &Place::until(at, self.head.len() + 1, ty.lanes, attention.key_count));
                score = b.binary(Add, score, addend);
            }
            let hiding = match seen {
                Some(seen) => Some((key, seen)),
                None => (b.range(&key).1 as usize + ty.lanes > chunk.len)
                    .then(|| (0.into(), b.constant(ty, (chunk.len % ty.lanes) as f32))),
            };
            if let Some((first, seen)) = hiding {
                let numbers = b.load(ty, self.numbers.expect("a kernel that hides keys counts them").at(first));
                let hidden = b.literal(ty, f32::NEG_INFINITY);
                score = b.select((numbers, Comparison::Less, seen), score, hidden);
            }
            if score != loaded {
                b.store(stored, score);
            }
            score
        });
        let greatest = b.define(ty, Expr::AcrossLanes(Max, greatest));
        b.store(kept, greatest);
        b.when(chunk.start.at_least(1), |b| {
            let factor = power(b, earlier, greatest);
            b.store(self.factor(block, query), factor);
        });
    }

    /// Turns a query's scores into powers, relative to its greatest score so far, and adds them to its total.
    pub fn raise(&self, b: &mut Builder, chunk: &Chunk, block: &Block, query: &Index) {
        let ty = self.ty;
        let [greatest, kept] = [self.greatest, self.totals].map(|buffer| block.kept(buffer, query, ty.lanes));
        let (greatest, total) = (b.load(ty, greatest), b.constant(ty, 0.0));
        self.fold(b, chunk, (Add, total), |b, vector| {
            let stored = self.score(block, query, vector * ty.lanes);
            let score = b.load(ty, stored.clone());
            let weight = power(b, score, greatest);
            b.store(stored, weight);
            weight
        });
        b.when(chunk.start.at_least(1), |b| {
            let [earlier, factor] = [kept.clone(), self.factor(block, query)].map(|access| b.load(ty, access));
            let earlier = b.binary(Mul, earlier, factor);
            b.set(total, Expr::Binary(Add, total, earlier));
        });
        b.store(kept, total);
    }
}
