//! Attention and rotary embeddings. Heads are `[batch, heads, length, size]`.

use rtvm_ir::UnaryOp::Tanh;
use rtvm_ir::{Attention, DType, Dim, ReduceOp, Softmax};

use super::constant::dtype_or;
use super::{Operator, operator};
use crate::error::{Result, refusal, require};
use crate::site::Site;
use crate::term::Term;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Attention", attention)
        .limited("without `scale`, heads of a fixed size; no `scale` of 0; half-precision softmax is done in fp32"),
    operator("RotaryEmbedding", rotary_embedding),
];

/// From `[batch, length, heads * size]`.
pub(super) fn split_heads(x: Term<'_>, heads: i64) -> Term<'_> {
    x.then(|_| Ok(x.regroup(2, 1, &[heads.into(), x.sides::<3>()?[2].div_floor(heads)]).move_axis(2, 1)))
}

pub(super) fn merge_heads(x: Term<'_>) -> Term<'_> {
    x.then(|_| x.sides().map(|[batch, heads, length, size]| x.move_axis(1, 2).reshape([batch, length, heads * size])))
}

/// The attribute `scale` of the operators for which 0 stands for the default.
pub(super) fn scale_unless_zero(s: &Site, heads: Term) -> Result<f64> {
    let stated = s.attributes.float_or("scale", 0.0)?;
    if stated == 0.0 { default_scale(heads) } else { Ok(stated) }
}

fn default_scale(heads: Term) -> Result<f64> {
    let size = heads.shape()?.pop().and_then(|size| size.as_usize());
    let size = size.ok_or_else(|| refusal!("without 'scale', the heads must have a fixed size"))?;
    Ok((size as f64).sqrt().recip())
}

/// What is done to the products of queries and keys before the softmax.
pub(super) struct Scoring<'s> {
    pub scale: f64,
    pub softcap: f64,
    /// Query `i` of `S` sees only the keys up to `i + T - S` of `T`.
    pub causal: bool,
    pub bias: Option<Term<'s>>,
}

impl<'s> Scoring<'s> {
    /// With the attribute `softcap`, and no mask yet.
    pub(super) fn new(s: &Site, scale: f64) -> Result<Self> {
        Ok(Self { scale, softcap: s.attributes.float_or("softcap", 0.0)?, causal: false, bias: None })
    }

    pub(super) fn add(&mut self, bias: Term<'s>) {
        self.bias = Some(self.bias.map_or(bias.widened(), |earlier| earlier + bias.widened()));
    }

    /// Adds `penalty` wherever `is_hidden`.
    pub(super) fn hide(&mut self, is_hidden: Term<'s>, penalty: f64, dtype: DType) {
        self.add(is_hidden.site.scalar(penalty, dtype).only_where(is_hidden, 0.0));
    }

    pub(super) fn attend(&self, [q, k, v]: [Term<'s>; 3]) -> Result<Term<'s>> {
        if self.softcap != 0.0 {
            return Ok(self.stages(q, k)?[3].matmul(repeat_heads(v, q)?));
        }
        // The query heads that share keys get an axis of their own, along which the keys broadcast.
        let (heads, groups) = (q.extent(1)?, k.extent(1)?);
        let is_grouped = heads != groups && groups != Dim::ONE;
        let grouped = |x: Term<'s>| match x.trailing(4).extent(1)? {
            _ if !is_grouped => Ok(x),
            own if own == heads => Ok(x.trailing(4).regroup(1, 1, &[groups.clone(), group_size(q, k)?])),
            _ => Ok(x.trailing(4).unsqueeze(2)),
        };
        let operands = [q, k, v].into_iter().chain(self.bias).map(grouped).collect::<Result<Vec<_>>>()?;
        let y = q.site.apply(Attention { scale: self.scale as f32, causal: self.causal }, &operands);
        Ok(if is_grouped { y.regroup(1, 2, &[heads]) } else { y })
    }

    /// The scores after scaling, capping, masking and the softmax.
    fn stages(&self, q: Term<'s>, k: Term<'s>) -> Result<[Term<'s>; 4]> {
        let scaled = q.matmul_transposed(repeat_heads(k, q)?) * self.scale;
        let capped = if self.softcap == 0.0 { scaled } else { (scaled / self.softcap).apply(Tanh) * self.softcap };
        let mut masked = self.bias.map_or(capped, |bias| capped + bias);
        if self.causal {
            let (queries, keys) = (q.extent(2)?, k.extent(2)?);
            masked =
                masked.only_where(!(q.site.diagonals(&queries, &keys) + &queries).greater(&keys), f64::NEG_INFINITY);
        }
        Ok([scaled, capped, masked, masked.apply(Softmax { axis: 3 })])
    }
}

fn group_size(q: Term, k: Term) -> Result<Dim> {
    q.extent(1)?.checked_div(&k.extent(1)?).ok_or_else(|| refusal!("the keys have no heads"))
}

/// Keys or values with a head for each of the queries'.
fn repeat_heads<'s>(x: Term<'s>, q: Term<'s>) -> Result<Term<'s>> {
    let size = group_size(q, x)?;
    Ok(if size == Dim::ONE { x } else { x.gather(1, x.site.iota(&q.extent(1)?) / &size) })
}

/// The length of the cached heads that are the input `past`, if there are any.
pub(super) fn cached_len(s: &Site, past: usize) -> Result<Dim> {
    s.optional_input(past).map_or(Ok(Dim::ZERO), |past| past.extent(2))
}

/// Puts the cached heads, which are the input `past`, before `x`, and makes that the output `present`.
pub(super) fn with_cache<'s>(s: &'s Site<'s>, x: Term<'s>, past: usize, present: usize) -> Result<Term<'s>> {
    let all = s.optional_input(past).map_or(x, |past| s.concat(2, &[past, x]));
    s.set_output(present, all).map(|()| all)
}

