//! Writing kernels. The builder knows the range of every index, and leaves out the arithmetic, masks and branches
//! that those ranges decide, so a template states the general case and pays only for what its shapes need.

use crate::{
    Access, BinaryOp, Buffer, BufferId, Comparison, Condition, Expr, Index, IndexOp, Kernel, Mask, Memory, Scalar,
    Stmt, Type, UnaryOp, Var,
};

const LOCAL_ALIGNMENT: usize = 128;
/// Room for most kernels' open bodies, since statements are large to move.
const OPEN_STATEMENTS: usize = 512;

/// The least and greatest value of an index.
type Range = (i64, i64);

pub struct Builder {
    kernel: Kernel,
    /// The statements of the bodies being written, outermost first.
    open: Vec<Stmt>,
    /// Index arithmetic that is still in scope, to be used again.
    computed: Vec<(Expr, Var)>,
    /// Set while the outermost body of one of [`Builder::interleave`]'s pieces is being written.
    piece: Option<Piece>,
}

struct Piece {
    /// Where its statements start among the open ones.
    start: usize,
    /// Those of all the pieces so far, each with the turn that it is defined ahead of.
    literals: Vec<(usize, Expr, Var)>,
}

impl Builder {
    pub fn new(name: impl Into<String>, items: usize, threads: usize) -> Builder {
        let (name, buffers, vars, ranges, body) = (name.into(), vec![], vec![], vec![], vec![]);
        let kernel = Kernel { name, buffers, vars, ranges, extents: 0, items, threads, resident: None, body };
        Builder { kernel, open: Vec::with_capacity(OPEN_STATEMENTS), computed: vec![], piece: None }
    }

    pub fn finish(mut self) -> Kernel {
        self.kernel.body = self.open;
        self.kernel
    }

    pub fn buffer(&mut self, name: impl Into<String>, element: Scalar, len: usize, memory: Memory) -> BufferId {
        self.kernel.buffers.push(Buffer { name: name.into(), element, len, memory, constant: false });
        BufferId(self.kernel.buffers.len() as u32 - 1)
    }

    /// The same memory, as elements of another type.
    pub fn alias(&mut self, buffer: BufferId, element: Scalar) -> BufferId {
        let original = self.kernel.buffer(buffer);
        if original.element == element {
            return buffer;
        }
        let len = original.len * original.element.bytes() / element.bytes();
        let is_it = |known: &Buffer| (known.memory, known.element, known.len) == (original.memory, element, len);
        if let Some(at) = self.kernel.buffers.iter().position(is_it) {
            return BufferId(at as u32);
        }
        let name = format!("{}_{element}", original.name);
        self.kernel.buffers.push(Buffer { name, element, len, ..*original });
        BufferId(self.kernel.buffers.len() as u32 - 1)
    }

    /// Promises that no kernel ever writes the buffer.
    pub fn mark_constant(&mut self, buffer: BufferId) {
        self.kernel.buffers[buffer.0 as usize].constant = true;
    }

    pub fn len_of(&self, buffer: BufferId) -> usize {
        self.kernel.buffer(buffer).len
    }

    pub fn element_of(&self, buffer: BufferId) -> Scalar {
        self.kernel.buffer(buffer).element
    }

    /// Sets [`Kernel::resident`].
    pub fn keep_resident(&mut self, items: usize) {
        self.kernel.resident = Some(items);
    }

    /// A buffer private to the work item.
    pub fn local(&mut self, name: impl Into<String>, element: Scalar, len: usize) -> BufferId {
        let offset = self.kernel.local_bytes().next_multiple_of(LOCAL_ALIGNMENT);
        self.buffer(name, element, len, Memory::Local { offset })
    }

    pub fn type_of(&self, var: Var) -> Type {
        self.kernel.type_of(var)
    }

    pub fn push(&mut self, statement: Stmt) {
        self.open.push(statement);
    }

    pub(crate) fn declare(&mut self, ty: Type, range: Range) -> Var {
        self.kernel.vars.push(ty);
        self.kernel.ranges.push(range);
        Var(self.kernel.vars.len() as u32 - 1)
    }

    pub fn define(&mut self, ty: Type, value: Expr) -> Var {
        let var = self.declare(ty, (0, 0));
        self.push(Stmt::Let(var, value));
        var
    }

