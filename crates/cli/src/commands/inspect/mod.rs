//! `rtvm inspect`.

mod drawing;

use std::fmt::Display;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::builder::PossibleValuesParser;
use itertools::Itertools;
use rtvm::internal::Source;
use rtvm_ir::{Graph, TensorType};
use rtvm_runtime::{Device, Model, Plan};
use serde_json::{Value, json};

use crate::loading::Loaded;
use crate::options::{CompileOptions, RecordOptions, SampleOptions};
use crate::table::Table;
use crate::terminal::{self, count, one_line, size};
use crate::{WrongUsage, plan_report, shapes};

const EXAMPLES: &str = "\
Examples:
  rtvm inspect resnet18.rtvm
  rtvm inspect resnet18.onnx --ir fusion
  rtvm inspect resnet18.onnx --svg graph.svg
  rtvm inspect resnet18.onnx --target aarch64 --emit asm
  rtvm inspect resnet18.onnx --target cuda:sm_90 --precision fp16 --emit ptx > resnet18.ptx";

/// Besides the passes, `--ir` knows the graph before them, the program after them, and all of these together.
const INPUT: &str = "input";
const PROGRAM: &str = "program";
const ALL: &str = "all";

/// Show what a model compiles to
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Inspect {
    /// An ONNX file or a compiled module
    model: PathBuf,
    /// Print the IR after a pass [default: the final program]
    #[arg(long, group = "form", value_name = "PASS", num_args = 0..=1, default_missing_value = PROGRAM, value_parser = stages())]
    ir: Option<String>,
    /// Print the kernels
    #[arg(long, group = "form", value_name = "FORM")]
    emit: Option<Emit>,
    /// Print the summary as JSON
    #[arg(long, group = "form")]
    json: bool,
    /// Also draw the graph before and after fusion, with partitions, layouts and precisions
    #[arg(long, value_name = "GRAPH.svg", conflicts_with = "ir")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    samples: SampleOptions,
    #[command(flatten)]
    records: RecordOptions,
    #[command(flatten)]
    options: CompileOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Emit {
    /// The kernel IR
    Kir,
    /// A CPU's assembly code
    Asm,
    /// One PTX module, which ptxas takes whole
    Ptx,
    /// One WGSL module, with an entry point for each kernel
    Wgsl,
}

fn stages() -> PossibleValuesParser {
    PossibleValuesParser::new([&[INPUT], rtvm_passes::pass_names(), &[PROGRAM, ALL]].concat())
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        self.options.require_samples_for_max_error()?;
        if let Some(stage) = &self.ir {
            return self.print_ir(stage);
        }
        let model = Loaded::as_compiled(&self.model, &self.options, self.records.store())?.sampled(&self.samples)?;
        if let Some(file) = &self.svg {
            super::refuse_to_replace(file, &self.model)?;
            let name = self.model.file_name().unwrap_or_default().to_string_lossy();
            let picture = drawing::draw(&name, &model, &*model.plan()?);
            rtvm_runtime::write_atomically(file, |file| file.write_all(picture.as_bytes()))
                .with_context(|| format!("{}: cannot write it", file.display()))?;
        }
        if let Some(form) = self.emit {
            return terminal::result(emit(&model, form)?);
        }
        let plan = match model.plan() {
            Err(open) if open.awaits_inputs() => {
                terminal::notice(format!("{open} to see the kernels"));
                None
            }
            plan => Some(plan?),
        };
        model.tell_notices();
        if self.json {
            return terminal::result(format!("{:#}", as_json(&model, plan.as_deref())));
        }
        print_graph(&model)?;
        plan.map_or(Ok(()), |plan| print_plan(&model, &plan))
    }

    fn print_ir(&self, wanted: &str) -> Result<()> {
        let mut texts = Vec::new();
        let mut observe = |stage: &str, ir: &dyn Display| {
            if wanted == stage || wanted == ALL {
                texts.push(format!("// {stage}\n{ir}"));
            }
        };
        let source = Source::read(&self.model)?;
        match &source {
            Source::Onnx { graph, .. } => observe(INPUT, graph),
            Source::Module(module) => observe(INPUT, &module.graph),
        }
        let model = source.compile(&self.options.for_library(self.records.store()), None, &mut observe)?;
        let model = Loaded::calibrated(model, &self.options)?.sampled(&self.samples)?;
        let lowered = model.trace_lowering(&mut observe).and_then(|()| model.plan());
        if let Ok(plan) = &lowered {
            observe(PROGRAM, plan);
        }
        // The symbolic graph can be shown even if it cannot be lowered.
        if wanted == ALL {
            terminal::result(texts.join("\n"))?;
        }
        if wanted == ALL || texts.is_empty() {
            lowered?;
        }
        let last = texts.pop().with_context(|| {
            format!(
                "the pass '{wanted}' did not run: these options leave it out, or it ran when the module was compiled"
            )
        })?;
        if wanted == ALL { Ok(()) } else { terminal::result(last) }
    }
}

fn emit(model: &Model, form: Emit) -> Result<String> {
    let (plan, hardware) = (model.plan()?, model.hardware());
    match (form, hardware.device()) {
        (Emit::Kir, _) => Ok(plan.kir()),
        (Emit::Ptx, Device::Cpu | Device::Wgpu) => {
            bail!(WrongUsage("--emit ptx needs a GPU target, such as --target cuda:sm_90".into()))
        }
        (Emit::Wgsl, Device::Cpu | Device::Cuda) => bail!(WrongUsage("--emit wgsl needs --target wgpu".into())),
        (Emit::Asm, Device::Cuda | Device::Wgpu) => {
            bail!(WrongUsage("--emit asm needs a CPU target; a GPU's code is --emit ptx or --emit wgsl".into()))
        }
        (_, device) if plan.kernels.iter().any(|kernel| kernel.device == device) => Ok(plan.assembly()?),
        _ => bail!("no node of the model runs as a kernel on {}; `rtvm inspect` says why", hardware.name),
    }
}

