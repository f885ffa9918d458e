//! `rtvm devices`.

use anyhow::Result;
use rtvm_kir::{Gpu, Target};
use rtvm_runtime::Hardware;

use crate::table::Table;
use crate::terminal::{self, count, size};

pub fn run() -> Result<()> {
    let mut table = Table::new(&["target", "device", "details", "records are for"]);
    let mut absent = Vec::new();
    for found in rtvm_runtime::devices() {
        match found {
            Ok(hardware) => {
                table.row([hardware.name.clone(), hardware.description.clone(), details(&hardware), hardware.key])
            }
            Err(reason) => absent.push(reason),
        }
    }
    terminal::result(table)?;
    absent.iter().try_for_each(|reason| terminal::result(format!("\n{reason}")))
}

fn details(hardware: &Hardware) -> String {
    let details = match &hardware.target {
        Target::Cpu(cpu) => {
            let code = if hardware.compiled { cpu.isa.to_string() } else { "reference operators only".to_owned() };
            format!("{code}, {}, L2 {}, L3 {}", count(cpu.threads, "thread"), size(cpu.l2), size(cpu.l3))
        }
        Target::Gpu(Gpu { adapter: Some(adapter), shared_per_block, .. }) => {
            let subgroups = match adapter.subgroup_sizes {
                [_, 1] => "no subgroups".to_owned(),
                [least, most] if least == most => format!("subgroups of {most}"),
                [least, most] => format!("subgroups of {least} to {most}"),
            };
            let (f16, local) = (if adapter.has_f16 { "f16" } else { "no f16" }, size(*shared_per_block));
            format!("{subgroups}, {f16}, {local} a workgroup, {} a buffer", size(adapter.binding_bytes))
        }
        Target::Gpu(gpu) => {
            format!("sm_{}, {}, L2 {}", gpu.sm, count(gpu.multiprocessors, "multiprocessor"), size(gpu.l2))
        }
    };
    if hardware.simulated { details + ", simulated" } else { details }
}
