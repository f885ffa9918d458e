//! Chains: a convolution with the windows and the projection after it, squeeze and excite, a pair of products.
//!
//! The first links are joined: a work item takes a strip of rows through all of them, and what passes between them stays
//! in its thread's own memory. Where windows follow a convolution, it also takes their channels a few at a time. Each
//! link's code is its own template's, built for a strip and inlined, and its knobs are among the chain's. So the layout
//! between the links and their division among threads are tuned together.

mod build;
mod cost;
mod part;
mod strips;

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use itertools::Itertools;
use rtvm_ir::{Layout, Link, LinkKind, Node, Op, Task, WindowAxis};
use rtvm_kir::Cpu;

use self::part::Part;
use super::channel_block;
use crate::knob::{divisors, knobs, piece_sizes};
use crate::operators::is_depthwise;
use crate::template::{Invalid, Template, require};
use crate::{Estimate, Knob, Lowered, sliding};

/// What the links' knobs are called by.
const ORDINALS: [&str; 3] = ["first", "second", "third"];
/// Products are cut along an axis that leaves about this many rows to an image.
const MANY_ROWS: usize = 256;

pub struct Chain {
    cpu: Cpu,
    links: Vec<Link>,
    /// The axis of the rows. Those before it number the images, but for a convolution's channels.
    axis: usize,
    has_channels: bool,
    /// Each link's window along the rows.
    windows: Vec<WindowAxis>,
    /// How many links, from the first, can take a few channels at a time: none, or two or more.
    head: usize,
    link_knobs: Vec<Vec<Knob>>,
    packing_knobs: Vec<&'static str>,
}

/// A part, with the setting of its own knobs.
type Scheduled = (Part, Vec<usize>);

knobs! {
    /// The chain's own knobs. Those of its links follow them.
    struct Cut {
        /// The links that share a stage. With one, all have their own.
        joined: usize,
        /// Of the last joined link's result.
        rows: usize,
        channels: usize,
        /// Of the layout between links.
        block: usize,
    }
}

impl Cut {
    /// A link that is joined to no other runs whole.
    fn links_in_strips(self) -> usize {
        if self.joined > 1 { self.joined } else { 0 }
    }
}

impl Chain {
    pub fn new(task: &Task, cpu: &Cpu) -> Result<Chain, Invalid> {
        let links = task.links().map_err(|error| Invalid(error.to_string()))?;
        require(links.len() <= ORDINALS.len(), "the chain is too long")?;
        let anchors = || links.iter().map(|link| (&link.task, link.task.anchor().expect("a link has an anchor")));
        let has_channels = anchors().all(|(_, anchor)| !matches!(anchor.op, Op::MatMul(_)));
        let shape = task.graph.ty(task.result()).extents();
        require(shape.len() >= 2 + usize::from(has_channels), "a chain's tensors have rows")?;
        let axis = if has_channels { 2 } else { product_row_axis(&shape) };
        let window =
            |link: &Link| row_window(&link.task, axis, has_channels).ok_or(Invalid("no chain has such a link".into()));
        let windows = links.iter().map(window).collect::<Result<_, _>>()?;
        let keeps_channels = |(task, anchor): &(&Task, &Node)| match anchor.op {
            Op::Conv(_) => is_depthwise(&task.graph, anchor),
            _ => has_channels,
        };
        let kept = anchors().skip(1).take_while(keeps_channels).count();
        let head = if kept > 0 { kept + 1 } else { 0 };
        let (link_knobs, packing_knobs) = (vec![], vec!["joined", "channels", "block"]);
        let mut chain = Chain { cpu: cpu.clone(), links, axis, has_channels, windows, head, link_knobs, packing_knobs };
        let knobs = |part: &Part| {
            // A strip's rows cut into other tiles than the image's.
            let any_width = |knob: Knob| match knob.name {
                "pixels" => Knob::new(knob.name, 1..cpu.vector_registers - 1),
                _ => knob,
            };
            part.template.knobs().iter().cloned().map(any_width).collect()
        };
        for (ordinal, parts) in ORDINALS.iter().zip(chain.parts(chain.apart())?) {
            chain.link_knobs.push(knobs(&parts[0]));
            chain.packing_knobs.extend(parts[0].template.packing_knobs().iter().map(|knob| named(ordinal, knob)));
        }
        Ok(chain)
    }

