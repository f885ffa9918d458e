//! Convolution and matrix product, as one problem: a matrix product is a convolution with one tap.
//!
//! Vectors lie along the filters and input numbers are broadcast, so the input may have any layout: a first layer
//! reads the image as it is. A panel is the filters of one register tile.

mod direct;
mod direct_cost;
mod model;
mod operands;
mod patch;
mod strassen;
mod winograd;
mod winograd_cost;

use std::sync::OnceLock;

use rtvm_ir::{DType, Node, Op, Operand, Precision, Task, WindowAxis};
use rtvm_kir::{Cpu, gcd};

pub use self::model::TERMS;
use self::patch::PatchAxis;
use super::rows::{self, Row};
use super::tile::{Products, Tile};
use super::weight_precision;
use crate::fused::Expression;
use crate::space::{Invalid, Template, divisors, piece_sizes, require};
use crate::view::{Axis, Reaxis};
use crate::{Estimate, Knob, Lowered};

/// The most channels of a row-major input that one run takes.
const LONGEST_RUN: usize = 16;
const MOST_STREAMS: usize = 8;

#[derive(Clone)]
pub struct Contraction {
    cpu: Cpu,
    name: &'static str,
    /// `[batch.., channel, window..]`
    input: Expression,
    /// `[batch.., filter, channel, tap..]`
    weights: Expression,
    /// `[batch.., filter, window..]`
    output: Expression,
    /// The input's, if the contraction is one of integers.
    zero_point: Option<Expression>,
    /// Whether the task's output is the sums themselves.
    stores_sums: bool,
    /// The largest magnitude that a weight can have, if the weights are constant bytes.
    largest_weight: Option<usize>,
    /// Two or more. The last runs along a row, the one before across rows.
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
    /// See [`strassen::halved`].
    half: Option<Box<Contraction>>,
    is_halved: bool,
}

/// A schedule, in the order of the knobs.
#[derive(Clone, Copy)]
struct Setting {
    /// The side of a patch of outputs in Winograd's algorithm or Strassen's, or zero for the direct one.
    winograd: usize,
    /// The register tile: outputs along a row, by vectors of filters.
    pixels: usize,
    vectors: usize,
    /// The steps that are summed before moving to the next tile, so that their weights stay in the first cache.
    depth: usize,
    unroll: usize,
    /// What one work item takes.
    item_panels: usize,
    item_rows: usize,
    item_tiles: usize,
    /// Whether consecutive work items share filters, or else pixels.
    filters_first: bool,
    /// Whether the next chunk's weights, and the next tile's input and epilogue operands, are fetched ahead.
    prefetch_weights: bool,
    prefetch_data: bool,
    /// How many far-apart stretches of the weights are read side by side. One alone does not fill the memory's bandwidth.
    streams: usize,
}

