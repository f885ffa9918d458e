//! The connection to a worker, which outlives the worker: a new one is started, and is told all that the last one was.

use std::sync::Arc;
use std::time::Duration;

use super::process::{Answer, Launch, Loss, Lost, Message, Process};
use super::protocol::{Edition, Greeting, Hello, Reply, quotable, unlike};
use super::wire::Attachment;
use crate::clock::{Clock, Stop};
use crate::error::Error;

/// For work that no candidate is to blame for. The budget still ends it, and so does a runner's silence.
const NO_LIMIT: Duration = Duration::MAX;
/// The pause before each try to start a worker again.
const RESTARTS: [Duration; 3] = [Duration::ZERO, Duration::from_secs(1), Duration::from_secs(2)];
/// A runner is dropped once so many requests in a row have each been lost twice.
const MOST_TROUBLES: usize = 4;
/// For [`Link::distrust`].
pub(super) const WRONG_KIND: &str = "a reply of the wrong kind";

/// Why a runner is not to be had.
pub(crate) enum Absence {
    /// It ended before it answered.
    Failed(String),
    Silent(String),
    /// It answered, and will not do.
    Unfit(String),
    /// With what it had printed by then.
    Interrupted(String),
}

pub(crate) struct Link<'a> {
    pub launch: Launch,
    pub clock: Clock<'a>,
    /// That of its last worker, or, until there is one, of the hardware that it must have.
    pub greeting: Option<Greeting>,
    pub notices: Vec<String>,
    hello: Arc<Message>,
    patience: Duration,
    process: Option<Process>,
    /// The requests that bring a new worker to where the work stands, and how many of them the living one has had.
    setup: Vec<Arc<Message>>,
    is_set_up_to: usize,
    troubles: usize,
    has_worked: bool,
}

impl<'a> Link<'a> {
    pub fn new(launch: Launch, target: &str, threads: Option<usize>, patience: Duration, clock: Clock<'a>) -> Self {
        let hello = Hello { edition: Edition::own(), target: target.to_owned(), threads };
        Link {
            launch,
            clock,
            greeting: None,
            notices: Vec::new(),
            hello: Message::new(hello, Attachment::None),
            patience,
            process: None,
            setup: Vec::new(),
            is_set_up_to: 0,
            troubles: 0,
            has_worked: false,
        }
    }

    /// Starts a worker, which must have the hardware of the last.
    pub fn start(&mut self) -> Result<(), Absence> {
        let mut process = Process::spawn(&self.launch).map_err(|error| Absence::Failed(error.to_string()))?;
        let greeting = match process.ask(&self.hello, self.patience, self.patience, &self.clock) {
            Ok(Ok((Reply::Greeting(message), _))) => {
                Greeting::from_message(&message).map_err(|problem| Absence::Unfit(quotable(&problem)))?
            }
            Ok(Ok((Reply::Error(reason), _))) => return Err(Absence::Unfit(reason)),
            Ok(Ok(_)) => return Err(Absence::Unfit("its first reply is no greeting".to_owned())),
            Ok(Err(Lost { how: Loss::Silent | Loss::Overdue, reason })) => return Err(Absence::Silent(reason)),
            Ok(Err(Lost { reason, .. })) => return Err(Absence::Failed(reason)),
            Err(_) => return Err(Absence::Interrupted(process.with_last_words("no answer in time".to_owned()))),
        };
        if let Some([found, expected]) =
            self.greeting.as_ref().and_then(|last| unlike(&greeting.hardware, &last.hardware))
        {
            return Err(Absence::Unfit(format!("it is {found}, and the work is for {expected}")));
        }
        (self.process, self.greeting, self.is_set_up_to) = (Some(process), Some(greeting), 0);
        Ok(())
    }

    /// Ends the worker. The next request starts another.
    pub fn hang_up(&mut self) {
        self.process = None;
    }

    pub fn error(&self, problem: String) -> Error {
        Error::Runner { runner: self.launch.to_string(), problem }
    }

    /// For a reply that is whole and in turn, but that no sound worker gives. Nothing more of this runner is believed.
    pub(super) fn distrust(&mut self, what: &str) -> Stop {
        self.hang_up();
        Stop::Dropped(self.error(format!("does not follow the protocol: it answers with {what}")))
    }

    /// Forgets the setup after its first `kept` requests.
    pub(super) fn forget_setup(&mut self, kept: usize) {
        self.setup.truncate(kept);
        self.is_set_up_to = self.is_set_up_to.min(kept);
    }