    /// The shape of the tensor that the link of this number reads, or for the last number, of the result.
    fn shape(&self, number: usize) -> Vec<usize> {
        let task = &self.links[number.min(self.links.len() - 1)].task;
        let read = task.anchor().filter(|_| number < self.links.len()).map(|anchor| anchor.inputs[0]);
        task.graph.ty(read.unwrap_or(task.result())).extents()
    }

    fn channels(&self) -> usize {
        if self.has_channels { self.shape(1)[1] } else { 1 }
    }

    fn images(&self) -> Vec<usize> {
        self.shape(0)[..self.axis - usize::from(self.has_channels)].to_vec()
    }

    fn rows(&self, joined: usize) -> usize {
        self.windows[joined - 1].output
    }

    fn apart(&self) -> Cut {
        let channels = self.channels();
        Cut { joined: 1, rows: self.rows(1), channels, block: channel_block(&self.cpu, channels) }
    }

    fn layout(&self, cut: Cut) -> Layout {
        if self.has_channels { Layout::Blocked(cut.block) } else { Layout::Plain }
    }

    /// The joined links that take a few channels at a time.
    fn cut_links(&self, cut: Cut) -> usize {
        if cut.channels < self.channels() { self.head.min(cut.joined) } else { 0 }
    }

    /// Work items as `[image.., strip, piece of the channels]`. A link that needs all channels keeps them in one item.
    fn grid(&self, cut: Cut) -> Vec<usize> {
        let pieces = if self.cut_links(cut) == cut.joined { self.channels() / cut.channels } else { 1 };
        [self.images(), vec![self.rows(cut.joined).div_ceil(cut.rows), pieces]].concat()
    }

    fn choices(&self) -> Choices {
        let (channels, lanes, last) = (self.channels(), self.cpu.lanes, self.links.len());
        let pieces = divisors(channels).filter(|piece| self.head > 0 && piece.is_multiple_of(lanes));
        Choices {
            joined: (1..=last).collect(),
            rows: (2..=last).flat_map(|joined| piece_sizes(self.rows(joined))).sorted().dedup().collect(),
            channels: pieces.chain([channels]).sorted().dedup().collect(),
            block: self.has_channels.then_some(lanes).into_iter().chain([self.apart().block]).collect(),
        }
    }

    /// Reads a schedule: its cut, and for each link the parts with their settings.
    fn plan(&self, setting: &[usize]) -> Result<(Cut, Vec<Vec<Scheduled>>), Invalid> {
        let wanted @ Cut { joined, rows, channels, block } = Cut::of(setting);
        let mut rest = &setting[wanted.numbers().len()..];
        let is_cut = channels < self.channels();
        let cut = Cut { joined, rows: rows.min(self.rows(joined)), channels, block };
        require(!is_cut || channels.is_multiple_of(block), "a piece of the channels splits a block")?;
        let cut = if joined == 1 { Cut { block, ..self.apart() } } else { cut };
        let link = |(parts, knobs): (Vec<Part>, &Vec<Knob>)| {
            let values = rest.split_off(..knobs.len()).expect("each knob has a value");
            let wanted = |name: &str| knobs.iter().zip(values).find(|(knob, _)| knob.name == name).map(|pair| *pair.1);
            let settle = |part: Part| {
                let setting = part.template.at_most(wanted);
                (part, setting)
            };
            parts.into_iter().map(settle).collect()
        };
        Ok((cut, self.parts(cut)?.into_iter().zip(&self.link_knobs).map(link).collect()))
    }

