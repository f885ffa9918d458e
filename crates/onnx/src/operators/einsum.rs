//! Einsum, as transposes, sums and matrix products from left to right.

use itertools::Itertools;
use rtvm_ir::{Dim, ReduceOp, SliceAxis};

use crate::attributes::missing;
use crate::error::{Result, require};
use crate::site::Site;
use crate::term::Term;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Label {
    /// An axis of the ellipsis, as a negative place from its end.
    Unnamed(i64),
    Letter(char),
}

/// A tensor with a label for each axis.
struct Labelled<'s> {
    term: Term<'s>,
    labels: Vec<Label>,
}

pub(super) fn einsum<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let equation = s.attributes.string("equation")?.ok_or_else(|| missing("equation"))?.replace(' ', "");
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    require!(left.split(',').count() == s.input_count(), "'{equation}' does not have {} operands", s.input_count());
    let mut operands = Vec::new();
    for (text, term) in left.split(',').zip(s.inputs()) {
        let rank = term.rank()?;
        let labels = labels(text, rank.saturating_sub(text.replace("...", "").len()))?;
        require!(labels.len() == rank, "'{text}' does not suit {}", term.ty()?);
        operands.push(Labelled { term, labels });
    }
    let counts = operands.iter().flat_map(|operand| operand.labels.clone()).counts();
    let is_unnamed = |label: &&Label| matches!(label, Label::Unnamed(_));
    let result = match right {
        Some(text) => labels(text, counts.keys().filter(is_unnamed).count())?,
        None => counts.keys().filter(|label| is_unnamed(label) || counts[label] == 1).copied().sorted().collect(),
    };
    let is_sound = result.iter().all_unique() && result.iter().all(|label| counts.contains_key(label));
    require!(is_sound, "the result of '{equation}' repeats a label, or has one that no operand has");

    let needed_by =
        |others: &[Labelled]| others.iter().flat_map(|other| &other.labels).chain(&result).copied().collect_vec();
    let mut total = operands.remove(0);
    total = total.keeping(&needed_by(&operands))?;
    while !operands.is_empty() {
        let (next, needed) = (operands.remove(0), needed_by(&operands));
        let next = next.keeping(&[&needed[..], &total.labels].concat())?;
        total = total.contract(&next, &needed)?;
    }
    Ok(total.arranged(&result))
}

fn labels(text: &str, unnamed: usize) -> Result<Vec<Label>> {
    let (before, after, unnamed) =
        text.split_once("...").map_or((text, "", 0), |(before, after)| (before, after, unnamed));
    require!(before.chars().chain(after.chars()).all(|c| c.is_ascii_alphabetic()), "'{text}' is no list of axes");
    let ellipsis = (-(unnamed as i64)..0).map(Label::Unnamed);
    Ok(before.chars().map(Label::Letter).chain(ellipsis).chain(after.chars().map(Label::Letter)).collect())
}

impl<'s> Labelled<'s> {
    /// Takes the diagonal where a label repeats, and sums over the labels that are not `needed`.
    fn keeping(self, needed: &[Label]) -> Result<Self> {
        let Self { mut term, mut labels } = self;
        while let Some((first, second)) = (0..labels.len()).tuple_combinations().find(|&(a, b)| labels[a] == labels[b])
        {
            let len = term.extent(first)?;
            let square = term.move_axis(second, first).regroup(first, 2, &[&len * &len]);
            term = match len.as_i64() {
                Some(side) => square.slice(first, SliceAxis { start: Dim::ZERO, step: side + 1, len }),
                None => square.gather(first, term.site.iota(&len) * &(len + 1)),
            };
            labels.remove(second);
        }
        term = term.reduce(ReduceOp::Sum, labels.iter().positions(|label| !needed.contains(label)), false);
        labels.retain(|label| needed.contains(label));
        Ok(Self { term, labels })
    }

    fn arranged(&self, order: &[Label]) -> Term<'s> {
        self.term
            .transpose(order.iter().flat_map(|label| self.labels.iter().position(|own| own == label)).collect_vec())
    }

    /// The product, summed over the shared labels that are not `needed`.
    fn contract(&self, other: &Self, needed: &[Label]) -> Result<Self> {
        let (shared, rows): (Vec<_>, Vec<_>) = self.labels.iter().partition(|label| other.labels.contains(label));
        let (batch, depth): (Vec<_>, Vec<_>) = shared.iter().partition(|label| needed.contains(label));
        let columns = other.labels.iter().copied().filter(|label| !shared.contains(label)).collect_vec();
        let a = self.arranged(&[&batch[..], &rows, &depth].concat());
        let b = other.arranged(&[&batch[..], &columns, &depth].concat());
        let (start, a_shape, b_shape) = (batch.len(), a.shape()?, b.shape()?);
        let (heights, a_depths) = a_shape[start..].split_at(rows.len());
        let (widths, b_depths) = b_shape[start..].split_at(columns.len());
        let depths = rtvm_ir::broadcast_shapes(a_depths, b_depths)?;
        let matrices = |x: Term<'s>, sides: &[Dim], own: &[Dim]| {
            let merged = [sides, &depths].map(|extents| extents.iter().product());
            if own == depths { x } else { x.expand(depths.clone()) }.regroup(start, sides.len() + depths.len(), &merged)
        };
        let product = matrices(a, heights, a_depths).matmul_transposed(matrices(b, widths, b_depths));
        Ok(Self {
            term: product.regroup(start, 2, &[heights, widths].concat()),
            labels: [batch, rows, columns].concat(),
        })
    }
}
