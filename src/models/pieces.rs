//! Reads runs of stored tensors' values as if they were one tensor.

use std::ops::Range;

use super::noise::noise;
use crate::base::{DType, Result};
use crate::formats::read_into;
use crate::sources::Checkpoint;

/// The most values read at a time.
pub(super) const SLICE: usize = 1 << 20;

/// A range of one stored tensor's values.
#[derive(Clone)]
pub(super) struct Piece {
    pub name: String,
    pub values: Range<u64>,
}

/// The pieces that hold some `rows` of the named matrices, once those are stacked. Each has its rows, of `width` values.
pub(super) fn pieces_of(matrices: &[(String, usize)], rows: &Range<usize>, width: usize) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut top = 0;
    for (name, count) in matrices {
        let [start, end] =
            [rows.start, rows.end].map(|row| (row.clamp(top, top + count) - top) as u64 * width as u64);
        pieces.extend((start < end).then(|| Piece { name: name.clone(), values: start..end }));
        top += count;
    }
    pieces
}

/// Where the values come from.
pub(super) enum Origin<'a> {
    Stored(&'a Checkpoint),
    Noise(Vec<f32>),
}

impl<'a> Origin<'a> {
    /// Without a checkpoint, the values are made up.
    pub fn new(checkpoint: Option<&'a Checkpoint>) -> Self {
        checkpoint.map_or_else(|| Self::Noise(noise(SLICE)), Self::Stored)
    }

    /// Fills `into` with the values of `pieces` from the `first` on, in `dtype`. What lies past their end stays as it is.
    pub async fn read(&self, pieces: &[Piece], first: usize, dtype: DType, into: &mut [u8]) -> Result<()> {
        let size = dtype.size();
        let mut piece_end = 0;
        for Piece { name, values } in pieces {
            let piece_start = piece_end;
            piece_end += (values.end - values.start) as usize;
            let shared = piece_start.max(first)..piece_end.min(first + into.len() / size);
            if shared.is_empty() {
                continue;
            }
            let start = values.start + (shared.start - piece_start) as u64;
            let part = &mut into[(shared.start - first) * size..(shared.end - first) * size];
            match self {
                Self::Stored(checkpoint) => {
                    read_into(checkpoint.get(name).expect("it was claimed"), start, dtype, part).await?;
                }
                Self::Noise(noise) => {
                    let values = &noise[(start % SLICE as u64) as usize..][..shared.len()];
                    part.copy_from_slice(&dtype.encode_all(values));
                }
            }
        }
        Ok(())
    }
}
