//! One warp's multiplying, on tensor cores or on fp32 cores.

use itertools::iproduct;
use rtvm_kir::{BinaryOp, Builder, Expr, Index, Scalar, Type, Var, WARP};

use super::{Engine, Slices};
use crate::gpu::operand::Operand;

/// What a thread holds of each operand for one step: a chunk for each grain of the warp's tile.
pub type Fragments = [Vec<Var>; 2];

/// The columns of the piece of a tile in which each thread has one variable of sums.
pub const COLUMNS: usize = 8;

/// A thread's sums in one row of the block's tile.
pub struct Row {
    pub at: Index,
    /// Vectors, each with its first column.
    pub runs: Vec<(Index, Var)>,
}

pub struct Cores {
    engine: Engine,
    tile: [usize; 2],
    /// Whether each operand is already exact in the engine's precision.
    pub is_rounded: [bool; 2],
    /// For each operand, the row and the chunk of a slice that the thread points at first.
    reads: [(Index, Index); 2],
    /// The row and the column of the thread's first sum.
    first_sum: [Index; 2],
    /// Row-major. On tensor cores each has two numbers of two rows; on fp32 cores, one number.
    sums: Vec<Var>,
    /// The left operand's zero point as one more row, and that row's sums, which are taken from all others.
    zero_row: Option<(Var, Vec<Var>)>,
}

impl Cores {
    /// For a warp whose tile, and whose part of each slice, start at `[row, column, chunk]`. Its sums start at zero.
    pub fn new(b: &mut Builder, engine: Engine, tile: [usize; 2], [row, column, chunk]: [Index; 3]) -> Cores {
        let thread = b.thread();
        let mut bits = |from: usize, count: usize| {
            let shifted = b.quotient(&thread, 1 << from);
            b.remainder(&shifted, 1 << count)
        };
        let (reads, first_sum) = if engine.is_tensor {
            let left = (&row + bits(0, 4), &chunk + bits(4, 1));
            let right = (&column + bits(0, 3) + bits(4, 1) * 8, chunk + bits(3, 1));
            ([left, right], [row + bits(2, 3), column + bits(0, 2) * 2])
        } else {
            // Four rows by eight columns of threads. Four neighbours are two by two, which shared memory serves
            // fastest.
            let first_sum = [row + bits(1, 1) + bits(4, 1) * 2, column + bits(0, 1) + bits(2, 2) * 2];
            (first_sum.clone().map(|row| (row, chunk.clone())), first_sum)
        };
        let ty = Type { scalar: engine.sums(), lanes: if engine.is_tensor { 4 } else { 1 } };
        let sums = (0..tile[0] * tile[1] / WARP / ty.lanes).map(|_| b.constant(ty, 0.0)).collect();
        Cores { engine, tile, is_rounded: [false; 2], reads, first_sum, sums, zero_row: None }
    }

    /// From here on, multiplies the left operand less this number.
    pub fn set_zero_point(&mut self, b: &mut Builder, zero_point: &Operand) {
        let lanes = if self.engine.is_tensor { self.engine.chunk() } else { 1 };
        let row = zero_point.splat(b, Type { lanes, ..self.fragment_type(0) });
        let sums = (0..self.tile[1] / COLUMNS).map(|_| b.constant(b.type_of(self.sums[0]), 0.0)).collect();
        self.zero_row = Some((row, sums));
    }

    fn fragment_type(&self, side: usize) -> Type {
        Type { scalar: self.engine.scalars[side], lanes: self.engine.chunk() }
    }

    pub fn zeros(&self, b: &mut Builder) -> Fragments {
        let counts = self.engine.fragments(self.tile);
        [0, 1].map(|side| (0..counts[side]).map(|_| b.constant(self.fragment_type(side), 0.0)).collect())
    }

    pub fn load(&self, b: &mut Builder, slices: [Slices; 2], slice: &Index, step: usize) -> Fragments {
        let (grain, counts) = (self.engine.grain(), self.engine.fragments(self.tile));
        [0, 1].map(|side| {
            let (row, chunk) = &self.reads[side];
            let load = |at: usize| {
                let access = slices[side].at(b, slice, &(row + at * grain[side]), &(chunk + step * grain[2]));
                let load = if self.engine.is_tensor { Expr::LoadFragments } else { Expr::Load };
                b.define(self.fragment_type(side), load(access))
            };
            (0..counts[side]).map(load).collect()
        })
    }

