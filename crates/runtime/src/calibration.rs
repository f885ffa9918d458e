//! Calibrates a low precision, with compiled code doing the many fp32 runs that this takes.

use rtvm_ir::{Graph, Tensor};
use rtvm_passes::Calibration;

use crate::plan::Backend;
use crate::{Error, Metadata, Model, Options, Result, shapes};

impl Model {
    /// Finds the layers that must stay in fp32 for the error on `samples` to be at most `max_error`. Each sample has
    /// the inputs in the graph's order, with the same shapes. It needs only the CPU, whatever the target.
    pub fn calibrate(&self, samples: &[Vec<Tensor>], max_error: f64) -> Result<Calibration> {
        if self.has_cuts() {
            return Err(Error::Invalid("a model with control flow, or with shapes that depend on data, cannot be calibrated; leave --calibrate out, and see its error with `rtvm check`".into()));
        }
        let shapes = shapes::of(self.graph(), samples.first().map_or(&[], Vec::as_slice));
        let graph = self.graph().specialise(&shapes::bind(self.graph(), &shapes)?)?;
        let mut run = |graph: Graph, samples: &[Vec<Tensor>], visit: &mut dyn FnMut(Vec<Tensor>)| {
            self.run_on_cpu(graph, samples, visit).map_err(|error| error.to_string())
        };
        let backend = Backend::new(self.hardware().clone());
        Ok(rtvm_passes::calibrate(&graph, &backend, &self.options().passes, samples, max_error, &mut run)?)
    }

    /// Runs another graph on each sample. It takes no tuned schedules, so that the same samples give the same decisions
    /// before and after tuning.
    pub(crate) fn run_on_cpu(
        &self,
        graph: Graph,
        samples: &[Vec<Tensor>],
        visit: &mut dyn FnMut(Vec<Tensor>),
    ) -> Result<()> {
        let options = Options { threads: self.options().threads, ..Options::default() };
        let model = Model::new(graph, Metadata::new(), options, Vec::new())?;
        samples.iter().try_for_each(|inputs| model.prepare_on(inputs)?.run(inputs).map(&mut *visit))
    }
}
