//! A plan's programs and kernels as text, for `inspect`.

use rtvm_codegen::{ptx, wgsl};
use rtvm_kir::Target;
use std::fmt;

use super::{Kernel, Part, Plan, blame};
use crate::{Error, Result};

impl Plan {
    /// The kernel IR of every stage.
    pub fn kir(&self) -> String {
        self.stages().map(|(kernel, stage)| format!("// {}\n{stage}\n", kernel.task.label())).collect()
    }

    /// One PTX or WGSL module if any kernel runs on a GPU, and else the CPU's assembly code.
    pub fn assembly(&self) -> Result<String> {
        let (mut listing, mut gpu_stages, mut gpu) = (String::new(), Vec::new(), None);
        for (kernel, stage) in self.stages() {
            match &kernel.target {
                Target::Cpu(cpu) => {
                    let code = rtvm_codegen::cpu::compile(&stage, cpu)
                        .map_err(|error| blame(&kernel.origins, &kernel.task.label(), error))?;
                    listing += &format!("; {}\n{}:\n{}\n", kernel.task.label(), stage.name, code.assembly());
                }
                Target::Gpu(target) => {
                    gpu = Some(target);
                    gpu_stages.push(stage);
                }
            }
        }
        let Some(gpu) = gpu else { return Ok(listing) };
        let module = match &gpu.adapter {
            None => ptx::module(&gpu_stages.iter().collect::<Vec<_>>(), gpu),
            Some(adapter) => (gpu_stages.iter().map(|stage| wgsl::Interface::apart(stage, adapter)))
                .collect::<Result<Vec<_>, _>>()
                .and_then(|interfaces| wgsl::module(&gpu_stages.iter().zip(&interfaces).collect::<Vec<_>>(), gpu)),
        };
        module.map_err(|error| Error::Invalid(error.to_string()))
    }

    /// Each stage, under a name that no other has.
    fn stages(&self) -> impl Iterator<Item = (&Kernel, rtvm_kir::Kernel)> {
        self.kernels.iter().enumerate().flat_map(|(number, kernel)| {
            kernel.lowered().stages.into_iter().enumerate().map(move |(part, stage)| {
                (kernel, rtvm_kir::Kernel { name: format!("{}_{number}_{part}", stage.name), ..stage })
            })
        })
    }
}

/// The program of each segment.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for part in &self.parts {
            match part.program() {
                Some(program) if self.parts.len() == 1 && part.within.is_none() => program.fmt(f)?,
                Some(program) => writeln!(f, "// {part}\n{program}")?,
                None => {
                    let step = &self.steps[part.steps.start];
                    writeln!(f, "// {} from [{}]\n", step.label, step.origins.join(", "))?;
                }
            }
        }
        Ok(())
    }
}

/// Such as `segment for N=1, T=40 in 'lstm', run 40 times`.
impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("segment")?;
        for (index, (symbol, value)) in self.bindings().into_iter().flatten().enumerate() {
            write!(f, "{} {symbol}={value}", if index == 0 { " for" } else { "," })?;
        }
        self.within.iter().try_for_each(|node| write!(f, " in '{node}'"))?;
        if self.runs > 1 { write!(f, ", run {} times", self.runs) } else { Ok(()) }
    }
}
