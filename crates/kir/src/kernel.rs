//! The data structures of the kernel IR.

use std::collections::HashSet;

use crate::{Condition, Index};

/// The type of one lane, or of one element in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scalar {
    /// A signed integer wide enough to address any buffer of the kernel.
    Index,
    F32,
    F16,
    Bf16,
    /// The integers are types of memory: a load gives the nearest f32, and a store takes a whole number in range. On a
    /// GPU a variable may also hold the narrow ones as they are.
    U8,
    I8,
    I16,
    /// Also a type of variables. Such a variable is loaded and stored bit for bit, from any buffer of 32-bit elements.
    /// It takes `Add`, `Sub` and (on a GPU or RISC-V) `Fma`, which wrap, and the constant zero. On RISC-V it may also be
    /// loaded from narrower integers.
    I32,
    I64,
}

impl Scalar {
    pub fn bytes(self) -> usize {
        match self {
            Scalar::Index | Scalar::I64 => 8,
            Scalar::F32 | Scalar::I32 => 4,
            Scalar::U8 | Scalar::I8 => 1,
            Scalar::F16 | Scalar::Bf16 | Scalar::I16 => 2,
        }
    }
}

/// The type of a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub scalar: Scalar,
    pub lanes: usize,
}

impl Type {
    pub const INDEX: Type = Type { scalar: Scalar::Index, lanes: 1 };

    pub const fn i32(lanes: usize) -> Type {
        Type { scalar: Scalar::I32, lanes }
    }

    pub const fn f32(lanes: usize) -> Type {
        Type { scalar: Scalar::F32, lanes }
    }
}

/// A variable of one thread. Of those in one index, a variable of an inner scope has the higher number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Var(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BufferId(pub u32);

/// Where a buffer lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// The kernel's argument of this number.
    Global { argument: usize, writable: bool },
    /// At this byte offset in the memory private to one work item: scratch on a CPU, shared memory on a GPU.
    /// It starts undefined.
    Local { offset: usize },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Buffer {
    pub name: String,
    /// The storage type. Loads and stores convert between it and the variable's type.
    pub element: Scalar,
    /// In elements.
    pub len: usize,
    pub memory: Memory,
    /// No kernel ever writes it, so it may be read before [`Stmt::WaitForPrevious`].
    pub constant: bool,
}

impl Buffer {
    /// How its elements are taken for a variable of this type. `I32` variables come and go bit for bit.
    pub fn element_for(&self, variable: Type) -> Scalar {
        if variable.scalar == Scalar::I32 { Scalar::I32 } else { self.element }
    }
}

/// Which lanes of an access touch memory. The others load zero and store nothing.
#[derive(Clone, Debug, PartialEq)]
pub enum Mask {
    All,
    /// The first so many lanes. The count may be negative, or more than there are lanes.
    First(Index),
    /// All lanes or none.
    If(Condition),
}

/// Lane `i` is element `index + i * stride` of the buffer. A stride of zero broadcasts.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub buffer: BufferId,
    pub index: Index,
    pub stride: i64,
    pub mask: Mask,
}

impl BufferId {
    /// Consecutive elements from `index` on.
    pub fn at(self, index: impl Into<Index>) -> Access {
        Access { buffer: self, index: index.into(), stride: 1, mask: Mask::All }
    }
}

impl Access {
    pub fn strided(self, stride: usize) -> Access {
        Access { stride: stride as i64, ..self }
    }

    pub fn broadcast(self) -> Access {
        self.strided(0)
    }

    pub fn masked(self, mask: Mask) -> Access {
        Access { mask, ..self }
    }
}

/// Integer arithmetic that is not affine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IndexOp {
    Mul,
    /// Of a dividend that is not negative by a positive divisor; so is `Rem`.
    Div,
    Rem,
    Min,
    Max,
    Xor,
}

