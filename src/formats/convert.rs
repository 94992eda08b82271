//! Copies a file into another type or format, without a device.

use safetensors::Dtype;
use serde::Serialize;

use super::fortran::tiles;
use super::read::slices;
use super::safetensors::Entry;
use super::values::{Kind, PIECE_BYTES, cast, decode, file_type, kind};
use super::write::{Format, begin};
use super::{Metadata, SLICE, Sink, TensorFile};
use crate::{DType, Result};

/// What a conversion did, and what it lost.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Conversion {
    /// How many tensors changed their type.
    pub converted: usize,
    /// How many tensors kept their type and every bit.
    pub kept: usize,
    /// How many finite values became infinite.
    pub overflowed: u64,
    /// How many values that were not zero became zero.
    pub flushed_to_zero: u64,
    /// Whether the input had metadata and the output is an npy, which holds none.
    pub metadata_dropped: bool,
}

impl TensorFile {
    /// Writes this file to `sink`, with its floats as `dtype` if there is one.
    pub(crate) async fn convert(&self, sink: &mut dyn Sink, dtype: Option<DType>) -> Result<Conversion> {
        if let Some(dtype) = dtype {
            dtype.expect_float("convert")?;
        }
        let change = |from| dtype.filter(|&to| kind(from) == Kind::Float && file_type(to) != from);
        let declared: Vec<_> = (self.entries.iter())
            .map(|entry| (&*entry.name, change(entry.dtype).map_or(entry.dtype, file_type), &*entry.shape))
            .collect();
        let metadata_dropped = Format::of(sink)? == Format::Npy && !self.metadata().is_empty();
        let metadata = if metadata_dropped { &Metadata::new() } else { self.metadata() };
        let offsets = begin(sink, &declared, metadata)?;

        let mut report = Conversion { metadata_dropped, ..Conversion::default() };
        for (entry, offset) in self.entries.iter().zip(offsets) {
            let to = change(entry.dtype);
            *(if to.is_some() { &mut report.converted } else { &mut report.kept }) += 1;
            let bits = to.map_or(entry.dtype, file_type).bitsize() as u64;
            let put = |at: u64, bytes: &[u8]| match to {
                Some(to) => sink.write_at(offset + at * bits / 8, &report.cast(entry.dtype, bytes, to)),
                None => sink.write_at(offset + at * bits / 8, bytes),
            };
            self.for_each_run(entry, put).await?;
        }
        Ok(report)
    }

    /// Hands `put` each run of adjacent values, with the row-major index of its first.
    async fn for_each_run(&self, entry: &Entry, mut put: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        if !self.order.fortran {
            for (at, len) in slices(entry) {
                put(at, &self.read(entry, at, len).await?)?;
            }
            return Ok(());
        }
        let width = entry.dtype.bitsize() / 8;
        for tile in tiles(&entry.shape, SLICE) {
            let (in_file, mut values) = (tile.reversed(), Vec::with_capacity(tile.len() * width));
            let (len, starts) = in_file.runs();
            for at in starts {
                values.extend(self.read(entry, at, len).await?);
            }
            let (len, starts) = tile.runs();
            starts
                .zip(tile.reorder(&values, width).chunks(len * width))
                .try_for_each(|(at, run)| put(at, run))?;
        }
        Ok(())
    }
}

impl Conversion {
    /// Rounds values, and counts those that it loses.
    fn cast(&mut self, from: Dtype, bytes: &[u8], to: DType) -> Vec<u8> {
        let mut result = Vec::new();
        for piece in bytes.chunks(PIECE_BYTES) {
            let rounded = cast(from, piece, to);
            for (old, new) in decode(from, piece).into_iter().zip(decode(file_type(to), &rounded)) {
                self.overflowed += u64::from(old.is_finite() & new.is_infinite());
                self.flushed_to_zero += u64::from((old != 0.0) & (new == 0.0));
            }
            result.extend(rounded);
        }
        result
    }
}
