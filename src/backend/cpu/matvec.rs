//! A matmul for few rows, as in decoding. Reading the weights is all the cost, so they are read once, in a
//! few streams, and widened in registers.

use bytemuck::cast_slice;
use fearless_simd::dispatch;
use fearless_simd::prelude::*;

use super::f16;
use super::math::{dot, silu};
use super::matmul::add_from;
use super::memory::{LOOKAHEAD, STREAMS, prefetch};
use super::norm::normalize;
use super::threads::{self, grain};
use super::view::{BLOCK, Direct, Input, Output};
use crate::base::DType;
use crate::kernels::Matmul;

/// A row of `a`, widened.
struct Vector {
    values: Vec<f32>,
    /// Each whole run of two registers' worth as its even values, then its odd ones: as bf16 words unpack.
    pairs: Vec<f32>,
    /// `pairs` times `f16::REBIAS`, for f16 weights on an instruction set that cannot widen them, if none overflows.
    rebiased: Option<Vec<f32>>,
}

impl Vector {
    #[inline(always)]
    fn new<S: Simd>(simd: S, values: Vec<f32>, weights: DType) -> Self {
        let lanes = S::f32s::LEN;
        let mut pairs = vec![0.0; values.len() / (2 * lanes) * 2 * lanes];
        for (pair, run) in pairs.chunks_exact_mut(2 * lanes).zip(values.chunks_exact(2 * lanes)) {
            let (even, odd) = S::f32s::from_slice(simd, &run[..lanes])
                .deinterleave(S::f32s::from_slice(simd, &run[lanes..]));
            even.store_slice(&mut pair[..lanes]);
            odd.store_slice(&mut pair[lanes..]);
        }
        let mut rebiased = None;
        if weights == DType::F16 && !f16::is_native(simd) {
            let scaled: Vec<_> = pairs.iter().map(|value| value * f16::REBIAS).collect();
            rebiased = scaled.iter().all(|value| value.is_finite()).then_some(scaled);
        }
        Self { values, pairs, rebiased }
    }

    /// The products with four rows. `split` widens a run of a row into two registers, in the order of `x`, and
    /// `widen` widens one of the values that are left over.
    #[inline(always)]
    fn dots<S: Simd, T: Copy>(
        &self,
        simd: S,
        x: &[f32],
        rows: [&[T]; STREAMS],
        mut split: impl FnMut(&[T]) -> [S::f32s; 2],
        widen: impl Fn(T) -> f32,
    ) -> [f32; STREAMS] {
        let lanes = S::f32s::LEN;
        let mut sums = [[S::f32s::splat(simd, 0.0); 2]; STREAMS];
        let runs = |stream: usize| rows[stream].chunks_exact(2 * lanes);
        for ((((x, a), b), c), d) in
            x.chunks_exact(2 * lanes).zip(runs(0)).zip(runs(1)).zip(runs(2)).zip(runs(3))
        {
            let x = [S::f32s::from_slice(simd, &x[..lanes]), S::f32s::from_slice(simd, &x[lanes..])];
            for (sums, run) in sums.iter_mut().zip([a, b, c, d]) {
                prefetch(run.as_ptr().wrapping_byte_add(LOOKAHEAD));
                let weights = split(run);
                *sums = [weights[0].mul_add(x[0], sums[0]), weights[1].mul_add(x[1], sums[1])];
            }
        }
        let (mut totals, done) = ([0.0; STREAMS], self.pairs.len());
        for ((total, sums), row) in totals.iter_mut().zip(sums).zip(rows) {
            let rest = row[done..].iter().zip(&self.values[done..]);
            *total = rest.fold((sums[0] + sums[1]).reduce_sum(), |sum, (&weight, x)| sum + widen(weight) * x);
        }
        totals
    }

    #[inline(always)]
    fn dots_bf16<S: Simd>(&self, simd: S, rows: [&[u16]; STREAMS]) -> [f32; STREAMS] {
        self.dots(
            simd,
            &self.pairs,
            rows,
            #[inline(always)]
            |run| {
                let words: S::u32s = S::u16s::from_slice(simd, run).bitcast();
                [(words << 16).bitcast(), (words & 0xffff_0000).bitcast()]
            },
            u16::widen,
        )
    }

