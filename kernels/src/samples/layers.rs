//! Samples with one anchor, or none.

use rand::Rng;
use rtvm_ir::{
    Attention, Conv, DType, Gather, MatMul, Norm, NormKind, Op, Operand, Pool, PoolKind, Reduce, ReduceOp, Result,
    Softmax, Tensor, ValueId, Window,
};

use super::Sampler;

impl Sampler {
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

    pub(super) fn channels(&mut self) -> usize {
        let odd = self.up_to(40);
        self.one_of(&[odd, odd, 3, 8, 16, 24, 32, 48, 64])
    }

    fn convolve(
        &mut self,
        [groups, channels, filters]: [usize; 3],
        (image, kernel, window): (Vec<usize>, Vec<usize>, Window),
    ) -> Result<ValueId> {
        let batch = self.one_of(&[1, 1, 2]);
        let x = self.data(&[&[batch, groups * channels], &image[..]].concat())?;
        let w = self.weights(&[&[groups * filters, channels], &kernel[..]].concat());
        self.contract(Conv { window, groups }, x, w)
    }

    pub(super) fn convolution(&mut self) -> Result<ValueId> {
        let (sizes, window) = ([1, self.channels(), self.channels()], self.window());
        self.convolve(sizes, window)
    }

    /// The 3x3 layers that most networks are made of.
    pub(super) fn square_convolution(&mut self) -> Result<ValueId> {
        let (sizes, image) = ([1, self.channels(), self.channels()], vec![self.up_to(18), self.up_to(18)]);
        let pads = (0..2).map(|_| [(); 2].map(|()| self.one_of(&[0usize, 1, 1, 1, 2]).into())).collect();
        self.convolve(sizes, (image, vec![3, 3], Window { pads, ..Window::dense(2) }))
    }

    /// Windows that have a stride or a dilation but not both, over channels enough for Winograd's algorithm.
    pub(super) fn plain_convolution(&mut self) -> Result<ValueId> {
        let sizes = [1, self.one_of(&[8, 11, 16]), self.one_of(&[8, 16, 19])];
        let (image, mut kernel, mut window) = self.window();
        kernel.iter_mut().for_each(|taps| *taps = (*taps).min(13));
        window.strides.iter_mut().zip(&window.dilations).filter(|axis| *axis.1 > 1).for_each(|axis| *axis.0 = 1);
        self.convolve(sizes, (image, kernel, window))
    }

    pub(super) fn thin(&mut self) -> Result<ValueId> {
        let (sizes, window) = ([1, self.one_of(&[16, 32, 96]), self.up_to(4)], self.window());
        self.convolve(sizes, window)
    }

    /// A product that does little but read its weights.
    pub(super) fn few_rows(&mut self) -> Result<ValueId> {
        let (rows, depth, width) = (self.up_to(5), self.one_of(&[64, 96, 128, 256]), self.up_to(50));
        let (a, b) = (self.data(&[rows, depth])?, self.weights(&[depth, width]));
        self.contract(MatMul { transpose_a: false, transpose_b: false }, a, b)
    }

    pub(super) fn pointwise(&mut self) -> Result<ValueId> {
        let (sizes, image) = ([1, self.channels(), self.channels()], vec![self.up_to(14), self.up_to(14)]);
        let strides = vec![self.one_of(&[1, 1, 2]); 2];
        self.convolve(sizes, (image, vec![1, 1], Window { strides, ..Window::dense(2) }))
    }

    pub(super) fn grouped(&mut self) -> Result<ValueId> {
        let sizes = [1 + self.up_to(3), self.one_of(&[1, 3, 4, 8, 16]), self.one_of(&[2, 4, 8, 12, 16])];
        let window = self.window();
        self.convolve(sizes, window)
    }

    pub(super) fn depthwise(&mut self) -> Result<ValueId> {
        let (sizes, window) = ([self.channels(), 1, 1], self.window());
        self.convolve(sizes, window)
    }

    pub(super) fn product(&mut self) -> Result<ValueId> {
        let many = self.up_to(70);
        let (m, k, n) = (self.one_of(&[1, many, many]), self.channels() * self.up_to(2), self.up_to(130));
        let op = MatMul { transpose_a: self.random.random(), transpose_b: self.random.random() };
        let (a_batch, b_batch): (&[usize], &[usize]) =
            self.one_of(&[(&[][..], &[][..]), (&[], &[]), (&[3], &[]), (&[2], &[2]), (&[2, 1], &[3])]);
        let a = self.data(&[a_batch, &if op.transpose_a { [k, m] } else { [m, k] }].concat())?;
        let b = self.weights(&[b_batch, &if op.transpose_b { [n, k] } else { [k, n] }].concat());
        self.contract(op, a, b)
    }

    pub(super) fn pooling(&mut self) -> Result<ValueId> {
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

    pub(super) fn shape(&mut self) -> Vec<usize> {
        let rank = self.up_to(4);
        let most = [9000, 300, 30, 12][rank - 1];
        (0..rank).map(|axis| if axis == 1 { self.channels() } else { self.up_to(most) }).collect()
    }

    pub(super) fn reduction(&mut self) -> Result<ValueId> {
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

    pub(super) fn rescaling(&mut self) -> Result<ValueId> {
        let shape = self.shape();
        let x = self.data(&shape)?;
        let axis = self.up_to(shape.len()) - 1;
        // A large epsilon keeps a row of nearly equal numbers from magnifying their rounding.
        let norm = |kind| Op::Norm(Norm { kind, axis, epsilon: 0.1 });
        let ops = [Op::Softmax(Softmax { axis }), norm(NormKind::Layer), norm(NormKind::Rms)];
        let op = ops[self.up_to(ops.len()) - 1].clone();
        self.add(op, &[x])
    }

    pub(super) fn attention(&mut self) -> Result<ValueId> {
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

    pub(super) fn gather(&mut self) -> Result<ValueId> {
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

    pub(super) fn copy(&mut self) -> Result<ValueId> {
        let shape = self.shape();
        Ok(self.input(&shape, false))
    }
}
