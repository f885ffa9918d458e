//! Indices and conditions, in 32 bits.

use rtvm_kir::{Condition, Expr, Index, IndexOp, Var};

use super::Emitter;
use crate::Error;

impl Emitter<'_> {
    /// A name for an expression of indices, which is computed here unless it is in scope already.
    pub(super) fn once(&mut self, expression: String) -> String {
        if let Some(name) = self.computed.iter().rev().find_map(|body| body.get(&expression)) {
            return name.clone();
        }
        let name = self.declare("let", &expression);
        self.computed.last_mut().expect("a body is open").insert(expression, name.clone());
        name
    }

    pub(super) fn index(&mut self, index: &Index) -> Result<String, Error> {
        self.quotient(index, 1)
    }

    /// The index over a divisor of all of its parts.
    pub(super) fn quotient(&mut self, index: &Index, divisor: usize) -> Result<String, Error> {
        let (divisor, (least, greatest)) = (divisor as i64, self.kernel.range(index));
        if least.unsigned_abs().max(greatest.unsigned_abs()) > i32::MAX as u64 {
            return Err(Error::Limit("indices of more than 32 bits, which WGSL lacks".into()));
        }
        let term = |&(var, coefficient): &(Var, i64)| {
            let (name, factor) = (&self.lanes[var.0 as usize][0], coefficient / divisor);
            if factor == 1 { name.clone() } else { format!("{name} * {}", literal(factor)) }
        };
        let terms = index.terms().iter().map(term).collect::<Vec<_>>().join(" + ");
        let constant = index.constant() / divisor;
        if terms.is_empty() {
            return Ok(format!("{}i", literal(constant)));
        }
        let sum = if terms.contains(' ') { self.once(terms) } else { terms };
        Ok(if constant == 0 { sum } else { format!("({sum} + {})", literal(constant)) })
    }

    /// `None` if it always holds.
    pub(super) fn condition(&mut self, condition: &Condition) -> Result<Option<String>, Error> {
        let test = |index: &Index| {
            let variable = self.index(&(index - index.constant()))?;
            Ok(format!("({variable} >= {})", literal(-index.constant())))
        };
        let tests = condition.0.iter().map(test).collect::<Result<Vec<_>, Error>>()?;
        // Unlike `&&`, this makes no branch.
        Ok((!tests.is_empty()).then(|| self.once(tests.join(" & "))))
    }

    pub(super) fn index_value(&mut self, value: &Expr) -> Result<String, Error> {
        let expression = match value {
            Expr::Item => return Ok("item".into()),
            Expr::Thread => "i32(thread)".into(),
            Expr::LoadIndex { buffer, index, bound } => {
                let (integer, bound) = (self.load_integer(*buffer, index)?, self.index(&(*bound).into())?);
                format!("clamp({integer}, -{bound}, {bound})")
            }
            Expr::Index(op, a, b) => {
                let power = b.as_constant().filter(|number| number.count_ones() == 1);
                let (a, b) = (self.index(a)?, self.index(b)?);
                match (op, power) {
                    (IndexOp::Mul, _) => format!("{a} * {b}"),
                    (IndexOp::Div, Some(power)) => format!("{a} >> {}u", power.ilog2()),
                    (IndexOp::Rem, Some(power)) => format!("{a} & {}", power - 1),
                    (IndexOp::Div, None) => format!("i32(u32({a}) / u32({b}))"),
                    (IndexOp::Rem, None) => format!("i32(u32({a}) % u32({b}))"),
                    (IndexOp::Min, _) => format!("min({a}, {b})"),
                    (IndexOp::Max, _) => format!("max({a}, {b})"),
                    (IndexOp::Xor, _) => format!("{a} ^ {b}"),
                }
            }
            _ => return Err(Error::Unsupported("run-time extents".into())),
        };
        Ok(self.once(expression))
    }
}

/// Sums wrap, so a part that does not fit does no harm where the whole does.
fn literal(number: i64) -> i32 {
    number as i32
}
