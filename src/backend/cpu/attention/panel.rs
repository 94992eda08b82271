//! Attention's products. Vectors run along sixteen rows, and each value of a key is broadcast.

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use crate::base::transpose::{for_columns, to_lines};

/// Rows in a panel.
pub(super) const PANEL: usize = 16;
/// `multiply` fills so many sums at a time.
pub(super) const GROUP: usize = 12;

/// One value for each row of a panel.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub(super) struct Column(pub [f32; PANEL]);

/// The first `dim` values of a panel's `rows`, which start `pitch` apart, with a row in each lane.
#[inline(always)]
pub(super) fn columns<S: Simd>(simd: S, rows: &[f32], pitch: usize, dim: usize) -> Vec<Column> {
    let mut columns = vec![Column::default(); dim];
    to_lines(simd, cast_slice(rows), pitch, cast_slice_mut(&mut columns));
    columns
}

/// The reverse, for as many rows as fit. The columns are a multiple of sixteen.
#[inline(always)]
pub(super) fn to_rows<S: Simd>(simd: S, columns: &[Column], rows: &mut [f32]) {
    let lanes = S::f32s::LEN;
    for first in (0..columns.len()).step_by(lanes) {
        for_columns(
            simd,
            PANEL,
            |i| cast_slice(&columns[first + i].0),
            #[inline(always)]
            |row, words| {
                if let Some(place) =
                    rows.get_mut(row * columns.len() + first..).and_then(|rest| rest.get_mut(..lanes))
                {
                    words.store_slice(cast_slice_mut(place));
                }
            },
        );
    }
}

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
