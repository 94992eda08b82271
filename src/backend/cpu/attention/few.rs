//! Attention's products for one row at a time, as in decoding. Vectors run along the head.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

/// A head is taken in runs of this length, padded with zeros.
pub(super) const RUN: usize = 32;

/// Fills the start of `scores` with the products of `query` with `keys`, which are a multiple of sixteen.
#[inline(always)]
pub(super) fn dots<S: Simd, const PITCH: usize>(
    simd: S,
    query: &[f32],
    keys: &[[f32; PITCH]],
    scores: &mut [f32],
) {
    match S::f32s::LEN {
        16 => dots_by::<S, PITCH, 16>(simd, query, keys, scores),
        8 => dots_by::<S, PITCH, 8>(simd, query, keys, scores),
        _ => dots_by::<S, PITCH, 4>(simd, query, keys, scores),
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the indices pick registers")]
fn dots_by<S: Simd, const PITCH: usize, const LANES: usize>(
    simd: S,
    query: &[f32],
    keys: &[[f32; PITCH]],
    scores: &mut [f32],
) {
    for (keys, scores) in keys.as_chunks::<LANES>().0.iter().zip(scores.as_chunks_mut::<LANES>().0) {
        let mut sums = [S::f32s::splat(simd, 0.0); LANES];
        for (at, query) in (0..PITCH / LANES).zip(query.as_chunks::<LANES>().0) {
            let query = S::f32s::from_slice(simd, query);
            for key in 0..LANES {
                sums[key] = S::f32s::from_slice(simd, &keys[key].as_chunks::<LANES>().0[at])
                    .mul_add(query, sums[key]);
            }
        }
        sum_each::<S>(&mut sums).store_slice(scores);
    }
}

/// The sum of each of the vectors, which are as many as the lanes.
#[inline(always)]
pub(super) fn sum_each<S: Simd>(vectors: &mut [S::f32s]) -> S::f32s {
    // Each round adds neighbouring lanes, and halves the vectors.
    for round in 1..=S::f32s::LEN.ilog2() {
        for i in 0..S::f32s::LEN >> round {
            let (even, odd) = vectors[2 * i].deinterleave(vectors[2 * i + 1]);
            vectors[i] = even + odd;
        }
    }
    vectors[0]
}

/// Multiplies `sums` by `fade`, and adds `values` times their `weights`.
#[inline(always)]
pub(super) fn add_weighted<S: Simd, const PITCH: usize>(
    simd: S,
    weights: &[f32],
    values: &[[f32; PITCH]],
    fade: f32,
    sums: &mut [f32],
) {
    for (run, sums) in (0..PITCH / RUN).zip(sums.as_chunks_mut::<RUN>().0) {
        // Two for the even keys and two for the odd ones, so that no multiply-add waits long for the last.
        let mut running = [[f32x16::splat(simd, 0.0); 2]; 2];
        let (pairs, last) = weights.as_chunks::<2>();
        for (weights, values) in pairs.iter().zip(values.as_chunks::<2>().0) {
            add_run(simd, weights[0], &values[0].as_chunks().0[run], &mut running[0]);
            add_run(simd, weights[1], &values[1].as_chunks().0[run], &mut running[1]);
        }
        if let [weight] = *last {
            add_run(simd, weight, &values[weights.len() - 1].as_chunks().0[run], &mut running[0]);
        }
        for (half, sums) in sums.as_chunks_mut().0.iter_mut().enumerate() {
            f32x16::load_array_ref(simd, sums)
                .mul_add(fade, running[0][half] + running[1][half])
                .store_array(sums);
        }
    }
}

#[inline(always)]
fn add_run<S: Simd>(simd: S, weight: f32, values: &[f32; RUN], [low, high]: &mut [f32x16<S>; 2]) {
    *low = f32x16::from_slice(simd, &values[..16]).mul_add(weight, *low);
    *high = f32x16::from_slice(simd, &values[16..]).mul_add(weight, *high);
}
