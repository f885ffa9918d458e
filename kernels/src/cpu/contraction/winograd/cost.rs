//! The preconditions and the analytic model of Winograd's algorithm.

use super::{Cut, PatchAxis, block};
use crate::cpu::contraction::model::{Breakdown, MOST_LOCAL_BYTES};
use crate::cpu::contraction::{Contraction, Setting};
use crate::cpu::cost;
use crate::template::{Invalid, require};

pub(in crate::cpu::contraction) fn breakdown(problem: &Contraction, setting: Setting) -> Result<Breakdown, Invalid> {
    let cpu = &problem.cpu;
    let whole_blocks = setting.depth == problem.steps() || setting.depth.is_multiple_of(block(problem));
    require(problem.steps().is_multiple_of(setting.depth), "the chunks do not divide half of the channels")?;
    require(whole_blocks, "a chunk of channels splits a block")?;
    require(setting.streams == 1, "only the direct algorithm reads weights in several streams")?;
    let cut = Cut::new(problem, setting);
    let count = |number: usize| number as f64;
    let [down, across] = cut.axes;
    let (positions, patches) = (count(cut.positions), count(cut.patches.iter().product()));
    let (channels, depth, panels) = (count(problem.steps()), count(setting.depth), count(cut.panels));
    let (chunks, groups) = (channels / depth, count(cut.groups.tiles));
    let [filter_pieces, patch_pieces] = cut.pieces.map(count);
    let vector_bytes = count(cpu.lanes * size_of::<f32>());

    // Footprints, in bytes.
    let panel_row = count(setting.vectors) * vector_bytes;
    let transformed = positions * count(cut.item_patches()) * channels * 4.0;
    let products = positions * count(cut.item_patches()) * panel_row;
    let panel_weights = positions * channels * panel_row;
    require(transformed + products <= MOST_LOCAL_BYTES, "a work item needs too much local memory")?;

    let sweep = |vectors: usize| -> f64 {
        let stretches = cut.groups.stretches.iter();
        stretches.map(|part| count(part.tiles.len()) * problem.step_cycles(part.width, vectors)).sum()
    };
    let tiles = positions * groups * panels;
    let sums = patches * count(problem.filter_vectors());
    let trips = tiles * channels / count(setting.unroll);
    let between_tiles =
        depth * (panel_row * if setting.prefetch_weights { 1.5 } else { 1.0 } + count(setting.pixels) * 4.0);
    let between_panels = transformed + products + panel_weights;
    let between_items = transformed + products + panel_weights * count(problem.item_panels(setting));
    let weights_reuse = between_items * if setting.filters_first { 1.0 } else { filter_pieces };
    // Transforming one line of a patch, given the cycles for each number that it loads.
    let line = |axis: &PatchAxis, load: f64| match axis.positions() {
        1 => 0.0,
        positions => count(positions) * load + 0.17 * count(axis.arithmetic()) + 1.0,
    };
    let input_vectors = patches * filter_pieces * channels / count(cpu.lanes);
    let staged = 0.6 * (0.5 + problem.staging_cycles());
    let input_cycles = count(down.reach().kernel) * line(across, staged).max(staged + 1.0)
        + count(across.positions()) * line(down, 0.6) * count(problem.step_channels().pow(2));
    let output_cycles = count(across.positions()) * line(down, 0.3)
        + count(down.outputs) * line(across, 0.3)
        + count(down.outputs * across.outputs) * cost::expression_cycles(cpu, &problem.output, problem.batch_rank());
    // Strassen's patch has four vectors of inputs and of results, and as many additions as products.
    let (input_cycles, output_cycles) = match problem.is_halved() {
        true => (
            4.0 * staged + positions,
            positions + 4.0 * cost::expression_cycles(cpu, &problem.output, problem.batch_rank()),
        ),
        false => (input_cycles, output_cycles),
    };
    Ok(Breakdown {
        arithmetic: positions * channels * problem.over_panels(setting, sweep),
        overhead: trips * (cost::trip_cycles(cpu) + 0.4 * f64::from(setting.prefetch_weights))
            + tiles * chunks * 14.0
            + sums * positions * (chunks - 0.3),
        streamed_weights: tiles * channels * panel_row * cost::reuse_cycles(cpu, between_tiles),
        reread_weights: patch_pieces * panels * panel_weights * cost::reuse_cycles(cpu, weights_reuse),
        reread_input: patch_pieces * panels * transformed * cost::reuse_cycles(cpu, between_panels),
        partial_sums: sums * positions * vector_bytes * 2.0 * cost::reuse_cycles(cpu, between_panels),
        staging: input_vectors * (input_cycles + positions * vector_bytes * cost::reuse_cycles(cpu, between_items))
            + sums * output_cycles
            + patches * (panels + filter_pieces) * 40.0,
        weight_bytes: panels * panel_weights,
        filter_pieces,
        pixel_pieces: patch_pieces,
        largest_share: problem.filter_share(setting) * count(cut.item_groups) / groups,
        footprints: [between_tiles, between_panels, between_items],
        item_tiles: count(cut.item_groups),
        unrolled_multiplies: count(setting.unroll * setting.pixels * setting.vectors),
    })
}
