//! Elementary functions without branches or calls, so that loops over them vectorise.
//! `shaders/lib/special.wgsl` has their twins.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E, SQRT_2};

/// c[0] + c[1]·x + c[2]·x² + …
#[inline(always)]
fn polynomial<const N: usize>(x: f32, c: [f32; N]) -> f32 {
    let mut sum = c[N - 1];
    for i in (0..N - 1).rev() {
        sum = sum * x + c[i];
    }
    sum
}

/// ln 2 in two parts, the first so short that its product with an exponent is exact.
const LN_2: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];

#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    // Adding this leaves the nearest integer in the low bits.
    const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
    let bounded = x.clamp(-87.0, 89.0);
    let shifted = bounded * LOG2_E + ROUNDER;
    let n = shifted - ROUNDER;
    let r = bounded - n * LN_2[0] - n * LN_2[1];
    // Twice the series and half the power of two, as 2^128 has no f32.
    let series = polynomial(r, [2.0, 2.0, 1.0, 1.0 / 3.0, 1.0 / 12.0, 1.0 / 60.0, 1.0 / 360.0, 1.0 / 2520.0]);
    let power = f32::from_bits(shifted.to_bits().wrapping_add(126) << 23);
    // Results near the subnormals are flushed, as on a GPU: arithmetic on those is very slow.
    if x < -86.5 { 0.0 } else { series * power }
}

#[inline(always)]
pub(super) fn log(x: f32) -> f32 {
    let (scaled, bias) = if x < f32::MIN_POSITIVE { (x * (1 << 23) as f32, 23) } else { (x, 0) };
    // x = 2^e · m with m between √½ and √2; then ln m = 2 atanh((m − 1) / (m + 1)).
    let e = scaled.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let m = f32::from_bits(scaled.to_bits().wrapping_sub((e << 23) as u32));
    let s = (m - 1.0) / (m + 1.0);
    let e = e.wrapping_sub(bias) as f32;
    let series = s * polynomial(s * s, [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    let special = if x == 0.0 { f32::NEG_INFINITY } else { x.sqrt() };
    if x > 0.0 && x < f32::INFINITY { e * LN_2[1] + series + e * LN_2[0] } else { special }
}

#[inline(always)]
pub(super) fn sigmoid(x: f32) -> f32 {
    let e = exp(-x.abs());
    (if x >= 0.0 { 1.0 } else { e }) / (1.0 + e)
}

#[inline(always)]
pub(super) fn silu(x: f32) -> f32 {
    x * sigmoid(x)
}

#[inline(always)]
pub(super) fn tanh(x: f32) -> f32 {
    let e = exp(-2.0 * x.abs());
    let series = x * polynomial(x * x, [1.0, -1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0, 62.0 / 2835.0]);
    if x.abs() < 0.25 { series } else { ((1.0 - e) / (1.0 + e)).copysign(x) }
}

/// The standard normal distribution function, with a small relative error even far into the lower tail.
#[inline(always)]
pub(super) fn normal_cdf(x: f32) -> f32 {
    #[rustfmt::skip]
    const FIT: [f32; 10] = [
        -0.671_794_07, 1.345_285_2, 0.189_368_54, -0.375_043, -0.157_772_74,
        0.279_045_58, 0.110_659_25, -0.262_314_24, -0.040_302_016, 0.157_751_01,
    ];
    let z = x.abs() * FRAC_1_SQRT_2;
    let t = 1.0 / (1.0 + 0.5 * z);
    let tail = 0.5 * t * exp(polynomial(t - 0.5, FIT) - z * z);
    if x < 0.0 { tail } else { 1.0 - tail }
}

/// Near zero, a difference from one would lose the digits.
#[inline(always)]
pub(super) fn exp_m1(x: f32) -> f32 {
    let terms = [1.0, 0.5, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0, 1.0 / 40320.0];
    if x.abs() < 0.5 { x * polynomial(x, terms) } else { exp(x) - 1.0 }
}

/// The quotient makes up for what the sum has rounded away.
#[inline(always)]
pub(super) fn log_1p(x: f32) -> f32 {
    let sum = 1.0 + x;
    if sum == 1.0 || x == f32::INFINITY { x } else { log(sum) * (x / (sum - 1.0)) }
}

#[inline(always)]
pub(super) fn erfc(x: f32) -> f32 {
    2.0 * normal_cdf(-SQRT_2 * x)
}

#[inline(always)]
pub(super) fn erf(x: f32) -> f32 {
    let series = polynomial(x * x, [1.0, -1.0 / 3.0, 0.1, -1.0 / 42.0, 1.0 / 216.0, -1.0 / 1320.0]);
    if x.abs() < 0.5 { FRAC_2_SQRT_PI * x * series } else { (1.0 - erfc(x.abs())).copysign(x) }
}

/// Unlike `f32::max`, these keep a NaN.
#[inline(always)]
pub(super) fn larger(a: f32, b: f32) -> f32 {
    if (b > a) | b.is_nan() { b } else { a }
}

#[inline(always)]
pub(super) fn smaller(a: f32, b: f32) -> f32 {
    if (b < a) | b.is_nan() { b } else { a }
}

/// 2√(2/π)
pub(super) const GELU_SCALE: f32 = 1.595_769;

/// Twice the argument of tanh in GELU's tanh form, which is then x · sigmoid(this).
#[inline(always)]
pub(super) fn gelu_tanh_argument(x: f32) -> f32 {
    GELU_SCALE * (x + 0.044_715 * x * x * x)
}

/// Σ a·b, in sixteen running sums.
#[inline(always)]
pub(super) fn dot<S: fearless_simd::Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    use fearless_simd::f32x16;
    use fearless_simd::prelude::*;
    let (a, a_rest) = a.as_chunks::<16>();
    let (b, b_rest) = b.as_chunks::<16>();
    let mut sums = f32x16::splat(simd, 0.0);
    for (a, b) in a.iter().zip(b) {
        sums = f32x16::load_array_ref(simd, a).mul_add(f32x16::load_array_ref(simd, b), sums);
    }
    a_rest.iter().zip(b_rest).fold(sums.reduce_sum(), |sum, (a, b)| sum + a * b)
}
