//! Control flow. A body is an ordinary graph: all that it needs is among its inputs, whose shapes fix its symbols.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::ensure;
use crate::{DType, Dim, Graph, Result, TensorType};

/// The shapes of a control-flow node's results. They are checked when it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Declared {
    pub shapes: Vec<Vec<Dim>>,
    /// The symbols that stand alone in `shapes` and take their values from the results.
    pub binds: Vec<Dim>,
}

impl Declared {
    pub(super) fn dims_mut(&mut self) -> Vec<&mut Dim> {
        self.shapes.iter_mut().flatten().chain(&mut self.binds).collect()
    }

    /// The results' types, given what a body yields. Those after the first `unstacked` gain a leading axis.
    fn types(&self, yielded: &[&TensorType], unstacked: usize) -> Result<Vec<TensorType>> {
        let count = self.shapes.len();
        ensure!(count > 0 && count == yielded.len(), "expected a body with {count} results, found {}", yielded.len());
        let is_given = |bound: &Dim| self.shapes.iter().flatten().any(|extent| extent == bound);
        ensure!(self.binds.iter().all(is_given), "each of {:?} must be an extent of a result", self.binds);
        let ty = |(index, (shape, ty)): (usize, (&Vec<Dim>, &&TensorType))| {
            let fits = shape.len() == ty.rank() + usize::from(index >= unstacked);
            ensure!(fits, "result {index} cannot have the shape {shape:?}, since the body yields {ty}");
            Ok(ty.with_shape(shape.clone()))
        };
        self.shapes.iter().zip(yielded).enumerate().map(ty).collect()
    }
}

/// `(condition, captured..)` runs one branch on `captured`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct If {
    /// For a true condition, then for a false one.
    #[serde(skip)]
    pub branches: [Arc<Graph>; 2],
    #[serde(flatten)]
    pub results: Declared,
}

impl If {
    pub(super) fn infer(&self, operands: &[&TensorType]) -> Result<Vec<TensorType>> {
        ensure!(operands.first().is_some_and(|ty| is_scalar(ty, DType::Bool)), "expected a scalar boolean condition");
        let [first, second] = self.branches.each_ref().map(|branch| {
            check_alike(&operands[1..], &inputs(branch))?;
            self.results.types(&outputs(branch), usize::MAX)
        });
        let (first, second) = (first?, second?);
        ensure!(first == second, "the branches' results differ in element type");
        Ok(first)
    }
}

/// `(trips: i64, condition: bool, carried.., captured..)` gives `(carried.., stacked..)`.
///
/// The body maps `(iteration, condition, carried.., captured..)` to `(condition, carried.., elements..)`, and runs
/// while the condition holds, at most `trips` times. A carried value may change its extents.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Loop {
    #[serde(skip)]
    pub body: Arc<Graph>,
    pub carried: usize,
    #[serde(flatten)]
    pub results: Declared,
}

impl Loop {
    pub(super) fn infer(&self, operands: &[&TensorType]) -> Result<Vec<TensorType>> {
        let begins_well =
            matches!(operands, [trips, go, ..] if is_scalar(trips, DType::I64) && is_scalar(go, DType::Bool));
        ensure!(begins_well, "expected a scalar i64 count and a scalar boolean condition");
        check_alike(operands, &inputs(&self.body))?;
        let yielded = outputs(&self.body);
        ensure!(self.carried < yielded.len().min(operands.len() - 1), "too few values to carry {}", self.carried);
        check_alike(&operands[1..][..=self.carried], &yielded[..=self.carried])?;
        self.results.types(&yielded[1..], self.carried)
    }
}

/// `(states.., sequences.., captured..)` gives `(states.., stacked..)`.
///
/// The body maps `(states.., elements.., captured..)` to `(states.., elements..)`, once for each index along the
/// first axis of the sequences.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scan {
    #[serde(skip)]
    pub body: Arc<Graph>,
    pub states: usize,
    pub sequences: usize,
    /// Starts from the last index. Each element of a result lies at the index that it was computed from.
    #[serde(default)]
    pub reverse: bool,
    #[serde(flatten)]
    pub results: Declared,
}

impl Scan {
    pub(super) fn infer(&self, operands: &[&TensorType]) -> Result<Vec<TensorType>> {
        let yielded = outputs(&self.body);
        let end = self.states.saturating_add(self.sequences);
        let suffices = self.sequences > 0 && end <= operands.len() && self.states <= yielded.len();
        ensure!(suffices, "too few values for {} states and {} sequences", self.states, self.sequences);
        let mut passed: Vec<TensorType> = operands.iter().copied().cloned().collect();
        let first = operands[self.states];
        for sequence in &mut passed[self.states..end] {
            let fits = sequence.rank() > 0 && sequence.shape[0].may_equal(&first.shape[0]);
            ensure!(fits, "expected sequences of one length, found {first} and {sequence}");
            sequence.shape.remove(0);
        }
        check_alike(&passed.iter().collect::<Vec<_>>(), &inputs(&self.body))?;
        check_alike(&operands[..self.states], &yielded[..self.states])?;
        self.results.types(&yielded, self.states)
    }
}

fn inputs(body: &Graph) -> Vec<&TensorType> {
    body.inputs.iter().map(|&input| body.ty(input)).collect()
}

fn outputs(body: &Graph) -> Vec<&TensorType> {
    body.outputs.iter().map(|output| body.ty(output.value)).collect()
}

fn is_scalar(ty: &TensorType, dtype: DType) -> bool {
    ty.dtype == dtype && ty.rank() == 0
}

/// Extents are left to each run of the body.
fn check_alike(outer: &[&TensorType], inner: &[&TensorType]) -> Result<()> {
    ensure!(outer.len() == inner.len(), "expected a body with {} inputs, found {}", outer.len(), inner.len());
    for (outer, inner) in outer.iter().zip(inner) {
        ensure!(outer.dtype == inner.dtype && outer.rank() == inner.rank(), "the body has {inner} in place of {outer}");
    }
    Ok(())
}
