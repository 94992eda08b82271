//! Matmul. Vectors run along the rows of `a`, sixteen to a panel, and each value of `b` is broadcast. So only
//! `a`, the small operand of a model's layers, is transposed; weights are widened where they lie, a few
//! rows at a time, into the first-level cache.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x4, f32x16};

use super::memory::prefetch;
use super::threads::{self, grain};
use super::view::{Input, Output};
use crate::kernels::Matmul;

/// Rows of `a` in a panel.
pub(super) const PANEL: usize = 16;
/// Rows of `b` that are widened together.
pub(super) const GROUP: usize = 12;
/// Depth taken at a time: a group then fits the first-level cache, and a block of panels the second.
const DEPTH: usize = 192;
/// Rows of `a` taken at a time.
const BLOCK_ROWS: usize = 256;
/// Rows of `b` in one job.
const JOB_COLUMNS: usize = 4 * GROUP;

/// One value for each row of a panel.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(super) struct Column(pub [f32; PANEL]);

/// sums[j] += Σₖ b[j · row + k · depth] · panel[k], for a group of `j`, where `steps` is [row, depth].
#[inline(always)]
pub(super) fn multiply<S: Simd>(
    simd: S,
    panel: &[Column],
    b: &[f32],
    steps: [usize; 2],
    sums: &mut [Column],
) {
    // As many rows at once as leaves the running sums in registers.
    match S::f32s::LEN {
        16 => multiply_rows::<S, 12>(simd, panel, b, steps, sums),
        8 => multiply_rows::<S, 6>(simd, panel, b, steps, sums),
        _ if cfg!(target_arch = "aarch64") => multiply_rows::<S, 6>(simd, panel, b, steps, sums),
        _ => multiply_rows::<S, 2>(simd, panel, b, steps, sums),
    }
}

#[inline(always)]
fn multiply_rows<S: Simd, const ROWS: usize>(
    simd: S,
    panel: &[Column],
    b: &[f32],
    [row, depth]: [usize; 2],
    sums: &mut [Column],
) {
    for (group, sums) in sums.as_chunks_mut::<ROWS>().0.iter_mut().enumerate() {
        let b = &b[group * ROWS * row..];
        assert!(panel.is_empty() || (ROWS - 1) * row + (panel.len() - 1) * depth < b.len());
        let mut running = [f32x16::splat(simd, 0.0); ROWS];
        for (k, column) in panel.iter().enumerate() {
            let column = f32x16::load_array_ref(simd, &column.0);
            for (j, sum) in running.iter_mut().enumerate() {
                // SAFETY: the assertion above covers the largest `j` and `k`.
                let factor =
                    unsafe { *b.get_unchecked(j.wrapping_mul(row).wrapping_add(k.wrapping_mul(depth))) };
                *sum = column.mul_add(f32x16::splat(simd, factor), *sum);
            }
        }
        for (sum, running) in sums.iter_mut().zip(running) {
            (f32x16::load_array_ref(simd, &sum.0) + running).store_array(&mut sum.0);
        }
    }
}

/// The columns of four rows.
#[inline(always)]
fn transposed<S: Simd>(simd: S, [a, b, c, d]: [&[f32]; 4]) -> [f32x4<S>; 4] {
    let (ac_low, ac_high) = f32x4::from_slice(simd, a).interleave(f32x4::from_slice(simd, c));
    let (bd_low, bd_high) = f32x4::from_slice(simd, b).interleave(f32x4::from_slice(simd, d));
    let (first, second) = ac_low.interleave(bd_low);
    let (third, fourth) = ac_high.interleave(bd_high);
    [first, second, third, fourth]
}

/// One matrix of an operand, as [rows, depth].
#[derive(Clone, Copy)]
struct Matrix<'a> {
    values: Input<'a>,
    start: usize,
    row: usize,
    depth: usize,
}

impl<'a> Matrix<'a> {
    fn new(values: Input<'a>, strides: [u32; 4], batch: usize, first_row: usize) -> Self {
        let [offset, batch_stride, row, depth] = strides.map(|n| n as usize);
        Self { values, start: offset + batch * batch_stride + first_row * row, row, depth }
    }

    fn along_rows(&self) -> bool {
        self.row == 1 && self.depth != 1
    }

