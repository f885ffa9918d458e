//! From a segment and the values of its symbols to a plan.

use std::collections::HashMap;
use std::fmt::Display;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

use rtvm_ir::{Bindings, Graph, OpClass, Task};
use rtvm_passes::{Program, Step, Work};
use xxhash_rust::xxh3::Xxh3Default;

use super::lineage::Lineage;
use super::schedules::Chosen;
use super::segment::PlacedStep;
use super::{Backend, Chooser, MemoryPlan, Port, Scheduled, SegmentPlan, blame};
use crate::team::Team;
use crate::{Device, Hardware, Notice, Result};

/// What a model's plans leave to later ones. It is bounded by the plans that live, and by the size of the graph.
#[derive(Default)]
pub struct Experience {
    /// By the hash of the task and its device.
    kernels: HashMap<u64, Weak<Scheduled>>,
    /// By [`Job::place`].
    lineages: HashMap<u64, Lineage>,
    pub kernels_built: usize,
}

pub struct Planner<'a> {
    pub passes: &'a rtvm_passes::Options,
    pub backend: &'a Backend,
    pub chooser: Chooser<'a>,
    pub team: &'a Team,
}

/// One of a program's distinct kernels.
struct Job<'a> {
    task: &'a Task,
    /// The first step that runs it.
    step: &'a Step,
    hardware: &'a Hardware,
    /// The same at any shapes for the task that does this part of the graph.
    place: u64,
}

impl Job<'_> {
    fn blame(&self, problem: String) -> crate::Error {
        blame(&self.step.origins, &self.task.label(), problem)
    }
}

