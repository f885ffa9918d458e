//! A chain's links, cut down to the tasks that one work item runs.

use std::ops::Range;

use rtvm_ir::{Graph, Layout, Op, Operand, Task, TensorType, ValueId, View, Window, WindowAxis};
use rtvm_kir::{Cpu, Index};

use super::{Chain, Cut};
use crate::cpu::{self, cost, rows};
use crate::space::{Fitted, Invalid, require};
use crate::view::{Axis, axes_of};

/// The rows of a tensor that some strips touch.
#[derive(Clone, Copy, PartialEq)]
pub struct Span {
    /// Of the first strip.
    pub start: usize,
    /// From strip to strip.
    pub step: usize,
    pub len: usize,
}

/// Where one of a part's operands lies.
#[derive(Clone, Copy, PartialEq)]
pub enum Home {
    /// The chain's input of this number.
    Input(usize),
    Output,
    /// The tensor that the link of this number reads, in the thread's own memory or in the workspace.
    Local(usize),
    Workspace(usize),
}

pub struct Site {
    pub home: Home,
    /// Of all that is at home, over the chain's axes. An axis that stays in place has no stride.
    pub moves: Vec<Axis>,
    /// Whether its rows are those that the window reads.
    pub is_read: bool,
}

/// One link, for consecutive strips that can share their code.
pub struct Part {
    pub strips: Range<usize>,
    /// Those read and those written.
    pub rows: [Span; 2],
    pub task: Task,
    pub template: Fitted,
    /// Of the task's inputs, and last of its output.
    pub sites: Vec<Site>,
}

impl Part {
    pub fn first_row(&self, site: &Site, strip: &Index) -> Index {
        let span = self.rows[usize::from(!site.is_read)];
        (strip - self.strips.start) * span.step + span.start
    }
}

/// What a strip is to one link.
#[derive(Clone, Copy)]
struct Strip {
    rows: [Span; 2],
    pads: [usize; 2],
}