impl IndexOp {
    /// `None` for a division outside its domain.
    pub fn apply(self, a: i64, b: i64) -> Option<i64> {
        match self {
            IndexOp::Mul => Some(a * b),
            IndexOp::Div => (a >= 0 && b > 0).then(|| a / b),
            IndexOp::Rem => (a >= 0 && b > 0).then(|| a % b),
            IndexOp::Min => Some(a.min(b)),
            IndexOp::Max => Some(a.max(b)),
            IndexOp::Xor => Some(a ^ b),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    Neg,
    Abs,
    Sqrt,
    Floor,
    Ceil,
    /// To the nearest integer, ties to even.
    Round,
    /// Two to the power of a whole number in `-126..=127`, and zero for -127. Anything else gives an unspecified value.
    PowerOfTwo,
    /// The logarithm to base two, rounded down, of a positive normal number. Anything else gives an unspecified value.
    Exponent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    Div,
    /// NaN if either operand is; so is `Max`.
    Min,
    Max,
}

/// False when either operand is NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    Less,
    LessOrEqual,
    Equal,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    /// The number of this work item.
    Item,
    /// The number of this thread within its work item. A warp is 32 consecutive threads.
    Thread,
    /// The run-time extent of this number.
    Extent(usize),
    Index(IndexOp, Index, Index),
    /// The element of an `I32` or `I64` buffer, brought into `-bound..=bound`.
    LoadIndex {
        buffer: BufferId,
        index: Index,
        bound: i64,
    },
    /// The same value in every lane.
    Constant(f32),
    Copy(Var),
    Load(Access),
    Unary(UnaryOp, Var),
    Binary(BinaryOp, Var, Var),
    /// `a * b + c`, rounded once.
    Fma(Var, Var, Var),
    /// `c` plus the products of the two signed 16-bit halves of `a` and `b`, all being `I32`.
    AddPairProducts(Var, Var, Var),
    /// `c` plus the products of the four unsigned bytes of `a` and the four signed bytes of `b`. Unless the target has
    /// dot products, those of `b` must lie in `-64..=64`, so that two products fit 16 bits.
    AddQuadProducts(Var, Var, Var),
    /// An `I32` times a constant, wrapping.
    Scale(Var, i32),
    /// The nearest f32 to an `I32`.
    ToFloat(Var),
    /// Lane by lane, `then` where `left` compares to `right`, else `otherwise`.
    Select {
        comparison: Comparison,
        left: Var,
        right: Var,
        then: Var,
        otherwise: Var,
    },
    /// The lanes combined into one value, which every lane of the result holds.
    AcrossLanes(BinaryOp, Var),
    /// The variable as the thread `thread ^ distance` of the same warp holds it. The whole warp takes part.
    Shuffle {
        value: Var,
        distance: usize,
    },
    /// Each lane is the numbered lane of some variable, rounded to the result's type.
    Lanes(Vec<(Var, usize)>),
    /// The first variable if the condition holds, else the second.
    Choose(Condition, Var, Var),
    /// The index as a number, in every lane.
    FromIndex(Index),
    /// To ten bits of mantissa, ties away from zero.
    RoundToTf32(Var),
    /// Two to this power, within two units in the last place. A result too small to be normal may be zero.
    Exp2(Var),
    /// A warp loads four fragments from local memory. Thread `8 * f + r` points at row `r` of fragment `f`.
    ///
    /// A fragment is 8 rows of 16 bytes, spread over a warp: thread `4 * r + q` holds quarter `q` of row `r`.
    LoadFragments(Access),
    /// A warp computes `a * transpose(b) + c`, for `a` of 16 rows and `b` of 8, each row being 32 bytes.
    ///
    /// `a` is four fragments (top left, bottom left, top right, bottom right) and `b` two (left, right). Operands of
    /// type f32 are cut to tf32. Thread `4 * r + q` holds columns `2 * q` and `2 * q + 1` of rows `r` and `r + 8` of
    /// `c`.
    /// An `a` of bytes takes a `b` of `I8` and a `c` of `I32`.
    MatrixFma(Var, Var, Var),
}

/// Threads that run together.
pub const WARP: usize = 32;
/// The size of a fragment's row, and of what [`Stmt::StartCopy`] moves.
pub const CHUNK_BYTES: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub enum Stmt {
    /// Defines a variable until the end of the enclosing body.
    Let(Var, Expr),
    /// Overwrites a variable. Index variables are never overwritten.
    Set(Var, Expr),
    Store(Access, Var),
    /// A hint that the element will be read before long. It may lie outside the buffer.
    Prefetch(BufferId, Index),
    /// Runs `body` for `counter` in `start..end`, which may be empty. No back end unrolls it.
    For {
        counter: Var,
        start: Index,
        end: Index,
        body: Vec<Stmt>,
    },
    If {
        condition: Condition,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    /// All threads of the work item meet, and then see each other's stores.
    Barrier,
    /// Starts copying [`CHUNK_BYTES`] from global to local memory. Where `from` is masked, zeros are written.
    StartCopy {
        to: Box<Access>,
        from: Box<Access>,
        /// A hint that the work item will read the source again.
        reused: bool,
    },
    /// Makes a group of the copies that this thread has started since the last group.
    CommitCopies,
    /// Waits until all but so many of this thread's latest groups have arrived.
    WaitForCopies(usize),
    /// Waits until the kernel before has ended. A kernel whose outermost body has this may be launched early, and
    /// until then touches no global memory but constants.
    WaitForPrevious,
    /// A hint that the next kernel may now be launched.
    ReleaseNext,
}

impl Stmt {
    /// Visits each statement of the body, and of the bodies within it.
    pub fn walk(body: &[Stmt], visit: &mut impl FnMut(&Stmt)) {
        for statement in body {
            visit(statement);
            match statement {
                Stmt::For { body, .. } => Stmt::walk(body, visit),
                Stmt::If { then, otherwise, .. } => {
                    [then, otherwise].into_iter().for_each(|body| Stmt::walk(body, visit))
                }
                _ => {}
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Kernel {
    pub name: String,
    pub buffers: Vec<Buffer>,
    /// The type of each [`Var`].
    pub vars: Vec<Type>,
    /// The least and greatest value of each [`Var`] that is an index.
    pub ranges: Vec<(i64, i64)>,
    /// How many run-time extents follow the buffer arguments.
    pub extents: usize,
    /// Work items are independent: they run in any order, or at once.
    pub items: usize,
    /// Threads in a work item: one on a CPU.
    pub threads: usize,
    /// How many work items should fit one of a GPU's multiprocessors together, which limits their registers.
    pub resident: Option<usize>,
    pub body: Vec<Stmt>,
}

impl Kernel {
    pub fn buffer(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.0 as usize]
    }

    pub fn type_of(&self, var: Var) -> Type {
        self.vars[var.0 as usize]
    }

    /// The least and greatest value that `index` can take.
    pub fn range(&self, index: &Index) -> (i64, i64) {
        index.terms().iter().fold((index.constant(), index.constant()), |(low, high), &(var, coefficient)| {
            let (least, greatest) = self.ranges[var.0 as usize];
            let (a, b) = (least.saturating_mul(coefficient), greatest.saturating_mul(coefficient));
            (low.saturating_add(a.min(b)), high.saturating_add(a.max(b)))
        })
    }

    /// How many lanes a GPU can move at once.
    pub fn width(&self, access: &Access, lanes: usize) -> usize {
        let element = self.buffer(access.buffer).element;
        let widest = if element == Scalar::I64 { 1 } else { CHUNK_BYTES / element.bytes() };
        let suits = |&width: &usize| {
            let masks_whole = !matches!(&access.mask, Mask::First(count) if !count.is_multiple_of(width));
            width <= widest && lanes.is_multiple_of(width) && access.index.is_multiple_of(width) && masks_whole
        };
        [16, 8, 4, 2].into_iter().find(suits).filter(|_| access.stride == 1).unwrap_or(1)
    }

    /// The variables that some statement sets.
    pub fn overwritten(&self) -> HashSet<Var> {
        let mut found = HashSet::new();
        Stmt::walk(&self.body, &mut |statement| {
            if let Stmt::Set(var, _) = statement {
                found.insert(*var);
            }
        });
        found
    }

    /// Whether the kernel may be launched before the one ahead of it has ended.
    pub fn overlaps_previous(&self) -> bool {
        self.body.contains(&Stmt::WaitForPrevious)
    }

    /// How many buffer arguments the kernel takes.
    pub fn arguments(&self) -> usize {
        let after = |buffer: &Buffer| match buffer.memory {
            Memory::Global { argument, .. } => argument + 1,
            Memory::Local { .. } => 0,
        };
        self.buffers.iter().map(after).max().unwrap_or(0)
    }

    /// The bytes of [`Memory::Local`] that each work item needs.
    pub fn local_bytes(&self) -> usize {
        let end = |buffer: &Buffer| match buffer.memory {
            Memory::Local { offset } => offset + buffer.len * buffer.element.bytes(),
            Memory::Global { .. } => 0,
        };
        self.buffers.iter().map(end).max().unwrap_or(0)
    }
}
