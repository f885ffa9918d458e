//! Lets kernels use an x86 CPU's integer dot products only once they have given right answers on it.

use std::sync::OnceLock;

use rtvm_ir::{Conv, DType, Graph, Node, Operand, Task, TensorType, Window};
use rtvm_kernels::Space;
use rtvm_kir::{Cpu, Isa, Target};

use crate::{Bench, Hardware};

/// The hardware to run this graph on. The check takes some milliseconds, so it runs only once in a process, and only
/// for a graph that needs it.
pub(crate) fn checked(hardware: Hardware, graph: &Graph) -> Hardware {
    static VERDICT: OnceLock<Result<(), String>> = OnceLock::new();
    unless_failing(hardware, graph, |host, isa| VERDICT.get_or_init(|| self_check(host, isa)).clone())
}

fn unless_failing(host: Hardware, graph: &Graph, check: impl Fn(&Hardware, Isa) -> Result<(), String>) -> Hardware {
    let (isa, plain) = match host.isa().filter(|_| host.present && has_integer_layers(graph)) {
        Some(isa @ (Isa::AvxVnni | Isa::Avx512Vnni)) => (isa, Isa::Avx2),
        Some(isa @ Isa::Avx512 { vnni: true }) => (isa, Isa::Avx512 { vnni: false }),
        _ => return host,
    };
    let Err(reason) = check(&host, isa) else { return host };
    let doubt = Some(format!("{isa} failed its self-check ({reason})"));
    Hardware { name: host.name, doubt, ..Hardware::host_with(Some(plain), host.host_threads) }
}

pub(crate) fn has_integer_layers(graph: &Graph) -> bool {
    let is_or_holds =
        |node: &Node| node.is_integer_contraction() || node.op.bodies().iter().any(|body| has_integer_layers(body));
    graph.nodes.iter().any(is_or_holds)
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
    let w = graph.add_input("w", TensorType::new(weights, [64usize, 16, 1, 1]));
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

    #[test]
    fn dot_products_are_checked_only_for_integer_layers_and_dropped_if_wrong() {
        let integers = small_convolution(DType::I8).unwrap().graph;
        let floats: Graph = "input %x: f32[4,4]\n%y = matmul(%x, %x)\noutput y = %y".parse().unwrap();
        let host = |isa| Hardware::host_with(Some(isa), 2);
        let unasked = |_: &Hardware, _| unreachable!("there is nothing to check");
        for (isa, plain) in [(Isa::AvxVnni, Isa::Avx2), (Isa::Avx512 { vnni: true }, Isa::Avx512 { vnni: false })] {
            assert_eq!(unless_failing(host(isa), &floats, unasked), host(isa));
            assert_eq!(unless_failing(host(plain), &integers, unasked), host(plain));
            assert!(!unless_failing(Hardware { present: false, ..host(isa) }, &integers, unasked).present);
            assert_eq!(unless_failing(host(isa), &integers, |_, _| Ok(())), host(isa));
            let doubt = Some(format!("{isa} failed its self-check (off by 1)"));
            let found = unless_failing(host(isa), &integers, |_, _| Err("off by 1".into()));
            assert_eq!(found, Hardware { doubt, ..host(plain) });
        }
    }

    #[test]
    fn the_self_check_passes_here() {
        let host = Hardware::host(1);
        assert_eq!(self_check(&host, host.isa().unwrap()), Ok(()));
    }
}
