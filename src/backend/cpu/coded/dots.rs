//! Matvec's inner loops for a compressed matrix: a few rows of `a` meet four vectors of its rows at a time.

use std::ops::Range;

use bytemuck::cast_slice;
use fearless_simd::dispatch;
use fearless_simd::prelude::*;

use super::{Coded, for_codes, grid, load};
use crate::backend::cpu::memory::{LOOKAHEAD, STREAMS, prefetch};
use crate::kernels::{Code, Line, TILE_ROWS};

/// The rows of `a` that share the work of decoding.
const ROWS_AT_ONCE: usize = 2;

/// All rows of `a`, widened and made ready for one matrix.
pub(in crate::backend::cpu) struct CodedRows<'a> {
    b: Coded<'a>,
    plain: Vec<Vec<f32>>,
    ready: Vec<Ready>,
}

/// One row of `a`.
struct Ready {
    /// For lossless codes, the bits of the row times a power of two. For the others, pairs of 16-bit integers in the
    /// order in which a word's codes come apart.
    words: Vec<u32>,
    /// For each group, what one unit of `words` is worth, and the sum of its values.
    groups: Vec<[f32; 2]>,
}

impl Ready {
    /// Lossless codes are near the least f32, so the row is taken near the largest. Each product is then the true one
    /// times a power of two.
    #[inline(always)]
    fn raised(row: &[f32]) -> Self {
        let shift = 253_u32.saturating_sub(largest(row).to_bits() >> 23).min(126);
        let factor = f32::from_bits((127 + shift) << 23);
        Self {
            words: row.iter().map(|value| (value * factor).to_bits()).collect(),
            groups: vec![[1.0 / factor, 0.0]],
        }
    }

    /// Rounds each group to 16 bits, which is far finer than the weights are.
    #[inline(always)]
    fn rounded<const CODES: usize>(row: &[f32], group: usize) -> Self {
        // Adding this leaves the nearest integer in the low bits.
        const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
        let mut integers = vec![0_i16; row.len()];
        let mut groups = Vec::with_capacity(row.len() / group);
        for (values, integers) in row.chunks(group).zip(integers.chunks_mut(group)) {
            // An infinity or a NaN stays in the unit, and so reaches the results.
            let unit = largest(values) / 32_767.0 + f32::MIN_POSITIVE;
            let per_unit = 1.0 / unit;
            let mut sum = 0_i32;
            for (value, integer) in values.iter().zip(integers) {
                *integer = (value * per_unit + ROUNDER).to_bits() as i16;
                sum = sum.wrapping_add((*integer).into());
            }
            groups.push([unit, sum as f32 * unit]);
        }
        let mut pairs = vec![0; row.len() / 2];
        for (pairs, integers) in
            pairs.chunks_exact_mut(CODES / 2).zip(cast_slice::<_, u16>(&integers).chunks_exact(CODES))
        {
            (0..CODES / 2)
                .for_each(|i| pairs[i] = u32::from(integers[i]) | u32::from(integers[i + CODES / 2]) << 16);
        }
        Self { words: pairs, groups }
    }
}

/// The largest magnitude, or a NaN.
#[inline(always)]
fn largest(values: &[f32]) -> f32 {
    f32::from_bits(values.iter().fold(0, |largest, value| value.abs().to_bits().max(largest)))
}

/// A tile, and the lane at which a vector of its rows starts.
type Stream<'a> = (&'a [Line], usize);

impl<'a> CodedRows<'a> {
    pub fn new(b: Coded<'a>, plain: Vec<Vec<f32>>) -> Self {
        let mut ready = Vec::new();
        dispatch!(b.level, _ => for row in &plain {
            ready.push(match b.code.bits {
                4 => Ready::rounded::<8>(row, b.code.group as usize),
                8 => Ready::rounded::<4>(row, b.code.group as usize),
                _ => Ready::raised(row),
            });
        });
        Self { b, plain, ready }
    }

