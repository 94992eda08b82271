//! Looks rows of a compressed matrix up.

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::dispatch;
use fearless_simd::prelude::*;

use super::Coded;
use crate::backend::cpu::faults::Log;
use crate::backend::cpu::view::{Input, Output};
use crate::base::transpose::for_columns;
use crate::kernels::{Gather, Line, TILE_ROWS};

/// The columns that are decoded at a time: whole groups of any size.
const RUN: usize = 128;

pub(in crate::backend::cpu) fn unpack(
    p: &Gather,
    x: Coded,
    index: Input,
    earlier: Option<Input>,
    mut y: Output,
    mut log: Log,
) {
    let ids = &cast_slice::<_, u32>(index.bytes)[..p.count as usize];
    if let Some(&id) = ids.iter().find(|&&id| id >= p.total) {
        log.report(p.serial, id, p.total);
    }
    let width = p.inner as usize;
    y.for_chunks(ids.len() * width, 4 * TILE_ROWS * width, |start, mut y| {
        // The last tile that was decoded, since the backward pass asks for its rows in turn.
        let mut rows = vec![0; TILE_ROWS * width];
        let mut held = None;
        for (at, id) in (0..y.len()).step_by(width).zip(&ids[start / width..]) {
            match (id.checked_sub(p.first).filter(|&row| row < p.rows), earlier) {
                (Some(row), _) => {
                    let tile = row as usize / TILE_ROWS;
                    if held.replace(tile) != Some(tile) {
                        dispatch!(x.level, simd => decode_rows(simd, x, tile, &mut rows));
                    }
                    y.store(at, cast_slice(&rows[row as usize % TILE_ROWS * width..][..width]));
                }
                (None, Some(earlier)) => y.copy(at, &earlier, start + at, width),
                (None, None) => y.store(at, &vec![0.0; width]),
            }
        }
    });
}

#[inline(always)]
fn decode_rows<S: Simd>(simd: S, x: Coded, tile: usize, rows: &mut [u32]) {
    let width = x.code.width as usize;
    let lanes = S::u32s::LEN;
    let mut lines: [Line; RUN] = [[0; TILE_ROWS]; RUN];
    let mut runs = [[0; RUN]; TILE_ROWS];
    for start in (0..width).step_by(RUN) {
        let len = RUN.min(width - start);
        x.decode(tile, start..start + len, cast_slice_mut(&mut lines), TILE_ROWS);
        for first in (0..len).step_by(lanes) {
            for_columns(
                simd,
                TILE_ROWS,
                |i| &lines[first + i],
                #[inline(always)]
                |row, words| words.store_slice(&mut runs[row][first..][..lanes]),
            );
        }
        rows.chunks_mut(width)
            .zip(&runs)
            .for_each(|(row, run)| row[start..][..len].copy_from_slice(&run[..len]));
    }
}
