//! Machine code against the interpreter, on random programs that keep more values alive than there are registers.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rtvm_cpu_rig::{Job, machines};
use rtvm_kir::*;

const ELEMENTS: usize = 512;
const ITEMS: usize = 3;
const EXTENT: i64 = 5;
/// The element type of each buffer.
const BUFFERS: [Scalar; 15] = {
    use Scalar::*;
    [F32, F16, Bf16, U8, I8, I16, I32, I64, I32, I32, F32, U8, I8, I16, I32]
};
/// Any bits. The buffers before it hold small numbers.
const WORDS: usize = 8;
/// Bytes in `-64..=64`.
const NARROW_WORDS: usize = 9;
const FIRST_OUTPUT: usize = 10;

struct Program {
    random: StdRng,
    lanes: usize,
    /// Whether integers may be loaded from narrower ones, and multiplied.
    by_channel: bool,
    /// In the outermost body.
    statements: usize,
    buffers: Vec<BufferId>,
    /// In scope. No index is negative.
    indices: Vec<Index>,
    vectors: Vec<Var>,
    integers: Vec<Var>,
}

impl Program {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.random).unwrap().clone()
    }

    fn index(&mut self) -> Index {
        let [a, b] = [(); 2].map(|()| self.indices.choose(&mut self.random).unwrap().clone());
        a * self.random.random_range(0..4) + b + self.random.random_range(0..3)
    }

    fn vector(&mut self) -> Var {
        *self.vectors.choose(&mut self.random).unwrap()
    }

    fn integer(&mut self) -> Var {
        *self.integers.choose(&mut self.random).unwrap()
    }

    /// Any vector, brought to a whole number within bounds.
    fn whole_number(&mut self, b: &mut Builder, low: f32, high: f32) -> Var {
        let (value, [low, high]) = (self.vector(), [low, high].map(|x| b.constant(Type::f32(self.lanes), x)));
        let raised = b.select((low, Comparison::Less, value), value, low);
        let within = b.binary(BinaryOp::Min, raised, high);
        b.unary(UnaryOp::Round, within)
    }

    fn condition(&mut self) -> Condition {
        self.index().below(self.index()).and(self.index().at_least(2))
    }

    fn access(&mut self, b: &mut Builder, buffer: usize, strides: &[usize]) -> Access {
        let mask = match self.random.random_range(0..6) {
            0 => Mask::First(self.index() - 6),
            1 => Mask::First(self.random.random_range(1..self.lanes).into()),
            2 => Mask::If(self.condition()),
            _ => Mask::All,
        };
        let start = b.least(self.index(), ELEMENTS - 3 * self.lanes);
        self.buffers[buffer].at(start).strided(self.pick(strides)).masked(mask)
    }

    fn new_index(&mut self, b: &mut Builder) -> Index {
        let (x, y, divisor) = (self.index(), self.index(), self.random.random_range(1..10));
        let index = match self.random.random_range(0..6) {
            0 => b.quotient(&x, divisor),
            1 => b.remainder(&x, divisor),
            2 => b.product(&x, &y),
            3 => b.xor(&x, &y),
            4 => b.greatest(x - y, 0),
            _ => {
                let (buffer, at) = (self.buffers[self.random.random_range(6..8)], b.least(x, ELEMENTS - 1));
                b.load_index(buffer, at, 20) + 20
            }
        };
        b.least(index, 40)
    }

    fn expression(&mut self, b: &mut Builder) -> Expr {
        use {BinaryOp::*, UnaryOp::*};
        let [x, y, z, w] = [(); 4].map(|()| self.vector());
        match self.random.random_range(0..19) {
            0..3 => {
                let buffer = self.random.random_range(0..WORDS);
                let access = self.access(b, buffer, &[1, 1, 0, 3]);
                b.loading(self.lanes, access)
            }
            3 => Expr::Constant(self.pick(&[0.0, 1.5, -2.0, 0.25])),
            4 => Expr::Unary(self.pick(&[Neg, Abs, Floor, Ceil, Round]), x),
            5..8 => Expr::Binary(self.pick(&[Add, Sub, Add, Sub, Mul, Min, Max]), x, y),
            8 => Expr::Fma(x, y, z),
            9 => {
                let comparison = self.pick(&[Comparison::Less, Comparison::LessOrEqual, Comparison::Equal]);
                Expr::Select { comparison, left: x, right: y, then: z, otherwise: w }
            }
            10 => Expr::AcrossLanes(self.pick(&[Add, Max]), x),
            11 => Expr::Choose(self.condition(), x, y),
            12 => Expr::Lanes((0..self.lanes).map(|lane| (self.vector(), lane)).collect()),
            13 => Expr::Unary(Sqrt, b.unary(Abs, x)),
            14 => Expr::Binary(Div, x, self.whole_number(b, 1.0, 99.0)),
            15 => Expr::Unary(PowerOfTwo, self.whole_number(b, -127.0, 9.0)),
            16 => Expr::Unary(Exponent, self.whole_number(b, 1.0, 1e9)),
            17 => Expr::ToFloat(self.integer()),
            _ => Expr::FromIndex(self.index()),
        }
    }

    fn integer_expression(&mut self, b: &mut Builder) -> Expr {
        let [x, y, z] = [(); 3].map(|()| self.integer());
        match self.random.random_range(0..if self.by_channel { 12 } else { 8 }) {
            0..2 => Expr::Load(self.access(b, WORDS, &[1, 1, 0, 3])),
            8 => Expr::Fma(x, y, z),
            9.. => {
                let [left, right] = [&[0, 0, 0, 1][..], &[1, 1, 0, 3]].map(|strides| {
                    let buffer = self.random.random_range(3..6);
                    let access = self.access(b, buffer, strides);
                    b.load(Type::i32(self.lanes), access)
                });
                Expr::Fma(left, right, z)
            }
            2 => Expr::Binary(self.pick(&[BinaryOp::Add, BinaryOp::Sub]), x, y),
            3 => Expr::Scale(x, self.pick(&[1, 4, -3, 24, i32::MIN])),
            4..6 => Expr::AddPairProducts(x, y, z),
            _ => {
                let access = self.access(b, NARROW_WORDS, &[1, 1, 0]);
                Expr::AddQuadProducts(x, b.define(Type::i32(self.lanes), Expr::Load(access)), z)
            }
        }
    }

    fn store(&mut self, b: &mut Builder) {
        let buffer = self.random.random_range(FIRST_OUTPUT..BUFFERS.len());
        let value = match BUFFERS[buffer] {
            Scalar::U8 => self.whole_number(b, 0.0, 255.0),
            Scalar::I8 => self.whole_number(b, -128.0, 127.0),
            Scalar::I16 => self.whole_number(b, -32768.0, 32767.0),
            Scalar::I32 => self.integer(),
            _ => self.vector(),
        };
        let access = self.access(b, buffer, &[1, 1, 3]);
        b.store(access, value);
    }

    fn body(&mut self, b: &mut Builder, depth: usize) {
        let in_scope = (self.indices.len(), self.vectors.len(), self.integers.len());
        for _ in 0..[self.statements, 14, 8, 5][depth] {
            match self.random.random_range(0..if depth < 3 { 16 } else { 14 }) {
                0..3 => {
                    let index = self.new_index(b);
                    self.indices.push(index);
                }
                3..7 => {
                    let value = self.expression(b);
                    self.vectors.push(b.define(Type::f32(self.lanes), value));
                }
                7 => {
                    let (var, value) = (self.vector(), self.expression(b));
                    b.set(var, value);
                }
                8..11 => self.store(b),
                11..13 => {
                    let value = self.integer_expression(b);
                    self.integers.push(b.define(Type::i32(self.lanes), value));
                }
                13 => {
                    let (var, value) = (self.integer(), self.integer_expression(b));
                    b.set(var, value);
                }
                14 => {
                    let (start, end) = (b.remainder(&self.index(), 2), b.remainder(&self.index(), 4));
                    b.for_range(start, end, |b, counter| {
                        self.indices.push(counter);
                        self.body(b, depth + 1);
                        self.indices.pop();
                    });
                }
                _ => {
                    let (condition, this) = (self.condition(), std::cell::RefCell::new(&mut *self));
                    let side = |b: &mut Builder| this.borrow_mut().body(b, depth + 1);
                    b.branch(condition, side, side);
                }
            }
        }
        self.indices.truncate(in_scope.0);
        self.vectors.truncate(in_scope.1);
        self.integers.truncate(in_scope.2);
    }
}

