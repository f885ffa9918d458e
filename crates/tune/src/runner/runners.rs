//! The runners of one tuning: started together, and all of one kind.

use std::sync::atomic::AtomicBool;
use std::sync::mpsc;
use std::time::Duration;

use itertools::Itertools;
use rtvm_runtime::Hardware;

use super::link::{Absence, Link};
use super::protocol::unlike;
use super::{Launch, Runner};
use crate::Settings;
use crate::clock::Clock;
use crate::error::Result;
use crate::session::Pace;

/// Once one runner has answered, the others have this long, or a quarter of the budget, before the tuning begins.
const GRACE: Duration = Duration::from_secs(10);

/// Commands that have each reached a worker on identical hardware, ready to [tune](Runners::tune).
pub struct Runners<'a> {
    pub(crate) all: Vec<Runner<'a>>,
    pub(crate) settings: &'a Settings,
    pub(crate) clock: Clock<'a>,
    pub(crate) notices: Vec<String>,
}

impl<'a> Runners<'a> {
    /// Runs each of the `commands`, of which there is at least one, in a shell. `target` and `threads` are resolved by
    /// the workers. A command that fails is dropped, unless all do; another version or other hardware is an error.
    pub fn connect(
        commands: &[String],
        target: &str,
        threads: Option<usize>,
        settings: &'a Settings,
        cancel: &'a AtomicBool,
    ) -> Result<Self> {
        let clock = Clock::new(settings.started, settings.budget.unwrap_or(Pace::GPU.default_budget), cancel);
        Self::start(commands.iter().cloned().map(Launch::Runner).collect(), target, threads, settings, clock)
    }

    /// What the model must be compiled for.
    pub fn hardware(&self) -> &Hardware {
        &self.all[0].greeting().hardware
    }

    pub(crate) fn start(
        launches: Vec<Launch>,
        target: &str,
        threads: Option<usize>,
        settings: &'a Settings,
        clock: Clock<'a>,
    ) -> Result<Self> {
        let link = |launch| Link::new(launch, target, threads, settings.runner_timeout, clock.clone());
        let (mut answered, mut late, mut failures) = (Vec::<Link>::new(), Vec::new(), Vec::new());
        for (link, outcome) in start_together(launches.into_iter().map(link).collect(), &clock) {
            match outcome {
                Ok(()) => answered.push(link),
                Err(unfit @ Absence::Unfit(_)) => return Err(link.error(unfit.to_string())),
                Err(absence @ Absence::Interrupted(_)) => late.push((link.error(absence.to_string()), link)),
                Err(absence) => failures.push(link.error(absence.to_string())),
            }
        }
        if answered.is_empty() {
            failures.extend(late.into_iter().map(|(error, _)| error));
            return Err(crate::Error::NoRunner(failures.iter().join("\n")));
        }
        let mut all = answered.into_iter().map(Runner::new).collect_vec();
        let first = &all[0];
        for other in &all {
            let Some([found, expected]) = unlike(&other.greeting().hardware, &first.greeting().hardware) else {
                continue;
            };
            let problem = format!("is refused: it is {found}, and {} is {expected}", first.link.launch);
            return Err(other.link.error(format!("{problem}; runners must be identical to share a tuning")));
        }

        let mut notices = failures.iter().map(|failure| format!("{failure}; going on without it")).collect_vec();
        let sharing = all.iter().duplicates_by(|runner| runner.device_name()).map(|runner| &runner.link.launch);
        notices.extend(sharing.map(|launch| format!("{launch} has the same device as another, so they take turns")));
        for (error, mut link) in late {
            notices.push(format!("{error}; it may join later"));
            link.greeting = Some(all[0].greeting().clone());
            all.push(Runner::new(link));
        }
        Ok(Self { all, settings, clock, notices })
    }
}

fn start_together<'a>(mut links: Vec<Link<'a>>, clock: &Clock) -> Vec<(Link<'a>, Result<(), Absence>)> {
    let (sender, has_answered) = mpsc::channel();
    let outcomes = std::thread::scope(|scope| {
        let threads = links.iter_mut().map(|link| {
            let sender = sender.clone();
            scope.spawn(move || link.start().inspect(|()| _ = sender.send(())))
        });
        let threads = threads.collect_vec();
        drop(sender);
        if has_answered.recv().is_ok() {
            while has_answered.recv_timeout(GRACE.min(clock.budget / 4)).is_ok() {}
            clock.call_off(true);
        }
        threads.into_iter().map(crate::join).collect_vec()
    });
    clock.call_off(false);
    links.into_iter().zip(outcomes).collect()
}
