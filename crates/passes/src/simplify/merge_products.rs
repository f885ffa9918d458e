//! Merges products that share their data, such as a layer's queries, keys and values, into one with wider weights.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use itertools::Itertools;
use rtvm_ir::{BinaryOp, Concat, DType, Graph, MatMul, Node, Op, Result, Slice, SliceAxis, Tensor, ValueId};

use crate::constants::is_all;
use crate::rewrite::{Rewriter, inherit, rewrite};

/// `data * weights + bias`, or in integers `dequantize(data * weights, scale) * factor + bias`.
struct Projection<'a> {
    /// The product, and those of the other steps that there are.
    steps: Vec<&'a Node>,
    constants: Constants,
    columns: usize,
}

impl Projection<'_> {
    fn result(&self) -> ValueId {
        self.steps[self.steps.len() - 1].output()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Constants {
    weights: ValueId,
    scale: Option<ValueId>,
    bias: Option<ValueId>,
}

/// What merged projections have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Family {
    op: MatMul,
    weights: DType,
    data: ValueId,
    zero_point: Option<ValueId>,
    /// One number, known at run time.
    factor: Option<ValueId>,
}

/// The constants of merged projections, by those of their parts. Layers that shared weights still do.
type Merged = HashMap<(MatMul, Vec<Constants>), Constants>;

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    // `None` stands for an output.
    let mut readers = vec![Vec::new(); graph.values.len()];
    graph.nodes.iter().for_each(|node| node.inputs.iter().for_each(|input| readers[input.0].push(Some(node))));
    graph.outputs.iter().for_each(|output| readers[output.value.0].push(None));
    let mut families = graph.nodes.iter().filter_map(|node| projection(graph, &readers, node)).into_group_map();
    families.retain(|_, members| members.len() > 1);
    // By each member's result, its family and its place there.
    let mut places = HashMap::new();
    for (family, members) in &families {
        places.extend(members.iter().enumerate().map(|(at, member)| (member.result(), (*family, at))));
    }

    let (mut copies, mut results, mut merged) = (HashMap::new(), HashMap::new(), Merged::new());
    rewrite(graph, |new, node| {
        // A family names values of the old graph. Their copies show as the operands of its members' steps.
        if let (Op::MatMul(_) | Op::Binary(BinaryOp::Mul), Some(old)) = (&node.op, graph.producer(node.output())) {
            copies.extend(old.inputs.iter().copied().zip(node.inputs.iter().copied()));
        }
        let Some(&(family, at)) = places.get(&node.output()) else { return Ok(None) };
        let members = &families[&family];
        if let Entry::Vacant(result) = results.entry(family) {
            let [zero_point, factor] = [family.zero_point, family.factor].map(|value| value.map(|old| copies[&old]));
            let family = Family { data: copies[&family.data], zero_point, factor, ..family };
            result.insert(merge(graph, new, family, members, &mut merged)?);
        }
        let mut axes = new.whole_axes(results[&family]);
        let start: usize = members[..at].iter().map(|member| member.columns).sum();
        *axes.last_mut().expect("a product has axes") =
            SliceAxis { start: start.into(), step: 1, len: members[at].columns.into() };
        new.add(node, Slice { axes }, &[results[&family]]).map(Some)
    })
}

