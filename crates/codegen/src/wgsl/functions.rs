//! The functions that shaders call. A shader compiler may assume that no float is NaN or infinite, and may round to 16
//! bits as it likes; so whatever depends on those is done on the bits.

use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Function {
    FromBits,
    IsNan,
    RoundToF16,
    RoundToBf16,
    FloatOfLong,
    SaturateLong,
}

impl Function {
    pub fn calls(self) -> Option<Function> {
        matches!(self, Self::RoundToF16 | Self::RoundToBf16).then_some(Self::IsNan)
    }

    pub fn text(self) -> String {
        format!("\nfn {self}{}\n", self.parts().1)
    }

    fn parts(self) -> (&'static str, &'static str) {
        match self {
            Self::FromBits => ("from_bits", "(bits: u32) -> f32 { return bitcast<f32>(bits); }"),
            Self::IsNan => ("is_nan", "(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }"),
            Self::RoundToF16 => (
                "round_to_f16",
                "(x: f32) -> f32 {
  let bits = bitcast<u32>(x);
  let rounded = (bits + 0xfffu + ((bits >> 13u) & 1u)) & 0xffffe000u;
  let overflows = (rounded & 0x7fffffffu) >= 0x47800000u;
  let number = select(rounded, (bits & 0x80000000u) | 0x7f800000u, overflows);
  return bitcast<f32>(select(number, 0x7fc00000u, is_nan(x)));
}",
            ),
            Self::RoundToBf16 => (
                "round_to_bf16",
                "(x: f32) -> f32 {
  let bits = bitcast<u32>(x);
  return bitcast<f32>(select((bits + 0x7fffu + ((bits >> 16u) & 1u)) & 0xffff0000u, 0x7fc00000u, is_nan(x)));
}",
            ),
            // The top 32 bits of the magnitude are converted, with the lowest set if any below it is.
            Self::FloatOfLong => (
                "float_of_long",
                "(low_word: u32, high_word: u32) -> f32 {
  let is_negative = high_word >= 0x80000000u;
  let low = select(low_word, 0u - low_word, is_negative);
  let high = select(high_word, ~high_word + u32(low_word == 0u), is_negative);
  let zeros = countLeadingZeros(high | 1u);
  let top = (high << zeros) | ((low >> 1u) >> (31u - zeros)) | u32((low << zeros) != 0u);
  let magnitude = select(f32(top) * bitcast<f32>((159u - zeros) << 23u), f32(low), high == 0u);
  return select(magnitude, -magnitude, is_negative);
}",
            ),
            Self::SaturateLong => (
                "saturate_long",
                "(low_word: u32, high_word: u32) -> i32 {
  let low = bitcast<i32>(low_word);
  let high = bitcast<i32>(high_word);
  return select((high >> 31u) ^ 0x7fffffff, low, high == (low >> 31u));
}",
            ),
        }
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.parts().0)
    }
}

/// A kernel's shuffle through workgroup memory, which all of its threads must reach together.
pub fn exchange(kernel: &str, threads: usize) -> String {
    format!(
        "var<workgroup> {kernel}_offers: array<u32, {threads}>;
fn {kernel}_exchange(offer: u32, thread: u32, other: u32) -> u32 {{
  workgroupBarrier();
  {kernel}_offers[thread] = offer;
  workgroupBarrier();
  return {kernel}_offers[other];
}}
"
    )
}
