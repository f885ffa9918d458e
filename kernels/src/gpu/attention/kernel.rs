//! The code of one block.

use rtvm_ir::Task;
use rtvm_kir::BinaryOp::{Add, Max, Mul, Sub};
use rtvm_kir::{Access, Builder, Condition, Expr, Index, Scalar, Stmt, Type, Var, WARP};

use super::{Attention, KEYS, QUERIES, Setting, VALUES};
use crate::Lowered;
use crate::gpu::operand::{Loads, Operand, Spot, most_lanes};
use crate::gpu::reduce::with_total;
use crate::gpu::sweep::spread;
use crate::gpu::tile::{Cores, Loader, Pipeline, Row, Slices};
use crate::lowered::Arguments;
use crate::template::Template;

pub(super) fn build(task: &Task, attention: &Attention, setting: Setting) -> Lowered {
    let (engine, grid, mut arguments) = (attention.engine, attention.grid(setting), Arguments::new(task));
    let mut builder = Builder::new(attention.kernel_name(), grid.blocks, grid.threads);
    let b = &mut builder;
    b.keep_resident(grid.resident(&attention.gpu));
    let (item, thread, extents) = (b.item(), b.thread(), attention.extents(setting));
    let at = b.unflatten(&item, &attention.blocks(setting));
    let block = &Block {
        head: spread(b, &at[0], &attention.heads),
        first: [&at[1] * setting.rows(), &at[2] * setting.columns],
    };

    let loaders = [QUERIES, KEYS, VALUES].map(|operand| {
        let (feed, tensor) = (attention.feeds[operand], Operand::bind(b, &mut arguments, &attention.operands[operand]));
        let slices = Slices::new(b, engine, operand.min(1), extents[operand], feed.is_contiguous);
        let count = if operand == QUERIES { 1 } else { attention.slices(setting) };
        Loader::new(b, tensor, feed, slices, count, move |_, [slice, row, chunk], lane| {
            let (first_key, element) = (slice * setting.keys, chunk * engine.chunk() + lane);
            match operand {
                QUERIES => block.spot(&block.first[0] + row, element, feed.lanes),
                KEYS => block.spot(first_key + row, element, feed.lanes),
                _ => Spot {
                    axis: block.head.len(),
                    ..block.spot(first_key + element, &block.first[1] + row, feed.lanes)
                },
            }
        })
    });
    let [queries, keys, values] = loaders.each_ref().map(|loader| loader.slices);
    let pipeline = Pipeline { loaders: loaders.into(), stages: 2 };
    let [(score_tile, score_steps), (result_tile, result_steps)] = attention.products(setting);
    let warp = [b.quotient(&thread, WARP) * setting.warp_rows, 0.into(), 0.into()];
    let results = Cores::new(b, engine, result_tile, warp.clone());
    let mut numbers = |number| (0..results.row_count()).map(|_| b.constant(Type::f32(1), number)).collect();
    // A finite start keeps a slice whose scores are all minus infinity from giving NaN.
    let (largest, totals) = (numbers(f32::MIN), numbers(0.0));
    let mask = attention.operands.get(VALUES + 1).map(|mask| Operand::bind(b, &mut arguments, mask));
    let weights = Slices::new(b, engine, 0, extents[3], true);
    let softmax = Softmax { attention, block, mask, weights, largest, totals };
    let output = Operand::bind(b, &mut arguments, &attention.output);

    pipeline.fill(b, setting.overlap, None);
    let mut slices = Index::from(attention.slices(setting));
    if attention.op.causal {
        let seen = b.greatest(&block.first[0] + setting.rows() + attention.keys - attention.queries, 1);
        let needed = b.quotient(&(seen + setting.keys - 1), setting.keys);
        slices = b.least(needed, slices);
    }
    b.repeat(slices, |b, slice| {
        let product = |b: &mut Builder, cores: &Cores, operands, steps| {
            let first = cores.load(b, operands, &slice, 0);
            let last = cores.advance(b, operands, &slice, first, steps);
            cores.multiply(b, &last);
        };
        let work = |b: &mut Builder, scores: Cores| {
            product(b, &scores, [queries, keys], score_steps);
            let factors = softmax.take(b, &scores, &(&slice * setting.keys));
            results.scale(b, &factors);
            b.push(Stmt::Barrier);
            product(b, &results, [weights, values], result_steps);
        };
        pipeline.trip(b, &slice, |b| Cores::new(b, engine, score_tile, warp.clone()), work);
    });
    pipeline.drain(b);
    setting.overlap.release(b);

    let (mut loads, mut pieces) = (Loads::default(), vec![]);
    let lanes = most_lanes(&attention.output, block.head.len() + 1);
    for (row, &total) in results.rows(b, lanes).into_iter().zip(&softmax.totals) {
        let total = results.across_row(b, Add, total);
        let scale = b.reciprocal(total);
        for (column, sums) in row.runs {
            let spot = block.spot(&block.first[0] + &row.at, &block.first[1] + column, b.type_of(sums).lanes);
            pieces.push((output.fetch(b, spot, &mut loads), with_total(b, Mul, sums, scale)));
        }
    }
    pieces.iter().for_each(|(fetched, result)| output.finish(b, fetched, Some(*result)));
    arguments.finish([builder])
}