/// A product by constant weights that has no epilogue but scales and a bias. Any other would lose its fusion.
fn projection<'a>(
    graph: &Graph,
    readers: &[Vec<Option<&'a Node>>],
    product: &'a Node,
) -> Option<(Family, Projection<'a>)> {
    let Op::MatMul(op) = product.op else { return None };
    let zero_point = product.inputs.get(2).copied();
    let suits = |weights: &&Tensor| weights.rank() == 2 && (weights.dtype() == DType::F32 || zero_point.is_some());
    let weights = graph.constant(product.inputs[1]).filter(suits)?;
    let columns = weights.shape()[usize::from(!op.transpose_b)];
    let is_row = |value: ValueId| {
        graph.constant(value).is_some_and(|row| row.len() == columns && row.shape().last() == Some(&columns))
    };
    let is_number = |value: ValueId| graph.ty(value).rank() == 0;

    let constants = Constants { weights: product.inputs[1], scale: None, bias: None };
    let mut found = Projection { steps: vec![product], constants, columns };
    // Takes the only reader as a step, if it is `op` with an operand that suits, and gives that operand.
    let mut step = |op: Op, suits: &dyn Fn(&Node, ValueId) -> bool| {
        let so_far = found.result();
        let [Some(next)] = readers[so_far.0][..] else { return None };
        if next.op != op || graph.ty(next.output()).shape != graph.ty(so_far).shape {
            return None;
        }
        let other = next.inputs[..2].iter().copied().find(|&other| other != so_far && suits(next, other))?;
        found.steps.push(next);
        Some(other)
    };
    let (mut scale, mut factor) = (None, None);
    if zero_point.is_some() {
        let has_no_zero =
            |node: &Node| graph.constant(node.inputs[2]).is_some_and(|zero| zero.len() == 1 && is_all(zero, 0.0));
        let is_scale = |scale| is_row(scale) || (is_number(scale) && graph.constant(scale).is_some());
        scale = Some(step(Op::Dequantize, &|node, scale| is_scale(scale) && has_no_zero(node))?);
        factor = step(BinaryOp::Mul.into(), &|_, factor| is_number(factor));
    }
    let bias = step(BinaryOp::Add.into(), &|_, bias| is_row(bias));
    found.constants = Constants { scale, bias, ..constants };
    let has_epilogue =
        readers[found.result().0].iter().any(|reader| reader.is_none_or(|node| node.op.is_elementwise()));
    let family = Family { op, weights: weights.dtype(), data: product.inputs[0], zero_point, factor };
    (!has_epilogue && !weights.is_empty()).then_some((family, found))
}

/// The family's values are those of the new graph, and the members' those of the old.
fn merge(
    old: &Graph,
    new: &mut Rewriter,
    family: Family,
    members: &[Projection],
    merged: &mut Merged,
) -> Result<ValueId> {
    let mut whole = Node { origins: Vec::new(), ..members[0].steps[0].clone() };
    for node in members.iter().flat_map(|member| &member.steps) {
        inherit(&mut whole.origins, &node.origins);
    }
    let Constants { weights, scale, bias } =
        match merged.entry((family.op, members.iter().map(|member| member.constants).collect())) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(place) => *place.insert(join(old, new, &whole, family.op, members)?),
        };
    let inputs = [family.data, weights].into_iter().chain(family.zero_point).collect();
    let mut y = new.push(Node { inputs, ..whole.clone() })?[0];
    if let Some(scale) = scale {
        let zero = new.add_number(0.0, DType::I32);
        y = new.add(&whole, Op::Dequantize, &[y, scale, zero])?;
    }
    if let Some(factor) = family.factor {
        y = new.add(&whole, BinaryOp::Mul, &[y, factor])?;
    }
    bias.map_or(Ok(y), |bias| new.add(&whole, BinaryOp::Add, &[y, bias]))
}

/// The members' constants, side by side.
fn join(old: &Graph, new: &mut Rewriter, whole: &Node, op: MatMul, members: &[Projection]) -> Result<Constants> {
    let mut concat = |axis: usize, parts: Vec<Tensor>| {
        let parts = parts.into_iter().map(|part| new.graph.add_constant(&whole.name, part)).collect_vec();
        new.compute(whole, Concat { axis }, &parts)
    };
    let weights = members.iter().filter_map(|member| old.constant(member.constants.weights).cloned()).collect();
    let weights = concat(usize::from(!op.transpose_b), weights)?;
    let mut rows = |of: fn(Constants) -> Option<ValueId>| {
        let row = |member: &Projection| {
            // Only a bias can be missing, and adding -0 changes nothing.
            let numbers = of(member.constants).and_then(|row| old.constant(row)).map_or(&[-0f32][..], Tensor::as_slice);
            Tensor::from_vec([member.columns], numbers.iter().copied().cycle().take(member.columns).collect())
        };
        let is_there = members.iter().any(|member| of(member.constants).is_some());
        is_there.then(|| concat(0, members.iter().map(row).collect())).transpose()
    };
    Ok(Constants { weights, scale: rows(|constants| constants.scale)?, bias: rows(|constants| constants.bias)? })
}
