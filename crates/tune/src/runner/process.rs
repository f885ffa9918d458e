//! One worker process, or the command that reaches one, from its start to its end.

use std::ffi::OsString;
use std::fmt;
use std::io::{self, BufReader, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde::Serialize;

use super::protocol::{BEAT, Reply, quotable};
use super::wire::{self, Attachment, Frame, Frames, TAG};
use crate::clock::{Clock, POLL, Stop};
use crate::lock;

const LAST_WORDS_BYTES: usize = 600;
/// How long a process may take to end once its input or output has closed.
const FAREWELL: Duration = Duration::from_secs(2);
/// SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE and SIGSEGV: what a process brings on itself.
const FAULT_SIGNALS: [i32; 6] = [4, 5, 6, if cfg!(target_os = "linux") { 7 } else { 10 }, 8, 11];

/// How to start a worker.
#[derive(Clone)]
pub(crate) enum Launch {
    /// A program on this machine, with its arguments.
    Local(Vec<OsString>),
    /// A user's shell command.
    Runner(String),
}

impl Launch {
    fn command(&self) -> io::Result<Command> {
        let mut command;
        match self {
            Self::Local(words) => {
                command = Command::new(words.first().ok_or_else(|| io::Error::other("the command is empty"))?);
                // Out of reach of the terminal's Ctrl-C.
                command.args(&words[1..]).process_group(0);
            }
            // It stays in the terminal's foreground, where ssh can ask for a passphrase.
            Self::Runner(line) => {
                command = Command::new("/bin/sh");
                command.args(["-c", line]);
            }
        }
        Ok(command)
    }
}

impl fmt::Display for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(words) => write!(f, "the worker `{}`", words.iter().map(|word| word.display()).join(" ")),
            Self::Runner(line) => write!(f, "the runner `{line}`"),
        }
    }
}

/// What is sent to a worker. It is kept, to be sent again to the next.
pub(super) struct Message {
    request: serde_json::Value,
    attachment: Attachment,
    /// The most that may be attached to the reply.
    reply_bytes: u64,
}

impl Message {
    pub fn new(request: impl Serialize, attachment: Attachment) -> Arc<Self> {
        Arc::new(Self { request: json(request), attachment, reply_bytes: 0 })
    }

    /// One that asks for up to `reply_bytes` of data.
    pub fn fetching(request: impl Serialize, reply_bytes: u64) -> Arc<Self> {
        Arc::new(Self { request: json(request), attachment: Attachment::None, reply_bytes })
    }
}

fn json(request: impl Serialize) -> serde_json::Value {
    serde_json::to_value(request).expect("a request is JSON")
}

/// A reply and its attachment.
pub(super) type Answer = (Reply, Vec<u8>);

/// How a worker failed to reply. It is of no more use.
pub(super) struct Lost {
    pub how: Loss,
    pub reason: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Loss {
    /// It died of a signal that its own code raised.
    Faulted,
    /// It lives, and has been at the request for too long.
    Overdue,
    /// It was killed, or its connection broke, or it faulted where we cannot see the signal.
    Ended,
    /// Nothing is heard of it, or nothing reaches it.
    Silent,
    /// What it sent is no reply to the request.
    Garbled,
}

/// The end of what the command has printed besides the protocol.
#[derive(Clone, Default)]
struct LastWords(Arc<Mutex<Vec<u8>>>);

impl LastWords {
    fn add(&self, bytes: &[u8]) {
        let mut words = lock(&self.0);
        words.extend(bytes);
        let excess = words.len().saturating_sub(LAST_WORDS_BYTES);
        words.drain(..excess);
    }

    fn take(&self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut *lock(&self.0))).split_whitespace().join(" ")
    }
}

pub(super) struct Process {
    child: Child,
    /// The worker ends when its input closes, so it does not outlive a tuner that is killed.
    requests: Option<Sender<(Option<u64>, Arc<Message>)>>,
    requests_sent: u64,
    frames: Receiver<Result<Frame, String>>,
    last_words: LastWords,
    listener: JoinHandle<()>,
    frames_delivered: u64,
    /// Whether it owes no reply, and so will end by itself.
    is_idle: bool,
}

impl Process {
    /// Each stream has a thread, so that a runner that stops reading or writing blocks nothing.
    pub fn spawn(launch: &Launch) -> io::Result<Process> {
        let mut child =
            launch.command()?.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let streams = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((mut input, output), mut errors) = streams.expect("all three are piped");

        let (requests, outgoing) = mpsc::channel::<(Option<u64>, Arc<Message>)>();
        std::thread::spawn(move || {
            outgoing.iter().try_for_each(|(number, message)| {
                wire::send(&mut input, "", number, &message.request, &message.attachment)
            })
        });
        let (last_words, (incoming, frames)) = (LastWords::default(), mpsc::sync_channel(16));
        let heard = last_words.clone();
        std::thread::spawn(move || {
            Frames::new(BufReader::new(output), TAG).try_for_each(|frame| match frame {
                Ok(Frame::Noise(line)) => {
                    heard.add(&line);
                    Ok(())
                }
                frame => incoming.send(frame),
            })
        });
        let heard = last_words.clone();
        let listener = std::thread::spawn(move || {
            let mut bytes = [0; LAST_WORDS_BYTES];
            while let Ok(length @ 1..) = errors.read(&mut bytes) {
                heard.add(&bytes[..length]);
            }
        });
        Ok(Process {
            child,
            requests: Some(requests),
            frames,
            last_words,
            listener,
            frames_delivered: 0,
            requests_sent: 0,
            is_idle: true,
        })
    }

