//! Matvec's inner loop: the products of a few rows of `a` with four rows of weights, widened in registers.

use fearless_simd::prelude::*;

use crate::backend::cpu::f16;
use crate::backend::cpu::memory::{STREAMS, prefetch};
use crate::backend::cpu::view::Direct;
use crate::base::DType;

/// Four rows of weights, and for each the distance in bytes to what should be fetched meanwhile.
#[derive(Clone, Copy)]
pub(super) struct Streams<'a, T> {
    pub rows: [&'a [T]; STREAMS],
    pub ahead: [usize; STREAMS],
}

/// `ROWS` rows of `a`, widened and laid out for weights of one type.
///
/// A run is two registers' worth of values. The whole runs lie as [runs, ROWS], so that one pointer walks them.
pub(super) struct Vectors<const ROWS: usize> {
    /// For bf16 weights a run has its even values and then its odd ones, as their words unpack.
    runs: Vec<f32>,
    /// In that order and times `f16::REBIAS`, for f16 weights on an instruction set that cannot widen them.
    /// `None` if a value would overflow.
    rebiased: Option<Vec<f32>>,
    /// What is left of each row after its whole runs.
    rests: [Vec<f32>; ROWS],
}

impl<const ROWS: usize> Vectors<ROWS> {
    /// Where there are fewer than `ROWS` rows, the last is repeated.
    #[inline(always)]
    pub fn new<S: Simd>(simd: S, rows: &[Vec<f32>], weights: DType) -> Self {
        let rows: [&[f32]; ROWS] = std::array::from_fn(|i| &rows[i.min(rows.len() - 1)][..]);
        let runs = Self::lay_out(simd, rows, weights == DType::BF16);
        let mut rebiased = None;
        if weights == DType::F16 && !f16::is_native(simd) {
            let mut scaled = Self::lay_out(simd, rows, true);
            scaled.iter_mut().for_each(|value| *value *= f16::REBIAS);
            rebiased = scaled.iter().all(|value| value.is_finite()).then_some(scaled);
        }
        Self { rests: rows.map(|row| row[runs.len() / ROWS..].to_vec()), runs, rebiased }
    }

    #[inline(always)]
    fn lay_out<S: Simd>(simd: S, rows: [&[f32]; ROWS], in_pairs: bool) -> Vec<f32> {
        let lanes = S::f32s::LEN;
        let mut runs = vec![0.0; rows[0].len() / (2 * lanes) * 2 * lanes * ROWS];
        for (i, run) in runs.chunks_exact_mut(2 * lanes).enumerate() {
            let (low, high) = rows[i % ROWS][i / ROWS * 2 * lanes..][..2 * lanes].split_at(lanes);
            let mut halves = (S::f32s::from_slice(simd, low), S::f32s::from_slice(simd, high));
            if in_pairs {
                halves = halves.0.deinterleave(halves.1);
            }
            halves.0.store_slice(&mut run[..lanes]);
            halves.1.store_slice(&mut run[lanes..]);
        }
        runs
    }

