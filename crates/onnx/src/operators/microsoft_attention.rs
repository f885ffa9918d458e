//! ONNX Runtime's attention operators.

use rtvm_ir::{DType, Dim};

use super::attention::{Scoring, cached_len, merge_heads, rotate, scale_unless_zero, split_heads, with_cache};
use super::movement::parts;
use super::{Operator, operator};
use crate::error::{Refusal, Result, refusal, require};
use crate::site::Site;
use crate::term::Term;

pub(super) const OPERATORS: &[Operator] = &[
    operator("com.microsoft.Attention", projected).limited("no rotary embedding, no shared cache buffer, no 4-D mask"),
    operator("com.microsoft.GroupQueryAttention", grouped).limited("no smooth softmax, head sinks or quantised cache"),
    operator("com.microsoft.MultiHeadAttention", multi_head)
        .limited("no packed inputs, no shared cache buffer; with `unidirectional`, one query or one new key for each"),
    operator("com.microsoft.RotaryEmbedding", rotary_embedding).limited("`scale` = 1; no packed batches"),
];

/// Attends with the padding mask that is the input `mask`, and the bias that is the input 5. The first `cached` keys
/// are those of earlier runs.
fn attend<'s>(s: &'s Site<'s>, heads: [Term<'s>; 3], cached: &Dim, mask: usize) -> Result<Term<'s>> {
    let ([mut q, k, v], dtype) = (heads.map(Term::widened), heads[0].dtype()?);
    let (queries, keys) = (q.extent(2)?, k.extent(2)?);
    let mut scoring = Scoring::new(s, scale_unless_zero(s, q)?)?;
    let penalty = s.attributes.float_or("mask_filter_value", -10000.0)?;
    scoring.causal = s.attributes.flag_or("unidirectional", false)?;
    let new_keys = &keys - cached;
    if scoring.causal && new_keys != queries {
        // ONNX Runtime then starts its mask at the first key, and yet shows the last query all of them.
        let count = s.numbers(&[queries]);
        q = q.provided(
            count.equal(&new_keys) | count.equal(1.0),
            "'unidirectional' needs one query, or one new key for each",
        );
    }
    if let Some(mask) = s.optional_input(mask) {
        let (batch, places) = (q.extent(0)?, s.iota(&keys));
        let bound = |index| mask.narrow(0, &batch * index, &batch).cast(DType::I64).leading(4);
        let is_hidden = match &mask.shape()?[..] {
            [len] if *len == &batch * 2 => !places.less(bound(0)) | places.less(bound(1)),
            [len] if len.may_equal(&batch) => !places.less(mask.reshape([batch]).cast(DType::I64).leading(4)),
            [_, _] => !mask.greater(0.0).unsqueeze(1).unsqueeze(1),
            [_, _, _] => !mask.greater(0.0).unsqueeze(1),
            _ => return Err(refusal!("a mask of type {} is not supported", mask.ty()?)),
        };
        scoring.hide(is_hidden, penalty, q.dtype()?);
    }
    s.optional_input(5).into_iter().for_each(|bias| scoring.add(bias));
    Ok(merge_heads(scoring.attend([q, k, v])?).cast(dtype))
}

fn projected<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    ["do_rotary", "past_present_share_buffer", "rotary_embedding_dim"]
        .iter()
        .try_for_each(|name| s.attributes.only(name, 0))?;
    let all = s.input(0).matmul(s.input(1)).plus_input(2);
    let heads = s.attributes.count("num_heads", None)?;
    let stated = s.attributes.ints("qkv_hidden_sizes")?.map(|sizes| sizes.into_iter().map(Dim::from).collect());
    let sizes = stated.unwrap_or(vec![all.extent(2)?.div_floor(3); 3]);
    let [q, mut k, mut v] = three_heads(all, &sizes, [heads; 3])?;
    if let Some(past) = s.optional_input(4) {
        [k, v] = [(0, k), (1, v)].map(|(index, new)| s.concat(2, &[past.pick(0, index), new]));
    }
    if s.wants(1) {
        s.set_output(1, s.stack(0, &[k, v]))?;
    }
    attend(s, [q, k, v], &(k.extent(2)? - q.extent(2)?), 3)
}

/// The queries, keys and values that lie side by side in `packed`.
fn three_heads<'s>(packed: Term<'s>, sizes: &[Dim], heads: [i64; 3]) -> Result<[Term<'s>; 3]> {
    require!(sizes.len() == 3, "expected three hidden sizes, found {sizes:?}");
    let parts = parts(packed, 2, sizes)?;
    Ok([0, 1, 2].map(|index| split_heads(parts[index], heads[index])))
}

fn multi_head<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let heads = s.attributes.count("num_heads", None)?;
    let width = s.input(0).sides::<3>()?[2].clone();
    let input = |index: usize| {
        let x = s.input(index);
        // Keys and values that are in heads already come from a cache, and have had their bias.
        if x.rank()? == 4 {
            return Ok(x);
        }
        let own = x.extent(2)?;
        Ok::<_, Refusal>(split_heads(
            s.optional_input(3).map_or(x, |bias| x + bias.narrow(0, &width * index, own)),
            heads,
        ))
    };
    attend(s, [input(0)?, with_cache(s, input(1)?, 6, 1)?, with_cache(s, input(2)?, 7, 2)?], &cached_len(s, 6)?, 4)
}