pub fn random_kernel(seed: u64, cpu: &Cpu) -> Kernel {
    // On RISC-V a vector may be a group of one, two or four registers.
    let cpu = &Cpu { lanes: cpu.lanes << if matches!(cpu.isa, Isa::Rvv { .. }) { seed % 3 } else { 0 }, ..cpu.clone() };
    let mut b = Builder::new("random", ITEMS, 1);
    let buffer = |(argument, element)| {
        b.buffer(
            format!("b{argument}"),
            element,
            ELEMENTS,
            Memory::Global { argument, writable: argument >= FIRST_OUTPUT },
        )
    };
    let buffers: Vec<_> = BUFFERS.into_iter().enumerate().map(buffer).collect();
    let mut program = Program {
        random: StdRng::seed_from_u64(seed),
        lanes: cpu.lanes,
        by_channel: cpu.isa.multiplies_by_channel(),
        statements: 4 * cpu.vector_registers,
        indices: vec![b.item(), b.extent(9)],
        vectors: vec![b.load(Type::f32(cpu.lanes), buffers[0].at(0))],
        integers: vec![b.load(Type::i32(cpu.lanes), buffers[WORDS].at(0))],
        buffers,
    };
    program.body(&mut b, 0);
    b.finish()
}

fn contents(buffer: usize) -> Vec<u8> {
    let element = BUFFERS[buffer];
    let bytes = |at: usize| {
        let number = (at * 37 % 61) as i64 - 30;
        let word = (at as u32).wrapping_mul(0x9e37_79b9).to_le_bytes();
        match element {
            _ if buffer == WORDS => word.to_vec(),
            _ if buffer == NARROW_WORDS => word.map(|byte| (byte % 129).wrapping_sub(64)).to_vec(),
            Scalar::F32 => (if at == 77 { f32::NAN } else { number as f32 / 4.0 }).to_le_bytes().to_vec(),
            // Ordinary numbers in both 16-bit formats.
            Scalar::F16 | Scalar::Bf16 => vec![number as u8, 0x3f | (at as u8 & 1) << 7],
            _ => number.to_le_bytes()[..element.bytes()].to_vec(),
        }
    };
    (0..ELEMENTS).flat_map(bytes).collect()
}

