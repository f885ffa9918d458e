//! Recurrent layers: one product for all the steps' inputs, then a scan.

use itertools::Itertools;

use rtvm_ir::{DType, Dim};

use super::activation::Named;
use super::linear_attention::linear_attention;
use super::{Operator, operator};
use crate::error::{Result, require};
use crate::site::Site;
use crate::term::Term;

pub(super) const OPERATORS: &[Operator] = &[
    operator("GRU", |s| {
        let resets_late = s.attributes.int_or("linear_before_reset", 0)? != 0;
        layer(s, Cell::Gru { resets_late })
    }),
    operator("LinearAttention", linear_attention),
    operator("LSTM", |s| layer(s, Cell::Lstm { couples_gates: s.attributes.flag_or("input_forget", false)? })),
    operator("RNN", |s| layer(s, Cell::Plain)),
];

#[derive(Clone, Copy)]
enum Cell {
    Plain,
    Gru { resets_late: bool },
    Lstm { couples_gates: bool },
}

/// One direction of a layer.
struct Pass<'s> {
    s: &'s Site<'s>,
    cell: Cell,
    direction: usize,
    hidden: Dim,
    activations: Vec<Named>,
    clip: Option<f32>,
}

fn layer<'s>(s: &'s Site<'s>, cell: Cell) -> Result<Term<'s>> {
    let directions: [(_, &[bool]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let directions = s.attributes.choice("direction", &directions)?;
    let is_batch_first = s.attributes.flag_or("layout", false)?;
    let swapped = |x: Term<'s>| if is_batch_first { x.move_axis(0, 1) } else { x };
    let (x, [_, _, hidden]) = (swapped(s.input(0)), s.input(2).sides()?);
    let [steps, batch, _] = x.sides()?;
    let stated = s.attributes.int("hidden_size")?;
    require!(
        stated.is_none_or(|size| hidden.may_equal(&size.into())),
        "'hidden_size' does not suit the weights {}",
        s.input(2).ty()?
    );
    let activations = activations(s, cell, directions.len())?;
    let clip = s.attributes.float("clip")?;
    let lengths = s.optional_input(4).map(|lengths| lengths.cast(DType::I64).leading(2));
    let is_live = lengths.map(|lengths| s.iota(&steps).leading(3).less(lengths));
    let state_count = if matches!(cell, Cell::Lstm { .. }) { 2 } else { 1 };

    let mut results = Vec::new();
    for (direction, (&reverse, activations)) in directions.iter().zip(activations).enumerate() {
        let pass = Pass { s, cell, direction, hidden: hidden.clone(), activations, clip };
        let zeros = s.filled(0.0, x.dtype()?, [batch.clone(), hidden.clone()]);
        let initial = |index| s.optional_input(5 + index).map_or(zeros, |state| swapped(state).pick(0, direction));
        let sequences = [pass.project(x)?].into_iter().chain(is_live).collect_vec();
        results.push(s.scan(&(0..state_count).map(initial).collect_vec(), &sequences, reverse, &|inputs| {
            let (states, given) = inputs.split_at(state_count);
            let mut next = pass.step(states, given[0]);
            let output = given.get(1).map_or(next[0], |&is_live| next[0].only_where(is_live, 0.0));
            for (next, &state) in next.iter_mut().zip(states) {
                *next = given.get(1).map_or(*next, |&is_live| next.only_where(is_live, state));
            }
            Ok([next, vec![output]].concat())
        })?);
    }
    let joined = |index: usize, axis| s.stack(axis, &results.iter().map(|pass| pass[index]).collect_vec());
    // A sequence of no steps has no last state, and gives zeros.
    let last = |state: Term<'s>| lengths.map_or(state, |lengths| state.only_where(lengths.greater(0.0), 0.0));
    (0..state_count).try_for_each(|index| s.set_output(index + 1, swapped(last(joined(index, 0)))))?;
    Ok(if is_batch_first { joined(state_count, 1).move_axis(2, 0) } else { joined(state_count, 1) })
}

/// For each direction.
fn activations(s: &Site, cell: Cell, directions: usize) -> Result<Vec<Vec<Named>>> {
    let defaults: &[&str] = match cell {
        Cell::Plain => &["Tanh"],
        Cell::Gru { .. } => &["Sigmoid", "Tanh"],
        Cell::Lstm { .. } => &["Sigmoid", "Tanh", "Tanh"],
    };
    let names = s.attributes.strings("activations")?;
    let names = names.unwrap_or_else(|| defaults.repeat(directions).into_iter().map(String::from).collect());
    require!(names.len() >= defaults.len() * directions, "'activations' has too few entries: {names:?}");
    let list = |name| s.attributes.floats(name).map(|list| list.unwrap_or_default().into_iter());
    let mut parameters = [list("activation_alpha")?, list("activation_beta")?];
    let all: Vec<_> = names.iter().map(|name| Named::new(name, |index| parameters[index].next())).try_collect()?;
    Ok(all.chunks(defaults.len()).map(<[_]>::to_vec).collect())
}

impl<'s> Pass<'s> {
    /// This direction's part of an input.
    fn parameter(&self, index: usize) -> Option<Term<'s>> {
        self.s.optional_input(index).map(|x| x.pick(0, self.direction))
    }

    /// The `count` gates from `first` on, along `axis`.
    fn gates(&self, x: Term<'s>, axis: usize, first: usize, count: usize) -> Term<'s> {
        x.narrow(axis, &self.hidden * first, &self.hidden * count)
    }

    /// What the inputs and the biases add to the gates at each step.
    fn project(&self, x: Term<'s>) -> Result<Term<'s>> {
        let sums = x.matmul_transposed(self.s.input(1).pick(0, self.direction));
        let Some(biases) = self.parameter(3) else { return Ok(sums) };
        let width = sums.extent(2)?;
        let mut recurrent = biases.narrow(0, &width, &width);
        if let Cell::Gru { resets_late: true } = self.cell {
            recurrent = self.gates(recurrent, 0, 0, 2).fitted(0, &width, 0.0);
        }
        Ok(sums + (biases.narrow(0, 0, width) + recurrent))
    }

    fn activate(&self, index: usize, x: Term<'s>) -> Term<'s> {
        self.activations[index].apply(self.clip.map(f64::from).map_or(x, |limit| x.max(-limit).min(limit)))
    }

    fn step(&self, states: &[Term<'s>], given: Term<'s>) -> Vec<Term<'s>> {
        let (h, weights) = (states[0], self.s.input(2).pick(0, self.direction));
        let gate = |x: Term<'s>, index| self.gates(x, 1, index, 1);
        match self.cell {
            Cell::Plain => vec![self.activate(0, h.matmul_transposed(weights) + given)],
            Cell::Gru { resets_late } => {
                let gates =
                    self.activate(0, h.matmul_transposed(self.gates(weights, 0, 0, 2)) + self.gates(given, 1, 0, 2));
                let update = gate(gates, 0);
                let reset = gate(gates, 1);
                let last = self.gates(weights, 0, 2, 1);
                let recalled = if resets_late {
                    let product = h.matmul_transposed(last);
                    self.parameter(3).map_or(product, |biases| product + self.gates(biases, 0, 5, 1)) * reset
                } else {
                    (reset * h).matmul_transposed(last)
                };
                vec![(-update + 1.0) * self.activate(1, recalled + gate(given, 2)) + update * h]
            }
            Cell::Lstm { couples_gates } => {
                let (sums, peepholes) = (h.matmul_transposed(weights) + given, self.parameter(7));
                let opening = |index, c: Term<'s>| {
                    let sum = gate(sums, index);
                    self.activate(0, peepholes.map_or(sum, |peepholes| sum + self.gates(peepholes, 0, index, 1) * c))
                };
                let admit = opening(0, states[1]);
                let keep = if couples_gates { -admit + 1.0 } else { opening(2, states[1]) };
                let c = keep * states[1] + admit * self.activate(1, gate(sums, 3));
                vec![opening(1, c) * self.activations[2].apply(c), c]
            }
        }
    }
}
