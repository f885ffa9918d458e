//! `rtvm db`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use rtvm_tune::{Added, Export, Key, Store, Summary};

use crate::files;
use crate::stores::{self, open_existing, using};
use crate::table::{Table, or_dash};
use crate::terminal::{self, count, one_line};

const EXAMPLES: &str = "\
Examples:
  rtvm db list
  rtvm db export --best -o best.jsonl
  rtvm db import best.jsonl --log other.db
  rtvm db merge other.db";

/// List, export, import and merge tuning records
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Db {
    #[command(subcommand)]
    action: Action,
    /// The tuning store
    #[arg(long, global = true, value_name = "STORE", default_value = stores::DEFAULT)]
    log: PathBuf,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show each task's trials and best time
    #[command(after_help = "Examples:\n  rtvm db list --log tune.db")]
    List,
    /// Write JSON Lines to standard output, one trial a line
    #[command(after_help = "Examples:\n  rtvm db export > trials.jsonl\n  rtvm db export --best -o best.jsonl")]
    Export {
        /// Only the trial of each task that would be applied
        #[arg(long)]
        best: bool,
        /// Write this file instead, whole or not at all
        #[arg(short, long, value_name = "FILE.jsonl")]
        output: Option<PathBuf>,
    },
    /// Add exported trials that the store does not have yet
    #[command(after_help = "Examples:\n  rtvm db import best.jsonl\n  ssh board rtvm db export | rtvm db import")]
    Import {
        /// Files that `db export` wrote; - is standard input
        #[arg(value_name = "FILE.jsonl", default_value = "-")]
        files: Vec<PathBuf>,
    },
    /// Add the trials of other stores
    #[command(after_help = "Examples:\n  rtvm db merge laptop.db server.db --log all.db")]
    Merge {
        /// The stores to read
        #[arg(value_name = "STORE", required = true)]
        others: Vec<PathBuf>,
    },
}

impl Db {
    pub fn run(self) -> Result<()> {
        let log = &self.log;
        match &self.action {
            Action::List => using(open_existing(log)?, list),
            Action::Export { best, output } => {
                using(open_existing(log)?, |store| export(store, *best, output.as_deref()))
            }
            Action::Import { files } => files.iter().try_for_each(|file| import(log, file)),
            Action::Merge { others } => others.iter().try_for_each(|path| {
                let merge = |other: &Store| using(Store::open_or_create(log)?, |store| Ok(store.merge(other)?));
                tell_added(path, using(open_existing(path)?, merge)?)
            }),
        }
    }
}

fn list(store: &Store) -> Result<()> {
    let summaries = store.list()?;
    let machine = |summary: &&Summary| {
        let Key { hardware, threads, emulated, .. } = &summary.subject.key;
        let mark = if *emulated { " (an emulator's times)" } else { "" };
        format!("{}, {}{mark}", one_line(hardware), count(*threads, "thread"))
    };
    for (machine, summaries) in &summaries.iter().chunk_by(machine) {
        let mut table = Table::new(&["task", "template", ">trials", ">failed", ">best", ">GFLOP/s"]);
        for Summary { subject, trials, failed, best } in summaries {
            let seconds = best.as_ref().and_then(|best| best.outcome.seconds());
            table.row([
                subject.label.clone(),
                format!("{} v{}", subject.key.template, subject.key.template_version),
                trials.to_string(),
                failed.to_string(),
                or_dash(seconds, terminal::time),
                or_dash(seconds, |seconds| format!("{:.1}", subject.flops as f64 / seconds / 1e9)),
            ]);
        }
        terminal::result(format!("{machine}:\n{table}\n\n"))?;
    }
    let trials = summaries.iter().map(|summary| summary.trials).sum();
    terminal::result(format!("{} of {}", count(trials, "trial"), count(summaries.len(), "task")))
}

fn export(store: &Store, best: bool, file: Option<&Path>) -> Result<()> {
    let which = if best { Export::Best } else { Export::All };
    if let Some(path) = file {
        files::check_output(path, files::Kind::Text, [])?;
        return files::write(path, |file| {
            store.export(which, &mut BufWriter::new(file)).map(drop).map_err(io::Error::other)
        });
    }
    match store.export(which, &mut BufWriter::new(io::stdout())) {
        Err(rtvm_tune::Error::Export(error)) => terminal::unless_closed(Err(error)),
        outcome => Ok(outcome.map(drop)?),
    }
}

fn import(log: &Path, file: &Path) -> Result<()> {
    ensure!(!file.is_dir(), "{}: it is a folder; if it is a tuning store, `rtvm db merge` takes it", file.display());
    let (name, text): (&Path, Box<dyn io::Read>) = if file == "-" {
        (Path::new("standard input"), Box::new(io::stdin()))
    } else {
        (file, Box::new(File::open(file).with_context(|| format!("{}: cannot read it", file.display()))?))
    };
    let mut text = BufReader::new(text);
    let start = text.fill_buf().with_context(|| format!("{}: cannot read it", name.display()))?;
    // A store with no trials exports nothing.
    if let Some(description) = rtvm_onnx::failed_download(start).filter(|_| !start.is_empty()) {
        bail!("{}: {description}", name.display());
    }
    let import = |store: &Store| Ok(store.import(&name.to_string_lossy(), text)?);
    tell_added(name, using(Store::open_or_create(log)?, import)?)
}

fn tell_added(source: &Path, Added { new, known }: Added) -> Result<()> {
    terminal::result(format!("{}: {} added, {known} already there", one_line(source.display()), count(new, "record")))
}
