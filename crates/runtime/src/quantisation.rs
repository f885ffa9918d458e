//! Quantises a float model, with compiled code doing the runs that this takes.

use rtvm_ir::{Graph, Node, Precision, Tensor};
use rtvm_passes::{Quantisation, QuantiseOptions};

use crate::{Error, Model, Options, Result, shapes};

impl Model {
    /// The graph in int8, the options to compile it with, and a report. Each sample has the inputs in the graph's
    /// order. It needs only the CPU, whatever the target.
    pub fn quantise(
        &self,
        samples: &[Vec<Tensor>],
        settings: QuantiseOptions,
    ) -> Result<(Graph, Options, Quantisation)> {
        if self.is_quantised() {
            return Err(Error::Invalid("the model is quantised already, and takes no calibration data".into()));
        }
        for (index, sample) in samples.iter().enumerate() {
            let blame = |problem: String| Error::Invalid(format!("sample {}: {problem}", index + 1));
            shapes::bind_tensors(self.graph(), sample).map_err(|error| blame(error.to_string()))?;
            let has_hole = |x: &Tensor| x.dtype().is_float() && x.to_f64_vec().iter().any(|x| !x.is_finite());
            if let Some(at) = sample.iter().position(has_hole) {
                let name = &self.graph().value(self.graph().inputs[at]).name;
                return Err(blame(format!("input '{name}' holds NaN or infinity; supply typical, finite inputs")));
            }
        }
        let mut options = self.options().clone();
        let (graph, report) =
            rtvm_passes::quantise(self.graph(), &options.passes, samples, settings, &mut |graph, samples, visit| {
                self.run_on_cpu(graph, samples, visit).map_err(|error| error.to_string())
            })?;
        options.passes.precision = Precision::Int8;
        options.passes.keep_fp32.clone_from(&report.keep_fp32);
        Ok((graph, options, report))
    }

    pub fn is_quantised(&self) -> bool {
        rtvm_passes::rounds_to_codes(self.graph()) || self.graph().nodes.iter().any(Node::is_integer_contraction)
    }

    /// Whether int8 was asked of a float model that has not been calibrated.
    pub fn awaits_calibration(&self) -> bool {
        let passes = &self.options().passes;
        passes.precision == Precision::Int8 && passes.keep_fp32.is_empty() && !self.is_quantised()
    }
}
