//! Features of a text whose tokens are numbers.

use itertools::Itertools;
use rtvm_ir::{Combine, CountGrams, DType, Dim, Tensor};

use super::{Operator, operator};
use crate::attributes::missing;
use crate::error::{Result, require};
use crate::site::Site;
use crate::term::Term;

pub(super) const OPERATORS: &[Operator] = &[operator("TfIdfVectorizer", vectorise)
    .limited("integer tokens; `weights` that are the same whether listed by n-gram or by output column")];

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Counts,
    WeightedPresence,
    WeightedCounts,
}

fn vectorise<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let ty = s.input(0).ty()?;
    require!(ty.dtype.is_integer() && matches!(ty.rank(), 1 | 2), "expected one or two axes of integers, found {ty}");
    let counts = gram_counts(s, s.input(0).cast(DType::I64).trailing(2))?.cast(DType::F32);
    let columns = s.attributes.sizes("ngram_indexes")?.ok_or_else(|| missing("ngram_indexes"))?;
    let [rows, grams] = counts.sides()?;
    require!(grams == columns.len().into(), "'ngram_indexes' must have {grams} entries, found {}", columns.len());
    let width = columns.iter().max().map_or(0, |last| last + 1);
    let indices = s.numbers(&columns.iter().copied().map(Dim::from).collect_vec()).expand(counts.shape()?);
    let mut y = s.filled(0.0, DType::F32, [rows, width.into()]).scatter(1, indices, counts, Combine::Add);

    let modes = [("TF", Mode::Counts), ("IDF", Mode::WeightedPresence), ("TFIDF", Mode::WeightedCounts)];
    let mode = s.attributes.choice("mode", &modes)?;
    if mode == Mode::WeightedPresence {
        y = y.min(1.0);
    }
    if let Some(weights) = s.attributes.floats("weights")?.filter(|list| mode != Mode::Counts && !list.is_empty()) {
        // The standard lists them by n-gram, and its own implementation reads them by column.
        let agrees = |(gram, &column): (usize, &usize)| weights.get(column) == Some(&weights[gram]);
        require!(weights.len() == columns.len(), "'weights' must have {grams} entries, found {}", weights.len());
        require!(
            columns.iter().enumerate().all(agrees),
            "ONNX and its runtimes disagree on 'weights' where 'ngram_indexes' reorders them"
        );
        y = y * s.constant(Tensor::from_vec([width], weights[..width].to_vec()));
    }
    Ok(if ty.rank() == 1 { y.flatten() } else { y })
}

/// For each row of tokens, the count of each n-gram in the pool, which lists them by their length.
fn gram_counts<'s>(s: &'s Site<'s>, tokens: Term<'s>) -> Result<Term<'s>> {
    let pool = s.attributes.ints("pool_int64s")?.ok_or_else(|| missing("pool_int64s"))?;
    let starts = s.attributes.sizes("ngram_counts")?.ok_or_else(|| missing("ngram_counts"))?;
    let counted = s.attributes.count("min_gram_length", None)?..=s.attributes.count("max_gram_length", None)?;
    let max_skip = s.attributes.required_int("max_skip_count")?;
    require!(max_skip >= 0, "'max_skip_count' is {max_skip}");
    require!(!pool.is_empty() && starts.first() == Some(&0), "expected n-grams from the start of 'pool_int64s'");
    let mut parts = Vec::new();
    for (len, (start, end)) in (1usize..).zip(starts.into_iter().chain([pool.len()]).tuple_windows()) {
        let is_whole = start <= end && end <= pool.len() && (end - start).is_multiple_of(len);
        require!(is_whole, "'ngram_counts' gives {start}..{end} of the pool, which are no n-grams of length {len}");
        let count = (end - start) / len;
        parts.push(if counted.contains(&(len as i64)) {
            let grams = s.constant(Tensor::from_vec([count, len], pool[start..end].to_vec()));
            tokens.with(CountGrams { max_skip: max_skip as usize }, grams)
        } else {
            s.filled(0.0, DType::I64, [tokens.extent(0)?, count.into()])
        });
    }
    Ok(s.concat(1, &parts))
}
