//! The end of a tuning. The fastest of many single timings is partly luck, so each task's finalists are timed again
//! in turns with its default: first alone, then inside the model. Last, the tuned model must beat the untuned one.

use itertools::Itertools;
use rtvm_kernels::Schedule;
use rtvm_runtime::Model;

use crate::clock::Stop;
use crate::contest::{Contest, FEWEST_ROUNDS};
use crate::error::Result;
use crate::lane::Lane;
use crate::report::{Event, ModelTimes, Stage};
use crate::runner::Runner;
use crate::session::{Session, State};
use crate::space::Point;
use crate::store::{Outcome, Record};
use crate::workload::Workload;

/// Beside the default and the champion: the winner of the last tuning, or else the shipped schedule.
pub(crate) const FINALISTS: usize = 5;
const FINALIST_ROUNDS: usize = 3;
/// Entrants inside the model, the default among them. Each is a compiled copy of the model.
const VARIANTS: usize = 4;
const PROFILE_ROUNDS: usize = 31;
/// With time for fewer rounds than this, the stages inside the model are left out.
const FEWEST_PROFILE_ROUNDS: usize = 3;
const RUN_ROUNDS: usize = 21;
/// Fewer rounds of whole runs are too little to report, or to throw a tuning's winners away for.
const FEWEST_RUN_ROUNDS: usize = 5;
/// Shares of the time that is left when a stage starts.
const FINALISTS_SHARE: f64 = 0.45;
const PROFILE_SHARE: f64 = 0.65;
/// Cautious figures for saving a model and compiling one copy of it.
const COMPILE_SECONDS_PER_TASK: f64 = 0.004;
const PACKED_BYTES_PER_SECOND: f64 = 400e6;

/// A task's confirmed schedule, and its default's time beside it.
pub(crate) struct Verdict {
    point: Point,
    pub seconds: f64,
    pub default_seconds: Option<f64>,
}

pub(crate) struct Finals<'a> {
    model: &'a Model,
    weight_bytes: usize,
    /// For each task, the last contest that came to a result.
    contests: Vec<Contest<Point>>,
    pub whole_model: Option<ModelTimes>,
    /// Set if the entrants of this number together beat the tasks' own winners. The defaults are number 0.
    line_up: Option<usize>,
}

