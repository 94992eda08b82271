//! Reads compressed matrices, whose layout `kernels/code.rs` describes. A lane of a vector is a row.

mod dots;
mod unpack;

use std::ops::Range;

use bytemuck::cast_slice;
pub(super) use dots::CodedRows;
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
pub(super) use unpack::unpack;

use super::view::Input;
use crate::base::DType;
use crate::kernels::{Code, Line, OnlyModels, PAIR_MASK, SPARE_BITS, TILE_ROWS};

#[derive(Clone, Copy)]
pub(super) struct Coded<'a> {
    code: Code,
    lines: &'a [Line],
    exceptions: Option<&'a [u32]>,
    level: Level,
    _witness: OnlyModels,
}

impl<'a> Coded<'a> {
    /// `None` if `code` says that the matrix is a plain one.
    pub fn new(code: Code, tiles: Input<'a>, exceptions: Option<Input<'a>>) -> Option<Self> {
        let exceptions = exceptions.map(|list| cast_slice(list.bytes));
        code.witness().map(|_witness| Self {
            code,
            lines: cast_slice(tiles.bytes),
            exceptions,
            level: tiles.level,
            _witness,
        })
    }

    fn tile(&self, tile: usize) -> &'a [Line] {
        &self.lines[tile * self.code.tile_lines()..][..self.code.tile_lines()]
    }

    /// Calls `visit` with the row, the column and the value of each exception in some whole tiles' `rows`.
    #[inline(always)]
    fn for_exceptions(&self, rows: Range<usize>, mut visit: impl FnMut(usize, usize, f32)) {
        let Some(table) = self.exceptions else { return };
        for quad in rows.start / 4..rows.end / 4 {
            for &[place, bits] in table[table[quad] as usize..table[quad + 1] as usize].as_chunks().0 {
                visit(4 * quad + place as usize % 4, place as usize / 4, f32::from_bits(bits));
            }
        }
    }

    /// Roughly where some columns of a tile start, which need not exist, the distance to the next tile's, and their bytes.
    pub fn memory(&self, tile: usize, columns: Range<usize>) -> (*const u8, usize, usize) {
        let lines = self.code.tile_lines();
        let line_of = |column: usize| column * lines / self.code.width as usize;
        let start = self.lines.as_ptr().wrapping_add(tile * lines + line_of(columns.start));
        (start.cast(), lines * size_of::<Line>(), (line_of(columns.len()) + 1) * size_of::<Line>())
    }

    /// Writes each of a tile's `columns` as f32 bits, `pitch` words apart. They are whole groups, or whole eights of a
    /// lossless row.
    pub fn decode(&self, tile: usize, columns: Range<usize>, into: &mut [u32], pitch: usize) {
        let lines = self.tile(tile);
        dispatch!(self.level, simd => match self.code.bits {
            4 => decode_affine::<_, 4>(simd, self.code, lines, columns.clone(), into, pitch),
            8 => decode_affine::<_, 8>(simd, self.code, lines, columns.clone(), into, pitch),
            _ => decode_lossless(simd, lines, columns.clone(), into, pitch),
        });
        self.for_exceptions(tile * TILE_ROWS..(tile + 1) * TILE_ROWS, |row, column, value| {
            if columns.contains(&column) {
                into[(column - columns.start) * pitch + row % TILE_ROWS] = value.to_bits();
            }
        });
    }
}

/// The words of a line from `lane` on.
#[inline(always)]
fn load<S: Simd>(simd: S, line: &Line, lane: usize) -> S::u32s {
    // The mask tells the compiler that the vector lies inside the line.
    S::u32s::from_slice(simd, &line[lane & (TILE_ROWS - S::u32s::LEN)..][..S::u32s::LEN])
}

