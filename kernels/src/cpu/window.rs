//! Windows that keep channels apart: pooling and depthwise convolution. Vectors lie along the channels.

use itertools::Itertools;
use rtvm_ir::{Node, Task, WindowAxis};
use rtvm_kir::{BinaryOp, BufferId, Builder, Cpu, Expr, Index, Type, Var};

use super::rows::{self, Row};
use super::{INTERLEAVED, channel_block, cost, interleaved};
use crate::fused::{Expression, Fused};
use crate::knob::{knobs, piece_sizes, switch};
use crate::lowered::Arguments;
use crate::packing::{SourceAxis, precision_without_tf32};
use crate::sliding::{self, Combination};
use crate::template::{Invalid, Template, require};
use crate::view::{Axis, Place, Reaxis};
use crate::{Estimate, Knob, Lowered, Packing, Role};

/// The most taps of a row whose weights are held in registers together.
const TAP_GROUP: usize = 7;

/// A depthwise convolution's, as `[channel, 1, taps..]`.
struct Filters {
    weights: Expression,
    /// The task's input that they are, if they can be packed before the first run.
    constant: Option<usize>,
}

/// The loop nest is `[image, channel, outer.., row, pixel]`; a window of one axis is given a row.
pub struct Window {
    cpu: Cpu,
    combination: Combination,
    filters: Option<Filters>,
    input: Expression,
    output: Expression,
    axes: Vec<WindowAxis>,
    /// The channels that share cache lines, and so a work item.
    block: usize,
}

knobs! {
    struct Setting {
        /// The outputs of a register tile.
        pixels: usize,
        /// What a work item takes.
        item_rows: usize,
        item_blocks: usize,
        /// Whether consecutive work items share rows, or else channels.
        rows_first: bool,
    }
}

impl Window {
    pub fn new(task: &Task, anchor: &Node, cpu: &Cpu) -> Window {
        let (mut input, mut output) = (Expression::of(task, anchor.inputs[0]), Expression::epilogue(task));
        let combination = Combination::of(&anchor.op);
        let mut weights = anchor.inputs.get(1).map(|&weights| Expression::of(task, weights));
        let mut axes = sliding::axes(&task.graph, anchor);
        if axes.len() == 1 {
            axes.insert(0, sliding::pointwise(1));
            [&mut input, &mut output]
                .into_iter()
                .chain(&mut weights)
                .for_each(|tensor| tensor.reaxis(Reaxis::Insert(2)));
        }
        let filters = weights.map(|weights| Filters { constant: weights.as_constant(task), weights });
        let block = match input.all_axes().next().map(|axes| axes[1]) {
            Some(Axis::Blocked { block, .. }) if block <= 4 * cpu.lanes => block.next_multiple_of(cpu.lanes),
            Some(Axis::Blocked { .. } | Axis::Strided(1)) => channel_block(cpu, input.shape[1]),
            _ => cpu.lanes,
        };
        Window { cpu: cpu.clone(), combination, filters, input, output, axes, block }
    }

    fn pixel_axis(&self) -> &WindowAxis {
        &self.axes[self.axes.len() - 1]
    }

    fn outer_axes(&self) -> &[WindowAxis] {
        &self.axes[..self.axes.len() - 1]
    }

    fn rows(&self) -> usize {
        self.axes[self.axes.len() - 2].output
    }

    fn blocks(&self) -> usize {
        self.output.shape[1].div_ceil(self.block)
    }

    /// Work items as `[image, outer.., a, b]`, where `a` and `b` are the pieces of rows and of channels in some order.
    fn grid(&self, setting: Setting) -> Vec<usize> {
        let (rows, blocks) = (self.rows().div_ceil(setting.item_rows), self.blocks().div_ceil(setting.item_blocks));
        let pieces = if setting.rows_first { [rows, blocks] } else { [blocks, rows] };
        [&self.output.shape[..1], &self.output.shape[2..self.axes.len()], &pieces].concat()
    }

    fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel).product()
    }
}

