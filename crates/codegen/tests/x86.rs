//! The shape of x86 code.

use rtvm_codegen::cpu::compile;
use rtvm_kir::*;

use crate::differential::random_kernel;
use crate::mnemonic;

const AVX512: Isa = Isa::Avx512 { vnni: false };
const AVX512_VNNI: Isa = Isa::Avx512 { vnni: true };

#[test]
fn the_random_programs_spill_vectors() {
    for cpu in [Isa::Avx2, AVX512].map(|isa| Cpu::typical(isa, 1)) {
        let spills =
            |&seed: &u64| compile(&random_kernel(seed, &cpu), &cpu).unwrap().assembly().contains("vmovaps [rsp");
        assert!((0..10).filter(spills).count() > 5, "{}", cpu.isa);
    }
}

/// Each instruction of a kernel's only loop but its jump, with its length in bytes.
fn loop_of(b: Builder, cpu: &Cpu) -> Vec<(String, usize)> {
    let assembly = compile(&b.finish(), cpu).unwrap().assembly();
    let hex = |text: &str| usize::from_str_radix(text.trim().trim_start_matches("0x"), 16).unwrap();
    let lines: Vec<_> = assembly.lines().flat_map(|line| line.split_once(":  ")).map(|(at, x)| (hex(at), x)).collect();
    let (end, head) = lines.iter().find_map(|(at, text)| Some((*at, hex(text.strip_prefix("jl ")?)))).unwrap();
    let within = lines.array_windows().filter(|[(at, _), _]| (head..end).contains(at));
    within.map(|[(at, text), (next, _)]| (text.to_string(), next - at)).collect()
}

/// The mnemonics of a loop that adds one product to a sum.
fn inner_loop(isa: Isa, scalar: Scalar, multiply_add: fn(Var, Var, Var) -> Expr) -> Vec<String> {
    let (cpu, mut b) = (Cpu::typical(isa, 1), Builder::new("dot", 1, 1));
    let ty = Type { scalar, lanes: cpu.lanes };
    let x = b.buffer("x", scalar, 100 * cpu.lanes, Memory::Global { argument: 0, writable: true });
    let sum = b.constant(ty, 0.0);
    b.repeat(100, |b, at| {
        let value = b.load(ty, x.at(at * cpu.lanes));
        b.set(sum, multiply_add(value, value, sum));
    });
    b.store(x.at(0), sum);
    loop_of(b, &cpu).iter().map(|(text, _)| mnemonic(text).to_owned()).collect()
}

#[test]
fn an_inner_loop_holds_no_address_arithmetic_but_its_steps() {
    for isa in [Isa::Avx2, AVX512] {
        assert_eq!(inner_loop(isa, Scalar::F32, Expr::Fma), ["vmovups", "vfmadd231ps", "lea", "lea", "cmp"]);
    }
}

#[test]
fn integer_products_use_dot_product_instructions_where_there_are_some() {
    let instructions = |isa| {
        [Expr::AddPairProducts, Expr::AddQuadProducts].map(|add| inner_loop(isa, Scalar::I32, add)[1..3].join(" "))
    };
    for isa in [Isa::Avx2, AVX512] {
        assert_eq!(instructions(isa), ["vpmaddwd vpaddd", "vpmaddubsw vpmaddwd"]);
    }
    for isa in [Isa::AvxVnni, Isa::Avx512Vnni, AVX512_VNNI] {
        assert_eq!(instructions(isa), ["vpdpwssd lea", "vpdpbusd lea"]);
    }
}

#[test]
fn avx512_fills_32_registers_with_embedded_broadcasts_held_masks_and_short_displacements() {
    let (cpu, mut b) = (Cpu::typical(AVX512, 1), Builder::new("tile", 1, 1));
    let (ty, x) = (Type::f32(16), b.buffer("x", Scalar::F32, 9000, Memory::Global { argument: 0, writable: true }));
    let sums: Vec<_> = (0..30).map(|_| b.constant(ty, 0.0)).collect();
    b.repeat(100, |b, at| {
        let weights = b.load(ty, x.at(&at * 16 + 1600).masked(Mask::First(11.into())));
        for (row, &sum) in sums.iter().enumerate() {
            let number = b.load(ty, x.at(&at * 16 + 4 * (row + 1)).broadcast());
            b.set(sum, Expr::Fma(number, weights, sum));
        }
    });
    sums.iter().enumerate().for_each(|(row, &sum)| b.store(x.at(row * 16), sum));
    let body = loop_of(b, &cpu);
    assert_eq!(body.len(), 1 + 30 + 3, "{body:#?}");
    assert!(body[0].0.starts_with("vmovups zmm30{k2}{z}"), "{body:#?}");
    assert!(body[1..31].iter().all(|(text, _)| text.starts_with("vfmadd231ps") && text.ends_with("{1to16}")));
    // Four bytes of prefix, the opcode, the operands, and one byte of displacement.
    assert!(body[..31].iter().all(|&(_, bytes)| bytes == 7), "{body:#?}");
}
