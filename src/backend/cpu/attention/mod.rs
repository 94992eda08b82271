//! Attention, with online softmax.
//!
//! A job takes up to a panel of the rows that share a KV head. A full panel has a row
//! in each lane; a few rows use dot products.

mod gradient;
mod operands;
mod panel;

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f32x8};
pub(super) use gradient::attention_grad;
pub(super) use operands::Operands;
use operands::{Group, Row, load_span, masked};
use panel::{Column, GROUP, PANEL, multiply};

use super::math::{dot, exp};
use super::rope::rope;
use super::threads;
use super::view::{Input, Output};
use crate::base::DType;
use crate::kernels::{Attention, MAX_HEAD_DIM, Rope, SPAN_WORDS};

/// Keys widened at a time.
const KEYS: usize = 4 * GROUP;
/// The distances between widened keys, for usual heads and for all. They are whole numbers of groups, and
/// constants because the inner loop has no registers to spare for them.
const USUAL_HEAD_DIM: usize = 128;
const USUAL_PITCH: usize = USUAL_HEAD_DIM.next_multiple_of(GROUP);
const WIDE_PITCH: usize = MAX_HEAD_DIM.next_multiple_of(GROUP);

/// Up to this many rows use dot products.
const FEW_ROWS: usize = 4;
/// They take a head in runs of this length, padded with zeros.
const RUN: usize = 32;

/// The `i`th eight values of a run.
#[inline(always)]
fn eight<S: Simd>(simd: S, run: &[f32; RUN], i: usize) -> f32x8<S> {
    f32x8::load_array_ref(simd, &run.as_chunks().0[i])
}

/// The softmax of one row, so far.
struct Softmax {
    row: Row,
    seen: Range<usize>,
    query: Vec<f32>,
    weighted: Vec<f32>,
    /// It starts at the lowest f32: the difference of minus infinity with itself would be NaN.
    peak: f32,
    total: f32,
}

struct Job<'a> {
    group: Group<'a>,
    split: usize,
    /// The span's number in this launch.
    number: usize,
    rows: Vec<Softmax>,
}

impl<'a> Job<'a> {
    /// The jobs are numbered as [splits, spans, kv_heads, tiles]. One past its span's last row is `None`.
    fn new(operands: &'a Operands, index: usize, tiles: usize) -> Option<Self> {
        let p = operands.p;
        let groups = (p.spans * p.kv_heads) as usize;
        let group = Group::new(operands, index / tiles % groups);
        let first = index % tiles * PANEL;
        let mut rows = Vec::new();
        for i in first..group.row_count().min(first + PANEL) {
            let row = group.row(i);
            let mut query = vec![0.0; (p.head_dim as usize).next_multiple_of(RUN)];
            group.load_query(row, &mut query);
            let weighted = vec![0.0; (p.value_dim as usize).next_multiple_of(RUN)];
            rows.push(Softmax {
                row,
                seen: group.keys_seen(row.query),
                query,
                weighted,
                peak: f32::MIN,
                total: 0.0,
            });
        }
        let number = index / tiles % groups / p.kv_heads as usize;
        (!rows.is_empty()).then_some(Self { group, split: index / tiles / groups, number, rows })
    }

    /// The ranges of keys to take in turn.
    fn tiles(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let p = self.group.operands.p;
        let start = self.group.keys_seen(p.first_query).start + self.split * p.range as usize;
        let end = (start + p.range as usize).min(self.rows[self.rows.len() - 1].seen.end);
        (start.max(self.rows[0].seen.start)..end).step_by(KEYS).map(move |first| first..end.min(first + KEYS))
    }

