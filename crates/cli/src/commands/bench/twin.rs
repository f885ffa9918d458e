//! rtvm as a peer: the fresh process in which a load is timed, and the other side of `--against rtvm`.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use rtvm_runtime::{Model, Plan, Source, system};
use serde::{Deserialize, Serialize};

use super::engine::{Engine, Local};
use super::job::{INPUTS, Mode};
use super::peer::{ColdStart, Greeting, MARK};
use crate::inputs::Inputs;
use crate::loading::Loaded;
use crate::options::CompileOptions;
use crate::{arrays, terminal};

pub const RECIPE: &str = "rtvm.json";
pub const OUTPUTS: &str = "outputs.npz";

/// How a model is loaded.
#[derive(Clone, Serialize, Deserialize)]
pub struct Recipe {
    pub model: PathBuf,
    pub options: CompileOptions,
    pub store: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Twin {
    folder: PathBuf,
    mode: Mode,
    streams: usize,
    #[arg(long)]
    untuned: bool,
}

impl Twin {
    pub fn run(self) -> Result<()> {
        let Recipe { model, options, store } = serde_json::from_slice(&std::fs::read(self.folder.join(RECIPE))?)?;
        let arrays::File::Named(inputs) = arrays::read(&self.folder.join(INPUTS))? else {
            bail!("the inputs have no names")
        };
        let (inputs, started) = (Inputs::new(inputs), Instant::now());
        let mut model = Loaded::from_file(&model, &options, store.as_deref().filter(|_| !self.untuned))?;
        if self.untuned {
            model = untuned(&model);
        }
        let inputs = rtvm_runtime::in_order(model.graph(), &inputs.named())?;
        match self.mode {
            Mode::Serve => serve(&model, &inputs, self.streams, &self.folder),
            Mode::FirstRun => {
                let executable = model.prepare_on(&inputs)?;
                let load_ms = started.elapsed().as_secs_f64() * 1e3;
                executable.run(&inputs)?;
                let first_ms = started.elapsed().as_secs_f64() * 1e3 - load_ms;
                answer(&ColdStart { load_ms, first_ms, peak_bytes: system::peak_bytes(), baseline_bytes: None })
            }
        }
    }
}

/// The same model with every task's default schedule.
pub fn untuned(model: &Loaded) -> Loaded {
    model.beside(model.with_schedules(Vec::new()))
}

pub fn tuned_tasks(plan: &Plan) -> usize {
    plan.kernels.iter().filter(|kernel| kernel.source != Source::Default).count()
}

pub fn greeting(model: &Model, plan: &Plan) -> Greeting {
    let settings = match tuned_tasks(plan) {
        0 => "default schedules".to_owned(),
        tuned => format!("tuning records for {tuned} of {}", terminal::count(plan.kernels.len(), "task")),
    };
    let (version, precision) = (env!("CARGO_PKG_VERSION").to_owned(), model.options().passes.precision);
    Greeting { version, precision, settings: Some(settings), device: None, prepare_ms: None }
}

fn serve(model: &Model, inputs: &[rtvm_ir::Tensor], streams: usize, folder: &Path) -> Result<()> {
    let (mut engine, outputs) = Local::start(model, inputs, streams)?;
    let names = (0..outputs.len()).map(|index| index.to_string()).collect_vec();
    arrays::write(&folder.join(OUTPUTS), &names.iter().map(String::as_str).zip(&outputs).collect_vec())?;
    answer(&greeting(model, engine.plan()))?;
    std::io::stdin().lines().try_for_each(|request| {
        answer(&engine.turn(serde_json::from_str(&request?).context("the request is malformed")?)?)
    })
}

fn answer(value: &impl Serialize) -> Result<()> {
    terminal::result(format!("{MARK}{}", serde_json::to_string(value)?))
}
