//! Templates against the reference operators.

mod cpu;
mod cpu_schedules;
mod gpu;
mod layers;
mod machine_code;
mod riscv;
mod wgsl;

use rtvm_ir::{DType, Op, Precision, Task, Tensor};
use rtvm_kernels::{Lowered, Role};
use rtvm_ops::{cast, is_untouched_outside, operand_buffer, random, read_operand, relative_error, run_graph};

/// Seeded inputs that the task's precision holds exactly, so that only the order of sums differs from the reference.
fn inputs(task: &Task) -> Vec<Tensor> {
    let gathered = task.anchor().and_then(|anchor| match anchor.op {
        Op::Gather(gather) => Some((anchor.inputs[1], task.graph.ty(anchor.inputs[0]).extents()[gather.axis] as i64)),
        _ => None,
    });
    let input = |(at, &value): (usize, _)| {
        let (dtype, shape) = (task.graph.ty(value).dtype, task.graph.ty(value).extents());
        let tensor = random(dtype, &shape, at as u64);
        match gathered {
            Some((indices, extent)) if indices == value => {
                let indices = (0..tensor.len() as i64).map(|at| at * 7 % (2 * extent) - extent);
                cast(&Tensor::from_vec(shape, indices.collect()), dtype)
            }
            _ if dtype == DType::F32 => {
                // tf32 has the digits of f16.
                let precision = if task.precision == Precision::Tf32 { DType::F16 } else { task.precision.storage() };
                [precision, task.inputs[at].storage, dtype]
                    .into_iter()
                    .fold(tensor, |tensor, dtype| cast(&tensor, dtype))
            }
            _ if matches!(dtype, DType::U8 | DType::I8 | DType::I16) => {
                let reach = if task.inputs[at].narrow { 64.9 } else { 255.9 };
                let codes = random(DType::F32, &shape, at as u64).to_f64_vec().into_iter().map(|x| (x * reach) as i64);
                cast(&Tensor::from_vec(shape, codes.collect()), dtype)
            }
            _ => tensor,
        }
    };
    task.graph.inputs.iter().enumerate().map(input).collect()
}

/// The bytes of each argument. All that a kernel must not rely on is NaN.
fn arguments(task: &Task, lowered: &Lowered, inputs: &[Tensor]) -> Vec<Vec<u8>> {
    let argument = |role: &Role| match role {
        Role::Input(at) => operand_buffer(&inputs[*at], &task.inputs[*at]),
        Role::Fault => vec![0; 4],
        Role::Packed { input, packing } => {
            let mut bytes = vec![0xff; packing.bytes()];
            packing.pack(&inputs[*input], &mut bytes);
            bytes
        }
        Role::Output => {
            let len = task.output.buffer_len(&task.graph.ty(task.result()).extents());
            vec![0xff; len * task.output.storage.size()]
        }
        Role::Workspace { bytes } => vec![0xff; *bytes],
    };
    lowered.buffers.iter().map(argument).collect()
}

/// The largest difference from the reference, relative to the largest reference value.
fn error(task: &Task, lowered: &Lowered, inputs: &[Tensor], arguments: &[Vec<u8>]) -> f64 {
    let expected = run_graph(&task.graph, inputs).unwrap().remove(0);
    let output = lowered.buffers.iter().position(|role| *role == Role::Output).unwrap();
    assert!(is_untouched_outside(&arguments[output], expected.shape(), &task.output, 0xff), "{}", task.key());
    let found = read_operand(&arguments[output], expected.shape(), &task.output);
    relative_error(&found, &expected)
}
