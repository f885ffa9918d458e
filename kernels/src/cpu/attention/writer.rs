//! The attention kernel's loops and its two products.

use rtvm_ir::Task;
use rtvm_kir::BinaryOp::{Add, Mul};
use rtvm_kir::{Access, BufferId, Builder, Expr, Index, Mask, Scalar, Type, Var};

use super::operands::{Chunk, Operands, Panel};
use super::{Attention, Cut, softmax};
use crate::Lowered;
use crate::cpu::rows;
use crate::cpu::tile::{Products, Tile};
use crate::fused::Fused;
use crate::lowered::Arguments;
use crate::view::Place;

/// How many of a row's vectors are handled in one trip of a loop.
const ROW_UNROLL: usize = 4;
/// How far ahead keys are asked for, where they are read in place.
const KEYS_AHEAD: usize = 12;

pub fn build(attention: &Attention, task: &Task, cut: &Cut) -> Lowered {
    let (grid, ty) = (attention.grid(cut), Type::f32(attention.cpu.lanes));
    let mut arguments = Arguments::new(task);
    let mut builder = Builder::new("attention", grid.iter().product(), 1);
    let b = &mut builder;
    let item = b.item();
    let position = b.unflatten(&item, &grid);
    let (piece, head) = position.split_last().expect("the grid ends with the pieces");
    let block = cut.block_tiles * cut.row.widest;
    let kept = if cut.chunk < attention.key_count { cut.item_tiles * cut.row.widest } else { block };
    let padded = |len: usize| len.next_multiple_of(ty.lanes);
    // A dot product is stored as a whole vector, which needs room. The gap also spreads the rows over the cache.
    let score_row = padded(cut.chunk) + ty.lanes;
    let counted = if attention.op.causal { cut.chunk } else { attention.key_count % ty.lanes };
    let writer = Writer {
        attention,
        cut,
        ty,
        head,
        tiles: rows::piece(b, piece, cut.item_tiles, cut.row.tiles),
        source: attention.queries.bind(b, &mut arguments),
        operands: Operands::new(b, &mut arguments, (attention, cut), head),
        mask: attention.mask.as_ref().map(|mask| mask.bind(b, &mut arguments)),
        output: attention.output.bind(b, &mut arguments),
        numbers: (counted > 0).then(|| softmax::counting(b, ty, attention.vectors(counted))),
        scores: b.local("scores", Scalar::F32, block * score_row),
        score_row,
        factors: b.local("factors", Scalar::F32, block * ty.lanes),
        queries: b.local("queries", Scalar::F32, kept * padded(attention.depth)),
        greatest: b.local("greatest", Scalar::F32, kept * ty.lanes),
        totals: b.local("totals", Scalar::F32, kept * ty.lanes),
        results: b.local("results", Scalar::F32, kept * padded(attention.width)),
    };
    writer.all_chunks(b);
    arguments.finish([builder])
}

pub struct Writer<'a> {
    pub attention: &'a Attention,
    cut: &'a Cut,
    pub ty: Type,
    /// The work item's place on the leading axes, and its tiles of queries.
    pub head: &'a [Index],
    tiles: (Index, Index),
    source: Fused<'a>,
    operands: Operands<'a>,
    pub mask: Option<Fused<'a>>,
    output: Fused<'a>,
    /// Each key's number within a chunk.
    pub numbers: Option<BufferId>,
    /// These two have a row for each query of a block. A factor is what the query's earlier sums are multiplied by.
    scores: BufferId,
    score_row: usize,
    factors: BufferId,
    /// These have a row for each query that is kept. The queries are scaled, and the lanes of a total not yet added.
    queries: BufferId,
    pub greatest: BufferId,
    pub totals: BufferId,
    results: BufferId,
}

/// Consecutive tiles of queries, whose scores are held together.
pub struct Block {
    tiles: (Index, Index),
    first: Index,
    end: Index,
    /// The first query whose state is kept: the work item's if there are several chunks, and else the block's.
    first_kept: Index,
}

