//! The four types that arithmetic is done in.
//!
//! Operands are widened to one of them and results narrowed again. That is exact for integers, which wrap, and gives
//! half-precision floats an `f32` accumulator.

use rtvm_ir::{DType, Element, Tensor};

use crate::cast;

pub(crate) trait Number: Element {
    const ZERO: Self;
    const ONE: Self;

    fn from_count(count: usize) -> Self;
    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    /// Callers refuse integer division by zero beforehand.
    fn div(self, other: Self) -> Self;
    fn rem(self, other: Self) -> Self;
    fn pow(self, exponent: Self) -> Self;
    fn neg(self) -> Self;
    fn abs(self) -> Self;
    /// A key that orders as the numbers do, with NaN the largest.
    fn rank(self) -> u64;

    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    fn maximum(self, other: Self) -> Self {
        if self > other || self.is_nan() { self } else { other }
    }

    fn minimum(self, other: Self) -> Self {
        if self < other || self.is_nan() { self } else { other }
    }
}

macro_rules! methods {
    ($($name:ident($($argument:ident),+) = $body:expr;)+) => {$(
        #[inline]
        fn $name(self $(, $argument: Self)+) -> Self {
            ($body)(self $(, $argument)+)
        }
    )+};
}

macro_rules! float {
    ($type:ty) => {
        impl Number for $type {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;

            methods! {
                add(other) = std::ops::Add::add;
                sub(other) = std::ops::Sub::sub;
                mul(other) = std::ops::Mul::mul;
                div(other) = std::ops::Div::div;
                rem(other) = std::ops::Rem::rem;
                pow(exponent) = libm::Libm::<Self>::pow;
            }

            fn from_count(count: usize) -> Self {
                count as Self
            }

            fn neg(self) -> Self {
                -self
            }

            fn abs(self) -> Self {
                <$type>::abs(self)
            }

            #[inline]
            fn rank(self) -> u64 {
                // Adding zero makes the two zeros one.
                let bits = (f64::from(self) + 0.0).to_bits();
                let flipped = (bits as i64 >> 63) as u64 | 1 << 63;
                if self.is_nan() { u64::MAX } else { bits ^ flipped }
            }
        }
    };
}

macro_rules! integer {
    ($type:ty) => {
        impl Number for $type {
            const ZERO: Self = 0;
            const ONE: Self = 1;

            methods! {
                add(other) = Self::wrapping_add;
                sub(other) = Self::wrapping_sub;
                mul(other) = Self::wrapping_mul;
                div(other) = Self::wrapping_div;
                rem(other) = Self::wrapping_rem;
                pow(exponent) = |base, exponent| integer_power(i128::from(base), i128::from(exponent)) as Self;
            }

            fn from_count(count: usize) -> Self {
                count as Self
            }

            fn neg(self) -> Self {
                self.wrapping_neg()
            }

            fn abs(self) -> Self {
                i128::from(self).unsigned_abs() as Self
            }

            #[inline]
            fn rank(self) -> u64 {
                self.abs_diff(Self::MIN)
            }
        }
    };
}

float!(f32);
float!(f64);
integer!(i64);
integer!(u64);

/// Wraps. A negative exponent gives the truncated reciprocal.
fn integer_power(base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    (0..u64::BITS).rev().fold(1, |power: i128, bit| {
        power.wrapping_mul(power).wrapping_mul(if exponent >> bit & 1 == 1 { base } else { 1 })
    })
}

/// The type that arithmetic on `dtype` is done in.
pub(crate) fn arithmetic_type(dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::BF16 | DType::F32 => DType::F32,
        DType::F64 => DType::F64,
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => DType::I64,
        DType::U8 | DType::U16 | DType::U32 | DType::U64 | DType::Bool => DType::U64,
    }
}

/// `x` in its [`arithmetic_type`].
pub(crate) fn widened(x: &Tensor) -> Tensor {
    cast(x, arithmetic_type(x.dtype()))
}

/// Evaluates the body with `$T` naming the [`Number`] that is the [`arithmetic_type`] of `$dtype`.
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $crate::number::arithmetic_type($dtype) {
            rtvm_ir::DType::F32 => with_number!(@ $T = f32, $body),
            rtvm_ir::DType::F64 => with_number!(@ $T = f64, $body),
            rtvm_ir::DType::I64 => with_number!(@ $T = i64, $body),
            _ => with_number!(@ $T = u64, $body),
        }
    };
    (@ $T:ident = $type:ty, $body:expr) => {{
        type $T = $type;
        $body
    }};
}
pub(crate) use with_number;
