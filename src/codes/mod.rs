//! Compresses matrices, a tile at a time, into the layout that `kernels/code.rs` describes.
//!
//! Every processor gives the same words: nothing here is summed across lanes, or fused.

mod affine;
mod lossless;

pub(crate) use affine::{Affine, Unquantisable, arrange, quantise};
use fearless_simd::prelude::*;
pub(crate) use lossless::{Exception, exception_table, pack};

use crate::base::transpose::for_columns;
use crate::kernels::{Line, TILE_ROWS};

/// Turns the words of a tile's rows, which start `pitch` apart, into lines.
#[inline(always)]
fn transpose<S: Simd>(simd: S, rows: &[u32], pitch: usize, lines: &mut [Line]) {
    for lane in (0..TILE_ROWS).step_by(S::u32s::LEN) {
        for_columns(
            simd,
            lines.len(),
            |i| &rows[(lane + i) * pitch..],
            #[inline(always)]
            |column, words| words.store_slice(&mut lines[column][lane..][..S::u32s::LEN]),
        );
    }
}