    /// Values from (`row`, `k`) on, along whichever axis is contiguous.
    fn load(&self, row: usize, k: usize, into: &mut [f32]) {
        let stride = if self.along_rows() { 1 } else { self.depth };
        self.values.load_strided(self.start + row * self.row + k * self.depth, stride, into);
    }

    /// Asks for what `load` will want, which lies in pieces too short for the processor to foresee.
    #[inline(always)]
    fn prefetch(&self, row: usize, k: usize, len: usize) {
        let size = self.values.dtype.size();
        let at = self.start.wrapping_add(row.wrapping_mul(self.row)).wrapping_add(k * self.depth);
        for byte in (0..len * size).step_by(64) {
            prefetch(self.values.bytes.as_ptr().wrapping_add(at.wrapping_mul(size)).wrapping_add(byte));
        }
    }
}

/// `rows` rows of `a` as [panels, k].
fn pack(a: Matrix, rows: usize, k: usize) -> Vec<Column> {
    let mut panels = vec![Column::default(); rows.div_ceil(PANEL) * k];
    threads::for_chunks(&mut panels, k, &|index, panel| {
        let first = index * PANEL;
        let count = PANEL.min(rows - index * PANEL);
        if a.along_rows() {
            return panel
                .iter_mut()
                .enumerate()
                .for_each(|(k, column)| a.load(first, k, &mut column.0[..count]));
        }
        let mut block = [[0.0; 256]; PANEL];
        for (start, columns) in (0..).step_by(256).zip(panel.chunks_mut(256)) {
            (0..count).for_each(|row| a.load(first + row, start, &mut block[row][..columns.len()]));
            dispatch!(a.values.level, simd => for (k, columns) in (0..).step_by(4).zip(columns.chunks_mut(4)) {
                for (lane, [a, b, c, d]) in (0..).step_by(4).zip(block.as_chunks().0) {
                    let quads = transposed(simd, [&a[k..][..4], &b[k..][..4], &c[k..][..4], &d[k..][..4]]);
                    for (column, quad) in columns.iter_mut().zip(&quads) {
                        quad.store_slice(&mut column.0[lane..][..4]);
                    }
                }
            });
        }
    });
    panels
}

/// The product of packed rows with the `n` rows of `b`, as [groups of b, panels, GROUP].
fn product(level: Level, packed: &[Column], b: Matrix, n: usize, k: usize) -> Vec<Column> {
    let panels = packed.len() / k;
    let mut sums = vec![Column::default(); n.next_multiple_of(GROUP) * panels];
    threads::for_chunks(&mut sums, JOB_COLUMNS * panels, &|job, sums| {
        if b.along_rows() {
            return transposed_job(
                level,
                packed,
                b,
                job * JOB_COLUMNS..n.min((job + 1) * JOB_COLUMNS),
                k,
                sums,
            );
        }
        let mut widened = [0.0; GROUP * DEPTH];
        for start in (0..k).step_by(DEPTH) {
            let depth = DEPTH.min(k - start);
            for (first, sums) in (job * JOB_COLUMNS..).step_by(GROUP).zip(sums.chunks_mut(GROUP * panels)) {
                // In the last group, rows past `n` keep old values, and their sums are never read.
                let count = GROUP.min(n - first);
                let panels =
                    packed.chunks(k).map(|panel| &panel[start..][..depth]).zip(sums.chunks_mut(GROUP));
                (0..count).for_each(|row| b.load(first + row, start, &mut widened[row * DEPTH..][..depth]));
                // The next group's rows arrive during this one's arithmetic, a few with each panel.
                let mut next = first + GROUP..first + 2 * GROUP;
                let share = GROUP.div_ceil(panels.len());
                dispatch!(level, simd => for (panel, sums) in panels {
                    next.by_ref().take(share).for_each(|row| b.prefetch(row, start, depth));
                    multiply(simd, panel, &widened, [DEPTH, 1], sums);
                });
            }
        }
    });
    sums
}

