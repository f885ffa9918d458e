//! Loads and stores, an element of an array at a time.

use rtvm_kir::{Access, BufferId, Index, Scalar, Type, Var};

use super::arrays::Word;
use super::{Emitter, Function};
use crate::Error;
use crate::lanes::{guard, is_broadcast};

/// The lanes of an access that lie in one element of an array.
struct Transfer {
    guard: Option<String>,
    element: String,
    lanes: usize,
    /// The first bit of a lone lane that is narrower than the element.
    bit: Option<String>,
}

impl Emitter<'_> {
    /// The transfer that starts at this lane. A 64-bit lane has two, and this is the first.
    fn transfer(&mut self, access: &Access, ty: Type, lane: usize) -> Result<Transfer, Error> {
        let guard = self.condition(&guard(access, lane))?;
        let (size, (array, offset)) =
            (self.kernel.buffer(access.buffer).element.bytes(), self.arrays.of(access.buffer));
        let (unit, index) = (array.unit, &access.index + lane as i64 * access.stride + offset / size);
        if size > unit {
            return Ok(Transfer { guard, element: self.index(&(index * 2))?, lanes: 1, bit: None });
        }
        let lanes = unit / size;
        if self.kernel.width(access, ty.lanes) >= lanes {
            return Ok(Transfer { guard, element: self.quotient(&index, lanes)?, lanes, bit: None });
        }
        let index = self.index(&index)?;
        let bit = self.once(format!("u32({index} & {}) * {}u", lanes - 1, 8 * size));
        Ok(Transfer { guard, element: format!("({index} >> {}u)", lanes.ilog2()), lanes: 1, bit: Some(bit) })
    }

    /// The words of an element. A masked one is zero, and the array's first is read in its place, without a branch.
    fn fetch(&mut self, buffer: BufferId, element: &str, guard: Option<&String>) -> Vec<String> {
        let array = self.arrays.of(buffer).0;
        let (words, load) = match guard {
            None => (array.words(), array.load(element)),
            Some(guard) => {
                let load = array.load(&format!("select(0i, {element}, {guard})"));
                (array.words(), format!("select({}(), {load}, {guard})", array.element()))
            }
        };
        let name = self.declare("let", &load);
        if words == 1 {
            vec![name]
        } else {
            ["x", "y", "z", "w"][..words].iter().map(|at| format!("{name}.{at}")).collect()
        }
    }

    /// Applies a function to the two words of a 64-bit lane.
    fn load_long(
        &mut self,
        buffer: BufferId,
        Transfer { guard, element, .. }: &Transfer,
        function: Function,
    ) -> String {
        let words = [element.clone(), format!("({element} + 1)")].map(|at| self.fetch(buffer, &at, guard.as_ref()));
        self.call(function, &words.concat().join(", "))
    }

    /// An element of an `I32` or `I64` buffer, saturated to 32 bits.
    pub(super) fn load_integer(&mut self, buffer: BufferId, index: &Index) -> Result<String, Error> {
        let transfer = self.transfer(&buffer.at(index), Type::INDEX, 0)?;
        Ok(match self.kernel.buffer(buffer).element {
            Scalar::I64 => self.load_long(buffer, &transfer, Function::SaturateLong),
            _ => format!("bitcast<i32>({})", self.fetch(buffer, &transfer.element, None)[0]),
        })
    }

    pub(super) fn load(&mut self, access: &Access, ty: Type) -> Result<Vec<String>, Error> {
        let (stored, word) = (self.kernel.buffer(access.buffer).element_for(ty), self.arrays.of(access.buffer).0.word);
        let mut lanes = Vec::new();
        while lanes.len() < if is_broadcast(access) { 1 } else { ty.lanes } {
            let transfer = self.transfer(access, ty, lanes.len())?;
            if stored == Scalar::I64 {
                lanes.push(self.load_long(access.buffer, &transfer, Function::FloatOfLong));
                continue;
            }
            let (words, size) = (self.fetch(access.buffer, &transfer.element, transfer.guard.as_ref()), stored.bytes());
            lanes.extend((0..transfer.lanes).map(|lane| match word {
                Word::F32 => words[lane].clone(),
                Word::F16 => format!("f32({})", words[lane]),
                Word::U32 | Word::Atomic => {
                    let bit = transfer.bit.clone().unwrap_or_else(|| format!("{}u", lane * size % 4 * 8));
                    unpack(&words[lane * size / 4], &bit, stored, ty.scalar)
                }
            }));
        }
        let lanes: Vec<_> = lanes.into_iter().map(|lane| self.convert(lane, stored, ty.scalar)).collect();
        Ok(lanes.into_iter().cycle().take(ty.lanes).collect())
    }

    pub(super) fn store(&mut self, access: &Access, var: Var) -> Result<(), Error> {
        let ty = self.kernel.type_of(var);
        let (stored, word) = (self.kernel.buffer(access.buffer).element_for(ty), self.arrays.of(access.buffer).0.word);
        if stored == Scalar::I64 {
            return Err(Error::Unsupported("storing 64-bit integers".into()));
        }
        let lanes = self.lanes[var.0 as usize].clone();
        let lanes: Vec<_> = lanes.into_iter().map(|lane| self.convert(lane, ty.scalar, stored)).collect();
        let mut first = 0;
        while first < lanes.len() {
            let Transfer { guard, element, lanes: count, bit } = self.transfer(access, ty, first)?;
            let own = &lanes[first..first + count];
            let words: Vec<_> = match word {
                Word::F32 => own.to_vec(),
                Word::F16 => own.iter().map(|lane| format!("f16({lane})")).collect(),
                Word::U32 | Word::Atomic => own.chunks(4 / stored.bytes()).map(|lanes| pack(lanes, stored)).collect(),
            };
            let array = self.arrays.of(access.buffer).0;
            let store = match (&words[..], bit) {
                ([word], Some(bit)) => {
                    array.store(&element, &format!("({word} << {bit})"), &format!("({} << {bit})", mask(stored)))
                }
                ([word], None) => array.store(&element, word, &mask(Scalar::I32)),
                _ => array.store(&element, &format!("{}({})", array.element(), words.join(", ")), "0u"),
            };
            self.line(guard.map_or_else(|| store.clone(), |guard| format!("if {guard} {{ {store} }}")));
            first += count;
        }
        Ok(())
    }
}

