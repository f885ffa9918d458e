//! Integer tensors as extents and axes: expressions where shapes decide them, and run-time symbols where data does.

use rtvm_ir::ReduceOp::{Max, Prod};
use rtvm_ir::{Bind, DType, Dim, Op};

use crate::axes::axis;
use crate::error::{Result, refusal, require};
use crate::term::Term;

/// Each node can multiply the size of an expression, so past this size a run-time symbol takes its place.
pub(crate) fn is_simple(extent: &Dim) -> bool {
    const LARGEST: usize = 160;
    extent.size() <= LARGEST
}

impl<'s> Term<'s> {
    /// The same value, with only [simple](is_simple) extents.
    pub(crate) fn settled(self) -> Self {
        self.then(|ty| Ok(if ty.shape.iter().all(is_simple) { self } else { self.reshape(self.measure().extents()?) }))
    }

    /// The number of elements of a list, which decides a rank.
    pub(crate) fn count(self) -> Result<usize> {
        const LONGEST: usize = 1 << 16;
        let ty = self.ty()?;
        let count = ty.elements().as_usize().filter(|&count| count <= LONGEST);
        count.ok_or_else(|| refusal!("expected a short list of a fixed length, found {ty}"))
    }

    /// Those elements that follow from constants and shapes.
    pub(crate) fn known_elements(self) -> Result<Vec<Option<Dim>>> {
        const DEEPEST: usize = 8;
        self.known_within(DEEPEST)
    }

    /// Looks through up to `depth` joins and reshapes, since a list may mix what is known with what is not.
    fn known_within(self, depth: usize) -> Result<Vec<Option<Dim>>> {
        if let Some(dims) = self.as_dims() {
            return Ok(dims.into_iter().map(|dim| Some(dim).filter(is_simple)).collect());
        }
        match self.source().filter(|_| depth > 0) {
            Some((Op::Concat(op), parts)) if op.axis == 0 => {
                Ok(parts.iter().map(|part| part.known_within(depth - 1)).collect::<Result<Vec<_>>>()?.concat())
            }
            Some((Op::Reshape(_) | Op::Cast(_), x)) if self.dtype()? == DType::I64 && x[0].count().is_ok() => {
                x[0].known_within(depth - 1)
            }
            _ => Ok(vec![None; self.count()?]),
        }
    }

    /// The elements, with a symbol for each that data decides. The run fails if one of those is negative.
    pub(crate) fn extents(self) -> Result<Vec<Dim>> {
        let list = self.cast(DType::I64);
        let known = list.known_elements()?;
        let open: Vec<_> = (0..known.len() as i64).filter(|&place| known[place as usize].is_none()).collect();
        let mut symbols = Vec::new().into_iter();
        if !open.is_empty() {
            let s = self.site;
            let binding = s.builder().bind_once("bind", self.id()?, || {
                let op = Bind { symbols: open.iter().map(|_| s.symbol()).collect() };
                let all = list.flatten();
                s.apply(op, &[if open.len() == known.len() { all } else { all.gather(0, s.indices(open)) }]).id()
            })?;
            let Some((Op::Bind(op), _)) = s.term(Ok(binding)).source() else {
                unreachable!("a binder is never folded")
            };
            symbols = op.symbols.into_iter();
        }
        Ok(known.into_iter().filter_map(|dim| dim.or_else(|| symbols.next())).collect())
    }

    /// As [`Self::extents`], for a tensor of one element.
    pub(crate) fn amount(self) -> Result<Dim> {
        require!(self.count()? == 1, "expected one number, found {}", self.ty()?);
        Ok(self.extents()?.remove(0))
    }

    /// As [`Self::extents`], for elements of either sign.
    pub(crate) fn offsets(self) -> Result<Vec<Dim>> {
        let (list, known) = (self.flatten(), self.known_elements()?);
        if let Some(dims) = known.iter().cloned().collect() {
            return Ok(dims);
        }
        let parts = self.site.concat(0, &[list, -list]).max(0.0).extents()?;
        let (positive, negative) = parts.split_at(known.len());
        Ok(itertools::izip!(known, positive, negative).map(|(known, a, b)| known.unwrap_or_else(|| a - b)).collect())
    }

    /// For a list of axes that data decides: whether each of `rank` axes is in it.
    pub(crate) fn marks(self, rank: usize) -> Self {
        self.site.diagonals(&rank.into(), &rank.into()).equal(0.0).gather(0, self.flatten()).reduce(Max, [0], false)
    }

    /// The `count` elements of a vector that `marks` does not mark.
    pub(crate) fn unmarked(self, marks: Self, count: usize) -> Self {
        let order = marks.apply(rtvm_ir::ArgSort { axis: 0, count: count.into(), descending: false });
        self.gather(0, order)
    }

    /// Applies `function` along the axis that the scalar `place` names, which is before the `spared` last axes.
    ///
    /// If data decides the axis, the function sees the others merged into one before and one after it.
    pub(crate) fn along(
        self,
        place: Self,
        spared: usize,
        function: &dyn Fn(Self, usize) -> Result<Self>,
    ) -> Result<Self> {
        let (s, shape) = (self.site, self.shape_of_rank(spared + 1)?);
        let open = shape.len() - spared;
        if let Some(&[place]) = place.as_integers().as_deref() {
            let place = axis(place, shape.len())?;
            require!(place < open, "it cannot work along axis {place} of {}", self.ty()?);
            return function(self, place);
        }
        let (extents, axes) = (s.numbers(&shape[..open]), s.iota(&open.into()));
        let place = place.reshape([]).within(&shape.len().into());
        let groups = [axes.less(place), axes.equal(place), axes.greater(place)];
        let merged = s.concat(0, &groups.map(|group| extents.only_where(group, 1.0).reduce(Prod, [0], true)));
        let merged = merged.provided(place.less(open as f64), "it cannot work along that axis");
        let result = function(self.regroup(0, open, &merged.extents()?), 1)?;
        let restored = result.measure().narrow(0, 1, 1).only_where(groups[1], extents);
        Ok(result.regroup(0, 3, &restored.extents()?))
    }
}
