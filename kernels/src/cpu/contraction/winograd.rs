//! Winograd's algorithm, with both transforms fused. The image is cut into patches; a register
//! tile takes a group of them. A work item transforms some groups into local memory, and then for each panel of
//! filters multiplies, position by position of a patch, and transforms the products back through the epilogue.

use rtvm_ir::{Precision, Task, WindowAxis};
use rtvm_kir::{BufferId, Builder, Expr, Index, Scalar, Stmt, Type};

use super::operands::Input;
use super::patch::PatchAxis;
use super::{Contraction, Setting, strassen};
use crate::cook_toom::CookToom;
use crate::cpu::INTERLEAVED;
use crate::cpu::rows::{self, Row};
use crate::cpu::tile::{Products, Stream};
use crate::fused::Fused;
use crate::lowered::Arguments;
use crate::packing::SourceAxis;
use crate::view::Place;
use crate::{Lowered, Packing};

/// How far ahead the transformed input is fetched.
const BLOCKS_AHEAD: usize = 3;

/// Bounds the code of the transforms, which is written out.
const MOST_TAPS: usize = 16;

/// A transformed integer weight takes 3.6 or 8 bytes in place of one. RISC-V boards have little memory, so they spend a
/// byte only for each so many outputs that the weight serves.
const USES_FOR_A_BYTE: usize = 100;

/// Whether the algorithm computes this problem, with channels enough to repay its transforms.
pub fn applies(problem: &Contraction) -> bool {
    let suits = |axis: &WindowAxis| match problem.is_integer() {
        true => (axis.kernel, axis.stride, axis.dilation) == (3, 1, 1),
        false => axis.kernel <= MOST_TAPS && axis.stride.min(axis.dilation) == 1,
    };
    problem.axes.len() == 2
        && problem.axes.iter().all(suits)
        && problem.axes.iter().any(PatchAxis::gains)
        && problem.groups == 1
        && problem.products != Products::Quads
        && problem.constant_weights.is_some()
        && problem.channels().min(problem.filters()) >= problem.cpu.lanes
        && (!problem.is_integer() || problem.largest_weight.is_some() && !problem.stores_sums)
        && sizes(problem).next().is_some()
}

/// The sides of a patch. For integers, those whose sums fit 32 bits with their gain, whatever the input.
pub fn sizes(problem: &Contraction) -> impl Iterator<Item = usize> {
    let largest_sum = (problem.taps() * usize::from(u8::MAX) * problem.largest_weight.unwrap_or(0))
        .saturating_mul(problem.channels());
    let is_exact = move |size| {
        matches!(size, 2 | 4) && largest_sum <= (i32::MAX as u32 / CookToom::of_integers(size).gain().1) as usize
    };
    let uses = problem.output.shape.iter().product::<usize>() / problem.filters();
    let is_affordable = move |size: usize| {
        let window_bytes = (size + 2).pow(2) * size_of::<i16>();
        !problem.by_channel() || window_bytes * USES_FOR_A_BYTE <= uses * problem.taps()
    };
    (2..=6).filter(move |&size| !problem.is_integer() || is_exact(size) && is_affordable(size))
}

/// The steps of a patch that lie together once transformed.
pub fn block(problem: &Contraction) -> usize {
    crate::cpu::channel_block(&problem.cpu, problem.channels()) / problem.step_channels()
}

/// How a schedule cuts the problem.
pub struct Cut<'a> {
    /// Down and across.
    pub axes: &'a [PatchAxis; 2],
    /// The transformed values of a patch.
    pub positions: usize,
    /// The patches along the batch, down and across.
    pub patches: [usize; 3],
    /// All patches in one row, cut into groups.
    pub groups: Row,
    pub item_groups: usize,
    pub panels: usize,
    /// How many pieces the filters and the groups are cut into.
    pub pieces: [usize; 2],
}

