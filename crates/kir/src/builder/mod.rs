//! Writing kernels. The builder knows the range of every index, and leaves out the arithmetic, masks and branches
//! that those ranges decide, so a template states the general case and pays only for what its shapes need.

mod control;
mod indices;
mod inline;
mod math;
mod vectors;

use crate::{Buffer, BufferId, Expr, Kernel, Memory, Scalar, Stmt, Type, Var};

const LOCAL_ALIGNMENT: usize = 128;
/// Room for most kernels' open bodies, since statements are large to move.
const OPEN_STATEMENTS: usize = 512;

/// The least and greatest value of an index.
type Range = (i64, i64);

pub struct Builder {
    kernel: Kernel,
    /// The statements of the bodies being written, outermost first.
    open: Vec<Stmt>,
    /// Index arithmetic that is still in scope, to be used again.
    computed: Vec<(Expr, Var)>,
    /// Set while the outermost body of one of [`Builder::interleave`]'s pieces is being written.
    piece: Option<Piece>,
}

struct Piece {
    /// Where its statements start among the open ones.
    start: usize,
    /// Those of all the pieces so far.
    literals: Vec<Literal>,
}

/// A constant that interleaved pieces share.
struct Literal {
    /// It is defined ahead of the pieces' statements of this number.
    turn: usize,
    value: f32,
    var: Var,
}

impl Builder {
    pub fn new(name: impl Into<String>, items: usize, threads: usize) -> Builder {
        let (name, buffers, vars, ranges, body) = (name.into(), vec![], vec![], vec![], vec![]);
        let kernel = Kernel { name, buffers, vars, ranges, extents: 0, items, threads, resident: None, body };
        Builder { kernel, open: Vec::with_capacity(OPEN_STATEMENTS), computed: vec![], piece: None }
    }

    pub fn finish(mut self) -> Kernel {
        self.kernel.body = self.open;
        self.kernel
    }

    pub fn buffer(&mut self, name: impl Into<String>, element: Scalar, len: usize, memory: Memory) -> BufferId {
        self.kernel.buffers.push(Buffer { name: name.into(), element, len, memory, constant: false });
        BufferId(self.kernel.buffers.len() as u32 - 1)
    }

    /// The same memory, as elements of another type.
    pub fn alias(&mut self, buffer: BufferId, element: Scalar) -> BufferId {
        let original = self.kernel.buffer(buffer);
        if original.element == element {
            return buffer;
        }
        let len = original.len * original.element.bytes() / element.bytes();
        let is_it = |known: &Buffer| (known.memory, known.element, known.len) == (original.memory, element, len);
        if let Some(at) = self.kernel.buffers.iter().position(is_it) {
            return BufferId(at as u32);
        }
        let name = format!("{}_{element}", original.name);
        self.kernel.buffers.push(Buffer { name, element, len, ..*original });
        BufferId(self.kernel.buffers.len() as u32 - 1)
    }

    /// Promises that no kernel ever writes the buffer.
    pub fn mark_constant(&mut self, buffer: BufferId) {
        self.kernel.buffers[buffer.0 as usize].constant = true;
    }

    pub fn len_of(&self, buffer: BufferId) -> usize {
        self.kernel.buffer(buffer).len
    }

    pub fn element_of(&self, buffer: BufferId) -> Scalar {
        self.kernel.buffer(buffer).element
    }

    /// Sets [`Kernel::resident`].
    pub fn keep_resident(&mut self, items: usize) {
        self.kernel.resident = Some(items);
    }

    /// A buffer private to the work item.
    pub fn local(&mut self, name: impl Into<String>, element: Scalar, len: usize) -> BufferId {
        let offset = self.kernel.local_bytes().next_multiple_of(LOCAL_ALIGNMENT);
        self.buffer(name, element, len, Memory::Local { offset })
    }

    pub fn type_of(&self, var: Var) -> Type {
        self.kernel.type_of(var)
    }

    pub fn push(&mut self, statement: Stmt) {
        self.open.push(statement);
    }

    fn declare(&mut self, ty: Type, range: Range) -> Var {
        self.kernel.vars.push(ty);
        self.kernel.ranges.push(range);
        Var(self.kernel.vars.len() as u32 - 1)
    }

    pub fn define(&mut self, ty: Type, value: Expr) -> Var {
        let var = self.declare(ty, (0, 0));
        self.push(Stmt::Let(var, value));
        var
    }

    pub fn set(&mut self, var: Var, value: Expr) {
        self.push(Stmt::Set(var, value));
    }

    fn body(&mut self, write: impl FnOnce(&mut Builder)) -> Vec<Stmt> {
        let (in_scope, start, piece) = (self.computed.len(), self.open.len(), self.piece.take());
        write(self);
        self.piece = piece;
        self.computed.truncate(in_scope);
        self.open.split_off(start)
    }
}
