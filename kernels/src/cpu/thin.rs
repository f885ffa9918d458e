//! Convolutions with too few filters to fill a vector, such as a network's last. Vectors lie along the channels, and
//! each sum's lanes are added up at the end.

use rtvm_ir::{Node, Op, Task, WindowAxis};
use rtvm_kir::{BinaryOp, Builder, Cpu, Expr, Scalar, Type, Var};

use super::cost;
use super::rows::{self, Row};
use crate::fused::Expression;
use crate::knob::{knobs, piece_sizes};
use crate::lowered::Arguments;
use crate::packing::{CHANNEL, FILTER, SourceAxis, TAP, precision_without_tf32};
use crate::template::{Invalid, Template, require};
use crate::view::{Axis, Place, Reaxis};
use crate::{Estimate, Knob, Lowered, Packing, Role, sliding};

/// With fewer steps than this for each sum, adding up its lanes costs more than idle lanes would.
const FEWEST_STEPS: usize = 12;
const MOST_FILTERS: usize = 4;
const TAP_GROUP: usize = 7;

/// The loop nest is `[image, channel, outer.., row, pixel]`; a window of one axis is given a row.
pub struct Thin {
    cpu: Cpu,
    input: Expression,
    output: Expression,
    /// The task's input that holds the weights.
    weights: usize,
    axes: Vec<WindowAxis>,
}

knobs! {
    struct Setting {
        /// The outputs of a register tile.
        pixels: usize,
        /// What a work item takes.
        item_rows: usize,
        item_tiles: usize,
    }
}

impl Thin {
    /// `None` unless it suits the node better than the general template.
    pub fn new(task: &Task, anchor: &Node, cpu: &Cpu) -> Option<Thin> {
        let Op::Conv(conv) = &anchor.op else { return None };
        let shape = task.graph.ty(anchor.inputs[1]).extents();
        let is_thin = conv.groups == 1
            && !anchor.is_integer_contraction()
            && shape[0] <= MOST_FILTERS.min(cpu.lanes / 2)
            && shape[1].is_multiple_of(cpu.lanes)
            && shape[1..].iter().product::<usize>() >= FEWEST_STEPS * cpu.lanes;
        let weights = is_thin.then(|| Expression::of(task, anchor.inputs[1]).as_constant(task))??;
        let (mut input, mut output) = (Expression::of(task, anchor.inputs[0]), Expression::epilogue(task));
        let has_lanes = |axes: &Vec<Axis>| match axes[1] {
            Axis::Blocked { block, .. } => block.is_multiple_of(cpu.lanes),
            Axis::Strided(stride) => stride <= 1,
        };
        let mut axes = sliding::axes(&task.graph, anchor);
        if axes.len() == 1 {
            axes.insert(0, sliding::pointwise(1));
            [&mut input, &mut output].into_iter().for_each(|tensor| tensor.reaxis(Reaxis::Insert(2)));
        }
        // A prologue is repeated for each row of taps.
        let suits = input.all_axes().all(has_lanes) && !input.is_long();
        suits.then(|| Thin { cpu: cpu.clone(), input, output, weights, axes })
    }

    fn filters(&self) -> usize {
        self.output.shape[1]
    }

    fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel).product()
    }

    /// The rows' axis and the pixels'.
    fn last_axes(&self) -> [&WindowAxis; 2] {
        [2, 1].map(|back| &self.axes[self.axes.len() - back])
    }

    /// Work items as `[image, outer.., piece of the rows, piece of a row]`.
    fn grid(&self, row: &Row, item_rows: usize, item_tiles: usize) -> Vec<usize> {
        let pieces = [self.last_axes()[0].output.div_ceil(item_rows), row.tiles.div_ceil(item_tiles)];
        [&self.output.shape[..1], &self.output.shape[2..self.axes.len()], &pieces].concat()
    }
}

