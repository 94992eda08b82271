//! Matmul of two bf16 operands through AVX-512's dot products of pairs, which do twice the work of a multiply-add.
//!
//! They sum in f32, but take subnormal numbers for zero. So they only get values that are too large for any product or
//! sum to be subnormal, and the result is then as right as a multiply-add's.

use std::arch::x86_64::*;
use std::ops::Range;

use bytemuck::cast_slice;
use fearless_simd::prelude::*;
use fearless_simd::{Avx512, Level};

use super::stage::{Matrix, Right};
use super::{COLUMNS, GROUP, Panel, Run, STEPS, Sums};
use crate::backend::cpu::memory::prefetch;
use crate::backend::cpu::threads::{self, grain};
use crate::base::transpose::for_columns;

/// The depths in a panel of pairs.
const DEPTH: usize = 2 * STEPS;
/// The bits of 2^-56. A product of two such values is a multiple of the least normal f32.
const LEAST: u16 = 71 << 7;

/// Some rows of `a` in pairs, as [panels, rows up to a whole group].
pub(super) struct Pairs {
    /// It exists only on a processor that has the instruction.
    simd: Avx512,
    runs: Vec<Run>,
    k: usize,
}

impl Pairs {
    /// `None` on another processor, or if a value is too small.
    pub fn pack(level: Level, a: Matrix, rows: usize, k: usize) -> Option<Self> {
        let simd = level.as_avx512().filter(|_| is_x86_feature_detected!("avx512bf16"))?;
        let padded = rows.next_multiple_of(GROUP);
        let panels = grain(rows * STEPS);
        let mut runs = vec![[0; STEPS]; k.div_ceil(DEPTH) * padded];
        threads::for_chunks(&mut runs, panels * padded, &|job, runs| {
            for (start, runs) in (job * panels * DEPTH..).step_by(DEPTH).zip(runs.chunks_mut(padded)) {
                pack_rows(a, start..k.min(start + DEPTH), &mut runs[..rows]);
            }
        });
        are_large(simd, runs.as_flattened()).then_some(Self { simd, runs, k })
    }

    /// Fills `sums` with the products with some of `b`'s rows. It gives up, with false, where a value is too small.
    pub fn strip(&self, b: &Right, columns: Range<usize>, panel: &mut Panel, sums: &mut [Sums]) -> bool {
        sums.fill([0.0; COLUMNS]);
        for (start, runs) in (0..).step_by(DEPTH).zip(self.runs.chunks(sums.len())) {
            let depths = start..self.k.min(start + DEPTH);
            self.simd.vectorize(
                #[inline(always)]
                || stage(self.simd, b, columns.clone(), depths.clone(), panel),
            );
            let panel = &panel.0[..depths.len().div_ceil(2)];
            if !are_large(self.simd, panel.as_flattened()) {
                return false;
            }
            let mut ahead = b.after(&columns, &depths, self.k, DEPTH, sums.len() / GROUP);
            for (a, sums) in runs.as_chunks().0.iter().zip(sums.as_chunks_mut().0) {
                ahead.fetch_some();
                // SAFETY: `pack` has found both features.
                unsafe { multiply(panel, a, sums) };
            }
        }
        true
    }
}

/// Whether every value is zero, or at least [`LEAST`].
fn are_large(simd: Avx512, words: &[u32]) -> bool {
    // A zero wraps round to the largest number.
    let below = |&bits: &u16| (bits << 1).wrapping_sub(1);
    simd.vectorize(
        #[inline(always)]
        || cast_slice(words).iter().map(below).fold(u16::MAX, u16::min),
    ) >= 2 * LEAST - 1
}

/// Two bf16 values that were widened, as one word.
#[inline(always)]
fn paired(first: u32, second: u32) -> u32 {
    first >> 16 | second
}

fn pack_rows(a: Matrix, depths: Range<usize>, runs: &mut [Run]) {
    if a.has_pairs(&depths) {
        let len = depths.len() / 2;
        return (0..)
            .zip(runs)
            .for_each(|(row, run)| run[..len].copy_from_slice(&a.words(row, depths.start)[..len]));
    }
    for start in depths.clone().step_by(STEPS) {
        let mut widened = vec![[0; STEPS]; runs.len()];
        let part = start..depths.end.min(start + STEPS);
        a.widen_rows(part.clone(), &mut widened);
        for (run, values) in runs.iter_mut().zip(&mut widened) {
            values[part.len()..].fill(0);
            let pairs = values.as_chunks().0.iter().map(|&[first, second]| paired(first, second));
            run[(start - depths.start) / 2..].iter_mut().zip(pairs).for_each(|(word, pair)| *word = pair);
        }
    }
}

#[inline(always)]
fn stage(simd: Avx512, b: &Right, columns: Range<usize>, depths: Range<usize>, panel: &mut Panel) {
    match b {
        Right::Dense(b) if b.has_pairs(&depths) => {
            for lane in (0..columns.len()).step_by(16) {
                let row = |i: usize| b.words((columns.start + lane + i).min(columns.end - 1), depths.start);
                for_columns(
                    simd,
                    depths.len() / 2,
                    row,
                    #[inline(always)]
                    |step, words| words.store_slice(&mut panel.0[step][lane..][..16]),
                );
            }
        }
        _ => {
            let mut widened = Panel([[0; COLUMNS]; STEPS]);
            for (start, lines) in depths.clone().step_by(STEPS).zip(panel.0.chunks_mut(STEPS / 2)) {
                let part = start..depths.end.min(start + STEPS);
                b.stage(columns.clone(), part.clone(), &mut widened);
                widened.0[part.len()..].fill([0; COLUMNS]);
                for (line, [first, second]) in lines.iter_mut().zip(widened.0.as_chunks().0) {
                    (0..COLUMNS).for_each(|i| line[i] = paired(first[i], second[i]));
                }
            }
        }
    }
}

#[target_feature(enable = "avx512f,avx512bf16")]
#[allow(clippy::needless_range_loop, reason = "the indices pick registers")]
fn multiply(panel: &[[u32; COLUMNS]], a: &[Run; GROUP], sums: &mut [Sums; GROUP]) {
    // SAFETY: both are 64 bytes, of which any bits are valid.
    let as_pairs = |words: [u32; 16]| unsafe { std::mem::transmute::<[u32; 16], __m512bh>(words) };
    let mut running = [[_mm512_setzero_ps(); 3]; GROUP];
    for (step, words) in (0..STEPS).zip(panel) {
        prefetch(a.as_ptr().wrapping_add(GROUP).wrapping_byte_add(step.wrapping_mul(4 * GROUP)));
        for row in 0..GROUP {
            let pair = as_pairs([a[row][step]; 16]);
            for i in 0..3 {
                running[row][i] = _mm512_dpbf16_ps(running[row][i], as_pairs(words.as_chunks().0[i]), pair);
            }
        }
    }
    for row in 0..GROUP {
        for (sums, running) in sums[row].as_chunks_mut::<16>().0.iter_mut().zip(running[row]) {
            // SAFETY: `sums` has the sixteen values that are read and written.
            unsafe {
                _mm512_storeu_ps(sums.as_mut_ptr(), _mm512_add_ps(_mm512_loadu_ps(sums.as_ptr()), running))
            };
        }
    }
}
