//! Control flow. What constants decide is spelled out; the rest becomes a node with bodies.

use itertools::Itertools;
use rtvm_ir::{DType, Dim, If, Loop, TensorType};
use tract_onnx::pb::GraphProto;

use super::sequence::{listed, stacked, unstacked};
use super::{Operator, operator};
use crate::axes::axis;
use crate::body::Carried;
use crate::error::{Refusal, Result, require};
use crate::site::Site;
use crate::term::Term;

pub(super) const OPERATORS: &[Operator] = &[
    operator("If", branch).limited("if the branches' results differ in rank, a run must take `then_branch`"),
    operator("Loop", repeat).limited("a carried value keeps its rank"),
    operator("Scan", scan).limited("at opset 8, no `sequence_lens`"),
];

fn branch<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let condition = s.input(0).reshape([]);
    let branches = [s.attributes.graph("then_branch")?, s.attributes.graph("else_branch")?];
    if let Some(&[flag]) = condition.as_integers().as_deref() {
        return s.set_outputs(&s.inline_branch(&branches[usize::from(flag == 0)])?);
    }
    // Where only one branch suits the model's shapes, it is spelled out, and a run that needs the other one fails.
    let only = |taken: usize, why: String| {
        let (holds, other) = if taken == 0 { (condition, "else_branch") } else { (!condition, "then_branch") };
        let message = format!("this run needs '{other}', which is not supported: {why}");
        let outputs = s.inline_branch(&branches[taken])?;
        require!(outputs.iter().all(|x| !x.is_sequence()), "{why}");
        s.set_outputs(&outputs.into_iter().map(|x| x.provided(holds, &message)).collect_vec())
    };
    let (first, second) = match branches.each_ref().map(|branch| s.draft(&[], |_| s.inline_branch(branch))) {
        [Ok(first), Ok(second)] => (first, second),
        [_, Err(Refusal(why))] => return only(0, why),
        [Err(Refusal(why)), _] => return only(1, why),
    };
    require!(first.results.len() == second.results.len(), "the branches differ in their number of outputs");
    let pairs = || first.results.iter().zip(&second.results);
    if let Some((a, b)) = pairs().find(|(a, b)| a.rank() != b.rank()) {
        return only(0, format!("it gives {b}, of another rank than {a}"));
    }
    let common = |(a, b): (&Dim, &Dim)| (a == b && first.shares(a)).then(|| a.clone());
    let results = s.declare(pairs().map(|(a, b)| a.shape.iter().zip(&b.shape).map(common).collect()));
    let (branches, captured) = s.close([&first, &second])?;
    s.set_outputs(&s.apply_all(If { branches, results }, &[vec![condition], captured].concat())?)
}

fn repeat<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let body = s.attributes.graph("body")?;
    let trips = s.optional_input(0).unwrap_or_else(|| s.indices(vec![i64::MAX])).reshape([]);
    let condition = s.optional_input(1).unwrap_or_else(|| s.scalar(1.0, DType::Bool)).reshape([]);
    let carried = (2..s.input_count()).map(|index| s.any_input(index)).collect_vec();
    require!(body.output.len() > carried.len(), "the body has too few outputs");
    let is_sequence = carried.iter().map(|x| x.is_sequence()).collect_vec();
    if is_sequence.contains(&true)
        && let Some(outputs) = unroll(s, &body, trips, condition, carried.clone())?
    {
        return s.set_outputs(&outputs);
    }
    // Sequences are carried stacked.
    let convert = |values: &[Term<'s>], how: fn(Term<'s>) -> Result<Term<'s>>| -> Result<Vec<_>> {
        let one = |(index, &x)| if is_sequence.get(index) == Some(&true) { how(x) } else { Ok(x) };
        values.iter().enumerate().map(one).collect()
    };
    let operands = [vec![trips, condition], convert(&typed(s, &body, &carried)?, stacked)?].concat();
    let is_true = |x: Term| x.as_integers().is_some_and(|flags| flags == [1]);
    let always_goes_on = std::cell::Cell::new(false);
    let types: Vec<TensorType> = operands.iter().map(|x| x.ty()).try_collect()?;
    // The inputs begin with the iteration and the condition, and the results with the condition.
    let places = Carried { first_input: 2, first_result: 1, count: carried.len() };
    let (draft, mut shapes) = s.draft_repeated(types, places, &|inputs| {
        // The body runs only while the condition holds.
        let given = [vec![inputs[0], s.scalar(1.0, DType::Bool)], convert(&inputs[2..], unstacked)?].concat();
        let outputs = s.inline_body(&body, &given)?;
        let mut outputs = [vec![outputs[0].reshape([])], convert(&outputs[1..], stacked)?].concat();
        always_goes_on.set(is_true(outputs[0]));
        for (next, input) in outputs[1..].iter_mut().zip(&inputs[2..]) {
            // Exporters mix scalars with vectors of one element.
            if next.ty()?.elements() == Dim::ONE && input.ty()?.elements() == Dim::ONE {
                *next = next.reshape(input.shape()?);
            }
        }
        Ok(outputs)
    })?;
    let count = trips.as_dims().filter(|_| always_goes_on.get() && is_true(condition) && s.optional_input(0).is_some());
    shapes[carried.len()..]
        .iter_mut()
        .for_each(|shape| shape.insert(0, count.as_ref().map(|count| count[0].maximum(&Dim::ZERO))));
    let ([body], captured) = s.close([&draft])?;
    let op = Loop { body, carried: carried.len(), results: s.declare(shapes) };
    s.set_outputs(&convert(&s.apply_all(op, &[operands, captured].concat())?, unstacked)?)
}

