//! One stage of a reduction. Whatever the axis, values are folded a row of lanes at a time, which vectorises.

use bytemuck::cast_slice;
use fearless_simd::{Level, Simd, dispatch};

use super::f16;
use super::math::exp;
use super::threads::{self, grain};
use super::view::{BLOCK, Direct, Input, Output};
use crate::base::DType;
use crate::base::dtype::ordered;
use crate::kernels::{Reduce, ReduceOp};

/// The fewest lanes that keep the vector units busy.
const MIN_WIDTH: usize = 64;
/// Rows that are folded in registers at once. A wide matrix is thus read in as many streams.
const BAND: usize = 4;
/// How many rows a running f32 sum takes before it moves to its lane's total. Its error grows with this.
const CARRY_ROWS: usize = 32;

/// Running results, side by side.
struct Lanes {
    op: ReduceOp,
    level: Level,
    width: usize,
    centers: [f32; BLOCK],
    /// Running sums, or the extremes.
    values: [f32; BLOCK],
    totals: [f64; BLOCK],
    /// For an extreme, its order and the row that it came from.
    ranks: [u32; BLOCK],
    rows: [u32; BLOCK],
    rows_seen: usize,
    /// Room for `fold_widened`, kept from one call to the next.
    widened: Vec<f32>,
}

impl Lanes {
    fn is_extreme(&self) -> bool {
        matches!(self.op, ReduceOp::Max | ReduceOp::Min)
    }

    fn reset(&mut self, width: usize) {
        (self.width, self.rows_seen) = (width, 0);
        if self.is_extreme() {
            self.values[..width].fill(if self.op == ReduceOp::Max {
                f32::NEG_INFINITY
            } else {
                f32::INFINITY
            });
            self.ranks[..width].fill(0);
            self.rows[..width].fill(0);
        } else {
            self.values[..width].fill(0.0);
            self.totals[..width].fill(0.0);
        }
    }

    /// Folds the `len` values of `x` from `start` on, of which each `stride` begin with a row of lanes. The last
    /// row may be short.
    fn fold(&mut self, x: &Input, start: usize, len: usize, stride: usize) {
        match x.dtype {
            DType::BF16 => self.fold_rows::<u16>(&cast_slice(x.bytes)[start..][..len], stride),
            DType::F32 => self.fold_rows::<f32>(&cast_slice(x.bytes)[start..][..len], stride),
            // In wasm, short runs cost more to set up than they save.
            #[cfg(not(target_arch = "wasm32"))]
            DType::F16 => self.fold_rows::<half::f16>(&cast_slice(x.bytes)[start..][..len], stride),
            _ => self.fold_widened(x, start, len, stride),
        }
    }

    /// `fold` for values that are widened first, in as many whole bands as fit the first-level cache.
    fn fold_widened(&mut self, x: &Input, start: usize, len: usize, stride: usize) {
        let width = self.width;
        let reach = (BLOCK / width * BAND).saturating_mul(stride);
        let mut widened = std::mem::take(&mut self.widened);
        widened.resize(BAND * BLOCK, 0.0);
        for first in (0..len).step_by(reach) {
            let end = len.min(first.saturating_add(reach));
            // Rows that follow each other are one run.
            let (run, step) = if stride == width { (end - first, end - first) } else { (width, stride) };
            let mut filled = 0;
            for at in (first..end).step_by(step) {
                let count = run.min(end - at);
                x.load(start + at, &mut widened[filled..][..count]);
                filled += count;
            }
            self.fold_rows(&widened[..filled], width);
        }
        self.widened = widened;
    }

    fn fold_rows<T: Direct>(&mut self, mut rest: &[T], stride: usize) {
        let width = self.width;
        dispatch!(self.level, simd => while !rest.is_empty() {
            let count = if rest.len() >= (BAND - 1) * stride + width {
                self.fold_band::<_, T, BAND>(simd, std::array::from_fn(|row| &rest[row * stride..]), width)
            } else {
                self.fold_band(simd, [rest], width.min(rest.len()))
            };
            rest = rest.get(count * stride..).unwrap_or_default();
        });
    }

