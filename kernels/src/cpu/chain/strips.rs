//! Cutting a chain's rows into strips, and finding the strips that can share their code.

use std::ops::Range;

use rtvm_ir::WindowAxis;

use super::part::{Cutter, Part};
use super::{Chain, Cut};
use crate::sliding;
use crate::template::{Invalid, require};

/// The rows of a tensor that some strips touch.
#[derive(Clone, Copy, PartialEq)]
pub struct Span {
    /// Of the first strip.
    pub start: usize,
    /// From strip to strip.
    pub step: usize,
    pub len: usize,
}

/// What a strip is to one link.
#[derive(Clone, Copy)]
pub struct Strip {
    /// Those read and those written.
    pub rows: [Span; 2],
    /// The padding before and after the rows read.
    pub pads: [usize; 2],
}

impl Strip {
    fn of(window: &WindowAxis, written: Span) -> Result<Strip, Invalid> {
        let first = written.start * window.stride;
        let (end, inside) =
            (first + sliding::span(window, written.len), window.pad_begin..window.pad_begin + window.input);
        let (start, stop) = (first.max(inside.start), end.min(inside.end));
        require(start < stop, "a strip reads only padding")?;
        let read = Span { start: start - inside.start, step: 0, len: stop - start };
        Ok(Strip { rows: [read, written], pads: [start - first, (end - stop).min(window.pad_end)] })
    }

    /// Takes in the next strip, if that continues the `count` before it.
    fn extend(&mut self, count: usize, next: &Strip) -> bool {
        let continued = |at: usize| {
            let (span, next) = (self.rows[at], next.rows[at]);
            let step = if count == 1 { next.start - span.start } else { span.step };
            (next.len == span.len && next.start == span.start + count * step).then_some(Span { step, ..span })
        };
        let both = continued(0).zip(continued(1)).filter(|_| self.pads == next.pads);
        both.map(|spans| self.rows = spans.into()).is_some()
    }
}

impl Chain {
    /// The parts of each link.
    pub(super) fn parts(&self, cut: Cut) -> Result<Vec<Vec<Part>>, Invalid> {
        let joined = cut.links_in_strips();
        let mut groups: Vec<Vec<(Range<usize>, Strip)>> = vec![vec![]; joined];
        let total = self.rows(cut.joined);
        for (number, start) in (0..total).step_by(cut.rows).enumerate() {
            let mut written = Span { start, step: 0, len: cut.rows.min(total - start) };
            for (groups, window) in groups.iter_mut().zip(&self.windows).rev() {
                let strip = Strip::of(window, written)?;
                written = strip.rows[0];
                if groups.last_mut().is_some_and(|(strips, first)| first.extend(strips.len(), &strip)) {
                    groups.last_mut().expect("it was just extended").0.end += 1;
                } else {
                    groups.push((number..number + 1, strip));
                }
            }
        }
        let most_rows = |groups: &Vec<(Range<usize>, Strip)>| groups.iter().map(|(_, strip)| strip.rows[0].len).max();
        let most_rows: Vec<usize> = groups.iter().filter_map(most_rows).collect();
        let link = |link: usize| {
            let cutter = Cutter { chain: self, cut, link, most_rows: &most_rows };
            match groups.get(link) {
                Some(groups) => groups.iter().map(|(strips, strip)| cutter.part(strips.clone(), Some(strip))).collect(),
                None => Ok(vec![cutter.part(0..1, None)?]),
            }
        };
        (0..self.links.len()).map(link).collect()
    }

    /// The shape in memory of the tensor that a link reads from the one before.
    pub(super) fn passed_shape(&self, cut: Cut, link: usize, most_rows: Option<usize>) -> Vec<usize> {
        let shape = self.shape(link);
        most_rows.map_or(shape.clone(), |rows| {
            self.cut_shape(shape, rows, (link < self.cut_links(cut)).then_some(cut.channels))
        })
    }

    /// One image's part of a tensor that broadcasts to the chain's axes.
    pub(super) fn cut_shape(&self, mut shape: Vec<usize>, rows: usize, channels: Option<usize>) -> Vec<usize> {
        let (images, missing) = (self.images().len(), self.shape(0).len() - shape.len());
        for (axis, extent) in (missing..).zip(&mut shape).filter(|(_, extent)| **extent > 1) {
            *extent = match axis {
                _ if axis < images => 1,
                _ if axis == self.axis => rows,
                _ if axis < self.axis => channels.unwrap_or(*extent),
                _ => *extent,
            };
        }
        shape
    }
}
