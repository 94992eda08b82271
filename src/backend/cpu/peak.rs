//! Work that nothing but the processor and its memory limit.

use bytemuck::cast_slice;
use fearless_simd::prelude::*;
use fearless_simd::{dispatch, u32x16};

use super::memory::{LOOKAHEAD, STREAMS, prefetch};
use super::view::{Input, Output};
use crate::kernels::{PEAK_BLOCK, PEAK_CHAINS, PEAK_READS, Peak};

pub(super) fn peak(p: &Peak, x: Option<Input>, mut y: Output) {
    let level = y.level;
    y.for_chunks(p.len as usize, 16 * PEAK_BLOCK, |start, mut y| match x {
        Some(x) => {
            let words = &cast_slice(x.bytes)[start * PEAK_READS..][..y.len() * PEAK_READS];
            dispatch!(level, simd => read(simd, words, bytemuck::cast_slice_mut(y.bytes)));
        }
        None => dispatch!(level, simd => multiply_add(simd, p, start, &mut y)),
    });
}

#[inline(always)]
fn read<S: Simd>(simd: S, words: &[u32], y: &mut [u32]) {
    let lines = words.as_chunks::<16>().0;
    let y = y.as_chunks_mut::<16>().0;
    let share = lines.len() / STREAMS;
    let turns = PEAK_READS / STREAMS;
    for (i, y) in y.iter_mut().enumerate() {
        let mut all = u32x16::splat(simd, 0);
        for line in i * turns..(i + 1) * turns {
            for stream in 0..STREAMS {
                let line = &lines[stream * share + line];
                prefetch(line.as_ptr().wrapping_byte_add(LOOKAHEAD));
                all ^= u32x16::load_array_ref(simd, line);
            }
        }
        all.store_array(y);
    }
}

#[inline(always)]
fn multiply_add<S: Simd>(simd: S, p: &Peak, start: usize, y: &mut Output) {
    // Enough chains to keep every pipe busy, and few enough for the registers.
    const AT_ONCE: usize = if cfg!(target_arch = "aarch64") { 24 } else { 12 };
    let [factor, term] = [p.factor, p.term].map(|value| S::f32s::splat(simd, value));
    for at in (0..y.len()).step_by(S::f32s::LEN) {
        let index = S::f32s::from_fn(simd, |lane| (start + at + lane) as f32);
        let mut total = S::f32s::splat(simd, 0.0);
        for first in (0..PEAK_CHAINS).step_by(AT_ONCE) {
            let mut chains: [_; AT_ONCE] = std::array::from_fn(|chain| index + (first + chain) as f32);
            for _ in 0..p.turns {
                for chain in &mut chains {
                    *chain = chain.mul_add(factor, term);
                }
            }
            for chain in chains {
                total += chain;
            }
        }
        y.store(at, total.as_slice());
    }
}
