//! The arrays that a shader declares for its buffers. WGSL has one type for each, no integers but those of 32 bits,
//! and a store to a part of a vector may race with one to another part. So an element is as wide as the narrowest
//! access, and what is narrower than a word is cut out of words and merged into them atomically.

use rtvm_kir::{Access, Adapter, BufferId, CHUNK_BYTES, Expr, Kernel, Memory, Scalar, Stmt, Type};

use super::Interface;
use super::interface::Binding;
use crate::Error;

/// What an element is, or is a vector of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Word {
    F32,
    F16,
    U32,
    Atomic,
}

pub struct Array {
    name: String,
    pub word: Word,
    /// The bytes of an element.
    pub unit: usize,
    /// None for workgroup memory.
    pieces: Vec<Binding>,
    local_bytes: usize,
}

pub struct Arrays {
    all: Vec<Array>,
    /// For each buffer, its array and its offset there in bytes.
    places: Vec<(usize, usize)>,
}

impl Arrays {
    pub fn new(kernel: &Kernel, interface: &Interface, adapter: &Adapter) -> Result<Arrays, Error> {
        let array = |name: &str, number: usize, pieces, local_bytes| {
            let name = format!("{}_{name}_{number}", kernel.name);
            Array { name, word: Word::U32, unit: CHUNK_BYTES, pieces, local_bytes }
        };
        let regions = interface.regions.iter().enumerate();
        let mut all: Vec<_> = regions.map(|(at, region)| array("buffer", at, region.pieces.clone(), 0)).collect();
        let (mut places, mut local_end) = (Vec::new(), 0);
        for buffer in &kernel.buffers {
            places.push(match buffer.memory {
                Memory::Global { argument, .. } => {
                    let mut members = (interface.regions.iter().enumerate())
                        .flat_map(|(at, region)| region.arguments.iter().map(move |member| (at, member)));
                    let found = members.find(|(_, member)| member.0 == argument);
                    found.map(|(at, member)| (at, member.1)).expect("the interface is the kernel's")
                }
                Memory::Local { offset } if offset < local_end => {
                    return Err(Error::Unsupported(format!("{} in the place of another local buffer", buffer.name)));
                }
                Memory::Local { offset } => {
                    let bytes = buffer.len * buffer.element.bytes();
                    local_end = offset + bytes;
                    all.push(array(&buffer.name, all.len(), Vec::new(), bytes.next_multiple_of(CHUNK_BYTES)));
                    (all.len() - 1, 0)
                }
            });
        }
        let uses = uses(kernel);
        for (at, array) in all.iter_mut().enumerate() {
            array.choose_element(
                &uses.iter().filter(|used| places[used.buffer.0 as usize].0 == at).collect::<Vec<_>>(),
                adapter,
            );
        }
        Ok(Arrays { all, places })
    }

    /// The buffer's array, and its offset there in bytes.
    pub fn of(&self, buffer: BufferId) -> (&Array, usize) {
        let (array, offset) = self.places[buffer.0 as usize];
        (&self.all[array], offset)
    }

    pub fn has_f16(&self) -> bool {
        self.all.iter().any(|array| array.word == Word::F16)
    }

    pub fn local_bytes(&self) -> usize {
        self.all.iter().map(|array| array.local_bytes).sum()
    }

    pub fn declarations(&self) -> String {
        let mut next_binding = 0;
        let declare = |array: &Array| {
            next_binding += array.pieces.len();
            array.declaration(next_binding - array.pieces.len())
        };
        self.all.iter().map(declare).collect()
    }
}

impl Array {
    fn choose_element(&mut self, uses: &[&Use], adapter: &Adapter) {
        let holds_only = |scalar| uses.iter().all(|used| used.scalar == scalar);
        let narrowest = uses.iter().map(|used| used.bytes).min().unwrap_or(CHUNK_BYTES);
        (self.word, self.unit) = match () {
            () if holds_only(Scalar::F32) => (Word::F32, narrowest),
            () if holds_only(Scalar::F16) && adapter.has_f16 => (Word::F16, narrowest.min(8)),
            () if uses.iter().any(|used| used.is_store && used.bytes < 4) => (Word::Atomic, 4),
            () => (Word::U32, narrowest.max(4)),
        };
    }

