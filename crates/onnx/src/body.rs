//! The bodies of control-flow nodes.
//!
//! A body is first built at the end of the main graph, where all that is known about the outer values helps to fold its
//! shapes. It is then cut out as a [`Draft`], and closed: what it reads of the outer graph becomes inputs.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use itertools::Itertools;
use rtvm_ir::{DType, Declared, Dim, Graph, Node, Scan, Tensor, TensorType, Value, ValueId};

use crate::checks::keep_checks;
use crate::error::{Result, require};
use crate::site::Site;
use crate::term::Term;

pub(crate) struct Draft {
    /// The id of the first of `values`, which begin with the inputs. Lower ids are outer values.
    mark: ValueId,
    inputs: usize,
    values: Vec<Value>,
    nodes: Vec<Node>,
    outputs: Vec<ValueId>,
    pub results: Vec<TensorType>,
    /// The symbols that mean nothing outside.
    local: BTreeSet<String>,
}

impl Draft {
    /// Whether an extent has the same value outside the body.
    pub(crate) fn shares(&self, extent: &Dim) -> bool {
        extent.symbols().iter().all(|&symbol| !self.local.contains(symbol))
    }

    /// Notes that a symbol in the inputs' shapes changes from run to run.
    pub(crate) fn vary(&mut self, symbol: &Dim) {
        self.local.extend(symbol.as_symbol().map(String::from));
    }

    fn outer_values(&self) -> impl Iterator<Item = ValueId> {
        let used = self.nodes.iter().flat_map(|node| &node.inputs).chain(&self.outputs);
        used.copied().filter(|&id| id < self.mark)
    }

    /// The body as a graph of its own, which has the `captured` values of `outer` as its last inputs.
    fn close(&self, outer: &Graph, captured: &[ValueId]) -> Result<Arc<Graph>> {
        let (mut graph, mut ids) = (Graph::new(), HashMap::new());
        let own = || (self.mark.0..).map(ValueId).zip(&self.values);
        let inputs = own().take(self.inputs).chain(captured.iter().map(|&id| (id, outer.value(id))));
        for (index, (id, value)) in inputs.enumerate() {
            let input = graph.add_input(format!("in{index}"), value.ty.clone());
            // What is captured only for its shape is newer than the draft, so its id may be one of the draft's too.
            if index < self.inputs || id < self.mark {
                ids.insert(id, input);
            }
        }
        for (id, value) in self.outer_values().unique().map(|id| (id, outer.value(id))).chain(own()) {
            ids.extend(value.constant.clone().map(|tensor| (id, graph.add_constant(&value.name, tensor))));
        }
        for Node { name, op, inputs, outputs, origins } in self.nodes.iter().cloned() {
            let added = graph.add_node(name, op, inputs.iter().map(|id| ids[id]).collect(), origins)?;
            ids.extend(outputs.into_iter().zip(added.outputs.iter().copied()));
        }
        self.outputs.iter().enumerate().for_each(|(index, id)| graph.add_output(format!("out{index}"), ids[id]));
        keep_checks(&mut graph)?;
        Ok(graph.into())
    }
}

/// The inputs of a body that are its results of the run before.
pub(crate) struct Carried {
    pub first_input: usize,
    pub first_result: usize,
    pub count: usize,
}

