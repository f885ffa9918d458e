//! What a step of a register tile takes on NEON, which has one instruction for only some kinds of products.

use rtvm_kir::NeonDot;

use super::tile::Products;

/// Arm's narrower cores run out of issue slots before they run out of load ports, so a tile's loads count for more.
pub const LOAD_WEIGHT: f64 = 2.5;

/// The vector registers beyond the sums and the operands.
pub fn spare_registers(dot: NeonDot, products: Products, rows: usize, vectors: usize) -> usize {
    match (products, dot) {
        (Products::Floats, _) | (Products::Quads, NeonDot::MixedSign) => 0,
        // A constant, by which operands are shuffled.
        (Products::Pairs, _) => 1,
        // A constant, and each row's excess from multiplying as unsigned.
        (Products::Quads, NeonDot::SameSign) => 1 + rows,
        // Each operand is widened into two, and products meet in a third.
        (Products::Quads, NeonDot::None) => rows.min(vectors) + 2,
    }
}

/// Its vector instructions, over those of a step on floats.
pub fn slowdown(dot: NeonDot, products: Products, rows: usize, vectors: usize) -> f64 {
    let (each_sum, each_row, each_vector) = match (products, dot) {
        (Products::Floats, _) | (Products::Quads, NeonDot::MixedSign) => (1, 0, 0),
        (Products::Pairs, _) => (2, 1, 1),
        (Products::Quads, NeonDot::SameSign) => (1, 1, 1),
        (Products::Quads, NeonDot::None) => (3, 3, 3),
    };
    f64::from(each_sum) + f64::from(each_row) / vectors as f64 + f64::from(each_vector) / rows as f64
}
