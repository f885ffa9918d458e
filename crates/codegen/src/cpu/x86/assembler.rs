//! A buffer of x86 instructions, with labels and a pool of constants after the code.

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};

use crate::Error;
use crate::cpu::machine::Label;

pub struct Assembler {
    encoder: Encoder,
    len: usize,
    /// The first failure. Reporting it at the end keeps the encoders free of error handling.
    error: Option<IcedError>,
    /// The byte at which each label is bound.
    places: Vec<usize>,
    /// Where each instruction that ends in a 32-bit distance ends, and what the distance leads to.
    references: Vec<(usize, Label)>,
    constants: Vec<(Vec<u32>, Label)>,
}

impl Assembler {
    /// It starts with the program's so many labels.
    pub fn new(labels: u32) -> Assembler {
        let (encoder, places) = (Encoder::new(64), vec![0; labels as usize]);
        Assembler { encoder, len: 0, error: None, places, references: vec![], constants: vec![] }
    }

    pub fn put(&mut self, instruction: Result<Instruction, IcedError>) {
        match instruction.and_then(|instruction| self.encoder.encode(&instruction, 0)) {
            Ok(len) => self.len += len,
            Err(error) => drop(self.error.get_or_insert(error)),
        }
    }

    /// Puts an instruction that leaves the lanes outside `mask` as they were. `Register::None` masks nothing.
    pub fn put_merging(&mut self, mask: Register, mut instruction: Result<Instruction, IcedError>) {
        instruction.iter_mut().for_each(|instruction| instruction.set_op_mask(mask));
        self.put(instruction);
    }

    /// Puts an instruction that clears the lanes outside `mask`.
    pub fn put_zeroing(&mut self, mask: Register, mut instruction: Result<Instruction, IcedError>) {
        instruction.iter_mut().for_each(|instruction| instruction.set_zeroing_masking(mask != Register::None));
        self.put_merging(mask, instruction);
    }

    pub fn label(&mut self) -> Label {
        self.places.push(0);
        Label(self.places.len() as u32 - 1)
    }

    pub fn bind(&mut self, label: Label) {
        self.places[label.0 as usize] = self.len;
    }

    /// `code` is a jump with a 32-bit distance.
    pub fn jump(&mut self, code: Code, label: Label) {
        self.put(Instruction::with_branch(code, 0));
        self.references.push((self.len, label));
    }

    /// Puts an instruction whose last operand is these words in memory.
    pub fn put_with_constant(
        &mut self,
        words: &[u32],
        instruction: impl FnOnce(MemoryOperand) -> Result<Instruction, IcedError>,
    ) {
        let known = self.constants.iter().find(|(known, _)| known == words).map(|(_, label)| *label);
        let label = known.unwrap_or_else(|| {
            let label = self.label();
            self.constants.push((words.to_vec(), label));
            label
        });
        self.put(instruction(MemoryOperand::with_base(Register::RIP)));
        self.references.push((self.len, label));
    }

    /// The bytes, and where the instructions among them end.
    pub fn finish(mut self) -> Result<(Vec<u8>, usize), Error> {
        if let Some(error) = self.error {
            return Err(Error::Encoding(error.to_string()));
        }
        let mut bytes = self.encoder.take_buffer();
        for (words, label) in &self.constants {
            bytes.resize(bytes.len().next_multiple_of(4 * words.len()), 0);
            self.places[label.0 as usize] = bytes.len();
            bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        }
        for (end, label) in self.references {
            let distance = self.places[label.0 as usize] as i32 - end as i32;
            bytes[end - 4..end].copy_from_slice(&distance.to_le_bytes());
        }
        Ok((bytes, self.len))
    }
}
