//! Attention in one kernel. A block takes some queries of one head, and the keys and values a slice at a time. Scores
//! never leave the chip: each row keeps its largest score so far, and rescales its sums when that grows.

mod kernel;

use rtvm_ir::{Graph, Node, Task};
use rtvm_kir::{Gpu, WARP};

use super::cost::{self, CACHE_LATENCY, FETCH_CYCLES, Grid, SCHEDULERS, overlapped};
use super::launch::Overlap;
use super::operand;
use super::sweep::powers_of_two;
use super::tile::{Engine, Extents, Feed, most_multiplies};
use crate::fused::Expression;
use crate::knob::knobs;
use crate::template::{Invalid, Template, require};
use crate::{Estimate, Knob, Lowered};

/// A block holds whole rows of the queries and the keys, which takes this much shared memory for each element of a row.
const MOST_DEPTH: usize = 256;
const BYTES_FOR_DEPTH: usize = 128;
/// The operands, by number.
const QUERIES: usize = 0;
const KEYS: usize = 1;
const VALUES: usize = 2;

pub fn supports(gpu: &Gpu, graph: &Graph, node: &Node) -> Result<(), String> {
    let most = MOST_DEPTH.min(gpu.shared_per_block / BYTES_FOR_DEPTH);
    match graph.ty(node.inputs[QUERIES]).extents().last() {
        Some(&depth) if depth > most => Err(format!("a head of {depth} is wider than {most}")),
        _ => Ok(()),
    }
}

pub struct Attention {
    gpu: Gpu,
    engine: Engine,
    op: rtvm_ir::Attention,
    /// The queries, keys and values, and the mask if there is one. All have the output's leading axes.
    operands: Vec<Expression>,
    output: Expression,
    /// The values are transposed on their way, so that chunks lie along the keys.
    feeds: [Feed; 3],
    heads: Vec<usize>,
    queries: usize,
    keys: usize,
    /// Of a query, and of a value.
    depth: usize,
    width: usize,
    memory_cycles: f64,
}

knobs! {
    struct Setting {
        warps: usize,
        /// The queries of one warp.
        warp_rows: usize,
        /// The keys of a slice.
        keys: usize,
        /// The columns of the values that one block takes.
        columns: usize,
        overlap: Overlap,
    }
}

impl Setting {
    fn rows(self) -> usize {
        self.warp_rows * self.warps
    }
}

impl Attention {
    pub fn new(task: &Task, anchor: &Node, op: rtvm_ir::Attention, gpu: &Gpu) -> Attention {
        let (output, engine) = (operand::epilogue(task), Engine::new(gpu, task.precision));
        let rank = output.shape.len();
        let (heads, queries, width) =
            (output.shape[..rank - 2].to_vec(), output.shape[rank - 2], output.shape[rank - 1]);
        let mut operands: Vec<_> = anchor.inputs.iter().map(|&value| operand::expression(task, value)).collect();
        operands.iter_mut().for_each(|operand| operand::broadcast(operand, rank, &heads));
        let (keys, depth) = (operands[KEYS].shape[rank - 2], operands[KEYS].shape[rank - 1]);
        operands[VALUES + 1..].iter_mut().for_each(|mask| mask.shape[rank - 2..].copy_from_slice(&[queries, keys]));
        let along = [(Some(rank - 1), depth), (Some(rank - 1), depth), (Some(rank - 2), keys)];
        let feeds = [QUERIES, KEYS, VALUES].map(|at| Feed::new(task, gpu, engine.scalars[0], &operands[at], along[at]));
        let memory_cycles = cost::memory_cycles(task, gpu);
        Attention {
            gpu: gpu.clone(),
            engine,
            op,
            operands,
            output,
            feeds,
            heads,
            queries,
            keys,
            depth,
            width,
            memory_cycles,
        }
    }

    /// The blocks as `[head, tile of queries, tile of columns]`.
    fn blocks(&self, setting: Setting) -> [usize; 3] {
        [self.heads.iter().product(), self.queries.div_ceil(setting.rows()), self.width.div_ceil(setting.columns)]
    }

    fn slices(&self, setting: Setting) -> usize {
        self.keys.div_ceil(setting.keys)
    }

    /// What shared memory holds of the queries, the keys, the values, and the weights that the softmax gives.
    fn extents(&self, setting: Setting) -> [Extents; 4] {
        let (chunk, slots) = (self.engine.chunk(), self.slices(setting).min(2));
        let (of_depth, of_keys) =
            (self.depth.div_ceil(chunk).next_multiple_of(self.engine.grain()[2]), setting.keys / chunk);
        [
            (1, setting.rows(), of_depth),
            (slots, setting.keys, of_depth),
            (slots, setting.columns, of_keys),
            (1, setting.rows(), of_keys),
        ]
        .map(|(slots, rows, chunks)| Extents { slots, rows, chunks })
    }

    /// The tile of a warp and the steps along the depth, for the scores and for the results.
    fn products(&self, setting: Setting) -> [([usize; 2], usize); 2] {
        let [_, keys, values, _] = self.extents(setting);
        [keys, values].map(|right| ([setting.warp_rows, right.rows], right.chunks / self.engine.grain()[2]))
    }

