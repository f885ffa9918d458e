//! Statements and control flow.

use std::collections::HashMap;

use rtvm_kir::{Expr, Stmt, Type, Var};

use super::Emitter;
use crate::Error;

impl Emitter<'_> {
    pub(super) fn body(&mut self, body: &[Stmt]) -> Result<(), Error> {
        body.iter().try_for_each(|statement| self.statement(statement))
    }

    fn block(&mut self, opening: &str, body: &[Stmt]) -> Result<(), Error> {
        self.line(format_args!("{opening} {{"));
        self.depth += 1;
        self.computed.push(HashMap::new());
        self.body(body)?;
        self.computed.pop();
        self.depth -= 1;
        self.line("}");
        Ok(())
    }

    fn statement(&mut self, statement: &Stmt) -> Result<(), Error> {
        match statement {
            Stmt::Let(var, value) => self.lanes[var.0 as usize] = self.define(*var, value)?,
            Stmt::Set(var, value) => self.assign(*var, value)?,
            Stmt::Store(access, value) => self.store(access, *value)?,
            Stmt::For { counter, start, end, body } => {
                let (name, start, end) = (format!("trip{}", counter.0), self.index(start)?, self.index(end)?);
                self.lanes[counter.0 as usize] = vec![name.clone()];
                self.block(&format!("for (var {name} = {start}; {name} < {end}; {name}++)"), body)?;
            }
            Stmt::If { condition, then, otherwise } => {
                let holds = self.condition(condition)?.unwrap_or("true".into());
                self.block(&format!("if {holds}"), then)?;
                if !otherwise.is_empty() {
                    self.block("else", otherwise)?;
                }
            }
            // This orders workgroup memory only. No template passes values between threads through any other.
            Stmt::Barrier => self.line("workgroupBarrier();"),
            Stmt::Prefetch(..) | Stmt::WaitForPrevious | Stmt::ReleaseNext => {}
            Stmt::StartCopy { .. } | Stmt::CommitCopies | Stmt::WaitForCopies(_) => {
                return Err(Error::Unsupported("asynchronous copies".into()));
            }
        }
        Ok(())
    }

    fn define(&mut self, var: Var, value: &Expr) -> Result<Vec<String>, Error> {
        let ty = self.kernel.type_of(var);
        if ty == Type::INDEX {
            return Ok(vec![self.index_value(value)?]);
        }
        let is_lasting = |source: &Var| !self.mutable.contains(source);
        let only_renames = match value {
            Expr::Lanes(lanes) => lanes.iter().all(|(source, _)| is_lasting(source)),
            Expr::Copy(source) => is_lasting(source),
            _ => true,
        };
        let (is_mutable, lanes) = (!is_lasting(&var), self.vector(value, ty)?);
        let name = |lane: String| match is_mutable {
            true => self.declare("var", &lane),
            false if only_renames && !lane.contains([' ', '(']) => lane,
            false => self.declare("let", &lane),
        };
        Ok(lanes.into_iter().map(name).collect())
    }

    fn assign(&mut self, var: Var, value: &Expr) -> Result<(), Error> {
        let mut lanes = self.vector(value, self.kernel.type_of(var))?;
        // One lane may come from another that is overwritten before it.
        if let Expr::Lanes(_) = value {
            lanes = lanes.iter().map(|lane| self.declare("let", lane)).collect();
        }
        for (own, lane) in self.lanes[var.0 as usize].clone().into_iter().zip(lanes) {
            self.line(format_args!("{own} = {lane};"));
        }
        Ok(())
    }
}
