//! Graphs: typed values, and nodes in topological order.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Bindings, Dim, Error, Op, Result, Tensor, TensorType, contents};

/// An index into [`Graph::values`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(pub usize);

/// A graph input, a constant or a node's result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    /// For people. Only the names of graph inputs must differ.
    pub name: String,
    pub ty: TensorType,
    pub constant: Option<Tensor>,
    /// See [`Graph::as_dims`].
    pub(crate) contents: Option<Vec<Dim>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub name: String,
    pub op: Op,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    /// The names of the ONNX nodes that this one stands for.
    pub origins: Vec<String>,
}

impl Node {
    /// The first result.
    pub fn output(&self) -> ValueId {
        self.outputs[0]
    }

    /// An error that names this node as the user knows it.
    pub fn blame(&self, message: &dyn std::fmt::Display) -> Error {
        let node = self.origins.first().unwrap_or(&self.name).clone();
        Error::Node { node, op: self.op.name(), message: message.to_string() }
    }

    /// Whether it is a Conv or a MatMul in its integer form, whose third operand is the data's zero point.
    pub fn is_integer_contraction(&self) -> bool {
        matches!(self.op, Op::Conv(_) | Op::MatMul(_)) && self.inputs.len() == 3
    }
}

/// A result of the graph. It has its own name, since its value may be an input, a constant or another output too.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Output {
    pub name: String,
    pub value: ValueId,
}

/// Built with the `add` methods, which keep it well formed. After editing the fields, call [`Graph::verify`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Graph {
    /// In the order of their definitions.
    pub values: Vec<Value>,
    pub nodes: Vec<Node>,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<Output>,
}

impl Graph {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn value(&self, id: ValueId) -> &Value {
        &self.values[id.0]
    }

    pub fn ty(&self, id: ValueId) -> &TensorType {
        &self.value(id).ty
    }

    pub fn constant(&self, id: ValueId) -> Option<&Tensor> {
        self.value(id).constant.as_ref()
    }

    /// In a task, each value is named by its number. This is the name of the next.
    pub fn next_name(&self) -> String {
        self.values.len().to_string()
    }

    pub fn add_input(&mut self, name: impl Into<String>, ty: TensorType) -> ValueId {
        let id = self.push(Value { name: name.into(), ty, constant: None, contents: None });
        self.inputs.push(id);
        id
    }

    pub fn add_constant(&mut self, name: impl Into<String>, tensor: Tensor) -> ValueId {
        self.push(Value { name: name.into(), ty: tensor.ty(), constant: Some(tensor), contents: None })
    }

    /// Adds a node with one result. `name` names the node, its result and its origin.
    pub fn add(&mut self, name: impl Into<String>, op: impl Into<Op>, inputs: &[ValueId]) -> Result<ValueId> {
        let name = name.into();
        Ok(self.add_node(name.clone(), op.into(), inputs.to_vec(), vec![name])?.output())
    }

    /// Adds a node and infers the types of its results, which take its name.
    pub fn add_node(&mut self, name: String, op: Op, inputs: Vec<ValueId>, origins: Vec<String>) -> Result<&Node> {
        let mut node = Node { name, op, inputs, outputs: Vec::new(), origins };
        for ty in self.infer(&node)? {
            let contents = contents::infer(self, &node.op, &node.inputs, &ty);
            node.outputs.push(self.push(Value { name: node.name.clone(), ty, constant: None, contents }));
        }
        Ok(self.nodes.push_mut(node))
    }

    /// Adds copies of another graph's nodes, and gives the last one's result. `outside` is asked once for each operand
    /// that is neither a constant nor one of their results, in the order of their uses.
    pub fn append(
        &mut self,
        (from, nodes): (&Graph, &[Node]),
        op: impl Fn(&Op) -> Op,
        mut outside: impl FnMut(&mut Graph, ValueId) -> ValueId,
    ) -> Result<ValueId> {
        let mut copies = vec![None; from.values.len()];
        for node in nodes {
            let mut copy = |&value: &ValueId| {
                *copies[value.0].get_or_insert_with(|| match from.constant(value) {
                    Some(constant) => self.add_constant(self.next_name(), constant.clone()),
                    None => outside(self, value),
                })
            };
            let inputs = node.inputs.iter().map(&mut copy).collect::<Vec<_>>();
            copies[node.output().0] = Some(self.add(self.next_name(), op(&node.op), &inputs)?);
        }
        Ok(ValueId(self.values.len() - 1))
    }

    /// An input that is named by its number, as a task's are.
    pub fn add_numbered_input(&mut self, ty: TensorType) -> ValueId {
        self.add_input(self.next_name(), ty)
    }

    pub fn add_output(&mut self, name: impl Into<String>, value: ValueId) {
        self.outputs.push(Output { name: name.into(), value });
    }

    /// The symbols in the inputs' shapes.
    pub fn symbols(&self) -> BTreeSet<&str> {
        self.inputs.iter().flat_map(|&input| &self.ty(input).shape).flat_map(Dim::symbols).collect()
    }

    /// For each value, the index of the node that computes it.
    pub fn producers(&self) -> Vec<Option<usize>> {
        let mut producers = vec![None; self.values.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            node.outputs.iter().for_each(|output| producers[output.0] = Some(index));
        }
        producers
    }

    /// The node that computes a value.
    pub fn producer(&self, id: ValueId) -> Option<&Node> {
        let candidate = self.nodes[..self.nodes.partition_point(|node| node.output() <= id)].last();
        candidate.filter(|node| node.outputs.contains(&id))
    }

    /// For each symbol that data decides, the index of the node that binds it. That node must stay, and must run
    /// before any node that [needs](Op::needs) the symbol, even if nothing reads its results.
    pub fn binders(&self) -> BTreeMap<&str, usize> {
        let nodes = self.nodes.iter().enumerate();
        nodes.flat_map(|(index, node)| node.op.binds().into_iter().map(move |symbol| (symbol, index))).collect()
    }

    /// The graph with the bound symbols replaced by their values, and every node checked again. Ids stay the same.
    pub fn specialise(&self, bindings: &Bindings) -> Result<Self> {
        let mut graph =
            Self { nodes: Vec::with_capacity(self.nodes.len()), values: self.values.clone(), ..Self::new() };
        graph.inputs.clone_from(&self.inputs);
        graph.outputs.clone_from(&self.outputs);
        for input in &self.inputs {
            let Value { name, ty, .. } = &mut graph.values[input.0];
            let checked = ty.shape.iter_mut().try_for_each(|dim| dim.specialise(bindings)).and_then(|()| ty.check());
            checked.map_err(|error| Error::Invalid(format!("input '{name}': {error}")))?;
        }
        for original in &self.nodes {
            let mut node = original.clone();
            node.op = node.op.specialise(bindings).map_err(|error| original.blame(&error))?;
            for (output, ty) in node.outputs.iter().zip(graph.infer(&node)?) {
                graph.values[output.0].contents = contents::infer(&graph, &node.op, &node.inputs, &ty);
                graph.values[output.0].ty = ty;
            }
            graph.nodes.push(node);
        }
        Ok(graph)
    }

    pub(crate) fn infer(&self, node: &Node) -> Result<Vec<TensorType>> {
        let types: Vec<_> = node.inputs.iter().map(|&input| self.ty(input)).collect();
        node.op.infer(&types).map_err(|error| node.blame(&error))
    }

    fn push(&mut self, value: Value) -> ValueId {
        self.values.push(value);
        ValueId(self.values.len() - 1)
    }
}
