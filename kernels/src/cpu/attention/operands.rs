//! A chunk's keys and values, as the register tiles read them.

use rtvm_kir::{Access, BufferId, Builder, Index, Mask, Scalar, Stmt, Type};

use super::{Attention, Cut};
use crate::Role;
use crate::lowered::Arguments;
use crate::view::{Place, View};

/// Consecutive keys.
pub struct Chunk {
    pub start: Index,
    pub len: usize,
}

/// Consecutive vectors: of a chunk's keys, or of a value.
pub struct Panel {
    pub first: Index,
    pub vectors: usize,
}

pub struct Operands<'a> {
    attention: &'a Attention,
    cut: &'a Cut,
    /// The work item's place on the leading axes.
    head: &'a [Index],
    keys: View,
    values: View,
    /// The keys as `[panel, depth, key]` and the values as `[panel, key, width]`.
    packed: Option<[BufferId; 2]>,
}

impl<'a> Operands<'a> {
    pub fn new(
        b: &mut Builder,
        arguments: &mut Arguments,
        (attention, cut): (&'a Attention, &'a Cut),
        head: &'a [Index],
    ) -> Operands<'a> {
        let [keys, values] =
            [&attention.keys, &attention.values].map(|(input, axes)| arguments.view(b, Role::Input(*input), axes));
        let padded = |len: usize| len.next_multiple_of(attention.cpu.lanes);
        let sizes = [("keys", padded(cut.chunk) * attention.depth), ("values", cut.chunk * padded(attention.width))];
        let packed = cut.packs.then(|| sizes.map(|(name, len)| b.local(name, Scalar::F32, len)));
        Operands { attention, cut, head, keys, values, packed }
    }

    fn lanes(&self) -> usize {
        self.attention.cpu.lanes
    }

    /// The vector that starts at `[key, column]` and lies along the first of them or the second, up to `end`.
    fn in_place(&self, b: &mut Builder, view: &View, at: [Index; 2], along: usize, end: usize) -> Access {
        let place = Place::until([self.head, &at].concat(), self.head.len() + along, self.lanes(), end);
        view.access(b, &place).expect("keys and values have no blocks")
    }

    /// A vector of one key.
    pub fn key(&self, b: &mut Builder, key: Index, vector: &Index) -> Access {
        self.in_place(b, &self.keys, [key, vector * self.lanes()], 1, self.attention.depth)
    }

    /// One of the panel's vectors of keys, at one depth.
    pub fn packed_keys(&self, panel: &Panel, depth: &Index, vector: impl Into<Index>) -> Access {
        let [keys, _] = self.packed.expect("asked of a kernel that packs");
        keys.at((&panel.first * self.attention.depth + depth * panel.vectors + vector.into()) * self.lanes())
    }

    /// One of the panel's vectors of the value of the chunk's `key`.
    pub fn value(&self, b: &mut Builder, chunk: &Chunk, panel: &Panel, key: &Index, vector: usize) -> Access {
        match self.packed {
            Some([_, values]) => values.at((&panel.first * chunk.len + key * panel.vectors + vector) * self.lanes()),
            None => self.value_in_place(b, &chunk.start + key, &panel.first + vector),
        }
    }

    fn value_in_place(&self, b: &mut Builder, key: Index, vector: Index) -> Access {
        self.in_place(b, &self.values, [key, vector * self.lanes()], 1, self.attention.width)
    }

    pub fn pack(&self, b: &mut Builder, chunk: &Chunk) {
        let (attention, ty) = (self.attention, Type::f32(self.lanes()));
        b.repeat(chunk.len, |b, key| {
            // Transposing waits for a few lines at a time, and this loop for many.
            self.prefetch_key(b, self.head, &(&chunk.start + &key));
            self.cut.for_each_panel(b, attention.vectors(attention.width), |b, panel| {
                for vector in 0..panel.vectors {
                    let from = self.value_in_place(b, &chunk.start + &key, &panel.first + vector);
                    let (value, to) = (b.load(ty, from), self.value(b, chunk, panel, &key, vector));
                    b.store(to, value);
                }
            });
        });
        self.cut.for_each_panel(b, attention.vectors(chunk.len), |b, panel| {
            b.repeat(panel.vectors, |b, vector| {
                let first = &chunk.start + (&panel.first + &vector) * ty.lanes;
                let transpose = |b: &mut Builder, whole: bool| {
                    b.repeat_unrolled(attention.depth, 2, |b, depth| {
                        let from = self.in_place(b, &self.keys, [first.clone(), depth.clone()], 0, attention.key_count);
                        let keys = b.load(ty, if whole { from.masked(Mask::All) } else { from });
                        b.store(self.packed_keys(panel, &depth, &vector), keys);
                    });
                };
                let is_whole = (&first + ty.lanes).below(attention.key_count + 1);
                b.branch(is_whole, |b| transpose(b, true), |b| transpose(b, false));
            });
        });
    }

    pub fn prefetch_key(&self, b: &mut Builder, head: &[Index], key: &Index) {
        self.prefetch(b, (&self.keys, self.attention.depth), head, key);
    }

    pub fn prefetch_value(&self, b: &mut Builder, head: &[Index], key: &Index) {
        self.prefetch(b, (&self.values, self.attention.width), head, key);
    }

    fn prefetch(&self, b: &mut Builder, (view, len): (&View, usize), head: &[Index], key: &Index) {
        for column in self.attention.lines(len) {
            let offset = view.offset(b, &[head, &[key.clone(), column.into()]].concat());
            b.push(Stmt::Prefetch(view.buffer, offset));
        }
    }
}
