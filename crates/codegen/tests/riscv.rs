//! The shape of RISC-V code, and the conversions that it has no single instruction for.

use rtvm_codegen::cpu::compile;
use rtvm_cpu_rig::{Job, machines};
use rtvm_kir::*;

use crate::differential::random_kernel;

const K1: Isa = Isa::Rvv { vlen: 256, zvfh: true };
const HALVES: usize = 1 << 16;

fn instructions(kernel: &Kernel, isa: Isa) -> Vec<String> {
    let assembly = compile(kernel, &Cpu::typical(isa, 1)).unwrap().assembly();
    assembly.lines().map(|line| line.split_once(":  ").unwrap().1.to_owned()).collect()
}

fn buffers<const N: usize>(b: &mut Builder, elements: [Scalar; N]) -> [BufferId; N] {
    std::array::from_fn(|at| {
        b.buffer("x", elements[at], HALVES, Memory::Global { argument: at, writable: at == N - 1 })
    })
}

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
    let names = all[end - bytes / 4..end].iter().map(|text| text.split(' ').next().unwrap().to_owned());
    names.filter(|name| name != "addi").collect()
}

fn counted(mut names: Vec<String>) -> String {
    names.sort_unstable();
    names.chunk_by(|a, b| a == b).map(|same| format!("{} {}", same.len(), same[0])).collect::<Vec<_>>().join(", ")
}

#[test]
fn broadcast_operands_stay_scalar_and_integers_widen_as_they_multiply() {
    use Scalar::*;
    let of = |ty, numbers, vectors, isa| counted(inner_loop(&tile(ty, numbers, vectors), isa));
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

/// Runs `step` on each element, on every back end that executes here, and compares the bits with the interpreter's.
fn agrees_bit_for_bit(element: Scalar, input: &[u8], step: impl Fn(&mut Builder, Var) -> Var) {
    let count = input.len() / element.bytes();
    for machine in machines() {
        let (mut b, lanes) = (Builder::new("each", 1, 1), machine.cpu.lanes);
        let [from, to] = buffers(&mut b, [element, Scalar::F32]);
        b.repeat(count.div_ceil(lanes), |b, at| {
            let place = |buffer: BufferId| buffer.at(&at * lanes).masked(Mask::First(Index::from(count) - &at * lanes));
            let value = b.load(Type::f32(lanes), place(from));
            let value = step(b, value);
            b.store(place(to), value);
        });
        let (kernel, arguments) = (b.finish(), vec![input.to_vec(), vec![0; 4 * count]]);
        let mut expected = arguments.clone();
        interpret(&kernel, &mut expected, &[]).unwrap();
        let job = Job { name: kernel.to_string(), stages: vec![kernel.into()], arguments, extents: vec![] };
        let found = machine.run(&[job]).remove(0);
        for (&found, &expected) in found[1].as_chunks().0.iter().zip(expected[1].as_chunks().0) {
            let [ours, right] = [found, expected].map(f32::from_le_bytes);
            assert!(found == expected || ours.is_nan() && right.is_nan(), "{ours} for {right} on {}", machine.cpu.isa);
        }
    }
}

#[test]
fn halves_of_every_exponent_load_exactly() {
    let halves = (0..64u16).flat_map(|high| [0, 1, 0x155, 0x3ff].map(|mantissa| high << 10 | mantissa));
    agrees_bit_for_bit(Scalar::F16, &halves.flat_map(u16::to_le_bytes).collect::<Vec<_>>(), |_, value| value);
}

#[test]
fn rounding_keeps_ties_signs_and_large_numbers() {
    let magnitudes = [0.0, 1e-40, 0.3, 0.499_999_97, 0.5, 0.7, 1.5, 2.5, 8_388_607.5, 8_388_609.0, 3e9, f32::INFINITY];
    let numbers = magnitudes.into_iter().flat_map(|x| [x, -x]).chain([f32::NAN]);
    let bytes: Vec<_> = numbers.flat_map(f32::to_le_bytes).collect();
    for op in [UnaryOp::Round, UnaryOp::Floor, UnaryOp::Ceil] {
        agrees_bit_for_bit(Scalar::F32, &bytes, |b, value| b.unary(op, value));
    }
}
