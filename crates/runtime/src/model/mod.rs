//! A loaded model: a graph, where its schedules come from, and the shapes that it is tuned for.

mod planning;
mod stored;

use std::collections::BTreeMap;
use std::sync::Arc;

use rtvm_ir::{Graph, Tensor};

use crate::engine::{Core, Engine};
use crate::flow::Record;
use crate::{
    Device, Direct, Footprint, Hardware, Notice, Options, Passage, Result, Schedules, Shapes, lock, seeds, shapes,
};

/// What the model's author attached to it, such as class labels.
pub type Metadata = BTreeMap<String, String>;

/// It does not change once made, and any number of threads may run it at once.
pub struct Model {
    engine: Arc<Engine>,
    samples: Option<Vec<Tensor>>,
}

impl Model {
    /// `graph` must be simplified. A task takes its schedule from the first of `sources` that has one.
    pub fn new(graph: Graph, metadata: Metadata, options: Options, sources: Vec<Arc<dyn Schedules>>) -> Result<Self> {
        let hardware = options.hardware()?;
        options.check(&graph)?;
        let core = Core::new(Arc::new(graph), metadata, hardware, None)?;
        Ok(Self { engine: Arc::new(Engine::new(core, options, sources)), samples: None })
    }

    /// The same model with only these sources of schedules. The two share their threads and packed weights.
    pub fn with_schedules(&self, sources: Vec<Arc<dyn Schedules>>) -> Self {
        let engine = Engine::new(Arc::clone(&self.engine.core), self.options().clone(), sources);
        self.with_same_survey(engine)
    }

    /// The same model, as it was before it met any shapes. The two share their threads and packed weights.
    pub fn restarted(&self) -> Self {
        let engine = self.engine_with(self.options().clone());
        self.with_same_survey(engine)
    }

    /// The same model, planned and tuned for these inputs: for their shapes, and for those that their values lead to.
    /// They are in the graph's order.
    pub fn with_samples(&self, samples: Vec<Tensor>) -> Result<Self> {
        shapes::bind_tensors(self.graph(), &samples)?;
        let options = Options { shapes: shapes::of(self.graph(), &samples), ..self.options().clone() };
        options.check(self.graph())?;
        Ok(Self { engine: Arc::new(self.engine_with(options)), samples: Some(samples) })
    }

    fn with_same_survey(&self, engine: Engine) -> Self {
        lock(&engine.survey).clone_from(&lock(&self.engine.survey));
        Self { engine: Arc::new(engine), samples: self.samples.clone() }
    }

    fn engine_with(&self, options: Options) -> Engine {
        let mut engine = Engine::new(Arc::clone(&self.engine.core), options, self.engine.sources.clone());
        engine.decisions.clone_from(&self.engine.decisions);
        *lock(&engine.notices) = self.notices();
        engine
    }

    pub fn graph(&self) -> &Graph {
        self.engine.graph()
    }

    pub fn metadata(&self) -> &Metadata {
        &self.engine.core.metadata
    }

    pub fn options(&self) -> &Options {
        &self.engine.options
    }

    pub fn hardware(&self) -> &Hardware {
        &self.engine.core.backend.hardware
    }

    /// Those of [`Model::with_samples`].
    pub fn samples(&self) -> Option<&[Tensor]> {
        self.samples.as_deref()
    }

    /// Whether it has control flow or shapes that depend on data, so that only a run tells its plan.
    pub fn has_cuts(&self) -> bool {
        self.engine.core.flow.whole().is_none()
    }

    /// All that has come up so far, in order. Planning adds to it.
    pub fn notices(&self) -> Vec<Notice> {
        lock(&self.engine.notices).clone()
    }

    pub fn footprint(&self) -> Footprint {
        self.engine.footprint()
    }

    /// Inputs that the model can be expected to accept, the same on every machine. No shapes at all stand for those in
    /// the options.
    pub fn seeded_inputs(&self, shapes: &Shapes) -> Result<Vec<Tensor>> {
        seeds::inputs(self.graph(), &self.options().bind(self.graph(), shapes)?, self.has_cuts())
    }

    /// Fails as a run would, if these have a wrong type or shape. They are in the graph's order.
    pub fn check_inputs(&self, inputs: &[Tensor]) -> Result<()> {
        shapes::bind_tensors(self.graph(), inputs)?;
        self.options().check_ranges(self.graph(), inputs.iter().map(Tensor::shape))
    }

    /// The outputs, in the graph's order.
    pub fn run(&self, inputs: &[(&str, &Tensor)]) -> Result<Vec<Tensor>> {
        self.engine.run(&shapes::in_order(self.graph(), inputs)?, &mut Record::default())
    }

    /// Like [`Model::run`], and tells what ran when.
    pub fn run_timed(&self, inputs: &[(&str, &Tensor)]) -> Result<(Vec<Tensor>, Vec<Passage>)> {
        let mut record = Record { timeline: Some(Vec::new()), timed: true, ..Record::default() };
        let outputs = self.engine.run(&shapes::in_order(self.graph(), inputs)?, &mut record)?;
        let passages = record.timeline.into_iter().flatten().map(|noted| noted.described(&self.engine));
        Ok((outputs, passages.collect::<Result<_>>()?))
    }

    /// `None` unless a run at these shapes is a GPU's work alone. There is one for each input, in the graph's order.
    pub fn direct(&self, shapes: &[&[usize]]) -> Result<Option<Direct>> {
        let (graph, on_gpu) = (self.graph(), self.hardware().device() == Device::Cuda);
        let Some(unit) = self.engine.core.flow.whole().filter(|_| on_gpu) else { return Ok(None) };
        let bindings = shapes::bind_with(graph, &|input| Some(shapes[input]))?;
        self.options().check_ranges(graph, shapes.iter().copied())?;
        Ok(Direct::of(self.engine.compiled(unit, &bindings)?))
    }
}
