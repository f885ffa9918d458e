//! Fourier transforms and their windows.

use std::f64::consts::TAU;

use rtvm_ir::UnaryOp::Cos;
use rtvm_ir::{DType, Dim, Fourier};

use super::constant::dtype_or;
use super::{Operator, operator};
use crate::error::{Result, refusal, require};
use crate::site::Site;
use crate::term::Term;

pub(super) const OPERATORS: &[Operator] = &[
    operator("BlackmanWindow", |s| window(s, [0.42, 0.5, 0.08])),
    operator("DFT", dft),
    operator("HammingWindow", |s| match s.opset {
        ..29 => window(s, [25.0 / 46.0, 21.0 / 46.0, 0.0]),
        _ => window(s, [s.attributes.float_or("alpha", 0.54)?, s.attributes.float_or("beta", 0.46)?, 0.0]),
    }),
    operator("HannWindow", |s| window(s, [0.5, 0.5, 0.0])),
    operator("STFT", short_time),
];

fn window<'s>(s: &'s Site<'s>, [a, b, c]: [f64; 3]) -> Result<Term<'s>> {
    let period = s.input(0).reshape([]).cast(DType::F64) - f64::from(!s.attributes.flag_or("periodic", true)?);
    let angle = s.iota(&s.input(0).amount()?).cast(DType::F64) * TAU / period;
    Ok((angle.apply(Cos) * -b + (angle * 2.0).apply(Cos) * c + a).cast(dtype_or(s, "output_datatype", DType::F32)?))
}

fn dft<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let inverse = s.attributes.flag_or("inverse", false)?;
    let is_half = s.attributes.flag_or("onesided", false)?;
    let length = s.optional_input(1).map(Term::amount).transpose()?;
    let default = if s.opset < 20 { s.attributes.int_or("axis", 1)? } else { -2 };
    let place = s.optional_input(2).unwrap_or_else(|| s.indices(vec![default]));
    s.input(0).along(place, 1, &|x, axis| {
        let (extent, last) = (x.extent(axis)?, x.rank()? - 2);
        let length = length.clone().unwrap_or_else(|| if inverse && is_half { (&extent - 1) * 2 } else { extent });
        Ok(transform(x.move_axis(axis, last), &length, inverse, is_half)?.move_axis(last, axis))
    })
}

/// Along the last axis but one. `is_half` means a real signal, whose spectrum is given without its mirror image.
fn transform<'s>(x: Term<'s>, length: &Dim, inverse: bool, is_half: bool) -> Result<Term<'s>> {
    let (axis, bins) = (x.shape_of_rank(2)?.len() - 2, length.div_floor(2) + 1);
    let parts = x.extent(axis + 1)?;
    require!(
        parts.as_i64().is_none_or(|parts| matches!(parts, 1 | 2)),
        "expected 1 or 2 parts in the last axis of {}",
        x.ty()?
    );
    let mut x = x.fitted(axis + 1, &2.into(), 0.0);
    if inverse && is_half {
        // A bin and its mirror image add up to twice its real part.
        let doubled = x.site.iota(&bins).unsqueeze(1) * 2.0;
        x = x.fitted(axis, &bins, 0.0);
        x = x.only_where(doubled.equal(0.0) | doubled.equal(length), x * 2.0);
    }
    let y = x.fitted(axis, length, 0.0).apply(Fourier { inverse });
    Ok(match (is_half, inverse) {
        (true, true) => y.narrow(axis + 1, 0, 1),
        (true, false) => y.narrow(axis, 0, bins),
        (false, _) => y,
    })
}

fn short_time<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    // PyTorch leaves out the axis of the parts.
    let signal = s.input(0).leading(3);
    let step = s.input(1).cast(DType::I64).reshape([]);
    let window = s.optional_input(2);
    let length = match (s.optional_input(3), window) {
        (_, Some(window)) => window.extent(0)?,
        (Some(length), None) => length.amount()?,
        (None, None) => return Err(refusal!("expected 'window' or 'frame_length'")),
    };
    let count = ((signal.measure().pick(0, 1) - &length) / step + 1.0).amount()?;
    let frames = signal.gather(1, s.iota(&count).unsqueeze(1) * step + s.iota(&length));
    transform(
        window.map_or(frames, |window| frames * window.unsqueeze(1)),
        &length,
        false,
        s.attributes.flag_or("onesided", true)?,
    )
}