fn mask(stored: Scalar) -> String {
    format!("{:#x}u", u32::MAX >> (32 - 8 * stored.bytes()))
}

/// The lane that starts at this bit of a word, for a variable of type `held`.
fn unpack(word: &str, bit: &str, stored: Scalar, held: Scalar) -> String {
    match stored {
        Scalar::F32 => format!("bitcast<f32>({word})"),
        Scalar::F16 => format!("unpack2x16float({word} >> {bit}).x"),
        Scalar::Bf16 => format!("bitcast<f32>(({word} >> {bit}) << 16u)"),
        Scalar::U8 => format!("f32(({word} >> {bit}) & 0xffu)"),
        Scalar::I32 if held == Scalar::I32 => format!("bitcast<i32>({word})"),
        Scalar::I32 => format!("f32(bitcast<i32>({word}))"),
        _ => format!("f32(extractBits(bitcast<i32>({word}), {bit}, {}u))", 8 * stored.bytes()),
    }
}

/// A word that holds these lanes, from its lowest bit on. They have been rounded.
fn pack(lanes: &[String], stored: Scalar) -> String {
    let bits = |(at, lane): (usize, &String)| {
        let bits = match stored {
            Scalar::F32 | Scalar::I32 => format!("bitcast<u32>({lane})"),
            Scalar::F16 => format!("pack2x16float(vec2({lane}, 0.0))"),
            Scalar::Bf16 => format!("(bitcast<u32>({lane}) >> 16u)"),
            _ => format!("(u32(i32({lane})) & {})", mask(stored)),
        };
        if at == 0 { bits } else { format!("({bits} << {}u)", 8 * at * stored.bytes()) }
    };
    format!("({})", lanes.iter().enumerate().map(bits).collect::<Vec<_>>().join(" | "))
}