    pub fn words(&self) -> usize {
        self.unit / if self.word == Word::F16 { 2 } else { 4 }
    }

    /// The type of an element's value.
    pub fn element(&self) -> String {
        let word = match self.word {
            Word::F32 => "f32",
            Word::F16 => "f16",
            Word::U32 | Word::Atomic => "u32",
        };
        if self.words() == 1 { word.into() } else { format!("vec{}<{word}>", self.words()) }
    }

    pub fn load(&self, at: &str) -> String {
        if self.pieces.len() > 1 { format!("{}_load({at})", self.name) } else { self.load_from(&self.name, at) }
    }

    /// In an atomic array, only the bits of `mask` change.
    pub fn store(&self, at: &str, value: &str, mask: &str) -> String {
        match self.pieces.len() {
            ..=1 => self.store_to(&self.name, at, value, mask),
            _ => format!("{}_store({at}, {value}, {mask});", self.name),
        }
    }

    fn load_from(&self, piece: &str, at: &str) -> String {
        if self.word == Word::Atomic { format!("atomicLoad(&{piece}[{at}])") } else { format!("{piece}[{at}]") }
    }

    fn store_to(&self, piece: &str, at: &str, value: &str, mask: &str) -> String {
        match self.word {
            Word::Atomic => format!("atomicAnd(&{piece}[{at}], ~{mask}); atomicOr(&{piece}[{at}], {value});"),
            _ => format!("{piece}[{at}] = {value};"),
        }
    }

    fn declaration(&self, first_binding: usize) -> String {
        let (name, element) = (&self.name, self.element());
        let stored = if self.word == Word::Atomic { "atomic<u32>" } else { &element };
        let bind = |number: usize, name: &str| {
            let access = if self.pieces[number].writable { "read_write" } else { "read" };
            format!("@group(0) @binding({}) var<storage, {access}> {name}: array<{stored}>;\n", first_binding + number)
        };
        match self.pieces.len() {
            0 => return format!("var<workgroup> {name}: array<{stored}, {}>;\n", self.local_bytes / self.unit),
            1 => return bind(0, name),
            _ => {}
        }
        let [mut text, mut loads, mut stores] = [const { String::new() }; 3];
        let mut start = 0;
        for (number, binding) in self.pieces.iter().enumerate() {
            let (piece, at, end) =
                (format!("{name}_{number}"), format!("at - {start}"), start + binding.bytes.len() / self.unit);
            let test = if number + 1 < self.pieces.len() { format!("if at < {end} ") } else { String::new() };
            text += &bind(number, &piece);
            loads += &format!("  {test}{{ return {}; }}\n", self.load_from(&piece, &at));
            stores += &format!("  {test}{{ {} return; }}\n", self.store_to(&piece, &at, "value", "mask"));
            start = end;
        }
        text += &format!("fn {name}_load(at: i32) -> {element} {{\n{loads}}}\n");
        if self.pieces[0].writable {
            text += &format!("fn {name}_store(at: i32, value: {element}, mask: u32) {{\n{stores}}}\n");
        }
        text
    }
}

struct Use {
    buffer: BufferId,
    scalar: Scalar,
    /// The most that can be moved at once.
    bytes: usize,
    is_store: bool,
}

fn uses(kernel: &Kernel) -> Vec<Use> {
    let mut uses = Vec::new();
    let mut note = |access: &Access, ty: Type, is_store| {
        let scalar = kernel.buffer(access.buffer).element_for(ty);
        let bytes = if scalar == Scalar::I64 { 4 } else { kernel.width(access, ty.lanes) * scalar.bytes() };
        uses.push(Use { buffer: access.buffer, scalar, bytes, is_store });
    };
    Stmt::walk(&kernel.body, &mut |statement| match statement {
        Stmt::Store(access, var) => note(access, kernel.type_of(*var), true),
        Stmt::Let(var, Expr::Load(access)) | Stmt::Set(var, Expr::Load(access)) => {
            note(access, kernel.type_of(*var), false)
        }
        Stmt::Let(_, Expr::LoadIndex { buffer, index, .. }) => note(&buffer.at(index), Type::INDEX, false),
        _ => {}
    });
    uses
}
