//! Loads, stores and copies, each as wide as its index proves to be aligned.

use rtvm_kir::{Access, Buffer, BufferId, CHUNK_BYTES, Index, Memory, Scalar, Type, Var};

use super::Emitter;
use super::convert::Lane;
use super::text::{Class, Value};
use crate::Error;
use crate::lanes::{guard, is_broadcast};

/// One instruction of an access.
struct Transfer {
    guard: Option<Value>,
    address: Value,
}

/// The type of an instruction that moves so many bytes between memory and 32-bit registers.
fn shape(bytes: usize) -> &'static str {
    match bytes {
        1 => "u8",
        2 => "u16",
        4 => "b32",
        8 => "v2.b32",
        _ => "v4.b32",
    }
}

fn operand(words: &[Value]) -> Value {
    if let [only] = words { only.clone() } else { Value::vector(words) }
}

impl Emitter<'_> {
    fn transfer(&mut self, access: &Access, lane: usize) -> Transfer {
        let guard = self.predicate(&guard(access, lane));
        Transfer { guard, address: self.address(access.buffer, &(&access.index + lane as i64 * access.stride)) }
    }

    /// The opcode of a load, without its type.
    fn load_from(&self, buffer: &Buffer) -> &'static str {
        match buffer.memory {
            Memory::Local { .. } => "ld.shared",
            // The kernel before may still be writing the inputs of one that overlaps it.
            Memory::Global { writable: false, .. } if buffer.constant || !self.overlaps_previous => "ld.global.nc",
            Memory::Global { .. } => "ld.global",
        }
    }

    /// An element of a signed type, in 64 bits.
    fn load_integer(&mut self, access: &Access, lane: usize) -> Value {
        let (buffer, Transfer { guard, address }) = (self.kernel.buffer(access.buffer), self.transfer(access, lane));
        let integer = self.text.compute(Class::Long, "mov.b64", &[&Value::literal(0)]);
        let opcode = format!("{}.s{}", self.load_from(buffer), 8 * buffer.element.bytes());
        self.text.emit_if(guard.as_ref(), &opcode, &[&integer, &address]);
        integer
    }

    pub(super) fn load_index(&mut self, buffer: BufferId, index: &Index, bound: i64) -> Value {
        let integer = self.load_integer(&buffer.at(index), 0);
        let capped = self.text.compute(Class::Long, "min.s64", &[&integer, &Value::literal(bound)]);
        let clamped = self.text.compute(Class::Long, "max.s64", &[&capped, &Value::literal(-bound)]);
        if self.index_class == Class::Long {
            clamped
        } else {
            self.text.compute(Class::Word, "cvt.u32.u64", &[&clamped])
        }
    }

    pub(super) fn load(&mut self, access: &Access, ty: Type) -> Vec<Value> {
        let buffer = self.kernel.buffer(access.buffer);
        let (count, width) = (if is_broadcast(access) { 1 } else { ty.lanes }, self.kernel.width(access, ty.lanes));
        let (piece, mut lanes) = (Type { scalar: buffer.element_for(ty), lanes: width }, vec![]);
        for lane in (0..count).step_by(width) {
            if buffer.element == Scalar::I64 {
                let integer = self.load_integer(access, lane);
                lanes.push(Lane::float(self.text.compute(Class::Word, "cvt.rn.f32.s64", &[&integer])));
                continue;
            }
            let (Transfer { guard, address }, words) = (self.transfer(access, lane), self.registers(piece));
            if guard.is_some() {
                words.iter().for_each(|word| self.text.emit("mov.b32", &[word, &Value::literal(0)]));
            }
            let opcode = format!("{}.{}", self.load_from(buffer), shape(width * piece.scalar.bytes()));
            self.text.emit_if(guard.as_ref(), &opcode, &[&operand(&words), &address]);
            lanes.extend((0..width).map(|lane| Lane::of(&words, piece.scalar, lane)));
        }
        let lanes: Vec<Lane> = lanes.into_iter().cycle().take(ty.lanes).collect();
        self.pack(&lanes, ty.scalar)
    }

    pub(super) fn store(&mut self, access: &Access, var: Var) {
        let (buffer, ty, words) = (self.kernel.buffer(access.buffer), self.kernel.type_of(var), self.words(var));
        let space = match buffer.memory {
            Memory::Local { .. } => "shared",
            // A buffer of one element may be a flag that many blocks raise, which is no race if the store is volatile.
            Memory::Global { .. } if buffer.len == 1 => "volatile.global",
            Memory::Global { .. } => "global",
        };
        let width = self.kernel.width(access, ty.lanes);
        for first in (0..ty.lanes).step_by(width) {
            let lanes: Vec<Lane> = (first..first + width).map(|lane| Lane::of(&words, ty.scalar, lane)).collect();
            let stored = self.pack(&lanes, buffer.element_for(ty));
            let Transfer { guard, address } = self.transfer(access, first);
            let opcode = format!("st.{space}.{}", shape(width * buffer.element.bytes()));
            self.text.emit_if(guard.as_ref(), &opcode, &[&address, &operand(&stored)]);
        }
    }

    pub(super) fn start_copy(&mut self, to: &Access, from: &Access, reused: bool) -> Result<(), Error> {
        let (to, from) = (self.transfer(to, 0), self.transfer(from, 0));
        let (bytes, opcode) = (Value::literal(CHUNK_BYTES), if reused { "cp.async.ca" } else { "cp.async.cg" });
        let zero_fill = from.guard.map(|guard| self.text.pure(Class::Predicate, "not.pred", &[&guard]));
        let operands: Vec<&Value> = [&to.address, &from.address, &bytes].into_iter().chain(&zero_fill).collect();
        self.text.emit_if(to.guard.as_ref(), &format!("{opcode}.shared.global"), &operands);
        self.require(opcode, 80, if zero_fill.is_some() { 75 } else { 70 })
    }

    pub(super) fn load_fragments(&mut self, access: &Access, into: &[Value]) -> Result<(), Error> {
        let address = self.address(access.buffer, &access.index);
        self.text.emit("ldmatrix.sync.aligned.m8n8.x4.shared.b16", &[&Value::vector(into), &address]);
        self.require("ldmatrix", 75, 65)
    }
}
