//! The register tile: a block of sums that stays in vector registers while a contraction runs through its depth.

use std::ops::Range;

use rtvm_kir::{Access, BufferId, Builder, Cpu, Expr, Index, Isa, Scalar, Stmt, Type, Var};

use super::neon;

/// What one step of a tile multiplies. Each lane of an operand holds 32 bits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Products {
    Floats,
    /// Two channels, as 16-bit integers.
    Pairs,
    /// Four channels: unsigned bytes that are broadcast, by signed ones.
    Quads,
}

impl Products {
    pub fn sums(self) -> Scalar {
        if self == Products::Floats { Scalar::F32 } else { Scalar::I32 }
    }

    /// The type of one channel of the operand that is broadcast.
    pub fn element(self) -> Scalar {
        match self {
            Products::Floats => Scalar::F32,
            Products::Pairs => Scalar::I16,
            Products::Quads => Scalar::U8,
        }
    }

    pub fn channels(self) -> usize {
        self.sums().bytes() / self.element().bytes()
    }
}

/// `rows` numbers of one operand, each broadcast, times `vectors` vectors of the other.
pub struct Tile {
    products: Products,
    ty: Type,
    vectors: usize,
    sums: Vec<Var>,
    by_channel: bool,
}

impl Tile {
    /// Besides the sums, the smaller operand is held in registers while the other passes through one.
    pub fn fits(cpu: &Cpu, products: Products, rows: usize, vectors: usize) -> bool {
        let spare = match cpu.isa {
            Isa::Neon(dot) => neon::spare_registers(dot, products, rows, vectors),
            isa => usize::from(products != Products::Floats && !isa.has_dot_products()),
        };
        rows * vectors + rows.min(vectors) + spare < cpu.vector_registers
    }

    /// The cycles of one [`Tile::step`] with its operands in the first cache.
    pub fn step_cycles(cpu: &Cpu, rows: usize, vectors: usize) -> f64 {
        if let Some(cycles) = super::grouping::step_cycles(cpu, rows, vectors) {
            return cycles;
        }
        let multiplies = (rows * vectors) as f64 / cpu.fmas_per_cycle as f64;
        let load_weight = if let Isa::Neon(_) = cpu.isa { neon::LOAD_WEIGHT } else { 1.0 };
        let loads = (rows + vectors) as f64 * load_weight / cpu.loads_per_cycle as f64;
        let latency = cpu.fma_latency as f64;
        // Two limits that are nearly reached together delay each other.
        (multiplies.powi(8) + loads.powi(8) + latency.powi(8)).sqrt().sqrt().sqrt()
    }

    pub fn zeros(b: &mut Builder, products: Products, lanes: usize, rows: usize, vectors: usize) -> Tile {
        let ty = Type { scalar: products.sums(), lanes };
        let sums = (0..rows * vectors).map(|_| b.constant(ty, 0.0)).collect();
        Tile { products, ty, vectors, sums, by_channel: false }
    }

    /// If set, a step takes its channels one at a time, and the memory of each vector holds one channel after another.
    pub fn by_channel(self, by_channel: bool) -> Tile {
        Tile { by_channel, ..self }
    }

    /// Each sum with its row and its vector's number, a vector's rows together.
    pub fn sums(&self) -> impl Iterator<Item = (usize, usize, Var)> {
        let rows = self.sums.len() / self.vectors;
        itertools::iproduct!(0..self.vectors, 0..rows).map(|(vector, row)| (row, vector, self.sum(row, vector)))
    }

    /// Stores the sums at `place(row, vector)`, for [`Tile::resume`] or a later pass.
    pub fn suspend(&self, b: &mut Builder, place: impl Fn(usize, usize) -> Access) {
        self.sums().for_each(|(row, vector, sum)| b.store(place(row, vector), sum));
    }

    pub fn resume(&self, b: &mut Builder, place: impl Fn(usize, usize) -> Access) {
        self.sums().for_each(|(row, vector, sum)| b.set(sum, Expr::Load(place(row, vector))));
    }

    fn sum(&self, row: usize, vector: usize) -> Var {
        self.sums[row * self.vectors + vector]
    }

    /// Adds the outer product of the numbers at `number(row)` and the vectors at `vector(n)` to some rows.
    pub fn step(
        &self,
        b: &mut Builder,
        rows: Range<usize>,
        number: impl Fn(usize) -> Access,
        vector: impl Fn(usize) -> Access,
    ) {
        if !self.by_channel || rows.is_empty() {
            return self.outer_product(b, rows, number, vector);
        }
        let (channels, element) = (self.products.channels(), self.products.element());
        let numbers = b.alias(number(rows.start).buffer, element);
        let vectors = b.alias(vector(0).buffer, if element == Scalar::U8 { Scalar::I8 } else { element });
        for channel in 0..channels {
            let number = |row| numbers.at(number(row).index * channels + channel);
            let vector = |at| vectors.at(vector(at).index * channels + channel * self.ty.lanes);
            self.outer_product(b, rows.clone(), number, vector);
        }
    }

    fn outer_product(
        &self,
        b: &mut Builder,
        rows: Range<usize>,
        number: impl Fn(usize) -> Access,
        vector: impl Fn(usize) -> Access,
    ) {
        let multiply_add = match self.products {
            _ if self.by_channel => Expr::Fma,
            Products::Floats => Expr::Fma,
            Products::Pairs => Expr::AddPairProducts,
            Products::Quads => Expr::AddQuadProducts,
        };
        let add = |b: &mut Builder, sum, left, right| b.set(sum, multiply_add(left, right, sum));
        if self.vectors <= rows.len() {
            let held: Vec<Var> = (0..self.vectors).map(|at| b.load(self.ty, vector(at))).collect();
            for row in rows {
                let passing = b.load(self.ty, number(row).broadcast());
                held.iter().enumerate().for_each(|(at, &held)| add(b, self.sum(row, at), passing, held));
            }
        } else if !rows.is_empty() {
            let held: Vec<Var> = rows.clone().map(|row| b.load(self.ty, number(row).broadcast())).collect();
            for at in 0..self.vectors {
                let passing = b.load(self.ty, vector(at));
                rows.clone().zip(&held).for_each(|(row, &held)| add(b, self.sum(row, at), held, passing));
            }
        }
    }
}

/// Fetches the next chunk of weights while some tiles work through this one. Each trip of each tile's inner loop asks
/// for a slice, so that memory streams evenly all the while.
pub struct Stream {
    pub buffer: BufferId,
    pub next_chunk: Index,
    pub tiles: usize,
    /// Of one tile.
    pub trips: usize,
    /// The elements that one trip uses, and that a cache line holds.
    pub trip_len: usize,
    pub line: usize,
}

impl Stream {
    pub fn prefetch(&self, b: &mut Builder, tile: &Index, trip: &Index) {
        let slice = self.trip_len.div_ceil(self.tiles);
        let start = &self.next_chunk + (tile * self.trips + trip) * slice;
        (0..slice).step_by(self.line).for_each(|offset| b.push(Stmt::Prefetch(self.buffer, &start + offset)));
    }
}
