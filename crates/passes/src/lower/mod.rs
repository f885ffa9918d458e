//! The passes that fit a graph with static shapes to a backend.

mod attention;
mod chains;
mod copies;
mod decompose;
mod emit;
mod fusion;
mod in_place;
mod layout;
mod memory;
mod movement;
mod needs;
mod nest;
mod partition;
mod placement;
pub(crate) mod plan;
pub(crate) mod precision;
mod prologue_fusion;
mod task;
mod views;

use rtvm_ir::Graph;

use crate::options::Pass;
use crate::simplify::{constant_folding, dead_code};
use crate::{Backend, Error, Observer, Options, Program, Result};
use plan::Plan;
use views::Views;

/// Turns a specialised graph into the steps that compute it, showing the graph or the program after each pass.
pub fn lower(graph: Graph, backend: &dyn Backend, options: &Options, observer: &mut Observer) -> Result<Program> {
    let mut program = with_plan(graph, backend, options, observer, emit::program)?;
    // Last, since a chain's template lays out what passes between its links.
    if options.runs(Pass::Chains) && backend.takes_chains() {
        chains::run(&mut program)?;
        observer(Pass::Chains.name(), &program);
    }
    Ok(program)
}

/// Runs the passes and hands their decisions to `finish`.
pub(crate) fn with_plan<T>(
    mut graph: Graph,
    backend: &dyn Backend,
    options: &Options,
    observer: &mut Observer,
    finish: impl FnOnce(&Plan) -> rtvm_ir::Result<T>,
) -> Result<T> {
    options.check()?;
    if let Some(symbol) = graph.symbols().first() {
        return Err(Error::OpenExtent(symbol.to_string()));
    }
    let views = Views { backend: options.runs(Pass::Views).then_some(backend) };
    let sweep = |graph: &mut Graph| {
        if options.runs(Pass::DeadCode) {
            dead_code::run_in_place(graph);
        }
    };

    // Shape arithmetic that feeds data has become constant now that the symbols are gone.
    if options.runs(Pass::ConstantFolding) {
        if constant_folding::is_wanted(&graph) {
            constant_folding::run_in_place(&mut graph);
            sweep(&mut graph);
        }
        observer(Pass::ConstantFolding.name(), &graph);
    }
    // This runs for each new shape, so a pass that finds nothing to do makes no new graph.
    let mut rewrite = |pass: Pass, rewrite: &dyn Fn(&Graph) -> rtvm_ir::Result<Option<Graph>>| -> Result<()> {
        if options.runs(pass) {
            if let Some(new) = rewrite(&graph)? {
                graph = new;
                sweep(&mut graph);
            }
            observer(pass.name(), &graph);
        }
        Ok(())
    };
    // So have the masks that follow from positions alone.
    rewrite(Pass::Attention, &attention::run)?;
    // Before devices are chosen, so that the parts of an operator can stay on the GPU.
    rewrite(Pass::Decompose, &|graph| decompose::run(graph, backend, views))?;
    rewrite(Pass::Views, &|graph| copies::run(graph, views))?;

    // A plan is a correct program from the start: one step a node, plain and in fp32. Each pass improves it.
    let mut plan = Plan::new(&graph, backend, views);
    let mut run = |pass: Pass, improve: &dyn Fn(&mut Plan)| {
        if options.runs(pass) {
            improve(&mut plan);
            observer(pass.name(), &plan);
        }
    };
    // Before fusion, which joins only neighbours on one device and keeps their order.
    run(Pass::Partition, &partition::run);
    // An epilogue runs once for each element, a prologue once for each read: epilogues take their pick first.
    run(Pass::Fusion, &fusion::run);
    run(Pass::PrologueFusion, &prologue_fusion::run);
    // Once it is known which kernel writes each value. What shares memory then shares a type and a layout.
    run(Pass::InPlace, &in_place::run);
    // Only the values that fusion has left in memory have a storage type and a layout.
    run(Pass::Precision, &|plan| precision::run(plan, options));
    run(Pass::Layout, &layout::run);
    Ok(finish(&plan)?)
}
