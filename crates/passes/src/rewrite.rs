//! Rewrites a graph in one sweep, by copying it node by node.

use rtvm_ir::{DType, Dim, Graph, Node, Op, Reshape, Result, SliceAxis, Tensor, TensorType, ValueId};

use crate::constants;

/// The new graph so far.
#[derive(Default)]
pub(crate) struct Rewriter {
    pub graph: Graph,
    producers: Vec<Option<usize>>,
    uses: Vec<usize>,
}

/// Copies `old`, showing `visit` each node that has one result.
///
/// The node's `inputs` are values of the new graph, and its `outputs` still those of `old`. `visit` returns a value of
/// the same type to stand for the result, or `None` to keep the node as it has left it. Constants that no node uses are
/// dropped; nodes that a rewrite leaves unused stay for the dead-code pass.
pub(crate) fn rewrite(
    old: &Graph,
    visit: impl FnMut(&mut Rewriter, &mut Node) -> Result<Option<ValueId>>,
) -> Result<Graph> {
    rewrite_only(old, &old.nodes, visit)
}

/// Like [`rewrite`], for those of the graph's nodes that are given.
pub(crate) fn rewrite_only<'a>(
    old: &Graph,
    nodes: impl IntoIterator<Item = &'a Node>,
    mut visit: impl FnMut(&mut Rewriter, &mut Node) -> Result<Option<ValueId>>,
) -> Result<Graph> {
    let mut copier = Copier { old, uses: count_uses(old), copies: vec![None; old.values.len()] };
    let mut new = Rewriter::default();
    for &input in &old.inputs {
        let copy = new.graph.add_input(&old.value(input).name, old.ty(input).clone());
        copier.bind(&mut new, input, copy);
    }
    for original in nodes {
        let mut node = original.clone();
        node.inputs.iter_mut().for_each(|input| *input = copier.copy(&mut new, *input));
        if node.outputs.len() == 1
            && let Some(replacement) = visit(&mut new, &mut node)?
        {
            let (before, after) = (old.ty(node.output()), new.graph.ty(replacement));
            debug_assert!(may_be_same(before, after), "a pass made {after} of '{}', which was {before}", node.name);
            copier.bind(&mut new, node.output(), replacement);
            continue;
        }
        for (&output, copy) in original.outputs.iter().zip(new.push(node)?) {
            new.graph.values[copy.0].name.clone_from(&old.value(output).name);
            copier.bind(&mut new, output, copy);
        }
    }
    for output in &old.outputs {
        let copy = copier.copy(&mut new, output.value);
        new.graph.add_output(&output.name, copy);
    }
    Ok(new.graph)
}

/// Equal open extents can be spelled differently.
fn may_be_same(a: &TensorType, b: &TensorType) -> bool {
    a.dtype == b.dtype && a.rank() == b.rank() && a.shape.iter().zip(&b.shape).all(|(a, b)| a.may_equal(b))
}

/// For each value, how many operands and outputs it is.
pub(crate) fn count_uses(graph: &Graph) -> Vec<usize> {
    let mut uses = vec![0; graph.values.len()];
    let operands = graph.nodes.iter().flat_map(|node| &node.inputs);
    operands.chain(graph.outputs.iter().map(|output| &output.value)).for_each(|value| uses[value.0] += 1);
    uses
}

struct Copier<'a> {
    old: &'a Graph,
    uses: Vec<usize>,
    copies: Vec<Option<ValueId>>,
}

impl Copier<'_> {
    fn bind(&mut self, new: &mut Rewriter, original: ValueId, copy: ValueId) {
        self.copies[original.0] = Some(copy);
        new.uses.resize(new.graph.values.len(), 0);
        new.uses[copy.0] += self.uses[original.0];
    }

    fn copy(&mut self, new: &mut Rewriter, original: ValueId) -> ValueId {
        self.copies[original.0].unwrap_or_else(|| {
            let value = self.old.value(original);
            let data = value.constant.clone().expect("only a constant is used before it is copied");
            let copy = new.graph.add_constant(&value.name, data);
            self.bind(new, original, copy);
            copy
        })
    }
}

