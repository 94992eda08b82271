//! A matmul for few rows, as in decoding. Reading the weights is the cost, so they are read once, in a few streams.
//! Each four rows of weights meet all rows of `a` while they are in the first-level cache.

mod dots;

use std::ops::Range;

use bytemuck::cast_slice;
use dots::{Streams, Vectors};
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x8};

use super::coded::{Coded, CodedRows};
use super::math::{dot, silu};
use super::matmul::{add_from, matrix_of};
use super::memory::{LOOKAHEAD, STREAMS};
use super::norm::normalize;
use super::threads::{self, grain};
use super::view::{BLOCK, Input, Output};
use crate::base::DType;
use crate::kernels::{Matmul, TILE_ROWS};

/// The rows of `a` whose sums with four streams fit the registers: 16 of them, or 32 on Arm.
const ROWS_AT_ONCE: usize = if cfg!(target_arch = "aarch64") { 4 } else { 2 };

/// What `matvec` does besides multiplying.
#[derive(Clone, Copy)]
pub(super) struct Fused<'a> {
    pub bias: Option<Input<'a>>,
    pub residual: Option<Input<'a>>,
    pub norm: Option<Input<'a>>,
    /// An adapter's `low` and `up`.
    pub update: Option<(Input<'a>, Input<'a>)>,
}

/// All rows of one matrix of `a`, widened.
struct Rows<const ROWS: usize> {
    plain: Vec<Vec<f32>>,
    groups: Vec<Vectors<ROWS>>,
}

impl<const ROWS: usize> Rows<ROWS> {
    fn new(b: Input, plain: Vec<Vec<f32>>) -> Self {
        let mut groups = Vec::new();
        dispatch!(b.level, simd => for rows in plain.chunks(ROWS) {
            groups.push(Vectors::<ROWS>::new(simd, rows, b.dtype));
        });
        Self { plain, groups }
    }

