//! Times engines in short turns, so that a drift in the machine's speed falls on all alike.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::engine::{Engine, Runs, Turn};
use crate::terminal;

const MOST_ROUNDS: usize = 20;
const DEFAULT_SECONDS: f64 = 3.0;
/// A length of time stands for at least this many runs, which are enough for an interval.
const FEWEST_RUNS: usize = 10;
const MOST_DEFAULT_RUNS: usize = 5000;
/// Each turn opens with untimed runs for this long, and at least one, to refill the caches and wake the threads.
const REWARM_SECONDS: f64 = 0.02;
const LONGEST_SETTLING: Duration = Duration::from_secs(2);

/// How long each engine runs. Counts are of each stream. Where both a count and a time are given, both are reached.
#[derive(Clone, Copy, Default)]
pub struct Effort {
    pub warmup_runs: usize,
    pub warmup_time: Duration,
    pub runs: Option<usize>,
    pub duration: Option<Duration>,
}

impl Effort {
    /// The timed runs that an engine still owes, if each takes `pace`.
    fn remaining(&self, done: usize, seconds_done: f64, pace: f64) -> usize {
        let to_fill = |seconds: f64| ((seconds - seconds_done) / pace).ceil() as usize;
        let by_time = match (self.duration, self.runs) {
            (Some(duration), _) => to_fill(duration.as_secs_f64()),
            (None, Some(_)) => 0,
            (None, None) => to_fill(DEFAULT_SECONDS).min(MOST_DEFAULT_RUNS.saturating_sub(done)),
        };
        by_time.max(self.runs.unwrap_or(FEWEST_RUNS).saturating_sub(done))
    }
}

struct Contender<'a> {
    engine: &'a mut dyn Engine,
    streams: usize,
    /// The seconds that a stream took for a run, lately.
    pace: f64,
    runs: usize,
    turns: Vec<Turn>,
}

impl<'a> Contender<'a> {
    fn warmed_up(engine: &'a mut dyn Engine, streams: usize, effort: &Effort) -> Result<Self> {
        let (mut contender, started) =
            (Self { engine, streams, pace: 0.0, runs: 0, turns: Vec::new() }, Instant::now());
        contender.turn(Runs { untimed: effort.warmup_runs, timed: 1 })?;
        while let Some(left) = effort.warmup_time.checked_sub(started.elapsed()) {
            contender.turn(Runs { untimed: (left.as_secs_f64() / contender.pace) as usize, timed: 1 })?;
        }
        Ok(contender)
    }

    fn turn(&mut self, runs: Runs) -> Result<Turn> {
        let turn = self.engine.turn(runs)?;
        let all_positive = turn.seconds.iter().chain([&turn.wall_seconds]).all(|&seconds| seconds > 0.0);
        ensure!(all_positive && !turn.seconds.is_empty(), "it gave no times, or times that are not positive");
        self.pace = (turn.wall_seconds * self.streams as f64 / turn.seconds.len() as f64).max(1e-7);
        self.engine.process_id().into_iter().for_each(settle);
        Ok(turn)
    }

    fn remaining(&self, effort: &Effort) -> usize {
        effort.remaining(self.runs, self.turns.iter().map(|turn| turn.wall_seconds).sum(), self.pace)
    }

    fn play(&mut self, effort: &Effort, rounds_left: usize) -> Result<()> {
        let timed = self.remaining(effort).div_ceil(rounds_left).max(1);
        let turn = self.turn(Runs { untimed: (REWARM_SECONDS / self.pace).ceil() as usize, timed })?;
        self.runs += timed;
        self.turns.push(turn);
        Ok(())
    }
}

