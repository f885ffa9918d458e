//! Chooses, over the whole graph, the layout that each value is written in.
//!
//! Kernels can write any layout, so a value is written as its readers need it. A copy is left only where they need two
//! layouts, or where a value that cannot be blocked meets a kernel that is slow on plain data. The choice is made for
//! each owner of memory: views of it, and the values that are written into it, follow.

use rtvm_ir::{Layout, Node, Op, ValueId};

use super::needs::{Need, can_block, can_write, may_write_blocks, needs, preference};
use super::nest;
use super::placement::Placement;
use super::plan::{Group, Plan};
use crate::classes::Classes;

pub(super) fn run(plan: &mut Plan) {
    let survey = Survey::new(plan);
    let mut owners = vec![Owner::default(); plan.graph.values.len()];
    survey.ask_readers(&mut owners);
    survey.ask_writers(&mut owners);
    let mut classes = survey.in_step(&owners);

    // A class takes its first writer's wish, or else its first reader's.
    let mut chosen: Vec<Option<Wish>> = vec![None; owners.len()];
    let free = || owners.iter().enumerate().filter(|(_, owner)| owner.may_be_blocked);
    let of_writers = free().map(|(index, owner)| (index, owner.writers_wish));
    for (index, wish) in of_writers.chain(free().map(|(index, owner)| (index, owner.readers_wish))) {
        let class = &mut chosen[classes.find(index)];
        *class = class.or(wish);
    }
    let layout = |(index, owner): (usize, &Owner)| match chosen[classes.find(index)] {
        Some(wish) if !owner.has_guests && plan.channels(wish.made_for) == plan.channels(ValueId(index)) => wish.layout,
        Some(_) => survey.trials[index],
        None => Layout::Plain,
    };
    plan.layouts = Some(owners.iter().enumerate().map(layout).collect());
}

/// What the steps ask of a value that owns memory.
#[derive(Clone, Default)]
struct Owner {
    is_needed_plain: bool,
    may_be_blocked: bool,
    /// Whether other values are written or copied into it.
    has_guests: bool,
    /// Those of its first reader and its first writer that have one.
    readers_wish: Option<Wish>,
    writers_wish: Option<Wish>,
}

/// A blocked layout. It holds for as many channels as the value has that it was made for.
#[derive(Clone, Copy)]
struct Wish {
    layout: Layout,
    made_for: ValueId,
}

/// How all would lie if each owner of memory were blocked.
struct Survey<'a> {
    plan: &'a Plan<'a>,
    writers: Vec<Option<usize>>,
    owners: Vec<ValueId>,
    /// For each group, what it needs of its operands.
    reads: Vec<Vec<(ValueId, Need)>>,
    trials: Vec<Layout>,
    placements: Vec<Option<Placement>>,
}

impl<'a> Survey<'a> {
    fn new(plan: &'a Plan) -> Self {
        let owners = plan.owners();
        let trials = trial_layouts(plan, &owners);
        let reads = plan.groups.iter().map(|group| needs(plan, group)).collect();
        Self { plan, writers: plan.writers(), owners, reads, placements: plan.placements(&trials), trials }
    }

    fn ask_readers(&self, owners: &mut [Owner]) {
        let plan = self.plan;
        plan.graph.outputs.iter().for_each(|output| owners[self.owner(output.value)].is_needed_plain = true);
        for (group, reads) in plan.groups.iter().zip(&self.reads) {
            for &(value, need) in reads.iter().filter(|&&(value, _)| !is_in_place(plan, group, value)) {
                let owner = &mut owners[self.owner(value)];
                if need >= Need::Plain || !self.could_read_blocks(group, value) {
                    owner.is_needed_plain = true;
                } else if let Need::Blocked(layout) = need {
                    owner.readers_wish.get_or_insert(Wish { layout, made_for: plan.last(group).output() });
                }
            }
        }
    }

