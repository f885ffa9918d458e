//! Index arithmetic, of which only what the ranges leave open becomes code.

use num_integer::gcd;

use super::{Builder, Range};
use crate::{BufferId, Condition, Expr, Index, IndexOp, Stmt, Type, Var};

impl Builder {
    /// The least and greatest value that `index` can take.
    pub fn range(&self, index: &Index) -> Range {
        self.kernel.range(index)
    }

    fn define_index(&mut self, value: Expr, range: Range) -> Index {
        if range.0 == range.1 {
            return range.0.into();
        }
        if let Some((_, var)) = self.computed.iter().find(|(known, _)| *known == value) {
            return (*var).into();
        }
        let var = self.declare(Type::INDEX, range);
        self.computed.push((value.clone(), var));
        self.push(Stmt::Let(var, value));
        var.into()
    }

    pub fn item(&mut self) -> Index {
        self.define_index(Expr::Item, (0, self.kernel.items as i64 - 1))
    }

    pub fn thread(&mut self) -> Index {
        self.define_index(Expr::Thread, (0, self.kernel.threads as i64 - 1))
    }

    /// A further run-time extent, which the caller keeps within `0..=most`.
    pub fn extent(&mut self, most: usize) -> Index {
        self.kernel.extents += 1;
        self.define_index(Expr::Extent(self.kernel.extents - 1), (0, most as i64))
    }

    /// See [`Expr::LoadIndex`]. No kernel may write the buffer while this one runs.
    pub fn load_index(&mut self, buffer: BufferId, index: Index, bound: usize) -> Index {
        let bound = bound as i64;
        self.define_index(Expr::LoadIndex { buffer, index, bound }, (-bound, bound))
    }

    pub fn product(&mut self, a: &Index, b: &Index) -> Index {
        match (a.as_constant(), b.as_constant()) {
            (Some(a), _) => b * a,
            (_, Some(b)) => a * b,
            _ => {
                let ((a0, a1), (b0, b1)) = (self.range(a), self.range(b));
                let mut corners = [(a0, b0), (a0, b1), (a1, b0), (a1, b1)].map(|(a, b)| a.saturating_mul(b));
                corners.sort_unstable();
                self.define_index(Expr::Index(IndexOp::Mul, a.clone(), b.clone()), (corners[0], corners[3]))
            }
        }
    }

    /// `dividend` as `whole * divisor + rest`, with a `rest` that is never negative where the dividend is not.
    fn split(&self, dividend: &Index, divisor: i64) -> (Index, Index) {
        let (whole, rest) = dividend.split_multiples(divisor);
        if self.range(&rest).0 >= 0 { (whole, rest) } else { (0.into(), dividend.clone()) }
    }

    /// `dividend` as `(high, unit, low)`: it is `high * unit + low`, where `low` is in `0..unit`, and `unit` is as
    /// large a factor of `divisor` as can be found. Only `high` then needs dividing, and alignment stays in sight.
    fn digits(&self, dividend: &Index, divisor: i64) -> (Index, i64, Index) {
        let units = dividend.terms().iter().map(|term| gcd(divisor, term.1));
        let common = units.clone().fold(divisor, gcd);
        let fits = |&unit: &i64| matches!(self.range(&dividend.split_multiples(unit).1), (0.., high) if high < unit);
        let unit = units.filter(fits).fold(common, i64::max);
        let (high, low) = dividend.split_multiples(unit);
        (high, unit, low)
    }

    /// The quotient of an index that is not negative.
    pub fn quotient(&mut self, dividend: &Index, divisor: usize) -> Index {
        let (whole, rest) = self.split(dividend, divisor as i64);
        let (rest, unit, _) = self.digits(&rest, divisor as i64);
        let (divisor, (low, high)) = (divisor as i64 / unit, self.range(&rest));
        if divisor == 1 {
            return whole + rest;
        }
        let range = (low.max(0) / divisor, high.max(0) / divisor);
        whole + self.define_index(Expr::Index(IndexOp::Div, rest, divisor.into()), range)
    }

