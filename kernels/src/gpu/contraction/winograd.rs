//! Winograd's algorithm for 3x3 convolutions in fp32, as a choice beside the direct one.
//!
//! One kernel transforms the input's patches, the contraction template multiplies them with the transformed weights at
//! each position of a patch, and a last kernel transforms the products and applies the epilogue. That saves up to three
//! quarters of the arithmetic for more traffic with memory, so it pays where channels are many.

use itertools::iproduct;
use rtvm_ir::{DType, Graph, MatMul, Precision, Task, TensorType};
use rtvm_kir::{Access, BufferId, Builder, Index, Mask, Memory, Scalar, Type, Var};

use super::{Contraction, Setting};
use crate::cook_toom::CookToom;
use crate::gpu::cost::{self, Grid, Stream};
use crate::gpu::launch::Overlap;
use crate::gpu::operand::{Loads, Operand, Spot};
use crate::gpu::sweep::spread;
use crate::lowered::Arguments;
use crate::packing::{CHANNEL, FILTER, SourceAxis, TAP};
use crate::template::{Invalid, Template};
use crate::{Estimate, Knob, Lowered, Packing, Role};

const TAPS: usize = 3;
/// The outputs along a side of a patch.
const SIZES: [usize; 2] = [2, 4];
/// With fewer channels or filters, the transforms cost more than they save.
const FEWEST_CHANNELS: usize = 16;
/// Of a block that transforms. A thread takes one channel of one patch.
const THREADS: usize = 64;
/// Of the input and the output.
const CHANNEL_AXIS: usize = 1;

pub struct Convolution {
    direct: Contraction,
    /// The task's input that holds the weights.
    weights: usize,
    patchings: [Patching; 2],
}

struct Patching {
    size: usize,
    transform: CookToom,
    /// The patches as `[image, down, across]`.
    patches: [usize; 3],
    /// `[position, patch, channel]` times `[position, filter, channel]`.
    task: Task,
    products: Contraction,
}

/// The direct template, with Winograd's algorithm as a first knob if that applies.
pub fn offered(task: &Task, direct: Contraction) -> Box<dyn Template> {
    let problem = &direct.problem;
    let is_plain = |axes: &[rtvm_ir::WindowAxis]| {
        axes.len() == 2 && axes.iter().all(|axis| (axis.kernel, axis.stride, axis.dilation) == (TAPS, 1, 1))
    };
    let applies = task.precision == Precision::Fp32
        && direct.engine.sums() == Scalar::F32
        && problem.window.as_deref().is_some_and(is_plain)
        && problem.plane_count() == 1
        && problem.depth[0].min(problem.columns) >= FEWEST_CHANNELS;
    match problem.weights.as_constant(task).filter(|_| applies) {
        Some(weights) => {
            Box::new(Convolution { patchings: SIZES.map(|size| Patching::new(&direct, size)), direct, weights })
        }
        None => Box::new(direct),
    }
}

impl Patching {
    fn new(Contraction { problem, gpu, .. }: &Contraction, size: usize) -> Patching {
        let transform = CookToom::new(size, TAPS);
        let patches = [problem.rows[0], problem.rows[1].div_ceil(size), problem.rows[2].div_ceil(size)];
        let mut graph = Graph::new();
        let operands = [("patches", patches.iter().product()), ("weights", problem.columns)].map(|(name, rows)| {
            graph.add_input(name, TensorType::new(DType::F32, [transform.inputs().pow(2), rows, problem.depth[0]]))
        });
        let product = graph.add("products", MatMul { transpose_a: false, transpose_b: true }, &operands);
        graph.add_output("products", product.expect("the depths agree"));
        let task = Task::plain(graph);
        Patching { products: Contraction::new(&task, &task.graph.nodes[0], gpu), size, transform, patches, task }
    }

    fn positions(&self) -> usize {
        self.transform.inputs().pow(2)
    }

    /// The threads of a transform of so many channels, and so the elements at each position.
    fn plane(&self, channels: usize) -> usize {
        self.patches.iter().product::<usize>() * channels
    }