    pub fn set(&mut self, var: Var, value: Expr) {
        self.push(Stmt::Set(var, value));
    }

    fn body(&mut self, write: impl FnOnce(&mut Builder)) -> Vec<Stmt> {
        let (in_scope, start, piece) = (self.computed.len(), self.open.len(), self.piece.take());
        write(self);
        self.piece = piece;
        self.computed.truncate(in_scope);
        self.open.split_off(start)
    }
}

/// Indices.
impl Builder {
    /// The least and greatest value that `index` can take.
    pub fn range(&self, index: &Index) -> Range {
        self.kernel.range(index)
    }

    fn define_index(&mut self, value: Expr, range: Range) -> Index {
        if range.0 == range.1 {
            return range.0.into();
        }
        if let Some((_, var)) = self.computed.iter().find(|(known, _)| *known == value) {
            return (*var).into();
        }
        let var = self.declare(Type::INDEX, range);
        self.computed.push((value.clone(), var));
        self.push(Stmt::Let(var, value));
        var.into()
    }

    pub fn item(&mut self) -> Index {
        self.define_index(Expr::Item, (0, self.kernel.items as i64 - 1))
    }

    pub fn thread(&mut self) -> Index {
        self.define_index(Expr::Thread, (0, self.kernel.threads as i64 - 1))
    }

    /// A further run-time extent, which the caller keeps within `0..=most`.
    pub fn extent(&mut self, most: usize) -> Index {
        self.kernel.extents += 1;
        self.define_index(Expr::Extent(self.kernel.extents - 1), (0, most as i64))
    }

    /// See [`Expr::LoadIndex`]. No kernel may write the buffer while this one runs.
    pub fn load_index(&mut self, buffer: BufferId, index: Index, bound: usize) -> Index {
        let bound = bound as i64;
        self.define_index(Expr::LoadIndex { buffer, index, bound }, (-bound, bound))
    }

    pub fn product(&mut self, a: &Index, b: &Index) -> Index {
        match (a.as_constant(), b.as_constant()) {
            (Some(a), _) => b * a,
            (_, Some(b)) => a * b,
            _ => {
                let ((a0, a1), (b0, b1)) = (self.range(a), self.range(b));
                let mut corners = [(a0, b0), (a0, b1), (a1, b0), (a1, b1)].map(|(a, b)| a.saturating_mul(b));
                corners.sort_unstable();
                self.define_index(Expr::Index(IndexOp::Mul, a.clone(), b.clone()), (corners[0], corners[3]))
            }
        }
    }

    /// `dividend` as `whole * divisor + rest`, with a `rest` that is never negative where the dividend is not.
    fn split(&self, dividend: &Index, divisor: i64) -> (Index, Index) {
        let (whole, rest) = dividend.split_multiples(divisor);
        if self.range(&rest).0 >= 0 { (whole, rest) } else { (0.into(), dividend.clone()) }
    }

    /// `dividend` as `(high, unit, low)`: it is `high * unit + low`, where `low` is in `0..unit`, and `unit` is as
    /// large a factor of `divisor` as can be found. Only `high` then needs dividing, and alignment stays in sight.
    fn digits(&self, dividend: &Index, divisor: i64) -> (Index, i64, Index) {
        let units = dividend.terms().iter().map(|term| gcd(divisor, term.1.abs()));
        let common = units.clone().fold(divisor, gcd);
        let fits = |&unit: &i64| matches!(self.range(&dividend.split_multiples(unit).1), (0.., high) if high < unit);
        let unit = units.filter(fits).fold(common, i64::max);
        let (high, low) = dividend.split_multiples(unit);
        (high, unit, low)
    }

    /// The quotient of an index that is not negative.
    pub fn quotient(&mut self, dividend: &Index, divisor: usize) -> Index {
        let (whole, rest) = self.split(dividend, divisor as i64);
        let (rest, unit, _) = self.digits(&rest, divisor as i64);
        let (divisor, (low, high)) = (divisor as i64 / unit, self.range(&rest));
        if divisor == 1 {
            return whole + rest;
        }
        let range = (low.max(0) / divisor, high.max(0) / divisor);
        whole + self.define_index(Expr::Index(IndexOp::Div, rest, divisor.into()), range)
    }

