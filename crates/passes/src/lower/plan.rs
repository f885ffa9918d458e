//! The decisions that the lowering passes make about a graph.

use std::fmt;

use rtvm_ir::{DType, Dim, Graph, Layout, Node, Op, Precision, Tensor, ValueId};

use super::copies::is_copy;
use super::emit;
use super::placement::Placement;
use super::views::Views;
use crate::{Backend, Device};

/// Where a node runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Kernel(Device),
    /// As a reference operator.
    Host,
}

impl Place {
    pub fn device(self) -> Device {
        if let Self::Kernel(device) = self { device } else { Device::Cpu }
    }
}

/// The nodes of one step. Only the last one's results are used outside, so groups form no cycles.
pub(crate) struct Group {
    /// Indices of nodes: the prologue, the anchor, the epilogue.
    pub nodes: Vec<usize>,
    pub place: Place,
    pub precision: Precision,
}

/// An operand of a Concat, a Transpose or a Reshape.
#[derive(Clone, Copy)]
pub(crate) struct Destination {
    pub node: usize,
    pub position: usize,
}

pub(crate) struct Plan<'a> {
    pub graph: &'a Graph,
    pub backend: &'a dyn Backend,
    views: Views<'a>,
    /// In the order in which they run. A view is in none.
    pub groups: Vec<Group>,
    /// For each node, why it is not a kernel on the backend's own device.
    pub fallbacks: Vec<Option<String>>,
    /// For each value, the one whose memory it is: itself, unless it is a view.
    pub sources: Vec<ValueId>,
    /// For each view, the node that makes it.
    view_nodes: Vec<Option<&'a Node>>,
    /// For each value that is a constant or a reshape of one, its data.
    constants: Vec<Option<&'a Tensor>>,
    /// For each view, where it lies if its source is plain and in memory of its own.
    pub plain_placements: Vec<Option<Placement>>,
    /// For each value that is written straight into the result of one of its readers, that reader.
    pub destinations: Vec<Option<Destination>>,
    /// For each value, the nodes that read it, once for each operand.
    pub readers: Vec<Vec<usize>>,
    pub is_output: Vec<bool>,
    /// For each value that is not a view, its type in memory.
    pub storage: Vec<DType>,
    /// For each value, the layout that it is written in; `None` until layouts are chosen, which leaves all plain.
    pub layouts: Option<Vec<Layout>>,
}

impl<'a> Plan<'a> {
    /// One group for each node, in the best place that has a kernel for it.
    pub fn new(graph: &'a Graph, backend: &'a dyn Backend, views: Views<'a>) -> Self {
        let values = graph.values.len();
        let mut plan = Self {
            graph,
            backend,
            views,
            view_nodes: vec![None; values],
            constants: graph.values.iter().map(|value| value.constant.as_ref()).collect(),
            plain_placements: Vec::new(),
            destinations: vec![None; values],
            groups: Vec::new(),
            fallbacks: vec![None; graph.nodes.len()],
            sources: (0..values).map(ValueId).collect(),
            readers: vec![Vec::new(); values],
            is_output: vec![false; values],
            storage: graph.values.iter().map(|value| value.ty.dtype).collect(),
            layouts: None,
        };
        graph.outputs.iter().for_each(|output| plan.is_output[output.value.0] = true);
        for (index, node) in graph.nodes.iter().enumerate() {
            node.inputs.iter().for_each(|input| plan.readers[input.0].push(index));
            if views.absorb(graph, node) {
                let (operand, view) = (node.inputs[0].0, node.output().0);
                plan.sources[view] = plan.sources[operand];
                plan.view_nodes[view] = Some(node);
                plan.constants[view] = plan.constants[operand].filter(|_| matches!(node.op, Op::Reshape(_)));
                continue;
            }
            plan.fallbacks[index] = plan.has_kernel(backend, node).err();
            let place =
                if plan.fallbacks[index].is_none() { Place::Kernel(backend.device()) } else { plan.cpu_place(node) };
            plan.groups.push(Group { nodes: vec![index], place, precision: Precision::Fp32 });
        }
        plan.plain_placements = plan.placements(&vec![Layout::Plain; values]);
        plan
    }

