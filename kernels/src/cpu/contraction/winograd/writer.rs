//! A work item's local memory, and its multiplying.

use rtvm_kir::{Access, BufferId, Builder, Index, Scalar, Stmt, Type};

use super::{Cut, block};
use crate::Packing;
use crate::cpu::contraction::operands::Input;
use crate::cpu::contraction::{Contraction, Setting};
use crate::cpu::rows;
use crate::cpu::tile::Stream;
use crate::fused::Fused;
use crate::lowered::Arguments;
use crate::view::Place;

/// How far ahead the transformed input is fetched.
const BLOCKS_AHEAD: usize = 3;

pub(super) struct Writer<'a> {
    pub problem: &'a Contraction,
    pub setting: Setting,
    pub cut: Cut<'a>,
    pub ty: Type,
    /// The work item's groups.
    groups: (Index, Index),
    pub input: Input<'a>,
    pub output: Fused<'a>,
    /// `[panel, position, channel, filter]`
    weights: BufferId,
    /// `[position, group, block, patch, step]`, and the same memory as channels are stored into it.
    pub transformed: BufferId,
    pub transformed_channels: BufferId,
    pub block: usize,
    position_stride: usize,
    /// `[patch, position, filter]`, for one panel.
    pub products: BufferId,
    product_stride: usize,
    /// One vector of one patch, transformed along one axis.
    half_done: BufferId,
}

impl<'a> Writer<'a> {
    pub fn new(
        b: &mut Builder,
        arguments: &mut Arguments<'a>,
        (problem, setting): (&'a Contraction, Setting),
        cut: Cut<'a>,
        groups: (Index, Index),
        packing: Packing,
    ) -> Writer<'a> {
        let (cpu, block) = (&problem.cpu, block(problem));
        // Strides are odd numbers of cache lines, so that a patch's positions spread over the cache's sets.
        let line = cpu.cache_line / size_of::<f32>();
        let spread = |len: usize| (len.div_ceil(line) | 1) * line;
        let position_stride = spread(cut.item_patches() * problem.steps().next_multiple_of(block));
        let product_stride = spread(cut.positions * setting.vectors * cpu.lanes);
        let (transformed, transformed_channels) =
            problem.local_operands(b, "transformed", cut.positions * position_stride);
        let lines = cut.axes[0].reach().kernel;
        Writer {
            problem,
            setting,
            ty: Type::f32(cpu.lanes),
            input: problem.bind_input(b, arguments),
            output: problem.output.bind(b, arguments),
            weights: problem.packed_weights(b, arguments, packing),
            transformed,
            transformed_channels,
            products: b.local("products", problem.products.sums(), cut.item_patches() * product_stride),
            half_done: b.local("half_done", Scalar::F32, lines * cut.axes[1].positions() * cpu.lanes),
            cut,
            groups,
            block,
            position_stride,
            product_stride,
        }
    }

    /// Calls `write` with each patch's group within the item, its number there, and its image and first output.
    pub fn for_each_patch(&self, b: &mut Builder, write: impl FnOnce(&mut Builder, &Index, &Index, [Index; 3])) {
        let Cut { groups, axes: [down, across], .. } = &self.cut;
        b.for_range(&self.groups.0, &self.groups.1, |b, group| {
            let (first, end) = (groups.start(b, &group), groups.start(b, &(&group + 1)));
            b.for_range(&first, end, |b, patch| {
                let at = b.unflatten(&patch, &self.cut.patches);
                let corner = [at[0].clone(), down.first_output(b, &at[1]), across.first_output(b, &at[2])];
                write(b, &(&group - &self.groups.0), &(&patch - &first), corner);
            });
        });
    }

    /// The coordinates along the batch of the image of this number.
    pub fn image_at(&self, b: &mut Builder, number: &Index) -> Vec<Index> {
        b.unflatten(number, &self.problem.output.shape[..self.problem.batch_rank()])
    }

    /// A vector of the channels or the filters up to `end`, at `[row, column]`.
    pub fn place(&self, image: &[Index], channel: Index, pixel: [Index; 2], end: impl Into<Index>) -> Place {
        Place::until([image, &[channel], &pixel].concat(), image.len(), self.ty.lanes, end)
    }

    pub fn transformed_at(&self, position: &Index, group: &Index, block: &Index, patch: &Index) -> Index {
        let blocks = self.problem.steps().div_ceil(self.block);
        position * self.position_stride + ((group * blocks + block) * self.cut.groups.widest + patch) * self.block
    }

    pub fn product_at(&self, group: &Index, patch: &Index, position: &Index) -> Index {
        (group * self.cut.groups.widest + patch) * self.product_stride
            + position * (self.setting.vectors * self.ty.lanes)
    }

    pub fn half_done_at(&self, row: impl Into<Index>, column: impl Into<Index>) -> Access {
        self.half_done.at((row.into() * self.cut.axes[1].positions() + column) * self.ty.lanes)
    }

    pub fn multiply(&self, b: &mut Builder, panel: &Index, vectors: usize) {
        let Writer { setting, block, .. } = *self;
        let (lanes, steps) = (self.ty.lanes, self.problem.steps());
        let (positions, width) = (self.cut.positions, setting.vectors * lanes);
        let chunks = steps / setting.depth;
        rows::for_each_in(b, &[(0.into(), positions.into()), (0.into(), chunks.into())], &mut |b, at| {
            let (position, chunk) = (&at[0], &at[1]);
            let start = ((panel * positions + position) * steps + chunk * setting.depth) * width;
            let stream = Stream {
                buffer: self.weights,
                next_chunk: &start + setting.depth * width,
                tiles: self.cut.item_groups,
                trips: setting.depth.div_ceil(setting.unroll),
                trip_len: setting.unroll * width,
                line: self.problem.cpu.cache_line / size_of::<f32>(),
            };
            self.cut.groups.for_each_tile(b, &self.groups, |b, stretch, group, _| {
                let group = group - &self.groups.0;
                let tile = self.problem.zeros(b, stretch.width, vectors);
                let product = |patch: usize, vector: usize| {
                    self.products.at(self.product_at(&group, &patch.into(), position) + vector * lanes)
                };
                b.when(chunk.at_least(1), |b| tile.resume(b, product));
                let sum_block = |b: &mut Builder, number: Index, len: usize| {
                    let whole = chunk * (setting.depth / block) + &number;
                    if setting.prefetch_data && len == block {
                        let ahead = self.transformed_at(position, &group, &(&whole + BLOCKS_AHEAD), &0.into());
                        let lines = (0..self.cut.groups.widest * block).step_by(stream.line);
                        lines.for_each(|at| b.push(Stmt::Prefetch(self.transformed, &ahead + at)));
                    }
                    b.repeat_unrolled(len, setting.unroll, |b, channel| {
                        let step = &number * block + &channel;
                        if setting.prefetch_weights && channel.constant() % setting.unroll as i64 == 0 {
                            let trip = b.quotient(&step, setting.unroll);
                            stream.prefetch(b, &group, &trip);
                        }
                        let input = |patch: usize| self.transformed_at(position, &group, &whole, &patch.into());
                        tile.step(
                            b,
                            0..stretch.width,
                            |patch| self.transformed.at(input(patch) + &channel),
                            |vector| self.weights.at(&start + &step * width + vector * lanes),
                        );
                    });
                };
                b.repeat(setting.depth / block, |b, number| sum_block(b, number, block));
                sum_block(b, (setting.depth / block).into(), setting.depth % block);
                tile.suspend(b, product);
            });
        });
    }
}
