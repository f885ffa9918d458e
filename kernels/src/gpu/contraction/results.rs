//! From the warps' sums to the output. The sums pass through shared memory, which adds up the warps that share a tile
//! and lets consecutive threads store consecutive vectors. Where that would cost memory of its own, a thread that has
//! whole sums stores them itself.

use rtvm_kir::{Access, BinaryOp, BufferId, Builder, Condition, Index, Mask, Memory, Scalar, Stmt, Type, Var};

use super::kernel::Block;
use super::tiling::Tiling;
use crate::Role;
use crate::gpu::launch::Overlap;
use crate::gpu::operand::{Fetched, Loads, Operand, Spot, main_axis};
use crate::gpu::sweep::{Sweep, spread};
use crate::gpu::tile::Cores;
use crate::lowered::Arguments;

/// The threads of a block that adds the parts of a split.
pub const ADDING_THREADS: usize = 64;

/// The sums of a split, as `[part, plane, row, column]`.
fn workspace<'t>(b: &mut Builder, arguments: &mut Arguments, tiling: &Tiling) -> Operand<'t> {
    let problem = &tiling.contraction.problem;
    let shape = [tiling.split, problem.plane_count(), problem.row_count(), problem.columns];
    let axes = [0, 1, 2, 3].map(|axis| (shape[axis], shape[axis + 1..].iter().product()));
    Operand::stored(b, arguments, Role::Workspace { bytes: shape.iter().product::<usize>() * size_of::<f32>() }, &axes)
}

fn output_spot(b: &mut Builder, tiling: &Tiling, plane: &[Index], [row, column]: [&Index; 2], lanes: usize) -> Spot {
    let problem = &tiling.contraction.problem;
    let coordinates = problem.output_at(plane, &spread(b, row, &problem.rows), column);
    Spot::new(coordinates, problem.channel_axis(), lanes).guarded(column.below(problem.columns))
}

fn sum(b: &mut Builder, parts: Vec<Var>) -> Var {
    parts.into_iter().reduce(|total, part| b.binary(BinaryOp::Add, total, part)).expect("there is a part")
}

/// One vector of a tile, on its way out.
pub struct Piece {
    /// In the tile.
    at: [Index; 2],
    exists: Condition,
    /// The epilogue's operands, unless the depth is split.
    fetched: Option<Fetched>,
}

pub struct Results<'a> {
    tiling: &'a Tiling<'a>,
    block: &'a Block,
    /// The task's output, or the workspace if the depth is split.
    target: Operand<'a>,
    /// `[warp along the depth, row, column]`, unless the sums are stored from registers.
    sums: Option<BufferId>,
}

