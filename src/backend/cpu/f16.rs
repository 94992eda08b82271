//! Converts f16, eight values at a time. AVX2 and NEON have instructions for it. Wasm and SSE have none, so there
//! it is done on the bits, without branches.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i16x8, i32x8, u16x8};

/// How many values a loop widens at once: few enough that its reads, its arithmetic and its writes overlap, and
/// enough that the compiler vectorises the arithmetic.
pub(super) const RUN: usize = 32;

/// The difference between the exponent biases of f32 and f16, as a factor.
pub(super) const REBIAS: f32 = (1_u128 << 112) as f32;

/// Whether this instruction set converts f16 by itself.
#[inline(always)]
pub(super) fn is_native<S: Simd>(simd: S) -> bool {
    hardware::widen(simd, [0; 8]).is_some()
}

/// The even and the odd values of `bits`, divided by [`REBIAS`], in half the instructions that `widen` takes
/// without hardware. Infinity and NaN come out finite.
#[inline(always)]
pub(super) fn split_unbiased<S: Simd>(bits: S::u16s) -> [S::f32s; 2] {
    // Shifting spreads the sign over the three bits by which f32's exponent is wider.
    const KEPT: i32 = 0x8fff_e000_u32 as i32;
    let words: S::i32s = bits.bitcast();
    [(words << 16 >> 3 & KEPT).bitcast(), (words >> 3 & KEPT).bitcast()]
}

/// Widens `from` into `to`, which is as long.
#[inline(always)]
pub(super) fn widen<S: Simd>(simd: S, from: &[u16], to: &mut [f32]) {
    let (from, last_from) = from.as_chunks::<8>();
    let (to, last_to) = to.as_chunks_mut::<8>();
    for (from, to) in from.iter().zip(to) {
        widen_eight(u16x8::load_array_ref(simd, from)).store_array(to);
    }
    for (&from, to) in last_from.iter().zip(last_to) {
        *to = widen_eight(u16x8::splat(simd, from))[0];
    }
}

/// Rounds `from` into `to`, which is as long, and gives how many finite values became infinite.
#[inline(always)]
pub(super) fn narrow<S: Simd>(simd: S, from: &[f32], to: &mut [u16]) -> u32 {
    let whole = from.len() / 8 * 8;
    let mut overflows = narrow_whole(simd, from, to).reduce_sum();
    for (&from, to) in from[whole..].iter().zip(&mut to[whole..]) {
        let values = f32x8::splat(simd, from);
        *to = narrow_eight(values)[0];
        overflows += overflowing(values)[0];
    }
    overflows as u32
}

/// `narrow` for the whole eights, with a count for each lane.
#[inline(always)]
fn narrow_whole<S: Simd>(simd: S, from: &[f32], to: &mut [u16]) -> i32x8<S> {
    let mut overflows = i32x8::splat(simd, 0);
    for (from, to) in from.as_chunks().0.iter().zip(to.as_chunks_mut().0) {
        let values = f32x8::load_array_ref(simd, from);
        narrow_eight(values).store_array(to);
        overflows += overflowing(values);
    }
    overflows
}

/// Fills `results` with `function` of the operands' values, and gives how many finite results became infinite.
#[inline(always)]
pub(super) fn map<S: Simd>(
    simd: S,
    operands: [&[u16]; 3],
    results: &mut [u16],
    function: impl Fn(f32, f32, f32) -> f32,
) -> u32 {
    // A last short run is padded with zeros, of which no op makes an overflow. The loop then knows every length.
    let (whole, rest) = results.as_chunks_mut::<RUN>();
    let padded = operands.map(|operand| pad(&operand[whole.len() * RUN..][..rest.len()]));
    let mut last = [[0; RUN]];
    let last_count = usize::from(!rest.is_empty());
    let mut overflows = i32x8::splat(simd, 0);
    for ([a, b, c], results) in
        [(operands, whole), (padded.each_ref().map(|run| &run[..]), &mut last[..last_count])]
    {
        let runs = a.as_chunks::<RUN>().0.iter().zip(b.as_chunks::<RUN>().0).zip(c.as_chunks::<RUN>().0);
        for (((a, b), c), results) in runs.zip(results) {
            let [mut first, mut second, mut third, mut values] = [[0.0; RUN]; 4];
            widen(simd, a, &mut first);
            widen(simd, b, &mut second);
            widen(simd, c, &mut third);
            for lane in 0..RUN {
                values[lane] = function(first[lane], second[lane], third[lane]);
            }
            overflows += narrow_whole(simd, &values, results);
        }
    }
    rest.copy_from_slice(&last[0][..rest.len()]);
    overflows.reduce_sum() as u32
}

#[inline(always)]
fn pad(values: &[u16]) -> [u16; RUN] {
    let mut padded = [0; RUN];
    padded[..values.len()].copy_from_slice(values);
    padded
}

/// One for each finite value that f16 makes infinite, and otherwise zero.
#[inline(always)]
fn overflowing<S: Simd>(values: f32x8<S>) -> i32x8<S> {
    let size = values.abs();
    (size.simd_ge(65_520.0) & size.simd_lt(f32::INFINITY)).to_vector() & 1
}

