//! Recognises `softmax(scale * q k' + mask) v`.

mod build;
mod find;

use rtvm_ir::{BinaryOp, DType, Dim, Graph, MatMul, Node, Op, Result, ValueId};

use crate::rewrite::{Rewriter, rewrite};

/// Adding a number this low to a score gives that number, just as putting it in the score's place does. With a higher
/// one the two would differ in a row that is all masked.
pub(crate) const ABSORBING: f64 = -1e18;

/// What happens to the scores between the product and the Softmax.
enum Change {
    Scale(f64),
    Add(ValueId),
    /// A Where that has the scores at this position.
    Choose([ValueId; 3], usize),
}

struct Found {
    /// The product of the queries and the keys.
    product: Node,
    /// The last first.
    changes: Vec<Change>,
    /// The leading axes at which masks apply.
    masked_batch: Option<Vec<Dim>>,
    /// Whether the scores or the weights have their leading axes regrouped on the way.
    is_reshaped: bool,
    /// A row whose weights are NaN, because all of it is masked, gives zeros.
    is_guarded: bool,
    origins: Vec<String>,
}

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    let guard = find::guard();
    rewrite(graph, |new, node| {
        let ty = graph.ty(node.output());
        match node.op {
            Op::MatMul(MatMul { transpose_a: false, .. }) if ty.dtype == DType::F32 => {
                find::find(new, node, &guard).map_or(Ok(None), |found| build::build(new, node, &ty.shape, found))
            }
            _ => Ok(None),
        }
    })
}

/// Matches `x * number` and `x / number`.
fn scaling(new: &Rewriter, node: &Node) -> Option<(ValueId, f64)> {
    let (x, factor) = match (&node.op, &node.inputs[..]) {
        (Op::Binary(BinaryOp::Mul), &[a, b]) => {
            [(a, b), (b, a)].into_iter().find_map(|(x, by)| Some((x, new.number(by)?)))?
        }
        (Op::Binary(BinaryOp::Div), &[x, by]) => (x, 1.0 / new.number(by)?),
        _ => return None,
    };
    (factor.is_normal() && new.shape(x) == new.shape(node.output())).then_some((x, factor))
}

/// Whether the node is a Reshape that leaves the last two axes alone.
fn regroups_batch(new: &Rewriter, node: &Node) -> bool {
    let matrix = |value| new.shape(value).last_chunk::<2>();
    matches!(node.op, Op::Reshape(_)) && matrix(node.inputs[0]).is_some_and(|own| matrix(node.output()) == Some(own))
}

fn batch(shape: &[Dim]) -> &[Dim] {
    &shape[..shape.len() - 2]
}
