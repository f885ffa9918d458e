//! The direct algorithm. A work item's loops are, from the outside in: panels of filters, chunks of channels, rows,
//! tiles along the row, runs of channels, taps across rows, channels of the run, taps along the row.

use itertools::Itertools;
use rtvm_ir::Task;
use rtvm_kir::{BinaryOp, BufferId, Builder, Expr, Index, Stmt, Type};

use super::operands::Input;
use super::{Contraction, Setting};
use crate::cpu::INTERLEAVED;
use crate::cpu::rows::{self, Row, Stretch};
use crate::cpu::tile::{Stream, Tile};
use crate::fused::Fused;
use crate::lowered::Arguments;
use crate::packing::SourceAxis;
use crate::view::{Axis, Place, View};
use crate::{Lowered, Packing, Role};

/// The most taps along a row that are written out in one trip of a loop.
pub const TAP_GROUP: usize = 11;

/// How a schedule cuts the problem.
pub struct Cut {
    pub row: Row,
    pub panels: usize,
    /// How many pieces the filters, the rows and a row are cut into.
    pub pieces: [usize; 3],
    /// The axes that each work item takes one position of: batch, group, and the window's outer axes.
    pub planes: Vec<usize>,
    /// The input positions that a work item may read, along each axis of the window.
    pub reads: Vec<usize>,
}

impl Cut {
    pub fn new(problem: &Contraction, setting: Setting) -> Cut {
        let row = Row::new(problem.pixel_axis(), setting.pixels);
        let panels = problem.filter_vectors().div_ceil(setting.vectors);
        let pieces = [
            panels.div_ceil(setting.item_panels),
            problem.row_axis().output.div_ceil(setting.item_rows),
            row.tiles.div_ceil(setting.item_tiles),
        ];
        let (batch, outer) = (problem.batch_rank(), problem.axes.len() - 2);
        let shape = &problem.output.shape;
        let planes = [&shape[..batch], &[problem.groups], &shape[batch + 1..][..outer]].concat();
        let outputs = std::iter::repeat_n(1, outer).chain([setting.item_rows, setting.item_tiles * row.widest]);
        let reads = problem.axes.iter().zip(outputs).map(|(axis, count)| rows::span(axis, count).min(axis.input));
        Cut { reads: reads.collect(), row, panels, pieces, planes }
    }

    pub fn items(&self) -> usize {
        self.planes.iter().chain(&self.pieces).product()
    }
}

pub fn build(problem: &Contraction, task: &Task, setting: Setting) -> Lowered {
    let cut = Cut::new(problem, setting);
    let mut arguments = Arguments::new(task);
    let mut b = Builder::new(&problem.name["cpu_".len()..], cut.items(), 1);
    let item = Item::new(&mut b, problem, setting, &cut);
    let source = if let Some((input, axes)) = &problem.in_place {
        let mut view = arguments.view(&mut b, Role::Input(*input), axes);
        (view.buffer, view.start) =
            (b.alias(view.buffer, problem.products.sums()), b.quotient(&view.start, problem.step_channels()));
        let origin = [item.batch.clone(), vec![&item.group * problem.steps()], vec![0.into(); problem.axes.len()]];
        Source { view, origin: origin.concat() }
    } else {
        let input = problem.bind_input(&mut b, &mut arguments);
        stage_input(&mut b, problem, &cut, &item, &input)
    };
    let width = setting.vectors * problem.cpu.lanes;
    let weights = match problem.constant_weights {
        Some(_) => Weights::Packed(problem.packed_weights(&mut b, &mut arguments, packing(problem, cut.panels, width))),
        None => {
            let (steps, channels) = problem.local_operands(&mut b, "weights", setting.depth * problem.taps() * width);
            Weights::Staged { steps, channels, source: problem.weights.bind(&mut b, &mut arguments).into() }
        }
    };
    let tiles = setting.item_rows * setting.item_tiles;
    let partial = (setting.depth * setting.streams < problem.steps())
        .then(|| b.local("partial_sums", problem.sum_type().scalar, tiles * cut.row.widest * width));
    let waiting = problem.output.is_long().then(|| b.local("sums", problem.sum_type().scalar, cut.row.widest * width));
    let offsets = problem
        .offset_word(&mut b, &mut arguments)
        .map(|word| (word, b.local("offsets", problem.products.sums(), width)));
    let output = problem.output.bind(&mut b, &mut arguments);
    let writer =
        Writer { problem, setting, cut: &cut, item: &item, source, weights, partial, waiting, offsets, output, width };

    let whole_panels = problem.filters() / width;
    b.for_range(&item.panels.0, &item.panels.1, |b, panel| {
        b.branch(
            panel.below(whole_panels),
            |b| writer.panel(b, &panel, None),
            |b| writer.panel(b, &whole_panels.into(), Some(problem.filters() % width)),
        );
    });
    arguments.finish([b])
}

