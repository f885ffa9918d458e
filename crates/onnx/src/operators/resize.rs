//! Resizing.

use rtvm_ir::{Coordinates, DType, Dim, Interpolation, ReduceOp, Resize, Tensor, UnaryOp};

use super::{Operator, operator};
use crate::error::{Result, require};
use crate::site::Site;
use crate::term::Term;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Resize", resize)
        .limited("integers only in `nearest` mode; with `align_corners`, `scales` give whole extents"),
    operator("Upsample", resize).limited("integers only in `nearest` mode"),
];

fn resize<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (x, ty, listed) = (s.input(0), s.input(0).ty()?, s.listed_axes()?);
    let mut op = method(s, ty.shape.clone())?;
    let is_weighted = matches!(op.interpolation, Interpolation::Linear | Interpolation::Cubic);
    require!(ty.dtype.is_float() || !is_weighted, "linear and cubic resizing are supported only on floats, found {ty}");
    let (scales, sizes) = scales_and_sizes(s, &listed)?;
    let is_cropped = op.coordinates == Coordinates::TfCropAndResize;
    let region = if s.opset < 11 { None } else { s.optional_input(1).filter(|_| is_cropped) };
    let region = region.map(|region| region.cast(DType::F32).reshape([2.into(), listed.len().into()]));
    let number = |value: f64| s.scalar(value, DType::F32);
    let mut rows = vec![s.stack(0, &[0.0, 0.0, 1.0].map(number)); ty.rank()];
    for (place, (&axis, size)) in listed.iter().zip(sizes).enumerate() {
        let [start, end] =
            [0, 1].map(|side| region.map_or_else(|| number(side.into()), |x| x.pick(0, side).pick(0, place)));
        rows[axis] = s.stack(0, &[scales.pick(0, place), start, end]);
        op.shape[axis] = size;
    }
    let geometry = s.stack(0, &rows);
    let outside = s.attributes.float_or("extrapolation_value", 0.0)?;
    let y = x.with(op.clone(), geometry);
    if !is_cropped || outside == 0.0 {
        return Ok(y);
    }
    Ok(y.only_where(s.filled(1.0, DType::F32, ty.shape).with(op, geometry).greater(0.5), outside))
}

/// For the listed axes, the scales, which are 0 where the extents alone decide, and the result's extents.
fn scales_and_sizes<'s>(s: &'s Site<'s>, listed: &[usize]) -> Result<(Term<'s>, Vec<Dim>)> {
    let given = |index| s.optional_input(index).filter(|x| x.count().ok() != Some(0));
    let stated = s.attributes.floats("scales")?.map(|list| s.constant(Tensor::from_vec([list.len()], list)));
    let scales = given(if s.opset < 11 { 1 } else { 2 }).or(stated);
    let sizes = given(3);
    let counts = [scales, sizes].map(|list| list.map_or(Ok(0), Term::count).unwrap_or(0));
    require!(
        counts.contains(&0) && counts.contains(&listed.len()),
        "expected either 'scales' or 'sizes', for {} axes",
        listed.len()
    );
    let policies = [("stretch", None), ("not_larger", Some(ReduceOp::Min)), ("not_smaller", Some(ReduceOp::Max))];
    let policy = s.attributes.choice("keep_aspect_ratio_policy", &policies)?;
    let shape = s.input(0).shape()?;
    let extents: Vec<_> = listed.iter().map(|&axis| s.numbers(&shape[axis..=axis]).cast(DType::F32)).collect();
    let (scales, rounding) = match (scales, sizes, policy) {
        (Some(scales), ..) => (scales.cast(DType::F32), 0.0),
        (None, Some(sizes), Some(policy)) => {
            let ratios = sizes.cast(DType::F32) / s.concat(0, &extents);
            (ratios.reduce(policy, [0], true).expand(vec![listed.len().into()]), 0.5)
        }
        _ => return Ok((s.filled(0.0, DType::F32, [listed.len().into()]), s.input(3).extents()?)),
    };
    // Axis by axis, so that what is known of one stays known.
    let size = |(place, &extent): (usize, &Term<'s>)| {
        (extent * scales.narrow(0, place, 1) + rounding).apply(UnaryOp::Floor).cast(DType::I64)
    };
    Ok((scales, s.concat(0, &extents.iter().enumerate().map(size).collect::<Vec<_>>()).extents()?))
}

fn method(s: &Site, shape: Vec<Dim>) -> Result<Resize> {
    let linear = Some(Interpolation::Linear);
    let modes = [("nearest", None), ("linear", linear), ("bilinear", linear), ("cubic", Some(Interpolation::Cubic))];
    let roundings = [
        ("round_prefer_floor", Interpolation::RoundPreferFloor),
        ("round_prefer_ceil", Interpolation::RoundPreferCeil),
        ("floor", Interpolation::Floor),
        ("ceil", Interpolation::Ceil),
    ];
    let coordinates = [
        ("half_pixel", Coordinates::HalfPixel),
        ("half_pixel_symmetric", Coordinates::HalfPixelSymmetric),
        ("pytorch_half_pixel", Coordinates::PytorchHalfPixel),
        ("tf_half_pixel_for_nn", Coordinates::TfHalfPixelForNn),
        ("align_corners", Coordinates::AlignCorners),
        ("asymmetric", Coordinates::Asymmetric),
        ("tf_crop_and_resize", Coordinates::TfCropAndResize),
    ];
    let (nearest, coordinates) = match s.opset {
        ..11 => (Interpolation::FloorOrCeil, Coordinates::Asymmetric),
        _ => (
            s.attributes.choice("nearest_mode", &roundings)?,
            s.attributes.choice("coordinate_transformation_mode", &coordinates)?,
        ),
    };
    Ok(Resize {
        shape,
        interpolation: s.attributes.choice("mode", &modes)?.unwrap_or(nearest),
        coordinates,
        cubic_coefficient: s.attributes.float("cubic_coeff_a")?.unwrap_or(-0.75),
        antialias: s.attributes.flag_or("antialias", false)?,
        exclude_outside: s.attributes.flag_or("exclude_outside", false)?,
    })
}
