//! Transcendental functions, spelled in the IR's own arithmetic so that every back end gives the same bits.
//! Each keeps NaN, and gives its limit at the infinities.

use std::f32::consts::{FRAC_2_SQRT_PI, FRAC_PI_2, LN_2, LOG2_E, PI, SQRT_2, TAU};

use crate::BinaryOp::{Add, Div, Max, Min, Mul, Sub};
use crate::{Builder, Comparison, Expr, UnaryOp, Var};

/// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
const LN_2_PARTS: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];

/// 2 pi in three parts.
const TAU_PARTS: [f32; 3] = [TAU, -1.748_455_5e-7, -6.860_498e-15];

impl Builder {
    /// Coefficients from the constant term up.
    pub fn polynomial(&mut self, x: Var, coefficients: &[f32]) -> Var {
        let ty = self.type_of(x);
        let (&highest, rest) = coefficients.split_last().expect("a polynomial has a term");
        let highest = self.literal(ty, highest);
        rest.iter().rev().fold(highest, |sum, &coefficient| {
            let coefficient = self.literal(ty, coefficient);
            self.fma(sum, x, coefficient)
        })
    }

    pub fn reciprocal(&mut self, x: Var) -> Var {
        let one = self.literal(self.type_of(x), 1.0);
        self.binary(Div, one, x)
    }

    /// Relative error under 2e-7 where the result is a normal number.
    pub fn exp(&mut self, x: Var) -> Var {
        // Past these the result is 0 or infinite anyway.
        let x = self.clamp(x, -104.0, 89.0);
        let (reduced, exponent) = self.less_whole_doublings(x);
        let mantissa = self.polynomial(reduced, &[1.0, 1.0, 2.0, 6.0, 24.0, 120.0, 720.0, 5040.0].map(f32::recip));
        // Scaling in two halves reaches subnormal results and infinity.
        let half = self.with_constant(Mul, exponent, 0.5);
        let half = self.unary(UnaryOp::Floor, half);
        let other_half = self.binary(Sub, exponent, half);
        [half, other_half].into_iter().fold(mantissa, |value, exponent| {
            let power = self.unary(UnaryOp::PowerOfTwo, exponent);
            self.binary(Mul, value, power)
        })
    }

    /// `(reduced, exponent)` such that `exp(x)` is `exp(reduced) * 2^exponent`, with `reduced` within half of ln 2.
    fn less_whole_doublings(&mut self, x: Var) -> (Var, Var) {
        let scaled = self.with_constant(Mul, x, LOG2_E);
        let exponent = self.unary(UnaryOp::Round, scaled);
        (self.minus_multiple(x, exponent, &LN_2_PARTS), exponent)
    }

    /// `x - count * sum(parts)`
    fn minus_multiple(&mut self, x: Var, count: Var, parts: &[f32]) -> Var {
        parts.iter().fold(x, |sum, part| {
            let part = self.literal(self.type_of(x), -part);
            self.fma(count, part, sum)
        })
    }

    /// By a GPU's own instruction, so its last bits are the hardware's. Relative error under `3e-7 + 1e-7 * |x|`.
    pub fn quick_exp(&mut self, x: Var) -> Var {
        let scaled = self.with_constant(Mul, x, LOG2_E);
        self.define(self.type_of(x), Expr::Exp2(scaled))
    }

    /// A shorter [`Builder::exp`] for an `x` that is not positive, with an error under 3e-7 of `exp(0)`.
    pub fn exp_of_negative(&mut self, x: Var) -> Var {
        let scaled = self.with_constant(Mul, x, LOG2_E);
        let scaled = self.with_constant(Max, scaled, -127.0);
        let exponent = self.unary(UnaryOp::Round, scaled);
        let fraction = self.binary(Sub, scaled, exponent);
        // A minimax fit to the power of two on `-0.5..=0.5`.
        let mantissa =
            self.polynomial(fraction, &[1.0, LN_2, 2.402_224_2e-1, 5.550_734e-2, 9.671_52e-3, 1.326_474_6e-3]);
        let power = self.unary(UnaryOp::PowerOfTwo, exponent);
        self.binary(Mul, mantissa, power)
    }

