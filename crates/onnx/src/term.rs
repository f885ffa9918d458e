//! Values that can be combined like numbers, so that a decomposition reads like its formula.

use itertools::Itertools;
use rtvm_ir::{
    BinaryOp, Cast, CompareOp, DType, Dim, MatMul, Op, Reduce, ReduceOp, Require, Tensor, TensorType, UnaryOp, ValueId,
};

use crate::error::{Result, refusal, require};
use crate::site::Site;

/// A value in the graph, or the mark of a failure. All that is made from a failure fails, for the same reason.
#[derive(Clone, Copy)]
pub(crate) struct Term<'s> {
    pub site: &'s Site<'s>,
    id: Option<ValueId>,
}

/// A term, or a number that takes the element type of the term that it is combined with.
pub(crate) trait Operand<'s> {
    fn beside(self, other: Term<'s>) -> Term<'s>;
}

impl<'s> Operand<'s> for Term<'s> {
    fn beside(self, _: Term<'s>) -> Term<'s> {
        self
    }
}

impl<'s> Operand<'s> for f64 {
    fn beside(self, other: Term<'s>) -> Term<'s> {
        other.then(|ty| {
            let is_exact = || rtvm_ops::cast(&Tensor::scalar(self), ty.dtype).to_f64_vec() == [self];
            require!(ty.dtype.is_float() || is_exact(), "{self} cannot be combined exactly with {ty}");
            Ok(other.site.scalar(self, ty.dtype))
        })
    }
}

impl<'s> Operand<'s> for &Dim {
    fn beside(self, other: Term<'s>) -> Term<'s> {
        other.then(|ty| Ok(other.site.numbers(std::slice::from_ref(self)).reshape([]).cast(ty.dtype)))
    }
}

impl<'s> Term<'s> {
    pub(crate) fn new(site: &'s Site<'s>, id: Option<ValueId>) -> Self {
        Self { site, id }
    }

    pub(crate) fn id(self) -> Result<ValueId> {
        self.id.ok_or_else(|| self.site.failure())
    }

    pub(crate) fn ty(self) -> Result<TensorType> {
        Ok(self.site.graph().ty(self.id()?).clone())
    }

    pub(crate) fn dtype(self) -> Result<DType> {
        Ok(self.ty()?.dtype)
    }

    pub(crate) fn rank(self) -> Result<usize> {
        Ok(self.ty()?.rank())
    }

    pub(crate) fn shape(self) -> Result<Vec<Dim>> {
        Ok(self.ty()?.shape)
    }

    /// The shape of a tensor that must have `rank` axes or more.
    pub(crate) fn shape_of_rank(self, rank: usize) -> Result<Vec<Dim>> {
        let ty = self.ty()?;
        require!(ty.rank() >= rank, "expected at least {rank} axes, found {ty}");
        Ok(ty.shape)
    }

    /// The shape of a tensor that must have `N` axes.
    pub(crate) fn sides<const N: usize>(self) -> Result<[Dim; N]> {
        let ty = self.ty()?;
        ty.shape.clone().try_into().map_err(|_| refusal!("expected {N} axes, found {ty}"))
    }

    pub(crate) fn extent(self, axis: usize) -> Result<Dim> {
        Ok(self.shape_of_rank(axis + 1)?.swap_remove(axis))
    }

    pub(crate) fn is_sequence(self) -> bool {
        self.id.is_some_and(|id| self.site.builder().sequence(id).is_some())
    }

    /// The operator that computes the value, and its operands.
    pub(crate) fn source(self) -> Option<(Op, Vec<Self>)> {
        let graph = self.site.graph();
        let node = graph.producer(self.id?)?;
        Some((node.op.clone(), node.inputs.iter().map(|&id| self.site.term(Ok(id))).collect()))
    }

    pub(crate) fn as_constant(self) -> Option<Tensor> {
        self.site.graph().constant(self.id?).cloned()
    }

    pub(crate) fn as_dims(self) -> Option<Vec<Dim>> {
        let listed = self.as_constant().and_then(|tensor| tensor.to_indices());
        listed.map(|list| list.into_iter().map(Dim::from).collect()).or_else(|| self.site.graph().as_dims(self.id?))
    }