#[inline(always)]
fn widen_eight<S: Simd>(bits: u16x8<S>) -> f32x8<S> {
    let simd = bits.simd;
    if let Some(values) = hardware::widen(simd, bits.to_array()) {
        return f32x8::load_array(simd, values);
    }
    // The upper and the lower half of each f32, with f16's exponent in its place. Scaling then corrects the bias,
    // and normalises subnormals. Infinity and NaN get the largest exponent, which scaling keeps.
    let special = (bits & 0x7c00).simd_eq(0x7c00).to_vector() & 0x7000;
    let upper: u16x8<S> = ((bits.bitcast::<i16x8<S>>() >> 3) & !0x7000 | special).bitcast();
    let (first, second) = (bits << 13).interleave(upper);
    first.combine(second).bitcast::<f32x8<S>>() * REBIAS
}

/// To nearest, ties to even. A NaN keeps its upper bits and becomes quiet, as it does in hardware.
#[inline(always)]
fn narrow_eight<S: Simd>(values: f32x8<S>) -> u16x8<S> {
    let simd = values.simd;
    if let Some(bits) = hardware::narrow(simd, values.to_array()) {
        return u16x8::load_array(simd, bits);
    }
    let size: i32x8<S> = values.abs().bitcast();
    let upper = size >> 13;
    let normal = ((size + (upper & 1) + (0xfff - (112 << 23))) >> 13).min(0x7c00);
    // The last bit of 0.5 is worth 2^-24, a subnormal's step, so this sum does the rounding.
    let subnormal = (values.abs() + 0.5).bitcast::<i32x8<S>>() - 0.5_f32.to_bits() as i32;
    let finite = size.simd_lt(113 << 23).select(subnormal, normal);
    let rounded = size.simd_gt(0x7f80_0000).select(upper & 0x3ff | 0x7e00, finite);
    // With its sign spread upwards, each result is in the range of i16.
    let (first, second) = (rounded | (values.bitcast::<i32x8<S>>() >> 16) & !0x7fff).split();
    first.saturating_narrow(second).bitcast()
}

/// Each gives `None` on an instruction set that cannot. That is known when `S` is, so it costs no branch.
#[cfg(target_arch = "x86_64")]
mod hardware {
    use std::arch::asm;
    use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};

    use bytemuck::cast;
    use fearless_simd::{Simd, kernel};

    #[inline(always)]
    pub fn widen<S: Simd>(simd: S, bits: [u16; 8]) -> Option<[f32; 8]> {
        kernel!(
            #[inline(always)]
            fn convert(avx2: Avx2, bits: [u16; 8]) -> [f32; 8] {
                let mut values = _mm256_cvtph_ps(cast(bits));
                // If the compiler sees that these were f16, it compares and rounds them as such, one at a time.
                // SAFETY: there is no instruction, so nothing is read or changed.
                unsafe {
                    asm!("/* {} */", inout(ymm_reg) values, options(pure, nomem, nostack, preserves_flags))
                };
                cast(values)
            }
        );
        Some(convert(simd.level().as_avx2()?, bits))
    }

    #[inline(always)]
    pub fn narrow<S: Simd>(simd: S, values: [f32; 8]) -> Option<[u16; 8]> {
        kernel!(
            #[inline(always)]
            fn convert(avx2: Avx2, values: [f32; 8]) -> [u16; 8] {
                cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(values)))
            }
        );
        Some(convert(simd.level().as_avx2()?, values))
    }
}

#[cfg(target_arch = "aarch64")]
mod hardware {
    use std::arch::aarch64::*;

    use fearless_simd::prelude::*;
    use fearless_simd::{f32x4, f32x8, kernel, u16x8};

    #[inline(always)]
    pub fn widen<S: Simd>(simd: S, bits: [u16; 8]) -> Option<[f32; 8]> {
        kernel!(
            #[inline(always)]
            fn convert(neon: Neon, bits: [u16; 8]) -> [f32; 8] {
                let bits: uint16x8_t = u16x8::load_array(neon, bits).into();
                let first: f32x4<_> = vcvt_f32_f16(vreinterpret_f16_u16(vget_low_u16(bits))).simd_into(neon);
                let second: f32x4<_> =
                    vcvt_f32_f16(vreinterpret_f16_u16(vget_high_u16(bits))).simd_into(neon);
                first.combine(second).to_array()
            }
        );
        Some(convert(simd.level().as_neon()?, bits))
    }

    #[inline(always)]
    pub fn narrow<S: Simd>(simd: S, values: [f32; 8]) -> Option<[u16; 8]> {
        kernel!(
            #[inline(always)]
            fn convert(neon: Neon, values: [f32; 8]) -> [u16; 8] {
                let (first, second) = f32x8::load_array(neon, values).split();
                let first = vreinterpret_u16_f16(vcvt_f16_f32(first.into()));
                let second = vreinterpret_u16_f16(vcvt_f16_f32(second.into()));
                let bits: u16x8<_> = vcombine_u16(first, second).simd_into(neon);
                bits.to_array()
            }
        );
        Some(convert(simd.level().as_neon()?, values))
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod hardware {
    #[inline(always)]
    pub fn widen<S>(_: S, _: [u16; 8]) -> Option<[f32; 8]> {
        None
    }

    #[inline(always)]
    pub fn narrow<S>(_: S, _: [f32; 8]) -> Option<[u16; 8]> {
        None
    }
}
