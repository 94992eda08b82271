//! Attention, with online softmax.
//!
//! A job takes up to a panel of the rows that share a KV head. A full panel has a row
//! in each lane; a few rows use dot products, on bf16 as it is stored and on any other type once it is widened.

mod few;
mod gradient;
mod operands;
mod pairs;
mod panel;

use std::ops::Range;

use bytemuck::cast_slice_mut;
use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f32x16, u32x16};
use few::{RUN, add_weighted, dots};
pub(super) use gradient::attention_grad;
pub(super) use operands::Operands;
use operands::{Group, Row, load_span, masked};
use pairs::Tile;
use panel::{Column, GROUP, PANEL, columns, multiply, to_rows};

use super::math::{dot, exp};
use super::rope::rope;
use super::threads;
use super::view::{Input, Output};
use crate::base::DType;
use crate::kernels::{Attention, MAX_HEAD_DIM, Rope, SPAN_WORDS};

const IS_SMALL_BUILD: bool = cfg!(all(target_arch = "wasm32", not(feature = "models")));

/// Keys taken at a time.
const KEYS: usize = 4 * GROUP;
/// The distances between widened keys, for usual heads and for all. They are whole numbers of groups and of vectors, and
/// constants because the inner loop has no registers to spare for them. The small wasm build has room for one.
const USUAL_HEAD_DIM: usize = if IS_SMALL_BUILD { MAX_HEAD_DIM } else { 128 };
const USUAL_PITCH: usize = USUAL_HEAD_DIM.next_multiple_of(4 * GROUP);
const WIDE_PITCH: usize = MAX_HEAD_DIM.next_multiple_of(4 * GROUP);

/// Up to this many rows use dot products.
const FEW_ROWS: usize = 4;

/// A tile of keys or values, widened. Each starts on a cache line.
#[repr(align(64))]
struct Staged<const PITCH: usize>([[f32; PITCH]; KEYS]);

/// The softmax of one row, so far.
struct Softmax {
    row: Row,
    seen: Range<usize>,
    /// It starts at the lowest f32: the difference of minus infinity with itself would be NaN.
    peak: f32,
    total: f32,
}

impl Softmax {
    /// Turns this row's scores for a tile into their weights, and returns how much the earlier weights fade.
    #[inline(always)]
    fn weigh<S: Simd>(
        &mut self,
        simd: S,
        group: &Group,
        tile: &Range<usize>,
        scores: &mut [f32; KEYS],
    ) -> f32 {
        group.cap(scores);
        if let Some(mask) = group.operands.mask {
            let mut biases = [0.0; KEYS];
            group.load_mask(mask, self.row, tile.start, &mut biases[..tile.len()]);
            scores.iter_mut().zip(biases).for_each(|(score, bias)| *score = masked(*score, bias));
        }
        let [first, end] =
            [self.seen.start, self.seen.end].map(|key| key.clamp(tile.start, tile.end) - tile.start);
        scores[..first].fill(f32::NEG_INFINITY);
        scores[end.max(first)..].fill(f32::NEG_INFINITY);
        let mut peaks = f32x16::splat(simd, self.peak);
        for scores in scores.as_chunks().0 {
            let scores = f32x16::load_array_ref(simd, scores);
            peaks = scores.simd_gt(peaks).select(scores, peaks);
        }
        let peak = peaks.reduce_max();
        scores.iter_mut().for_each(|score| *score = exp(*score - peak));
        let fade = exp(self.peak - peak);
        self.peak = peak;
        self.total = self.total * fade + dot(simd, scores, &[1.0; KEYS]);
        fade
    }
}

struct Job<'a> {
    group: Group<'a>,
    split: usize,
    /// The span's number in this launch.
    number: usize,
    rows: Vec<Softmax>,
    /// Each row's values times their weights, in whole runs. In the end they are its result.
    weighted: Vec<f32>,
}

impl<'a> Job<'a> {
    /// The jobs are numbered as [splits, spans, kv_heads, tiles]. One past its span's last row is `None`.
    fn new(operands: &'a Operands, index: usize, tiles: usize) -> Option<Self> {
        let p = operands.p;
        let groups = (p.spans * p.kv_heads) as usize;
        let group = Group::new(operands, index / tiles % groups);
        let first = index % tiles * PANEL;
        let softmax =
            |row: Row| Softmax { row, seen: group.keys_seen(row.query), peak: f32::MIN, total: 0.0 };
        let rows: Vec<_> =
            (first..group.row_count().min(first + PANEL)).map(|i| softmax(group.row(i))).collect();
        let weighted = vec![0.0; rows.len() * (p.value_dim as usize).next_multiple_of(RUN)];
        let number = index / tiles % groups / p.kv_heads as usize;
        (!rows.is_empty()).then_some(Self { group, split: index / tiles / groups, number, rows, weighted })
    }