#[test]
fn random_programs_agree_with_the_interpreter() {
    // The sign of zero and the bits of NaN are not specified.
    let floats = |bytes: &[u8]| -> Vec<_> {
        let numbers = bytes.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word));
        numbers.map(|number| (!number.is_nan()).then_some(number)).collect()
    };
    for machine in machines() {
        let job = |seed| Job {
            name: format!("seed {seed} on {:?}", machine.cpu.isa),
            stages: vec![random_kernel(seed, &machine.cpu).into()],
            arguments: (0..BUFFERS.len()).map(contents).collect(),
            extents: vec![EXTENT],
        };
        for seeds in rtvm_cpu_rig::batches(60) {
            let jobs: Vec<_> = seeds.map(job).collect();
            for (job, found) in jobs.iter().zip(machine.run(&jobs)) {
                let (mut expected, name, kernel) = (job.arguments.clone(), &job.name, &job.stages[0].kernel);
                interpret(kernel, &mut expected, &job.extents).unwrap();
                assert!(floats(&found[FIRST_OUTPUT]) == floats(&expected[FIRST_OUTPUT]), "{name}\n{kernel}");
                assert!(found[FIRST_OUTPUT + 1..] == expected[FIRST_OUTPUT + 1..], "{name}\n{kernel}");
            }
        }
    }
}
