//! The bits of an f32.

pub const SIGN_BIT: u32 = 1 << 31;
pub const MANTISSA_BITS: u32 = 23;
pub const EXPONENT_BIAS: u32 = 127;

/// From here on every f32 is a whole number. Added to a smaller one, it leaves that in the lowest bits.
pub const WHOLE: f32 = (1 << MANTISSA_BITS) as f32;