    /// The cut with each link's default schedule for its commonest strip.
    fn start(&self, cut: Cut) -> Option<Vec<usize>> {
        let mut start = cut.numbers();
        for (parts, knobs) in self.parts(cut).ok()?.iter().zip(&self.link_knobs) {
            let template = &parts.iter().max_by_key(|part| part.strips.len() * part.rows[1].len)?.template;
            let default = template.default_setting();
            let value =
                |knob: &Knob| template.knobs().iter().position(|own| own.name == knob.name).map(|at| default[at]);
            start.extend(knobs.iter().map(|knob| knob.at_most(value(knob))));
        }
        Some(start)
    }
}

/// The axis along which a pair of products with this result is cut into strips.
fn product_row_axis(shape: &[usize]) -> usize {
    let leading = &shape[..shape.len() - 1];
    let has_many_rows = |&axis: &usize| leading[axis..].iter().product::<usize>() >= MANY_ROWS;
    (0..leading.len()).rfind(has_many_rows).or_else(|| leading.iter().position(|&extent| extent > 1)).unwrap_or(0)
}

/// A link's window along the rows, or `None` if the link cannot be cut into strips. Which chains are worth forming is
/// for the pass `chains` to say, but a stored task may hold any.
fn row_window(link: &Task, axis: usize, has_channels: bool) -> Option<WindowAxis> {
    let (kind, anchor) = link.link_kind().zip(link.anchor())?;
    let rows = *link.graph.ty(anchor.inputs[0]).extents().get(axis)?;
    match kind {
        LinkKind::Product => Some(sliding::pointwise(rows)),
        _ if !has_channels => None,
        LinkKind::Pointwise | LinkKind::Dense | LinkKind::Window => Some(sliding::axes(&link.graph, anchor)[0]),
        LinkKind::Squeeze => Some(WindowAxis { kernel: rows, output: 1, ..sliding::pointwise(rows) }),
    }
}

/// Knobs' names last as long as the program, and there are only so many.
fn named(ordinal: &str, knob: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let (name, mut names) = (format!("{ordinal}_{knob}"), NAMES.lock().unwrap_or_else(PoisonError::into_inner));
    names.get(name.as_str()).copied().unwrap_or_else(|| {
        let name = &*name.leak();
        names.insert(name);
        name
    })
}

impl Template for Chain {
    fn name(&self) -> &'static str {
        "cpu_chain"
    }

    fn version(&self) -> u32 {
        1
    }

    fn knobs(&self) -> Vec<Knob> {
        let links = ORDINALS.iter().zip(&self.link_knobs).flat_map(|(ordinal, knobs)| {
            knobs.iter().map(|knob| Knob { name: named(ordinal, knob.name), values: knob.values.clone() })
        });
        self.choices().knobs().into_iter().chain(links).collect()
    }

    fn packing_knobs(&self) -> &[&'static str] {
        &self.packing_knobs
    }

    /// There are too many knobs to try each value of. A guess picks the cuts, and the links bring their own defaults.
    fn is_left_to_tuner(&self, _knob: &str) -> bool {
        true
    }

    fn starts(&self) -> Vec<Vec<usize>> {
        let choices = self.choices();
        let best = |joined: usize| {
            let cut = |(rows, channels): (usize, usize)| {
                let block = choices
                    .block
                    .iter()
                    .copied()
                    .rfind(|&block| channels.is_multiple_of(block))
                    .unwrap_or(self.cpu.lanes);
                Cut { joined, rows, channels, block }
            };
            let rows = choices.rows.iter().copied().filter(|&rows| rows <= self.rows(joined));
            let cuts = rows.cartesian_product(choices.channels.iter().copied()).map(cut);
            cuts.map(|cut| (self.guess(cut), cut)).min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, cut)| cut)
        };
        (2..=self.links.len()).filter_map(best).chain([self.apart()]).filter_map(|cut| self.start(cut)).collect()
    }

    fn estimate(&self, setting: &[usize]) -> Result<Estimate, Invalid> {
        let (cut, links) = self.plan(setting)?;
        self.estimate_of(cut, &links)
    }

    fn build(&self, task: &Task, setting: &[usize]) -> Lowered {
        let (cut, links) = self.plan(setting).expect("the estimate has checked it");
        build::build(self, task, cut, &links)
    }
}