    /// Folds the first `width` values of each row, and gives the number of rows.
    #[inline(always)]
    fn fold_band<S: Simd, T: Direct, const N: usize>(
        &mut self,
        simd: S,
        band: [&[T]; N],
        width: usize,
    ) -> usize {
        if T::DTYPE == DType::F16 {
            // A short run of every row at a time, so that they are still read side by side.
            let mut widened = [[0.0; f16::RUN]; N];
            let whole = width / f16::RUN * f16::RUN;
            for first in (0..whole).step_by(f16::RUN) {
                self.fold_f16(simd, band, first, f16::RUN, &mut widened);
            }
            if whole < width {
                self.fold_f16(simd, band, whole, width - whole, &mut widened);
            }
        } else {
            self.fold_lanes(band, 0, width);
        }
        self.rows_seen += N;
        if self.rows_seen % CARRY_ROWS < N && !self.is_extreme() {
            for (total, sum) in self.totals.iter_mut().zip(&mut self.values[..self.width]) {
                *total += f64::from(std::mem::take(sum));
            }
        }
        N
    }

    /// Folds `width` f16 values of each row, from lane `first` on, by way of `widened`.
    #[inline(always)]
    fn fold_f16<S: Simd, T: Direct, const N: usize>(
        &mut self,
        simd: S,
        band: [&[T]; N],
        first: usize,
        width: usize,
        widened: &mut [[f32; f16::RUN]; N],
    ) {
        for (row, widened) in band.iter().zip(&mut *widened) {
            f16::widen(simd, cast_slice(&row[first..][..width]), &mut widened[..width]);
        }
        self.fold_lanes(widened.each_ref().map(|row| &row[..]), first, width);
    }

    /// Folds the first `width` values of each row into the lanes from `first` on.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "one index into slices of one length is what vectorises")]
    fn fold_lanes<T: Direct, const N: usize>(&mut self, band: [&[T]; N], first: usize, width: usize) {
        let band = band.map(|row| &row[..width]);
        let values = &mut self.values[first..][..width];
        let centers = &self.centers[first..][..width];
        macro_rules! sum {
            (|$x:ident, $center:tt| $term:expr) => {
                for lane in 0..width {
                    let mut sum = values[lane];
                    for row in &band {
                        let $x = row[lane].widen();
                        let $center = centers[lane];
                        sum += $term;
                    }
                    values[lane] = sum;
                }
            };
        }
        match self.op {
            ReduceOp::Sum => sum!(|x, _| x),
            ReduceOp::SumSquares => sum!(|x, center| (x - center) * (x - center)),
            ReduceOp::SumExp => sum!(|x, center| exp(x - center)),
            ReduceOp::Max | ReduceOp::Min => {
                let sign = u32::from(self.op == ReduceOp::Min) << 31;
                let seen = self.rows_seen as u32;
                let ranks = &mut self.ranks[first..][..width];
                let rows = &mut self.rows[first..][..width];
                for lane in 0..width {
                    let mut best = (values[lane], ranks[lane], rows[lane]);
                    for row in 0..N {
                        let x = band[row][lane].widen();
                        let rank = ordered(f32::from_bits(x.to_bits() ^ sign));
                        best = if rank > best.1 { (x, rank, seen.wrapping_add(row as u32)) } else { best };
                    }
                    (values[lane], ranks[lane], rows[lane]) = best;
                }
            }
        }
    }

