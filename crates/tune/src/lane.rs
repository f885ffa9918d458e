//! One runner's part in a tuning: it takes turns on its device, and measures the rounds that it is assigned.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use rtvm_kernels::Schedule;
use rtvm_runtime::Effort;

use crate::clock::{POLL, Stop};
use crate::error::{Error, Result};
use crate::finals::FINALISTS;
use crate::report::{End, Event, Stage};
use crate::runner::Runner;
use crate::session::{Assignment, Session};
use crate::space::Point;
use crate::store::Outcome;
use crate::turn::Turn;
use crate::workload::Brief;

/// A candidate that takes this many times the fastest's time is not timed further.
const CLEARLY_SLOW: f64 = 1.5;
/// No machine's speed wanders by more than this factor. The bound keeps a scaled time one that a record may have.
const MOST_DRIFT: f64 = 100.0;
/// A candidate's time limit grows by this many times its task's expected time.
const LIMIT_IN_RUNS: f64 = 200.0;
/// An emulator, or a software adapter, has this many times as long.
const EMULATION: u32 = 100;
/// A turn on the device lasts at least this long, since the store changes hands with it.
const SHORTEST_TURN: Duration = Duration::from_millis(250);

/// The last result of [`Lane::slowdown`], and the trials that have gone by it.
#[derive(Default)]
struct Drift {
    slowdown: Option<f64>,
    uses: usize,
}

pub(crate) struct Lane<'a> {
    pub session: &'a Session<'a>,
    pub runner: Runner<'a>,
    /// The turn on the device, and when it began.
    pub turn: Option<(Turn, Instant)>,
    has_waited: bool,
    /// The tasks that this runner cannot measure.
    refused: HashSet<usize>,
}

/// Searches on all lanes at once, until only `reserve` seconds are left. Those that were dropped are removed.
pub(crate) fn search(lanes: &mut Vec<Lane>, reserve: &(dyn Fn() -> f64 + Sync)) -> Result<End> {
    let (session, is_alone) = (lanes[0].session, lanes.len() == 1);
    (session.progress)(Event::Stage(Stage::Search));
    let work = |lane: &mut Lane| {
        let outcome = lane.search(reserve);
        lane.turn = None;
        match &outcome {
            Err(Stop::Dropped(_)) if is_alone => {}
            Err(Stop::Dropped(error)) => session.notice(format!("{error}; it is dropped")),
            // What it has refused, the others may yet do.
            Ok(End::Exhausted) if !lane.refused.is_empty() => {}
            // The others may be waiting for runners that will never answer.
            _ => session.clock.call_off(true),
        }
        outcome
    };
    let outcomes = std::thread::scope(|scope| {
        let threads = lanes.iter_mut().map(|lane| scope.spawn(|| work(lane))).collect_vec();
        threads.into_iter().map(crate::join).collect_vec()
    });
    session.clock.call_off(false);

    let (mut end, mut last_loss) = (None, None);
    for (lane, outcome) in std::mem::take(lanes).into_iter().zip(outcomes) {
        match outcome {
            Ok(End::Exhausted) if !lane.refused.is_empty() => {
                end.get_or_insert(End::Exhausted);
                lanes.push(lane);
            }
            // One that came to the end has a worker that answers, so it goes first.
            Ok(reached) => {
                end = Some(reached);
                lanes.insert(0, lane);
            }
            Err(Stop::Interrupted | Stop::Refused(_)) => lanes.push(lane),
            Err(Stop::Dropped(error)) => last_loss = Some(error),
            Err(Stop::Failed(error)) => return Err(error),
        }
    }
    match last_loss.filter(|_| lanes.is_empty()) {
        Some(error) => Err(Error::NoRunner(format!("{error}; every finished trial is kept"))),
        None => Ok(end.unwrap_or(End::Budget)),
    }
}

impl<'a> Lane<'a> {
    pub fn new(session: &'a Session<'a>, runner: Runner<'a>) -> Self {
        Lane { session, runner, turn: None, has_waited: false, refused: HashSet::new() }
    }

    fn search(&mut self, reserve: &dyn Fn() -> f64) -> Result<End, Stop> {
        let session = self.session;
        loop {
            let reserve = reserve();
            if session.clock.remaining() <= reserve {
                return Ok(End::Budget);
            }
            // A runner that is away must keep neither the device nor any candidates from the others.
            self.runner.link.ensure_started()?;
            self.take_turn(Stage::Search)?;
            match session.assign(&self.refused) {
                Assignment::End(end) => return Ok(end),
                Assignment::Wait => {
                    self.turn = None;
                    session.clock.sleep(POLL)?;
                }
                Assignment::Round(task, batch) => {
                    let outcome = self.round(task, &batch, reserve);
                    session.take_back(task, &batch);
                    self.relay_notices();
                    match outcome {
                        Err(Stop::Refused(reason)) => self.refuse(task, &reason),
                        outcome => outcome?,
                    }
                }
            }
        }
    }

    fn refuse(&mut self, task: usize, reason: &str) {
        self.refused.insert(task);
        let label = self.session.state().workloads[task].subject.label.clone();
        self.session.notice(format!("{} cannot tune {label}: {reason}", self.runner.link.launch));
    }

