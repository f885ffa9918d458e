//! The main kernel: a loop over slices with one barrier in each trip.

use rtvm_ir::Task;
use rtvm_kir::{Builder, Condition, Expr, Index, WARP};

use super::Contraction;
use super::results::{self, Results};
use super::tiling::Tiling;
use crate::Lowered;
use crate::gpu::operand::{Operand, Spot};
use crate::gpu::sweep::spread;
use crate::gpu::tile::{Cores, Fragments, Loader, Pipeline, Slices};
use crate::lowered::Arguments;
use crate::template::Template;

/// What one block computes.
pub struct Block {
    /// Its part of the split.
    pub part: Index,
    pub plane_number: Index,
    pub plane: Vec<Index>,
    /// The first row and column of its tile.
    pub first: [Index; 2],
}

impl Block {
    fn new(b: &mut Builder, tiling: &Tiling) -> Block {
        let item = b.item();
        let at = b.unflatten(&item, &tiling.blocks());
        let plane = spread(b, &at[1], &tiling.contraction.problem.planes);
        let first = [0, 1].map(|side| &at[2 + side] * tiling.tile[side]);
        Block { part: at[0].clone(), plane_number: at[1].clone(), plane, first }
    }

    /// Where the vector that starts at this lane of a chunk lies in the input or the weights.
    fn locate(&self, b: &mut Builder, tiling: &Tiling, side: usize, at: [&Index; 3], lane: usize) -> Spot {
        let (contraction @ &Contraction { ref problem, chunk_axis, engine, .. }, [slice, row, chunk]) =
            (tiling.contraction, at);
        let number = (&self.part * tiling.slices + slice) * tiling.chunks + chunk;
        let mut extents = problem.depth.clone();
        let along = extents.remove(chunk_axis);
        extents.push(along.div_ceil(engine.chunk()));
        let mut depth = spread(b, &number, &extents);
        let element = depth.pop().expect("pushed above") * engine.chunk() + lane;
        let overhangs = tiling.split * tiling.slices * tiling.chunks > contraction.chunks();
        let guard = if overhangs { number.below(contraction.chunks()) } else { Condition::default() };
        let guard = guard.and(element.below(along));
        depth.insert(chunk_axis, element);
        let position = &self.first[side] + if side == 0 { row.clone() } else { tiling.column(b, row) };
        let (coordinates, axis) = match side {
            0 => (problem.input_at(&self.plane, &spread(b, &position, &problem.rows), &depth), problem.channel_axis()),
            _ => (problem.weights_at(&self.plane, &position, &depth), problem.weight_channel_axis() + chunk_axis),
        };
        Spot::new(coordinates, axis, contraction.feeds[side].lanes).guarded(guard)
    }
}

pub fn build(task: &Task, tiling: &Tiling) -> Lowered {
    let (contraction, grid, mut arguments) = (tiling.contraction, tiling.grid(), Arguments::new(task));
    let mut builder = Builder::new(contraction.kernel_name(), grid.blocks, grid.threads);
    let b = &mut builder;
    b.keep_resident(grid.resident(&contraction.gpu));
    let input = Operand::bind(b, &mut arguments, &contraction.problem.input);
    let weights = match &contraction.packed {
        Some(packed) => Operand::packed(b, &mut arguments, packed),
        None => Operand::bind(b, &mut arguments, &contraction.problem.weights),
    };
    let block = &Block::new(b, tiling);
    let mut loaders = [(0, input), (1, weights)].map(|(side, operand)| {
        let feed = contraction.feeds[side];
        let slices = Slices::new(b, contraction.engine, side, tiling.extents(side), feed.is_contiguous);
        Loader::new(b, operand, feed, slices, tiling.slices, move |b, at, lane| block.locate(b, tiling, side, at, lane))
    });
    loaders[0].is_reused = tiling.cache_input;
    loaders[0].padding = contraction.problem.padding().map(|padding| Operand::bind(b, &mut arguments, padding));
    let slices = loaders.each_ref().map(|loader| loader.slices);
    let pipeline = Pipeline { loaders: loaders.into(), stages: tiling.stages };

    let thread = b.thread();
    let warp = b.unflatten(&thread, &[tiling.depth_warps, tiling.warps[0], tiling.warps[1], WARP]);
    let [row, column] = [0, 1].map(|side| &warp[1 + side] * tiling.warp_tile[side]);
    let chunk = &warp[0] * (tiling.chunks / tiling.depth_warps);
    let mut cores = Cores::new(b, contraction.engine, tiling.warp_tile, [row, column, chunk]);
    cores.is_rounded[1] = contraction.packed.is_some();
    let results = Results::new(b, &mut arguments, tiling, block);

    pipeline.fill(b, tiling.overlap, contraction.packed.is_some().then_some(1));
    if let Some(zero_point) = &contraction.problem.zero_point {
        let zero_point = Operand::bind(b, &mut arguments, zero_point);
        cores.set_zero_point(b, &zero_point);
    }
    let early = tiling.fetches_early().then(|| results.fetch_all(b));
    let deferred = tiling.defers_last_step().then(|| cores.zeros(b));
    b.repeat(tiling.slices, |b, slice| {
        let work = |b: &mut Builder, first: Fragments| {
            deferred.iter().for_each(|fragments| cores.multiply(b, fragments));
            let last = cores.advance(b, slices, &slice, first, tiling.steps);
            let Some(kept) = &deferred else { return cores.multiply(b, &last) };
            kept.concat().into_iter().zip(last.concat()).for_each(|(kept, last)| b.set(kept, Expr::Copy(last)));
        };
        pipeline.trip(b, &slice, |b| cores.load(b, slices, &slice, 0), work);
    });
    deferred.iter().for_each(|fragments| cores.multiply(b, fragments));
    tiling.overlap.release(b);
    results.store(b, &cores, &warp[0], early);

    let second = (tiling.split > 1).then(|| results::add_parts(&mut arguments, tiling));
    arguments.finish([builder].into_iter().chain(second))
}