    /// The node that makes the value, if it is a view.
    pub fn view(&self, value: ValueId) -> Option<&'a Node> {
        self.view_nodes[value.0]
    }

    pub fn is_view(&self, node: &Node) -> bool {
        node.outputs.first().is_some_and(|&result| self.view(result).is_some())
    }

    pub fn is_join(&self, node: &Node) -> bool {
        self.views.join(self.graph, node)
    }

    pub fn takes_views(&self, value: ValueId) -> bool {
        self.views.suit(self.graph.ty(value).dtype)
    }

    /// The node's operands that have elements, each with its position.
    pub fn parts(&self, node: &'a Node) -> impl Iterator<Item = (usize, ValueId)> {
        node.inputs.iter().copied().enumerate().filter(|&(_, part)| !self.graph.ty(part).shape.contains(&Dim::ZERO))
    }

    /// For each value, the one in whose shape its memory is allocated.
    pub fn owners(&self) -> Vec<ValueId> {
        let mut owners: Vec<ValueId> = (0..self.sources.len()).map(ValueId).collect();
        for (value, node, _) in self.destined() {
            owners[value.0] = owners[node.output().0];
        }
        self.sources.iter().map(|source| owners[source.0]).collect()
    }

    /// Where the views, and the values that are written in place, lie if the owners have these layouts.
    pub fn placements(&self, layouts: &[Layout]) -> Vec<Option<Placement>> {
        let graph = self.graph;
        let mut placements: Vec<Option<Placement>> = vec![None; layouts.len()];
        let dense = |value: ValueId| Placement::dense(&graph.ty(value).extents(), layouts[value.0]);
        for (value, node, position) in self.destined() {
            placements[value.0] = match self.destinations[node.output().0] {
                Some(_) => placements[node.output().0].as_ref().and_then(|whole| whole.before(graph, node, position)),
                None => dense(node.output()).before(graph, node, position),
            };
        }
        for node in self.view_nodes.iter().flatten() {
            let operand = node.inputs[0];
            placements[node.output().0] = match (self.view(operand), self.destinations[operand.0]) {
                (None, None) => dense(operand).through(graph, node),
                _ => placements[operand.0].as_ref().and_then(|placement| placement.through(graph, node)),
            };
        }
        placements
    }

    /// The values that have a destination, the last first, each with its reader and its position there.
    fn destined(&self) -> impl Iterator<Item = (ValueId, &'a Node, usize)> {
        self.destinations.iter().enumerate().rev().filter_map(|(value, destination)| {
            destination.map(|Destination { node, position }| (ValueId(value), &self.graph.nodes[node], position))
        })
    }

    /// Where a node runs that leaves the backend's own kernels.
    pub fn cpu_place(&self, node: &Node) -> Place {
        let has_kernel = self.backend.fallback().is_some_and(|cpu| self.has_kernel(cpu, node).is_ok());
        if has_kernel { Place::Kernel(Device::Cpu) } else { Place::Host }
    }

    /// The backend whose kernel runs the group.
    pub fn backend_of(&self, group: &Group) -> Option<&'a dyn Backend> {
        match group.place {
            Place::Host => None,
            Place::Kernel(device) if device == self.backend.device() => Some(self.backend),
            Place::Kernel(_) => self.backend.fallback(),
        }
    }

    pub fn nodes(&self, group: &Group) -> impl Iterator<Item = &'a Node> {
        let graph = self.graph;
        group.nodes.iter().map(move |&index| &graph.nodes[index])
    }

    /// The node whose results the group stores.
    pub fn last(&self, group: &Group) -> &'a Node {
        &self.graph.nodes[group.nodes[group.nodes.len() - 1]]
    }

    pub fn anchor(&self, group: &Group) -> Option<&'a Node> {
        self.nodes(group).find(|node| !node.op.is_elementwise())
    }

    /// The values that the group reads from memory, once for each use.
    pub fn operands(&self, group: &Group) -> impl Iterator<Item = ValueId> {
        let inputs = self.nodes(group).flat_map(|node| node.inputs.iter().copied());
        inputs.filter(move |&input| !self.is_inside(group, input))
    }

    pub fn is_inside(&self, group: &Group, value: ValueId) -> bool {
        self.nodes(group).any(|node| node.outputs.contains(&value))
    }

    /// The data of a value that kernels may pack, in whatever shape.
    pub fn constant(&self, value: ValueId) -> Option<&'a Tensor> {
        self.constants[value.0]
    }

    /// Whether the value is a constant or any view of one.
    pub fn is_constant(&self, value: ValueId) -> bool {
        self.graph.constant(self.sources[value.0]).is_some()
    }

    pub fn channels(&self, value: ValueId) -> usize {
        self.graph.ty(value).shape[1].extent()
    }

    pub fn same_shape(&self, a: ValueId, b: ValueId) -> bool {
        self.graph.ty(a).shape == self.graph.ty(b).shape
    }

    /// For each value in memory, the group that writes it.
    pub fn writers(&self) -> Vec<Option<usize>> {
        let mut writers = vec![None; self.graph.values.len()];
        for (index, group) in self.groups.iter().enumerate() {
            self.last(group).outputs.iter().for_each(|output| writers[output.0] = Some(index));
        }
        writers
    }

    /// For each value that is not a view, itself and the views of it that a step on the CPU or the user reads.
    pub fn read_on_cpu(&self) -> Vec<Vec<ValueId>> {
        let mut read = vec![Vec::new(); self.graph.values.len()];
        let reshaped = |value: &ValueId| {
            self.view(*value).filter(|view| matches!(view.op, Op::Reshape(_))).map(|view| view.inputs[0])
        };
        let on_cpu = self.groups.iter().filter(|group| group.place.device() == Device::Cpu);
        for value in on_cpu.flat_map(|group| self.operands(group)).chain(self.graph.outputs.iter().map(|o| o.value)) {
            read[self.sources[value.0].0].extend(std::iter::successors(Some(value), reshaped).last());
        }
        read
    }

    fn has_kernel(&self, backend: &dyn Backend, node: &Node) -> Result<(), String> {
        if self.is_join(node) {
            return Ok(());
        }
        if node.inputs.iter().chain(&node.outputs).any(|&value| self.graph.ty(value).shape.contains(&Dim::ZERO)) {
            return Err("kernels take no empty tensors".into());
        }
        if is_copy(self.graph, node) && self.takes_views(node.output()) {
            Ok(())
        } else {
            backend.supports(self.graph, node)
        }
    }
}

/// The program that the decisions so far would give.
impl fmt::Display for Plan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match emit::program(self) {
            Ok(program) => program.fmt(f),
            Err(error) => error.fmt(f),
        }
    }
}
