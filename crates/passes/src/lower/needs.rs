//! What each step asks of the way that its operands and its result lie.

use rtvm_ir::{DType, Layout, Node, Op, ValueId};

use super::nest;
use super::placement::{Access, Placement};
use super::plan::{Group, Plan};

/// A dense convolution reads this many plain channels about as fast as blocked ones.
const FEW_CHANNELS: usize = 4;

/// From the weakest need to the strongest. What is read once may have any strides, since a copy would read it no faster.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    Any,
    /// Any layout, but it is read in step with the result, so best the result's.
    LikeResult,
    /// Any blocked layout; this one, if it has to be copied.
    Blocked(Layout),
    /// Plain, with any strides.
    Plain,
    /// Plain, and contiguous along one of its last two axes.
    Matrix,
    /// Plain, and contiguous along its last axis.
    Rows,
    /// Row-major.
    Dense,
}

impl Need {
    /// The placement as an operand, if it meets the need.
    pub fn access(self, placement: &Placement) -> Option<Access> {
        let access = placement.access(self < Self::Plain)?;
        match self {
            Self::Blocked(layout) if access.layout == Layout::Plain => {
                (layout.is_plain_for(&access.shape) && access.strides.is_none()).then_some(Access { layout, ..access })
            }
            Self::Matrix => (0..2).any(|back| placement.is_contiguous_back(back)).then_some(access),
            Self::Rows => placement.is_contiguous_back(0).then_some(access),
            Self::Dense => access.strides.is_none().then_some(access),
            _ => Some(access),
        }
    }
}

/// The group's run-time operands, each once, with the strongest need that its nodes have of it.
pub(super) fn needs(plan: &Plan, group: &Group) -> Vec<(ValueId, Need)> {
    let anchor = plan.anchor(group);
    let epilogue_need =
        if may_write_blocks(plan, group) || is_windowed(anchor) { Need::LikeResult } else { Need::Plain };
    let mut needs: Vec<(ValueId, Need)> = Vec::new();
    let mut in_prologue = anchor.is_some();
    for node in plan.nodes(group) {
        in_prologue &= node.op.is_elementwise();
        for (position, &value) in node.inputs.iter().enumerate() {
            let mut need = match anchor {
                _ if plan.constant(value).is_some() || plan.is_inside(group, value) => continue,
                _ if plan.backend_of(group).is_none() => Need::Dense,
                _ if !node.op.is_elementwise() => anchor_need(plan, group, node, position),
                _ if !plan.same_shape(value, node.output()) => Need::Plain,
                Some(anchor) if in_prologue => anchor_need(plan, group, anchor, 0),
                _ => epilogue_need,
            };
            if !can_block(plan, value) {
                need = need.max(Need::Plain);
            }
            match needs.iter_mut().find(|(known, _)| *known == value) {
                Some((_, known)) => *known = need.max(*known),
                None => needs.push((value, need)),
            }
        }
    }
    needs
}

pub(super) fn anchor_need(plan: &Plan, group: &Group, anchor: &Node, position: usize) -> Need {
    match (&anchor.op, position) {
        (Op::Conv(conv), 0) if conv.groups == 1 && plan.channels(anchor.inputs[0]) <= FEW_CHANNELS => Need::Any,
        (Op::Conv(_) | Op::Pool(_), 0) => preference(plan, group).map_or(Need::Any, Need::Blocked),
        (Op::Reduce(_), 0) => Need::Any,
        (Op::Gather(_), 0) if is_spatial_gather(plan, anchor) => Need::LikeResult,
        (Op::MatMul(_), _) => Need::Matrix,
        (Op::Softmax(_) | Op::Norm(_) | Op::Attention(_), _) => Need::Rows,
        _ if plan.is_join(anchor) => Need::LikeResult,
        _ => Need::Dense,
    }
}

/// Whether the group can write its result at the placement with whole vectors, or else no slower than a copy would.
pub(super) fn can_write(plan: &Plan, group: &Group, placement: &Placement) -> bool {
    let Some(anchor) = plan.anchor(group) else { return nest::exists(placement) };
    let is_in_rows = || Need::Rows.access(placement).is_some();
    match anchor.op {
        _ if plan.is_join(anchor) => {
            let part = |position| placement.before(plan.graph, anchor, position);
            plan.parts(anchor).all(|(position, _)| part(position).is_some_and(|part| nest::exists(&part)))
        }
        _ if may_write_blocks(plan, group) => {
            is_in_rows() || (placement.access(true).is_some() && placement.is_contiguous_along(1))
        }
        Op::Conv(_) | Op::Pool(_) | Op::MatMul(_) | Op::Reduce(_) => is_in_rows(),
        Op::Softmax(_) | Op::Norm(_) | Op::Attention(_) => is_in_rows(),
        _ => Need::Dense.access(placement).is_some(),
    }
}

/// Whether the group's result may be blocked.
pub(super) fn may_write_blocks(plan: &Plan, group: &Group) -> bool {
    let suits = |anchor| preference(plan, group).is_some() || plan.is_join(anchor) || is_spatial_gather(plan, anchor);
    plan.backend_of(group).is_some()
        && can_block(plan, plan.last(group).output())
        && plan.anchor(group).is_none_or(suits)
}

/// The blocked layout that the group's convolution or pooling would like to write.
pub(super) fn preference(plan: &Plan, group: &Group) -> Option<Layout> {
    let anchor = plan.anchor(group).filter(|&anchor| is_windowed(Some(anchor)))?;
    Some(plan.backend_of(group)?.preferred_layout(plan.graph, anchor)).filter(|&layout| layout != Layout::Plain)
}

/// Kernels read 16-bit floats too, but write none, so no copy could bring those into blocks.
pub(super) fn can_block(plan: &Plan, value: ValueId) -> bool {
    let ty = plan.graph.ty(value);
    ty.rank() >= 3 && (ty.dtype == DType::F32 || ty.dtype.is_byte())
}

fn is_windowed(anchor: Option<&Node>) -> bool {
    anchor.is_some_and(|anchor| matches!(anchor.op, Op::Conv(_) | Op::Pool(_)))
}

/// Such a Gather moves whole pixels.
fn is_spatial_gather(plan: &Plan, node: &Node) -> bool {
    matches!(node.op, Op::Gather(gather) if gather.axis >= 2 && plan.graph.ty(node.inputs[1]).rank() == 1)
}