/// One job of `product` where the `rows` of `b` lie side by side, as a weight's do in the backward pass. Each
/// depth is then a jump in memory, so all of the job's rows are widened together.
fn transposed_job(
    level: Level,
    packed: &[Column],
    b: Matrix,
    rows: std::ops::Range<usize>,
    k: usize,
    sums: &mut [Column],
) {
    let mut widened = [0.0; JOB_COLUMNS * DEPTH];
    let panels = packed.len() / k;
    let tiles = sums.len() / GROUP;
    for start in (0..k).step_by(DEPTH) {
        let depth = DEPTH.min(k - start);
        for (k, values) in (start..start + depth).zip(widened.chunks_mut(JOB_COLUMNS)) {
            b.load(rows.start, k, &mut values[..rows.len()]);
        }
        // The next depths, or else the next job's first, arrive during the arithmetic. They may start in mid-line.
        let (row, from) = if start + depth < k { (rows.start, start + depth) } else { (rows.end, 0) };
        let mut next = from..k.min(from + DEPTH);
        dispatch!(level, simd => for (group, sums) in sums.chunks_mut(GROUP * panels).enumerate() {
            for (panel, sums) in packed.chunks(k).zip(sums.chunks_mut(GROUP)) {
                next.by_ref().take(DEPTH.div_ceil(tiles)).for_each(|k| b.prefetch(row, k, JOB_COLUMNS + 32));
                multiply(simd, &panel[start..][..depth], &widened[group * GROUP..], [1, JOB_COLUMNS], sums);
            }
        });
    }
}

/// Adds to `values` those of `x` from `start` on, if there is an `x`.
pub(super) fn add_from(x: Option<Input>, start: usize, values: &mut [f32]) {
    let Some(x) = x else { return };
    let mut scratch = [0.0; 256];
    for (start, values) in (start..).step_by(256).zip(values.chunks_mut(256)) {
        let terms = x.read(start, &mut scratch[..values.len()]);
        values.iter_mut().zip(terms).for_each(|(value, term)| *value += term);
    }
}

pub(super) fn matmul(
    p: &Matmul,
    a: Input,
    b: Input,
    bias: Option<Input>,
    residual: Option<Input>,
    mut y: Output,
) {
    let [m, n, k, offset, stride] = [p.m, p.n, p.k, p.y_offset, p.y_stride].map(|n| n as usize);
    // Fewer rows at a time against a wide `b`, so that the sums stay within 16 MB.
    let block_rows = ((4 << 20) / n / PANEL * PANEL).clamp(PANEL, BLOCK_ROWS);
    let matrices = grain(m.saturating_mul(n).saturating_mul(k) / 16);
    y.for_chunks(p.batch as usize * m * stride, matrices * m * stride, |start, mut y| {
        for (matrix, first) in
            (0..y.len() / (m * stride)).flat_map(|i| (0..m).step_by(block_rows).map(move |r| (i, r)))
        {
            let batch = start / (m * stride) + matrix;
            let rows = block_rows.min(m - first);
            let packed = pack(Matrix::new(a, p.a, batch, first), rows, k);
            let sums = product(a.level, &packed, Matrix::new(b, p.b, batch, 0), n, k);

            let panels = rows.div_ceil(PANEL);
            y.tail((matrix * m + first) * stride).for_chunks(rows * stride, PANEL * stride, |at, mut y| {
                let mut block = [[0.0; 16 * GROUP]; PANEL];
                for column in (0..n).step_by(16 * GROUP) {
                    let count = (16 * GROUP).min(n - column);
                    dispatch!(a.level, simd => for to in (0..count).step_by(4) {
                        let group = ((column + to) / GROUP * panels + at / stride / PANEL) * GROUP;
                        let [a, b, c, d] = &sums[group + to % GROUP..].as_chunks().0[0];
                        for (lane, rows) in (0..).step_by(4).zip(block.as_chunks_mut::<4>().0) {
                            let quads = [&a.0[lane..][..4], &b.0[lane..][..4], &c.0[lane..][..4], &d.0[lane..][..4]];
                            for (row, quad) in rows.iter_mut().zip(&transposed(simd, quads)) {
                                quad.store_slice(&mut row[to..][..4]);
                            }
                        }
                    });
                    for (row, values) in block.iter_mut().enumerate().take(y.len() / stride) {
                        let values = &mut values[..count];
                        let to = row * stride + offset + column;
                        add_from(bias, offset + column, values);
                        add_from(residual, (batch * m + first) * stride + at + to, values);
                        y.store(to, values);
                    }
                }
            });
        }
    });
}
