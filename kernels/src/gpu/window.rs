//! Windows that keep channels apart: pooling and depthwise convolution. A thread computes one vector of channels at a
//! few outputs of a row, and loads each input that they share once.

use itertools::izip;
use rtvm_ir::{Node, Task, WindowAxis};
use rtvm_kir::{BinaryOp, Builder, CHUNK_BYTES, Expr, Gpu, Index, Type, Var};

use super::cost::{self, Grid, Stream};
use super::launch::Overlap;
use super::operand::{self, Loads, Operand, Spot, main_axis, most_lanes};
use super::packed::Packed;
use super::sweep::{Sweep, powers_of_two, vector_widths};
use crate::fused::Expression;
use crate::knob::knobs;
use crate::lowered::Arguments;
use crate::packing::precision_without_tf32;
use crate::sliding::{self, Combination};
use crate::template::{Invalid, Template};
use crate::{Estimate, Knob, Lowered};

/// The most taps that are written out. Outer axes with more become loops.
const UNROLLED_TAPS: usize = 25;
const CHANNEL: usize = 1;

/// A depthwise convolution's weights.
enum Weights {
    Packed(Packed),
    Plain(Expression),
}

pub struct Window {
    gpu: Gpu,
    combination: Combination,
    weights: Option<Weights>,
    input: Expression,
    output: Expression,
    axes: Vec<WindowAxis>,
    /// Whether consecutive threads take consecutive channels, or else pixels.
    channels_first: bool,
    element_bytes: usize,
    memory_cycles: f64,
}

knobs! {
    struct Setting {
        threads: usize,
        /// The channels and the outputs of one thread.
        vector: usize,
        pixels: usize,
        overlap: Overlap,
    }
}

impl Window {
    pub fn new(task: &Task, anchor: &Node, gpu: &Gpu) -> Window {
        let (input, output) = (operand::expression(task, anchor.inputs[0]), operand::epilogue(task));
        let weights = anchor.inputs.get(1).map(|&weights| {
            let weights = operand::expression(task, weights);
            let channels_last: Vec<usize> = (1..weights.shape.len()).chain([0]).collect();
            let packed = Packed::of(task, &weights, &channels_last, 1, precision_without_tf32(task));
            packed.map_or(Weights::Plain(weights), Weights::Packed)
        });
        Window {
            gpu: gpu.clone(),
            channels_first: main_axis(&input) == Some(CHANNEL),
            element_bytes: task.output.storage.size(),
            memory_cycles: cost::memory_cycles(task, gpu),
            combination: Combination::of(&anchor.op),
            axes: sliding::axes(&task.graph, anchor),
            weights,
            input,
            output,
        }
    }

    fn pixel_axis(&self) -> &WindowAxis {
        &self.axes[self.axes.len() - 1]
    }

    /// Over the output, with each thread's pixels as one.
    fn sweep(&self, setting: Setting) -> Sweep {
        let (mut shape, last) = (self.output.shape.clone(), self.axes.len() + 1);
        shape[last] = shape[last].div_ceil(setting.pixels);
        Sweep::along(&shape, if self.channels_first { CHANNEL } else { last }, setting.vector)
    }

    /// The taps of the axes from this one on.
    fn taps(&self, from: usize) -> usize {
        self.axes[from..].iter().map(|axis| axis.kernel).product()
    }

    /// For an average, how many taps it counts at an output.
    fn count(&self, b: &mut Builder, ty: Type, output: &[Index]) -> Option<Var> {
        let taps = self.combination.counted_taps(b, &self.axes, &output[2..])?;
        let count = taps.into_iter().fold(Index::from(1), |count, (first, end)| b.product(&count, &(end - first)));
        Some(b.define(ty, Expr::FromIndex(count)))
    }
}

