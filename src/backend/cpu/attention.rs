//! Causal attention over the KV cache, with online softmax.
//!
//! As in the shaders, the heads that share a KV head are neighbouring rows. A job takes up to a panel of
//! them. A full panel runs on matmul's inner loop with a row in each lane; a few rows use dot products.

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f32x8};

use super::math::{dot, exp};
use super::matmul::{Column, GROUP, PANEL, multiply};
use super::memory::prefetch;
use super::rope::rope;
use super::view::{Direct, Input, Output};
use super::{f16, threads};
use crate::base::DType;
use crate::kernels::{Attention, MAX_HEAD_DIM};

/// Keys widened at a time.
const KEYS: usize = 4 * GROUP;
/// The distance between widened keys; a whole number of groups.
const PITCH: usize = MAX_HEAD_DIM.next_multiple_of(GROUP);
/// Stands for minus infinity, whose difference with itself would be NaN.
const MASKED: f32 = -1e38;

/// Up to this many rows use dot products.
const FEW_ROWS: usize = 4;
/// They take a head in runs of this length, padded with zeros.
const RUN: usize = 32;

/// The `i`th eight values of a run.
#[inline(always)]
fn eight<S: Simd>(simd: S, run: &[f32; RUN], i: usize) -> f32x8<S> {
    f32x8::load_array_ref(simd, &run.as_chunks().0[i])
}

/// One head of one query.
struct Row {
    /// Into [queries, heads].
    index: usize,
    /// The keys that it sees.
    seen: std::ops::Range<usize>,
    query: Vec<f32>,
    weighted: Vec<f32>,
    peak: f32,
    total: f32,
}

struct Job<'a> {
    p: &'a Attention,
    cache: [Input<'a>; 2],
    split: usize,
    kv_head: usize,
    rows: Vec<Row>,
}

