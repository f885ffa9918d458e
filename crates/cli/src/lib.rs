//! The `rtvm` command. `docs/command.md` is its manual.
//!
//! This library is internal: it lets the Python package carry the command.

mod arrays;
mod calibration;
mod commands;
mod comparison;
mod files;
mod inputs;
mod last_tuning;
mod loading;
mod options;
mod origin;
mod picture;
mod plan_report;
mod profile;
mod runners;
mod shapes;
mod statistics;
mod stores;
mod table;
mod terminal;

use std::ffi::OsString;
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;

use anyhow::Context;
use clap::{CommandFactory, Parser};

const EXAMPLES: &str = "\
Examples:
  rtvm tune resnet18.onnx --target cpu --log tune.db
  rtvm compile --apply-best
  rtvm run resnet18.rtvm --image cat.jpg
  rtvm bench resnet18.rtvm --against ort

Exit status: 0 done, 1 the work failed, 2 wrong usage.";

/// An optimising compiler and autotuner for ONNX models
#[derive(Parser)]
#[command(name = "rtvm", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
}

/// The subcommands and their options.
pub fn definition() -> clap::Command {
    Arguments::command()
}

/// A fault in the command line that only shows after it is parsed.
#[derive(Debug)]
struct WrongUsage(String);

impl fmt::Display for WrongUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for WrongUsage {}

static LAUNCHER: OnceLock<Vec<OsString>> = OnceLock::new();

/// The program and arguments that start one of this command's subcommands in another process.
fn command_line(subcommand: &str) -> anyhow::Result<Vec<OsString>> {
    let launcher = match LAUNCHER.get() {
        Some(launcher) => launcher.clone(),
        None => vec![std::env::current_exe().context("cannot find the rtvm program, to start it again")?.into()],
    };
    Ok([launcher, vec![subcommand.into()]].concat())
}

/// Runs the command and gives its exit status. It takes over the process: its panic hook, its signals and its end.
///
/// `launcher` is what starts the command, if that is not this executable alone.
pub fn main(arguments: impl IntoIterator<Item = OsString>, launcher: Option<Vec<OsString>>) -> u8 {
    if let Some(launcher) = launcher {
        LAUNCHER.get_or_init(|| launcher);
    }
    panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(|place| format!(" ({place})")).unwrap_or_default();
        let cause = panic.payload_as_str().unwrap_or("unknown cause");
        terminal::progress(format!("error: rtvm has a bug, please report it with this command: {cause}{place}"));
    }));
    let arguments: Vec<_> = [OsString::from("rtvm")].into_iter().chain(arguments).collect();
    commands::bench::machine::remember_arguments(&arguments);
    let Arguments { command } = Arguments::parse_from(arguments);
    match panic::catch_unwind(AssertUnwindSafe(|| command.run())) {
        Ok(Ok(())) => 0,
        Ok(Err(error)) => {
            terminal::progress(format!("error: {error:#}"));
            if error.is::<WrongUsage>() { 2 } else { 1 }
        }
        Err(_) => 1,
    }
}

#[test]
fn the_arguments_are_consistent() {
    definition().debug_assert();
}
