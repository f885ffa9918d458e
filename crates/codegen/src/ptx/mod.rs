//! PTX for CUDA GPUs. The driver's assembler allocates registers and schedules; what it does not do well is done
//! here: sharing and hoisting address arithmetic, and proving alignment for wide accesses.

mod convert;
mod index;
mod memory;
mod statement;
mod text;
mod vector;

use std::collections::HashSet;

use rtvm_kir::{Gpu, Kernel, Var};

use crate::Error;
use text::{Class, Text, Value};

/// Targets, each with the PTX version that brought it, in tenths. A GPU gets the newest that it can run.
const TARGETS: [(u32, u32); 8] = [(60, 50), (61, 50), (70, 60), (75, 63), (80, 70), (86, 71), (89, 78), (90, 78)];
const SHARED: &str = "shared_memory";

/// One module with an entry point for each kernel, under the kernel's name.
///
/// An entry takes a 64-bit address, aligned to 16 bytes, for each of [`Kernel::arguments`], and then a 64-bit integer
/// for each run-time extent. It runs as a row of `items` blocks of `threads`, with [`Kernel::local_bytes`] of dynamic
/// shared memory, and may be a dependent launch if [`Kernel::overlaps_previous`].
pub fn module(kernels: &[&Kernel], gpu: &Gpu) -> Result<String, Error> {
    let known = TARGETS.into_iter().rfind(|&(sm, _)| sm <= gpu.sm);
    let (sm, mut version) = known.ok_or_else(|| Error::Unsupported(format!("sm_{}", gpu.sm)))?;
    let mut entries = String::new();
    for kernel in kernels {
        rtvm_kir::verify(kernel)?;
        let mut emitter = Emitter::run(kernel, sm, Class::Word)?;
        if emitter.overflows {
            emitter = Emitter::run(kernel, sm, Class::Long)?;
        }
        version = version.max(emitter.version);
        entries += &emitter.entry();
    }
    let header = format!(".version {}.{}\n.target sm_{sm}\n.address_size 64\n", version / 10, version % 10);
    Ok(format!("{header}\n.extern .shared .align 128 .b8 {SHARED}[];\n{entries}"))
}

/// What is known of a variable.
#[derive(Clone)]
enum Binding<'k> {
    Undefined,
    /// An index, which is computed where it is first needed.
    Index(&'k rtvm_kir::Expr),
    /// A loop's counter, or an index from memory.
    Register(Value),
    /// A vector's 32-bit registers. Narrower lanes share them.
    Words(Vec<Value>),
}

struct Emitter<'k> {
    kernel: &'k Kernel,
    sm: u32,
    /// The lowest PTX version that has every instruction so far.
    version: u32,
    text: Text,
    bindings: Vec<Binding<'k>>,
    /// The variables that are overwritten, and so share registers with no other.
    mutable: HashSet<Var>,
    /// The registers that indices are computed in.
    index_class: Class,
    /// Whether some index may not fit 32 bits.
    overflows: bool,
    overlaps_previous: bool,
}

impl<'k> Emitter<'k> {
    fn run(kernel: &'k Kernel, sm: u32, index_class: Class) -> Result<Emitter<'k>, Error> {
        let mut emitter = Emitter {
            kernel,
            sm,
            version: 0,
            text: Text::default(),
            bindings: vec![Binding::Undefined; kernel.vars.len()],
            mutable: kernel.overwritten(),
            index_class,
            overflows: false,
            overlaps_previous: kernel.overlaps_previous(),
        };
        emitter.body(&kernel.body)?;
        Ok(emitter)
    }

    /// Notes that `what` came with this target and this PTX version, in tenths.
    fn require(&mut self, what: &str, sm: u32, version: u32) -> Result<(), Error> {
        self.version = self.version.max(version);
        if self.sm >= sm { Ok(()) } else { Err(Error::Unsupported(format!("{what} on sm_{}", self.sm))) }
    }

    fn parameter(&mut self, number: usize) -> Value {
        self.text.pure(Class::Long, "ld.param.u64", &[&Value::literal(format!("[parameter{number}]"))])
    }

    fn entry(self) -> String {
        let Kernel { name, threads, resident, extents, .. } = self.kernel;
        let parameters = (0..self.kernel.arguments() + extents).map(|number| format!(".param .u64 parameter{number}"));
        let parameters = parameters.collect::<Vec<_>>().join(", ");
        let resident = resident.map_or(String::new(), |blocks| format!(".minnctapersm {blocks}\n"));
        let body = self.text.finish();
        format!("\n.visible .entry {name}({parameters})\n.reqntid {threads}, 1, 1\n{resident}{{\n{body}\tret;\n}}\n")
    }
}
