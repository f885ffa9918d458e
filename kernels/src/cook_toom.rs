//! The transforms of Winograd's F(m, r), from the points that the polynomials are evaluated at: some pairs `±p`, zero
//! if the count needs it, and infinity. Pairs share most of their arithmetic.

use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

use rtvm_kir::{BinaryOp, Builder, Expr, Scalar, Type, Var};

#[derive(Clone)]
pub struct CookToom {
    /// The outputs of one tile along one axis.
    outputs: usize,
    taps: usize,
    /// In the order of the transformed values: zero if it is used, then `p` and `-p` for each pair. Infinity follows.
    points: Vec<f64>,
    /// What the weights' matrix is multiplied by, and so the results along each axis.
    gain: f64,
    /// What its last row is divided by again, which the output transform makes up for.
    last_row_divisor: f64,
}

impl CookToom {
    /// Longer transforms round too much.
    pub const MOST_INPUTS: usize = 8;

    /// Of two or more outputs and taps.
    pub fn new(outputs: usize, taps: usize) -> CookToom {
        // Points whose magnitudes balance around one round least.
        let pairs: &[f64] = match outputs + taps - 1 {
            3 | 4 => &[1.0],
            5 => &[0.5, 1.5],
            6 => &[FRAC_1_SQRT_2, SQRT_2],
            7 => &[0.375, 1.0, 2.0],
            _ => &[0.5, 1.0, 2.0],
        };
        Self::at(outputs, taps, pairs)
    }

    /// For three taps, with transforms of whole numbers that keep bytes within 16 bits. `outputs` is 2 or 4.
    pub fn of_integers(outputs: usize) -> CookToom {
        match outputs {
            2 => CookToom { gain: 2.0, ..Self::at(2, 3, &[1.0]) },
            _ => CookToom { gain: 24.0, last_row_divisor: 2.0, ..Self::at(4, 3, &[1.0, 2.0]) },
        }
    }

    fn at(outputs: usize, taps: usize, pairs: &[f64]) -> CookToom {
        let zero = (outputs + taps - 1).is_multiple_of(2).then_some(0.0);
        let points = zero.into_iter().chain(pairs.iter().flat_map(|&point| [point, -point])).collect();
        CookToom { outputs, taps, points, gain: 1.0, last_row_divisor: 1.0 }
    }

    /// The gain of both axes together, as `(odd, power of two)`.
    pub fn gain(&self) -> (u32, u32) {
        let gain = (self.gain * self.gain) as u32;
        (gain >> gain.trailing_zeros(), 1 << gain.trailing_zeros())
    }

    /// An integer result without the gain, as fp32. Sums wrap, so the odd factor goes by its inverse modulo 2^32, and
    /// only the power of two takes up range.
    pub fn without_gain(&self, b: &mut Builder, mut sum: Var) -> Var {
        let (ty, (odd, power)) = (b.type_of(sum), self.gain());
        if odd > 1 {
            // Each of Newton's steps doubles the bits that are right.
            let inverse = (0..4).fold(odd, |x, _| x.wrapping_mul(2u32.wrapping_sub(odd.wrapping_mul(x))));
            sum = b.define(ty, Expr::Scale(sum, inverse.cast_signed()));
        }
        let result = b.define(Type::f32(ty.lanes), Expr::ToFloat(sum));
        b.with_constant(BinaryOp::Mul, result, (power as f32).recip())
    }

    /// The inputs of one tile along one axis, and so the number of transformed values.
    pub fn inputs(&self) -> usize {
        self.points.len() + 1
    }

    /// The matrix that transforms the taps along one axis, row by row.
    pub fn weights_matrix(&self) -> Vec<Vec<f32>> {
        let row = |&point: &f64| {
            let scale: f64 = self.points.iter().filter(|&&other| other != point).map(|other| point - other).product();
            (0..self.taps).map(|tap| (self.gain * point.powi(tap as i32) / scale) as f32).collect()
        };
        let at_infinity = [vec![0.0; self.taps - 1], vec![(self.gain / self.last_row_divisor) as f32]].concat();
        self.points.iter().map(row).chain([at_infinity]).collect()
    }