    /// The elements, if they are integers or booleans that are known before the model runs.
    pub(crate) fn as_integers(self) -> Option<Vec<i64>> {
        self.as_dims()?.iter().map(Dim::as_i64).collect()
    }

    pub(crate) fn apply(self, op: impl Into<Op>) -> Self {
        self.site.apply(op, &[self])
    }

    pub(crate) fn with(self, op: impl Into<Op>, other: impl Operand<'s>) -> Self {
        self.site.apply(op, &[self, other.beside(self)])
    }

    pub(crate) fn max(self, other: impl Operand<'s>) -> Self {
        self.with(BinaryOp::Max, other)
    }

    pub(crate) fn min(self, other: impl Operand<'s>) -> Self {
        self.with(BinaryOp::Min, other)
    }

    pub(crate) fn equal(self, other: impl Operand<'s>) -> Self {
        self.with(CompareOp::Equal, other)
    }

    pub(crate) fn less(self, other: impl Operand<'s>) -> Self {
        self.with(CompareOp::Less, other)
    }

    pub(crate) fn greater(self, other: impl Operand<'s>) -> Self {
        self.with(CompareOp::Greater, other)
    }

    pub(crate) fn matmul(self, other: Self) -> Self {
        self.with(MatMul::default(), other)
    }

    /// The product with the transpose of `other`.
    pub(crate) fn matmul_transposed(self, other: Self) -> Self {
        self.with(MatMul { transpose_a: false, transpose_b: true }, other)
    }

    /// Adds the node's input `index`, if it has one.
    pub(crate) fn plus_input(self, index: usize) -> Self {
        self.site.optional_input(index).map_or(self, |addend| self + addend)
    }

    /// Multiplies, unless by 1.
    pub(crate) fn scaled(self, factor: f64) -> Self {
        if factor == 1.0 { self } else { self * factor }
    }

    /// `self`, in a run that fails with `message` unless all the conditions hold.
    pub(crate) fn provided(self, conditions: Self, message: &str) -> Self {
        self.then(|_| match conditions.as_integers() {
            Some(flags) if flags.contains(&0) => Err(refusal!("{message}")),
            Some(_) => Ok(self),
            None => Ok(self.with(Require { message: message.to_owned() }, conditions)),
        })
    }

    pub(crate) fn is_nan(self) -> Self {
        !self.equal(self)
    }

    /// `self` where `condition` holds, and `other` elsewhere.
    pub(crate) fn only_where(self, condition: Self, other: impl Operand<'s>) -> Self {
        self.site.apply(Op::Where, &[condition, self, other.beside(self)])
    }

    pub(crate) fn cast(self, to: DType) -> Self {
        self.then(|ty| Ok(if ty.dtype == to { self } else { self.apply(Cast { to }) }))
    }

    /// Half-precision floats as `f32`, for sums that would overflow them.
    pub(crate) fn widened(self) -> Self {
        self.then(|ty| Ok(if matches!(ty.dtype, DType::F16 | DType::BF16) { self.cast(DType::F32) } else { self }))
    }

    pub(crate) fn reduce(self, op: ReduceOp, axes: impl IntoIterator<Item = usize>, keep_dims: bool) -> Self {
        let axes: Vec<_> = axes.into_iter().sorted().collect();
        if axes.is_empty() { self } else { self.apply(Reduce { op, axes, keep_dims }) }
    }

    pub(crate) fn then(self, step: impl FnOnce(TensorType) -> Result<Self>) -> Self {
        self.site.term(self.ty().and_then(step).and_then(Self::id))
    }
}

impl std::ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.apply(UnaryOp::Neg)
    }
}

impl std::ops::Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.apply(UnaryOp::Not)
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $op:ident),+) => {$(
        impl<'s, R: Operand<'s>> std::ops::$trait<R> for Term<'s> {
            type Output = Self;

            fn $method(self, other: R) -> Self {
                self.with(BinaryOp::$op, other)
            }
        }
    )+};
}

arithmetic!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Mod, BitAnd bitand And, BitOr bitor Or);
