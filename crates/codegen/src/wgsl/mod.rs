//! WGSL for any GPU that wgpu drives. Arithmetic is written lane by lane, as GPUs do it, and memory is reached in the
//! widest vectors that the indices prove to be aligned. The driver's compiler does the rest.

mod arrays;
mod functions;
mod index;
mod interface;
mod memory;
mod statement;
mod vector;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Write;

use rtvm_kir::{Adapter, Gpu, Kernel, Stmt, Var};

use crate::Error;
use arrays::Arrays;
use functions::Function;
pub use interface::{Binding, Interface, Place, Source};

/// One module with an entry point for each kernel, under the kernel's name. An entry takes the bindings of its
/// [`Interface`] as group 0, and is dispatched over [`Interface::grid`].
pub fn module(kernels: &[(&Kernel, &Interface)], gpu: &Gpu) -> Result<String, Error> {
    let adapter = gpu.adapter.as_ref().ok_or_else(|| Error::Unsupported(format!("WGSL on sm_{}", gpu.sm)))?;
    let (mut entries, mut functions, mut has_f16) = (String::new(), BTreeSet::new(), false);
    for &(kernel, interface) in kernels {
        rtvm_kir::verify(kernel)?;
        let mut emitter = Emitter::new(kernel, interface, adapter)?;
        emitter.body(&kernel.body)?;
        emitter.check_limits(gpu)?;
        entries += &emitter.entry();
        has_f16 |= emitter.arrays.has_f16();
        functions.append(&mut emitter.functions);
    }
    let functions: String = functions.into_iter().map(Function::text).collect();
    Ok(format!("{}{functions}{entries}", if has_f16 { "enable f16;\n" } else { "" }))
}

struct Emitter<'k> {
    kernel: &'k Kernel,
    interface: &'k Interface,
    adapter: &'k Adapter,
    arrays: Arrays,
    /// The entry point's statements, and how deep the next one is nested.
    text: String,
    depth: usize,
    /// What stands for each lane of each variable. Narrow types are held as f32.
    lanes: Vec<Vec<String>>,
    mutable: HashSet<Var>,
    /// The names of the indices and conditions that have been computed, for each open body.
    computed: Vec<HashMap<String, String>>,
    /// By their bits. They are named at the top, since WGSL refuses an expression of literals that overflows.
    constants: Vec<u32>,
    names: usize,
    functions: BTreeSet<Function>,
    /// Whether some shuffle goes through a subgroup, and whether some goes through workgroup memory.
    uses_subgroups: bool,
    exchanges: bool,
}

impl<'k> Emitter<'k> {
    fn new(kernel: &'k Kernel, interface: &'k Interface, adapter: &'k Adapter) -> Result<Self, Error> {
        Ok(Emitter {
            kernel,
            interface,
            adapter,
            arrays: Arrays::new(kernel, interface, adapter)?,
            text: String::new(),
            depth: 1,
            lanes: vec![Vec::new(); kernel.vars.len()],
            mutable: kernel.overwritten(),
            computed: vec![HashMap::new()],
            constants: Vec::new(),
            names: 0,
            functions: BTreeSet::new(),
            uses_subgroups: false,
            exchanges: false,
        })
    }

    fn line(&mut self, line: impl std::fmt::Display) {
        writeln!(self.text, "{:indent$}{line}", "", indent = 2 * self.depth).expect("a string takes any text");
    }

    /// Computes the expression here, under a new name. `keyword` is `let` or `var`.
    fn declare(&mut self, keyword: &str, expression: &str) -> String {
        let name = format!("v{}", self.names);
        self.names += 1;
        self.line(format_args!("{keyword} {name} = {expression};"));
        name
    }

    fn call(&mut self, function: Function, operands: &str) -> String {
        self.functions.insert(function);
        self.functions.extend(function.calls());
        format!("{function}({operands})")
    }

    fn check_limits(&self, gpu: &Gpu) -> Result<(), Error> {
        let local_bytes =
            self.arrays.local_bytes() + if self.exchanges { gpu.shuffle_bytes(self.kernel.threads) } else { 0 };
        let needs = [
            ("bytes of workgroup memory", local_bytes, gpu.shared_per_block),
            ("threads in a workgroup", self.kernel.threads, gpu.threads_per_block),
            ("trips through loops", trips(self.kernel, &self.kernel.body), self.adapter.loop_trips),
        ];
        needs.into_iter().try_for_each(|(what, needed, most)| within(what, needed, most))
    }

    fn entry(&self) -> String {
        let Kernel { name, threads, items, .. } = self.kernel;
        let mut head = self.arrays.declarations();
        if self.exchanges {
            head += &functions::exchange(name, *threads);
        }
        head += &format!(
            "@compute @workgroup_size({threads})\nfn {name}(@builtin(workgroup_id) group: vec3<u32>, \
             @builtin(local_invocation_index) thread: u32{}) {{\n",
            if self.uses_subgroups { ", @builtin(subgroup_size) subgroup: u32" } else { "" }
        );
        match self.interface.grid {
            [_, 1] => head += "  let item = i32(group.x);\n",
            [columns, _] => {
                head +=
                    &format!("  let item = i32(group.y * {columns}u + group.x);\n  if item >= {items} {{ return; }}\n");
            }
        }
        for (number, &bits) in self.constants.iter().enumerate() {
            head += &match f32::from_bits(bits) {
                value if value.is_normal() || bits == 0 => format!("  let c{number} = {value:?}f;\n"),
                _ => format!("  let c{number} = {}({bits:#x}u);\n", Function::FromBits),
            };
        }
        format!("\n{head}{}}}\n", self.text)
    }
}

fn within(what: &str, needed: usize, most: usize) -> Result<(), Error> {
    if needed <= most { Ok(()) } else { Err(Error::Limit(format!("{needed} {what}, and the adapter allows {most}"))) }
}

/// The most that one thread makes, in all loops together.
fn trips(kernel: &Kernel, body: &[Stmt]) -> usize {
    let of_statement = |statement: &Stmt| match statement {
        Stmt::For { start, end, body, .. } => {
            (kernel.range(&(end - start)).1.max(0) as usize + 1).saturating_mul(1 + trips(kernel, body))
        }
        Stmt::If { then, otherwise, .. } => trips(kernel, then) + trips(kernel, otherwise),
        _ => 0,
    };
    body.iter().map(of_statement).sum()
}
