//! A module after decoding: what the interpreter runs.

use std::ops::Range;
use std::sync::Arc;

use crate::fragments::Mma;
use crate::registers::{Compute, Register, Slot};

/// Parsed PTX.
pub struct Module {
    /// The `.version`, as ten times the major number plus the minor.
    pub version: u32,
    /// The number in `.target`, such as 80.
    pub target: u32,
    /// Whether the target, like `sm_90a`, runs on no other architecture.
    pub target_is_exact: bool,
    pub kernels: Vec<Arc<Kernel>>,
}

impl Module {
    pub fn kernel(&self, name: &str) -> Option<&Arc<Kernel>> {
        self.kernels.iter().find(|kernel| kernel.name == name)
    }
}

/// One `.entry`.
#[derive(Default)]
pub struct Kernel {
    pub name: String,
    /// Where each parameter lies in the parameter space.
    pub parameters: Vec<Range<usize>>,
    pub static_shared_bytes: usize,
    pub(crate) local_bytes: usize,
    /// The product of `.maxntid`.
    pub(crate) max_threads: Option<u32>,
    /// `.reqntid`.
    pub(crate) required_block: Option<[u32; 3]>,
    pub(crate) source: Arc<str>,
    pub(crate) line: usize,
    pub(crate) code: Vec<Instruction>,
    /// For each instruction that is an unguarded fp32 `fma`, its result and sources: runs of them take a short cut.
    pub(crate) plain_fmas: Vec<Option<[u32; 4]>>,
    /// The name of each row, for messages.
    pub(crate) row_names: Vec<String>,
    pub(crate) presets: Vec<(Slot, Preset)>,
    pub(crate) shared_variables: Vec<Range<usize>>,
    pub(crate) dynamic_shared_start: Option<usize>,
    pub(crate) local_variables: Vec<Range<usize>>,
}

/// What a row holds before the first instruction.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Preset {
    Constant(u64),
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Lane,
    Warp,
}

pub struct Instruction {
    pub op: Op,
    /// The predicate, and whether it is negated.
    pub guard: Option<(Slot, bool)>,
    /// Registers that must be initialised in every active lane.
    pub reads: Box<[Slot]>,
    pub line: usize,
}

pub enum Op {
    Compute {
        result: Register,
        compute: Compute,
    },
    Select {
        result: Register,
        if_true: Slot,
        if_false: Slot,
        condition: Slot,
    },
    Load(Access, Box<[Register]>),
    Store(Access, Box<[Register]>),
    Atomic(Box<Atomic>),
    AsyncCopy(Box<AsyncCopy>),
    CommitCopies,
    /// Waits until at most this many groups are in flight.
    WaitForCopies(u32),
    LoadMatrix {
        address: Address,
        results: Box<[Register]>,
        transposed: bool,
        checks_unused_lanes: bool,
    },
    Mma(Box<Mma>),
    Shuffle(Box<Shuffle>),
    Vote {
        result: Register,
        predicate: Slot,
        members: Slot,
        tally: fn(yes: u32, voters: u32) -> u32,
    },
    WarpBarrier {
        members: Slot,
    },
    Barrier,
    Fence,
    GridWait,
    Branch(usize),
    Exit,
    Trap,
    /// A hint, which changes no result.
    Nothing,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    Generic,
    Global,
    Shared,
    Local,
    Parameter,
}

impl Space {
    /// Where the space lies among generic addresses. Each window is 4 GiB, and all lie below global memory.
    pub fn window(self) -> u64 {
        match self {
            Space::Shared => 1 << 32,
            Space::Local => 2 << 32,
            _ => 0,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Address {
    pub space: Space,
    pub base: Register,
    pub offset: i64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Weak,
    /// `ld.global.nc`.
    ReadOnly,
    /// Volatile, relaxed, acquiring or atomic.
    Strong,
    Release,
}

#[derive(Clone, Copy)]
pub struct Access {
    pub address: Address,
    pub order: Order,
    pub element_bits: u32,
    pub signed: bool,
    /// Of the whole vector.
    pub bytes: usize,
}

pub struct Atomic {
    pub access: Access,
    pub result: Register,
    pub operands: [Register; 2],
    pub combine: fn(old: u64, u64, u64) -> u64,
}

pub struct AsyncCopy {
    pub to: Address,
    pub from: Address,
    pub bytes: usize,
    pub source_bytes: SourceBytes,
}

pub enum SourceBytes {
    Count(Slot),
    NoneIf(Slot),
}

pub struct Shuffle {
    pub mode: ShuffleMode,
    pub result: Register,
    pub in_range: Register,
    pub value: Slot,
    pub lane: Slot,
    pub clamp: Slot,
    pub members: Slot,
}

#[derive(Clone, Copy)]
pub enum ShuffleMode {
    Up,
    Down,
    Butterfly,
    Index,
}