impl Job<'_> {
    /// The ranges of keys to take in turn.
    fn tiles(&self) -> impl Iterator<Item = std::ops::Range<usize>> + use<> {
        let start = self.p.first_key as usize + self.split * self.p.span as usize;
        let end = (start + self.p.span as usize).min(self.rows[self.rows.len() - 1].seen.end);
        (start.max(self.rows[0].seen.start)..end).step_by(KEYS).map(move |first| first..end.min(first + KEYS))
    }

    /// Widens a tile of the keys (0) or the values (1).
    #[inline(always)]
    fn stage<S: Simd>(&self, simd: S, which: usize, tile: std::ops::Range<usize>, into: &mut [f32]) {
        let (head_dim, kv_heads) = (self.p.head_dim as usize, self.p.kv_heads as usize);
        let (cache, mut slot) = (self.cache[which], tile.start % self.p.capacity as usize);
        for into in into.chunks_mut(PITCH).take(tile.len()) {
            let at = (slot * kv_heads + self.kv_head) * head_dim;
            // One head's keys lie too far apart for the processor to foresee.
            let ahead = (at + 16 * kv_heads * head_dim) * cache.dtype.size();
            for byte in (ahead..ahead + head_dim * cache.dtype.size()).step_by(64) {
                prefetch(cache.bytes.as_ptr().wrapping_add(byte));
            }
            // Inline for the 16-bit types: a call for each key would cost as much as its arithmetic.
            if cache.dtype == DType::BF16 {
                let stored = &cache.bytes.as_chunks().0[at..][..head_dim];
                into.iter_mut().zip(stored).for_each(|(to, &bits)| *to = u16::from_le_bytes(bits).widen());
            } else if cache.dtype == DType::F16 {
                f16::widen(simd, &bytemuck::cast_slice(cache.bytes)[at..][..head_dim], &mut into[..head_dim]);
            } else {
                cache.load(at, &mut into[..head_dim]);
            }
            slot = if slot + 1 == self.p.capacity as usize { 0 } else { slot + 1 };
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the index also picks registers' worth of other arrays")]
    fn by_rows<S: Simd>(&mut self, simd: S, staged: &mut [f32]) {
        let mut weights = [[0.0; KEYS]; FEW_ROWS];
        for tile in self.tiles() {
            self.stage(simd, 0, tile.clone(), staged);
            for (row, weights) in self.rows.iter_mut().zip(&mut weights) {
                weights.fill(f32::NEG_INFINITY);
                let query = row.query.as_chunks::<RUN>().0;
                for key in tile.start.max(row.seen.start)..tile.end.min(row.seen.end) {
                    let mut sums = [f32x8::splat(simd, 0.0); RUN / 8];
                    for (query, key) in
                        query.iter().zip(staged[(key - tile.start) * PITCH..].as_chunks::<RUN>().0)
                    {
                        for i in 0..RUN / 8 {
                            sums[i] = eight(simd, query, i).mul_add(eight(simd, key, i), sums[i]);
                        }
                    }
                    weights[key - tile.start] = ((sums[0] + sums[1]) + (sums[2] + sums[3])).reduce_sum();
                }
                let peak =
                    weights.iter().fold(row.peak, |peak, &score| if score > peak { score } else { peak });
                for weight in weights.iter_mut() {
                    *weight = exp(*weight - peak);
                }
                let fade = exp(row.peak - peak);
                (row.peak, row.total) = (peak, row.total * fade + dot(simd, weights, &[1.0; KEYS]));
                row.weighted.iter_mut().for_each(|sum| *sum *= fade);
            }
            self.stage(simd, 1, tile.clone(), staged);
            for (row, weights) in self.rows.iter_mut().zip(&weights) {
                for (run, weighted) in row.weighted.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
                    let mut sums = [0, 1, 2, 3].map(|i| eight(simd, weighted, i));
                    for (&weight, values) in weights[..tile.len()].iter().zip(staged.as_chunks::<PITCH>().0) {
                        let values = &values.as_chunks::<RUN>().0[run];
                        for i in 0..RUN / 8 {
                            sums[i] = eight(simd, values, i).mul_add(f32x8::splat(simd, weight), sums[i]);
                        }
                    }
                    sums.iter().zip(weighted.as_chunks_mut().0).for_each(|(sum, to)| sum.store_array(to));
                }
            }
        }
    }

    #[inline(always)]
    fn by_lanes<S: Simd>(&mut self, simd: S, staged: &mut [f32]) {
        let head_dim = self.p.head_dim as usize;
        let mut queries = vec![Column::default(); head_dim];
        let mut weighted = vec![Column::default(); head_dim.next_multiple_of(GROUP)];
        let (mut positions, mut peaks, mut totals) = ([0; PANEL], [MASKED; PANEL], [0.0; PANEL]);
        for (lane, row) in self.rows.iter().enumerate() {
            positions[lane] = row.seen.end as u32 - 1;
            queries.iter_mut().zip(&row.query).for_each(|(column, &value)| column.0[lane] = value);
        }
        for tile in self.tiles() {
            let mut scores = [Column::default(); KEYS];
            self.stage(simd, 0, tile.clone(), staged);
            multiply(simd, &queries, staged, [PITCH, 1], &mut scores[..tile.len().next_multiple_of(GROUP)]);
            let (scores, old_peaks) = (&mut scores[..tile.len()], peaks);
            for (key, scores) in (tile.start as u32..).zip(scores.iter_mut()) {
                for lane in 0..PANEL {
                    // For a later key, the difference wraps around to a large number.
                    let seen = positions[lane].wrapping_sub(key) < self.p.window;
                    let score = if seen { scores.0[lane] } else { f32::NEG_INFINITY };
                    scores.0[lane] = score;
                    peaks[lane] = if score > peaks[lane] { score } else { peaks[lane] };
                }
            }
            let mut fades = [0.0; PANEL];
            for lane in 0..PANEL {
                fades[lane] = exp(old_peaks[lane] - peaks[lane]);
                totals[lane] *= fades[lane];
            }
            for scores in scores.iter_mut() {
                for lane in 0..PANEL {
                    scores.0[lane] = exp(scores.0[lane] - peaks[lane]);
                    totals[lane] += scores.0[lane];
                }
            }
            for sums in &mut weighted {
                sums.0.iter_mut().zip(fades).for_each(|(sum, fade)| *sum *= fade);
            }
            self.stage(simd, 1, tile, staged);
            multiply(simd, scores, staged, [1, PITCH], &mut weighted);
        }
        for (lane, row) in self.rows.iter_mut().enumerate() {
            (row.peak, row.total) = (peaks[lane], totals[lane]);
            row.weighted.iter_mut().zip(&weighted).for_each(|(sum, column)| *sum = column.0[lane]);
        }
    }
}

