//! Loads, stores and arithmetic on vectors.

use super::{Builder, Literal};
use crate::{Access, BinaryOp, Comparison, Condition, Expr, Index, Mask, Scalar, Stmt, Type, UnaryOp, Var};

impl Builder {
    /// The access with its mask simplified, or `None` if it never touches memory.
    fn reachable(&self, access: Access, lanes: usize) -> Option<Access> {
        let mask = match access.mask {
            Mask::First(count) => match self.range(&count) {
                (_, ..=0) => return None,
                (low, _) if low >= lanes as i64 => Mask::All,
                _ => Mask::First(count),
            },
            Mask::If(condition) => match self.undecided(condition)? {
                condition if condition.0.is_empty() => Mask::All,
                condition => Mask::If(condition),
            },
            Mask::All => Mask::All,
        };
        Some(Access { mask, ..access })
    }

    /// The expression that loads so many lanes, for [`Builder::set`].
    pub fn loading(&self, lanes: usize, access: Access) -> Expr {
        self.reachable(access, lanes).map_or(Expr::Constant(0.0), Expr::Load)
    }

    pub fn load(&mut self, ty: Type, access: Access) -> Var {
        self.define(ty, self.loading(ty.lanes, access))
    }

    pub fn store(&mut self, access: Access, value: Var) {
        if let Some(access) = self.reachable(access, self.type_of(value).lanes) {
            self.push(Stmt::Store(access, value));
        }
    }

    /// See [`Stmt::StartCopy`].
    pub fn start_copy(&mut self, to: Access, from: Access, reused: bool) {
        let Some(to) = self.reachable(to, 1) else { return };
        let never = from.buffer.at(0).masked(Mask::If(Index::from(0).below(0)));
        let from = self.reachable(from, 1).unwrap_or(never);
        self.push(Stmt::StartCopy { to: Box::new(to), from: Box::new(from), reused });
    }

    /// A vector of the numbered lanes of other variables, rounded to `scalar`.
    pub fn lanes(&mut self, scalar: Scalar, lanes: impl IntoIterator<Item = (Var, usize)>) -> Var {
        let lanes: Vec<_> = lanes.into_iter().collect();
        self.define(Type { scalar, lanes: lanes.len() }, Expr::Lanes(lanes))
    }

    /// All lanes of the variables, one after another, rounded to `scalar`.
    pub fn join(&mut self, scalar: Scalar, parts: &[Var]) -> Var {
        if let &[only] = parts
            && self.type_of(only).scalar == scalar
        {
            return only;
        }
        let lanes = parts.iter().flat_map(|&part| (0..self.type_of(part).lanes).map(move |lane| (part, lane)));
        let lanes: Vec<_> = lanes.collect();
        self.lanes(scalar, lanes)
    }

    pub fn choose(&mut self, condition: Condition, then: Var, otherwise: Var) -> Var {
        match self.undecided(condition) {
            None => otherwise,
            Some(condition) if condition.0.is_empty() => then,
            Some(condition) => self.define(self.type_of(then), Expr::Choose(condition, then, otherwise)),
        }
    }

    /// `value` if the condition holds, else `otherwise` in every lane.
    pub fn only_if(&mut self, condition: Condition, value: Var, otherwise: f32) -> Var {
        let otherwise = self.constant(self.type_of(value), otherwise);
        self.choose(condition, value, otherwise)
    }

    pub fn constant(&mut self, ty: Type, value: f32) -> Var {
        self.define(ty, Expr::Constant(value))
    }

    /// A constant that is never overwritten, so that interleaved pieces can share it.
    pub fn literal(&mut self, ty: Type, value: f32) -> Var {
        let Some(mut piece) = self.piece.take() else { return self.constant(ty, value) };
        let turn = self.open.len() - piece.start;
        let is_same = |known: &&Literal| {
            known.turn == turn && known.value.to_bits() == value.to_bits() && self.type_of(known.var) == ty
        };
        let known = piece.literals.iter().find(is_same).map(|known| known.var);
        let var = known.unwrap_or_else(|| {
            let var = self.declare(ty, (0, 0));
            piece.literals.push(Literal { turn, value, var });
            var
        });
        self.piece = Some(piece);
        var
    }

    pub fn unary(&mut self, op: UnaryOp, x: Var) -> Var {
        self.define(self.type_of(x), Expr::Unary(op, x))
    }

    pub fn binary(&mut self, op: BinaryOp, a: Var, b: Var) -> Var {
        self.define(self.type_of(a), Expr::Binary(op, a, b))
    }

    /// `a op constant`.
    pub fn with_constant(&mut self, op: BinaryOp, a: Var, constant: f32) -> Var {
        let constant = self.literal(self.type_of(a), constant);
        self.binary(op, a, constant)
    }

    pub fn fma(&mut self, a: Var, b: Var, c: Var) -> Var {
        self.define(self.type_of(a), Expr::Fma(a, b, c))
    }

    pub fn select(&mut self, (left, comparison, right): (Var, Comparison, Var), then: Var, otherwise: Var) -> Var {
        self.define(self.type_of(then), Expr::Select { comparison, left, right, then, otherwise })
    }
}