    /// For the transform of so many channels, of which each element costs so many instructions besides.
    fn seconds(&self, channels: usize, cost: usize, overlap: Overlap) -> Result<f64, Invalid> {
        let (gpu, positions, plane) = (&self.products.gpu, self.positions(), self.plane(channels));
        let accesses = positions + self.size.pow(2);
        let bytes = accesses * size_of::<f32>();
        let stream = Stream {
            grid: Grid {
                blocks: plane.div_ceil(THREADS),
                threads: THREADS,
                registers: 40 + positions,
                shared_bytes: 0,
            },
            overlap,
            instructions: (40 + positions * (10 + cost)) as f64,
            accesses: accesses as f64,
            waits: 2.0,
            near_bytes: bytes as f64,
            far_bytes: bytes as f64,
            memory_cycles: cost::transfer_cycles((plane * bytes).saturating_sub(gpu.l2 / 2), gpu),
        };
        Ok(stream.estimate(gpu)?.seconds)
    }

    /// Starts the kernel of a transform, whose transformed values lie in `memory`.
    fn start(&self, name: &str, channels: usize, memory: Memory) -> (Builder, Thread) {
        let plane = self.plane(channels);
        let mut b = Builder::new(name, plane.div_ceil(THREADS), THREADS);
        let buffer = b.buffer("transformed", Scalar::F32, self.positions() * plane, memory);
        let number = b.item() * THREADS + b.thread();
        let at = spread(&mut b, &number, &[&self.patches[..], &[channels]].concat());
        let corner = [at[0].clone(), at[3].clone(), &at[1] * self.size, &at[2] * self.size];
        (b, Thread { buffer, plane, number, corner })
    }

    /// Transforms the rows of a square of values and then its columns, which leaves a square of this side.
    fn both_ways(
        &self,
        b: &mut Builder,
        square: Vec<Var>,
        side: usize,
        transform: impl Fn(&mut Builder, &[Var], &mut dyn FnMut(&mut Builder, usize, Var)),
    ) -> Vec<Var> {
        let inputs = self.transform.inputs();
        // Each pass also transposes.
        [inputs, side].into_iter().fold(square, |values, lines| {
            let mut results = vec![values[0]; lines * side];
            for (line, values) in values.chunks(inputs).enumerate() {
                transform(b, values, &mut |_, at, value| results[at * lines + line] = value);
            }
            results
        })
    }
}

/// One thread of a transform.
struct Thread {
    buffer: BufferId,
    plane: usize,
    number: Index,
    /// The first output of its patch, as `[image, channel, row, column]`.
    corner: [Index; 4],
}

impl Thread {
    fn at(&self, position: usize) -> Access {
        self.buffer.at(&self.number + position * self.plane).masked(Mask::If(self.number.below(self.plane)))
    }

    fn spot(&self, down: i64, across: i64) -> Spot {
        let [image, channel, row, column] = self.corner.clone();
        Spot::new(vec![image, channel, row + down, column + across], CHANNEL_AXIS, 1)
    }
}

impl Convolution {
    fn patching(&self, setting: &[usize]) -> Option<&Patching> {
        self.patchings.iter().find(|patching| patching.size == setting[0])
    }

    /// As `[position, filter, channel]`.
    fn packing(&self, patching: &Patching) -> Packing {
        let (filters, channels, taps) = (self.direct.problem.columns, self.direct.problem.depth[0], TAPS * TAPS);
        let source = SourceAxis::of_weights(filters, channels, taps);
        let axes = [(1, FILTER, filters), (taps, TAP, 1), (filters, FILTER, 1), (channels, CHANNEL, 1)];
        Packing::new(&source, &axes, Precision::Fp32)
            .with_taps_transformed([(); 2].map(|()| patching.transform.weights_matrix()))
    }

    fn transform_input(
        &self,
        arguments: &mut Arguments,
        patching: &Patching,
        argument: usize,
        overlap: Overlap,
    ) -> Builder {
        let (problem, side) = (&self.direct.problem, patching.transform.inputs());
        let (mut builder, thread) =
            patching.start("transform_input", problem.depth[0], Memory::Global { argument, writable: true });
        let (b, mut loads) = (&mut builder, Loads::default());
        let input = Operand::bind(b, arguments, &problem.input);
        let reach = |axis: usize| {
            let padding = problem.window.as_ref().expect("it is a convolution")[axis].pad_begin as i64;
            -padding..side as i64 - padding
        };
        overlap.wait(b);
        let load = |(down, across)| input.load(b, thread.spot(down, across), &mut loads, Some(0.0));
        let patch = iproduct!(reach(0), reach(1)).map(load).collect();
        let transformed =
            patching.both_ways(b, patch, side, |b, line, put| patching.transform.transform_input(b, line, put));
        transformed.into_iter().enumerate().for_each(|(position, value)| b.store(thread.at(position), value));
        builder
    }