    /// Relative error under 4e-7.
    pub fn log(&mut self, x: Var) -> Var {
        const SUBNORMAL_SHIFT: f32 = 32.0;
        let [zero, one, infinity] = [0.0, 1.0, f32::INFINITY].map(|value| self.literal(self.type_of(x), value));
        // Both ends of the range are moved inward, where the exponent can be negated.
        let [up, down] = [SUBNORMAL_SHIFT, -SUBNORMAL_SHIFT].map(|shift| self.literal(self.type_of(x), shift));
        let shift = self.select((x, Comparison::Less, one), up, down);
        let factor = self.unary(UnaryOp::PowerOfTwo, shift);
        let normal = self.binary(Mul, x, factor);
        let centred = self.with_constant(Mul, normal, SQRT_2);
        let exponent = self.unary(UnaryOp::Exponent, centred);
        let negated = self.unary(UnaryOp::Neg, exponent);
        let power = self.unary(UnaryOp::PowerOfTwo, negated);
        let mantissa = self.binary(Mul, normal, power);
        // log(m) is twice the inverse hyperbolic tangent of (m - 1) / (m + 1).
        let [below, above] = [Sub, Add].map(|op| self.binary(op, mantissa, one));
        let ratio = self.binary(Div, below, above);
        let square = self.binary(Mul, ratio, ratio);
        let series = self.polynomial(square, &[1.0, 3.0, 5.0, 7.0, 9.0].map(|divisor| 2.0 / divisor));
        let fraction = self.binary(Mul, series, ratio);
        let halvings = self.binary(Sub, shift, exponent);
        let finite = self.minus_multiple(fraction, halvings, &LN_2_PARTS);
        let positive = self.select((x, Comparison::Less, infinity), finite, x);
        let [lowest, nan] = [f32::NEG_INFINITY, f32::NAN].map(|value| self.literal(self.type_of(x), value));
        let others = self.select((x, Comparison::Equal, zero), lowest, nan);
        self.select((zero, Comparison::Less, x), positive, others)
    }

    /// `x` times the normal distribution's share below `x`. The error is under `3e-7 * |x|`. Far below zero, where
    /// that says little, it is also under 5e-8 plus 5e-4 of the result.
    pub fn gelu(&mut self, x: Var) -> Var {
        // The root of the share below `-x` is fitted as a ratio of polynomials, which vanishes at the end of its range.
        const END: f32 = 6.25;
        const ABOVE: [f32; 5] = [9.050_967e-2, -1.177_335_3e-2, -9.481_342e-3, 2.583_584_3e-3, -1.825_516_1e-4];
        const BELOW: [f32; 6] = [0.8, 8.708_977e-2, 3.126_875e-2, 2.778_421_9e-2, -3.157_380_3e-3, 1.477_289_4e-3];
        let magnitude = self.unary(UnaryOp::Abs, x);
        let magnitude = self.with_constant(Min, magnitude, END);
        let (factor, past_end) = (self.polynomial(magnitude, &ABOVE), self.with_constant(Sub, magnitude, END));
        let above = self.binary(Mul, factor, past_end);
        let below = self.polynomial(magnitude, &BELOW);
        let root = self.binary(Div, above, below);
        let tail = self.binary(Mul, root, root);
        let loss = self.binary(Mul, tail, magnitude);
        let positive_part = self.with_constant(Max, x, 0.0);
        self.binary(Sub, positive_part, loss)
    }

    /// Relative error under 4e-7 where the result is a normal number.
    pub fn sigmoid(&mut self, x: Var) -> Var {
        // Past these the result is 0 or 1.
        let x = self.clamp(x, -88.0, 20.0);
        let (reduced, exponent) = self.less_whole_doublings(x);
        // exp(r) is (c + r) / (c - r), where c is r * coth(r / 2). So the sigmoid's one division serves both.
        let square = self.binary(Mul, reduced, reduced);
        let even = self.polynomial(square, &[2.0, 1.666_658e-1, -2.763_656e-3]);
        let [above, below] = [Add, Sub].map(|op| self.binary(op, even, reduced));
        let power = self.unary(UnaryOp::PowerOfTwo, exponent);
        let above = self.binary(Mul, above, power);
        let total = self.binary(Add, above, below);
        self.binary(Div, above, total)
    }