impl<'a> Cut<'a> {
    pub fn new(problem: &'a Contraction, setting: Setting) -> Cut<'a> {
        let axis = |at: usize| match problem.is_halved {
            true => PatchAxis::untransformed(&problem.axes[at], [1, strassen::SIZE][at]),
            false => PatchAxis::new(&problem.axes[at], setting.winograd, problem.is_integer()),
        };
        let axes = problem.patch_axes[setting.winograd].get_or_init(|| [0, 1].map(axis));
        let patches = [problem.images(), axes[0].patches(), axes[1].patches()];
        let groups = Row::new(&rows::pointwise(patches.iter().product()), setting.pixels);
        let row_pieces = problem.pixel_axis().output.div_ceil(setting.pixels).div_ceil(setting.item_tiles);
        let pieces = (patches[0] * problem.row_axis().output).div_ceil(setting.item_rows) * row_pieces;
        let item_groups = groups.tiles.div_ceil(pieces);
        let panels = problem.filter_vectors().div_ceil(setting.vectors);
        let pieces = [panels.div_ceil(setting.item_panels), groups.tiles.div_ceil(item_groups)];
        let positions =
            if problem.is_halved { strassen::PRODUCTS } else { axes.iter().map(PatchAxis::positions).product() };
        Cut { axes, positions, patches, groups, item_groups, panels, pieces }
    }

    pub fn item_patches(&self) -> usize {
        self.item_groups * self.groups.widest
    }
}

pub fn build(problem: &Contraction, task: &Task, setting: Setting) -> Lowered {
    let (cut, cpu) = (Cut::new(problem, setting), &problem.cpu);
    let (positions, width) = (cut.positions, setting.vectors * cpu.lanes);
    let mut arguments = Arguments::new(task);
    let mut b = Builder::new(if problem.is_halved { "strassen" } else { "winograd" }, cut.pieces.iter().product(), 1);
    let item = b.item();
    let mut pieces = cut.pieces;
    pieces.rotate_left(usize::from(!setting.filters_first));
    let mut piece = b.unflatten(&item, &pieces);
    piece.rotate_left(usize::from(!setting.filters_first));
    let panels = rows::piece(&mut b, &piece[0], setting.item_panels, cut.panels);
    let groups = rows::piece(&mut b, &piece[1], cut.item_groups, cut.groups.tiles);

    let packing =
        if problem.is_halved { strassen::packing(problem, cut.panels, width) } else { packing(problem, &cut, width) };

    // Strides are odd numbers of cache lines, so that a patch's positions spread over the cache's sets.
    let line = cpu.cache_line / size_of::<f32>();
    let spread = |len: usize| (len.div_ceil(line) | 1) * line;
    let block = block(problem);
    let position_stride = spread(cut.item_patches() * problem.steps().next_multiple_of(block));
    let product_stride = spread(positions * width);
    let (transformed, transformed_channels) =
        problem.local_operands(&mut b, "transformed", positions * position_stride);
    let lines = cut.axes[0].reach().kernel;
    let writer = Writer {
        problem,
        setting,
        ty: Type::f32(cpu.lanes),
        input: problem.bind_input(&mut b, &mut arguments),
        output: problem.output.bind(&mut b, &mut arguments),
        weights: problem.packed_weights(&mut b, &mut arguments, packing),
        transformed,
        transformed_channels,
        products: b.local("products", problem.sum_type().scalar, cut.item_patches() * product_stride),
        half_done: b.local("half_done", Scalar::F32, lines * cut.axes[1].positions() * cpu.lanes),
        cut,
        groups,
        block,
        position_stride,
        product_stride,
    };
    if problem.is_halved {
        writer.add_inputs(&mut b)
    } else {
        writer.transform_inputs(&mut b)
    }
    let whole_panels = problem.filter_vectors() / setting.vectors;
    b.for_range(panels.0, panels.1, |b, panel| {
        b.branch(
            panel.below(whole_panels),
            |b| writer.multiply(b, &panel, setting.vectors),
            |b| writer.multiply(b, &panel, problem.filter_vectors() % setting.vectors),
        );
        if problem.is_halved { writer.add_products(b, &panel) } else { writer.transform_outputs(b, &panel) }
    });
    arguments.finish([b])
}

/// As `[panel, position, step, filter, channel of the step]`.
fn packing(problem: &Contraction, cut: &Cut, width: usize) -> Packing {
    let taps = problem.taps();
    let source = SourceAxis::of_weights(problem.filters(), problem.channels(), taps);
    let mut axes =
        vec![(cut.panels, 0, width), (taps, 2, 1), (problem.steps(), 1, problem.step_channels()), (width, 0, 1)];
    axes.extend(problem.is_integer().then_some((problem.step_channels(), 1, 1)));
    // Rounding transformed weights would cost far more accuracy than rounding the weights themselves.
    Packing::new(&source, &axes, Precision::Fp32)
        .with_taps_transformed(cut.axes.each_ref().map(PatchAxis::weights_matrix))
}

pub struct Writer<'a> {
    pub problem: &'a Contraction,
    pub setting: Setting,
    cut: Cut<'a>,
    pub ty: Type,

