//! The shape of x86 code.

use rtvm_codegen::cpu::compile;
use rtvm_kir::*;

use crate::differential::random_kernel;

const LANES: usize = 8;
const VECTOR: Type = Type::f32(LANES);

#[test]
fn the_random_programs_spill_vectors() {
    let cpu = Cpu::avx2(1);
    let spills = |&seed: &u64| compile(&random_kernel(seed, &cpu), &cpu).unwrap().assembly().contains("vmovaps [rsp");
    assert!((0..10).filter(spills).count() > 5);
}

/// The instructions of a loop that adds one product to a sum.
fn inner_loop(isa: Isa, ty: Type, multiply_add: fn(Var, Var, Var) -> Expr) -> Vec<String> {
    let mut b = Builder::new("dot", 1, 1);
    let x = b.buffer("x", ty.scalar, 800, Memory::Global { argument: 0, writable: true });
    let sum = b.constant(ty, 0.0);
    b.repeat(100, |b, at| {
        let value = b.load(ty, x.at(at * LANES));
        b.set(sum, multiply_add(value, value, sum));
    });
    b.store(x.at(0), sum);
    let assembly = compile(&b.finish(), &Cpu { isa, ..Cpu::avx2(1) }).unwrap().assembly();
    let mnemonics = assembly.lines().map(|line| line.split_whitespace().nth(1).unwrap().to_owned());
    mnemonics.skip_while(|mnemonic| mnemonic != "vmovups").take_while(|mnemonic| mnemonic != "jl").collect()
}

#[test]
fn an_inner_loop_holds_no_address_arithmetic_but_its_steps() {
    assert_eq!(inner_loop(Isa::Avx2, VECTOR, Expr::Fma), ["vmovups", "vfmadd231ps", "lea", "lea", "cmp"]);
}

#[test]
fn integer_products_use_dot_product_instructions_where_there_are_some() {
    let instructions = |isa| inner_loop(isa, Type::i32(LANES), Expr::AddPairProducts)[1..3].join(" ");
    assert_eq!(instructions(Isa::Avx2), "vpmaddwd vpaddd");
    assert_eq!(instructions(Isa::AvxVnni), "vpdpwssd lea");
    assert_eq!(instructions(Isa::Avx512Vnni), "vpdpwssd lea");
    let instructions = |isa| inner_loop(isa, Type::i32(LANES), Expr::AddQuadProducts)[1..3].join(" ");
    assert_eq!(instructions(Isa::Avx2), "vpmaddubsw vpmaddwd");
    assert_eq!(instructions(Isa::AvxVnni), "vpdpbusd lea");
    assert_eq!(instructions(Isa::Avx512Vnni), "vpdpbusd lea");
}