    /// Fills `sums` [rows, count] with the products with the matrix's `rows`, which start a tile.
    pub fn products(&self, rows: Range<usize>, sums: &mut [f32]) {
        if let Some(table) = self.b.exceptions {
            prefetch(table.as_ptr().wrapping_add(table[rows.start / 4] as usize));
        }
        match self.plain.len() {
            1 => dispatch!(self.b.level, simd => self.in_streams::<_, 1>(simd, rows.clone(), sums)),
            _ => {
                dispatch!(self.b.level, simd => self.in_streams::<_, ROWS_AT_ONCE>(simd, rows.clone(), sums))
            }
        }
        self.b.for_exceptions(rows.start..rows.end.next_multiple_of(TILE_ROWS), |row, column, weight| {
            for (values, sums) in self.plain.iter().zip(sums.chunks_mut(rows.len())) {
                sums[row - rows.start] += values[column] * weight;
            }
        });
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the indices pick registers")]
    fn in_streams<S: Simd, const ROWS: usize>(&self, simd: S, rows: Range<usize>, sums: &mut [f32]) {
        let lanes = S::f32s::LEN;
        let parts = TILE_ROWS / lanes;
        let tiles = rows.len().div_ceil(TILE_ROWS);
        // The tiles that are read together each walk a share of all. Past the end, they repeat the last.
        let share = tiles.div_ceil(STREAMS / parts);
        for turn in 0..share {
            let mut streams = [(&[][..], 0); STREAMS];
            let mut starts = [0; STREAMS];
            for i in 0..STREAMS {
                let tile = (i / parts * share + turn).min(tiles - 1);
                streams[i] = (self.b.tile(rows.start / TILE_ROWS + tile), i % parts * lanes);
                starts[i] = (tile * TILE_ROWS + i % parts * lanes).min(rows.len());
            }
            // The loops fetch from further on, and so never the start of a stream.
            for line in (0..LOOKAHEAD / size_of::<Line>()).take_while(|_| turn == 0) {
                streams.iter().for_each(|(tile, _)| prefetch(tile.as_ptr().wrapping_add(line)));
            }
            for (ready, sums) in self.ready.chunks(ROWS).zip(sums.chunks_mut(ROWS * rows.len())) {
                let ready: [_; ROWS] = std::array::from_fn(|row| &ready[row.min(ready.len() - 1)]);
                let dots = match self.b.code.bits {
                    4 => affine::<S, ROWS, 4>(simd, self.b.code, streams, ready),
                    8 => affine::<S, ROWS, 8>(simd, self.b.code, streams, ready),
                    _ => lossless(simd, streams, ready),
                };
                for (dots, sums) in dots.iter().zip(sums.chunks_mut(rows.len())) {
                    for (dots, start) in dots.iter().zip(starts) {
                        match sums.get_mut(start..start + lanes) {
                            Some(whole) => dots.store_slice(whole),
                            None => sums[start..].copy_from_slice(&dots.as_slice()[..rows.len() - start]),
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn fetch_ahead(line: &Line, lane: usize) {
    if lane == 0 {
        prefetch(line.as_ptr().wrapping_byte_add(LOOKAHEAD));
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the indices pick registers")]
fn lossless<S: Simd, const ROWS: usize>(
    simd: S,
    streams: [Stream; STREAMS],
    rows: [&Ready; ROWS],
) -> [[S::f32s; STREAMS]; ROWS] {
    let count = rows[0].words.len() / 8;
    let xs = rows.map(|row| &row.words.as_chunks::<8>().0[..count]);
    let octets = streams.map(|(tile, _)| &tile[1..].as_chunks::<3>().0[..count]);
    let mut sums = [[S::f32s::splat(simd, 0.0); STREAMS]; ROWS];
    for octet in 0..count {
        for i in 0..STREAMS {
            let lines = &octets[i][octet];
            lines.iter().for_each(|line| fetch_ahead(line, streams[i].1));
            for_codes(
                simd,
                lines,
                streams[i].1,
                #[inline(always)]
                |column, codes| {
                    for row in 0..ROWS {
                        sums[row][i] = codes.mul_add(f32::from_bits(xs[row][octet][column]), sums[row][i]);
                    }
                },
            );
        }
    }
    for i in 0..STREAMS {
        let scales: S::f32s = load(simd, &streams[i].0[0], streams[i].1).bitcast();
        for row in 0..ROWS {
            sums[row][i] *= scales * rows[row].groups[0][0];
        }
    }
    sums
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the indices pick registers")]
fn affine<S: Simd, const ROWS: usize, const BITS: u32>(
    simd: S,
    code: Code,
    streams: [Stream; STREAMS],
    rows: [&Ready; ROWS],
) -> [[S::f32s; STREAMS]; ROWS] {
    let pairs = (16 / BITS) as usize;
    let count = (code.group * BITS / 32) as usize;
    let mut sums = [[S::f32s::splat(simd, 0.0); STREAMS]; ROWS];
    for group in 0..rows[0].groups.len() {
        let lines = streams.map(
            #[inline(always)]
            |(tile, _)| &tile[group * code.group_lines()..],
        );
        let codes = lines.map(
            #[inline(always)]
            |lines| &lines[code.scale_lines()..][..count],
        );
        let xs = rows.map(
            #[inline(always)]
            |row| &row.words[group * count * pairs..][..count * pairs],
        );
        // 128 products of 255 and 32,767 fit.
        let mut dots = [[Dots::<S>::new(simd); STREAMS]; ROWS];
        for line in 0..count {
            for i in 0..STREAMS {
                fetch_ahead(&codes[i][line], streams[i].1);
                let words: S::u16s = load(simd, &codes[i][line], streams[i].1).bitcast();
                for pair in 0..pairs {
                    let codes = (words >> (pair as u32 * BITS) & ((1 << BITS) - 1)).bitcast();
                    for row in 0..ROWS {
                        dots[row][i].add(codes, S::u32s::splat(simd, xs[row][line * pairs + pair]).bitcast());
                    }
                }
            }
        }
        for i in 0..STREAMS {
            fetch_ahead(&lines[i][0], streams[i].1);
            let [scale, bias] = grid(simd, code.scale_type(), lines[i], streams[i].1);
            for row in 0..ROWS {
                let [unit, sum] = rows[row].groups[group];
                let dots = dots[row][i].totals().to_float::<S::f32s>() * unit;
                sums[row][i] += dots.mul_add(scale, bias * sum);
            }
        }
    }
    sums
}

/// Running sums of products of 16-bit integers, one for each two neighbouring lanes.
#[derive(Clone, Copy)]
struct Dots<S: Simd>([S::i32s; 2]);

impl<S: Simd> Dots<S> {
    /// NEON multiplies and adds in one instruction, but only lane by lane. There the neighbours meet at the end.
    const JOINS_LAST: bool = cfg!(target_arch = "aarch64");

    #[inline(always)]
    fn new(simd: S) -> Self {
        Self([S::i32s::splat(simd, 0); 2])
    }

    #[inline(always)]
    fn add(&mut self, a: S::i16s, b: S::i16s) {
        if Self::JOINS_LAST {
            let (low, high) = a.widening_mul(b);
            self.0 = [self.0[0] + low, self.0[1] + high];
        } else {
            self.0[0] += a.pairwise_dot_product(b);
        }
    }

    #[inline(always)]
    fn totals(self) -> S::i32s {
        let [low, high] = self.0;
        if Self::JOINS_LAST { low.unzip_low(high) + low.unzip_high(high) } else { low }
    }
}