impl Template for Window {
    fn name(&self) -> &'static str {
        if self.filters.is_some() { "cpu_depthwise" } else { "cpu_pool" }
    }

    fn version(&self) -> u32 {
        1
    }

    fn knobs(&self) -> Vec<Knob> {
        let choices = Choices {
            pixels: Row::widths(self.pixel_axis().output, self.cpu.vector_registers - 4).collect(),
            item_rows: piece_sizes(self.rows()).collect(),
            item_blocks: piece_sizes(self.blocks()).collect(),
            rows_first: switch(true),
        };
        choices.knobs()
    }

    fn starts(&self) -> Vec<Vec<usize>> {
        let starts = [
            Setting { pixels: 1, item_rows: self.rows(), item_blocks: 1, rows_first: false },
            Setting { pixels: 1, item_rows: 4, item_blocks: self.blocks(), rows_first: true },
        ];
        starts.map(Setting::numbers).into()
    }

    fn estimate(&self, setting: &[usize]) -> Result<Estimate, Invalid> {
        let (cpu, setting, axis) = (&self.cpu, Setting::of(setting), self.pixel_axis());
        let held = if self.filters.is_some() { axis.kernel.min(TAP_GROUP) } else { 1 };
        let held = if self.output.is_long() { held.max(2 * INTERLEAVED) } else { held };
        let fits = setting.pixels == 1 || setting.pixels + held < cpu.vector_registers;
        require(fits, "the tile does not fit the registers")?;
        let tiles = axis.output.div_ceil(setting.pixels);
        let width = axis.output as f64 / tiles as f64;
        let loads =
            (sliding::span(axis, setting.pixels).min(setting.pixels * axis.kernel) * self.input.cost + held) as f64;
        let combines = width * axis.kernel as f64 * if self.combination == Combination::Max { 2.0 } else { 1.0 };
        let tap_row = (loads / cpu.loads_per_cycle as f64)
            .max(combines / cpu.fmas_per_cycle as f64)
            .max((axis.kernel * cpu.fma_latency) as f64 * 0.7);
        let tile = (self.taps() / axis.kernel) as f64 * (tap_row + 2.0)
            + width * cost::expression_cycles(cpu, &self.output, 1)
            + 8.0;
        let vector_rows = (self.output.shape.iter().product::<usize>() / axis.output).div_ceil(cpu.lanes) as f64;
        // Rows at the edge of an item are read by its neighbour too.
        let overlap = 1.0 + 0.1 / setting.item_rows as f64;
        // Convolutions divide a large image between threads by rows. Dividing it otherwise moves it between cores.
        let is_large = self.input.shape[2..].iter().product::<usize>() > 4 * self.input.shape[1];
        let shuffling = if setting.rows_first == is_large { 1.0 } else { 1.05 };
        let work = vector_rows * (tiles as f64 * tile + 10.0) * overlap * (1.0 + 0.02 * width) * shuffling;
        let grid = self.grid(setting);
        let planes: usize = grid[..grid.len() - 2].iter().product();
        let share = (setting.item_rows * setting.item_blocks) as f64 / (planes * self.rows() * self.blocks()) as f64;
        let items: usize = grid.iter().product();
        Ok(cost::estimate(cpu, cost::stage_cycles(cpu, work, items, share), &[work, tile, width, items as f64, share]))
    }

    fn build(&self, task: &Task, setting: &[usize]) -> Lowered {
        let (setting, lanes, channels) = (Setting::of(setting), self.cpu.lanes, self.output.shape[1]);
        let grid = self.grid(setting);
        let mut arguments = Arguments::new(task);
        let mut b = Builder::new(self.kernel_name(), grid.iter().product(), 1);
        let weights = match self.filters {
            Some(Filters { constant: Some(input), .. }) => {
                let taps = self.taps();
                let source = [SourceAxis { extent: channels, stride: taps }, SourceAxis { extent: taps, stride: 1 }];
                let axes = [(channels.div_ceil(lanes), 0, lanes), (taps, 1, 1), (lanes, 0, 1)];
                let packing = Packing::new(&source, &axes, precision_without_tf32(task));
                Weights::Packed(arguments.buffer(&mut b, Role::Packed { input, packing }))
            }
            Some(Filters { ref weights, .. }) => Weights::Plain(weights.bind(&mut b, &mut arguments).into()),
            None => Weights::None,
        };
        let (input, output) = (self.input.bind(&mut b, &mut arguments), self.output.bind(&mut b, &mut arguments));
        let row = Row::new(self.pixel_axis(), setting.pixels);
        let writer = Writer { window: self, input, output, weights, row, ty: Type::f32(lanes) };

        let item = b.item();
        let position = b.unflatten(&item, &grid);
        let [image, outer @ .., first, second] = &position[..] else { unreachable!("the grid has three axes or more") };
        let (row_piece, block_piece) = if setting.rows_first { (first, second) } else { (second, first) };
        let blocks = rows::piece(&mut b, block_piece, setting.item_blocks, self.blocks());
        let rows = rows::piece(&mut b, row_piece, setting.item_rows, self.rows());
        rows::for_each_in(&mut b, &[blocks, rows], &mut |b, at| {
            let outputs = [outer, &at[1..]].concat();
            let vectors =
                b.least(Index::from(channels.div_ceil(lanes)) - &at[0] * (self.block / lanes), self.block / lanes);
            b.repeat(vectors, |b, vector| writer.row(b, image, &(&at[0] * self.block + vector * lanes), &outputs));
        });
        arguments.finish([b])
    }
}

