//! Machine code as text that LLVM's assembler takes.

use super::field::Style;
use super::opcodes::{self, Opcode};
use crate::cpu::Listing;

pub fn disassemble(bytes: &[u8]) -> Listing {
    let fixed_bits = |opcode: &Opcode| opcode.fields.iter().fold(!0, |bits, field| bits & !field.place(-1));
    let table: Vec<_> = opcodes::ALL.iter().map(|&opcode| (fixed_bits(opcode), opcode)).collect();
    let line = |(address, &word): (usize, _)| {
        let word = u32::from_le_bytes(word);
        let (_, opcode) = table.iter().find(|(fixed, opcode)| word & fixed == opcode.bits).expect("we encoded it");
        let operands: Vec<_> = opcode.fields.iter().map(|field| field.read(word)).collect();
        let target = opcode.fields.iter().zip(&operands).find(|(field, _)| field.style == Style::Target);
        let comment = target.map_or(String::new(), |(_, distance)| format!("  # {:x}", address as i64 + distance));
        (address, spell(opcode, &operands) + &comment)
    };
    (0..).step_by(4).zip(bytes.as_chunks().0).map(line).collect()
}

fn spell(opcode: &Opcode, operands: &[i64]) -> String {
    let (mut text, mut separator) = (opcode.name.to_owned(), " ");
    for (field, &value) in opcode.fields.iter().zip(operands) {
        text.push_str(separator);
        field.write(value, &mut text);
        separator = if field.style == Style::Offset { "" } else { ", " };
    }
    text
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::SliceRandom;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::cpu::riscv::field::Field;

    fn random_operands(opcode: &Opcode, random: &mut StdRng) -> Vec<i64> {
        // LLVM refuses vector operands that overlap each other or the mask.
        let mut vectors: Vec<i64> = (1..32).collect();
        vectors.shuffle(random);
        let mut operand = |field: &Field| match field.style {
            Style::Vector => vectors.pop().unwrap(),
            Style::Rounding => random.random_range(0..5),
            Style::VectorType => {
                let width = random.random_range(0..3);
                (random.random_range(0..3) + width - 2) & 7 | width << 3 | random.random_range(0..4) << 6
            }
            _ => field.read(random.random()),
        };
        opcode.fields.iter().map(&mut operand).collect()
    }

    #[test]
    fn every_instruction_agrees_with_llvm_mc() {
        let mut random = StdRng::seed_from_u64(1);
        let case = |opcode: &&Opcode| {
            let operands = random_operands(opcode, &mut random);
            (spell(opcode, &operands), opcode.encode(&operands).to_le_bytes())
        };
        let (lines, words): (Vec<_>, Vec<_>) = opcodes::ALL.iter().flat_map(|opcode| [opcode; 24]).map(case).unzip();
        for (line, (_, read)) in lines.iter().zip(disassemble(words.as_flattened())) {
            assert_eq!(read.split("  #").next().unwrap(), line);
        }
        let features = "+m,+d,+v,+zvfh,+zicbop";
        let Some(assembled) = rtvm_cpu_rig::assemble("riscv64", features, &lines.join("\n")) else { return };
        assert_eq!(assembled.len(), lines.len());
        for ((line, ours), theirs) in lines.iter().zip(words).zip(assembled) {
            assert_eq!(ours[..], theirs, "{line}");
        }
    }
}