    /// Joins the lanes that are `results.len()` apart, each row of lanes having held several steps. For extremes,
    /// `steps` gets where each stood, counted from the start of the part.
    fn finish(&self, results: &mut [f32], steps: &mut [u32]) {
        let count = results.len();
        let per_row = self.width / results.len();
        let total = |lane: usize| self.totals[lane] + f64::from(self.values[lane]);
        match (self.is_extreme(), per_row) {
            (false, 1) => (0..count).for_each(|lane| results[lane] = total(lane) as f32),
            (false, _) => (0..count)
                .for_each(|i| results[i] = (i..self.width).step_by(count).map(total).sum::<f64>() as f32),
            (true, _) => {
                for (i, (result, step)) in results.iter_mut().zip(steps).enumerate() {
                    let step_of = |n: usize| self.rows[i + n * count] * per_row as u32 + n as u32;
                    let key =
                        |&n: &usize| u64::from(self.ranks[i + n * count]) << 32 | u64::from(!step_of(n));
                    let best = (0..per_row).max_by_key(key).unwrap_or(0);
                    (*result, *step) = (self.values[i + best * count], step_of(best));
                }
            }
        }
    }
}

/// Fills `into` with every `stride`th run of `run` values from `start` on.
fn load_runs(x: &Input, start: usize, run: usize, stride: usize, into: &mut [f32]) {
    match run {
        1 => x.load_strided(start, stride, into),
        _ => {
            into.chunks_mut(run).enumerate().for_each(|(i, into)| x.load_strided(start + i * stride, 1, into))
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
    let job = if inner < MIN_WIDTH { grain(span * inner / 4) * inner } else { grain(span).max(BLOCK) };

    // The results from `start` on, and where each extreme stood in its part.
    let fold_job = |start: usize, count: usize| {
        let centers = [0.0; BLOCK];
        let values = [0.0; BLOCK];
        let totals = [0.0; BLOCK];
        let ranks = [0; BLOCK];
        let rows = [0; BLOCK];
        let mut lanes = Lanes {
            op,
            level: x.level,
            width: 0,
            centers,
            values,
            totals,
            ranks,
            rows,
            rows_seen: 0,
            widened: Vec::new(),
        };
        let mut results = vec![0.0; count];
        let mut places = vec![0; count];
        let mut scratch = [0.0; BLOCK];
        let mut done = 0;
        while done < count {
            let (outer, first, column) = locate(start + done);
            let steps = span.min(len.saturating_sub(first));
            let at = (outer * len + first) * inner + column;
            let taken = match inner {
                _ if short_rows => (count - done).min(BLOCK / inner * inner),
                ..MIN_WIDTH => inner,
                _ => (count - done).min(inner - column).min(BLOCK),
            };
            let width =
                if inner < MIN_WIDTH && !short_rows { MIN_WIDTH.next_multiple_of(inner) } else { taken };
            lanes.reset(width);
            center.inspect(|center| {
                load_runs(center, outer * inner + column, taken, 0, &mut lanes.centers[..width])
            });
            match steps {
                0 => {}
                _ if short_rows => (0..steps).for_each(|step| {
                    load_runs(&x, at + step * inner, inner, len * inner, &mut scratch[..width]);
                    lanes.fold_rows(&scratch[..width], width);
                }),
                _ if inner < MIN_WIDTH => lanes.fold(&x, at, steps * inner, width),
                _ => lanes.fold(&x, at, (steps - 1) * inner + width, inner),
            }
            lanes.finish(&mut results[done..][..taken], &mut places[done..]);
            done += taken;
        }
        results.iter_mut().for_each(|result| *result *= p.scale);
        (results, places)
    };

    let Some(mut indices) = indices else {
        return y.for_chunks(count, job, |start, mut y| y.store(0, &fold_job(start, y.len()).0));
    };
    let mut jobs: Vec<_> = y.chunks(count, job).zip(indices.chunks(count, job)).collect();
    threads::for_chunks(&mut jobs, 1, &|index, jobs| {
        let (y, indices) = &mut jobs[0];
        let (results, places) = fold_job(index * job, y.len());
        y.store(0, &results);
        for (i, place) in places.into_iter().enumerate() {
            let (outer, first, column) = locate(index * job + i);
            let step = first + place as usize;
            let origin = |origins: Input| origins.raw((outer * len + step.min(len - 1)) * inner + column);
            indices.put(i, origins.map_or(step as u32, origin));
        }
    });
}
