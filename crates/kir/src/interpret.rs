//! The meaning of the kernel IR, with every access checked. The threads of a work item run in lock step,
//! and copies arrive at once.

use half::{bf16, f16};

use crate::{
    Access, BinaryOp, CHUNK_BYTES, Comparison, Condition, Expr, Index, Kernel, Malformed, Mask, Memory, Scalar, Stmt,
    Type, UnaryOp, Var, WARP, verify,
};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("the kernel takes {buffers} buffers and {extents} extents")]
    Arguments { buffers: usize, extents: usize },
    #[error("element {element} is outside {buffer}")]
    OutOfBounds { buffer: String, element: i64 },
    #[error("element {element} of {buffer} is read before it is written")]
    Uninitialised { buffer: String, element: i64 },
    #[error("{0} is divided by {1}")]
    Division(i64, i64),
    #[error("some threads miss a barrier or a step of their whole warp")]
    Divergence,
}

/// Runs every work item of `kernel` over the bytes of its buffer arguments.
pub fn interpret(kernel: &Kernel, arguments: &mut [Vec<u8>], extents: &[i64]) -> Result<(), Fault> {
    verify(kernel)?;
    if arguments.len() < kernel.arguments() || extents.len() != kernel.extents {
        return Err(Fault::Arguments { buffers: kernel.arguments(), extents: kernel.extents });
    }
    let (mut first_lanes, mut lanes) = (Vec::with_capacity(kernel.vars.len()), 0);
    for ty in &kernel.vars {
        first_lanes.push(lanes);
        lanes += ty.lanes;
    }
    let thread = Thread { indices: vec![0; kernel.vars.len()], lanes: vec![0.0; lanes] };
    let mut machine = Machine {
        kernel,
        arguments,
        extents,
        first_lanes,
        threads: vec![thread; kernel.threads],
        local: vec![0; kernel.local_bytes()],
        local_written: vec![false; kernel.local_bytes()],
        item: 0,
    };
    let all_threads: Vec<usize> = (0..kernel.threads).collect();
    for item in 0..kernel.items {
        machine.item = item;
        machine.local_written.fill(false);
        machine.run(&kernel.body, &all_threads)?;
    }
    Ok(())
}

#[derive(Clone)]
struct Thread {
    indices: Vec<i64>,
    lanes: Vec<f32>,
}

struct Machine<'a> {
    kernel: &'a Kernel,
    arguments: &'a mut [Vec<u8>],
    extents: &'a [i64],
    /// Where each variable starts in [`Thread::lanes`].
    first_lanes: Vec<usize>,
    threads: Vec<Thread>,
    local: Vec<u8>,
    local_written: Vec<bool>,
    item: usize,
}

