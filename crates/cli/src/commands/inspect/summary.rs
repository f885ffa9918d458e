//! A model's ports, tasks and partitions, as text and as JSON.

use anyhow::Result;
use itertools::Itertools;
use rtvm_ir::{Graph, TensorType};
use rtvm_runtime::{Model, Plan};
use serde_json::{Value, json};

use crate::table::Table;
use crate::terminal::{self, count, one_line, size};
use crate::{plan_report, shapes};

/// There is no `plan` while an extent is open.
pub fn print(model: &Model, plan: Option<&Plan>) -> Result<()> {
    print_graph(model)?;
    plan.map_or(Ok(()), |plan| print_plan(model, plan))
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

pub fn as_json(model: &Model, plan: Option<&Plan>) -> Value {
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