fn grouped<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    require!(s.attributes.int_or("smooth_softmax", 0)? <= 0, "a smooth softmax is not supported");
    s.attributes.only("qk_output", 0)?;
    let heads = s.attributes.count("num_heads", None)?;
    let groups = s.attributes.count("kv_num_heads", None)?;
    let counts = [heads, groups, groups];
    let [mut q, mut k, v] = if s.optional_input(1).is_some() {
        [0, 1, 2].map(|index| split_heads(s.input(index), counts[index]))
    } else {
        let size = s.input(0).extent(2)?.div_floor(heads + 2 * groups);
        three_heads(s.input(0), &counts.map(|count| &size * count), counts)?
    };
    let (new, total) = (q.extent(2)?, s.input(6).cast(DType::I64).reshape([]));
    let lengths = s.input(5).cast(DType::I64).reshape([q.extent(0)?, Dim::ONE]) + 1.0;
    // A first prompt starts at 0, however short a padded row of it is.
    let is_prompt = total.equal(&new);
    let cached = (lengths - &new).only_where(!is_prompt, 0.0);
    let places = cached + s.iota(&new);
    let interleaved = s.attributes.flag_or("rotary_interleaved", false)?;
    let tables = [7, 8].map(|index| s.optional_input(index));
    // A first prompt counts on from the first of the given positions, in every row.
    let counted = |given: Term<'s>| given.flatten().fitted(0, &Dim::ONE, 0.0) + s.iota(&new);
    let given = s.optional_input(9).map(|given| counted(given).only_where(is_prompt, given));
    if s.attributes.flag_or("do_rotary", false)? {
        let [Some(cos), Some(sin)] = tables else {
            return Err(refusal!("'do_rotary' needs 'cos_cache' and 'sin_cache'"));
        };
        let angles = [cos, sin].map(|table| table.gather(0, given.unwrap_or(places)));
        (q, k) = (rotate(q, angles, interleaved)?, rotate(k, angles, interleaved)?);
    }
    let room = total.amount()?.maximum(&cached_len(s, 3)?);
    let [k, v] = [(k, 3), (v, 4)].map(|(x, past)| x.then(|_| appended(x, s.optional_input(past), cached, &room)));
    s.set_outputs(&[q, k, v])?;

    let (dtype, [q, k, v]) = (q.dtype()?, [q, k, v].map(Term::widened));
    let mut scoring = Scoring::new(s, scale_unless_zero(s, q)?)?;
    let keys = s.iota(&room);
    let window = s.attributes.int_or("local_window_size", -1)?;
    let behind = places.unsqueeze(1).leading(4) - keys;
    let is_hidden = if window < 0 { behind.less(0.0) } else { behind.less(0.0) | !behind.less(window as f64) };
    scoring.hide(is_hidden, f64::NEG_INFINITY, q.dtype()?);
    s.optional_input(10).into_iter().for_each(|bias| scoring.add(bias.fitted(3, &room, 0.0)));
    Ok(merge_heads(scoring.attend([q, k, v])?).cast(dtype))
}

/// A cache of `room` places: each row's first `cached` of `past`, then the new heads, then zeros.
fn appended<'s>(new: Term<'s>, past: Option<Term<'s>>, cached: Term<'s>, room: &Dim) -> Result<Term<'s>> {
    let (s, [batch, heads, added, size]) = (new.site, new.sides()?);
    let all = past.map_or(new, |past| s.concat(2, &[past, new])).pad(2, [Dim::ZERO, Dim::ONE], 0.0);
    let (len, places, cached) = (all.extent(2)?, s.iota(room), cached.unsqueeze(1));
    let old = &len - added - 1;
    let sources = places.only_where(places.less(cached), (places - cached + &old).min(&(&len - 1)));
    let sources = sources.provided(!(cached.less(0.0) | cached.greater(&old)), "'seqlens_k' does not suit the cache");
    let firsts = s.iota(&(&batch * &heads)).reshape([batch.clone(), heads.clone(), Dim::ONE]) * &len;
    Ok(all.reshape([batch * heads * len, size]).gather(0, firsts + sources))
}

fn rotary_embedding<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    s.attributes.only("is_packed_batching", 0)?;
    require!(s.attributes.float_or("scale", 1.0)? == 1.0, "a 'scale' other than 1 is not supported");
    let mut x = s.input(0);
    let pairs = s.input(2).extent(1)?;
    let is_packed = s.input(0).rank()? == 3;
    let heads = s.attributes.int_or("num_heads", 0)?;
    let stated = s.attributes.int_or("rotary_embedding_dim", 0)?;
    if is_packed {
        let implied = x.extent(2)?.checked_div(&(&pairs * 2)).and_then(|heads| heads.as_i64());
        let heads = Some(heads).filter(|&heads| heads > 0).or(implied).filter(|&heads| heads > 0);
        x = split_heads(x, heads.ok_or_else(|| refusal!("'num_heads' is needed"))?);
    }
    // One position is that of the first element.
    let places = if s.input(1).rank()? < 2 { (s.input(1) + s.iota(&x.extent(2)?)).unsqueeze(0) } else { s.input(1) };
    let pairs = if stated > 0 { (stated / 2).into() } else { pairs };
    let angles = [2, 3].map(|index| s.input(index).gather(0, places).narrow(2, 0, &pairs));
    let y = rotate(x, angles, s.attributes.flag_or("interleaved", false)?)?;
    Ok(if is_packed { merge_heads(y) } else { y })
}
