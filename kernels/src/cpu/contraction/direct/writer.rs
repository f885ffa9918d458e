//! The code for one panel of filters.

use itertools::Itertools;
use rtvm_kir::{BinaryOp, BufferId, Builder, Expr, Index, Stmt, Type};

use super::input::Source;
use super::{Cut, Item, TAP_GROUP, packing};
use crate::cpu::INTERLEAVED;
use crate::cpu::contraction::{Contraction, Setting};
use crate::cpu::rows::{self, Stretch};
use crate::cpu::tile::{Stream, Tile};
use crate::fused::Fused;
use crate::lowered::Arguments;
use crate::sliding;
use crate::view::{Axis, Place};

enum Weights<'a> {
    Packed(BufferId),
    /// Known only at run time, so each chunk is packed into local memory as its turn comes.
    Staged {
        steps: BufferId,
        channels: BufferId,
        source: Box<Fused<'a>>,
    },
}

pub(super) struct Writer<'a> {
    problem: &'a Contraction,
    setting: Setting,
    cut: &'a Cut,
    item: &'a Item,
    source: Source,
    weights: Weights<'a>,
    /// Where each tile's sums wait from one chunk to the next.
    partial: Option<BufferId>,
    /// Where a tile's sums wait for a long epilogue, which needs their registers.
    waiting: Option<BufferId>,
    /// The input's zero point, and what it adds to the sums of each of the panel's filters.
    offsets: Option<(BufferId, BufferId)>,
    output: Fused<'a>,
    /// The filters of a whole panel.
    width: usize,
}

/// One chunk of one panel's channels.
struct Chunk {
    number: Index,
    first_filter: Index,
    /// How many filters the panel has.
    filters: usize,
    weights: BufferId,
    /// Where its weights start.
    start: Index,
}

/// Where a register tile lies.
struct Spot<'a> {
    /// Its position along the window's axes but the last, and the taps that are inside the input there.
    outputs: &'a [Index],
    inside: &'a [(Index, Index)],
    stretch: &'a Stretch,
    /// Its first output along the row.
    first: Index,
    /// Its number among the work item's tiles.
    number: Index,
}

impl<'a> Writer<'a> {
    pub fn new(
        b: &mut Builder,
        arguments: &mut Arguments<'a>,
        (problem, setting): (&'a Contraction, Setting),
        cut: &'a Cut,
        item: &'a Item,
        source: Source,
    ) -> Writer<'a> {
        let (width, sums) = (setting.vectors * problem.cpu.lanes, problem.products.sums());
        let weights = if problem.constant_weights.is_some() {
            Weights::Packed(problem.packed_weights(b, arguments, packing(problem, cut.panels, width)))
        } else {
            let (steps, channels) = problem.local_operands(b, "weights", setting.depth * problem.taps() * width);
            Weights::Staged { steps, channels, source: problem.weights.bind(b, arguments).into() }
        };
        let (tiles, tile_len) = (setting.item_rows * problem.item_tiles(setting), cut.row.widest * width);
        let has_several_chunks = setting.depth * setting.streams < problem.steps();
        let partial = has_several_chunks.then(|| b.local("partial_sums", sums, tiles * tile_len));
        let waiting = problem.output.is_long().then(|| b.local("sums", sums, tile_len));
        let offsets = problem.offset_word(b, arguments).map(|word| (word, b.local("offsets", sums, width)));
        let output = problem.output.bind(b, arguments);
        Writer { problem, setting, cut, item, source, weights, partial, waiting, offsets, output, width }
    }

