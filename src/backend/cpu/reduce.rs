//! One stage of a reduction. Whatever the axis, values are folded a row of lanes at a time, which vectorises.

use fearless_simd::{Level, dispatch};

use super::math::exp;
use super::threads::{self, grain};
use super::view::{BLOCK, Input, Output};
use crate::dtype::ordered;
use crate::kernels::{Reduce, ReduceOp};

/// The fewest lanes that keep the vector units busy.
const MIN_WIDTH: usize = 64;
/// How many rows a running f32 sum takes before it moves to its lane's total. Its error grows with this.
const CARRY_ROWS: u32 = 32;

/// One result. For an extreme, `step` is where it stood, counted from the start of the part.
#[derive(Clone, Copy, Default)]
struct Folded {
    value: f32,
    step: u32,
}

/// Running results, side by side.
struct Lanes {
    op: ReduceOp,
    level: Level,
    width: usize,
    values: [f32; BLOCK],
    totals: [f64; BLOCK],
    centers: [f32; BLOCK],
    ranks: [u32; BLOCK],
    /// For an extreme, the row that it came from.
    rows: [u32; BLOCK],
    rows_seen: u32,
}

impl Lanes {
    fn is_extreme(&self) -> bool {
        matches!(self.op, ReduceOp::Max | ReduceOp::Min)
    }

    fn reset(&mut self, width: usize) {
        (self.width, self.rows_seen) = (width, 0);
        self.values[..width].fill(match self.op {
            ReduceOp::Max => f32::NEG_INFINITY,
            ReduceOp::Min => f32::INFINITY,
            _ => 0.0,
        });
        if self.is_extreme() {
            self.ranks[..width].fill(0);
            self.rows[..width].fill(0);
        } else {
            self.totals[..width].fill(0.0);
        }
    }

    /// Folds rows of `width` values; the last may be short.
    fn fold(&mut self, rows: &[f32]) {
        macro_rules! sum {
            (|$x:ident| $term:expr) => {
                dispatch!(self.level, _ => for row in rows.chunks(self.width) {
                    for ((sum, x), center) in self.values.iter_mut().zip(row).zip(&self.centers) {
                        let $x = x - center;
                        *sum += $term;
                    }
                    self.rows_seen += 1;
                    if self.rows_seen.is_multiple_of(CARRY_ROWS) {
                        for (total, sum) in self.totals.iter_mut().zip(&mut self.values[..self.width]) {
                            *total += f64::from(std::mem::take(sum));
                        }
                    }
                })
            };
        }
        let sign = u32::from(self.op == ReduceOp::Min) << 31;
        match self.op {
            ReduceOp::Sum => sum!(|x| x),
            ReduceOp::SumSquares => sum!(|x| x * x),
            ReduceOp::SumExp => sum!(|x| exp(x)),
            ReduceOp::Max | ReduceOp::Min => dispatch!(self.level, _ => for row in rows.chunks(self.width) {
                let (lanes, seen) = (self.values.iter_mut().zip(&mut self.ranks).zip(&mut self.rows), self.rows_seen);
                for (((best, best_rank), best_row), &x) in lanes.zip(row) {
                    let rank = ordered(f32::from_bits(x.to_bits() ^ sign));
                    let better = rank > *best_rank;
                    *best = if better { x } else { *best };
                    *best_row = if better { seen } else { *best_row };
                    *best_rank = rank.max(*best_rank);
                }
                self.rows_seen += 1;
            }),
        }
    }

    /// Joins the lanes that are `results.len()` apart, each row of lanes having held several steps.
    fn finish(&self, results: &mut [Folded]) {
        let (count, steps) = (results.len(), self.width / results.len());
        for (first, result) in results.iter_mut().enumerate() {
            let lane = |step: usize| first + step * count;
            *result = if self.is_extreme() {
                let step_of = |step: usize| self.rows[lane(step)] * steps as u32 + step as u32;
                let key = |&step: &usize| u64::from(self.ranks[lane(step)]) << 32 | u64::from(!step_of(step));
                let best = (0..steps).max_by_key(key).unwrap_or(0);
                Folded { value: self.values[lane(best)], step: step_of(best) }
            } else {
                let totals = (0..steps).map(lane).map(|at| self.totals[at] + f64::from(self.values[at]));
                Folded { value: totals.sum::<f64>() as f32, step: 0 }
            };
        }
    }
}