fn attention<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (is_packed, dtype) = (s.input(0).rank()? == 3, s.input(0).dtype()?);
    let [q, k, v] = [0, 1, 2].map(|index| s.input(index));
    let [q, k, v] = if is_packed {
        let heads = s.attributes.count("q_num_heads", None)?;
        let groups = s.attributes.count("kv_num_heads", None)?;
        [split_heads(q, heads), split_heads(k, groups), split_heads(v, groups)]
    } else {
        s.attributes.irrelevant(&["q_num_heads", "kv_num_heads"]);
        [q, k, v]
    };
    let is_double = dtype_or(s, "softmax_precision", dtype)? == DType::F64 || dtype == DType::F64;
    let work = if is_double { DType::F64 } else { DType::F32 };
    let [q, k, v] = [q, with_cache(s, k, 4, 1)?, with_cache(s, v, 5, 2)?].map(|x| x.cast(work));
    let scoring = masked(s, q, k, work)?;
    // A query that sees no key gives zeros.
    let sees_none = scoring.bias.map(|bias| bias.trailing(4).reduce(ReduceOp::Max, [3], true).equal(f64::NEG_INFINITY));
    let finish = |x: Term<'s>| sees_none.map_or(x, |sees_none| x.only_where(!sees_none, 0.0)).cast(dtype);
    let stage = s.attributes.int_or("qk_matmul_output_mode", 0)?;
    require!((0..4).contains(&stage), "'qk_matmul_output_mode' is {stage}");
    if s.wants(3) {
        let scores = scoring.stages(q, k)?[stage as usize];
        s.set_output(3, if stage == 3 { finish(scores) } else { scores.cast(dtype) })?;
    }
    let y = finish(scoring.attend([q, k, v])?);
    Ok(if is_packed { merge_heads(y) } else { y })
}

