//! One ONNX node while it is being translated.

use std::cell::{Cell, Ref, RefCell};

use rtvm_ir::{DType, Dim, Graph, Op, Tensor, ValueId};
use tract_onnx::pb::{AttributeProto, GraphProto};

use crate::attributes::Attributes;
use crate::builder::Builder;
use crate::error::{Refusal, Result, refusal, require};
use crate::operators::Operator;
use crate::scope::Scope;
use crate::tensor;
use crate::term::Term;

pub(crate) struct Site<'m> {
    pub opset: i64,
    pub attributes: Attributes,
    pub label: &'m str,
    scope: &'m Scope<'m>,
    inputs: Vec<Option<ValueId>>,
    inputs_read: Vec<Cell<bool>>,
    /// For each output, whether anything reads it.
    wanted: Vec<bool>,
    outputs: RefCell<Vec<Option<ValueId>>>,
    /// Why the last [`Term`] that failed did so.
    failure: RefCell<Option<Refusal>>,
}

impl<'m> Site<'m> {
    pub(crate) fn new(
        scope: &'m Scope<'m>,
        label: &'m str,
        attributes: Vec<AttributeProto>,
        inputs: Vec<Option<ValueId>>,
        wanted: Vec<bool>,
    ) -> Self {
        Self {
            opset: scope.opset,
            label,
            attributes: Attributes::new(attributes),
            scope,
            inputs_read: vec![Cell::new(false); inputs.len()],
            inputs,
            outputs: RefCell::new(vec![None; wanted.len()]),
            wanted,
            failure: RefCell::new(None),
        }
    }

    /// Adds the node to the graph, and gives its outputs. Refuses whatever of the node the operator did not look at.
    pub(crate) fn translate(self, operator: &Operator) -> Result<Vec<Option<ValueId>>> {
        let earlier_nodes = self.graph().nodes.len();
        let result = (operator.translate)(&self)?;
        let result = if self.wants(0) { result.settled() } else { result };
        self.set_output(0, result)?;
        let result = result.id()?;
        self.attributes.check_all_read()?;
        for (index, (input, read)) in self.inputs.iter().zip(&self.inputs_read).enumerate() {
            require!(input.is_none() || read.get(), "its input {} is not supported", index + 1);
        }
        let (mut graph, outputs) = (self.builder().graph.borrow_mut(), self.outputs.take());
        for (index, (output, &wanted)) in outputs.iter().zip(&self.wanted).enumerate() {
            require!(output.is_some() || !wanted, "its output {} is not supported", index + 1);
        }
        if let Some(node) = graph.nodes[earlier_nodes..].iter_mut().find(|node| node.output() == result) {
            node.name = self.label.to_owned();
            graph.values[result.0].name = self.label.to_owned();
        }
        Ok(outputs)
    }

