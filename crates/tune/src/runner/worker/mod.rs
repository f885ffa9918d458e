//! The other end of the protocol: the process in which candidates and models run.

mod machine;
mod requests;
mod variant;

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};

use super::protocol::{BEAT, Reply};
use super::wire::{self, Attachment, Frame, Frames, TAG};
use crate::error::{Error, Result};
use crate::lock;
pub(super) use machine::place;
use requests::Worker;

type Answer<T> = Result<T, Box<dyn std::error::Error>>;

/// The output, which replies and beats share, and what the beats tell.
struct Voice<W> {
    output: W,
    /// The beats so far, while a request is in hand.
    busy_beats: Option<u32>,
    frames_received: u64,
}

impl<W: Write> Voice<W> {
    fn say(&mut self, number: Option<u64>, reply: &Reply, attachment: &Attachment) -> Result<()> {
        wire::send(&mut self.output, TAG, number, reply, attachment)
            .map_err(|error| Error::Worker(format!("cannot reply: {error}")))
    }

    fn beat(&mut self) -> Result<()> {
        self.busy_beats = self.busy_beats.map(|beats| beats.saturating_add(1));
        let (busy_beats, frames_received) = (self.busy_beats.unwrap_or(0), self.frames_received);
        self.say(None, &Reply::Alive { busy_beats, frames_received }, &Attachment::None)
    }
}

/// Answers a tuner's requests until `input` closes. The process must then exit: a hung candidate may still be running.
///
/// A request that makes no sense has an error for its reply. A damaged or oversized stream ends the work.
pub fn serve(input: impl Read + Send + 'static, output: impl Write + Send + 'static) -> Result<()> {
    // Little is read ahead, since a module may be larger than the memory.
    let (incoming, frames) = mpsc::sync_channel(2);
    let reading = std::thread::spawn(move || {
        _ = Frames::new(BufReader::new(input), "").try_for_each(|frame| incoming.send(frame));
    });
    let voice = Arc::new(Mutex::new(Voice { output, busy_beats: None, frames_received: 0 }));
    let (end, ended) = mpsc::channel();
    let answering = Arc::clone(&voice);
    std::thread::spawn(move || end.send(answer_all(frames, &answering)));
    loop {
        let is_last_beat = reading.is_finished();
        match ended.recv_timeout(BEAT) {
            Ok(outcome) => return outcome,
            Err(RecvTimeoutError::Disconnected) => return Err(Error::Worker("internal error".to_owned())),
            Err(RecvTimeoutError::Timeout) if is_last_beat => return Ok(()),
            Err(RecvTimeoutError::Timeout) => lock(&voice).beat()?,
        }
    }
}

fn answer_all(frames: Receiver<Result<Frame, String>>, voice: &Mutex<Voice<impl Write>>) -> Result<()> {
    let (mut worker, mut spool) = (None, Ok(None));
    for frame in frames {
        lock(voice).frames_received += 1;
        let (number, line) = match frame.map_err(|damage| Error::Worker(format!("its input is refused: {damage}")))? {
            Frame::Message { number, json } => (number, json),
            Frame::Noise(line) => (None, line),
            Frame::Piece(bytes) => {
                spool = spool.and_then(|file| append(file, &bytes).map(Some));
                continue;
            }
        };
        lock(voice).busy_beats = Some(0);
        let (reply, attachment) = answer(&mut worker, &line, std::mem::replace(&mut spool, Ok(None)))
            .unwrap_or_else(|error| (Reply::Error(error.to_string()), Attachment::None));
        let mut voice = lock(voice);
        voice.busy_beats = None;
        voice.say(number, &reply, &attachment)?;
    }
    Ok(())
}

/// An attachment goes to a file with no name: a module is mapped from there, and a kill leaves nothing behind.
fn append(file: Option<File>, bytes: &[u8]) -> io::Result<File> {
    let mut file = file.map_or_else(tempfile::tempfile, Ok)?;
    file.write_all(bytes)?;
    Ok(file)
}

fn answer(worker: &mut Option<Worker>, line: &[u8], attached: io::Result<Option<File>>) -> Answer<(Reply, Attachment)> {
    let attached = attached.map_err(|error| {
        format!("it cannot keep the model in {} ({error}); give it another TMPDIR", std::env::temp_dir().display())
    })?;
    let damaged = |error| format!("a request is damaged ({error})");
    let Some(worker) = worker else {
        let greeting = worker.insert(Worker::open(serde_json::from_slice(line).map_err(damaged)?)?).greeting();
        return Ok((Reply::Greeting(greeting.to_message()?), Attachment::None));
    };
    worker.answer(serde_json::from_slice(line).map_err(damaged)?, attached)
}
