//! Convolution and matrix product, as one problem: a matrix product is a convolution with one tap.
//!
//! Vectors lie along the filters and input numbers are broadcast, so the input may have any layout: a first layer
//! reads the image as it is. A panel is the filters of one register tile.

mod direct;
mod model;
mod nest;
mod operands;
mod winograd;

use std::sync::OnceLock;

use num_integer::gcd;
use rtvm_ir::{DType, Node, Op, Operand, Precision, Task, WindowAxis};
use rtvm_kir::Cpu;

pub use self::model::TERMS;
use self::nest::Nest;
use self::winograd::{PatchAxis, strassen, volume};
use super::rows::Row;
use super::tile::{Products, Tile};
use crate::fused::Expression;
use crate::knob::{MOST, divisors, knobs, piece_sizes, switch};
use crate::operators::stores_sums;
use crate::packing::precision_without_tf32;
use crate::template::{Invalid, Template, require};
use crate::view::Axis;
use crate::{Estimate, Knob, Lowered};

/// The most channels of a row-major input that one run takes.
const LONGEST_RUN: usize = 16;
const MOST_STREAMS: usize = 8;

#[derive(Clone)]
pub struct Contraction {
    cpu: Cpu,
    name: &'static str,
    /// These three, `axes` and `groups` are the [`Nest`].
    input: Expression,
    weights: Expression,
    output: Expression,
    /// The input's, if the contraction is one of integers.
    zero_point: Option<Expression>,
    /// Whether the task's output is the sums themselves.
    stores_sums: bool,
    /// The largest magnitude that a weight can have, if the weights are constant bytes.
    largest_weight: Option<usize>,
    axes: Vec<WindowAxis>,
    groups: usize,
    products: Products,
    /// For quads: what makes the input's bytes unsigned, and whether its zero point is then other than zero.
    shift: f32,
    has_offset: bool,
    /// See [`Contraction::input_in_place`]. Without one, work items compute their part into local memory first.
    in_place: Option<(usize, Vec<Axis>)>,
    /// The task's input that holds the weights, if they can be packed before the first run.
    constant_weights: Option<usize>,
    precision: Precision,
    /// How many consecutive steps lie evenly spaced in the input.
    run: usize,
    /// By the side of a patch. Every estimate needs them.
    patch_axes: [OnceLock<[PatchAxis; 2]>; 7],
    form: Form,
    /// The problem that the knob `winograd` chooses, if that is not this one.
    reposed: Option<Box<Contraction>>,
}

/// How a problem stands to its task.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Whole,
    /// See [`strassen::halved`].
    Halved,
    /// With the axis across the slices. See [`volume::stacked`].
    Stacked(WindowAxis),
}

knobs! {
    struct Setting {
        /// The side of a patch of outputs in Winograd's algorithm or Strassen's, or zero for the direct one.
        winograd: usize,
        /// The register tile: outputs along a row, by vectors of filters.
        pixels: usize,
        vectors: usize,
        /// The steps that are summed before moving to the next tile, so that their weights stay in the first cache.
        depth: usize,
        unroll: usize,
        /// The work items. The filters and a row are counted in pieces, so as to suit any tile.
        filter_pieces: usize,
        item_rows: usize,
        row_pieces: usize,
        /// Whether consecutive work items share filters, or else pixels.
        filters_first: bool,
        /// Whether the next chunk's weights, and the next tile's input and epilogue operands, are fetched ahead.
        prefetch_weights: bool,
        prefetch_data: bool,
        /// How many far-apart stretches of the weights are read side by side. One alone does not fill the memory bus.
        streams: usize,
    }
}

