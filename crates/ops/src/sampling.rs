//! Operators that read an image between its pixels.

use itertools::iproduct;
use num_traits::AsPrimitive;
use rayon::prelude::*;
use rtvm_ir::{Border, DType, Filter, PadMode, RoiAlign, Sample, Tensor, cubic_weight};

use crate::error::invalid;
use crate::number::Number;
use crate::reindex::padded_index;
use crate::{Error, Result, cast};

/// An offset and its weight.
type Tap = (usize, f64);

/// The points whose taps are found once for all channels, and are one thread's work.
const POINTS: usize = 1024;
/// The channels that are summed together, in registers: of a bin, and of a point, whose image often has few.
const CHANNELS: usize = 32;
const POINT_CHANNELS: usize = 8;

pub(crate) fn sample(op: Sample, x: &Tensor, positions: &Tensor, shape: &[usize]) -> Tensor {
    match x.dtype() {
        _ if x.is_empty() => Tensor::zeros(x.dtype(), shape),
        DType::F32 => sample_as::<f32>(op, x, positions, shape),
        _ => sample_as::<f64>(op, &cast(x, DType::F64), positions, shape),
    }
}

fn sample_as<T>(op: Sample, x: &Tensor, positions: &Tensor, shape: &[usize]) -> Tensor
where
    T: Number,
    f64: AsPrimitive<T>,
{
    let (channels, points, extents) = (shape[1], shape[2], &x.shape()[2..]);
    let (positions, mut result) = (positions.to_f64_vec(), vec![T::ZERO; shape.iter().product()]);
    let grouped = in_groups::<T, POINT_CHANNELS>(x);
    let images = grouped.chunks(channels.div_ceil(POINT_CHANNELS)).zip(positions.chunks(points * extents.len()));
    let mut pieces = Vec::new();
    for ((image, positions), result) in images.zip(result.chunks_mut(channels * points)) {
        let mut rows: Vec<_> = result.chunks_mut(points).map(|row| row.chunks_mut(POINTS)).collect();
        for positions in positions.chunks(POINTS * extents.len()) {
            pieces.push((image, positions, rows.iter_mut().filter_map(Iterator::next).collect::<Vec<_>>()));
        }
    }
    pieces.into_par_iter().for_each(|(image, positions, mut rows)| {
        let (taps, counts) = point_taps(op, positions, extents);
        let taps: Vec<(usize, T)> = taps.into_iter().map(|(offset, weight)| (offset, weight.as_())).collect();
        let mut sums = Vec::with_capacity(counts.len());
        for (rows, pixels) in rows.chunks_mut(POINT_CHANNELS).zip(image) {
            let mut taps = &taps[..];
            sums.clear();
            sums.extend(counts.iter().map(|&count| {
                let own = taps.split_off(..count).expect("the taps are counted");
                weighed(pixels, own, T::ZERO, T::add)
            }));
            ungroup(&sums, rows.iter_mut().map(|row| &mut **row));
        }
    });
    Tensor::from_vec(shape, result)
}

/// The taps of one point after another, and how many each has.
fn point_taps(op: Sample, positions: &[f64], extents: &[usize]) -> (Vec<Tap>, Vec<usize>) {
    let (mut all, mut counts) = (Vec::new(), Vec::new());
    let (mut taps, mut outer, mut own) = (Vec::new(), Vec::new(), Vec::new());
    for position in positions.chunks(extents.len()) {
        taps.push((0, 1.0));
        for (&coordinate, &extent) in position.iter().zip(extents) {
            axis_taps(op, coordinate, extent as i64, &mut own);
            std::mem::swap(&mut taps, &mut outer);
            for (offset, weight) in outer.drain(..) {
                taps.extend(own.iter().map(|own| (offset * extent + own.0, weight * own.1)));
            }
        }
        counts.push(taps.len());
        all.append(&mut taps);
    }
    (all, counts)
}

fn axis_taps(op: Sample, coordinate: f64, extent: i64, taps: &mut Vec<Tap>) {
    const CUBIC_COEFFICIENT: f64 = -0.75;
    // Keeps the indices from overflowing.
    let coordinate = coordinate.clamp(-1e15, 1e15);
    let (below, t) = (coordinate.floor() as i64, coordinate - coordinate.floor());
    let (first, weights): (i64, &[f64]) = match op.filter {
        Filter::Nearest => (coordinate.round_ties_even() as i64, &[1.0]),
        Filter::Linear => (below, &[1.0 - t, t]),
        Filter::Cubic => (below - 1, &[1.0 + t, t, 1.0 - t, 2.0 - t].map(|x| cubic_weight(CUBIC_COEFFICIENT, x))),
    };
    let inside = |index: i64| match op.border {
        Border::Zeros => padded_index(PadMode::Constant, index, extent),
        Border::Edge => padded_index(PadMode::Edge, index, extent),
        Border::Reflect => padded_index(PadMode::Reflect, index, extent),
        Border::Symmetric => Some(index.rem_euclid(2 * extent).min((-1 - index).rem_euclid(2 * extent))),
    };
    taps.clear();
    taps.extend((first..).zip(weights).filter_map(|(index, &weight)| Some((inside(index)? as usize, weight))));
}

