//! Samples of chains.

use rand::Rng;
use rtvm_ir::{Conv, MatMul, Pool, PoolKind, Reduce, ReduceOp, Result, ValueId, Window};

use super::Sampler;

impl Sampler {
    pub(super) fn chain(&mut self) -> Result<ValueId> {
        if self.random.random_ratio(1, 5) {
            return self.pair_of_products();
        }
        let rank = self.one_of(&[1, 2, 2, 2, 3]);
        let odd = self.up_to(12);
        let shape = [self.up_to(2), self.one_of(&[odd, odd, 8]), self.up_to(14), self.up_to(7), self.up_to(4)];
        let mut x = self.data(&shape[..2 + rank])?;
        let (project, window, squeeze): (Step, Step, Step) = (Self::projection, Self::channel_window, Self::squeeze);
        let chains: [&[Step]; 5] = [
            &[project, window, project],
            &[project, window],
            &[window, project],
            &[project, squeeze],
            &[squeeze, project, project],
        ];
        for (number, link) in self.one_of(&chains).iter().enumerate() {
            if number > 0 {
                x = self.steps(x)?;
            }
            x = link(self, x)?;
        }
        Ok(x)
    }

    /// A kernel and a window that suit the image.
    fn window_over(&mut self, x: ValueId, taps: usize) -> (Vec<usize>, Window) {
        let rank = self.graph.ty(x).rank() - 2;
        let strides = (0..rank).map(|_| self.one_of(&[1, 1, 2])).collect();
        let pads = (0..rank).map(|_| [(); 2].map(|()| (self.up_to(taps) - 1).into())).collect();
        (vec![taps; rank], Window { strides, pads, ..Window::dense(rank) })
    }

    fn projection(&mut self, x: ValueId) -> Result<ValueId> {
        let (taps, filters) = (self.one_of(&[1, 1, 3]), self.channels());
        let (kernel, window) = self.window_over(x, taps);
        let weights = self.input(&[&[filters, self.graph.ty(x).extents()[1]], &kernel[..]].concat(), true);
        self.add(Conv { window, groups: 1 }, &[x, weights])
    }

    fn channel_window(&mut self, x: ValueId) -> Result<ValueId> {
        let (taps, groups) = (self.one_of(&[2, 3, 3, 5]), self.graph.ty(x).extents()[1]);
        let (kernel, window) = self.window_over(x, taps);
        if self.random.random() {
            let kind = self.one_of(&[PoolKind::Max, PoolKind::Average]);
            let (ceil_mode, count_include_pad) = self.random.random();
            return self.add(Pool { kind, kernel, window, ceil_mode, count_include_pad }, &[x]);
        }
        let weights = self.input(&[&[groups, 1], &kernel[..]].concat(), true);
        self.add(Conv { window, groups }, &[x, weights])
    }

    fn squeeze(&mut self, x: ValueId) -> Result<ValueId> {
        let axes = (2..self.graph.ty(x).rank()).collect();
        self.add(Reduce { op: ReduceOp::Mean, axes, keep_dims: true }, &[x])
    }

    fn pair_of_products(&mut self) -> Result<ValueId> {
        let shape = [self.up_to(2), self.up_to(3), self.up_to(30), self.channels()];
        let rank = 1 + self.up_to(3);
        let mut x = self.data(&shape[shape.len() - rank..])?;
        for is_last in [false, true] {
            let (depth, width, transpose_b) =
                (self.graph.ty(x).extents()[rank - 1], self.channels(), self.random.random());
            let weights = self.input(&if transpose_b { [width, depth] } else { [depth, width] }, true);
            x = self.add(MatMul { transpose_a: false, transpose_b }, &[x, weights])?;
            x = if is_last { x } else { self.steps(x)? };
        }
        Ok(x)
    }
}

/// Adds one link's anchor to its operand.
type Step = fn(&mut Sampler, ValueId) -> Result<ValueId>;
