//! A matmul for few rows, as in decoding. Reading the weights is all the cost, so they are read once, in a
//! few streams, and widened in registers.

use bytemuck::cast_slice;
use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f32x16, u16x32, u32x16};

use super::math::{dot, silu};
use super::matmul::add_from;
use super::memory::STREAMS;
use super::rms_norm::normalize;
use super::threads::grain;
use super::view::{BLOCK, Direct, Input, Output};
use crate::DType;
use crate::kernels::Matmul;

/// A row of `a`, widened.
struct Vector {
    values: Vec<f32>,
    /// Each whole run of 32 values as its even ones, then its odd ones: the order that bf16 words unpack in.
    pairs: Vec<[[f32; 16]; 2]>,
}

impl Vector {
    fn new(values: Vec<f32>) -> Self {
        let split = |run: &[f32; 32]| [0, 1].map(|half| std::array::from_fn(|i| run[2 * i + half]));
        Self { pairs: values.as_chunks().0.iter().map(split).collect(), values }
    }

    #[inline(always)]
    fn dots_bf16<S: Simd>(&self, simd: S, rows: [&[u16]; STREAMS]) -> [f32; STREAMS] {
        let mut sums = [f32x16::splat(simd, 0.0); STREAMS];
        let [a, b, c, d] = [0, 1, 2, 3].map(|i| rows[i].as_chunks::<32>().0);
        for (((([even, odd], a), b), c), d) in self.pairs.iter().zip(a).zip(b).zip(c).zip(d) {
            let (even, odd) = (f32x16::load_array_ref(simd, even), f32x16::load_array_ref(simd, odd));
            for (sum, run) in sums.iter_mut().zip([a, b, c, d]) {
                let words: u32x16<S> = u16x32::load_array_ref(simd, run).bitcast();
                *sum = f32x16::from_bits(words << 16).mul_add(even, *sum);
                *sum = f32x16::from_bits(words & 0xffff_0000).mul_add(odd, *sum);
            }
        }
        self.finish(sums, rows, self.pairs.len() * 32)
    }

    #[inline(always)]
    fn dots_f32<S: Simd>(&self, simd: S, rows: [&[f32]; STREAMS]) -> [f32; STREAMS] {
        let mut sums = [f32x16::splat(simd, 0.0); STREAMS];
        let [x, a, b, c, d] =
            [&self.values, rows[0], rows[1], rows[2], rows[3]].map(|row| row.as_chunks::<16>().0);
        for ((((x, a), b), c), d) in x.iter().zip(a).zip(b).zip(c).zip(d) {
            for (sum, run) in sums.iter_mut().zip([a, b, c, d]) {
                *sum = f32x16::load_array_ref(simd, run).mul_add(f32x16::load_array_ref(simd, x), *sum);
            }
        }
        self.finish(sums, rows, x.len() * 16)
    }

    /// Adds up each row's lanes, and its products from `done` on.
    #[inline(always)]
    fn finish<S: Simd, T: Direct>(
        &self,
        sums: [f32x16<S>; STREAMS],
        rows: [&[T]; STREAMS],
        done: usize,
    ) -> [f32; STREAMS] {
        let mut totals = [0.0; STREAMS];
        for ((total, sum), row) in totals.iter_mut().zip(sums).zip(rows) {
            *total = row[done..]
                .iter()
                .zip(&self.values[done..])
                .fold(sum.reduce_sum(), |sum, (w, x)| sum + w.widen() * x);
        }
        totals
    }

    /// Fills `sums` with this vector's products with the rows of `b` from `start` on.
    fn products(&self, b: Input, start: usize, [row, depth]: [usize; 2], sums: &mut [f32]) {
        let k = self.values.len();
        // Each stream takes a quarter of the rows. Past the end, they repeat the last.
        let (share, last) = (sums.len().div_ceil(STREAMS), sums.len() - 1);
        macro_rules! in_streams {
            ($dots:ident) => {
                dispatch!(b.level, simd => for i in 0..share {
                    let picked: [_; STREAMS] = std::array::from_fn(|stream| last.min(stream * share + i));
                    let dots = self.$dots(simd, picked.map(|i| &cast_slice(b.bytes)[start + i * row..][..k]));
                    picked.into_iter().zip(dots).for_each(|(i, dot)| sums[i] = dot);
                })
            };
        }
        match (b.dtype, row, depth) {
            (DType::BF16, _, 1) => in_streams!(dots_bf16),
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
    // Across the rows of `b`, a job must be wide enough to use whole cache lines.
    let job = if b_depth == 1 { grain(k).next_multiple_of(16).min(BLOCK) } else { BLOCK / 4 };

    y.for_chunks(p.batch as usize * m * stride, grain(n.saturating_mul(k)) * stride, |start, mut y| {
        for (at, index) in (0..y.len()).step_by(stride).zip(start / stride..) {
            let (batch, row) = (index / m, index % m);
            let mut values = vec![0.0; k];
            a.load_strided(a_offset + batch * a_batch + row * a_row, a_depth, &mut values);
            if let Some(weight) = &norm {
                normalize(a.level, &mut values, weight, p.eps);
            }
            let vector = Vector::new(values);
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