pub(crate) fn roi_align(op: RoiAlign, [x, regions, images]: [&Tensor; 3], shape: &[usize]) -> Result<Tensor> {
    let &[count, channels, height, width] = x.shape() else { unreachable!("checked by the shape rule") };
    if height * width == 0 {
        return Ok(Tensor::zeros(x.dtype(), shape));
    }
    let (x, regions) = (cast(x, DType::F32), cast(regions, DType::F32));
    let (places, groups) = (op.bins[0] * op.bins[1], channels.div_ceil(CHANNELS));
    let grouped = in_groups::<f32, CHANNELS>(&x);
    let mut result = vec![0.0; shape.iter().product()];
    let regions = regions.as_slice::<f32>().as_chunks().0.par_iter().zip(images.as_slice::<i64>());
    let align = |((&[x1, y1, x2, y2], &index), result): ((&[f32; 4], &i64), &mut [f32])| {
        let image =
            usize::try_from(index).ok().filter(|&image| image < count).ok_or(Error::Index { index, extent: count })?;
        let rows = bins(op, [y1, y2], op.bins[0], height)?;
        let columns = bins(op, [x1, x2], op.bins[1], width)?;
        let taps = |(rows, columns): (&Vec<Tap>, &Vec<Tap>)| -> Vec<_> {
            iproduct!(rows, columns).map(|(y, x)| (y.0 * width + x.0, (y.1 * x.1) as f32)).collect()
        };
        let (taps, mut binned): (Vec<_>, _) = (iproduct!(&rows, &columns).map(taps).collect(), Vec::new());
        for (pixels, planes) in grouped[image * groups..].iter().zip(result.chunks_mut(CHANNELS * places)) {
            binned.clear();
            binned.extend(taps.iter().map(|taps| match op.max && !taps.is_empty() {
                true => weighed(pixels, taps, f32::NEG_INFINITY, f32::max),
                false => weighed(pixels, taps, 0.0, Number::add),
            }));
            ungroup(&binned, planes.chunks_mut(places));
        }
        Ok(())
    };
    let failure = regions.zip(result.par_chunks_mut(channels * places)).map(align).find_first(Result::is_err);
    failure.unwrap_or(Ok(())).map(|()| Tensor::from_vec(shape, result))
}

/// Each image as groups of `N` channels, in which a pixel's numbers are neighbours.
fn in_groups<T: Number, const N: usize>(x: &Tensor) -> Vec<Vec<[T; N]>> {
    const PIXELS: usize = 64;
    let plane: usize = x.shape()[2..].iter().product();
    let group = |planes: &[T]| {
        let mut pixels = vec![[T::ZERO; N]; plane];
        for (piece, pixels) in pixels.chunks_mut(PIXELS).enumerate() {
            for (plane, channel) in planes.chunks(plane).zip(0..N) {
                pixels.iter_mut().zip(&plane[piece * PIXELS..]).for_each(|(pixel, &value)| pixel[channel] = value);
            }
        }
        pixels
    };
    let groups: Vec<_> = x.as_slice().chunks(x.shape()[1] * plane).flat_map(|image| image.chunks(N * plane)).collect();
    groups.into_par_iter().map(group).collect()
}

fn ungroup<'a, T: Number + 'a, const N: usize>(pixels: &[[T; N]], planes: impl Iterator<Item = &'a mut [T]>) {
    for (plane, channel) in planes.zip(0..N) {
        plane.iter_mut().zip(pixels).for_each(|(value, pixel)| *value = pixel[channel]);
    }
}

/// Combines the pixels that the taps name, each times its weight.
#[inline]
fn weighed<T: Number, const N: usize>(
    pixels: &[[T; N]],
    taps: &[(usize, T)],
    start: T,
    combine: impl Fn(T, T) -> T,
) -> [T; N] {
    let mut totals = [start; N];
    for &(offset, weight) in taps {
        totals.iter_mut().zip(&pixels[offset]).for_each(|(total, value)| *total = combine(*total, value.mul(weight)));
    }
    totals
}

/// For each bin along one axis of a region, the two taps of each of its samples.
fn bins(op: RoiAlign, ends: [f32; 2], count: usize, extent: usize) -> Result<Vec<Vec<Tap>>> {
    const MOST_SAMPLES: usize = 1 << 14;
    let [start, end] = ends.map(|end| end * op.scale - if op.half_pixel { 0.5 } else { 0.0 });
    let size = if op.half_pixel { end - start } else { (end - start).max(1.0) } / count as f32;
    let samples = if op.samples > 0 { op.samples } else { size.ceil() as usize };
    if samples > MOST_SAMPLES {
        return Err(invalid!("a region from {start} to {end} needs {samples} samples in each bin, which is too many"));
    }
    let share = if op.max { 1.0 } else { 1.0 / samples as f64 };
    let taps = |bin: usize, sample: usize| {
        let position = start + bin as f32 * size + (sample as f32 + 0.5) * size / samples as f32;
        let counts = if (-1.0..=extent as f32).contains(&position) { share } else { 0.0 };
        let position = f64::from(position).clamp(0.0, extent as f64 - 1.0);
        [(position as usize, (1.0 - position.fract()) * counts), (position.ceil() as usize, position.fract() * counts)]
    };
    let of_bin = |bin: usize| {
        let mut taps: Vec<Tap> = (0..samples).flat_map(|sample| taps(bin, sample)).collect();
        if op.max {
            return taps;
        }
        // Neighbouring samples share pixels, which a sum needs to read only once.
        taps.sort_by_key(|tap| tap.0);
        taps.chunk_by(|a, b| a.0 == b.0).map(|same| (same[0].0, same.iter().map(|tap| tap.1).sum())).collect()
    };
    Ok((0..count).map(of_bin).collect())
}