pub(super) fn reduce(
    op: ReduceOp,
    p: &Reduce,
    x: Input,
    center: Option<Input>,
    origins: Option<Input>,
    mut y: Output,
    indices: Option<Output>,
) {
    let [len, inner, span, parts] = [p.len, p.inner, p.span, p.parts].map(|n| n as usize);
    let count = p.outer as usize * parts * inner;
    // For result `i`: its outer index, its part's first step, and its inner index.
    let locate = |i: usize| (i / inner / parts, i / inner % parts * span, i % inner);
    // Short rows are folded many at a time, a row to a lane.
    let short_rows = parts == 1 && len * inner < MIN_WIDTH;
    let job = if inner < MIN_WIDTH { grain(span * inner) * inner } else { grain(span).max(BLOCK) };

    let fold_job = |start: usize, results: &mut [Folded]| {
        let (values, centers, ranks, rows) = ([0.0; BLOCK], [0.0; BLOCK], [0; BLOCK], [0; BLOCK]);
        let (level, totals) = (x.level, [0.0; BLOCK]);
        let mut lanes = Lanes { op, level, width: 0, values, totals, centers, ranks, rows, rows_seen: 0 };
        let mut scratch = [0.0; BLOCK];
        let mut done = 0;
        while done < results.len() {
            let (outer, first, column) = locate(start + done);
            let (steps, rest) = (span.min(len.saturating_sub(first)), results.len() - done);
            let at = (outer * len + first) * inner + column;
            let (taken, width) = match inner {
                _ if short_rows => (rest.min(BLOCK / inner * inner), rest.min(BLOCK / inner * inner)),
                ..MIN_WIDTH => (inner, MIN_WIDTH.next_multiple_of(inner)),
                _ => (rest.min(inner - column).min(BLOCK), rest.min(inner - column).min(BLOCK)),
            };
            lanes.reset(width);
            if let Some(center) = center {
                lanes.centers[..width]
                    .chunks_mut(taken)
                    .for_each(|to| center.load_strided(outer * inner + column, 1, to));
            }
            if short_rows {
                for step in 0..steps {
                    match inner {
                        1 => x.load_strided(at + step, len, &mut scratch[..width]),
                        _ => (scratch[..width].chunks_mut(inner).enumerate())
                            .for_each(|(row, to)| x.load_strided(at + (row * len + step) * inner, 1, to)),
                    }
                    lanes.fold(&scratch[..width]);
                }
            } else if inner < MIN_WIDTH {
                let block = BLOCK / width * width;
                for offset in (0..steps * inner).step_by(block) {
                    lanes.fold(x.read(at + offset, &mut scratch[..block.min(steps * inner - offset)]));
                }
            } else {
                (0..steps).for_each(|step| lanes.fold(x.read(at + step * inner, &mut scratch[..width])));
            }
            lanes.finish(&mut results[done..][..taken]);
            done += taken;
        }
    };

    let Some(mut indices) = indices else {
        return y.for_chunks(count, job, |start, mut y| {
            let mut results = vec![Folded::default(); y.len()];
            fold_job(start, &mut results);
            y.store(0, &results.iter().map(|result| result.value * p.scale).collect::<Vec<_>>());
        });
    };
    let mut results = vec![Folded::default(); count];
    threads::for_chunks(&mut results, job, &|i, results| fold_job(i * job, results));
    y.store(0, &results.iter().map(|result| result.value).collect::<Vec<_>>());
    for (i, result) in results.iter().enumerate() {
        let (outer, first, column) = locate(i);
        let step = first + result.step as usize;
        let origin = |origins: Input| origins.raw((outer * len + step.min(len - 1)) * inner + column);
        indices.put(i, origins.map_or(step as u32, origin));
    }
}
