//! Exact sums of integer products. Where NEON has no instruction for one, its operands are first brought into a shape
//! that suits, once for all the sums of a tile that share them.

use std::collections::HashMap;

use rtvm_kir::NeonDot;

use super::excess::{self, Region};
use super::forms::Form::*;
use super::select::Selector;
use crate::cpu::machine::{Instruction, Program, Register};

/// For `tbl`: the lower halves of the four words, and then the upper ones.
const HALVES_APART: [u32; 4] = [0x0504_0100, 0x0d0c_0908, 0x0706_0302, 0x0f0e_0b0a];
const BYTES_OF_128: [u32; 4] = [0x8080_8080; 4];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Shape {
    HalvesApart,
    /// Signed bytes plus 128.
    Raised,
    /// The lower or upper byte of each 16 bits, widened to fill them.
    Byte {
        is_signed: bool,
        is_upper: bool,
    },
}

pub struct Products {
    dot: NeonDot,
    // What has been made since the last label or jump.
    shaped: HashMap<u32, Vec<(Shape, Register)>>,
    literals: Vec<([u32; 4], Register)>,
    /// Those still to end, the next one last.
    regions: Vec<Region>,
    /// Inside a region, the excess of each of its rows.
    excesses: Vec<Register>,
}

impl Products {
    pub fn new(program: &Program, dot: NeonDot) -> Self {
        let mut regions = if dot == NeonDot::SameSign { excess::regions(program) } else { Vec::new() };
        regions.reverse();
        Self { dot, shaped: HashMap::new(), literals: Vec::new(), regions, excesses: Vec::new() }
    }

    /// Starts the counts of excess, if a region starts at the instruction of this number.
    pub fn before(&mut self, selector: &mut Selector, at: usize) {
        if let Some(region) = self.regions.last().filter(|region| region.first == at) {
            self.excesses = region.rows.iter().map(|_| selector.define(Zero, &[])).collect();
        }
    }

    /// Takes them off if it ends here, and forgets the shapes that the instruction outdates.
    pub fn after(&mut self, selector: &mut Selector, at: usize, instruction: &Instruction) {
        if let Some(region) = self.regions.pop_if(|region| region.last == at) {
            for (row, excess) in region.rows.iter().zip(self.excesses.drain(..)) {
                row.iter().for_each(|&sum| selector.set(sum, SubWords, &[sum, excess]));
            }
        }
        if instruction.op.ends_block() {
            self.shaped.clear();
            self.literals.clear();
        } else if let Some(result) = instruction.result.filter(|_| !self.shaped.is_empty()) {
            self.shaped.remove(&result.0);
        }
    }

    fn literal(&mut self, selector: &mut Selector, lanes: [u32; 4]) -> Register {
        if let Some(&(_, register)) = self.literals.iter().find(|(known, _)| *known == lanes) {
            return register;
        }
        let register = selector.literal(lanes);
        self.literals.push((lanes, register));
        register
    }

    fn shaped(&mut self, selector: &mut Selector, x: Register, shape: Shape) -> Register {
        if let Some(&(_, register)) =
            self.shaped.get(&x.0).and_then(|all| all.iter().find(|(known, _)| *known == shape))
        {
            return register;
        }
        let register = match shape {
            Shape::HalvesApart => {
                let order = self.literal(selector, HALVES_APART);
                selector.define(Tbl, &[x, order])
            }
            Shape::Raised => {
                let signs = self.literal(selector, BYTES_OF_128);
                selector.define(EorBytes, &[x, signs])
            }
            Shape::Byte { is_signed, is_upper } => {
                let upper = if is_upper { x } else { selector.define(RaiseLowBytes, &[x]) };
                selector.define(if is_signed { SignedHighBytes } else { UnsignedHighBytes }, &[upper])
            }
        };
        self.shaped.entry(x.0).or_default().push((shape, register));
        register
    }

    pub fn add_pairs(&mut self, selector: &mut Selector, result: Register, [a, b, sum]: [Register; 3]) {
        let [a, b] = [a, b].map(|x| self.shaped(selector, x, Shape::HalvesApart));
        selector.update(result, Smlal, &[sum, a, b]);
        selector.update(result, Smlal2, &[result, a, b]);
    }

    pub fn add_quads(&mut self, selector: &mut Selector, result: Register, [a, b, sum]: [Register; 3]) {
        match self.dot {
            NeonDot::MixedSign if selector.is_single(a) => selector.update(result, SudotByFirst, &[sum, b, a]),
            NeonDot::MixedSign => selector.update(result, Usdot, &[sum, a, b]),
            NeonDot::SameSign => self.add_quads_unsigned(selector, result, [a, b, sum]),
            // The bytes of `b` are small here, so two products fit 16 bits.
            NeonDot::None => {
                let mut bytes = |x, is_signed| {
                    [false, true].map(|is_upper| self.shaped(selector, x, Shape::Byte { is_signed, is_upper }))
                };
                let (a, b) = (bytes(a, false), bytes(b, true));
                let pairs = selector.define(MulHalves, &[a[0], b[0]]);
                selector.update(pairs, MlaHalves, &[pairs, a[1], b[1]]);
                selector.update(result, Sadalp, &[sum, pairs]);
            }
        }
    }

    /// Adds `a * (b + 128)`, and takes off `a * 128` at once or when the region ends.
    fn add_quads_unsigned(&mut self, selector: &mut Selector, result: Register, [a, b, sum]: [Register; 3]) {
        let (raised, signs) = (self.shaped(selector, b, Shape::Raised), self.literal(selector, BYTES_OF_128));
        let udot = if selector.is_single(a) { UdotByFirst } else { Udot };
        if self.excesses.is_empty() {
            let excess = selector.define(Zero, &[]);
            selector.update(excess, udot, &[excess, signs, a]);
            selector.update(result, udot, &[sum, raised, a]);
            return selector.set(result, SubWords, &[result, excess]);
        }
        let rows = &self.regions[self.regions.len() - 1].rows;
        if let Some((_, &excess)) = rows.iter().zip(&self.excesses).find(|(row, _)| row[0] == sum) {
            selector.update(excess, udot, &[excess, signs, a]);
        }
        selector.update(result, udot, &[sum, raised, a]);
    }
}
