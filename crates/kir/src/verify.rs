//! The rules that back ends rely on: scopes, types, and what may be written.

use crate::{
    Access, BinaryOp, BufferId, CHUNK_BYTES, Condition, Expr, Index, Kernel, Mask, Memory, Scalar, Stmt, Type, Var,
    WARP,
};

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("kernel {kernel} is malformed: {reason}")]
pub struct Malformed {
    pub kernel: String,
    pub reason: String,
}

pub fn verify(kernel: &Kernel) -> Result<(), Malformed> {
    let mut verifier =
        Verifier { kernel, in_scope: vec![false; kernel.vars.len()], depths: vec![None; kernel.vars.len()], depth: 0 };
    verifier.body(&kernel.body).map_err(|reason| Malformed { kernel: kernel.name.clone(), reason })
}

struct Verifier<'a> {
    kernel: &'a Kernel,
    in_scope: Vec<bool>,
    /// How many bodies enclose each variable that has been defined, and the current statement.
    depths: Vec<Option<usize>>,
    depth: usize,
}

type Checked<T = ()> = Result<T, String>;

fn ensure(holds: bool, reason: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(reason()) }
}

impl Verifier<'_> {
    fn body(&mut self, body: &[Stmt]) -> Checked {
        self.depth += 1;
        body.iter().try_for_each(|statement| self.statement(statement))?;
        self.depth -= 1;
        for statement in body {
            if let Stmt::Let(var, _) = statement {
                self.in_scope[var.0 as usize] = false;
            }
        }
        Ok(())
    }

    fn statement(&mut self, statement: &Stmt) -> Checked {
        match statement {
            Stmt::Let(var, value) => {
                self.expr(value, self.declared(*var)?)?;
                self.define(*var, self.depth)
            }
            Stmt::Set(var, value) => {
                ensure(self.used(*var)? != Type::INDEX, || format!("the index {var} is overwritten"))?;
                self.expr(value, self.kernel.type_of(*var))
            }
            Stmt::Store(access, value) => {
                self.access(access)?;
                let buffer = self.kernel.buffer(access.buffer);
                let read_only = matches!(buffer.memory, Memory::Global { writable: false, .. });
                ensure(!read_only, || format!("{} is read-only", buffer.name))?;
                ensure(self.used(*value)? != Type::INDEX, || format!("the index {value} is stored"))
            }
            Stmt::Prefetch(buffer, index) => self.buffer(*buffer).and(self.index(index)),
            Stmt::For { counter, start, end, body } => {
                self.index(start).and(self.index(end))?;
                self.define(*counter, self.depth + 1)?;
                self.operands(&[*counter], Type::INDEX)?;
                self.body(body)?;
                self.in_scope[counter.0 as usize] = false;
                Ok(())
            }
            Stmt::If { condition, then, otherwise } => {
                self.condition(condition)?;
                self.body(then)?;
                self.body(otherwise)
            }
            Stmt::StartCopy { to, from, .. } => {
                self.chunk(to, true).and(self.chunk(from, false))?;
                let [to, from] = [to, from].map(|access| self.kernel.buffer(access.buffer));
                ensure(to.element == from.element, || format!("a copy from {} to {} converts", from.name, to.name))
            }
            Stmt::Barrier | Stmt::CommitCopies | Stmt::WaitForCopies(_) | Stmt::WaitForPrevious | Stmt::ReleaseNext => {
                Ok(())
            }
        }
    }

    fn expr(&self, expr: &Expr, ty: Type) -> Checked {
        let gives_index =
            matches!(expr, Expr::Item | Expr::Thread | Expr::Extent(_) | Expr::Index(..) | Expr::LoadIndex { .. });
        ensure(gives_index == (ty == Type::INDEX), || format!("{expr:?} does not give {ty}"))?;
        let suits_integers = match expr {
            Expr::Load(access) => {
                use Scalar::{F32, I8, I16, I32, U8};
                self.buffer(access.buffer).is_ok()
                    && matches!(self.kernel.buffer(access.buffer).element, F32 | I32 | I16 | I8 | U8)
            }
            Expr::Constant(value) => value.to_bits() == 0,
            Expr::Binary(op, ..) => matches!(op, BinaryOp::Add | BinaryOp::Sub),
            Expr::Unary(..) | Expr::Select { .. } | Expr::AcrossLanes(..) => false,
            Expr::ToFloat(_) | Expr::FromIndex(_) => false,
            _ => true,
        };
        ensure(suits_integers || ty.scalar != Scalar::I32, || format!("{expr:?} does not give {ty}"))?;
        match *expr {
            Expr::Item | Expr::Thread | Expr::Constant(_) => Ok(()),
            Expr::LoadIndex { buffer, ref index, .. } => {
                self.buffer(buffer).and(self.index(index))?;
                let element = self.kernel.buffer(buffer).element;
                ensure(matches!(element, Scalar::I32 | Scalar::I64), || format!("an index is loaded from {element}"))
            }
            Expr::Extent(number) => ensure(number < self.kernel.extents, || format!("there is no extent {number}")),
            Expr::Index(_, ref a, ref b) => self.index(a).and(self.index(b)),
            Expr::Load(ref access) => self.access(access),
            Expr::Copy(x) | Expr::Unary(_, x) | Expr::AcrossLanes(_, x) | Expr::Shuffle { value: x, .. } => {
                self.operands(&[x], ty)
            }
            Expr::Binary(_, a, b) => self.operands(&[a, b], ty),
            Expr::AddPairProducts(a, b, c) | Expr::AddQuadProducts(a, b, c) => {
                self.operands(&[a, b, c], ty).and(self.operands(&[c], Type::i32(ty.lanes)))
            }
            Expr::Scale(x, _) => self.operands(&[x], ty).and(self.operands(&[x], Type::i32(ty.lanes))),
            Expr::ToFloat(x) => self.operands(&[x], Type::i32(ty.lanes)),
            Expr::Fma(a, b, c) => self.operands(&[a, b, c], ty),
            Expr::Select { left, right, then, otherwise, .. } => self.operands(&[left, right, then, otherwise], ty),
            Expr::Lanes(ref lanes) => {
                ensure(lanes.len() == ty.lanes, || format!("{} lanes do not make {ty}", lanes.len()))?;
                lanes.iter().try_for_each(|&(var, lane)| {
                    let found = self.used(var)?;
                    ensure(found.scalar != Scalar::I32 || ty.scalar == Scalar::I32, || {
                        format!("{var} needs to_float")
                    })?;
                    ensure(found != Type::INDEX && lane < found.lanes, || format!("{var} has no lane {lane}"))
                })
            }
            Expr::Choose(ref condition, a, b) => self.condition(condition).and(self.operands(&[a, b], ty)),
            Expr::FromIndex(ref index) => self.index(index),
            Expr::RoundToTf32(x) | Expr::Exp2(x) => {
                self.operands(&[x], ty).and(self.operands(&[x], Type::f32(ty.lanes)))
            }
            Expr::LoadFragments(ref access) => {
                self.whole_warps().and(self.chunk(access, true))?;
                let scalar = self.kernel.buffer(access.buffer).element;
                let fragments = Type { scalar, lanes: CHUNK_BYTES / scalar.bytes() };
                ensure(ty == fragments && access.mask == Mask::All, || format!("fragments are unmasked {fragments}"))
            }
            Expr::MatrixFma(a, b, c) => {
                let scalar = self.used(a)?.scalar;
                let lanes = CHUNK_BYTES / scalar.bytes();
                let (right, sums) =
                    if scalar.bytes() == 1 { (Scalar::I8, Type::i32(4)) } else { (scalar, Type::f32(4)) };
                self.operands(&[a], Type { scalar, lanes })?;
                self.operands(&[b], Type { scalar: right, lanes: lanes / 2 })?;
                self.whole_warps().and(self.operands(&[c], ty)).and(self.operands(&[c], sums))
            }
        }
    }

    fn whole_warps(&self) -> Checked {
        ensure(self.kernel.threads.is_multiple_of(WARP), || "fragments need whole warps".into())
    }

    /// Checks an access to one whole, aligned chunk.
    fn chunk(&self, access: &Access, local: bool) -> Checked {
        self.access(access)?;
        let buffer = self.kernel.buffer(access.buffer);
        let in_place = matches!(buffer.memory, Memory::Local { .. }) == local;
        ensure(in_place, || format!("{} is in the wrong kind of memory", buffer.name))?;
        let aligned = access.index.is_multiple_of(CHUNK_BYTES / buffer.element.bytes());
        let whole = access.stride == 1 && !matches!(access.mask, Mask::First(_));
        ensure(aligned && whole, || format!("{}[{}] is no whole, aligned chunk", buffer.name, access.index))
    }

    fn declared(&self, var: Var) -> Checked<Type> {
        self.kernel.vars.get(var.0 as usize).copied().ok_or_else(|| format!("{var} has no type"))
    }

    fn define(&mut self, var: Var, depth: usize) -> Checked {
        self.declared(var)?;
        ensure(self.depths[var.0 as usize].replace(depth).is_none(), || format!("{var} is defined twice"))?;
        self.in_scope[var.0 as usize] = true;
        Ok(())
    }

    fn used(&self, var: Var) -> Checked<Type> {
        let ty = self.declared(var)?;
        ensure(self.in_scope[var.0 as usize], || format!("{var} is used outside its scope")).map(|()| ty)
    }

    fn operands(&self, vars: &[Var], expected: Type) -> Checked {
        vars.iter().try_for_each(|&var| {
            let found = self.used(var)?;
            ensure(found == expected, || format!("{var} is {found} where {expected} is needed"))
        })
    }

    fn index(&self, index: &Index) -> Checked {
        index.terms().iter().try_for_each(|term| self.operands(&[term.0], Type::INDEX))?;
        ensure(index.terms().is_sorted_by_key(|term| self.depths[term.0.0 as usize]), || {
            format!("{index} is out of order")
        })
    }

    fn condition(&self, condition: &Condition) -> Checked {
        condition.0.iter().try_for_each(|index| self.index(index))
    }

    fn buffer(&self, buffer: BufferId) -> Checked {
        ensure((buffer.0 as usize) < self.kernel.buffers.len(), || format!("there is no buffer {}", buffer.0))
    }

    fn access(&self, access: &Access) -> Checked {
        self.buffer(access.buffer).and(self.index(&access.index))?;
        match &access.mask {
            Mask::All => Ok(()),
            Mask::First(count) => self.index(count),
            Mask::If(condition) => self.condition(condition),
        }
    }
}
