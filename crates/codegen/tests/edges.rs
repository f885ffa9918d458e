//! What the random programs do not reach, on every back end: far addresses, and the corners of conversions.

use rtvm_cpu_rig::{Job, machines};
use rtvm_kir::*;

use crate::{assert_agree_with_the_interpreter, buffers};

/// Offsets and constants that fit no instruction, through a pointer that moves.
fn far_reaching(lanes: usize) -> Kernel {
    let (mut b, ty) = (Builder::new("far", 3, 1), Type::i32(lanes));
    let [input, output] = buffers(&mut b, [Scalar::I32; 2]);
    let item = b.item();
    b.for_range(5000, 5003, |b, step| {
        let (from, to) = (&step * 4 + &item, &step * 1024 + &item * 200 - 5000 * 1024);
        let offsets = [-20000, -19996, -1, 0, 1, 511, 512, 4095, 4096, 16380, 16384, 16388, 40001, -20000];
        for (at, offset) in offsets.into_iter().enumerate() {
            let whole = b.load(ty, input.at(&from + offset));
            let strided = b.load(ty, input.at(&from + offset).strided(at * 400 / lanes));
            let sum = b.binary(BinaryOp::Add, whole, strided);
            b.store(output.at(&to + at * 4001), sum);
        }
        for (at, constant) in [4096_i64, -4096, 1 << 24, -(1 << 24) - 1, 0x1234_0000_5678].into_iter().enumerate() {
            let clamped = b.greatest(&step * constant + constant, 5002 * constant);
            let mixed = b.xor(&(clamped * constant.signum()), &constant.abs().into());
            let rest = b.remainder(&mixed, 60_013);
            let found = b.load(ty, input.at(rest));
            b.store(output.at(&to + 60_000 + at * lanes), found);
        }
    });
    b.finish()
}

#[test]
fn far_addresses_and_long_constants_agree_with_the_interpreter() {
    for machine in machines() {
        assert_agree_with_the_interpreter(&machine, vec![far_reaching(machine.cpu.lanes)]);
    }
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
