//! A task as profiles and cost models see it: a label, its arithmetic and its memory traffic.

use itertools::Itertools;

use crate::{Node, Op, OpClass, Operand, PoolKind, Task, ValueId, Window};

impl Task {
    /// A short description for tables, such as `conv 3x3/2 64->128 28x28 +add+relu`.
    pub fn label(&self) -> String {
        if let Some(links) = self.is_chain().then(|| self.links().ok()).flatten() {
            return links.iter().map(|link| link.task.label()).join(" > ");
        }
        let names = |nodes: &[Node]| nodes.iter().map(|node| node.op.name()).join("+");
        let result = self.graph.ty(self.result()).extents();
        let Some(anchor) = self.anchor() else {
            let work = if self.graph.nodes.is_empty() { "copy".into() } else { names(&self.graph.nodes) };
            return format!("{work} {}", by(&result));
        };
        let operand = |index: usize| self.graph.ty(anchor.inputs[index]).extents();
        let batch =
            if result.first().is_some_and(|&batch| batch != 1) { format!(" n{}", result[0]) } else { "".into() };
        let mut label = match &anchor.op {
            Op::Conv(conv) => {
                let groups = if conv.groups > 1 { format!(" g{}", conv.groups) } else { String::new() };
                let window = window_label(&operand(1)[2..], &conv.window);
                format!("conv {window} {}->{}{groups} {}{batch}", operand(0)[1], result[1], by(&result[2..]))
            }
            Op::Pool(pool) => {
                let kind = if pool.kind == PoolKind::Max { "max" } else { "avg" };
                let window = window_label(&pool.kernel, &pool.window);
                format!("{kind}pool {window} {} {}{batch}", result[1], by(&result[2..]))
            }
            op => format!("{} {}->{}", op.name(), by(&operand(0)), by(&result)),
        };
        if anchor.is_integer_contraction() {
            label = format!("int8 {label}");
        }
        if !self.prologue().is_empty() {
            label = format!("{}+ {label}", names(self.prologue()));
        }
        if !self.epilogue().is_empty() {
            label = format!("{label} +{}", names(self.epilogue()));
        }
        label
    }

    /// The arithmetic of the direct algorithm, counting a multiply-add as two.
    pub fn flops(&self) -> u64 {
        self.graph.nodes.iter().map(|node| self.flops_of(node)).fold(0, u64::saturating_add)
    }

    /// One node's share of [`Task::flops`].
    pub fn flops_of(&self, node: &Node) -> u64 {
        let elements = |value: ValueId| self.graph.ty(value).elements().extent() as u64;
        let (first, results) = (self.graph.ty(node.inputs[0]), elements(node.output()));
        let product = |extents: &[usize]| extents.iter().product::<usize>() as u64;
        match &node.op {
            Op::Conv(_) => results.saturating_mul(2 * product(&self.graph.ty(node.inputs[1]).extents()[1..])),
            Op::MatMul(op) => {
                results.saturating_mul(2 * first.extents()[first.rank() - 1 - usize::from(op.transpose_a)] as u64)
            }
            Op::Attention(_) => {
                let depth = first.extents()[first.rank() - 1];
                let values = self.graph.ty(node.inputs[2]).extents();
                let [.., keys, width] = values[..] else { unreachable!("the values are matrices") };
                (results / width.max(1) as u64).saturating_mul(2 * (keys * (depth + width)) as u64)
            }
            Op::Pool(pool) => results.saturating_mul(product(&pool.kernel)),
            Op::Reduce(_) => elements(node.inputs[0]),
            op if op.class() == OpClass::Reindex => 0,
            _ => results,
        }
    }

    /// The memory traffic if every operand is touched once.
    pub fn bytes(&self) -> u64 {
        let bytes = |(value, operand): (ValueId, &Operand)| {
            let (shape, layout) = (self.graph.ty(value).extents(), operand.layout);
            let elements = operand.view.map_or_else(|| layout.stored_len(&shape), |view| view.touched(layout, &shape));
            let is_table =
                self.anchor().is_some_and(|node| matches!(node.op, Op::Gather(_)) && node.inputs[0] == value);
            let wanted = if is_table { self.graph.ty(self.result()).elements().extent() } else { elements };
            (elements.min(wanted) * operand.storage.size()) as u64
        };
        self.operands().map(bytes).sum()
    }
}

fn by(extents: &[usize]) -> String {
    if extents.is_empty() { "scalar".into() } else { extents.iter().join("x") }
}

fn window_label(kernel: &[usize], window: &Window) -> String {
    let steps = |mark: &str, steps: &[usize]| match steps.iter().all_equal_value() {
        Ok(1) => String::new(),
        Ok(step) => format!("{mark}{step}"),
        Err(_) => format!("{mark}{}", by(steps)),
    };
    format!("{}{}{}", by(kernel), steps("/", &window.strides), steps(" d", &window.dilations))
}