    /// `tail` is the number of filters in a last panel that is not whole.
    pub fn panel(&self, b: &mut Builder, panel: &Index, tail: Option<usize>) {
        let Writer { problem, setting, item, .. } = *self;
        let chunks = problem.steps() / setting.depth;
        b.repeat(chunks / setting.streams, |b, number| {
            let (weights, start) = match self.weights {
                Weights::Packed(buffer) => {
                    (buffer, ((&item.group * self.cut.panels + panel) * chunks + &number) * self.chunk_len())
                }
                Weights::Staged { steps, .. } => (steps, 0.into()),
            };
            let first_filter = &item.group * problem.filters() + panel * self.width;
            let chunk = Chunk { number, first_filter, filters: tail.unwrap_or(self.width), weights, start };
            if let Weights::Staged { channels, source, .. } = &self.weights {
                self.stage_weights(b, &chunk, source, *channels);
            }
            if let Some((zero_point, offsets)) = self.offsets {
                self.sum_offsets(b, &chunk, zero_point, offsets);
            }
            rows::for_each_in(b, &item.rows, &mut |b, outputs| {
                let inside = sliding::taps_inside(b, &problem.axes, outputs);
                let row = &outputs[outputs.len() - 1] - &item.rows[outputs.len() - 1].0;
                self.cut.row.for_each_tile(b, &item.tiles, |b, stretch, tile, first| {
                    let number = &row * problem.item_tiles(setting) + tile - &item.tiles.0;
                    self.tile(b, &chunk, &Spot { outputs, inside: &inside, stretch, first, number });
                });
            });
        });
    }

    fn sum_offsets(&self, b: &mut Builder, chunk: &Chunk, zero_point: BufferId, offsets: BufferId) {
        let lanes = self.problem.cpu.lanes;
        let tile = self.problem.zeros(b, 1, chunk.filters.div_ceil(lanes));
        let place = |_, vector: usize| offsets.at(vector * lanes);
        b.when(chunk.number.at_least(1), |b| tile.resume(b, place));
        b.repeat(self.chunk_len() / self.width, |b, step| {
            for ahead in self.streams() {
                let weights =
                    |vector: usize| chunk.weights.at(&chunk.start + (&step + ahead) * self.width + vector * lanes);
                tile.step(b, 0..1, |_| zero_point.at(0), weights);
            }
        });
        tile.suspend(b, place);
    }

    /// The steps by which each stream is ahead of the first.
    fn streams(&self) -> impl Iterator<Item = usize> + Clone + use<> {
        let steps = self.problem.steps();
        (0..steps).step_by(steps / self.setting.streams)
    }

    fn chunk_len(&self) -> usize {
        self.setting.depth * self.problem.taps() * self.width
    }

    /// How many steps of a tile precede this one in its chunk, if none is left out.
    fn step(&self, run: &Index, outer_taps: &[Index], channel: &Index, tap: &Index) -> Index {
        let outer =
            self.problem.axes.iter().zip(outer_taps).fold(run.clone(), |flat, (axis, at)| flat * axis.kernel + at);
        (outer * self.problem.run + channel) * self.problem.pixel_axis().kernel + tap
    }

    /// The panel's vector of this number, at the filter axis between `before` and `after`.
    fn place(&self, chunk: &Chunk, vector: usize, after: &[Index]) -> Place {
        let (lanes, before) = (self.problem.cpu.lanes, &self.item.batch[..]);
        let coordinates = [before, &[&chunk.first_filter + vector * lanes], after].concat();
        Place::until(coordinates, before.len(), lanes, &chunk.first_filter + chunk.filters)
    }

