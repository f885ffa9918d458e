//! One link of a chain, cut down to the task that a work item runs for a strip.

use std::ops::Range;

use rtvm_ir::{Graph, Layout, Node, Op, Operand, Task, TensorType, ValueId, View, Window};
use rtvm_kir::{Cpu, Index};

use super::strips::{Span, Strip};
use super::{Chain, Cut};
use crate::cpu::{self, cost};
use crate::operators::is_depthwise;
use crate::template::{Fitted, Invalid, require};
use crate::view::{Axis, axes_of};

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

/// One of a link's operands, as a part sees it.
struct Located {
    shape: Vec<usize>,
    operand: Operand,
    site: Site,
}

/// Makes the parts of one link.
pub(super) struct Cutter<'a> {
    pub chain: &'a Chain,
    pub cut: Cut,
    pub link: usize,
    /// For each joined link, the most rows that a strip reads.
    pub most_rows: &'a [usize],
}

impl Cutter<'_> {
    /// Without a strip, the link is whole.
    pub fn part(&self, strips: Range<usize>, strip: Option<&Strip>) -> Result<Part, Invalid> {
        let (chain, whole) = (self.chain, self.whole());
        let is_last = self.link + 1 == chain.links.len();
        let input_homes =
            chain.links[self.link].sources.iter().map(|source| source.map_or(self.passed_home(self.link), Home::Input));
        let homes = input_homes.chain([if is_last { Home::Output } else { self.passed_home(self.link + 1) }]);
        let locate = |((value, operand), home)| self.locate(value, operand, home, strip);
        let located: Vec<Located> = whole.operands().zip(homes).map(locate).collect::<Result<_, _>>()?;

        let graph = self.graph(&located, strip)?;
        let (mut inputs, sites): (Vec<_>, Vec<_>) =
            located.into_iter().map(|found| (found.operand, found.site)).unzip();
        let output = inputs.pop().expect("the output is last");
        let task = Task { graph, inputs, output, precision: whole.precision };
        // A strip is one thread's work, and after the first its weights come from a cache.
        let alone = Cpu { threads: 1, memory_bytes_per_cycle: cost::L3_BYTES_PER_CYCLE, ..chain.cpu.clone() };
        let template = Fitted::new(cpu::template(&task, if strip.is_some() { &alone } else { &chain.cpu })?);
        let rows = strip.map_or([Span { start: 0, step: 0, len: 1 }; 2], |strip| strip.rows);
        Ok(Part { strips, rows, task, template, sites })
    }

    fn whole(&self) -> &Task {
        &self.chain.links[self.link].task
    }

    fn anchor(&self) -> &Node {
        self.whole().anchor().expect("a link has an anchor")
    }

    /// The channels that the link writes at a time, if not all.
    fn written_piece(&self) -> Option<usize> {
        (self.link < self.chain.cut_links(self.cut)).then_some(self.cut.channels)
    }

    /// The channels that it reads at a time. A dense convolution needs them all.
    fn read_piece(&self) -> Option<usize> {
        let mixes_channels =
            matches!(self.anchor().op, Op::Conv(_)) && !is_depthwise(&self.whole().graph, self.anchor());
        self.written_piece().filter(|_| !mixes_channels)
    }

    /// Of the tensor that the link of this number reads from the one before.
    fn passed_home(&self, reader: usize) -> Home {
        if reader < self.most_rows.len() { Home::Local(reader) } else { Home::Workspace(reader) }
    }

    fn locate(&self, value: ValueId, operand: &Operand, home: Home, strip: Option<&Strip>) -> Result<Located, Invalid> {
        let (&Cutter { chain, cut, .. }, whole, anchor) = (self, self.whole(), self.anchor());
        let extents = whole.graph.ty(value).extents();
        // All that is at home, and how it lies.
        let (stored, operand) = match home {
            Home::Local(reader) | Home::Workspace(reader) => (
                chain.passed_shape(cut, reader, self.most_rows.get(reader).copied()),
                Operand { layout: chain.layout(cut), ..Operand::plain(whole.output.storage) },
            ),
            Home::Input(_) | Home::Output => (extents.clone(), *operand),
        };
        let is_used_by = |nodes: &[Node]| nodes.iter().any(|node| node.inputs.contains(&value));
        let is_weights = anchor.inputs.get(1) == Some(&value);
        let is_read = value == anchor.inputs[0] || is_used_by(whole.prologue());
        let mut site = Site { home, moves: vec![Axis::Strided(0); chain.axis + 1], is_read };
        let Some(strip) = strip else { return Ok(Located { shape: extents, operand, site }) };

        let roles = [is_weights, is_read, is_used_by(whole.epilogue())];
        require(roles.iter().filter(|&&has| has).count() <= 1, "an operand is cut in two ways")?;
        let piece = if is_read { self.read_piece() } else { self.written_piece() };
        if is_weights {
            return Ok(Located { shape: [&[piece.unwrap_or(extents[0])], &extents[1..]].concat(), operand, site });
        }
        let shape = chain.cut_shape(extents, strip.rows[usize::from(!is_read)].len, piece);
        let rank = chain.shape(0).len();
        let axes = axes_of(&stored, &operand, rank);
        // Local memory holds one strip of one image, wherever the work item is.
        if !matches!(home, Home::Local(_)) {
            site.moves.copy_from_slice(&axes[..=chain.axis]);
        }
        if chain.has_channels {
            let holds_one_piece = matches!(home, Home::Local(reader) if reader < chain.cut_links(cut));
            let has_other_pieces = piece.is_some() && stored.len() + 1 >= rank && stored != shape && !holds_one_piece;
            site.moves[1] = if has_other_pieces { axes[1] } else { Axis::Strided(0) };
        }
        let moves_by_blocks = |(at, axis): (usize, &Axis)| {
            axis.block().is_none_or(|block| at == 1 && chain.has_channels && cut.channels.is_multiple_of(block))
        };
        require(site.moves.iter().enumerate().all(moves_by_blocks), "a cut splits a block of an operand")?;
        Ok(Located { operand: view_of(&axes[rank - shape.len()..], &operand)?, shape, site })
    }

    /// The link's graph over the operands' shapes, with the strip's own padding and channels.
    fn graph(&self, located: &[Located], strip: Option<&Strip>) -> Result<Graph, Invalid> {
        let whole = self.whole();
        let pad = |window: &mut Window| strip.iter().for_each(|strip| window.pads[0] = strip.pads.map(Into::into));
        let op = |op: &Op| {
            let mut op = op.clone();
            match &mut op {
                Op::Conv(conv) => {
                    pad(&mut conv.window);
                    conv.groups = self.read_piece().unwrap_or(conv.groups);
                }
                Op::Pool(pool) => pad(&mut pool.window),
                _ => {}
            }
            op
        };
        let input = |graph: &mut Graph, value| {
            let shape = &located[whole.input_number(value).expect("all else is inside")].shape;
            graph.add_numbered_input(TensorType::new(whole.graph.ty(value).dtype, shape.iter().copied()))
        };
        let mut graph = Graph::new();
        let result =
            graph.append((&whole.graph, &whole.graph.nodes), op, input).map_err(|error| Invalid(error.to_string()))?;
        require(graph.ty(result).extents() == located[whole.inputs.len()].shape, "a strip's window has other outputs")?;
        graph.add_output(&whole.graph.outputs[0].name, result);
        Ok(graph)
    }
}

/// A part of the stored operand, with these of its axes.
fn view_of(axes: &[Axis], stored: &Operand) -> Result<Operand, Invalid> {
    let strides: Vec<usize> = axes.iter().map(|axis| axis.outer_stride()).collect();
    let view = View::new(0, &strides).ok_or(Invalid("an operand has too many axes".into()))?;
    let layout = axes.get(1).and_then(|axis| axis.block()).map_or(Layout::Plain, Layout::Blocked);
    Ok(Operand { layout, view: Some(view), ..Operand::plain(stored.storage) })
}