    /// The work item's groups.
    groups: (Index, Index),
    pub input: Input<'a>,
    pub output: Fused<'a>,
    /// `[panel, position, channel, filter]`
    weights: BufferId,
    /// `[position, group, block, patch, step]`, and the same memory as channels are stored into it.
    pub transformed: BufferId,
    transformed_channels: BufferId,
    pub block: usize,
    position_stride: usize,
    /// `[patch, position, filter]`, for one panel.
    pub products: BufferId,
    product_stride: usize,
    /// One vector of one patch, transformed along one axis.
    half_done: BufferId,
}

impl Writer<'_> {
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

    pub fn transformed_at(&self, position: &Index, group: &Index, block: &Index, patch: &Index) -> Index {
        let blocks = self.problem.steps().div_ceil(self.block);
        position * self.position_stride + ((group * blocks + block) * self.cut.groups.widest + patch) * self.block
    }

    pub fn product_at(&self, group: &Index, patch: &Index, position: &Index) -> Index {
        (group * self.cut.groups.widest + patch) * self.product_stride
            + position * (self.setting.vectors * self.ty.lanes)
    }

    fn half_done_at(&self, row: impl Into<Index>, column: impl Into<Index>) -> rtvm_kir::Access {
        self.half_done.at((row.into() * self.cut.axes[1].positions() + column) * self.ty.lanes)
    }

    fn transform_inputs(&self, b: &mut Builder) {
        let ([down, across], lanes, channels) = (self.cut.axes, self.ty.lanes, self.problem.channels());
        let (pair, block) = (self.problem.step_channels(), self.block * self.problem.step_channels());
        let (lines, columns) = (down.reach(), across.reach());
        // A patch of one line, as along a signal, goes straight to its place.
        let is_one_line = (lines.kernel, lines.dilation, lines.pad_begin + lines.pad_end) == (1, 1, 0);
        self.for_each_patch(b, |b, group, patch, [image, top, left]| {
            let (first_row, end_row) = match is_one_line {
                true => (0.into(), 1.into()),
                false => rows::taps_within(b, &lines, &top, 0, lines.input as i64),
            };
            // Rows in the padding are zero for every channel.
            for (start, end) in [(0.into(), first_row.clone()), (end_row.clone(), lines.kernel.into())] {
                b.for_range(start, end, |b, row| {
                    let zero = b.constant(self.ty, 0.0);
                    (0..across.positions()).for_each(|column| b.store(self.half_done_at(&row, column), zero));
                });
            }
            let vectors = [(0.into(), channels.div_ceil(block).into()), (0.into(), (block / lanes).into())];
            rows::for_each_in(b, &vectors, &mut |b, at| {
                let channel = &at[0] * block + &at[1] * lanes;
                let place = |position: Index| {
                    self.transformed_channels
                        .at(self.transformed_at(&position, group, &at[0], patch) * pair + &at[1] * lanes)
                };
                b.for_range(&first_row, &end_row, |b, row| {
                    let pixel = |b: &mut Builder, column: usize| {
                        let (value, column) = (b.constant(self.ty, 0.0), rows::source(&columns, &left, &column.into()));
                        b.when(column.within(0, columns.input), |b| {
                            let at =
                                vec![image.clone(), channel.clone(), rows::source(&lines, &top, &row), column.clone()];
                            let loaded = self.input.load(b, &Place::until(at, 1, lanes, channels));
                            b.set(value, Expr::Copy(loaded));
                        });
                        value
                    };
                    across.transform_input(b, pixel, |b, at, value| {
                        b.store(if is_one_line { place(at.into()) } else { self.half_done_at(&row, at) }, value);
                    });
                });
                b.repeat(if is_one_line { 0 } else { across.positions() }, |b, column| {
                    down.transform_input(
                        b,
                        |b, row| b.load(self.ty, self.half_done_at(row, &column)),
                        |b, row, value| b.store(place(&column + row * across.positions()), value),
                    );
                });
            });
        });
    }

    fn multiply(&self, b: &mut Builder, panel: &Index, vectors: usize) {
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

    fn transform_outputs(&self, b: &mut Builder, panel: &Index) {
        let Writer { problem, setting, .. } = *self;
        let ([down, across], lanes) = (self.cut.axes, self.ty.lanes);
        let [row_step, column_step] = [0, 1].map(|axis| problem.axes[axis].dilation);
        let vectors = b.least(Index::from(problem.filter_vectors()) - panel * setting.vectors, setting.vectors);
        let is_one_line = down.positions() == 1;
        self.for_each_patch(b, |b, group, patch, [image, top, left]| {
            let rows = b.quotient(&(Index::from(problem.axes[0].output + row_step - 1) - &top), row_step);
            let rows = b.least(rows, down.outputs);
            b.repeat(vectors, |b, vector| {
                let product =
                    |position: Index| self.products.at(self.product_at(group, patch, &position) + &vector * lanes);
                b.repeat(if is_one_line { 0 } else { across.positions() }, |b, column| {
                    down.transform_output(
                        b,
                        |b, row| b.load(problem.sum_type(), product(&column + row * across.positions())),
                        |b, row, value| b.store(self.half_done_at(row, &column), value),
                    );
                });
                let filter = (panel * setting.vectors + &vector) * lanes;
                b.repeat(rows, |b, row| {
                    let finish = |b: &mut Builder, column: usize, value| {
                        let result = if problem.is_integer() {
                            across.integer_transform().without_gain(b, value)
                        } else {
                            value
                        };
                        let at =
                            vec![image.clone(), filter.clone(), &top + &row * row_step, &left + column * column_step];
                        self.output.finish(b, &Place::until(at, 1, lanes, problem.filters()), Some(result));
                    };
                    let mut results = vec![];
                    let source = |at: usize| if is_one_line { product(at.into()) } else { self.half_done_at(&row, at) };
                    across.transform_output(
                        b,
                        |b, at| b.load(problem.sum_type(), source(at)),
                        |_, column, value| results.push((column, value)),
                    );
                    let inside = |column: usize| (&left + column * column_step).below(problem.axes[1].output);
                    for together in results.chunks(if problem.output.is_long() { INTERLEAVED } else { 1 }) {
                        let (&(last, _), rest) = together.split_last().expect("a chunk is not empty");
                        b.branch(
                            inside(last),
                            |b| b.interleave(together, |b, &(column, value)| finish(b, column, value)),
                            |b| {
                                rest.iter()
                                    .for_each(|&(column, value)| b.when(inside(column), |b| finish(b, column, value)))
                            },
                        );
                    }
                });
            });
        });
    }
}
