//! Places `vsetvli` only where the element width or the vector length must change.
//!
//! Every width has the same number of lanes, in a group of registers as much smaller as its elements are. So a change
//! of width keeps the length, and a load or store, which names its own width, needs only the length to be right.

use super::Vectors;
use super::assembler::{Item, upper_and_lower};
use super::field::COUNT;
use super::opcodes::{ADDI, LUI, VSETIVLI, VSETVLI};
use super::registers::{LINK, Reg, ZERO};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Width {
    Byte,
    Half,
    #[default]
    Word,
}

/// Lanes past a length that is not `Full` keep their contents.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Length {
    #[default]
    Full,
    First(usize),
    Counted(Reg),
}

#[derive(Clone, Copy)]
pub struct Need {
    pub width: Option<Width>,
    pub length: Length,
}

/// What is known to be set.
#[derive(Clone, Copy, Default, PartialEq)]
struct State {
    width: Option<Width>,
    length: Option<Length>,
}

impl State {
    fn meet(self, other: State) -> State {
        State {
            width: self.width.filter(|_| self.width == other.width),
            length: self.length.filter(|_| self.length == other.length),
        }
    }
}

struct Placer {
    vectors: Vectors,
    items: Vec<Item>,
    /// `None` just after a jump.
    state: Option<State>,
}

pub fn establish(items: &[Item], labels: usize, vectors: Vectors) -> Vec<Item> {
    // A `vsetvli` that is needed anyway sets the width that comes next.
    let mut next_widths = vec![Width::Word; items.len() + 1];
    for (at, item) in items.iter().enumerate().rev() {
        next_widths[at] = match item {
            Item::Vector(_, Need { width: Some(width), .. }) => *width,
            _ => next_widths[at + 1],
        };
    }
    let mut placer = Placer { vectors, items: Vec::with_capacity(items.len() * 9 / 8), state: Some(State::default()) };
    let mut arriving: Vec<Option<State>> = vec![None; labels];
    let mut loop_widths: Vec<Option<Width>> = vec![None; labels];
    let meet = |a: Option<State>, b: Option<State>| a.zip(b).map(|(a, b)| a.meet(b)).or(a).or(b);
    for (&item, next_width) in items.iter().zip(next_widths) {
        match item {
            Item::Word(_) => {}
            Item::Vector(_, need) => placer.satisfy(need, next_width),
            Item::Label(label) => placer.state = meet(placer.state, arriving[label.0 as usize]),
            // What a loop needs first is set before it, and again at its end only if the body has changed it.
            Item::LoopHead(label) => {
                placer.satisfy(Need { width: Some(next_width), length: Length::Full }, next_width);
                loop_widths[label.0 as usize] = Some(next_width);
            }
            Item::Branch(condition, label) => {
                if let Some(width) = loop_widths[label.0 as usize] {
                    placer.satisfy(Need { width: Some(width), length: Length::Full }, width);
                }
                arriving[label.0 as usize] = meet(placer.state, arriving[label.0 as usize]);
                placer.state = placer.state.filter(|_| condition.is_some());
            }
        }
        placer.items.push(item);
    }
    placer.items
}

impl Placer {
    fn satisfy(&mut self, need: Need, width: Width) {
        const TAIL_AGNOSTIC: i64 = 1 << 6;
        let state = self.state.unwrap_or_default();
        let keeps_length = state.length == Some(need.length);
        if keeps_length && need.width.is_none_or(|width| state.width == Some(width)) {
            return;
        }
        let group = i64::from(self.vectors.group.ilog2()) + width as i64 - Width::Word as i64;
        let ty = group & 7 | (width as i64) << 3 | if need.length == Length::Full { TAIL_AGNOSTIC } else { 0 };
        let mut put = |word| self.items.push(Item::Word(word));
        let lanes = if let Length::First(lanes) = need.length { lanes } else { self.vectors.lanes } as i64;
        match need.length {
            _ if keeps_length => put(VSETVLI.encode(&[ZERO.into(), ZERO.into(), ty])),
            Length::Counted(count) => put(VSETVLI.encode(&[ZERO.into(), count.into(), ty])),
            _ if COUNT.holds(lanes) => put(VSETIVLI.encode(&[ZERO.into(), lanes, ty])),
            _ => {
                let (upper, lower) = upper_and_lower(lanes);
                if upper != 0 {
                    put(LUI.encode(&[LINK.into(), upper]));
                }
                put(ADDI.encode(&[LINK.into(), if upper != 0 { LINK } else { ZERO }.into(), lower]));
                put(VSETVLI.encode(&[ZERO.into(), LINK.into(), ty]));
            }
        }
        // The register of a count may hold another by the next access.
        let length = Some(need.length).filter(|length| !matches!(length, Length::Counted(_)));
        self.state = Some(State { width: Some(width), length });
    }
}
