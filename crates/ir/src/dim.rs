//! Symbolic extents: integer polynomials over named symbols, kept in a normal form so that `==` is meaningful.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

use itertools::Itertools;
use num_integer::gcd;

use crate::text::Quoted;

/// The value of each symbol.
pub type Bindings = BTreeMap<String, usize>;

/// An integer expression. Symbols stand for extents, so they are never negative. Arithmetic saturates.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Dim {
    /// Sorted by factors, with no zero coefficient; `None` rather than empty.
    terms: Option<Arc<Vec<Term>>>,
    constant: i64,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Term {
    /// Sorted.
    factors: Vec<Atom>,
    coefficient: i64,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Atom {
    Symbol(Arc<str>),
    Call(Function, Dim, Dim),
}

/// What a polynomial cannot express.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Function {
    Div,
    Min,
    Max,
    Broadcast,
}

impl Function {
    pub(crate) fn apply(self, a: &Dim, b: &Dim) -> Option<Dim> {
        match self {
            Self::Div => a.checked_div(b),
            Self::Min => Some(a.minimum(b)),
            Self::Max => Some(a.maximum(b)),
            Self::Broadcast => a.broadcast(b),
        }
    }
}

impl Dim {
    pub const ZERO: Self = Self { terms: None, constant: 0 };
    pub const ONE: Self = Self { terms: None, constant: 1 };

    pub fn symbol(name: &str) -> Self {
        Self::atom(Atom::Symbol(name.into()))
    }

    pub fn as_i64(&self) -> Option<i64> {
        self.terms.is_none().then_some(self.constant)
    }

    pub fn as_usize(&self) -> Option<usize> {
        self.as_i64()?.try_into().ok()
    }

    /// The value of an extent in a specialised graph or a task.
    ///
    /// # Panics
    /// If it is symbolic or negative.
    pub fn extent(&self) -> usize {
        self.as_usize().unwrap_or_else(|| panic!("{self} is not a static extent"))
    }

    /// The name, if the expression is one bare symbol.
    pub fn as_symbol(&self) -> Option<&str> {
        match self.as_atom()? {
            Atom::Symbol(name) => Some(name),
            Atom::Call(..) => None,
        }
    }

    /// The names of all symbols in the expression.
    pub fn symbols(&self) -> BTreeSet<&str> {
        let symbols = self.atoms().flat_map(|atom| match atom {
            Atom::Symbol(name) => BTreeSet::from([&**name]),
            Atom::Call(_, a, b) => &a.symbols() | &b.symbols(),
        });
        symbols.collect()
    }

    /// Replaces the bound symbols and keeps the others. `None` if that divides by zero or breaks a broadcast.
    pub fn substitute(&self, bindings: &Bindings) -> Option<Self> {
        if self.terms.is_none() {
            return Some(self.clone());
        }
        let value = |atom: &Atom| match atom {
            Atom::Symbol(name) => Some(bindings.get(&**name).map_or_else(|| Self::atom(atom.clone()), |&n| n.into())),
            Atom::Call(function, a, b) => function.apply(&a.substitute(bindings)?, &b.substitute(bindings)?),
        };
        self.terms().iter().try_fold(Self::from(self.constant), |sum, term| {
            Some(sum + term.factors.iter().map(value).product::<Option<Self>>()? * term.coefficient)
        })
    }

    /// Substitutes in place.
    pub(crate) fn specialise(&mut self, bindings: &Bindings) -> crate::Result<()> {
        if self.terms.is_some() {
            let undefined = || crate::Error::Invalid(format!("the extent {self} is undefined for {bindings:?}"));
            *self = self.substitute(bindings).ok_or_else(undefined)?;
        }
        Ok(())
    }

    /// Division that rounds down.
    ///
    /// # Panics
    /// If `divisor` is not positive.
    pub fn div_floor(&self, divisor: i64) -> Self {
        assert!(divisor > 0, "a divisor is positive");
        let (whole, rest): (Vec<_>, Vec<_>) = self.terms().iter().cloned().partition(|t| t.coefficient % divisor == 0);
        let whole = Self::new(divide_coefficients(whole, divisor), self.constant.div_euclid(divisor));
        if rest.is_empty() {
            return whole;
        }
        let common = rest.iter().fold(divisor, |common, term| gcd(common, term.coefficient.rem_euclid(divisor)));
        let remainder = self.constant.rem_euclid(divisor) / common;
        let rest = Self::new(divide_coefficients(rest, common), 0);
        let divisor = divisor / common;
        // floor((floor(a / b) + r) / d) = floor((a + r b) / (b d)), so a chain of strides stays one division.
        if let Some(Atom::Call(Function::Div, a, b)) = rest.as_atom()
            && let Some(b) = b.as_i64()
            && let Some(both) = b.checked_mul(divisor)
        {
            return whole + (a + remainder * b).div_floor(both);
        }
        whole + Self::atom(Atom::Call(Function::Div, rest + remainder, divisor.into()))
    }