    /// Relative error under 1e-6.
    pub fn tanh(&mut self, x: Var) -> Var {
        // A minimax fit in the square of `x`, which has reached 1 at the end of its range.
        const END: f32 = 9.5;
        const ABOVE: [f32; 5] = [1.0, 1.338_100_7e-1, 3.495_565e-3, 2.060_87e-5, 1.335_412_3e-8];
        const BELOW: [f32; 5] = [1.0, 4.671_432_4e-1, 2.587_689_5e-2, 3.285_597_2e-4, 7.776_34e-7];
        let x = self.clamp(x, -END, END);
        let square = self.binary(Mul, x, x);
        let factor = self.polynomial(square, &ABOVE);
        let above = self.binary(Mul, factor, x);
        let below = self.polynomial(square, &BELOW);
        let ratio = self.binary(Div, above, below);
        self.clamp(ratio, -1.0, 1.0)
    }

    fn clamp(&mut self, x: Var, least: f32, greatest: f32) -> Var {
        let raised = self.with_constant(Max, x, least);
        self.with_constant(Min, raised, greatest)
    }

    /// Relative error under 1e-6.
    pub fn erf(&mut self, x: Var) -> Var {
        let magnitude = self.unary(UnaryOp::Abs, x);
        // Abramowitz and Stegun, formula 7.1.26.
        let square = self.binary(Mul, x, x);
        let negated_square = self.unary(UnaryOp::Neg, square);
        let gaussian = self.exp_of_negative(negated_square);
        let denominator = self.polynomial(magnitude, &[1.0, 0.327_591_1]);
        let t = self.reciprocal(denominator);
        let factor = self.polynomial(t, &[0.0, -0.254_829_6, 0.284_496_72, -1.421_413_8, 1.453_152_1, -1.061_405_4]);
        let one = self.literal(self.type_of(x), 1.0);
        let positive = self.fma(factor, gaussian, one);
        let negative = self.unary(UnaryOp::Neg, positive);
        let far = self.select((x, Comparison::Less, magnitude), negative, positive);
        let series = [1.0, -3.0, 10.0, -42.0, 216.0, -1320.0, 9360.0].map(|divisor| FRAC_2_SQRT_PI / divisor);
        // Near zero that subtraction would cancel, and a series in odd powers serves.
        let series = self.polynomial(square, &series);
        let near = self.binary(Mul, series, x);
        let limit = self.literal(self.type_of(x), 0.36);
        self.select((square, Comparison::Less, limit), near, far)
    }

    /// The error is under `5e-7 + 1e-14 * |x|`. Past 1e7, neighbouring operands are a radian apart.
    pub fn sin(&mut self, x: Var) -> Var {
        let angle = self.within_one_turn(x);
        // sin(a) is also sin(pi - a) and sin(-pi - a), and the middle one of the three is within a quarter turn.
        let [above, below] = [PI, -PI].map(|half_turn| self.polynomial(angle, &[half_turn, -1.0]));
        let folded = self.binary(Min, angle, above);
        let folded = self.binary(Max, folded, below);
        self.sin_within_a_quarter_turn(folded)
    }

    /// The error is that of [`Builder::sin`].
    pub fn cos(&mut self, x: Var) -> Var {
        let angle = self.within_one_turn(x);
        let magnitude = self.unary(UnaryOp::Abs, angle);
        let complement = self.polynomial(magnitude, &[FRAC_PI_2, -1.0]);
        self.sin_within_a_quarter_turn(complement)
    }

    /// The same angle in `-PI..=PI`. The second reduction mends the first one's count of turns, which is rounded.
    fn within_one_turn(&mut self, x: Var) -> Var {
        let reduced = (0..2).fold(x, |angle, _| {
            let turns = self.with_constant(Mul, angle, TAU.recip());
            let turns = self.unary(UnaryOp::Round, turns);
            self.minus_multiple(angle, turns, &TAU_PARTS)
        });
        self.clamp(reduced, -PI, PI)
    }

    fn sin_within_a_quarter_turn(&mut self, x: Var) -> Var {
        let square = self.binary(Mul, x, x);
        let series = self.polynomial(square, &[1.0, -6.0, 120.0, -5040.0, 362_880.0, -39_916_800.0].map(f32::recip));
        self.binary(Mul, series, x)
    }
}