    /// After the readers, since it settles which owners may be blocked.
    fn ask_writers(&self, owners: &mut [Owner]) {
        let plan = self.plan;
        owners.iter_mut().zip(&self.trials).for_each(|(owner, &trial)| owner.may_be_blocked = trial != Layout::Plain);
        for group in &plan.groups {
            let result = plan.last(group).output();
            let (owner, is_guest) = (&mut owners[self.owner(result)], self.owner(result) != result.0);
            let fits_as_guest = || {
                let placement = self.placements[result.0].as_ref();
                self.has_lanes(result) && placement.is_some_and(|placement| can_write(plan, group, placement))
            };
            owner.may_be_blocked &= may_write_blocks(plan, group) && (!is_guest || fits_as_guest());
            let wish = preference(plan, group).map(|layout| Wish { layout, made_for: result });
            owner.writers_wish = owner.writers_wish.or(wish);
            owner.has_guests |= is_guest || plan.is_join(plan.last(group));
        }
        // What is only needed plain is written so, unless its blocks are the same bytes.
        for (index, owner) in owners.iter_mut().enumerate() {
            if owner.is_needed_plain && owner.readers_wish.is_none() {
                owner.may_be_blocked &= owner.writers_wish.is_some()
                    && self.trials[index].is_plain_for(&plan.graph.ty(ValueId(index)).extents());
            }
        }
    }

    /// Joins the owners that are read and written in step, and so are blocked together.
    fn in_step(&self, owners: &[Owner]) -> Classes {
        let (plan, mut classes) = (self.plan, Classes::new(owners.len()));
        for (group, reads) in plan.groups.iter().zip(&self.reads) {
            let result = self.owner(plan.last(group).output());
            let keeps_channels = plan.anchor(group).is_some_and(|anchor| keeps_channels(plan, anchor));
            for &(value, need) in reads {
                let in_step = need == Need::LikeResult || (keeps_channels && matches!(need, Need::Blocked(_)));
                let both_free = owners[self.owner(value)].may_be_blocked && owners[result].may_be_blocked;
                if in_step && both_free && self.could_read_blocks(group, value) {
                    classes.join(self.owner(value), result);
                }
            }
        }
        classes
    }

    fn owner(&self, value: ValueId) -> usize {
        self.owners[value.0].0
    }

    /// What passes between devices, or from a reference operator, is plain.
    fn could_read_blocks(&self, group: &Group, value: ValueId) -> bool {
        let writer = self.writers[self.plan.sources[value.0].0];
        writer.is_some_and(|writer| self.plan.groups[writer].place == group.place) && self.has_lanes(value)
    }

    /// Whether the value's own channels would lie along the lanes of its owner's blocks.
    fn has_lanes(&self, value: ValueId) -> bool {
        let suits = |placement: &Placement| placement.is_contiguous_along(1) && nest::exists(placement);
        self.owner(value) == value.0
            || (self.plan.takes_views(value)
                && can_block(self.plan, value)
                && self.placements[value.0].as_ref().is_some_and(suits))
    }
}

/// For each owner of memory that kernels write, the layout that it would have if it were blocked.
fn trial_layouts(plan: &Plan, owners: &[ValueId]) -> Vec<Layout> {
    let mut trials = vec![Layout::Plain; owners.len()];
    for group in &plan.groups {
        let (Some(backend), last) = (plan.backend_of(group), plan.last(group)) else { continue };
        let owner = owners[last.output().0];
        if !can_block(plan, owner) {
            continue;
        }
        let usual = backend.layout_for(plan.channels(owner));
        trials[owner.0] = if owner != last.output() {
            usual
        } else if plan.is_join(last) {
            // Smaller blocks may end where the parts do.
            let of_parts = plan.parts(last).map(|(_, part)| backend.layout_for(plan.channels(part)));
            let fits =
                |&layout: &Layout| can_write(plan, group, &Placement::dense(&plan.graph.ty(owner).extents(), layout));
            [usual].into_iter().chain(of_parts).find(fits).unwrap_or_default()
        } else {
            preference(plan, group).unwrap_or(usual)
        };
    }
    trials
}

/// Whether the group is a Concat that finds the value in its place.
fn is_in_place(plan: &Plan, group: &Group, value: ValueId) -> bool {
    plan.destinations[value.0].is_some_and(|destination| group.nodes == [destination.node])
}

/// Whether each channel of the result comes from the same channel of the operand.
fn keeps_channels(plan: &Plan, anchor: &Node) -> bool {
    match &anchor.op {
        Op::Conv(conv) => [anchor.inputs[0], anchor.output()].iter().all(|&value| plan.channels(value) == conv.groups),
        op => matches!(op, Op::Pool(_)),
    }
}
