//! The options that take lists, and the inputs for each point of a sweep.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::{ArgMatches, Args, Command, FromArgMatches};
use itertools::{Itertools, iproduct};
use rtvm_runtime::{Model, Shapes};

use crate::WrongUsage;
use crate::inputs::Inputs;
use crate::options::{CompileOptions, Precision, parse_positive};

const MOST_STREAMS: u64 = 256;

/// The options of any command that compiles, but `--threads` and `--precision` take lists.
pub struct Compilations {
    pub common: CompileOptions,
    pub threads: Vec<usize>,
    pub precisions: Vec<Precision>,
}

impl Compilations {
    pub fn each(&self) -> Vec<CompileOptions> {
        let points = iproduct!(or_default(&self.precisions), or_default(&self.threads));
        points.map(|(precision, threads)| self.common.at(precision, threads)).collect()
    }
}

/// The values, or one `None` if there are none.
pub fn or_default<T: Copy>(values: &[T]) -> Vec<Option<T>> {
    values.iter().copied().map(Some).pad_using(1, |_| None).collect()
}

impl Args for Compilations {
    fn augment_args(command: Command) -> Command {
        let list = |help| move |argument: clap::Arg| argument.value_delimiter(',').help(help);
        CompileOptions::augment_args(command)
            .mut_arg("threads", list("CPU threads, such as 1,2,4 [default: the cores that the process may use]"))
            .mut_arg("precision", list("Precisions, such as fp32,fp16 [default: fp32, or a quantised model's int8]"))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Compilations {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self {
            common: CompileOptions::from_arg_matches(matches)?,
            threads: matches.get_many("threads").into_iter().flatten().copied().collect(),
            precisions: matches.get_many("precision").into_iter().flatten().copied().collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Load")]
pub struct Load {
    /// Batch sizes, such as 1,8,32 [default: the model's own]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = parse_positive, conflicts_with = "inputs")]
    pub batch: Vec<usize>,
    /// Arrays named as the model's inputs, or any other form that `run` takes [default: seeded random values]
    #[arg(long, value_name = "IN.npz")]
    pub inputs: Option<PathBuf>,
    /// Callers that run the model at once, such as 1,2,4
    #[arg(long, short = 'c', alias = "infStreams", value_name = "N", value_delimiter = ',', default_value = "1")]
    #[arg(value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=MOST_STREAMS))]
    pub streams: Vec<usize>,
    /// The shapes to run at, where they are not those that the schedules are chosen for.
    #[arg(skip)]
    pub shapes: Shapes,
    /// Extents by their names in the model. If there is a list, an open extent that nothing sets is 1.
    #[arg(skip)]
    pub extents: Option<Vec<(String, usize)>>,
}

impl Load {
    pub fn inputs_for(&self, model: &Model, batch: Option<usize>) -> Result<Inputs> {
        if let Some(file) = &self.inputs {
            return Inputs::read(model, file);
        }
        let mut shapes = self.extents.as_ref().map_or(Ok(Shapes::new()), |extents| with_extents(model, extents))?;
        shapes.extend(self.shapes.clone());
        let inputs = Inputs::seeded(model, &shapes)?;
        let Some(batch) = batch else { return Ok(inputs) };
        Inputs::seeded(model, &with_batch(model, inputs.shapes(), batch)).with_context(|| format!("at batch {batch}"))
    }
}

/// Puts `batch` on each first axis that is open. With none open, the runtime says so.
fn with_batch(model: &Model, mut shapes: Shapes, batch: usize) -> Shapes {
    let graph = model.graph();
    let inputs = graph.inputs.iter().map(|&input| graph.value(input)).filter(|input| input.ty.rank() > 0);
    let (open, fixed): (Vec<_>, Vec<_>) = inputs.partition(|input| input.ty.shape[0].as_usize().is_none());
    for input in if open.is_empty() { &fixed[..fixed.len().min(1)] } else { &open } {
        shapes.entry(input.name.clone()).and_modify(|shape| shape[0] = batch);
    }
    shapes
}

fn with_extents(model: &Model, extents: &[(String, usize)]) -> Result<Shapes> {
    let graph = model.graph();
    let inputs = graph.inputs.iter().map(|&input| graph.value(input)).collect_vec();
    let names =
        inputs.iter().flat_map(|input| &input.ty.shape).filter_map(|axis| axis.as_symbol()).unique().collect_vec();
    if let Some((unknown, _)) = extents.iter().find(|(name, _)| !names.contains(&name.as_str())) {
        bail!(WrongUsage(format!("no input has an open extent '{unknown}'; the model has [{}]", names.join(", "))));
    }
    let shapes = inputs.iter().map(|input| {
        let chosen = model.options().shapes.get(&input.name);
        let shape = input.ty.shape.iter().enumerate().map(|(index, axis)| {
            let named = extents.iter().rfind(|(name, _)| axis.as_symbol() == Some(name)).map(|&(_, extent)| extent);
            axis.as_usize().or(named).or(chosen.and_then(|shape| shape.get(index).copied())).unwrap_or(1)
        });
        (input.name.clone(), shape.collect())
    });
    Ok(shapes.collect())
}
