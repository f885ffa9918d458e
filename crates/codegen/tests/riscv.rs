//! The shape of RISC-V code.

use rtvm_kir::*;

use crate::differential::random_kernel;
use crate::{buffers, counted, instructions, mnemonic};

const K1: Isa = Isa::Rvv { vlen: 256, zvfh: true };

/// Eight broadcast numbers times one vector, summed over a loop.
fn tile(ty: Type, numbers: Scalar, vectors: Scalar) -> Kernel {
    let mut b = Builder::new("tile", 1, 1);
    let [numbers, vectors, output] = buffers(&mut b, [numbers, vectors, ty.scalar]);
    let sums = [(); 8].map(|()| b.constant(ty, 0.0));
    b.repeat(100, |b, step| {
        let vector = b.load(ty, vectors.at(&step * ty.lanes));
        for (row, &sum) in sums.iter().enumerate() {
            let number = b.load(ty, numbers.at(&step + 8 * row).broadcast());
            b.set(sum, Expr::Fma(number, vector, sum));
        }
    });
    sums.iter().enumerate().for_each(|(row, &sum)| b.store(output.at(row * ty.lanes), sum));
    b.finish()
}

/// The names of the loop's instructions in order, but for those that step and test its counter and pointers.
fn inner_loop(kernel: &Kernel, isa: Isa) -> Vec<String> {
    let all = instructions(kernel, isa);
    let end = all.iter().position(|text| text.starts_with("blt")).unwrap();
    let bytes: usize = all[end].split(['-', '#']).nth(1).unwrap().trim().parse().unwrap();
    let names = all[end - bytes / 4..end].iter().map(|text| mnemonic(text).to_owned());
    names.filter(|name| name != "addi").collect()
}

#[test]
fn broadcast_operands_stay_scalar_and_integers_widen_as_they_multiply() {
    use Scalar::*;
    let of = |ty, numbers, vectors, isa| counted(&inner_loop(&tile(ty, numbers, vectors), isa));
    assert_eq!(of(Type::f32(16), F32, F32, K1), "8 flw, 8 vfmacc.vf, 1 vle32.v");
    assert_eq!(of(Type::i32(16), I16, I16, K1), "8 lh, 1 vle16.v, 8 vwmacc.vx");
    assert_eq!(of(Type::i32(16), U8, I8, K1), "8 lbu, 1 vle8.v, 1 vsext.vf2, 8 vwmacc.vx");
    assert_eq!(of(Type::f32(16), F32, F16, K1), "8 flw, 8 vfmacc.vf, 1 vfwcvt.f.f.v, 1 vle16.v, 2 vsetvli");
    assert_eq!(of(Type::f32(2), F32, F32, Isa::Rv64), "10 flw, 16 fmadd.s");
}

#[test]
fn loads_stand_well_before_their_uses() {
    let names = inner_loop(&tile(Type::f32(16), Scalar::F32, Scalar::F32), K1);
    let last_load = names.iter().rposition(|name| name == "flw").unwrap();
    assert!(names[last_load..].iter().filter(|&name| name == "vfmacc.vf").count() >= 4, "{names:?}");
}

#[test]
fn the_vector_type_is_set_only_where_it_changes() {
    let settings = |kernel: &Kernel| -> Vec<_> {
        instructions(kernel, K1).into_iter().filter(|text| text.starts_with("vset")).collect()
    };
    for (lanes, group) in [(8, 1), (16, 2)] {
        let found = settings(&tile(Type::f32(lanes), Scalar::F32, Scalar::F32));
        assert_eq!(found, [format!("vsetivli zero, {lanes}, e32, m{group}, ta, mu")]);
    }
    let found = settings(&tile(Type::i32(16), Scalar::U8, Scalar::I8));
    assert_eq!(found, ["vsetivli zero, 16, e32, m2, ta, mu", "vsetvli zero, zero, e16, m1, ta, mu"]);

    let mut b = Builder::new("tail", 1, 1);
    let [input, output] = buffers(&mut b, [Scalar::F32; 2]);
    let tail = |buffer: BufferId| buffer.at(0).masked(Mask::First(5.into()));
    let value = b.load(Type::f32(8), tail(input));
    b.store(tail(output), value);
    assert_eq!(settings(&b.finish()), ["vsetivli zero, 8, e32, m1, ta, mu", "vsetivli zero, 5, e32, m1, tu, mu"]);
}

#[test]
fn an_extension_is_used_only_where_it_is_present() {
    let uses = |isa, prefix| {
        let cpu = Cpu::typical(isa, 1);
        (0..3).flat_map(|seed| instructions(&random_kernel(seed, &cpu), isa)).any(|text| text.starts_with(prefix))
    };
    assert!(uses(K1, "vfwcvt") && !uses(Isa::Rvv { vlen: 256, zvfh: false }, "vfwcvt") && !uses(Isa::Rv64, "v"));
}

#[test]
fn the_longest_vectors_that_the_architecture_allows_have_their_length_set() {
    let mut b = Builder::new("copy", 1, 1);
    let [input, output] = buffers(&mut b, [Scalar::F32; 2]);
    let value = b.load(Type::f32(8192), input.at(0));
    b.store(output.at(0).masked(Mask::First(4095.into())), value);
    let all = instructions(&b.finish(), Isa::Rvv { vlen: 65536, zvfh: false }).join("; ");
    assert!(all.contains("lui ra, 2; addi ra, ra, 0; vsetvli zero, ra, e32, m4, ta, mu"), "{all}");
    assert!(all.contains("lui ra, 1; addi ra, ra, -1; vsetvli zero, ra, e32, m4, tu, mu"), "{all}");
}