    fn grid(&self, setting: Setting) -> Grid {
        let (engine, extents, threads) = (self.engine, self.extents(setting), setting.warps * WARP);
        let held = |at: usize| self.feeds[at].registers(extents[at].passes(threads)) + 2 * extents[at].passes(threads);
        let scores = setting.warp_rows * setting.keys / WARP * (self.operands.len() - VALUES);
        let fragments: usize = engine.fragments([setting.warp_rows, setting.keys.max(setting.columns)]).iter().sum();
        let looping = scores
            + setting.warp_rows * setting.columns / WARP
            + if engine.cuts() { 8 } else { 6 } * fragments
            + held(KEYS)
            + held(VALUES);
        Grid {
            blocks: self.blocks(setting).iter().product(),
            threads,
            registers: 48 + setting.warp_rows + looping,
            shared_bytes: extents.iter().map(|extents| extents.bytes()).sum::<usize>()
                + self.gpu.shuffle_bytes(threads),
        }
    }
}

impl Template for Attention {
    fn name(&self) -> &'static str {
        if self.engine.is_tensor { "gpu_attention_tensor" } else { "gpu_attention" }
    }

    fn version(&self) -> u32 {
        1
    }

    fn knobs(&self) -> Vec<Knob> {
        let [rows, columns, _] = self.engine.grain();
        let up_to = |least: usize, most: usize, extent: usize| {
            powers_of_two(least, extent.next_power_of_two().clamp(least, most))
        };
        let whole_width = self.width.next_multiple_of(columns).min(128);
        let choices = Choices {
            warps: powers_of_two(1, 8).collect(),
            warp_rows: up_to(rows, 32, self.queries).collect(),
            keys: up_to(columns, 64, self.keys).collect(),
            columns: powers_of_two(columns, whole_width).chain([whole_width]).collect(),
            overlap: Overlap::choices(&self.gpu),
        };
        choices.knobs()
    }

    fn starts(&self) -> Vec<Vec<usize>> {
        let usual = Setting { warps: 4, warp_rows: 16, keys: 32, columns: 64, overlap: Overlap::Late };
        let smallest = Setting { warps: 2, warp_rows: 1, keys: 1, columns: 1, ..usual };
        [usual, Setting { warps: 8, warp_rows: 8, ..usual }, smallest].map(Setting::numbers).into()
    }

    fn estimate(&self, setting: &[usize]) -> Result<Estimate, Invalid> {
        let (setting, gpu, engine) = (Setting::of(setting), &self.gpu, self.engine);
        let (grid, extents) = (self.grid(setting), self.extents(setting));
        grid.check(gpu)?;
        let (mut multiplies, mut fragments) = (0, 0);
        for (tile, steps) in self.products(setting) {
            multiplies += steps * engine.multiplies(tile);
            fragments += steps * engine.fragments(tile).iter().sum::<usize>();
        }
        require(multiplies <= most_multiplies(gpu), "the main loop is too long")?;
        let loads = [QUERIES, KEYS, VALUES].map(|at| self.feeds[at].loads(extents[at].passes(grid.threads)));
        let (scores, sums) = (setting.warp_rows * setting.keys / WARP, setting.warp_rows * setting.columns / WARP);
        let softmax = scores * (4 + 2 * self.operands.len()) + sums + 4 * setting.warp_rows;
        let others =
            (fragments * if engine.cuts() { 9 } else { 1 } + 4 * (loads[KEYS] + loads[VALUES]) + softmax) as f64;
        let busy = engine.busy_cycles(multiplies as f64, 0.0) + others;
        let shared = (fragments as f64 * engine.fragment_cycles()
            + (2 * (loads[KEYS] + loads[VALUES]) + scores) as f64)
            * setting.warps as f64;
        let bytes = (setting.keys
            * (self.depth * self.feeds[KEYS].element_bytes + setting.columns * self.feeds[VALUES].element_bytes))
            as f64;

        let (share, resident) = (grid.share(gpu), grid.resident(gpu));
        let (blocks, warps) = (resident as f64, (resident * setting.warps).div_ceil(SCHEDULERS) as f64);
        let serial = 1.3 * busy + 300.0;
        let trip =
            overlapped(&[warps * busy, blocks * shared, blocks * bytes / grid.cache_rate(gpu), serial, CACHE_LATENCY]);
        let ends =
            2.0 * CACHE_LATENCY + 3.0 * (100 + 6 * loads.iter().sum::<usize>() + sums * (4 + self.output.cost)) as f64;
        let waves = share.div_ceil(resident) as f64;
        let working = waves * (self.slices(setting) as f64 * trip + ends);
        let start =
            cost::launch_cycles(gpu, setting.overlap, Overlap::Late) + FETCH_CYCLES * (multiplies as f64 + others);
        let features = [grid.blocks as f64, grid.registers as f64, blocks, waves, busy, shared, trip, ends];
        Ok(cost::estimate(gpu, start + overlapped(&[working, self.memory_cycles]), &features))
    }

    fn build(&self, task: &Task, setting: &[usize]) -> Lowered {
        kernel::build(task, self, Setting::of(setting))
    }
}