/// As `[group, panel, run, taps across rows.., step of the run, tap along the row, filter, channel of the step]`.
fn packing(problem: &Contraction, panels: usize, width: usize) -> Packing {
    const GROUP: usize = 0;
    const FILTER: usize = 1;
    const CHANNEL: usize = 2;
    let (batch, run, pair) = (problem.batch_rank(), problem.run, problem.step_channels());
    let stride =
        |axis: &Axis| if let Axis::Strided(stride) = axis { *stride } else { unreachable!("constants are plain") };
    let axes = problem.weights.inputs[0].1[batch..].iter().zip(&problem.weights.shape[batch..]);
    let mut source: Vec<_> = axes.map(|(axis, &extent)| SourceAxis { extent, stride: stride(axis) }).collect();
    source.insert(GROUP, SourceAxis { extent: problem.groups, stride: source[0].stride * problem.filters() });
    source[FILTER].extent = problem.filters();
    let mut packed =
        vec![(problem.groups, GROUP, 1), (panels, FILTER, width), (problem.steps() / run, CHANNEL, run * pair)];
    packed.extend(problem.axes.iter().enumerate().map(|(at, axis)| (axis.kernel, CHANNEL + 1 + at, 1)));
    packed.insert(packed.len() - 1, (run, CHANNEL, pair));
    packed.retain(|&(extent, along, _)| extent > 1 || along == FILTER);
    packed.push((width, FILTER, 1));
    packed.extend(problem.is_integer().then_some((pair, CHANNEL, 1)));
    Packing::new(&source, &packed, problem.precision)
}

/// What one work item computes.
struct Item {
    batch: Vec<Index>,
    group: Index,
    /// A range of outputs along each axis of the window but the last.
    rows: Vec<(Index, Index)>,
    tiles: (Index, Index),
    panels: (Index, Index),
}

impl Item {
    fn new(b: &mut Builder, problem: &Contraction, setting: Setting, cut: &Cut) -> Item {
        let mut order = cut.pieces;
        order.rotate_left(usize::from(!setting.filters_first));
        let item = b.item();
        let mut planes = b.unflatten(&item, &[&cut.planes[..], &order].concat());
        let mut pieces = planes.split_off(cut.planes.len());
        pieces.rotate_right(usize::from(!setting.filters_first));
        let outer = planes.split_off(problem.batch_rank() + 1);
        let mut rows: Vec<_> = outer.into_iter().map(|at| (at.clone(), at + 1)).collect();
        rows.push(rows::piece(b, &pieces[1], setting.item_rows, problem.row_axis().output));
        Item {
            group: planes.pop().expect("the group follows the batch"),
            batch: planes,
            rows,
            tiles: rows::piece(b, &pieces[2], setting.item_tiles, cut.row.tiles),
            panels: rows::piece(b, &pieces[0], setting.item_panels, cut.panels),
        }
    }
}

/// Where the tiles read the input: step `s` of the group at `position` is at `origin + [.., s, position..]`.
struct Source {
    view: View,
    origin: Vec<Index>,
}