    fn pitch(&self) -> usize {
        self.weighted.len() / self.rows.len()
    }

    /// The ranges of keys to take in turn.
    fn tiles(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let p = self.group.operands.p;
        let start = self.group.keys_seen(p.first_query).start + self.split * p.range as usize;
        let end = (start + p.range as usize).min(self.rows[self.rows.len() - 1].seen.end);
        (start.max(self.rows[0].seen.start)..end).step_by(KEYS).map(move |first| first..end.min(first + KEYS))
    }

    fn run<const PITCH: usize>(&mut self) {
        let level = self.group.operands.q.level;
        let staged = || Staged([[0.0; PITCH]; KEYS]);
        match self.rows.len() {
            ..=FEW_ROWS if !IS_SMALL_BUILD && pairs::applies(self.group.operands) => self.run_on_pairs(),
            ..=FEW_ROWS => dispatch!(level, simd => self.by_rows(simd, &mut staged().0)),
            _ => dispatch!(level, simd => self.by_lanes(simd, &mut staged().0)),
        }
        let pitch = self.pitch();
        // A row that saw no key has a total of zero.
        dispatch!(level, _ => for (row, sums) in self.rows.iter().zip(self.weighted.chunks_mut(pitch)) {
            if row.total != 0.0 {
                sums.iter_mut().for_each(|sum| *sum /= row.total);
            }
        });
    }

    /// The rows' queries, each padded to whole runs.
    fn queries(&self) -> Vec<f32> {
        let pitch = (self.group.operands.p.head_dim as usize).next_multiple_of(RUN);
        let mut queries = vec![0.0; self.rows.len() * pitch];
        for (row, query) in self.rows.iter().zip(queries.chunks_mut(pitch)) {
            self.group.load_query(row.row, query);
        }
        queries
    }

    fn run_on_pairs(&mut self) {
        let level = self.group.operands.q.level;
        match self.rows.len() {
            1 => dispatch!(level, simd => self.by_pairs::<_, 1>(simd)),
            2 => dispatch!(level, simd => self.by_pairs::<_, 2>(simd)),
            3 => dispatch!(level, simd => self.by_pairs::<_, 3>(simd)),
            _ => dispatch!(level, simd => self.by_pairs::<_, FEW_ROWS>(simd)),
        }
    }

    #[inline(always)]
    fn by_pairs<S: Simd, const ROWS: usize>(&mut self, simd: S) {
        let group = self.group;
        let Operands { p, keys, values, .. } = *group.operands;
        let mut tiles = self.tiles().peekable();
        let Some(first) = tiles.peek() else { return };
        group.fetch(first.clone(), false);
        group.fetch(first.clone(), true);
        let queries = pairs::split::<S, ROWS>(simd, &self.queries());
        let locate = |tile: &Range<usize>| {
            [Tile::new(&group, keys, p.k, tile.clone()), Tile::new(&group, values, p.v, tile.clone())]
        };
        let mut next = locate(first);
        let mut weights = [[0.0; KEYS]; ROWS];
        let mut fades = [0.0; ROWS];
        while let Some(tile) = tiles.next() {
            let [keys, values] = next;
            next = tiles.peek().map_or(next, locate);
            pairs::dots(simd, &queries, [&keys, &next[0]], &mut weights);
            for (i, row) in self.rows.iter_mut().enumerate() {
                fades[i] = row.weigh(simd, &group, &tile, &mut weights[i]);
            }
            pairs::add_weighted(simd, &weights, [&values, &next[1]], fades, &mut self.weighted);
        }
    }

    #[inline(always)]
    fn by_rows<S: Simd, const PITCH: usize>(&mut self, simd: S, staged: &mut [[f32; PITCH]; KEYS]) {
        let group = self.group;
        let p = group.operands.p;
        let queries = self.queries();
        let [query_pitch, pitch] = [queries.len() / self.rows.len(), self.pitch()];
        self.tiles().take(1).for_each(|tile| group.fetch(tile, true));
        let mut weights = [[0.0; KEYS]; FEW_ROWS];
        let mut fades = [0.0; FEW_ROWS];
        for tile in self.tiles() {
            if p.value_dim > p.head_dim {
                // Values of the last tile lie where the keys are padded.
                staged.as_flattened_mut().fill(0.0);
            }
            // The next tile arrives in small parts between the steps of this one, so that memory is never idle.
            let share = KEYS.div_ceil(2 * self.rows.len() + 1);
            let part = |i: usize| tile.end + KEYS.min(i * share)..tile.end + KEYS.min((i + 1) * share);
            group.fetch(part(0), false);
            group.stage_keys(simd, tile.clone(), staged.as_flattened_mut(), PITCH);
            for (i, (row, query)) in self.rows.iter_mut().zip(queries.chunks(query_pitch)).enumerate() {
                group.fetch(part(2 * i + 1), false);
                dots(simd, query, &staged[..tile.len().next_multiple_of(16)], &mut weights[i]);
                group.fetch(part(2 * i + 2), false);
                fades[i] = row.weigh(simd, &group, &tile, &mut weights[i]);
            }
            group.fetch(part(0), true);
            group.stage_values(simd, tile.clone(), staged.as_flattened_mut(), PITCH);
            for (i, weighted) in self.weighted.chunks_mut(pitch).enumerate() {
                group.fetch(part(2 * i + 1).start..part(2 * i + 2).end, true);
                add_weighted(simd, &weights[i][..tile.len()], staged, fades[i], weighted);
            }
        }
    }