impl Machine<'_> {
    fn run(&mut self, body: &[Stmt], active: &[usize]) -> Result<(), Fault> {
        if active.is_empty() {
            return Ok(());
        }
        for statement in body {
            match statement {
                Stmt::Let(var, value) | Stmt::Set(var, value) => self.assign(*var, value, active)?,
                Stmt::Store(access, value) => {
                    let Type { scalar, lanes } = self.kernel.type_of(*value);
                    for (&thread, lane) in itertools::iproduct!(active, 0..lanes) {
                        self.store(thread, access, lane, self.lane(thread, *value, lane), scalar)?;
                    }
                }
                Stmt::StartCopy { to, from, .. } => {
                    let lanes = CHUNK_BYTES / self.kernel.buffer(to.buffer).element.bytes();
                    for (&thread, lane) in itertools::iproduct!(active, 0..lanes) {
                        if self.locate(thread, to, lane)?.is_some() {
                            self.store(thread, to, lane, self.load(thread, from, lane)?, Scalar::F32)?;
                        }
                    }
                }
                Stmt::Prefetch(..) | Stmt::CommitCopies | Stmt::WaitForCopies(_) => {}
                Stmt::WaitForPrevious | Stmt::ReleaseNext => {}
                Stmt::Barrier if active.len() == self.threads.len() => {}
                Stmt::Barrier => return Err(Fault::Divergence),
                Stmt::If { condition, then, otherwise } => {
                    let (taken, other): (Vec<_>, Vec<_>) = active.iter().partition(|&&t| self.holds(t, condition));
                    self.run(then, &taken)?;
                    self.run(otherwise, &other)?;
                }
                Stmt::For { counter, start, end, body } => {
                    let mut looping = active.to_vec();
                    let mut trip = 0;
                    while !looping.is_empty() {
                        looping.retain(|&thread| {
                            let value = self.index(thread, start) + trip;
                            self.threads[thread].indices[counter.0 as usize] = value;
                            value < self.index(thread, end)
                        });
                        self.run(body, &looping)?;
                        trip += 1;
                    }
                }
            }
        }
        Ok(())
    }

    fn assign(&mut self, var: Var, value: &Expr, active: &[usize]) -> Result<(), Fault> {
        let ty = self.kernel.type_of(var);
        if ty == Type::INDEX {
            for &thread in active {
                self.threads[thread].indices[var.0 as usize] = self.index_value(thread, value)?;
            }
            return Ok(());
        }
        let converged = match value {
            Expr::Shuffle { distance, .. } => active.iter().all(|t| active.binary_search(&(t ^ distance)).is_ok()),
            Expr::LoadFragments(_) | Expr::MatrixFma(..) => {
                active.chunk_by(|a, b| a / WARP == b / WARP).all(|warp| warp.len() == WARP)
            }
            _ => true,
        };
        if !converged {
            return Err(Fault::Divergence);
        }
        // All threads read before any writes, since a shuffle may overwrite its own operand.
        let mut results = smallvec::SmallVec::<[f32; 16]>::new();
        for &thread in active {
            for lane in 0..ty.lanes {
                results.push(match ty.scalar {
                    Scalar::I32 => self.integer_lane(thread, lane, value)?,
                    scalar => rounded(scalar, self.lane_value(thread, lane, value)?),
                });
            }
        }
        let first = self.first_lanes[var.0 as usize];
        for (&thread, result) in active.iter().zip(results.chunks(ty.lanes)) {
            self.threads[thread].lanes[first..][..ty.lanes].copy_from_slice(result);
        }
        Ok(())
    }

    fn index(&self, thread: usize, index: &Index) -> i64 {
        index.evaluate(|var| self.threads[thread].indices[var.0 as usize])
    }

    fn holds(&self, thread: usize, condition: &Condition) -> bool {
        condition.0.iter().all(|index| self.index(thread, index) >= 0)
    }

    fn index_value(&self, thread: usize, value: &Expr) -> Result<i64, Fault> {
        match value {
            Expr::Item => Ok(self.item as i64),
            Expr::Thread => Ok(thread as i64),
            Expr::LoadIndex { buffer, index, bound } => {
                let bytes = self.read(thread, &buffer.at(index), 0)?.expect("it has no mask");
                Ok(integer(bytes).clamp(-bound, *bound))
            }
            Expr::Extent(number) => Ok(self.extents[*number]),
            Expr::Index(op, a, b) => {
                let (a, b) = (self.index(thread, a), self.index(thread, b));
                op.apply(a, b).ok_or(Fault::Division(a, b))
            }
            _ => unreachable!("the verifier has checked types"),
        }
    }

    fn lane(&self, thread: usize, var: Var, lane: usize) -> f32 {
        self.threads[thread].lanes[self.first_lanes[var.0 as usize] + lane]
    }

    /// An `I32` lane is held as the f32 of the same bits.
    fn integer_lane(&self, thread: usize, lane: usize, value: &Expr) -> Result<f32, Fault> {
        let of = |var| self.lane(thread, var, lane).to_bits().cast_signed();
        let result = match *value {
            Expr::Load(ref access) if self.kernel.buffer(access.buffer).element == Scalar::U8 => {
                self.load(thread, access, lane)? as i32
            }
            Expr::Load(ref access) => self.read(thread, access, lane)?.map_or(0, integer) as i32,
            Expr::Binary(BinaryOp::Add, a, b) => of(a).wrapping_add(of(b)),
            Expr::Binary(_, a, b) => of(a).wrapping_sub(of(b)),
            Expr::Fma(a, b, c) => of(a).wrapping_mul(of(b)).wrapping_add(of(c)),
            Expr::MatrixFma(a, b, c) => of(c).wrapping_add(self.matrix_product(thread, lane, a, b) as i32),
            Expr::Lanes(ref lanes) if self.kernel.type_of(lanes[lane].0).scalar != Scalar::I32 => {
                self.lane_value(thread, lane, value)? as i32
            }
            Expr::Scale(x, factor) => of(x).wrapping_mul(factor),
            Expr::AddQuadProducts(a, b, c) => {
                let bytes = of(a).to_le_bytes().into_iter().zip(of(b).to_le_bytes());
                of(c).wrapping_add(bytes.map(|(a, b)| i32::from(a) * i32::from(b.cast_signed())).sum())
            }
            Expr::AddPairProducts(a, b, c) => {
                let product = |shift: u32| (of(a) << shift >> 16) * (of(b) << shift >> 16);
                of(c).wrapping_add(product(0)).wrapping_add(product(16))
            }
            _ => return self.lane_value(thread, lane, value),
        };
        Ok(f32::from_bits(result.cast_unsigned()))
    }

    fn lane_value(&self, thread: usize, lane: usize, value: &Expr) -> Result<f32, Fault> {
        let of = |var| self.lane(thread, var, lane);
        Ok(match *value {
            Expr::Constant(value) => value,
            Expr::Copy(x) => of(x),
            Expr::ToFloat(x) => of(x).to_bits().cast_signed() as f32,
            Expr::Load(ref access) => self.load(thread, access, lane)?,
            Expr::Unary(op, x) => unary(op, of(x)),
            Expr::Binary(op, a, b) => binary(op, of(a), of(b)),
            Expr::Fma(a, b, c) => of(a).mul_add(of(b), of(c)),
            Expr::Select { comparison, left, right, then, otherwise } => {
                of(if compare(comparison, of(left), of(right)) { then } else { otherwise })
            }
            Expr::AcrossLanes(op, x) => self.across_lanes(thread, op, x, 0, 1),
            Expr::Shuffle { value, distance } => self.lane(thread ^ distance, value, lane),
            Expr::Lanes(ref lanes) => self.lane(thread, lanes[lane].0, lanes[lane].1),
            Expr::Choose(ref condition, then, otherwise) => {
                of(if self.holds(thread, condition) { then } else { otherwise })
            }
            Expr::FromIndex(ref index) => self.index(thread, index) as f32,
            Expr::Exp2(x) => of(x).exp2(),
            Expr::RoundToTf32(x) => round_to_tf32(of(x)),
            Expr::LoadFragments(ref access) => {
                let quarter = CHUNK_BYTES / 4 / self.kernel.buffer(access.buffer).element.bytes();
                let pointing = thread - thread % WARP + lane / quarter * 8 + thread % WARP / 4;
                self.load(pointing, access, thread % 4 * quarter + lane % quarter)?
            }
            Expr::MatrixFma(a, b, c) => self.matrix_product(thread, lane, a, b) + of(c),
            Expr::Item
            | Expr::Thread
            | Expr::Extent(_)
            | Expr::Index(..)
            | Expr::LoadIndex { .. }
            | Expr::AddPairProducts(..)
            | Expr::AddQuadProducts(..)
            | Expr::Scale(..) => {
                unreachable!("the verifier has checked types")
            }
        })
    }

    /// The element of `a * transpose(b)` that this lane of this thread holds.
    fn matrix_product(&self, thread: usize, lane: usize, a: Var, b: Var) -> f32 {
        let (first, quarter) = (thread - thread % WARP, self.kernel.type_of(b).lanes / 2);
        let element = |var, fragment, row, k| {
            let value = self.lane(first + 4 * row + k / quarter, var, fragment * quarter + k % quarter);
            f32::from_bits(value.to_bits() & TF32_BITS)
        };
        let (row, column) = (thread % WARP / 4, thread % 4 * 2 + lane % 2);
        let product = |(side, k)| element(a, 2 * side + lane / 2, row, k) * element(b, side, column, k);
        itertools::iproduct!(0..2usize, 0..4 * quarter).map(product).sum()
    }

    /// Combines the lanes `first`, `first + step` and so on, as a vector that is folded in half again and again.
    fn across_lanes(&self, thread: usize, op: BinaryOp, var: Var, first: usize, step: usize) -> f32 {
        if first + step >= self.kernel.type_of(var).lanes {
            return self.lane(thread, var, first);
        }
        let half = |first| self.across_lanes(thread, op, var, first, 2 * step);
        binary(op, half(first), half(first + step))
    }

    /// The element that a lane touches and its bytes within the buffer's memory, or `None` if the lane is masked.
    fn locate(
        &self,
        thread: usize,
        access: &Access,
        lane: usize,
    ) -> Result<Option<(i64, std::ops::Range<usize>)>, Fault> {
        let enabled = match &access.mask {
            Mask::All => true,
            Mask::First(count) => (lane as i64) < self.index(thread, count),
            Mask::If(condition) => self.holds(thread, condition),
        };
        if !enabled {
            return Ok(None);
        }
        let buffer = self.kernel.buffer(access.buffer);
        let size = buffer.element.bytes();
        let (offset, len) = match buffer.memory {
            Memory::Global { argument, .. } => (0, buffer.len.min(self.arguments[argument].len() / size)),
            Memory::Local { offset } => (offset, buffer.len),
        };
        let element = self.index(thread, &access.index) + lane as i64 * access.stride;
        if !(0..len as i64).contains(&element) {
            return Err(Fault::OutOfBounds { buffer: buffer.name.clone(), element });
        }
        let start = offset + element as usize * size;
        Ok(Some((element, start..start + size)))
    }

    fn read(&self, thread: usize, access: &Access, lane: usize) -> Result<Option<&[u8]>, Fault> {
        let Some((element, range)) = self.locate(thread, access, lane)? else { return Ok(None) };
        let buffer = self.kernel.buffer(access.buffer);
        match buffer.memory {
            Memory::Global { argument, .. } => Ok(Some(&self.arguments[argument][range])),
            Memory::Local { .. } if self.local_written[range.start] => Ok(Some(&self.local[range])),
            Memory::Local { .. } => Err(Fault::Uninitialised { buffer: buffer.name.clone(), element }),
        }
    }

    fn load(&self, thread: usize, access: &Access, lane: usize) -> Result<f32, Fault> {
        let Some(bytes) = self.read(thread, access, lane)? else { return Ok(0.0) };
        Ok(match self.kernel.buffer(access.buffer).element {
            Scalar::F32 => f32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]),
            Scalar::F16 => f16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
            Scalar::Bf16 => bf16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
            Scalar::U8 => bytes[0].into(),
            Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::I64 | Scalar::Index => integer(bytes) as f32,
        })
    }

    /// `value` is a lane of a variable of the type `held`.
    fn store(&mut self, thread: usize, access: &Access, lane: usize, value: f32, held: Scalar) -> Result<(), Fault> {
        let Some((_, range)) = self.locate(thread, access, lane)? else { return Ok(()) };
        let buffer = self.kernel.buffer(access.buffer);
        let bytes = match buffer.memory {
            Memory::Global { argument, .. } => &mut self.arguments[argument][range],
            Memory::Local { .. } => {
                self.local_written[range.clone()].fill(true);
                &mut self.local[range]
            }
        };
        match buffer.element {
            Scalar::F16 => bytes.copy_from_slice(&f16::from_f32(value).to_le_bytes()),
            Scalar::Bf16 => bytes.copy_from_slice(&bf16::from_f32(value).to_le_bytes()),
            _ if held == Scalar::I32 || buffer.element == Scalar::F32 => bytes.copy_from_slice(&value.to_le_bytes()),
            _ => bytes.copy_from_slice(&(value as i64).to_le_bytes()[..buffer.element.bytes()]),
        }
        Ok(())
    }
}

