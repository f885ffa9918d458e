//! The CPU back ends. PTX and WGSL are tested with the templates, in `kernels/tests`.

mod arm;
mod differential;
mod edges;
mod riscv;
mod x86;

use rtvm_cpu_rig::{Job, Machine};
use rtvm_kir::{BufferId, Builder, Cpu, Isa, Kernel, Memory, Scalar, interpret};

const ELEMENTS: usize = 1 << 16;

/// Arguments of [`ELEMENTS`] each, of which the last is the output.
fn buffers<const N: usize>(b: &mut Builder, elements: [Scalar; N]) -> [BufferId; N] {
    std::array::from_fn(|at| {
        b.buffer("x", elements[at], ELEMENTS, Memory::Global { argument: at, writable: at == N - 1 })
    })
}

/// The lines of the listing, without their addresses.
fn instructions(kernel: &Kernel, isa: Isa) -> Vec<String> {
    let assembly = rtvm_codegen::cpu::compile(kernel, &Cpu::typical(isa, 1)).unwrap().assembly();
    assembly.lines().map(|line| line.split_once(":  ").unwrap().1.to_owned()).collect()
}

fn mnemonic(instruction: &str) -> &str {
    instruction.split(' ').next().unwrap()
}

/// How often each mnemonic stands there, as in "8 fmla, 4 ldr".
fn counted(instructions: &[String]) -> String {
    let mut names: Vec<_> = instructions.iter().map(|text| mnemonic(text)).collect();
    names.sort_unstable();
    names.chunk_by(|a, b| a == b).map(|same| format!("{} {}", same.len(), same[0])).collect::<Vec<_>>().join(", ")
}

/// Runs kernels from one of [`buffers`] to another, both of 32-bit integers, on input without a pattern.
fn assert_agree_with_the_interpreter(machine: &Machine, kernels: Vec<Kernel>) {
    let words: Vec<u8> = (0..ELEMENTS as u32).flat_map(|at| at.wrapping_mul(0x9e37_79b9).to_le_bytes()).collect();
    let job = |kernel: Kernel| Job {
        name: format!("{} on {}", kernel.name, machine.cpu.isa),
        stages: vec![kernel.into()],
        arguments: vec![words.clone(), vec![0; words.len()]],
        extents: vec![],
    };
    let jobs: Vec<_> = kernels.into_iter().map(job).collect();
    for (job, found) in jobs.iter().zip(machine.run(&jobs)) {
        let mut expected = job.arguments.clone();
        interpret(&job.stages[0].kernel, &mut expected, &[]).unwrap();
        assert!(found == expected, "{}", job.name);
    }
}
