//! Attention's products for a few rows, straight from bf16 keys and values, as in decoding. A vector of words comes
//! apart into the even and the odd places of a head, which all the rows then share.

use std::ops::Range;

use bytemuck::cast_slice;
use fearless_simd::prelude::*;

use super::KEYS;
use super::few::{RUN, sum_each};
use super::operands::{Group, Operands};
use crate::backend::cpu::memory::prefetch_later;
use crate::backend::cpu::view::Input;
use crate::base::DType;

/// Whether every key and value is whole runs of bf16, and starts on a word.
pub(super) fn applies(&Operands { p, keys, values, .. }: &Operands) -> bool {
    [(keys, p.k, p.head_dim), (values, p.v, p.value_dim)].iter().all(|(source, strides, dim)| {
        source.dtype == DType::BF16 && dim.is_multiple_of(RUN as u32) && strides.iter().all(|n| n % 2 == 0)
    })
}

/// The keys of a tile, or their values.
#[derive(Clone, Copy)]
pub(super) struct Tile<'a> {
    words: &'a [u32],
    /// The word at which each starts. Those past the tile's end repeat its last.
    starts: [u32; KEYS],
    /// From 1 to `KEYS`. The loops say so again, which spares them a bounds check.
    len: usize,
}

impl<'a> Tile<'a> {
    #[inline(always)]
    pub fn new(group: &Group, source: Input<'a>, strides: [u32; 4], keys: Range<usize>) -> Self {
        let mut starts = [0; KEYS];
        group.for_places(strides, keys.clone(), |i, at| starts[i] = at as u32 / 2);
        let last = starts[keys.len() - 1];
        starts[keys.len()..].fill(last);
        Self { words: cast_slice(&source.bytes[..source.bytes.len() / 4 * 4]), starts, len: keys.len() }
    }

    /// The even and the odd values of a vector of words, from word `at` of a key.
    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, key: usize, at: usize) -> [S::f32s; 2] {
        let start = self.starts[key] as usize + at;
        let words = S::u32s::from_slice(simd, &self.words[start..start + S::u32s::LEN]);
        [(words << 16).bitcast(), (words & 0xffff_0000).bitcast()]
    }

    #[inline(always)]
    fn fetch(&self, key: usize, at: usize) {
        prefetch_later(self.words.as_ptr().wrapping_add(self.starts[key] as usize + at));
    }
}

/// `queries` [rows, head_dim] as [vectors of words, even and odd, rows].
#[inline(always)]
pub(super) fn split<S: Simd, const ROWS: usize>(simd: S, queries: &[f32]) -> Vec<[[S::f32s; ROWS]; 2]> {
    let [lanes, dim] = [S::f32s::LEN, queries.len() / ROWS];
    let mut split = vec![[[S::f32s::splat(simd, 0.0); ROWS]; 2]; dim / (2 * lanes)];
    for (row, query) in queries.chunks(dim).enumerate() {
        for ([even, odd], values) in split.iter_mut().zip(query.chunks(2 * lanes)) {
            let (low, high) = values.split_at(lanes);
            (even[row], odd[row]) =
                S::f32s::from_slice(simd, low).deinterleave(S::f32s::from_slice(simd, high));
        }
    }
    split
}

/// Fills the start of each row's `scores`, and meanwhile asks for the `next` keys.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the indices pick registers")]
pub(super) fn dots<S: Simd, const ROWS: usize>(
    simd: S,
    queries: &[[[S::f32s; ROWS]; 2]],
    [keys, next]: [&Tile; 2],
    scores: &mut [[f32; KEYS]; ROWS],
) {
    let lanes = S::f32s::LEN;
    let zero = S::f32s::splat(simd, 0.0);
    let mut terms = [[zero; 16]; ROWS];
    for first in (0..keys.len.min(KEYS)).step_by(lanes) {
        // Two keys share each load of a query.
        for slot in (0..lanes).step_by(2) {
            let mut sums = [[zero; 2]; ROWS];
            for (at, [of_even, of_odd]) in (0..).step_by(lanes).zip(queries) {
                for i in 0..2 {
                    next.fetch(first + slot + i, at);
                    let [even, odd] = keys.load(simd, first + slot + i, at);
                    for row in 0..ROWS {
                        sums[row][i] = odd.mul_add(of_odd[row], even.mul_add(of_even[row], sums[row][i]));
                    }
                }
            }
            for row in 0..ROWS {
                [terms[row][slot], terms[row][slot + 1]] = sums[row];
            }
        }
        for row in 0..ROWS {
            let mut terms = terms[row];
            sum_each::<S>(&mut terms[..lanes]).store_slice(&mut scores[row][first..first + lanes]);
        }
    }
}

/// Multiplies each row of `sums` [rows, value_dim] by its fade and adds `values` times its weights, and meanwhile asks
/// for the `next` values.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the indices pick registers")]
pub(super) fn add_weighted<S: Simd, const ROWS: usize>(
    simd: S,
    weights: &[[f32; KEYS]; ROWS],
    [values, next]: [&Tile; 2],
    fades: [f32; ROWS],
    sums: &mut [f32],
) {
    let [lanes, dim] = [S::f32s::LEN, sums.len() / ROWS];
    for at in (0..dim / 2).step_by(lanes) {
        let mut running = [[S::f32s::splat(simd, 0.0); 2]; ROWS];
        for key in 0..values.len.min(KEYS) {
            next.fetch(key, at);
            let halves = values.load(simd, key, at);
            for row in 0..ROWS {
                for i in 0..2 {
                    running[row][i] = halves[i].mul_add(weights[row][key], running[row][i]);
                }
            }
        }
        for row in 0..ROWS {
            let (low, high) = running[row][0].interleave(running[row][1]);
            for (sums, added) in sums[row * dim + 2 * at..].chunks_exact_mut(lanes).zip([low, high]) {
                S::f32s::from_slice(simd, sums).mul_add(fades[row], added).store_slice(sums);
            }
        }
    }
}