    fn stage_weights(&self, b: &mut Builder, chunk: &Chunk, weights: &Fused, by_channel: BufferId) {
        let Writer { problem, setting, .. } = *self;
        let extents =
            [setting.depth / problem.run, problem.run].into_iter().chain(problem.axes.iter().map(|a| a.kernel));
        let ranges: Vec<(Index, Index)> = extents.map(|extent| (0.into(), extent.into())).collect();
        rows::for_each_in(b, &ranges, &mut |b, at| {
            let [run, channel, outer_taps @ .., tap] = at else { unreachable!("a window has axes") };
            let start = self.step(run, outer_taps, channel, tap) * self.width;
            let (pair, lanes) = (problem.step_channels(), problem.cpu.lanes);
            let first = (&chunk.number * setting.depth + run * problem.run + channel) * pair;
            for (vector, half) in itertools::iproduct!(0..chunk.filters.div_ceil(lanes), 0..pair) {
                let (value, channel) = (b.constant(Type::f32(lanes), 0.0), &first + half);
                b.when(channel.below(problem.channels()), |b| {
                    let loaded = weights.load(b, &self.place(chunk, vector, &[&[channel], &at[2..]].concat()));
                    b.set(value, Expr::Copy(loaded));
                });
                let (offset, stride) = if problem.by_channel() { (half * lanes, 1) } else { (half, pair) };
                b.store(by_channel.at((&start + vector * lanes) * pair + offset).strided(stride), value);
            }
        });
    }

    fn tile(&self, b: &mut Builder, chunk: &Chunk, spot: &Spot) {
        let (problem, lanes) = (self.problem, self.problem.cpu.lanes);
        let tile = problem.zeros(b, spot.stretch.width, chunk.filters.div_ceil(lanes));
        let partial = |buffer: BufferId, pixel: usize, vector: usize| {
            buffer.at((&spot.number * self.cut.row.widest + pixel) * self.width + vector * lanes)
        };
        if let Some(buffer) = self.partial {
            b.when(chunk.number.at_least(1), |b| tile.resume(b, |pixel, vector| partial(buffer, pixel, vector)));
        }
        let last_chunk = problem.steps() / self.setting.depth / self.setting.streams - 1;
        let place = |pixel: usize, vector| self.place(chunk, vector, &[spot.outputs, &[&spot.first + pixel]].concat());
        if self.setting.prefetch_data {
            let line = problem.cpu.cache_line.div_ceil(lanes * size_of::<f32>());
            b.when(chunk.number.at_least(last_chunk), |b| {
                for (pixel, vector, _) in tile.sums().filter(|(_, vector, _)| vector % line == 0) {
                    self.output.prefetch(b, &place(pixel, vector), problem.output.shape.len() - 1);
                }
            });
        }
        self.accumulate(b, chunk, spot, &tile);
        b.branch(
            chunk.number.below(last_chunk),
            |b| {
                let buffer = self.partial.expect("there are several chunks");
                tile.suspend(b, |pixel, vector| partial(buffer, pixel, vector));
            },
            |b| self.finish(b, chunk, spot, &tile),
        );
    }

    fn finish(&self, b: &mut Builder, chunk: &Chunk, spot: &Spot, tile: &Tile) {
        let (problem, lanes) = (self.problem, self.problem.cpu.lanes);
        let finish = |b: &mut Builder, pixel: Index, vector: usize, mut sum| {
            if let Some((_, offsets)) = self.offsets {
                let offset = b.load(problem.sum_type(), offsets.at(vector * lanes));
                sum = b.binary(BinaryOp::Sub, sum, offset);
            }
            let result = problem.result(b, sum);
            self.output.finish(
                b,
                &self.place(chunk, vector, &[spot.outputs, &[&spot.first + pixel]].concat()),
                Some(result),
            );
        };
        let Some(waiting) = self.waiting else {
            return tile.sums().for_each(|(pixel, vector, sum)| finish(b, pixel.into(), vector, sum));
        };
        let at = |pixel: &Index, vector: usize| waiting.at(pixel * self.width + vector * lanes);
        tile.suspend(b, |pixel, vector| at(&pixel.into(), vector));
        b.repeat(spot.stretch.width, |b, pixel| {
            for vectors in &(0..chunk.filters.div_ceil(lanes)).chunks(INTERLEAVED) {
                b.interleave(vectors, |b, vector| {
                    let sum = b.load(problem.sum_type(), at(&pixel, vector));
                    finish(b, pixel.clone(), vector, sum);
                });
            }
        });
    }