    #[inline(always)]
    fn by_lanes<S: Simd, const PITCH: usize>(&mut self, simd: S, staged: &mut [[f32; PITCH]; KEYS]) {
        let group = self.group;
        let Operands { p, mask, .. } = *group.operands;
        let pitch = self.pitch();
        let mut first_seen = [0; PANEL];
        let mut count_seen = [0; PANEL];
        for (lane, row) in self.rows.iter().enumerate() {
            first_seen[lane] = row.seen.start as u32;
            count_seen[lane] = row.seen.len() as u32;
            group.load_query(row.row, &mut staged[lane]);
        }
        let staged = staged.as_flattened_mut();
        let queries = columns(simd, staged, PITCH, p.head_dim as usize);
        let summed = (p.value_dim as usize).next_multiple_of(GROUP);
        let mut weighted = vec![Column::default(); summed.max(pitch)];
        let mut peaks = [f32::MIN; PANEL];
        let mut totals = [0.0; PANEL];
        for tile in self.tiles() {
            let mut scores = [Column::default(); KEYS];
            group.stage_keys(simd, tile.clone(), staged, PITCH);
            group.fetch(tile.end..tile.end + KEYS, false);
            multiply(simd, &queries, staged, [PITCH, 1], &mut scores[..tile.len().next_multiple_of(GROUP)]);
            let scores = &mut scores[..tile.len()];
            group.cap(cast_slice_mut(scores));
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
            let [first_seen, count_seen] = [first_seen, count_seen].map(|all| u32x16::load_array(simd, all));
            let mut highest = f32x16::load_array(simd, peaks);
            for (key, Column(scores)) in (tile.start as u32..).zip(scores.iter_mut()) {
                // For an earlier key, the difference wraps around to a large number.
                let seen = (u32x16::splat(simd, key) - first_seen).simd_lt(count_seen);
                let score =
                    seen.select(f32x16::load_array_ref(simd, scores), f32x16::splat(simd, f32::NEG_INFINITY));
                score.store_array(scores);
                highest = score.simd_gt(highest).select(score, highest);
            }
            peaks = highest.to_array();
            let mut fades = [0.0; PANEL];
            for lane in 0..PANEL {
                fades[lane] = exp(old_peaks[lane] - peaks[lane]);
            }
            let fades = f32x16::load_array(simd, fades);
            let mut total = f32x16::load_array(simd, totals) * fades;
            scores.iter_mut().for_each(|Column(scores)| {
                (f32x16::load_array_ref(simd, scores) - highest).store_array(scores)
            });
            // One flat loop, which the compiler turns into vectors.
            cast_slice_mut(scores).iter_mut().for_each(|score: &mut f32| *score = exp(*score));
            scores.iter().for_each(|Column(weights)| total += f32x16::load_array_ref(simd, weights));
            totals = total.to_array();
            for Column(sums) in &mut weighted[..summed] {
                (f32x16::load_array_ref(simd, sums) * fades).store_array(sums);
            }
            group.stage_values(simd, tile.clone(), staged, PITCH);
            group.fetch(tile.end..tile.end + KEYS, true);
            multiply(simd, scores, staged, [1, PITCH], &mut weighted[..summed]);
        }
        for (lane, row) in self.rows.iter_mut().enumerate() {
            row.peak = peaks[lane];
            row.total = totals[lane];
        }
        to_rows(simd, &weighted[..pitch], &mut self.weighted);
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
            for (row, result) in job.rows.iter().zip(job.weighted.chunks(job.pitch())) {
                let index = job.index(row.row);
                y.store(index * value_dim, &result[..value_dim]);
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
    let &Attention { spans: rows, heads, kv_heads, head_dim, rotary, eps, .. } = p;
    let rotation =
        Rope { rows, heads, kv_heads, head_dim, rotary, eps, rows_at: rows * SPAN_WORDS, backwards: 0 };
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