impl<'a> Results<'a> {
    pub fn new(b: &mut Builder, arguments: &mut Arguments<'a>, tiling: &'a Tiling, block: &'a Block) -> Results<'a> {
        let target = match tiling.split {
            1 => Operand::bind(b, arguments, &tiling.contraction.problem.output),
            _ => workspace(b, arguments, tiling),
        };
        let len = tiling.depth_warps * tiling.tile[0] * tiling.sums_pitch();
        let sums = (!tiling.stores_from_registers()).then(|| match tiling.overlays_sums() {
            true => b.buffer("sums", Scalar::F32, len, Memory::Local { offset: 0 }),
            false => b.local("sums", Scalar::F32, len),
        });
        Results { tiling, block, target, sums }
    }

    fn sum_at(&self, part: &Index, row: &Index, column: &Index) -> Access {
        self.sums
            .expect("the sums pass through shared memory")
            .at((part * self.tiling.tile[0] + row) * self.tiling.sums_pitch() + column)
    }

    fn position(&self, at: &[Index; 2]) -> [Index; 2] {
        [0, 1].map(|side| &self.block.first[side] + &at[side])
    }

    pub fn fetch_all(&self, b: &mut Builder) -> Vec<Piece> {
        self.fetch(b, 0.into(), self.tiling.result_passes())
    }

    /// The thread's vectors of `count` passes over the tile.
    fn fetch(&self, b: &mut Builder, first: Index, count: usize) -> Vec<Piece> {
        let (tiling, problem, mut loads) = (self.tiling, &self.tiling.contraction.problem, Loads::default());
        let is_row_major = tiling.split > 1 || main_axis(&problem.output) == Some(problem.channel_axis());
        let sweep = Sweep::new(
            &[tiling.tile[1], tiling.tile[0]],
            0,
            tiling.lanes,
            if is_row_major { tiling.tile[1] } else { 1 },
        );
        let piece = |pass: usize| {
            let number = (&first + pass) * tiling.threads + b.thread();
            let (at, exists) = (sweep.coordinates(b, &number), number.below(sweep.vectors()));
            self.piece(b, [at[1].clone(), at[0].clone()], exists, &mut loads)
        };
        (0..count).map(piece).collect()
    }

    fn piece(&self, b: &mut Builder, at: [Index; 2], exists: Condition, loads: &mut Loads) -> Piece {
        let tiling = self.tiling;
        let fetched = (tiling.split == 1).then(|| {
            let spot = output_spot(b, tiling, &self.block.plane, self.position(&at).each_ref(), tiling.lanes);
            self.target.fetch(b, spot.guarded(exists.clone()), loads)
        });
        Piece { at, exists, fetched }
    }

    fn store_from_registers(&self, b: &mut Builder, cores: &Cores) {
        let (tiling, mut loads) = (self.tiling, Loads::default());
        for row in cores.rows(b, 1) {
            let vector = |runs: &[(Index, Var)]| {
                let sums = b.lanes(tiling.contraction.engine.sums(), runs.iter().map(|&(_, sum)| (sum, 0)));
                let at = [row.at.clone(), tiling.column(b, &runs[0].0)];
                (self.piece(b, at, Condition::default(), &mut loads), sums)
            };
            let vectors: Vec<_> = row.runs.chunks(tiling.lanes).map(vector).collect();
            vectors.iter().for_each(|(piece, sums)| self.put(b, piece, *sums));
        }
    }

    /// `part` numbers the warp among those that share its tile. `early` is what [`Results::fetch_all`] gave, if called.
    pub fn store(&self, b: &mut Builder, cores: &Cores, part: &Index, early: Option<Vec<Piece>>) {
        if self.sums.is_none() {
            return self.store_from_registers(b, cores);
        }
        b.push(Stmt::Barrier);
        for row in cores.rows(b, usize::MAX) {
            row.runs.iter().for_each(|(column, sums)| b.store(self.sum_at(part, &row.at, column), *sums));
        }
        let (passes, batch) = (self.tiling.result_passes(), self.tiling.result_batch());
        let fetched = early.or_else(|| (passes == batch).then(|| self.fetch_all(b)));
        b.push(Stmt::Barrier);
        match fetched {
            Some(pieces) => self.finish(b, &pieces),
            None => b.repeat(passes.div_ceil(batch), |b, at| {
                let pieces = self.fetch(b, at * batch, batch);
                self.finish(b, &pieces);
            }),
        }
    }

    fn finish(&self, b: &mut Builder, pieces: &[Piece]) {
        let lanes = self.tiling.lanes;
        for piece @ Piece { at, exists, .. } in pieces {
            let part = |part: usize| {
                b.load(
                    Type { scalar: self.tiling.contraction.engine.sums(), lanes },
                    self.sum_at(&part.into(), &at[0], &at[1]).masked(Mask::If(exists.clone())),
                )
            };
            let parts = (0..self.tiling.depth_warps).map(part).collect();
            let total = sum(b, parts);
            self.put(b, piece, total);
        }
    }

    fn put(&self, b: &mut Builder, Piece { at, exists, fetched }: &Piece, total: Var) {
        if let Some(fetched) = fetched {
            return self.target.finish(b, fetched, Some(total));
        }
        let coordinates = [[self.block.part.clone(), self.block.plane_number.clone()], self.position(at)].concat();
        let access = self.target.access(b, &Spot::new(coordinates, 3, self.tiling.lanes).guarded(exists.clone()));
        b.store(access, total);
    }
}

/// The vectors of the second kernel of a split, one for each thread.
pub fn adding_sweep(tiling: &Tiling) -> Sweep {
    let problem = &tiling.contraction.problem;
    Sweep::along(&[problem.plane_count(), problem.row_count(), problem.columns], 2, tiling.lanes)
}

/// The second kernel of a split: it adds the parts in order, and applies the epilogue.
pub fn add_parts(arguments: &mut Arguments, tiling: &Tiling) -> Builder {
    let (problem, sweep, lanes) = (&tiling.contraction.problem, adding_sweep(tiling), tiling.lanes);
    let mut builder = Builder::new("add_parts", sweep.vectors().div_ceil(ADDING_THREADS), ADDING_THREADS);
    let (b, mut loads) = (&mut builder, Loads::default());
    let (workspace, output) = (workspace(b, arguments, tiling), Operand::bind(b, arguments, &problem.output));
    let number = b.item() * ADDING_THREADS + b.thread();
    let at = sweep.coordinates(b, &number);
    let plane = spread(b, &at[0], &problem.planes);
    let spot = output_spot(b, tiling, &plane, [&at[1], &at[2]], lanes).guarded(number.below(sweep.vectors()));
    // This kernel is short, and leaves room for the next.
    (if tiling.overlap == Overlap::Off { Overlap::Off } else { Overlap::Early }).wait(b);
    let fetched = output.fetch(b, spot, &mut loads);
    let part = |part: usize| {
        let access = workspace.access(b, &Spot::new([&[part.into()], &at[..]].concat(), 3, lanes));
        b.load(Type { scalar: tiling.contraction.engine.sums(), lanes }, access)
    };
    let parts = (0..tiling.split).map(part).collect();
    let total = sum(b, parts);
    output.finish(b, &fetched, Some(total));
    builder
}
