//! Brings matmul's operands, however they lie, into the forms that its inner loop reads.

use std::ops::Range;

use bytemuck::cast_slice;
use fearless_simd::dispatch;
use fearless_simd::prelude::*;

use super::{COLUMNS, Panel, Run, STEPS, as_floats};
use crate::backend::cpu::coded::Coded;
use crate::backend::cpu::memory::prefetch_later;
use crate::backend::cpu::view::Input;
use crate::base::DType;
use crate::base::transpose::for_columns;
use crate::kernels::TILE_ROWS;

/// One matrix of an operand, as [rows, depth].
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a> {
    values: Input<'a>,
    start: usize,
    row: usize,
    depth: usize,
}

impl<'a> Matrix<'a> {
    pub fn new(values: Input<'a>, strides: [u32; 4], batch: usize, first_row: usize) -> Self {
        let [offset, batch_stride, row, depth] = strides.map(|n| n as usize);
        Self { values, start: offset + batch * batch_stride + first_row * row, row, depth }
    }

    fn along_rows(&self) -> bool {
        self.row == 1 && self.depth != 1
    }

    fn place(&self, row: usize, k: usize) -> usize {
        self.start + row * self.row + k * self.depth
    }

    /// Whether its rows hold whole words of bf16 pairs, up to the end of `depths`.
    pub fn has_pairs(&self, depths: &Range<usize>) -> bool {
        self.values.dtype == DType::BF16
            && self.depth == 1
            && (self.start | self.row | depths.end).is_multiple_of(2)
    }

    /// The stored words of a row, from depth `k` on.
    #[inline(always)]
    pub fn words(&self, row: usize, k: usize) -> &'a [u32] {
        cast_slice(&self.values.bytes[self.place(row, k) * self.values.dtype.size()..])
    }

    /// Fills the start of each run with its row's values.
    pub fn widen_rows(&self, depths: Range<usize>, runs: &mut [Run]) {
        if !self.along_rows() {
            for (row, run) in runs.iter_mut().enumerate() {
                let into = as_floats(&mut run[..depths.len()]);
                self.values.load_strided(self.place(row, depths.start), self.depth, into);
            }
            return;
        }
        let flipped = Self { start: self.place(0, depths.start), row: self.depth, depth: 1, ..*self };
        for (first, runs) in (0..).step_by(STEPS).zip(runs.chunks_mut(STEPS)) {
            flipped.transpose(0..depths.len(), first..first + runs.len(), runs.as_flattened_mut(), STEPS);
        }
    }

    /// Widens some `rows` into `lines`, which has one for each of `depths`, `pitch` words apart. What follows the rows
    /// in a line, up to a whole vector, is left unspecified.
    fn transpose(&self, rows: Range<usize>, depths: Range<usize>, lines: &mut [u32], pitch: usize) {
        dispatch!(self.values.level, simd => self.transpose_with(simd, rows, depths, lines, pitch));
    }

    #[inline(always)]
    fn transpose_with<S: Simd>(
        &self,
        simd: S,
        rows: Range<usize>,
        depths: Range<usize>,
        lines: &mut [u32],
        pitch: usize,
    ) {
        let lanes = S::u32s::LEN;
        let mut widened = None;
        for lane in (0..rows.len()).step_by(lanes) {
            let row = |i: usize| (rows.start + lane + i).min(rows.end - 1);
            let stored = |i| self.words(row(i), depths.start);
            if self.has_pairs(&depths) {
                for_columns(
                    simd,
                    depths.len() / 2,
                    stored,
                    #[inline(always)]
                    |pair, words| {
                        (words << 16).store_slice(&mut lines[2 * pair * pitch + lane..][..lanes]);
                        (words & 0xffff_0000)
                            .store_slice(&mut lines[(2 * pair + 1) * pitch + lane..][..lanes]);
                    },
                );
                continue;
            }
            let mut sources = [&[][..]; 16];
            if self.values.dtype == DType::F32 && self.depth == 1 {
                (0..lanes).for_each(|i| sources[i] = stored(i));
            } else {
                let widened: &mut [Run; 16] = widened.get_or_insert([[0; STEPS]; 16]);
                let these = Self { start: self.place(row(0), 0), ..*self };
                these.widen_rows(depths.clone(), &mut widened[..lanes.min(rows.len() - lane)]);
                sources = widened.each_ref().map(|run| &run[..]);
            }
            for_columns(
                simd,
                depths.len(),
                |i| sources[i],
                #[inline(always)]
                |k, words| words.store_slice(&mut lines[k * pitch + lane..][..lanes]),
            );
        }
    }
}

/// The operand `b`.
pub(super) enum Right<'a> {
    Dense(Matrix<'a>),
    Coded(Coded<'a>),
}

impl Right<'_> {
    /// Fills a panel with f32 values. `columns` are the result's, and so rows here.
    pub fn stage(&self, columns: Range<usize>, depths: Range<usize>, panel: &mut Panel) {
        match self {
            Self::Dense(b) if b.along_rows() => {
                for (k, line) in depths.zip(&mut panel.0) {
                    b.values.load(b.place(columns.start, k), as_floats(&mut line[..columns.len()]));
                }
            }
            Self::Dense(b) => b.transpose(columns, depths, panel.0.as_flattened_mut(), COLUMNS),
            Self::Coded(b) => {
                for row in columns.clone().step_by(TILE_ROWS) {
                    let lines = &mut panel.0.as_flattened_mut()[row - columns.start..];
                    b.decode(row / TILE_ROWS, depths.clone(), lines, COLUMNS);
                }
            }
        }
    }

    /// The memory of the panel after this one, to be fetched in so many `turns`. A panel has up to `most` depths.
    pub fn after(
        &self,
        columns: &Range<usize>,
        depths: &Range<usize>,
        k: usize,
        most: usize,
        turns: usize,
    ) -> Ahead {
        let (row, from) = if depths.end < k { (columns.start, depths.end) } else { (columns.end, 0) };
        let len = most.min(k - from);
        let (start, stride, count, bytes) = match self {
            Self::Dense(b) => {
                let size = b.values.dtype.size();
                let start = b.values.bytes.as_ptr().wrapping_add(b.place(row, from).wrapping_mul(size));
                match b.along_rows() {
                    true => (start, b.depth * size, len, COLUMNS * size),
                    false => (start, b.row * size, COLUMNS, len * size),
                }
            }
            Self::Coded(b) => {
                let (start, stride, bytes) = b.memory(row / TILE_ROWS, from..from + len);
                (start, stride, COLUMNS / TILE_ROWS, bytes)
            }
        };
        // A piece may start in mid-line.
        let lines = (start.addr() % 64 + stride % 64 + bytes).div_ceil(64);
        Ahead {
            start,
            stride,
            lines,
            line: 0,
            each_turn: (count * lines).div_ceil(turns),
            left: count * lines,
        }
    }
}

/// Asks for pieces of memory that are too short for the processor to foresee, a few lines during each turn of
/// arithmetic.
pub(super) struct Ahead {
    /// The piece whose turn it is, the distance to the next, the lines of each, and the line whose turn it is.
    start: *const u8,
    stride: usize,
    lines: usize,
    line: usize,
    each_turn: usize,
    left: usize,
}

impl Ahead {
    #[inline(always)]
    pub fn fetch_some(&mut self) {
        for _ in 0..self.each_turn.min(self.left) {
            prefetch_later(self.start.wrapping_add(64 * self.line));
            self.line += 1;
            if self.line == self.lines {
                self.start = self.start.wrapping_add(self.stride);
                self.line = 0;
            }
        }
        self.left = self.left.saturating_sub(self.each_turn);
    }
}
