//! Counts a model's parts before they are decoded. Two bytes of a file can decode to a kilobyte.

use std::cell::Cell;

use crate::Problem;

const MOST_PARTS: usize = 1 << 20;
/// Each subgraph lies three messages deeper, and prost decodes a hundred.
const DEEPEST: usize = 100;

/// The kinds of protobuf message that matter for the count.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Other,
}

impl Part {
    /// The part in this one's field, by the numbers of `onnx.proto`.
    fn within(self, field: usize) -> Option<Self> {
        Some(match (self, field) {
            (Self::Model, 25) => Self::Function,
            (Self::Attribute, 6 | 11) => Self::Graph,
            (Self::Function, 7) | (Self::Graph, 1) => Self::Node,
            (Self::Function, 11) | (Self::Node, 5) => Self::Attribute,
            (Self::Model, 8 | 14) | (Self::Graph, 5 | 11..=15) | (Self::Attribute, 10 | 15 | 23) => Self::Other,
            _ => return None,
        })
    }
}

#[derive(Default)]
pub(crate) struct Census {
    parts: Cell<usize>,
}

impl Census {
    /// Counts a part and all that is in it. Damage ends the count, and is the decoder's to describe.
    pub(crate) fn add(&self, part: Part, mut bytes: &[u8], depth: usize) -> Result<(), Problem> {
        self.parts.set(self.parts.get() + 1);
        if self.parts.get() > MOST_PARTS {
            return Err(Problem::Limit(format!("it has more than {MOST_PARTS} nodes, attributes and tensors")));
        }
        if depth > DEEPEST {
            return Err(Problem::Limit(format!("its subgraphs nest more than {} deep", DEEPEST / 3 - 1)));
        }
        while let Some((number, contents)) = field(&mut bytes) {
            part.within(number).map_or(Ok(()), |inner| self.add(inner, contents, depth + 1))?;
        }
        Ok(())
    }
}

fn field<'a>(bytes: &mut &'a [u8]) -> Option<(usize, &'a [u8])> {
    let mut varint = || prost::decode_length_delimiter(&mut *bytes).ok();
    let key = varint()?;
    let len = match key & 7 {
        0 => varint().map(|_| 0)?,
        1 => 8,
        2 => varint()?,
        // The marks around a group, which the decoder skips.
        3 | 4 => 0,
        5 => 4,
        _ => return None,
    };
    Some((key >> 3, bytes.split_off(..len)?))
}
