//! An engine in a process of its own. The other end is `drivers/driver.py`, or [`super::twin`].

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rtvm_ir::Precision;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::engine::{Engine, Runs, Turn};

/// Starts the lines that are answers. An engine may print others.
pub const MARK: &str = "rtvm-peer ";

/// The first answer of a peer that has run once and written its outputs.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub version: String,
    /// What it really computes in, which may be finer than what was asked for.
    pub precision: Precision,
    pub settings: Option<String>,
    /// Where it runs, if that is not where it was asked to.
    pub device: Option<String>,
    /// Converting, tuning or building that is done once and kept, and so is no part of a load.
    pub prepare_ms: Option<f64>,
}

/// The answer of a fresh process that loads a model and runs it once.
#[derive(Serialize, Deserialize)]
pub struct ColdStart {
    pub load_ms: f64,
    pub first_ms: f64,
    pub peak_bytes: Option<usize>,
    pub baseline_bytes: Option<usize>,
}

/// The error of a peer that is not installed.
#[derive(Debug, Deserialize)]
pub struct Missing {
    pub missing: String,
    pub install: Option<String>,
}

impl std::fmt::Display for Missing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.missing)?;
        self.install.iter().try_for_each(|command| write!(f, ". To install it: {command}"))
    }
}

impl std::error::Error for Missing {}

pub struct Process {
    child: Child,
    answers: Receiver<Vec<u8>>,
    log: PathBuf,
    patience: Duration,
}

impl Process {
    /// Its standard error goes to the file `log`, since an unread pipe would stall an engine that warns a lot.
    pub fn start(mut command: Command, log: &Path, patience: Duration) -> io::Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(log)?).spawn()?;
        let lines = BufReader::new(child.stdout.take().expect("it is piped")).split(b'\n').map_while(Result::ok);
        let (sender, answers) = mpsc::channel();
        std::thread::spawn(move || {
            let mut answers = lines.filter_map(|line| line.strip_prefix(MARK.as_bytes()).map(<[u8]>::to_vec));
            answers.try_for_each(|answer| sender.send(answer))
        });
        Ok(Self { child, answers, log: log.to_owned(), patience })
    }

    pub fn answer<T: DeserializeOwned>(&mut self) -> Result<T> {
        let line = match self.answers.recv_timeout(self.patience) {
            Ok(line) => line,
            Err(RecvTimeoutError::Timeout) => {
                self.stop();
                bail!("it gave no answer in {}; --peer-timeout allows more", humantime::format_duration(self.patience))
            }
            Err(RecvTimeoutError::Disconnected) => {
                let (status, log) = (self.child.wait()?, fs::read(&self.log).unwrap_or_default());
                let last_lines = String::from_utf8_lossy(&log).lines().map(str::trim).tail(3).join(" | ");
                bail!("it ended ({status}): {last_lines}")
            }
        };
        let read = || -> serde_json::Result<Result<T>> {
            let answer: serde_json::Value = serde_json::from_slice(&line)?;
            Ok(match answer["failed"].as_str() {
                Some(reason) => Err(anyhow::anyhow!("{reason}")),
                None if answer["missing"].is_string() => Err(Missing::deserialize(answer)?.into()),
                None => Ok(T::deserialize(answer)?),
            })
        };
        read().context("its driver gave a malformed answer")?
    }

    fn stop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            kill_family(self.child.id() as i32);
            self.child.wait().ok();
        }
    }
}

/// A peer stays in our process group, so that Ctrl-C reaches it. What it has started is therefore found one by one.
fn kill_family(process: i32) {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let children = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).join(" ");
    kill(Pid::from_raw(process), Signal::SIGKILL).ok();
    children.split_whitespace().filter_map(|child| child.parse().ok()).for_each(kill_family);
}

impl Engine for Process {
    fn turn(&mut self, runs: Runs) -> Result<Turn> {
        let request = serde_json::to_string(&runs)? + "\n";
        // If the process is gone, its log says more than this write's error would.
        self.child.stdin.as_mut().and_then(|requests| requests.write_all(request.as_bytes()).ok());
        self.answer()
    }

    fn process_id(&self) -> Option<u32> {
        Some(self.child.id())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}