impl Strip {
    fn of(window: &WindowAxis, written: Span) -> Result<Strip, Invalid> {
        let first = written.start * window.stride;
        let (end, inside) =
            (first + rows::span(window, written.len), window.pad_begin..window.pad_begin + window.input);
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
        let link = |link: usize| match groups.get(link) {
            Some(groups) => {
                groups.iter().map(|(strips, strip)| self.part(cut, link, &most_rows, strips, Some(strip))).collect()
            }
            None => Ok(vec![self.part(cut, link, &most_rows, &(0..1), None)?]),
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
    fn cut_shape(&self, mut shape: Vec<usize>, rows: usize, channels: Option<usize>) -> Vec<usize> {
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

    /// Without a strip, the link is whole.
    fn part(
        &self,
        cut: Cut,
        link: usize,
        most_rows: &[usize],
        strips: &Range<usize>,
        strip: Option<&Strip>,
    ) -> Result<Part, Invalid> {
        let (whole, rank) = (&self.links[link].task, self.shape(0).len());
        let (graph, anchor) = (&whole.graph, whole.anchor().expect("a link has an anchor"));
        let piece = (link < self.cut_links(cut)).then_some(cut.channels);
        let mixes_channels = matches!(anchor.op, Op::Conv(_)) && !cpu::is_depthwise(graph, anchor);
        let uses = |nodes: &[rtvm_ir::Node], value| nodes.iter().any(|node| node.inputs.contains(&value));
        let passed = |link: usize| {
            let shape = self.passed_shape(cut, link, most_rows.get(link).copied());
            let home = if link < most_rows.len() { Home::Local(link) } else { Home::Workspace(link) };
            (home, shape, Operand { layout: self.layout(cut), ..Operand::plain(whole.output.storage) })
        };
        let locate = |value: ValueId, source: Option<Home>, operand: &Operand, neighbour: usize| {
            let extents = graph.ty(value).extents();
            let (home, stored, operand) =
                source.map_or_else(|| passed(neighbour), |home| (home, extents.clone(), *operand));
            let is_weights = anchor.inputs.get(1) == Some(&value);
            let is_read = value == anchor.inputs[0] || uses(whole.prologue(), value);
            let roles = [is_weights, is_read, uses(whole.epilogue(), value)];
            require(strip.is_none() || roles.iter().filter(|&&has| has).count() <= 1, "an operand is cut in two ways")?;
            let channels = piece.filter(|_| !(is_read && mixes_channels));
            let mut moves = vec![Axis::Strided(0); self.axis + 1];
            let Some(strip) = strip else {
                return Ok((extents, operand, Site { home, moves, is_read }));
            };
            if is_weights {
                let filters = channels.unwrap_or(extents[0]);
                return Ok(([&[filters], &extents[1..]].concat(), operand, Site { home, moves, is_read }));
            }
            let shape = self.cut_shape(extents, strip.rows[usize::from(!is_read)].len, channels);
            let axes = axes_of(&stored, &operand, rank);
            let is_local = matches!(home, Home::Local(_));
            (0..=self.axis).filter(|_| !is_local).for_each(|axis| moves[axis] = axes[axis]);
            if self.has_channels {
                moves[1] = if channels.is_some() && stored.len() + 1 >= rank && stored != shape {
                    axes[1]
                } else {
                    Axis::Strided(0)
                };
                if is_local && neighbour < self.cut_links(cut) {
                    moves[1] = Axis::Strided(0);
                }
            }
            let own = &axes[rank - shape.len()..];
            let block = |axis: &Axis| if let Axis::Blocked { block, .. } = axis { Some(*block) } else { None };
            let blocked = own.get(1).and_then(block);
            let is_aligned = |at: usize| {
                block(&moves[at]).is_none_or(|block| at == 1 && cut.channels.is_multiple_of(block) && self.has_channels)
            };
            require((0..=self.axis).all(is_aligned), "a cut splits a block of an operand")?;
            let strides: Vec<usize> = own.iter().map(|axis| axis.outer_stride()).collect();
            let view = View::new(0, &strides).ok_or(Invalid("an operand has too many axes".into()))?;
            let layout = blocked.map_or(Layout::Plain, Layout::Blocked);
            Ok((
                shape,
                Operand { layout, view: Some(view), ..Operand::plain(operand.storage) },
                Site { home, moves, is_read },
            ))
        };
        let input = |(at, &value): (usize, &ValueId)| {
            locate(value, self.links[link].sources[at].map(Home::Input), &whole.inputs[at], link)
        };
        let output =
            locate(whole.result(), (link + 1 == self.links.len()).then_some(Home::Output), &whole.output, link + 1);
        let located: Vec<_> =
            graph.inputs.iter().enumerate().map(input).chain([output]).collect::<Result<_, Invalid>>()?;

        let fit = |window: &mut Window| strip.iter().for_each(|strip| window.pads[0] = strip.pads.map(Into::into));
        let op = |op: &Op| {
            let mut op = op.clone();
            match &mut op {
                Op::Conv(conv) => {
                    fit(&mut conv.window);
                    conv.groups = piece.filter(|_| !mixes_channels).unwrap_or(conv.groups);
                }
                Op::Pool(pool) => fit(&mut pool.window),
                _ => {}
            }
            op
        };
        let outside = |new: &mut Graph, value| {
            let shape = &located[whole.input_number(value).expect("all else is inside")].0;
            new.add_numbered_input(TensorType::new(graph.ty(value).dtype, shape.iter().copied()))
        };
        let mut new = Graph::new();
        let result = new.append((graph, &graph.nodes), op, outside).map_err(|error| Invalid(error.to_string()))?;
        require(new.ty(result).extents() == located[graph.inputs.len()].0, "a strip's window has other outputs")?;
        new.add_output(&graph.outputs[0].name, result);
        let (mut inputs, sites): (Vec<_>, Vec<_>) =
            located.into_iter().map(|(_, operand, site)| (operand, site)).unzip();
        let output = inputs.pop().expect("the output is last");
        let task = Task { graph: new, inputs, output, precision: whole.precision };
        // A strip is one thread's work, and after the first its weights come from a cache.
        let alone = Cpu { threads: 1, memory_bytes_per_cycle: cost::L3_BYTES_PER_CYCLE, ..self.cpu.clone() };
        let template = Fitted::new(cpu::template(&task, if strip.is_some() { &alone } else { &self.cpu })?);
        let rows = strip.map_or([Span { start: 0, step: 0, len: 1 }; 2], |strip| strip.rows);
        Ok(Part { strips: strips.clone(), rows, task, template, sites })
    }
}