    fn run<const PITCH: usize>(&mut self) {
        let mut staged = [[0.0; PITCH]; KEYS];
        dispatch!(self.group.operands.q.level, simd => match self.rows.len() {
            ..=FEW_ROWS => self.by_rows(simd, &mut staged),
            _ => self.by_lanes(simd, &mut staged),
        });
        // A row that saw no key has a total of zero.
        for row in self.rows.iter_mut().filter(|row| row.total != 0.0) {
            row.weighted.iter_mut().for_each(|sum| *sum /= row.total);
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the index also picks registers' worth of other arrays")]
    fn by_rows<S: Simd, const PITCH: usize>(&mut self, simd: S, staged: &mut [[f32; PITCH]; KEYS]) {
        let group = self.group;
        let Operands { p, mask, .. } = *group.operands;
        let mut weights = [[0.0; KEYS]; FEW_ROWS];
        for tile in self.tiles() {
            if p.value_dim > p.head_dim {
                // Values of the last tile lie where the keys are padded.
                staged.as_flattened_mut().fill(0.0);
            }
            group.stage_keys(simd, tile.clone(), staged.as_flattened_mut(), PITCH);
            for (row, weights) in self.rows.iter_mut().zip(&mut weights) {
                weights.fill(f32::NEG_INFINITY);
                let query = row.query.as_chunks::<RUN>().0;
                for key in tile.start.max(row.seen.start)..tile.end.min(row.seen.end) {
                    let mut sums = [f32x8::splat(simd, 0.0); RUN / 8];
                    for (query, key) in query.iter().zip(staged[key - tile.start].as_chunks::<RUN>().0) {
                        for i in 0..RUN / 8 {
                            sums[i] = eight(simd, query, i).mul_add(eight(simd, key, i), sums[i]);
                        }
                    }
                    weights[key - tile.start] = ((sums[0] + sums[1]) + (sums[2] + sums[3])).reduce_sum();
                }
                if let Some(mask) = mask {
                    let mut biases = [0.0; KEYS];
                    group.load_mask(mask, row.row, tile.start, &mut biases[..tile.len()]);
                    for key in tile.start.max(row.seen.start)..tile.end.min(row.seen.end) {
                        weights[key - tile.start] =
                            masked(weights[key - tile.start], biases[key - tile.start]);
                    }
                }
                let peak =
                    weights.iter().fold(row.peak, |peak, &score| if score > peak { score } else { peak });
                for weight in weights.iter_mut() {
                    *weight = exp(*weight - peak);
                }
                let fade = exp(row.peak - peak);
                row.peak = peak;
                row.total = row.total * fade + dot(simd, weights, &[1.0; KEYS]);
                row.weighted.iter_mut().for_each(|sum| *sum *= fade);
            }
            group.stage_values(simd, tile.clone(), staged.as_flattened_mut(), PITCH);
            for (row, weights) in self.rows.iter_mut().zip(&weights) {
                for (run, weighted) in row.weighted.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
                    let mut sums = [0, 1, 2, 3].map(|i| eight(simd, weighted, i));
                    for (&weight, values) in weights[..tile.len()].iter().zip(staged.iter()) {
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
    fn by_lanes<S: Simd, const PITCH: usize>(&mut self, simd: S, staged: &mut [[f32; PITCH]; KEYS]) {
        let group = self.group;
        let Operands { p, mask, .. } = *group.operands;
        let staged = staged.as_flattened_mut();
        let mut queries = vec![Column::default(); p.head_dim as usize];
        let mut weighted = vec![Column::default(); (p.value_dim as usize).next_multiple_of(GROUP)];
        let mut first_seen = [0; PANEL];
        let mut count_seen = [0; PANEL];
        for (lane, row) in self.rows.iter().enumerate() {
            first_seen[lane] = row.seen.start as u32;
            count_seen[lane] = row.seen.len() as u32;
            queries.iter_mut().zip(&row.query).for_each(|(column, &value)| column.0[lane] = value);
        }
        let mut peaks = [f32::MIN; PANEL];
        let mut totals = [0.0; PANEL];
        for tile in self.tiles() {
            let mut scores = [Column::default(); KEYS];
            group.stage_keys(simd, tile.clone(), staged, PITCH);
            multiply(simd, &queries, staged, [PITCH, 1], &mut scores[..tile.len().next_multiple_of(GROUP)]);
            let scores = &mut scores[..tile.len()];
            if let Some(mask) = mask {
                let mut biases = [0.0; KEYS];
                for (lane, row) in self.rows.iter().enumerate() {
                    group.load_mask(mask, row.row, tile.start, &mut biases[..tile.len()]);
                    for (scores, &bias) in scores.iter_mut().zip(&biases) {
                        scores.0[lane] = masked(scores.0[lane], bias);
                    }
                }
            }
            let old_peaks = peaks;
            for (key, scores) in (tile.start as u32..).zip(scores.iter_mut()) {
                for lane in 0..PANEL {
                    // For an earlier key, the difference wraps around to a large number.
                    let seen = key.wrapping_sub(first_seen[lane]) < count_seen[lane];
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
            group.stage_values(simd, tile, staged, PITCH);
            multiply(simd, scores, staged, [1, PITCH], &mut weighted);
        }
        for (lane, row) in self.rows.iter_mut().enumerate() {
            row.peak = peaks[lane];
            row.total = totals[lane];
            row.weighted.iter_mut().zip(&weighted).for_each(|(sum, column)| *sum = column.0[lane]);
        }
    }

    /// Where a row's result goes: among the partial ones if the keys are split.
    fn index(&self, row: Row) -> usize {
        let p = self.group.operands.p;
        if p.splits == 1 {
            return self.group.index(row);
        }
        let span = self.split * p.spans as usize + self.number;
        (span * p.queries as usize + (row.query - p.first_query) as usize) * p.heads as usize
            + row.head as usize
    }
}

/// So many jobs run before their results are stored, which bounds the memory that they hold.
const JOBS_AT_ONCE: usize = 512;

pub(super) fn attention(operands: &Operands, mut y: Output, mut stats: Option<Output>) {
    let p = operands.p;
    let value_dim = p.value_dim as usize;
    let tiles = ((p.queries * (p.heads / p.kv_heads)) as usize).div_ceil(PANEL);
    let count = (p.splits * p.spans * p.kv_heads) as usize * tiles;
    for first in (0..count).step_by(JOBS_AT_ONCE) {
        let mut jobs: Vec<_> = (first..count.min(first + JOBS_AT_ONCE)).map(|_| None).collect();
        threads::for_chunks(&mut jobs, 1, &|index, slot| {
            slot[0] = Job::new(operands, first + index, tiles);
            match &mut slot[0] {
                Some(job) if value_dim.max(p.head_dim as usize) <= USUAL_HEAD_DIM => job.run::<USUAL_PITCH>(),
                Some(job) => job.run::<WIDE_PITCH>(),
                None => {}
            }
        });
        for job in jobs.iter().flatten() {
            for row in &job.rows {
                let index = job.index(row.row);
                y.store(index * value_dim, &row.weighted[..value_dim]);
                if let Some(stats) = &mut stats {
                    stats.store(index * 2, &[row.peak, row.total]);
                }
            }
        }
    }
}

/// `rope_attention`'s inputs.
pub(super) struct Unrotated<'a> {
    pub qkv: Input<'a>,
    pub table: Input<'a>,
    pub norms: Option<Input<'a>>,
    pub spans: Input<'a>,
}

pub(super) fn rope_attention(
    p: &Attention,
    given: Unrotated,
    y: Output,
    stats: Option<Output>,
    mut cache: Output,
) {
    let Unrotated { qkv, table, norms, spans } = given;
    // Every span of the batch is in this launch, and has one row.
    let &Attention { spans: rows, heads, kv_heads, head_dim, eps, .. } = p;
    let rotation = Rope { rows, heads, kv_heads, head_dim, eps, rows_at: rows * SPAN_WORDS, backwards: 0 };
    let mut q = vec![0.0_f32; (rows * heads * head_dim) as usize];
    let overflows = Default::default();
    let mut q = Output::new(bytemuck::cast_slice_mut(&mut q), DType::F32, qkv.level, &overflows);
    rope(&rotation, qkv, Some(table), norms, q.tail(0), Some((spans, cache.tail(0))));
    let cache = cache.as_input();
    attention(&Operands { p, q: q.as_input(), keys: cache, values: cache, spans, mask: None }, y, stats);
}

pub(super) fn attention_merge(
    p: &Attention,
    partial: Input,
    partial_stats: Input,
    spans: Input,
    mut y: Output,
    mut stats: Option<Output>,
) {
    let [queries, heads, value_dim] = [p.queries, p.heads, p.value_dim].map(|n| n as usize);
    let rows = p.spans as usize * queries * heads;
    let mut scratch = vec![0.0; value_dim];
    for own in 0..rows {
        let span = load_span(p, spans, own / (queries * heads));
        let query = p.first_query + (own / heads % queries) as u32;
        if query >= span.queries {
            continue;
        }
        let indices = (0..p.splits as usize).map(|split| split * rows + own);
        let peak = indices.clone().map(|index| partial_stats.get(index * 2)).fold(f32::MIN, f32::max);
        let weight =
            |index: usize| exp(partial_stats.get(index * 2) - peak) * partial_stats.get(index * 2 + 1);
        let total: f32 = indices.clone().map(weight).sum();
        let mut weighted = vec![0.0; value_dim];
        for index in indices.filter(|_| total != 0.0) {
            let share = weight(index) / total;
            let values = partial.read(index * value_dim, &mut scratch);
            weighted.iter_mut().zip(values).for_each(|(sum, value)| *sum += share * value);
        }
        let index = (span.first_row + query) as usize * heads + own % heads;
        y.store(index * value_dim, &weighted);
        if let Some(stats) = &mut stats {
            stats.store(index * 2, &[peak, total]);
        }
    }
}
