//! Windows of three axes. Each slice of the result is a convolution of two axes, whose channels are those of all the
//! input's slices that it reads.

use rtvm_kir::{Condition, Index};

use crate::cpu::contraction::{Contraction, Form};
use crate::sliding;
use crate::view::Reaxis;

/// That problem, if Winograd's algorithm applies to it. Its batch is `[image, slice]`.
pub fn stacked(problem: &Contraction) -> Option<Contraction> {
    let [across, rows, pixels] = problem.axes[..] else { return None };
    if problem.is_integer() || !problem.channels().is_multiple_of(problem.cpu.lanes) {
        return None;
    }
    let mut stack = Contraction { form: Form::Stacked(across), axes: vec![rows, pixels], ..problem.clone() };
    [&mut stack.input, &mut stack.output].into_iter().for_each(|tensor| tensor.reaxis(Reaxis::Swap(1, 2)));
    stack.weights.shape = vec![1, 1, problem.filters(), across.kernel * problem.channels(), rows.kernel, pixels.kernel];
    super::applies(&stack).then_some(stack)
}

impl Contraction {
    /// How many slices of the input make up the channels.
    pub(super) fn slices(&self) -> usize {
        if let Form::Stacked(across) = self.form { across.kernel } else { 1 }
    }

    pub(super) fn slice_channels(&self) -> usize {
        self.channels() / self.slices()
    }

    /// Where one of the slices that an image of the result reads lies in the input, unless it is padding.
    pub(super) fn read_slice(&self, image: &[Index], slice: &Index) -> (Vec<Index>, Condition) {
        let Form::Stacked(across) = &self.form else { return (image.to_vec(), Condition::default()) };
        let read = sliding::source(across, &image[1], slice);
        (vec![image[0].clone(), read.clone()], read.within(0, across.input))
    }
}
