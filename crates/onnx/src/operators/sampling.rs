//! Operators that read or write an image at computed positions.

use itertools::Itertools;
use rtvm_ir::{Border, ConvTranspose, DType, Dim, Filter, RoiAlign, Sample};

use super::contraction::geometry;
use super::window;
use super::{Operator, operator};
use crate::error::{Result, require};
use crate::site::Site;
use crate::term::Term;

pub(super) const OPERATORS: &[Operator] = &[
    operator("AffineGrid", affine_grid),
    operator("Col2Im", columns_to_image),
    operator("DeformConv", deformable_conv),
    operator("GridSample", grid_sample),
    operator("RoiAlign", roi_align),
];

/// For each axis of a grid of these extents, `coordinate(axis, its indices)`, along a new last axis.
fn grid<'s>(s: &'s Site<'s>, extents: &[Dim], coordinate: impl Fn(usize, Term<'s>) -> Term<'s>) -> Term<'s> {
    let spread =
        |axis: usize| coordinate(axis, s.iota(&extents[axis])).leading(extents.len() - axis).expand(extents.to_vec());
    s.stack(extents.len(), &(0..extents.len()).map(spread).collect_vec())
}

fn affine_grid<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let theta = s.input(0);
    let size = s.input(1).extents()?;
    let aligned = s.attributes.flag_or("align_corners", false)?;
    require!(matches!(size.len(), 4 | 5), "'size' must have 4 or 5 entries, found {size:?}");
    let (extents, rank) = (&size[2..], size.len() - 2);
    let points = grid(s, extents, |axis, indices| {
        let doubled = indices.cast(DType::F64) * 2.0;
        let extent = s.numbers(&extents[axis..=axis]).cast(DType::F64);
        if aligned { doubled / (extent - 1.0).max(1.0) - 1.0 } else { (doubled + 1.0) / extent - 1.0 }
    });
    let points =
        points.reversed(rank).pad(rank, [Dim::ZERO, Dim::ONE], 1.0).regroup(0, rank, &[extents.iter().product()]);
    Ok(points.cast(theta.dtype()?).matmul_transposed(theta).regroup(1, 1, extents))
}

fn grid_sample<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let x = s.input(0);
    let shape = s.input(0).shape_of_rank(3)?;
    let aligned = s.attributes.flag_or("align_corners", false)?;
    let filters = [
        ("linear", Filter::Linear),
        ("bilinear", Filter::Linear),
        ("nearest", Filter::Nearest),
        ("cubic", Filter::Cubic),
        ("bicubic", Filter::Cubic),
    ];
    let mirror = if aligned { Border::Reflect } else { Border::Symmetric };
    let borders = [("zeros", Border::Zeros), ("border", Border::Edge), ("reflection", mirror)];
    let op = Sample {
        filter: s.attributes.choice("mode", &filters)?,
        border: s.attributes.choice("padding_mode", &borders)?,
    };
    let (grid, rank) = (s.input(1).widened(), shape.len() - 2);
    let outputs = &grid.shape_of_rank(shape.len())?[1..=rank];
    // The grid lists the last axis first, from -1 to 1.
    let shifted = grid.regroup(1, rank, &[outputs.iter().product()]).reversed(2) + 1.0;
    let extents = s.numbers(&shape[2..]).cast(grid.dtype()?);
    let positions = if aligned { shifted / 2.0 * (extents - 1.0) } else { (shifted * extents - 1.0) / 2.0 };
    Ok(x.with(op, positions).regroup(2, 1, outputs))
}

fn roi_align<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let count = |name| s.attributes.count(name, Some(1)).map(|count| count as usize);
    let modes = [("half_pixel", true), ("output_half_pixel", false)];
    let op = RoiAlign {
        bins: [count("output_height")?, count("output_width")?],
        samples: s.attributes.int_or("sampling_ratio", 0)?.max(0) as usize,
        scale: s.attributes.float("spatial_scale")?.unwrap_or(1.0),
        half_pixel: s.opset >= 16 && s.attributes.choice("coordinate_transformation_mode", &modes)?,
        max: s.attributes.choice("mode", &[("avg", false), ("max", true)])?,
    };
    Ok(s.apply(op, &[s.input(0), s.input(1), s.input(2).cast(DType::I64)]))
}

