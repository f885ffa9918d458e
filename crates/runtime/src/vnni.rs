//! Lets kernels use a CPU's integer dot products only once they have given right answers on it.

use std::sync::OnceLock;

use rtvm_ir::{Conv, DType, Graph, Operand, Task, TensorType, Window};
use rtvm_kernels::Space;
use rtvm_kir::{Cpu, Isa, Target};

use crate::{Bench, Hardware};

/// The instruction set to generate code for, and why a better one was set aside.
pub(crate) type Choice = (Isa, Option<String>);

/// For this machine, which has AVX2. The check runs once in a process.
pub(crate) fn choice(host: &Hardware) -> Choice {
    static CHOICE: OnceLock<Choice> = OnceLock::new();
    CHOICE.get_or_init(|| choose(&offered(), |isa| self_check(host, isa))).clone()
}

fn choose(offered: &[Isa], mut check: impl FnMut(Isa) -> Result<(), String>) -> Choice {
    let mut doubt = None;
    for &isa in offered {
        match check(isa) {
            Ok(()) => return (isa, None),
            Err(reason) => doubt = Some(format!("{isa} failed its self-check ({reason})")),
        }
    }
    (Isa::Avx2, doubt)
}

#[cfg(target_arch = "x86_64")]
fn offered() -> Vec<Isa> {
    let has_avx512 = is_x86_feature_detected!("avx512vnni") && is_x86_feature_detected!("avx512vl");
    let sets = [(Isa::AvxVnni, is_x86_feature_detected!("avxvnni")), (Isa::Avx512Vnni, has_avx512)];
    sets.into_iter().filter_map(|(isa, is_there)| is_there.then_some(isa)).collect()
}

#[cfg(not(target_arch = "x86_64"))]
fn offered() -> Vec<Isa> {
    Vec::new()
}

/// Compares the exact sums of a small convolution, over the whole range of its operands, with the reference's.
fn self_check(host: &Hardware, isa: Isa) -> Result<(), String> {
    let target = Target::Cpu(Cpu::typical(isa, 1));
    let hardware = Hardware { target: target.clone(), threads: 1, host_threads: 1, ..host.clone() };
    let bench = Bench::new(&hardware, 0).map_err(|error| error.to_string())?;
    // Each type of weights has an instruction of its own.
    [DType::I8, DType::I16].into_iter().try_for_each(|weights| {
        let task = small_convolution(weights).map_err(|error| error.to_string())?;
        let schedule = Space::of(&task, &target).map_err(|invalid| invalid.0)?.default_schedule();
        let mut bench = bench.task(&task, 0).map_err(|error| error.to_string())?;
        bench.check(&schedule).map_err(|failure| failure.to_string())
    })
}

/// Wide enough for a tile that fills the registers.
fn small_convolution(weights: DType) -> rtvm_ir::Result<Task> {
    let mut graph = Graph::new();
    let x = graph.add_input("x", TensorType::new(DType::U8, [1usize, 16, 2, 12]));
    let w = graph.add_input("w", TensorType::new(weights, [32usize, 16, 1, 1]));
    let zero = graph.add_constant("zero", rtvm_ir::Tensor::scalar(3u8));
    let sums = graph.add("sums", Conv { window: Window::dense(2), groups: 1 }, &[x, w, zero])?;
    graph.add_output("y", sums);
    let mut task = Task::plain(graph);
    task.inputs[1] = Operand { constant: true, ..task.inputs[1] };
    Ok(task)
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOTH: [Isa; 2] = [Isa::AvxVnni, Isa::Avx512Vnni];

    #[test]
    fn an_instruction_set_is_used_only_after_it_passes() {
        let failing = |bad: &'static [Isa]| move |isa| if bad.contains(&isa) { Err("off by 1".into()) } else { Ok(()) };
        assert_eq!(choose(&BOTH, failing(&[])), (Isa::AvxVnni, None));
        assert_eq!(choose(&BOTH, failing(&[Isa::AvxVnni])), (Isa::Avx512Vnni, None));
        let doubt = "avx-vnni failed its self-check (off by 1)".to_owned();
        assert_eq!(choose(&[Isa::AvxVnni], failing(&BOTH)), (Isa::Avx2, Some(doubt)));
        assert_eq!(choose(&[], |_| unreachable!("there is nothing to check")), (Isa::Avx2, None));
    }

    #[test]
    fn the_self_check_passes_on_each_instruction_set_that_is_here() {
        let host = Hardware::resolve("cpu", Some(1)).unwrap();
        for isa in [Isa::Avx2].into_iter().chain(offered()) {
            assert_eq!(self_check(&host, isa), Ok(()), "{isa:?}");
        }
    }
}
