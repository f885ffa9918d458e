//! A loaded model: a graph, where its schedules come from, and the shapes that it is tuned for.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rtvm_ir::{Graph, Tensor};

use crate::engine::{Core, Engine};
use crate::flow::{Record, Survey, Unit, Visit};
use crate::module::Decisions;
use crate::{
    Device, Direct, Error, Executable, Footprint, Hardware, Module, Notice, Options, Passage, Plan, Port, Result,
    Schedules, Shapes, Source, lock, seeds, shapes,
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

    /// The module's own decisions come before `sources`, if they were made for this hardware.
    pub fn from_module(module: Module, sources: Vec<Arc<dyn Schedules>>) -> Result<Self> {
        let Module { graph, metadata, options, mut decisions, mapping } = module;
        let hardware = hardware_for(&options, &decisions)?;
        options.check(&graph)?;
        let shapes = options.bind(&graph, &Shapes::new()).and_then(|bindings| shapes::under(&graph, &bindings)).ok();
        let mut engine = Engine::new(Core::new(Arc::new(graph), metadata, hardware, mapping)?, options, sources);
        let hardware = engine.core.backend.hardware.clone();
        let holds = |survey: &Survey| {
            let has_all_outputs = survey.outputs.len() == engine.graph().outputs.len();
            Some(&survey.inputs) == shapes.as_ref() && has_all_outputs && survey.suits(&engine.core.units)
        };
        *lock(&engine.survey) = decisions.survey.take().filter(holds);

        let Hardware { key, threads, present, .. } = &hardware;
        // Without the hardware a module can only be inspected, and then its own decisions are what is of interest.
        let is_typical = !present && engine.options.elsewhere.is_none();
        // One that was compiled for a typical CPU suits every CPU of that kind.
        let is_for_typical = hardware.device() == Device::Cpu && decisions.hardware == decisions.target;
        let same_hardware = *key == decisions.hardware
            || (is_typical || is_for_typical) && hardware.portable_name() == decisions.target;
        let tuned = decisions.tasks.values().any(|decision| decision.source != Source::Default);
        if same_hardware && *threads == decisions.threads {
            engine.decisions = Some(Arc::new(decisions));
        } else if tuned || !same_hardware && !decisions.tasks.is_empty() {
            let describe =
                |key: &str, threads| if threads > 1 { format!("{key} with {threads} threads") } else { key.into() };
            let (made_for, running_on) = (describe(&decisions.hardware, decisions.threads), describe(key, *threads));
            engine.notice(Notice::OtherHardware { made_for, running_on });
        }
        Ok(Self { engine: Arc::new(engine), samples: None })
    }

    /// The same model with only these sources of schedules. The two share their threads and packed weights.
    pub fn with_schedules(&self, sources: Vec<Arc<dyn Schedules>>) -> Self {
        let engine = Engine::new(Arc::clone(&self.engine.core), self.options().clone(), sources);
        lock(&engine.survey).clone_from(&lock(&self.engine.survey));
        Self { engine: Arc::new(engine), samples: self.samples.clone() }
    }

    /// The same model, as it was before it met any shapes. The two share their threads and packed weights.
    pub fn restarted(&self) -> Self {
        let engine = self.engine_with(self.options().clone());
        lock(&engine.survey).clone_from(&lock(&self.engine.survey));
        Self { engine: Arc::new(engine), samples: self.samples.clone() }
    }

    /// The same model, planned and tuned for these inputs: for their shapes, and for those that their values lead to.
    /// They are in the graph's order.
    pub fn with_samples(&self, samples: Vec<Tensor>) -> Result<Self> {
        shapes::bind_tensors(self.graph(), &samples)?;
        let options = Options { shapes: shapes::of(self.graph(), &samples), ..self.options().clone() };
        options.check(self.graph())?;
        Ok(Self { engine: Arc::new(self.engine_with(options)), samples: Some(samples) })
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

    /// Writes a module with the decisions of [`Model::plan`], or with none if that awaits inputs.
    pub fn save(&self, path: &Path) -> Result<()> {
        let plan = match self.plan() {
            Err(error) if error.awaits_inputs() => None,
            plan => Some(plan?),
        };
        let decisions = Decisions::of(plan.as_deref(), lock(&self.engine.survey).clone(), self.hardware());
        let (graph, metadata, options) = (self.graph().clone(), self.metadata().clone(), self.options().clone());
        Module { graph, metadata, options, decisions, mapping: None }.save(path)
    }

    /// Inputs that the model can be expected to accept, the same on every machine. No shapes at all stand for those in
    /// the options.
    pub fn seeded_inputs(&self, shapes: &Shapes) -> Result<Vec<Tensor>> {
        seeds::inputs(self.graph(), &self.options().bind(self.graph(), shapes)?, self.has_cuts())
    }

    /// The plan for the shapes in the options. It needs none of the target's hardware.
    pub fn plan(&self) -> Result<Arc<Plan>> {
        self.plan_for(&Shapes::new())
    }

    /// No shapes at all stand for those in the options. A model with cuts is run once, on its samples or on seeded
    /// inputs, unless its module tells how that went.
    pub fn plan_for(&self, shapes: &Shapes) -> Result<Arc<Plan>> {
        self.plan_of(&self.survey_for(shapes)?)
    }

    /// Lowers each segment as [`Model::plan`] does, showing the IR to `observe` after each pass.
    pub fn trace_lowering(&self, observe: &mut dyn FnMut(&str, &dyn Display)) -> Result<()> {
        for (&unit, visit) in &self.survey_for(&Shapes::new())?.visits {
            if let Unit::Segment(segment) = self.engine.unit(unit) {
                self.engine.planner().lower(&segment.graph, &visit.bindings, observe)?;
            }
        }
        Ok(())
    }

    /// Loads the code of [`Model::plan_for`] and packs its weights.
    pub fn prepare(&self, shapes: &Shapes) -> Result<Arc<Executable>> {
        self.executable(self.plan_for(shapes)?)
    }

    /// As [`Model::prepare`], for a run on these inputs. They are in the graph's order.
    pub fn prepare_on(&self, inputs: &[Tensor]) -> Result<Arc<Executable>> {
        if !self.has_cuts() {
            return self.prepare(&shapes::of(self.graph(), inputs));
        }
        self.executable(self.plan_of(&self.survey_on(inputs, false)?)?)
    }

    fn executable(&self, plan: Arc<Plan>) -> Result<Arc<Executable>> {
        let segments = plan.parts.iter().filter_map(|part| Some((part.unit, part.bindings()?)));
        let compiled = segments.map(|(unit, bindings)| self.engine.compiled(unit, bindings)).collect::<Result<_>>()?;
        Ok(Arc::new(Executable { plan, engine: Arc::clone(&self.engine), compiled }))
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
        let names = graph.inputs.iter().map(|&input| &graph.value(input).name);
        names.zip(shapes).try_for_each(|(name, shape)| self.options().check_range(name, shape))?;
        Ok(Direct::of(self.engine.compiled(unit, &bindings)?))
    }

    fn survey_for(&self, shapes: &Shapes) -> Result<Survey> {
        let bindings = self.options().bind(self.graph(), shapes)?;
        let inputs = shapes::under(self.graph(), &bindings)?;
        if let Some(unit) = self.engine.core.flow.whole() {
            let visits = [(unit, Visit { bindings, runs: 1, times: Vec::new() })].into();
            return Ok(Survey { inputs, outputs: Vec::new(), visits });
        }
        let is_tuned = self.options().bind(self.graph(), &Shapes::new()).is_ok_and(|tuned| tuned == bindings);
        if let Some(survey) = lock(&self.engine.survey).clone().filter(|_| is_tuned) {
            return Ok(survey);
        }
        let survey = match self.samples().filter(|_| is_tuned) {
            Some(samples) => self.survey_on(samples, false)?,
            None => (self.survey_on(&self.seeded_inputs(&inputs)?, true))
                .map_err(|cause| Error::NeedsSamples(Box::new(cause)))?,
        };
        if is_tuned {
            *lock(&self.engine.survey) = Some(survey.clone());
        }
        Ok(survey)
    }

    /// Where the target is absent, the CPU stands in for it.
    fn survey_on(&self, inputs: &[Tensor], seeded: bool) -> Result<Survey> {
        let mut record = Record { visits: Some(BTreeMap::new()), seeded, ..Record::default() };
        let outputs = if self.hardware().present {
            self.engine.run(inputs, &mut record)?
        } else {
            let (graph, host) =
                (Arc::clone(&self.engine.core.flow.graph), Hardware::host(self.hardware().host_threads));
            Engine::new(Core::new(graph, Metadata::new(), host, None)?, Options::default(), Vec::new())
                .run(inputs, &mut record)?
        };
        let outputs = outputs.iter().map(|output| output.shape().to_vec()).collect();
        Ok(Survey { inputs: shapes::of(self.graph(), inputs), outputs, visits: record.visits.unwrap_or_default() })
    }

    fn plan_of(&self, survey: &Survey) -> Result<Arc<Plan>> {
        let (graph, mut plan) = (self.graph(), Plan::default());
        let port = |name: &String, value, shape: &Vec<usize>| Port {
            name: name.clone(),
            dtype: graph.ty(value).dtype,
            shape: shape.clone(),
        };
        let names = graph.inputs.iter().map(|&input| (&graph.value(input).name, input));
        plan.inputs = names.map(|(name, input)| port(name, input, &survey.inputs[name])).collect();
        let outputs = graph.outputs.iter().zip(&survey.outputs);
        plan.outputs = outputs.map(|(output, shape)| port(&output.name, output.value, shape)).collect();
        for (&unit, visit) in &survey.visits {
            match self.engine.unit(unit) {
                Unit::Binder(node) => plan.add_binder(unit, node, visit.runs),
                Unit::Segment(segment) => {
                    let planned = Arc::clone(&self.engine.planned(unit, &visit.bindings)?.plan);
                    if !self.has_cuts() {
                        plan.outputs.clone_from(&planned.outputs);
                    }
                    plan.add_segment(planned, segment.within.clone(), visit.runs);
                }
            }
        }
        plan.count_weights();
        Ok(Arc::new(plan))
    }
}

/// A module runs on whatever device of its kind is here. With none, it can still be inspected as it was compiled.
fn hardware_for(options: &Options, decisions: &Decisions) -> Result<Hardware> {
    if options.elsewhere.is_some() {
        return options.hardware();
    }
    let resolve = |name: &str| Hardware::resolve(name, options.threads);
    match resolve(&options.target) {
        Ok(absent) if !absent.present && options.target == "wgpu" && decisions.target.starts_with("wgpu:") => {
            resolve(&decisions.target)
        }
        Ok(absent) if !absent.present && absent.portable_name() == decisions.target => {
            Ok(resolve(&absent.device().to_string()).ok().filter(|found| found.present).unwrap_or(absent))
        }
        Err(Error::NoCuda(_)) if decisions.target.starts_with(&Device::Cuda.to_string()) => resolve(&decisions.target),
        resolved => resolved,
    }
}