    /// The worker may be at the request for `limit`, and may give no sign of progress for `patience`.
    pub fn ask(
        &mut self,
        message: &Arc<Message>,
        limit: Duration,
        patience: Duration,
        clock: &Clock,
    ) -> Result<Result<Answer, Lost>, Stop> {
        let asked = self.send(message);
        let (mut attachment, mut silence, mut last_look) = (Vec::new(), Duration::ZERO, Instant::now());
        let mut busy_so_far = 0;
        while silence < patience.max(2 * BEAT) {
            clock.check()?;
            // Time is counted in small steps, so that a suspended machine makes nothing look hung.
            silence += std::mem::replace(&mut last_look, Instant::now()).elapsed().min(POLL);
            let (number, json) = match self.frames.recv_timeout(POLL) {
                Ok(Ok(Frame::Message { number, json })) => (number, json),
                Ok(Ok(Frame::Piece(bytes))) => {
                    if (attachment.len() + bytes.len()) as u64 > message.reply_bytes {
                        return Ok(Err(self.garbled("it has more data than was asked for")));
                    }
                    if attachment.try_reserve(bytes.len()).is_err() {
                        return Ok(Err(self.garbled("there is no memory for its data")));
                    }
                    attachment.extend(bytes);
                    silence = Duration::ZERO;
                    continue;
                }
                Ok(Ok(Frame::Noise(_))) | Err(RecvTimeoutError::Timeout) => continue,
                Ok(Err(damage)) => return Ok(Err(self.garbled(damage))),
                Err(RecvTimeoutError::Disconnected) => {
                    let lost = self.death();
                    // Ctrl-C and a service manager stop the worker together with the tuner.
                    return clock.check().map(|()| Err(lost));
                }
            };
            match Reply::from_json(&json) {
                Ok(Reply::Alive { busy_beats, .. }) if BEAT * busy_beats.saturating_sub(1) > limit => {
                    let reason = format!("no result within {:.1} s", limit.as_secs_f64());
                    return Ok(Err(Lost { how: Loss::Overdue, reason }));
                }
                Ok(Reply::Alive { busy_beats, frames_received }) => {
                    if busy_beats > busy_so_far || frames_received > self.frames_delivered {
                        silence = Duration::ZERO;
                    }
                    busy_so_far = busy_so_far.max(busy_beats);
                    self.frames_delivered = self.frames_delivered.max(frames_received);
                }
                // Taken for this request's, it would give one candidate the verdict on another.
                Ok(_) if number != asked => return Ok(Err(self.garbled("it answers another request"))),
                Ok(reply) => {
                    self.last_words.take();
                    self.is_idle = true;
                    return Ok(Ok((reply, attachment)));
                }
                Err(error) => return Ok(Err(self.garbled(error))),
            }
        }
        Ok(Err(self.lost(Loss::Silent, format!("no answer within {:.0} s", silence.as_secs_f64()))))
    }

    /// Gives the number that the reply must have. The first request has none.
    fn send(&mut self, message: &Arc<Message>) -> Option<u64> {
        let number = Some(self.requests_sent).filter(|&sent| sent > 0);
        self.requests_sent += 1;
        self.is_idle = false;
        // If the worker is gone, the channel of its frames says so.
        let _ = self.requests.as_ref().map(|requests| requests.send((number, Arc::clone(message))));
        number
    }

    /// `what` happened, and what it has printed since its last reply.
    pub fn with_last_words(&self, what: String) -> String {
        let (what, words) = (quotable(&what), quotable(&self.last_words.take()));
        if words.is_empty() { what } else { format!("{what}: {words}") }
    }

    fn garbled(&self, how: impl fmt::Display) -> Lost {
        self.lost(Loss::Garbled, format!("its reply is damaged ({how})"))
    }

    fn lost(&self, how: Loss, what: String) -> Lost {
        Lost { how, reason: self.with_last_words(what) }
    }

    fn death(&mut self) -> Lost {
        let Some(status) = self.await_end() else { return self.lost(Loss::Ended, "it closed its output".into()) };
        // A shell and `srun` give a signal as an exit status.
        let signal = status.signal().or(status.code().map(|code| code - 128));
        let how =
            if signal.is_some_and(|signal| FAULT_SIGNALS.contains(&signal)) { Loss::Faulted } else { Loss::Ended };
        self.lost(how, status.to_string())
    }

    /// Its last words may still be on their way when its status can be read.
    fn await_end(&mut self) -> Option<ExitStatus> {
        for _ in 0..FAREWELL.div_duration_f64(POLL) as usize {
            if self.listener.is_finished() && matches!(self.child.try_wait(), Ok(Some(_))) {
                break;
            }
            std::thread::sleep(POLL);
        }
        self.child.try_wait().ok().flatten()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.requests = None;
        // A scheduler counts a job that is killed as failed.
        if self.is_idle {
            self.await_end();
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
