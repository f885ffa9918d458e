//! A buffer of x86 instructions, with labels and a pool of constants after the code.

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};

use crate::Error;

#[derive(Clone, Copy)]
pub struct Target(usize);

pub struct Assembler {
    encoder: Encoder,
    len: usize,
    /// The first failure. Reporting it at the end keeps the encoders free of error handling.
    error: Option<IcedError>,
    targets: Vec<usize>,
    /// Where each instruction that ends in a 32-bit distance ends, and what the distance leads to.
    references: Vec<(usize, Target)>,
    constants: Vec<(Vec<u32>, Target)>,
}

impl Assembler {
    pub fn new() -> Assembler {
        let encoder = Encoder::new(64);
        Assembler { encoder, len: 0, error: None, targets: vec![], references: vec![], constants: vec![] }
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

    pub fn target(&mut self) -> Target {
        self.targets.push(0);
        Target(self.targets.len() - 1)
    }

    pub fn bind(&mut self, target: Target) {
        self.targets[target.0] = self.len;
    }

    /// `code` is a jump with a 32-bit distance.
    pub fn jump(&mut self, code: Code, target: Target) {
        self.put(Instruction::with_branch(code, 0));
        self.references.push((self.len, target));
    }

    /// Puts an instruction whose last operand is these words in memory.
    pub fn put_with_constant(
        &mut self,
        words: &[u32],
        instruction: impl FnOnce(MemoryOperand) -> Result<Instruction, IcedError>,
    ) {
        let known = self.constants.iter().find(|(known, _)| known == words).map(|(_, target)| *target);
        let target = known.unwrap_or_else(|| {
            let target = self.target();
            self.constants.push((words.to_vec(), target));
            target
        });
        self.put(instruction(MemoryOperand::with_base(Register::RIP)));
        self.references.push((self.len, target));
    }

    /// The bytes, and where the instructions among them end.
    pub fn finish(mut self) -> Result<(Vec<u8>, usize), Error> {
        if let Some(error) = self.error {
            return Err(Error::Encoding(error.to_string()));
        }
        let mut bytes = self.encoder.take_buffer();
        for (words, target) in &self.constants {
            bytes.resize(bytes.len().next_multiple_of(4 * words.len()), 0);
            self.targets[target.0] = bytes.len();
            bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        }
        for (end, target) in self.references {
            let distance = self.targets[target.0] as i32 - end as i32;
            bytes[end - 4..end].copy_from_slice(&distance.to_le_bytes());
        }
        Ok((bytes, self.len))
    }
}
