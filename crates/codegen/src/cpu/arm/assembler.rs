//! Collects instructions, resolves jumps and constants, and reaches memory at any distance from a pointer.

use super::forms::Form::{self, *};
use crate::Error;
use crate::cpu::machine::Label;
use crate::pool::intern;

/// The number of an integer or a vector register.
pub type Register = i64;

/// Free within one machine instruction's encoding.
pub const SCRATCH: Register = 16;
/// These hold addresses near what was last accessed out of a pointer's own reach.
const OUTPOSTS: [Register; 2] = [17, 30];
pub const STACK_POINTER: Register = 31;
pub const ZERO: Register = 31;
/// What the 12 bits of an addition's constant count up to.
pub const PAGE: i64 = 1 << 12;

/// How far a conditional branch and the load of a literal reach.
const NEAR_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Span {
    /// For code that, with its literals, lies within [`NEAR_BYTES`].
    Near,
    /// A conditional branch skips a plain one, and a literal is built in its register.
    Far,
}

#[derive(Clone, Copy)]
struct Outpost {
    register: Register,
    /// The pointer that it was made from and the distance from there, while that pointer is unchanged.
    from: Option<(Register, i64)>,
}

pub struct Assembler {
    span: Span,
    words: Vec<u32>,
    /// The word at which each label is bound.
    places: Vec<usize>,
    jumps: Vec<(usize, Form, Label)>,
    literals: Vec<[u32; 4]>,
    /// The word that loads a literal, its register, and the literal's number.
    literal_loads: Vec<(usize, Register, usize)>,
    /// The last word, if it is a load or store that the next may be paired with.
    unpaired: Option<(Form, [i64; 3])>,
    /// The more recently used is first.
    outposts: [Outpost; 2],
    failure: Option<String>,
}

fn paired(form: Form) -> Option<Form> {
    Some(match form {
        LdrS => LdpS,
        LdrD => LdpD,
        LdrQ => LdpQ,
        LdrX => LdpX,
        StrD => StpD,
        StrQ => StpQ,
        StrX => StpX,
        _ => return None,
    })
}

fn opposite(branch: Form) -> Form {
    match branch {
        BranchLess => BranchAtLeast,
        BranchAtMost => BranchGreater,
        _ => unreachable!("no other condition is tested"),
    }
}

impl Assembler {
    /// It starts with the program's so many labels.
    pub fn new(labels: u32, span: Span) -> Self {
        Self {
            span,
            words: Vec::new(),
            places: vec![0; labels as usize],
            jumps: Vec::new(),
            literals: Vec::new(),
            literal_loads: Vec::new(),
            unpaired: None,
            outposts: OUTPOSTS.map(|register| Outpost { register, from: None }),
            failure: None,
        }
    }

    /// Whether [`Span::Near`] serves what has been put.
    pub fn is_short(&self) -> bool {
        4 * self.first_literal() + size_of_val(&self.literals[..]) < NEAR_BYTES
    }

    fn first_literal(&self) -> usize {
        self.words.len().next_multiple_of(4)
    }

    fn encode(&mut self, form: Form, operands: &[i64]) -> u32 {
        form.encode(operands).unwrap_or_else(|| {
            self.failure = Some(format!("{form:?} with operands {operands:?}"));
            0
        })
    }

    pub fn put(&mut self, form: Form, operands: &[i64]) {
        let word = self.encode(form, operands);
        self.words.push(word);
        self.unpaired = None;
    }

    pub fn label(&mut self) -> Label {
        self.places.push(0);
        Label(self.places.len() as u32 - 1)
    }

    pub fn bind(&mut self, label: Label) {
        self.places[label.0 as usize] = self.words.len();
        self.unpaired = None;
        self.outposts.iter_mut().for_each(|outpost| outpost.from = None);
    }

    pub fn jump(&mut self, form: Form, label: Label) {
        if self.span == Span::Far && form != Branch {
            self.put(opposite(form), &[8]);
            return self.jump(Branch, label);
        }
        self.jumps.push((self.words.len(), form, label));
        self.put(form, &[0]);
    }

    pub fn load_literal(&mut self, result: Register, lanes: [u32; 4]) {
        if self.span == Span::Far {
            for (half, &[low, high]) in (0..).zip(lanes.as_chunks().0) {
                self.set_integer(SCRATCH, i64::from(high) << 32 | i64::from(low));
                self.put(InsX, &[result, half, SCRATCH]);
            }
            return;
        }
        let number = intern(&mut self.literals, lanes);
        self.literal_loads.push((self.words.len(), result, number));
        self.put(LdrLiteral, &[result, 0]);
    }