    #[inline(always)]
    fn dots_f16<S: Simd>(&self, simd: S, rows: [&[u16]; STREAMS]) -> [f32; STREAMS] {
        let widen = |bits: u16| DType::F16.decode(bits.into());
        // The vector makes up for the weights' missing bias, so each product is the true one.
        if !f16::is_native(simd)
            && let Some(x) = &self.rebiased
        {
            let mut exponents = S::u16s::splat(simd, 0);
            let totals = self.dots(
                simd,
                x,
                rows,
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
            &self.values,
            rows,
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
    fn dots_f32<S: Simd>(&self, simd: S, rows: [&[f32]; STREAMS]) -> [f32; STREAMS] {
        self.dots(
            simd,
            &self.values,
            rows,
            #[inline(always)]
            |run| {
                let (low, high) = run.split_at(S::f32s::LEN);
                [S::f32s::from_slice(simd, low), S::f32s::from_slice(simd, high)]
            },
            f32::widen,
        )
    }

    /// Fills `sums` with this vector's products with the rows of `b` from `start` on.
    fn products(&self, b: Input, start: usize, [row, depth]: [usize; 2], sums: &mut [f32]) {
        let k = self.values.len();
        // Each stream takes a quarter of the rows. Past the end, they repeat the last.
        let (share, last) = (sums.len().div_ceil(STREAMS), sums.len() - 1);
        macro_rules! in_streams {
            ($dots:ident) => {
                dispatch!(b.level, simd => for i in 0..share {
                    let (weights, picked) = (cast_slice(b.bytes), |stream: usize| last.min(stream * share + i));
                    let of = |stream| &weights[start + picked(stream) * row..][..k];
                    for (stream, dot) in self.$dots(simd, [of(0), of(1), of(2), of(3)]).into_iter().enumerate() {
                        sums[picked(stream)] = dot;
                    }
                })
            };
        }
        match (b.dtype, row, depth) {
            (DType::BF16, _, 1) => in_streams!(dots_bf16),
            (DType::F16, _, 1) => in_streams!(dots_f16),
            (DType::F32, _, 1) => in_streams!(dots_f32),
            (_, 1, 2..) => {
                let mut scratch = [0.0; BLOCK];
                sums.fill(0.0);
                dispatch!(b.level, _ => for (i, x) in self.values.iter().enumerate() {
                    let column = b.read(start + i * depth, &mut scratch[..sums.len()]);
                    sums.iter_mut().zip(column).for_each(|(sum, weight)| *sum += weight * x);
                });
            }
            _ => {
                let mut widened = vec![0.0; k];
                dispatch!(b.level, simd => for (i, sum) in sums.iter_mut().enumerate() {
                    b.load_strided(start + i * row, depth, &mut widened);
                    *sum = dot(simd, &widened, &self.values);
                });
            }
        }
    }
}

pub(super) fn matvec(
    p: &Matmul,
    a: Input,
    b: Input,
    [bias, residual, norm]: [Option<Input>; 3],
    mut y: Output,
) {
    let [m, n, k, offset, stride] = [p.m, p.n, p.k, p.y_offset, p.y_stride].map(|n| n as usize);
    let [a_offset, a_batch, a_row, a_depth] = p.a.map(|n| n as usize);
    let [b_offset, b_batch, b_row, b_depth] = p.b.map(|n| n as usize);
    let norm = norm.map(|norm| norm.to_vec(0, k));
    // A few jobs a core, so that streams are long. Across the rows of `b`, a job must use whole cache lines.
    let shared_out = n.div_ceil(4 * threads::count()).max(grain(k)).next_multiple_of(STREAMS);
    let job = if b_depth == 1 { shared_out.min(BLOCK) } else { BLOCK / 4 };

    y.for_chunks(p.batch as usize * m * stride, grain(n.saturating_mul(k)) * stride, |start, mut y| {
        for (at, index) in (0..y.len()).step_by(stride).zip(start / stride..) {
            let (batch, row) = (index / m, index % m);
            let mut values = vec![0.0; k];
            a.load_strided(a_offset + batch * a_batch + row * a_row, a_depth, &mut values);
            if let Some(weight) = &norm {
                normalize(a.level, &mut values, weight, p.eps);
            }
            let vector = dispatch!(a.level, simd => Vector::new(simd, values, b.dtype));
            let project = |column: usize, sums: &mut [f32]| {
                vector.products(b, b_offset + batch * b_batch + column * b_row, [b_row, b_depth], sums);
                add_from(bias, offset + column, sums);
            };
            y.tail(at + offset).for_chunks(n, job, |column, mut y| {
                let mut sums = vec![0.0; 2 * y.len()];
                let (sums, ups) = sums.split_at_mut(y.len());
                project(column, sums);
                if p.gated != 0 {
                    project(n + column, ups);
                    dispatch!(a.level, _ => for (gate, up) in sums.iter_mut().zip(&*ups) {
                        *gate = silu(*gate) * up;
                    });
                }
                add_from(residual, index * stride + offset + column, sums);
                y.store(0, sums);
            });
        }
    });
}
