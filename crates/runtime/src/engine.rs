//! Plans and compiles a model's segments as runs reach them, and keeps a bounded number of the results.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, OnceLock};

use rtvm_ir::{Bindings, Graph, Tensor};

use crate::executable::{Arenas, Compiled};
use crate::flow::{Flow, Record, Segment, Survey, Unit};
use crate::memory::MappedFile;
use crate::module::Decisions;
use crate::plan::{Backend, Chooser, Experience, Planner, SegmentPlan};
use crate::team::Team;
use crate::weights::Weights;
use crate::{Device, Hardware, Metadata, Notice, Options, Result, Schedules, Shapes, Source, StepFacts, lock};

/// A segment keeps plans for about this many nodes in all, within the bounds below.
const PLANNED_NODES: usize = 8192;
const FEWEST_CPU_PLANS: usize = 16;
const MOST_CPU_PLANS: usize = 128;
/// On a GPU each plan holds an arena of its own.
const GPU_PLANS: usize = 8;

/// What models that differ only in their schedules and samples share.
pub struct Core {
    pub flow: Flow,
    pub units: Vec<Unit>,
    pub metadata: Metadata,
    pub backend: Backend,
    team: Arc<Team>,
    weights: Weights,
    arenas: Arc<Arenas>,
}

impl Core {
    pub fn new(
        graph: Arc<Graph>,
        metadata: Metadata,
        hardware: Hardware,
        mapping: Option<Arc<MappedFile>>,
    ) -> Result<Arc<Self>> {
        let (hardware, mut units) = (crate::vnni::checked(hardware, &graph), Vec::new());
        Ok(Arc::new(Self {
            flow: Flow::new(graph, None, &mut units)?,
            units,
            metadata,
            team: Arc::new(Team::new(hardware.host_threads)),
            backend: Backend::new(hardware),
            weights: Weights::new(mapping),
            arenas: Arc::default(),
        }))
    }
}

/// What a model holds for the shapes that it has met, and what it has done for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Footprint {
    pub plans: usize,
    pub packed_bytes: usize,
    /// One for each run that has gone on beside another.
    pub arenas: usize,
    pub plans_made: usize,
    pub kernels_built: usize,
}

pub struct Engine {
    pub core: Arc<Core>,
    pub options: Options,
    pub decisions: Option<Arc<Decisions>>,
    pub sources: Vec<Arc<dyn Schedules>>,
    /// Of a run at the shapes to tune for.
    pub survey: Mutex<Option<Survey>>,
    pub notices: Mutex<Vec<Notice>>,
    /// For each unit; the most recently used comes first.
    caches: Vec<Mutex<VecDeque<Arc<Planned>>>>,
    /// Held while a plan is made, so that threads that meet a new shape together plan it once.
    planning: Mutex<Planning>,
}

#[derive(Default)]
struct Planning {
    experience: Experience,
    /// The segments that have had a plan.
    founded: BTreeSet<usize>,
    plans_made: usize,
}

pub struct Planned {
    /// Worked out when a run is first timed.
    pub facts: OnceLock<Arc<[StepFacts]>>,
    pub plan: Arc<SegmentPlan>,
    compiled: Mutex<Option<Arc<Compiled>>>,
}

impl Engine {
    pub fn new(core: Arc<Core>, options: Options, sources: Vec<Arc<dyn Schedules>>) -> Self {
        let hardware = &core.backend.hardware;
        let notices = [
            (!hardware.compiled, Notice::ReferenceOnly),
            (hardware.simulated, Notice::Simulated),
            (hardware.present && hardware.is_software(), Notice::SoftwareAdapter),
        ];
        let notices = notices.into_iter().filter_map(|(applies, notice)| applies.then_some(notice));
        let doubt = hardware.doubt.clone().map(|reason| Notice::WithoutVnni { reason });
        Self {
            notices: Mutex::new(notices.chain(doubt).collect()),
            caches: core.units.iter().map(|_| Mutex::default()).collect(),
            planning: Mutex::default(),
            survey: Mutex::default(),
            decisions: None,
            core,
            options,
            sources,
        }
    }

    pub fn graph(&self) -> &Graph {
        &self.core.flow.graph
    }

    pub fn unit(&self, unit: usize) -> &Unit {
        &self.core.units[unit]
    }

    /// Inputs and outputs are in the graph's order.
    pub fn run(&self, inputs: &[Tensor], record: &mut Record) -> Result<Vec<Tensor>> {
        self.options.check_ranges(self.graph(), inputs.iter().map(Tensor::shape))?;
        self.core.backend.hardware.require_present()?;
        self.core.flow.run(self, inputs, record)
    }

    /// `bindings` has all the segment's symbols, and may have others.
    pub fn compiled(&self, unit: usize, bindings: &Bindings) -> Result<Arc<Compiled>> {
        let (planned, core) = (self.planned(unit, bindings)?, &self.core);
        let mut slot = lock(&planned.compiled);
        if let Some(compiled) = &*slot {
            return Ok(Arc::clone(compiled));
        }
        core.backend.hardware.require_present()?;
        let (plan, team, arenas) = (Arc::clone(&planned.plan), Arc::clone(&core.team), Arc::clone(&core.arenas));
        Ok(Arc::clone(slot.insert(Arc::new(Compiled::new(plan, &core.backend.hardware, team, arenas, &core.weights)?))))
    }

