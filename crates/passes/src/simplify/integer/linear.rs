//! Reads the steps before a Quantize as one linear form, so that all their constants fold into one factor and one addend.

use rtvm_ir::{BinaryOp, DType, Node, Op, Result, Tensor, ValueId};

use crate::constants::{self, is_all};
use crate::rewrite::{Rewriter, inherit};

/// In steps of the result. Beyond this, the rounding of the addend itself would be a visible part of a step.
const LARGEST_ADDEND: f64 = 65536.0;
/// Bounds the recursion.
const MOST_STEPS: usize = 16;

/// `sum(value * factor) + addend`. The constants are `f64`, so that each is rounded only once.
pub(super) struct Linear {
    terms: Vec<(ValueId, Tensor)>,
    addend: Tensor,
    /// Those of the nodes that it stands for.
    pub origins: Vec<String>,
}

impl Linear {
    pub fn of(value: ValueId) -> Self {
        Self { terms: vec![(value, Tensor::scalar(1f64))], addend: Tensor::scalar(0f64), origins: Vec::new() }
    }

    /// Looks through the steps that nothing else reads.
    pub fn behind(new: &Rewriter, value: ValueId) -> Self {
        Self::within(new, value, MOST_STEPS)
    }

    fn within(new: &Rewriter, value: ValueId, steps: usize) -> Self {
        let node = new.producer(value).filter(|_| steps > 0 && new.is_used_once(value));
        let seen = node.and_then(|node| {
            let mut form = Self::through(new, node, steps - 1)?;
            inherit(&mut form.origins, &node.origins);
            Some(form)
        });
        seen.unwrap_or_else(|| Self::of(value))
    }

    fn through(new: &Rewriter, node: &Node, steps: usize) -> Option<Self> {
        use BinaryOp::{Add, Div, Mul, Sub};

        let Op::Binary(op @ (Add | Sub | Mul | Div)) = node.op else { return None };
        if let Some((x, constant)) =
            new.split_constant(node).filter(|&(x, _)| matches!(op, Add | Mul) || x == node.inputs[0])
        {
            return Self::within(new, x, steps).apply(op, constant);
        }
        // Only terms that were scaled, and so rounded, already: a plain sum may cancel exactly.
        let [mut a, b] = [0, 1].map(|at| Self::within(new, node.inputs[at], steps));
        if op != Add || !(a.is_scaled() && b.is_scaled()) {
            return None;
        }
        a.terms.extend(b.terms);
        inherit(&mut a.origins, &b.origins);
        a.apply(Add, &b.addend)
    }

    /// The form of `self op constant`, unless its constants cannot be [merged](constants::merge).
    pub fn apply(mut self, op: BinaryOp, constant: &Tensor) -> Option<Self> {
        let constant = rtvm_ops::cast(constant, DType::F64);
        self.addend = constants::merge(op, &self.addend, &constant)?;
        if matches!(op, BinaryOp::Mul | BinaryOp::Div) {
            for (_, factor) in &mut self.terms {
                *factor = constants::merge(op, factor, &constant)?;
            }
        }
        Some(self)
    }

    /// Whether fp32 holds the constants well enough.
    pub fn is_tame(&self) -> bool {
        let factors = self.terms.iter().flat_map(|(_, factor)| factor.as_slice::<f64>());
        factors.copied().all(|factor| factor == 0.0 || (factor as f32).is_normal())
            && self.addend.as_slice::<f64>().iter().all(|addend| addend.abs() <= LARGEST_ADDEND)
    }

    pub fn has_addend(&self) -> bool {
        !is_all(&self.addend, 0.0)
    }

    fn is_scaled(&self) -> bool {
        self.terms.iter().all(|(_, factor)| !is_all(factor, 1.0))
    }

    /// The addend follows the first product, with which a kernel can fuse it.
    pub fn emit(&self, new: &mut Rewriter, node: &Node) -> Result<ValueId> {
        let step = |new: &mut Rewriter, op: BinaryOp, x: ValueId, constant: &Tensor, neutral: f64| {
            if is_all(constant, neutral) && constant.rank() == 0 {
                return Ok(x);
            }
            let constant = new.graph.add_constant(&node.name, rtvm_ops::cast(constant, DType::F32));
            new.add(node, op, &[x, constant])
        };
        let mut sum = None;
        for (value, factor) in &self.terms {
            let term = step(new, BinaryOp::Mul, *value, factor, 1.0)?;
            sum = Some(match sum {
                None if self.has_addend() || !fits(new, term, &self.addend) => {
                    step(new, BinaryOp::Add, term, &self.addend, 0.0)?
                }
                None => term,
                Some(sum) => new.add(node, BinaryOp::Add, &[sum, term])?,
            });
        }
        Ok(sum.expect("a form has a term"))
    }
}

/// Whether the constant leaves the value's shape as it is.
fn fits(new: &Rewriter, value: ValueId, constant: &Tensor) -> bool {
    rtvm_ir::broadcast_shapes(new.shape(value), &constant.ty().shape).is_ok_and(|shape| shape == new.shape(value))
}
