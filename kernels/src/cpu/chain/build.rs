//! A chain's stages: the joined links in one, and the others as their own templates make them.

use std::ops::Range;

use rtvm_ir::Task;
use rtvm_kir::{BufferId, Builder, Index, Scalar};

use super::part::{Home, Part};
use super::{Chain, Cut, Scheduled};
use crate::lowered::Arguments;
use crate::{Lowered, Role};

/// In elements. Tensors in the workspace, and the parts' own local memory, start at a multiple of it.
const ALIGNMENT: usize = 64;

type Built<'a> = (&'a Part, Lowered);

/// Where a work item is.
#[derive(Default)]
struct Spot {
    image: Vec<Index>,
    strip: Index,
    /// Of the channels.
    piece: Index,
}

pub(super) fn build(chain: &Chain, task: &Task, cut: Cut, links: &[Vec<Scheduled>]) -> Lowered {
    let joined = cut.links_in_strips();
    let links =
        links.iter().map(|parts| parts.iter().map(|(part, setting)| (part, part.template.build(&part.task, setting))));
    let links: Vec<Vec<Built>> = links.map(Iterator::collect).collect();
    let len = |link: usize| {
        let rows = links[link].iter().map(|(part, _)| part.rows[0].len).max().filter(|_| link < joined);
        chain.layout(cut).stored_len(&chain.passed_shape(cut, link, rows)).next_multiple_of(ALIGNMENT)
    };
    let mut starts = vec![0; links.len()];
    // Lays out what these links read, after the workspaces of those that share their home, and gives the end.
    let mut lay_out = |readers: Range<usize>, users: &[Vec<Built>]| {
        let first = users.iter().flatten().map(|(_, lowered)| workspace_len(lowered)).max().unwrap_or(0);
        readers.fold(first, |start, link| {
            starts[link] = start;
            start + len(link)
        })
    };
    let (local, end) = (lay_out(1..joined, &links[..joined]), lay_out(joined.max(1)..links.len(), &links[joined..]));
    let workspace = Role::Workspace { bytes: end * size_of::<f32>() };
    let mut writer = Writer { chain, cut, arguments: Arguments::new(task), workspace, starts, local: None };
    let mut stages = vec![];
    if joined > 0 {
        let grid = chain.grid(cut);
        let b = stages.push_mut(Builder::new("chain", grid.iter().product(), 1));
        writer.local = Some(b.local("passed", Scalar::F32, local));
        let item = b.item();
        let mut image = b.unflatten(&item, &grid);
        let [strip, piece] = image.split_off(grid.len() - 2).try_into().expect("the grid ends with these");
        let (head, tail) = links[..joined].split_at(chain.cut_links(cut));
        let mut spot = Spot { image, strip, piece };
        if tail.is_empty() {
            writer.joined(b, head, &spot, true);
        } else {
            b.repeat(if head.is_empty() { 0 } else { chain.channels() / cut.channels }, |b, piece| {
                spot.piece = piece;
                writer.joined(b, head, &spot, true);
            });
            writer.joined(b, tail, &Spot { piece: 0.into(), ..spot }, false);
        }
    }
    writer.local = None;
    for built in links[joined..].iter().flatten() {
        for stage in &built.1.stages {
            let b = stages.push_mut(Builder::new(&stage.name, stage.items, 1));
            let (item, arguments) = (b.item(), writer.arguments(b, built, &Spot::default(), false));
            b.inline(stage, &item, &arguments, 0);
        }
    }
    writer.arguments.finish(stages)
}

/// In elements.
fn workspace_len(lowered: &Lowered) -> usize {
    lowered.buffers.iter().map(own_len).sum()
}

fn own_len(role: &Role) -> usize {
    if let Role::Workspace { bytes } = role { bytes.div_ceil(size_of::<f32>()).next_multiple_of(ALIGNMENT) } else { 0 }
}

struct Writer<'a> {
    chain: &'a Chain,
    cut: Cut,
    arguments: Arguments<'a>,
    workspace: Role,
    /// Where the tensor that each link reads starts in its home. The parts' own workspaces come first.
    starts: Vec<usize>,
    /// Set while the joined links are written.
    local: Option<BufferId>,
}

impl Writer<'_> {
    fn joined(&mut self, b: &mut Builder, links: &[Vec<Built>], spot: &Spot, is_cut: bool) {
        let scratch = b.len_of(self.local.expect("the links are joined")) * size_of::<f32>();
        for built @ (part, lowered) in links.iter().flatten() {
            b.when(spot.strip.within(part.strips.start, part.strips.end), |b| {
                let arguments = self.arguments(b, built, spot, is_cut);
                for stage in &lowered.stages {
                    b.repeat(stage.items, |b, item| b.inline(stage, &item, &arguments, scratch));
                }
            });
        }
    }

    fn arguments(
        &mut self,
        b: &mut Builder,
        (part, lowered): &Built,
        spot: &Spot,
        is_cut: bool,
    ) -> Vec<(BufferId, Index)> {
        let Writer { chain, cut, .. } = *self;
        let (task, mut taken) = (self.arguments.task, 0);
        let argument = |role: &Role| {
            let site = match role {
                Role::Input(input) | Role::Packed { input, .. } => &part.sites[*input],
                Role::Output => &part.sites[part.sites.len() - 1],
                _ => {
                    taken += own_len(role);
                    let buffer = self.local.unwrap_or_else(|| self.arguments.buffer(b, self.workspace.clone()));
                    return (buffer, (taken - own_len(role)).into());
                }
            };
            let (buffer, start) = match (site.home, role) {
                (Home::Input(input), Role::Packed { input: own, packing }) => {
                    let slice = part.task.graph.ty(part.task.graph.inputs[*own]).elements().extent();
                    let pieces = if is_cut { chain.channels() / cut.channels } else { 1 };
                    let all = if is_cut { packing.clone().repeated(pieces, slice) } else { packing.clone() };
                    return (
                        self.arguments.buffer(b, Role::Packed { input, packing: all }),
                        &spot.piece * packing.elements(),
                    );
                }
                (Home::Input(input), _) => (self.arguments.buffer(b, Role::Input(input)), task.inputs[input].offset()),
                (Home::Output, _) => (self.arguments.buffer(b, Role::Output), task.output.offset()),
                (Home::Local(link), _) => (self.local.expect("the links are joined"), self.starts[link]),
                (Home::Workspace(link), _) => (self.arguments.buffer(b, self.workspace.clone()), self.starts[link]),
            };
            if self.local.is_none() {
                // A whole link has the chain's own view of its operands.
                return (buffer, if matches!(site.home, Home::Workspace(_)) { start } else { 0 }.into());
            }
            let channel = chain.has_channels.then(|| &spot.piece * cut.channels);
            let at = spot.image.iter().cloned().chain(channel).chain([part.first_row(site, &spot.strip)]);
            (
                buffer,
                site.moves.iter().zip(at).fold(start.into(), |offset: Index, (axis, at)| offset + axis.offset(b, &at)),
            )
        };
        lowered.buffers.iter().map(argument).collect()
    }
}
