//! `--runner`: the commands that reach a worker on another machine.

use std::io::IsTerminal;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use rtvm_ir::Tensor;
use rtvm_runtime::{Hardware, Model, Module};
use rtvm_tune::{RUNNER_TIMEOUT, Remote, RemoteRun};

use crate::options::{CompileOptions, parse_time};
use crate::terminal;

pub const HEADING: &str = "Another machine";

#[derive(clap::Args, Clone)]
pub struct RunnerTimeout {
    /// How long a runner may take to start, or stay silent, before it counts as lost [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = parse_time, requires = "runner", help_heading = HEADING)]
    runner_timeout: Option<Duration>,
}

impl RunnerTimeout {
    pub fn get(&self) -> Duration {
        self.runner_timeout.unwrap_or(RUNNER_TIMEOUT)
    }
}

/// For the commands that run a model on one runner.
#[derive(clap::Args, Clone)]
pub struct RunnerOption {
    /// Run the model in the worker that this shell command starts, such as 'ssh board rtvm worker'
    #[arg(long, value_name = "CMD", value_parser = parse_command, help_heading = HEADING)]
    pub runner: Option<String>,
    #[command(flatten)]
    timeout: RunnerTimeout,
}

impl RunnerOption {
    /// Starts the runner, if there is one, and makes `options` compile `model` for its hardware.
    pub fn connect(&self, model: &Path, options: &mut CompileOptions) -> Result<Option<Remote>> {
        let Some(command) = &self.runner else { return Ok(None) };
        let (target, threads) = wanted(model, options);
        let remote = Remote::connect(command, &target, threads, self.timeout.get())?;
        options.elsewhere = Some(remote.hardware().clone());
        Ok(Some(remote))
    }
}

/// A runner that has loaded a model and run it once. Its notices reach the user, at the latest when it is dropped.
pub struct Worker {
    pub remote: Remote,
    pub first_run: RemoteRun,
}

impl Worker {
    pub fn load(mut remote: Remote, model: &Model, inputs: &[Tensor]) -> Result<Self> {
        let first_run = remote.load(model, inputs);
        remote.take_notices().into_iter().for_each(terminal::notice);
        Ok(Self { first_run: first_run?, remote })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.remote.take_notices().into_iter().for_each(terminal::notice);
    }
}

/// The target and threads for a worker to resolve: those that are given, or else a module's own.
pub fn wanted(model: &Path, given: &CompileOptions) -> (String, Option<usize>) {
    // Whatever is wrong with the file is told when it is loaded.
    let module = model.is_file().then(|| Module::open(model).ok()).flatten();
    let own = module.map(|module| module.options).unwrap_or_default();
    // A module that was compiled for a typical chip runs on any device of its kind.
    let typical = Hardware::resolve(&own.target, None).ok().filter(|hardware| !hardware.present);
    let target = given.target.clone().or(typical.map(|hardware| hardware.device().to_string()));
    (target.unwrap_or(own.target), given.threads.or(own.threads))
}

/// Whether `--target` can mean a runner's `hardware`. The name of a device that this machine has means that one.
pub fn can_mean(target: &str, hardware: &Hardware) -> bool {
    match Hardware::resolve(target, None) {
        Ok(named) if named.device().to_string() != target => named.portable_name() == hardware.portable_name(),
        Ok(named) if named.present => false,
        _ => target == hardware.name,
    }
}

/// `rtvm worker`.
pub fn serve() -> Result<()> {
    // A terminal would echo the requests, and change the bytes of a module.
    ensure!(
        !std::io::stdin().is_terminal(),
        "a worker is for --runner to start, and its input must be no terminal; leave -t out of ssh or kubectl"
    );
    Ok(rtvm::serve_worker()?)
}

pub fn parse_command(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("expected a command such as 'ssh board rtvm worker'") } else { Ok(text.to_owned()) }
}