    /// The remainder of an index that is not negative.
    pub fn remainder(&mut self, dividend: &Index, divisor: usize) -> Index {
        let (_, rest) = self.split(dividend, divisor as i64);
        let (rest, unit, last_digit) = self.digits(&rest, divisor as i64);
        let (divisor, (low, high)) = (divisor as i64 / unit, self.range(&rest));
        if low >= 0 && low / divisor == high / divisor {
            return (rest - low / divisor * divisor) * unit + last_digit;
        }
        self.define_index(Expr::Index(IndexOp::Rem, rest, divisor.into()), (0, divisor - 1)) * unit + last_digit
    }

    /// The dividend and divisor, if the variable is in scope and the result of `op` by a constant.
    fn division(&self, op: IndexOp, var: Var) -> Option<(&Index, i64)> {
        match self.computed.iter().find(|(_, known)| *known == var)? {
            (Expr::Index(found, dividend, divisor), _) if *found == op => Some((dividend, divisor.as_constant()?)),
            _ => None,
        }
    }

    /// The same index, with each quotient and remainder that add up to their dividend replaced by it.
    pub fn rejoined(&self, index: Index) -> Index {
        let rejoin = |&(low, scale): &(Var, i64)| {
            let parts @ (dividend, divisor) = self.division(IndexOp::Rem, low)?;
            let is_high = |term: &&(Var, i64)| self.division(IndexOp::Div, term.0) == Some(parts);
            let &(high, _) = index.terms().iter().find(is_high).filter(|term| term.1 == scale * divisor)?;
            Some(&index + (dividend - low - Index::from(high) * divisor) * scale)
        };
        index.terms().iter().find_map(rejoin).map_or_else(|| index.clone(), |simpler| self.rejoined(simpler))
    }

    /// True when `index` is less than `end`. A quotient is tested by its dividend, which may spare the division.
    pub fn below(&self, index: &Index, end: i64) -> Condition {
        if let &[(var, 1)] = index.terms()
            && let Some((dividend, divisor)) = self.division(IndexOp::Div, var)
        {
            return self.below(dividend, (end - index.constant()) * divisor);
        }
        index.below(end)
    }

    /// The coordinates of a row-major position in a box of these extents.
    pub fn unflatten(&mut self, position: &Index, extents: &[usize]) -> Vec<Index> {
        let mut coordinates = vec![position.clone(); extents.len()];
        for axis in (1..extents.len()).rev() {
            let rest = coordinates[axis].clone();
            coordinates[axis] = self.remainder(&rest, extents[axis]);
            coordinates[axis - 1] = self.quotient(&rest, extents[axis]);
        }
        coordinates
    }

    pub fn least(&mut self, a: impl Into<Index>, b: impl Into<Index>) -> Index {
        self.extreme(IndexOp::Min, a.into(), b.into())
    }

    pub fn greatest(&mut self, a: impl Into<Index>, b: impl Into<Index>) -> Index {
        self.extreme(IndexOp::Max, a.into(), b.into())
    }

    fn extreme(&mut self, op: IndexOp, a: Index, b: Index) -> Index {
        let (low, high) = self.range(&(&a - &b));
        if high <= 0 || low >= 0 {
            return if (high <= 0) == (op == IndexOp::Min) { a } else { b };
        }
        let pick = if op == IndexOp::Min { i64::min } else { i64::max };
        let (of_a, of_b) = (self.range(&a), self.range(&b));
        self.define_index(Expr::Index(op, a, b), (pick(of_a.0, of_b.0), pick(of_a.1, of_b.1)))
    }

    /// The exclusive or of two indices that are not negative.
    pub fn xor(&mut self, a: &Index, b: &Index) -> Index {
        match (a.as_constant(), b.as_constant()) {
            (Some(a), Some(b)) => (a ^ b).into(),
            (Some(0), _) => b.clone(),
            (_, Some(0)) => a.clone(),
            _ => {
                let bound = (self.range(a).1.max(self.range(b).1) as u64 + 1).next_power_of_two();
                self.define_index(Expr::Index(IndexOp::Xor, a.clone(), b.clone()), (0, bound as i64 - 1))
            }
        }
    }