impl Contraction {
    pub fn new(task: &Task, anchor: &Node, cpu: &Cpu) -> Contraction {
        let Nest { input, weights, output, axes, groups } = Nest::of(task, anchor);
        let batch = output.shape.len() - axes.len() - 1;
        let zero_point = anchor.inputs.get(2).map(|&zero_point| Expression::of(task, zero_point));
        let shared_by_batch = weights.shape[..batch].iter().all(|&extent| extent == 1);
        let mut problem = Contraction {
            cpu: cpu.clone(),
            name: if matches!(anchor.op, Op::Conv(_)) { "cpu_conv" } else { "cpu_matmul" },
            products: if zero_point.is_some() { Products::Pairs } else { Products::Floats },
            shift: 0.0,
            has_offset: false,
            in_place: None,
            constant_weights: weights.as_constant(task).filter(|_| shared_by_batch),
            precision: if zero_point.is_some() { Precision::Fp32 } else { precision_without_tf32(task) },
            zero_point,
            stores_sums: stores_sums(task),
            largest_weight: weights
                .as_constant(task)
                .map(|input| task.inputs[input])
                .filter(|operand| operand.storage == DType::I8)
                .map(|operand| if operand.narrow { Operand::NARROW } else { i8::MIN.unsigned_abs() }.into()),
            input,
            weights,
            output,
            axes,
            groups,
            run: 1,
            patch_axes: Default::default(),
            form: Form::Whole,
            reposed: None,
        };
        if problem.is_integer() {
            problem.try_quads(task, anchor);
        }
        problem.in_place = problem.input_in_place(task);
        problem.run = match problem.in_place.as_ref().map(|(_, axes)| axes[batch]) {
            Some(Axis::Blocked { block, .. }) => gcd(block, problem.steps()),
            _ => divisors(problem.steps()).filter(|&run| run <= LONGEST_RUN).max().unwrap_or(1),
        };
        problem.reposed = strassen::halved(&problem).or_else(|| volume::stacked(&problem)).map(Box::new);
        problem
    }

    /// The problem that Winograd's algorithm or Strassen's works on.
    fn transformed(&self) -> &Contraction {
        self.reposed.as_deref().unwrap_or(self)
    }

    /// The problem that a schedule's algorithm works on.
    fn posed(&self, setting: Setting) -> &Contraction {
        if setting.winograd > 0 { self.transformed() } else { self }
    }

    fn is_halved(&self) -> bool {
        self.form == Form::Halved
    }

    fn images(&self) -> usize {
        self.output.shape[..self.batch_rank()].iter().product()
    }

    /// The number of batch axes, which is also the channel axis.
    fn batch_rank(&self) -> usize {
        self.output.shape.len() - self.axes.len() - 1
    }

    /// Of one group; so is [`Contraction::filters`].
    fn channels(&self) -> usize {
        self.weights.shape[self.batch_rank() + 1]
    }

    /// The steps of a tile through those channels, for one tap.
    fn steps(&self) -> usize {
        self.channels().div_ceil(self.step_channels())
    }

    fn filters(&self) -> usize {
        self.weights.shape[self.batch_rank()] / self.groups
    }

    fn filter_vectors(&self) -> usize {
        self.filters().div_ceil(self.cpu.lanes)
    }

    fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel).product()
    }

    fn pixel_axis(&self) -> &WindowAxis {
        &self.axes[self.axes.len() - 1]
    }

    fn row_axis(&self) -> &WindowAxis {
        &self.axes[self.axes.len() - 2]
    }

    /// The panels that one work item takes.
    fn item_panels(&self, setting: Setting) -> usize {
        self.filter_vectors().div_ceil(setting.vectors).div_ceil(setting.filter_pieces)
    }

    /// The tiles of a row that one work item takes.
    fn item_tiles(&self, setting: Setting) -> usize {
        self.pixel_axis().output.div_ceil(setting.pixels).div_ceil(setting.row_pieces)
    }
}

/// Numbers of pieces to cut `extent` into.
fn piece_counts(extent: usize) -> impl Iterator<Item = usize> {
    (0..usize::BITS - 2).flat_map(|shift| [1 << shift, 3 << shift]).filter(move |&count| count < 2 * extent)
}