impl<'a> Finals<'a> {
    pub fn new(model: &'a Model, weight_bytes: usize) -> Finals<'a> {
        Finals { model, weight_bytes, contests: Vec::new(), whole_model: None, line_up: None }
    }

    /// About how long [`Finals::run`] would take if it were not hurried.
    pub fn seconds_needed(&self, state: &State) -> f64 {
        let trial = state.tally.seconds / state.tally.trials.max(1) as f64;
        let trials = state.workloads.len() * (FINALISTS + 1) * FINALIST_ROUNDS;
        trials as f64 * trial + self.model_seconds(state, PROFILE_ROUNDS, RUN_ROUNDS)
    }

    fn model_seconds(&self, state: &State, profile_rounds: usize, run_rounds: usize) -> f64 {
        let compile = state.workloads.len() as f64 * COMPILE_SECONDS_PER_TASK
            + self.weight_bytes as f64 / PACKED_BYTES_PER_SECOND;
        let run: f64 = state.workloads.iter().map(|task| task.uses as f64 * task.expected_seconds()).sum();
        // Each timed run follows one that warms the caches.
        (VARIANTS + 2) as f64 * compile + (2 * (VARIANTS * profile_rounds + (VARIANTS + 1) * run_rounds)) as f64 * run
    }

    /// Stores the winners, which from then on outrank every single timing. If cut short, the results so far stand.
    ///
    /// Rivals must meet on one device, so the first lane does it all, and the next goes on if that one is dropped.
    pub fn run(&mut self, session: &Session, lanes: &mut [Lane]) -> Result<()> {
        let contests = session.state().workloads.iter().map(|task| finalists(session, task)).collect::<Result<_>>();
        self.contests = contests?;
        for lane in lanes {
            let outcome = self.compete(lane);
            lane.turn = None;
            lane.relay_notices();
            match outcome {
                Ok(()) | Err(Stop::Interrupted) => {}
                Err(Stop::Refused(reason)) => session.notice(format!("the final timings were cut short: {reason}")),
                Err(Stop::Failed(error)) => return Err(error),
                Err(Stop::Dropped(error)) => {
                    session.notice(format!("{error}; it is dropped from the final timings"));
                    continue;
                }
            }
            break;
        }
        let workloads = &session.state().workloads;
        let verdicts = workloads.iter().zip(self.verdicts(workloads));
        let records = verdicts.filter_map(|(workload, verdict)| Some(confirmation(session, workload, verdict?)));
        session.store.add_all(records.collect::<Result<Vec<_>>>()?)
    }

    fn compete(&mut self, lane: &mut Lane) -> Result<(), Stop> {
        let session = lane.session;
        session.clock.check()?;
        // The module and the variant of the winners take as much memory as two more.
        let copies = lane.runner.greeting().memory.map_or(usize::MAX, |free| free / self.weight_bytes.max(1));
        let most_variants = copies.saturating_sub(2).min(VARIANTS);
        if most_variants < 2 {
            session.notice("the finalists are not timed inside the model: there is no memory for its copies".into());
        }
        let for_model = session.clock.remaining() * (1.0 - FINALISTS_SHARE);
        let model_fits = most_variants >= 2
            && self.model_seconds(&session.state(), FEWEST_PROFILE_ROUNDS, FEWEST_RUN_ROUNDS) < for_model;
        let reserve = self.model_seconds(&session.state(), PROFILE_ROUNDS, RUN_ROUNDS).min(for_model);
        self.time_alone(lane, if model_fits { reserve } else { 0.0 })?;
        if model_fits && self.contests.iter().any(|contest| !contest.entrants().is_empty()) {
            let variants = self.time_inside_model(lane, most_variants)?;
            variants.map_or(Ok(()), |variants| self.time_whole_model(lane, variants))?;
        }
        Ok(())
    }

    /// One for each task; `None` where no contest came to a result.
    pub fn verdicts(&self, workloads: &[Workload]) -> Vec<Option<Verdict>> {
        let verdict = |workload: &Workload| {
            let contest = self.contests.get(workload.number)?;
            let default_seconds = contest.seconds_of(&workload.space.default);
            let point = match self.line_up.filter(|_| default_seconds.is_some()) {
                Some(number) => contest.entrants().get(number).unwrap_or(&workload.space.default),
                None => contest.winner()?,
            };
            Some(Verdict { point: point.clone(), seconds: contest.seconds_of(point)?, default_seconds })
        };
        workloads.iter().map(verdict).collect()
    }

    fn time_alone(&mut self, lane: &mut Lane, reserve: f64) -> Result<(), Stop> {
        let session = lane.session;
        (session.progress)(Event::Stage(Stage::Finalists));
        // If time runs out, it is the lightest tasks that go without.
        let weights =
            session.state().workloads.iter().map(|task| task.uses as f64 * task.expected_seconds()).collect_vec();
        let contested = (0..self.contests.len()).filter(|&task| self.contests[task].entrants().len() > 1);
        let tasks = contested.sorted_by(|&a, &b| weights[b].total_cmp(&weights[a])).collect_vec();
        // Every task gets the rounds that a decision needs before any gets more.
        for (rounds, &task) in [FEWEST_ROUNDS, FINALIST_ROUNDS - FEWEST_ROUNDS].into_iter().cartesian_product(&tasks) {
            for _ in 0..rounds {
                lane.take_turn(Stage::Finalists)?;
                if session.clock.remaining() <= reserve {
                    return Ok(());
                }
                round_alone(lane, task, &mut self.contests[task])?;
            }
        }
        Ok(())
    }

    /// Variant `n` of the model runs each task's entrant `n`, so that one run times an entrant of every task.
    /// Entrants that divide their work among threads alike have the same number, and so are timed as neighbours.
    /// Returns the number of variants, if their contests came to a result.
    fn time_inside_model(&mut self, lane: &mut Lane, most_variants: usize) -> Result<Option<usize>, Stop> {
        let session = lane.session;
        (session.progress)(Event::Stage(Stage::WholeModel));
        let next = |(contest, task): (&Contest<Point>, &Workload)| {
            contest.next_stage(most_variants, |point| task.space.divides_filters(point))
        };
        let mut contests = self.contests.iter().zip(session.state().workloads.iter()).map(next).collect_vec();
        let variants = contests.iter().map(|contest| contest.entrants().len()).max().unwrap_or(0);
        lane.take_turn(Stage::WholeModel)?;
        lane.runner.load_model(self.model, self.model.samples())?;
        for variant in 0..variants {
            lane.runner
                .add_variant(schedules(session, contests.iter().map(|contest| contest.entrants().get(variant))))?;
        }
        let (reserve, tasks) = (session.clock.remaining() * (1.0 - PROFILE_SHARE), contests.len());
        let timed = repeat(lane, PROFILE_ROUNDS, reserve, |runner| {
            let times: Vec<_> = (0..variants).map(|variant| runner.profile(variant, tasks)).try_collect()?;
            for (task, contest) in contests.iter_mut().enumerate() {
                contest.add_round(times[..contest.entrants().len()].iter().map(|variant| variant[task]).collect());
            }
            Ok(())
        });
        let is_decided = contests.iter().any(|contest| contest.winner().is_some());
        if is_decided {
            self.contests = contests;
        }
        timed.map(|()| is_decided.then_some(variants))
    }

    /// Compares the variants, of which the first holds the defaults, with a new one of the winners.
    fn time_whole_model(&mut self, lane: &mut Lane, variants: usize) -> Result<(), Stop> {
        let winners = self.contests.iter().map(|contest| contest.winner().or(contest.entrants().first()));
        let winners = schedules(lane.session, winners);
        let defaults = schedules(lane.session, self.contests.iter().map(|contest| contest.entrants().first()));
        let tuned = if winners == defaults { 0 } else { lane.runner.add_variant(winners).map(|_| variants)? };
        let mut contest = Contest::new([tuned], 0..variants);
        let timed = repeat(lane, RUN_ROUNDS, 0.0, |runner| {
            // The untimed run leaves the caches as a user's repeated runs do, not as the rival did.
            let seconds = contest.entrants().iter().map(|&variant| runner.run(variant, 1, 1).map(|runs| runs[0].0));
            contest.add_round(seconds.collect::<Result<_, _>>()?);
            Ok(())
        });
        if contest.rounds() >= FEWEST_RUN_ROUNDS
            && let Some(&best) = contest.winner()
            && let Some((before, after)) = contest.seconds_of(&0).zip(contest.seconds_of(&best))
        {
            self.line_up = if after > before { Some(0) } else { Some(best).filter(|&best| best != tuned) };
            self.whole_model = Some(ModelTimes { before, after: after.min(before) });
        }
        timed
    }
}

fn finalists(session: &Session, workload: &Workload) -> Result<Contest<Point>> {
    let default = workload.default_seconds().map(|_| workload.space.default.clone());
    let stored = session.store.best(&workload.subject.key)?;
    let confirmed = stored.filter(|trial| matches!(trial.outcome, Outcome::Confirmed { .. }));
    let shipped = || workload.shipped.clone().filter(|point| workload.seconds_of(point).is_some());
    let champion = confirmed.and_then(|trial| workload.space.point(&trial.schedule)).or_else(shipped);
    let timed = || workload.search.timed().iter().map(|(_, point)| point);
    // Timed alone, a task reads nothing that another core wrote, so the other way to divide it gets its chance too.
    let fastest =
        timed().take(FINALISTS).chain(timed().unique_by(|point| workload.space.divides_filters(point))).cloned();
    Ok(Contest::new(default.into_iter().chain(champion), fastest))
}

/// The newest confirmation is the one that applies, so this is dated after the last, whatever clock dated that.
fn confirmation(session: &Session, workload: &Workload, Verdict { point, seconds, .. }: Verdict) -> Result<Record> {
    let mut record = workload.record(&point, Outcome::Confirmed { seconds });
    if let Some(last) = session.store.best(&workload.subject.key)? {
        record.trial.when = record.trial.when.max(last.when.saturating_add(1));
    }
    Ok(record)
}

/// An entrant that fails now is recorded as having failed, and leaves the contest.
fn round_alone(lane: &mut Lane, task: usize, contest: &mut Contest<Point>) -> Result<(), Stop> {
    lane.prefetch(task, contest.entrants())?;
    let mut times = Vec::new();
    while let Some(point) = contest.entrants().get(times.len()) {
        match lane.measure(task, point, None)? {
            Outcome::Timed { seconds, .. } => times.push(seconds),
            failure => {
                lane.session.keep(task, point, failure, 0.0)?;
                contest.remove(times.len());
            }
        }
    }
    contest.add_round(times);
    Ok(())
}

/// Runs up to `rounds` rounds, each within a turn, while more than `reserve` seconds are left.
fn repeat(
    lane: &mut Lane,
    rounds: usize,
    reserve: f64,
    mut round: impl FnMut(&mut Runner) -> Result<(), Stop>,
) -> Result<(), Stop> {
    for _ in 0..rounds {
        lane.take_turn(Stage::WholeModel)?;
        if lane.session.clock.remaining() <= reserve {
            break;
        }
        round(&mut lane.runner)?;
    }
    Ok(())
}

/// A schedule for each task by its key: the one given, or else the default.
fn schedules<'a>(session: &Session, points: impl Iterator<Item = Option<&'a Point>>) -> Vec<(String, Schedule)> {
    let schedule = |(workload, point): (&Workload, Option<&Point>)| {
        (workload.subject.key.workload.clone(), workload.space.schedule(point.unwrap_or(&workload.space.default)))
    };
    session.state().workloads.iter().zip(points).map(schedule).collect()
}