/// Evaluates the part of the input that the work item reads into local memory, channels last.
fn stage_input(b: &mut Builder, problem: &Contraction, cut: &Cut, item: &Item, input: &Input) -> Source {
    let (lanes, channels, batch) = (problem.cpu.lanes, problem.channels(), problem.batch_rank());
    let mut axes = vec![Axis::Strided(0); batch + 1 + cut.reads.len()];
    let mut len = staged_pixel(problem);
    axes[batch] = Axis::Strided(1);
    for (axis, extent) in axes[batch + 1..].iter_mut().zip(&cut.reads).rev() {
        *axis = Axis::Strided(len);
        len *= extent;
    }
    let (buffer, by_channel) = problem.local_operands(b, "staged_input", len);
    let view = View { buffer, start: 0.into(), axes };

    let first_pixel = cut.row.start(b, &item.tiles.0);
    let firsts = item.rows.iter().map(|(first, _)| first).chain([&first_pixel]);
    let ranges = itertools::izip!(&problem.axes, firsts, &cut.reads).map(|(axis, first, &extent)| {
        let start = b.greatest(rows::source(axis, first, &0.into()), 0);
        (start.clone(), b.least(start + extent, axis.input))
    });
    let mut ranges: Vec<_> = ranges.collect();
    let origin: Vec<Index> = vec![0.into(); batch + 1].into_iter().chain(ranges.iter().map(|r| -r.0.clone())).collect();
    let first_channel = &item.group * channels;
    ranges.insert(0, (0.into(), channels.div_ceil(lanes).into()));
    rows::for_each_in(b, &ranges, &mut |b, at| {
        let channel = &at[0] * lanes;
        let coordinates = |channel: Index| [&item.batch[..], &[channel], &at[1..]].concat();
        let place = Place::until(coordinates(&first_channel + &channel), batch, lanes, &first_channel + channels);
        let value = input.load(b, &place);
        let pixel: Vec<Index> = coordinates(0.into()).into_iter().zip(&origin).map(|(at, by)| at + by).collect();
        let offset = view.offset(b, &pixel) * problem.step_channels() + channel;
        b.store(by_channel.at(offset), value);
    });
    Source { view, origin }
}

/// The steps from one staged pixel to the next: an odd number of cache lines, to spread over the cache's sets.
pub fn staged_pixel(problem: &Contraction) -> usize {
    let steps = problem.channels().next_multiple_of(problem.cpu.lanes) / problem.step_channels();
    let line = problem.cpu.cache_line / size_of::<f32>();
    if steps.is_multiple_of(8 * line) { steps + line } else { steps }
}

enum Weights<'a> {
    Packed(BufferId),
    /// Known only at run time, so each chunk is packed into local memory as its turn comes.
    Staged {
        steps: BufferId,
        channels: BufferId,
        source: Box<Fused<'a>>,
    },
}

struct Writer<'a> {
    problem: &'a Contraction,
    setting: Setting,
    cut: &'a Cut,
    item: &'a Item,
    source: Source,
    weights: Weights<'a>,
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

impl Writer<'_> {
    /// `tail` is the number of filters in a last panel that is not whole.
    fn panel(&self, b: &mut Builder, panel: &Index, tail: Option<usize>) {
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
                let inside = problem.axes.iter().zip(outputs);
                let inside: Vec<_> =
                    inside.map(|(axis, at)| rows::taps_within(b, axis, at, 0, axis.input as i64)).collect();
                let row = &outputs[outputs.len() - 1] - &item.rows[outputs.len() - 1].0;
                self.cut.row.for_each_tile(b, &item.tiles, |b, stretch, tile, first| {
                    let number = &row * setting.item_tiles + tile - &item.tiles.0;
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
                    let next =
                        &row_start + rows::source(axis, &(&spot.first + spot.stretch.width), &0.into()) * pixel_stride;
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
                                    + rows::source(axis, &spot.first, &tap) * pixel_stride;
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
            tiles: setting.item_rows * setting.item_tiles,
            trips: setting.depth * problem.taps() / trip_steps,
            trip_len: trip_steps * self.width,
            line: problem.cpu.cache_line / problem.step_bytes(),
        };
        let trip = b.quotient(step, trip_steps);
        stream.prefetch(b, &spot.number, &trip);
    }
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
