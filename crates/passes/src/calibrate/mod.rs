//! Lowers a model's precision with the help of sample inputs.

pub(crate) mod int8;
pub(crate) mod rounding;
pub(crate) mod search;
mod simulation;

use rtvm_ir::{Graph, Tensor};

use crate::{Error, Result};

/// A graph's inputs, in order.
type Sample = Vec<Tensor>;

/// Runs a simplified graph in fp32 on each sample, and shows its outputs to the last argument.
pub type Runner<'a> = dyn FnMut(Graph, &[Sample], &mut dyn FnMut(Vec<Tensor>)) -> Result<(), String> + 'a;

/// Runs of graphs over one set of samples.
struct Trials<'a, 'r> {
    runner: &'a mut Runner<'r>,
    samples: &'a [Sample],
}

impl Trials<'_, '_> {
    fn visit(&mut self, graph: Graph, mut visit: impl FnMut(Vec<Tensor>)) -> Result<()> {
        (self.runner)(graph, self.samples, &mut visit).map_err(Error::Calibration)
    }

    /// For each sample, the graph's outputs.
    fn outputs(&mut self, graph: Graph) -> Result<Vec<Vec<Tensor>>> {
        let mut all = Vec::new();
        self.visit(graph, |outputs| all.push(outputs))?;
        Ok(all)
    }

    /// The largest relative error of any output on any sample.
    fn error(&mut self, graph: Graph, expected: &[Vec<Tensor>]) -> Result<f64> {
        let (mut expected, mut worst) = (expected.iter().flatten(), 0f64);
        self.visit(graph, |outputs| {
            let errors = outputs.iter().zip(&mut expected).map(|(ours, theirs)| rtvm_ops::relative_error(ours, theirs));
            worst = errors.fold(worst, f64::max);
        })?;
        Ok(worst)
    }
}