    /// What is left of a condition to test at run time, or `None` if it never holds.
    pub fn undecided(&self, mut condition: Condition) -> Option<Condition> {
        condition.0.retain(|index| self.range(index).0 < 0);
        condition.0.iter().all(|index| self.range(index).1 >= 0).then_some(condition)
    }
}

/// Control flow.
impl Builder {
    /// Runs `write`'s statements for each counter value in `start..end`.
    pub fn for_range(
        &mut self,
        start: impl Into<Index>,
        end: impl Into<Index>,
        write: impl FnOnce(&mut Builder, Index),
    ) {
        let (start, end) = (start.into(), end.into());
        match self.range(&(&end - &start)) {
            (_, ..=0) => {}
            (1, 1) => write(self, start),
            _ => {
                let counter = self.declare(Type::INDEX, (self.range(&start).0, self.range(&end).1 - 1));
                let body = self.body(|builder| write(builder, counter.into()));
                self.push(Stmt::For { counter, start, end, body });
            }
        }
    }

    pub fn repeat(&mut self, count: impl Into<Index>, write: impl FnOnce(&mut Builder, Index)) {
        self.for_range(0, count, write);
    }

    /// Like [`Builder::repeat`], with `factor` copies of the body in each trip and the rest written out after.
    pub fn repeat_unrolled(&mut self, count: usize, factor: usize, mut write: impl FnMut(&mut Builder, Index)) {
        self.repeat(count / factor, |builder, trip| (0..factor).for_each(|i| write(builder, &trip * factor + i)));
        (count - count % factor..count).for_each(|i| write(self, i.into()));
    }

    pub fn branch(
        &mut self,
        condition: Condition,
        then: impl FnOnce(&mut Builder),
        otherwise: impl FnOnce(&mut Builder),
    ) {
        match self.undecided(condition) {
            None => otherwise(self),
            Some(condition) if condition.0.is_empty() => then(self),
            Some(condition) => {
                let (then, otherwise) = (self.body(then), self.body(otherwise));
                self.push(Stmt::If { condition, then, otherwise });
            }
        }
    }

    /// Writes independent pieces of code with their statements taking turns. A long chain of dependent steps leaves a
    /// core idle, since it looks too few instructions ahead to reach the next chain.
    pub fn interleave<T>(&mut self, pieces: impl IntoIterator<Item = T>, mut write: impl FnMut(&mut Builder, T)) {
        let (mut bodies, mut literals) = (vec![], vec![]);
        for piece in pieces {
            let body = self.body(|builder| {
                builder.piece = Some(Piece { start: builder.open.len(), literals: std::mem::take(&mut literals) });
                write(builder, piece);
                literals = builder.piece.take().expect("inner bodies put it back").literals;
            });
            bodies.push(body.into_iter());
        }
        literals.sort_by_key(|literal| literal.0);
        let mut literals = literals.into_iter().peekable();
        for turn in 0..=bodies.iter().map(|body| body.len()).max().unwrap_or(0) {
            while let Some((_, value, var)) = literals.next_if(|literal| literal.0 == turn) {
                self.push(Stmt::Let(var, value));
            }
            bodies.iter_mut().filter_map(Iterator::next).for_each(|statement| self.push(statement));
        }
    }

    pub fn when(&mut self, condition: Condition, then: impl FnOnce(&mut Builder)) {
        self.branch(condition, then, |_| {});
    }
}

/// Vectors.
impl Builder {
    /// The access with its mask simplified, or `None` if it never touches memory.
    fn reachable(&self, access: Access, lanes: usize) -> Option<Access> {
        let mask = match access.mask {
            Mask::First(count) => match self.range(&count) {
                (_, ..=0) => return None,
                (low, _) if low >= lanes as i64 => Mask::All,
                _ => Mask::First(count),
            },
            Mask::If(condition) => match self.undecided(condition)? {
                condition if condition.0.is_empty() => Mask::All,
                condition => Mask::If(condition),
            },
            Mask::All => Mask::All,
        };
        Some(Access { mask, ..access })
    }

    /// The expression that loads so many lanes, for [`Builder::set`].
    pub fn loading(&self, lanes: usize, access: Access) -> Expr {
        self.reachable(access, lanes).map_or(Expr::Constant(0.0), Expr::Load)
    }