    /// Division that rounds up, by a positive `divisor`.
    pub fn div_ceil(&self, divisor: i64) -> Self {
        (self + (divisor - 1)).div_floor(divisor)
    }

    /// Division that rounds down, cancelling common symbols. `None` if `divisor` is a number below 1.
    pub fn checked_div(&self, divisor: &Self) -> Option<Self> {
        if let Some(divisor) = divisor.as_i64() {
            return (divisor > 0).then(|| self.div_floor(divisor));
        }
        Some(
            self.cancel(divisor)
                .unwrap_or_else(|| Self::atom(Atom::Call(Function::Div, self.clone(), divisor.clone()))),
        )
    }

    pub fn minimum(&self, other: &Self) -> Self {
        self.ordered(other).map_or_else(|| Self::commutative(Function::Min, self, other), |(low, _)| low.clone())
    }

    pub fn maximum(&self, other: &Self) -> Self {
        self.ordered(other).map_or_else(|| Self::commutative(Function::Max, self, other), |(_, high)| high.clone())
    }

    /// The extent that two extents broadcast to; `None` if they never do. Specialising checks what is assumed here.
    pub fn broadcast(&self, other: &Self) -> Option<Self> {
        let includes = |outer: &Self, inner: &Self| match outer.as_atom() {
            Some(Atom::Call(Function::Broadcast, a, b)) => a == inner || b == inner,
            _ => false,
        };
        match (self.as_i64(), other.as_i64()) {
            _ if self == other || includes(self, other) => Some(self.clone()),
            _ if includes(other, self) => Some(other.clone()),
            (Some(1), _) => Some(other.clone()),
            (_, Some(1)) | (Some(_), None) => Some(self.clone()),
            (None, Some(_)) => Some(other.clone()),
            (Some(_), Some(_)) => None,
            (None, None) => Some(Self::commutative(Function::Broadcast, self, other)),
        }
    }

    /// Whether the two are equal for some values of the symbols, as far as can be told.
    pub fn may_equal(&self, other: &Self) -> bool {
        (self - other).as_i64().is_none_or(|difference| difference == 0)
    }

    /// Whether the expression is certainly zero or more.
    pub fn is_non_negative(&self) -> bool {
        let atom = |atom: &Atom| match atom {
            Atom::Symbol(_) | Atom::Call(Function::Broadcast, ..) => true,
            Atom::Call(Function::Max, a, b) => a.is_non_negative() || b.is_non_negative(),
            Atom::Call(Function::Min | Function::Div, a, b) => a.is_non_negative() && b.is_non_negative(),
        };
        self.constant >= 0 && self.terms().iter().all(|term| term.coefficient > 0) && self.atoms().all(atom)
    }

    /// Whether the expression is small enough to go on computing with. Products and nesting grow exponentially.
    pub(crate) fn is_tractable(&self) -> bool {
        const LARGEST: usize = 1024;
        self.size() <= LARGEST
    }

    /// The largest magnitude of the constant and the coefficients.
    pub(crate) fn largest_number(&self) -> u64 {
        self.terms().iter().map(|term| term.coefficient.unsigned_abs()).fold(self.constant.unsigned_abs(), u64::max)
    }

    pub(crate) fn term_count(&self) -> usize {
        (self.terms().len() + usize::from(self.constant != 0)).max(1)
    }

    /// The number of symbols and functions in the expression, written out.
    pub fn size(&self) -> usize {
        let size = |atom: &Atom| if let Atom::Call(_, a, b) = atom { 1 + a.size() + b.size() } else { 1 };
        self.atoms().map(size).sum()
    }

    fn new(mut terms: Vec<Term>, constant: i64) -> Self {
        terms.sort();
        terms.dedup_by(|next, kept| {
            let alike = next.factors == kept.factors;
            if alike {
                kept.coefficient = kept.coefficient.saturating_add(next.coefficient);
            }
            alike
        });
        terms.retain(|term| term.coefficient != 0);
        let constant = if terms.first().is_some_and(|term| term.factors.is_empty()) {
            constant.saturating_add(terms.remove(0).coefficient)
        } else {
            constant
        };
        Self { terms: (!terms.is_empty()).then(|| Arc::new(terms)), constant }
    }

    fn atom(atom: Atom) -> Self {
        Self::new(vec![Term { factors: vec![atom], coefficient: 1 }], 0)
    }

    fn commutative(function: Function, a: &Self, b: &Self) -> Self {
        Self::atom(Atom::Call(function, a.min(b).clone(), a.max(b).clone()))
    }

    fn terms(&self) -> &[Term] {
        self.terms.as_ref().map_or(&[], |terms| terms)
    }

    fn atoms(&self) -> impl Iterator<Item = &Atom> {
        self.terms().iter().flat_map(|term| &term.factors)
    }

    fn all_terms(&self) -> Vec<Term> {
        let constant = (self.constant != 0).then(|| Term { factors: Vec::new(), coefficient: self.constant });
        self.terms().iter().cloned().chain(constant).collect()
    }