impl<'s> Site<'s> {
    /// Builds a body from inputs of the given types.
    pub(crate) fn draft(
        &'s self,
        types: &[TensorType],
        build: impl FnOnce(&[Term<'s>]) -> Result<Vec<Term<'s>>>,
    ) -> Result<Draft> {
        let (builder, mark) = (self.builder(), self.builder().mark());
        let inputs = types.iter().map(|ty| self.term(Ok(builder.graph.borrow_mut().add_input("", ty.clone()))));
        let outputs = build(&inputs.collect_vec()).and_then(|outputs| {
            let types = outputs.iter().map(|x| x.ty()).collect::<Result<Vec<_>>>()?;
            require!(
                !outputs.iter().any(|x| x.is_sequence()),
                "a sequence can leave a subgraph only where constants decide the flow"
            );
            Ok((outputs.iter().map(|x| x.id()).collect::<Result<_>>()?, types))
        });
        let (values, nodes) = builder.split_off(mark);
        let (outputs, results) = outputs?;
        let local = nodes.iter().flat_map(|node| node.op.binds()).map(String::from).collect();
        Ok(Draft { mark, inputs: types.len(), values, nodes, outputs, results, local })
    }

    /// The bodies of one node, and the operands that they all take after their own.
    pub(crate) fn close<const N: usize>(&'s self, drafts: [&Draft; N]) -> Result<([Arc<Graph>; N], Vec<Term<'s>>)> {
        let read = drafts.iter().flat_map(|draft| draft.outer_values()).unique();
        let mut captured = read.filter(|&id| self.graph().constant(id).is_none()).collect_vec();
        let mut passed = captured.iter().flat_map(|&id| self.graph().ty(id).shape.clone()).collect_vec();
        passed.extend(drafts[0].values[..drafts[0].inputs].iter().flat_map(|input| input.ty.shape.clone()));
        let mut needed: BTreeSet<_> = passed.iter().flat_map(Dim::symbols).map(String::from).collect();
        for draft in drafts {
            needed
                .extend(draft.nodes.iter().flat_map(|node| node.op.needs()).filter(|name| !draft.local.contains(name)));
        }
        // A symbol that stands alone in no input's shape arrives as the extent of an empty tensor.
        for symbol in needed.iter().map(|name| Dim::symbol(name)).filter(|symbol| !passed.contains(symbol)) {
            captured.push(self.constant(Tensor::zeros(DType::F32, [0, 1])).expand(vec![Dim::ZERO, symbol]).id()?);
        }
        let bodies = drafts.iter().map(|draft| draft.close(&self.graph(), &captured)).collect::<Result<Vec<_>>>()?;
        let bodies = bodies.try_into().expect("there is one for each draft");
        Ok((bodies, captured.into_iter().map(|id| self.term(Ok(id))).collect()))
    }

    /// Declares results of the given shapes, with a new symbol wherever an extent is unknown.
    pub(crate) fn declare(&self, shapes: impl IntoIterator<Item = Vec<Option<Dim>>>) -> Declared {
        let mut binds = Vec::new();
        let mut extent = |known: Option<Dim>| known.unwrap_or_else(|| binds.push_mut(self.symbol()).clone());
        let shapes = shapes.into_iter().map(|shape| shape.into_iter().map(&mut extent).collect()).collect();
        Declared { shapes, binds }
    }

    /// Builds a body that runs again on some of its own results. An extent that the body changes becomes a symbol.
    /// Also gives the shapes of the results from the first carried one on.
    pub(crate) fn draft_repeated(
        &'s self,
        mut types: Vec<TensorType>,
        Carried { first_input, first_result, count }: Carried,
        build: &dyn Fn(&[Term<'s>]) -> Result<Vec<Term<'s>>>,
    ) -> Result<(Draft, Vec<Vec<Option<Dim>>>)> {
        let mut varying: Vec<Dim> = Vec::new();
        loop {
            let (mut draft, settled) = (self.draft(&types, build)?, varying.len());
            require!(draft.results.len() >= first_result + count, "the body has too few outputs");
            for (ty, next) in types[first_input..][..count].iter_mut().zip(&draft.results[first_result..]) {
                require!(ty.rank() == next.rank(), "the body turns a carried {ty} into {next}, of another rank");
                for (extent, next) in ty.shape.iter_mut().zip(&next.shape) {
                    if extent != next && !varying.contains(extent) {
                        *extent = varying.push_mut(self.symbol()).clone();
                    }
                }
            }
            if varying.len() == settled {
                varying.iter().for_each(|symbol| draft.vary(symbol));
                let results = types[first_input..][..count].iter().chain(&draft.results[first_result + count..]);
                let known = |ty: &TensorType| ty.shape.iter().map(|x| draft.shares(x).then(|| x.clone())).collect();
                let shapes = results.map(known).collect();
                return Ok((draft, shapes));
            }
        }
    }

    /// Runs `step` on the states and on each element along the first axis of the sequences. It gives the next states
    /// and then the elements to stack, and so does this function for the whole.
    pub(crate) fn scan(
        &'s self,
        states: &[Term<'s>],
        sequences: &[Term<'s>],
        reverse: bool,
        step: &dyn Fn(&[Term<'s>]) -> Result<Vec<Term<'s>>>,
    ) -> Result<Vec<Term<'s>>> {
        let length = sequences[0].extent(0)?;
        let element = |x: &Term| Ok(TensorType::new(x.dtype()?, x.shape_of_rank(1)?.split_off(1)));
        let types = states.iter().map(|x| x.ty()).chain(sequences.iter().map(element)).collect::<Result<_>>()?;
        let (draft, mut shapes) =
            self.draft_repeated(types, Carried { first_input: 0, first_result: 0, count: states.len() }, step)?;
        shapes[states.len()..].iter_mut().for_each(|shape| shape.insert(0, Some(length.clone())));
        let ([body], captured) = self.close([&draft])?;
        let op =
            Scan { body, states: states.len(), sequences: sequences.len(), reverse, results: self.declare(shapes) };
        self.apply_all(op, &[states, sequences, &captured].concat())
    }
}
