//! The shape of NEON code, and the paths of its encoder that the random programs do not reach.

use rtvm_codegen::cpu::compile;
use rtvm_cpu_rig::{Job, assemble, machines};
use rtvm_kir::*;

use crate::differential::random_kernel;

const LANES: usize = 4;
const WORDS: usize = 1 << 16;

fn instructions(kernel: &Kernel, dot: NeonDot) -> Vec<String> {
    let assembly = compile(kernel, &Cpu::typical(Isa::Neon(dot), 1)).unwrap().assembly();
    assembly.lines().map(|line| line.split_once(":  ").unwrap().1.to_owned()).collect()
}

fn buffers(b: &mut Builder, element: Scalar) -> [BufferId; 2] {
    [0, 1].map(|argument| b.buffer("x", element, WORDS, Memory::Global { argument, writable: argument == 1 }))
}

/// Sums of 4 rows by 2 vectors. With `is_ragged`, the first row takes part in only some trips.
fn tile(ty: Type, multiply_add: fn(Var, Var, Var) -> Expr, is_ragged: bool) -> Kernel {
    let mut b = Builder::new("tile", 1, 1);
    let [input, output] = buffers(&mut b, ty.scalar);
    let sums = [[(); 2]; 4].map(|row| row.map(|()| b.constant(ty, 0.0)));
    b.repeat(100, |b, step| {
        let vectors = [0, 1].map(|at| b.load(ty, input.at(&step * (2 * LANES) + at * LANES)));
        for (row, sums) in sums.iter().enumerate() {
            b.when(step.at_least(if is_ragged && row == 0 { 7 } else { 0 }), |b| {
                let number = b.load(ty, input.at(&step + 100 * row).broadcast());
                sums.iter().zip(vectors).for_each(|(&sum, vector)| b.set(sum, multiply_add(number, vector, sum)));
            });
        }
    });
    sums.as_flattened().iter().enumerate().for_each(|(at, &sum)| b.store(output.at(at * LANES), sum));
    b.finish()
}

/// How often each instruction stands in the tile's loop, but for those that step and test its counter and pointers.
fn inner_loop(dot: NeonDot, ty: Type, multiply_add: fn(Var, Var, Var) -> Expr) -> String {
    let all = instructions(&tile(ty, multiply_add, false), dot);
    let end = all.iter().position(|text| text.starts_with("b.lt #-")).unwrap();
    let bytes: usize = all[end]["b.lt #-".len()..].split(' ').next().unwrap().parse().unwrap();
    let (work, steps) = all[end - bytes / 4..end].split_at(bytes / 4 - 4);
    assert!(steps.iter().all(|text| text.starts_with("add x") || text.starts_with("cmp x")), "{steps:?}");
    let mut names: Vec<_> = work.iter().map(|text| text.split(' ').next().unwrap()).collect();
    names.sort_unstable();
    names.chunk_by(|a, b| a == b).map(|same| format!("{} {}", same.len(), same[0])).collect::<Vec<_>>().join(", ")
}

#[test]
fn a_tile_multiplies_by_lanes_and_shapes_each_operand_once() {
    assert_eq!(inner_loop(NeonDot::None, Type::f32(LANES), Expr::Fma), "8 fmla, 1 ldp, 4 ldr");
    let quads = |dot| inner_loop(dot, Type::i32(LANES), Expr::AddQuadProducts);
    assert_eq!(quads(NeonDot::MixedSign), "1 ldp, 4 ldr, 8 sudot");
    assert_eq!(quads(NeonDot::SameSign), "2 eor, 1 ldp, 5 ldr, 12 udot");
    let pairs = inner_loop(NeonDot::None, Type::i32(LANES), Expr::AddPairProducts);
    assert!(pairs.ends_with("8 smlal, 8 smlal2, 6 tbl"), "{pairs}");
}

#[test]
fn a_load_stands_well_before_its_use() {
    let all = instructions(&tile(Type::f32(LANES), Expr::Fma, false), NeonDot::None);
    let last_load = all.iter().rposition(|text| text.starts_with("ldr s")).unwrap();
    assert_eq!(all[last_load..].iter().filter(|text| text.starts_with("fmla")).count(), 6);
}

#[test]
fn listings_assemble_to_their_code_and_leave_the_platforms_register_alone() {
    for dot in [NeonDot::None, NeonDot::SameSign, NeonDot::MixedSign] {
        let cpu = Cpu::typical(Isa::Neon(dot), 1);
        let kernel = random_kernel(dot as u64, &cpu);
        let text = instructions(&kernel, dot).join("\n");
        assert!(!text.contains("x18") && !text.contains(".inst"));
        let Some(encodings) = assemble("aarch64", "+dotprod,+i8mm", &text) else { return };
        assert_eq!(encodings.len(), text.lines().count());
        assert!(compile(&kernel, &cpu).unwrap().bytes.starts_with(&encodings.concat()));
    }
}

/// Offsets and constants that fit no instruction, through a pointer that moves.
fn far_reaching() -> Kernel {
    let (mut b, ty) = (Builder::new("far", 3, 1), Type::i32(LANES));
    let [input, output] = buffers(&mut b, Scalar::I32);
    let item = b.item();
    b.for_range(5000, 5003, |b, step| {
        let (from, to) = (&step * 4 + &item, &step * 256 + &item * 80 - 5000 * 256);
        let offsets = [-20000, -19996, -1, 0, 1, 4095, 4096, 16380, 16384, 16388, 40001, -20000];
        for (at, offset) in offsets.into_iter().enumerate() {
            let whole = b.load(ty, input.at(&from + offset));
            let strided = b.load(ty, input.at(&from + offset).strided(at * 100));
            let sum = b.binary(BinaryOp::Add, whole, strided);
            b.store(output.at(&to + at * 5001), sum);
        }
        for (at, constant) in [4096_i64, -4096, 1 << 24, -(1 << 24) - 1, 0x1234_0000_5678].into_iter().enumerate() {
            let clamped = b.greatest(&step * constant + constant, 5002 * constant);
            let mixed = b.xor(&(clamped * constant.signum()), &constant.abs().into());
            let rest = b.remainder(&mixed, 60_013);
            let found = b.load(ty, input.at(rest));
            b.store(output.at(&to + 60_000 + at * LANES), found);
        }
    });
    b.finish()
}

#[test]
fn tiles_and_far_addresses_agree_with_the_interpreter() {
    let words: Vec<u8> = (0..WORDS as u32).flat_map(|at| at.wrapping_mul(0x9e37_79b9).to_le_bytes()).collect();
    for machine in machines().into_iter().filter(|machine| matches!(machine.cpu.isa, Isa::Neon(_))) {
        let mut kernels = vec![far_reaching(), tile(Type::i32(LANES), Expr::AddPairProducts, false)];
        if machine.cpu.isa.has_dot_products() {
            kernels.extend([false, true].map(|is_ragged| tile(Type::i32(LANES), Expr::AddQuadProducts, is_ragged)));
        }
        let job = |kernel: Kernel| Job {
            name: format!("on {}\n{kernel}", machine.cpu.isa),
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
}