    fn transform_output(
        &self,
        arguments: &mut Arguments,
        patching: &Patching,
        argument: usize,
        overlap: Overlap,
    ) -> Builder {
        let (problem, side) = (&self.direct.problem, patching.size);
        let (mut builder, thread) =
            patching.start("transform_output", problem.columns, Memory::Global { argument, writable: false });
        let (b, mut loads) = (&mut builder, Loads::default());
        let output = Operand::bind(b, arguments, &problem.output);
        overlap.wait(b);
        let products = (0..patching.positions()).map(|position| b.load(Type::f32(1), thread.at(position))).collect();
        let results =
            patching.both_ways(b, products, side, |b, line, put| patching.transform.transform_output(b, line, put));
        let fetch = |(down, across)| output.fetch(b, thread.spot(down, across), &mut loads);
        let fetched: Vec<_> = iproduct!(0..side as i64, 0..side as i64).map(fetch).collect();
        fetched.iter().zip(results).for_each(|(fetched, result)| output.finish(b, fetched, Some(result)));
        builder
    }
}

/// The transforms are short, and leave room for the next kernel.
fn overlap_of_transforms(setting: &[usize]) -> Overlap {
    if Setting::of(&setting[1..]).overlap == Overlap::Off { Overlap::Off } else { Overlap::Early }
}

impl Template for Convolution {
    fn name(&self) -> &'static str {
        self.direct.name()
    }

    fn version(&self) -> u32 {
        self.direct.version()
    }

    fn knobs(&self) -> Vec<Knob> {
        [vec![Knob::new("winograd", [0].into_iter().chain(SIZES))], self.direct.knobs()].concat()
    }

    fn packing_knobs(&self) -> &[&'static str] {
        &["winograd"]
    }

    fn starts(&self) -> Vec<Vec<usize>> {
        self.direct.starts().into_iter().map(|start| [vec![0], start].concat()).collect()
    }

    /// No GPU has yet timed it against the direct algorithm.
    fn is_left_to_tuner(&self, knob: &str) -> bool {
        knob == "winograd"
    }

    fn estimate(&self, setting: &[usize]) -> Result<Estimate, Invalid> {
        let Some(patching) = self.patching(setting) else { return self.direct.estimate(&setting[1..]) };
        let (problem, overlap) = (&self.direct.problem, overlap_of_transforms(setting));
        let mut estimate = patching.products.estimate(&setting[1..])?;
        estimate.seconds += patching.seconds(problem.depth[0], problem.input.cost, overlap)?;
        estimate.seconds += patching.seconds(problem.columns, problem.output.cost, overlap)?;
        Ok(estimate)
    }

    fn build(&self, task: &Task, setting: &[usize]) -> Lowered {
        let Some(patching) = self.patching(setting) else { return self.direct.build(task, &setting[1..]) };
        let (problem, overlap) = (&self.direct.problem, overlap_of_transforms(setting));
        let Lowered { buffers, stages: multiplying } = patching.products.build(&patching.task, &setting[1..]);
        let [patches, products] = [Role::Input(0), Role::Output]
            .map(|wanted| buffers.iter().position(|role| *role == wanted).expect("a product has both"));
        let workspace =
            |channels| Role::Workspace { bytes: patching.positions() * patching.plane(channels) * size_of::<f32>() };
        let own = |role| match role {
            Role::Input(0) => workspace(problem.depth[0]),
            Role::Input(_) => Role::Packed { input: self.weights, packing: self.packing(patching) },
            Role::Output => workspace(problem.columns),
            of_split => of_split,
        };
        let mut arguments = Arguments::after(task, buffers.into_iter().map(own).collect());
        let first = self.transform_input(&mut arguments, patching, patches, overlap);
        let last = self.transform_output(&mut arguments, patching, products, overlap);
        let mut lowered = arguments.finish([first, last]);
        lowered.stages.splice(1..1, multiplying);
        lowered
    }
}
