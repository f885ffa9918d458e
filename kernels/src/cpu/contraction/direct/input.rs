//! Where a work item's tiles read the input: where it lies, or from a copy in local memory.

use rtvm_kir::{Builder, Index};

use super::{Cut, Item};
use crate::cpu::contraction::Contraction;
use crate::cpu::contraction::operands::Input;
use crate::cpu::rows;
use crate::lowered::Arguments;
use crate::view::{Axis, Place, View};
use crate::{Role, sliding};

/// Step `s` of the group at `position` is at `origin + [.., s, position..]`.
pub(super) struct Source {
    pub view: View,
    pub origin: Vec<Index>,
}

impl Source {
    pub fn new(b: &mut Builder, arguments: &mut Arguments, problem: &Contraction, cut: &Cut, item: &Item) -> Source {
        let Some((input, axes)) = &problem.in_place else {
            let input = problem.bind_input(b, arguments);
            return stage_input(b, problem, cut, item, &input);
        };
        let mut view = arguments.view(b, Role::Input(*input), axes);
        view.buffer = b.alias(view.buffer, problem.products.sums());
        view.start = b.quotient(&view.start, problem.step_channels());
        let origin = [item.batch.clone(), vec![&item.group * problem.steps()], vec![0.into(); problem.axes.len()]];
        Source { view, origin: origin.concat() }
    }
}

/// Evaluates the part of the input that the work item reads into local memory, channels last.
fn stage_input(b: &mut Builder, problem: &Contraction, cut: &Cut, item: &Item, input: &Input) -> Source {
    let (lanes, channels, batch) = (problem.cpu.lanes, problem.channels(), problem.batch_rank());
    let mut axes = vec![Axis::Strided(0); batch + 1 + cut.reads.len()];
    let mut len = staged_pixel(problem);
    axes[batch] = Axis::Strided(1);
    for (axis, extent) in axes[batch + 1..].iter_mut().zip(&cut.reads).rev() {
        *axis = Axis::Strided(len);
        len *= extent;
    }
    let (buffer, by_channel) = problem.local_operands(b, "staged_input", len);
    let view = View { buffer, start: 0.into(), axes };

    let first_pixel = cut.row.start(b, &item.tiles.0);
    let firsts = item.rows.iter().map(|(first, _)| first).chain([&first_pixel]);
    let ranges = itertools::izip!(&problem.axes, firsts, &cut.reads).map(|(axis, first, &extent)| {
        let start = b.greatest(sliding::source(axis, first, &0.into()), 0);
        (start.clone(), b.least(start + extent, axis.input))
    });
    let mut ranges: Vec<_> = ranges.collect();
    let origin: Vec<Index> = vec![0.into(); batch + 1].into_iter().chain(ranges.iter().map(|r| -r.0.clone())).collect();
    let first_channel = &item.group * channels;
    ranges.insert(0, (0.into(), channels.div_ceil(lanes).into()));
    rows::for_each_in(b, &ranges, &mut |b, at| {
        let channel = &at[0] * lanes;
        let coordinates = |channel: Index| [&item.batch[..], &[channel], &at[1..]].concat();
        let place = Place::until(coordinates(&first_channel + &channel), batch, lanes, &first_channel + channels);
        let value = input.load(b, &place);
        let pixel: Vec<Index> = coordinates(0.into()).into_iter().zip(&origin).map(|(at, by)| at + by).collect();
        let offset = view.offset(b, &pixel) * problem.step_channels() + channel;
        b.store(by_channel.at(offset), value);
    });
    Source { view, origin }
}

/// The steps from one staged pixel to the next: an odd number of cache lines, to spread over the cache's sets.
pub fn staged_pixel(problem: &Contraction) -> usize {
    let steps = problem.channels().next_multiple_of(problem.cpu.lanes) / problem.step_channels();
    let line = problem.cpu.cache_line / size_of::<f32>();
    if steps.is_multiple_of(8 * line) { steps + line } else { steps }
}
