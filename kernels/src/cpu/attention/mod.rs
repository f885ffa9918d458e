//! Attention in one kernel, with an online softmax. A work item takes some queries of one head through the keys, chunk
//! by chunk and a block of queries at a time, so the scores never leave the cache.
//!
//! Scores are held with the keys along the vectors, as masks are. A chunk's keys are transposed once for all the
//! item's queries. For very few queries that would not pay, and keys and values are read where they lie.

mod operands;
mod softmax;
mod writer;

use rtvm_ir::{Attention as Operator, Node, Task};
use rtvm_kir::{Builder, Cpu, Index};

use self::operands::Panel;
use super::cost;
use super::rows::Row;
use super::tile::{Products, Tile};
use crate::fused::Expression;
use crate::knob::{knobs, piece_sizes, switch};
use crate::template::{Invalid, Template};
use crate::view::Axis;
use crate::{Estimate, Knob, Lowered, sliding};

/// These two bound a work item's local memory.
const LONGEST_CHUNK: usize = 4096;
const MOST_ITEM_TILES: usize = 256;
/// More would not be faster, however few the rows.
const WIDEST_PANEL: usize = 8;

/// Every expression is over the result's leading axes and two of its own.
pub struct Attention {
    cpu: Cpu,
    op: Operator,
    queries: Expression,
    /// The inputs that hold the keys and the values, with their axes.
    keys: (usize, Vec<Axis>),
    values: (usize, Vec<Axis>),
    mask: Option<Expression>,
    output: Expression,
    leading: Vec<usize>,
    query_count: usize,
    key_count: usize,
    /// The lengths of a key and of a value.
    depth: usize,
    width: usize,
}

knobs! {
    struct Setting {
        /// The rows of a register tile, and the tiles whose scores are held together.
        queries: usize,
        block_tiles: usize,
        item_queries: usize,
        /// The keys between two updates of the softmax.
        chunk: usize,
        unroll: usize,
        /// Whether a chunk's keys and values are copied to local memory.
        pack: bool,
        prefetch: bool,
    }
}

/// How a setting cuts the work.
struct Cut {
    /// The queries, in register tiles.
    row: Row,
    /// The vectors of a register tile: of keys, for the scores, and of a value, for the result.
    panel: usize,
    block_tiles: usize,
    item_tiles: usize,
    chunk: usize,
    unroll: usize,
    packs: bool,
    prefetches: bool,
}

impl Cut {
    fn for_each_panel(&self, b: &mut Builder, vectors: usize, write: impl Fn(&mut Builder, &Panel)) {
        let rest = vectors % self.panel;
        b.repeat(vectors / self.panel, |b, panel| write(b, &Panel { first: panel * self.panel, vectors: self.panel }));
        if rest > 0 {
            write(b, &Panel { first: (vectors - rest).into(), vectors: rest });
        }
    }
}

impl Attention {
    pub fn new(task: &Task, anchor: &Node, op: Operator, cpu: &Cpu) -> Result<Attention, Invalid> {
        let output = Expression::epilogue(task);
        let rank = output.shape.len();
        let operand = |at: usize| {
            let mut operand = Expression::of(task, anchor.inputs[at]);
            operand.raise_rank(rank);
            operand
        };
        let in_place = |operand: &Expression| {
            let strided = |(_, axes): &(usize, &[Axis])| axes.iter().all(|axis| matches!(axis, Axis::Strided(_)));
            let (input, axes) =
                operand.as_input(task).filter(strided).ok_or(Invalid("keys and values must be plain".into()))?;
            Ok((input, axes.to_vec()))
        };
        let keys = operand(1);
        Ok(Attention {
            cpu: cpu.clone(),
            op,
            queries: operand(0),
            keys: in_place(&keys)?,
            values: in_place(&operand(2))?,
            mask: (anchor.inputs.len() > 3).then(|| operand(3)),
            leading: output.shape[..rank - 2].to_vec(),
            query_count: output.shape[rank - 2],
            key_count: keys.shape[rank - 2],
            depth: keys.shape[rank - 1],
            width: output.shape[rank - 1],
            output,
        })
    }

    fn vectors(&self, elements: usize) -> usize {
        elements.div_ceil(self.cpu.lanes)
    }

    /// Where each cache line of a row of `len` elements starts.
    fn lines(&self, len: usize) -> impl Iterator<Item = usize> {
        (0..len).step_by(self.cpu.cache_line / size_of::<f32>())
    }

    /// How many keys the last query before `end` sees. It is not positive if that sees none.
    fn seen_before(&self, end: &Index) -> Index {
        if self.op.causal { end + self.key_count - self.query_count } else { self.key_count.into() }
    }

    fn most_sums(&self) -> usize {
        self.cpu.vector_registers * 3 / 4
    }

    fn cut(&self, setting: &[usize]) -> Cut {
        let Setting { queries, block_tiles, item_queries, chunk, unroll, pack, prefetch } = Setting::of(setting);
        let row = Row::new(&sliding::pointwise(self.query_count), queries);
        let fits = |&vectors: &usize| Tile::fits(&self.cpu, Products::Floats, row.widest, vectors);
        let item_tiles = row.tiles.div_ceil(self.query_count.div_ceil(item_queries)).min(MOST_ITEM_TILES);
        Cut {
            panel: (1..=(self.most_sums() / row.widest).min(WIDEST_PANEL)).rfind(fits).unwrap_or(1),
            block_tiles: block_tiles.min(item_tiles),
            item_tiles,
            row,
            chunk: chunk.min(self.key_count),
            unroll,
            packs: pack,
            prefetches: prefetch,
        }
    }