impl Rewriter {
    pub fn producer(&self, value: ValueId) -> Option<&Node> {
        self.producers.get(value.0).copied().flatten().map(|index| &self.graph.nodes[index])
    }

    /// Whether at most one operand or output, in the whole graph, is this value.
    pub fn is_used_once(&self, value: ValueId) -> bool {
        self.uses(value) <= 1
    }

    /// How many operands and outputs, in the whole graph, are this value. Those of nodes that a rewrite adds do not count.
    pub fn uses(&self, value: ValueId) -> usize {
        self.uses.get(value.0).copied().unwrap_or(0)
    }

    pub fn shape(&self, value: ValueId) -> &[Dim] {
        &self.graph.ty(value).shape
    }

    /// The axes of a Slice that takes all of the value.
    pub fn whole_axes(&self, value: ValueId) -> Vec<SliceAxis> {
        self.shape(value).iter().map(SliceAxis::whole).collect()
    }

    /// The one element of a constant.
    pub fn number(&self, value: ValueId) -> Option<f64> {
        self.graph.constant(value).filter(|data| data.len() == 1).map(|data| data.to_f64_vec()[0])
    }

    pub fn add_number(&mut self, number: f64, dtype: DType) -> ValueId {
        self.graph.add_constant(number.to_string(), rtvm_ops::cast(&Tensor::scalar(number), dtype))
    }

    /// Like [`Rewriter::add`], but on constants it gives a constant, however large.
    pub fn compute(&mut self, whole: &Node, op: impl Into<Op>, inputs: &[ValueId]) -> Result<ValueId> {
        let op = op.into();
        let operands: Option<Vec<_>> = inputs.iter().map(|&input| self.graph.constant(input)).collect();
        match operands.and_then(|operands| constants::evaluate(&op, &operands)) {
            Some(data) => Ok(self.graph.add_constant(self.graph.value(inputs[0]).name.clone(), data)),
            None => self.add(whole, op, inputs),
        }
    }

    /// `x` in this shape, by one Reshape at most from where it was last computed.
    pub fn reshape(&mut self, whole: &Node, mut x: ValueId, shape: Vec<Dim>) -> Result<ValueId> {
        while self.shape(x) != shape
            && let Some(Node { op: Op::Reshape(_), inputs, .. }) = self.producer(x)
        {
            x = inputs[0];
        }
        if self.shape(x) == shape { Ok(x) } else { self.compute(whole, Reshape { shape }, &[x]) }
    }

    /// Adds a node that does part of the work of `whole`.
    pub fn add(&mut self, whole: &Node, op: impl Into<Op>, inputs: &[ValueId]) -> Result<ValueId> {
        let op = op.into();
        let (name, origins) = (format!("{}.{}", whole.name, op.name()), whole.origins.clone());
        Ok(self.push(Node { name, op, inputs: inputs.to_vec(), outputs: Vec::new(), origins })?[0])
    }

    /// Adds a node, whose `outputs` are ignored, and returns its results.
    pub fn push(&mut self, node: Node) -> Result<Vec<ValueId>> {
        let outputs = self.graph.add_node(node.name, node.op, node.inputs, node.origins)?.outputs.clone();
        self.producers.resize(outputs[0].0, None);
        self.producers.resize(self.graph.values.len(), Some(self.graph.nodes.len() - 1));
        Ok(outputs)
    }

    /// Records that the producer of `value` now does the work of `node` too.
    pub fn credit(&mut self, value: ValueId, node: &Node) {
        if let Some(&Some(index)) = self.producers.get(value.0) {
            inherit(&mut self.graph.nodes[index].origins, &node.origins);
        }
    }

    /// A commutative node's run-time operand, and its constant one.
    pub fn split_constant(&self, node: &Node) -> Option<(ValueId, &Tensor)> {
        let [a, b] = node.inputs[..] else { return None };
        [(a, b), (b, a)].into_iter().find_map(|(x, constant)| Some((x, self.graph.constant(constant)?)))
    }
}

/// Appends origins. One ONNX node's parts are neighbours, so dropping adjacent repeats is enough.
pub(crate) fn inherit(origins: &mut Vec<String>, more: &[String]) {
    for origin in more {
        if origins.last() != Some(origin) {
            origins.push(origin.clone());
        }
    }
}