    /// From the first step's fragments on, multiplies all steps but the last, whose fragments it gives. Each step is
    /// loaded while the one before is multiplied.
    pub fn advance(
        &self,
        b: &mut Builder,
        slices: [Slices; 2],
        slice: &Index,
        first: Fragments,
        steps: usize,
    ) -> Fragments {
        (1..steps).fold(first, |current, step| {
            let next = self.load(b, slices, slice, step);
            self.multiply(b, &current);
            next
        })
    }

    pub fn multiply(&self, b: &mut Builder, fragments: &Fragments) {
        let Type { scalar, lanes } = self.fragment_type(1);
        if !self.engine.is_tensor {
            for lane in 0..lanes {
                let numbers =
                    |chunks: &Vec<Var>| chunks.iter().map(|&chunk| b.lanes(scalar, [(chunk, lane)])).collect();
                let numbers = fragments.each_ref().map(numbers);
                self.accumulate(b, numbers, Expr::Fma);
            }
            return;
        }
        let [rows, pairs] = [0, 1].map(|side| {
            let rounds = self.engine.cuts() && !self.is_rounded[side];
            let round = |&var: &Var| if rounds { b.define(b.type_of(var), Expr::RoundToTf32(var)) } else { var };
            fragments[side].iter().map(round).collect::<Vec<_>>()
        });
        let half = |(&pair, first): (&Var, usize)| b.lanes(scalar, (first..first + lanes / 2).map(|lane| (pair, lane)));
        let columns = iproduct!(&pairs, [0, lanes / 2]).map(half).collect();
        self.accumulate(b, [rows, columns], Expr::MatrixFma);
    }

    /// Goes to and fro along the rows, so that each instruction can reuse an operand of the one before.
    fn accumulate(&self, b: &mut Builder, [rows, columns]: [Vec<Var>; 2], fma: fn(Var, Var, Var) -> Expr) {
        for (row, turn) in iproduct!(0..rows.len(), 0..columns.len()) {
            let column = if row % 2 == 0 { turn } else { columns.len() - 1 - turn };
            let sum = self.sums[row * columns.len() + column];
            b.set(sum, fma(rows[row], columns[column], sum));
        }
        if let Some((row, sums)) = &self.zero_row {
            sums.iter().zip(columns).for_each(|(&sum, column)| b.set(sum, fma(*row, column, sum)));
        }
    }

    /// The rows in one variable of sums, which are also the columns.
    fn side(&self) -> usize {
        if self.engine.is_tensor { 2 } else { 1 }
    }

    /// The thread's sums, in vectors of at most so many lanes.
    pub fn rows(&self, b: &mut Builder, most_lanes: usize) -> Vec<Row> {
        let (side, grain) = (self.side(), self.engine.grain()[0]);
        let lanes = side.min(most_lanes);
        let row = |((at, sums), half): ((usize, &[Var]), usize)| {
            let run = |((at, &sum), first): ((usize, &Var), usize)| {
                let mut pick =
                    |sum| b.lanes(self.engine.sums(), (0..lanes).map(|lane| (sum, half * side + first + lane)));
                let (values, excess) = (pick(sum), self.zero_row.as_ref().map(|(_, sums)| pick(sums[at])));
                let values = excess.map_or(values, |excess| b.binary(BinaryOp::Sub, values, excess));
                (&self.first_sum[1] + at * COLUMNS + first, values)
            };
            let runs = iproduct!(sums.iter().enumerate(), (0..side).step_by(lanes)).map(run).collect();
            Row { at: &self.first_sum[0] + at * grain + half * grain / 2, runs }
        };
        iproduct!(self.sums.chunks(self.tile[1] / COLUMNS).enumerate(), 0..side).map(row).collect()
    }

    /// How many of [`Cores::rows`] there are.
    pub fn row_count(&self) -> usize {
        self.engine.fragments(self.tile)[0] * self.side()
    }

    /// Multiplies each of [`Cores::rows`] by a number.
    pub fn scale(&self, b: &mut Builder, factors: &[Var]) {
        for (sums, factors) in self.sums.chunks(self.tile[1] / COLUMNS).zip(factors.chunks(self.side())) {
            let factors = b.lanes(Scalar::F32, factors.iter().flat_map(|&factor| vec![(factor, 0); self.side()]));
            sums.iter().for_each(|&sum| b.set(sum, Expr::Binary(BinaryOp::Mul, sum, factors)));
        }
    }

    /// Combines a number over the threads that share a row.
    pub fn across_row(&self, b: &mut Builder, op: BinaryOp, value: Var) -> Var {
        let distances: &[usize] = if self.engine.is_tensor { &[1, 2] } else { &[1, 4, 8] };
        distances.iter().fold(value, |value, &distance| {
            let other = b.define(b.type_of(value), Expr::Shuffle { value, distance });
            b.binary(op, value, other)
        })
    }
}
