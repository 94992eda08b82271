//! Packs bf16 into 12 bits. Nearly all of a row's weights lie within 15 neighbouring exponents, and the others are
//! listed as exceptions.

use bytemuck::cast_slice;
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u16x32, u32x16};

use crate::base::transpose::to_lines;
use crate::kernels::{Line, MAX_EXCEPTIONS_IN_FOUR_ROWS, SPARE_BITS, TILE_ROWS};

/// A code's exponents. The sixteenth is for zero.
const WINDOW: u16 = 15;
/// A row's window lies above its base, and two to the power of that has to be an f32.
const MAX_BASE: u16 = 127;
/// The pairs of each row that are transposed at a time.
const RUN: usize = 64;

/// A weight that has no code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Exception {
    pub row: u32,
    pub column: u32,
    pub bits: u16,
}

/// Fills `tile` from the bf16 pairs of its rows, and gives the exceptions. Their rows count from `first_row`.
pub(crate) fn pack(pairs: &[u32], first_row: u32, tile: &mut [Line]) -> Vec<Exception> {
    let values: &[u16] = cast_slice(pairs);
    let rows = || values.chunks(values.len() / TILE_ROWS);
    let mut bases = [0; TILE_ROWS];
    dispatch!(Level::new(), _ => for (base, row) in bases.iter_mut().zip(rows()) {
        let largest = row.iter().fold(0, |largest, &bits| largest.max(bits & 0x7fff));
        *base = (largest >> 7).saturating_sub(WINDOW).min(MAX_BASE);
    });
    let mut exceptions = dispatch!(Level::new(), simd => pack_above(simd, pairs, bases, tile));
    // One outlier, or a NaN, may have lifted a window above the rest of its row.
    if exceptions.len() > values.len() / 512 {
        bases.iter_mut().zip(rows()).for_each(|(base, row)| *base = fullest_base(row));
        exceptions = dispatch!(Level::new(), simd => pack_above(simd, pairs, bases, tile));
    }
    exceptions.iter_mut().for_each(|exception| exception.row += first_row);
    exceptions
}

/// The base of the window that holds the most values.
fn fullest_base(row: &[u16]) -> u16 {
    let mut counts = [0_u32; 256];
    row.iter().for_each(|&bits| counts[usize::from(bits >> 7 & 0xff)] += 1);
    let held = |&base: &u16| counts[usize::from(base) + 1..][..WINDOW.into()].iter().sum::<u32>();
    (0..=MAX_BASE).max_by_key(held).expect("there are bases")
}

#[inline(always)]
fn pack_above<S: Simd>(simd: S, pairs: &[u32], bases: [u16; TILE_ROWS], tile: &mut [Line]) -> Vec<Exception> {
    let pitch = pairs.len() / TILE_ROWS;
    tile[0] = bases.map(|base| (127 + u32::from(base)) << 23);
    let floors: u16x32<S> =
        u32x16::load_array(simd, bases.map(|base| u32::from(base) * 0x0080_0080)).bitcast();
    let zero = u16x32::splat(simd, 0);
    let mut exceptions = Vec::new();
    let mut transposed = [[0; TILE_ROWS]; RUN];
    for (first, lines) in (0..).step_by(RUN).zip(tile[1..].chunks_mut(RUN / 4 * 3)) {
        let transposed = &mut transposed[..lines.len() / 3 * 4];
        to_lines(simd, &pairs[first..], pitch, transposed);
        for (pair, line) in (first as u32..).zip(transposed.iter_mut()) {
            let bits: u16x32<S> = u32x16::load_array_ref(simd, line).bitcast();
            let size = bits & 0x7fff;
            let above = size - floors;
            // Below the window, the difference wraps round to a large number.
            let is_inside = (above - 0x80).simd_lt(WINDOW << 7);
            let missed = is_inside.select(zero, size).simd_ne(zero);
            if missed.any_true() {
                let lanes = (0..32).filter(|&lane| missed.test(lane as usize));
                exceptions.extend(lanes.map(|lane| Exception {
                    row: lane / 2,
                    column: 2 * pair + lane % 2,
                    bits: (line[lane as usize / 2] >> (lane % 2 * 16)) as u16,
                }));
            }
            (is_inside.select(above, zero) | (bits & 0x8000)).bitcast::<u32x16<S>>().store_array(line);
        }
        for (codes, lines) in transposed.as_chunks::<4>().0.iter().zip(lines.as_chunks_mut::<3>().0) {
            let last = u32x16::load_array_ref(simd, &codes[3]);
            for (i, (turn, mask)) in SPARE_BITS.into_iter().enumerate() {
                let spare = (last & mask) << turn | (last & mask) >> (32 - turn);
                (u32x16::load_array_ref(simd, &codes[i]) | spare).store_array(&mut lines[i]);
            }
        }
    }
    exceptions
}

/// The buffer that lists the exceptions of a matrix with so many rows. `None` if a few rows have too many.
pub(crate) fn exception_table(mut exceptions: Vec<Exception>, rows: usize) -> Option<Vec<u32>> {
    exceptions.sort_unstable();
    let quads = rows.next_multiple_of(TILE_ROWS) as u32 / 4;
    let before = |quad: u32| exceptions.partition_point(|exception| exception.row < 4 * quad) as u32;
    let mut table: Vec<_> = (0..=quads).map(|quad| quads + 1 + 2 * before(quad)).collect();
    if table.windows(2).any(|pair| (pair[1] - pair[0]) as usize > 2 * MAX_EXCEPTIONS_IN_FOUR_ROWS) {
        return None;
    }
    for Exception { row, column, bits } in exceptions {
        table.extend([4 * column + row % 4, u32::from(bits) << 16]);
    }
    Some(table)
}