/// The scoring of the standard operator, with its mask, its padding and its windows.
fn masked<'s>(s: &'s Site<'s>, q: Term<'s>, k: Term<'s>, work: DType) -> Result<Scoring<'s>> {
    let scale = s.attributes.float("scale")?.map_or_else(|| default_scale(q), |stated| Ok(stated.into()))?;
    require!(scale != 0.0, "a 'scale' of 0 is not supported; leave it out for the default");
    let mut scoring = Scoring::new(s, scale)?;
    let (queries, keys) = (q.extent(2)?, k.extent(2)?);
    if let Some(mask) = s.optional_input(3) {
        let is_flags = mask.dtype()? == DType::Bool;
        let bias = if is_flags { s.scalar(0.0, work).only_where(mask, f64::NEG_INFINITY) } else { mask.cast(work) }
            .trailing(1);
        let last = bias.rank()? - 1;
        // Until opset 24 a mask of one column broadcasts. From then on, the keys past its end are hidden.
        let broadcasts = s.opset < 24 && bias.extent(last)?.may_equal(&Dim::ONE);
        scoring.add(if broadcasts { bias } else { bias.fitted(last, &keys, f64::NEG_INFINITY) });
    }
    let lengths = s.optional_input(6).map(|x| x.leading(4));
    let past = cached_len(s, 4)?;
    if let Some(lengths) = lengths {
        scoring.hide(!s.iota(&keys).less(lengths), f64::NEG_INFINITY, work);
    }
    let left = s.attributes.int_or("left_window_size", -1)?;
    let right = s.attributes.int_or("right_window_size", -1)?;
    let right = if s.attributes.flag_or("is_causal", false)? { 0 } else { right };
    scoring.causal = right == 0 && left < 0 && scoring.bias.is_none() && &past + &queries == keys;
    // How far each key lies after each query.
    let lead = || {
        lengths.map_or_else(
            || s.diagonals(&queries, &keys) - &past,
            |lengths| s.diagonals(&queries, &keys) + &queries - lengths,
        )
    };
    if right >= 0 && !scoring.causal {
        scoring.hide(lead().greater(right as f64), f64::NEG_INFINITY, work);
    }
    if left >= 0 {
        scoring.hide(lead().less(-left as f64), f64::NEG_INFINITY, work);
    }
    Ok(scoring)
}

/// Turns pairs of the first elements of each head by the angles whose cosines and sines are `[batch, length, pairs]`.
pub(super) fn rotate<'s>(x: Term<'s>, angles: [Term<'s>; 2], interleaved: bool) -> Result<Term<'s>> {
    let s = x.site;
    let size = x.sides::<4>()?[3].clone();
    let pairs = angles[0].sides::<3>()?[2].clone();
    let ([cos, sin], turned) = (angles.map(|x| x.unsqueeze(1).widened()), &pairs * 2);
    let (axis, split) = if interleaved { (4, [pairs, 2.into()]) } else { (3, [2.into(), pairs]) };
    let [a, b] = [0, 1].map(|half| x.narrow(3, 0, &turned).regroup(3, 1, &split).pick(axis, half).widened());
    let y = s
        .stack(axis, &[a * cos - b * sin, a * sin + b * cos])
        .regroup(3, 2, std::slice::from_ref(&turned))
        .cast(x.dtype()?);
    Ok(if turned == size { y } else { s.concat(3, &[y, x.narrow(3, &turned, size - &turned)]) })
}

fn rotary_embedding<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let is_packed = s.input(0).rank()? == 3;
    let heads = s.attributes.int_or("num_heads", 0)?;
    require!(heads > 0 || !is_packed, "'num_heads' is needed for an input of three axes");
    let x = if is_packed { split_heads(s.input(0), heads) } else { s.input(0) };
    let stated = s.attributes.int_or("rotary_embedding_dim", 0)?;
    let pairs = if stated == 0 { x.extent(3)? } else { stated.into() }.div_floor(2);
    let angles =
        [1, 2].map(|index| s.optional_input(3).map_or(s.input(index), |places| s.input(index).gather(0, places)));
    let y = rotate(x, angles.map(|x| x.narrow(2, 0, &pairs)), s.attributes.flag_or("interleaved", false)?)?;
    Ok(if is_packed { merge_heads(y) } else { y })
}