    /// The coefficients, from the constant term up, of the monic polynomial whose roots are the chosen points.
    fn vanishing_at(&self, chosen: impl Fn(f64) -> bool) -> Vec<f64> {
        self.points.iter().filter(|&&point| chosen(point)).fold(vec![1.0], |product, root| {
            let shifted = [0.0].into_iter().chain(product.iter().copied());
            shifted.zip(product.iter().chain(&[0.0])).map(|(higher, lower)| higher - root * lower).collect()
        })
    }

    pub fn transform_input(&self, b: &mut Builder, inputs: &[Var], mut store: impl FnMut(&mut Builder, usize, Var)) {
        let apply = |b: &mut Builder, coefficients: &[f64], values: &[Var]| {
            combination(b, coefficients.iter().copied().zip(values.iter().copied()).collect())
        };
        for (at, &point) in self.points.iter().enumerate().filter(|(_, point)| **point >= 0.0) {
            let others = self.vanishing_at(|other| other.abs() != point);
            let low = apply(b, &others, inputs);
            if point == 0.0 {
                store(b, at, low);
                continue;
            }
            let high = apply(b, &others, &inputs[1..]);
            for (at, point) in [(at, point), (at + 1, -point)] {
                let value = combination(b, vec![(1.0, high), (point, low)]);
                store(b, at, value);
            }
        }
        let at_infinity = apply(b, &self.vanishing_at(|_| true), inputs);
        store(b, self.points.len(), at_infinity);
    }

    pub fn transform_output(&self, b: &mut Builder, products: &[Var], mut store: impl FnMut(&mut Builder, usize, Var)) {
        // A point's share of the even outputs and of the odd ones.
        let shares = self.points.iter().enumerate().filter(|(_, point)| **point >= 0.0).map(|(at, &point)| {
            let pair = |op| b.binary(op, products[at], products[at + 1]);
            (point, if point == 0.0 { [products[at]; 2] } else { [BinaryOp::Add, BinaryOp::Sub].map(pair) })
        });
        let shares: Vec<_> = shares.collect();
        for output in 0..self.outputs {
            let mut terms: Vec<_> =
                shares.iter().map(|(point, by)| (point.powi(output as i32), by[output % 2])).collect();
            terms.extend((output == self.outputs - 1).then_some((self.last_row_divisor, products[self.points.len()])));
            let value = combination(b, terms);
            store(b, output, value);
        }
    }
}

/// The sum of the products, with no instruction spent on a coefficient of zero or one.
pub fn combination(b: &mut Builder, mut terms: Vec<(f64, Var)>) -> Var {
    let is = |coefficient: f64, value: f64| (coefficient - value).abs() < 1e-12;
    terms.retain(|&(coefficient, _)| !is(coefficient, 0.0));
    let first = match terms.iter().position(|&(coefficient, _)| is(coefficient, 1.0)) {
        Some(at) => terms.remove(at).1,
        None => {
            let (coefficient, value) = terms.remove(0);
            b.with_constant(BinaryOp::Mul, value, coefficient as f32)
        }
    };
    terms.into_iter().fold(first, |sum, (coefficient, value)| match coefficient {
        _ if is(coefficient, 1.0) => b.binary(BinaryOp::Add, sum, value),
        _ if is(coefficient, -1.0) => b.binary(BinaryOp::Sub, sum, value),
        _ if b.type_of(value).scalar == Scalar::I32 => {
            let product = b.define(b.type_of(value), Expr::Scale(value, coefficient as i32));
            b.binary(BinaryOp::Add, sum, product)
        }
        _ => {
            let coefficient = b.constant(b.type_of(value), coefficient as f32);
            b.fma(coefficient, value, sum)
        }
    })
}
