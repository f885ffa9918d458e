//! From a model's main graph to the graph IR.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use rtvm_ir::Graph;
use tract_onnx::pb::{GraphProto, NodeProto};

use crate::builder::Builder;
use crate::checks::keep_checks;
use crate::error::Refusal;
use crate::external::Files;
use crate::function::Functions;
use crate::inputs::{Symbols, separate_branches};
use crate::operators::{self, qualified};
use crate::order::{label, needed_nodes, subgraphs};
use crate::scope::Scope;
use crate::{Problem, Unsupported};

pub(crate) fn import(
    mut proto: GraphProto,
    functions: Functions,
    opset: i64,
    file: Option<&Path>,
) -> Result<Graph, Problem> {
    if proto.output.is_empty() {
        return Err(Problem::Invalid("the graph has no outputs".into()));
    }
    check_support(needed_nodes(&proto)?.into_iter().map(|index| &proto.node[index]), &functions)?;

    separate_branches(&mut proto);
    let (mut graph, mut symbols) = (Graph::new(), Symbols::of(&proto.input));
    // Older exporters list the weights among the inputs too.
    let weights: HashSet<_> = proto.initializer.iter().map(|tensor| &tensor.name).collect();
    proto.input.retain(|input| !weights.contains(&input.name));
    for input in &proto.input {
        let blame = |Refusal(message)| Problem::Invalid(format!("input '{}': {message}", input.name));
        graph.add_input(&input.name, symbols.input_type(input).map_err(blame)?);
    }
    let inputs: Vec<_> = graph.inputs.iter().copied().map(Some).collect();
    let names: Vec<_> = proto.output.iter().map(|output| output.name.clone()).collect();
    let builder = Builder::new(graph, symbols, functions, Files::beside(file));
    let outputs = Scope::new(&builder, opset).translate(proto, &inputs);
    // The node that happened to pass the limit is not to blame.
    let outputs = builder.admit(0).and(outputs)?;
    let mut graph = builder.graph.take();
    for (name, value) in names.into_iter().zip(outputs) {
        if builder.sequence(value).is_some() {
            return Err(Problem::Invalid(format!("output '{name}': it is a sequence, and only tensors are supported")));
        }
        graph.add_output(name, value);
    }
    keep_checks(&mut graph).and_then(|()| graph.verify()).map_err(|error| Problem::Invalid(error.to_string()))?;
    Ok(graph)
}

/// Lists all the unknown operators at once, those in subgraphs and in called functions too.
fn check_support<'a>(
    nodes: impl DoubleEndedIterator<Item = &'a NodeProto>,
    functions: &'a Functions,
) -> Result<(), Problem> {
    let mut missing = BTreeMap::<_, Vec<_>>::new();
    let (mut pending, mut called): (Vec<_>, _) = (nodes.rev().collect(), HashSet::new());
    while let Some(node) = pending.pop() {
        pending.extend(subgraphs(node).flat_map(|graph| &graph.node));
        let name = qualified(&node.domain, &node.op_type);
        match functions.get(&name) {
            Some(function) if called.insert(name.clone()) => pending.extend(&function.nodes),
            None if operators::find(&name).is_none() => missing.entry(name).or_default().push(label(node).to_owned()),
            _ => {}
        }
    }
    if missing.is_empty() {
        return Ok(());
    }
    Err(Problem::Unsupported(missing.into_iter().map(|(operator, nodes)| Unsupported { operator, nodes }).collect()))
}