enum Weights<'a> {
    None,
    /// As `[channel vector, tap, lane]`.
    Packed(BufferId),
    Plain(Box<Fused<'a>>),
}

struct Writer<'a> {
    window: &'a Window,
    input: Fused<'a>,
    output: Fused<'a>,
    weights: Weights<'a>,
    row: Row,
    ty: Type,
}

impl Writer<'_> {
    fn place(&self, image: &Index, channel: &Index, outer: &[Index], pixel: Index) -> Place {
        let coordinates = [&[image.clone(), channel.clone()], outer, &[pixel]].concat();
        Place::until(coordinates, 1, self.ty.lanes, self.window.output.shape[1])
    }

    /// One vector of channels along one output row.
    fn row(&self, b: &mut Builder, image: &Index, channel: &Index, outputs: &[Index]) {
        let (window, axis) = (self.window, self.window.pixel_axis());
        let outer = window.outer_axes();
        let inside = sliding::taps_inside(b, outer, outputs);
        let outer_count = self.outer_count(b, outputs);
        let identity = window.combination.identity();
        self.row.for_each_tile(b, &(0.into(), self.row.tiles.into()), |b, stretch, _, first| {
            let totals: Vec<Var> = (0..stretch.width).map(|_| b.constant(self.ty, identity)).collect();
            rows::for_each_outer_tap(b, outer, &inside, outputs, |b, outer_taps, read| {
                stretch.for_each_tap_group(b, TAP_GROUP, |b, first_tap, taps| {
                    let weight = |tap| self.weight(b, channel, &[outer_taps, &[&first_tap + tap]].concat());
                    let weights: Vec<_> = (0..taps.len()).map(weight).collect();
                    // Each input pixel is loaded once, for all the taps that read it.
                    let uses = taps.iter().enumerate().flat_map(|(tap, pixels)| {
                        pixels.clone().map(move |pixel| (pixel * axis.stride + tap * axis.dilation, tap, pixel))
                    });
                    for (column, uses) in &uses.sorted().chunk_by(|(column, ..)| *column) {
                        let place =
                            self.place(image, channel, read, sliding::source(axis, &first, &first_tap) + column);
                        let value = self.input.load(b, &place);
                        uses.for_each(|(_, tap, pixel)| window.combination.take(b, totals[pixel], value, weights[tap]));
                    }
                });
            });
            let finish = |b: &mut Builder, (pixel, mut total): (usize, Var)| {
                if let Some(outer_count) = outer_count {
                    let along_row = self.count(b, stretch.first + pixel);
                    let count = b.with_constant(BinaryOp::Mul, outer_count, along_row as f32);
                    total = b.binary(BinaryOp::Div, total, count);
                }
                self.output.finish(b, &self.place(image, channel, outputs, &first + pixel), Some(total));
            };
            for together in &totals.into_iter().enumerate().chunks(interleaved(&window.output)) {
                b.interleave(together, finish);
            }
        });
    }

    fn weight(&self, b: &mut Builder, channel: &Index, taps: &[Index]) -> Option<Var> {
        let Window { axes, output, .. } = self.window;
        match &self.weights {
            Weights::None => None,
            Weights::Packed(buffer) => {
                let tap = axes.iter().zip(taps).fold(Index::default(), |flat, (axis, tap)| flat * axis.kernel + tap);
                Some(b.load(self.ty, buffer.at(channel * self.window.taps() + tap * self.ty.lanes)))
            }
            Weights::Plain(weights) => {
                let coordinates = [&[channel.clone(), 0.into()], taps].concat();
                Some(weights.load(b, &Place::until(coordinates, 0, self.ty.lanes, output.shape[1])))
            }
        }
    }

    /// For an average, how many taps of the outer axes it counts.
    fn outer_count(&self, b: &mut Builder, outputs: &[Index]) -> Option<Var> {
        let taps = self.window.combination.counted_taps(b, self.window.outer_axes(), outputs)?;
        let (count, one) = (b.constant(self.ty, 0.0), b.constant(self.ty, 1.0));
        rows::for_each_in(b, &taps, &mut |b, _| b.set(count, Expr::Binary(BinaryOp::Add, count, one)));
        Some(count)
    }

    /// How many taps along the row an average counts for this output.
    fn count(&self, b: &mut Builder, output: usize) -> i64 {
        let taps = self.window.combination.counted_taps(b, &[*self.window.pixel_axis()], &[output.into()]);
        let (first, end) = taps.expect("asked of an average").remove(0);
        (end - first).constant()
    }
}