    /// The remainder of an index that is not negative.
    pub fn remainder(&mut self, dividend: &Index, divisor: usize) -> Index {
        let (_, rest) = self.split(dividend, divisor as i64);
        let (rest, unit, last_digit) = self.digits(&rest, divisor as i64);
        let (divisor, (low, high)) = (divisor as i64 / unit, self.range(&rest));
        if low >= 0 && low / divisor == high / divisor {
            return (rest - low / divisor * divisor) * unit + last_digit;
        }
        self.define_index(Expr::Index(IndexOp::Rem, rest, divisor.into()), (0, divisor - 1)) * unit + last_digit
    }

    /// The dividend and divisor, if the variable is in scope and the result of `op` by a constant.
    fn division(&self, op: IndexOp, var: Var) -> Option<(&Index, i64)> {
        match self.computed.iter().find(|(_, known)| *known == var)? {
            (Expr::Index(found, dividend, divisor), _) if *found == op => Some((dividend, divisor.as_constant()?)),
            _ => None,
        }
    }

    /// The same index, with each quotient and remainder that add up to their dividend replaced by it.
    pub fn rejoined(&self, index: Index) -> Index {
        let rejoin = |&(low, scale): &(Var, i64)| {
            let parts @ (dividend, divisor) = self.division(IndexOp::Rem, low)?;
            let is_high = |term: &&(Var, i64)| self.division(IndexOp::Div, term.0) == Some(parts);
            let &(high, _) = index.terms().iter().find(is_high).filter(|term| term.1 == scale * divisor)?;
            Some(&index + (dividend - low - Index::from(high) * divisor) * scale)
        };
        index.terms().iter().find_map(rejoin).map_or_else(|| index.clone(), |simpler| self.rejoined(simpler))
    }

    /// True when `index` is less than `end`. A quotient is tested by its dividend, which may spare the division.
    pub fn below(&self, index: &Index, end: i64) -> Condition {
        if let &[(var, 1)] = index.terms()
            && let Some((dividend, divisor)) = self.division(IndexOp::Div, var)
        {
            return self.below(dividend, (end - index.constant()) * divisor);
        }
        index.below(end)
    }

    /// The coordinates of a row-major position in a box of these extents.
    pub fn unflatten(&mut self, position: &Index, extents: &[usize]) -> Vec<Index> {
        let mut coordinates = vec![position.clone(); extents.len()];
        for axis in (1..extents.len()).rev() {
            let rest = coordinates[axis].clone();
            coordinates[axis] = self.remainder(&rest, extents[axis]);
            coordinates[axis - 1] = self.quotient(&rest, extents[axis]);
        }
        coordinates
    }

    pub fn least(&mut self, a: impl Into<Index>, b: impl Into<Index>) -> Index {
        self.extreme(IndexOp::Min, a.into(), b.into())
    }

    pub fn greatest(&mut self, a: impl Into<Index>, b: impl Into<Index>) -> Index {
        self.extreme(IndexOp::Max, a.into(), b.into())
    }

    fn extreme(&mut self, op: IndexOp, a: Index, b: Index) -> Index {
        let (low, high) = self.range(&(&a - &b));
        if high <= 0 || low >= 0 {
            return if (high <= 0) == (op == IndexOp::Min) { a } else { b };
        }
        let pick = if op == IndexOp::Min { i64::min } else { i64::max };
        let (of_a, of_b) = (self.range(&a), self.range(&b));
        self.define_index(Expr::Index(op, a, b), (pick(of_a.0, of_b.0), pick(of_a.1, of_b.1)))
    }

    /// The exclusive or of two indices that are not negative.
    pub fn xor(&mut self, a: &Index, b: &Index) -> Index {
        match (a.as_constant(), b.as_constant()) {
            (Some(a), Some(b)) => (a ^ b).into(),
            (Some(0), _) => b.clone(),
            (_, Some(0)) => a.clone(),
            _ => {
                let bound = (self.range(a).1.max(self.range(b).1) as u64 + 1).next_power_of_two();
                self.define_index(Expr::Index(IndexOp::Xor, a.clone(), b.clone()), (0, bound as i64 - 1))
            }
        }
    }

    /// What is left of a condition to test at run time, or `None` if it never holds.
    pub fn undecided(&self, mut condition: Condition) -> Option<Condition> {
        condition.0.retain(|index| self.range(index).0 < 0);
        condition.0.iter().all(|index| self.range(index).1 >= 0).then_some(condition)
    }
}