    fn round(&mut self, task: usize, batch: &[Point], reserve: f64) -> Result<(), Stop> {
        let default = self.session.state().workloads[task].space.default.clone();
        self.prefetch(task, &batch.iter().chain([&default]).unique().cloned().collect_vec())?;
        let mut drift = Drift::default();
        for point in batch {
            let start = Instant::now();
            let outcome = self.trial(task, point, &mut drift)?;
            self.session.keep(task, point, outcome, start.elapsed().as_secs_f64())?;
            if self.session.clock.remaining() <= reserve {
                break;
            }
        }
        Ok(())
    }

    /// Measures a candidate, with the machine's drift taken out of its time.
    fn trial(&mut self, task: usize, point: &Point, drift: &mut Drift) -> Result<Outcome, Stop> {
        if drift.uses.is_multiple_of(self.session.pace.batch / 2) {
            drift.slowdown = self.slowdown(task)?;
        }
        drift.uses += 1;
        let before = drift.slowdown.unwrap_or(1.0);
        let (fastest, last_finalist) = {
            let workload = &self.session.state().workloads[task];
            let last_finalist = workload.search.timed().iter().take(FINALISTS).next_back();
            (workload.fastest_seconds(), last_finalist.map(|(seconds, _)| *seconds))
        };
        let outcome = self.measure(task, point, fastest.map(|fastest| fastest * before * CLEARLY_SLOW))?;
        let Some(measured) = outcome.seconds() else { return Ok(outcome) };

        // One that would become a finalist may owe that to a slow moment of the default, so it gets a second look.
        if last_finalist.is_some_and(|seconds| measured / before < seconds) {
            *drift = Drift { slowdown: self.slowdown(task)?, uses: 1 };
        }
        let slowdown = drift.slowdown.map_or(before, |after| after.min(before));
        Ok(Outcome::Timed { seconds: measured / slowdown, measured: (slowdown != 1.0).then_some(measured) })
    }

    /// How much slower the task's default runs here and now than when it was first timed. A shared machine's speed
    /// wanders by more than good schedules differ, and so do the speeds of identical devices.
    fn slowdown(&mut self, task: usize) -> Result<Option<f64>, Stop> {
        let (first, default) = {
            let workload = &self.session.state().workloads[task];
            (workload.default_seconds(), workload.space.default.clone())
        };
        let Some(first) = first else { return Ok(None) };
        let outcome = self.measure(task, &default, None)?;
        let now = outcome.seconds();
        if now.is_none() {
            self.session.keep(task, &default, outcome, 0.0)?;
        }
        Ok(now.map(|now| (now / first).clamp(1.0 / MOST_DRIFT, MOST_DRIFT)))
    }

    pub fn prefetch(&mut self, task: usize, points: &[Point]) -> Result<(), Stop> {
        let (brief, schedules, limit) = self.orders(task, points);
        self.runner.prefetch(&brief, schedules, limit.saturating_mul(2))
    }

    pub fn measure(&mut self, task: usize, point: &Point, give_up_above: Option<f64>) -> Result<Outcome, Stop> {
        let give_up_above = give_up_above.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let effort = Effort { time: self.session.pace.timing, min_runs: 3, give_up_above };
        let (brief, mut schedules, limit) = self.orders(task, std::slice::from_ref(point));
        let outcome = self.runner.measure(&brief, schedules.remove(0), effort, limit);
        self.relay_notices();
        outcome
    }

    /// The task and the points as the runner needs them, and the time limit of one candidate.
    fn orders(&self, task: usize, points: &[Point]) -> (Arc<Brief>, Vec<Schedule>, Duration) {
        let (workload, hardware) = (&self.session.state().workloads[task], &self.runner.greeting().hardware);
        let runs = Duration::try_from_secs_f64(LIMIT_IN_RUNS * workload.expected_seconds());
        let limit = self.session.settings.trial_limit.saturating_add(runs.unwrap_or(Duration::MAX));
        // A simulation is slow beyond any estimate.
        let slowness = if hardware.simulated {
            u32::MAX
        } else if hardware.emulated || hardware.is_software() {
            EMULATION
        } else {
            1
        };
        let schedules = points.iter().map(|point| workload.space.schedule(point)).collect();
        (Arc::clone(&workload.brief), schedules, limit.saturating_mul(slowness))
    }

    pub fn relay_notices(&mut self) {
        self.runner.link.notices.drain(..).for_each(|notice| self.session.notice(notice));
    }

    /// Returns once this lane has the device to itself, after letting a waiting one have a turn.
    /// Searching stays inside the turn too, as it would disturb the other's timings.
    pub fn take_turn(&mut self, stage: Stage) -> Result<(), Stop> {
        let Session { clock, progress, settings, .. } = self.session;
        clock.check()?;
        let keep = |(turn, since): &(Turn, Instant)| since.elapsed() < SHORTEST_TURN || !turn.is_wanted();
        if self.runner.greeting().hardware.simulated || self.turn.as_ref().is_some_and(keep) {
            return Ok(());
        }
        self.turn = None;
        let mut waited = false;
        let turn = Turn::take(&settings.lock_folder, &format!("rtvm-{}", self.runner.device_name()), || {
            // Said once: from then on the two wait for each other all the time.
            if !std::mem::replace(&mut waited, true) && !self.has_waited {
                progress(Event::Stage(Stage::Waiting));
            }
            clock.check().is_err()
        })?;
        self.turn = Some((turn.ok_or(Stop::Interrupted)?, Instant::now()));
        if waited {
            if !std::mem::replace(&mut self.has_waited, true) {
                progress(Event::Stage(stage));
            }
            self.session.recall()?;
        }
        Ok(())
    }
}