impl Template for Thin {
    fn name(&self) -> &'static str {
        "cpu_thin_conv"
    }

    fn version(&self) -> u32 {
        1
    }

    fn knobs(&self) -> Vec<Knob> {
        let [rows, pixels] = self.last_axes().map(|axis| axis.output);
        let choices = Choices {
            pixels: Row::widths(pixels, self.cpu.lanes).collect(),
            item_rows: piece_sizes(rows).collect(),
            item_tiles: piece_sizes(pixels).collect(),
        };
        choices.knobs()
    }

    fn starts(&self) -> Vec<Vec<usize>> {
        vec![Setting { pixels: 1, item_rows: 4, item_tiles: 256 }.numbers()]
    }

    fn estimate(&self, setting: &[usize]) -> Result<Estimate, Invalid> {
        let (Setting { pixels, item_rows, item_tiles }, cpu) = (Setting::of(setting), &self.cpu);
        let (sums, row) = (pixels * self.filters(), Row::new(self.last_axes()[1], pixels));
        require(
            pixels == 1 || sums + self.filters() + 1 < cpu.vector_registers,
            "the tile does not fit the registers",
        )?;
        let loads = (pixels * self.input.cost + self.filters()) as f64 / cpu.loads_per_cycle as f64;
        let step = loads.max(sums as f64 / cpu.fmas_per_cycle as f64).max(cpu.fma_latency as f64) + 0.5;
        let tile = step * (self.taps() * self.input.shape[1] / cpu.lanes) as f64 + 3.0 * sums as f64 + 20.0;
        let tiles =
            self.output.shape.iter().product::<usize>() / self.filters() / self.last_axes()[1].output * row.tiles;
        let items: usize = self.grid(&row, item_rows, item_tiles).iter().product();
        let share = (item_rows * item_tiles.min(row.tiles)) as f64 / tiles as f64;
        let work = tile * tiles as f64;
        Ok(cost::estimate(cpu, cost::stage_cycles(cpu, work, items, share), &[work, tile, items as f64, share]))
    }

    fn build(&self, task: &Task, setting: &[usize]) -> Lowered {
        let Setting { pixels, item_rows, item_tiles } = Setting::of(setting);
        let (lanes, channels, filters, taps) = (self.cpu.lanes, self.input.shape[1], self.filters(), self.taps());
        let ([down, axis], ty) = (self.last_axes(), Type::f32(lanes));
        let (row, outer) = (Row::new(axis, pixels), &self.axes[..self.axes.len() - 1]);
        let grid = self.grid(&row, item_rows, item_tiles);
        let mut arguments = Arguments::new(task);
        let mut b = Builder::new(self.kernel_name(), grid.iter().product(), 1);
        let packing = Packing::new(
            &SourceAxis::of_weights(filters, channels, taps),
            &[(channels / lanes, CHANNEL, lanes), (taps, TAP, 1), (filters, FILTER, 1), (lanes, CHANNEL, 1)],
            precision_without_tf32(task),
        );
        let weights = arguments.buffer(&mut b, Role::Packed { input: self.weights, packing });
        let (input, output) = (self.input.bind(&mut b, &mut arguments), self.output.bind(&mut b, &mut arguments));

        let item = b.item();
        let position = b.unflatten(&item, &grid);
        let [image, planes @ .., row_piece, tile_piece] = &position[..] else {
            unreachable!("the grid has three axes")
        };
        let (first_row, end_row) = rows::piece(&mut b, row_piece, item_rows, down.output);
        let tiles = rows::piece(&mut b, tile_piece, item_tiles, row.tiles);
        b.for_range(first_row, end_row, |b, at| {
            let outputs = [planes, &[at]].concat();
            let inside = sliding::taps_inside(b, outer, &outputs);
            row.for_each_tile(b, &tiles, |b, stretch, _, first| {
                let sums: Vec<Var> = (0..stretch.width * filters).map(|_| b.constant(ty, 0.0)).collect();
                b.repeat(channels / lanes, |b, vector| {
                    rows::for_each_outer_tap(b, outer, &inside, &outputs, |b, outer_taps, read| {
                        let line = outer
                            .iter()
                            .zip(outer_taps)
                            .fold(vector.clone(), |flat, (axis, tap)| flat * axis.kernel + tap);
                        stretch.for_each_tap_group(b, TAP_GROUP, |b, first_tap, taps| {
                            for (tap, pixels) in taps.iter().enumerate() {
                                let tap = &first_tap + tap;
                                let start = (&line * axis.kernel + &tap) * filters;
                                let held: Vec<Var> =
                                    (0..filters).map(|at| b.load(ty, weights.at((&start + at) * lanes))).collect();
                                for pixel in pixels.clone() {
                                    let column = sliding::source(axis, &(&first + pixel), &tap);
                                    let at = [&[image.clone(), &vector * lanes], read, &[column]].concat();
                                    let value = input.load(b, &Place::until(at, 1, lanes, channels));
                                    for (&sum, &weight) in sums[pixel * filters..].iter().zip(&held) {
                                        b.set(sum, Expr::Fma(value, weight, sum));
                                    }
                                }
                            }
                        });
                    });
                });
                // One filter's results make a vector along the row; those of several, one for each pixel.
                let along = if filters == 1 { self.axes.len() + 1 } else { 1 };
                for (pixel, sums) in sums.chunks(if filters == 1 { lanes } else { filters }).enumerate() {
                    let totals: Vec<Var> =
                        sums.iter().map(|&sum| b.define(ty, Expr::AcrossLanes(BinaryOp::Add, sum))).collect();
                    let joined =
                        b.lanes(Scalar::F32, (0..lanes).map(|lane| (*totals.get(lane).unwrap_or(&totals[0]), lane)));
                    let at = [&[image.clone(), 0.into()], &outputs[..], &[&first + pixel]].concat();
                    let end = &at[along] + totals.len();
                    output.finish(b, &Place::until(at, along, lanes, end), Some(joined));
                }
            });
        });
        arguments.finish([b])
    }
}
