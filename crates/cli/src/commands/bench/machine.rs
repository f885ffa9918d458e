//! The circumstances of a measurement: the machine, the time and the command.

use std::sync::OnceLock;
use std::time::SystemTime;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::terminal;

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Session {
    pub command: String,
    /// RFC 3339, in UTC.
    pub date: String,
    /// Of the machine that the command ran on.
    pub system: String,
}

static ARGUMENTS: OnceLock<Vec<String>> = OnceLock::new();

/// The process's own arguments would not do, since the command may be running inside Python.
pub fn remember_arguments(arguments: &[std::ffi::OsString]) {
    ARGUMENTS.get_or_init(|| arguments.iter().map(|argument| argument.to_string_lossy().into_owned()).collect());
}

impl Session {
    pub fn now() -> Self {
        let command = ARGUMENTS.get().into_iter().flatten().map(|word| terminal::shell_word(word)).join(" ");
        Self { command, date: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(), system: system() }
    }
}

fn system() -> String {
    let read = |file: &str| std::fs::read_to_string(file).ok();
    let distribution = read("/etc/os-release").and_then(|release| {
        Some(release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="))?.trim_matches('"').to_owned())
    });
    let kernel = read("/proc/sys/kernel/osrelease").map(|release| format!("kernel {}", release.trim()));
    let cores = std::thread::available_parallelism().ok().map(|cores| terminal::count(cores.get(), "usable core"));
    let memory = rtvm_runtime::system::total_bytes().map(terminal::size);
    let name = distribution.unwrap_or_else(|| std::env::consts::OS.to_owned());
    [Some(name), kernel, Some(std::env::consts::ARCH.to_owned()), cores, memory].into_iter().flatten().join(", ")
}