impl Contraction {
    pub fn new(task: &Task, anchor: &Node, cpu: &Cpu) -> Contraction {
        let mut input = Expression::of(task, anchor.inputs[0]);
        let mut weights = Expression::of(task, anchor.inputs[1]);
        let mut output = Expression::epilogue(task);
        let (name, groups, mut axes) = match &anchor.op {
            Op::Conv(conv) => {
                let axes = conv.window.axes(&input.shape[2..], &weights.shape[2..], &output.shape[2..]);
                weights.reaxis(Reaxis::Insert(0));
                ("cpu_conv", conv.groups, axes)
            }
            Op::MatMul(product) => {
                let rank = output.shape.len();
                for (operand, transposed) in
                    [(&mut input, product.transpose_a), (&mut weights, product.transpose_b), (&mut output, false)]
                {
                    (operand.shape.len()..rank).for_each(|_| operand.reaxis(Reaxis::Insert(0)));
                    if !transposed {
                        operand.reaxis(Reaxis::Swap(rank - 2, rank - 1));
                    }
                }
                weights.reaxis(Reaxis::Insert(rank));
                ("cpu_matmul", 1, vec![rows::pointwise(output.shape[rank - 1])])
            }
            _ => unreachable!("chosen for contractions alone"),
        };
        let batch = output.shape.len() - axes.len() - 1;
        // Rows that a window of one tap reads in order are one long row, which cuts into better tiles.
        while let [.., outer, inner] = axes[..]
            && [outer, inner].iter().all(|axis| *axis == rows::pointwise(axis.input))
            && [&input, &output].iter().all(|tensor| tensor.steps_as_one(batch + axes.len() - 1))
        {
            let at = batch + axes.len() - 1;
            [&mut input, &mut output].into_iter().for_each(|tensor| tensor.reaxis(Reaxis::Remove(at)));
            weights.reaxis(Reaxis::Remove(at + 1));
            axes.splice(axes.len() - 2.., [rows::pointwise(outer.input * inner.input)]);
        }
        if axes.len() == 1 {
            axes.insert(0, rows::pointwise(1));
            [&mut input, &mut output].into_iter().for_each(|tensor| tensor.reaxis(Reaxis::Insert(batch + 1)));
            weights.reaxis(Reaxis::Insert(batch + 2));
        }
        let zero_point = anchor.inputs.get(2).map(|&zero_point| Expression::of(task, zero_point));
        let shared_by_batch = weights.shape[..batch].iter().all(|&extent| extent == 1);
        let mut problem = Contraction {
            cpu: cpu.clone(),
            name,
            products: if zero_point.is_some() { Products::Pairs } else { Products::Floats },
            shift: 0.0,
            has_offset: false,
            in_place: None,
            constant_weights: weights.as_constant(task).filter(|_| shared_by_batch),
            precision: if zero_point.is_some() { Precision::Fp32 } else { weight_precision(task) },
            zero_point,
            stores_sums: anchor.output() == task.result(),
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
            half: None,
            is_halved: false,
        };
        if problem.is_integer() {
            problem.try_quads(task, anchor);
        }
        problem.in_place = problem.input_in_place(task);
        problem.run = match problem.in_place.as_ref().map(|(_, axes)| axes[batch]) {
            Some(Axis::Blocked { block, .. }) => gcd(block as i64, problem.steps() as i64) as usize,
            _ => divisors(problem.steps()).filter(|&run| run <= LONGEST_RUN).max().unwrap_or(1),
        };
        problem.half = strassen::halved(&problem).map(Box::new);
        problem
    }

    /// The problem that a schedule's algorithm works on.
    fn posed(&self, setting: &[usize]) -> &Contraction {
        self.half.as_deref().filter(|_| setting[0] > 0).unwrap_or(self)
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

    /// Reads a schedule, whose knobs count the pieces of the filters and of a row, so as to suit any tile.
    fn setting(&self, setting: &[usize]) -> Setting {
        let &[winograd, pixels, vectors, depth, unroll, filter_pieces, item_rows, row_pieces, ref flags @ ..] = setting
        else {
            unreachable!("there is a value for each knob")
        };
        Setting {
            winograd,
            pixels,
            vectors,
            depth,
            unroll,
            item_panels: self.filter_vectors().div_ceil(vectors).div_ceil(filter_pieces),
            item_rows,
            item_tiles: self.pixel_axis().output.div_ceil(pixels).div_ceil(row_pieces),
            filters_first: flags[0] == 1,
            prefetch_weights: flags[1] == 1,
            prefetch_data: flags[2] == 1,
            streams: flags[3],
        }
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
        let (rows, images) = (self.row_axis().output, self.images());
        // Winograd's tiles and work items run on across rows and images.
        let if_winograd = |values: Vec<usize>| values.into_iter().filter(|_| winograd::applies(self));
        let several_images = (1..5).map(|shift| 1 << shift).filter(|&count| count <= images).map(|count| count * rows);
        let most_streams = if self.constant_weights.is_some() && self.taps() == 1 { MOST_STREAMS } else { 1 };
        vec![
            Knob::new(
                "winograd",
                if_winograd(winograd::sizes(self).collect())
                    .chain(self.half.as_ref().map(|_| strassen::SIZE))
                    .chain([0]),
            ),
            Knob::new("pixels", Row::widths(row, registers - 2).chain(if_winograd((3..registers / 2 - 1).collect()))),
            Knob::new("vectors", (1..=widest.min(self.filter_vectors())).filter(|&n| n <= 4 || n % 2 == 0)),
            Knob::new("depth", divisors(self.steps() / self.run).map(|runs| runs * self.run)),
            Knob::new("unroll", divisors(self.run).filter(|&unroll| unroll <= 16)),
            Knob::new("filter_pieces", piece_counts(self.filter_vectors().div_ceil(2))),
            Knob::new("item_rows", piece_sizes(rows).chain(if_winograd(several_images.collect()))),
            Knob::new("row_pieces", piece_counts(row.div_ceil(24))),
            Knob::new("filters_first", [0, 1]),
            Knob::new("prefetch_weights", 0..=usize::from(self.constant_weights.is_some())),
            Knob::new("prefetch_data", [0, 1]),
            Knob::new("streams", divisors(self.steps() / self.run).filter(|&count| count <= most_streams)),
        ]
    }

    fn packing_knobs(&self) -> &'static [&'static str] {
        if self.constant_weights.is_some() { &["winograd", "vectors"] } else { &[] }
    }