    pub fn load(&mut self, ty: Type, access: Access) -> Var {
        self.define(ty, self.loading(ty.lanes, access))
    }

    pub fn store(&mut self, access: Access, value: Var) {
        if let Some(access) = self.reachable(access, self.type_of(value).lanes) {
            self.push(Stmt::Store(access, value));
        }
    }

    /// See [`Stmt::StartCopy`].
    pub fn start_copy(&mut self, to: Access, from: Access, reused: bool) {
        let Some(to) = self.reachable(to, 1) else { return };
        let never = from.buffer.at(0).masked(Mask::If(Index::from(0).below(0)));
        let from = self.reachable(from, 1).unwrap_or(never);
        self.push(Stmt::StartCopy { to: Box::new(to), from: Box::new(from), reused });
    }

    /// A vector of the numbered lanes of other variables, rounded to `scalar`.
    pub fn lanes(&mut self, scalar: Scalar, lanes: impl IntoIterator<Item = (Var, usize)>) -> Var {
        let lanes: Vec<_> = lanes.into_iter().collect();
        self.define(Type { scalar, lanes: lanes.len() }, Expr::Lanes(lanes))
    }

    /// All lanes of the variables, one after another, rounded to `scalar`.
    pub fn join(&mut self, scalar: Scalar, parts: &[Var]) -> Var {
        if let &[only] = parts
            && self.type_of(only).scalar == scalar
        {
            return only;
        }
        let lanes = parts.iter().flat_map(|&part| (0..self.type_of(part).lanes).map(move |lane| (part, lane)));
        let lanes: Vec<_> = lanes.collect();
        self.lanes(scalar, lanes)
    }

    pub fn choose(&mut self, condition: Condition, then: Var, otherwise: Var) -> Var {
        match self.undecided(condition) {
            None => otherwise,
            Some(condition) if condition.0.is_empty() => then,
            Some(condition) => self.define(self.type_of(then), Expr::Choose(condition, then, otherwise)),
        }
    }

    /// `value` if the condition holds, else `otherwise` in every lane.
    pub fn only_if(&mut self, condition: Condition, value: Var, otherwise: f32) -> Var {
        let otherwise = self.constant(self.type_of(value), otherwise);
        self.choose(condition, value, otherwise)
    }

    pub fn constant(&mut self, ty: Type, value: f32) -> Var {
        self.define(ty, Expr::Constant(value))
    }

    /// A constant that is never overwritten, so that interleaved pieces can share it.
    pub fn literal(&mut self, ty: Type, value: f32) -> Var {
        let Some(mut piece) = self.piece.take() else { return self.constant(ty, value) };
        let turn = self.open.len() - piece.start;
        let is_same = |(at, known, var): &&(usize, Expr, Var)| {
            *at == turn
                && matches!(known, Expr::Constant(known) if known.to_bits() == value.to_bits())
                && self.type_of(*var) == ty
        };
        let known = piece.literals.iter().find(is_same).map(|literal| literal.2);
        let var = known.unwrap_or_else(|| {
            let var = self.declare(ty, (0, 0));
            piece.literals.push((turn, Expr::Constant(value), var));
            var
        });
        self.piece = Some(piece);
        var
    }

    pub fn unary(&mut self, op: UnaryOp, x: Var) -> Var {
        self.define(self.type_of(x), Expr::Unary(op, x))
    }

    pub fn binary(&mut self, op: BinaryOp, a: Var, b: Var) -> Var {
        self.define(self.type_of(a), Expr::Binary(op, a, b))
    }

    /// `a op constant`.
    pub fn with_constant(&mut self, op: BinaryOp, a: Var, constant: f32) -> Var {
        let constant = self.literal(self.type_of(a), constant);
        self.binary(op, a, constant)
    }

    pub fn fma(&mut self, a: Var, b: Var, c: Var) -> Var {
        self.define(self.type_of(a), Expr::Fma(a, b, c))
    }

    pub fn select(&mut self, (left, comparison, right): (Var, Comparison, Var), then: Var, otherwise: Var) -> Var {
        self.define(self.type_of(then), Expr::Select { comparison, left, right, then, otherwise })
    }
}

pub fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