/// The bits of an f32 that tf32 keeps. They hold any f16, bf16 or byte too.
const TF32_BITS: u32 = !0x1fff;

/// What [`Expr::RoundToTf32`] computes.
pub fn round_to_tf32(value: f32) -> f32 {
    if value.is_finite() { f32::from_bits((value.to_bits() + 0x1000) & TF32_BITS) } else { value }
}

/// A signed little-endian number.
fn integer(bytes: &[u8]) -> i64 {
    let (&top, rest) = bytes.split_last().expect("an element has bytes");
    rest.iter().rev().fold(top.cast_signed().into(), |high: i64, &byte| high << 8 | i64::from(byte))
}

fn rounded(scalar: Scalar, value: f32) -> f32 {
    match scalar {
        Scalar::F16 => f16::from_f32(value).to_f32(),
        Scalar::Bf16 => bf16::from_f32(value).to_f32(),
        _ => value,
    }
}

fn unary(op: UnaryOp, x: f32) -> f32 {
    match op {
        UnaryOp::Neg => -x,
        UnaryOp::Abs => x.abs(),
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Floor => x.floor(),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Round => x.round_ties_even(),
        UnaryOp::Exponent => (x.to_bits() >> 23) as f32 - 127.0,
        UnaryOp::PowerOfTwo => f32::from_bits((x as i32).wrapping_add(127).cast_unsigned() << 23),
    }
}

fn binary(op: BinaryOp, a: f32, b: f32) -> f32 {
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Div => a / b,
        BinaryOp::Min | BinaryOp::Max if a.is_nan() || b.is_nan() => f32::NAN,
        BinaryOp::Min => a.min(b),
        BinaryOp::Max => a.max(b),
    }
}

fn compare(comparison: Comparison, left: f32, right: f32) -> bool {
    match comparison {
        Comparison::Less => left < right,
        Comparison::LessOrEqual => left <= right,
        Comparison::Equal => left == right,
    }
}