impl Template for Contraction {
    fn name(&self) -> &'static str {
        self.name
    }

    fn version(&self) -> u32 {
        2
    }

    fn knobs(&self) -> Vec<Knob> {
        let (row, registers) = (self.pixel_axis().output, self.cpu.vector_registers);
        let widest = registers / row.min(3) - 1;
        let transformed = self.transformed();
        let (rows, images) = (self.row_axis().output, transformed.images());
        // Winograd's tiles and work items run on across rows and images.
        let if_winograd = |values: Vec<usize>| values.into_iter().filter(|_| winograd::applies(transformed));
        let several_images = (1..5).map(|shift| 1 << shift).filter(|&count| count <= images).map(|count| count * rows);
        let most_streams = if self.constant_weights.is_some() && self.taps() == 1 { MOST_STREAMS } else { 1 };
        let strassen = transformed.is_halved().then_some(strassen::SIZE);
        let choices = Choices {
            winograd: if_winograd(winograd::sizes(transformed).collect()).chain(strassen).chain([0]).collect(),
            pixels: Row::widths(row, registers - 2).chain(if_winograd((3..registers / 2 - 1).collect())).collect(),
            vectors: (1..=widest.min(self.filter_vectors())).filter(|&n| n <= 4 || n % 2 == 0).collect(),
            depth: divisors(self.steps() / self.run)
                .map(|runs| runs * self.run)
                .chain(if_winograd(vec![transformed.steps()]))
                .collect(),
            unroll: divisors(self.run).filter(|&unroll| unroll <= 16).collect(),
            filter_pieces: piece_counts(self.filter_vectors().div_ceil(2)).collect(),
            item_rows: piece_sizes(rows).chain(if_winograd(several_images.collect())).collect(),
            row_pieces: piece_counts(row.div_ceil(24)).collect(),
            filters_first: switch(true),
            prefetch_weights: switch(self.constant_weights.is_some()),
            prefetch_data: switch(true),
            streams: divisors(self.steps() / self.run).filter(|&count| count <= most_streams).collect(),
        };
        choices.knobs()
    }

    fn packing_knobs(&self) -> &'static [&'static str] {
        if self.constant_weights.is_some() { &["winograd", "vectors"] } else { &[] }
    }

    /// Strassen's weights take 1.75 times the memory, for at best an eighth of the time.
    fn is_left_to_tuner(&self, knob: &str) -> bool {
        knob == "winograd" && self.transformed().is_halved()
    }

    fn starts(&self) -> Vec<Vec<usize>> {
        let (sums, threads) = (self.cpu.vector_registers * 3 / 4, self.cpu.threads);
        let (rows, row) = (self.row_axis().output, self.pixel_axis().output);
        let always_valid = Setting {
            winograd: 0,
            pixels: 1,
            vectors: 1,
            depth: 1,
            unroll: 1,
            filter_pieces: 1,
            item_rows: 1,
            row_pieces: MOST,
            filters_first: false,
            prefetch_weights: false,
            prefetch_data: false,
            streams: 1,
        };
        let mut starts = vec![always_valid];
        for vectors in 2..=if self.cpu.vector_registers < 32 { 3 } else { 4 } {
            let pixels =
                (1..=sums / vectors).rfind(|&rows| Tile::fits(&self.cpu, self.products, rows, vectors)).unwrap_or(1);
            let tiled = Setting {
                pixels,
                vectors,
                depth: self.steps(),
                unroll: 4,
                item_rows: rows,
                row_pieces: 1,
                prefetch_weights: true,
                prefetch_data: true,
                ..always_valid
            };
            starts.push(Setting { depth: 64, filter_pieces: MOST, filters_first: true, ..tiled });
            starts.push(Setting { item_rows: 2, row_pieces: 16, prefetch_weights: false, ..tiled });
            if self.taps() == 1 {
                // Each thread's share of the pixels: some rows, or where those are too few, a piece of each.
                let (item_rows, row_pieces) = (rows.div_ceil(threads), if rows < threads { threads } else { 1 });
                starts.push(Setting { depth: 64, filter_pieces: 4, item_rows, row_pieces, ..tiled });
            }
            if winograd::applies(self.transformed()) {
                let tiled = Setting { depth: MOST, ..tiled };
                let signal_pieces = if rows == 1 { row / 192 } else { 1 };
                starts.push(Setting { winograd: 2, filter_pieces: threads, filters_first: true, ..tiled });
                starts.push(Setting { winograd: 4, item_rows: 8, row_pieces: signal_pieces, ..tiled });
            }
        }
        // With few rows, a product does little but read its weights.
        if self.taps() == 1 && rows * row <= 2 * sums {
            starts.push(Setting {
                pixels: row.min(sums / 3),
                vectors: (sums / row).max(3),
                filter_pieces: MOST,
                item_rows: rows,
                row_pieces: 1,
                filters_first: true,
                streams: MOST_STREAMS,
                ..always_valid
            });
        }
        starts.into_iter().map(Setting::numbers).collect()
    }

    fn estimate(&self, setting: &[usize]) -> Result<Estimate, Invalid> {
        let setting = Setting::of(setting);
        let problem = self.posed(setting);
        require(
            Tile::fits(&self.cpu, self.products, setting.pixels, setting.vectors),
            "the tile does not fit the registers",
        )?;
        let breakdown = if setting.winograd > 0 { winograd::breakdown } else { direct::breakdown };
        Ok(breakdown(problem, setting)?.estimate(problem, setting))
    }

    fn build(&self, task: &Task, setting: &[usize]) -> Lowered {
        let setting = Setting::of(setting);
        let problem = self.posed(setting);
        if setting.winograd > 0 {
            winograd::build(problem, task, setting)
        } else {
            direct::build(problem, task, setting)
        }
    }
}
