//! One CPU kernel's work item as part of another's, which is how templates compose.

use crate::{Access, Buffer, BufferId, Builder, Condition, Expr, Index, Kernel, Mask, Memory, Stmt, Var};

impl Builder {
    /// Writes out the work item of this number. Each of the kernel's arguments is a buffer from some element on; its own
    /// local memory starts at the byte `scratch`.
    pub fn inline(&mut self, kernel: &Kernel, item: &Index, arguments: &[(BufferId, Index)], scratch: usize) {
        let buffer = |buffer: &Buffer| match buffer.memory {
            Memory::Global { argument, .. } => {
                let (outer, start) = &arguments[argument];
                assert_eq!(self.element_of(*outer), buffer.element, "an argument keeps its type");
                (*outer, start.clone())
            }
            Memory::Local { offset } => {
                let memory = Memory::Local { offset: scratch + offset };
                (self.buffer(&buffer.name, buffer.element, buffer.len, memory), 0.into())
            }
        };
        let buffers = kernel.buffers.iter().map(buffer).collect();
        let vars = kernel.vars.iter().zip(&kernel.ranges).map(|(&ty, &range)| self.declare(ty, range)).collect();
        let mut renaming = Renaming { buffers, vars, item, item_var: None };
        renaming.body(&kernel.body).into_iter().for_each(|statement| self.push(statement));
    }
}

struct Renaming<'a> {
    buffers: Vec<(BufferId, Index)>,
    vars: Vec<Var>,
    item: &'a Index,
    /// The variable that held the item's number.
    item_var: Option<Var>,
}

impl Renaming<'_> {
    fn var(&self, var: Var) -> Var {
        self.vars[var.0 as usize]
    }

    fn index(&self, index: &Index) -> Index {
        index.terms().iter().fold(index.constant().into(), |sum: Index, &(var, coefficient)| {
            sum + if self.item_var == Some(var) { self.item.clone() } else { self.var(var).into() } * coefficient
        })
    }

    fn condition(&self, condition: &Condition) -> Condition {
        Condition(condition.0.iter().map(|index| self.index(index)).collect())
    }

    fn element(&self, buffer: BufferId, index: &Index) -> (BufferId, Index) {
        let (buffer, start) = &self.buffers[buffer.0 as usize];
        (*buffer, self.index(index) + start)
    }

    fn access(&self, access: &Access) -> Access {
        let (buffer, index) = self.element(access.buffer, &access.index);
        let mask = match &access.mask {
            Mask::All => Mask::All,
            Mask::First(count) => Mask::First(self.index(count)),
            Mask::If(condition) => Mask::If(self.condition(condition)),
        };
        Access { buffer, index, stride: access.stride, mask }
    }

    fn expression(&self, expression: &Expr) -> Expr {
        let renamed = |var: &Var| self.var(*var);
        match expression {
            Expr::Index(op, a, b) => Expr::Index(*op, self.index(a), self.index(b)),
            Expr::Constant(value) => Expr::Constant(*value),
            Expr::Copy(x) => Expr::Copy(renamed(x)),
            Expr::Load(access) => Expr::Load(self.access(access)),
            Expr::Unary(op, x) => Expr::Unary(*op, renamed(x)),
            Expr::Binary(op, a, b) => Expr::Binary(*op, renamed(a), renamed(b)),
            Expr::Fma(a, b, c) => Expr::Fma(renamed(a), renamed(b), renamed(c)),
            Expr::Select { comparison, left, right, then, otherwise } => Expr::Select {
                comparison: *comparison,
                left: renamed(left),
                right: renamed(right),
                then: renamed(then),
                otherwise: renamed(otherwise),
            },
            Expr::AcrossLanes(op, x) => Expr::AcrossLanes(*op, renamed(x)),
            Expr::Lanes(lanes) => Expr::Lanes(lanes.iter().map(|(var, lane)| (renamed(var), *lane)).collect()),
            Expr::Choose(condition, a, b) => Expr::Choose(self.condition(condition), renamed(a), renamed(b)),
            Expr::FromIndex(index) => Expr::FromIndex(self.index(index)),
            other => unreachable!("a CPU's kernel of floats has no {other:?}"),
        }
    }

    fn body(&mut self, body: &[Stmt]) -> Vec<Stmt> {
        body.iter().filter_map(|statement| self.statement(statement)).collect()
    }

    fn statement(&mut self, statement: &Stmt) -> Option<Stmt> {
        Some(match statement {
            Stmt::Let(var, Expr::Item) => {
                assert!(self.item_var.replace(*var).is_none(), "a kernel asks for its item once");
                return None;
            }
            Stmt::Let(var, value) => Stmt::Let(self.var(*var), self.expression(value)),
            Stmt::Set(var, value) => Stmt::Set(self.var(*var), self.expression(value)),
            Stmt::Store(access, value) => Stmt::Store(self.access(access), self.var(*value)),
            Stmt::Prefetch(buffer, index) => {
                let (buffer, index) = self.element(*buffer, index);
                Stmt::Prefetch(buffer, index)
            }
            Stmt::For { counter, start, end, body } => Stmt::For {
                counter: self.var(*counter),
                start: self.index(start),
                end: self.index(end),
                body: self.body(body),
            },
            Stmt::If { condition, then, otherwise } => Stmt::If {
                condition: self.condition(condition),
                then: self.body(then),
                otherwise: self.body(otherwise),
            },
            other => unreachable!("a CPU's kernel has no {other:?}"),
        })
    }
}