    pub(crate) fn builder(&self) -> &'m Builder {
        self.scope.builder
    }

    pub(crate) fn graph(&self) -> Ref<'m, Graph> {
        self.builder().graph.borrow()
    }

    /// An input that may be a sequence, or be left out.
    pub(crate) fn optional_any_input(&self, index: usize) -> Option<Term<'_>> {
        self.inputs_read.get(index)?.set(true);
        self.inputs[index].map(|id| self.term(Ok(id)))
    }

    /// An input that may be a sequence.
    pub(crate) fn any_input(&self, index: usize) -> Term<'_> {
        self.optional_any_input(index).unwrap_or_else(|| self.input(index))
    }

    pub(crate) fn optional_input(&self, index: usize) -> Option<Term<'_>> {
        let input = self.optional_any_input(index)?;
        let misfit = || self.term(Err(refusal!("its input {} is a sequence, not a tensor", index + 1)));
        Some(if input.is_sequence() { misfit() } else { input })
    }

    pub(crate) fn input_count(&self) -> usize {
        self.inputs.len()
    }

    /// Whether the node lies in the body of a loop.
    pub(crate) fn repeats(&self) -> bool {
        self.scope.repeats
    }

    /// Adds the nodes of a subgraph that runs at most once, and gives its outputs.
    pub(crate) fn inline_branch(&self, branch: &GraphProto) -> Result<Vec<Term<'_>>> {
        self.inline(self.scope.nested(false), branch, &[])
    }

    /// Adds the nodes of one iteration of a subgraph, and gives its outputs.
    pub(crate) fn inline_body(&self, body: &GraphProto, inputs: &[Term]) -> Result<Vec<Term<'_>>> {
        self.inline(self.scope.nested(true), body, inputs)
    }

    fn inline(&self, scope: Scope, subgraph: &GraphProto, inputs: &[Term]) -> Result<Vec<Term<'_>>> {
        let (expected, found) = (inputs.len(), subgraph.input.len());
        require!(expected <= found, "expected a subgraph with {expected} inputs, found {found}");
        let inputs = inputs.iter().map(|input| input.id().map(Some)).collect::<Result<Vec<_>>>()?;
        let outputs = scope.translate(subgraph.clone(), &inputs)?;
        Ok(outputs.into_iter().map(|id| self.term(Ok(id))).collect())
    }

    /// A new symbol, for an extent that this node's data decides.
    pub(crate) fn symbol(&self) -> Dim {
        self.builder().symbols.borrow_mut().fresh(self.label.to_owned())
    }

    pub(crate) fn input(&self, index: usize) -> Term<'_> {
        self.optional_input(index).unwrap_or_else(|| self.term(Err(refusal!("its input {} is missing", index + 1))))
    }

    /// The inputs of an operator that takes one or more.
    pub(crate) fn inputs(&self) -> Vec<Term<'_>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    /// Integers that were the attribute `name`, and are the input `index` from the opset `since`.
    pub(crate) fn list(&self, name: &str, index: usize, since: i64) -> Result<Option<Term<'_>>> {
        if self.opset < since {
            return Ok(self.attributes.ints(name)?.map(|list| self.indices(list)));
        }
        Ok(self.optional_input(index).map(|input| input.flatten().cast(DType::I64)))
    }

    pub(crate) fn required_list(&self, name: &str, index: usize, since: i64) -> Result<Term<'_>> {
        self.list(name, index, since)?.ok_or_else(|| refusal!("'{name}' is missing"))
    }

    pub(crate) fn tensor_attribute(&self, name: &str) -> Result<Option<Tensor>> {
        self.attributes.tensor(name)?.map(|proto| tensor::load(proto, &self.builder().files)).transpose()
    }

    pub(crate) fn output_count(&self) -> usize {
        self.wanted.len()
    }

    pub(crate) fn wants(&self, output: usize) -> bool {
        self.wanted.get(output) == Some(&true)
    }

    /// Sets an output after the first, which is what the operator's function returns.
    pub(crate) fn set_output(&self, index: usize, term: Term) -> Result<()> {
        if self.wants(index) {
            self.outputs.borrow_mut()[index] = Some(term.id()?);
        }
        Ok(())
    }

    /// Sets all the outputs, and gives the first.
    pub(crate) fn set_outputs<'s>(&self, terms: &[Term<'s>]) -> Result<Term<'s>> {
        terms.iter().enumerate().try_for_each(|(index, &term)| self.set_output(index, term))?;
        terms.first().copied().ok_or_else(|| refusal!("it has no results"))
    }

    pub(crate) fn constant(&self, tensor: Tensor) -> Term<'_> {
        self.term(Ok(self.builder().graph.borrow_mut().add_constant(self.label, tensor)))
    }

    pub(crate) fn scalar(&self, value: f64, dtype: DType) -> Term<'_> {
        self.constant(rtvm_ops::cast(&Tensor::scalar(value), dtype))
    }

    pub(crate) fn indices(&self, indices: Vec<i64>) -> Term<'_> {
        self.constant(Tensor::from_vec([indices.len()], indices))
    }

    /// Adds a node to the graph, or its result if that is known already.
    pub(crate) fn apply(&self, op: impl Into<Op>, operands: &[Term]) -> Term<'_> {
        self.term(self.apply_all(op.into(), operands).and_then(|results| results[0].id()))
    }

    pub(crate) fn apply_all(&self, op: impl Into<Op>, operands: &[Term]) -> Result<Vec<Term<'_>>> {
        let ids = operands.iter().map(|operand| operand.id()).collect::<Result<_>>()?;
        Ok(self.builder().add_node(self.label, op.into(), ids)?.into_iter().map(|id| self.term(Ok(id))).collect())
    }

    pub(crate) fn term(&self, value: Result<ValueId>) -> Term<'_> {
        Term::new(self, value.map_err(|refusal| self.failure.replace(Some(refusal))).ok())
    }

    pub(crate) fn failure(&self) -> Refusal {
        self.failure.borrow().clone().expect("a term has no value only after a failure")
    }
}
