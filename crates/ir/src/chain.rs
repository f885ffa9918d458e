//! Chains: tasks of several anchors, each of which reads what the one before it gave.

use std::ops::Range;

use itertools::Itertools;

use crate::error::ensure;
use crate::{Graph, Node, Op, Operand, Result, Task, ValueId};

/// One anchor of a chain, with its fused steps.
#[derive(Clone, Debug)]
pub struct Link {
    pub task: Task,
    /// For each of its inputs, the chain's input of this number, or else the result of the link before.
    pub sources: Vec<Option<usize>>,
}

impl Task {
    /// The nodes that are not elementwise.
    pub fn anchors(&self) -> impl Iterator<Item = &Node> {
        self.graph.nodes.iter().filter(|node| !node.op.is_elementwise())
    }

    pub fn is_chain(&self) -> bool {
        self.anchors().nth(1).is_some()
    }

    /// The number of the input that the value is.
    pub fn input_number(&self, value: ValueId) -> Option<usize> {
        self.graph.inputs.iter().position(|&input| input == value)
    }

    /// Joins tasks, of which each but the first has the result of the one before as its anchor's first operand. Also
    /// gives, for each of the chain's inputs, the task and the input that it was.
    pub fn chain(tasks: &[&Task]) -> Result<(Task, Vec<(usize, usize)>)> {
        let (mut graph, mut origins, mut result) = (Graph::new(), Vec::new(), None);
        for (number, task) in tasks.iter().enumerate() {
            let linked = result.zip(task.anchor().map(|anchor| anchor.inputs[0]));
            let outside = |graph: &mut Graph, value| match linked {
                Some((result, operand)) if operand == value => result,
                _ => {
                    origins.extend(task.input_number(value).map(|input| (number, input)));
                    graph.add_numbered_input(task.graph.ty(value).clone())
                }
            };
            result = Some(graph.append((&task.graph, &task.graph.nodes), Op::clone, outside)?);
        }
        let last = tasks[tasks.len() - 1];
        graph.add_output(&last.graph.outputs[0].name, result.expect("there is a task"));
        let inputs = origins.iter().map(|&(task, input)| tasks[task].inputs[input]).collect();
        Ok((Task { graph, inputs, output: last.output, precision: tasks[0].precision }, origins))
    }

    /// The reverse of [`Task::chain`]. What passes between links is plain, for a template to lay out as it likes.
    pub fn links(&self) -> Result<Vec<Link>> {
        let nodes = &self.graph.nodes;
        let later = nodes.iter().positions(|node| !node.op.is_elementwise()).skip(1);
        let bounds = [0].into_iter().chain(later).chain([nodes.len()]);
        bounds.tuple_windows().map(|(start, end)| self.link(start..end)).collect()
    }

    /// The link that is these of the chain's nodes.
    fn link(&self, range: Range<usize>) -> Result<Link> {
        let before = range.start.checked_sub(1).map(|last| self.graph.nodes[last].output());
        let is_last = range.end == self.graph.nodes.len();
        let nodes = &self.graph.nodes[range];
        let (mut graph, mut read) = (Graph::new(), Vec::new());
        let outside = |graph: &mut Graph, value| {
            read.push(value);
            graph.add_numbered_input(self.graph.ty(value).clone())
        };
        let result = graph.append((&self.graph, nodes), Op::clone, outside)?;
        graph.add_output(&self.graph.outputs[0].name, result);

        let passed = read.iter().copied().filter(|&value| self.input_number(value).is_none());
        let uses = nodes.iter().flat_map(|node| &node.inputs).positions(|&value| Some(value) == before);
        ensure!(
            passed.eq(before) && (before.is_none() || uses.eq([0])),
            "a chain passes on one value, as the first operand of its next anchor"
        );

        let sources = read.iter().map(|&value| self.input_number(value)).collect_vec();
        let operand = |(source, &value): (&Option<usize>, _)| {
            source.map_or(Operand::plain(self.graph.ty(value).dtype), |input| self.inputs[input])
        };
        let inputs = sources.iter().zip(&read).map(operand).collect();
        let output = if is_last { self.output } else { Operand::plain(graph.ty(result).dtype) };
        Ok(Link { task: Task { graph, inputs, output, precision: self.precision }, sources })
    }
}

/// The tasks that a chain can be made of. All are on fp32 operands, and their weights are constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkKind {
    /// A convolution over all channels, with one tap.
    Pointwise,
    /// The same with more taps.
    Dense,
    /// A depthwise convolution or a pooling.
    Window,
    /// A mean or the like, over each channel of an image.
    Squeeze,
    /// Rows times one matrix.
    Product,
}

impl Task {
    /// `None` if it can be no link of a chain.
    pub fn link_kind(&self) -> Option<LinkKind> {
        let anchor = self.anchors().exactly_one().ok()?;
        let shape = |at: usize| self.graph.ty(anchor.inputs[at]).extents();
        let has_weights = || self.input_number(anchor.inputs[1]).is_some_and(|input| self.inputs[input].constant);
        Some(match &anchor.op {
            _ if self.operands().any(|(_, operand)| operand.storage != crate::DType::F32) => return None,
            Op::Conv(_) | Op::MatMul(_) if !has_weights() => return None,
            Op::Conv(conv) if conv.groups == 1 && shape(1)[2..].iter().all(|&taps| taps == 1) => LinkKind::Pointwise,
            Op::Conv(conv) if conv.groups == 1 => LinkKind::Dense,
            Op::Conv(conv) if shape(1)[..2] == [conv.groups, 1] => LinkKind::Window,
            Op::Pool(_) => LinkKind::Window,
            Op::Reduce(reduce) if reduce.keep_dims && reduce.axes.iter().copied().eq(2..shape(0).len().max(3)) => {
                LinkKind::Squeeze
            }
            Op::MatMul(product) if !product.transpose_a && shape(1).len() == 2 => LinkKind::Product,
            _ => return None,
        })
    }
}