/// Each engine's turn in each round, or why it dropped out. `on_round` hears of each round, and how many there are.
pub fn take<'a>(
    engines: impl IntoIterator<Item = &'a mut dyn Engine>,
    streams: usize,
    effort: &Effort,
    on_round: impl Fn(usize, usize),
) -> Vec<Result<Vec<Turn>>> {
    let mut field = engines.into_iter().map(|engine| Contender::warmed_up(engine, streams, effort)).collect_vec();
    let rounds = field.iter().flatten().map(|contender| contender.remaining(effort)).fold(MOST_ROUNDS, usize::min);
    for round in 0..rounds {
        on_round(round + 1, rounds);
        for index in order(round, field.len()) {
            if let Ok(contender) = &mut field[index]
                && let Err(failure) = contender.play(effort, rounds - round)
            {
                field[index] = Err(failure);
            }
        }
    }
    field.into_iter().map_ok(|contender| contender.turns).collect()
}

/// Every other round runs backwards, so that of any two engines each comes first equally often.
fn order(round: usize, engines: usize) -> impl Iterator<Item = usize> {
    (0..engines)
        .map(move |turn| (round / 2 + if round.is_multiple_of(2) { turn } else { engines - 1 - turn }) % engines)
}

/// Waits until a process's worker threads sleep. They spin for a while after a run, on cores that the next one needs.
fn settle(process: u32) {
    let running = || {
        let threads = std::fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
        let states = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("stat")).ok());
        states.filter(|stat| stat.rsplit_once(") ").is_some_and(|(_, state)| state.starts_with('R'))).count()
    };
    let (this_thread, started) = (usize::from(process == std::process::id()), Instant::now());
    while running() > this_thread {
        if started.elapsed() > LONGEST_SETTLING {
            return terminal::notice("an engine's threads stay busy between its turns, which may slow the others");
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Claims `pace` for each run, and fails once its turns are used up.
    struct Scripted {
        pace: f64,
        turns: usize,
    }

    impl Engine for Scripted {
        fn turn(&mut self, Runs { timed, .. }: Runs) -> Result<Turn> {
            ensure!(self.turns > 0, "worn out");
            self.turns -= 1;
            Ok(Turn { seconds: vec![self.pace; timed], wall_seconds: self.pace * timed as f64, ..Turn::default() })
        }

        fn process_id(&self) -> Option<u32> {
            None
        }
    }

    /// The rounds and the runs of engines with these paces and turns.
    fn counts(engines: &[(f64, usize)], runs: Option<usize>, seconds: Option<u64>) -> Vec<Option<(usize, usize)>> {
        let mut engines = engines.iter().map(|&(pace, turns)| Scripted { pace, turns }).collect_vec();
        let effort = Effort { runs, duration: seconds.map(Duration::from_secs), ..Effort::default() };
        let taken = take(engines.iter_mut().map(|engine| engine as &mut dyn Engine), 1, &effort, |_, _| {});
        let count = |turns: Vec<Turn>| (turns.len(), turns.iter().map(|turn| turn.seconds.len()).sum());
        taken.into_iter().map(|turns| turns.ok().map(count)).collect()
    }

    #[test]
    fn each_engine_reaches_both_the_runs_and_the_duration() {
        let engines = [(1.0 / 64.0, 99), (0.25, 99)];
        assert_eq!(counts(&engines, Some(33), None), [Some((20, 33)), Some((20, 33))]);
        assert_eq!(counts(&engines, None, Some(8)), [Some((20, 512)), Some((20, 32))]);
        assert_eq!(counts(&engines, Some(40), Some(8)), [Some((20, 512)), Some((20, 40))]);
        assert_eq!(counts(&[(1e-5, 99), (2.0, 99)], None, None), [Some((10, 5000)), Some((10, 10))]);
    }

    #[test]
    fn an_engine_that_fails_or_claims_no_time_drops_out_alone() {
        assert_eq!(counts(&[(0.25, 99), (0.25, 4), (0.0, 99)], Some(8), None), [Some((8, 8)), None, None]);
    }

    #[test]
    fn of_any_two_engines_each_goes_first_equally_often() {
        for engines in 2..6 {
            let leads =
                (0..MOST_ROUNDS).flat_map(|round| order(round, engines).collect_vec().into_iter().tuple_combinations());
            let leads: std::collections::HashMap<(usize, usize), usize> = leads.counts();
            assert_eq!(leads.len(), engines * (engines - 1));
            assert!(leads.values().all(|&count| count == MOST_ROUNDS / 2));
        }
    }
}