    /// Sends a request that later ones rest on, and gives its times.
    pub(super) fn set_up(&mut self, message: Arc<Message>) -> Result<Vec<f64>, Stop> {
        let (Reply::Done(times), _) = self.expect(&message)? else { return Err(self.distrust(WRONG_KIND)) };
        self.setup.push(message);
        self.is_set_up_to = self.setup.len();
        Ok(times)
    }

    /// For work that tries no candidate.
    pub(super) fn expect(&mut self, message: &Arc<Message>) -> Result<Answer, Stop> {
        match self.ask(message, NO_LIMIT)? {
            Ok((Reply::Error(reason), _)) | Err(Lost { reason, .. }) => Err(Stop::Refused(reason)),
            Ok(answer) => Ok(answer),
        }
    }

    /// A loss that may be the runner's own fault is tried again, on a new worker. One that is returned is the request's.
    pub(super) fn ask(&mut self, message: &Arc<Message>, limit: Duration) -> Result<Result<Answer, Lost>, Stop> {
        match self.ask_once(message, limit)? {
            Err(Lost { how: Loss::Ended | Loss::Silent | Loss::Garbled, reason }) => self.tell_of_loss(&reason),
            outcome => return Ok(outcome),
        }
        let outcome = self.ask_once(message, limit)?;
        if let Err(lost) = &outcome {
            self.count_trouble(lost)?;
        }
        Ok(outcome)
    }

    /// Notes that a candidate or the model has run to its end, so the runner as such is sound.
    pub(super) fn note_success(&mut self) {
        (self.troubles, self.has_worked) = (0, true);
    }

    pub(super) fn has_worked(&self) -> bool {
        self.has_worked
    }

    pub(super) fn tell_of_loss(&mut self, reason: &str) {
        self.notices.push(format!("{} was lost ({reason}); starting it again", self.launch));
    }

    pub(super) fn ask_once(&mut self, message: &Arc<Message>, limit: Duration) -> Result<Result<Answer, Lost>, Stop> {
        if let Err(lost) = self.restore()? {
            self.tell_of_loss(&lost.reason);
            if let Err(lost) = self.restore()? {
                self.count_trouble(&lost)?;
                return Err(Stop::Refused(lost.reason));
            }
        }
        self.exchange(message, limit)
    }

    fn count_trouble(&mut self, lost: &Lost) -> Result<(), Stop> {
        self.troubles += 1;
        // No candidate silences a worker or garbles its replies.
        if matches!(lost.how, Loss::Silent | Loss::Garbled) || self.troubles >= MOST_TROUBLES {
            return Err(Stop::Dropped(self.error(format!("is lost again and again: {}", lost.reason))));
        }
        Ok(())
    }

    /// Sees to it that there is a worker, and that it has had the whole setup.
    fn restore(&mut self) -> Result<Result<(), Lost>, Stop> {
        self.ensure_started()?;
        while let Some(message) = self.setup.get(self.is_set_up_to).cloned() {
            match self.exchange(&message, NO_LIMIT)? {
                Ok((Reply::Done(_), _)) => self.is_set_up_to += 1,
                Ok((Reply::Error(reason), _)) => return Err(Stop::Refused(reason)),
                Ok(_) => return Err(self.distrust(WRONG_KIND)),
                Err(lost) => return Ok(Err(lost)),
            }
        }
        Ok(Ok(()))
    }

    pub fn ensure_started(&mut self) -> Result<(), Stop> {
        if self.process.is_some() {
            return Ok(());
        }
        let mut problem = String::new();
        for pause in RESTARTS {
            self.clock.sleep(pause)?;
            match self.start() {
                Ok(()) => return Ok(()),
                Err(Absence::Interrupted(_)) => return Err(Stop::Interrupted),
                Err(Absence::Failed(reason)) => problem = reason,
                Err(absence) => return Err(Stop::Dropped(self.error(absence.to_string()))),
            }
        }
        Err(Stop::Dropped(self.error(format!("cannot be started again: {problem}"))))
    }

    fn exchange(&mut self, message: &Arc<Message>, limit: Duration) -> Result<Result<Answer, Lost>, Stop> {
        let mut process = self.process.take().expect("a worker was restored");
        let outcome = process.ask(message, limit, self.patience, &self.clock)?;
        self.process = outcome.is_ok().then_some(process);
        Ok(outcome)
    }
}

/// It follows the runner's name.
impl std::fmt::Display for Absence {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Failed(reason) => write!(f, "ended before a worker answered: {reason}"),
            Self::Silent(reason) => write!(f, "did not start (--runner-timeout sets the wait): {reason}"),
            Self::Unfit(reason) => write!(f, "is refused: {reason}"),
            Self::Interrupted(reason) => write!(f, "did not start: {reason}"),
        }
    }
}