/// Calls `put` with the number of each of eight columns, and its lossless codes.
#[inline(always)]
fn for_codes<S: Simd>(simd: S, lines: &[Line; 3], lane: usize, mut put: impl FnMut(usize, S::f32s)) {
    let words = [load(simd, &lines[0], lane), load(simd, &lines[1], lane), load(simd, &lines[2], lane)];
    let [first, second, third] = SPARE_BITS;
    let turned = words[2] >> third.0 | words[2] << (32 - third.0);
    let spare = words[0] >> first.0 & first.1 | words[1] >> second.0 & second.1 | turned & third.1;
    for (pair, words) in [words[0], words[1], words[2], spare].into_iter().enumerate() {
        put(2 * pair, (words << 16 & PAIR_MASK).bitcast());
        put(2 * pair + 1, (words & PAIR_MASK << 16).bitcast());
    }
}

/// The scales and the biases at the start of a group's lines.
#[inline(always)]
fn grid<S: Simd>(simd: S, dtype: DType, lines: &[Line], lane: usize) -> [S::f32s; 2] {
    let words = load(simd, &lines[0], lane);
    match dtype {
        DType::BF16 => [(words << 16).bitcast(), (words & 0xffff_0000).bitcast()],
        DType::F16 => [widen_f16::<S>(words & 0xffff), widen_f16::<S>(words >> 16)],
        _ => [words.bitcast(), load(simd, &lines[1], lane).bitcast()],
    }
}

/// A scale is often subnormal in f16, so this goes through no subnormal f32, which would be slow.
#[inline(always)]
fn widen_f16<S: Simd>(bits: S::u32s) -> S::f32s {
    let size = bits & 0x7fff;
    let subnormal = size.bitcast::<S::i32s>().to_float::<S::f32s>() * (1.0 / (1 << 24) as f32);
    let normal = (size << 13) + (112 << 23);
    let unsigned = size.simd_ge(0x7c00).select(normal | 0x7f80_0000, normal);
    (size.simd_lt(0x400).select(subnormal.bitcast(), unsigned) | (bits & 0x8000) << 16).bitcast()
}

#[inline(always)]
fn decode_lossless<S: Simd>(simd: S, tile: &[Line], columns: Range<usize>, into: &mut [u32], pitch: usize) {
    let octets = &tile[1..].as_chunks::<3>().0[columns.start / 8..columns.end / 8];
    for lane in (0..TILE_ROWS).step_by(S::u32s::LEN) {
        let scale: S::f32s = load(simd, &tile[0], lane).bitcast();
        for (lines, into) in octets.iter().zip(into[lane..].chunks_mut(8 * pitch)) {
            for_codes(
                simd,
                lines,
                lane,
                #[inline(always)]
                |column, codes| {
                    (codes * scale).to_bits().store_slice(&mut into[column * pitch..][..S::u32s::LEN]);
                },
            );
        }
    }
}

#[inline(always)]
fn decode_affine<S: Simd, const BITS: u32>(
    simd: S,
    code: Code,
    tile: &[Line],
    columns: Range<usize>,
    into: &mut [u32],
    pitch: usize,
) {
    let size = code.group as usize;
    let in_word = (32 / BITS) as usize;
    let groups = tile.chunks(code.group_lines()).skip(columns.start / size).take(columns.len() / size);
    for (lines, into) in groups.zip(into.chunks_mut(size * pitch)) {
        for lane in (0..TILE_ROWS).step_by(S::u32s::LEN) {
            let [scale, bias] = grid(simd, code.scale_type(), lines, lane);
            for (line, into) in
                lines[code.scale_lines()..].iter().zip(into[lane..].chunks_mut(in_word * pitch))
            {
                let words = load(simd, line, lane);
                for column in 0..in_word {
                    let codes: S::i32s = (words >> (column as u32 * BITS) & ((1 << BITS) - 1)).bitcast();
                    let values = codes.to_float::<S::f32s>().mul_add(scale, bias);
                    values.to_bits().store_slice(&mut into[column * pitch..][..S::u32s::LEN]);
                }
            }
        }
    }
}
