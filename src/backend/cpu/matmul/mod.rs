//! Matmul. Vectors run along the result's columns, and each value of `a` is broadcast. A strip of `b` passes through
//! the first-level cache a panel at a time, where it is transposed, widened or decoded, and meets every row of `a`.

#[cfg(target_arch = "x86_64")]
mod pairs;
mod stage;

use std::ops::Range;
use std::sync::OnceLock;

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use stage::{Matrix, Right};

use super::coded::Coded;
use super::memory::prefetch;
use super::threads::{self, grain};
use super::view::{Input, Output};
use crate::base::DType;
use crate::kernels::Matmul;

/// The columns of a strip: three of the widest vectors.
const COLUMNS: usize = 48;
/// The steps of depth in a panel, which then takes 24 KB.
const STEPS: usize = 128;
/// Rows of `a` come in groups of this many, whose sums with three vectors fill 24 registers.
const GROUP: usize = 8;
/// The rows of `a` that share one pass over `b`.
const BLOCK_ROWS: usize = 256;

/// A word in these two is an f32 or, in `pairs.rs`, two bf16 values of neighbouring depths.
#[repr(align(64))]
struct Panel([[u32; COLUMNS]; STEPS]);
/// One row of `a`, at the depths of a panel.
type Run = [u32; STEPS];

type Sums = [f32; COLUMNS];

/// Adds to `sums` the products of a group of rows with the first `columns` of `panel`.
#[inline(always)]
fn multiply<S: Simd>(
    simd: S,
    panel: &[[u32; COLUMNS]],
    columns: usize,
    a: &[Run; GROUP],
    sums: &mut [Sums; GROUP],
) {
    // As many running sums as stay in registers. Four rows by three vectors would need all sixteen of AVX2's, and
    // the compiler then keeps one in memory, which halves the speed.
    match S::f32s::LEN {
        16 => multiply_by::<S, 8, 3>(simd, panel, columns, a, sums),
        8 => multiply_by::<S, 4, 2>(simd, panel, columns, a, sums),
        _ if cfg!(target_arch = "aarch64") => multiply_by::<S, 8, 3>(simd, panel, columns, a, sums),
        _ => multiply_by::<S, 2, 3>(simd, panel, columns, a, sums),
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the indices pick registers")]
fn multiply_by<S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    panel: &[[u32; COLUMNS]],
    columns: usize,
    a: &[Run; GROUP],
    sums: &mut [Sums; GROUP],
) {
    let lanes = S::f32s::LEN;
    for first in (0..columns).step_by(VECTORS * lanes) {
        let place = first..first + VECTORS * lanes;
        for (a, sums) in a.as_chunks::<ROWS>().0.iter().zip(sums.as_chunks_mut::<ROWS>().0) {
            let mut running = [[S::f32s::splat(simd, 0.0); VECTORS]; ROWS];
            for (step, words) in (0..STEPS).zip(panel) {
                let values: &[f32] = cast_slice(&words[place.clone()]);
                // The same rows of the next group, a little in each step.
                prefetch(a.as_ptr().wrapping_add(GROUP).wrapping_byte_add(step.wrapping_mul(4 * ROWS)));
                for row in 0..ROWS {
                    let factor = S::f32s::splat(simd, f32::from_bits(a[row][step]));
                    for i in 0..VECTORS {
                        let column = S::f32s::from_slice(simd, &values[i * lanes..][..lanes]);
                        running[row][i] = column.mul_add(factor, running[row][i]);
                    }
                }
            }
            for row in 0..ROWS {
                for i in 0..VECTORS {
                    let sums = &mut sums[row][place.clone()][i * lanes..][..lanes];
                    (S::f32s::from_slice(simd, sums) + running[row][i]).store_slice(sums);
                }
            }
        }
    }
}

/// Some rows of `a`, in either form as [panels, rows up to a whole group].
struct Left<'a> {
    matrix: Matrix<'a>,
    rows: usize,
    k: usize,
    #[cfg(target_arch = "x86_64")]
    pairs: Option<pairs::Pairs>,
    /// Beside pairs, only a strip that cannot use them asks for this.
    widened: OnceLock<Vec<Run>>,
}

impl<'a> Left<'a> {
    /// `is_bf16` tells that both operands hold only bf16 values.
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables, reason = "only x86 has pairs"))]
    fn new(level: Level, matrix: Matrix<'a>, rows: usize, k: usize, is_bf16: bool) -> Self {
        let left = Self {
            matrix,
            rows,
            k,
            #[cfg(target_arch = "x86_64")]
            pairs: is_bf16.then(|| pairs::Pairs::pack(level, matrix, rows, k)).flatten(),
            widened: OnceLock::new(),
        };
        #[cfg(target_arch = "x86_64")]
        if left.pairs.is_some() {
            return left;
        }
        Self { widened: left.widen(grain(rows * STEPS)).into(), ..left }
    }

    fn padded_rows(&self) -> usize {
        self.rows.next_multiple_of(GROUP)
    }

    /// A job takes so many `panels`.
    fn widen(&self, panels: usize) -> Vec<Run> {
        let mut runs = vec![[0; STEPS]; self.k.div_ceil(STEPS) * self.padded_rows()];
        threads::for_chunks(&mut runs, panels * self.padded_rows(), &|job, runs| {
            for (start, runs) in
                (job * panels * STEPS..).step_by(STEPS).zip(runs.chunks_mut(self.padded_rows()))
            {
                self.matrix.widen_rows(start..self.k.min(start + STEPS), &mut runs[..self.rows]);
            }
        });
        runs
    }

    /// Fills `sums`, one for each of the padded rows, with the products with some of `b`'s rows.
    fn strip(&self, level: Level, b: &Right, columns: Range<usize>, panel: &mut Panel, sums: &mut [Sums]) {
        #[cfg(target_arch = "x86_64")]
        if self.pairs.as_ref().is_some_and(|pairs| pairs.strip(b, columns.clone(), panel, sums)) {
            return;
        }
        sums.fill([0.0; COLUMNS]);
        // On this thread alone, since others may be waiting for it.
        let runs = self.widened.get_or_init(|| self.widen(self.k));
        for (start, runs) in (0..).step_by(STEPS).zip(runs.chunks(sums.len())) {
            let depths = start..self.k.min(start + STEPS);
            b.stage(columns.clone(), depths.clone(), panel);
            let mut ahead = b.after(&columns, &depths, self.k, STEPS, sums.len() / GROUP);
            dispatch!(level, simd => for (a, sums) in runs.as_chunks().0.iter().zip(sums.as_chunks_mut().0) {
                ahead.fetch_some();
                multiply(simd, &panel.0[..depths.len()], columns.len(), a, sums);
            });
        }
    }
}

