//! Winograd's algorithm, with both transforms fused. The image is cut into patches; a register
//! tile takes a group of them. A work item transforms some groups into local memory, and then for each panel of
//! filters multiplies, position by position of a patch, and transforms the products back through the epilogue.

mod cost;
mod patch;
pub mod strassen;
mod transforms;
pub mod volume;
mod writer;

use rtvm_ir::{Precision, Task, WindowAxis};
use rtvm_kir::Builder;

pub(super) use self::cost::breakdown;
pub use self::patch::PatchAxis;
use self::writer::Writer;
use super::{Contraction, Setting};
use crate::cook_toom::CookToom;
use crate::cpu::rows::{self, Row};
use crate::cpu::tile::Products;
use crate::lowered::Arguments;
use crate::packing::{CHANNEL, FILTER, SourceAxis, TAP};
use crate::{Lowered, Packing, sliding};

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
fn block(problem: &Contraction) -> usize {
    crate::cpu::channel_block(&problem.cpu, problem.slice_channels()) / problem.step_channels()
}

/// How a schedule cuts the problem.
struct Cut<'a> {
    /// Down and across.
    axes: &'a [PatchAxis; 2],
    /// The transformed values of a patch.
    positions: usize,
    /// The patches along the batch, down and across.
    patches: [usize; 3],
    /// All patches in one row, cut into groups.
    groups: Row,
    item_groups: usize,
    panels: usize,
    /// How many pieces the filters and the groups are cut into.
    pieces: [usize; 2],
}

impl<'a> Cut<'a> {
    fn new(problem: &'a Contraction, setting: Setting) -> Cut<'a> {
        let axis = |at: usize| match problem.is_halved() {
            true => PatchAxis::untransformed(&problem.axes[at], [1, strassen::SIZE][at]),
            false => PatchAxis::new(&problem.axes[at], setting.winograd, problem.is_integer()),
        };
        let axes = problem.patch_axes[setting.winograd].get_or_init(|| [0, 1].map(axis));
        let patches = [problem.images(), axes[0].patches(), axes[1].patches()];
        let groups = Row::new(&sliding::pointwise(patches.iter().product()), setting.pixels);
        let row_pieces = problem.pixel_axis().output.div_ceil(setting.pixels).div_ceil(problem.item_tiles(setting));
        let pieces = (patches[0] * problem.row_axis().output).div_ceil(setting.item_rows) * row_pieces;
        let item_groups = groups.tiles.div_ceil(pieces);
        let panels = problem.filter_vectors().div_ceil(setting.vectors);
        let pieces = [panels.div_ceil(problem.item_panels(setting)), groups.tiles.div_ceil(item_groups)];
        let positions =
            if problem.is_halved() { strassen::PRODUCTS } else { axes.iter().map(PatchAxis::positions).product() };
        Cut { axes, positions, patches, groups, item_groups, panels, pieces }
    }

    fn item_patches(&self) -> usize {
        self.item_groups * self.groups.widest
    }
}

pub(super) fn build(problem: &Contraction, task: &Task, setting: Setting) -> Lowered {
    let (cut, width) = (Cut::new(problem, setting), setting.vectors * problem.cpu.lanes);
    let mut arguments = Arguments::new(task);
    let mut b = Builder::new(if problem.is_halved() { "strassen" } else { "winograd" }, cut.pieces.iter().product(), 1);
    let item = b.item();
    let mut pieces = cut.pieces;
    pieces.rotate_left(usize::from(!setting.filters_first));
    let mut piece = b.unflatten(&item, &pieces);
    piece.rotate_left(usize::from(!setting.filters_first));
    let panels = rows::piece(&mut b, &piece[0], problem.item_panels(setting), cut.panels);
    let groups = rows::piece(&mut b, &piece[1], cut.item_groups, cut.groups.tiles);

    let packing =
        if problem.is_halved() { strassen::packing(problem, cut.panels, width) } else { packing(problem, &cut, width) };

    let writer = Writer::new(&mut b, &mut arguments, (problem, setting), cut, groups, packing);
    if problem.is_halved() {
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
        if problem.is_halved() { writer.add_products(b, &panel) } else { writer.transform_outputs(b, &panel) }
    });
    arguments.finish([b])
}

/// As `[panel, position, slice, step, filter, channel of the step]`.
fn packing(problem: &Contraction, cut: &Cut, width: usize) -> Packing {
    const SLICE: usize = TAP + 1;
    let (taps, slices, step) = (problem.taps(), problem.slices(), problem.step_channels());
    let mut source = SourceAxis::of_weights(problem.filters(), problem.slice_channels(), slices * taps).to_vec();
    source[TAP].extent = taps;
    source.push(SourceAxis { extent: slices, stride: taps });
    let steps = problem.steps() / slices;
    let mut axes = vec![
        (cut.panels, FILTER, width),
        (taps, TAP, 1),
        (slices, SLICE, 1),
        (steps, CHANNEL, step),
        (width, FILTER, 1),
    ];
    axes.extend(problem.is_integer().then_some((step, CHANNEL, 1)));
    // Rounding transformed weights would cost far more accuracy than rounding the weights themselves.
    Packing::new(&source, &axes, Precision::Fp32)
        .with_taps_transformed(cut.axes.each_ref().map(PatchAxis::weights_matrix))
}
