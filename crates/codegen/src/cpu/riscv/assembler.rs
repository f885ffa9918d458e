//! Lays instructions out: branches of any length, the `vsetvli`s that vector instructions need, and constants.

use super::Vectors;
use super::field::{BRANCH, JUMP};
use super::opcodes::*;
use super::registers::{POOL, Reg, SPARE, ZERO};
use super::vector_state::{self, Length, Need, Width};
use crate::cpu::machine::Label;
use crate::pool::intern;

#[derive(Clone, Copy)]
pub enum Item {
    Word(u32),
    Vector(u32, Need),
    Label(Label),
    /// A label that is also reached from below.
    LoopHead(Label),
    /// A conditional branch without its distance, or `None` for a jump.
    Branch(Option<u32>, Label),
}

/// After the two instructions that set [`POOL`].
const FIRST_ADDRESS: i64 = 8;
/// Turns a conditional branch into its opposite.
const NEGATED: u32 = 1 << 12;

#[derive(Default)]
pub struct Assembler {
    items: Vec<Item>,
    labels: u32,
    constants: Vec<u32>,
    /// What the vector instructions from here on work on.
    pub width: Width,
    pub length: Length,
}

/// A distance or a number as `upper << 12` plus `lower`.
pub fn upper_and_lower(value: i64) -> (i64, i64) {
    let lower = value << 52 >> 52;
    (value.wrapping_sub(lower) >> 12 & 0xf_ffff, lower)
}

impl Assembler {
    /// It starts with the program's so many labels.
    pub fn new(labels: u32) -> Assembler {
        Assembler { labels, ..Assembler::default() }
    }

    #[inline]
    pub fn put(&mut self, opcode: &Opcode, operands: &[i64]) {
        let word = opcode.encode(operands);
        self.items.push(if opcode.is_vector() {
            Item::Vector(word, Need { width: opcode.is_vector_arithmetic().then_some(self.width), length: self.length })
        } else {
            Item::Word(word)
        });
    }

    pub fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }

    pub fn bind(&mut self, label: Label) {
        self.items.push(Item::Label(label));
    }

    pub fn start_loop(&mut self, head: Label) {
        self.items.push(Item::LoopHead(head));
    }

    pub fn jump(&mut self, label: Label) {
        self.items.push(Item::Branch(None, label));
    }

    pub fn branch(&mut self, opcode: &Opcode, a: Reg, b: Reg, label: Label) {
        self.items.push(Item::Branch(Some(opcode.encode(&[a.into(), b.into()])), label));
    }

    /// The offset from [`POOL`] of a word that holds these bits.
    pub fn constant(&mut self, bits: u32) -> i64 {
        4 * intern(&mut self.constants, bits) as i64
    }

    /// The code, and where its constants begin. Its first two instructions point [`POOL`] there.
    pub fn finish(self, vectors: Option<Vectors>) -> (Vec<u8>, usize) {
        let items = match vectors {
            Some(vectors) => vector_state::establish(&self.items, self.labels as usize, vectors),
            None => self.items,
        };
        let (addresses, sizes) = lay_out(&items, self.labels as usize);
        let end = FIRST_ADDRESS + sizes.iter().sum::<i64>();
        let (upper, lower) = upper_and_lower(end);
        let mut words = vec![AUIPC.encode(&[POOL.into(), upper]), ADDI.encode(&[POOL.into(), POOL.into(), lower])];
        for (item, size) in items.into_iter().zip(sizes) {
            match item {
                Item::Word(word) | Item::Vector(word, _) => words.push(word),
                Item::Branch(condition, label) => {
                    write_branch(&mut words, condition, addresses[label.0 as usize], size)
                }
                Item::Label(_) | Item::LoopHead(_) => {}
            }
        }
        words.extend(self.constants);
        (words.into_iter().flat_map(u32::to_le_bytes).collect(), end as usize)
    }
}

/// The address of each label, and the bytes of each item.
fn lay_out(items: &[Item], labels: usize) -> (Vec<i64>, Vec<i64>) {
    let mut addresses = vec![0; labels];
    let mut sizes: Vec<i64> =
        items.iter().map(|item| if matches!(item, Item::Label(_) | Item::LoopHead(_)) { 0 } else { 4 }).collect();
    // Lengthening one branch may put another's target out of reach.
    loop {
        let mut branches = vec![];
        let mut address = FIRST_ADDRESS;
        for (at, item) in items.iter().enumerate() {
            match *item {
                Item::Label(label) | Item::LoopHead(label) => addresses[label.0 as usize] = address,
                Item::Branch(condition, label) => branches.push((at, condition, label, address)),
                _ => {}
            }
            address += sizes[at];
        }
        let mut settled = true;
        for (at, condition, label, address) in branches {
            let size = branch_size(condition, addresses[label.0 as usize] - address);
            settled &= size <= sizes[at];
            sizes[at] = sizes[at].max(size);
        }
        if settled {
            return (addresses, sizes);
        }
    }
}

fn branch_size(condition: Option<u32>, distance: i64) -> i64 {
    match condition {
        Some(_) if BRANCH.holds(distance) => 4,
        Some(_) => 4 + branch_size(None, distance - 4),
        None if JUMP.holds(distance) => 4,
        None => 8,
    }
}

/// A branch that cannot reach skips a jump that can.
fn write_branch(words: &mut Vec<u32>, condition: Option<u32>, target: i64, size: i64) {
    let distance = target - 4 * words.len() as i64;
    match (condition, size) {
        (Some(branch), 4) => words.push(branch | BRANCH.place(distance)),
        (Some(branch), _) => {
            words.push(branch ^ NEGATED | BRANCH.place(size));
            write_branch(words, None, target, size - 4);
        }
        (None, 4) => words.push(JAL.encode(&[ZERO.into(), distance])),
        (None, _) => {
            let (upper, lower) = upper_and_lower(distance);
            words.extend([AUIPC.encode(&[SPARE.into(), upper]), JALR.encode(&[ZERO.into(), lower, SPARE.into()])]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::riscv::disassemble::disassemble;

    /// The last instructions of a loop of so many others, which starts at address 8.
    fn end_of_loop(body: usize) -> Vec<String> {
        let mut assembler = Assembler::default();
        let head = assembler.label();
        assembler.start_loop(head);
        assembler.items.extend(vec![Item::Word(ADDI.bits); body]);
        assembler.branch(BLT, Reg::X(10), Reg::X(11), head);
        let listing = disassemble(&assembler.finish(None).0[8 + 4 * body..]);
        listing.iter().map(|(_, text)| text.split("  #").next().unwrap().to_owned()).collect()
    }

    #[test]
    fn a_branch_is_as_short_as_reaches() {
        assert_eq!(end_of_loop(1024), ["blt a0, a1, -4096"]);
        assert_eq!(end_of_loop(1025), ["bge a0, a1, 8", "jal zero, -4104"]);
        assert_eq!(end_of_loop((1 << 18) - 1), ["bge a0, a1, 8", "jal zero, -1048576"]);
        assert_eq!(end_of_loop(1 << 18), ["bge a0, a1, 12", "auipc t1, 1048320", "jalr zero, -4(t1)"]);
    }
}
