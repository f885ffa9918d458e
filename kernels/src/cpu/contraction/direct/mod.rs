//! The direct algorithm. A work item's loops are, from the outside in: panels of filters, chunks of channels, rows,
//! tiles along the row, runs of channels, taps across rows, channels of the run, taps along the row.

mod cost;
mod input;
mod writer;

use rtvm_ir::Task;
use rtvm_kir::{Builder, Index};

pub(super) use self::cost::breakdown;
use self::input::Source;
use self::writer::Writer;
use super::{Contraction, Setting};
use crate::cpu::rows::{self, Row};
use crate::lowered::Arguments;
use crate::packing::SourceAxis;
use crate::template::Template;
use crate::view::Axis;
use crate::{Lowered, Packing, sliding};

/// The most taps along a row that are written out in one trip of a loop.
const TAP_GROUP: usize = 11;

/// How a schedule cuts the problem.
struct Cut {
    row: Row,
    panels: usize,
    /// How many pieces the filters, the rows and a row are cut into.
    pieces: [usize; 3],
    /// The axes that each work item takes one position of: batch, group, and the window's outer axes.
    planes: Vec<usize>,
    /// The input positions that a work item may read, along each axis of the window.
    reads: Vec<usize>,
}

impl Cut {
    fn new(problem: &Contraction, setting: Setting) -> Cut {
        let row = Row::new(problem.pixel_axis(), setting.pixels);
        let panels = problem.filter_vectors().div_ceil(setting.vectors);
        let pieces = [
            panels.div_ceil(problem.item_panels(setting)),
            problem.row_axis().output.div_ceil(setting.item_rows),
            row.tiles.div_ceil(problem.item_tiles(setting)),
        ];
        let (batch, outer) = (problem.batch_rank(), problem.axes.len() - 2);
        let shape = &problem.output.shape;
        let planes = [&shape[..batch], &[problem.groups], &shape[batch + 1..][..outer]].concat();
        let outputs =
            std::iter::repeat_n(1, outer).chain([setting.item_rows, problem.item_tiles(setting) * row.widest]);
        let reads = problem.axes.iter().zip(outputs).map(|(axis, count)| sliding::span(axis, count).min(axis.input));
        Cut { reads: reads.collect(), row, panels, pieces, planes }
    }

    fn items(&self) -> usize {
        self.planes.iter().chain(&self.pieces).product()
    }
}

pub(super) fn build(problem: &Contraction, task: &Task, setting: Setting) -> Lowered {
    let cut = Cut::new(problem, setting);
    let mut arguments = Arguments::new(task);
    let mut b = Builder::new(problem.kernel_name(), cut.items(), 1);
    let item = Item::new(&mut b, problem, setting, &cut);
    let source = Source::new(&mut b, &mut arguments, problem, &cut, &item);
    let writer = Writer::new(&mut b, &mut arguments, (problem, setting), &cut, &item, source);
    let width = setting.vectors * problem.cpu.lanes;
    let whole_panels = problem.filters() / width;
    b.for_range(&item.panels.0, &item.panels.1, |b, panel| {
        b.branch(
            panel.below(whole_panels),
            |b| writer.panel(b, &panel, None),
            |b| writer.panel(b, &whole_panels.into(), Some(problem.filters() % width)),
        );
    });
    arguments.finish([b])
}

/// As `[group, panel, run, taps across rows.., step of the run, tap along the row, filter, channel of the step]`.
fn packing(problem: &Contraction, panels: usize, width: usize) -> Packing {
    const GROUP: usize = 0;
    const FILTER: usize = 1;
    const CHANNEL: usize = 2;
    let (batch, run, pair) = (problem.batch_rank(), problem.run, problem.step_channels());
    let stride =
        |axis: &Axis| if let Axis::Strided(stride) = axis { *stride } else { unreachable!("constants are plain") };
    let axes = problem.weights.inputs[0].1[batch..].iter().zip(&problem.weights.shape[batch..]);
    let mut source: Vec<_> = axes.map(|(axis, &extent)| SourceAxis { extent, stride: stride(axis) }).collect();
    source.insert(GROUP, SourceAxis { extent: problem.groups, stride: source[0].stride * problem.filters() });
    source[FILTER].extent = problem.filters();
    let mut packed =
        vec![(problem.groups, GROUP, 1), (panels, FILTER, width), (problem.steps() / run, CHANNEL, run * pair)];
    packed.extend(problem.axes.iter().enumerate().map(|(at, axis)| (axis.kernel, CHANNEL + 1 + at, 1)));
    packed.insert(packed.len() - 1, (run, CHANNEL, pair));
    packed.retain(|&(extent, along, _)| extent > 1 || along == FILTER);
    packed.push((width, FILTER, 1));
    packed.extend(problem.is_integer().then_some((pair, CHANNEL, 1)));
    Packing::new(&source, &packed, problem.precision)
}

/// What one work item computes.
struct Item {
    batch: Vec<Index>,
    group: Index,
    /// A range of outputs along each axis of the window but the last.
    rows: Vec<(Index, Index)>,
    tiles: (Index, Index),
    panels: (Index, Index),
}

impl Item {
    fn new(b: &mut Builder, problem: &Contraction, setting: Setting, cut: &Cut) -> Item {
        let mut order = cut.pieces;
        order.rotate_left(usize::from(!setting.filters_first));
        let item = b.item();
        let mut planes = b.unflatten(&item, &[&cut.planes[..], &order].concat());
        let mut pieces = planes.split_off(cut.planes.len());
        pieces.rotate_right(usize::from(!setting.filters_first));
        let outer = planes.split_off(problem.batch_rank() + 1);
        let mut rows: Vec<_> = outer.into_iter().map(|at| (at.clone(), at + 1)).collect();
        rows.push(rows::piece(b, &pieces[1], setting.item_rows, problem.row_axis().output));
        Item {
            group: planes.pop().expect("the group follows the batch"),
            batch: planes,
            rows,
            tiles: rows::piece(b, &pieces[2], problem.item_tiles(setting), cut.row.tiles),
            panels: rows::piece(b, &pieces[0], problem.item_panels(setting), cut.panels),
        }
    }
}
