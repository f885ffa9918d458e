//! The text of one entry point. An instruction without side effects is written once, outside every loop that does not
//! change its operands.

use std::collections::HashMap;
use std::fmt::{self, Display, Write};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Predicate,
    Half,
    Word,
    Long,
}

/// Each class's type and the prefix of its registers.
const CLASSES: [(&str, &str); 4] = [("pred", "%p"), ("b16", "%h"), ("b32", "%r"), ("b64", "%d")];

/// A register or a literal.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Value {
    name: String,
    /// The depth of the innermost loop that changes it, or zero.
    pub depth: usize,
}

impl Value {
    pub fn literal(text: impl Display) -> Value {
        Value { name: text.to_string(), depth: 0 }
    }

    pub fn float(number: f32) -> Value {
        Value::literal(format!("0f{:08X}", number.to_bits()))
    }

    /// The registers as one operand.
    pub fn vector(parts: &[Value]) -> Value {
        Value::literal(format!("{{{}}}", list(parts)))
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)
    }
}

fn list<'v>(values: impl IntoIterator<Item = &'v Value>) -> String {
    values.into_iter().map(|value| value.name.as_str()).collect::<Vec<_>>().join(", ")
}

#[derive(Default)]
struct Scope {
    lines: String,
    is_loop: bool,
    /// The results of the pure instructions in `lines`.
    known: HashMap<String, Value>,
}

pub struct Text {
    /// Outermost first. A scope's lines join its parent's when it closes.
    scopes: Vec<Scope>,
    registers: [usize; CLASSES.len()],
    labels: usize,
}

impl Default for Text {
    fn default() -> Text {
        Text { scopes: vec![Scope::default()], registers: [0; CLASSES.len()], labels: 0 }
    }
}

impl Text {
    pub fn register(&mut self, class: Class) -> Value {
        let count = &mut self.registers[class as usize];
        *count += 1;
        Value { name: format!("{}{}", CLASSES[class as usize].1, *count - 1), depth: self.scopes.len() - 1 }
    }

    /// A register that the loop about to be opened will change.
    pub fn counter(&mut self, class: Class) -> Value {
        Value { depth: self.scopes.len(), ..self.register(class) }
    }

    pub fn label(&mut self) -> Value {
        self.labels += 1;
        Value::literal(format!("$L{}", self.labels))
    }

    pub fn place(&mut self, label: &Value) {
        let _ = writeln!(self.innermost(), "{label}:");
    }

    fn innermost(&mut self) -> &mut String {
        &mut self.scopes.last_mut().expect("the outermost scope stays open").lines
    }

    pub fn emit(&mut self, opcode: &str, operands: &[&Value]) {
        let space = if operands.is_empty() { "" } else { " " };
        let _ = writeln!(self.innermost(), "\t{opcode}{space}{};", list(operands.iter().copied()));
    }

    pub fn emit_if(&mut self, guard: Option<&Value>, opcode: &str, operands: &[&Value]) {
        match guard {
            Some(guard) => self.emit(&format!("@{guard} {opcode}"), operands),
            None => self.emit(opcode, operands),
        }
    }

    /// Writes an instruction here, with a new register for its result.
    pub fn compute(&mut self, class: Class, opcode: &str, operands: &[&Value]) -> Value {
        let result = self.register(class);
        self.emit(opcode, &[&[&result], operands].concat());
        result
    }

    /// The result of an instruction over literals, loop counters and other such results.
    pub fn pure(&mut self, class: Class, opcode: &str, operands: &[&Value]) -> Value {
        let sources = list(operands.iter().copied());
        let key = format!("{opcode} {sources}");
        if let Some(known) = self.scopes.iter().find_map(|scope| scope.known.get(&key)) {
            return known.clone();
        }
        let depth = operands.iter().map(|operand| operand.depth).max().unwrap_or(0);
        let result = Value { depth, ..self.register(class) };
        // It leaves loops, but no branch that it need not: the other side would pay for it.
        let branches = self.scopes[depth + 1..].iter().take_while(|scope| !scope.is_loop).count();
        let scope = &mut self.scopes[depth + branches];
        let _ = writeln!(scope.lines, "\t{opcode} {result}, {sources};");
        scope.known.insert(key, result.clone());
        result
    }

    pub fn open_loop(&mut self) {
        self.scopes.push(Scope { is_loop: true, ..Scope::default() });
    }

    pub fn open_branch(&mut self) {
        self.scopes.push(Scope::default());
    }

    /// Forgets the results of the innermost scope, for code that is reached without them.
    pub fn forget(&mut self) {
        self.scopes.last_mut().expect("a scope is open").known.clear();
    }

    pub fn close(&mut self) {
        let scope = self.scopes.pop().expect("a scope is open");
        self.innermost().push_str(&scope.lines);
    }

    /// The declarations of the registers, and the instructions.
    pub fn finish(mut self) -> String {
        let used = CLASSES.iter().zip(self.registers).filter(|&(_, count)| count > 0);
        let declarations: String =
            used.map(|((ty, prefix), count)| format!("\t.reg .{ty} {prefix}<{count}>;\n")).collect();
        declarations + self.innermost().as_str()
    }
}
