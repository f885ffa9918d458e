//! A model's plan for one run, put together from the plans of the segments that the run visits.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use rtvm_ir::Tensor;

use super::{Metadata, Model};
use crate::engine::{Core, Engine};
use crate::flow::{Record, Survey, Unit, Visit};
use crate::{Error, Executable, Hardware, Options, Plan, Port, Result, Shapes, lock, shapes};

impl Model {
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
        self.executable(self.plan_of(&self.survey_on(inputs, Record::default())?)?)
    }

    fn executable(&self, plan: Arc<Plan>) -> Result<Arc<Executable>> {
        Port::require_memory(&plan.outputs)?;
        let segments = plan.parts.iter().filter_map(|part| Some((part.unit, part.bindings()?)));
        let compiled = segments.map(|(unit, bindings)| self.engine.compiled(unit, bindings)).collect::<Result<_>>()?;
        Ok(Arc::new(Executable { plan, engine: Arc::clone(&self.engine), compiled }))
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
            Some(samples) => self.survey_on(samples, Record::default())?,
            None => {
                let seeded =
                    self.survey_on(&self.seeded_inputs(&inputs)?, Record { seeded: true, ..Record::default() });
                seeded.map_err(|cause| Error::NeedsSamples(Box::new(cause)))?
            }
        };
        if is_tuned {
            *lock(&self.engine.survey) = Some(survey.clone());
        }
        Ok(survey)
    }

    /// Where the target is absent, the CPU stands in for it.
    fn survey_on(&self, inputs: &[Tensor], mut record: Record) -> Result<Survey> {
        record.visits = Some(BTreeMap::new());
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