    fn starts(&self) -> Vec<Vec<usize>> {
        let (sums, rows, all) = (self.cpu.vector_registers * 3 / 4, self.row_axis().output, 1 << 40);
        let (threads, row) = (self.cpu.threads, self.pixel_axis().output);
        // Each thread's share of the pixels: some rows, or where those are too few, a piece of each.
        let (thread_rows, thread_pieces) = (rows.div_ceil(threads), if rows < threads { threads } else { 1 });
        let signal_pieces = if rows == 1 { row / 192 } else { 1 };
        let mut starts = vec![vec![0, 1, 1, 1, 1, 1, 1, all, 0, 0, 0, 1]];
        for vectors in 2..=if self.cpu.vector_registers < 32 { 3 } else { 4 } {
            let pixels =
                (1..=sums / vectors).rfind(|&rows| Tile::fits(&self.cpu, self.products, rows, vectors)).unwrap_or(1);
            starts.push(vec![0, pixels, vectors, 64, 4, all, rows, 1, 1, 1, 1, 1]);
            starts.push(vec![0, pixels, vectors, all, 4, 1, 2, 16, 0, 0, 1, 1]);
            if self.taps() == 1 {
                starts.push(vec![0, pixels, vectors, 64, 4, 4, thread_rows, thread_pieces, 0, 1, 1, 1]);
            }
            if winograd::applies(self) {
                starts.push(vec![2, pixels, vectors, all, 4, threads, rows, 1, 1, 1, 1, 1]);
                starts.push(vec![4, pixels, vectors, all, 4, 1, 8, signal_pieces, 0, 1, 1, 1]);
            }
        }
        if self.taps() == 1 && rows * row <= 2 * sums {
            let (pixels, vectors) = (row.min(sums / 3), (sums / row).max(3));
            starts.push(vec![0, pixels, vectors, 1, 1, all, rows, 1, 1, 0, 0, MOST_STREAMS]);
        }
        starts
    }

    fn estimate(&self, setting: &[usize]) -> Result<Estimate, Invalid> {
        let problem = self.posed(setting);
        let setting = problem.setting(setting);
        require(
            Tile::fits(&self.cpu, self.products, setting.pixels, setting.vectors),
            "the tile does not fit the registers",
        )?;
        let breakdown = if setting.winograd > 0 { winograd_cost::breakdown } else { direct_cost::breakdown };
        let mut estimate = breakdown(problem, setting)?.estimate(problem, setting);
        estimate.seconds *= if problem.is_halved { strassen::HANDICAP } else { 1.0 };
        Ok(estimate)
    }

    fn build(&self, task: &Task, setting: &[usize]) -> Lowered {
        let problem = self.posed(setting);
        let setting = problem.setting(setting);
        if setting.winograd > 0 { winograd::build(problem, task, setting) } else { direct::build(self, task, setting) }
    }
}
