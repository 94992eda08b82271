//! Attention's gradient, in the terms of `shaders/lib/attention_grad.wgsl`: a job takes a panel of owners, one in
//! each lane, and meets the others a tile at a time.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::dispatch;
use fearless_simd::prelude::*;

use super::operands::{Group, Operands, masked};
use super::panel::{Column, GROUP, PANEL, columns, multiply};
use super::{JOBS_AT_ONCE, KEYS as TILE, USUAL_HEAD_DIM, USUAL_PITCH, WIDE_PITCH};
use crate::backend::cpu::math::exp;
use crate::backend::cpu::threads;
use crate::backend::cpu::view::{Input, Output};
use crate::kernels::GradientOf;

/// What the forward pass left for a row of queries.
#[derive(Clone, Copy, Default)]
struct Stats {
    first_seen: u32,
    count_seen: u32,
    peak: f32,
    /// One over the total, or zero if no key was seen.
    share: f32,
    /// The weights' mean of their own gradients.
    center: f32,
}

/// The gradient of a pair's score, and its weight.
#[inline(always)]
fn terms(stats: Stats, key: u32, score: f32, backs: f32) -> (f32, f32) {
    let seen = (key.wrapping_sub(stats.first_seen) < stats.count_seen) & (score != f32::NEG_INFINITY);
    let weight = exp(score - stats.peak) * stats.share;
    if seen { (weight * (backs - stats.center), weight) } else { (0.0, 0.0) }
}

/// Up to a tile of rows or of keys, widened.
struct Sides<const PITCH: usize> {
    fronts: Vec<f32>,
    backs: Vec<f32>,
    /// For rows.
    stats: [Stats; TILE],
}

impl<const PITCH: usize> Sides<PITCH> {
    fn new() -> Self {
        Self {
            fronts: vec![0.0; TILE * PITCH],
            backs: vec![0.0; TILE * PITCH],
            stats: [Stats::default(); TILE],
        }
    }

    #[inline(always)]
    fn load<S: Simd>(&mut self, simd: S, job: &Job, are_keys: bool, range: Range<usize>) {
        let Job { group, upstream, .. } = job;
        if are_keys {
            group.stage_keys(simd, range.clone(), &mut self.fronts, PITCH);
            return group.stage_values(simd, range, &mut self.backs, PITCH);
        }
        let value_dim = group.operands.p.value_dim as usize;
        for (slot, i) in range.enumerate() {
            let row = group.row(i);
            group.load_query(row, &mut self.fronts[slot * PITCH..]);
            let back = &mut self.backs[slot * PITCH..][..value_dim + 3];
            upstream.load(group.index(row) * (value_dim + 4), back);
            let [peak, total, center] = [0, 1, 2].map(|i| back[value_dim + i]);
            let seen = group.keys_seen(row.query);
            let share = if total == 0.0 { 0.0 } else { 1.0 / total };
            self.stats[slot] =
                Stats { first_seen: seen.start as u32, count_seen: seen.len() as u32, peak, share, center };
        }
    }
}

struct Job<'a> {
    of: GradientOf,
    group: Group<'a>,
    upstream: Input<'a>,
    owners: Range<usize>,
    others: Range<usize>,
    /// The sums for the owners' fronts, or for `Scores` a column for each of the others.
    of_fronts: Vec<Column>,
    of_backs: Vec<Column>,
}

impl<'a> Job<'a> {
    /// The jobs are numbered as [spans, kv_heads, tiles]. One past its span's last owner is `None`.
    fn new(
        of: GradientOf,
        operands: &'a Operands,
        upstream: Input<'a>,
        index: usize,
        tiles: usize,
    ) -> Option<Self> {
        let p = operands.p;
        let group = Group::new(operands, index / tiles);
        let count = if of == GradientOf::Keys { group.span.keys as usize } else { group.row_count() };
        let owners = index % tiles * PANEL..count.min((index % tiles + 1) * PANEL);
        let last = owners.clone().next_back()?;
        let seen = match of {
            GradientOf::Keys => group.rows_seeing(&owners),
            _ => {
                group.keys_seen(group.row(owners.start).query).start
                    ..group.keys_seen(group.row(last).query).end
            }
        };
        let first_other = p.first_other as usize;
        let others = seen.start.max(first_other)..seen.end.min(first_other + p.range as usize);
        let sums = |dim: u32, kept: bool| {
            vec![Column::default(); (dim as usize).next_multiple_of(GROUP) * usize::from(kept)]
        };
        let of_fronts = sums(p.head_dim, of != GradientOf::Scores);
        let of_backs = sums(p.value_dim, of == GradientOf::Keys);
        Some(Self { of, group, upstream, owners, others, of_fronts, of_backs })
    }

