//! A program that knows which of its vectors hold integers. A lane of those goes to an integer register, and a lane of
//! any other to a float register.

use crate::cpu::machine::{Class, Op, Program, Register};

pub struct Typed {
    pub program: Program,
    /// For each register.
    pub is_integer: Vec<bool>,
}

impl Typed {
    pub fn register(&mut self, class: Class, is_integer: bool) -> Register {
        self.is_integer.push(is_integer);
        self.program.register(class)
    }

    pub fn holds_integers(&self, register: Register) -> bool {
        self.is_integer[register.0 as usize]
    }

    /// The class of a register that holds one of its lanes.
    pub fn lane_class(&self, register: Register) -> Class {
        if self.holds_integers(register) { Class::Integer } else { Class::Float }
    }

    pub fn push(&mut self, op: Op, result: Option<Register>, operands: &[Register]) {
        self.program.push(op, result, operands);
    }
}