    fn as_atom(&self) -> Option<&Atom> {
        match self.terms() {
            [Term { factors, coefficient: 1 }] if self.constant == 0 && factors.len() == 1 => factors.first(),
            _ => None,
        }
    }

    /// The smaller and the larger, if that is the same for all values of the symbols.
    fn ordered<'a>(&'a self, other: &'a Self) -> Option<(&'a Self, &'a Self)> {
        [(self, other), (other, self)].into_iter().find(|&(low, high)| (high - low).is_non_negative())
    }

    /// Long division of polynomials, if it leaves no remainder but that of a numeric factor of `divisor`.
    fn cancel(&self, divisor: &Self) -> Option<Self> {
        let leading = |dim: &Self| {
            dim.all_terms().into_iter().max_by(|a, b| (a.factors.len(), &a.factors).cmp(&(b.factors.len(), &b.factors)))
        };
        let terms = divisor.all_terms();
        let common = terms.iter().fold(0, |common, term| gcd(common, term.coefficient.saturating_abs()));
        let divisor = Self::new(divide_coefficients(terms, common), 0);
        let lead = leading(&divisor)?;
        let (mut quotient, mut rest) = (Self::ZERO, self.clone());
        for _ in 0..2 * self.size() + 2 {
            let Some(mut term) = leading(&rest) else { return Some(quotient.div_floor(common)) };
            for factor in &lead.factors {
                term.factors.remove(term.factors.iter().position(|atom| atom == factor)?);
            }
            if term.coefficient.checked_rem(lead.coefficient)? != 0 {
                return None;
            }
            term.coefficient /= lead.coefficient;
            let step = Self::new(vec![term], 0);
            rest = rest - &step * &divisor;
            quotient = quotient + step;
        }
        None
    }

    fn plus(&self, other: &Self) -> Self {
        let constant = self.constant.saturating_add(other.constant);
        match (&self.terms, &other.terms) {
            (terms, None) | (None, terms) => Self { terms: terms.clone(), constant },
            _ => Self::new([self.terms(), other.terms()].concat(), constant),
        }
    }

    fn minus(&self, other: &Self) -> Self {
        self.plus(&other.times(&Self::from(-1)))
    }

    fn times(&self, other: &Self) -> Self {
        if let (Some(a), Some(b)) = (self.as_i64(), other.as_i64()) {
            return a.saturating_mul(b).into();
        }
        let products = self.all_terms().into_iter().cartesian_product(other.all_terms()).map(|(a, b)| Term {
            factors: a.factors.into_iter().merge(b.factors).collect(),
            coefficient: a.coefficient.saturating_mul(b.coefficient),
        });
        Self::new(products.collect(), 0)
    }
}

fn divide_coefficients(terms: Vec<Term>, divisor: i64) -> Vec<Term> {
    terms.into_iter().map(|term| Term { coefficient: term.coefficient / divisor, ..term }).collect()
}

impl From<i64> for Dim {
    fn from(constant: i64) -> Self {
        Self { terms: None, constant }
    }
}

impl From<i32> for Dim {
    fn from(constant: i32) -> Self {
        i64::from(constant).into()
    }
}

impl From<usize> for Dim {
    fn from(constant: usize) -> Self {
        i64::try_from(constant).unwrap_or(i64::MAX).into()
    }
}

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Self {
        dim.clone()
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $by:ident for $left:ty;)+) => {$(
        impl<R: Into<Dim>> $trait<R> for $left {
            type Output = Dim;

            fn $method(self, right: R) -> Dim {
                self.$by(&right.into())
            }
        }
    )+};
}

arithmetic! {
    Add add plus for Dim;
    Add add plus for &Dim;
    Sub sub minus for Dim;
    Sub sub minus for &Dim;
    Mul mul times for Dim;
    Mul mul times for &Dim;
}

impl Neg for Dim {
    type Output = Self;

    fn neg(self) -> Self {
        Self::ZERO - self
    }
}

impl<R: Into<Dim>> std::iter::Product<R> for Dim {
    fn product<I: Iterator<Item = R>>(factors: I) -> Self {
        factors.fold(Self::ONE, |product, factor| product * factor)
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Symbol(name) => Quoted::word(name).fmt(f),
            Self::Call(function, a, b) => write!(f, "{function}({a},{b})"),
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.terms.is_none() {
            return self.constant.fmt(f);
        }
        for (index, Term { factors, coefficient }) in self.terms().iter().enumerate() {
            match (index, coefficient) {
                (0, 1) => {}
                (_, 1) => f.write_str("+")?,
                (_, -1) => f.write_str("-")?,
                (0, _) => write!(f, "{coefficient}*")?,
                _ => write!(f, "{coefficient:+}*")?,
            }
            write!(f, "{}", factors.iter().format("*"))?;
        }
        if self.constant == 0 { Ok(()) } else { write!(f, "{:+}", self.constant) }
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