impl Planner<'_> {
    pub fn lower(
        &self,
        graph: &Graph,
        bindings: &Bindings,
        observe: &mut dyn FnMut(&str, &dyn Display),
    ) -> Result<Program> {
        // A chain keeps tensors in its workspace, so a limit on that rules chains out.
        let unchained = (self.chooser.workspace < usize::MAX).then(|| self.passes.without_chains());
        let passes = unchained.as_ref().unwrap_or(self.passes);
        Ok(rtvm_passes::lower(graph.specialise(bindings)?, self.backend, passes, observe)?)
    }

    /// Without `inherits`, no schedule depends on earlier plans. Adds to `notices`.
    pub fn plan(
        &self,
        unit: usize,
        graph: &Graph,
        bindings: Bindings,
        inherits: bool,
        experience: &mut Experience,
        notices: &mut Vec<Notice>,
    ) -> Result<SegmentPlan> {
        let program = self.lower(graph, &bindings, &mut |_, _| {})?;
        let (jobs, numbers) = self.jobs(unit, &program);
        let kernels = self.kernels(&jobs, inherits, experience, notices)?;
        let step_kernels: Vec<_> = numbers.iter().map(|number| number.map(|number| &*kernels[number])).collect();
        let device = self.backend.hardware.device();
        let (memory, slots) = MemoryPlan::new(&program, device, &step_kernels, self.team.threads())?;
        notices.extend(self.on_host(&program));
        Ok(SegmentPlan {
            steps: numbers.into_iter().zip(slots).map(|(kernel, slots)| PlacedStep { kernel, slots }).collect(),
            inputs: ports(&program, &program.inputs),
            outputs: ports(&program, &program.outputs),
            unit,
            device,
            bindings,
            program,
            kernels,
            memory,
        })
    }

    /// Makes the schedules of a plan known to later ones, without making the plan. Tasks that have no stored schedule
    /// count only `with_defaults`.
    pub fn found(
        &self,
        unit: usize,
        graph: &Graph,
        bindings: &Bindings,
        with_defaults: bool,
        experience: &mut Experience,
    ) -> Result<()> {
        let program = self.lower(graph, bindings, &mut |_, _| {})?;
        let ancestor = |job: Job| Some((job.place, self.chooser.ancestor(job.task, job.hardware, with_defaults)?));
        for (place, ancestor) in self.team.map(self.jobs(unit, &program).0, ancestor).into_iter().flatten() {
            experience.lineages.entry(place).or_default().add(ancestor);
        }
        Ok(())
    }

    /// Also gives the number of each step's job.
    fn jobs<'a>(&'a self, unit: usize, program: &'a Program) -> (Vec<Job<'a>>, Vec<Option<usize>>) {
        let (mut jobs, mut numbers, mut namesakes) = (Vec::new(), HashMap::new(), HashMap::new());
        let number = |step: &'a Step| {
            let Work::Kernel(index) = step.work else { return None };
            Some(*numbers.entry((index, step.device)).or_insert_with(|| {
                let task = &program.tasks[index];
                let operators: Vec<_> = task.graph.nodes.iter().map(|node| node.op.name()).collect();
                let name =
                    hash((unit, step.device, step.origins.first(), &program.tensor(step.outputs[0]).name, operators));
                let place = hash((name, *namesakes.entry(name).and_modify(|count| *count += 1).or_insert(0usize)));
                jobs.push(Job { task, step, hardware: self.backend.hardware_of(step.device), place });
                jobs.len() - 1
            }))
        };
        let numbers = program.steps.iter().map(number).collect();
        (jobs, numbers)
    }

    fn kernels(
        &self,
        jobs: &[Job],
        inherits: bool,
        experience: &mut Experience,
        notices: &mut Vec<Notice>,
    ) -> Result<Vec<Arc<Scheduled>>> {
        let Experience { kernels, lineages, kernels_built } = experience;
        kernels.retain(|_, kernel| kernel.strong_count() > 0);
        let identities: Vec<_> = jobs.iter().map(|job| hash((job.task, job.step.device))).collect();
        let known = |(job, identity): (&Job, &u64)| {
            kernels
                .get(identity)?
                .upgrade()
                .filter(|known| known.task == *job.task && known.device == job.hardware.device())
        };
        let mut found: Vec<_> = jobs.iter().zip(&identities).map(known).collect();
        let mut missing: Vec<_> = (0..jobs.len()).filter(|&job| found[job].is_none()).collect();
        // Contractions take longest, so they go first and the small ones fill the gaps.
        missing.sort_by_key(|&job| jobs[job].task.anchor().is_none_or(|node| node.op.class() != OpClass::Contraction));
        let choose = |job: &Job| {
            let lineage = lineages.get(&job.place).filter(|_| inherits);
            self.chooser.choose(job.task, job.hardware, lineage).map_err(|problem| job.blame(problem))
        };
        for (&job, chosen) in missing.iter().zip(self.team.map(missing.clone(), |job| choose(&jobs[job]))) {
            let Chosen { scheduled, ancestor, is_new, notices: set_aside } = chosen?;
            kernels.insert(identities[job], Arc::downgrade(found[job].insert(Arc::new(scheduled))));
            lineages.entry(jobs[job].place).or_default().add_planned(ancestor, is_new);
            notices.extend(set_aside);
            *kernels_built += 1;
        }
        Ok(found.into_iter().flatten().collect())
    }

    fn on_host(&self, program: &Program) -> Option<Notice> {
        if self.backend.hardware.device() == Device::Cpu {
            return None;
        }
        let on_host = program.partitions().into_iter().filter(|partition| partition.device == rtvm_passes::Device::Cpu);
        let nodes: Vec<_> = on_host.flat_map(|partition| partition.nodes).collect();
        (!nodes.is_empty()).then_some(Notice::OnHost { nodes })
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn ports(program: &Program, ports: &[rtvm_passes::Port]) -> Vec<Port> {
    let port = |port: &rtvm_passes::Port| {
        let tensor = program.tensor(port.tensor);
        Port { name: port.name.clone(), dtype: tensor.dtype, shape: tensor.shape.clone() }
    };
    ports.iter().map(port).collect()
}
