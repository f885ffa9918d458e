//! Chains: a convolution with the windows and the projection after it, squeeze and excite, a pair of products.
//!
//! The first links are joined: a work item takes a strip of rows through all of them, and what passes between them stays
//! in its thread's own memory. Where windows follow a convolution, it also takes their channels a few at a time. Each
//! link's code is its own template's, built for a strip and inlined, and its knobs are among the chain's. So the layout
//! between the links and their division among threads are tuned together.

mod build;
mod strips;

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use rtvm_ir::{Layout, Link, Op, Task, WindowAxis};
use rtvm_kir::Cpu;

use self::strips::Part;
use super::{channel_block, cost, is_depthwise, rows};
use crate::space::{Invalid, Template, divisors, piece_sizes, require};
use crate::{Estimate, Knob, Lowered};

/// What the links' knobs are called by.
const ORDINALS: [&str; 3] = ["first", "second", "third"];
const OWN_KNOBS: usize = 4;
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

/// How a schedule cuts the chain.
#[derive(Clone, Copy)]
struct Cut {
    /// The links that share a stage. With one, all have their own.
    joined: usize,
    /// Of the last joined link's result.
    rows: usize,
    channels: usize,
    /// Of the layout between links.
    block: usize,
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
        let has_many = |&axis: &usize| shape[axis..shape.len() - 1].iter().product::<usize>() >= MANY_ROWS;
        let widest = (0..shape.len() - 1).find(|&axis| shape[axis] > 1).unwrap_or(0);
        let axis = if has_channels { 2 } else { (0..shape.len() - 1).rfind(has_many).unwrap_or(widest) };
        let window = |(task, anchor): (&Task, &rtvm_ir::Node)| {
            let extents = |value| task.graph.ty(value).extents();
            let (input, output) = (extents(anchor.inputs[0]), extents(anchor.output()));
            let is_weighted = || task.input_number(anchor.inputs[1]).is_some_and(|input| task.inputs[input].constant);
            let is_float = task.operands().all(|(_, operand)| operand.storage.is_float());
            match &anchor.op {
                _ if !is_float => None,
                Op::Conv(conv) if (conv.groups == 1 || is_depthwise(&task.graph, anchor)) && has_channels => {
                    is_weighted()
                        .then(|| conv.window.axes(&input[2..], &extents(anchor.inputs[1])[2..], &output[2..])[0])
                }
                Op::Pool(pool) if has_channels => Some(pool.window.axes(&input[2..], &pool.kernel, &output[2..])[0]),
                Op::Reduce(reduce)
                    if has_channels && reduce.keep_dims && reduce.axes.iter().copied().eq(2..input.len()) =>
                {
                    Some(WindowAxis { kernel: input[2], output: 1, ..rows::pointwise(input[2]) })
                }
                Op::MatMul(product) if !product.transpose_a && extents(anchor.inputs[1]).len() == 2 => {
                    is_weighted().then(|| rows::pointwise(input[axis]))
                }
                _ => None,
            }
        };
        let windows = anchors().map(window).collect::<Option<_>>().ok_or(Invalid("no chain has such a link".into()))?;
        let keeps_channels = |(task, anchor): &(&Task, &rtvm_ir::Node)| match anchor.op {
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

    /// Reads a schedule: its cut, and for each link the parts with their settings.
    fn plan(&self, setting: &[usize]) -> Result<(Cut, Vec<Vec<Scheduled>>), Invalid> {
        let (&[joined, rows, channels, block], mut rest) = setting.split_first_chunk().expect("each knob has a value");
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
        let mut start = vec![cut.joined, cut.rows, cut.channels, cut.block];
        for (parts, knobs) in self.parts(cut).ok()?.iter().zip(&self.link_knobs) {
            let template = &parts.iter().max_by_key(|part| part.strips.len() * part.rows[1].len)?.template;
            let default = template.default_setting();
            let value =
                |knob: &Knob| template.knobs().iter().position(|own| own.name == knob.name).map(|at| default[at]);
            start.extend(knobs.iter().map(|knob| knob.at_most(value(knob))));
        }
        Some(start)
    }

    /// The bytes that pass from link to link in one work item, at a time.
    fn footprint(&self, cut: Cut) -> f64 {
        let (mut rows, mut elements) = (cut.rows, 0);
        for link in (1..cut.joined).rev() {
            rows = rows::span(&self.windows[link], rows).min(self.windows[link].input);
            let channels = if link < self.cut_links(cut) { cut.channels } else { self.shape(link)[1] };
            elements += rows
                * self.shape(link)[self.axis + 1..].iter().product::<usize>()
                * if self.has_channels { channels } else { 1 };
        }
        (elements * size_of::<f32>()) as f64
    }

    /// The cycles to hand so many tensors on through a thread's own memory, and the rest from stage to stage.
    fn handing_on(&self, cut: Cut) -> f64 {
        let threads = self.cpu.threads as f64;
        let cycles = |link: usize| {
            let bytes = (self.shape(link).iter().product::<usize>() * size_of::<f32>()) as f64;
            let (footprint, moved) =
                if link < cut.joined { (self.footprint(cut), 0.0) } else { (bytes / threads, 1.0 - threads.recip()) };
            bytes * (cost::reuse_cycles(&self.cpu, footprint) + moved * cost::MOVED_BYTE_CYCLES)
        };
        (1..self.links.len()).map(cycles).sum()
    }

    /// A quick guess at the cycles of a cut, from the arithmetic that overlapping strips repeat.
    fn guess(&self, cut: Cut) -> f64 {
        let (cpu, grid) = (&self.cpu, self.grid(cut));
        let (strips, items) = (grid[grid.len() - 2], grid.iter().product::<usize>());
        let (mut rows, mut work) = (self.rows(cut.joined), self.handing_on(cut));
        for (link, window) in self.links[..cut.joined].iter().zip(&self.windows).rev() {
            let cycles = link.task.flops() as f64 / (2 * cpu.lanes * cpu.fmas_per_cycle) as f64;
            work += cycles * rows as f64 / window.output as f64;
            rows = rows * window.stride + (strips - 1) * rows::span(window, 1).saturating_sub(window.stride);
        }
        let pieces = (self.channels() / cut.channels) as f64;
        let input = (self.shape(0).iter().product::<usize>() * size_of::<f32>()) as f64;
        let images = self.images().iter().product::<usize>();
        work += (pieces - 1.0)
            * input
            * cost::reuse_cycles(cpu, input / (strips * images) as f64 + self.footprint(cut))
            * 0.5;
        work += (strips * images) as f64 * pieces * 2000.0;
        // Narrow pieces make poor register tiles.
        work *= if cut.channels < self.channels().min(2 * cpu.lanes) { 1.3 } else { 1.0 };
        cost::stage_cycles(cpu, work, items, self.share(cut))
    }

    /// Of the joined links' work, in one item.
    fn share(&self, cut: Cut) -> f64 {
        let grid = self.grid(cut);
        let strips = grid[grid.len() - 2];
        (cut.rows * strips) as f64 / (self.rows(cut.joined) * grid.iter().product::<usize>()) as f64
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
        let (channels, lanes, last) = (self.channels(), self.cpu.lanes, self.links.len());
        let pieces = divisors(channels).filter(|piece| self.head > 0 && piece.is_multiple_of(lanes));
        let blocks = [lanes].into_iter().filter(|_| self.has_channels).chain([self.apart().block]);
        let own: [Knob; OWN_KNOBS] = [
            Knob::new("joined", 1..=last),
            Knob::new("rows", (2..=last).flat_map(|joined| piece_sizes(self.rows(joined)))),
            Knob::new("channels", pieces.chain([channels])),
            Knob::new("block", blocks),
        ];
        let links = ORDINALS.iter().zip(&self.link_knobs).flat_map(|(ordinal, knobs)| {
            knobs.iter().map(|knob| Knob { name: named(ordinal, knob.name), values: knob.values.clone() })
        });
        own.into_iter().chain(links).collect()
    }

    fn packing_knobs(&self) -> &[&'static str] {
        &self.packing_knobs
    }

    /// There are too many knobs to try each value of. A guess picks the cuts, and the links bring their own defaults.
    fn descends(&self) -> bool {
        false
    }

    fn starts(&self) -> Vec<Vec<usize>> {
        let knobs = self.knobs();
        let values = |knob: usize| knobs[knob].values.iter().map(|&value| value as usize);
        let best = |joined: usize| {
            let cut = |(rows, channels): (usize, usize)| {
                let block = values(3).rfind(|&block| channels.is_multiple_of(block)).unwrap_or(self.cpu.lanes);
                Cut { joined, rows, channels, block }
            };
            let cuts = itertools::iproduct!(values(1).filter(|&rows| rows <= self.rows(joined)), values(2)).map(cut);
            cuts.map(|cut| (self.guess(cut), cut)).min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, cut)| cut)
        };
        (2..=self.links.len()).filter_map(best).chain([self.apart()]).filter_map(|cut| self.start(cut)).collect()
    }

    fn estimate(&self, setting: &[usize]) -> Result<Estimate, Invalid> {
        let (cpu, (cut, links)) = (&self.cpu, self.plan(setting)?);
        let (images, mut cycles) = (self.images().iter().product::<usize>(), [0.0; ORDINALS.len()]);
        let joined = cut.links_in_strips();
        for (link, parts) in links.iter().enumerate() {
            let pieces = if link < self.cut_links(cut) { self.channels() / cut.channels } else { 1 };
            for (part, setting) in parts {
                let runs = if link < joined { images * pieces * part.strips.len() } else { 1 };
                cycles[link] += part.template.estimate(setting)?.seconds * cpu.cycles_per_second * runs as f64;
            }
        }
        let (items, work) = (self.grid(cut).iter().product::<usize>(), cycles[..joined].iter().sum::<f64>());
        let stage = if joined > 0 { cost::stage_cycles(cpu, work, items, self.share(cut)) } else { 0.0 };
        let handing_on = self.handing_on(cut) / cpu.threads as f64;
        let total = stage + cycles[joined..].iter().sum::<f64>() + handing_on;
        let sizes = [cut.joined, cut.rows, cut.channels, cut.block, items].map(|size| size as f64);
        Ok(cost::estimate(
            cpu,
            total,
            &[&sizes[..], &cycles, &[total, handing_on / total, self.footprint(cut)]].concat(),
        ))
    }

    fn build(&self, task: &Task, setting: &[usize]) -> Lowered {
        let (cut, links) = self.plan(setting).expect("the estimate has checked it");
        build::build(self, task, cut, &links)
    }
}