    #[inline(always)]
    fn run<S: Simd, const PITCH: usize>(&mut self, simd: S) {
        let p = self.group.operands.p;
        let by_key = self.of == GradientOf::Keys;
        let mut sides = Sides::<PITCH>::new();
        sides.load(simd, self, by_key, self.owners.clone());
        let fronts = columns(simd, &sides.fronts, PITCH, p.head_dim as usize);
        let backs = columns(simd, &sides.backs, PITCH, p.value_dim as usize);
        let owners_stats = sides.stats;

        for first in self.others.clone().step_by(TILE) {
            let tile = first..self.others.end.min(first + TILE);
            sides.load(simd, self, !by_key, tile.clone());
            // The scores become their gradients in place, and the products of the backs become the weights.
            let mut scores = [Column::default(); TILE];
            let mut weights = [Column::default(); TILE];
            let whole = tile.len().next_multiple_of(GROUP);
            multiply(simd, &fronts, &sides.fronts, [PITCH, 1], &mut scores[..whole]);
            multiply(simd, &backs, &sides.backs, [PITCH, 1], &mut weights[..whole]);
            let scores = &mut scores[..tile.len()];
            let weights = &mut weights[..tile.len()];
            self.group.cap(cast_slice_mut(scores));
            let capped = self.group.score_cap().map(|cap| (cap, scores.to_vec()));
            self.apply_mask(&tile, scores);
            for (i, (Column(scores), Column(weights))) in
                scores.iter_mut().zip(weights.iter_mut()).enumerate()
            {
                if by_key {
                    for lane in 0..PANEL {
                        let key = (self.owners.start + lane) as u32;
                        (scores[lane], weights[lane]) =
                            terms(sides.stats[i], key, scores[lane], weights[lane]);
                    }
                } else {
                    for lane in 0..PANEL {
                        scores[lane] =
                            terms(owners_stats[lane], (first + i) as u32, scores[lane], weights[lane]).0;
                    }
                }
            }
            if let Some((cap, capped)) = capped {
                for (slope, score) in
                    cast_slice_mut::<_, f32>(scores).iter_mut().zip(cast_slice::<_, f32>(&capped))
                {
                    *slope *= 1.0 - (score / cap).powi(2);
                }
            }
            if self.of == GradientOf::Scores {
                self.of_fronts.extend_from_slice(scores);
                continue;
            }
            multiply(simd, scores, &sides.fronts, [1, PITCH], &mut self.of_fronts);
            multiply(simd, weights, &sides.backs, [1, PITCH], &mut self.of_backs);
        }
    }

    /// `scores` has a column for each of the others in `tile`.
    fn apply_mask(&self, tile: &Range<usize>, scores: &mut [Column]) {
        let Some(mask) = self.group.operands.mask else { return };
        let by_key = self.of == GradientOf::Keys;
        let (rows, keys) = if by_key { (tile, &self.owners) } else { (&self.owners, tile) };
        let mut biases = [0.0; TILE];
        let biases = &mut biases[..keys.len()];
        for (i, row) in rows.clone().enumerate() {
            self.group.load_mask(mask, self.group.row(row), keys.start, biases);
            for (j, &bias) in biases.iter().enumerate() {
                let score = if by_key { &mut scores[i].0[j] } else { &mut scores[j].0[i] };
                *score = masked(*score, bias);
            }
        }
    }

    /// Adds this job's sums to what earlier ranges left in `y`.
    fn store(&self, y: &mut [f32]) {
        let Self { group, .. } = self;
        let p = group.operands.p;
        let [head_dim, value_dim] = [p.head_dim, p.value_dim].map(|dim| dim as usize);
        let mut add = |at: usize, sums: &[Column], lane: usize, factor: f32| {
            for (value, sum) in y[at..].iter_mut().zip(sums) {
                *value = sum.0[lane] * factor + if p.first_other > 0 { *value } else { 0.0 };
            }
        };
        for (lane, owner) in self.owners.clone().enumerate() {
            match self.of {
                // A query's front was scaled on its way in, and a key's was not.
                GradientOf::Queries => {
                    add(group.index(group.row(owner)) * head_dim, &self.of_fronts[..head_dim], lane, p.scale);
                }
                GradientOf::Keys => {
                    let head = (group.span.keys_at + owner as u32) * p.kv_heads + group.kv_head;
                    let at = head as usize * (head_dim + value_dim);
                    add(at, &self.of_fronts[..head_dim], lane, 1.0);
                    add(at + head_dim, &self.of_backs[..value_dim], lane, 1.0);
                }
                GradientOf::Scores if self.others.is_empty() => {}
                GradientOf::Scores => {
                    add(
                        group.index(group.row(owner)) * p.keys as usize + self.others.start,
                        &self.of_fronts,
                        lane,
                        1.0,
                    );
                }
            }
        }
    }
}

pub(in crate::backend::cpu) fn attention_grad(
    of: GradientOf,
    operands: &Operands,
    upstream: Input,
    y: Output,
) {
    let p = operands.p;
    let owners = if of == GradientOf::Keys { p.keys } else { p.queries * (p.heads / p.kv_heads) };
    let tiles = (owners as usize).div_ceil(PANEL);
    let count = (p.spans * p.kv_heads) as usize * tiles;
    let is_usual = USUAL_PITCH == WIDE_PITCH || p.head_dim.max(p.value_dim) as usize <= USUAL_HEAD_DIM;
    for first in (0..count).step_by(JOBS_AT_ONCE) {
        let mut jobs: Vec<_> = (first..count.min(first + JOBS_AT_ONCE)).map(|_| None).collect();
        threads::for_chunks(&mut jobs, 1, &|index, slot| {
            slot[0] = Job::new(of, operands, upstream, first + index, tiles);
            match &mut slot[0] {
                Some(job) if is_usual => dispatch!(upstream.level, simd => job.run::<_, USUAL_PITCH>(simd)),
                Some(job) => dispatch!(upstream.level, simd => job.run::<_, WIDE_PITCH>(simd)),
                None => {}
            }
        });
        for job in jobs.iter().flatten() {
            job.store(cast_slice_mut(y.bytes));
        }
    }
}
