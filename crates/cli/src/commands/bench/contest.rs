//! One comparison: the engines are started, their outputs are compared, and then they are timed.

use std::path::Path;

use anyhow::{Context, Error, Result};
use indicatif::ProgressBar;
use itertools::Itertools;
use rtvm_ir::Tensor;

use super::engine::Engine;
use super::job::{Entrant, Job, PeerOptions, Work};
use super::machine::Session;
use super::peer::{ColdStart, Greeting, Missing};
use super::results::{Comparison, FirstRun, Row, Timing};
use super::site::Site;
use super::turns::{self, Effort};
use super::twin;
use crate::comparison;
use crate::loading::Loaded;
use crate::statistics::Speedup;

pub struct Contest<'a> {
    pub site: Site<'a>,
    pub onnx: &'a Path,
    pub model: &'a Loaded,
    pub streams: usize,
    pub peers: &'a PeerOptions,
    pub untuned: bool,
    pub has_seeded_inputs: bool,
    pub effort: Effort,
    pub first_runs: usize,
    pub session: &'a Session,
}

struct Entry<'a> {
    entrant: Entrant<'a>,
    row: Row,
    /// None for one that is out.
    engine: Option<Box<dyn Engine + 'a>>,
}

impl<'a> Entry<'a> {
    fn new(entrant: Entrant<'a>) -> Self {
        Self {
            entrant,
            row: Row { name: entrant.name().into(), title: entrant.title().into(), ..Row::default() },
            engine: None,
        }
    }

    fn ready(entrant: Entrant<'a>, engine: Box<dyn Engine + 'a>, greeting: Greeting) -> Self {
        Self { entrant, row: Self::new(entrant).row.greeted(greeting), engine: Some(engine) }
    }

    /// A peer's failure is its row. Any of rtvm's own is the command's.
    fn drop_out(&mut self, failure: Error) -> Result<()> {
        if !self.entrant.is_peer() {
            return Err(failure.context(format!("{} failed", self.row.title)));
        }
        self.engine = None;
        match failure.downcast() {
            Ok(Missing { missing, install }) => (self.row.missing, self.row.install) = (Some(missing), install),
            Err(failure) => self.row.failed = Some(format!("{failure:#}")),
        }
        Ok(())
    }
}

impl<'a> Contest<'a> {
    pub fn hold(&self) -> Result<Comparison> {
        let (engine, greeting, outputs) = match self.site.start(self.model, self.streams) {
            failed @ Err(_) if self.has_seeded_inputs => {
                failed.context("on seeded inputs, which --inputs can replace")?
            }
            started => started?,
        };
        self.model.tell_notices();
        // It has no thread of its own to take a core, and shows only on a terminal.
        let status = ProgressBar::new_spinner().with_finish(indicatif::ProgressFinish::AndClear);
        let hardware = self.model.hardware();
        let work = Work {
            onnx: self.onnx,
            model: self.model,
            device: hardware.device(),
            precision: greeting.precision,
            inputs: self.site.inputs,
            outputs: &outputs,
            streams: self.streams,
        };
        let job = Job::new(self.peers, &work)?.with_recipe(self.site.recipe)?;
        let mut entries = vec![Entry::ready(Entrant::Rtvm, engine, greeting)];
        entries.extend(self.admit(&job, &outputs, &status)?);

        let simulated = hardware.simulated || hardware.emulated;
        if !simulated {
            self.time(&mut entries, &status)?;
            self.time_first_runs(&job, &mut entries, &status)?;
        }
        Ok(Comparison {
            model: self.site.recipe.model.to_string_lossy().into_owned(),
            batch: self.site.inputs.tensors().first().and_then(|input| input.shape().first().copied()),
            shapes: self.site.inputs.shapes(),
            target: hardware.name.clone(),
            device: hardware.device().to_string(),
            hardware: hardware.description.clone(),
            threads: hardware.threads,
            streams: self.streams,
            precision: self.model.options().passes.precision,
            simulated,
            software: hardware.is_software(),
            session: self.session.clone(),
            engines: entries.into_iter().map(|entry| entry.row).collect(),
            layers: None,
            tuning: None,
            baseline: None,
        })
    }