    fn grid(&self, cut: &Cut) -> Vec<usize> {
        [&self.leading[..], &[cut.row.tiles.div_ceil(cut.item_tiles)]].concat()
    }

    /// The cycles that one head's queries spend on a chunk of `len` keys: on scores, on the softmax and on results.
    fn chunk_cycles(&self, cut: &Cut, len: usize) -> [f64; 3] {
        let (cpu, queries) = (&self.cpu, self.query_count as f64);
        let product = |vectors: usize, steps: usize| {
            let tile = |rows: usize, vectors: usize| {
                let step = Tile::step_cycles(cpu, rows, vectors) + 0.7 / cut.unroll as f64;
                if vectors == 0 { 0.0 } else { steps as f64 * step + (rows * vectors + 15) as f64 }
            };
            let across = |rows| (vectors / cut.panel) as f64 * tile(rows, cut.panel) + tile(rows, vectors % cut.panel);
            cut.row.stretches.iter().map(|stretch| stretch.tiles.len() as f64 * across(stretch.width)).sum::<f64>()
        };
        let dot_products = queries * (len * (2 * self.vectors(self.depth) + 14)) as f64;
        let scores = if cut.packs { product(self.vectors(len), self.depth) } else { dot_products };
        let rescaling = if cut.chunk < self.key_count { 20 + self.vectors(self.width) } else { 0 };
        let softmax = queries * (8 * self.vectors(len) + 25 + rescaling) as f64;
        [scores, softmax, product(self.vectors(self.width), len)]
    }
}

impl Template for Attention {
    fn name(&self) -> &'static str {
        "cpu_attention"
    }

    fn version(&self) -> u32 {
        2
    }

    fn knobs(&self) -> Vec<Knob> {
        let chunks = piece_sizes(self.vectors(self.key_count)).map(|vectors| vectors * self.cpu.lanes);
        let choices = Choices {
            queries: Row::widths(self.query_count, self.most_sums()).collect(),
            block_tiles: [1, 2, 4, 8].into_iter().filter(|&tiles| tiles <= self.query_count).collect(),
            item_queries: piece_sizes(self.query_count).collect(),
            chunk: chunks.filter(|&keys| keys <= LONGEST_CHUNK).collect(),
            unroll: vec![1, 2, 4],
            pack: switch(true),
            prefetch: switch(true),
        };
        choices.knobs()
    }

    fn starts(&self) -> Vec<Vec<usize>> {
        vec![
            Setting {
                queries: 6,
                block_tiles: 2,
                item_queries: self.query_count,
                chunk: 256,
                unroll: 4,
                pack: true,
                prefetch: true,
            }
            .numbers(),
        ]
    }

    fn estimate(&self, setting: &[usize]) -> Result<Estimate, Invalid> {
        let (cpu, cut) = (&self.cpu, self.cut(setting));
        let (heads, items) = (self.leading.iter().product::<usize>(), self.grid(&cut).iter().product::<usize>());
        let mut parts = self.chunk_cycles(&cut, cut.chunk).map(|cycles| cycles * (self.key_count / cut.chunk) as f64);
        if let rest @ 1.. = self.key_count % cut.chunk {
            parts.iter_mut().zip(self.chunk_cycles(&cut, rest)).for_each(|(part, cycles)| *part += cycles);
        }
        let [keys, queries] = [self.key_count, self.query_count].map(|count| count as f64);
        let bytes = |elements: usize| (elements * size_of::<f32>()) as f64;
        let block = cut.block_tiles * cut.row.widest;
        let blocks = (items / heads * cut.item_tiles.div_ceil(cut.block_tiles)) as f64;
        // Each block streams the chunk past its scores, which are read again for each panel of the values.
        let pair = bytes(self.depth + self.width);
        let (streamed, held) = (cut.chunk as f64 * pair, bytes(cut.chunk * (block + cut.panel * cpu.lanes)));
        let passes = (self.vectors(self.width).div_ceil(cut.panel) + 3) as f64;
        let traffic = 0.3 * blocks * keys * pair * cost::reuse_cycles(cpu, 2.0 * streamed + held)
            + 0.5 * queries * bytes(self.key_count) * passes * cost::reuse_cycles(cpu, held)
            + blocks * keys / cut.chunk as f64 * 100.0;
        let packing =
            if cut.packs { (items / heads) as f64 * keys * (self.depth + self.width / 4) as f64 } else { 0.0 };
        // Under a causal mask, whole chunks past the diagonal are left out.
        let unseen = if self.op.causal { 0.5 * self.query_count.saturating_sub(cut.chunk) as f64 } else { 0.0 };
        let seen = 1.0 - (unseen / keys).min(0.5);
        let head = (parts.iter().sum::<f64>() + traffic + packing) * seen + queries * pair / 8.0;
        let share = cut.item_tiles as f64 / (cut.row.tiles * heads) as f64;
        let cycles = cost::stage_cycles(cpu, head * heads as f64, items, share);
        Ok(cost::estimate(cpu, cycles, &[head, parts[0] / head, parts[2] / head, streamed, held, items as f64]))
    }

    fn build(&self, task: &Task, setting: &[usize]) -> Lowered {
        writer::build(self, task, &self.cut(setting))
    }
}
