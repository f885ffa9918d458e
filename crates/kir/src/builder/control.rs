//! Loops and branches, and the interleaving of independent code.

use super::{Builder, Literal, Piece};
use crate::{Condition, Expr, Index, Stmt, Type};

impl Builder {
    /// Runs `write`'s statements for each counter value in `start..end`.
    pub fn for_range(
        &mut self,
        start: impl Into<Index>,
        end: impl Into<Index>,
        write: impl FnOnce(&mut Builder, Index),
    ) {
        let (start, end) = (start.into(), end.into());
        match self.range(&(&end - &start)) {
            (_, ..=0) => {}
            (1, 1) => write(self, start),
            _ => {
                let counter = self.declare(Type::INDEX, (self.range(&start).0, self.range(&end).1 - 1));
                let body = self.body(|builder| write(builder, counter.into()));
                self.push(Stmt::For { counter, start, end, body });
            }
        }
    }

    pub fn repeat(&mut self, count: impl Into<Index>, write: impl FnOnce(&mut Builder, Index)) {
        self.for_range(0, count, write);
    }

    /// Like [`Builder::repeat`], with `factor` copies of the body in each trip and the rest written out after.
    pub fn repeat_unrolled(&mut self, count: usize, factor: usize, mut write: impl FnMut(&mut Builder, Index)) {
        self.repeat(count / factor, |builder, trip| (0..factor).for_each(|i| write(builder, &trip * factor + i)));
        (count - count % factor..count).for_each(|i| write(self, i.into()));
    }

    pub fn branch(
        &mut self,
        condition: Condition,
        then: impl FnOnce(&mut Builder),
        otherwise: impl FnOnce(&mut Builder),
    ) {
        match self.undecided(condition) {
            None => otherwise(self),
            Some(condition) if condition.0.is_empty() => then(self),
            Some(condition) => {
                let (then, otherwise) = (self.body(then), self.body(otherwise));
                self.push(Stmt::If { condition, then, otherwise });
            }
        }
    }

    pub fn when(&mut self, condition: Condition, then: impl FnOnce(&mut Builder)) {
        self.branch(condition, then, |_| {});
    }

    /// Writes independent pieces of code with their statements taking turns. A long chain of dependent steps leaves a
    /// core idle, since it looks too few instructions ahead to reach the next chain.
    pub fn interleave<T>(&mut self, pieces: impl IntoIterator<Item = T>, mut write: impl FnMut(&mut Builder, T)) {
        let (mut bodies, mut literals) = (vec![], vec![]);
        for piece in pieces {
            let body = self.body(|builder| {
                builder.piece = Some(Piece { start: builder.open.len(), literals: std::mem::take(&mut literals) });
                write(builder, piece);
                literals = builder.piece.take().expect("inner bodies put it back").literals;
            });
            bodies.push(body.into_iter());
        }
        literals.sort_by_key(|literal| literal.turn);
        let mut literals = literals.into_iter().peekable();
        for turn in 0..=bodies.iter().map(|body| body.len()).max().unwrap_or(0) {
            while let Some(Literal { value, var, .. }) = literals.next_if(|literal| literal.turn == turn) {
                self.push(Stmt::Let(var, Expr::Constant(value)));
            }
            bodies.iter_mut().filter_map(Iterator::next).for_each(|statement| self.push(statement));
        }
    }
}
