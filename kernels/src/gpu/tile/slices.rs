//! An operand's slices in shared memory: `[slot, row, chunk]`, with each row's chunks swizzled.

use num_integer::gcd;
use rtvm_kir::{Access, BufferId, Builder, CHUNK_BYTES, Index, Scalar};

use super::Engine;

/// The chunks that span all banks.
const LINE: usize = 8;

#[derive(Clone, Copy)]
pub struct Extents {
    /// How many slices shared memory holds.
    pub slots: usize,
    pub rows: usize,
    pub chunks: usize,
}

impl Extents {
    /// With the padding that lets the next buffer start a line.
    pub fn bytes(self) -> usize {
        (self.slots * self.rows * self.chunks).next_multiple_of(LINE) * CHUNK_BYTES
    }

    /// The chunks of each slice that one of so many threads brings in.
    pub fn passes(self, threads: usize) -> usize {
        (self.rows * self.chunks).div_ceil(threads)
    }
}

#[derive(Clone, Copy)]
pub struct Slices {
    pub scalar: Scalar,
    pub extents: Extents,
    buffer: BufferId,
    /// The same chunk of so many consecutive rows lies in different banks.
    period: usize,
}

impl Slices {
    /// For this side of a product. `by_rows` says that consecutive threads write along a row, not down the rows.
    pub fn new(b: &mut Builder, engine: Engine, side: usize, extents: Extents, by_rows: bool) -> Slices {
        let scalar = engine.scalars[side];
        let buffer = b.local(["left", "right"][side], scalar, extents.bytes() / scalar.bytes());
        // A shorter period leaves fewer addresses to hold. It must cover the rows that are read or written together.
        Slices { scalar, extents, buffer, period: if by_rows { engine.grain()[side].min(LINE) } else { LINE } }
    }

    pub fn at(&self, b: &mut Builder, slice: &Index, row: &Index, chunk: &Index) -> Access {
        let Extents { slots, rows, chunks } = self.extents;
        // So many consecutive rows start in different banks as they are. The chunks of later ones trade places.
        let unswizzled = LINE / gcd(chunks, LINE);
        let span = (self.period / unswizzled).max(1);
        let turn = b.remainder(row, span * unswizzled);
        let (turn, within) = (b.quotient(&turn, unswizzled), b.remainder(chunk, span));
        let swizzled = b.quotient(chunk, span) * span + b.xor(&within, &turn);
        let row = b.remainder(slice, slots) * rows + row;
        self.buffer.at((row * chunks + swizzled) * (CHUNK_BYTES / self.scalar.bytes()))
    }
}