/// The carried values, with each empty sequence as an empty stack of the tensors that the body puts in it.
fn typed<'s>(s: &'s Site<'s>, body: &GraphProto, carried: &[Term<'s>]) -> Result<Vec<Term<'s>>> {
    let mut carried = carried.to_vec();
    let empty = carried.iter().positions(|&x| listed(x).is_ok_and(|members| members.is_empty())).collect_vec();
    if empty.is_empty() {
        return Ok(carried);
    }
    let trial = s.draft(&[TensorType { dtype: DType::I64, shape: Vec::new() }], |iteration| {
        let outputs = s.inline_body(body, &[&[iteration[0], s.scalar(1.0, DType::Bool)], &carried[..]].concat())?;
        empty.iter().map(|index| stacked(outputs[1 + index])).collect()
    })?;
    for (&index, ty) in empty.iter().zip(&trial.results) {
        let is_uniform = ty.shape[1..].iter().all(|extent| trial.shares(extent));
        require!(is_uniform, "unless it runs a constant number of times, it must collect tensors of one shape");
        carried[index] = unstacked(s.filled(0.0, ty.dtype, [&[Dim::ZERO], &ty.shape[1..]].concat()))?;
    }
    Ok(carried)
}

/// Spells out each iteration, if constants decide how many there are. The tensors in a sequence may then differ.
fn unroll<'s>(
    s: &'s Site<'s>,
    body: &GraphProto,
    trips: Term<'s>,
    mut condition: Term<'s>,
    mut carried: Vec<Term<'s>>,
) -> Result<Option<Vec<Term<'s>>>> {
    const MOST_ITERATIONS: i64 = 1024;
    let Some(&[trips @ ..=MOST_ITERATIONS]) = trips.as_integers().as_deref() else { return Ok(None) };
    let mut stacks = vec![Vec::new(); body.output.len() - 1 - carried.len()];
    for iteration in 0..trips {
        match condition.as_integers().as_deref() {
            Some([1]) => {}
            Some(_) => break,
            None => return Ok(None),
        }
        let mut outputs =
            s.inline_body(body, &[vec![s.scalar(iteration as f64, DType::I64), condition], carried.clone()].concat())?;
        stacks.iter_mut().zip(outputs.split_off(1 + carried.len())).for_each(|(stack, element)| stack.push(element));
        (condition, carried) = (outputs.remove(0), outputs);
    }
    // With no iteration, nothing here tells the type of what is stacked.
    if stacks.iter().any(Vec::is_empty) {
        return Ok(None);
    }
    carried.extend(stacks.iter().map(|elements| s.stack(0, elements)));
    Ok(Some(carried))
}

fn scan<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let body = s.attributes.graph("body")?;
    let count = s.attributes.count("num_scan_inputs", None)? as usize;
    let inputs = (usize::from(s.opset < 9)..s.input_count()).map(|index| s.input(index)).collect_vec();
    require!(count <= inputs.len() && inputs.len() - count <= body.output.len(), "'num_scan_inputs' is {count}");
    let states = inputs.len() - count;
    let stacked = body.output.len() + count - inputs.len();
    let list = |name, len| {
        let list = s.attributes.ints(name)?.unwrap_or_else(|| vec![0; len]);
        require!(list.len() == len, "'{name}' must have {len} entries, found {list:?}");
        Ok(list)
    };
    let input_axes = list("scan_input_axes", count)?;
    let output_axes = list("scan_output_axes", stacked)?;
    let input_turns = list(if s.opset < 9 { "directions" } else { "scan_input_directions" }, count)?;
    let output_turns = list("scan_output_directions", stacked)?;
    let turned = |x: Term<'s>, turn: i64| if turn == 0 { x } else { x.reversed(0) };
    let run = |inputs: &[Term<'s>]| {
        let mut sequences = inputs[states..].to_vec();
        for (index, x) in sequences.iter_mut().enumerate() {
            *x = turned(x.move_axis(axis(input_axes[index], x.rank()?)?, 0), input_turns[index]);
        }
        let mut results = s.scan(&inputs[..states], &sequences, false, &|inputs| s.inline_body(&body, inputs))?;
        for (index, y) in results[states..].iter_mut().enumerate() {
            *y = turned(*y, output_turns[index]).move_axis(0, axis(output_axes[index], y.rank()?)?);
        }
        Ok(results)
    };
    // At opset 8, everything has a batch axis first.
    s.set_outputs(&if s.opset < 9 { s.scan(&[], &inputs, false, &run)? } else { run(&inputs)? })
}
