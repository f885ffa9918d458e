//! Small random tasks that tempt every template: odd extents, padding, groups, broadcasts and mixed layouts.

mod chains;
mod layers;
mod quantised;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rtvm_ir::{
    BinaryOp, Cast, CompareOp, DType, Graph, Layout, Op, Operand, Precision, Task, Tensor, TensorType, UnaryOp,
    ValueId, View,
};
use rtvm_kir::Target;

use crate::Space;

/// Adds an anchor with its operands and gives its result, or fails where the drawn numbers make no valid node.
type Family = fn(&mut Sampler) -> rtvm_ir::Result<ValueId>;

const FAMILIES: &[Family] = &[
    Sampler::convolution,
    Sampler::square_convolution,
    Sampler::pointwise,
    Sampler::grouped,
    Sampler::depthwise,
    Sampler::product,
    Sampler::pooling,
    Sampler::reduction,
    Sampler::rescaling,
    Sampler::attention,
    Sampler::gather,
    Sampler::integer_contraction,
    Sampler::integer_contraction,
    Sampler::integer_sum,
    Sampler::copy,
];

/// Shapes for which only a CPU has templates or algorithms of their own.
const CPU_FAMILIES: &[Family] =
    &[Sampler::chain, Sampler::chain, Sampler::thin, Sampler::plain_convolution, Sampler::few_rows];

/// An endless seeded series of tasks that the target has templates for, taking the operator families in turn.
pub fn samples(target: &Target, seed: u64) -> impl Iterator<Item = Task> + use<> {
    const ATTEMPTS: usize = 100;
    let (target, mut seeds) = (target.clone(), StdRng::seed_from_u64(seed));
    let special = if matches!(target, Target::Cpu(_)) { CPU_FAMILIES } else { &[] };
    FAMILIES.iter().chain(special).copied().cycle().filter_map(move |family| {
        let mut draw = || Sampler::new(&target, seeds.random()).task(family).ok();
        (0..ATTEMPTS).filter_map(|_| draw()).find(|task| Space::of(task, &target).is_ok())
    })
}

struct Sampler {
    random: StdRng,
    graph: Graph,
    inputs: Vec<Operand>,
    precision: Precision,
    /// The layout of most tensors, if not channels-last. The rest have any.
    usual_block: Option<usize>,
    /// What a tensor's storage is drawn from.
    storages: Vec<DType>,
    /// Whether a contraction's operands are integers.
    quantised: bool,
}

impl Sampler {
    fn new(target: &Target, seed: u64) -> Sampler {
        let mut random = StdRng::seed_from_u64(seed);
        use Precision::{Bf16, Fp16, Tf32};
        let (usual_block, low) = match target {
            Target::Cpu(cpu) => (Some(cpu.lanes << random.random_range(0..2)), &[Fp16, Bf16][..]),
            Target::Gpu(_) => (random.random_ratio(1, 5).then_some(8), &[Fp16, Fp16, Fp16, Bf16, Tf32, Tf32][..]),
        };
        let precision = low.get(random.random_range(0..10)).copied().unwrap_or_default();
        let storages = match target {
            Target::Cpu(_) => vec![DType::F32],
            Target::Gpu(_) => {
                [vec![precision.storage(); 10], vec![DType::F32, DType::F32, DType::F16, DType::BF16]].concat()
            }
        };
        Sampler { random, graph: Graph::new(), inputs: vec![], precision, storages, usual_block, quantised: false }
    }

