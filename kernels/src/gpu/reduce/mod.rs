//! Reductions over any axes, softmax and norms. A team of threads shares each result: every member takes some of the
//! elements, and the members' totals are combined in a fixed order.

mod team;

use rtvm_ir::{Node, Op, Task};
use rtvm_kir::{Builder, CHUNK_BYTES, Gpu, WARP};

use super::cost::{self, Grid, SECTOR_BYTES, Stream};
use super::launch::Overlap;
use super::operand::{self, Operand, Spot, main_axis, most_lanes};
use super::sweep::{Sweep, powers_of_two, vector_widths};
use crate::fused::Expression;
use crate::knob::knobs;
use crate::lowered::Arguments;
use crate::template::{Invalid, Template, require};
use crate::{Estimate, Knob, Lowered, reduction};
pub use team::with_total;
use team::{BATCH, Team};

pub struct Reduction {
    gpu: Gpu,
    op: Op,
    input: Expression,
    /// Over the input's axes.
    output: Expression,
    /// The input's shape with one in place of the reduced extents, and of the others.
    kept: Vec<usize>,
    reduced: Vec<usize>,
    /// Where vectors lie.
    axis: usize,
    element_bytes: usize,
    memory_cycles: f64,
}

knobs! {
    struct Setting {
        /// Of a block, and of a team.
        threads: usize,
        team: usize,
        /// The lanes of a vector.
        vector: usize,
        overlap: Overlap,
    }
}

impl Reduction {
    pub fn new(task: &Task, anchor: &Node, gpu: &Gpu) -> Reduction {
        let (mut input, mut output) = (operand::expression(task, anchor.inputs[0]), operand::epilogue(task));
        let is_reduced = reduction::align(&anchor.op, &mut input, &mut output);
        let [kept, reduced] = [false, true].map(|wanted| {
            let extent = |(&is_reduced, &extent)| if is_reduced == wanted { extent } else { 1 };
            is_reduced.iter().zip(&input.shape).map(extent).collect()
        });
        Reduction {
            gpu: gpu.clone(),
            axis: main_axis(&input).unwrap_or(is_reduced.len() - 1),
            element_bytes: input.inputs.first().map_or(size_of::<f32>(), |(at, _)| task.inputs[*at].storage.size()),
            memory_cycles: cost::memory_cycles(task, gpu),
            op: anchor.op.clone(),
            input,
            output,
            kept,
            reduced,
        }
    }

    /// Whether a vector's lanes belong to one result. The members of a team are then consecutive threads.
    fn reduces_lanes(&self) -> bool {
        self.reduced[self.axis] > 1
    }

    /// Over the results, and over the elements of one.
    fn sweeps(&self, lanes: usize) -> [Sweep; 2] {
        [&self.kept, &self.reduced].map(|shape| Sweep::along(shape, self.axis, lanes))
    }

    /// How many threads lie between one member of a team and the next.
    fn spacing(&self, setting: Setting) -> usize {
        if self.reduces_lanes() { 1 } else { setting.threads / setting.team }
    }
}

impl Template for Reduction {
    fn name(&self) -> &'static str {
        match self.op {
            Op::Softmax(_) => "gpu_softmax",
            Op::Norm(_) => "gpu_norm",
            _ => "gpu_reduce",
        }
    }

    fn version(&self) -> u32 {
        1
    }

    fn knobs(&self) -> Vec<Knob> {
        let tensors = [&self.input, &self.output].into_iter().filter(|tensor| tensor.shape[self.axis] > 1);
        let lanes = tensors.map(|tensor| most_lanes(tensor, self.axis)).min().unwrap_or(1);
        let choices = Choices {
            threads: powers_of_two(32, 512).collect(),
            team: powers_of_two(1, self.reduced.iter().product::<usize>().next_power_of_two().min(512)).collect(),
            vector: vector_widths(lanes, self.element_bytes),
            overlap: Overlap::choices(&self.gpu),
        };
        choices.knobs()
    }

    fn starts(&self) -> Vec<Vec<usize>> {
        let start = |(threads, team)| Setting { threads, team, vector: 4, overlap: Overlap::Early }.numbers();
        [(128, 1), (128, 32), (512, 512)].map(start).into()
    }

    fn estimate(&self, setting: &[usize]) -> Result<Estimate, Invalid> {
        let setting @ Setting { threads, team, vector: lanes, overlap } = Setting::of(setting);
        require(team <= threads, "a team is larger than its block")?;
        let [results, elements] = self.sweeps(lanes).map(|sweep| sweep.vectors());
        let (trips, bytes, spacing) = (elements.div_ceil(team), lanes * self.element_bytes, self.spacing(setting));
        let (passes, arithmetic) = match self.op {
            Op::Softmax(_) | Op::Norm(_) => (3, 8 + self.output.cost),
            _ => (1, 2),
        };
        let loads = trips * if trips <= BATCH { 1 } else { passes };
        let together = bytes * if self.reduces_lanes() { team } else { spacing };
        let moved = (loads * bytes) as f64 * (SECTOR_BYTES / together as f64).max(1.0);
        let warps = (spacing * team / spacing.max(WARP)).max(1);
        let combining = (team.ilog2() as usize * 4 + warps) * if self.reduces_lanes() { 1 } else { lanes };
        let each = 8 + lanes * (self.input.cost + arithmetic);
        let stream = Stream {
            grid: Grid {
                blocks: results.div_ceil(threads / team),
                threads,
                registers: 32 + lanes * trips.min(BATCH),
                shared_bytes: self.gpu.shuffle_bytes(threads)
                    + if warps > 1 { 2 * threads * lanes * size_of::<f32>() } else { 0 },
            },
            overlap,
            instructions: (30 + trips * each + passes * combining + lanes * (10 + self.output.cost)) as f64,
            accesses: (loads * bytes.div_ceil(CHUNK_BYTES) + warps) as f64,
            waits: loads.div_ceil(BATCH) as f64 + 0.5,
            near_bytes: moved,
            far_bytes: moved,
            memory_cycles: self.memory_cycles,
        };
        stream.estimate(&self.gpu)
    }

    fn build(&self, task: &Task, setting: &[usize]) -> Lowered {
        let setting @ Setting { threads, team, vector: lanes, overlap } = Setting::of(setting);
        let ([results, elements], mut arguments) = (self.sweeps(lanes), Arguments::new(task));
        let mut builder = Builder::new(self.kernel_name(), results.vectors().div_ceil(threads / team), threads);
        let b = &mut builder;
        let [input, output] = [&self.input, &self.output].map(|tensor| Operand::bind(b, &mut arguments, tensor));
        let (thread, spacing) = (b.thread(), self.spacing(setting));
        let [outer, member, inner] = &b.unflatten(&thread, &[threads / team / spacing, team, spacing])[..] else {
            unreachable!("there are three extents")
        };
        let position = b.item() * (threads / team) + outer + inner;
        let result = Spot::new(results.coordinates(b, &position), self.axis, lanes);
        let result = result.guarded(position.below(results.vectors()));
        let team = Team { reduction: self, setting, elements, result, member: member.clone() };
        overlap.wait(b);
        match self.op {
            Op::Reduce(ref reduce) => team.reduce(b, reduce.op, &input, &output),
            Op::Norm(norm) => team.normalise(b, norm, &input, &output),
            _ => team.softmax(b, &input, &output),
        }
        arguments.finish([builder])
    }
}
