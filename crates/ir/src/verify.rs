//! Checks that graphs and tasks are well formed.

use itertools::Itertools;

use crate::error::ensure;
use crate::{Error, Graph, Layout, Node, Result, Task, ValueId};

impl Graph {
    /// Checks that each value is defined once, in order and before its uses, and that every type and name is right.
    pub fn verify(&self) -> Result<()> {
        let mut inputs = self.inputs.iter().peekable();
        let mut nodes = self.nodes.iter().peekable();
        let mut id = ValueId(0);
        while let Some(value) = self.values.get(id.0) {
            if let Some(node) = nodes.next_if(|node| node.outputs.first() == Some(&id)) {
                self.verify_node(node)?;
                id.0 += node.outputs.len();
                continue;
            }
            let (name, ty) = (&value.name, &value.ty);
            let is_input = inputs.next_if_eq(&&id).is_some();
            ensure!(is_input != value.constant.is_some(), "'{name}' must be one of an input, a constant and a result");
            ensure!(value.constant.iter().all(|data| data.ty() == *ty), "the data of constant '{name}' is not {ty}");
            ty.check().map_err(|error| Error::Invalid(format!("'{name}': {error}")))?;
            id.0 += 1;
        }
        ensure!(inputs.next().is_none(), "the inputs are not distinct values in the order of their definitions");
        if let Some(node) = nodes.next() {
            return Err(node.blame(&"its results are not new values in the order of their definitions"));
        }
        for output in &self.outputs {
            ensure!(output.value < id, "output '{}' is not a value of the graph", output.name);
        }
        self.verify_names()
    }

    /// Checks that inputs and outputs can be told apart, and that every symbol is bound once, before its uses.
    pub(crate) fn verify_names(&self) -> Result<()> {
        if let Some(name) = self.inputs.iter().map(|&input| &self.value(input).name).duplicates().next() {
            return Err(Error::Invalid(format!("two inputs are named '{name}'")));
        }
        // A model may list one output twice.
        if let Some(name) = self.outputs.iter().map(|o| (&o.name, o.value)).unique().map(|o| o.0).duplicates().next() {
            return Err(Error::Invalid(format!("two outputs are named '{name}'")));
        }
        let mut bound = self.symbols();
        for node in &self.nodes {
            if let Some(symbol) = node.op.needs().iter().find(|symbol| !bound.contains(symbol.as_str())) {
                return Err(
                    node.blame(&format!("the symbol '{symbol}' is in no input's shape, and no earlier node binds it"))
                );
            }
            if let Some(symbol) = node.op.binds().into_iter().find(|symbol| !bound.insert(symbol)) {
                return Err(node.blame(&format!("the symbol '{symbol}' is already bound")));
            }
        }
        Ok(())
    }

    fn verify_node(&self, node: &Node) -> Result<()> {
        if node.inputs.iter().any(|&input| input >= node.output()) {
            return Err(node.blame(&"an operand is used before it is defined"));
        }
        node.op.bodies().iter().try_for_each(|body| body.verify())?;
        let types = self.infer(node)?;
        let ids = node.output().0..node.output().0 + types.len();
        let results = self.values.get(ids.clone()).filter(|_| node.outputs.iter().map(|id| id.0).eq(ids));
        if !results.is_some_and(|results| results.iter().zip(&types).all(|(r, ty)| r.ty == *ty && r.constant.is_none()))
        {
            return Err(node.blame(&format!("its results must be new values of type {}", types.iter().format(", "))));
        }
        Ok(())
    }
}

impl Task {
    /// Checks the graph, and all that the description of [`Task`] promises to kernel templates.
    pub fn verify(&self) -> Result<()> {
        let graph = &self.graph;
        graph.verify()?;
        ensure!(graph.symbols().is_empty(), "a task's shapes must be static");
        ensure!(graph.outputs.len() == 1, "a task has one output, found {}", graph.outputs.len());
        ensure!(graph.inputs.len() == self.inputs.len(), "a task needs one operand for each input");
        let last = graph.nodes.last().map(Node::output).or(graph.inputs.first().copied());
        ensure!(last == Some(self.result()) && !self.output.constant, "a task stores its last node's result");
        for (at, (value, operand)) in self.operands().enumerate() {
            let ty = graph.ty(value);
            let lies = operand.layout.suits(ty.rank()) && (operand.layout == Layout::Plain || !operand.constant);
            let converts = operand.storage == ty.dtype || (operand.storage.is_float() && ty.dtype.is_float());
            ensure!(lies && converts, "{ty} cannot be stored as {operand:?}");
            if let Some(view) = operand.view {
                ensure!(!operand.constant, "a constant operand cannot be a view");
                view.check(operand.layout, &ty.extents(), at == self.inputs.len())?;
            }
        }
        let mut constants = graph.values.iter().filter_map(|value| value.constant.as_ref());
        ensure!(constants.all(|tensor| tensor.len() == 1), "a task's larger constants must be inputs");
        if self.is_chain() {
            return self.links()?.iter().try_for_each(|link| link.task.verify());
        }
        self.verify_steps(self.epilogue(), self.result(), None)?;
        let Some(anchor) = self.anchor() else { return Ok(()) };
        let shape = |value| &graph.ty(value).shape;
        ensure!(shape(anchor.output()) == shape(self.result()), "an epilogue must keep its anchor's shape");
        let later = self.epilogue().iter().flat_map(|node| &node.inputs).chain(&anchor.inputs[1..]);
        self.verify_steps(self.prologue(), anchor.inputs[0], later)
    }

    /// Checks that the nodes have the shape of `end`, and are hidden from the `outsiders`.
    fn verify_steps<'a>(
        &self,
        chain: &[Node],
        end: ValueId,
        outsiders: impl IntoIterator<Item = &'a ValueId>,
    ) -> Result<()> {
        for node in chain {
            let ty = self.graph.ty(node.output());
            ensure!(ty.shape == self.graph.ty(end).shape, "a fused step of type {ty} differs in shape from its chain");
        }
        let mut outsiders = outsiders.into_iter();
        let leaks = outsiders.any(|&value| chain.iter().any(|node| node.output() == value));
        ensure!(!leaks, "a prologue may feed only its anchor's first operand");
        Ok(())
    }
}