    fn task(mut self, family: Family) -> rtvm_ir::Result<Task> {
        let anchored = family(&mut self)?;
        let result = if self.quantised { anchored } else { self.steps(anchored)? };
        self.graph.add_output("y", result);
        let mut output = self.operand(&self.graph.ty(result).extents());
        if self.quantised {
            output.storage = self.graph.ty(result).dtype;
        }
        Ok(Task { graph: self.graph, inputs: self.inputs, output, precision: self.precision })
    }

    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).expect("there is a choice")
    }

    fn up_to(&mut self, most: usize) -> usize {
        self.random.random_range(1..=most)
    }

    fn operand(&mut self, shape: &[usize]) -> Operand {
        let usual = Layout::Blocked(self.usual_block.or(shape.get(1).copied()).unwrap_or(1));
        let storage = self.one_of(&self.storages.clone());
        let layout = self.one_of(&[usual, usual, usual, usual, Layout::Plain, Layout::Plain, Layout::Blocked(3)]);
        let layout = if layout.suits(shape.len()) { layout } else { Layout::Plain };
        Operand { layout, view: self.view(shape, layout), ..Operand::plain(storage) }
    }

    fn input(&mut self, shape: &[usize], constant: bool) -> ValueId {
        let operand = if constant { Operand { constant, ..Operand::plain(DType::F32) } } else { self.operand(shape) };
        self.input_of(DType::F32, shape, operand)
    }

    fn input_of(&mut self, dtype: DType, shape: &[usize], operand: Operand) -> ValueId {
        self.inputs.push(operand);
        self.graph.add_input(format!("x{}", self.inputs.len()), TensorType::new(dtype, shape.iter().copied()))
    }

    /// Sometimes, a part of a larger tensor whose axes may lie in another order. Lanes stay neighbours.
    fn view(&mut self, shape: &[usize], layout: Layout) -> Option<View> {
        if self.random.random_ratio(3, 4) {
            return None;
        }
        let stored = layout.stored_shape(shape);
        let mut order: Vec<usize> = (0..shape.len()).collect();
        if self.random.random() {
            order.shuffle(&mut self.random);
        }
        let (mut strides, mut stride) = (vec![0; shape.len()], stored[shape.len()..].iter().product());
        let offset = stride * (self.up_to(3) - 1);
        for axis in order.into_iter().rev() {
            strides[axis] = stride;
            stride *= stored[axis] + self.one_of(&[0, 0, 1, 8]);
        }
        View::new(offset, &strides)
    }

    /// `value` where a mask says so, and else a number. The mask is boolean, or made from integers.
    fn masked(&mut self, value: ValueId, shape: &[usize]) -> rtvm_ir::Result<ValueId> {
        let dtype = self.one_of(&[DType::Bool, DType::U8, DType::I32, DType::I64]);
        let mask = self.input_of(dtype, &shape[shape.len().saturating_sub(2)..], Operand::plain(dtype));
        let mask = self.add(Cast { to: DType::F32 }, &[mask])?;
        let [limit, otherwise] = [0.5f32, -0.25].map(|number| self.graph.add_constant("c", Tensor::scalar(number)));
        let op = self.one_of(&[CompareOp::Less, CompareOp::GreaterEqual]);
        let mask = self.add(op, &[mask, limit])?;
        self.add(Op::Where, &[mask, value, otherwise])
    }

    fn add(&mut self, op: impl Into<Op>, inputs: &[ValueId]) -> rtvm_ir::Result<ValueId> {
        self.graph.add(format!("n{}", self.graph.nodes.len()), op, inputs)
    }

    /// Up to three elementwise steps, none of which magnifies a rounding error much.
    fn steps(&mut self, mut value: ValueId) -> rtvm_ir::Result<ValueId> {
        let (first, shape) = (value, self.graph.ty(value).extents());
        for _ in 1..self.up_to(4) {
            let op = self.one_of(&[BinaryOp::Add, BinaryOp::Add, BinaryOp::Sub, BinaryOp::Mul, BinaryOp::Max]);
            let other = match self.up_to(7) {
                7 if self.random.random() => {
                    value = self.masked(value, &shape)?;
                    continue;
                }

                1 | 2 => {
                    use UnaryOp::{Abs, Neg, Relu};
                    let smooth = [UnaryOp::Sigmoid, UnaryOp::Tanh, UnaryOp::Erf, UnaryOp::Gelu, UnaryOp::GeluTanh];
                    let choices = if self.precision == Precision::Fp32 { smooth } else { [Relu; 5] };
                    let op = self.one_of(&[&[Relu, Abs, Neg][..], &choices].concat());
                    value = self.add(op, &[value])?;
                    continue;
                }
                3 => self.graph.add_constant("c", Tensor::scalar(0.75f32)),
                4 if op == BinaryOp::Add => first,
                4 => self.input(&shape, false),
                _ => {
                    let kept = &shape[self.up_to(shape.len().max(1)) - 1..];
                    let broadcast: Vec<usize> = kept.iter().map(|&extent| self.one_of(&[1, extent])).collect();
                    let constant = broadcast.iter().product::<usize>() > 1 && self.random.random();
                    self.input(&broadcast, constant)
                }
            };
            value = self.add(op, &[value, other])?;
        }
        Ok(value)
    }

    /// An anchor's first operand, sometimes with a prologue.
    fn data(&mut self, shape: &[usize]) -> rtvm_ir::Result<ValueId> {
        if self.quantised {
            return Ok(self.bytes(shape));
        }
        let input = self.input(shape, false);
        if self.random.random_ratio(1, 3) { self.steps(input) } else { Ok(input) }
    }

    fn weights(&mut self, shape: &[usize]) -> ValueId {
        let constant = shape.iter().product::<usize>() > 1 && self.random.random_ratio(4, 5);
        if self.quantised { self.integer_weights(shape, constant) } else { self.input(shape, constant) }
    }
}