    /// Must follow each write to an integer register that may serve as a pointer.
    pub fn note_write(&mut self, register: Register) {
        for outpost in &mut self.outposts {
            outpost.from = outpost.from.filter(|&(pointer, _)| pointer != register);
        }
    }

    /// Free until the next load or store.
    pub fn second_scratch(&mut self) -> Register {
        self.outposts[1].from = None;
        self.outposts[1].register
    }

    pub fn set_integer(&mut self, result: Register, value: i64) {
        let halfword = |value: i64, shift: i64| value >> shift & 0xffff;
        let (first, filler) = if value < 0 { (Movn, -1) } else { (Movz, 0) };
        self.put(first, &[result, halfword(value ^ filler, 0), 0]);
        for shift in [16, 32, 48].into_iter().filter(|&shift| halfword(value ^ filler, shift) != 0) {
            self.put(Movk, &[result, halfword(value, shift), shift]);
        }
    }

    /// With the stack pointer, `value` must be under 16 MiB.
    pub fn add_integer(&mut self, result: Register, mut source: Register, value: i64) {
        if value.unsigned_abs() >= (PAGE * PAGE) as u64 {
            self.set_integer(SCRATCH, value);
            return self.put(AddShifted, &[result, source, SCRATCH, 0]);
        }
        let (pages, small) = if value < 0 { (SubPages, SubSmall) } else { (AddPages, AddSmall) };
        if value.abs() >= PAGE {
            self.put(pages, &[result, source, value.abs() / PAGE]);
            source = result;
        }
        if value % PAGE != 0 || source != result {
            self.put(small, &[result, source, value.abs() % PAGE]);
        }
    }

    /// A load or store at `pointer + offset`. Two of neighbouring places become one instruction.
    pub fn access(&mut self, form: Form, register: Register, pointer: Register, offset: i64) {
        let (base, offset) = self.reach(form.size(), pointer, offset);
        if let (Some((earlier, [first, first_base, first_offset])), Some(pair)) = (self.unpaired, paired(form))
            && (earlier, first_base, first_offset + form.size()) == (form, base, offset)
            && first != register
            && !(form == LdrX && first == base)
            && let Some(word) = pair.encode(&[first, register, base, first_offset])
        {
            *self.words.last_mut().expect("the first of the pair is there") = word;
            self.unpaired = None;
            return;
        }
        self.put(form, &[register, base, offset]);
        self.unpaired = Some((form, [register, base, offset]));
    }

    /// The same address, with an offset that is one of the 4096 multiples of `size` that an instruction can hold.
    fn reach(&mut self, size: i64, pointer: Register, offset: i64) -> (Register, i64) {
        let fits = |offset: i64| offset % size == 0 && (0..PAGE * size).contains(&offset);
        if fits(offset) {
            return (pointer, offset);
        }
        let rest = |outpost: &Outpost| {
            outpost.from.filter(|&(from, _)| from == pointer).map(|(_, at)| offset - at).filter(|&rest| fits(rest))
        };
        if rest(&self.outposts[0]).is_none() {
            self.outposts.swap(0, 1);
        }
        let register = self.outposts[0].register;
        let rest = rest(&self.outposts[0]).unwrap_or_else(|| {
            let rest = if offset % size == 0 { offset.rem_euclid(PAGE) } else { 0 };
            self.add_integer(register, pointer, offset - rest);
            self.outposts[0].from = Some((pointer, offset - rest));
            rest
        });
        (register, rest)
    }

    /// The code with its literals after it, and where its instructions end.
    pub fn finish(mut self) -> Result<(Vec<u8>, usize), Error> {
        let distance = |from: usize, to: usize| 4 * (to as i64 - from as i64);
        let (end, first_literal) = (self.words.len(), self.first_literal());
        for (at, form, label) in std::mem::take(&mut self.jumps) {
            self.words[at] = self.encode(form, &[distance(at, self.places[label.0 as usize])]);
        }
        for (at, result, number) in std::mem::take(&mut self.literal_loads) {
            self.words[at] = self.encode(LdrLiteral, &[result, distance(at, first_literal + 4 * number)]);
        }
        self.words.resize(first_literal, 0);
        self.words.extend(self.literals.as_flattened());
        match self.failure {
            Some(failure) => Err(Error::Encoding(failure)),
            None => Ok((self.words.iter().flat_map(|word| word.to_le_bytes()).collect(), 4 * end)),
        }
    }
}