    pub fn planned(&self, unit: usize, bindings: &Bindings) -> Result<Arc<Planned>> {
        if let Some(planned) = self.cached(unit, bindings) {
            return Ok(planned);
        }
        let mut planning = lock(&self.planning);
        if let Some(planned) = self.cached(unit, bindings) {
            return Ok(planned);
        }
        let (segment, planner) = (self.segment(unit), self.planner());
        let bindings = segment.own(bindings).expect("a segment runs after the nodes that bind its symbols");
        let tuned = self.tuned_bindings(unit);
        let inherits = tuned.as_ref() != Some(&bindings);
        let has_schedules = self.decisions.is_some() || !self.sources.is_empty();
        let is_asked_for = !self.options.shapes.is_empty();
        // A segment's first plan inherits from the tuned shapes, though no run may have met those yet.
        if planning.founded.insert(unit)
            && let Some(tuned) = tuned.filter(|_| inherits && (has_schedules || is_asked_for))
        {
            // Shapes that the graph cannot have are an error when they are planned, and none of this run's.
            planner.found(unit, &segment.graph, &tuned, is_asked_for, &mut planning.experience).ok();
        }
        let mut notices = Vec::new();
        let plan = planner.plan(unit, &segment.graph, bindings, inherits, &mut planning.experience, &mut notices)?;
        notices.into_iter().chain(self.unused_decisions(&plan)).for_each(|notice| self.notice(notice));
        planning.plans_made += 1;

        let planned = Arc::new(Planned { plan: Arc::new(plan), compiled: Mutex::default(), facts: OnceLock::new() });
        let capacity = match self.core.backend.hardware.device() {
            Device::Cpu => (PLANNED_NODES / segment.graph.nodes.len().max(1)).clamp(FEWEST_CPU_PLANS, MOST_CPU_PLANS),
            Device::Cuda | Device::Wgpu => GPU_PLANS,
        };
        let mut cache = lock(&self.caches[unit]);
        cache.truncate(capacity - 1);
        cache.push_front(Arc::clone(&planned));
        Ok(planned)
    }

    pub fn planner(&self) -> Planner<'_> {
        let (decisions, workspace) = (self.decisions.as_deref(), self.options.workspace.unwrap_or(usize::MAX));
        let chooser = Chooser { decisions, sources: &self.sources, workspace };
        Planner { passes: &self.options.passes, backend: &self.core.backend, chooser, team: &self.core.team }
    }

    pub fn notice(&self, notice: Notice) {
        let mut notices = lock(&self.notices);
        if !notices.contains(&notice) {
            notices.push(notice);
        }
    }

    pub fn footprint(&self) -> Footprint {
        let planning = lock(&self.planning);
        Footprint {
            plans: self.caches.iter().map(|cache| lock(cache).len()).sum(),
            packed_bytes: self.core.weights.bytes(),
            arenas: self.core.arenas.len(),
            plans_made: planning.plans_made,
            kernels_built: planning.experience.kernels_built,
        }
    }

    /// Other options or another release can cut the same graph into other tasks.
    fn unused_decisions(&self, plan: &SegmentPlan) -> Option<Notice> {
        let decisions = self.decisions.as_ref().filter(|_| self.core.flow.whole().is_some())?;
        if !plan.inputs.iter().all(|input| decisions.shapes.get(&input.name) == Some(&input.shape)) {
            return None;
        }
        let tuned = decisions.tasks.iter().filter(|(_, decision)| decision.source != Source::Default);
        let count = tuned.filter(|(key, _)| plan.kernels.iter().all(|kernel| kernel.key != **key)).count();
        (count > 0).then_some(Notice::UnusedSchedules { count })
    }

    fn segment(&self, unit: usize) -> &Segment {
        let Unit::Segment(segment) = self.unit(unit) else { unreachable!("only segments are planned") };
        segment
    }

    fn cached(&self, unit: usize, bindings: &Bindings) -> Option<Arc<Planned>> {
        let mut cache = lock(&self.caches[unit]);
        let agrees = |(symbol, value): (&String, &usize)| bindings.get(symbol) == Some(value);
        let position = cache.iter().position(|planned| planned.plan.bindings.iter().all(agrees))?;
        let planned = cache.remove(position)?;
        cache.push_front(Arc::clone(&planned));
        Some(planned)
    }

    /// The segment's symbols at the shapes to tune for, if they are known.
    fn tuned_bindings(&self, unit: usize) -> Option<Bindings> {
        if let Some(survey) = &*lock(&self.survey) {
            return survey.visits.get(&unit).map(|visit| visit.bindings.clone());
        }
        // A body has symbols of its own, whatever their names.
        let segment = Some(self.segment(unit)).filter(|segment| segment.within.is_none())?;
        segment.own(&self.options.bind(self.graph(), &Shapes::new()).ok()?)
    }
}