impl Block {
    /// The start of a query's row of `len` elements.
    pub fn kept(&self, buffer: BufferId, query: &Index, len: usize) -> Access {
        buffer.at((query - &self.first_kept) * len)
    }
}

impl Writer<'_> {
    pub fn at(&self, row: impl Into<Index>, column: impl Into<Index>) -> Vec<Index> {
        [self.head, &[row.into(), column.into()]].concat()
    }

    fn along_row(&self, query: &Index, column: Index, len: usize) -> Place {
        Place::until(self.at(query, column), self.head.len() + 1, self.ty.lanes, len)
    }

    pub fn score(&self, block: &Block, query: &Index, key: Index) -> Access {
        self.scores.at((query - &block.first) * self.score_row + key)
    }

    pub fn factor(&self, block: &Block, query: &Index) -> Access {
        self.factors.at((query - &block.first) * self.ty.lanes)
    }

    fn in_row(&self, (buffer, len): (BufferId, usize), block: &Block, query: &Index, column: Index) -> Access {
        buffer.at(block.kept(buffer, query, len.next_multiple_of(self.ty.lanes)).index + column)
    }

    fn query(&self, block: &Block, query: &Index, column: Index) -> Access {
        self.in_row((self.queries, self.attention.depth), block, query, column)
    }

    fn result(&self, block: &Block, query: &Index, vector: Index) -> Access {
        self.in_row((self.results, self.attention.width), block, query, vector * self.ty.lanes)
    }

    /// The keys that the queries before `end` go through. Those that see none still need a result.
    fn reach(&self, b: &mut Builder, end: &Index) -> Index {
        b.greatest(self.attention.seen_before(end), 1)
    }

    fn all_chunks(&self, b: &mut Builder) {
        let (keys, size) = (self.attention.key_count, self.cut.chunk);
        let end = self.cut.row.start(b, &self.tiles.1);
        let reach = self.reach(b, &end);
        let started = b.quotient(&(&reach + (size - 1)), size);
        let whole = b.least(started, keys / size);
        b.repeat(whole, |b, chunk| self.chunk(b, &Chunk { start: chunk * size, len: size }));
        if let len @ 1.. = keys % size {
            b.when(reach.at_least(keys - len + 1), |b| self.chunk(b, &Chunk { start: (keys - len).into(), len }));
        }
    }

    fn chunk(&self, b: &mut Builder, chunk: &Chunk) {
        let (cut, (from, to)) = (self.cut, &self.tiles);
        if cut.packs {
            self.operands.pack(b, chunk);
        }
        let tiles = b.greatest(to - from, 1);
        let blocks = b.quotient(&(tiles + (cut.block_tiles - 1)), cut.block_tiles);
        b.repeat(blocks, |b, block| {
            let start = from + block * cut.block_tiles;
            let tiles = (start.clone(), b.least(start + cut.block_tiles, to));
            let (first, end) = (cut.row.start(b, &tiles.0), cut.row.start(b, &tiles.1));
            let first_kept = if cut.chunk < self.attention.key_count { cut.row.start(b, from) } else { first.clone() };
            let reach = self.reach(b, &end);
            b.when(chunk.start.below(&reach), |b| {
                self.block(b, chunk, &Block { tiles, first, end, first_kept }, &reach)
            });
        });
    }

    fn block(&self, b: &mut Builder, chunk: &Chunk, block: &Block, reach: &Index) {
        let (attention, cut) = (self.attention, self.cut);
        let each_query = |b: &mut Builder, write: &dyn Fn(&mut Builder, &Index)| {
            b.for_range(&block.first, &block.end, |b, query| write(b, &query));
        };
        b.when(chunk.start.below(1), |b| each_query(b, &|b, query| self.begin(b, block, query)));
        if cut.packs {
            cut.for_each_panel(b, attention.vectors(chunk.len), |b, panel| self.score_panel(b, chunk, block, panel));
        } else {
            self.score_in_place(b, chunk, block);
        }
        each_query(b, &|b, query| self.find_greatest(b, chunk, block, query));
        each_query(b, &|b, query| self.raise(b, chunk, block, query));
        cut.for_each_panel(b, attention.vectors(attention.width), |b, panel| self.weigh(b, chunk, block, panel));
        b.when((&chunk.start + chunk.len).at_least(reach), |b| each_query(b, &|b, query| self.finish(b, block, query)));
    }

    fn begin(&self, b: &mut Builder, block: &Block, query: &Index) {
        let (attention, lanes) = (self.attention, self.ty.lanes);
        b.repeat_unrolled(attention.vectors(attention.depth), ROW_UNROLL, |b, vector| {
            let value = self.source.load(b, &self.along_row(query, &vector * lanes, attention.depth));
            let scaled = b.with_constant(Mul, value, attention.op.scale);
            b.store(self.query(block, query, vector * lanes), scaled);
        });
        // Not minus infinity, which less itself would be NaN where a whole chunk is masked.
        let least = b.constant(self.ty, f32::MIN);
        b.store(block.kept(self.greatest, query, lanes), least);
    }

    /// Over few keys, waiting for memory would be much of the time. So each tile asks for some rows of what comes next,
    /// and a product's panels, which have `vectors` in all, together cover its queries.
    fn prefetch(
        &self,
        b: &mut Builder,
        (panel, vectors): (&Panel, usize),
        (first, width): (&Index, usize),
        ask: impl Fn(&mut Builder, &Index),
    ) {
        if self.cut.prefetches && self.cut.packs && self.cut.chunk == self.attention.key_count {
            let rows = width.div_ceil(vectors.div_ceil(self.cut.panel));
            let start = b.quotient(&panel.first, self.cut.panel) * rows;
            (0..rows).for_each(|row| b.when((&start + row).below(width), |b| ask(b, &(first + &start + row))));
        }
    }

    /// The next head's place, which this thread is likely to take next, if work items are whole heads.
    fn next_head(&self) -> Option<Vec<Index>> {
        let (last, outer) = self.head.split_last().filter(|_| self.cut.item_tiles == self.cut.row.tiles)?;
        Some([outer, &[last + 1]].concat())
    }

    fn prefetch_row(&self, b: &mut Builder, tensor: &Fused, head: &[Index], query: &Index, len: usize) {
        for column in self.attention.lines(len) {
            let coordinates = [head, &[query.clone(), column.into()]].concat();
            tensor.prefetch(b, &Place::until(coordinates, head.len() + 1, self.ty.lanes, len), head.len());
        }
    }

    fn score_panel(&self, b: &mut Builder, chunk: &Chunk, block: &Block, panel: &Panel) {
        let Writer { attention, cut, head, .. } = *self;
        cut.row.for_each_tile(b, &block.tiles, |b, stretch, _, first| {
            self.prefetch(b, (panel, attention.vectors(chunk.len)), (&first, stretch.width), |b, query| {
                let next_block = (head.to_vec(), query + cut.block_tiles * cut.row.widest);
                let next = self.next_head().map_or(next_block, |head| (head, query.clone()));
                self.prefetch_row(b, &self.source, &next.0, &next.1, attention.depth);
                self.prefetch_row(b, &self.output, head, query, attention.width);
            });
            let tile = Tile::zeros(b, Products::Floats, self.ty.lanes, stretch.width, panel.vectors);
            b.repeat_unrolled(self.attention.depth, self.cut.unroll, |b, depth| {
                let query = |row: usize| self.query(block, &(&first + row), depth.clone());
                tile.step(b, 0..stretch.width, query, |vector| self.operands.packed_keys(panel, &depth, vector));
            });
            tile.suspend(b, |row, vector| self.score(block, &(&first + row), (&panel.first + vector) * self.ty.lanes));
        });
    }

    /// Each score is a dot product along the depth.
    fn score_in_place(&self, b: &mut Builder, chunk: &Chunk, block: &Block) {
        let (attention, ty) = (self.attention, self.ty);
        self.cut.row.for_each_tile(b, &block.tiles, |b, stretch, _, first| {
            b.repeat(chunk.len, |b, key| {
                if self.cut.prefetches {
                    self.operands.prefetch_key(b, self.head, &(&chunk.start + &key + KEYS_AHEAD));
                    self.operands.prefetch_value(b, self.head, &(&chunk.start + &key));
                }
                let sums: Vec<Var> = (0..stretch.width).map(|_| b.constant(ty, 0.0)).collect();
                b.repeat_unrolled(attention.vectors(attention.depth), 2 * self.cut.unroll, |b, vector| {
                    let part = self.operands.key(b, &chunk.start + &key, &vector);
                    let (part, column) = (b.load(ty, part), vector * ty.lanes);
                    for (row, &sum) in sums.iter().enumerate() {
                        let real = Mask::First(Index::from(attention.depth) - &column);
                        let query = b.load(ty, self.query(block, &(&first + row), column.clone()).masked(real));
                        b.set(sum, Expr::Fma(query, part, sum));
                    }
                });
                // The next keys overwrite all lanes but the first.
                for (row, sum) in sums.into_iter().enumerate() {
                    let score = b.define(ty, Expr::AcrossLanes(Add, sum));
                    b.store(self.score(block, &(&first + row), key.clone()), score);
                }
            });
        });
    }

    /// Adds the chunk's share to a panel of each query's result.
    fn weigh(&self, b: &mut Builder, chunk: &Chunk, block: &Block, panel: &Panel) {
        self.cut.row.for_each_tile(b, &block.tiles, |b, stretch, _, first| {
            if let Some(next) = self.next_head().filter(|_| self.attention.key_count <= self.attention.query_count) {
                let vectors = self.attention.vectors(self.attention.width);
                self.prefetch(b, (panel, vectors), (&first, stretch.width), |b, key| {
                    self.operands.prefetch_key(b, &next, key);
                    self.operands.prefetch_value(b, &next, key);
                });
            }
            let tile = Tile::zeros(b, Products::Floats, self.ty.lanes, stretch.width, panel.vectors);
            let result = |row: usize, vector: usize| self.result(block, &(&first + row), &panel.first + vector);
            b.when(chunk.start.at_least(1), |b| {
                tile.resume(b, result);
                for (row, _, sum) in tile.sums() {
                    let factor = b.load(self.ty, self.factor(block, &(&first + row)));
                    b.set(sum, Expr::Binary(Mul, sum, factor));
                }
            });
            b.repeat_unrolled(chunk.len, self.cut.unroll, |b, key| {
                let values: Vec<Access> =
                    (0..panel.vectors).map(|vector| self.operands.value(b, chunk, panel, &key, vector)).collect();
                let weight = |row: usize| self.score(block, &(&first + row), key.clone());
                tile.step(b, 0..stretch.width, weight, |vector| values[vector].clone());
            });
            tile.suspend(b, result);
        });
    }

    fn finish(&self, b: &mut Builder, block: &Block, query: &Index) {
        let (ty, width) = (self.ty, self.attention.width);
        let total = b.load(ty, block.kept(self.totals, query, ty.lanes));
        let total = b.define(ty, Expr::AcrossLanes(Add, total));
        let factor = b.reciprocal(total);
        b.repeat_unrolled(self.attention.vectors(width), ROW_UNROLL, |b, vector| {
            let sum = b.load(ty, self.result(block, query, vector.clone()));
            let value = b.binary(Mul, sum, factor);
            self.output.finish(b, &self.along_row(query, vector * ty.lanes, width), Some(value));
        });
    }
}