    /// `split` widens a run of weights into two registers, in the order of `runs`, and `widen` widens one of the
    /// weights that are left over.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the indices pick registers")]
    fn dots<S: Simd, T: Copy>(
        &self,
        simd: S,
        runs: &[f32],
        Streams { rows, ahead }: Streams<T>,
        mut split: impl FnMut(&[T]) -> [S::f32s; 2],
        widen: impl Fn(T) -> f32,
    ) -> [[f32; STREAMS]; ROWS] {
        let lanes = S::f32s::LEN;
        // One row needs two sums for each stream to hide the latency of a multiply-add. More rows have enough.
        let second = usize::from(ROWS == 1);
        let mut sums = [[[S::f32s::splat(simd, 0.0); 2]; STREAMS]; ROWS];
        let [a, b, c, d] = rows;
        let weights = (a.chunks_exact(2 * lanes).zip(b.chunks_exact(2 * lanes)))
            .zip(c.chunks_exact(2 * lanes).zip(d.chunks_exact(2 * lanes)));
        for (x, ((a, b), (c, d))) in runs.chunks_exact(2 * lanes * ROWS).zip(weights) {
            let weights = [a, b, c, d];
            for stream in 0..STREAMS {
                prefetch(weights[stream].as_ptr().wrapping_byte_add(ahead[stream]));
                let [low, high] = split(weights[stream]);
                for row in 0..ROWS {
                    let sums = &mut sums[row][stream];
                    sums[0] = low.mul_add(S::f32s::from_slice(simd, &x[2 * row * lanes..][..lanes]), sums[0]);
                    let x = S::f32s::from_slice(simd, &x[(2 * row + 1) * lanes..][..lanes]);
                    sums[second] = high.mul_add(x, sums[second]);
                }
            }
        }
        let mut totals = [[0.0; STREAMS]; ROWS];
        for row in 0..ROWS {
            for stream in 0..STREAMS {
                let [low, high] = sums[row][stream];
                totals[row][stream] = (if ROWS == 1 { low + high } else { low }).reduce_sum();
            }
        }
        let done = runs.len() / ROWS;
        if done < a.len() {
            for (totals, rest) in totals.iter_mut().zip(&self.rests) {
                for (total, weights) in totals.iter_mut().zip(rows) {
                    *total = weights[done..]
                        .iter()
                        .zip(rest)
                        .fold(*total, |sum, (&weight, x)| sum + widen(weight) * x);
                }
            }
        }
        totals
    }

    #[inline(always)]
    pub fn dots_bf16<S: Simd>(&self, simd: S, streams: Streams<u16>) -> [[f32; STREAMS]; ROWS] {
        self.dots(
            simd,
            &self.runs,
            streams,
            #[inline(always)]
            |run| {
                let words: S::u32s = S::u16s::from_slice(simd, run).bitcast();
                [(words << 16).bitcast(), (words & 0xffff_0000).bitcast()]
            },
            u16::widen,
        )
    }

    #[inline(always)]
    pub fn dots_f16<S: Simd>(&self, simd: S, streams: Streams<u16>) -> [[f32; STREAMS]; ROWS] {
        let widen = |bits: u16| DType::F16.decode(bits.into());
        // The vectors make up for the weights' missing bias, so each product is the true one.
        if !f16::is_native(simd)
            && let Some(runs) = &self.rebiased
        {
            let mut exponents = S::u16s::splat(simd, 0);
            let totals = self.dots(
                simd,
                runs,
                streams,
                #[inline(always)]
                |run| {
                    let bits = S::u16s::from_slice(simd, run);
                    exponents = exponents.max(bits << 1);
                    f16::split_unbiased::<S>(bits)
                },
                widen,
            );
            // An infinite weight or a NaN has every bit of its exponent set, and needs the general way.
            if exponents.reduce_max() < 0xf800 {
                return totals;
            }
        }
        self.dots(
            simd,
            &self.runs,
            streams,
            #[inline(always)]
            |run| {
                // Two of the widest registers, which the compiler never puts in memory.
                let mut widened = [0.0; 32];
                let lanes = S::f32s::LEN;
                f16::widen(simd, run, &mut widened[..2 * lanes]);
                [
                    S::f32s::from_slice(simd, &widened[..lanes]),
                    S::f32s::from_slice(simd, &widened[lanes..2 * lanes]),
                ]
            },
            widen,
        )
    }

    #[inline(always)]
    pub fn dots_f32<S: Simd>(&self, simd: S, streams: Streams<f32>) -> [[f32; STREAMS]; ROWS] {
        self.dots(
            simd,
            &self.runs,
            streams,
            #[inline(always)]
            |run| {
                let (low, high) = run.split_at(S::f32s::LEN);
                [S::f32s::from_slice(simd, low), S::f32s::from_slice(simd, high)]
            },
            f32::widen,
        )
    }
}
