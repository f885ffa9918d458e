//! The preconditions and the analytic model of the direct algorithm.

use std::ops::Range;

use super::input::staged_pixel;
use super::{Cut, TAP_GROUP};
use crate::cpu::contraction::model::{Breakdown, MOST_LOCAL_BYTES};
use crate::cpu::contraction::{Contraction, Setting};
use crate::cpu::{cost, rows};
use crate::sliding;
use crate::template::{Invalid, require};

/// Past this a loop's body no longer fits the caches of decoded instructions.
const MOST_UNROLLED_MULTIPLIES: usize = 600;

pub(in crate::cpu::contraction) fn breakdown(problem: &Contraction, setting: Setting) -> Result<Breakdown, Invalid> {
    let (cpu, axis, batch) = (&problem.cpu, problem.pixel_axis(), problem.batch_rank());
    let unrolled = setting.streams * setting.unroll * axis.kernel.min(TAP_GROUP) * setting.pixels * setting.vectors;
    require(setting.unroll == 1 || unrolled <= MOST_UNROLLED_MULTIPLIES, "the unrolled loop is too long")?;
    require(setting.item_rows <= problem.row_axis().output, "a work item takes rows of one image only")?;
    require(
        problem.steps().is_multiple_of(setting.depth * setting.streams),
        "the streams' chunks do not divide the channels",
    )?;
    require(
        setting.streams == 1 || !setting.prefetch_weights,
        "several streams are fetched ahead by the hardware alone",
    )?;
    let cut = Cut::new(problem, setting);
    let count = |number: usize| number as f64;
    let (channels, depth, panels) = (count(problem.steps()), count(setting.depth * setting.streams), count(cut.panels));
    let chunks = channels / depth;
    let vector_bytes = count(cpu.lanes * size_of::<f32>());

    // Footprints, in bytes.
    let chunk_weights = depth * count(problem.taps() * setting.vectors * cpu.lanes * problem.step_bytes());
    let group_weights = chunk_weights * chunks * panels;
    let read_pixels = count(cut.reads.iter().product());
    let item_input = read_pixels * channels * 4.0;
    let item_tiles = count(setting.item_rows * problem.item_tiles(setting));
    let panel_sums = item_tiles * count(cut.row.widest * setting.vectors) * vector_bytes;
    let staged_input = if problem.in_place.is_none() { read_pixels * count(staged_pixel(problem)) * 4.0 } else { 0.0 };
    let staged_weights = if problem.constant_weights.is_none() { chunk_weights } else { 0.0 };
    let local = staged_input + staged_weights + if chunks > 1.0 { panel_sums } else { 0.0 };
    let is_least = setting.item_rows == 1 && setting.depth == problem.run;
    require(local <= MOST_LOCAL_BYTES || is_least, "a work item needs too much local memory")?;

    let outer_axes = &problem.axes[..problem.axes.len() - 1];
    let images = count(cut.planes[..=batch].iter().product());
    let all_rows = images * count(outer_axes.iter().map(|axis| axis.output).product());
    let tap_rows = images * count(outer_axes.iter().map(rows::count_taps_inside).product());
    let sweep = |vectors: usize| -> f64 {
        let tap = |pixels: &Range<usize>| match pixels.len() {
            0 => 0.0,
            pixels => problem.step_cycles(pixels, vectors),
        };
        cut.row.stretches.iter().map(|part| count(part.tiles.len()) * part.taps.iter().map(tap).sum::<f64>()).sum()
    };
    let tiles = all_rows * count(cut.row.tiles) * panels;
    let runs = tap_rows * count(cut.row.tiles) * panels * channels / count(problem.run * setting.streams);
    let trips = runs * count(problem.run / setting.unroll);
    let sums = all_rows * count(axis.output * problem.filter_vectors());

    let tile_input = depth * count(problem.taps() / axis.kernel * sliding::span(axis, cut.row.widest)) * 4.0;
    let between_tiles = chunk_weights * if setting.prefetch_weights { 1.5 } else { 1.0 } + tile_input;
    let between_panels = item_input + chunk_weights * chunks + panel_sums;
    let between_chunks = between_panels / chunks + panel_sums;
    let between_items = item_input + (chunk_weights * chunks + panel_sums) * count(problem.item_panels(setting));
    let (weights_reuse, input_reuse) = match setting.filters_first {
        true => (between_items, between_items * count(cut.pieces[1] * cut.pieces[2])),
        false => (between_items * count(cut.pieces[0]), between_items),
    };
    let (items, filter_pieces) = (count(cut.items()), count(cut.pieces[0]));
    let input_reads = (panels - filter_pieces) * cost::reuse_cycles(cpu, between_panels)
        + filter_pieces * cost::reuse_cycles(cpu, input_reuse);
    let staging = staged_input * problem.staging_cycles()
        + staged_weights
            * chunks
            * count(problem.item_panels(setting))
            * cost::expression_cycles(cpu, &problem.weights, batch);
    Ok(Breakdown {
        arithmetic: tap_rows * channels * problem.over_panels(setting, sweep),
        overhead: trips * (cost::trip_cycles(cpu) + 0.4 * f64::from(setting.prefetch_weights))
            + runs * (1.5 + 0.25 * count(setting.pixels) * f64::from(setting.prefetch_data))
            + tiles * chunks * 20.0
            + if problem.has_offset {
                tiles / item_tiles * channels * count(problem.taps()) * problem.step_cycles(1, setting.vectors)
            } else {
                0.0
            }
            + sums * (chunks - 1.0 + cost::expression_cycles(cpu, &problem.output, batch)),
        streamed_weights: tiles * chunks * chunk_weights * cost::reuse_cycles(cpu, between_tiles),
        reread_weights: items / filter_pieces * group_weights * cost::reuse_cycles(cpu, weights_reuse),
        reread_input: items / filter_pieces * item_input * input_reads,
        partial_sums: sums * (chunks - 1.0) * 2.0 * vector_bytes * cost::reuse_cycles(cpu, between_chunks),
        staging: items * staging / vector_bytes,
        weight_bytes: count(problem.groups) * group_weights,
        filter_pieces: filter_pieces * count(problem.groups),
        pixel_pieces: items / filter_pieces / count(problem.groups),
        largest_share: problem.filter_share(setting) * item_tiles / (all_rows * count(cut.row.tiles)),
        footprints: [between_tiles, between_panels, between_items],
        item_tiles,
        unrolled_multiplies: count(unrolled * cut.row.stretches.len()) / 3.0,
    })
}