    /// Starts the other engines one after another, since some time their own variants as they start.
    ///
    /// A peer whose outputs differ from ours is out. But if no peer agrees with us, we may be wrong, and all ends.
    fn admit(&self, job: &Job, ours: &[Tensor], status: &ProgressBar) -> Result<Vec<Entry<'a>>> {
        let (mut entries, mut dissent) = (Vec::new(), None);
        let not_timed = || format!("{} was not timed", self.site.recipe.model.display());
        for entrant in self.untuned.then_some(Entrant::Untuned).into_iter().chain(self.peers.entrants()) {
            status.set_message(format!("Starting {}", entrant.title()));
            let started = match entrant {
                Entrant::Untuned => self.site.start(&twin::untuned(self.model), self.streams),
                _ => job.serve(entrant).map(|(process, greeting, outputs)| (Box::new(process) as _, greeting, outputs)),
            };
            let (engine, greeting, outputs) = match started {
                Ok(started) => started,
                Err(failure) => {
                    entries.push_mut(Entry::new(entrant)).drop_out(failure)?;
                    continue;
                }
            };
            let precisions = [self.model.options().passes.precision, greeting.precision];
            let tolerance = precisions.map(|precision| self.site.recipe.options.tolerance(precision));
            let differences = comparison::differences(self.model, ours, &outputs);
            let entry = entries.push_mut(Entry::ready(entrant, engine, greeting));
            match comparison::require_within(&differences, tolerance[0].max(tolerance[1]), entrant.title()) {
                Ok(error) => entry.row.output_error = Some(error),
                Err(difference) => {
                    dissent.get_or_insert(difference.to_string());
                    entry.drop_out(difference).with_context(not_timed)?;
                }
            }
        }
        let is_witness = |entry: &Entry| entry.entrant.is_peer() && entry.engine.is_some();
        match dissent.filter(|_| !entries.iter().any(is_witness)) {
            Some(difference) => Err(Error::msg(difference).context(not_timed())),
            None => Ok(entries),
        }
    }

    fn time(&self, entries: &mut [Entry], status: &ProgressBar) -> Result<()> {
        let mut present = entries.iter_mut().filter(|entry| entry.engine.is_some()).collect_vec();
        let engines = present.iter_mut().flat_map(|entry| &mut entry.engine).map(|engine| &mut **engine as _);
        let on_round = |round, rounds| status.set_message(format!("Round {round} of {rounds}"));
        let taken = turns::take(engines, self.streams, &self.effort, on_round);
        let mut our_rounds: Option<Vec<f64>> = None;
        for (entry, turns) in present.into_iter().zip(taken) {
            entry.engine = None;
            match turns {
                Ok(turns) => {
                    let timing = entry.row.timing.insert(Timing::of(&turns, self.streams));
                    entry.row.rtvm_speedup = our_rounds.as_ref().map(|ours| Speedup::of(ours, &timing.rounds_ms));
                    our_rounds.get_or_insert_with(|| timing.rounds_ms.clone());
                }
                Err(failure) => entry.drop_out(failure)?,
            }
        }
        Ok(())
    }

    /// A peer that cannot tell its load just has no such figures.
    fn time_first_runs(&self, job: &Job, entries: &mut [Entry], status: &ProgressBar) -> Result<()> {
        status.set_message("Timing loads in fresh processes");
        let timed = entries.iter_mut().filter(|entry| entry.row.timing.is_some());
        let mut timed = timed.map(|entry| (entry, Vec::new())).collect_vec();
        // A model that came through a pipe cannot be loaded again.
        for _ in (0..self.first_runs).filter(|_| self.site.recipe.model.is_file()) {
            for (entry, starts) in &mut timed {
                match self.cold_start(job, entry.entrant) {
                    Err(_) if entry.entrant.is_peer() => {}
                    start => starts.push(start.context("cannot time the load and first run")?),
                }
            }
        }
        timed.into_iter().for_each(|(entry, starts)| entry.row.first_run = FirstRun::of(&starts));
        Ok(())
    }

    fn cold_start(&self, job: &Job, entrant: Entrant) -> Result<ColdStart> {
        let on_runner = match entrant {
            Entrant::Untuned => self.site.cold_start(&twin::untuned(self.model))?,
            _ => self.site.cold_start(self.model)?,
        };
        on_runner.map_or_else(|| job.cold_start(entrant), Ok)
    }
}
