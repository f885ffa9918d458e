//! A segment's plan with its code and its packed weights, ready to run.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rtvm_ir::{Op, Tensor, TensorType};
use rtvm_passes::{Step, TensorKind, Work};

use super::frame::{Arenas, Frame, Frames, Series};
use super::stretches::{self, Action, CpuStretch, Stretch};
use crate::flow::Record;
use crate::gpu::{Session, StartSession, Times};
use crate::memory::Code;
use crate::plan::{FAULT_BYTES, SegmentPlan};
use crate::team::{Item, Team};
use crate::weights::{Weight, Weights};
use crate::{Device, Error, Hardware, Port, Result, gpu, lock, shapes};

/// The rounds of a series that share one wake-up of the threads.
pub const ROUNDS_TOGETHER: usize = 256;

/// Any number of threads may run it at once.
pub struct Compiled {
    /// Those of runs that have ended. They go before the code and the weights that they point to.
    sessions: Mutex<Vec<Box<dyn Session>>>,
    plan: Arc<SegmentPlan>,
    team: Arc<Team>,
    arenas: Arc<Arenas>,
    stretches: Vec<Stretch>,
    code: Code,
    start_session: Option<StartSession>,
    weights: Vec<Arc<Weight>>,
}

impl Compiled {
    pub fn new(
        plan: Arc<SegmentPlan>,
        hardware: &Hardware,
        team: Arc<Team>,
        arenas: Arc<Arenas>,
        weights: &Weights,
    ) -> Result<Self> {
        Port::require_memory(&plan.outputs)?;
        let stretches = stretches::of(&plan)?;
        let on_gpu = stretches.iter().any(|stretch| matches!(stretch, Stretch::Gpu(_)));
        Ok(Self {
            sessions: Mutex::default(),
            stretches,
            code: Code::new(&plan.kernels.iter().flat_map(|kernel| &kernel.code).collect::<Vec<_>>())?,
            start_session: on_gpu.then(|| gpu::open(hardware)?.load(&plan, &team)).transpose()?,
            weights: weights.get(&plan.memory.weights, hardware, plan.memory.gpu_arena, &team)?,
            plan,
            team,
            arenas,
        })
    }

    pub fn plan(&self) -> &SegmentPlan {
        &self.plan
    }

    pub fn run(&self, inputs: &[Tensor], record: &mut Record) -> Result<Vec<Tensor>> {
        let mut outputs: Vec<_> = self.plan.outputs.iter().map(Port::zeros).collect();
        self.run_into(inputs, &mut outputs, record)?;
        Ok(outputs)
    }

    pub fn run_into(&self, inputs: &[Tensor], outputs: &mut [Tensor], record: &mut Record) -> Result<()> {
        self.check(inputs, outputs)?;
        self.run_series(Series::single(inputs, outputs), record).map(drop)
    }

    /// Gives the number of rounds that ran.
    pub fn run_series(&self, mut series: Series, record: &mut Record) -> Result<usize> {
        let mut arena = self.arenas.take(self.plan.memory.host_bytes())?;
        let mut session = self.session()?;
        let mut steps = vec![Duration::ZERO; if record.timed { self.plan.steps.len() } else { 0 }];
        let mut times = Times { device: record.device.as_mut(), steps: record.timed.then_some(&mut steps) };
        let mut done = 0;
        while done < series.rounds {
            let rounds = done..series.rounds.min(done + ROUNDS_TOGETHER);
            let frames = arena.frames(&self.plan, &self.weights, &mut series, rounds.clone());
            done = self.execute(&frames, &mut session, &mut times)?;
            if done < rounds.end {
                break;
            }
        }
        self.arenas.give_back(arena);
        if let Some(session) = session {
            lock(&self.sessions).push(session);
        }
        record.visit(self.plan.unit, &self.plan.bindings, done, &steps)?;
        Ok(done)
    }

    /// The plan must have a GPU partition.
    pub fn with_session(&self, work: impl FnOnce(&mut dyn Session) -> Result<()>) -> Result<()> {
        let mut session = self.session()?.expect("a plan with GPU partitions has a session");
        work(&mut *session)?;
        lock(&self.sessions).push(session);
        Ok(())
    }

    fn check(&self, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        shapes::check_count("inputs", self.plan.inputs.len(), inputs.len())?;
        shapes::check_count("outputs", self.plan.outputs.len(), outputs.len())?;
        let differs = |(port, tensor): &(&Port, &Tensor)| port.dtype != tensor.dtype() || port.shape != tensor.shape();
        let ty = |port: &Port| TensorType::new(port.dtype, port.shape.iter().copied());
        if let Some((port, tensor)) = self.plan.inputs.iter().zip(inputs).find(differs) {
            return Err(shapes::mismatch(&port.name, &ty(port), tensor.dtype(), tensor.shape(), ""));
        }
        match self.plan.outputs.iter().zip(outputs).find(differs) {
            Some((port, tensor)) => {
                Err(Error::Invalid(format!("output '{}': expected {}, but got {}", port.name, ty(port), tensor.ty())))
            }
            None => Ok(()),
        }
    }