pub(super) fn attention(
    p: &Attention,
    q: Input,
    keys: Input,
    values: Input,
    mut y: Output,
    mut stats: Option<Output>,
) {
    let [queries, heads, kv_heads, head_dim] =
        [p.queries, p.heads, p.kv_heads, p.head_dim].map(|n| n as usize);
    let sharing = heads / kv_heads;
    let tiles = (queries * sharing).div_ceil(PANEL);
    let mut jobs: Vec<_> = (0..p.splits as usize * kv_heads * tiles).map(|_| None).collect();
    threads::for_chunks(&mut jobs, 1, &|index, slot| {
        let (split, kv_head, first) =
            (index / tiles / kv_heads, index / tiles % kv_heads, index % tiles * PANEL);
        let rows = (first..(first + PANEL).min(queries * sharing)).map(|row| {
            let index = row / sharing * heads + kv_head * sharing + row % sharing;
            let mut query = q.to_vec(index * head_dim, head_dim);
            query.iter_mut().for_each(|value| *value *= p.scale);
            query.resize(head_dim.next_multiple_of(RUN), 0.0);
            let end = p.position as usize + row / sharing + 1;
            let seen = end.saturating_sub(p.window as usize)..end;
            Row { index, seen, weighted: vec![0.0; query.len()], query, peak: MASKED, total: 0.0 }
        });
        let job = slot[0].insert(Job { p, cache: [keys, values], split, kv_head, rows: rows.collect() });
        let mut staged = [0.0; KEYS * PITCH];
        dispatch!(q.level, simd => match job.rows.len() {
            ..=FEW_ROWS => job.by_rows(simd, &mut staged),
            _ => job.by_lanes(simd, &mut staged),
        });
        // A range without a key for this row leaves a total of zero.
        for row in job.rows.iter_mut().filter(|row| row.total != 0.0) {
            row.weighted.iter_mut().for_each(|sum| *sum /= row.total);
        }
    });
    for job in jobs.iter().flatten() {
        for row in &job.rows {
            let index = job.split * queries * heads + row.index;
            y.store(index * head_dim, &row.weighted[..head_dim]);
            stats.iter_mut().for_each(|stats| stats.store(index * 2, &[row.peak, row.total]));
        }
    }
}

pub(super) fn rope_attention(
    p: &Attention,
    qkv: Input,
    table: Input,
    norms: Option<Input>,
    y: Output,
    stats: Option<Output>,
    [mut keys, mut values]: [Output; 2],
) {
    let (mut q, overflows) = (vec![0.0_f32; (p.heads * p.head_dim) as usize], Default::default());
    let mut q = Output::new(bytemuck::cast_slice_mut(&mut q), DType::F32, qkv.level, &overflows);
    rope(&p.rope(), qkv, table, norms, [q.tail(0), keys.tail(0), values.tail(0)]);
    attention(p, q.as_input(), keys.as_input(), values.as_input(), y, stats);
}

pub(super) fn attention_merge(p: &Attention, partial: Input, stats: Input, mut y: Output) {
    let (rows, head_dim) = ((p.queries * p.heads) as usize, p.head_dim as usize);
    let mut scratch = vec![0.0; head_dim];
    for row in 0..rows {
        let indices = (0..p.splits as usize).map(|split| split * rows + row);
        let peak = indices.clone().map(|index| stats.get(index * 2)).fold(MASKED, f32::max);
        let weight = |index: usize| exp(stats.get(index * 2) - peak) * stats.get(index * 2 + 1);
        let total: f32 = indices.clone().map(weight).sum();
        let mut weighted = vec![0.0; head_dim];
        for index in indices {
            let (share, values) = (weight(index) / total, partial.read(index * head_dim, &mut scratch));
            weighted.iter_mut().zip(values).for_each(|(sum, value)| *sum += share * value);
        }
        y.store(row * head_dim, &weighted);
    }
}