fn inputs(graph: &Graph) -> impl Iterator<Item = (&str, &TensorType)> {
    graph.inputs.iter().map(|&input| (graph.value(input).name.as_str(), graph.ty(input)))
}

fn outputs(graph: &Graph) -> impl Iterator<Item = (&str, &TensorType)> {
    graph.outputs.iter().map(|output| (output.name.as_str(), graph.ty(output.value)))
}

fn flops(plan: &Plan) -> u64 {
    plan.kernels
        .iter()
        .map(|kernel| kernel.task.flops().saturating_mul(kernel.uses as u64))
        .fold(0, u64::saturating_add)
}

fn print_graph(model: &Model) -> Result<()> {
    let graph = model.graph();
    let ports = inputs(graph).map(|port| ("Input: ", port)).chain(outputs(graph).map(|port| ("Output:", port)));
    for (kind, (name, ty)) in ports {
        terminal::result(one_line(format!("{kind} {name} {ty}")))?;
    }
    let operators = graph.nodes.iter().map(|node| node.op.name()).sorted().dedup_with_count();
    let operators =
        operators.sorted_by_key(|(uses, _)| std::cmp::Reverse(*uses)).map(|(uses, op)| format!("{uses} {op}"));
    terminal::result(format!(
        "Graph:  {} once simplified ({})",
        count(graph.nodes.len(), "node"),
        operators.format(", ")
    ))?;
    for (title, bound) in [("Least: ", &model.options().min_shapes), ("Most:  ", &model.options().max_shapes)] {
        if !bound.is_empty() {
            terminal::result(one_line(format!("{title} {}", shapes::show(bound))))?;
        }
    }
    terminal::result(format!("Target: {}", plan_report::target(model)))
}

fn print_plan(model: &Model, plan: &Plan) -> Result<()> {
    terminal::result(format!(
        "Plan:   {} for {}; {:.3} GFLOP, {} of weights, {} of arena\n\n",
        count(plan.steps.len(), "step"),
        one_line(shapes::show(&plan.shapes())),
        flops(plan) as f64 / 1e9,
        size(plan.weight_bytes),
        size(plan.arena_bytes),
    ))?;
    if model.has_cuts() {
        terminal::result("Its course depends on the inputs' values. One run went through:")?;
        for part in &plan.parts {
            let steps = &plan.steps[part.steps.clone()];
            terminal::result(one_line(match part.program() {
                Some(_) => format!("  {part}: {}", count(steps.len(), "step")),
                None => format!("  {} ({})", steps[0].label, plan_report::names(&steps[0].origins)),
            }))?;
        }
        terminal::result("\n")?;
    }
    let mut table = Table::new(&["task", ">uses", ">MFLOP", "device", "template", "schedule from"]);
    for kernel in &plan.kernels {
        table.row([
            kernel.task.label(),
            kernel.uses.to_string(),
            format!("{:.1}", kernel.task.flops() as f64 / 1e6),
            kernel.device.to_string(),
            kernel.template.to_owned(),
            kernel.source.to_string(),
        ]);
    }
    terminal::result(format!("{table}\n\n"))?;
    plan_report::print_placement(model, plan)
}

fn as_json(model: &Model, plan: Option<&Plan>) -> Value {
    let port = |(name, ty): (&str, &TensorType)| {
        let shape = ty.shape.iter().map(|dim| dim.as_usize().map_or_else(|| json!(dim.to_string()), Value::from));
        json!({"name": name, "dtype": ty.dtype, "shape": shape.collect_vec()})
    };
    let (graph, hardware, passes) = (model.graph(), model.hardware(), &model.options().passes);
    let tasks = plan.iter().flat_map(|plan| &plan.kernels).map(|kernel| {
        json!({
            "label": kernel.task.label(),
            "device": kernel.device,
            "precision": kernel.task.precision,
            "uses": kernel.uses,
            "flops": kernel.task.flops(),
            "nodes": kernel.origins,
            "template": kernel.template,
            "schedule": kernel.schedule,
            "schedule_from": kernel.source.to_string(),
        })
    });
    let fallbacks = plan.into_iter().flat_map(Plan::fallbacks);
    let segments = plan.iter().flat_map(|plan| &plan.parts).filter_map(|part| {
        Some(json!({"symbols": part.bindings()?, "within": part.within, "runs": part.runs, "steps": part.steps.len()}))
    });
    json!({
        "version": 1,
        "inputs": inputs(graph).map(port).collect_vec(),
        "outputs": outputs(graph).map(port).collect_vec(),
        "metadata": model.metadata(),
        "target": hardware.name,
        "hardware": hardware.description,
        "threads": hardware.threads,
        "precision": passes.precision,
        "kept_in_fp32": passes.keep_fp32,
        "stayed_float": plan_report::stayed_float(model),
        "shapes": plan.map(Plan::shapes),
        "min_shapes": model.options().min_shapes,
        "max_shapes": model.options().max_shapes,
        "segments": segments.collect_vec(),
        "flops": plan.map(flops),
        "weight_bytes": plan.map(|plan| plan.weight_bytes),
        "arena_bytes": plan.map(|plan| plan.arena_bytes),
        "tasks": tasks.collect_vec(),
        "partitions": plan.map(Plan::partitions).unwrap_or_default(),
        "fallbacks": fallbacks.map(|fallback| json!({"node": fallback.node, "reason": fallback.reason})).collect_vec(),
    })
}