/// Samples each tap of each window, and multiplies those columns by the weights.
fn deformable_conv<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let (x, w, offsets) = (s.input(0), s.input(1), s.input(2));
    let (input, kernel, groups) = geometry(s, x, w)?;
    let (window, _) = window::declared(s, input.len())?;
    let shifts = s.attributes.count("offset_group", Some(1))?;
    let rank = input.len();
    let images = x.extent(0)?;
    let channels = x.extent(1)?;
    let filters = w.extent(0)?;
    let outputs = offsets.shape_of_rank(3)?.split_off(2);
    require!(outputs.len() == rank, "the offsets {} do not suit {}", offsets.ty()?, x.ty()?);
    let [taps, points] = [&kernel, &outputs].map(|extents| extents.iter().product::<Dim>());
    let starts = grid(s, &outputs, |axis, i| i * window.strides[axis] as f64 - &window.pads[axis][0]);
    let reaches = grid(s, &kernel, |axis, i| i * window.dilations[axis] as f64);
    let regular =
        reaches.reshape([taps.clone(), Dim::ONE, rank.into()]) + starts.reshape([points.clone(), rank.into()]);
    let (planes, samples) = (&images * shifts, &taps * &points);
    let offsets = offsets.reshape([planes.clone(), taps.clone(), rank.into(), points.clone()]).move_axis(2, 3);
    let positions = (offsets + regular.cast(x.dtype()?)).regroup(1, 2, std::slice::from_ref(&samples));
    let op = Sample { filter: Filter::Linear, border: Border::Zeros };
    let columns = x.regroup(0, 2, &[planes.clone(), channels.div_floor(shifts)]).with(op, positions);
    let columns = s.optional_input(4).map_or(columns, |mask| columns * mask.reshape([planes, Dim::ONE, samples]));
    let depth = w.extent(1)? * taps;
    let columns = columns.reshape([images, groups.into(), depth.clone(), points]);
    let y = w.reshape([groups.into(), filters.div_floor(groups as i64), depth]).matmul(columns);
    let y = y.regroup(1, 3, &[std::slice::from_ref(&filters), &outputs].concat());
    Ok(s.optional_input(3).map_or(y, |bias| y + bias.per_channel(&filters, rank + 2)))
}

/// A transposed convolution in which each channel of the columns has one tap.
fn columns_to_image<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    let x = s.input(0);
    let [images, rows, _] = s.input(0).sides()?;
    let image = s.input(1).extents()?;
    let block = s.input(2).extents()?;
    require!(image.len() == block.len(), "'image_shape' and 'block_shape' differ in length");
    let (mut window, _) = window::declared(s, image.len())?;
    require!(!window.strides.contains(&0), "a stride of 0 is out of range");
    let blocks = window.pads.iter_mut().enumerate().map(|(axis, [before, after])| {
        let room = &image[axis] + &*before + std::mem::replace(after, Dim::ZERO)
            - (&block[axis] - 1) * window.dilations[axis]
            - 1;
        room.div_floor(window.strides[axis] as i64) + 1
    });
    let (blocks, taps) = (blocks.collect_vec(), block.iter().product::<Dim>());
    let channels = (s.numbers(&[rows]) / &taps).amount()?;
    let weights = s.diagonals(&taps, &taps).equal(0.0).cast(x.dtype()?).regroup(1, 1, &block).unsqueeze(1);
    let op = ConvTranspose { window, output_padding: vec![0; image.len()], groups: 1 };
    let y = x.reshape([vec![&images * &channels, taps], blocks].concat()).with(op, weights);
    Ok((2..).zip(&image).fold(y, |y, (axis, extent)| y.fitted(axis, extent, 0.0)).regroup(0, 2, &[images, channels]))
}