struct Block {
    head: Vec<Index>,
    /// Its first query, and its first column of the values.
    first: [Index; 2],
}

impl Block {
    /// A vector along a row of one of the head's matrices.
    fn spot(&self, row: Index, column: Index, lanes: usize) -> Spot {
        Spot::new([&self.head[..], &[row, column]].concat(), self.head.len() + 1, lanes)
    }
}

struct Softmax<'a> {
    attention: &'a Attention,
    block: &'a Block,
    mask: Option<Operand<'a>>,
    /// Where a slice's weights go, not yet divided by their total.
    weights: Slices,
    /// For each of the thread's rows: the largest score so far, and the sum of the thread's own weights.
    largest: Vec<Var>,
    totals: Vec<Var>,
}

impl Softmax<'_> {
    /// Turns the products of a slice into weights. Gives each row's factor for what was summed before.
    fn take(&self, b: &mut Builder, products: &Cores, first_key: &Index) -> Vec<Var> {
        let (mut loads, chunk) = (Loads::default(), self.attention.engine.chunk());
        let (singles, runs) = (products.rows(b, 1), products.rows(b, chunk));
        let row = |(((singles, runs), &largest), &total): (((Row, Row), &Var), &Var)| {
            let query = &self.block.first[0] + &singles.at;
            let score = |(key, product): &(Index, Var)| self.score(b, &query, first_key + key, *product, &mut loads);
            let scores: Vec<Var> = singles.runs.iter().map(score).collect();
            let own = scores.iter().fold(largest, |own, &score| b.binary(Max, own, score));
            let new = products.across_row(b, Max, own);
            let mut power = |x: Var| {
                let shifted = b.binary(Sub, x, new);
                b.quick_exp(shifted)
            };
            let (factor, weights) = (power(largest), scores.into_iter().map(power).collect::<Vec<_>>());
            let sum = weights[1..].iter().fold(weights[0], |sum, &weight| b.binary(Add, sum, weight));
            b.set(total, Expr::Fma(total, factor, sum));
            b.set(largest, Expr::Copy(new));
            for ((key, _), weights) in runs.runs.iter().zip(weights.chunks(weights.len() / runs.runs.len())) {
                let (whole, within) = (b.quotient(key, chunk), b.remainder(key, chunk));
                let (start, run) = (self.weights.at(b, &0.into(), &runs.at, &whole), b.join(Scalar::F32, weights));
                b.store(Access { index: &start.index + within, ..start }, run);
            }
            factor
        };
        singles.into_iter().zip(runs).zip(&self.largest).zip(&self.totals).map(row).collect()
    }

    fn score(&self, b: &mut Builder, query: &Index, key: Index, product: Var, loads: &mut Loads) -> Var {
        let Attention { op, queries, keys, .. } = *self.attention;
        let mut score = b.with_constant(Mul, product, op.scale);
        if let Some(mask) = &self.mask {
            let addend = mask.load(b, self.block.spot(query.clone(), key.clone(), 1), loads, None);
            score = b.binary(Add, score, addend);
        }
        let is_past = if op.causal { (query + keys).at_least(&key + queries) } else { Condition::default() };
        b.only_if(key.below(keys).and(is_past), score, f32::NEG_INFINITY)
    }
}
