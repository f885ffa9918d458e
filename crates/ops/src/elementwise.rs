//! Operators that work on each element alone.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use rtvm_ir::{BinaryOp, CompareOp, DType, Element, Tensor, UnaryOp, with_element};

use crate::convert::map;
use crate::number::{Number, arithmetic_type, widened, with_number};
use crate::reindex::expand;
use crate::{Error, Result, cast};

pub(crate) fn unary(op: UnaryOp, x: &Tensor) -> Tensor {
    let real: fn(f64) -> f64 = match op {
        UnaryOp::Not => return map(x, |x: bool| !x),
        UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Relu | UnaryOp::Sign => {
            return with_number!(x.dtype(), T => map(&widened(x), exact_function::<T>(op)));
        }
        UnaryOp::Sqrt => f64::sqrt,
        UnaryOp::Reciprocal => f64::recip,
        UnaryOp::Exp => f64::exp,
        UnaryOp::Log => f64::ln,
        UnaryOp::Sigmoid => |x| 1.0 / (1.0 + (-x).exp()),
        UnaryOp::Tanh => f64::tanh,
        UnaryOp::Erf => libm::erf,
        UnaryOp::Floor => f64::floor,
        UnaryOp::Ceil => f64::ceil,
        UnaryOp::Round => f64::round_ties_even,
        UnaryOp::Gelu => |x| 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
        UnaryOp::GeluTanh => |x| 0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)).tanh()),
        UnaryOp::Sin => f64::sin,
        UnaryOp::Cos => f64::cos,
        UnaryOp::Tan => f64::tan,
        UnaryOp::Asin => f64::asin,
        UnaryOp::Acos => f64::acos,
        UnaryOp::Atan => f64::atan,
        UnaryOp::Sinh => f64::sinh,
        UnaryOp::Cosh => f64::cosh,
        UnaryOp::Asinh => f64::asinh,
        UnaryOp::Acosh => f64::acosh,
        UnaryOp::Atanh => f64::atanh,
    };
    map(&cast(x, DType::F64), real)
}

/// The unary operators that integers have too.
fn exact_function<T: Number>(op: UnaryOp) -> fn(T) -> T {
    match op {
        UnaryOp::Neg => T::neg,
        UnaryOp::Abs => T::abs,
        UnaryOp::Relu => |x| x.maximum(T::ZERO),
        _ => |x| {
            if x == T::ZERO || x.is_nan() {
                x
            } else if x > T::ZERO {
                T::ONE
            } else {
                T::ONE.neg()
            }
        },
    }
}

pub(crate) fn binary(op: BinaryOp, a: &Tensor, b: &Tensor, shape: &[usize]) -> Result<Tensor> {
    if matches!(op, BinaryOp::Div | BinaryOp::Mod | BinaryOp::Rem)
        && b.dtype().is_integer()
        && b.to_f64_vec().contains(&0.0)
    {
        return Err(Error::DivisionByZero);
    }
    let bitwise: Option<fn(u64, u64) -> u64> = match op {
        BinaryOp::BitAnd => Some(|a, b| a & b),
        BinaryOp::BitOr => Some(|a, b| a | b),
        BinaryOp::BitXor => Some(|a, b| a ^ b),
        BinaryOp::ShiftLeft => Some(|a, b| a.unbounded_shl(b.min(64) as u32)),
        BinaryOp::ShiftRight if arithmetic_type(a.dtype()) == DType::I64 => Some(|a, b| (a as i64 >> b.min(63)) as u64),
        BinaryOp::ShiftRight => Some(|a, b| a.unbounded_shr(b.min(64) as u32)),
        _ => None,
    };
    if let Some(function) = bitwise {
        return Ok(zip(a, b, shape, function));
    }
    // Only the exponent of Pow can be of another type than its base.
    let dtype = match (a.dtype(), b.dtype()) {
        (a, b) if a == b => a,
        (a, b) if a.is_integer() && b.is_integer() => DType::I64,
        _ => DType::F64,
    };
    Ok(with_number!(dtype, T => arithmetic::<T>(op, a, b, shape)))
}

/// Each quick operator has a loop of its own, where a call would be most of the time.
fn arithmetic<T: Number>(op: BinaryOp, a: &Tensor, b: &Tensor, shape: &[usize]) -> Tensor {
    let slow: fn(T, T) -> T = match op {
        BinaryOp::Add => return zip(a, b, shape, T::add),
        BinaryOp::Sub => return zip(a, b, shape, T::sub),
        BinaryOp::Mul => return zip(a, b, shape, T::mul),
        BinaryOp::Max | BinaryOp::Or => return zip(a, b, shape, T::maximum),
        BinaryOp::Min | BinaryOp::And => return zip(a, b, shape, T::minimum),
        BinaryOp::Div => T::div,
        BinaryOp::Pow => T::pow,
        BinaryOp::Rem => T::rem,
        BinaryOp::Mod => |a, b| match a.rem(b) {
            // A zero takes the divisor's sign too.
            rest if rest == T::ZERO => {
                if b < T::ZERO {
                    T::ZERO.neg()
                } else {
                    T::ZERO
                }
            }
            rest if (rest < T::ZERO) != (b < T::ZERO) => rest.add(b),
            rest => rest,
        },
        _ => unreachable!("{op:?} works on bits"),
    };
    zip(a, b, shape, slow)
}

pub(crate) fn compare(op: CompareOp, a: &Tensor, b: &Tensor, shape: &[usize]) -> Tensor {
    match op {
        CompareOp::Equal => with_number!(a.dtype(), T => zip(a, b, shape, |a: T, b| a == b)),
        CompareOp::Less => with_number!(a.dtype(), T => zip(a, b, shape, |a: T, b| a < b)),
        CompareOp::LessEqual => with_number!(a.dtype(), T => zip(a, b, shape, |a: T, b| a <= b)),
        CompareOp::Greater => compare(CompareOp::Less, b, a, shape),
        CompareOp::GreaterEqual => compare(CompareOp::LessEqual, b, a, shape),
    }
}

fn zip<T: Number, R: Element>(a: &Tensor, b: &Tensor, shape: &[usize], function: impl Fn(T, T) -> R) -> Tensor {
    let len: usize = shape.iter().product();
    let [a, b] = [a, b].map(|x| match cast(x, T::DTYPE) {
        x if x.len() == 1 || x.len() == len => x,
        x => expand(&x, shape),
    });
    let results = match (a.as_slice(), b.as_slice()) {
        (&[a], &[b]) => vec![function(a, b); len],
        (a, &[b]) => a.iter().map(|&a| function(a, b)).collect(),
        (&[a], b) => b.iter().map(|&b| function(a, b)).collect(),
        (a, b) => a.iter().zip(b).map(|(&a, &b)| function(a, b)).collect(),
    };
    Tensor::from_vec(shape, results)
}

pub(crate) fn select(operands: [&Tensor; 3], shape: &[usize]) -> Tensor {
    let [condition, if_true, if_false] = operands.map(|x| expand(x, shape));
    with_element!(if_true.dtype(), T => {
        let choices = if_true.as_slice::<T>().iter().zip(if_false.as_slice());
        let chosen = condition.as_slice::<bool>().iter().zip(choices).map(|(&c, (&a, &b))| if c { a } else { b });
        Tensor::from_vec(shape, chosen.collect())
    })
}
