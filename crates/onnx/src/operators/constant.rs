//! Operators that make a tensor from attributes or numbers.

use rtvm_ir::{DType, Dim, Random, Tensor, UnaryOp};

use super::{Operator, operator};
use crate::attributes::missing;
use crate::error::{Result, refusal, require};
use crate::site::Site;
use crate::tensor;
use crate::term::Term;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Constant", constant).limited("no strings, no sparse values"),
    operator("ConstantOfShape", |s| {
        let value = s.tensor_attribute("value")?.unwrap_or_else(|| Tensor::scalar(0f32));
        Ok(s.constant(value).reshape([]).expand(s.input(0).extents()?))
    }),
    operator("EyeLike", |s| {
        let [rows, columns] = s.input(0).sides()?;
        let is_on = s.diagonals(&rows, &columns).equal(&Dim::from(s.attributes.int_or("k", 0)?));
        Ok(is_on.cast(dtype_or(s, "dtype", s.input(0).dtype()?)?))
    }),
    operator("RandomNormal", |s| random(s, stated(s)?, true)).limited(SEEDED),
    operator("RandomNormalLike", |s| random(s, like_input(s)?, true)).limited(SEEDED),
    operator("RandomUniform", |s| random(s, stated(s)?, false)).limited(SEEDED),
    operator("RandomUniformLike", |s| random(s, like_input(s)?, false)).limited(SEEDED),
    operator("Range", range),
];

fn constant<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let given = [
        s.tensor_attribute("value")?,
        s.attributes.float("value_float")?.map(Tensor::scalar),
        s.attributes.int("value_int")?.map(Tensor::scalar),
        s.attributes.floats("value_floats")?.map(|list| Tensor::from_vec([list.len()], list)),
        s.attributes.ints("value_ints")?.map(|list| Tensor::from_vec([list.len()], list)),
    ];
    s.attributes.check_all_read()?;
    let given: Vec<_> = given.into_iter().flatten().collect();
    let [value] = given.try_into().map_err(|given: Vec<_>| refusal!("expected one value, found {}", given.len()))?;
    Ok(s.constant(value))
}

fn range<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    s.attributes.only("stash_type", 1)?;
    let dtype = s.input(0).dtype()?;
    let work = if dtype.is_float() { DType::F64 } else { DType::I64 };
    let [start, limit, delta] = [0, 1, 2].map(|index| s.input(index).reshape([]).cast(work));
    let steps = match delta.as_integers().as_deref() {
        _ if dtype.is_float() => ((limit - start) / delta).apply(UnaryOp::Ceil).cast(DType::I64),
        Some([1]) => limit - start,
        _ => (limit - start + delta - delta.apply(UnaryOp::Sign)) / delta,
    };
    Ok((s.iota(&steps.max(0.0).amount()?).cast(work) * delta + start).cast(dtype))
}

/// The element type that an attribute names.
pub(super) fn dtype_or(s: &Site, name: &str, default: DType) -> Result<DType> {
    s.attributes.int(name)?.filter(|&code| code != 0).map_or(Ok(default), tensor::dtype)
}

const SEEDED: &str =
    "the numbers follow from `seed`, or else the node's name, and are the same on every run; not in the body of a loop";

fn stated<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let shape = s.attributes.ints("shape")?.ok_or_else(|| missing("shape"))?;
    Ok(s.filled(0.0, dtype_or(s, "dtype", DType::F32)?, s.indices(shape).extents()?))
}

fn like_input<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    Ok(s.filled(0.0, dtype_or(s, "dtype", s.input(0).dtype()?)?, s.input(0).shape()?))
}

fn random<'s>(s: &'s Site<'s>, template: Term<'s>, normal: bool) -> Result<Term<'s>> {
    require!(!s.repeats(), "random numbers in a loop are not supported, since each iteration would get the same ones");
    let of_name = || s.label.bytes().fold(0u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    let x = template.apply(Random { seed: s.attributes.float("seed")?.map_or_else(of_name, f32::to_bits), normal });
    if normal {
        return Ok(x.scaled(s.attributes.float_or("scale", 1.0)?) + s.attributes.float_or("mean", 0.0)?);
    }
    let low = s.attributes.float_or("low", 0.0)?;
    Ok(x.scaled(s.attributes.float_or("high", 1.0)? - low) + low)
}