    fn accumulate(&self, b: &mut Builder, chunk: &Chunk, spot: &Spot, tile: &Tile) {
        let Writer { problem, setting, ref source, .. } = *self;
        let (batch, axis, lanes) = (problem.batch_rank(), problem.pixel_axis(), problem.cpu.lanes);
        let stride = |axis: Axis| if let Axis::Strided(stride) = axis { stride } else { 1 };
        let (channel_stride, pixel_stride) =
            (stride(source.view.axes[batch]), stride(source.view.axes[batch + problem.axes.len()]));
        b.repeat(setting.depth / problem.run, |b, run| {
            let mut start = source.origin.clone();
            start[batch] = &start[batch] + &chunk.number * setting.depth + &run * problem.run;
            let run_start = source.view.offset(b, &start);
            let along = |b: &mut Builder, ahead: usize| source.view.axes[batch].offset(b, &(&start[batch] + ahead));
            let streams: Vec<_> = self.streams().map(|ahead| (ahead, along(b, ahead) - along(b, 0))).collect();
            rows::for_each_outer_tap(b, &problem.axes, spot.inside, spot.outputs, |b, outer_taps, read| {
                let across = source.view.axes[batch + 1..].iter().zip(read);
                let row_start = across.fold(run_start.clone(), |offset, (&axis, at)| offset + at * stride(axis));
                if setting.prefetch_data {
                    let next = &row_start
                        + sliding::source(axis, &(&spot.first + spot.stretch.width), &0.into()) * pixel_stride;
                    let line = problem.cpu.cache_line / size_of::<f32>();
                    let reads = itertools::iproduct!(0..spot.stretch.width, 0..axis.kernel.min(axis.stride));
                    let lines =
                        reads.map(|(pixel, tap)| (pixel * axis.stride + tap * axis.dilation) * pixel_stride / line);
                    lines.dedup().for_each(|at| b.push(Stmt::Prefetch(source.view.buffer, &next + at * line)));
                }
                b.repeat(problem.run / setting.unroll, |b, trip| {
                    let first_channel = &trip * setting.unroll;
                    if setting.prefetch_weights {
                        self.prefetch(b, chunk, spot, &self.step(&run, outer_taps, &first_channel, &0.into()));
                    }
                    let channels = (0..setting.unroll).map(|at| &first_channel + at);
                    for (channel, (ahead, further)) in channels.cartesian_product(&streams) {
                        spot.stretch.for_each_tap_group(b, TAP_GROUP, |b, first_tap, taps| {
                            for (tap, pixels) in taps.iter().enumerate() {
                                let tap = &first_tap + tap;
                                let input = &row_start
                                    + further
                                    + &channel * channel_stride
                                    + sliding::source(axis, &spot.first, &tap) * pixel_stride;
                                let weights =
                                    &chunk.start + (self.step(&run, outer_taps, &channel, &tap) + *ahead) * self.width;
                                tile.step(
                                    b,
                                    pixels.clone(),
                                    |pixel| source.view.buffer.at(&input + pixel * axis.stride * pixel_stride),
                                    |vector| chunk.weights.at(&weights + vector * lanes),
                                );
                            }
                        });
                    }
                });
            });
        });
    }

    fn prefetch(&self, b: &mut Builder, chunk: &Chunk, spot: &Spot, step: &Index) {
        let Writer { problem, setting, .. } = *self;
        let trip_steps = setting.unroll * problem.pixel_axis().kernel;
        let stream = Stream {
            buffer: chunk.weights,
            next_chunk: &chunk.start + self.chunk_len(),
            tiles: setting.item_rows * problem.item_tiles(setting),
            trips: setting.depth * problem.taps() / trip_steps,
            trip_len: trip_steps * self.width,
            line: problem.cpu.cache_line / problem.step_bytes(),
        };
        let trip = b.quotient(step, trip_steps);
        stream.prefetch(b, &spot.number, &trip);
    }
}
