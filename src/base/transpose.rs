//! Transposes words in vector registers.

use fearless_simd::prelude::*;

/// Turns the words of sixteen rows, which start `pitch` apart, into lines with one word of each.
#[inline(always)]
pub(crate) fn to_lines<S: Simd>(simd: S, rows: &[u32], pitch: usize, lines: &mut [[u32; 16]]) {
    for lane in (0..16).step_by(S::u32s::LEN) {
        for_columns(
            simd,
            lines.len(),
            |i| &rows[(lane + i) * pitch..],
            #[inline(always)]
            |column, words| words.store_slice(&mut lines[column][lane..][..S::u32s::LEN]),
        );
    }
}

/// Calls `put` with each of the first `len` columns' numbers, and its words in as many rows as a vector has lanes.
/// `row` gives each of those rows.
#[inline(always)]
pub(crate) fn for_columns<'a, S: Simd>(
    simd: S,
    len: usize,
    row: impl Fn(usize) -> &'a [u32],
    put: impl FnMut(usize, S::u32s),
) {
    match S::u32s::LEN {
        16 => in_squares::<S, 16>(simd, len, row, put),
        8 => in_squares::<S, 8>(simd, len, row, put),
        _ => in_squares::<S, 4>(simd, len, row, put),
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the indices pick registers")]
fn in_squares<'a, S: Simd, const SIDE: usize>(
    simd: S,
    len: usize,
    row: impl Fn(usize) -> &'a [u32],
    mut put: impl FnMut(usize, S::u32s),
) {
    let mut rows = [&[][..]; SIDE];
    for i in 0..SIDE {
        rows[i] = &row(i)[..len];
    }
    let whole = len / SIDE * SIDE;
    for first in (0..whole).step_by(SIDE) {
        let mut square = [S::u32s::splat(simd, 0); SIDE];
        for i in 0..SIDE {
            square[i] = S::u32s::from_slice(simd, &rows[i][first..][..SIDE]);
        }
        // Each round moves one bit of a row's number into the lane's, and one of the lane's into the row's.
        for _ in 0..SIDE.ilog2() {
            let before = square;
            for i in 0..SIDE / 2 {
                (square[2 * i], square[2 * i + 1]) = before[i].interleave(before[i + SIDE / 2]);
            }
        }
        for i in 0..SIDE {
            put(first + i, square[i]);
        }
    }
    for column in whole..len {
        put(column, S::u32s::from_slice(simd, &rows.map(|row| row[column])));
    }
}
