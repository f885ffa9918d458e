//! Statements and control flow.

use rtvm_kir::{Condition, Expr, Index, Memory, Stmt, Type, Var};

use super::text::{Class, Value};
use super::{Binding, Emitter};
use crate::Error;

impl<'k> Emitter<'k> {
    pub(super) fn body(&mut self, body: &'k [Stmt]) -> Result<(), Error> {
        for (at, statement) in body.iter().enumerate() {
            if *statement == Stmt::WaitForPrevious {
                self.compute_indices(&body[..at]);
            }
            self.statement(statement)?;
        }
        Ok(())
    }

    /// Computes now what would otherwise wait for its first use.
    fn compute_indices(&mut self, statements: &[Stmt]) {
        for statement in statements {
            if let Stmt::Let(var, Expr::Index(..)) = statement {
                self.variable(*var);
            }
        }
    }

    fn statement(&mut self, statement: &'k Stmt) -> Result<(), Error> {
        match statement {
            Stmt::Let(var, value) => self.define(*var, value)?,
            Stmt::Set(var, value) => self.assign(*var, value)?,
            Stmt::Store(access, value) => self.store(access, *value),
            Stmt::Prefetch(buffer, index) => {
                if let Memory::Global { .. } = self.kernel.buffer(*buffer).memory {
                    let address = self.address(*buffer, index);
                    self.text.emit("prefetch.global.L2", &[&address]);
                }
            }
            Stmt::For { counter, start, end, body } => self.for_loop(*counter, start, end, body)?,
            Stmt::If { condition, then, otherwise } => self.branch(condition, then, otherwise)?,
            Stmt::Barrier => self.text.emit("bar.sync 0", &[]),
            Stmt::StartCopy { to, from, reused } => self.start_copy(to, from, *reused)?,
            Stmt::CommitCopies => self.recent("cp.async.commit_group", 80, 70)?,
            Stmt::WaitForCopies(groups) => self.recent(&format!("cp.async.wait_group {groups}"), 80, 70)?,
            Stmt::WaitForPrevious => self.recent("griddepcontrol.wait", 90, 78)?,
            Stmt::ReleaseNext => self.recent("griddepcontrol.launch_dependents", 90, 78)?,
        }
        Ok(())
    }

    /// Writes an instruction that came with this target and PTX version.
    fn recent(&mut self, instruction: &str, sm: u32, version: u32) -> Result<(), Error> {
        self.text.emit(instruction, &[]);
        self.require(instruction, sm, version)
    }

    fn define(&mut self, var: Var, value: &'k Expr) -> Result<(), Error> {
        let ty = self.kernel.type_of(var);
        if self.mutable.contains(&var) {
            self.bindings[var.0 as usize] = Binding::Words(self.registers(ty));
            return self.assign(var, value);
        }
        self.bindings[var.0 as usize] = match value {
            Expr::LoadIndex { buffer, index, bound } => Binding::Register(self.load_index(*buffer, index, *bound)),
            _ if ty == Type::INDEX => Binding::Index(value),
            _ => Binding::Words(self.vector(value, ty, None)?),
        };
        Ok(())
    }

    fn assign(&mut self, var: Var, value: &Expr) -> Result<(), Error> {
        let own = self.words(var);
        let result = self.vector(value, self.kernel.type_of(var), Some(own.clone()))?;
        for (own, result) in own.iter().zip(&result).filter(|(own, result)| own != result) {
            self.text.emit("mov.b32", &[own, result]);
        }
        Ok(())
    }

    fn for_loop(&mut self, var: Var, start: &Index, end: &Index, body: &'k [Stmt]) -> Result<(), Error> {
        let (first, limit) = (self.index(start), self.index(end));
        let (counter, top, after) = (self.text.counter(self.index_class), self.text.label(), self.text.label());
        self.bindings[var.0 as usize] = Binding::Register(counter.clone());
        // Opened first, so that what is hoisted out of the loop is not skipped with it.
        self.text.open_loop();
        self.text.emit(&self.sized("mov.s"), &[&counter, &first]);
        if self.kernel.range(&(end - start)).0 <= 0 {
            let is_empty = self.text.compute(Class::Predicate, &self.sized("setp.ge.s"), &[&counter, &limit]);
            self.text.emit_if(Some(&is_empty), "bra", &[&after]);
        }
        self.text.place(&top);
        self.text.emit(".pragma \"nounroll\"", &[]);
        self.body(body)?;
        self.text.emit(&self.sized("add.s"), &[&counter, &counter, &Value::literal(1)]);
        let goes_on = self.text.compute(Class::Predicate, &self.sized("setp.lt.s"), &[&counter, &limit]);
        self.text.emit_if(Some(&goes_on), "bra", &[&top]);
        self.text.place(&after);
        self.text.close();
        Ok(())
    }

    fn branch(&mut self, condition: &Condition, then: &'k [Stmt], otherwise: &'k [Stmt]) -> Result<(), Error> {
        let Some(holds) = self.predicate(condition) else { return self.body(then) };
        let (other, after) = (self.text.label(), self.text.label());
        self.text.open_branch();
        self.text.emit(&format!("@!{holds} bra"), &[&other]);
        self.body(then)?;
        if !otherwise.is_empty() {
            self.text.emit("bra", &[&after]);
        }
        self.text.place(&other);
        if !otherwise.is_empty() {
            self.text.forget();
            self.body(otherwise)?;
            self.text.place(&after);
        }
        self.text.close();
        Ok(())
    }
}
