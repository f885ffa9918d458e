//! The shape of NEON code, and the paths of its encoder that the random programs do not reach.

use rtvm_codegen::cpu::compile;
use rtvm_cpu_rig::{assemble, machines};
use rtvm_kir::*;

use crate::differential::random_kernel;
use crate::{assert_agree_with_the_interpreter, buffers, counted, instructions};

const LANES: usize = 4;

/// Sums of 4 rows by 2 vectors. With `is_ragged`, the first row takes part in only some trips.
fn tile(ty: Type, multiply_add: fn(Var, Var, Var) -> Expr, is_ragged: bool) -> Kernel {
    let mut b = Builder::new("tile", 1, 1);
    let [input, output] = buffers(&mut b, [ty.scalar; 2]);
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
    let all = instructions(&tile(ty, multiply_add, false), Isa::Neon(dot));
    let end = all.iter().position(|text| text.starts_with("b.lt #-")).unwrap();
    let bytes: usize = all[end]["b.lt #-".len()..].split(' ').next().unwrap().parse().unwrap();
    let (work, steps) = all[end - bytes / 4..end].split_at(bytes / 4 - 4);
    assert!(steps.iter().all(|text| text.starts_with("add x") || text.starts_with("cmp x")), "{steps:?}");
    counted(work)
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
    let all = instructions(&tile(Type::f32(LANES), Expr::Fma, false), Isa::Neon(NeonDot::None));
    let last_load = all.iter().rposition(|text| text.starts_with("ldr s")).unwrap();
    assert_eq!(all[last_load..].iter().filter(|text| text.starts_with("fmla")).count(), 6);
}

#[test]
fn listings_assemble_to_their_code_and_leave_the_platforms_register_alone() {
    for dot in [NeonDot::None, NeonDot::SameSign, NeonDot::MixedSign] {
        let cpu = Cpu::typical(Isa::Neon(dot), 1);
        let kernel = random_kernel(dot as u64, &cpu);
        let text = instructions(&kernel, cpu.isa).join("\n");
        assert!(!text.contains("x18") && !text.contains(".inst"));
        let Some(encodings) = assemble("aarch64", "+dotprod,+i8mm", &text) else { return };
        assert_eq!(encodings.len(), text.lines().count());
        assert!(compile(&kernel, &cpu).unwrap().bytes.starts_with(&encodings.concat()));
    }
}

/// A loop, a branch and constants, around more code than a conditional branch or a load of a literal can span.
fn long_winded() -> Kernel {
    let (mut b, ty) = (Builder::new("long", 1, 1), Type::i32(LANES));
    let [input, output] = buffers(&mut b, [Scalar::I32; 2]);
    let sum = b.constant(ty, 0.0);
    b.repeat(3, |b, step| {
        b.when(step.at_least(1), |b| {
            let partial = b.load(ty, input.at(0).masked(Mask::First(step.clone())));
            b.set(sum, Expr::AddPairProducts(partial, partial, sum));
            b.set(sum, Expr::Scale(sum, -3));
            for at in 0..23_000 {
                let value = b.load(ty, input.at(&step + 17_000 + at % 1000).strided(10_001));
                b.set(sum, Expr::Binary(BinaryOp::Add, sum, value));
            }
        });
    });
    b.store(output.at(0), sum);
    b.finish()
}

#[test]
fn a_kernel_may_be_longer_than_a_branch_reaches() {
    let (kernel, isa) = (long_winded(), Isa::Neon(NeonDot::None));
    assert!(compile(&kernel, &Cpu::typical(isa, 1)).unwrap().bytes.len() > 1 << 20);
    if let Some(machine) = machines().iter().find(|machine| machine.cpu.isa == isa) {
        assert_agree_with_the_interpreter(machine, vec![kernel]);
    }
}

#[test]
fn integer_tiles_agree_with_the_interpreter() {
    for machine in machines().into_iter().filter(|machine| matches!(machine.cpu.isa, Isa::Neon(_))) {
        let mut kernels = vec![tile(Type::i32(LANES), Expr::AddPairProducts, false)];
        if machine.cpu.isa.has_dot_products() {
            kernels.extend([false, true].map(|is_ragged| tile(Type::i32(LANES), Expr::AddQuadProducts, is_ragged)));
        }
        assert_agree_with_the_interpreter(&machine, kernels);
    }
}
