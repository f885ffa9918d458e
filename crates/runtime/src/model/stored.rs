//! From a model to a module and back: which hardware a module is loaded for, and which of its decisions hold there.

use std::path::Path;
use std::sync::Arc;

use super::Model;
use crate::engine::{Core, Engine};
use crate::flow::Survey;
use crate::module::Decisions;
use crate::{Device, Error, Hardware, Module, Notice, Options, Result, Schedules, Shapes, Source, lock, shapes};

impl Model {
    /// The module's own decisions come before `sources`, if they were made for this hardware.
    pub fn from_module(module: Module, sources: Vec<Arc<dyn Schedules>>) -> Result<Self> {
        let Module { graph, metadata, options, mut decisions, mapping } = module;
        let hardware = hardware_for(&options, &decisions)?;
        options.check(&graph)?;
        let mut engine = Engine::new(Core::new(Arc::new(graph), metadata, hardware, mapping)?, options, sources);
        *lock(&engine.survey) = decisions.survey.take().filter(|survey| still_holds(survey, &engine));

        let Hardware { key, threads, .. } = &engine.core.backend.hardware;
        let same_hardware = are_for_its_hardware(&decisions, &engine);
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
}

/// The options may have been changed since the module was written.
fn still_holds(survey: &Survey, engine: &Engine) -> bool {
    let graph = engine.graph();
    let tuned_shapes = engine.options.bind(graph, &Shapes::new()).and_then(|bindings| shapes::under(graph, &bindings));
    tuned_shapes.is_ok_and(|shapes| shapes == survey.inputs)
        && survey.outputs.len() == graph.outputs.len()
        && survey.suits(&engine.core.units)
}

fn are_for_its_hardware(decisions: &Decisions, engine: &Engine) -> bool {
    let hardware = &engine.core.backend.hardware;
    // Without the hardware a module can only be inspected, and then its own decisions are what is of interest.
    let is_typical = !hardware.present && engine.options.elsewhere.is_none();
    // One that was compiled for a typical CPU suits every CPU of that kind.
    let is_for_typical = hardware.device() == Device::Cpu && decisions.hardware == decisions.target;
    hardware.key == decisions.hardware || (is_typical || is_for_typical) && hardware.portable_name() == decisions.target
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