    fn session(&self) -> Result<Option<Box<dyn Session>>> {
        let Some(start) = &self.start_session else { return Ok(None) };
        let partition = |stretch: &Stretch| match stretch {
            Stretch::Gpu(steps) => Some(steps.clone()),
            Stretch::Cpu(_) => None,
        };
        let partitions = || self.stretches.iter().filter_map(partition).collect::<Vec<_>>();
        let idle = lock(&self.sessions).pop();
        idle.map_or_else(|| start(&self.plan, &partitions(), &self.weights), Ok).map(Some)
    }

    /// Gives the number of the first round that did not run.
    fn execute(&self, frames: &Frames, session: &mut Option<Box<dyn Session>>, times: &mut Times) -> Result<usize> {
        if let [Stretch::Cpu(stretch)] = &self.stretches[..] {
            return self.run_on_cpu(stretch, frames, frames.rounds.clone(), times);
        }
        for round in frames.rounds.clone() {
            if !frames.holds(round) {
                return Ok(round);
            }
            let mut partition = 0;
            for stretch in &self.stretches {
                match (stretch, &mut *session) {
                    (Stretch::Cpu(stretch), _) => _ = self.run_on_cpu(stretch, frames, round..round + 1, times)?,
                    (Stretch::Gpu(_), Some(session)) => {
                        session.run(partition, &frames.round(round), times)?;
                        partition += 1;
                    }
                    (Stretch::Gpu(_), None) => unreachable!("a plan with GPU partitions has a session"),
                }
            }
        }
        Ok(frames.rounds.end)
    }

    fn run_on_cpu(
        &self,
        stretch: &CpuStretch,
        frames: &Frames,
        rounds: Range<usize>,
        times: &mut Times,
    ) -> Result<usize> {
        let CpuStretch { stages, actions } = stretch;
        let repeated = (rounds.len() > 1).then(|| stretch.repeated(rounds.len())).transpose()?;
        let (stages, first) = (repeated.as_ref().unwrap_or(stages), frames.round(rounds.start));
        let faults = || self.plan.memory.faults.iter().filter(|fault| fault.device == Device::Cpu);
        faults().for_each(|fault| first.write(fault.step, fault.slot, &[0; FAULT_BYTES]));

        let (end, failure) = (AtomicUsize::new(rounds.end), Mutex::new(None));
        let work = |item: Item| {
            let round = rounds.start + item.stage / actions.len();
            // The team orders a stage's writes before the next stage, so all later rounds see that the series is over.
            if round >= end.load(Ordering::Relaxed) {
                return;
            }
            if !frames.holds(round) {
                return end.store(round, Ordering::Relaxed);
            }
            let (Action { step, function, .. }, frame) = (actions[item.stage % actions.len()], frames.round(round));
            match (function, &self.plan.program.steps[step].work) {
                (Some(function), _) => frame.call(&self.code, function, step, item),
                (None, Work::Host(op)) => {
                    if let Err(error) = self.evaluate(op, step, &frame) {
                        *lock(&failure) = Some(error);
                        end.store(round, Ordering::Relaxed);
                    }
                }
                (None, _) => frame.read(step, 0, |bytes| frame.write(step, 1, bytes)),
            }
        };
        match &mut times.steps {
            None => self.team.run(stages, &work),
            Some(steps) => {
                let timed = actions.iter().cycle().zip(self.team.time(stages, &work));
                timed.for_each(|(action, time)| steps[action.step] += time);
            }
        }
        // A kernel goes on after a fault, so a later failure may be its consequence.
        match faults().find(|fault| first.read(fault.step, fault.slot, |word| word != [0; FAULT_BYTES])) {
            Some(fault) => Err(self.plan.out_of_range(fault.step)),
            None => lock(&failure).take().map_or(Ok(end.load(Ordering::Relaxed)), Err),
        }
    }

    /// Runs a step as a reference operator.
    fn evaluate(&self, op: &Op, step: usize, frame: &Frame) -> Result<()> {
        let program = &self.plan.program;
        let Step { inputs, outputs, .. } = &program.steps[step];
        frame.lend(step, |lent| {
            let operand = |(slot, &id)| {
                let tensor = program.tensor(id);
                match &tensor.kind {
                    TensorKind::Constant(constant) => Ok(constant.clone()),
                    _ => Tensor::from_shared(tensor.dtype, tensor.shape.clone(), lent(slot), 0),
                }
            };
            let operands = inputs.iter().enumerate().map(operand).collect::<Result<Vec<_>, _>>()?;
            // Operators with several results have bodies, and the model is cut at those.
            let result = program.tensor(outputs[0]);
            let evaluate =
                || rtvm_ops::evaluate_as(op, &operands.iter().collect::<Vec<_>>(), result.dtype, &result.shape);
            let result = if rtvm_ops::uses_threads(op) { self.team.install(evaluate) } else { evaluate() };
            frame.write(step, inputs.len(), result.map_err(|error| self.plan.blame(step, error))?.bytes());
            Ok(())
        })
    }
}