    /// Fills `sums` [rows, count] with the products with `count` rows of `b` from `start` on.
    fn products(&self, b: Input, start: usize, [row, depth]: [usize; 2], sums: &mut [f32]) {
        let k = self.plain[0].len();
        let count = sums.len() / self.plain.len();
        // Each stream takes a quarter of the rows. Past the end, they repeat the last.
        let share = count.div_ceil(STREAMS);
        let ahead: Vec<_> = (0..self.groups.len()).map(|pass| self.ahead(pass, k * b.dtype.size())).collect();
        macro_rules! in_streams {
            ($dots:ident) => {
                dispatch!(b.level, simd => for i in 0..share {
                    let weights = cast_slice(b.bytes);
                    let picked = |stream: usize| (count - 1).min(stream * share + i);
                    let of = |stream| &weights[start + picked(stream) * row..][..k];
                    let rows = [of(0), of(1), of(2), of(3)];
                    for (pass, (group, &ahead)) in self.groups.iter().zip(&ahead).enumerate() {
                        let dots = group.$dots(simd, Streams { rows, ahead });
                        for (row, dots) in (pass * ROWS..self.plain.len()).zip(dots) {
                            for (stream, dot) in dots.into_iter().enumerate() {
                                sums[row * count + picked(stream)] = dot;
                            }
                        }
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
                dispatch!(b.level, _ => for i in 0..k {
                    let column = b.read(start + i * depth, &mut scratch[..count]);
                    for (values, sums) in self.plain.iter().zip(sums.chunks_mut(count)) {
                        let x = values[i];
                        sums.iter_mut().zip(column).for_each(|(sum, weight)| *sum += weight * x);
                    }
                });
            }
            _ => {
                let mut widened = vec![0.0; k];
                dispatch!(b.level, simd => for i in 0..count {
                    b.load_strided(start + i * row, depth, &mut widened);
                    for (values, sums) in self.plain.iter().zip(sums.chunks_mut(count)) {
                        sums[i] = dot(simd, &widened, values);
                    }
                });
            }
        }
    }

    /// How far ahead each stream fetches in one pass over rows of `bytes`. Several passes share out the streams'
    /// next rows, so that memory is busy during all of them.
    fn ahead(&self, pass: usize, bytes: usize) -> [usize; STREAMS] {
        match self.groups.len() {
            1 => [LOOKAHEAD; STREAMS],
            passes => std::array::from_fn(|stream| if stream * passes / STREAMS == pass { bytes } else { 0 }),
        }
    }
}

/// `coded` is `b`, if that is compressed.
pub(super) fn matvec(
    p: &Matmul,
    [a, b]: [Input; 2],
    coded: Option<Coded>,
    routes: Option<Input>,
    fused: Fused,
    mut y: Output,
) {
    let [m, n, k, stride] = [p.m, p.n, p.k, p.y_stride].map(|n| n as usize);
    let [b_offset, b_batch, b_row, b_depth] = p.b.map(|n| n as usize);
    let matrices = grain(n.saturating_mul(k));
    y.for_chunks(p.batch as usize * m * stride, matrices * m * stride, |start, mut y| {
        let len = y.len();
        for (batch, y) in (start / (m * stride)..).zip(y.chunks(len, m * stride)) {
            let Some(matrix) = matrix_of(p, routes, batch) else { continue };
            let plain = widened(p, batch, a, fused.norm);
            let from = |column: usize| b_offset + matrix * b_batch + column * b_row;
            let run = |products: Products| one_matrix(p, batch, products, fused, y);
            if let Some(coded) = coded {
                let rows = CodedRows::new(coded, plain);
                let top = matrix * b_batch;
                run(&|columns, sums| rows.products(top + columns.start..top + columns.end, sums));
            } else if m == 1 {
                let rows = Rows::<1>::new(b, plain);
                run(&|columns, sums| rows.products(b, from(columns.start), [b_row, b_depth], sums));
            } else {
                let rows = Rows::<ROWS_AT_ONCE>::new(b, plain);
                run(&|columns, sums| rows.products(b, from(columns.start), [b_row, b_depth], sums));
            }
        }
    });
}

/// The rows of one matrix of `a`, after the norm.
fn widened(p: &Matmul, batch: usize, a: Input, norm: Option<Input>) -> Vec<Vec<f32>> {
    let [offset, batch_stride, row_stride, depth] = p.a.map(|n| n as usize);
    let norm = norm.map(|norm| norm.to_vec(0, p.k as usize));
    let mut plain = vec![vec![0.0; p.k as usize]; p.m as usize];
    for (row, values) in plain.iter_mut().enumerate() {
        a.load_strided(offset + batch * batch_stride + row * row_stride, depth, values);
        if let Some(weight) = &norm {
            normalize(a.level, values, weight, p.eps);
        }
    }
    plain
}

/// Fills sums [m, count] with the products of every row of `a` with a range of the rows of `b`.
type Products<'a> = &'a (dyn Fn(Range<usize>, &mut [f32]) + Sync);

fn one_matrix(p: &Matmul, batch: usize, products: Products, fused: Fused, mut y: Output) {
    let [m, n, k, offset, stride, rank] = [p.m, p.n, p.k, p.y_offset, p.y_stride, p.rank].map(|n| n as usize);
    let level = y.level;
    // The results [m, count] before the gate, from a row of `b` on.
    let project = |column: usize, count: usize| {
        let mut sums = vec![0.0; m * count];
        products(column..column + count, &mut sums);
        for (row, sums) in sums.chunks_mut(count).enumerate() {
            if let Some((low, up)) = fused.update.filter(|_| cfg!(feature = "models")) {
                let up = &cast_slice(up.bytes)[(offset + column) * rank..];
                add_update(level, &cast_slice(low.bytes)[row * rank..][..rank], up, sums);
            }
            add_from(fused.bias, offset + column, sums);
        }
        sums
    };

    // A few jobs a core, so that streams are long. Across the rows of `b`, a job must use whole cache lines.
    let shared_out = match p.code.is_some() {
        // A turn takes up to four tiles, so these jobs are coarser, and it takes more of them to share the work evenly.
        true => (n / (4 * threads::count()) / (STREAMS * TILE_ROWS)).max(1) * STREAMS * TILE_ROWS,
        false => n.div_ceil(2 * threads::count()).max(grain(k)).next_multiple_of(STREAMS),
    };
    let width = if p.b[3] == 1 { shared_out.min(BLOCK) } else { BLOCK / 4 };
    y.for_strips(stride, offset..offset + n, width, &|column, mut y| {
        let count = y.width();
        let mut sums = project(column, count);
        if cfg!(feature = "models") && p.gated != 0 {
            let ups = project(n + column, count);
            dispatch!(level, _ => for (gate, up) in sums.iter_mut().zip(&ups) {
                *gate = silu(*gate) * up;
            });
        }
        for (row, sums) in sums.chunks_mut(count).enumerate() {
            add_from(fused.residual, (batch * m + row) * stride + offset + column, sums);
            y.row(row).store(0, sums);
        }
    });
}

/// Adds to each of `sums` the product of `low` with its row of `up`.
fn add_update(level: Level, low: &[f32], up: &[f32], sums: &mut [f32]) {
    let (low_runs, low_rest) = low.as_chunks::<8>();
    dispatch!(level, simd => for (sum, up) in sums.iter_mut().zip(up.chunks_exact(low.len())) {
        let (up_runs, up_rest) = up.as_chunks::<8>();
        let mut products = f32x8::splat(simd, 0.0);
        for (low, up) in low_runs.iter().zip(up_runs) {
            products = f32x8::load_array_ref(simd, low).mul_add(f32x8::load_array_ref(simd, up), products);
        }
        *sum += low_rest.iter().zip(up_rest).fold(products.reduce_sum(), |total, (low, up)| total + low * up);
    });
}
