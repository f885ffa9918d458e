//! One ONNX graph's names: the main graph's, a subgraph's, or those of one call of a function.

use std::collections::{HashMap, HashSet};

use rtvm_ir::ValueId;
use tract_onnx::pb::{GraphProto, NodeProto, TensorProto};

use crate::builder::Builder;
use crate::error::{Refusal, Result, refusal, require};
use crate::function::Function;
use crate::operators::{self, qualified};
use crate::order::{label, needed_nodes, reads};
use crate::site::Site;
use crate::{OPSETS, Problem, tensor};

/// Keeps recursion off the end of the stack.
const DEEPEST: usize = 32;

pub(crate) struct Scope<'a> {
    pub builder: &'a Builder,
    pub opset: i64,
    /// Whether its nodes may run more than once in one run of the model.
    pub repeats: bool,
    /// Whose names a subgraph sees too.
    parent: Option<&'a Scope<'a>>,
    /// Tells apart the nodes of several calls of a function.
    prefix: String,
    depth: usize,
    /// `None` for an input that a call leaves out.
    values: HashMap<String, Option<ValueId>>,
    /// Those not yet read by any node.
    weights: HashMap<String, TensorProto>,
}

impl<'a> Scope<'a> {
    pub(crate) fn new(builder: &'a Builder, opset: i64) -> Self {
        let (prefix, values, weights) = Default::default();
        Self { builder, opset, repeats: false, parent: None, prefix, depth: 0, values, weights }
    }

    pub(crate) fn nested(&'a self, repeats: bool) -> Self {
        Self {
            repeats: self.repeats || repeats,
            parent: Some(self),
            prefix: self.prefix.clone(),
            depth: self.depth + 1,
            ..Self::new(self.builder, self.opset)
        }
    }

    /// Adds the graph's nodes, with `inputs` for its first inputs, and gives its outputs.
    pub(crate) fn translate(
        mut self,
        mut proto: GraphProto,
        inputs: &[Option<ValueId>],
    ) -> Result<Vec<ValueId>, Problem> {
        if self.depth > DEEPEST {
            return Err(Problem::Invalid(format!("functions and subgraphs nest more than {DEEPEST} deep")));
        }
        self.builder.admit(proto.node.len().max(1))?;
        if !proto.sparse_initializer.is_empty() {
            return Err(Problem::Invalid(
                "the model has sparse weights, which are not supported; store them dense".into(),
            ));
        }
        let order = needed_nodes(&proto)?;
        let nodes: Vec<_> = order.into_iter().map(|index| std::mem::take(&mut proto.node[index])).collect();
        let read = nodes.iter().flat_map(reads).chain(proto.output.iter().map(|output| &*output.name));
        let read: HashSet<_> = read.filter(|name| !name.is_empty()).map(String::from).collect();
        self.weights = proto.initializer.into_iter().map(|tensor| (tensor.name.clone(), tensor)).collect();
        for (index, input) in proto.input.into_iter().enumerate() {
            if index < inputs.len() {
                self.weights.remove(&input.name);
            }
            self.values.insert(input.name, inputs.get(index).copied().flatten());
        }
        for node in nodes {
            let (name, op) = (format!("{}{}", self.prefix, label(&node)), node.op_type.clone());
            self.add(node, &name, &read).map_err(|Refusal(message)| Problem::Node { node: name, op, message })?;
        }
        let mut output =
            |name: &str| self.load(name).and_then(|()| self.value(name)?.ok_or_else(|| refusal!("it is empty")));
        let blame = |name: &str, Refusal(message)| Problem::Invalid(format!("output '{name}': {message}"));
        proto.output.iter().map(|port| output(&port.name).map_err(|refusal| blame(&port.name, refusal))).collect()
    }

    fn load(&mut self, name: &str) -> Result<()> {
        if let Some(proto) = self.weights.remove(name) {
            let tensor =
                tensor::load(proto, &self.builder.files).map_err(|Refusal(why)| refusal!("weight '{name}': {why}"))?;
            self.values.insert(name.to_owned(), Some(self.builder.graph.borrow_mut().add_constant(name, tensor)));
        }
        Ok(())
    }

    fn value(&self, name: &str) -> Result<Option<ValueId>> {
        match (self.values.get(name), self.parent) {
            _ if name.is_empty() => Ok(None),
            (Some(&value), _) => Ok(value),
            (None, Some(parent)) => parent.value(name),
            (None, None) => Err(refusal!("'{name}' is no input, no weight and no node's output")),
        }
    }

    fn add(&mut self, node: NodeProto, label: &str, read: &HashSet<String>) -> Result<()> {
        reads(&node).into_iter().try_for_each(|name| self.load(name))?;
        let inputs: Vec<_> = node.input.iter().map(|name| self.value(name)).collect::<Result<_>>()?;
        let wanted: Vec<_> = node.output.iter().map(|name| read.contains(name)).collect();
        let name = qualified(&node.domain, &node.op_type);
        let outputs = match self.builder.functions.get(&name) {
            Some(function) => self.call(function, &node, label, &inputs, &wanted)?,
            None => {
                // Most were refused beforehand, but not those in a graph that is a function's default attribute.
                let operator = operators::find(&name).ok_or_else(|| refusal!("rtvm does not support this operator"))?;
                Site::new(self, label, node.attribute, inputs, wanted).translate(operator)?
            }
        };
        self.values.extend(node.output.into_iter().zip(outputs).filter(|(_, value)| value.is_some()));
        Ok(())
    }

    fn call(
        &self,
        function: &Function,
        node: &NodeProto,
        label: &str,
        inputs: &[Option<ValueId>],
        wanted: &[bool],
    ) -> Result<Vec<Option<ValueId>>> {
        let opset = function.opset().unwrap_or(self.opset);
        require!(OPSETS.contains(&opset), "{}", Problem::Opset(opset));
        let scope = Scope {
            repeats: self.repeats,
            prefix: format!("{label}/"),
            depth: self.depth + 1,
            ..Scope::new(self.builder, opset)
        };
        let mut outputs = scope.translate(function.instantiate(node, wanted)?, inputs)?.into_iter();
        Ok(wanted.iter().map(|&wanted| if wanted { outputs.next() } else { None }).collect())
    }
}