impl Template for Window {
    fn name(&self) -> &'static str {
        if self.weights.is_some() { "gpu_depthwise" } else { "gpu_pool" }
    }

    fn version(&self) -> u32 {
        1
    }

    fn knobs(&self) -> Vec<Knob> {
        let lanes = most_lanes(&self.input, CHANNEL).min(most_lanes(&self.output, CHANNEL));
        let choices = Choices {
            threads: powers_of_two(32, 256).collect(),
            vector: vector_widths(if self.channels_first { lanes } else { 1 }, self.element_bytes),
            pixels: [1, 2, 3, 4, 7].into_iter().filter(|&pixels| pixels <= self.pixel_axis().output).collect(),
            overlap: Overlap::choices(&self.gpu),
        };
        choices.knobs()
    }

    fn starts(&self) -> Vec<Vec<usize>> {
        let start = |(vector, pixels)| Setting { threads: 128, vector, pixels, overlap: Overlap::Early }.numbers();
        [(4, 1), (8, 4)].map(start).into()
    }

    fn estimate(&self, setting: &[usize]) -> Result<Estimate, Invalid> {
        let (setting @ Setting { threads, vector: lanes, pixels, overlap }, axis) =
            (Setting::of(setting), self.pixel_axis());
        let (taps, bytes) = (self.taps(0), lanes * self.element_bytes);
        let columns = sliding::span(axis, pixels).min(pixels * axis.kernel);
        let inputs = taps / axis.kernel * columns;
        let loads = inputs + if self.weights.is_some() { taps } else { 0 };
        let accesses = (loads + pixels * self.output.all_axes().count()) * bytes.div_ceil(CHUNK_BYTES);
        let arithmetic = lanes * (loads * self.input.cost + pixels * (taps + self.output.cost));
        let registers = 32 + lanes * (pixels + columns.min(8));
        let stream = Stream {
            grid: Grid { blocks: self.sweep(setting).vectors().div_ceil(threads), threads, registers, shared_bytes: 0 },
            overlap,
            instructions: (40 + 3 * accesses + arithmetic) as f64,
            accesses: accesses as f64,
            waits: 1.0 + loads as f64 / 16.0,
            near_bytes: ((loads + pixels) * bytes) as f64,
            // The first cache catches much of what neighbouring threads share.
            far_bytes: (inputs as f64 / 2.0 + pixels as f64) * bytes as f64,
            memory_cycles: self.memory_cycles,
        };
        stream.estimate(&self.gpu)
    }

    fn build(&self, task: &Task, setting: &[usize]) -> Lowered {
        let setting @ Setting { threads, vector: lanes, pixels, overlap } = Setting::of(setting);
        let (sweep, mut arguments) = (self.sweep(setting), Arguments::new(task));
        let mut builder = Builder::new(self.kernel_name(), sweep.vectors().div_ceil(threads), threads);
        let (b, ty) = (&mut builder, Type::f32(lanes));
        let weights = self.weights.as_ref().map(|weights| match weights {
            Weights::Packed(packed) => Operand::packed(b, &mut arguments, packed),
            Weights::Plain(weights) => Operand::bind(b, &mut arguments, weights),
        });
        let [input, output] = [&self.input, &self.output].map(|tensor| Operand::bind(b, &mut arguments, tensor));
        let position = b.item() * threads + b.thread();
        let first = sweep.coordinates(b, &position);
        let (last, outer) = first.split_last().expect("a window has axes");
        let pixel = |pixel| ([outer, &[last * pixels + pixel]].concat(), b.constant(ty, self.combination.identity()));
        let writer = Writer { window: self, input, weights, lanes, totals: (0..pixels).map(pixel).collect() };

        overlap.wait(b);
        let mut loads = Loads::default();
        writer.accumulate(b, &[], &mut loads);
        let fetch = |(at, _): &(Vec<Index>, Var)| output.fetch(b, Spot::new(at.clone(), CHANNEL, lanes), &mut loads);
        let fetched: Vec<_> = writer.totals.iter().map(fetch).collect();
        for (fetched, (at, total)) in fetched.iter().zip(&writer.totals) {
            let result = self.count(b, ty, at).map_or(*total, |count| b.binary(BinaryOp::Div, *total, count));
            output.finish(b, fetched, Some(result));
        }
        arguments.finish([builder])
    }
}

struct Writer<'a> {
    window: &'a Window,
    input: Operand<'a>,
    weights: Option<Operand<'a>>,
    lanes: usize,
    /// Each of the thread's outputs: its coordinates and its running total.
    totals: Vec<(Vec<Index>, Var)>,
}

impl Writer<'_> {
    /// Takes in every tap whose outer coordinates are `taps`.
    fn accumulate(&self, b: &mut Builder, taps: &[Index], loads: &mut Loads) {
        let Some(axis) = self.window.axes.get(taps.len()) else { return self.tap(b, taps, loads) };
        if self.window.taps(taps.len()) <= UNROLLED_TAPS {
            (0..axis.kernel).for_each(|tap| self.accumulate(b, &[taps, &[tap.into()]].concat(), loads));
        } else {
            b.repeat(axis.kernel, |b, tap| self.accumulate(b, &[taps, &[tap]].concat(), &mut Loads::default()));
        }
    }

    fn tap(&self, b: &mut Builder, taps: &[Index], loads: &mut Loads) {
        let weight = self.weights.as_ref().map(|weights| {
            let coordinates = [&[self.totals[0].0[CHANNEL].clone(), 0.into()], taps].concat();
            weights.load(b, Spot::new(coordinates, 0, self.lanes), loads, None)
        });
        for (output, total) in &self.totals {
            let spot = Spot::new(read_by(&self.window.axes, output, taps), CHANNEL, self.lanes);
            let value = self.input.load(b, spot, loads, Some(self.window.combination.identity()));
            self.window.combination.take(b, *total, value, weight);
        }
    }
}

/// The coordinates that a tap reads for the output at `[image, channel, position..]`.
pub fn read_by(axes: &[WindowAxis], output: &[Index], taps: &[Index]) -> Vec<Index> {
    let read = izip!(axes, &output[2..], taps).map(|(axis, at, tap)| sliding::source(axis, at, tap));
    output[..2].iter().cloned().chain(read).collect()
}
