//! The graph under construction, and all that its scopes share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use rtvm_ir::{DType, Dim, Graph, Node, Op, Tensor, Value, ValueId};

use crate::Problem;
use crate::error::Result;
use crate::external::Files;
use crate::function::Functions;
use crate::inputs::Symbols;

/// Constants up to this size are folded at once, since they may turn out to be shapes. The passes fold the rest.
const MOST_FOLDED_ELEMENTS: usize = 64;
/// Calls and loops multiply, so a few nested ones can spell more nodes than any memory holds.
const MOST_SPELLED_NODES: usize = 1 << 18;

#[derive(Clone)]
pub(crate) enum Sequence {
    Listed(Vec<ValueId>),
    /// Tensors of one shape along the first axis of this one, so that their number can be open.
    Stacked(ValueId),
}

pub(crate) struct Builder {
    pub graph: RefCell<Graph>,
    pub functions: Functions,
    pub files: Files,
    pub symbols: RefCell<Symbols>,
    spelled_nodes: Cell<usize>,
    /// A sequence exists only here. In the graph an unused constant stands for it.
    sequences: RefCell<BTreeMap<ValueId, Sequence>>,
    /// By operator and operand, the results of the nodes that bind symbols. Repeats must share their symbols.
    binders: RefCell<BTreeMap<(&'static str, ValueId), ValueId>>,
}

impl Builder {
    pub(crate) fn new(graph: Graph, symbols: Symbols, functions: Functions, files: Files) -> Self {
        let (spelled_nodes, sequences, binders) = Default::default();
        Self { graph: graph.into(), functions, files, symbols: symbols.into(), spelled_nodes, sequences, binders }
    }

    /// Notes that so many more ONNX nodes are about to be spelled out. Once it has failed, it always does.
    pub(crate) fn admit(&self, nodes: usize) -> Result<(), Problem> {
        self.spelled_nodes.set(self.spelled_nodes.get() + nodes);
        if self.spelled_nodes.get() <= MOST_SPELLED_NODES {
            return Ok(());
        }
        Err(Problem::Limit(format!("with its functions and loops spelled out, it has over {MOST_SPELLED_NODES} nodes")))
    }

    pub(crate) fn add_sequence(&self, name: &str, sequence: Sequence) -> ValueId {
        let id = self.graph.borrow_mut().add_constant(name, Tensor::zeros(DType::U8, [0]));
        self.sequences.borrow_mut().insert(id, sequence);
        id
    }

    pub(crate) fn sequence(&self, id: ValueId) -> Option<Sequence> {
        self.sequences.borrow().get(&id).cloned()
    }

    /// The result of the binder of this `kind` on `operand`, which `add` adds unless there is one already.
    pub(crate) fn bind_once(
        &self,
        kind: &'static str,
        operand: ValueId,
        add: impl FnOnce() -> Result<ValueId>,
    ) -> Result<ValueId> {
        let earlier = self.binders.borrow().get(&(kind, operand)).copied();
        let result = earlier.map_or_else(add, Ok)?;
        self.binders.borrow_mut().insert((kind, operand), result);
        Ok(result)
    }

    /// Adds a node that stands for the ONNX node `label`, or its result if that is known already.
    pub(crate) fn add_node(&self, label: &str, op: Op, inputs: Vec<ValueId>) -> Result<Vec<ValueId>> {
        let mut graph = self.graph.borrow_mut();
        let name = format!("{label}/{}", op.name());
        let outputs = graph.add_node(name, op, inputs, vec![label.to_owned()])?.outputs.clone();
        let Some(tensor) = last_result(&graph) else { return Ok(outputs) };
        graph.nodes.pop();
        let name = graph.values.remove(outputs[0].0).name;
        Ok(vec![graph.add_constant(name, tensor)])
    }

    /// The id that the next value gets.
    pub(crate) fn mark(&self) -> ValueId {
        ValueId(self.graph.borrow().values.len())
    }

    /// Takes out all that was added since `mark`.
    pub(crate) fn split_off(&self, mark: ValueId) -> (Vec<Value>, Vec<Node>) {
        self.sequences.borrow_mut().split_off(&mark);
        self.binders.borrow_mut().retain(|_, binding| *binding < mark);
        let mut graph = self.graph.borrow_mut();
        graph.inputs.retain(|&input| input < mark);
        let kept = graph.nodes.partition_point(|node| node.output() < mark);
        (graph.values.split_off(mark.0), graph.nodes.split_off(kept))
    }
}

/// The result of the graph's last node, if it follows cheaply from constants and shapes.
fn last_result(graph: &Graph) -> Option<Tensor> {
    let node = graph.nodes.last().filter(|node| node.op.bodies().is_empty())?;
    let ty = graph.ty(node.output());
    let shape = ty.static_shape()?;
    if let Some(numbers) = graph.as_dims(node.output()).and_then(|dims| dims.iter().map(Dim::as_i64).collect()) {
        return Some(rtvm_ops::cast(&Tensor::from_vec::<i64>(shape, numbers), ty.dtype));
    }
    let operands: Vec<_> = node.inputs.iter().map(|&id| graph.constant(id)).collect::<Option<_>>()?;
    let mut sizes = operands.iter().map(|operand| operand.len()).chain([shape.iter().product()]);
    let is_cheap = matches!(node.op, Op::Reshape(_)) || sizes.all(|size| size <= MOST_FOLDED_ELEMENTS);
    // Weights stay codes, however few, so that their layer can run in integers.
    let is_weights = node.op == Op::Dequantize && shape.len() > 1;
    (is_cheap && !is_weights).then(|| rtvm_ops::evaluate(&node.op, &operands).ok()?.pop())?
}
