//! Attention's products. Vectors run along sixteen rows, and each value of a key is broadcast.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

/// Rows in a panel.
pub(super) const PANEL: usize = 16;
/// `multiply` fills so many sums at a time.
pub(super) const GROUP: usize = 12;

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
