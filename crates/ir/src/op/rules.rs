//! What shape rules are written with.

use crate::error::ensure;
use crate::{DType, Error, Result, TensorType};

/// Implements equality and hashing through a key, for attributes that hold floats.
macro_rules! by_bits {
    ($type:ty: |$op:ident| $key:expr) => {
        impl $type {
            fn key(&self) -> impl Eq + std::hash::Hash {
                let $op = self;
                $key
            }
        }

        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                self.key() == other.key()
            }
        }

        impl Eq for $type {}

        impl std::hash::Hash for $type {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                self.key().hash(state);
            }
        }
    };
}
pub(super) use by_bits;

/// A fixed number of operand types.
pub(super) type Operands<'a, const N: usize> = [&'a TensorType; N];

/// The operands' types in the form that a rule takes: [`Operands`], or the slice itself.
pub(super) fn operands<'a, 'b, T: Arity<'a, 'b>>(inputs: &'b [&'a TensorType]) -> Result<T> {
    T::check(inputs)
}

pub(super) trait Arity<'a, 'b>: Sized {
    fn check(inputs: &'b [&'a TensorType]) -> Result<Self>;
}

impl<'a, const N: usize> Arity<'a, '_> for Operands<'a, N> {
    fn check(inputs: &[&'a TensorType]) -> Result<Self> {
        inputs.try_into().map_err(|_| Error::Invalid(format!("expected {N} operands, found {}", inputs.len())))
    }
}

impl<'a, 'b> Arity<'a, 'b> for &'b [&'a TensorType] {
    fn check(inputs: Self) -> Result<Self> {
        Ok(inputs)
    }
}

/// What a rule gives: one type, or several.
pub(super) trait Results {
    fn listed(self) -> Vec<TensorType>;
}

impl Results for TensorType {
    fn listed(self) -> Vec<TensorType> {
        vec![self]
    }
}

impl Results for Vec<TensorType> {
    fn listed(self) -> Self {
        self
    }
}

pub(super) fn check_same_dtype(a: &TensorType, b: &TensorType) -> Result<()> {
    ensure!(a.dtype == b.dtype, "expected operands of one element type, found {a} and {b}");
    Ok(())
}

pub(super) fn check_numeric(x: &TensorType) -> Result<()> {
    ensure!(x.dtype != DType::Bool, "expected numbers, found {x}");
    Ok(())
}

pub(super) fn check_float(x: &TensorType) -> Result<()> {
    ensure!(x.dtype.is_float(), "expected floating-point numbers, found {x}");
    Ok(())
}

pub(super) fn check_integer(x: &TensorType) -> Result<()> {
    ensure!(x.dtype.is_integer(), "expected integers, found {x}");
    Ok(())
}

pub(super) fn check_axis(axis: usize, x: &TensorType) -> Result<()> {
    ensure!(axis < x.rank(), "{x} has no axis {axis}");
    Ok(())
}

pub(super) fn check_bool(x: &TensorType) -> Result<()> {
    ensure!(x.dtype == DType::Bool, "expected booleans, found {x}");
    Ok(())
}