/// Adds to `values` those of `x` from `start` on, if there is an `x`.
pub(super) fn add_from(x: Option<Input>, start: usize, values: &mut [f32]) {
    let Some(x) = x else { return };
    let mut scratch = [0.0; 64];
    for (start, values) in (start..).step_by(64).zip(values.chunks_mut(64)) {
        add(values, x.read(start, &mut scratch[..values.len()]));
    }
}

fn add(values: &mut [f32], terms: &[f32]) {
    values.iter_mut().zip(terms).for_each(|(value, term)| *value += term);
}

/// The matrix of `b` that a matrix of `a` meets, if `b` has it.
pub(super) fn matrix_of(p: &Matmul, routes: Option<Input>, batch: usize) -> Option<usize> {
    let Some(routes) = routes.filter(|_| cfg!(feature = "models")) else { return Some(batch) };
    let matrix = routes.raw(batch).wrapping_sub(p.first_matrix);
    (matrix < p.matrices).then_some(matrix as usize)
}

/// `coded` is `b`, if that is compressed.
pub(super) fn matmul(
    p: &Matmul,
    [a, b]: [Input; 2],
    coded: Option<Coded>,
    routes: Option<Input>,
    [bias, residual]: [Option<Input>; 2],
    mut y: Output,
) {
    let [m, n, k, offset, stride] = [p.m, p.n, p.k, p.y_offset, p.y_stride].map(|n| n as usize);
    let is_bf16 = a.dtype == DType::BF16 && (b.dtype == DType::BF16 || p.code.is_lossless());
    // Even blocks, so that the last is no sliver.
    let block_rows = m.div_ceil(m.div_ceil(BLOCK_ROWS)).next_multiple_of(GROUP);
    let strips =
        n.div_ceil(COLUMNS).div_ceil(16 * threads::count()).max(grain(block_rows * k * COLUMNS / 16));

    // `y` starts at row `first` of the matrix `batch`.
    let block = |batch: usize, first: usize, mut y: Output| {
        let Some(matrix) = matrix_of(p, routes, batch) else { return };
        // Compressed matrices lie below each other, as one.
        let top = coded.map_or(0, |_| matrix * p.b[1] as usize);
        let rows = y.len() / stride;
        let left = Left::new(a.level, Matrix::new(a, p.a, batch, first), rows, k, is_bf16);
        let right = coded.map_or(Right::Dense(Matrix::new(b, p.b, matrix, 0)), Right::Coded);
        y.for_strips(stride, offset..offset + n, strips * COLUMNS, &|from, mut y| {
            let mut panel = Panel([[0; COLUMNS]; STEPS]);
            let mut sums = vec![[0.0; COLUMNS]; left.padded_rows()];
            for at in (0..y.width()).step_by(COLUMNS) {
                let column = from + at;
                let count = COLUMNS.min(n - column);
                left.strip(a.level, &right, top + column..top + column + count, &mut panel, &mut sums);
                let (mut for_bias, mut for_residual) = ([0.0; COLUMNS], [0.0; COLUMNS]);
                let biases =
                    bias.as_ref().map_or(&[][..], |bias| bias.read(offset + column, &mut for_bias[..count]));
                for (row, sums) in sums[..rows].iter_mut().enumerate() {
                    let values = &mut sums[..count];
                    add(values, biases);
                    if let Some(residual) = &residual {
                        let start = (batch * m + first + row) * stride + offset + column;
                        add(values, residual.read(start, &mut for_residual[..count]));
                    }
                    y.row(row).store(at, values);
                }
            }
        });
    };
    // Where a block has jobs enough for every thread, the blocks take turns and share the cache.
    let job_rows = if n / (strips * COLUMNS) >= 2 * threads::count() { m } else { block_rows };
    let matrices = grain(m.saturating_mul(n).saturating_mul(k) / 16);
    y.for_chunks(p.batch as usize * m * stride, matrices * m * stride, |start, mut y| {
        let len = y.len();
        for (batch, mut y) in (start / (m * stride)..).zip(y.chunks(len, m * stride)) {
            y.for_chunks(m * stride, job_rows * stride, |at, mut y| {
                let len = y.len();
                for (first, y) in (at / stride..).step_by(block_rows).zip(y.chunks(len, block_rows * stride))
                {
                    block(batch, first, y);
                }
            });
        }
    });
}

fn as_floats(words: &mut [u32]) -> &mut [f32] {
    cast_slice_mut(words)
}
