//! Small random tasks that tempt every template: odd extents, padding, groups, broadcasts and mixed layouts.

mod chains;
mod quantised;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rtvm_ir::{
    Attention, BinaryOp, Cast, CompareOp, Conv, DType, Gather, Graph, Layout, MatMul, Norm, NormKind, Op, Operand,
    Pool, PoolKind, Precision, Reduce, ReduceOp, Softmax, Task, Tensor, TensorType, UnaryOp, ValueId, View, Window,
};
use rtvm_kir::Target;

use crate::Space;

/// Adds an anchor with its operands and gives its result, or fails where the drawn numbers make no valid node.
type Family = fn(&mut Sampler) -> rtvm_ir::Result<ValueId>;

const FAMILIES: [Family; 15] = [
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
const CPU_FAMILIES: [Family; 5] =
    [Sampler::chain, Sampler::chain, Sampler::thin, Sampler::plain_convolution, Sampler::few_rows];

/// An endless seeded series of tasks that the target has templates for, taking the operator families in turn.
pub fn samples(target: &Target, seed: u64) -> impl Iterator<Item = Task> + use<> {
    const ATTEMPTS: usize = 100;
    let (target, mut seeds) = (target.clone(), StdRng::seed_from_u64(seed));
    let special = if matches!(target, Target::Cpu(_)) { &CPU_FAMILIES[..] } else { &[] };
    FAMILIES.into_iter().chain(special.iter().copied()).cycle().filter_map(move |family| {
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
    takes_views: bool,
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
        Sampler {
            random,
            graph: Graph::new(),
            inputs: vec![],
            precision,
            storages,
            usual_block,
            quantised: false,
            takes_views: crate::takes_views(target, DType::F32),
        }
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
        if !self.takes_views || self.random.random_ratio(3, 4) {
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

    /// The extents of an image and of a kernel, and a window over them.
    fn window(&mut self) -> (Vec<usize>, Vec<usize>, Window) {
        let rank = self.one_of(&[1, 2, 2, 2, 3]);
        let (extent, taps) = [(70, 25), (15, 5), (6, 3)][rank - 1];
        let mut each = |most| (0..rank).map(|_| self.up_to(most)).collect::<Vec<_>>();
        let (image, kernel, strides) = (each(extent), each(taps), each(3));
        let dilations: Vec<usize> = (0..rank).map(|_| self.one_of(&[1, 1, 1, 2, 3])).collect();
        let pads = kernel.iter().map(|&taps| [(); 2].map(|()| (self.up_to(taps) - 1).into())).collect();
        (image, kernel, Window { strides, dilations, pads })
    }

    fn channels(&mut self) -> usize {
        let odd = self.up_to(40);
        self.one_of(&[odd, odd, 3, 8, 16, 24, 32, 48, 64])
    }

    fn convolve(
        &mut self,
        [groups, channels, filters]: [usize; 3],
        (image, kernel, window): (Vec<usize>, Vec<usize>, Window),
    ) -> rtvm_ir::Result<ValueId> {
        let batch = self.one_of(&[1, 1, 2]);
        let x = self.data(&[&[batch, groups * channels], &image[..]].concat())?;
        let w = self.weights(&[&[groups * filters, channels], &kernel[..]].concat());
        self.contract(Conv { window, groups }, x, w)
    }

    fn convolution(&mut self) -> rtvm_ir::Result<ValueId> {
        let (sizes, window) = ([1, self.channels(), self.channels()], self.window());
        self.convolve(sizes, window)
    }

    /// The 3x3 layers that most networks are made of.
    fn square_convolution(&mut self) -> rtvm_ir::Result<ValueId> {
        let (sizes, image) = ([1, self.channels(), self.channels()], vec![self.up_to(18), self.up_to(18)]);
        let pads = (0..2).map(|_| [(); 2].map(|()| self.one_of(&[0usize, 1, 1, 1, 2]).into())).collect();
        self.convolve(sizes, (image, vec![3, 3], Window { pads, ..Window::dense(2) }))
    }

    /// Windows that have a stride or a dilation but not both, over channels enough for Winograd's algorithm.
    fn plain_convolution(&mut self) -> rtvm_ir::Result<ValueId> {
        let sizes = [1, self.one_of(&[8, 11, 16]), self.one_of(&[8, 16, 19])];
        let (image, mut kernel, mut window) = self.window();
        kernel.iter_mut().for_each(|taps| *taps = (*taps).min(13));
        window.strides.iter_mut().zip(&window.dilations).filter(|axis| *axis.1 > 1).for_each(|axis| *axis.0 = 1);
        self.convolve(sizes, (image, kernel, window))
    }

    fn thin(&mut self) -> rtvm_ir::Result<ValueId> {
        let (sizes, window) = ([1, self.one_of(&[16, 32, 96]), self.up_to(4)], self.window());
        self.convolve(sizes, window)
    }

    /// A product that does little but read its weights.
    fn few_rows(&mut self) -> rtvm_ir::Result<ValueId> {
        let (rows, depth, width) = (self.up_to(5), self.one_of(&[64, 96, 128, 256]), self.up_to(50));
        let (a, b) = (self.data(&[rows, depth])?, self.weights(&[depth, width]));
        self.contract(MatMul { transpose_a: false, transpose_b: false }, a, b)
    }

    fn pointwise(&mut self) -> rtvm_ir::Result<ValueId> {
        let (sizes, image) = ([1, self.channels(), self.channels()], vec![self.up_to(14), self.up_to(14)]);
        let strides = vec![self.one_of(&[1, 1, 2]); 2];
        self.convolve(sizes, (image, vec![1, 1], Window { strides, ..Window::dense(2) }))
    }

    fn grouped(&mut self) -> rtvm_ir::Result<ValueId> {
        let sizes = [1 + self.up_to(3), self.one_of(&[1, 3, 4, 8, 16]), self.one_of(&[2, 4, 8, 12, 16])];
        let window = self.window();
        self.convolve(sizes, window)
    }

    fn depthwise(&mut self) -> rtvm_ir::Result<ValueId> {
        let (sizes, window) = ([self.channels(), 1, 1], self.window());
        self.convolve(sizes, window)
    }

    fn product(&mut self) -> rtvm_ir::Result<ValueId> {
        let many = self.up_to(70);
        let (m, k, n) = (self.one_of(&[1, many, many]), self.channels() * self.up_to(2), self.up_to(130));
        let op = MatMul { transpose_a: self.random.random(), transpose_b: self.random.random() };
        let (a_batch, b_batch): (&[usize], &[usize]) =
            self.one_of(&[(&[][..], &[][..]), (&[], &[]), (&[3], &[]), (&[2], &[2]), (&[2, 1], &[3])]);
        let a = self.data(&[a_batch, &if op.transpose_a { [k, m] } else { [m, k] }].concat())?;
        let b = self.weights(&[b_batch, &if op.transpose_b { [n, k] } else { [k, n] }].concat());
        self.contract(op, a, b)
    }

    fn pooling(&mut self) -> rtvm_ir::Result<ValueId> {
        let (image, kernel, mut window) = self.window();
        // A dilated window could miss the image altogether, and so have no value.
        if window.dilations.iter().zip(&image).any(|(dilation, extent)| dilation > extent) {
            window.dilations.fill(1);
        }
        let shape = [&[self.up_to(2), self.channels()], &image[..]].concat();
        let x = self.data(&shape)?;
        let kind = self.one_of(&[PoolKind::Max, PoolKind::Average]);
        let (ceil_mode, count_include_pad) = self.random.random();
        self.add(Pool { kind, kernel, window, ceil_mode, count_include_pad }, &[x])
    }

    fn shape(&mut self) -> Vec<usize> {
        let rank = self.up_to(4);
        let most = [9000, 300, 30, 12][rank - 1];
        (0..rank).map(|axis| if axis == 1 { self.channels() } else { self.up_to(most) }).collect()
    }

    fn reduction(&mut self) -> rtvm_ir::Result<ValueId> {
        let shape = self.shape();
        let x = self.data(&shape)?;
        let axes: Vec<usize> = (0..shape.len()).filter(|_| self.random.random()).collect();
        let short = axes.iter().map(|&axis| shape[axis]).product::<usize>() < 20;
        let last = if short { ReduceOp::Prod } else { ReduceOp::Mean };
        let op = self.one_of(&[ReduceOp::Sum, ReduceOp::Mean, ReduceOp::Max, ReduceOp::Min, last]);
        if op == ReduceOp::Prod {
            // It could vanish in 16 bits.
            self.storages = vec![DType::F32];
        }
        let keep_dims = axes.len() == shape.len() || self.random.random();
        self.add(Reduce { op, axes, keep_dims }, &[x])
    }

    fn rescaling(&mut self) -> rtvm_ir::Result<ValueId> {
        let shape = self.shape();
        let x = self.data(&shape)?;
        let axis = self.up_to(shape.len()) - 1;
        // A large epsilon keeps a row of nearly equal numbers from magnifying their rounding.
        let norm = |kind| Op::Norm(Norm { kind, axis, epsilon: 0.1 });
        let ops = [Op::Softmax(Softmax { axis }), norm(NormKind::Layer), norm(NormKind::Rms)];
        let op = ops[self.up_to(ops.len()) - 1].clone();
        self.add(op, &[x])
    }

    fn attention(&mut self) -> rtvm_ir::Result<ValueId> {
        let (many, heads, depth, width) = (self.up_to(40), self.up_to(3), self.channels(), self.channels());
        let queries = self.one_of(&[1, many, many]);
        let (causal, keys) =
            if self.random.random() { (true, queries + self.up_to(40) - 1) } else { (false, self.up_to(70)) };
        let shared = self.one_of(&[1, heads]);
        let mut operands = vec![self.data(&[heads, queries, depth])?];
        operands.extend([depth, width].map(|len| self.input(&[shared, keys, len], false)));
        if self.random.random() {
            let mask = [self.one_of(&[1, heads]), self.one_of(&[1, queries]), keys];
            operands.push(self.input(&mask, false));
        }
        self.add(Attention { scale: 0.4, causal }, &operands)
    }

    fn gather(&mut self) -> rtvm_ir::Result<ValueId> {
        let shape: Vec<usize> = self.shape().into_iter().map(|extent| extent.min(40)).collect();
        let (data, axis) = (self.input(&shape, false), self.up_to(shape.len()) - 1);
        let indices: Vec<usize> = (1..self.up_to(3)).map(|_| self.up_to(11)).collect();
        let dtype = self.one_of(&[DType::I32, DType::I64]);
        let indices = match indices.is_empty() && self.random.random() {
            true => self.graph.add_constant("i", Tensor::scalar(-1i64)),
            false => self.input_of(dtype, &indices, Operand::plain(dtype)),
        };
        self.add(Gather { axis }, &[data, indices])
    }

    fn copy(&mut self) -> rtvm_ir::Result<ValueId> {
        let shape = self.shape();
        Ok(self.input(&shape, false))
    }
}
